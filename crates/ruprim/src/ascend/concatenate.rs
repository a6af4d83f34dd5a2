//! Joining along an inner axis, in one kernel and not a strided copy for each array.

use ruda_core::Result;
use ruda_tensor::{Tensor, ascend::Program};

/// `target` is not empty.
pub(crate) fn concatenate(arrays: &[&Tensor], axis: usize, target: &Tensor) -> Result<()> {
    let mut program = Program::new(target.device());
    let load = |array: &&Tensor| program.load(array).and_then(|part| program.cast(&part, target.dtype()));
    let parts = arrays.iter().filter(|array| array.size() > 0).map(load).collect::<Result<Vec<_>>>()?;
    let joined = program.concatenate(&parts, axis)?;
    program.store(target, &joined)?;
    program.run(None)
}
