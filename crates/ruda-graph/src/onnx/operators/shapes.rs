//! Shapes, views and constants.

use ruda_core::{DType, Dims, Layout, MAX_RANK, Result, broadcast_shapes, ensure, error};
use ruprim::Function;

use super::{Array, Call};
use crate::{
    Op,
    onnx::{
        Attribute,
        call::{axes, lengths},
    },
};

operators! { n;
    "Concat" => n.all().and_then(|all| Ok(n.add(Op::Concatenate(n.axis(0, all[0].rank())?), &all)))?,
    "Constant" => constant(n)?,
    "ConstantOfShape" => constant_of_shape(n)?,
    "DepthToSpace" => blocks(n, true)?,
    "Expand" => expand(n)?,
    "EyeLike" => eye(n)?,
    "Flatten" => flatten(n)?,
    "Identity" => n.input(0)?,
    "Pad" => pad(n)?,
    "Range" => range(n)?,
    "Reshape" => reshape(n)?,
    "Shape" => shape(n)?,
    "Size" => n.array(&[n.input(0)?.size() as i64], &[]),
    "Slice" => slice(n)?,
    "SpaceToDepth" => blocks(n, false)?,
    "Split" => split(n)?,
    "Squeeze" => squeeze(n)?,
    "Tile" => tile(n)?,
    "Transpose" => transpose(n)?,
    "Trilu" => triangle(n)?,
    "Unsqueeze" => unsqueeze(n)?,
}

fn constant<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let names = ["value", "value_float", "value_floats", "value_int", "value_ints"];
    Ok(match names.into_iter().find_map(|name| n.attribute(name)) {
        Some(Attribute::Tensor(constant)) => n.add(Op::Constant(constant.clone()), &[]),
        Some(&Attribute::Float(value)) => n.array(&[value], &[]),
        Some(&Attribute::Int(value)) => n.array(&[value], &[]),
        Some(Attribute::Floats(values)) => n.array(values, &[values.len()]),
        Some(Attribute::Ints(values)) => n.array(values, &[values.len()]),
        _ => return Err(error!(Unsupported, "a Constant must be of numbers, and dense")),
    })
}

fn constant_of_shape<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let value = if n.attribute("value").is_some() { constant(n)? } else { n.array(&[0f32], &[]) };
    Ok(value.reshape(&[]).broadcast(&lengths("shape", &n.required("shape", 0)?)?))
}

/// Moves square blocks of pixels from the channels, or to them.
fn blocks<'a>(n: &'a Call<'a>, to_space: bool) -> Result<Array<'a>> {
    let (x, side, is_dcr) = (n.input(0)?, n.count("blocksize", None)?, n.choice("mode", &["DCR", "CRD"])? == "DCR");
    let &[images, channels, height, width] = &x.shape()[..] else {
        return Err(error!(Value, "the operand must be [N, C, H, W], not {}", Dims(&x.shape())));
    };
    Ok(if to_space {
        let (own, lens) = (channels / side / side, [height, width].map(|len| len.saturating_mul(side)));
        let turned = match is_dcr {
            true => x.reshape(&[images, side, side, own, height, width]).transpose(&[0, 3, 4, 1, 5, 2]),
            false => x.reshape(&[images, own, side, side, height, width]).transpose(&[0, 1, 4, 2, 5, 3]),
        };
        turned.reshape(&[images, own, lens[0], lens[1]])
    } else {
        let split = x.reshape(&[images, channels, height / side, side, width / side, side]);
        let turned = split.transpose(if is_dcr { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] });
        turned.reshape(&[images, channels.saturating_mul(side * side), height / side, width / side])
    })
}

/// For each element of a matrix, which diagonal it is on.
fn diagonals<'a>(x: Array<'a>) -> Array<'a> {
    let (n, shape) = (x.call, x.shape());
    n.arange(shape[shape.len() - 1]) - n.arange(shape[shape.len() - 2]).along(0, 2)
}

fn expand<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, shape) = (n.input(0)?, lengths("shape", &n.required("shape", 1)?)?);
    Ok(x.broadcast(&broadcast_shapes(&x.shape(), &shape)?))
}

