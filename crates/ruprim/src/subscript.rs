//! NumPy's advanced indexing: `x[key]` and `x[key] = values`, where the key holds arrays.

use ruda_core::{DType, Dims, Index, Kind, Layout, Result, Shape, Strides, broadcast_shapes, ensure, error};
use ruda_tensor::{Detour, Site, Tensor, common_device};

use crate::{
    Apply, Function, add,
    arrange::along,
    bitwise_invert, detour,
    lookup::{Lookup, as_indices},
    multiply, nonzero, remainder,
    select::true_positions,
};

/// One entry of an index.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Key<'a> {
    /// A position, a slice, a new axis or an ellipsis.
    Basic(Index),
    /// Integers, which choose along one axis, or a mask, which covers as many axes as it has.
    Array(&'a Tensor),
}

/// `x[keys]`: a view if no key is an array, and a copy otherwise. A mask waits for the device.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let x = Tensor::from_slice(&[3, -1, 4], &[3])?;
/// let positive = ruprim::index(&x, &[ruprim::Key::Array(&ruprim::greater(&x, 0)?)])?;
/// assert_eq!(positive.to_vec::<i32>()?, [3, 4]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
pub fn index(x: &Tensor, keys: &[Key]) -> Result<Tensor> {
    if let Some(detour) = detour_for(x, keys, None) {
        return detour.always("index", |site| index(site.of(x), &placed(keys, site)));
    }
    let (view, arrays) = split(x, keys)?;
    if arrays.is_empty() {
        return Ok(view);
    }
    let choice = Choice::new(&view, &arrays, keys)?;
    let out = Tensor::empty(&choice.shape, x.dtype(), x.device())?;
    choice.lookup.gather(&out.reshaped(&choice.flat_shape)?).map(|()| out)
}

/// `x[keys] = values`, which are broadcast, cast and moved as needed. Where an index repeats, the last value stays.
pub fn assign(x: &Tensor, keys: &[Key], values: &Tensor) -> Result<()> {
    if let Some(detour) = detour_for(x, keys, Some(x)) {
        return detour.if_declined("assign", |site| assign(site.of(x), &placed(keys, site), values));
    }
    let (view, arrays) = split(x, keys)?;
    let without_spare_axes = |rank: usize| {
        let spare = values.shape().iter().take(values.rank().saturating_sub(rank)).take_while(|&&len| len == 1).count();
        values.reshaped(&values.shape()[spare..])
    };
    if arrays.is_empty() {
        return view.assign(&without_spare_axes(view.rank())?);
    }
    view.check_writable("the target")?;
    if let ([Key::Array(mask)], 1) = (keys, values.size())
        && mask.dtype() == DType::Bool
        && mask.shape() == x.shape()
    {
        // One value under a whole mask needs no positions, and so no wait.
        let value = values.reshaped(&[])?.to(x.device())?.astype(x.dtype())?;
        return Apply::new(Function::Where, &[(*mask).into(), (&value).into(), x.into()]).out(x).run().map(drop);
    }
    let mut choice = Choice::new(&view, &arrays, keys)?;
    let apart = |array: Tensor| if array.may_overlap(x) { array.copy() } else { Ok(array) };
    choice.lookup.indices = apart(choice.lookup.indices)?;
    let values = apart(without_spare_axes(choice.shape.len())?.to(x.device())?.astype(x.dtype())?)?;
    choice.lookup.scatter(&values.broadcast_to(&choice.shape)?.reshaped(&choice.flat_shape)?, choice.axis)
}

/// Basic keys alone make a view, on any device.
fn detour_for<'a>(x: &'a Tensor, keys: &[Key<'a>], out: Option<&'a Tensor>) -> Option<Detour<'a>> {
    let arrays = keys.iter().filter_map(|key| if let Key::Array(array) = *key { Some(array) } else { None });
    arrays.clone().next().and_then(|_| detour([x].into_iter().chain(arrays), out))
}

fn placed<'a>(keys: &[Key<'a>], site: &'a Site) -> Vec<Key<'a>> {
    keys.iter().map(|&key| if let Key::Array(array) = key { Key::Array(site.of(array)) } else { key }).collect()
}

/// An index array, and the axis of the view that it chooses along.
type Chooser = (usize, Tensor);

