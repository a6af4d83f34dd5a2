//! A graph as a list of steps, whose operands all have their places.

mod lower;
#[cfg(feature = "cuda")]
mod replay;
mod step;
mod weights;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ruda_core::{DType, Device, Error, ErrorKind, Layout, Result, ensure};
use ruda_tensor::{Stream, Tensor, device_info, reusing_workspace, trips_through_host, try_workspace};
use step::Step;
use weights::Weight;
pub(crate) use weights::Weights;

use crate::Timing;

/// How often a run asks whether it has been interrupted.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Plan {
    steps: Vec<Step>,
    outputs: Vec<(Layout, DType)>,
    /// Where each piece of the arena starts.
    offsets: Vec<usize>,
    arena_bytes: usize,
    #[cfg(feature = "cuda")]
    replay: replay::Replay,
}

/// What a network's runs work in. It grows to what the largest has needed.
#[derive(Default)]
pub(crate) struct Memory {
    /// The values between the steps.
    arena: Option<Tensor>,
    /// What the libraries need within a step.
    workspace: Option<Tensor>,
}

#[derive(Clone)]
enum Home {
    /// The inputs and the outputs.
    Caller(usize, usize),
    Arena(usize),
    Weight(Arc<Weight>),
}

/// Where a value's elements are.
#[derive(Clone)]
struct Slot {
    home: Home,
    offset: isize,
    layout: Layout,
    dtype: DType,
}

/// Puts a node's name on its error.
pub(crate) fn blamed(error: Error, name: &str) -> Error {
    let is_its_own = !name.is_empty() && error.kind() != ErrorKind::Interrupted && !error.reason().starts_with("in ");
    if is_its_own { Error::new(error.kind(), format!("in node {name:?}, {error}")) } else { error }
}

/// A new tensor with a layout whose strides are not negative, and leave no gaps.
fn dense(layout: &Layout, dtype: DType, device: Device) -> Result<Tensor> {
    let mut lens = Vec::from_iter(layout.axes());
    if !layout.is_contiguous() {
        lens.sort_by_key(|axis| std::cmp::Reverse(axis.1));
    }
    let stored = Tensor::empty(&Vec::from_iter(lens.iter().map(|axis| axis.0)), dtype, device)?;
    // SAFETY: the layout spans as many elements as it has.
    Ok(unsafe { stored.reinterpret(dtype, layout.clone(), 0) })
}

fn grow(memory: &mut Option<Tensor>, bytes: usize, device: Device) -> Result<()> {
    if memory.as_ref().is_none_or(|memory| memory.size() < bytes) {
        *memory = None;
        *memory = Some(Tensor::empty(&[bytes], DType::U8, device)?);
    }
    Ok(())
}

impl Plan {
    pub(crate) fn new_outputs(&self, device: Device) -> Result<Vec<Tensor>> {
        self.outputs.iter().map(|(layout, dtype)| dense(layout, *dtype, device)).collect()
    }

    /// `arrays` are inputs like those that it was planned for, and its new outputs.
    pub(crate) fn run(
        &mut self,
        stream: &Stream,
        arrays: [&[Tensor]; 2],
        memory: &mut Memory,
        timings: Option<&mut Vec<Timing>>,
        is_interrupted: Option<fn() -> bool>,
    ) -> Result<()> {
        stream.scope(|| grow(&mut memory.arena, self.arena_bytes, stream.device()))?;
        #[cfg(feature = "cuda")]
        if matches!(stream.device(), Device::Cuda(_))
            && timings.is_none()
            && stream.scope(|| self.replayed(stream, arrays, memory))?
        {
            return Ok(());
        }
        let needed = self.run_steps(stream, arrays, memory, timings, is_interrupted)?;
        stream.scope(|| grow(&mut memory.workspace, needed, stream.device()))?;
        #[cfg(feature = "cuda")]
        self.replay.note_run();
        Ok(())
    }

    /// Returns the workspace that would have been enough.
    fn run_steps(
        &self,
        stream: &Stream,
        arrays: [&[Tensor]; 2],
        memory: &Memory,
        timings: Option<&mut Vec<Timing>>,
        is_interrupted: Option<fn() -> bool>,
    ) -> Result<usize> {
        let arena = memory.arena.as_ref().expect("it has been grown");
        let bind = |slot: &Slot| {
            let (whole, offset) = match &slot.home {
                &Home::Caller(side, index) => (&arrays[side][index], slot.offset),
                &Home::Arena(piece) => (arena, self.offsets[piece] as isize + slot.offset * slot.dtype.size() as isize),
                Home::Weight(weight) => (&weight.tensor, slot.offset),
            };
            // SAFETY: the slot was planned within its home, and a piece is aligned for any dtype.
            unsafe { whole.reinterpret(slot.dtype, slot.layout.clone(), offset) }
        };
        let mut marks = Vec::new();
        let mut mark = || match timings {
            Some(_) => stream.record().map(|event| marks.push((event, trips_through_host()))),
            None => Ok(()),
        };
        mark()?;
        let (mut steps, mut needed) = (self.steps.iter(), 0);
        loop {
            let start = Instant::now();
            let for_a_while = || {
                while start.elapsed() < CHECK_INTERVAL
                    && let Some(step) = steps.next()
                {
                    reusing_workspace(|| step.run(bind)).map_err(|error| blamed(error, &step.name))?;
                    mark()?;
                }
                Ok(())
            };
            needed =
                stream.scope(|| try_workspace(stream.device(), memory.workspace.as_ref(), for_a_while))?.max(needed);
            if steps.len() == 0 {
                break;
            }
            // The check may run a signal handler, whose tensors must not come from the workspace.
            ensure!(!is_interrupted.is_some_and(|check| check()), Interrupted, "the run was interrupted");
        }
        if let Some(timings) = timings {
            stream.synchronize()?;
            let keeps_time = !device_info(stream.device())?.is_model;
            for (step, ends) in self.steps.iter().zip(marks.windows(2)) {
                let seconds = if keeps_time { ends[0].0.milliseconds_until(&ends[1].0)? / 1e3 } else { f64::NAN };
                timings.push(step.timing(seconds, ends[0].1 != ends[1].1));
            }
        }
        Ok(needed)
    }
}
