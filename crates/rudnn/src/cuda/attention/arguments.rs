//! A problem as the attention kernels take it.

use ruda_core::Result;
use ruda_cuda::{Gpu, MapElement, TensorMap};
use ruda_tensor::{
    Tensor,
    cuda::{ACCESS_BYTES, Divisor},
};

use crate::attention::{Problem, Sizes};

/// The elements of a half type in one access.
pub(super) const VECTOR: usize = 8;

/// `Heads` in `attention.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Heads {
    address: usize,
    strides: [isize; 4],
}

impl Heads {
    /// Of a tensor with three or four axes.
    pub(super) fn of(x: &Tensor) -> Self {
        let mut strides = [0; 4];
        strides
            .iter_mut()
            .zip(x.layout().axes())
            .for_each(|(own, (len, stride))| *own = if len > 1 { stride } else { 0 });
        Self { address: x.address(), strides }
    }
}

/// `Pages` in `attention.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pages {
    /// The table, the lengths and the offsets.
    pub(super) addresses: [usize; 3],
    pub(super) table_strides: [isize; 2],
    pub(super) size: Divisor,
    /// The sequences, the pages, and the most keys that a sequence has room for.
    pub(super) counts: [i32; 3],
}

/// `Problem` in `attention.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Arguments {
    operands: [Heads; 3],
    pub(super) out: Heads,
    mask: Heads,
    pub(super) lse: Heads,
    pub(super) part_stride: usize,
    pub(super) pages: Pages,
    scale: f64,
    sizes: [i32; 7],
    band: [i32; 2],
    pub(super) parts: i32,
}

impl Arguments {
    pub(super) fn new(problem: &Problem, out: &Tensor, lse: Option<&Tensor>) -> Self {
        let Sizes { batches, heads, group, queries, keys, depth, value_depth, .. } = problem.sizes();
        Self {
            operands: [&problem.q, &problem.k, &problem.v].map(Heads::of),
            out: Heads::of(out),
            mask: problem.mask.as_ref().map(Heads::of).unwrap_or_default(),
            lse: lse.map(Heads::of).unwrap_or_default(),
            part_stride: 0,
            pages: Pages { addresses: [0; 3], table_strides: [0; 2], size: Divisor::new(1), counts: [0; 3] },
            scale: problem.scale,
            sizes: [batches, heads, group, queries, keys, depth, value_depth].map(|size| size as i32),
            band: [problem.band.low as i32, problem.band.high as i32],
            parts: 1,
        }
    }
}

/// Whether the tiled kernels can take these heads where they lie.
pub(super) fn is_aligned(x: &Tensor) -> bool {
    let Heads { address, strides: [batch, head, row, column] } = Heads::of(x);
    let are_whole = [batch, head, row].iter().all(|&stride| stride >= 0 && (stride as usize).is_multiple_of(VECTOR));
    are_whole
        && (row > 0 || x.shape()[2] == 1)
        && column == 1
        && x.shape()[3].is_multiple_of(VECTOR)
        && address.is_multiple_of(ACCESS_BYTES)
}

/// The heads, or else a copy whose rows are padded with zeros.
pub(super) fn aligned(x: &Tensor) -> Result<Tensor> {
    if is_aligned(x) { Ok(x.clone()) } else { crate::cuda::padded(x, x.shape()[3].next_multiple_of(VECTOR)) }
}

pub(super) fn aligned_problem(problem: &Problem) -> Result<Problem> {
    Ok(Problem {
        q: aligned(&problem.q)?,
        k: aligned(&problem.k)?,
        v: aligned(&problem.v)?,
        mask: problem.mask.clone(),
        ..*problem
    })
}

/// Describes aligned heads, in boxes of so many rows.
pub(super) fn tensor_map(gpu: &Gpu, x: &Tensor, rows: usize) -> Result<TensorMap> {
    let Heads { address, strides } = Heads::of(x);
    let [(height, row), (heads, head), (batches, batch)] = [2, 1, 0].map(|axis| {
        if strides[axis] == 0 { (1, TensorMap::ALIGNMENT) } else { (x.shape()[axis], 2 * strides[axis] as usize) }
    });
    TensorMap::new(
        gpu,
        MapElement::Bytes(2),
        address,
        [x.shape()[3], height, heads, batches],
        [row, head, batch],
        [64, rows],
    )
}
