//! Gathers and scatters.

use ruda_core::{DType, Dims, Result, ensure, resolve_axis};
use ruprim::{Function, Reduction};

use super::{Array, Call};
use crate::Op;

operators! { n;
    "Gather" => gather(n)?,
    "GatherElements" => gather_elements(n)?,
    "GatherND" => gather_nd(n)?,
    "OneHot" => one_hot(n)?,
    "ScatterElements" => scatter_elements(n)?,
    "ScatterND" => scatter_nd(n)?,
}

fn gather<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    ensure!(!indices.is_float(), Type, "indices must be integers, not {}", indices.dtype());
    let (shape, axis) = (x.shape(), n.axis(0, x.rank())?);
    // One known index is a view.
    let number = n.tracer.graph.borrow().number(indices.value).filter(|_| indices.size() == 1);
    Ok(match number.and_then(|index| resolve_axis(index.to::<i64>() as isize, shape[axis]).ok()) {
        Some(index) => {
            x.narrow(axis, index, 1).reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat())
        }
        None => x.take(axis, indices),
    })
}

/// The indices, and their axis.
fn elements<'a>(n: &'a Call<'a>, x: Array<'a>) -> Result<(Array<'a>, usize)> {
    let (indices, axis) = (n.input(1)?, n.axis(0, x.rank())?);
    let mut lens = indices.shape().into_iter().zip(x.shape()).enumerate();
    let fits = indices.rank() == x.rank() && lens.all(|(at, (own, all))| at == axis || own <= all);
    ensure!(fits, Value, "indices of {} do not fit data of {}", Dims(&indices.shape()), Dims(&x.shape()));
    Ok((indices, axis))
}

fn gather_elements<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    let (indices, axis) = elements(n, x)?;
    let reached = (0..x.rank()).filter(|&own| own != axis).fold(x, |x, own| x.narrow(own, 0, indices.shape()[own]));
    Ok(n.add(Op::TakeAlong(axis), &[reached, indices]))
}

/// Positions along some axes, which may count from their ends, as positions among all their elements.
fn flat<'a>(n: &'a Call<'a>, coordinates: impl Iterator<Item = (Array<'a>, usize)>) -> Array<'a> {
    coordinates.fold(n.array(&[0i64], &[]), |total, (own, len)| {
        let own = own.to(DType::I64);
        let counted =
            (own + len as i64).only(own.with(Function::Less, 0) & own.with(Function::GreaterEqual, -(len as i64)), own);
        total * len as i64 + counted.op(Op::InRange(len))
    })
}

/// `x` as a table of rows, and the row that each tuple of the last axis of the indices names.
fn rows<'a>(n: &'a Call<'a>, batch: usize) -> Result<[Array<'a>; 2]> {
    let (x, indices) = (n.input(0)?, n.ranked(1, batch + 1)?);
    let (shape, lens, last) = (x.shape(), indices.shape(), indices.rank() - 1);
    let used = batch + lens[last];
    let fits = used <= shape.len() && shape[..batch] == lens[..batch] && !indices.is_float();
    ensure!(fits, Value, "{} indices of {} do not fit data of {}", indices.dtype(), Dims(&lens), Dims(&shape));
    let own = (0..batch).map(|axis| n.arange(shape[axis]).along(axis, last));
    let given = (0..lens[last]).map(|column| indices.narrow(last, column, 1).reshape(&lens[..last]));
    let table = x.reshape(&[&[shape[..used].iter().product()], &shape[used..]].concat());
    Ok([table, flat(n, own.chain(given).zip(shape.iter().copied())).broadcast(&lens[..last])])
}

fn gather_nd<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let batch = resolve_axis(n.int("batch_dims")?.unwrap_or(0) as isize, n.input(0)?.rank())?;
    rows(n, batch).map(|[table, chosen]| table.take(0, chosen))
}

/// `updates` has a row of the table for each that is chosen.
fn scatter<'a>(n: &'a Call<'a>, [table, chosen]: [Array<'a>; 2]) -> Result<Array<'a>> {
    let (x, count, width) = (n.input(0)?, chosen.size(), table.shape().iter().skip(1).product());
    let height = table.shape().first().copied().unwrap_or(0);
    let (table, updates) = (table.reshape(&[height, width]), n.input(2)?.reshape(&[count, width]));
    let reduction = match n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "mean" => {
            let sums = |x, rows| n.add(Op::Scatter(Reduction::Sum), &[x, chosen.reshape(&[count]), rows]);
            let [table, updates] =
                [table, updates].map(|own| if x.is_float() { own.wide() } else { own.to(DType::I64) });
            let [own, given] = [height, count].map(|len| n.full(&[len, 1], 1, table.dtype()));
            let quotient = if x.is_float() { Function::Divide } else { Function::FloorDivide };
            return Ok(sums(table, updates).with(quotient, sums(own, given)).to(x.dtype()).reshape(&x.shape()));
        }
        "none" => return Ok(n.add(Op::PutAlong(0), &[table, chosen.along(0, 2), updates]).reshape(&x.shape())),
        "add" => Reduction::Sum,
        "mul" => Reduction::Prod,
        "max" => Reduction::Max,
        _ => Reduction::Min,
    };
    Ok(n.add(Op::Scatter(reduction), &[table, chosen.reshape(&[count]), updates]).reshape(&x.shape()))
}

fn scatter_nd<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    scatter(n, rows(n, 0)?)
}

fn scatter_elements<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    let (indices, axis) = elements(n, x)?;
    let coordinate =
        |own: usize| if own == axis { indices } else { n.arange(indices.shape()[own]).along(own, x.rank()) };
    scatter(n, [x.reshape(&[x.size()]), flat(n, (0..x.rank()).map(coordinate).zip(x.shape()))])
}

fn one_hot<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (indices, depth, values) = (n.input(0)?.to(DType::I64), n.number(1)?.to::<i64>(), n.input(2)?.reshape(&[2]));
    ensure!(depth >= 0, Value, "depth cannot be {depth}");
    let (axis, mut shape) = (n.axis(-1, indices.rank() + 1)?, indices.shape());
    shape.insert(axis, 1);
    let counted = (indices + depth).only(indices.with(Function::Less, 0), indices).reshape(&shape);
    let is_hot = counted.with(Function::Equal, n.arange(depth as usize).along(axis, shape.len()));
    Ok(values.narrow(0, 1, 1).only(is_hot, values.narrow(0, 0, 1)))
}
