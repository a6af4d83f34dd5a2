//! A product whose `a` is the windows of some images, which any tiled kernel gathers as it loads: `windows.cuh`.

use ruda_core::{Axis, DType, Result, ensure, error};
use ruda_cuda::{Gpu, ImageAxis, Limits, MapElement, TensorMap};
use ruda_tensor::{
    Stream, Tensor,
    cuda::{ACCESS_BYTES, Divisor},
};

use super::{Addressing, Config, Kernel, launch_parts};
use crate::{
    Activation, Window,
    gemm::{self, Matrix, Problem, distance},
    kernel::{Choice, MatmulConfig},
};

/// The channels in one of TMA's boxes, and its longest step between windows.
const BOX_CHANNELS: usize = 64;
const LONGEST_STEP: usize = 8;
/// Coordinates are 32-bit.
const MAX_REACH: usize = 1 << 29;

/// For each group, `a` has a row for each window, and a column for each channel of each tap.
#[derive(Clone, Copy)]
pub struct WindowedProduct<'a> {
    /// `[images, depth, height, width, groups, channels]`, contiguous, with channels that fill whole accesses.
    pub images: &'a Tensor,
    /// Along the depth, the height and the width.
    pub windows: [Window; 3],
    /// The columns of `b`.
    pub features: usize,
    /// The product is of the transpose of `a`, and so sums over the windows.
    pub sums_windows: bool,
}

pub(super) struct Windows {
    images: Tensor,
    axes: [Window; 3],
    padded_channels: usize,
}

/// `Windows` in `windows.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct WindowArguments {
    outputs: [Divisor; 3],
    taps: [Divisor; 3],
    padded_channels: Divisor,
    steps: [isize; 4],
    tap_steps: [isize; 3],
    lens: [i32; 3],
    strides: [i32; 3],
    dilations: [i32; 3],
    before: [i32; 3],
    channels: i32,
}

impl WindowArguments {
    /// For a matrix with up to four axes of rows and of columns, by length and stride. The last column's is dense.
    pub(super) fn of_modes(rows: &[(usize, isize)], columns: &[(usize, isize)]) -> Self {
        let [rows, columns] = [rows, columns].map(|axes| [&[(1, 0); 4][axes.len()..], axes].concat());
        Self {
            outputs: [1, 2, 3].map(|axis| Divisor::new(rows[axis].0)),
            taps: [0, 1, 2].map(|axis| Divisor::new(columns[axis].0)),
            padded_channels: Divisor::new(columns[3].0),
            steps: [0, 1, 2, 3].map(|axis| rows[axis].1),
            tap_steps: [0, 1, 2].map(|axis| columns[axis].1),
            lens: [i32::MAX; 3],
            strides: [1; 3],
            dilations: [1; 3],
            before: [0; 3],
            channels: columns[3].0 as i32,
        }
    }
}

impl Windows {
    pub(super) fn rank(&self) -> usize {
        if self.images.shape()[1] == 1 && self.axes[0] == Window::identity(1) { 2 } else { 3 }
    }

    pub(super) fn arguments(&self) -> WindowArguments {
        let (shape, axes) = (self.images.shape(), self.axes);
        WindowArguments {
            outputs: axes.map(|axis| Divisor::new(axis.outputs)),
            taps: axes.map(|axis| Divisor::new(axis.taps)),
            padded_channels: Divisor::new(self.padded_channels),
            steps: [1, 2, 3, 4].map(|inner| shape[inner..].iter().product::<usize>() as isize),
            tap_steps: [2, 3, 4].map(|inner| shape[inner..].iter().product::<usize>() as isize),
            lens: [1, 2, 3].map(|axis| shape[axis] as i32),
            strides: axes.map(|axis| axis.stride as i32),
            dilations: axes.map(|axis| axis.dilation as i32),
            before: axes.map(|axis| axis.before as i32),
            channels: shape[5] as i32,
        }
    }

    fn image_axes(&self) -> Vec<ImageAxis> {
        let shape = self.images.shape();
        let axis = |axis: usize, window: Window| ImageAxis {
            len: shape[axis],
            byte_stride: shape[axis + 1..].iter().product::<usize>() * self.images.dtype().size(),
            corners: [-window.before, window.input(window.outputs - 1, 0) + 1 - shape[axis] as isize]
                .map(|at| at as i32),
            step: window.stride,
        };
        let spatial = (0..3).rev().take(self.rank()).map(|at| axis(at + 1, self.axes[at]));
        spatial.chain([axis(0, Window::identity(shape[0]))]).collect()
    }

    /// A box that ran past a group's channels would read the next group's.
    fn suits_tma(&self) -> bool {
        let ([groups, channels], range) =
            ([4, 5].map(|axis| self.images.shape()[axis]), if self.rank() == 2 { 128 } else { 16 });
        let is_near = |axis: &ImageAxis| axis.corners.iter().all(|corner| (-range..range).contains(corner));
        (groups == 1 || channels.is_multiple_of(BOX_CHANNELS))
            && self.image_axes().iter().all(|axis| is_near(axis) && axis.step <= LONGEST_STEP)
            && self.axes.iter().all(|axis| (axis.taps - 1) * axis.dilation < 2 * range as usize)
    }

    pub(super) fn tensor_map(&self, gpu: &Gpu, rows: usize) -> Result<TensorMap> {
        let (address, channels) = (self.images.address(), self.images.shape()[4..].iter().product());
        TensorMap::of_windows(gpu, MapElement::Bytes(2), address, channels, &self.image_axes(), [BOX_CHANNELS, rows])
    }
}

