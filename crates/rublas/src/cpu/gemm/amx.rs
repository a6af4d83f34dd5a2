//! Intel's matrix units. Four of the eight tile registers hold sums, two hold rows of `a`, and two a panel of `b`.
//!
//! Every function here needs [`Isa::Avx512Amx`](ruda_cpu::Isa), and the memory that its strip describes.

use std::{arch::asm, ops::Range};

use ruda_cpu::simd::prefetch;

use super::{
    kernels::Tiles,
    microkernel::{Strip, StripKernel},
    pack::Format,
};

/// A register's most rows, and the most lanes in each.
const SIDE: usize = 16;
const LANE_BYTES: usize = 4;
/// How many times as quick as vectors the units are.
const SPEED: usize = 8;

/// For pairs of bfloat16, or else for fours of int8.
pub(super) const fn tiles<const FLOATS: bool>(format: Format) -> Tiles {
    let by_rows = const { &[strip::<FLOATS> as StripKernel; 2 * SIDE] };
    Tiles { rows: 2 * SIDE, columns: 2 * SIDE, format, speed: SPEED, by_rows }
}

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Shapes {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// The registers' shapes cannot change while they hold sums, so each ragged edge gets a pass of its own.
unsafe fn strip<const FLOATS: bool>(strip: &Strip) {
    let cut = |len: usize, unit: usize| [0..len - len % unit, len - len % unit..len];
    for columns in cut(strip.columns, 2 * SIDE).into_iter().filter(|columns| !columns.is_empty()) {
        let [whole, rest] = cut(strip.depth, SIDE);
        // SAFETY: by the module's contract; the passes cover the strip exactly.
        unsafe {
            if !whole.is_empty() || rest.is_empty() {
                pass::<FLOATS>(strip, columns.clone(), whole, SIDE);
            }
            if !rest.is_empty() {
                pass::<FLOATS>(strip, columns, rest.clone(), rest.len());
            }
        }
    }
    // SAFETY: by the module's contract.
    unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) };
}

/// Multiplies whole panels or one narrow one, `step` lanes at a time.
unsafe fn pass<const FLOATS: bool>(strip: &Strip, columns: Range<usize>, lanes: Range<usize>, step: usize) {
    // The two halves of an odd length overlap, and both find the sums that they share.
    let halves = |len: usize| (len.div_ceil(2), len / 2);
    let ((height, lower), (width, right)) = (halves(strip.rows), halves(columns.len().min(2 * SIDE)));
    let mut shapes = Shapes { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] };
    shapes.palette[0] = 1;
    for register in 0..8 {
        let (rows, lanes) = [(height, width), (height, width), (height, step), (step, width)][register / 2];
        (shapes.rows[register], shapes.row_bytes[register]) = (rows as u8, (lanes * LANE_BYTES) as u16);
    }
    let (lower_a, lower_sums) = (lower as isize * strip.a_pitch, lower as isize * strip.sums_pitch);
    let right = right * LANE_BYTES;

    macro_rules! transfer {
        ($instruction:literal, $start:expr, $pitch:expr) => {
            asm!($instruction, in(reg) $start, in(reg) $pitch, options(nostack, preserves_flags))
        };
    }
    macro_rules! multiply {
        ($registers:literal) => {
            match FLOATS {
                true => asm!(concat!("tdpbf16ps ", $registers), options(nomem, nostack, preserves_flags)),
                false => asm!(concat!("tdpbssd ", $registers), options(nomem, nostack, preserves_flags)),
            }
        };
    }
    // SAFETY: by the module's contract. The compiler leaves the tile registers alone, and keeps these blocks in order.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &raw const shapes, options(readonly, nostack, preserves_flags));
        for first in columns.step_by(2 * SIDE) {
            let panel = strip.b.offset((first / (2 * SIDE)) as isize * strip.b_panel);
            let upper = strip.sums.add(first * LANE_BYTES);
            let lower = upper.offset(lower_sums);
            if strip.accumulate || lanes.start > 0 {
                transfer!("tileloadd tmm0, [{} + {}]", upper, strip.sums_pitch);
                transfer!("tileloadd tmm1, [{} + {}]", upper.add(right), strip.sums_pitch);
                transfer!("tileloadd tmm2, [{} + {}]", lower, strip.sums_pitch);
                transfer!("tileloadd tmm3, [{} + {}]", lower.add(right), strip.sums_pitch);
            } else {
                asm!("tilezero tmm0; tilezero tmm1; tilezero tmm2; tilezero tmm3", options(nomem, nostack));
            }
            let mut upcoming = upper.wrapping_add(2 * SIDE * LANE_BYTES);
            for lane in lanes.clone().step_by(step) {
                // The panels pass by, and must not push the rows of `a` out of the level 1 cache.
                let (a, b) = (strip.a.add(lane * LANE_BYTES), panel.offset(lane as isize * strip.b_pitch));
                transfer!("tileloadd tmm4, [{} + {}]", a, strip.a_pitch);
                transfer!("tileloaddt1 tmm6, [{} + {}]", b, strip.b_pitch);
                multiply!("tmm0, tmm4, tmm6");
                transfer!("tileloaddt1 tmm7, [{} + {}]", b.add(right), strip.b_pitch);
                multiply!("tmm1, tmm4, tmm7");
                transfer!("tileloadd tmm5, [{} + {}]", a.offset(lower_a), strip.a_pitch);
                multiply!("tmm2, tmm5, tmm6");
                multiply!("tmm3, tmm5, tmm7");
                for _ in 0..2 {
                    [0, SIDE * LANE_BYTES].into_iter().for_each(|half| prefetch(upcoming.wrapping_add(half)));
                    upcoming = upcoming.wrapping_offset(strip.sums_pitch);
                }
            }
            transfer!("tilestored [{} + {}], tmm0", upper, strip.sums_pitch);
            transfer!("tilestored [{} + {}], tmm1", upper.add(right), strip.sums_pitch);
            transfer!("tilestored [{} + {}], tmm2", lower, strip.sums_pitch);
            transfer!("tilestored [{} + {}], tmm3", lower.add(right), strip.sums_pitch);
        }
    }
}
