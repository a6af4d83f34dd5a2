//! A network's plans, one for each shape of its inputs, and what they share.

use std::{
    cell::RefCell,
    process,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use parking_lot::ReentrantMutex;
use ruda_core::{DType, Device, Layout, Result, ensure};
use ruda_tensor::{Stream, Tensor};

use crate::{
    Graph, Rewrite, Spec, Value,
    plan::{Memory, Plan, Weights},
    rewrite,
};

/// The least recently used of so many plans makes way for a new one.
const MOST_PLANS: usize = 64;

/// How a network is planned.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Those that are left out, to test them against.
    pub skipped: Vec<Rewrite>,
    /// Float32 products, convolutions, pools and attention take and give this instead.
    pub precision: Option<DType>,
    /// Asked now and then between the steps of a long run, which gives up if the answer is true.
    pub is_interrupted: Option<fn() -> bool>,
}

/// A result that is wanted, and its axes from the farthest apart in memory to the nearest.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the summary names them")]
pub struct Output {
    pub value: Value,
    pub order: Vec<usize>,
}

/// One step of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The model's name for its node, or for one of those that it has taken in.
    pub name: String,
    /// What it does, such as `convolve + bias + relu`.
    pub operation: String,
    /// Of its first result.
    pub shape: Vec<usize>,
    /// Its time on the device. The Ascend model keeps none, and gives NaN.
    pub seconds: f64,
    /// Whether the device left it to the host.
    pub through_host: bool,
}

struct Entry {
    inputs: Vec<(Layout, DType)>,
    key: Vec<u8>,
    plan: Plan,
}

#[derive(Default)]
struct State {
    /// The most recently used is last.
    entries: Vec<Entry>,
    weights: Weights,
    memory: Memory,
}

/// Its runs share their memory, and so take turns.
pub struct Network {
    device: Device,
    options: Options,
    state: ReentrantMutex<RefCell<State>>,
    /// The process whose threads take the lock.
    process: AtomicU32,
    /// Takes the runs whose turn would never come.
    spare: OnceLock<Box<Network>>,
}

impl Network {
    /// One with no plans yet.
    pub fn new(device: Device, options: Options) -> Self {
        Self { device, options, state: Default::default(), process: process::id().into(), spare: OnceLock::new() }
    }

    /// Where it runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Queues a run on the current stream. `trace` builds the graph, unless there is a plan for such inputs and this
    /// key.
    pub fn run(
        &self,
        inputs: &[Tensor],
        key: &[u8],
        trace: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Output>>,
        timings: Option<&mut Vec<Timing>>,
    ) -> Result<Vec<Tensor>> {
        for input in inputs {
            ensure!(
                input.device() == self.device,
                Value,
                "an input is on {}, and the network on {}",
                input.device(),
                self.device
            );
        }
        if self.is_held_for_good() {
            let spare = self.spare.get_or_init(|| Self::new(self.device, self.options.clone()).into());
            return spare.run(inputs, key, trace, timings);
        }
        // Only the results come from the caller's allocator.
        let (stream, state) = (Stream::current(self.device)?.without_allocator(), self.state.lock());
        let State { entries, weights, memory } = &mut *state.borrow_mut();
        let fits = |entry: &Entry| {
            let planned = entry.inputs.iter().map(|(layout, dtype)| (layout, *dtype));
            entry.key == key && planned.eq(inputs.iter().map(|input| (input.layout(), input.dtype())))
        };
        match entries.iter().rposition(fits) {
            Some(position) => entries[position..].rotate_left(1),
            None => {
                let plan = stream.scope(|| self.plan(inputs, trace, weights))?;
                let inputs = inputs.iter().map(|input| (input.layout().clone(), input.dtype())).collect();
                entries.push(Entry { inputs, key: key.into(), plan });
                entries.drain(..entries.len().saturating_sub(MOST_PLANS));
            }
        }
        let plan = &mut entries.last_mut().expect("it has just been put there").plan;
        let outputs = plan.new_outputs(self.device)?;
        plan.run(&stream, [inputs, &outputs], memory, timings, self.options.is_interrupted).map(|()| outputs)
    }

    /// Whether a run is under way on this thread, as in a signal handler, or on one that a fork has left behind.
    fn is_held_for_good(&self) -> bool {
        let id = process::id();
        if self.process.load(Ordering::SeqCst) != id {
            // A thread of this process notes its id before it takes the lock.
            if self.state.is_locked() && self.process.load(Ordering::SeqCst) != id {
                return true;
            }
            self.process.store(id, Ordering::SeqCst);
        }
        self.state.is_owned_by_current_thread()
    }

    fn plan(
        &self,
        inputs: &[Tensor],
        trace: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Output>>,
        weights: &mut Weights,
    ) -> Result<Plan> {
        let mut graph = Graph::default();
        let given = Vec::from_iter(inputs.iter().enumerate().map(|(index, input)| graph.input(index, Spec::of(input))));
        let mut outputs = trace(&mut graph, &given)?;
        let mut results = Vec::from_iter(outputs.iter().map(|output| output.value));
        let graph = rewrite::all(graph, &mut results, self.device, &self.options)?;
        outputs.iter_mut().zip(results).for_each(|(output, value)| output.value = value);
        Plan::new(&graph, inputs, &outputs, self.device, &self.options, weights)
    }
}
