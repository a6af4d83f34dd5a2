//! Borders around an array.

use ruda_core::{Named, Result, Scalar, Shape, ensure, error};
use ruda_tensor::Tensor;

use crate::{arrange::fill, detour};

/// What [`pad`] puts in the borders.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Padding<'a> {
    /// For each axis, or for all, the value before and the value after. A corner has those of the later axis.
    Constant(&'a [[Scalar; 2]]),
    /// The nearest element.
    Edge,
    /// The array mirrored about its first and last elements.
    Reflect,
    /// The array mirrored about its ends, so that those elements repeat.
    Symmetric,
    /// The array again.
    Wrap,
}

/// `x` with borders, whose widths are given before and after each axis, or once for all. They may be wider than the
/// array.
pub fn pad(x: &Tensor, widths: &[[usize; 2]], padding: Padding) -> Result<Tensor> {
    if let Some(detour) = detour([x], None) {
        return detour.if_declined("pad", |site| pad(site.of(x), widths, padding));
    }
    let pad = || {
        let covers = |pairs: usize| pairs == 1 || pairs == x.rank();
        ensure!(covers(widths.len()), Value, "there are {} pairs of widths for {} axes", widths.len(), x.rank());
        let axes = || x.shape().iter().copied().zip(widths.iter().copied().cycle()).enumerate();
        if let Padding::Constant(values) = padding {
            ensure!(covers(values.len()), Value, "there are {} pairs of values for {} axes", values.len(), x.rank());
            values.as_flattened().iter().try_for_each(|value| value.check_fits(x.dtype()))?;
        } else if let Some((axis, _)) = axes().find(|&(_, (len, widths))| len == 0 && widths != [0, 0]) {
            return Err(error!(Value, "axis {axis} is empty, so only a constant can pad it"));
        }
        let shape: Shape =
            axes().map(|(_, (len, [before, after]))| len.saturating_add(before).saturating_add(after)).collect();
        let result = Tensor::empty(&shape, x.dtype(), x.device())?;
        let without_borders_from = |first| {
            let inside = |view: Tensor, (axis, (len, [before, _])): (_, (usize, [usize; 2]))| {
                view.narrow(axis, before..before + len)
            };
            axes().skip(first).fold(result.clone(), inside)
        };
        without_borders_from(0).assign(x)?;
        for (axis, (len, [before, after])) in axes().filter(|_| result.size() > 0) {
            let view = without_borders_from(axis + 1);
            // The border before is the border after of the mirror image.
            let sides =
                [view.narrow(axis, 0..before + len).flipped(axis), view.narrow(axis, before..before + len + after)];
            for (side, view) in sides.iter().enumerate() {
                extend(view, axis, len, padding, side)?;
            }
        }
        Ok(result)
    };
    pad().named("pad")
}

/// Fills `view` along an axis, whose first `len` positions hold the array.
fn extend(view: &Tensor, axis: usize, len: usize, padding: Padding, side: usize) -> Result<()> {
    let end = view.shape()[axis];
    let part = |start: usize, count: usize| view.narrow(axis, start..start + count);
    let mirrored = match padding {
        _ if end == len => return Ok(()),
        Padding::Constant(values) => return fill(&part(len, end - len), values[axis % values.len()][side]),
        Padding::Edge => return part(len, end - len).assign(&part(len - 1, 1)),
        Padding::Reflect => 1..len - 1,
        Padding::Symmetric => 0..len,
        Padding::Wrap => 0..0,
    };
    let count = mirrored.len().min(end - len);
    part(len, count).assign(&part(mirrored.end - count, count).flipped(axis))?;
    // What is there is one period now, and each copy doubles it.
    let mut done = len + count;
    while done < end {
        let count = done.min(end - done);
        part(done, count).assign(&part(0, count))?;
        done += count;
    }
    Ok(())
}
