//! Transforms that fit the cache.

use std::{slice, sync::Arc};

use ruda_core::{Axis, Complex, Result, offsets_at, step_count};
use ruda_cpu::{Isa, SCRATCH_BYTES, publish_copies, try_parallel_ranges, vectorized, with_scratch};
use rustfft::{Fft, FftPlannerAvx, FftPlannerNeon, FftPlannerScalar};

use super::{Part, moves::Strip, sweeps};
use crate::{
    pass::{Form, Pass},
    recipe::Key,
    roots::{root, untangler},
};

const TILE_BYTES: usize = 8 << 10;
/// How much of each row a tile takes, when its lines run across the rows.
const ROW_BYTES: usize = 128;
const TASK_BYTES: usize = 32 << 10;
/// A target of this size does not stay in the cache.
const STREAMED_BYTES: usize = 16 << 20;

pub(super) struct Plan<T> {
    n: usize,
    form: Form,
    core: Arc<dyn Fft<T>>,
    /// For the first half of a packed transform.
    turns: Vec<Complex<T>>,
}

/// The lines of one tile, and of the next.
struct Tile {
    offsets: [[isize; 3]; 2],
    count: usize,
    between: [isize; 3],
    pitch: usize,
    streams: bool,
}

impl<T: Part> Plan<T> {
    pub(super) fn new(Key { n, form, .. }: Key) -> Result<Self> {
        let (len, isa) = (form.core_len(n), Isa::current()?);
        let core = if let Some(mut planner) = isa.has_avx2().then(FftPlannerAvx::new).and_then(Result::ok) {
            planner.plan_fft_forward(len)
        } else if let Some(mut planner) = (isa == Isa::Neon).then(FftPlannerNeon::new).and_then(Result::ok) {
            planner.plan_fft_forward(len)
        } else {
            FftPlannerScalar::new().plan_fft_forward(len)
        };
        let pairs = if form.is_packed(n) { len.div_ceil(2) } else { 0 };
        Ok(Self { n, form, core, turns: (0..pairs).map(|k| T::complex(untangler(root(k, n)))).collect() })
    }

    pub(super) fn run(&self, pass: Pass) -> Result<()> {
        let (mut lines, size, spare) = (pass.lines(), size_of::<Complex<T>>(), self.core.get_inplace_scratch_len());
        let inner = lines.pop().unwrap_or(Axis::UNIT);
        // The odd cache line keeps the lines out of each other's sets.
        let pitch = (self.core.len() + 1).next_multiple_of(128 / size) + 64 / size;
        let least = if pass.are_across().contains(&true) { ROW_BYTES / size } else { 1 };
        let room = (SCRATCH_BYTES / size - spare) / pitch;
        let width = (TILE_BYTES / size / self.core.len()).max(least).min(inner.len).min(room);
        lines.push(inner.in_pieces(width));
        let (tiles, in_row, fewest) =
            (step_count(&lines), inner.len.div_ceil(width), TASK_BYTES / size / (width * pitch));
        let is_large = pass.target.size() * pass.target.dtype().size() >= STREAMED_BYTES;
        let streams = is_large && self.core.len() * size >= 1024 && !pass.target.may_overlap(pass.source);
        try_parallel_ranges(tiles, fewest, |own| {
            with_scratch(|scratch| {
                for tile in own {
                    let offsets = [tile, (tile + 1).min(tiles - 1)].map(|tile| offsets_at(&lines, tile));
                    let count = width.min(inner.len - tile % in_row * width);
                    let tile = Tile { offsets, count, between: inner.strides, pitch, streams };
                    vectorized(
                        #[inline(always)]
                        // SAFETY: only this tile has these lines, and the scratch holds them and the core's own.
                        || unsafe {
                            let buffer = scratch.cast::<Complex<T>>();
                            let spare = slice::from_raw_parts_mut(buffer.add(width * pitch), spare);
                            match self.form {
                                Form::Complex => self.run_tile::<Complex<T>, Complex<T>>(pass, &tile, buffer, spare),
                                Form::FromReal => self.run_tile::<T, Complex<T>>(pass, &tile, buffer, spare),
                                Form::ToReal => self.run_tile::<Complex<T>, T>(pass, &tile, buffer, spare),
                            }
                        },
                    );
                }
                if streams {
                    publish_copies();
                }
            })
        })
    }

