//! Products with weights of four bits. A vector's lanes are neighbouring features, so no sum crosses lanes.

use std::{array, cell::RefCell, fmt, ops::Range, slice};

use ruda_core::{DType, Layout, Result};
use ruda_cpu::{
    Isa,
    simd::{self, Target, Vector, prefetch},
    try_parallel_for, vectorized,
};
use ruda_tensor::{
    Tensor,
    cpu::{Block, Cast, Run},
};
use ruprim::{Apply, Function};

use super::gemm;
use crate::{
    gemm::Matrix,
    int4::{
        layout::{CODE_WORDS, DEPTH, ROWS, ZERO_BITS},
        matmul::Problem,
    },
};

/// Beyond this, unpacking the weights again for each few tokens costs more than packing them for the general product.
const MOST_DIRECT_TOKENS: usize = 40;
/// The weights in a direct task, and the features and float32 steps of a block.
const TASK_WEIGHTS: usize = 1 << 19;
const BLOCK: [usize; 2] = [256, 512];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Config {
    /// Unpacks in registers.
    Direct,
    /// Unpacks a block at a time into the cache, for the general product.
    Blocked,
}

impl Config {
    pub(crate) fn all(problem: &Problem) -> [Self; 2] {
        if problem.tokens() <= MOST_DIRECT_TOKENS {
            [Self::Direct, Self::Blocked]
        } else {
            [Self::Blocked, Self::Direct]
        }
    }

    /// What the tokens are multiplied in. bfloat16 has instructions of its own.
    fn dtype(self, problem: &Problem) -> DType {
        let keeps = self == Self::Blocked
            && problem.x.dtype() == DType::BF16
            && Isa::current().is_ok_and(|isa| matches!(isa, Isa::Avx512Bf16 | Isa::Avx512Amx));
        if keeps { DType::BF16 } else { DType::F32 }
    }

    /// The float32 sums of whole tiles, and the tokens in the weight's order of steps.
    pub(crate) fn workspace_layout(self, problem: &Problem) -> [usize; 2] {
        [problem.weight.lens()[0] * ROWS * 4, pitch(problem) * self.dtype(problem).size()]
            .map(|row| problem.tokens() * row)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Direct { "unpacked in registers" } else { "unpacked in blocks" })
    }
}

/// Padded, so that the tokens share no cache set.
fn pitch(problem: &Problem) -> usize {
    problem.depth() + 32
}

pub(crate) fn launch(problem: &Problem, config: Config, out: &Tensor, workspace: &Tensor) -> Result<()> {
    let (tokens, width, dtype) = (problem.tokens(), problem.weight.lens()[0] * ROWS, config.dtype(problem));
    let sums_bytes = config.workspace_layout(problem)[0];
    // SAFETY: the workspace is contiguous and aligned, and has both parts.
    let (sums, x) = unsafe {
        let bytes =
            workspace.reinterpret(DType::U8, Layout::contiguous(&[workspace.size() * workspace.dtype().size()])?, 0);
        let sums = bytes.reinterpret(DType::F32, Layout::contiguous(&[tokens, width])?, 0);
        (sums, bytes.reinterpret(dtype, Layout::contiguous(&[tokens, pitch(problem)])?, sums_bytes as isize))
    };
    prepare(problem, &x)?;
    let x = Matrix::row_major(x.address(), dtype, tokens, problem.depth(), pitch(problem));
    let work = Work {
        problem,
        x,
        sums: Matrix::row_major(sums.address(), DType::F32, tokens, width, width),
        isa: Isa::current()?,
    };
    let each = if config == Config::Direct { (TASK_WEIGHTS / problem.depth()).max(ROWS) } else { BLOCK[0] } / ROWS;
    try_parallel_for((width / ROWS).div_ceil(each), |task| {
        let tiles = task * each..(width / ROWS).min((task + 1) * each);
        // SAFETY: the matrices are in the workspace, and only this task has these tiles' sums.
        unsafe { if config == Config::Direct { work.direct(tiles) } else { work.blocked(tiles) } }
    })?;
    let (sums, out) = (sums.narrow(1, 0..problem.features), out.reshaped(&[tokens, problem.features])?);
    match &problem.bias {
        Some(bias) => {
            Apply::new(Function::Add, &[(&sums).into(), bias.into()]).dtype(DType::F32).out(&out).run().map(drop)
        }
        None => out.assign(&sums),
    }
}

