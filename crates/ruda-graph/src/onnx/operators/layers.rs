//! Products, norms and quantisation.

use ruda_core::{DType, Dims, Kind, Result, ensure, error};
use ruprim::{
    Function::{Abs, Equal, Greater, Maximum, Minimum, MultiplyAdd, Pow, Rint, Rsqrt, Sqrt},
    Reduction::{Max, Mean, Min, Sum, Var},
};

use super::{Array, Call};
use crate::{Op, onnx::call::axes};

operators! { n;
    "BatchNormalization" => batch_norm(n)?,
    "DequantizeLinear" => dequantize(n)?,
    "Dropout" => dropout(n)?,
    "DynamicQuantizeLinear" => quantize_by_range(n.input(0)?),
    "Einsum" => n.add(Op::Einsum(n.text("equation")?.unwrap_or_default().replace(' ', "")), &n.all()?),
    "Gemm" => gemm(n)?,
    "GroupNormalization" => group_norm(n, n.count("num_groups", None)?)?,
    "InstanceNormalization" => group_norm(n, n.ranked(0, 2)?.shape()[1].max(1))?,
    "LayerNormalization" => row_norm(n, true)?,
    "LpNormalization" => lp_norm(n)?,
    "LRN" => local_response(n)?,
    "MatMul" => n.all().and_then(|_| Ok(matmul(n.ranked(0, 1)?, n.ranked(1, 1)?)))?,
    "MatMulInteger" => matmul_integer(n)?,
    "MeanVarianceNormalization" => standardize(n)?,
    "QuantizeLinear" => quantize(n)?,
    "RMSNormalization" => row_norm(n, false)?,
}

fn matmul<'a>(a: Array<'a>, b: Array<'a>) -> Array<'a> {
    let (is_row, is_column) = (a.rank() == 1, b.rank() == 1);
    let product =
        if is_row { a.reshape(&[1, a.size()]) } else { a }.times_matrix(if is_column { b.along(0, 2) } else { b });
    let lens = product.shape().into_iter().rev().enumerate();
    let kept = lens.filter(|&(from_end, _)| !(is_column && from_end == 0 || is_row && from_end == 1));
    product.reshape(&Vec::from_iter(kept.map(|own| own.1).rev()))
}

fn matmul_integer<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let centered =
        |x: Array<'a>, zero: Option<Array<'a>>| zero.map_or(x.to(DType::I32), |zero| x.to(DType::I32) - zero);
    let by_row = n.optional(2).map(|zero| if zero.rank() == 1 && zero.size() > 1 { zero.along(0, 2) } else { zero });
    Ok(matmul(centered(n.ranked(0, 1)?, by_row), centered(n.ranked(1, 1)?, n.optional(3))))
}

fn gemm<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let side = |position, name| {
        Ok::<_, ruda_core::Error>(if n.flag(name, false)? {
            n.input(position)?.swap_last()
        } else {
            n.input(position)?
        })
    };
    let scaled = |x: Array<'a>, factor: f64| match factor {
        1.0 => x,
        _ if x.is_float() => x * factor,
        _ => x.widely(|x| x * factor),
    };
    let (product, beta) =
        (scaled(matmul(side(0, "transA")?, side(1, "transB")?), n.float("alpha", 1.0)?), n.float("beta", 1.0)?);
    Ok(n.optional(2).filter(|_| beta != 0.0).map_or(product, |c| product + scaled(c, beta)))
}

fn dropout<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    n.ignore(&["seed", "ratio"]);
    let (x, is_training) = (n.input(0)?, n.known::<i64>(2)?.is_some_and(|flags| flags.contains(&1)));
    ensure!(!is_training || n.known::<f64>(1)? == Some(vec![0.0]), Unsupported, "Dropout runs only as in inference");
    Ok(vec![x, n.full(&x.shape(), true, DType::Bool)])
}