/// Applies the basic keys, and lists the arrays.
fn split(x: &Tensor, keys: &[Key]) -> Result<(Tensor, Vec<Chooser>)> {
    const WHOLE: Index = Index::Slice { start: None, stop: None, step: 1 };
    let covered = |key: &Key| match key {
        Key::Array(mask) if mask.dtype() == DType::Bool => mask.rank(),
        Key::Basic(Index::NewAxis | Index::Ellipsis) => 0,
        _ => 1,
    };
    let uncovered = x.rank().saturating_sub(keys.iter().map(covered).sum());
    let (mut basic, mut arrays, mut axis) = (Vec::new(), Vec::new(), 0);
    for key in keys {
        match *key {
            Key::Basic(index) => {
                basic.push(index);
                axis += if index == Index::Ellipsis { uncovered } else { usize::from(!matches!(index, Index::At(_))) };
            }
            Key::Array(array) => {
                let kind = array.dtype().kind();
                ensure!(kind < Kind::Float || array.size() == 0, Index, "an index array cannot be {}", array.dtype());
                common_device([("the array", Some(x)), ("its index", Some(array))])?;
                // A mask with no axes adds one, and then keeps it or not.
                basic.extend(if covered(key) == 0 { vec![Index::NewAxis] } else { vec![WHOLE; covered(key)] });
                arrays.push((axis, array.clone()));
                axis += covered(key).max(1);
            }
        }
    }
    let view = x.index(&basic)?;
    for (axis, mask) in arrays.iter().filter(|array| array.1.dtype() == DType::Bool) {
        let lens = &view.shape()[*axis..axis + mask.rank()];
        ensure!(
            lens == mask.shape(),
            Index,
            "a mask of shape {} does not match axes of {}",
            Dims(mask.shape()),
            Dims(lens)
        );
    }
    Ok((view, arrays))
}

/// What the arrays of a key choose.
struct Choice {
    lookup: Lookup,
    shape: Shape,
    /// The shape with the arrays' axes as one, which is `axis`.
    flat_shape: Shape,
    axis: usize,
}

impl Choice {
    fn new(view: &Tensor, arrays: &[Chooser], keys: &[Key]) -> Result<Self> {
        let (view, arrays) = unmasked(view, arrays)?;
        let chosen = arrays.iter().try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.1.shape()));
        let chosen = chosen.map_err(|error| error!(Index, "the index arrays' {error}"))?;
        // The arrays' axes take their place if they and the integers are side by side, and go first if not.
        let chooses = |key: &&Key| matches!(key, Key::Array(_) | Key::Basic(Index::At(_)));
        let together = !keys.iter().skip_while(|key| !chooses(key)).skip_while(chooses).any(|key| chooses(&key));
        let axis = if together { arrays[0].0 } else { 0 };

        let mut lookup = combined(&view, &arrays)?;
        let is_kept = |&(other, _): &(usize, _)| arrays.iter().all(|array| array.0 != other);
        let (mut flat_shape, mut strides): (Shape, Strides) =
            lookup.origins.layout().axes().enumerate().filter(is_kept).map(|entry| entry.1).unzip();
        let mut shape = flat_shape.clone();
        shape.insert_from_slice(axis, &chosen);
        flat_shape.insert(axis, 1);
        strides.insert(axis, 0);
        // SAFETY: this drops axes that are at position zero. If one of them is empty, so are the indices.
        lookup.origins =
            unsafe { lookup.origins.reinterpret(view.dtype(), Layout::new(flat_shape.clone(), strides)?, 0) };
        lookup.indices = along(&lookup.indices, axis, flat_shape.len())?;
        flat_shape[axis] = lookup.indices.size();
        Ok(Self { lookup, shape, flat_shape, axis })
    }
}

/// Turns masks into integers. The axes under a lone mask become one where the strides allow.
fn unmasked(view: &Tensor, arrays: &[Chooser]) -> Result<(Tensor, Vec<Chooser>)> {
    if let [(axis, mask)] = arrays
        && mask.dtype() == DType::Bool
        && mask.rank() > 1
    {
        let (before, after) = (&view.shape()[..*axis], &view.shape()[axis + mask.rank()..]);
        let shape = [before, &[mask.size()], after].concat();
        if view.layout().reshape(&shape)?.is_some() {
            return Ok((view.reshaped(&shape)?, vec![(*axis, true_positions(mask)?)]));
        }
    }
    let mut integers = Vec::new();
    for (axis, array) in arrays {
        match (array.dtype(), array.rank()) {
            (DType::Bool, 0) => integers.push((*axis, true_positions(array)?)),
            (DType::Bool, _) => integers.extend((*axis..).zip(nonzero(array)?)),
            _ => integers.push((*axis, as_indices("indices", array)?)),
        }
    }
    Ok((view.clone(), integers))
}

/// One lookup for several arrays, whose indices are checked and then added up into offsets.
fn combined(view: &Tensor, arrays: &[Chooser]) -> Result<Lookup> {
    if let [(axis, indices)] = arrays {
        return Lookup::along(view, *axis, indices);
    }
    let (mut origins, mut offsets, mut span) = (view.clone(), None, 1);
    for (axis, indices) in arrays {
        let backwards = view.strides()[*axis] < 0;
        let own = Lookup::along(&if backwards { origins.flipped(*axis) } else { origins }, *axis, indices)?;
        own.check()?;
        let indices = if backwards { bitwise_invert(&own.indices)? } else { own.indices };
        // The remainder counts from the end, and keeps in bounds an index whose fault is yet to be raised.
        let steps = multiply(&remainder(&indices.astype(DType::I64)?, own.len as i64)?, own.stride as i64)?;
        offsets = Some(offsets.map_or(Ok(steps.clone()), |before| add(&before, &steps))?);
        (origins, span) = (own.origins, span + own.len.saturating_sub(1) * own.stride.unsigned_abs());
    }
    Ok(Lookup { origins, indices: offsets.expect("there are several arrays"), len: span, stride: 1 })
}
