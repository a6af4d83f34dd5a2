//! Streams and events. Work runs as late as it can: only what a wait needs, when that wait comes.

use std::collections::VecDeque;

use ruda_ascend::acl::*;

use crate::{
    collectives::Arrival,
    launch::Launch,
    memory::{Fill, Transfer},
    state::{Outcome, State, answer, functions, require},
};

const MOST_STREAMS: usize = 1022;
const MOST_EVENTS: usize = 1023;
/// A loop that polls an event sees it finish at this try. A glance now and then never does.
const POLLS: u32 = 64;

pub(crate) enum Task {
    Transfer(Transfer),
    Fill(Fill),
    Launch(Launch),
    Arrival(Arrival),
    Record(usize),
    Wait(usize),
}

pub(crate) struct Queue {
    pub(crate) context: usize,
    tasks: VecDeque<Task>,
}

impl Queue {
    pub(crate) fn new(context: usize) -> Self {
        Self { context, tasks: VecDeque::new() }
    }
}

pub(crate) struct Event {
    pub(crate) context: usize,
    /// Where it was recorded.
    queue: Option<usize>,
    is_done: bool,
    waits: usize,
    polls: u32,
}

impl State {
    pub(crate) fn enqueue(&mut self, stream: aclrtStream, task: Task) -> Outcome {
        let queue = self.queue_of(stream)?;
        self.queues.entry(queue).and_modify(|queue| queue.tasks.push_back(task));
        Ok(())
    }

    /// Runs a stream to its end.
    pub(crate) fn drain(&mut self, stream: aclrtStream) -> Outcome {
        self.advance(self.queue_of(stream)?, None);
        self.fault()
    }

    fn queue_of(&self, stream: aclrtStream) -> Outcome<usize> {
        let (context, _) = self.current()?;
        let handle = if stream.is_null() { context } else { stream as usize };
        let is_ours = self.queues.get(&handle).is_some_and(|queue| queue.context == context);
        require!(is_ours, ACL_ERROR_RT_STREAM_CONTEXT, "{stream:?} is not a stream of the current context");
        Ok(handle)
    }

    fn event(&mut self, event: aclrtEvent) -> Outcome<&mut Event> {
        let (context, _) = self.current()?;
        let found = self.events.get_mut(&(event as usize)).filter(|event| event.context == context);
        found.ok_or_else(|| (ACL_ERROR_RT_PARAM_INVALID, format!("{event:?} is not an event of the current context")))
    }

    fn recorded(&mut self, event: aclrtEvent) -> Outcome<usize> {
        self.event(event)?.queue.ok_or((ACL_ERROR_RT_PARAM_INVALID, "the event has not been recorded".to_owned()))
    }

    /// Runs a queue to its end, or until an event is done. A fault is kept, and ends the context's work.
    fn advance(&mut self, queue: usize, until: Option<usize>) {
        // A list, since a long chain of waits would overflow the stack.
        let mut goals = vec![(queue, until)];
        while let Some(&(queue, until)) = goals.last() {
            let is_pending = |event: &usize| self.events.get(event).filter(|event| !event.is_done)?.queue;
            let is_reached = until.is_some_and(|event| is_pending(&event).is_none());
            let next = self.queues.get(&queue).and_then(|queue| queue.tasks.front()).filter(|_| !is_reached);
            match next {
                None => drop(goals.pop()),
                Some(Task::Wait(event)) if is_pending(event).is_some() => {
                    goals.extend(is_pending(event).zip(Some(Some(*event))))
                }
                Some(_) => self.run_next(queue),
            }
        }
    }

    fn run_next(&mut self, queue: usize) {
        let Some(Queue { context, tasks }) = self.queues.get_mut(&queue) else { return };
        let (Some(task), Some(context)) = (tasks.pop_front(), self.contexts.get_mut(context)) else { return };
        let (code, outcome) = match task {
            Task::Record(event) => return self.events.get_mut(&event).map_or((), |event| event.is_done = true),
            Task::Wait(event) => return self.events.get_mut(&event).map_or((), |event| event.waits -= 1),
            _ if context.fault.is_some() => return,
            Task::Transfer(transfer) => (ACL_ERROR_RT_SYS_DMA, transfer.run(&mut self.memory)),
            Task::Fill(fill) => (ACL_ERROR_RT_SYS_DMA, fill.run(&mut self.memory)),
            Task::Arrival(arrival) => (ACL_ERROR_RT_SYS_DMA, arrival.run(&mut self.memory)),
            Task::Launch(launch) => (ACL_ERROR_RT_AICORE_EXCEPTION, launch.run(&mut self.memory)),
        };
        context.fault = outcome.err().map(|(_, message)| (code, message));
    }

