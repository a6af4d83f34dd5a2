//! Reductions, in rounds of `reduce.cu`. Each round but the last leaves a state for each part of each result.

use std::iter::successors;

use ruda_core::{Axes, Axis, DType, Result, step_count};
use ruda_tensor::{
    Tensor,
    cuda::{ACCESS_BYTES, Divisor, index_type, nest, runs_align},
};

use super::{
    instance::{Instance, arguments, instance},
    stream_for,
};
use crate::{
    elementwise::real_part,
    job::Workspace,
    reduce::{Fold, Pass, distance},
};

/// `kThreads` in `reduce.cu`.
const THREADS: usize = 256;
/// The steps that a thread takes: the most, which bounds the error, and fewer if that leaves too few blocks.
const MOST_TURNS: usize = 64;
const FEW_TURNS: usize = 16;
const ENOUGH_BLOCKS: usize = 2048;

/// `Problem` in `reduce.cu`.
#[repr(C)]
struct Arguments {
    addresses: [usize; 2],
    steps: [usize; 3],
    run_len: usize,
    run_strides: [isize; 2],
    state_strides: [usize; 2],
    tiles: Divisor,
    divisor: f64,
    root: u32,
    sharers: u32,
}

pub(super) struct Round<'a> {
    pass: &'a Pass,
    from_states: bool,
    along: bool,
    /// The loop that runs lie along, and their length.
    inner: Axis<2>,
    run: usize,
    /// These count runs.
    kept: Axes<3>,
    reduced: Axes<3>,
    sharers: usize,
    part_steps: usize,
}

fn state_bytes(pass: &Pass) -> usize {
    match pass.fold {
        Fold::ArgMin | Fold::ArgMax => 2 * pass.computed.size().max(8),
        Fold::Count => 8,
        Fold::Squares => 4 * real_part(pass.computed).size(),
        _ => pass.computed.size(),
    }
}

impl<'a> Round<'a> {
    fn new(pass: &'a Pass, kept: &[Axis<2>], reduced: &[Axis<2>], from_states: bool) -> Self {
        let [last_kept, last_reduced] = [kept, reduced].map(|axes| axes[axes.len() - 1]);
        let along = distance(last_reduced) <= distance(last_kept);
        let inner = if along { last_reduced } else { last_kept };
        // The length of a run orders the sums, so it does not depend on the operand's address.
        let longest = (ACCESS_BYTES / pass.stored.size()).min(if along { ACCESS_BYTES } else { 4 });
        let run = match inner.len {
            _ if from_states || inner.strides[0] != 1 => 1,
            len if len >= 4 * longest => longest,
            len => 1 << (longest | len).trailing_zeros(),
        };
        let in_runs = |axes: &[Axis<2>], run| {
            let mut counted: Axes<3> =
                axes.iter().map(|&Axis { len, strides: [a, b] }| Axis { len, strides: [a, b, 0] }).collect();
            let last = counted.last_mut().expect("a nest has a loop");
            last.strides[2] = 1;
            *last = last.in_pieces(run);
            counted
        };
        let (kept, reduced) =
            if along { (in_runs(kept, 1), in_runs(reduced, run)) } else { (in_runs(kept, run), in_runs(reduced, 1)) };
        let (results, steps) = (step_count(&kept), step_count(&reduced));
        let sharers = match along {
            // Sharing within a warp needs no barrier.
            true if steps <= 32 * FEW_TURNS && results >= 4 * ENOUGH_BLOCKS => {
                steps.div_ceil(4).next_power_of_two().min(32)
            }
            true => steps.div_ceil(4).next_power_of_two().min(THREADS),
            // The results alone fill the GPU.
            false if steps <= MOST_TURNS && results >= ENOUGH_BLOCKS * THREADS / 8 => 1,
            false => steps.div_ceil(8).next_power_of_two().min(THREADS / results.next_power_of_two().min(32)),
        };
        let mut round =
            Self { pass, from_states, along, inner, run, kept, reduced, sharers, part_steps: sharers * MOST_TURNS };
        if round.parts() > 1 && round.tiles() * round.parts() < ENOUGH_BLOCKS {
            round.part_steps = sharers * FEW_TURNS;
        }
        round
    }

