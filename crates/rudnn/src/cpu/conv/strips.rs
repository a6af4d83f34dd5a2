//! Convolutions of few channels, whose windows would take long to gather.
//!
//! For each column of a band's results, the strip of the image that their windows span is copied once, line after line.
//! Each window is then one run of a strip, so a line of results is a product that reads its windows where they lie.

use rublas::{Panels, arrays::widened};
use ruda_core::{Result, piece};
use ruda_cpu::{copy_runs, free_threads, streamed, try_parallel_for};

use super::{Pixels, Results, is_flat};
use crate::{
    conv::{Correlation, Geometry, by_tap},
    cpu::{
        Wide,
        buffers::{as_rows, padded_pitch, with_buffers},
    },
    images::dense,
};

/// The most results in a band, down and along.
const BAND: [usize; 2] = [8, 144];
const LONGEST_WINDOW: usize = 512;
/// Each line reads all the weights, which pays only for lines this long, and while the cache keeps them.
const SHORTEST_LINE: usize = 12;
const MOST_WEIGHTS: usize = 1 << 16;

pub(super) fn suits(problem: &Correlation) -> bool {
    let (geometry, [_, heights, widths]) = (problem.geometry(), problem.windows);
    let is_plain = is_flat(problem) && geometry.groups == 1 && problem.residual.is_none();
    let overlap = [heights, widths].iter().all(|window| window.stride < window.taps && window.dilation == 1);
    let fits = geometry.taps() * geometry.channels <= LONGEST_WINDOW && problem.weight.size() <= MOST_WEIGHTS;
    let is_single = Panels::suit(widened(problem.x.dtype()), problem.x.device());
    is_plain && overlap && fits && is_single && widths.outputs >= SHORTEST_LINE
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let Geometry { features, channels, windows: [_, heights, widths], .. } = problem.geometry();
    let (x, run, step) = (problem.x, widths.taps * channels, widths.stride * channels);
    let panels = match problem.panels {
        Some(panels) => panels,
        None => &Panels::new(&dense(&by_tap(problem.weight)?, T::DTYPE)?)?,
    };
    let (images, pixels, along) = (x.shape()[0], Pixels::of(x), widths.outputs.div_ceil(BAND[1]));
    let height = (images * heights.outputs * along / (2 * free_threads()?)).clamp(1, BAND[0]);
    let (down, width) = (heights.outputs.div_ceil(height), widths.outputs.div_ceil(along));
    let pitch = padded_pitch(((height - 1) * heights.stride + heights.taps) * run);
    try_parallel_for(images * down * along, |task| {
        let (image, rows) = (task / along / down, piece(task / along % down, height, heights.outputs));
        let columns = piece(task % along, width, widths.outputs);
        let (left, span) = (widths.input(columns.start, 0), (columns.len() - 1) * widths.stride + widths.taps);
        let [first, end] = [0, x.shape()[4] as isize].map(|input| (input - left).clamp(0, span as isize) as usize);
        let lens = [span * channels, width * pitch, width * padded_pitch(features)];
        // SAFETY: `T` is float32, the blocks are within the image and the buffers, and only this task has these results.
        with_buffers::<T, 3>(lens, |[line, strips, sums]| unsafe {
            line.fill(T::zero());
            let strips = as_rows(strips, pitch);
            for tap in 0..(rows.len() - 1) * heights.stride + heights.taps {
                match heights.input_within(x.shape()[3], rows.start, tap).filter(|_| first < end) {
                    Some(input) => {
                        let start = (image * x.shape()[3] + input) * x.shape()[4] + left.max(0) as usize;
                        let target = as_rows(&mut line[first * channels..], channels);
                        pixels.load(target, start..start + end - first, 0..channels);
                    }
                    None => line.fill(T::zero()),
                }
                let (targets, sources) = (strips.offset((tap * run) as isize), as_rows(line, step));
                let runs =
                    (0..columns.len()).map(move |at| (targets.row(at).start, sources.row(at).start.cast_const()));
                streamed(
                    #[inline(always)]
                    move || copy_runs(runs, run * size_of::<T>()),
                );
            }
            for (own, row) in rows.enumerate() {
                let corner = (image * heights.outputs + row) * widths.outputs;
                let targets = corner + columns.start..corner + columns.end;
                let room = results.own_room(targets.clone(), 0..features);
                let (sums, pitch) = room.map_or((&mut *sums, padded_pitch(features)), |room| (&mut *room, features));
                let windows = strips.offset((own * heights.stride * run) as isize);
                let (sums, bias) = (as_rows(sums, pitch), results.bias.as_ptr().cast());
                panels.linear([sums, windows], columns.len(), bias, results.activation)?;
                results.pixels.store(sums, targets, 0..features);
            }
            Ok(())
        })
    })
}