    fn fault(&self) -> Outcome {
        self.contexts[&self.current()?.0].fault.clone().map_or(Ok(()), Err)
    }

    fn count_on_device(&self, contexts: impl Iterator<Item = usize>) -> Outcome<usize> {
        let (_, device) = self.current()?;
        Ok(contexts.filter(|context| self.contexts[context].device == device).count())
    }
}

functions! {
    fn aclrtCreateStream[state](stream: *mut aclrtStream) {
        let count = state.count_on_device(state.queues.values().map(|queue| queue.context))?;
        require!(count <= MOST_STREAMS, ACL_ERROR_RT_NO_STREAM_RESOURCE, "the device has no more streams");
        let (handle, queue) = (state.new_handle(), Queue::new(state.current()?.0));
        state.queues.insert(handle, queue);
        // SAFETY: by the contract.
        unsafe { answer(stream, handle as _) }
    }

    fn aclrtDestroyStream[state](stream: aclrtStream) {
        let queue = state.queue_of(stream)?;
        let is_spent = !stream.is_null() && state.queues[&queue].tasks.is_empty();
        require!(is_spent, ACL_ERROR_RT_PARAM_INVALID, "a stream must be synchronised before it is destroyed");
        state.queues.remove(&queue);
        Ok(())
    }

    fn aclrtSynchronizeStream[state](stream: aclrtStream) {
        state.drain(stream)
    }

    // Of the current context alone.
    fn aclrtSynchronizeDevice[state]() {
        let (context, _) = state.current()?;
        let own = state.queues.iter().filter(|entry| entry.1.context == context);
        let queues: Vec<_> = own.map(|entry| *entry.0).collect();
        queues.into_iter().for_each(|queue| state.advance(queue, None));
        state.fault()
    }

    fn aclrtCreateEvent[state](event: *mut aclrtEvent) {
        let (handle, (context, _)) = (state.new_handle(), state.current()?);
        state.events.insert(handle, Event { context, queue: None, is_done: false, waits: 0, polls: 0 });
        // SAFETY: by the contract.
        unsafe { answer(event, handle as _) }
    }

    fn aclrtDestroyEvent[state](event: aclrtEvent) {
        let Event { queue, is_done, waits, .. } = *state.event(event)?;
        let is_spent = (is_done || queue.is_none()) && waits == 0;
        require!(is_spent, ACL_ERROR_RT_PARAM_INVALID, "a stream still needs the event");
        state.events.remove(&(event as usize));
        Ok(())
    }

    fn aclrtRecordEvent[state](event: aclrtEvent, stream: aclrtStream) {
        let queue = state.queue_of(stream)?;
        let recorded = state.events.values().filter(|event| event.queue.is_some());
        let count = state.count_on_device(recorded.map(|event| event.context))?;
        require!(count < MOST_EVENTS, ACL_ERROR_RT_NO_EVENT_RESOURCE, "after {count} events, a board would block");
        let recorded = &mut state.event(event)?.queue;
        require!(recorded.is_none(), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "a 310 may not record an event again");
        *recorded = Some(queue);
        state.enqueue(stream, Task::Record(event as usize))
    }

    fn aclrtStreamWaitEvent[state](stream: aclrtStream, event: aclrtEvent) {
        state.recorded(event)?;
        state.enqueue(stream, Task::Wait(event as usize))?;
        state.event(event).map(|event| event.waits += 1)
    }

    fn aclrtSynchronizeEvent[state](event: aclrtEvent) {
        let queue = state.recorded(event)?;
        state.advance(queue, Some(event as usize));
        state.fault()
    }

    fn aclrtQueryEventStatus[state](event: aclrtEvent, status: *mut aclrtEventRecordedStatus) {
        let queue = state.recorded(event)?;
        state.event(event)?.polls += 1;
        if state.event(event)?.polls >= POLLS {
            state.event(event)?.polls = 0;
            state.advance(queue, Some(event as usize));
        }
        let known = match state.event(event)?.is_done {
            true => ACL_EVENT_RECORDED_STATUS_COMPLETE,
            false => ACL_EVENT_RECORDED_STATUS_NOT_READY,
        };
        // SAFETY: by the contract.
        unsafe { answer(status, known) }
    }

    fn aclrtEventElapsedTime[state](_milliseconds: *mut f32, start: aclrtEvent, end: aclrtEvent) {
        let are_done = state.event(start)?.is_done && state.event(end)?.is_done;
        let are_timed = are_done && state.recorded(start)? == state.recorded(end)?;
        require!(are_timed, ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID, "the events must be done, and of one stream");
        Err((ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "the model keeps no time".to_owned()))
    }
}
