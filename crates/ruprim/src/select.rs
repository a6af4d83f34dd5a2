//! Choosing elements by indices and by masks.

use std::str::FromStr;

use ruda_core::{
    DType, Device, Dims, Error, Kind, Named, Result, Shape, broadcast_shapes, ensure, error, resolve_axis,
};
use ruda_tensor::{Tensor, common_device};

use crate::{
    Key,
    arrange::{along, flat_or_along},
    assign, clip, detour,
    elementwise::widened,
    floor_divide,
    job::{deliver, target_for},
    lookup::{Lookup, as_indices},
    remainder,
};

/// What [`take`] does with an index that is out of range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// It is an error. A negative index counts from the end.
    #[default]
    Raise,
    /// It is taken modulo the length.
    Wrap,
    /// It is moved to the nearer end, so a negative index is 0.
    Clip,
}

impl FromStr for OutOfRange {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raise" => Ok(Self::Raise),
            "wrap" => Ok(Self::Wrap),
            "clip" => Ok(Self::Clip),
            _ => Err(error!(Value, "mode must be \"raise\", \"wrap\" or \"clip\", not {name:?}")),
        }
    }
}

/// `shape` with `lens` in the place of one axis.
fn spliced(shape: &[usize], axis: usize, lens: &[usize]) -> Shape {
    shape[..axis].iter().chain(lens).chain(&shape[axis + 1..]).copied().collect()
}

/// The slices of `x` at `indices` along an axis, or with no axis its elements in row-major order.
pub fn take(
    x: &Tensor,
    indices: &Tensor,
    axis: Option<isize>,
    mode: OutOfRange,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    if let Some(detour) = detour([x, indices], out) {
        return detour.always("take", |site| take(site.of(x), site.of(indices), axis, mode, site.out()));
    }
    let take = || {
        let (table, axis) = flat_or_along(x, axis)?;
        let shape = spliced(table.shape(), axis, indices.shape());
        let target = target_for(&shape, x.dtype(), &[("a", x), ("indices", indices)], out)?;
        // The CPU copies a scrambled table in less time than it takes to pick most of it apart.
        let is_read_whole = target.size() >= (table.size() / 2).max(1 << 12);
        let is_copied = x.device() == Device::Cpu && is_read_whole && table.layout().is_scrambled();
        let table = if is_copied { table.copy()? } else { table };
        let mut lookup = Lookup::along(&table, axis, &along(indices, axis, table.rank())?)?;
        let wide = || lookup.indices.astype(DType::I64);
        lookup.indices = match mode {
            OutOfRange::Wrap => remainder(&wide()?, lookup.len as i64)?,
            OutOfRange::Clip => clip((&wide()?).into(), Some(0.into()), Some((lookup.len as i64 - 1).into()), None)?,
            OutOfRange::Raise => lookup.indices,
        };
        if out.is_some() {
            lookup.check()?;
        }
        lookup.gather(&target.reshaped(&spliced(table.shape(), axis, &[indices.size()]))?)?;
        deliver(target, out)
    };
    take().named("take")
}

/// [`take`] along an axis, into a new array.
pub(crate) fn pick(x: &Tensor, positions: &Tensor, axis: usize) -> Result<Tensor> {
    take(x, positions, Some(axis as isize), OutOfRange::Raise, None)
}

/// The shape that `x` and `indices` broadcast to, but for the axis, where it is that of the indices.
fn matched_shape(x: &Tensor, indices: &Tensor, axis: usize) -> Result<Shape> {
    common_device([("arr", Some(x)), ("indices", Some(indices))])?;
    let shapes = [x, indices].map(|array| Dims(array.shape()));
    ensure!(
        x.rank() == indices.rank(),
        Value,
        "arr is {} and indices is {}; their ranks must match",
        shapes[0],
        shapes[1]
    );
    broadcast_shapes(&spliced(x.shape(), axis, &[1]), indices.shape()).map_err(|_| {
        error!(Index, "arr is {} and indices is {}; their other axes must broadcast", shapes[0], shapes[1])
    })
}

/// For each slice along an axis, its elements at the matching slice of `indices`.
pub fn take_along_axis(x: &Tensor, indices: &Tensor, axis: Option<isize>) -> Result<Tensor> {
    if let Some(detour) = detour([x, indices], None) {
        return detour.always("take_along_axis", |site| take_along_axis(site.of(x), site.of(indices), axis));
    }
    let take = || {
        let (table, axis) = flat_or_along(x, axis)?;
        let out = Tensor::empty(&matched_shape(&table, indices, axis)?, x.dtype(), x.device())?;
        Lookup::along(&table, axis, indices)?.gather(&out).map(|()| out)
    };
    take().named("take_along_axis")
}

