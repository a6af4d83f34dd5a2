//! Matrix multiplication on the CPU.
//!
//! The result is cut into blocks. Each thread packs what its block needs into its own scratch, so threads
//! never wait for each other, and how the blocks are cut changes no sum.

#[cfg(target_arch = "x86_64")]
mod amx;
mod block;
mod config;
mod epilogue;
mod kernels;
mod microkernel;
mod pack;
mod panels;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::{ops::Range, ptr, sync::OnceLock};

use block::{Blocking, SUMS_BYTES};
pub(crate) use config::Config;
use microkernel::Finish;
pub use panels::Panels;
use ruda_core::{Axes, Result, piece};
use ruda_cpu::{Isa, free_threads, parallel_for, with_scratch};
use ruda_tensor::cpu::Block;

use crate::gemm::{Matrix, Problem};

/// The multiply-adds that make waking another thread worth while.
const WORK_PER_THREAD: usize = 1 << 17;
/// What loading an element from memory, and packing it, cost in multiply-adds.
const LOAD_COST: usize = 4;
const PACK_COST: usize = 16;
/// The cost of starting on a row of a `b` that is read where it lies, before the processor prefetches it.
const RUN_COST: usize = 2048;
/// The cost of starting a block.
const BLOCK_COST: usize = 1024;

/// # Safety
/// `config` suits the problem, whose matrices are valid, and so are the config's workspace bytes at `workspace`.
#[inline]
pub(crate) unsafe fn launch(problem: &Problem, config: Config, workspace: usize) -> Result<()> {
    let isa = Isa::current()?;
    let mut adjusted;
    let (mut problem, mut conjugate_sums) = (problem, false);
    if config.transposed || problem.b.conjugate {
        adjusted = problem.clone();
        if config.transposed {
            adjusted.transpose();
        }
        // `a @ conj(b)` is `conj(conj(a) @ b)`, so `b` can always be read as it is.
        conjugate_sums = std::mem::take(&mut adjusted.b.conjugate);
        adjusted.a.conjugate ^= conjugate_sums;
        problem = &adjusted;
    }
    // SAFETY: by the contract.
    unsafe { Job::new(problem, config, conjugate_sums, workspace, isa)?.run() }
}

/// Sets `out` to the product of two blocks, or adds that to it. `out` has dense rows, and the dtype of the sums.
///
/// # Safety
/// The blocks are valid as `m` by `n`, `m` by `k` and `k` by `n`, and nothing else uses `out`, which is not empty.
pub unsafe fn multiply_blocks(out: Block, a: Block, b: Block, [m, n, k]: [usize; 3], accumulate: bool) -> Result<()> {
    let (out, a, b) = (Matrix::of_block(out, m, n), Matrix::of_block(a, m, k), Matrix::of_block(b, k, n));
    let (mut problem, isa) = (Problem::plain(Axes::new(), a, b, out), Isa::current()?);
    let config = Config::best(&problem, isa).whole();
    if config.transposed {
        problem.c = accumulate.then_some(out);
        // SAFETY: by the contract; the config needs no workspace.
        return unsafe { launch(&problem, config, 0) };
    }
    let mut job = Job::new(&problem, config, false, 0, isa)?;
    (job.sums, job.blocking.accumulates) = (Sums::Result, accumulate);
    // SAFETY: likewise.
    unsafe { job.run() }
}

struct Job<'a> {
    problem: &'a Problem,
    blocking: Blocking,
    conjugate_sums: bool,
    /// Where the sums of a block go.
    sums: Sums,
    parts: usize,
    part_depth: usize,
    threads: usize,
    /// The rows and columns of a block.
    block: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sums {
    Result,
    Scratch,
    /// One dense matrix for each part of k and step of the batch, from this address.
    Workspace(usize),
}

impl<'a> Job<'a> {
    #[inline]
    fn new(problem: &'a Problem, config: Config, conjugate_sums: bool, workspace: usize, isa: Isa) -> Result<Self> {
        let ([m, n, k], out, parts) = (problem.sizes(), problem.out, config.parts);
        let adds_to_itself = problem.c.is_some_and(|c| c.address == out.address);
        let part_depth = if parts == 1 { k } else { k.div_ceil(parts).next_multiple_of(64) };
        let blocking = Blocking::new(problem, config.path, part_depth, isa);
        let sums = if parts > 1 {
            Sums::Workspace(workspace)
        } else if out.dtype == problem.sum
            && out.has_dense_rows()
            && !adds_to_itself
            && !blocking.prefers_scratch(&out, k)
        {
            Sums::Result
        } else {
            Sums::Scratch
        };
        let work = ((m * n + LOAD_COST * (m + n)).saturating_mul(k + 1)).saturating_add(BLOCK_COST);
        let threads = free_threads()?.min(work.saturating_mul(problem.batch_count()) / WORK_PER_THREAD).max(1);
        let mut job = Self { problem, blocking, conjugate_sums, sums, parts, part_depth, threads, block: [m, n] };
        if threads > 1 || !job.fits(m, n) {
            job.block = job.cheapest_block();
        }
        Ok(job)
    }

    #[inline]
    fn fits(&self, rows: usize, columns: usize) -> bool {
        rows <= self.blocking.max_rows()
            && (self.sums != Sums::Scratch
                || rows * Blocking::scratch_pitch(columns) * self.problem.sum.size() <= SUMS_BYTES)
    }

