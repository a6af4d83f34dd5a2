//! Constants on the device, in the forms that the steps read them in.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use rublas::{Panels, arrays::lifted};
use ruda_core::{Device, Result};
use ruda_tensor::Tensor;
use rudnn::Packing;

use crate::{Graph, Value};

#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    AsItLies,
    ChannelsLast,
    Matrix,
    Filter(Packing),
}

pub(super) struct Weight {
    /// With panels, it gives only the shape.
    pub(super) tensor: Tensor,
    pub(super) panels: Option<Panels>,
}

/// Those that some plan of a network has.
#[derive(Default)]
pub(crate) struct Weights(HashMap<String, Weak<Weight>>);

impl Weights {
    pub(super) fn get(&mut self, graph: &Graph, value: Value, form: Form, device: Device) -> Result<Arc<Weight>> {
        let key = format!("{} {form:?}", graph.identity(value));
        if let Some(weight) = self.0.get(&key).and_then(Weak::upgrade) {
            return Ok(weight);
        }
        let elements = graph.evaluate(value)?;
        let packed = |panels| graph.spec(value).stand_in().map(|tensor| Weight { tensor, panels: Some(panels) });
        let weight = Arc::new(match form {
            Form::Matrix => packed(Panels::new(&lifted(&elements, 2)?)?)?,
            Form::Filter(packing) => packed(packing.pack(&elements)?)?,
            Form::ChannelsLast => {
                let last = elements.rank() - 1;
                Weight { tensor: elements.moved(1, last).contiguous()?.to(device)?.moved(last, 1), panels: None }
            }
            Form::AsItLies => Weight { tensor: placed(&elements, device)?, panels: None },
        });
        self.0.insert(key, Arc::downgrade(&weight));
        Ok(weight)
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|_, weight| weight.strong_count() > 0);
    }
}

/// What is repeated stays so, and gaps are closed.
fn placed(x: &Tensor, device: Device) -> Result<Tensor> {
    let repeated = (0..x.rank()).filter(|&axis| x.strides()[axis] == 0 && x.shape()[axis] > 1);
    let distinct = repeated.fold(x.clone(), |x, axis| x.narrow(axis, 0..1));
    if distinct.layout().is_dense() { distinct } else { distinct.copy()? }.to(device)?.broadcast_to(x.shape())
}
