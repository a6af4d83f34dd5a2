//! The thread pool.
//!
//! The caller works too, and never waits for a worker that has not started: a job is open until its
//! tasks are all claimed, and only workers that joined while it was open are waited for.

use std::{
    cell::Cell,
    env, hint,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use ruda_core::{Result, ensure, error};

use crate::process::PerProcess;

const MAX_THREADS: usize = 1024;

/// Bridges the gap between calls in a loop; waking a sleeping thread costs tens of microseconds.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// Zero until [`set_num_threads`] is called.
static CHOSEN_THREADS: AtomicUsize = AtomicUsize::new(0);
static POOL: PerProcess<Pool> = PerProcess::new();

thread_local! {
    /// One more than a worker's rank, and zero on any other thread.
    static SEAT: Cell<usize> = const { Cell::new(0) };
}

/// How many threads a call may use: [`set_num_threads`], else `RUDA_NUM_THREADS`, else what the
/// affinity mask and the cgroup quota allow.
#[inline]
pub fn num_threads() -> Result<usize> {
    static DEFAULT: OnceLock<Result<usize>> = OnceLock::new();
    match CHOSEN_THREADS.load(Ordering::Relaxed) {
        0 => DEFAULT.get_or_init(default_threads).clone(),
        chosen => Ok(chosen),
    }
}

fn default_threads() -> Result<usize> {
    match env::var("RUDA_NUM_THREADS").unwrap_or_default().trim() {
        "" => Ok(thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)),
        text => {
            text.parse().ok().filter(|count| (1..=MAX_THREADS).contains(count)).ok_or_else(|| {
                error!(Value, "RUDA_NUM_THREADS is {text:?}; it must be a number from 1 to {MAX_THREADS}")
            })
        }
    }
}

/// Like [`num_threads`], but one while the pool is busy, as it is within a task.
#[inline]
pub fn free_threads() -> Result<usize> {
    num_threads().map(|count| if count > 1 && POOL.get().workers.is_locked() { 1 } else { count })
}

/// Sets how many threads a call may use, for the whole process. Results do not depend on it.
pub fn set_num_threads(count: usize) -> Result<()> {
    ensure!((1..=MAX_THREADS).contains(&count), Value, "the thread count must be from 1 to {MAX_THREADS}");
    CHOSEN_THREADS.store(count, Ordering::Relaxed);
    Ok(())
}

/// Runs `task(0)` to `task(tasks - 1)` on up to `threads` threads, which start them in that order.
///
/// A call made while the pool is busy, from another thread or from a task, runs on its own thread.
#[inline]
pub fn parallel_for(threads: usize, tasks: usize, task: impl Fn(usize) + Sync) {
    match threads.min(tasks) {
        0 | 1 => (0..tasks).for_each(task),
        threads => POOL.get().run(threads - 1, tasks, &task),
    }
}

/// Runs tasks that can fail on every thread, and returns the failure of the lowest.
///
/// Each thread starts on its own run of tasks, and then helps the others. So its reads are long streams, and a later
/// call on the same data finds them in the same core's cache.
#[inline]
pub fn try_parallel_for(tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    if tasks == 1 { task(0) } else { share_in_runs(tasks, &task) }
}

/// Shares `0..count` out likewise, in ranges of `fewest` or more, which should be a few microseconds' work.
///
/// The ranges follow the thread count, so they must change no result.
#[inline]
pub fn try_parallel_ranges(
    count: usize,
    fewest: usize,
    task: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    match count / fewest.max(1) {
        _ if count == 0 => Ok(()),
        0 | 1 => task(0..count),
        most => share_in_ranges(count, most, &task),
    }
}

fn share_in_ranges(count: usize, most: usize, task: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
    // Starting a range costs something, so they are short only while the threads would otherwise be idle.
    let threads = free_threads()?.min(most);
    let tasks = if threads == 1 { 1 } else { most.min((most / 8).max(2 * threads)) / threads * threads };
    let start = |index: usize| index * (count / tasks) + index.min(count % tasks);
    try_parallel_for(tasks, |index| task(start(index)..start(index + 1)))
}

