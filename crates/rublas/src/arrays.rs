//! Small steps that the composed operations share, here and in the libraries above.

use ruda_core::{DType, Dims, Kind, Result, ensure};
use ruda_tensor::{Detour, Operand, Tensor, check_output, common_device};
use ruprim::{Apply, Function};

#[inline]
pub(crate) fn detour<'a>(inputs: impl IntoIterator<Item = &'a Tensor>, out: Option<&'a Tensor>) -> Option<Detour<'a>> {
    Detour::open("rublas", inputs, out)
}

/// With a new axis of length one, so many axes from the end.
pub fn lifted(x: &Tensor, from_end: usize) -> Result<Tensor> {
    let (before, after) = x.shape().split_at(x.rank() - from_end);
    x.reshaped(&[before, &[1], after].concat())
}

/// Each matrix transposed.
pub fn swapped(x: &Tensor) -> Tensor {
    x.moved(x.rank() - 1, x.rank() - 2)
}

/// The same block of each matrix.
pub fn block(x: &Tensor, rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Tensor {
    x.narrow(x.rank() - 2, rows).narrow(x.rank() - 1, columns)
}

/// The batch's lengths, and the rows and columns.
pub fn matrices<'a>(name: &str, x: &'a Tensor) -> Result<(&'a [usize], [usize; 2])> {
    ensure!(x.rank() >= 2, Value, "{name} must have at least two axes, and its shape is {}", Dims(x.shape()));
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    Ok((batch, [sides[0], sides[1]]))
}

/// Integers count as float64.
pub fn inexact(dtype: DType) -> DType {
    if dtype.kind() < Kind::Float { DType::F64 } else { dtype }
}

/// Half types are computed in float32.
pub fn widened(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

pub fn apply(function: Function, operands: &[Operand], out: Option<&Tensor>) -> Result<Tensor> {
    Apply::new(function, operands).out(out).run()
}

/// Refuses an `out` that could not take this result.
pub fn check_destination(result: &Tensor, dtype: DType, out: Option<&Tensor>) -> Result<()> {
    common_device([("the result", Some(result)), ("out", out)])?;
    out.map_or(Ok(()), |out| check_output(out, result.shape(), dtype))
}

/// The result in `out`, or else in `dtype`.
pub fn deliver(result: &Tensor, dtype: DType, out: Option<&Tensor>) -> Result<Tensor> {
    check_destination(result, dtype, out)?;
    match out {
        Some(out) => out.assign(result).map(|()| out.clone()),
        None => result.astype(dtype)?.contiguous(),
    }
}