    /// Weighs the packing that small blocks repeat against the idle threads that large ones leave.
    fn cheapest_block(&self) -> [usize; 2] {
        let ([m, n, _], blocking) = (self.problem.sizes(), &self.blocking);
        let sides = |len: usize, unit: usize| {
            let counts = std::iter::successors(Some(1), |count| Some(count + 1 + count / 8));
            counts.take_while(move |&count| count == 1 || count <= 2 * len.div_ceil(unit)).map(move |count| {
                let side = len.div_ceil(count).next_multiple_of(unit).min(len);
                (side, len.div_ceil(side))
            })
        };
        let edge_cost = |packs| (blocking.speed * if packs { PACK_COST } else { LOAD_COST }) as f64;
        let (row_cost, column_cost) = (edge_cost(blocking.packs_a), edge_cost(blocking.packs_b()));
        let run_cost = if blocking.streams_b() { RUN_COST } else { 0 } as f64;
        let products = self.problem.batch_count() * self.parts;
        let enough = |blocks: usize| products * blocks >= 8 * self.threads;
        let mut best = (f64::INFINITY, [1, 1]);
        for (rows, down) in sides(m, blocking.tile_rows) {
            let mut widest = None;
            for (columns, across) in sides(n, blocking.tile_columns).filter(|side| self.fits(rows, side.0)) {
                let (height, width) = (rows as f64, columns as f64);
                let each = height * width + row_cost * height + column_cost * width + run_cost;
                // Threads never finish quite together, so a part of the last block is lost.
                let rounds = (products * down * across).div_ceil(self.threads) as f64 + 0.15;
                if each * rounds < best.0 {
                    best = (each * rounds, [rows, columns]);
                }
                widest.get_or_insert(across);
                if enough(down * across) {
                    break;
                }
            }
            if widest == Some(1) && enough(down) {
                break;
            }
        }
        best.1
    }

    #[inline]
    unsafe fn run(&self) -> Result<()> {
        let ([m, n, _], [rows, columns]) = (self.problem.sizes(), self.block);
        let products = self.problem.batch_count() * self.parts;
        let failure = OnceLock::new();
        let run_task = |products: Range<usize>, rows: Range<usize>, columns: Range<usize>| {
            // SAFETY: by the contract of `launch`; no other task has this block of these products.
            let run =
                |scratch| products.for_each(|product| unsafe { self.run_block(product, &rows, &columns, scratch) });
            if self.blocking.packs_a || self.blocking.packs_b() || self.sums == Sums::Scratch {
                _ = with_scratch(run).map_err(|error| failure.set(error));
            } else {
                run(ptr::null_mut());
            }
        };
        if self.threads == 1 && self.block == [m, n] {
            run_task(0..products, 0..m, 0..n);
        } else {
            let (down, across) = (m.div_ceil(rows), n.div_ceil(columns));
            let group = if down * across == 1 { products.div_ceil(16 * self.threads) } else { 1 };
            parallel_for(self.threads, products.div_ceil(group) * down * across, |task| {
                let products = piece(task / across / down, group, products);
                run_task(products, piece(task / across % down, rows, m), piece(task % across, columns, n));
            });
        }
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        if let Sums::Workspace(workspace) = self.sums {
            for index in 0..self.problem.batch_count() {
                let (sums, (_, _, c, out)) =
                    (self.partial(workspace, index * self.parts), self.problem.matrices_at(index));
                // SAFETY: every part is written, and the threads are done.
                unsafe {
                    epilogue::add_runs(sums.dtype, sums.address, m * n, self.parts);
                    epilogue::finish(self.problem, Matrix { conjugate: self.conjugate_sums, ..sums }, c, out);
                }
            }
        }
        Ok(())
    }

    fn partial(&self, workspace: usize, product: usize) -> Matrix {
        let [m, n, _] = self.problem.sizes();
        Matrix::row_major(workspace, self.problem.sum, m, n, n).offset((product * m * n) as isize)
    }

    #[inline]
    unsafe fn run_block(&self, product: usize, rows: &Range<usize>, columns: &Range<usize>, scratch: *mut u8) {
        let (index, part) = if self.parts == 1 { (product, 0) } else { (product / self.parts, product % self.parts) };
        let (a, b, c, out) = self.problem.matrices_at(index);
        let steps = a.columns.min(part * self.part_depth)..a.columns.min((part + 1) * self.part_depth);
        let (a, b) = (a.block(rows.clone(), steps.clone()), b.block(steps, columns.clone()));
        let block = |matrix: Matrix| matrix.block(rows.clone(), columns.clone());
        let (c, out) = (c.map(block), block(out));
        let (sums, needs_epilogue) = match self.sums {
            Sums::Result => (out, self.conjugate_sums || !epilogue::keeps_sums(self.problem)),
            Sums::Scratch => (Blocking::scratch_sums(scratch, self.problem.sum, out.rows, out.columns), true),
            Sums::Workspace(workspace) => (block(self.partial(workspace, product)), false),
        };
        let sums = Matrix { conjugate: self.conjugate_sums, ..sums };
        let shared = (self.sums == Sums::Result && self.blocking.reads_panels())
            .then(|| epilogue::share(self.problem, c))
            .flatten();
        let (finish, rest, c, needs_epilogue) = match &shared {
            Some((finish, rest)) => (*finish, rest, None, rest.activation.is_some()),
            None => (Finish::default(), self.problem, c, needs_epilogue),
        };
        // SAFETY: these are blocks of the problem that `fits` allowed, and only this task has them.
        unsafe {
            self.blocking.multiply(a, b, sums, scratch, finish, |rows, columns| {
                if needs_epilogue {
                    let part = |matrix: Matrix| matrix.block(rows.clone(), columns.clone());
                    epilogue::finish(rest, part(sums), c.map(part), part(out));
                }
            });
        }
    }
}
