//! Max and average pooling.

use rublas::Window;
use ruda_core::{Dims, Result, ensure};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use super::{Gathering, Indices, Rule, Table, Windows, resample, table::MAX_ENTRIES};
use crate::{
    call::{call, check_shape, delivered, float_dtype},
    images::{Images, is_channels_last, spatial},
};

/// Pooling over the last one to three axes of `[N, C, ...]` or `[C, ...]`. An option is given once, or for each axis.
///
/// The result has the input's layout.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let x = Tensor::from_slice(&[1.0f32, 5.0, 4.0, 2.0], &[1, 4])?;
/// assert_eq!(rudnn::Pool::max(1, [2]).run(&x, None)?.to_vec::<f32>()?, [5.0, 4.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    rank: usize,
    is_max: bool,
    /// If it is adaptive. An absent size is the input's.
    output_size: Option<Vec<Option<usize>>>,
    kernel_size: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Option<i64>,
}

/// For an adaptive pool, only the windows' `outputs` count.
struct Checked {
    images: Images,
    x: Tensor,
    windows: [Window; 3],
}

impl Pool {
    /// The largest of each window. NaN counts as the largest.
    pub fn max(rank: usize, kernel_size: impl Into<Vec<usize>>) -> Self {
        let (kernel_size, stride, padding, dilation) = (kernel_size.into(), Vec::new(), vec![0], vec![1]);
        let (ceil_mode, count_include_pad, divisor_override) = (false, true, None);
        Self {
            rank,
            is_max: true,
            output_size: None,
            kernel_size,
            stride,
            padding,
            dilation,
            ceil_mode,
            count_include_pad,
            divisor_override,
        }
    }

    /// The mean of each window.
    pub fn average(rank: usize, kernel_size: impl Into<Vec<usize>>) -> Self {
        Self { is_max: false, ..Self::max(rank, kernel_size) }
    }

    /// The largest of each of so many windows. An absent size is the input's.
    pub fn adaptive_max(rank: usize, output_size: impl Into<Vec<Option<usize>>>) -> Self {
        Self { output_size: Some(output_size.into()), ..Self::max(rank, [1]) }
    }

    /// The mean of each of so many windows.
    pub fn adaptive_average(rank: usize, output_size: impl Into<Vec<Option<usize>>>) -> Self {
        Self { is_max: false, ..Self::adaptive_max(rank, output_size) }
    }

    ruda_core::setters! {
        /// From one window to the next. With no values, it is the kernel's size.
        stride(stride: Vec<usize>);
        /// At each end. It is at most half of a window.
        padding(padding: Vec<usize>);
        /// From one element of a window to the next.
        dilation(dilation: Vec<usize>);
        /// Keeps a last window that runs past the padding.
        ceil_mode(ceil_mode: bool);
        /// Counts the padding in a mean, as it does by default.
        count_include_pad(count_include_pad: bool);
        /// Divides each sum by this.
        divisor_override(divisor_override: Option<i64>);
    }

    /// The pooled input.
    pub fn run(&self, input: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        call(self.names()[0], [("input", input)], [], out, |[x], [], out| {
            let checked = self.check(x)?;
            delivered(checked.images.lowered(&self.forward(&checked, Indices::None)?.0)?, out)
        })
    }

    /// For a max pool: the same, and the int64 position of each result in its channel of the input.
    pub fn run_with_indices(&self, input: &Tensor) -> Result<(Tensor, Tensor)> {
        call(self.names()[0], [("input", input)], [], None, |[x], [], _| {
            let checked = self.check(x)?;
            ensure!(self.is_max, Value, "only a max pool has indices");
            let (values, indices) = self.forward(&checked, Indices::Wanted)?;
            Ok((checked.images.lowered(&values)?, checked.images.lowered(&indices.expect("they were wanted"))?))
        })
    }

