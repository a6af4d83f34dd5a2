//! Scans: `scan_across.cu` for lanes that lie side by side, and `scan_along.cu` for the others.

use ruda_core::{Axes, Axis, DType, Result, step_count};
use ruda_tensor::{
    Tensor,
    cuda::{ACCESS_BYTES, Divisor, index_type, nest, runs_align},
};

use super::{
    instance::{Instance, arguments, instance},
    segment, stream_for,
};
use crate::{job::Workspace, scan::Problem};

/// `kThreads` in each kernel.
const THREADS_ALONG: usize = 256;
const THREADS_ACROSS: usize = 128;
/// With this many threads, cutting lanes into parts is not worth reading them twice.
const ENOUGH_THREADS: usize = 1 << 16;

/// `Problem` in `scan_along.cu`.
#[repr(C)]
struct Along {
    addresses: [usize; 4],
    count: usize,
    len: Divisor,
}

/// `Problem` in `scan_across.cu`.
#[repr(C)]
struct Across {
    addresses: [usize; 4],
    len: usize,
    part_len: usize,
    strides: [isize; 2],
    lanes: Divisor,
}

/// The result is contiguous, so its stride counts the lanes that lie side by side.
fn goes_across(problem: &Problem) -> bool {
    problem.steps.strides[1] >= 8
}

/// The steps in a part of a lane, for `scan_across.cu`. Each part reads the totals of all those before it.
fn part_len(problem: &Problem) -> usize {
    let (lanes, len) = (step_count(&problem.lanes), problem.steps.len);
    let parts =
        if lanes >= ENOUGH_THREADS { 1 } else { (4 * ENOUGH_THREADS / lanes).min(len.isqrt() / 2).clamp(1, 1024) };
    len.div_ceil(parts).next_multiple_of(32)
}

/// The elements that a thread of `scan_along.cu` takes.
fn held(problem: &Problem) -> usize {
    128 / problem.computed.size().max(4)
}

/// The bytes of the marks, and of the posts or the totals.
fn workspace_layout(problem: &Problem) -> [usize; 2] {
    let (lanes, len, size) = (step_count(&problem.lanes), problem.steps.len, problem.computed.size());
    let tile = THREADS_ALONG * held(problem);
    let entries = match goes_across(problem) {
        true => Some(len.div_ceil(part_len(problem))).filter(|&parts| parts > 1).map_or(0, |parts| parts * lanes),
        false if lanes * len <= tile || tile.is_multiple_of(len) => 0,
        false => (lanes * len).div_ceil(tile) * 32 / 31 + 1,
    };
    let marks = if problem.offsets.is_some() { len.div_ceil(32) } else { 0 };
    [Workspace::bytes_for(marks, 4), Workspace::bytes_for(entries, 2 * size.max(4))]
}

pub(crate) fn workspace_bytes(problem: &Problem) -> Result<usize> {
    Ok(workspace_layout(problem).iter().sum())
}

/// `axes` are the lanes and then the steps, merged.
pub(super) fn along(
    problem: &Problem,
    axes: &[Axis<2>],
    [(x, stored), (out, result)]: [(usize, DType); 2],
) -> Instance {
    let run = if axes.len() == 1 {
        (ACCESS_BYTES / stored.size().max(result.size()).max(problem.computed.size())).min(8)
    } else {
        1
    };
    let aligned = matches!(axes, [Axis { strides: [1, 1], .. }])
        && runs_align(x, stored, run, [])
        && runs_align(out, result, run, []);
    instance!(
        "ruprim/scan_along.cu",
        "scan_along",
        FOLD = problem.fold,
        STORED = stored,
        COMPUTED = problem.computed,
        OUT = result,
        EXCLUSIVE = problem.exclusive,
        LANES = step_count(&problem.lanes) > 1,
        MARKS = problem.offsets.is_some(),
        RUN = run,
        TURNS = held(problem) / run,
        ALIGNED = aligned,
        RANK = axes.len(),
        INDEX = index_type(step_count(axes)),
    )
}

pub(super) fn across(problem: &Problem, [stored, result]: [DType; 2], totals: bool) -> Instance {
    instance!(
        "ruprim/scan_across.cu",
        "scan_across",
        FOLD = problem.fold,
        STORED = stored,
        COMPUTED = problem.computed,
        OUT = result,
        EXCLUSIVE = problem.exclusive,
        MARKS = problem.offsets.is_some(),
        TOTALS = totals,
        RANK = problem.lanes.len(),
        INDEX = index_type(step_count(&problem.lanes)),
    )
}

/// `out` is contiguous and is not empty, and the workspace is as large as [`workspace_bytes`] asks.
pub(crate) fn run(problem: &Problem, x: &Tensor, out: &Tensor, workspace: &Workspace) -> Result<()> {
    let stream = stream_for([x].into_iter().chain(&problem.offsets), out, workspace.rest())?;
    let ([marks_bytes, entries_bytes], marks, len) =
        (workspace_layout(problem), workspace.address(), problem.steps.len);
    let entries = if entries_bytes > 0 { marks + marks_bytes } else { 0 };
    // The lanes are reversed too, so that they may still merge with the steps.
    let mut places = [x, out].map(|tensor| (tensor.address(), tensor.dtype()));
    let mut loops: Axes<2> = problem.lanes.iter().copied().chain([problem.steps]).collect();
    for axis in loops.iter_mut().filter(|_| problem.reverse) {
        for ((address, dtype), stride) in places.iter_mut().zip(&mut axis.strides) {
            *address = address.wrapping_add_signed((axis.len as isize - 1) * *stride * dtype.size() as isize);
            *stride *= -1;
        }
    }
    let (addresses, lanes) = ([places[0].0, places[1].0, entries, marks], step_count(&problem.lanes));
    let zeroed = marks_bytes + if goes_across(problem) { 0 } else { entries_bytes };
    // SAFETY: the arguments are each kernel's, whose loops stay in the tensors and in the workspace as it is laid out.
    unsafe {
        if zeroed > 0 {
            stream.zero(marks, zeroed)?;
        }
        problem
            .offsets
            .iter()
            .try_for_each(|offsets| segment::mark_heads(stream, offsets, len, marks, problem.reverse))?;
        if goes_across(problem) {
            let (strides, part_len) = (loops.pop().map_or([0; 2], |steps| steps.strides), part_len(problem));
            let (arguments, loops) =
                (Across { addresses, len, part_len, strides, lanes: Divisor::new(lanes) }, nest(loops));
            let grid = [(lanes * len.div_ceil(part_len)).div_ceil(THREADS_ACROSS), THREADS_ACROSS];
            let mut launches = [true, false].into_iter().skip(usize::from(entries == 0));
            return launches.try_for_each(|totals| {
                across(problem, [x.dtype(), out.dtype()], totals).launch(
                    stream,
                    grid,
                    0,
                    arguments![arguments, loops[..]],
                )
            });
        }
        let mut axes = Axes::new();
        loops.into_iter().for_each(|axis| axis.nest_in(&mut axes));
        axes.extend(axes.is_empty().then_some(Axis::UNIT));
        let grid = [(lanes * len).div_ceil(THREADS_ALONG * held(problem)), THREADS_ALONG];
        let arguments = Along { addresses, count: lanes * len, len: Divisor::new(len) };
        along(problem, &axes, places).launch(stream, grid, 0, arguments![arguments, nest(axes)[..]])
    }
}
