//! Layouts derived from layouts: the views.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use smallvec::smallvec;

use crate::{Dims, Layout, Result, Shape, Strides, ensure, error, merge_axes};

/// One entry of a basic index, as in NumPy. A position or a range converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Index {
    /// One position, counted from the end if negative. The axis goes away.
    At(isize),
    /// Python's `start:stop:step`.
    Slice {
        /// The first position.
        start: Option<isize>,
        /// The position to stop before.
        stop: Option<isize>,
        /// The distance between positions; not zero.
        step: isize,
    },
    /// A new axis of length one.
    NewAxis,
    /// All the axes that the other entries leave.
    Ellipsis,
}

impl From<isize> for Index {
    fn from(position: isize) -> Self {
        Self::At(position)
    }
}

macro_rules! slices {
    ($($range:ty, |$bounds:pat_param| $start:expr, $stop:expr;)*) => {$(
        impl From<$range> for Index {
            fn from($bounds: $range) -> Self {
                Self::Slice { start: $start, stop: $stop, step: 1 }
            }
        }
    )*};
}

slices! {
    Range<isize>, |range| Some(range.start), Some(range.end);
    RangeFrom<isize>, |range| Some(range.start), None;
    RangeTo<isize>, |range| None, Some(range.end);
    RangeFull, |_| None, None;
}

#[doc(hidden)]
impl Layout {
    /// The layout that `indices` select, and the offset of its first element.
    pub fn index(&self, indices: &[Index]) -> Result<(Self, isize)> {
        let rank = self.shape.len();
        let used = indices.iter().filter(|index| matches!(index, Index::At(_) | Index::Slice { .. })).count();
        ensure!(used <= rank, Index, "{used} indices for a tensor of shape {}", Dims(&self.shape));
        let ellipses = indices.iter().filter(|&&index| index == Index::Ellipsis).count();
        ensure!(ellipses <= 1, Index, "an index can have only one ellipsis");

        let (mut axes, mut offset, mut axis) = (Vec::new(), 0, 0);
        for &index in indices {
            match index {
                Index::At(position) => {
                    let len = self.shape[axis];
                    let at = wrap(position, len).ok_or_else(|| {
                        error!(Index, "index {position} is out of range for axis {axis} of length {len}")
                    })?;
                    offset += at as isize * self.strides[axis];
                    axis += 1;
                }
                Index::Slice { start, stop, step } => {
                    let (first, len) = resolve_slice(start, stop, step, self.shape[axis])?;
                    offset += first * self.strides[axis];
                    axes.push((len, self.strides[axis] * if len > 1 { step } else { 1 }));
                    axis += 1;
                }
                Index::NewAxis => axes.push((1, 0)),
                Index::Ellipsis => {
                    axes.extend(self.axes().skip(axis).take(rank - used));
                    axis += rank - used;
                }
            }
        }
        let (shape, strides) = axes.into_iter().chain(self.axes().skip(axis)).unzip();
        let layout = Self::new(shape, strides)?;
        let offset = if layout.size() == 0 { 0 } else { offset };
        Ok((layout, offset))
    }

    /// Axis `i` of the result is axis `axes[i]` of this layout.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        let rank = self.shape.len();
        let order: Shape = axes.iter().filter_map(|&axis| wrap(axis, rank)).collect();
        let complete = axes.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(complete, Value, "{axes:?} is not an order of the axes of shape {}", Dims(&self.shape));
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Ok(Self { shape, strides })
    }

    /// The axes in reverse order.
    #[must_use]
    pub fn reversed(&self) -> Self {
        let (shape, strides) = self.axes().rev().unzip();
        Self { shape, strides }
    }

    /// The layout of some positions along one axis. Both must be in range.
    #[must_use]
    pub fn narrowed(&self, axis: usize, positions: Range<usize>) -> Self {
        assert!(positions.end <= self.shape[axis]);
        let mut layout = self.clone();
        layout.shape[axis] = positions.len();
        layout
    }

    /// The layout that starts from the end of one axis, which must exist.
    #[must_use]
    pub fn flipped(&self, axis: usize) -> Self {
        let mut layout = self.clone();
        layout.strides[axis] *= -1;
        layout
    }

    /// The axis `from` in the place `to`. Both must exist.
    #[must_use]
    pub fn moved(&self, from: usize, to: usize) -> Self {
        let mut layout = self.clone();
        let (len, stride) = (layout.shape.remove(from), layout.strides.remove(from));
        layout.shape.insert(to, len);
        layout.strides.insert(to, stride);
        layout
    }

    /// The same elements, repeated along new axes and axes of length one.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let refuse = || error!(Value, "shape {} does not broadcast to {}", Dims(&self.shape), Dims(shape));
        let added = shape.len().checked_sub(self.shape.len()).ok_or_else(refuse)?;
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, (len, stride)) in (added..).zip(self.axes()) {
            if len == shape[axis] {
                strides[axis] = stride;
            } else if len != 1 {
                return Err(refuse());
            }
        }
        Self::new(shape.into(), strides)
    }

    /// The shape that `lens` asks for, where one length may be -1 for "the rest".
    pub fn infer_shape(&self, lens: &[isize]) -> Result<Shape> {
        let known = lens.iter().filter(|&&len| len != -1).fold(1, |n: usize, &len| n.saturating_mul(len as usize));
        let rest = self.size().checked_div(known);
        let fits = match lens.iter().filter(|&&len| len < 0).collect::<Vec<_>>()[..] {
            [] => known == self.size(),
            [-1] => rest.is_some_and(|rest| rest * known == self.size()),
            _ => false,
        };
        ensure!(fits, Value, "shape {} cannot become {}", Dims(&self.shape), Dims(lens));
        Ok(lens.iter().map(|&len| if len < 0 { rest.unwrap_or(0) } else { len as usize }).collect())
    }

    /// The same elements in `shape`, which has the same size, or `None` if that takes a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let mut layout = Self::contiguous(shape)?;
        if self.is_contiguous() {
            return Ok(Some(layout));
        }
        // Each new axis must be cut from one run of evenly spaced elements.
        let mut runs = merge_axes(&self.shape, [&self.strides]);
        for (&len, stride) in shape.iter().zip(&mut layout.strides).rev().filter(|(len, _)| **len != 1) {
            let Some(run) = runs.last_mut().filter(|run| run.len.is_multiple_of(len)) else { return Ok(None) };
            *stride = run.strides[0];
            run.strides[0] *= len as isize;
            run.len /= len;
            if run.len == 1 {
                runs.pop();
            }
        }
        Ok(Some(layout))
    }
}

/// An axis that may count from the end.
#[inline]
pub fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    wrap(axis, rank).ok_or_else(|| error!(Axis, "axis {axis} is out of range for an array of rank {rank}"))
}

/// A position that may count from the end.
#[inline]
fn wrap(position: isize, len: usize) -> Option<usize> {
    let at = if position < 0 { position + len as isize } else { position };
    usize::try_from(at).ok().filter(|&at| at < len)
}

/// The first position and the length of a slice.
fn resolve_slice(start: Option<isize>, stop: Option<isize>, step: isize, len: usize) -> Result<(isize, usize)> {
    ensure!(step != 0, Value, "a slice's step cannot be zero");
    let len = len as isize;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |at: isize| if at < 0 { at + len } else { at }.clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (first, end) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    let distance = ((end - first) * step.signum()).max(0) as usize;
    Ok((first, distance.div_ceil(step.unsigned_abs())))
}