/// Casts the tokens, puts their steps in the weight's order, and zeroes the steps that pad it.
fn prepare(problem: &Problem, target: &Tensor) -> Result<()> {
    let (x, k) = (&problem.x, problem.x.shape()[1]);
    let zero = |steps| Apply::new(Function::Positive, &[0.into()]).out(&target.narrow(1, steps)).run().map(drop);
    let Some(order) = &problem.weight.order else {
        return zero(k..problem.depth()).and_then(|()| target.narrow(1, 0..k).assign(x));
    };
    zero(0..problem.depth())?;
    let cast = Cast::new(target.dtype(), x.dtype());
    let at = |matrix: &Tensor, token: usize, column: usize| {
        let offset = token as isize * matrix.strides()[0] + column as isize * matrix.strides()[1];
        Run::dense((matrix.address() as *const u8).wrapping_offset(offset * matrix.dtype().size() as isize))
    };
    // SAFETY: the order is contiguous int32, and each entry is -1 or a column of `x`.
    try_parallel_for(problem.tokens(), |token| unsafe {
        let steps = slice::from_raw_parts(order.address() as *const i32, order.size()).iter().enumerate();
        steps
            .filter(|step| *step.1 >= 0)
            .for_each(|(step, &column)| cast.run(at(target, token, step), at(x, token, column as usize), 1));
        Ok(())
    })
}

struct Work<'a> {
    problem: &'a Problem<'a>,
    x: Matrix,
    sums: Matrix,
    isa: Isa,
}

/// The codes of one tile for one piece of k, eight steps to a word, and its rows' parameters.
type Piece<'a> = (&'a [[u32; ROWS]], &'a [u32; ROWS]);

/// A step of a word, less the zero point. Each is ORed into a float32 in which its lowest bit is worth one.
#[inline(always)]
fn level(word: u32, step: usize, parameter: u32) -> f32 {
    let place = step % 4 * 4;
    let raised = |bits: u32| f32::from_bits(bits & ZERO_BITS << place | ((1 << (23 - place)) as f32).to_bits());
    raised(word >> (step / 4 * 16)) - raised(parameter << place)
}

#[inline(always)]
fn scale(parameter: u32) -> f32 {
    f32::from_bits(parameter & !ZERO_BITS)
}

