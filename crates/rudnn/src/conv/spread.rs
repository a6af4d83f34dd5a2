//! The transpose of a correlation, as correlations. Results whose places agree modulo the stride form a phase, and meet
//! the same few taps, so only a small job on a GPU puts zeros between the inputs.

use rublas::Window;
use ruda_core::{Backend, Index, Result};
use ruda_tensor::{Tensor, reusing_workspace};

use super::Correlation;
use crate::images::{by_pixel, dense, is_channels_last, new_images, spatial};

/// Up to this many features, a product takes about as long as with fewer.
const NARROW_FEATURES: usize = 32;
/// A GPU does this many multiply-adds of half types, or a tenth of others, in the time that phases take to launch.
const BRIEF_WORK: usize = 1 << 33;

fn every(step: usize, start: usize) -> Index {
    Index::Slice { start: Some(start as isize), stop: None, step: step as isize }
}

fn spatially(x: &Tensor, [depth, height, width]: [Index; 3]) -> Result<Tensor> {
    x.index(&[Index::Ellipsis, depth, height, width])
}

fn reversed(weight: &Tensor) -> Tensor {
    weight.flipped(3).flipped(4).flipped(5)
}

/// The taps that one phase meets, and its window once they are reversed.
fn phase(window: Window, len: usize, phase: usize) -> Option<(Index, Window)> {
    let Window { taps, stride, dilation, before, .. } = window;
    let lead = |tap: usize| phase as isize + before - (tap * dilation) as isize;
    let mut met = (0..taps).filter(|&tap| lead(tap) % stride as isize == 0);
    let first = met.next()?;
    let step = met.next().map_or(taps, |second| second - first);
    let (taps, outputs) = ((taps - first).div_ceil(step), (len - phase).div_ceil(stride));
    let before = -lead(first + (taps - 1) * step) / stride as isize;
    Some((every(step, first), Window { taps, stride: 1, dilation: (step * dilation / stride).max(1), before, outputs }))
}

