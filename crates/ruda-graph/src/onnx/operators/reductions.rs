//! Reductions, scans and selections along axes.

use ruda_core::{DType, Kind, Result, Scalar, resolve_axis};
use ruprim::{
    Accumulation,
    Function::{self, Abs, Exp, IsFinite, Log, Sqrt},
    Reduction::{self, *},
};

use super::{Array, Call};
use crate::{
    Op,
    onnx::call::{axes, lengths},
};

operators! { n;
    "ArgMax" => position(n, ArgMax)?,
    "ArgMin" => position(n, ArgMin)?,
    "CumProd" => scan(n, Accumulation::Prod)?,
    "CumSum" => scan(n, Accumulation::Sum)?,
    "Hardmax" => along_rows(n, |x, axis| {
        n.arange(x.shape()[axis]).along(axis, x.rank()).with(Function::Equal, x.reduce(ArgMax, [axis])).to(x.dtype())
    })?,
    "LogSoftmax" => along_rows(n, log_softmax)?,
    "ReduceL1" => reduced(n, |x, axes| over(x.map(Abs), Sum, axes))?,
    "ReduceL2" => reduced(n, |x, axes| x.widely(|x| over(x * x, Sum, axes).map(Sqrt)))?,
    "ReduceLogSum" => reduced(n, |x, axes| x.widely(|x| over(x, Sum, axes).map(Log)))?,
    "ReduceLogSumExp" => reduced(n, |x, axes| x.widely(|x| log_sum_exp(x, axes)))?,
    "ReduceMax" => reduced(n, |x, axes| over(x, Max, axes))?,
    "ReduceMean" => reduced(n, |x, axes| over(if x.is_float() { x } else { x.wide() }, Mean, axes).to(x.dtype()))?,
    "ReduceMin" => reduced(n, |x, axes| over(x, Min, axes))?,
    "ReduceProd" => reduced(n, |x, axes| over(x, Prod, axes))?,
    "ReduceSum" => reduced(n, |x, axes| over(x, Sum, axes))?,
    "ReduceSumSquare" => reduced(n, |x, axes| over(x * x, Sum, axes))?,
    "Softmax" => along_rows(n, |x, axis| x.op(Op::Softmax { axis, log: false }))?,
    "TopK" => top(n)?,
}

/// With no axes it changes nothing, and the extreme of nothing is the dtype's other one.
fn over<'a>(x: Array<'a>, reduction: Reduction, axes: &[usize]) -> Array<'a> {
    let (reduced, dtype) = (|reduction| x.reduce(reduction, axes.iter().copied()), x.dtype());
    if !matches!(reduction, Min | Max) || x.size() > 0 {
        return if axes.is_empty() { x } else { reduced(reduction) };
    }
    let highest = u64::MAX >> (64 - 8 * dtype.size().min(8));
    let [low, high]: [Scalar; 2] = match dtype.kind() {
        Kind::Bool | Kind::Unsigned => [0.into(), highest.into()],
        Kind::Signed => [(-1 - (highest / 2) as i64).into(), (highest / 2).into()],
        _ => [f64::NEG_INFINITY.into(), f64::INFINITY.into()],
    };
    x.call.full(&reduced(Sum).shape(), if reduction == Max { low } else { high }, dtype)
}

/// ONNX asks for the digits of a log probability that is nearly zero, so the greatest term stays out of the sum. For a
/// half type, the float32 sum has them.
fn log_softmax(x: Array, axis: usize) -> Array {
    if x.dtype().size() == 2 || x.size() == 0 {
        return x.op(Op::Softmax { axis, log: true });
    }
    let shifted = x - x.reduce(Max, [axis]);
    let is_lesser = shifted.with(Function::NotEqual, 0.0);
    let ties = is_lesser.map(Function::LogicalNot).to(x.dtype()).reduce(Sum, [axis]) - 1.0;
    shifted - (shifted.map(Exp).only(is_lesser, 0.0).reduce(Sum, [axis]) + ties).map(Function::Log1p)
}

fn log_sum_exp<'a>(x: Array<'a>, axes: &[usize]) -> Array<'a> {
    let greatest = over(x, Max, axes);
    let shift = greatest.only(greatest.map(IsFinite), 0.0);
    over((x - shift).map(Exp), Sum, axes).map(Log) + shift
}

fn finished<'a>(n: &'a Call<'a>, result: Array<'a>, reduced: &[usize]) -> Result<Array<'a>> {
    let kept = result.shape().into_iter().enumerate().filter(|(axis, _)| !reduced.contains(axis)).map(|own| own.1);
    Ok(if n.flag("keepdims", true)? { result } else { result.reshape(&Vec::from_iter(kept)) })
}

fn reduced<'a>(n: &'a Call<'a>, formula: impl FnOnce(Array<'a>, &[usize]) -> Array<'a>) -> Result<Array<'a>> {
    let (x, may_be_none) = (n.input(0)?, n.flag("noop_with_empty_axes", false)?);
    let given = axes(&n.list("axes", 1)?.unwrap_or_default(), x.rank())?;
    let reduced = if given.is_empty() && !may_be_none { (0..x.rank()).collect() } else { given };
    finished(n, formula(x, &reduced), &reduced)
}

fn position<'a>(n: &'a Call<'a>, reduction: Reduction) -> Result<Array<'a>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    let len = x.shape()[axis];
    let found = if n.flag("select_last_index", false)? {
        let reversed = x.op(Op::Slice { axis, start: len.saturating_sub(1), len, step: -1 });
        n.full(&[], len as i64 - 1, DType::I64) - reversed.reduce(reduction, [axis])
    } else {
        x.reduce(reduction, [axis])
    };
    finished(n, found, &[axis])
}

fn scan<'a>(n: &'a Call<'a>, accumulation: Accumulation) -> Result<Array<'a>> {
    let (x, exclusive, reverse) = (n.input(0)?, n.flag("exclusive", false)?, n.flag("reverse", false)?);
    Ok(x.op(Op::Scan {
        accumulation,
        axis: resolve_axis(n.number(1)?.to::<i64>() as isize, x.rank())?,
        exclusive,
        reverse,
    }))
}

/// Before opset 13, a row was the axis and all later ones.
fn along_rows<'a>(n: &'a Call<'a>, function: impl FnOnce(Array<'a>, usize) -> Array<'a>) -> Result<Array<'a>> {
    let (x, shape) = n.input(0).map(|x| (x, x.shape()))?;
    let axis = n.axis(if n.opset < 13 { 1 } else { -1 }, shape.len())?;
    let rows = if n.opset < 13 { x.reshape(&[&shape[..axis], &[shape[axis..].iter().product()]].concat()) } else { x };
    Ok(function(rows, axis).reshape(&shape))
}

fn top<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    n.ignore(&["sorted"]);
    let (x, k) = (n.input(0)?, lengths("k", &[n.number(1)?.to()])?[0]);
    let op = Op::TopK { k, axis: n.axis(-1, x.rank())?, largest: n.flag("largest", true)? };
    Ok(n.build_all(|graph| graph.add(op, &[x.value])))
}
