//! A problem as the kernels take it.

use std::mem::MaybeUninit;

use ruda_core::{Axis, DType, Scalar};
use ruda_cuda::Reporter;

use super::windowed::{WindowArguments, Windows};
use crate::gemm::{Matrix, Problem};

/// The batch axes that one launch covers. Any others are a loop of launches.
pub(super) const BATCH_AXES: usize = 2;

/// `Matrix` in `gemm.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct MatrixArguments {
    address: usize,
    strides: [isize; 4],
}

/// `Problem` in `gemm.cuh`.
#[repr(C, align(16))]
pub(super) struct Arguments {
    factors: [[u64; 2]; 2],
    matrices: [MatrixArguments; 4],
    sizes: [usize; 3],
    inner_batches: usize,
    batches: usize,
    split: Split,
    residual: isize,
    offsets: usize,
    offset_stride: isize,
    bad_offset: MaybeUninit<Reporter>,
    factor_is_one: [bool; 2],
    windows: MaybeUninit<WindowArguments>,
}

/// How k is cut. No part is empty, unless k is.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Split {
    pub(super) parts: usize,
    pub(super) depth: usize,
    /// The elements from one part's sums to the next's.
    pub(super) stride: usize,
}

/// How a kernel finds its operands.
#[derive(Clone, Copy)]
pub(super) enum Addressing<'a> {
    Strided,
    Grouped(Offsets),
    Windowed(&'a Windows),
    Gathered(&'a WindowArguments),
}

/// The rows at which the groups of a grouped product start.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    pub(super) address: usize,
    pub(super) stride: isize,
    pub(super) dtype: DType,
    pub(super) reporter: Reporter,
}

/// The inner and the outer batch axis of a problem that has at most [`BATCH_AXES`].
pub(super) fn batch_axes(problem: &Problem) -> [Axis<4>; BATCH_AXES] {
    let mut axes = problem.batch.iter().rev().copied();
    [(); BATCH_AXES].map(|()| axes.next().unwrap_or(Axis::UNIT))
}

impl Arguments {
    pub(super) fn new(problem: &Problem, split: Split, addressing: Addressing) -> Self {
        let offsets = if let Addressing::Grouped(offsets) = addressing { Some(offsets) } else { None };
        let [inner, outer] = batch_axes(problem);
        let matrix = |index: usize, matrix: Option<Matrix>| {
            matrix.map_or_else(MatrixArguments::default, |matrix| MatrixArguments {
                address: matrix.address,
                strides: [matrix.row_stride, matrix.column_stride, inner.strides[index], outer.strides[index]],
            })
        };
        let factors = [problem.alpha, problem.beta];
        Self {
            factors: factors.map(|factor| factor.to_bits(problem.sum)),
            matrices: [
                matrix(0, Some(problem.a)),
                matrix(1, Some(problem.b)),
                matrix(2, problem.c),
                matrix(3, Some(problem.out)),
            ],
            sizes: problem.sizes(),
            inner_batches: inner.len,
            batches: inner.len * outer.len,
            split,
            residual: problem.residual.unwrap_or(0),
            offsets: offsets.map_or(0, |offsets| offsets.address),
            offset_stride: offsets.map_or(0, |offsets| offsets.stride),
            bad_offset: offsets.map_or(MaybeUninit::zeroed(), |offsets| MaybeUninit::new(offsets.reporter)),
            factor_is_one: factors.map(|factor: Scalar| factor.equals(1.0)),
            windows: match addressing {
                Addressing::Windowed(windows) => MaybeUninit::new(windows.arguments()),
                Addressing::Gathered(modes) => MaybeUninit::new(*modes),
                _ => MaybeUninit::zeroed(),
            },
        }
    }
}
