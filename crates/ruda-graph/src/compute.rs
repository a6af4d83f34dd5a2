//! From a node to the libraries.

use rublas::Gemm;
use ruda_core::{DType, Device, Result, error};
use ruda_tensor::{Operand, Tensor};
use rudnn::{Interpolation, InterpolationMode, RowNorm};
use ruprim::{Apply, OutOfRange, Reduce, Reduction, Scan, Side, Sort};

use crate::Op;

impl Op {
    /// The results, of which the first may be in `out`. Residuals and panels are a step's to add.
    pub(crate) fn compute(&self, inputs: &[Option<Tensor>], out: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let maybe = |index: usize| inputs.get(index).and_then(Option::as_ref);
        let operand = |index: usize| maybe(index).ok_or_else(|| error!(Value, "{} lacks an operand", self.title()));
        let all = || Vec::from_iter(inputs.iter().flatten());
        let x = match self {
            Self::Constant(constant) => return Ok(vec![constant.read()?]),
            &Self::Arange(len) => {
                return Ok(vec![Tensor::arange(
                    0,
                    len as i64,
                    1,
                    DType::I64,
                    out.map_or(Device::Cpu, Tensor::device),
                )?]);
            }
            _ => operand(0)?,
        };
        let result = match self {
            Self::Absent | Self::Input(_) | Self::Constant(_) | Self::Arange(_) => unreachable!("it has no operand"),
            Self::Reshape(_) | Self::Transpose(_) | Self::Broadcast(_) | Self::Slice { .. } => {
                match self.view(x.layout())? {
                    // SAFETY: a view has only elements of what it is a view of.
                    Some((layout, offset)) => unsafe { x.reinterpret(x.dtype(), layout, offset) },
                    None => return self.compute(&[Some(x.copy()?)], out),
                }
            }
            Self::Contiguous | Self::Cast(_) if out.is_some() => x.clone(),
            Self::Contiguous => x.contiguous()?,
            &Self::Cast(dtype) => x.astype(dtype)?,
            &Self::Apply(function, dtype) => {
                let operands = Vec::from_iter(all().into_iter().map(Operand::from));
                Apply::new(function, &operands).run()?.astype(dtype)?
            }
            Self::Activate(function) => function.run(x, out)?,
            Self::Chain(expression, _) => {
                let target = out.ok_or_else(|| error!(Value, "a chain needs a place for its result"))?;
                expression.run(target, &Vec::from_iter(all().into_iter().map(Operand::from)))?;
                target.clone()
            }
            &Self::Product(activation) => {
                let dtype = x.dtype().promote(operand(1)?.dtype());
                Gemm::matmul(x, operand(1)?).addend(maybe(2)).activation(activation).out_dtype(dtype).out(out).run()?
            }
            Self::Convolve(windows, activation) => {
                windows.convolution().activation(*activation).run(x, operand(1)?, maybe(2), out)?
            }
            &Self::ConvolveGradient { ref windows, of_weight } => {
                let pass = windows.convolution().gradients([!of_weight, of_weight, false]);
                let gradients = pass.backward(x, operand(1)?, operand(2)?, None)?;
                return Ok(gradients.input.into_iter().chain(gradients.weight).collect());
            }
            #[cfg(feature = "ascend")]
            Self::Cube { windows, taps, activation, .. } => {
                let target = out.ok_or_else(|| error!(Value, "the cube needs a place for its result"))?;
                windows.convolution().activation(*activation).run_blocked([x, operand(1)?], *taps, maybe(2), target)?;
                target.clone()
            }
            Self::Pool { pooling, with_indices: true } => return pooling.pool().run_with_indices(x).map(pair),
            Self::Pool { pooling, .. } => pooling.pool().run(x, out)?,
            Self::PoolGradient(pooling) => pooling.pool().backward(x, operand(1)?, maybe(2))?,
            &Self::Interpolate { ref size, is_nearest, align_corners } => {
                let mode = if is_nearest { InterpolationMode::Nearest } else { InterpolationMode::Linear };
                Interpolation::default().size(size.clone()).mode(mode).align_corners(align_corners).run(x, out)?
            }
            &Self::Attend { weighting, with_lse } => {
                let qkv = [x, operand(1)?, operand(2)?];
                match weighting.attention([x.shape(), qkv[1].shape()]) {
                    attention if with_lse => return attention.run_with_lse(qkv, maybe(3), out).map(pair),
                    attention => attention.run(qkv, maybe(3), out)?,
                }
            }
            Self::AttendGradient(weighting) => {
                let (qkv, saved) = ([operand(1)?, operand(2)?, operand(3)?], [operand(5)?, operand(6)?]);
                let found =
                    weighting.attention([qkv[0].shape(), qkv[1].shape()]).backward(x, qkv, maybe(4), Some(saved))?;
                return Ok(vec![found.q, found.k, found.v]);
            }
            &Self::Softmax { axis, log: false } => rudnn::softmax(x, axis as isize, None, out)?,
            &Self::Softmax { axis, log: true } => rudnn::log_softmax(x, axis as isize, None, out)?,
            &Self::Norm { axes, centers, eps } => row_norm(x, axes, centers, eps).run(x, maybe(1), maybe(2), out)?,
            &Self::NormGradient { axes, centers, eps } => {
                let gradients = row_norm(x, axes, centers, eps).backward(x, operand(1)?, maybe(2), None)?;
                return Ok(gradients.input.into_iter().chain(gradients.weight).collect());
            }
            Self::Einsum(equation) => rutensor::Einsum::new(equation.parse()?).run(&all(), out)?,
            Self::Reduce(reduction, axes) => {
                let axes = Vec::from_iter(axes.iter().map(|&axis| axis as isize));
                let dtype = matches!(reduction, Reduction::Sum | Reduction::Prod).then_some(x.dtype());
                Reduce::new(*reduction, x).axes(&axes).keepdims(true).dtype(dtype).out(out).run()?
            }
            &Self::Scan { accumulation, axis, exclusive, reverse } => {
                let scan = Scan::new(accumulation, x).axis(axis as isize).exclusive(exclusive).reverse(reverse);
                scan.dtype(x.dtype()).out(out).run()?
            }
            &Self::TopK { k, axis, largest } => return ruprim::topk(x, k, axis as isize, largest).map(pair),
            &Self::Concatenate(axis) => ruprim::concatenate(&all(), Some(axis as isize), None, out)?,
            &Self::InRange(len) => {
                let fault = |index, len| error!(Index, "index {index} is out of range for an axis of length {len}");
                let checked = if let Device::Ascend(_) = x.device() { &x.to(Device::Cpu)? } else { x };
                ruprim::check_range(checked, 0..=len as i64 - 1, fault).map(|()| x.clone())?
            }
            &Self::Take(axis) => ruprim::take(x, operand(1)?, Some(axis as isize), OutOfRange::Raise, out)?,
            &Self::TakeAlong(axis) => ruprim::take_along_axis(x, operand(1)?, Some(axis as isize))?,
            &Self::PutAlong(axis) => {
                let copy = out.map_or_else(|| x.copy(), |out| out.assign(x).map(|()| out.clone()))?;
                ruprim::put_along_axis(&copy, operand(1)?, operand(2)?, Some(axis as isize)).map(|()| copy)?
            }
            Self::Scatter(Reduction::Sum) => ruprim::scatter_add(x, operand(1)?, operand(2)?, 0)?,
            &Self::Scatter(reduction) => scatter_reduce(x, operand(1)?, operand(2)?, reduction)?,
            Self::Custom(custom) => {
                let targets = out.filter(|_| custom.0.outputs().len() == 1).map(|out| [out]);
                return match (&custom.1, targets.as_ref().map(|targets| &targets[..])) {
                    (None, targets) => custom.0.run(&all(), targets),
                    (Some(reason), targets) => custom.0.run_through_host(&all(), targets, reason),
                };
            }
        };
        Ok(vec![result])
    }
}