    /// `S` and `D` are the source's elements and the target's.
    #[inline(always)]
    unsafe fn run_tile<S: Copy, D: Copy>(
        &self,
        pass: Pass,
        tile: &Tile,
        buffer: *mut Complex<T>,
        spare: &mut [Complex<T>],
    ) {
        let (strides, [from, to]) = (pass.strides(), self.form.lens(self.n).map(|len| [tile.count, len]));
        let [source, upcoming] = tile.offsets.map(|offsets| Strip {
            start: (pass.source.address() as *mut S).wrapping_offset(offsets[0]),
            between: tile.between[0],
            along: strides[0],
        });
        let start = (pass.target.address() as *mut D).wrapping_offset(tile.offsets[0][1]);
        let target = Strip { start, between: tile.between[1], along: strides[1] };
        // SAFETY: by the caller's contract. A line of the buffer has room for the core's elements and one more.
        unsafe {
            self.staged(buffer, tile.pitch).copy_from(source, from, false);
            for index in 0..tile.count {
                upcoming.ask_for(from, index, tile.count);
                if !tile.streams || target.along != 1 {
                    target.ask_for(to, index, tile.count);
                }
                let line = slice::from_raw_parts_mut(buffer.add(index * tile.pitch), self.core.len() + 1);
                self.transform(pass, line, spare);
                if let Some(roots) = pass.twist {
                    let place = tile.offsets[0][2] + index as isize * tile.between[2];
                    sweeps::twist(&mut line[..self.n], roots, 0, place as usize);
                }
            }
            target.copy_from(self.staged(buffer, tile.pitch), to, tile.streams);
        }
    }

    /// The buffer's lines, as complex numbers, as their real parts, or as pairs of reals.
    #[inline(always)]
    fn staged<E>(&self, buffer: *mut Complex<T>, pitch: usize) -> Strip<E> {
        let parts = (size_of::<Complex<T>>() / size_of::<E>()) as isize;
        Strip {
            start: buffer.cast(),
            between: pitch as isize * parts,
            along: if self.n.is_multiple_of(2) { 1 } else { parts },
        }
    }

    #[inline(always)]
    fn transform(&self, pass: Pass, line: &mut [Complex<T>], spare: &mut [Complex<T>]) {
        let (len, is_packed, [from, to]) = (line.len() - 1, self.form.is_packed(self.n), self.form.lens(self.n));
        if pass.conjugates[0] {
            sweeps::rescale(&mut line[..from], [1.0, -1.0]);
        }
        match (self.form, is_packed) {
            (Form::FromReal, false) => line.iter_mut().for_each(|z| z.im = T::zero()),
            (Form::ToReal, true) => {
                (line[0].im, line[len].im) = (T::zero(), T::zero());
                self.untangle(line, pass.scale);
            }
            (Form::ToReal, false) => {
                line[0].im = T::zero();
                (1..from).for_each(|k| line[len - k] = line[k].conj());
            }
            _ => {}
        }
        self.core.process_with_scratch(&mut line[..len], spare);
        match (self.form, is_packed) {
            (Form::FromReal, true) => {
                line[len] = line[0];
                self.untangle(line, pass.scale / 2.0);
                sweeps::rescale(line, Pass { scale: 1.0, ..pass }.scales());
            }
            (Form::ToReal, true) => sweeps::rescale(line, [1.0, -1.0]),
            _ => sweeps::rescale(&mut line[..to], pass.scales()),
        }
    }

    #[inline(always)]
    fn untangle(&self, line: &mut [Complex<T>], factor: f64) {
        let (low, rest) = line.split_at_mut(self.turns.len());
        let (middle, high) = rest.split_at_mut(rest.len() - low.len());
        sweeps::untangle(low, high, &self.turns, T::of(factor));
        sweeps::rescale(middle, [2.0 * factor, -2.0 * factor]);
    }
}