fn eye<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.ranked(0, 2)?;
    Ok(diagonals(x).with(Function::Equal, n.int("k")?.unwrap_or(0)).to(n.dtype("dtype")?.unwrap_or(x.dtype())))
}

fn triangle<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, side) =
        (n.ranked(0, 2)?, if n.flag("upper", true)? { Function::GreaterEqual } else { Function::LessEqual });
    Ok(x.only(diagonals(x).with(side, n.optional(1).map_or(n.array(&[0i64], &[]), |k| k.reshape(&[]))), 0))
}

fn flatten<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, given) = (n.input(0)?, n.int("axis")?.unwrap_or(1));
    let (shape, axis) = (x.shape(), if given == x.rank() as i64 { x.rank() } else { n.axis(1, x.rank())? });
    Ok(x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()]))
}

fn pad<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (mut x, widths) = (n.input(0)?, n.required("pads", 1)?);
    let (shape, mode) = (x.shape(), n.choice("mode", &["constant", "reflect", "edge", "wrap"])?);
    let filler = n.optional(2).unwrap_or(n.full(&[], n.float("value", 0.0)?, x.dtype()));
    let padded = n.known(3)?.map_or(Ok((0..shape.len()).collect()), |given| axes(&given, shape.len()))?;
    ensure!(widths.len() == 2 * padded.len(), Value, "pads has {} values for {} axes", widths.len(), padded.len());
    for (at, &axis) in padded.iter().enumerate() {
        let ends = [widths[at], widths[at + padded.len()]];
        let (cut, added) = (
            lengths("pads", &ends.map(|end| end.min(0).saturating_neg()))?,
            lengths("pads", &ends.map(|end| end.max(0)))?,
        );
        if mode == "constant" {
            let len = (added[0] + shape[axis] + added[1]).saturating_sub(cut[0] + cut[1]);
            x = x.pad(axis, [added[0], added[1]], filler).narrow(axis, cut[0], len);
            continue;
        }
        let len =
            shape[axis].checked_sub(cut[0] + cut[1]).ok_or_else(|| error!(Value, "pads cut more than there is"))?;
        x = x.narrow(axis, cut[0], len);
        let (places, last) = (|| n.arange(added[0] + len + added[1]) - added[0] as i64, len as i64 - 1);
        x = match mode {
            _ if added == [0, 0] => x,

            "edge" => x.take(axis, places().clip(0, last)),
            "wrap" => x.take(axis, places().with(Function::Remainder, last + 1)),
            _ => x.take(axis, ((places() + last).with(Function::Remainder, 2 * last) - last).map(Function::Abs)),
        };
    }
    Ok(x)
}

fn range<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    n.ignore(&["stash_type"]);
    let (first, [start, limit, step]) = (n.all()?[0], [n.number(0)?, n.number(1)?, n.number(2)?]);
    let len = ((limit.to::<f64>() - start.to::<f64>()) / step.to::<f64>()).ceil();
    ensure!(len.is_finite(), Value, "there is no range from {start} to {limit} by {step}");
    let counts = n.arange(len as usize).to(if first.is_float() { DType::F64 } else { DType::I64 });
    Ok((counts * step + start).to(first.dtype()))
}

fn reshape<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, keeps_zeros) = (n.input(0)?, n.flag("allowzero", false)?);
    let len = |(axis, &len): (usize, &i64)| match x.shape().get(axis) {
        Some(&own) if len == 0 && !keeps_zeros => own as isize,
        _ => len as isize,
    };
    let lens = Vec::from_iter(n.required("shape", 1)?.iter().enumerate().map(len));
    Ok(x.reshape(&Layout::contiguous(&x.shape())?.infer_shape(&lens)?))
}

/// A position that counts from the end if it is negative, moved into a range.
fn clamped(position: i64, len: usize, [least, most]: [i64; 2]) -> i64 {
    if position < 0 { position + len as i64 } else { position }.min(most).max(least)
}

