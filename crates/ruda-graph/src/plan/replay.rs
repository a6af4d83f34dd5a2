//! A plan's steps as a CUDA graph.
//!
//! A graph has its addresses built in. Arrays that stay put, as weights do, are read where they lie. One that keeps
//! moving is copied to or from a stand-in.

use std::ops::Range;

use ruda_core::{DType, ErrorKind, Result, ensure};
use ruda_tensor::{Stream, Tensor};

use super::{Home, Memory, Plan, step::Argument};

/// The graph is recorded again for so many moves of an array, which then gets a stand-in.
const MOST_MOVES: usize = 1;
/// With more to copy, launching the steps one by one is quicker.
const MOST_STAND_INS: usize = 24;
const MOST_COPIED_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 256;

#[derive(Default)]
pub(super) struct Replay {
    is_allowed: bool,
    /// Then the kernels are loaded, and the workspace is large enough.
    has_run: bool,
    graph: Option<ruda_cuda::Graph>,
    /// Of the arena and the workspace.
    addresses: [usize; 2],
    /// For each input, and then each output.
    arrays: Vec<Seen>,
}

#[derive(Default)]
struct Seen {
    address: usize,
    moves: usize,
    stand_in: Option<Tensor>,
}

/// From its first element.
fn byte_span(x: &Tensor) -> Range<isize> {
    let (span, size) = (x.layout().span(), x.dtype().size() as isize);
    span.start * size..span.end * size
}

fn stand_in(x: &Tensor) -> Result<Tensor> {
    let span = byte_span(x);
    let before = span.start.unsigned_abs().next_multiple_of(ALIGNMENT);
    let bytes = Tensor::empty(&[before + span.end as usize], DType::U8, x.device())?;
    // SAFETY: the bytes cover the layout's span, from an aligned first element.
    Ok(unsafe { bytes.reinterpret(x.dtype(), x.layout().clone(), before as isize) })
}

/// The two have one layout.
fn copy(target: &Tensor, source: &Tensor) -> Result<()> {
    let (span, stream) = (byte_span(source), Stream::prepared([source], &[target])?);
    let [to, from] = [target, source].map(|x| x.address().wrapping_add_signed(span.start));
    // SAFETY: both spans are within live memory, whose use is announced.
    unsafe { stream.cuda()?.copy(to, from, span.len()) }
}

impl Replay {
    pub(super) fn new(is_allowed: bool) -> Self {
        Self { is_allowed, ..Self::default() }
    }

    pub(super) fn note_run(&mut self) {
        self.has_run = true;
    }

    /// Drops the graph if anything that it touches has moved.
    fn follow<'a>(&mut self, arrays: impl Iterator<Item = &'a Tensor>, memory: &Memory) -> Result<()> {
        let addresses = [&memory.arena, &memory.workspace].map(|bytes| bytes.as_ref().map_or(0, Tensor::address));
        let (mut has_moved, mut count, mut bytes) =
            (std::mem::replace(&mut self.addresses, addresses) != addresses, 0, 0);
        for (index, array) in arrays.enumerate() {
            if index == self.arrays.len() {
                self.arrays.push(Seen { address: array.address(), ..Seen::default() });
            }
            let seen = &mut self.arrays[index];
            if seen.stand_in.is_none() && seen.address != array.address() && array.size() > 0 {
                (seen.address, seen.moves, has_moved) = (array.address(), seen.moves + 1, true);
            }
            if seen.moves > MOST_MOVES {
                (count, bytes) = (count + 1, bytes + byte_span(array).len());
                if count > MOST_STAND_INS || bytes > MOST_COPIED_BYTES {
                    *self = Self::new(false);
                    return Ok(());
                }
                if seen.stand_in.is_none() {
                    self.graph = None;
                    seen.stand_in = Some(stand_in(array)?);
                }
            }
        }
        self.graph.take_if(|_| has_moved);
        Ok(())
    }
}

impl Plan {
    /// Whether the run has been queued.
    pub(super) fn replayed(
        &mut self,
        stream: &Stream,
        [inputs, outputs]: [&[Tensor]; 2],
        memory: &Memory,
    ) -> Result<bool> {
        if self.replay.is_allowed && self.replay.has_run && self.steps.len() > 1 {
            self.replay.follow(inputs.iter().chain(outputs), memory)?;
        }
        if self.replay.arrays.is_empty() {
            return Ok(false);
        }
        let given = || self.replay.arrays.iter().zip(inputs.iter().chain(outputs));
        let used = Vec::from_iter(given().map(|(seen, array)| seen.stand_in.as_ref().unwrap_or(array).clone()));
        let (read, written) = used.split_at(inputs.len());
        if self.replay.graph.is_none() {
            let work = || {
                // What did not fit has been freed again, and a graph would still use it.
                let needed = self.run_steps(stream, [read, written], memory, None, None)?;
                ensure!(
                    memory.workspace.as_ref().is_some_and(|bytes| bytes.size() >= needed),
                    Memory,
                    "the workspace has to grow"
                );
                Ok(())
            };
            match ruda_cuda::Graph::record(stream.cuda()?.gpu(), work) {
                Err(error) if error.kind() == ErrorKind::Unsupported => self.replay = Replay::new(false),
                Err(error) if error.kind() == ErrorKind::Memory => {}
                recorded => self.replay.graph = Some(recorded?),
            }
        }
        let Some(graph) = &self.replay.graph else { return Ok(false) };
        let moved = |(used, given): &(&Tensor, &Tensor)| used.address() != given.address();
        read.iter().zip(inputs).filter(moved).try_for_each(|(used, given)| copy(used, given))?;
        let slots = self.steps.iter().flat_map(|step| &step.inputs).filter_map(Argument::slot);
        let weights =
            slots.filter_map(|slot| if let Home::Weight(weight) = &slot.home { Some(&weight.tensor) } else { None });
        let targets = Vec::from_iter(written.iter().chain(&memory.arena).chain(&memory.workspace));
        Stream::prepared(read.iter().chain(weights), &targets)?;
        // SAFETY: all that the graph touches is where it was, and its use is announced.
        unsafe { graph.launch(stream.cuda()?)? };
        written.iter().zip(outputs).filter(moved).try_for_each(|(used, given)| copy(given, used)).map(|()| true)
    }
}
