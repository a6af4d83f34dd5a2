//! New arrangements of elements. Each is a few strided copies.

use ruda_core::{
    DType, Dims, Error, Layout, Named, Result, Scalar, Shape, broadcast_shapes, ensure, error, resolve_axis,
};
use ruda_tensor::{Site, Tensor, Traversal, common_device};

use crate::{
    Accumulation, Function, OutOfRange, Reduce, Reduction, Scan, Side, detour,
    elementwise::{Kernel, launch},
    greater_equal,
    job::{deliver, target_for},
    less_equal,
    lookup::as_indices,
    reduce::axis_set,
    searchsorted, take, r#where,
};

/// All the elements along one axis of an array of this rank, which then broadcasts along the others.
pub(crate) fn along(x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    x.reshaped(&(0..rank).map(|other| if other == axis { x.size() } else { 1 }).collect::<Shape>())
}

/// The array and its axis. With no axis, NumPy flattens the array.
pub(crate) fn flat_or_along(x: &Tensor, axis: Option<isize>) -> Result<(Tensor, usize)> {
    match axis {
        Some(axis) => Ok((x.clone(), resolve_axis(axis, x.rank())?)),
        None => Ok((x.reshaped(&[x.size()])?, 0)),
    }
}

/// Sets every element of a writable tensor.
pub(crate) fn fill(target: &Tensor, value: Scalar) -> Result<()> {
    if target.size() == 0 {
        return Ok(());
    }
    let kernel = Kernel { function: Function::Positive, dtype: target.dtype() };
    launch(&Traversal::new(target, &[value.into()]), kernel)
}

/// A new array of `shape`, whose elements in row-major order are those of `source`.
fn copied_into(shape: &[usize], source: &Tensor) -> Result<Tensor> {
    let result = Tensor::empty(shape, source.dtype(), source.device())?;
    result.reshaped(source.shape())?.assign(source).map(|()| result)
}

/// The arrays end to end along an axis, or with no axis flattened. `dtype` is the result's.
pub fn concatenate(
    arrays: &[&Tensor],
    axis: Option<isize>,
    dtype: Option<DType>,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    if let Some(detour) = detour(arrays.iter().copied(), out) {
        return detour.if_declined("concatenate", |site| concatenate(&site.of_all(arrays), axis, dtype, site.out()));
    }
    let join = || {
        let first = arrays.first().ok_or_else(|| error!(Value, "at least one array is needed"))?;
        ensure!(axis.is_none() || first.rank() > 0, Value, "arrays with no axes cannot be joined along one");
        let along = axis.map(|axis| resolve_axis(axis, first.rank())).transpose()?;
        let len = |array: &Tensor| along.map_or(array.size(), |axis| array.shape()[axis]);
        let mut shape = Shape::from_slice(if along.is_some() { first.shape() } else { &[0] });
        let (axis, mut total) = (along.unwrap_or(0), 0usize);
        for (index, array) in arrays.iter().enumerate() {
            let fits = || {
                array.rank() == shape.len() && (0..shape.len()).all(|at| at == axis || array.shape()[at] == shape[at])
            };
            let shapes = [first, array].map(|array| Dims(array.shape()));
            ensure!(
                along.is_none() || fits(),
                Value,
                "array 0 is {} and array {index} is {}; only axis {axis} may differ",
                shapes[0],
                shapes[1]
            );
            total = total.saturating_add(len(array));
        }
        shape[axis] = total;
        let common = arrays.iter().map(|array| array.dtype()).fold(first.dtype(), DType::promote);
        let dtype = dtype.unwrap_or(common);
        ensure!(
            arrays.iter().all(|array| array.dtype().kind() <= dtype.kind()),
            Type,
            "{common} cannot be cast to {dtype}"
        );
        let named: Vec<_> = arrays.iter().map(|&array| ("an array", array)).collect();
        let (target, mut start) = (target_for(&shape, dtype, &named, out)?, 0);
        #[cfg(feature = "ascend")]
        if crate::ascend::is_ascend(&target) && target.size() > 0 && shape[..axis].iter().any(|&len| len > 1) {
            return crate::ascend::concatenate::concatenate(arrays, axis, &target).and_then(|()| deliver(target, out));
        }
        #[cfg(feature = "cuda")]
        if matches!(target.device(), ruda_core::Device::Cuda(_))
            && target.size() > 0
            && arrays.iter().all(|array| array.is_contiguous() && array.dtype() == dtype)
        {
            let rows = shape[..axis].iter().product();
            return crate::cuda::concatenate::concatenate(arrays, rows, &target).and_then(|()| deliver(target, out));
        }
        for array in arrays {
            target.narrow(axis, start..start + len(array)).reshaped(array.shape())?.assign(array)?;
            start += len(array);
        }
        deliver(target, out)
    };
    join().named("concatenate")
}