fn shape<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let shape = n.input(0)?.shape();
    let [start, end] = [n.int("start")?.unwrap_or(0), n.int("end")?.unwrap_or(i64::MAX)];
    let [start, end] = [start, end].map(|axis| clamped(axis, shape.len(), [0, shape.len() as i64]) as usize);
    let lens = Vec::from_iter(shape[start..end.max(start)].iter().map(|&len| len as i64));
    Ok(n.array(&lens, &[lens.len()]))
}

fn slice<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (mut x, starts, ends) = (n.input(0)?, n.required("starts", 1)?, n.required("ends", 2)?);
    let (shape, steps) = (x.shape(), n.known::<i64>(4)?.unwrap_or(vec![1; starts.len()]));
    let sliced = axes(&n.list("axes", 3)?.unwrap_or((0..starts.len() as i64).collect()), shape.len())?;
    ensure!(
        [ends.len(), steps.len(), sliced.len()] == [starts.len(); 3],
        Value,
        "starts, ends, axes and steps differ in length"
    );
    ensure!(!steps.contains(&0), Value, "a step cannot be zero");
    for (at, &axis) in sliced.iter().enumerate().filter(|&(_, &axis)| shape[axis] > 0) {
        let (all, backward) = (shape[axis] as i64, i64::from(steps[at] < 0));
        let (start, step) = (clamped(starts[at], shape[axis], [0, all - backward]), steps[at].clamp(-all, all));
        let end = clamped(ends[at], shape[axis], [-backward, all - backward]);
        let len = (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        x = x.op(Op::Slice { axis, start: start as usize, len, step: step as isize });
    }
    Ok(x)
}

fn split<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    n.ignore(&["num_outputs"]);
    let (x, count) = (n.input(0)?, n.output_count().max(1));
    let axis = n.axis(0, x.rank())?;
    let len = x.shape()[axis];
    let even =
        || (0..count).map(|part| len.saturating_sub(part * len.div_ceil(count)).min(len.div_ceil(count))).collect();
    let parts = n.list("split", 1)?.map_or_else(|| Ok(even()), |given| lengths("split", &given))?;
    ensure!(parts.iter().sum::<usize>() == len, Value, "the parts {parts:?} do not add up to {len}");
    Ok((0..parts.len()).map(|part| x.narrow(axis, parts[..part].iter().sum(), parts[part])).collect())
}

fn squeeze<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, shape) = n.input(0).map(|x| (x, x.shape()))?;
    let dropped =
        n.list("axes", 1)?.filter(|given| !given.is_empty()).map(|given| axes(&given, shape.len())).transpose()?;
    let is_kept = |&axis: &usize| dropped.as_ref().map_or(shape[axis] != 1, |dropped| !dropped.contains(&axis));
    Ok(x.reshape(&Vec::from_iter((0..shape.len()).filter(is_kept).map(|axis| shape[axis]))))
}

fn unsqueeze<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, given) = (n.input(0)?, n.required("axes", 1)?);
    ensure!(given.len() <= MAX_RANK, Value, "{} new axes are too many", given.len());
    let (mut shape, mut added) = (x.shape(), axes(&given, x.rank() + given.len())?);
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(x.reshape(&shape))
}

fn tile<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, counts) = (n.input(0)?, lengths("repeats", &n.required("repeats", 1)?)?);
    ensure!(counts.len() == x.rank(), Value, "repeats has {} values for {} axes", counts.len(), x.rank());
    let pairs = Vec::from_iter(counts.into_iter().zip(x.shape()));
    let spaced = x.reshape(&Vec::from_iter(pairs.iter().flat_map(|&(_, len)| [1, len])));
    let repeated = spaced.broadcast(&Vec::from_iter(pairs.iter().flat_map(|&(count, len)| [count, len])));
    Ok(repeated.reshape(&Vec::from_iter(pairs.iter().map(|&(count, len)| count.saturating_mul(len)))))
}

fn transpose<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    Ok(x.transpose(&n.ints("perm")?.map_or(Ok((0..x.rank()).rev().collect()), |order| axes(&order, x.rank()))?))
}
