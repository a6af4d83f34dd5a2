//! The strided copy, and transfers between devices.

use ruda_core::{Axes, Axis, DType, Device, Result, step_count};
use ruda_cuda::{Source, Template};

use super::map::{self, Function, Slot};
use crate::{Stream, Tensor, Traversal};

/// The function that copies, and the dtypes to give the target and the source.
pub(super) fn identity(target: DType, source: DType) -> (Function, [DType; 2]) {
    // A plain copy depends only on the size.
    let dtypes = if target == source { [target.bits(); 2] } else { [target, source] };
    (Function { headers: &[], name: "unchanged", inputs: [dtypes[1]; 3] }, dtypes)
}

/// The kernels for casts to and from float32, for transposed and padded matrices, and for permutations.
pub(super) fn common_sources(dtype: DType) -> impl Iterator<Item = Source> {
    let casts = [identity(dtype, DType::F32), identity(DType::F32, dtype)];
    let (function, [bits, _]) = identity(dtype, dtype);
    let matrices = [[1, 1024], [2048, 1], [1025, 1]].map(|strides| map::matrix_copy_source(function, bits, strides));
    let boxes = super::permute::Instance { function, dtypes: [bits; 2] }.source();
    casts.map(|(function, dtypes)| map::dense_map_source(function, &dtypes)).into_iter().chain(matrices).chain([boxes])
}

pub(crate) fn copy(traversal: &Traversal) -> Result<()> {
    let source = traversal.inputs[0].tensor().expect("a copy's source is a tensor");
    let [to, from] = [traversal.target, source].map(|tensor| (tensor.address(), tensor.dtype()));
    let axes: Axes<2> =
        traversal.axes.iter().map(|&Axis { len, strides: [to, from, ..] }| Axis { len, strides: [to, from] }).collect();
    // SAFETY: the axes were made from the two tensors, whose use is announced.
    unsafe { copy_strided(traversal.stream()?.cuda()?, to, from, &axes) }
}

/// Queues a copy between two addresses with their dtypes, over at least one loop and one element.
///
/// # Safety
/// Every element that `axes` reach stays valid until the copy finishes, and the two sets are disjoint.
pub unsafe fn copy_strided(
    stream: ruda_cuda::Stream,
    (target, target_dtype): (usize, DType),
    (source, source_dtype): (usize, DType),
    axes: &[Axis<2>],
) -> Result<()> {
    if target_dtype == source_dtype && matches!(axes, [Axis { strides: [1, 1], .. }]) {
        // SAFETY: by the contract; the elements are one run on each side.
        return unsafe { stream.copy(target, source, step_count(axes) * target_dtype.size()) };
    }
    let (function, [to, from]) = identity(target_dtype, source_dtype);
    let axes: Axes<4> =
        axes.iter().map(|&Axis { len, strides: [to, from] }| Axis { len, strides: [to, from, 0, 0] }).collect();
    // SAFETY: by the contract.
    unsafe {
        map::launch(
            stream,
            function,
            &[Slot::memory(target, to), Slot::memory(source, from)],
            &axes,
            Default::default(),
        )
    }
}

/// Moves the bytes of a dense tensor to one of the same layout on another device.
pub(crate) fn transfer(target: &Tensor, source: &Tensor) -> Result<()> {
    let stream = Stream::current(if target.device() == Device::Cpu { source } else { target }.device())?;
    source.read_on(&stream)?;
    target.write_on(&stream)?;
    let (stream, bytes) = (stream.cuda()?, source.size() * source.dtype().size());
    // SAFETY: both tensors are `bytes` long from their addresses, and their use is announced.
    unsafe {
        match (target.device(), source.device()) {
            (Device::Cpu, _) => stream.download(target.address(), source.address(), bytes),
            (_, Device::Cpu) => stream.upload(target.address(), source.address(), bytes),
            _ => stream.copy(target.address(), source.address(), bytes),
        }
    }
}