/// `x * scale + shift`, in the dtype of `x`.
fn affine<'a>(x: Array<'a>, scale: Array<'a>, shift: Array<'a>) -> Array<'a> {
    x.call.add(Op::Apply(MultiplyAdd, x.dtype()), &[x, scale, shift])
}

fn batch_norm<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    n.ignore(&["spatial"]);
    let (x, eps, momentum) = (n.ranked(0, 2)?, n.float("epsilon", 1e-5)?, n.float("momentum", 0.9)?);
    let ([weight, bias], running) = ([n.input(1)?, n.input(2)?], [n.input(3)?, n.input(4)?]);
    let (is_training, others) = (n.flag("training_mode", false)?, || (0..x.rank()).filter(|&axis| axis != 1));
    let own = || [Mean, Var].map(|statistic| x.wide().reduce(statistic, others()).reshape(&[x.shape()[1]]));
    let [mean, variance] = if is_training { own() } else { running.map(Array::wide) };
    let scale = weight.wide() / (variance + eps).map(Sqrt);
    let result = affine(x, scale.along(1, x.rank()), (bias.wide() - mean * scale).along(1, x.rank()));
    let moved = running
        .into_iter()
        .zip([mean, variance])
        .map(|(old, new)| old.widely(|old| old * momentum + new * (1.0 - momentum)));
    Ok([result].into_iter().chain(moved.filter(|_| is_training)).collect())
}

fn group_norm<'a>(n: &'a Call<'a>, groups: usize) -> Result<Array<'a>> {
    n.ignore(&["stash_type"]);
    let (x, eps) = (n.ranked(0, 2)?, n.float("epsilon", 1e-5)?);
    let shape = x.shape();
    let split = x.reshape(&[&[shape[0], groups, shape[1] / groups], &shape[2..]].concat()).wide();
    let [mean, variance] = [Mean, Var].map(|statistic| split.reduce(statistic, 2..=shape.len()));
    // Before opset 21, there was a weight for each group.
    let by_channel =
        |own: Array<'a>| own.wide().reshape(&[&[groups, own.size() / groups], &vec![1; shape.len() - 2][..]].concat());
    let scale = by_channel(n.input(1)?) * (variance + eps).map(Rsqrt);
    Ok(affine(split - mean, scale, by_channel(n.input(2)?)).to(x.dtype()).reshape(&shape))
}

fn row_norm<'a>(n: &'a Call<'a>, centers: bool) -> Result<Vec<Array<'a>>> {
    let (x, eps, stash) = (n.input(0)?, n.float("epsilon", 1e-5)?, n.dtype("stash_type")?.unwrap_or(DType::F32));
    let (axis, weight, bias) = (n.axis(-1, x.rank())?, n.input(1)?, centers.then(|| n.optional(2)).flatten());
    let op = Op::Norm { axes: x.rank() - axis, centers, eps };
    let is_row = |own: &Array| own.shape()[..] == x.shape()[axis..] && own.dtype() == x.dtype();
    let result = match [weight].iter().chain(&bias).all(is_row) {
        true => n.add(op, &[x, weight, n.or_absent(bias)]),
        false => bias.into_iter().fold(x.op(op).to(weight.dtype()) * weight, |scaled, bias| scaled + bias),
    };
    let statistic = |which| x.wide().reduce(which, axis..x.rank());
    Ok(vec![result, statistic(Mean).to(stash), (statistic(Var) + eps).map(Rsqrt).to(stash)])
}

fn lp_norm<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, power) = (n.input(0)?, n.count("p", Some(2))?);
    ensure!(power <= 2, Value, "p must be 1 or 2, not {power}");
    let axis = n.axis(-1, x.rank())?;
    Ok(x.widely(|x| {
        let norm = if power == 1 { x.map(Abs).reduce(Sum, [axis]) } else { (x * x).reduce(Sum, [axis]).map(Sqrt) };
        norm.only(norm.with(Equal, 0.0), x / norm)
    }))
}

