//! Gathering and scattering. Repeated indices are brought together by a sort, so that no result depends on a race.

use std::ops::RangeInclusive;

use ruda_core::{Axis, DType, Result, nest_by_stride, step_count};
use ruda_cuda::Reporter;
use ruda_tensor::{
    Tensor,
    cuda::{ACCESS_BYTES, index_type, nest},
};

use super::{
    instance::{Instance, arguments, instance},
    segment, stream_for, stream_reading,
};
use crate::{
    Side, Sort,
    lookup::{Fault, Lookup, bad_index},
    reduce::Fold,
    remainder, searchsorted,
    select::pick,
    subtract,
};

/// `kThreads` and `kUnroll` in `lookup.cu`.
const THREADS: usize = 256;
const UNROLL: usize = 4;

/// `Problem` in `lookup.cu`.
#[repr(C)]
struct Arguments {
    addresses: [usize; 3],
    steps: usize,
    len: usize,
    stride: isize,
    reporter: Reporter,
}

pub(super) fn checker(dtype: DType, axes: &[Axis<1>]) -> Instance {
    instance!(
        "ruprim/check_range.cu",
        "check_range",
        TYPE = dtype,
        RANK = axes.len(),
        INDEX = index_type(step_count(axes))
    )
}

pub(super) fn mover(bytes: usize, indices: DType, scatter: bool, axes: &[Axis<3>]) -> Instance {
    let (rank, index) = (axes.len(), index_type(step_count(axes)));
    instance!(
        "ruprim/lookup.cu",
        "lookup",
        BYTES = bytes,
        INDICES = indices,
        SCATTER = scatter,
        RANK = rank,
        INDEX = index
    )
}

pub(crate) fn check_range(values: &Tensor, range: RangeInclusive<i64>, fault: Fault) -> Result<()> {
    let loops = values.layout().axes().filter(|axis| axis.1 != 0).map(|(len, stride)| Axis { len, strides: [stride] });
    let (axes, stream) = (nest_by_stride(loops, 0), stream_reading(values)?);
    let (count, reporter, (low, high)) = (step_count(&axes), stream.gpu().reporter(fault)?, range.into_inner());
    let (kernel, grid) = (checker(values.dtype(), &axes), [count.div_ceil(THREADS), THREADS]);
    // SAFETY: the arguments are the kernel's, and the loops are the tensor's own.
    unsafe { kernel.launch(stream, grid, 0, arguments![values.address(), count, low, high, reporter, nest(axes)[..]]) }
}

fn move_elements(lookup: &Lookup, dense: &Tensor, scatter: bool) -> Result<()> {
    let (source, target) = if scatter { (dense, &lookup.origins) } else { (&lookup.origins, dense) };
    let stream = stream_for([source, &lookup.indices], target, None)?;
    let (addresses, size) = ([dense, &lookup.origins, &lookup.indices].map(Tensor::address), dense.dtype().size());
    // Where whole rows move, their elements go several at a time.
    let (mut axes, mut together) = (lookup.axes(dense), 1);
    if let [outer @ .., Axis { len, strides: [1, 1, 0] }] = &mut axes[..] {
        let strides =
            outer.iter().flat_map(|axis| [axis.strides[0], axis.strides[1]]).chain([lookup.stride, *len as isize]);
        let bits = strides
            .fold(ACCESS_BYTES | addresses[0] | addresses[1], |bits, stride| bits | (stride.unsigned_abs() * size));
        together = (1 << bits.trailing_zeros()) / size;
        *len /= together;
        outer.iter_mut().flat_map(|axis| &mut axis.strides[..2]).for_each(|stride| *stride /= together as isize);
    }
    let (steps, stride, reporter) =
        (step_count(&axes), lookup.stride / together as isize, stream.gpu().reporter(bad_index)?);
    let arguments = Arguments { addresses, steps, len: lookup.len, stride, reporter };
    let kernel = mover(together * size, lookup.indices.dtype(), scatter, &axes);
    // SAFETY: the arguments are the kernel's, which checks each index.
    unsafe {
        kernel.launch(stream, [steps.div_ceil(THREADS * UNROLL), THREADS], 0, arguments![arguments, nest(axes)[..]])
    }
}

pub(crate) fn gather(lookup: &Lookup, out: &Tensor) -> Result<()> {
    move_elements(lookup, out, false)
}

/// The positions that a lookup's indices stand for, along one axis and in the narrowest dtype, since they are sorted.
/// An index that is out of range gets some position; its fault is reported elsewhere.
fn positions(lookup: &Lookup) -> Result<Tensor> {
    let indices = lookup.indices.reshaped(&[lookup.indices.size()])?;
    let narrowest = [DType::U8, DType::U16, DType::U32].into_iter().find(|dtype| lookup.len >> (8 * dtype.size()) == 0);
    remainder(&indices.astype(DType::I64)?, lookup.len as i64)?.astype(narrowest.unwrap_or(DType::I64))
}

pub(crate) fn scatter(lookup: &Lookup, values: &Tensor, axis: usize) -> Result<()> {
    if values.shape()[axis] == 1 || values.strides()[axis] == 0 {
        return move_elements(lookup, values, true);
    }
    // Every repeat of an index writes the last one's value.
    let positions = positions(lookup)?;
    let order = Sort::indices(&positions).run()?;
    let ends = searchsorted(&pick(&positions, &order, 0)?, &positions, Side::Right, None)?;
    move_elements(lookup, &pick(values, &pick(&order, &subtract(&ends, 1)?, 0)?, axis)?, true)
}

/// Adds `values` to `table`, which the lookup is of. Both have one dtype that kernels compute in.
pub(crate) fn add(lookup: &Lookup, table: &Tensor, values: &Tensor, axis: usize) -> Result<()> {
    let positions = positions(lookup)?;
    let order = Sort::indices(&positions).run()?;
    let bounds = Tensor::arange(0, lookup.len as u64 + 1, 1, positions.dtype(), table.device())?;
    let offsets = searchsorted(&pick(&positions, &order, 0)?, &bounds, Side::Left, None)?;
    let (rows, added) = (table.moved(axis, 0).contiguous()?, values.moved(axis, 0));
    let added = added.reshaped(&[order.size(), added.size() / order.size()])?;
    segment::reduce_in_order(Fold::Sum, table.dtype(), &added, Some(&order), &offsets, &rows)?;
    table.moved(axis, 0).assign(&rows)?;
    // Last, so that the fault is not raised by one of the steps above, as if they had failed.
    lookup.check()
}
