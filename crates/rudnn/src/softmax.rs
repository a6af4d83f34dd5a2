//! The softmax and its logarithm.

use ruda_core::{Backend, DType, Kind, Result, ensure, resolve_axis};
use ruda_tensor::Tensor;

use crate::{
    call::{call, check_shape, delivered, float_dtype, target},
    rows::{RowFunction, Rows},
};

/// `exp(x) / sum(exp(x))` along an axis. `dtype` is the result's, by default that of `x`.
pub fn softmax(x: &Tensor, dim: isize, dtype: Option<DType>, out: Option<&Tensor>) -> Result<Tensor> {
    call("softmax", [("x", x)], [], out, |[x], [], out| along(RowFunction::Softmax, x, None, dim, dtype, out))
}

/// Its logarithm, with no overflow or underflow on the way.
pub fn log_softmax(x: &Tensor, dim: isize, dtype: Option<DType>, out: Option<&Tensor>) -> Result<Tensor> {
    call("log_softmax", [("x", x)], [], out, |[x], [], out| along(RowFunction::LogSoftmax, x, None, dim, dtype, out))
}

/// The gradient of `x`, given what [`softmax`] made of it.
pub fn softmax_backward(grad_output: &Tensor, output: &Tensor, dim: isize) -> Result<Tensor> {
    backward("softmax_backward", RowFunction::SoftmaxGradient, grad_output, output, dim)
}

/// The gradient of `x`, given what [`log_softmax`] made of it.
pub fn log_softmax_backward(grad_output: &Tensor, output: &Tensor, dim: isize) -> Result<Tensor> {
    backward("log_softmax_backward", RowFunction::LogSoftmaxGradient, grad_output, output, dim)
}

fn backward(
    name: &'static str,
    function: RowFunction,
    gradient: &Tensor,
    output: &Tensor,
    dim: isize,
) -> Result<Tensor> {
    call(name, [("grad_output", gradient), ("output", output)], [], None, |[gradient, output], [], _| {
        check_shape("grad_output", gradient, output.shape())?;
        along(function, output, Some(gradient), dim, None, None)
    })
}

/// Whether the rows are best read where they lie, side by side.
fn is_read_across(function: RowFunction, x: &Tensor, axis: usize) -> bool {
    let (len, stride) = (x.shape()[axis], x.strides()[axis]);
    let suits = match x.device().backend() {
        Backend::Cpu => len <= 64 || (len <= 256 && stride >= 12),
        // Few, long rows would leave most of the GPU idle.
        _ => stride > 1 && (len <= 4096 || x.size() / len >= 1024),
    };
    Rows::can_lie_across(function, x.device().backend()) && suits && x.is_contiguous() && len > 1
}

#[inline]
fn along(
    function: RowFunction,
    x: &Tensor,
    gradient: Option<&Tensor>,
    dim: isize,
    dtype: Option<DType>,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    if x.rank() == 0 {
        let gradient = gradient.map(|gradient| gradient.reshaped(&[1])).transpose()?;
        return delivered(
            along(function, &x.reshaped(&[1])?, gradient.as_ref(), dim, dtype, None)?.reshaped(&[])?,
            out,
        );
    }
    let (axis, last, own) = (resolve_axis(dim, x.rank())?, x.rank() - 1, float_dtype([x])?);
    let dtype = dtype.unwrap_or(own);
    ensure!(dtype.kind() == Kind::Float, Type, "dtype must be a float, not {dtype}");
    // Only a half type's rows are widened as they are read.
    let stored = if x.dtype().size() == 2 && x.dtype() == own && dtype == DType::F32 { own } else { dtype };
    let is_across = is_read_across(function, x, axis);
    let place = if is_across { axis } else { last };
    let rows_of = |x: &Tensor| x.moved(axis, place).astype(stored)?.contiguous().map(|x| x.moved(place, last));
    let (rows, gradient) = (rows_of(x)?, gradient.map(rows_of).transpose()?);
    let new = || Ok(Tensor::empty(rows.moved(last, place).shape(), dtype, x.device())?.moved(place, axis));
    let result = target((x.shape(), dtype), [x], out, |out| out.moved(axis, place).is_contiguous(), new)?;
    Rows { is_across, gradient: gradient.as_ref(), ..Rows::new(function, &rows, &result.moved(axis, last)) }.run()?;
    delivered(if out.is_none() && x.is_contiguous() { result.contiguous()? } else { result }, out)
}