    /// The input's gradient. A max pool finds its indices again, unless they are given.
    pub fn backward(&self, grad_output: &Tensor, input: &Tensor, indices: Option<&Tensor>) -> Result<Tensor> {
        let required = [("grad_output", grad_output), ("input", input)];
        call(self.names()[1], required, [("indices", indices)], None, |[gradient, x], [indices], _| {
            let checked = self.check(x)?;
            let Checked { images, x, windows } = &checked;
            let shape = images.shape(&[&x.shape()[..2], &windows.map(|window| window.outputs)].concat());
            check_shape("grad_output", gradient, &shape)?;
            let indices = match indices {
                _ if !self.is_max => None,
                Some(given) => {
                    let (given, pixels) = (ruprim::as_indices("indices", given)?, spatial(x).iter().product::<usize>());
                    check_shape("indices", &given, &shape)?;
                    ruprim::check_range(&given, 0..=pixels as i64 - 1, |index, pixels| {
                        ruda_core::error!(Index, "a max pool's index {index} is not in a channel of {pixels} elements")
                    })?;
                    Some(images.lifted(&given)?)
                }
                None => self.forward(&checked, Indices::Wanted)?.1,
            };
            let (gathering, indices) = indices
                .as_ref()
                .map_or((Gathering::Sum, Indices::None), |given| (Gathering::Chosen, Indices::Given(given)));
            spread(gathering, *images, gradient, x, indices, |axis| self.table(&checked, axis))
        })
    }

    fn names(&self) -> [&'static str; 2] {
        let names = match (&self.output_size, self.is_max) {
            (None, true) => by_rank!("max_pool"),
            (None, false) => by_rank!("avg_pool"),
            (Some(_), true) => by_rank!("adaptive_max_pool"),
            (Some(_), false) => by_rank!("adaptive_avg_pool"),
        };
        names[self.rank.clamp(1, 3) - 1]
    }

    fn check(&self, input: &Tensor) -> Result<Checked> {
        let images = Images::of(input, self.rank)?;
        let x = images.lifted(input)?;
        let lens = spatial(&x);
        ensure!(!lens.contains(&0), Value, "input is {}, and a spatial axis cannot be empty", Dims(input.shape()));
        ensure!(self.divisor_override != Some(0), Value, "divisor_override cannot be zero");
        let mut windows = lens.map(Window::identity);
        if let Some(sizes) = &self.output_size {
            let sizes = images.each("output_size", sizes, None)?;
            (0..3).for_each(|axis| windows[axis].outputs = sizes[axis].unwrap_or(lens[axis]));
            return Ok(Checked { images, x, windows });
        }
        let taps = images.sizes("kernel_size", &self.kernel_size, 1)?;
        let strides = if self.stride.is_empty() { taps } else { images.sizes("stride", &self.stride, 1)? };
        let (paddings, dilations) =
            (images.sizes("padding", &self.padding, 0)?, images.sizes("dilation", &self.dilation, 1)?);
        for (axis, window) in windows.iter_mut().enumerate() {
            let (len, taps, stride, padding, dilation) =
                (lens[axis], taps[axis], strides[axis], paddings[axis], dilations[axis]);
            ensure!(
                padding <= taps / 2,
                Value,
                "padding is {padding}, which is more than half of the kernel_size {taps}"
            );
            let (reach, room) =
                ((taps - 1) * dilation + 1, len + 2 * padding + if self.ceil_mode { stride - 1 } else { 0 });
            ensure!(reach <= room, Value, "a window spans {reach}, and the padded input only {}", len + 2 * padding);
            // The last window must start before the padding does.
            let outputs = ((room - reach) / stride + 1).min((len + padding).div_ceil(stride));
            *window = Window { taps, stride, dilation, before: padding as isize, outputs };
        }
        Ok(Checked { images, x, windows })
    }

