//! The checks that every operation makes of its operands.

use ruda_core::{DType, Device, Dims, Result, ensure};

use crate::Tensor;

/// The device that all the named operands are on; the CPU if there are none.
#[inline]
pub fn common_device<'a>(operands: impl IntoIterator<Item = (&'a str, Option<&'a Tensor>)>) -> Result<Device> {
    let mut devices = operands.into_iter().filter_map(|(name, tensor)| Some((name, tensor?.device())));
    let Some((first, device)) = devices.next() else { return Ok(Device::Cpu) };
    for (name, other) in devices {
        ensure!(other == device, Value, "{first} is on {device} and {name} is on {other}; move one of them");
    }
    Ok(device)
}

/// Checks that `out` can take a result of this shape and dtype.
pub fn check_output(out: &Tensor, shape: &[usize], dtype: DType) -> Result<()> {
    ensure!(out.shape() == shape, Value, "out is {} and the result is {}", Dims(out.shape()), Dims(shape));
    ensure!(out.dtype().kind() >= dtype.kind(), Type, "a {dtype} result cannot be stored as {}", out.dtype());
    out.check_writable("out")
}

impl Tensor {
    /// Checks that each element can be given a value of its own.
    #[doc(hidden)]
    pub fn check_writable(&self, name: &str) -> Result<()> {
        ensure!(self.writable, Value, "{name} is read-only");
        let strides = self.strides();
        ensure!(!self.layout.overlaps_itself(), Value, "{name} has strides {strides:?}, so its elements overlap");
        Ok(())
    }
}
