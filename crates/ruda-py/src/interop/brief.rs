//! Elementwise functions of plain arrays, which NumPy and torch call with less overhead than making tensors has.

use pyo3::prelude::*;
use ruda::{
    DType, Device,
    ruprim::{Brief, BriefOperand, Function},
};

use super::{allocation_error, hosted, numpy, torch};
use crate::{Object, failure::Outcome, scalar};

/// A contiguous, aligned array whose memory holds its values as they are.
#[derive(Clone, Copy)]
pub(super) struct Dense<'a> {
    pub(super) address: usize,
    pub(super) dtype: DType,
    pub(super) shape: &'a [usize],
    pub(super) device: Device,
    pub(super) writable: bool,
}

/// The result, if the operands are numbers and either small NumPy arrays or torch's GPU tensors, all alike.
#[inline]
pub(crate) fn try_brief<'py>(
    function: Function,
    objects: &[Object<'_, 'py>],
    out: Option<Object<'_, 'py>>,
) -> Option<Outcome<Bound<'py, PyAny>>> {
    if hosted::is_in_kernel() {
        return None;
    }
    on_numpy(function, objects, out).or_else(|| if out.is_none() { on_torch(function, objects) } else { None })
}

/// The call, and its first array.
#[inline]
fn plan<'a, 'py>(
    function: Function,
    objects: &[Object<'a, 'py>],
    dense: impl Fn(Object<'a, 'py>) -> Option<Dense<'a>>,
) -> Option<(Brief, Dense<'a>)> {
    let (mut operands, mut first) = ([BriefOperand::Elements(0); 3], None);
    for (operand, object) in operands.iter_mut().zip(objects) {
        *operand = match dense(object) {
            Some(array) => {
                let first: &Dense = first.get_or_insert(array);
                let alike =
                    (first.dtype, first.device) == (array.dtype, array.device) && first.shape.iter().eq(array.shape);
                alike.then_some(BriefOperand::Elements(array.address))?
            }
            None => BriefOperand::Number(scalar::builtin(object).ok()??),
        };
    }
    let first = first.filter(|first| !first.shape.is_empty())?;
    Some((Brief::new(function, first.dtype, &operands[..objects.len()], first.shape.iter().product())?, first))
}

#[inline]
fn on_numpy<'py>(
    function: Function,
    objects: &[Object<'_, 'py>],
    out: Option<Object<'_, 'py>>,
) -> Option<Outcome<Bound<'py, PyAny>>> {
    let (brief, Dense { shape, .. }) = plan(function, objects, numpy::dense)?;
    let call = brief.on_cpu()?;
    let result = match out {
        Some(out) => {
            let fits = |target: &Dense| target.writable && target.dtype == brief.dtype() && target.shape == shape;
            Ok((out.clone(), numpy::dense(out).filter(fits)?.address))
        }
        None => numpy::new_dense(objects[0].py(), shape, brief.dtype()),
    };
    Some(result.map(|(result, address)| {
        // SAFETY: these are the live arrays' own elements.
        unsafe { call.run(address as _, out.is_none()) };
        result
    }))
}

fn on_torch<'py>(function: Function, objects: &[Object<'_, 'py>]) -> Option<Outcome<Bound<'py, PyAny>>> {
    let (py, (brief, Dense { shape, device, .. })) = (objects[0].py(), plan(function, objects, torch::dense_on_gpu)?);
    let launch = || {
        let (result, address) =
            torch::empty(py, shape, brief.dtype(), device).map_err(|failure| allocation_error(py, failure))?;
        let stream = torch::current_stream(py, device)?;
        // SAFETY: the tensors are live, and torch reuses their memory only for later work on its stream.
        py.detach(|| unsafe { brief.launch(address, &stream) })?;
        Ok(result)
    };
    Some(launch())
}
