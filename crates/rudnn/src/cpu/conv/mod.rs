//! Convolutions. All but `planes`, `shifts` and `strips` read a channels-last copy of the input. All store in any layout.

mod depthwise;
mod patches;
mod planes;
mod shifts;
mod slabs;
mod strips;
pub(crate) mod winograd;

use std::{iter, ops::Range, ptr, slice};

use rublas::{Panels, Window, arrays::widened};
use ruda_core::{DType, Result, merge_axes, offsets_at};
use ruda_cpu::{
    math::{gelu, relu, silu},
    vectorized,
};
use ruda_tensor::{Tensor, cpu::Block};

use super::{Wide, lanes::update};
use crate::{
    Activation,
    conv::{Config, Correlation, Geometry},
};

/// The fewest sums that get their biases at a time, where pixels have few.
const BIAS_RUN: usize = 128;
/// A window with no more elements takes longer to gather than to multiply.
const SMALL_WINDOW: usize = 32;

/// The best first.
pub(crate) fn configs(problem: &Correlation, is_packed: bool) -> Vec<Config> {
    let (geometry, pays_from) = (problem.geometry(), winograd::PAYS_FROM_TILES[usize::from(is_packed)]);
    let tiles = winograd::suits(&geometry, problem.x).then(|| winograd::tiles(&geometry, problem.x));
    let has_planes = !is_packed && planes::suits(problem) && planes::pays(problem);
    match tiles {
        _ if is_depthwise(&geometry) => {
            let mut configs = Vec::from_iter(has_planes.then_some(Config::Planes));
            configs.extend([Config::Depthwise, Config::Patches]);
            if slabs::suits(problem) {
                let is_best = slabs::pays(problem) && !(has_planes && problem.windows[2].outputs >= planes::LONG_LINE);
                configs.insert(usize::from(!is_best), Config::Slabs);
            }
            configs
        }
        _ if has_planes && problem.x.strides()[4] == 1 => vec![Config::Planes, Config::Patches],
        _ if shifts::suits(problem) => vec![Config::Shifts, Config::Patches],
        _ if has_planes => vec![Config::Planes, Config::Patches],
        Some(tiles) if tiles >= pays_from && may_widen(problem) => vec![Config::Winograd, Config::Patches],
        Some(_) => vec![Config::Patches, Config::Winograd],
        None if strips::suits(problem) && may_widen(problem) => vec![Config::Strips, Config::Patches],
        None => vec![Config::Patches],
    }
}

/// bfloat16 products have instructions of their own, which a copy in float32 would lose.
fn may_widen(problem: &Correlation) -> bool {
    let geometry = problem.geometry();
    problem.x.dtype() != DType::BF16 || geometry.taps() * geometry.channels <= SMALL_WINDOW
}

/// Whether the images and the windows have no depth.
fn is_flat(problem: &Correlation) -> bool {
    problem.windows[0] == Window::identity(1) && problem.x.shape()[2] == 1
}

fn is_depthwise(geometry: &Geometry) -> bool {
    geometry.channels == 1 && geometry.groups > 1 && geometry.features < 8
}

pub(crate) fn correlate(problem: &Correlation, config: Option<Config>, out: &Tensor) -> Result<()> {
    if problem.residual.is_some() && (out.dtype() != widened(out.dtype()) || out.strides()[1] != 1) {
        return problem.add_residual_after(config, out);
    }
    in_wide!(out.dtype(), correlate_as(problem, config.unwrap_or_else(|| configs(problem, false)[0]), out))
}