impl Correlation<'_> {
    /// Here `x` has the correlation's features, and `out` and the bias have its channels.
    pub(super) fn spread(&self, out: &Tensor) -> Result<()> {
        if out.size() == 0 || self.weight.size() == 0 {
            return self.fill(out);
        }
        let (weight, lens, strides) = (self.weight.moved(2, 1), spatial(out), self.windows.map(|window| window.stride));
        let phases = strides.iter().fold(1, |count: usize, &stride| count.saturating_mul(stride));
        let is_whole = self.windows.iter().all(|window| window.taps.is_multiple_of(window.stride));
        let is_narrow = phases.saturating_mul(weight.shape()[1]) <= NARROW_FEATURES;
        let is_plain = self.windows.iter().all(|window| window.dilation == 1) && weight.shape()[2] > 1;
        let (backend, work) = (out.device().backend(), out.size().saturating_mul(weight.size() / out.shape()[1]));
        let is_brief = work <= if out.dtype().size() == 2 { BRIEF_WORK } else { BRIEF_WORK / 10 };
        // With more padding than a window reaches, most of the zeros would be cropped away.
        let is_snug = self.windows.iter().all(|window| window.before as usize <= (window.taps - 1) * window.dilation);
        if phases > 1 && is_brief && is_snug && weight.shape()[2] > 1 && backend == Backend::Cuda {
            return Correlation { weight: &weight, ..*self }.spread_among_zeros(out);
        }
        if phases > 1 && is_plain && (is_narrow || (is_whole && phases > 4)) {
            return Correlation { weight: &weight, ..*self }.spread_at_once(out);
        }
        if phases > 1 && backend == Backend::Cpu && out.strides()[1] != 1 && out.shape()[1] >= 8 {
            // Each phase would turn the images for itself, and scatter its results.
            let turned = new_images([0, 1, 2, 3, 4].map(|axis| out.shape()[axis]), out.dtype(), out.device(), true)?;
            Correlation { x: &by_pixel(self.x, out.dtype())?.moved(4, 1), ..*self }.spread(&turned)?;
            return out.assign(&turned);
        }
        if self.windows.iter().any(|window| window.stride > 1 && (window.taps < window.stride || window.dilation > 1)) {
            self.fill(out)?;
        }
        // On the CPU, each phase would otherwise comb the whole weight for its few taps.
        let by_tap = || dense(&weight.transpose(&[0, 3, 4, 5, 2, 1])?, weight.dtype())?.transpose(&[0, 5, 4, 1, 2, 3]);
        let weight = if phases > 1 && backend == Backend::Cpu { by_tap()? } else { weight };
        let [depths, heights, widths] = [0, 1, 2].map(|axis| {
            let own = |start| Some((every(strides[axis], start), phase(self.windows[axis], lens[axis], start)?));
            (0..strides[axis].min(lens[axis])).filter_map(own).collect::<Vec<_>>()
        });
        let planes = depths.iter().flat_map(|depth| heights.iter().map(move |height| (depth, height)));
        planes.flat_map(|(depth, height)| widths.iter().map(move |width| [depth, height, width])).try_for_each(|axes| {
            let weight = reversed(&spatially(&weight, axes.map(|axis| axis.1.0))?);
            let pass = Correlation { weight: &weight, windows: axes.map(|axis| axis.1.1), ..*self };
            reusing_workspace(|| pass.run(None, &spatially(out, axes.map(|axis| axis.0))?))
        })
    }

    /// One correlation of stride one, in the fewest launches. The weight is transposed already.
    fn spread_among_zeros(&self, out: &Tensor) -> Result<()> {
        let ([images, channels], lens) = ([0, 1].map(|axis| self.x.shape()[axis]), spatial(out));
        let [depth, height, width] = self.windows.map(|window| (window.outputs - 1) * window.stride + 1);
        let x = Tensor::zeros(&[images, depth, height, width, channels], out.dtype(), out.device())?.moved(4, 1);
        spatially(&x, self.windows.map(|window| every(window.stride, 0)))?.assign(self.x)?;
        let windows = [0, 1, 2].map(|axis| {
            let window @ Window { taps, dilation, before, .. } = self.windows[axis];
            Window { stride: 1, before: ((taps - 1) * dilation) as isize - before, outputs: lens[axis], ..window }
        });
        Correlation { x: &x, weight: &reversed(self.weight), windows, ..*self }.run(None, out)
    }

    /// One correlation, which has the features of every phase. The weight is transposed already.
    fn spread_at_once(&self, out: &Tensor) -> Result<()> {
        let ([groups, features, channels], lens) = ([0, 1, 2].map(|axis| self.weight.shape()[axis]), spatial(out));
        let (dtype, device, [sd, sh, sw]) = (out.dtype(), out.device(), self.windows.map(|window| window.stride));
        let windows = [0, 1, 2].map(|axis| {
            let Window { taps, stride, before, .. } = self.windows[axis];
            let (taps, skipped) = (taps.div_ceil(stride), before as usize / stride);
            let outputs = (lens[axis] + before as usize).div_ceil(stride) - skipped;
            Window { taps, stride: 1, dilation: 1, before: taps as isize - 1 - skipped as isize, outputs }
        });
        let ([td, th, tw], [od, oh, ow]) = (windows.map(|window| window.taps), windows.map(|window| window.outputs));
        let padded = Tensor::zeros(&[groups, features, channels, td * sd, th * sh, tw * sw], dtype, device)?;
        (0..3)
            .fold(padded.clone(), |view, axis| view.narrow(3 + axis, 0..self.windows[axis].taps))
            .assign(self.weight)?;
        let by_phase = padded
            .reshaped(&[groups, features, channels, td, sd, th, sh, tw, sw])?
            .transpose(&[0, 4, 6, 8, 1, 2, 3, 5, 7])?;
        let weight = reversed(&by_phase.reshaped(&[groups, sd * sh * sw * features, channels, td, th, tw])?);
        let tiled = |bias: &Tensor| {
            bias.reshaped(&[groups, 1, features])?
                .broadcast_to(&[groups, sd * sh * sw, features])?
                .reshape(&[-1])?
                .contiguous()
        };
        let (bias, images) = (self.bias.map(tiled).transpose()?, out.shape()[0]);

        let phases = new_images([images, groups * weight.shape()[1], od, oh, ow], dtype, device, true)?;
        Correlation { weight: &weight, bias: bias.as_ref(), windows, ..*self }.run(None, &phases)?;
        let split = phases
            .reshaped(&[images, groups, sd, sh, sw, features, od, oh, ow])?
            .transpose(&[0, 1, 5, 6, 2, 7, 3, 8, 4])?;
        let whole = [images, groups * features, od * sd, oh * sh, ow * sw];
        if whole == out.shape() {
            return out.reshaped(split.shape())?.assign(&split);
        }
        let uncropped = new_images(whole, dtype, device, is_channels_last(out))?;
        uncropped.reshaped(split.shape())?.assign(&split)?;
        let start = |axis: usize| self.windows[axis].before as usize % self.windows[axis].stride;
        out.assign(&(0..3).fold(uncropped, |view, axis| view.narrow(2 + axis, start(axis)..start(axis) + lens[axis])))
    }
}