    fn forward(&self, checked: &Checked, indices: Indices) -> Result<(Tensor, Option<Tensor>)> {
        let (x, lens) = (&checked.x, checked.windows.map(|window| window.outputs));
        if !self.is_max && self.output_size.is_some() && lens == [1; 3] {
            return Ok((
                Reduce::new(Reduction::Mean, x).axes(&[2, 3, 4]).keepdims(true).dtype(float_dtype([x])?).run()?,
                None,
            ));
        }
        #[cfg(feature = "ascend")]
        if let (ruda_core::Device::Ascend(_), Indices::None, None) = (x.device(), indices, self.divisor_override) {
            return Ok((crate::ascend::resample::pool(x, checked.windows, self.is_max, self.count_include_pad)?, None));
        }
        let windows = Windows { table: &|axis| self.table(checked, axis), rules: self.rules(checked) };
        let gathering = if self.is_max { Gathering::Largest } else { Gathering::Sum };
        resample(gathering, checked.images, x, lens, indices, &windows)
    }

    fn rules(&self, Checked { x, windows, .. }: &Checked) -> Option<[Rule; 3]> {
        let is_plain = |(window, len): (&Window, usize)| {
            window.dilation == 1 && len.max(window.outputs.saturating_mul(window.taps)) <= MAX_ENTRIES
        };
        let rule = |window: Window| {
            let (taps, stride, before) = (window.taps as u32, window.stride as u32, window.before as u32);
            Rule { taps, stride, before, counted_padding: if self.count_include_pad { before } else { 0 } }
        };
        (self.output_size.is_none() && self.divisor_override.is_none() && windows.iter().zip(spatial(x)).all(is_plain))
            .then(|| windows.map(rule))
    }

    fn table(&self, checked: &Checked, axis: usize) -> Result<Table> {
        let (window, len) = (checked.windows[axis], spatial(&checked.x)[axis]);
        if self.output_size.is_some() {
            return adaptive_table(len, window.outputs);
        }
        Table::new(len, window.outputs, |output| {
            let taps_before = |end: isize| {
                ((end - window.input(output, 0)).max(0) as usize).div_ceil(window.dilation).min(window.taps)
            };
            let inside = taps_before(0)..taps_before(len as isize);
            let divisor = match self.divisor_override {
                Some(divisor) => [divisor as f64, 1.0, 1.0][axis],
                None if self.count_include_pad => taps_before(len as isize + window.before) as f64,
                None => inside.len() as f64,
            };
            (inside.map(move |tap| (window.input(output, tap) as usize, 1.0)), if self.is_max { 1.0 } else { divisor })
        })
    }
}

pub(super) fn adaptive_table(len: usize, outputs: usize) -> Result<Table> {
    Table::new(len, outputs, |output| {
        let inputs = output * len / outputs..((output + 1) * len).div_ceil(outputs);
        (inputs.clone().map(|input| (input, 1.0)), inputs.len() as f64)
    })
}

/// The gradient of `x`, in its dtype and layout, given the forward tables. Only `x` is lifted.
pub(super) fn spread(
    gathering: Gathering,
    images: Images,
    gradient: &Tensor,
    x: &Tensor,
    indices: Indices,
    table: impl Fn(usize) -> Result<Table>,
) -> Result<Tensor> {
    let (dtype, channels_last) = (float_dtype([x])?, is_channels_last(x));
    if gradient.size() == 0 {
        return Tensor::zeros(&images.shape(x.shape()), dtype, x.device());
    }
    let (gradient, transposed) = (images.lifted(gradient)?.astype(dtype)?, |axis| table(axis)?.transposed());
    let result = resample(gathering, images, &gradient, spatial(x), indices, &Windows::listed(&transposed))?.0;
    if is_channels_last(&result) == channels_last {
        return images.lowered(&result);
    }
    let copy = images.empty([0, 1, 2, 3, 4].map(|axis| x.shape()[axis]), dtype, x.device(), channels_last)?;
    copy.assign(&result)?;
    images.lowered(&copy)
}