fn share_in_runs(tasks: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    #[repr(align(64))]
    struct Next(AtomicUsize);

    let (threads, first_failure) = (num_threads()?.min(tasks), Mutex::new((usize::MAX, Ok(()))));
    let start = |run: usize| run * tasks / threads;
    let runs: Vec<_> = (0..threads).map(|run| Next(start(run).into())).collect();
    parallel_for(threads, threads, |_| {
        for run in (0..threads).map(|turn| (SEAT.get() + turn) % threads) {
            let claim = || Some(runs[run].0.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < start(run + 1));
            for (index, error) in std::iter::from_fn(claim).filter_map(|index| Some((index, task(index).err()?))) {
                let mut first = first_failure.lock();
                if index < first.0 {
                    *first = (index, Err(error));
                }
            }
        }
    });
    first_failure.into_inner().1
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    next: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn work(&self) {
        let claim = || Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < self.tasks);
        if panic::catch_unwind(AssertUnwindSafe(|| std::iter::from_fn(claim).for_each(self.task))).is_err() {
            self.panicked.store(true, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
struct Pool {
    /// Locked by the one caller whose job is running.
    workers: Mutex<Vec<Thread>>,
    job: AtomicPtr<Job<'static>>,
    /// From the top: the job's serial number, the workers it wants (0 once closed), the workers in it.
    state: AtomicU64,
}

const WANTED_SHIFT: u32 = 16;
const SERIAL_SHIFT: u32 = 32;
const FIELD_MASK: u64 = 0xffff;

impl Pool {
    fn run(&'static self, helpers: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let Some(mut workers) = self.workers.try_lock() else { return (0..tasks).for_each(task) };
        for rank in workers.len()..helpers {
            // With fewer workers than wanted the job is slower, and still right.
            let builder = thread::Builder::new().name(format!("ruda-{rank}"));
            let Ok(worker) = builder.spawn(move || self.serve(rank as u64)) else { break };
            workers.push(worker.thread().clone());
        }

        let job = Job { task, tasks, next: AtomicUsize::new(0), panicked: AtomicBool::new(false) };
        self.job.store(ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
        let serial = (self.state.load(Ordering::Relaxed) >> SERIAL_SHIFT) + 1;
        self.state.store(serial << SERIAL_SHIFT | (helpers as u64) << WANTED_SHIFT, Ordering::Release);
        workers.iter().take(helpers).for_each(Thread::unpark);

        job.work();

        self.state.fetch_and(!(FIELD_MASK << WANTED_SHIFT), Ordering::AcqRel);
        while !spin_until(|| self.state.load(Ordering::Acquire) & FIELD_MASK == 0) {}
        assert!(!job.panicked.load(Ordering::Relaxed), "a parallel task panicked");
    }

    fn serve(&self, rank: u64) {
        SEAT.set(rank as usize + 1);
        let mut served = 0;
        loop {
            let join = |state: u64| {
                let wanted = state >> SERIAL_SHIFT != served && rank < (state >> WANTED_SHIFT) & FIELD_MASK;
                wanted.then_some(state + 1)
            };
            let mut joined = Err(0);
            while !spin_until(|| {
                joined = self.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, join);
                joined.is_ok()
            }) {
                thread::park();
            }
            served = joined.unwrap_or_default() >> SERIAL_SHIFT;
            // SAFETY: this worker joined while the job was open, so `run` keeps it alive until we leave.
            unsafe { &*self.job.load(Ordering::Relaxed) }.work();
            self.state.fetch_sub(1, Ordering::Release);
        }
    }
}

/// Polls for [`SPIN_TIME`], giving way now and then in case there are more threads than cores.
fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME {
        for _ in 0..128 {
            if done() {
                return true;
            }
            hint::spin_loop();
        }
        thread::yield_now();
    }
    done()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_with_many_callers() {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for round in 0..2000 {
                        let runs: Vec<_> = (0..round % 13).map(|_| AtomicUsize::new(0)).collect();
                        parallel_for(1 + round % 5, runs.len(), |i| _ = runs[i].fetch_add(1, Ordering::Relaxed));
                        assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn every_task_runs_and_the_lowest_failure_wins() {
        let ran = AtomicUsize::new(0);
        let failure = try_parallel_for(1001, |index| {
            ran.fetch_add(1, Ordering::Relaxed);
            ensure!(index % 400 != 399, Value, "task {index}");
            Ok(())
        });
        assert_eq!((ran.into_inner(), failure.unwrap_err().to_string()), (1001, "task 399".into()));
    }

    #[test]
    fn ranges_cover_each_index_once() {
        for (count, fewest) in [(0, 1), (1, 0), (7, 4), (8, 4), (1001, 3), (4099, 1)] {
            let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            let visit = |range: Range<usize>| {
                assert!(range.len() >= fewest.min(count));
                runs[range].iter().for_each(|run| _ = run.fetch_add(1, Ordering::Relaxed));
                Ok(())
            };
            try_parallel_ranges(count, fewest, visit).unwrap();
            assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_survives() {
        assert!(panic::catch_unwind(|| parallel_for(3, 8, |i| assert_ne!(i, 5))).is_err());
        let total = AtomicUsize::new(0);
        parallel_for(3, 8, |_| parallel_for(3, 8, |i| _ = total.fetch_add(i, Ordering::Relaxed)));
        assert_eq!(total.into_inner(), 8 * 28);
    }
}