/// Sets the elements of `x` that [`take_along_axis`] would read. Where an index repeats, the last value stays.
pub fn put_along_axis(x: &Tensor, indices: &Tensor, values: &Tensor, axis: Option<isize>) -> Result<()> {
    if let Some(detour) = detour([x, indices], Some(x)) {
        return detour.always("put_along_axis", |site| {
            put_along_axis(site.of(x), site.of(indices), &values.to(Device::Cpu)?, axis)
        });
    }
    let put = || {
        x.check_writable("arr")?;
        let (table, chosen) = flat_or_along(x, axis)?;
        matched_shape(&table, indices, chosen)?;
        let positions = |axis: usize| match axis == chosen {
            true => as_indices("indices", indices),
            false => {
                along(&Tensor::arange(0, table.shape()[axis] as i64, 1, DType::I64, x.device())?, axis, table.rank())
            }
        };
        let arrays = (0..table.rank()).map(positions).collect::<Result<Vec<_>>>()?;
        assign(&table, &arrays.iter().map(Key::Array).collect::<Vec<_>>(), values)?;
        // Flattening may have made a copy.
        x.assign(&table.reshaped(x.shape())?)
    };
    put().named("put_along_axis")
}

/// A copy of `x` with `values` added to the slices that [`take`] would read, as `numpy.add.at` does.
pub fn scatter_add(x: &Tensor, indices: &Tensor, values: &Tensor, axis: isize) -> Result<Tensor> {
    if let Some(detour) = detour([x, indices, values], None) {
        return detour.always("scatter_add", |site| scatter_add(site.of(x), site.of(indices), site.of(values), axis));
    }
    let add = || {
        let device = common_device([("x", Some(x)), ("indices", Some(indices)), ("values", Some(values))])?;
        let (axis, kind) = (resolve_axis(axis, x.rank())?, x.dtype().kind());
        let fits = values.dtype().kind() <= if kind == Kind::Unsigned { Kind::Signed } else { kind };
        ensure!(fits || values.size() == 0, Type, "{} values cannot be added to {}", values.dtype(), x.dtype());
        let dtype = if kind == Kind::Bool { DType::I64 } else { widened(x.dtype()) };
        let values = values.astype(dtype)?.broadcast_to(&spliced(x.shape(), axis, indices.shape()))?;
        let values = values.reshaped(&spliced(x.shape(), axis, &[indices.size()]))?;
        let sums = Tensor::empty(x.shape(), dtype, device)?;
        sums.assign(x)?;
        let lookup = Lookup::along(&sums, axis, &along(indices, axis, x.rank())?)?;
        match values.size() {
            0 => lookup.check()?,
            _ => dispatch!(device, lookup::add(&lookup, &sums, &values, axis))?,
        }
        sums.astype(x.dtype())
    };
    add().named("scatter_add")
}

/// The row-major positions of the true elements. This waits for the device.
pub(crate) fn true_positions(x: &Tensor) -> Result<Tensor> {
    if x.size() == 0 {
        return Tensor::empty(&[0], DType::I64, x.device());
    }
    dispatch!(x.device(), nonzero::positions(&x.astype(DType::Bool)?.contiguous()?))
}

/// The indices of the elements that are not zero, as an array for each axis. This waits for the device.
pub fn nonzero(x: &Tensor) -> Result<Vec<Tensor>> {
    if let Some(detour) = detour([x], None) {
        return detour.always("nonzero", |site| nonzero(site.of(x)));
    }
    let find = || {
        ensure!(x.rank() > 0, Value, "the array must have an axis");
        let mut indices = vec![true_positions(x)?];
        for &len in x.shape()[1..].iter().rev() {
            let (outer, inner) = (floor_divide(&indices[0], len as i64)?, remainder(&indices[0], len as i64)?);
            indices.splice(0..1, [outer, inner]);
        }
        Ok(indices)
    };
    find().named("nonzero")
}

/// The slices of `x` along an axis for which `condition`, which may be shorter, is true. This waits for the device.
pub fn compress(condition: &Tensor, x: &Tensor, axis: Option<isize>, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([condition, x], out) {
        return detour.always("compress", |site| compress(site.of(condition), site.of(x), axis, site.out()));
    }
    let compress = || {
        common_device([("condition", Some(condition)), ("a", Some(x))])?;
        ensure!(
            condition.rank() == 1,
            Value,
            "condition must have one axis, and its shape is {}",
            Dims(condition.shape())
        );
        take(x, &true_positions(condition)?, axis, OutOfRange::Raise, out)
    };
    compress().named("compress")
}