impl WindowedProduct<'_> {
    fn padded_to(&self, unit: usize) -> Windows {
        let padded_channels = self.images.shape()[5].next_multiple_of(unit);
        Windows { images: self.images.clone(), axes: self.windows, padded_channels }
    }

    fn windows_for(&self, kernel: Kernel) -> Windows {
        self.padded_to(if let Kernel::Wgmma { .. } = kernel { BOX_CHANNELS } else { 1 })
    }

    fn taps(&self) -> usize {
        self.windows.iter().map(|axis| axis.taps).product()
    }

    /// With no tensors, it is for a `b` and a result like those that [`WindowedProduct::launch`] is given.
    fn problem(&self, windows: &Windows, operands: Option<[&Tensor; 2]>) -> Problem {
        let (shape, dtype, n) = (self.images.shape(), self.images.dtype(), self.features);
        let (rows, columns) = (
            self.windows.iter().fold(shape[0], |rows, axis| rows * axis.outputs),
            self.taps() * windows.padded_channels,
        );
        let a = Matrix::row_major(self.images.address(), dtype, rows, columns, columns);
        let (a, mut b) = match self.sums_windows {
            true => {
                (a.transposed(), Matrix::row_major(0, dtype, rows, n, n.next_multiple_of(ACCESS_BYTES / dtype.size())))
            }
            false => (a, Matrix::row_major(0, dtype, n, columns, columns).transposed()),
        };
        let (mut out, mut strides) = (Matrix::row_major(0, dtype, a.rows, n, n), [shape[5] as isize, 0, n as isize, 0]);
        for ((matrix, slot), tensor) in [(&mut b, 1), (&mut out, 3)].into_iter().zip(operands.into_iter().flatten()) {
            [strides[slot], matrix.row_stride, matrix.column_stride] = [0, 1, 2].map(|axis| tensor.strides()[axis]);
            matrix.address = tensor.address();
        }
        let batch = [Axis { len: shape[4], strides }].into_iter().filter(|groups| groups.len > 1).collect();
        Problem::plain(batch, a, b, out)
    }

    /// The quickest first.
    pub fn configs(&self, limits: &Limits) -> Result<Vec<MatmulConfig>> {
        let (mut configs, lens) = (Vec::new(), &self.images.shape()[1..4]);
        let reach =
            self.windows.iter().zip(lens).map(|(axis, len)| {
                axis.input(axis.outputs, axis.taps).unsigned_abs() + axis.before.unsigned_abs() + len
            });
        let is_near = reach.max().is_some_and(|reach| reach <= MAX_REACH);
        for by_tma in [true, false].into_iter().filter(|_| is_near) {
            let windows = self.padded_to(if by_tma { BOX_CHANNELS } else { 1 });
            let (problem, takes_tma) = (self.problem(&windows, None), by_tma && windows.suits_tma());
            let suits = |config: &Config| match config.kernel {
                Kernel::Wgmma { .. } => takes_tma,
                Kernel::Direct { .. } => false,
                _ => !by_tma,
            };
            let candidates = Config::candidates(&problem, limits, false).filter(suits);
            let fitting = candidates.filter(|config| config.kernel.stages(&problem, limits).is_some());
            configs.extend(fitting.map(|config| (config.cycles(&problem, limits, self.taps()) as u64, config)));
        }
        ensure!(
            !configs.is_empty(),
            Unsupported,
            "{:?} has too many windows, or too wide ones, for one launch",
            self.images
        );
        configs.sort_by_key(|config| config.0);
        Ok(configs.into_iter().map(|(_, config)| MatmulConfig(Choice::Gemm(gemm::Config::Cuda(config)))).collect())
    }

    /// The channels that `a` has for each tap. Those beyond the images' are zeros.
    pub fn channels(&self, config: MatmulConfig) -> Result<usize> {
        Ok(self.windows_for(of_cuda(config)?.kernel).padded_channels)
    }

    /// Queues `activation(a @ b + bias + residual)`.
    ///
    /// # Safety
    /// The config is one of [`WindowedProduct::configs`]. `b` and `out` have a matrix for each group, in the images'
    /// dtype, and `out` is not empty, has dense rows and overlaps nothing. `b` is dense along the channels or else the
    /// features, in lines that are aligned. The bias is contiguous, with a row for each group, and the residual
    /// lies as `out` does.
    pub unsafe fn launch(
        &self,
        config: MatmulConfig,
        b: &Tensor,
        [bias, residual]: [Option<&Tensor>; 2],
        activation: Option<Activation>,
        out: &Tensor,
    ) -> Result<()> {
        let config = of_cuda(config)?;
        let windows = self.windows_for(config.kernel);
        let problem = self.problem(&windows, Some([b, out]));
        let c = bias.map(|bias| Matrix::row_major(bias.address(), bias.dtype(), problem.out.rows, self.features, 0));
        let (bytes, addends) = (config.workspace_layout(&problem)[0], bias.into_iter().chain(residual));
        let problem = Problem { c, residual: residual.map(|residual| distance(out, residual)), activation, ..problem };
        let workspace = (bytes > 0).then(|| Tensor::empty(&[bytes], DType::U8, out.device())).transpose()?;
        let stream =
            Stream::prepared([self.images, b].into_iter().chain(addends), &[out, workspace.as_ref().unwrap_or(out)])?;
        let scratch = workspace.as_ref().map_or(0, Tensor::address);
        // SAFETY: by the contract; the tensors' use is announced.
        unsafe { launch_parts(&problem, config, Addressing::Windowed(&windows), scratch, stream.cuda()?) }
    }
}

fn of_cuda(config: MatmulConfig) -> Result<Config> {
    match config.0 {
        Choice::Gemm(gemm::Config::Cuda(config)) => Ok(config),
        _ => Err(error!(Value, "the config \"{config}\" is not one for windows")),
    }
}