    pub(super) fn all(pass: &'a Pass) -> impl Iterator<Item = Self> {
        successors(Some(Self::new(pass, &pass.kept, &pass.reduced, false)), |round| {
            let [result, part] = round.state_strides().map(|stride| stride as isize);
            let kept = Axis { len: step_count(&pass.kept), strides: [result, 1] };
            (round.parts() > 1)
                .then(|| Self::new(pass, &[kept], &[Axis { len: round.parts(), strides: [part, 0] }], true))
        })
    }

    fn tiles(&self) -> usize {
        step_count(&self.kept).div_ceil(THREADS / self.sharers)
    }

    fn parts(&self) -> usize {
        step_count(&self.reduced).div_ceil(self.part_steps)
    }

    /// Between the states of two results, and of two parts.
    fn state_strides(&self) -> [usize; 2] {
        if self.along { [self.parts(), 1] } else { [1, step_count(&self.pass.kept)] }
    }

    fn workspace_bytes(&self) -> usize {
        if self.parts() == 1 {
            0
        } else {
            Workspace::bytes_for(self.parts() * step_count(&self.pass.kept), state_bytes(self.pass))
        }
    }

    pub(super) fn instance(&self, source: usize, out: DType) -> Instance {
        let (pass, to_states) = (self.pass, self.parts() > 1);
        let strides = self.kept.iter().chain(&self.reduced).filter(|axis| axis.len > 1).map(|axis| axis.strides[0]);
        instance!(
            "ruprim/reduce.cu",
            "reduce",
            FOLD = pass.fold,
            STORED = if self.from_states { pass.computed } else { pass.stored },
            COMPUTED = pass.computed,
            OUT = if to_states { pass.computed } else { out },
            IS_MAPPED = pass.unary.is_some() && !self.from_states,
            MAPPING = pass.unary.map_or(crate::Function::Positive, |kernel| kernel.function).device_name(),
            FROM_STATES = self.from_states,
            TO_STATES = to_states,
            ALONG = self.along,
            RUN = self.run,
            ALIGNED = self.run > 1 && runs_align(source, pass.stored, self.run, strides),
            KEPT_RANK = self.kept.len(),
            REDUCED_RANK = self.reduced.len(),
            INDEX = index_type(step_count(&self.kept).max(step_count(&self.reduced))),
        )
    }
}

pub(crate) fn workspace_bytes(pass: &Pass) -> Result<usize> {
    Ok(Round::all(pass).map(|round| round.workspace_bytes()).sum())
}

/// `out` is contiguous, and the workspace is as large as [`workspace_bytes`] asks.
pub(crate) fn run(pass: &Pass, x: &Tensor, out: &Tensor, workspace: Workspace) -> Result<()> {
    let stream = stream_for([x], out, workspace.rest())?;
    let (mut source, mut free) = (x.address(), workspace.address());
    for round in Round::all(pass) {
        let target = if round.parts() > 1 { free } else { out.address() };
        let arguments = Arguments {
            addresses: [source, target],
            steps: [step_count(&round.kept), step_count(&round.reduced), round.part_steps],
            run_len: round.inner.len,
            run_strides: round.inner.strides,
            state_strides: round.state_strides(),
            tiles: Divisor::new(round.tiles()),
            divisor: pass.divisor.unwrap_or(-1.0),
            root: pass.root.into(),
            sharers: round.sharers as u32,
        };
        let [kept, reduced] = [&round.kept, &round.reduced].map(|axes| nest(axes.iter().copied()));
        let grid = [round.tiles() * round.parts(), THREADS];
        // SAFETY: the arguments are the kernel's, and its loops stay in the tensors and in the round's own states.
        unsafe {
            round.instance(source, out.dtype()).launch(stream, grid, 0, arguments![arguments, kept[..], reduced[..]])?
        };
        (source, free) = (target, free + round.workspace_bytes());
    }
    Ok(())
}
