//! One forward transform of every line along the last axis, which is all that a backend runs.

use ruda_core::{Axes, Axis, DType, Layout, Result, nest_by_stride};
use ruda_tensor::Tensor;

use crate::roots::Roots;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Complex,
    /// Of reals, keeping the first half.
    FromReal,
    /// Of the first half of a Hermitian line.
    ToReal,
}

impl Form {
    /// The complex transform that does the work. An even number of reals are taken as pairs.
    pub(crate) fn core_len(self, n: usize) -> usize {
        if self.is_packed(n) { n / 2 } else { n }
    }

    pub(crate) fn is_packed(self, n: usize) -> bool {
        self != Self::Complex && n.is_multiple_of(2)
    }

    /// Of the source's lines, and of the target's.
    pub(crate) fn lens(self, n: usize) -> [usize; 2] {
        [Self::ToReal, Self::FromReal].map(|halved| if self == halved { n / 2 + 1 } else { n })
    }
}

/// The two tensors are not empty, and are the same view or lie apart.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub(crate) source: &'a Tensor,
    pub(crate) target: &'a Tensor,
    /// Whether the source is conjugated, and the result. Both together make the inverse transform.
    pub(crate) conjugates: [bool; 2],
    pub(crate) scale: f64,
    /// Element k of a result at place j of the axis before is multiplied by root jk.
    pub(crate) twist: Option<&'a Roots>,
}

impl<'a> Pass<'a> {
    pub(crate) fn plain(source: &'a Tensor, target: &'a Tensor) -> Self {
        Self { source, target, conjugates: [false; 2], scale: 1.0, twist: None }
    }

    pub(crate) fn strides(&self) -> [isize; 2] {
        [self.source, self.target].map(|x| x.strides()[x.rank() - 1])
    }

    /// Whether the source's lines, and the target's, lie closer together than a line's elements do.
    pub(crate) fn are_across(&self) -> [bool; 2] {
        [self.source, self.target].map(|x| {
            let along = x.strides()[x.rank() - 1].unsigned_abs();
            x.layout().axes().rev().skip(1).any(|(len, stride)| len > 1 && (1..along).contains(&stride.unsigned_abs()))
        })
    }

    /// The loops over the lines, with the strides of the source, of the target, and of the twist's j.
    pub(crate) fn lines(&self) -> Axes<3> {
        let (source, target, count) = (self.source, self.target, self.source.rank() - 1);
        let loops = (0..count).map(|axis| {
            let twisted = isize::from(self.twist.is_some() && axis + 1 == count);
            Axis { len: source.shape()[axis], strides: [source.strides()[axis], target.strides()[axis], twisted] }
        });
        nest_by_stride(loops, usize::from(!self.are_across()[0]))
    }

    /// The factors of the real and the imaginary parts of the result.
    pub(crate) fn scales(&self) -> [f64; 2] {
        [self.scale, if self.conjugates[1] { -self.scale } else { self.scale }]
    }
}

pub(crate) fn real_dtype(complex: DType) -> DType {
    if complex == DType::C64 { DType::F32 } else { DType::F64 }
}

pub(crate) fn line_len(x: &Tensor) -> usize {
    x.shape()[x.rank() - 1]
}

/// Part of each line.
pub(crate) fn part(x: &Tensor, positions: std::ops::Range<usize>) -> Tensor {
    x.narrow(x.rank() - 1, positions)
}

/// A new tensor with as many lines as `x`, of this length.
pub(crate) fn blank_lines(x: &Tensor, len: usize, dtype: DType) -> Result<Tensor> {
    Tensor::empty(&[&x.shape()[..x.rank() - 1], &[len]].concat(), dtype, x.device())
}

/// Each line as a matrix of these two lengths, whose product is its own, in row-major order or else transposed.
pub(crate) fn folded(x: &Tensor, [rows, columns]: [usize; 2], is_transposed: bool) -> Result<Tensor> {
    let stride = x.strides()[x.rank() - 1];
    let steps = if is_transposed { [1, rows] } else { [columns, 1] }.map(|step| step as isize * stride);
    let outer = x.layout().axes().take(x.rank() - 1).filter(|axis| axis.0 > 1);
    let (shape, strides) = outer.chain([(rows, steps[0]), (columns, steps[1])]).unzip();
    // SAFETY: the view has the same elements.
    Layout::new(shape, strides).map(|layout| unsafe { x.reinterpret(x.dtype(), layout, 0) })
}
