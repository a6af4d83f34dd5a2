//! Between the host and the device, for views of any strides. No kernel is needed.

use std::{cmp::Reverse, ops::Range};

use ruda_ascend::exclusively;
use ruda_core::Result;

use crate::{Stream, Tensor};

/// A gap that is cheaper to step over than to copy.
const WIDE_GAP_BYTES: usize = 256 << 10;

/// Copies the elements to a host tensor of the same strides, whose gaps may be written too. This waits for the stream.
pub(crate) fn download(mirror: &Tensor, source: &Tensor) -> Result<()> {
    let stream = Stream::current(source.device())?;
    source.read_on(&stream)?;
    runs(source).into_iter().try_for_each(|run| {
        let bytes = run.len() * source.dtype().size();
        // SAFETY: both tensors span the run, and the use is announced.
        unsafe { stream.ascend()?.download(mirror.address_at(run.start), source.address_at(run.start), bytes) }
    })
}

/// Sets the elements to those of a host tensor, which is broadcast and cast as needed.
pub(crate) fn upload(target: &Tensor, source: &Tensor) -> Result<()> {
    let has_gaps = target.layout().span().len() > target.size();
    let send = |mirror: &Tensor| {
        let stream = Stream::prepared([], &[target])?;
        runs(target).into_iter().try_for_each(|run| {
            let bytes = run.len() * target.dtype().size();
            // SAFETY: both tensors span the run, and the use is announced.
            unsafe { stream.ascend()?.upload(target.address_at(run.start), mirror.address_at(run.start), bytes) }
        })
    };
    let send_through = |mirror: Tensor| mirror.assign(source).and_then(|()| send(&mirror));
    match has_gaps {
        // What is in the gaps is sent back, so no other thread may write it meanwhile.
        true => exclusively(|| send_through(target.mirrored()?)),
        false if (source.dtype(), source.layout()) == (target.dtype(), target.layout()) => send(source),
        false => send_through(target.blank_mirror()?),
    }
}

/// Ranges of offsets that hold every element, and no wide gap.
fn runs(tensor: &Tensor) -> Vec<Range<isize>> {
    let (span, wide_gap) = (tensor.layout().span(), WIDE_GAP_BYTES / tensor.dtype().size());
    let mut axes: Vec<_> =
        tensor.layout().axes().map(|(len, stride)| (len, stride.unsigned_abs())).filter(|axis| axis.0 > 1).collect();
    axes.sort_by_key(|axis| Reverse(axis.1));
    let (mut starts, mut run) = (vec![span.start], span.len());
    for (len, stride) in axes.into_iter().take_while(|_| !span.is_empty()) {
        let inner = run - (len - 1) * stride;
        if stride < inner + wide_gap {
            break;
        }
        starts = starts.iter().flat_map(|start| (0..len).map(move |step| start + (step * stride) as isize)).collect();
        run = inner;
    }
    starts.into_iter().map(|start| start..start + run as isize).filter(|run| !run.is_empty()).collect()
}