impl Work<'_> {
    #[inline(always)]
    fn piece(&self, tile: usize, step: usize) -> Piece<'_> {
        let (weight, [_, slabs, words]) = (self.problem.weight, self.problem.weight.lens());
        // SAFETY: the words are contiguous, and a weight never changes.
        let all = unsafe { slice::from_raw_parts(weight.words.address() as *const u32, weight.words.size()) };
        let (codes, parameters) = all[(tile * slabs + step / DEPTH) * words..][..words].split_at(CODE_WORDS);
        (
            &codes.as_chunks().0[step % DEPTH / 8..][..weight.piece / 8],
            &parameters.as_chunks().0[step % DEPTH / weight.piece],
        )
    }

    unsafe fn direct(&self, tiles: Range<usize>) -> Result<()> {
        // SAFETY: the processor has the instruction set.
        unsafe {
            match self.isa {
                #[cfg(target_arch = "x86_64")]
                isa if isa.has_avx512() => self.direct_in::<simd::avx512::F32, 8>(tiles),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => self.direct_in::<simd::avx2::F32, 8>(tiles),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon => self.direct_in::<simd::neon::F32, 8>(tiles),
                _ => self.direct_in::<simd::portable::F32, 4>(tiles),
            }
        }
        Ok(())
    }

    unsafe fn direct_in<V: Vector<Lane = f32>, const MOST: usize>(&self, tiles: Range<usize>) {
        for (tile, row) in tiles.flat_map(|tile| (0..ROWS).step_by(V::LANES).map(move |row| (tile, row))) {
            let mut token = 0;
            while token < self.x.rows {
                // SAFETY: the tokens are those of the problem.
                token += unsafe {
                    match self.x.rows - token {
                        1 => self.rows::<V, 1, 4>(tile, row, token),
                        2 | 3 => self.rows::<V, 2, 4>(tile, row, token),
                        left if left < MOST => self.rows::<V, 4, 2>(tile, row, token),
                        _ => self.rows::<V, MOST, 1>(tile, row, token),
                    }
                };
            }
        }
    }

    /// One vector of features for so many tokens, which it returns. Few tokens need several chains of sums each.
    unsafe fn rows<V: Vector<Lane = f32>, const TOKENS: usize, const CHAINS: usize>(
        &self,
        tile: usize,
        row: usize,
        token: usize,
    ) -> usize {
        let x: [*const f32; TOKENS] = array::from_fn(|own| self.x.block(token + own..token + own, 0..0).address as _);
        // SAFETY: the caller has the target. A vector has at most `ROWS` lanes, and the tokens have every step.
        unsafe {
            V::Target::enter(
                #[inline(always)]
                || {
                    let mut sums = [V::zero(); TOKENS];
                    for first in (0..self.x.columns).step_by(self.problem.weight.piece) {
                        let (codes, parameters) = self.piece(tile, first);
                        let parameters = V::load(parameters.as_ptr().add(row).cast());
                        let mut unscaled = [[V::zero(); CHAINS]; TOKENS];
                        for (at, words) in codes.iter().enumerate() {
                            prefetch(words.as_ptr().wrapping_byte_add(2048));
                            let words = V::load(words.as_ptr().add(row).cast());
                            for step in 0..8 {
                                let levels = by_lane(words, parameters, |word, parameter| level(word, step, parameter));
                                for (chains, x) in unscaled.iter_mut().zip(x) {
                                    chains[step % CHAINS] =
                                        chains[step % CHAINS].add_scaled(x.add(first + 8 * at + step).read(), levels);
                                }
                            }
                        }
                        let scales = by_lane(parameters, parameters, |parameter, _| scale(parameter));
                        for (sum, chains) in sums.iter_mut().zip(unscaled) {
                            *sum = sum
                                .add_product(chains[1..].iter().fold(chains[0], |all, &chain| all.add(chain)), scales);
                        }
                    }
                    for (own, sum) in sums.into_iter().enumerate() {
                        let feature = tile * ROWS + row;
                        sum.store(self.sums.block(token + own..token + own, feature..feature).address as _);
                    }
                },
            );
        }
        TOKENS
    }

    unsafe fn blocked(&self, tiles: Range<usize>) -> Result<()> {
        thread_local! {
            static BLOCKS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
        }
        let (features, dtype, pitch) = (tiles.start * ROWS..tiles.end * ROWS, self.x.dtype, BLOCK[0] + ROWS);
        let out = self.sums.block(0..self.x.rows, features.clone());
        BLOCKS.with_borrow_mut(|block| {
            block.resize(pitch * BLOCK[1], 0.0);
            let depth = BLOCK[1] * size_of::<f32>() / dtype.size();
            (0..self.x.columns).step_by(depth).try_for_each(|first| {
                let steps = first..self.x.columns.min(first + depth);
                for (place, tile) in tiles.clone().enumerate() {
                    for step in steps.clone().step_by(self.problem.weight.piece) {
                        let (piece, at) = (self.piece(tile, step), (step - first) * pitch + place * ROWS);
                        // SAFETY: the block has room for these steps and features, in either dtype.
                        unsafe {
                            match dtype {
                                DType::F32 => expand(piece, block.as_mut_ptr().add(at), pitch, |x| x),
                                _ => expand(piece, block.as_mut_ptr().cast::<u16>().add(at), pitch, nearest_bf16),
                            }
                        }
                    }
                }
                let (a, b) = (
                    self.x.block(0..self.x.rows, steps.clone()),
                    Block::dense(block.as_mut_ptr().cast(), dtype, pitch),
                );
                let [a, out] =
                    [a, out].map(|rows| Block::dense(rows.address as _, rows.dtype, rows.row_stride as usize));
                // SAFETY: the blocks are valid, and only this task has these sums.
                unsafe { gemm::multiply_blocks(out, a, b, [self.x.rows, features.len(), steps.len()], first > 0) }
            })
        })
    }
}

/// A function of the bits of each pair of lanes.
#[inline(always)]
unsafe fn by_lane<V: Vector<Lane = f32>>(a: V, b: V, function: impl Fn(u32, u32) -> f32) -> V {
    let (mut first, mut second, mut results) = ([0u32; ROWS], [0u32; ROWS], [0.0; ROWS]);
    // SAFETY: the caller has the target, and a vector has at most `ROWS` lanes.
    unsafe {
        a.store(first.as_mut_ptr().cast());
        b.store(second.as_mut_ptr().cast());
        for lane in 0..V::LANES {
            results[lane] = function(first[lane], second[lane]);
        }
        V::load(results.as_ptr())
    }
}

/// Of a finite number.
#[inline(always)]
fn nearest_bf16(x: f32) -> u16 {
    (x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) >> 16) as u16
}

/// Writes a row of weights for each step, `pitch` apart.
unsafe fn expand<T>((codes, parameters): Piece, target: *mut T, pitch: usize, narrow: impl Fn(f32) -> T) {
    vectorized(
        #[inline(always)]
        || {
            let parameters = *parameters;
            for (at, &words) in codes.iter().enumerate() {
                for step in 0..8 {
                    let row: [T; ROWS] =
                        array::from_fn(|row| narrow(level(words[row], step, parameters[row]) * scale(parameters[row])));
                    // SAFETY: the caller has room for every step.
                    unsafe { target.add((8 * at + step) * pitch).cast::<[T; ROWS]>().write(row) };
                }
            }
        },
    );
}
