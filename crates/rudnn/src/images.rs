//! Arrays of one to three spatial axes, as kernels take them: `[N, C, depth, height, width]`.

use ruda_core::{DType, Device, Dims, Result, Shape, ensure, error};
use ruda_tensor::Tensor;

/// No option is larger, so that their sums and products do not overflow.
const MAX_OPTION: usize = i32::MAX as usize;

/// How the user's arrays differ from that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Images {
    pub(crate) rank: usize,
    is_batched: bool,
}

impl Images {
    /// `x` is `[N, C, ...]` or `[C, ...]`.
    pub(crate) fn of(x: &Tensor, rank: usize) -> Result<Self> {
        ensure!((1..=3).contains(&rank), Value, "there must be 1 to 3 spatial axes, not {rank}");
        let axes = ["L", "H, W", "D, H, W"][rank - 1];
        let fits = (rank + 1..=rank + 2).contains(&x.rank());
        ensure!(fits, Value, "input must be [N, C, {axes}] or [C, {axes}], not {}", Dims(x.shape()));
        Ok(Self { rank, is_batched: x.rank() == rank + 2 })
    }

    /// A view.
    pub(crate) fn lifted(self, x: &Tensor) -> Result<Tensor> {
        let (outer, spatial) = x.shape().split_at(x.rank() - self.rank);
        let mut lens = [1; 5];
        lens[2 - outer.len()..2].copy_from_slice(outer);
        lens[5 - self.rank..].copy_from_slice(spatial);
        x.reshaped(&lens)
    }

    /// The user's shape for these five lengths.
    pub(crate) fn shape(self, lens: &[usize]) -> Shape {
        lens[usize::from(!self.is_batched)..2].iter().chain(&lens[5 - self.rank..]).copied().collect()
    }

    pub(crate) fn lowered(self, x: &Tensor) -> Result<Tensor> {
        x.reshaped(&self.shape(x.shape()))
    }

    /// New lifted images. Channels-first ones are allocated in the user's shape, which spares torch a view of its own.
    pub(crate) fn empty(self, lens: [usize; 5], dtype: DType, device: Device, channels_last: bool) -> Result<Tensor> {
        match channels_last {
            true => new_images(lens, dtype, device, true),
            false => self.lifted(&Tensor::empty(&self.shape(&lens), dtype, device)?),
        }
    }

    /// An option that is given once or for each axis. The axes that the user lacks get `absent`.
    pub(crate) fn each<T: Copy>(self, name: &str, values: &[T], absent: T) -> Result<[T; 3]> {
        ensure!(
            [1, self.rank].contains(&values.len()),
            Value,
            "{name} has {} values for {} axes",
            values.len(),
            self.rank
        );
        Ok([0, 1, 2].map(|axis| (axis + self.rank).checked_sub(3).map_or(absent, |own| values[own % values.len()])))
    }

    /// The same for a size, which is at least `least`.
    pub(crate) fn sizes(self, name: &str, values: &[usize], least: usize) -> Result<[usize; 3]> {
        match values.iter().find(|value| !(least..=MAX_OPTION).contains(value)) {
            Some(value) => Err(error!(Value, "{name} must be from {least} to {MAX_OPTION}, not {value}")),
            None => self.each(name, values, least),
        }
    }
}

pub(crate) fn spatial(x: &Tensor) -> [usize; 3] {
    [3, 2, 1].map(|from_end| x.shape()[x.rank() - from_end])
}

/// Whether the channels are nearer in memory than any pixels are.
pub(crate) fn is_channels_last(x: &Tensor) -> bool {
    let mut pixels = x.layout().axes().skip(2).filter(|axis| axis.0 > 1 && axis.1 != 0).peekable();
    x.shape()[1] > 1
        && x.strides()[1] != 0
        && pixels.peek().is_some()
        && pixels.all(|axis| x.strides()[1].abs() < axis.1.abs())
}

pub(crate) fn new_images(lens: [usize; 5], dtype: DType, device: Device, channels_last: bool) -> Result<Tensor> {
    let [n, c, d, h, w] = lens;
    if channels_last {
        Ok(Tensor::empty(&[n, d, h, w, c], dtype, device)?.moved(4, 1))
    } else {
        Tensor::empty(&lens, dtype, device)
    }
}

/// `[N, depth, height, width, C]`, contiguous.
pub(crate) fn by_pixel(x: &Tensor, dtype: DType) -> Result<Tensor> {
    dense(&x.moved(1, 4), dtype)
}

/// Contiguous and in this dtype, after one copy at most.
pub(crate) fn dense(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype && x.is_contiguous() {
        return Ok(x.clone());
    }
    let copy = Tensor::empty(x.shape(), dtype, x.device())?;
    copy.assign(x).map(|()| copy)
}