/// Arrays of one shape, side by side along a new axis. `dtype` is the result's.
pub fn stack(arrays: &[&Tensor], axis: isize, dtype: Option<DType>, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour(arrays.iter().copied(), out) {
        return detour.if_declined("stack", |site| stack(&site.of_all(arrays), axis, dtype, site.out()));
    }
    let stack = || {
        let first = arrays.first().ok_or_else(|| error!(Value, "at least one array is needed"))?;
        if let Some(index) = arrays.iter().position(|array| array.shape() != first.shape()) {
            let shapes = [first, arrays[index]].map(|array| Dims(array.shape()));
            return Err(error!(Value, "array 0 is {} and array {index} is {}; they must match", shapes[0], shapes[1]));
        }
        let mut shape = Shape::from_slice(first.shape());
        shape.insert(resolve_axis(axis, first.rank() + 1)?, 1);
        let slices = arrays.iter().map(|array| array.reshaped(&shape)).collect::<Result<Vec<_>>>()?;
        concatenate(&slices.iter().collect::<Vec<_>>(), Some(axis), dtype, out)
    };
    stack().named("stack")
}

/// A copy with some axes, or all, in reverse order.
pub fn flip(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.if_declined("flip", |site| flip(site.of(x), axes));
    }
    let flip = || {
        let chosen = axes.map_or(Ok(u64::MAX), |axes| axis_set(axes, x.rank()))?;
        (0..x.rank()).filter(|axis| chosen >> axis & 1 == 1).fold(x.clone(), |view, axis| view.flipped(axis)).copy()
    };
    flip().named("flip")
}

/// The elements moved on by `shifts` along `axes`, or with no axes in row-major order. Those that leave come back in
/// at the start. One shift, or one axis, goes with all of the other list.
pub fn roll(x: &Tensor, shifts: &[isize], axes: Option<&[isize]>) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.if_declined("roll", |site| roll(site.of(x), shifts, axes));
    }
    let roll = || {
        let result = Tensor::empty(x.shape(), x.dtype(), x.device())?;
        let [target, source] =
            [&result, x].map(|array| if axes.is_some() { Ok(array.clone()) } else { array.reshape(&[-1]) });
        let (target, source, axes) = (target?, source?, axes.unwrap_or(&[0]));
        let pairs = broadcast_shapes(&[shifts.len()], &[axes.len()])
            .map_err(|_| error!(Value, "there are {} shifts for {} axes", shifts.len(), axes.len()))?;
        let mut totals = vec![0; source.rank()];
        for pair in 0..pairs[0] {
            let axis = resolve_axis(axes[pair % axes.len()], source.rank())?;
            let len = source.shape()[axis].max(1);
            totals[axis] = (totals[axis] + shifts[pair % shifts.len()].rem_euclid(len as isize) as usize) % len;
        }
        copy_rolled(&target, &source, &totals).map(|()| result)
    };
    roll().named("roll")
}

/// `shifts` are those of the leading axes.
fn copy_rolled(target: &Tensor, source: &Tensor, shifts: &[usize]) -> Result<()> {
    let Some(axis) = shifts.iter().rposition(|&shift| shift > 0).filter(|_| target.size() > 0) else {
        return target.assign(source);
    };
    let (len, shift) = (source.shape()[axis], shifts[axis]);
    copy_rolled(&target.narrow(axis, shift..len), &source.narrow(axis, 0..len - shift), &shifts[..axis])?;
    copy_rolled(&target.narrow(axis, 0..shift), &source.narrow(axis, len - shift..len), &shifts[..axis])
}

/// A new array of `shape`, from loops over `x` with these lengths and strides, some of which are zero.
fn repeated(x: &Tensor, shape: &[usize], loops: impl Iterator<Item = (usize, isize)>) -> Result<Tensor> {
    if Layout::contiguous(shape)?.size() == 0 {
        return Tensor::empty(shape, x.dtype(), x.device());
    }
    let (lens, strides) = loops.filter(|&(len, _)| len != 1).unzip();
    // SAFETY: each loop is an axis of `x`, or stays where it is.
    copied_into(shape, &unsafe { x.reinterpret(x.dtype(), Layout::new(lens, strides)?, 0) })
}