fn pair(results: (Tensor, Tensor)) -> Vec<Tensor> {
    vec![results.0, results.1]
}

fn row_norm(x: &Tensor, axes: usize, centers: bool, eps: f64) -> RowNorm {
    let shape = &x.shape()[x.rank().saturating_sub(axes)..];
    if centers { RowNorm::layer(shape) } else { RowNorm::rms(shape) }.eps(eps)
}

/// Each row of `x` heads a segment, which the rows given for it follow. The indices are in range.
fn scatter_reduce(x: &Tensor, indices: &Tensor, rows: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let numbers = |len: usize| Tensor::arange(0, len as i64, 1, DType::I64, x.device());
    let owners = ruprim::concatenate(&[&numbers(x.shape()[0])?, indices], None, None, None)?;
    let order = Sort::indices(&owners).run()?;
    let sorted = |values: &Tensor| ruprim::take(values, &order, Some(0), OutOfRange::Raise, None);
    let offsets = ruprim::searchsorted(&sorted(&owners)?, &numbers(x.shape()[0] + 1)?, Side::Left, None)?;
    let values = sorted(&ruprim::concatenate(&[x, rows], Some(0), None, None)?)?;
    ruprim::segment_reduce(&values, &offsets, reduction, None)?.reshaped(x.shape())
}
