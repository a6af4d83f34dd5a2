//! What `rudnn.kernel` wraps.

use pyo3::prelude::*;
use ruda::{
    Tensor,
    rudnn::kernel::{Config, Plan},
};

use super::{Optional, Owned, attention, images};
use crate::{
    Array, Object,
    failure::{Outcome, named},
    interop::Call,
    scalar,
};

crate::plans::plan_members!(Config, "rudnn.kernel");

#[pyclass(name = "Plan", module = "ruda._native.rudnn", frozen)]
pub(super) struct PyPlan(Plan);

/// The required operands, and then the last if it is there.
fn read<'py>(call: &mut Call<'py>, required: &[Owned<'py>], last: Optional<'_, 'py>) -> Outcome<Vec<Tensor>> {
    required.iter().chain(last).map(|operand| call.input(operand)).collect()
}

#[pymethods]
impl PyPlan {
    #[staticmethod]
    fn attention<'py>(
        qkv: [Owned<'py>; 3],
        mask: Optional<'_, 'py>,
        options: attention::Options,
        config: Option<&PyConfig>,
    ) -> Outcome<Self> {
        named("Attention", || {
            let (mut call, options, config) =
                (Call::lengthy(qkv[0].py()), attention::parse(&options)?, config.map(|config| config.0));
            let operands = read(&mut call, &qkv, mask)?;
            call.run(|| Plan::attention(options, [0, 1, 2].map(|at| &operands[at]), operands.get(3), config)).map(Self)
        })
    }

    #[staticmethod]
    fn convolution<'py>(
        required: [Owned<'py>; 2],
        bias: Optional<'_, 'py>,
        transposed: Object,
        options: images::Options,
        config: Option<&PyConfig>,
    ) -> Outcome<Self> {
        named("Convolution", || {
            let (mut call, config) = (Call::lengthy(required[0].py()), config.map(|config| config.0));
            let operands = read(&mut call, &required, bias)?;
            let transposed = scalar::flag("transposed", transposed)?;
            let options = images::parse(operands[1].rank().saturating_sub(2), transposed, &options)?;
            call.run(|| Plan::convolution(&options, &operands[0], &operands[1], operands.get(2), config)).map(Self)
        })
    }

    fn launch<'py>(
        &self,
        required: Vec<Owned<'py>>,
        last: Optional<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Optional<'_, 'py>,
        stream: Optional,
    ) -> Array<'py> {
        named("launch", || {
            let mut call = Call::lengthy(out.py());
            let operands = read(&mut call, &required, last)?;
            call.launch(out, workspace, stream, |out, workspace| {
                self.0.launch(&Vec::from_iter(&operands), out, workspace)
            })
        })
    }
}