/// The whole array, so many times along each axis. The shorter of the shape and the counts is padded with ones in
/// front.
pub fn tile(x: &Tensor, counts: &[usize]) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.if_declined("tile", |site| tile(site.of(x), counts));
    }
    let rank = x.rank().max(counts.len());
    let axes = std::iter::repeat_n((1, 0), rank - x.rank()).chain(x.layout().axes());
    let pairs: Vec<_> = std::iter::repeat_n(&1, rank - counts.len()).chain(counts).zip(axes).collect();
    let shape: Shape = pairs.iter().map(|(count, (len, _))| count.saturating_mul(*len)).collect();
    repeated(x, &shape, pairs.iter().flat_map(|&(&count, axis)| [(count, 0), axis])).named("tile")
}

/// How often [`repeat`] gives each slice.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Repeats<'a> {
    /// The same for all.
    Each(usize),
    /// A count for each slice, or one for all. This waits for the device.
    Counts(&'a Tensor),
}

/// Each slice along an axis, or with no axis each element, several times in a row.
pub fn repeat(x: &Tensor, repeats: Repeats, axis: Option<isize>) -> Result<Tensor> {
    let counts = if let Repeats::Counts(counts) = repeats { Some(counts) } else { None };
    if let Some(detour) = detour([x].into_iter().chain(counts), None) {
        let repeat = |site: &Site| repeat(site.of(x), site.of_some(counts).map_or(repeats, Repeats::Counts), axis);
        return if counts.is_some() { detour.always("repeat", repeat) } else { detour.if_declined("repeat", repeat) };
    }
    let repeat = || {
        let (source, chosen) = flat_or_along(x, axis)?;
        let (mut shape, len) = (Shape::from_slice(source.shape()), source.shape()[chosen]);
        let counts = match repeats {
            Repeats::Counts(counts) => counts,
            Repeats::Each(count) => {
                shape[chosen] = len.saturating_mul(count);
                let count = |axis| if axis == chosen { count } else { 1 };
                let loops = source.layout().axes().enumerate().flat_map(|(axis, own)| [own, (count(axis), 0)]);
                return repeated(&source, &shape, loops);
            }
        };
        let device = common_device([("a", Some(x)), ("repeats", Some(counts))])?;
        let counts =
            if counts.dtype() == DType::Bool { counts.astype(DType::I64)? } else { as_indices("repeats", counts)? };
        let counts = counts.broadcast_to(&[len])?;
        let ends = Scan::new(Accumulation::Sum, &counts).run()?;
        let mut total = 0;
        if len > 0 {
            let least = |array| Ok::<i64, Error>(Reduce::new(Reduction::Min, array).run()?.item()?.to());
            ensure!(least(&counts)? >= 0, Value, "repeats cannot be negative");
            ensure!(least(&ends)? >= 0, Value, "the repeats add up to more than 64 bits hold");
            total = ends.narrow(0, len - 1..len).item()?.to::<i64>();
        }
        let positions = searchsorted(&ends, &Tensor::arange(0, total, 1, DType::I64, device)?, Side::Right, None)?;
        take(&source, &positions, Some(chosen as isize), OutOfRange::Raise, None)
    };
    repeat().named("repeat")
}

/// Each matrix, with zeros above diagonal `k`. The main one is 0, and those above it are positive.
pub fn tril(x: &Tensor, k: isize) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.always("tril", |site| tril(site.of(x), k));
    }
    triangle(x, |diagonals| less_equal(diagonals, k as i64)).named("tril")
}

/// Each matrix, with zeros below diagonal `k`.
pub fn triu(x: &Tensor, k: isize) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.always("triu", |site| triu(site.of(x), k));
    }
    triangle(x, |diagonals| greater_equal(diagonals, k as i64)).named("triu")
}

fn triangle(x: &Tensor, keeps: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let [rows, columns] = match *x.shape() {
        [] => return Err(error!(Value, "the array must have an axis")),
        // NumPy takes a vector as every row of a square.
        [len] => [len, len],
        [.., rows, columns] => [rows, columns],
    };
    if x.size() == 0 {
        return if x.rank() == 1 { Tensor::empty(&[0, 0], x.dtype(), x.device()) } else { x.copy() };
    }
    let kept = keeps(&Tensor::arange(1 - rows as i64, columns as i64, 1, DType::I64, x.device())?)?;
    let layout = Layout::new([rows, columns][..].into(), [-1, 1][..].into())?;
    // SAFETY: element (i, j) is that of diagonal j - i, and there is one for each diagonal from 1 - rows on.
    r#where(&unsafe { kept.reinterpret(DType::Bool, layout, rows as isize - 1) }, x, false)
}
