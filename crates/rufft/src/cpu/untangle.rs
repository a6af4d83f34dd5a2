//! The pass that a long real transform adds to its complex one.

use ruda_core::{Complex, DType, Result, offsets_at, step_count};
use ruda_cpu::{try_parallel_for, vectorized};

use super::{Part, moves::Strip, sweeps};
use crate::{
    pass::{Form, Pass},
    roots::Roots,
};

const PIECE: usize = 512;
const TASK_PIECES: usize = 16;

pub(crate) fn untangle(form: Form, roots: &Roots, pass: Pass) -> Result<()> {
    if pass.target.dtype() == DType::C64 { run::<f32>(form, roots, pass) } else { run::<f64>(form, roots, pass) }
}

fn run<T: Part>(form: Form, roots: &Roots, pass: Pass) -> Result<()> {
    let (lines, strides, half) = (pass.lines(), pass.strides(), roots.order / 2);
    let (pairs, tasks) = (half / 2 + 1, (half / 2 + 1).div_ceil(PIECE * TASK_PIECES));
    try_parallel_for(step_count(&lines) * tasks, |task| {
        let (offsets, start) = (offsets_at(&lines, task / tasks), task % tasks * PIECE * TASK_PIECES);
        let strip = |side: usize, position: usize| {
            let line = ([pass.source, pass.target][side].address() as *mut Complex<T>).wrapping_offset(offsets[side]);
            Strip { start: line.wrapping_offset(position as isize * strides[side]), between: 0, along: strides[side] }
        };
        let own = |buffer: &mut [Complex<T>]| Strip { start: buffer.as_mut_ptr(), between: 0, along: 1 };
        let mut buffers = [[Complex::<T>::default(); PIECE]; 3];
        for first in (start..pairs.min(start + PIECE * TASK_PIECES)).step_by(PIECE) {
            let len = PIECE.min(pairs - first);
            let ([low, high, turns], mirror) =
                (buffers.each_mut().map(|buffer| &mut buffer[..len]), half + 1 - first - len);
            // The transform of the pairs has no element `half`. It would be the first again.
            let lacks = |side: Form| usize::from(first == 0 && form == side);
            vectorized(
                #[inline(always)]
                // SAFETY: only this piece has these elements and their mirrors, and it reads them all first.
                || unsafe {
                    own(low).copy_from(strip(0, first), [1, len], false);
                    own(high).copy_from(strip(0, mirror), [1, len - lacks(Form::FromReal)], false);
                    match (first, form) {
                        (0, Form::FromReal) => high[len - 1] = low[0],
                        (0, _) => (low[0].im, high[len - 1].im) = (T::zero(), T::zero()),
                        _ => {}
                    }
                    turns.fill(Complex::new(T::zero(), -T::one()));
                    sweeps::twist(turns, roots, first, 1);
                    let signs = pass.conjugates.map(|conjugates| [1.0, if conjugates { -1.0 } else { 1.0 }]);
                    [&mut *low, high].into_iter().for_each(|part| sweeps::rescale(part, signs[0]));
                    sweeps::untangle(low, high, turns, T::of(pass.scale));
                    [&mut *low, high].into_iter().for_each(|part| sweeps::rescale(part, signs[1]));
                    strip(1, first).copy_from(own(low), [1, len], false);
                    strip(1, mirror).copy_from(own(high), [1, len - lacks(Form::ToReal)], false);
                },
            );
        }
        Ok(())
    })
}
