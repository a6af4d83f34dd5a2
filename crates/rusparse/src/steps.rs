//! Steps on vectors, from which the conversions are composed for every device.

use std::sync::OnceLock;

use ruda_core::{DType, Device, Result};
use ruda_tensor::Tensor;
use ruprim::{Accumulation, OutOfRange, Reduce, Reduction, Scan};

/// The narrowest that holds these sizes, and is no narrower than `least`.
pub(crate) fn index_dtype(least: DType, sizes: impl IntoIterator<Item = usize>) -> DType {
    if sizes.into_iter().all(|size| size < i32::MAX as usize) { least } else { DType::I64 }
}

pub(crate) fn counting(len: usize, dtype: DType, device: Device) -> Result<Tensor> {
    Tensor::arange(0, len as i64, 1, dtype, device)
}

pub(crate) fn flat(x: &Tensor) -> Result<Tensor> {
    x.reshaped(&[x.size()])
}

pub(crate) fn take(x: &Tensor, positions: &Tensor) -> Result<Tensor> {
    ruprim::take(x, positions, Some(0), OutOfRange::Raise, None)
}

pub(crate) fn put(x: &Tensor, positions: &Tensor, values: &Tensor) -> Result<()> {
    if positions.size() == 0 { Ok(()) } else { ruprim::put_along_axis(x, positions, values, Some(0)) }
}

/// The same, for positions that are distinct and in range. All are contiguous, and the values have the dtype of `x`.
pub(crate) fn place(x: &Tensor, positions: &Tensor, values: &Tensor) -> Result<()> {
    #[cfg(feature = "cuda")]
    if let Device::Cuda(_) = x.device() {
        return crate::cuda::place(x, positions, values);
    }
    put(x, positions, values)
}

pub(crate) fn joined(parts: &[&Tensor]) -> Result<Tensor> {
    ruprim::concatenate(parts, Some(0), None, None)
}

/// All but the last, and all but the first.
pub(crate) fn neighbours(x: &Tensor) -> [Tensor; 2] {
    [x.narrow(0, 0..x.size() - 1), x.narrow(0, 1..x.size())]
}

/// The lengths between offsets.
pub(crate) fn lengths(offsets: &Tensor) -> Result<Tensor> {
    let [starts, ends] = neighbours(offsets);
    ruprim::subtract(&ends, &starts)
}

/// The int64 offsets between which there are these lengths.
pub(crate) fn offsets_for(lengths: &Tensor) -> Result<Tensor> {
    let offsets = Tensor::zeros(&[lengths.size() + 1], DType::I64, lengths.device())?;
    Scan::new(Accumulation::Sum, lengths).dtype(DType::I64).out(&neighbours(&offsets)[1]).run()?;
    Ok(offsets)
}

/// The positions of what is not zero. Like the rest below, it waits for the device.
pub(crate) fn positions(x: &Tensor) -> Result<Tensor> {
    Ok(ruprim::nonzero(x)?.remove(0))
}

pub(crate) fn integer_at(x: &Tensor, position: usize) -> Result<i64> {
    Ok(x.narrow(0, position..position + 1).item()?.to())
}

/// Of integers that are not negative, or zero for none.
pub(crate) fn reduced(reduction: Reduction, x: &Tensor) -> Result<usize> {
    if x.size() == 0 { Ok(0) } else { Ok(Reduce::new(reduction, x).run()?.item()?.to::<i64>() as usize) }
}

pub(crate) fn first_true(flags: &Tensor) -> Result<Option<usize>> {
    (reduced(Reduction::Any, flags)? > 0).then(|| Ok(integer_at(&positions(flags)?, 0)? as usize)).transpose()
}

/// Threads that race both make the value, and the first's stays.
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