fn local_response<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, size) = (n.ranked(0, 2)?, n.count("size", None)?);
    let ([alpha, beta, bias], channels) =
        ([n.float("alpha", 1e-4)?, n.float("beta", 0.75)?, n.float("bias", 1.0)?], x.shape()[1]);
    let widths @ [before, after] = [(size - 1) / 2, size / 2].map(|width| width.min(channels));
    Ok(x.widely(|x| {
        let squares = (x * x).pad(1, widths, 0.0);
        let sums = (1..=before + after)
            .fold(squares.narrow(1, 0, channels), |sum, tap| sum + squares.narrow(1, tap, channels));
        x / (sums * (alpha / size as f64) + bias).with(Pow, beta)
    }))
}

fn standardize<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, eps) = (n.input(0)?, n.float("epsilon", 1e-9)?);
    let over = axes(&n.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    Ok(x.widely(|x| (x - x.reduce(Mean, over.clone())) / (x.reduce(Var, over.clone()).map(Sqrt) + eps)))
}

/// The scale and the zero point, as they broadcast: for all of `x`, along an axis, or in blocks along one.
fn grid<'a>(n: &'a Call<'a>, x: Array<'a>) -> Result<[Option<Array<'a>>; 2]> {
    let (scale, block) = (n.input(1)?, n.int("block_size")?.unwrap_or(0));
    n.ignore(&["axis"]);
    let axis = (scale.size() > 1).then(|| n.axis(1, x.rank())).transpose()?;
    ensure!(block <= 0 || scale.rank() == x.rank(), Value, "a blocked scale cannot be {}", Dims(&scale.shape()));
    let spread = |own: Array<'a>| match axis {
        None => own.reshape(&[]),
        Some(axis) if block > 0 => own.take(axis, n.arange(x.shape()[axis]).with(ruprim::Function::FloorDivide, block)),
        Some(axis) => own.along(axis, x.rank()),
    };
    Ok([Some(scale), n.optional(2)].map(|own| own.map(spread)))
}

fn quantize<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    n.ignore(&["saturate"]);
    let x = n.input(0)?;
    let [Some(scale), zero] = grid(n, x)? else { unreachable!("there is a scale") };
    let dtype = n.dtype("output_dtype")?.or(zero.map(Array::dtype)).unwrap_or(DType::U8);
    let levels = 2f64.powi(8 * dtype.size() as i32);
    let low = match dtype.kind() {
        Kind::Unsigned => 0.0,
        Kind::Signed => -levels / 2.0,
        _ => return Err(error!(Unsupported, "values can be quantised only to integers, not {dtype}")),
    };
    let precision = n.dtype("precision")?.unwrap_or(scale.dtype());
    let steps = (x.to(precision) / scale.to(precision)).to(precision).wide().map(Rint);
    Ok(zero.map_or(steps, |zero| steps + zero.to(steps.dtype())).clip(low, low + levels - 1.0).to(dtype))
}

/// To uint8, over a range that has zero in it. Also gives the scale and the zero point.
fn quantize_by_range(x: Array) -> Vec<Array> {
    let [low, high] =
        [(Min, Minimum), (Max, Maximum)].map(|(end, beyond)| x.reduce(end, 0..x.rank()).reshape(&[]).with(beyond, 0.0));
    let scale = ((high - low) / 255.0).only(high.with(Greater, low), 1.0);
    let zero = (low.map(Abs) / scale).map(Rint).clip(0.0, 255.0);
    vec![((x / scale).map(Rint) + zero).clip(0.0, 255.0).to(DType::U8), scale, zero.to(DType::U8)]
}

fn dequantize<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    let [Some(scale), zero] = grid(n, x)? else { unreachable!("there is a scale") };
    let steps = zero.map_or(x.to(DType::F32), |zero| x.to(DType::F32) - zero.to(DType::F32));
    Ok((steps * scale.to(DType::F32)).to(n.dtype("output_dtype")?.unwrap_or(scale.dtype())))
}