fn correlate_as<T: Wide>(problem: &Correlation, config: Config, out: &Tensor) -> Result<()> {
    let bias = problem.bias.map_or_else(|| Ok(vec![T::zero(); out.shape()[1]]), Tensor::to_vec)?;
    let results = Results {
        pixels: Pixels::of(out),
        bias: bias.repeat(BIAS_RUN.div_ceil(bias.len())),
        residual: problem.residual.map(Pixels::of),
        activation: problem.activation,
    };
    match config {
        Config::Planes if planes::suits(problem) => planes::correlate(problem, &results),
        Config::Slabs if slabs::suits(problem) => slabs::correlate(problem, &results),
        Config::Shifts if shifts::suits(problem) => shifts::correlate(problem, &results),
        Config::Strips if strips::suits(problem) => strips::correlate(problem, &results),
        Config::Depthwise => depthwise::correlate(problem, &results),
        Config::Winograd if winograd::correlate(problem, &results)? => Ok(()),
        Config::Winograd => match problem.panels.map(winograd::untransformed).transpose()? {
            Some(by_tap) => {
                patches::correlate(&Correlation { panels: Some(&Panels::new(&by_tap)?), ..*problem }, &results)
            }
            None => patches::correlate(problem, &results),
        },
        _ => patches::correlate(problem, &results),
    }
}

pub(crate) fn weight_gradient(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    use depthwise::weight_gradient as of_depthwise;
    use patches::weight_gradient as of_patches;
    match is_depthwise(geometry) {
        true => in_wide!(x.dtype(), of_depthwise(geometry, x, gradient)),
        false => in_wide!(x.dtype(), of_patches(geometry, x, gradient)),
    }
}

/// Images as a matrix, with a row for each pixel of each.
struct Pixels<'a> {
    images: &'a Tensor,
    axes: ruda_core::Axes<1>,
}

impl<'a> Pixels<'a> {
    fn of(images: &'a Tensor) -> Self {
        let (lens, strides) =
            ([0, 2, 3, 4].map(|axis| images.shape()[axis]), [0, 2, 3, 4].map(|axis| images.strides()[axis]));
        Self { images, axes: merge_axes(&lens, [&strides]) }
    }

    /// Visits some pixels in runs that are evenly spaced: the block from a channel on, and its rows among those pixels.
    #[inline]
    fn for_each_run(&self, pixels: Range<usize>, channel: usize, mut visit: impl FnMut(Block, Range<usize>)) {
        let (inner, mut next) = (self.axes.last().copied().unwrap_or(ruda_core::Axis::UNIT), pixels.start);
        let first = Block {
            start: self.images.address() as _,
            dtype: self.images.dtype(),
            strides: [inner.strides[0], self.images.strides()[1]],
        };
        while next < pixels.end {
            let end = pixels.end.min((next + 1).next_multiple_of(inner.len));
            visit(
                first.offset(offsets_at(&self.axes, next)[0] + channel as isize * first.strides[1]),
                next - pixels.start..end - pixels.start,
            );
            next = end;
        }
    }

    /// # Safety
    /// The pixels and the channels exist, and the block has room for them.
    unsafe fn load(&self, target: Block, pixels: Range<usize>, channels: Range<usize>) {
        // SAFETY: by the contract.
        self.for_each_run(pixels, channels.start, |source, rows| unsafe {
            target.offset(rows.start as isize * target.strides[0]).assign(source, [rows.len(), channels.len()]);
        });
    }

    /// # Safety
    /// Likewise, and no other thread has those pixels. The block is either they or apart from them.
    unsafe fn store(&self, source: Block, pixels: Range<usize>, channels: Range<usize>) {
        // SAFETY: by the contract.
        self.for_each_run(pixels, channels.start, |target, rows| unsafe {
            let source = source.offset(rows.start as isize * source.strides[0]);
            if source.start != target.start {
                target.assign(source, [rows.len(), channels.len()]);
            }
        });
    }
}

/// Where sums go, and what is done to them on the way.
struct Results<'a, T> {
    pixels: Pixels<'a>,
    /// Repeated, for runs of several pixels.
    bias: Vec<T>,
    /// Of `T`, with dense channels.
    residual: Option<Pixels<'a>>,
    activation: Option<Activation>,
}

