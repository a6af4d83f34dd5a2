//! Looking up rows of a table.

use rublas::arrays::{lifted, widened};
use ruda_core::{DType, Dims, Named, Result, ensure, error};
use ruda_tensor::{Tensor, check_output, common_device};
use ruprim::{Function, OutOfRange, Reduction, add, divide, greater, multiply, pow, take, r#where};

use crate::call::{call, check_shape, float_dtype, reduced, wide};

/// `embedding`. An index below zero is an error, as it is in torch.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Embedding {
    padding_idx: Option<isize>,
    max_norm: Option<f64>,
    norm_type: Option<f64>,
    scale_grad_by_freq: bool,
}

/// Integers from zero to below `count`, as int32 or int64. On a GPU a bad one is raised later, so each is clipped too.
pub(crate) fn checked_indices(name: &str, indices: &Tensor, count: usize) -> Result<Tensor> {
    let indices = ruprim::as_indices(name, indices)?;
    ensure!(count > 0 || indices.size() == 0, Index, "{name} has nothing to choose from");
    ruprim::check_range(&indices, 0..=count as i64 - 1, |index, count| {
        error!(Index, "index {index} is not from 0 to {}", count - 1)
    })?;
    ruprim::clip((&indices).into(), Some(0.into()), Some((count.min(i32::MAX as usize + 1) as i64 - 1).into()), None)
}

impl Embedding {
    ruda_core::setters! {
        /// This row gets no gradient.
        padding_idx(padding_idx: Option<isize>);
        /// First scales down, in the table itself, each row that is looked up and is longer than this.
        max_norm(max_norm: Option<f64>);
        /// The power of that norm; two by default.
        norm_type(norm_type: Option<f64>);
        /// Divides a row's gradient by how often it was looked up.
        scale_grad_by_freq(scale_grad_by_freq: bool);
    }

    /// The row of `weight` for each element of `input`.
    pub fn run(&self, input: &Tensor, weight: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        if let Some(limit) = self.max_norm {
            let shortened =
                call("embedding", [("input", input), ("weight", weight)], [], None, |[input, weight], [], _| {
                    self.shortened(&self.check(input, weight)?, weight, limit)
                })?;
            // A call that is refused leaves the table alone.
            if let Some(out) = out {
                common_device([("weight", Some(weight)), ("out", Some(out))]).named("embedding")?;
                check_output(out, &[input.shape(), &weight.shape()[1..]].concat(), weight.dtype())
                    .named("embedding")?;
            }
            weight.assign(&shortened).named("embedding")?;
        }
        call("embedding", [("input", input), ("weight", weight)], [], out, |[input, weight], [], out| {
            take(weight, &self.check(input, weight)?, Some(0), OutOfRange::Raise, out)
        })
    }

    /// The gradient of `weight`, whose values are not read.
    pub fn backward(&self, grad_output: &Tensor, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let required = [("grad_output", grad_output), ("input", input), ("weight", weight)];
        call("embedding_backward", required, [], None, |[gradient, input, weight], [], _| {
            let (indices, dtype, device) = (self.check(input, weight)?, float_dtype([weight])?, weight.device());
            check_shape("grad_output", gradient, &[input.shape(), &weight.shape()[1..]].concat())?;
            let zeros = Tensor::zeros(&[], widened(dtype), device)?;
            let mut sums = ruprim::scatter_add(&zeros.broadcast_to(weight.shape())?, &indices, gradient, 0)?;
            if self.scale_grad_by_freq {
                sums = divide(&sums, &ruprim::maximum(&uses(&indices, weight)?.astype(sums.dtype())?, 1)?)?;
            }
            if let Some(row) = self.padding_idx {
                sums.index(&[ruda_core::Index::At(row)])?.assign(&zeros)?;
            }
            sums.astype(dtype)
        })
    }

    fn check(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let &[rows, _] = weight.shape() else {
            return Err(error!(Value, "weight must be [V, D], not {}", Dims(weight.shape())));
        };
        if let Some(row) = self.padding_idx.filter(|row| !(-(rows as isize)..rows as isize).contains(row)) {
            return Err(error!(Index, "padding_idx is {row}, and there are {rows} rows"));
        }
        checked_indices("input", input, rows)
    }

    fn shortened(&self, indices: &Tensor, weight: &Tensor, limit: f64) -> Result<Tensor> {
        let (power, sizes) = (self.norm_type.unwrap_or(2.0), wide(Function::Abs, &[weight.into()])?);
        ensure!(float_dtype([weight])? == weight.dtype(), Type, "max_norm needs a weight of floats");
        let norms = match power {
            f64::INFINITY => reduced(Reduction::Max, &sizes, &[1])?,
            _ => pow(&reduced(Reduction::Sum, &pow(&sizes, power)?, &[1])?, 1.0 / power)?,
        };
        let is_long = ruprim::logical_and(&greater(&norms, limit)?, &uses(indices, weight)?)?;
        multiply(weight, &r#where(&is_long, &divide(limit, &add(&norms, 1e-7)?)?, 1)?)?.astype(weight.dtype())
    }
}

/// How often each row is looked up, as a column.
fn uses(indices: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let counts = Tensor::zeros(&weight.shape()[..1], DType::I64, weight.device())?;
    lifted(
        &ruprim::scatter_add(
            &counts,
            &indices.reshaped(&[indices.size()])?,
            &Tensor::ones(&[], DType::I64, weight.device())?,
            0,
        )?,
        0,
    )
}
