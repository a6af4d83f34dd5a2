//! Shapes and strides.

use std::{fmt, ops::Range};

use smallvec::{SmallVec, smallvec};

use crate::{Result, ensure, error, merge_axes, offsets_at};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The length of each axis.
pub type Shape = SmallVec<[usize; 4]>;

/// The step along each axis, in elements.
pub type Strides = SmallVec<[isize; 4]>;

/// Where a tensor's elements lie, relative to its first.
///
/// Its element count and its span in bytes, for any dtype, fit an `isize`.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
}

/// Leaves room to multiply by the largest element size.
const MAX_ELEMENTS: usize = isize::MAX as usize / 16;

impl Layout {
    /// A layout with any strides, which count elements.
    pub fn strided(shape: &[usize], strides: &[isize]) -> Result<Self> {
        Self::new(shape.into(), strides.into())
    }

    /// The same, without copying them.
    #[doc(hidden)]
    #[inline]
    pub fn new(shape: Shape, mut strides: Strides) -> Result<Self> {
        check_shape(&shape)?;
        ensure!(shape.len() == strides.len(), Value, "{} strides for {} axes", strides.len(), shape.len());
        let mut span = 0usize;
        for (&len, stride) in shape.iter().zip(&mut strides) {
            // The stride of a short axis is never used, and NumPy may leave anything there.
            if len <= 1 && stride.unsigned_abs() > MAX_ELEMENTS {
                *stride = 0;
            }
            span = span.saturating_add(stride.unsigned_abs().saturating_mul(len.saturating_sub(1)));
        }
        ensure!(span <= MAX_ELEMENTS, Value, "strides {strides:?} reach beyond the address space");
        Ok(Self { shape, strides })
    }

    /// The row-major layout.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1;
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step *= len.max(1) as isize;
        }
        Ok(Self { shape: Shape::from_slice(shape), strides })
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The length and stride of each axis.
    #[doc(hidden)]
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the shapes are equal, and each element lies as far from the first in both.
    #[doc(hidden)]
    #[inline]
    pub fn lies_like(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.axes().zip(&other.strides).all(|((len, ours), &theirs)| len <= 1 || ours == theirs)
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.size() == 0 || is_dense(self.axes().rev())
    }

    /// Whether the elements fill their span, going forward, in some order of the axes.
    #[doc(hidden)]
    pub fn is_dense(&self) -> bool {
        is_dense(self.axes_by_stride().into_iter())
    }

    /// Whether a walk in row-major order keeps jumping, though no element is repeated.
    #[doc(hidden)]
    pub fn is_scrambled(&self) -> bool {
        const LONG_RUN: usize = 64;
        let axes = crate::merge_axes(&self.shape, [&self.strides]);
        let jumps = matches!(axes[..], [.., _, inner] if inner.len < LONG_RUN || inner.strides[0].abs() > 1);
        jumps && axes.iter().all(|axis| axis.strides[0] != 0)
    }

    /// The step along `axis` of a shape of this `rank` that the layout broadcasts to.
    #[doc(hidden)]
    #[inline]
    pub fn broadcast_stride(&self, axis: usize, rank: usize) -> isize {
        let own = (axis + self.shape.len()).checked_sub(rank).filter(|&own| self.shape[own] != 1);
        own.map_or(0, |own| self.strides[own])
    }

    /// The offsets that the elements lie within.
    #[doc(hidden)]
    #[inline]
    pub fn span(&self) -> Range<isize> {
        let mut span = 0..1;
        for (len, stride) in self.axes() {
            match len as isize - 1 {
                -1 => return 0..0,
                last if stride < 0 => span.start += last * stride,
                last => span.end += last * stride,
            }
        }
        span
    }

    /// Whether two indices name one element, as in a broadcast view.
    #[doc(hidden)]
    pub fn overlaps_itself(&self) -> bool {
        let mut reach = 0;
        let nested = self.axes_by_stride().into_iter().all(|(len, stride)| {
            let clear = stride.unsigned_abs() > reach;
            reach += stride.unsigned_abs() * len.saturating_sub(1);
            clear
        });
        if nested || self.size() == 0 {
            return false;
        }
        let span = self.span();
        if self.size() > span.len() || self.axes().any(|(len, stride)| len > 1 && stride == 0) {
            return true;
        }
        // Interleaved axes: only hand-made strides get here, so trying every index will do.
        let axes = merge_axes(&self.shape, [&self.strides]);
        let mut seen = vec![0u8; span.len().div_ceil(8)];
        (0..self.size()).any(|index| {
            let at = (offsets_at(&axes, index)[0] - span.start) as usize;
            let before = seen[at / 8];
            seen[at / 8] |= 1 << (at % 8);
            before == seen[at / 8]
        })
    }

    fn axes_by_stride(&self) -> SmallVec<[(usize, isize); 4]> {
        let mut axes: SmallVec<_> = self.axes().filter(|&(len, _)| len != 1).collect();
        axes.sort_unstable_by_key(|&(_, stride): &(usize, isize)| stride.unsigned_abs());
        axes
    }
}

// By hand, because `SmallVec` clones an element at a time.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: Shape::from_slice(&self.shape), strides: Strides::from_slice(&self.strides) }
    }
}

fn is_dense(innermost_first: impl Iterator<Item = (usize, isize)>) -> bool {
    let mut step = 1;
    innermost_first.filter(|&(len, _)| len != 1).all(|(len, stride)| {
        let expected = step;
        step *= len as isize;
        stride == expected
    })
}

#[inline]
fn check_shape(shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Value, "{} axes are more than the limit of {MAX_RANK}", shape.len());
    let size = shape.iter().fold(1usize, |size, &len| size.saturating_mul(len.max(1)));
    ensure!(size <= MAX_ELEMENTS, Value, "shape {} is too large", Dims(shape));
    Ok(())
}

/// The shape that both shapes broadcast to.
#[inline]
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(error!(Value, "shapes {} and {} do not broadcast", Dims(a), Dims(b)));
        }
    }
    Ok(shape)
}

/// A shape as messages print it: `4x3`, `(4,)` or `()`.
pub struct Dims<'a, T = usize>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Dims<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [] => f.write_str("()"),
            [len] => write!(f, "({len},)"),
            [first, rest @ ..] => {
                write!(f, "{first}")?;
                rest.iter().try_for_each(|len| write!(f, "x{len}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(shape: &[usize], strides: &[isize]) -> Layout {
        Layout::strided(shape, strides).unwrap()
    }

    #[test]
    fn self_overlap_is_exact() {
        assert!(!layout(&[3, 4], &[1, -3]).overlaps_itself());
        assert!(layout(&[3, 4], &[0, 1]).overlaps_itself());
        assert!(layout(&[3, 4], &[2, 1]).overlaps_itself());
        assert!(!layout(&[3, 2], &[2, 3]).overlaps_itself());
        assert!(layout(&[4, 3], &[2, 3]).overlaps_itself());
    }

    #[test]
    fn sizes_that_overflow_are_refused() {
        assert!(Layout::contiguous(&[1 << 40, 1 << 40]).is_err());
        assert!(Layout::contiguous(&[0, 1 << 40, 1 << 40]).is_err());
        assert!(Layout::new(smallvec![3], smallvec![isize::MIN]).is_err());
    }
}