impl<T: Wide> Results<'_, T> {
    /// [`update`], and then the activation.
    #[inline(always)]
    fn activate<const N: usize>(&self, sums: &mut [T], rows: [&[T]; N], biased: impl Fn(T, [T; N]) -> T) {
        match self.activation {
            None => update(sums, rows, biased),
            Some(Activation::Relu) => update(sums, rows, |sum, terms| relu(biased(sum, terms))),
            Some(Activation::Gelu) => update(
                sums,
                rows,
                #[inline(always)]
                |sum, terms| gelu(biased(sum, terms)),
            ),
            Some(_) => update(
                sums,
                rows,
                #[inline(always)]
                |sum, terms| silu(biased(sum, terms)),
            ),
        }
    }

    /// Some results themselves, if their sums can be made where they lie, with a row for each pixel.
    fn own_room(&self, pixels: Range<usize>, features: Range<usize>) -> Option<*mut [T]> {
        let (out, width) = (self.pixels.images, features.len());
        let is_dense = out.dtype() == T::DTYPE && out.shape()[1] == width && out.strides()[1] == 1;
        let is_one_run = matches!(self.pixels.axes[..], [axis] if axis.strides == [width as isize]);
        let is_free = self.residual.as_ref().is_none_or(|residual| !residual.images.may_overlap(out));
        let first = (out.address() as *mut T).wrapping_add(pixels.start * width);
        (is_dense && is_one_run && is_free).then_some(ptr::slice_from_raw_parts_mut(first, pixels.len() * width))
    }

    /// # Safety
    /// These results exist, and no other thread has them.
    unsafe fn store(&self, sums: &mut [T], pitch: usize, pixels: Range<usize>, features: Range<usize>) {
        let (bias, width) = ([&self.bias[features.start..]], features.len());
        let is_dense = pitch == width && width == self.pixels.images.shape()[1];
        let (step, run) = if is_dense { (self.bias.len(), self.bias.len()) } else { (pitch, width) };
        if let Some(residual) = &self.residual {
            residual.for_each_run(pixels.clone(), features.start, |block, rows| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (own, row) in rows.enumerate() {
                            // SAFETY: the residual has these pixels and features.
                            let terms = unsafe { slice::from_raw_parts(block.row(own).start.cast(), width) };
                            update(&mut sums[row * pitch..][..width], [terms], |sum, [term]| sum + term);
                        }
                    },
                );
            });
        }
        vectorized(
            #[inline(always)]
            || {
                let end = (pixels.len() * pitch + width).saturating_sub(pitch);
                for first in (0..pixels.len() * pitch).step_by(step) {
                    self.activate(&mut sums[first..end.min(first + run)], bias, |sum, [bias]| sum + bias);
                }
            },
        );
        // SAFETY: by the contract; the loop above has reached every sum.
        unsafe { self.pixels.store(super::buffers::as_rows(sums, pitch), pixels, features) };
    }
}

/// Cuts some results into runs along their lines, whose windows meet images of this width with the same taps. Each is
/// the image, the depth, the height and the width of its first result, and its rows among those results.
#[inline(always)]
fn runs(geometry: &Geometry, len: usize, pixels: Range<usize>) -> impl Iterator<Item = ([usize; 4], Range<usize>)> {
    let ([depth, height, width], window) = (geometry.windows.map(|window| window.outputs), geometry.windows[2]);
    let until = move |gap: isize| (gap.max(0) as usize).div_ceil(window.stride).min(width);
    let inside = until(window.before)..until(len as isize - window.input(0, window.taps - 1));
    let (line, mut done) = (pixels.start / width, 0);
    let mut next = [line / height / depth, line / height % depth, line % height, pixels.start % width];
    iter::from_fn(move || {
        let (place, first) = (next, done);
        let count = if inside.contains(&place[3]) { inside.end - place[3] } else { 1 };
        (next[3], done) = (place[3] + count, pixels.len().min(first + count));
        for (axis, len) in [(3, width), (2, height), (1, depth)] {
            if next[axis] == len {
                (next[axis], next[axis - 1]) = (0, next[axis - 1] + 1);
            }
        }
        (first < done).then_some((place, first..done))
    })
}

/// The depth, the height and the width of each tap.
fn taps(geometry: &Geometry) -> impl Iterator<Item = [usize; 3]> + use<> {
    let [_, height, width] = geometry.windows.map(|window| window.taps);
    (0..geometry.taps()).map(move |tap| [tap / width / height, tap / width % height, tap % width])
}
