//! Convolutions whose groups have few channels: `depthwise.cu`.

use rublas::{Window, arrays::widened};
use ruda_core::{Axis, DType, Result, step_count};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{
    Stream, Tensor,
    cuda::{Divisor, index_type, nest, runs_align},
};
use ruprim::{Reduce, Reduction};

use super::{address_or_null, limits_of, vector_width};
use crate::{
    Activation,
    conv::{Correlation, Geometry},
    images::{by_pixel, dense, is_channels_last, spatial},
};

const THREADS: usize = 128;
/// A thread's results along the width, if the inputs that they meet are no more than this many.
const RUN: usize = 4;
const LONGEST_SPAN: usize = 16;
/// With this many results, channels-last images are worth a launch that lays the weights out as they are.
const RELAYING_RESULTS: usize = 1 << 22;
const THREADS_PER_MULTIPROCESSOR: usize = 2048;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    kernel: &'static str,
    dtype: DType,
    activation: Option<Activation>,
    width: usize,
    index: DType,
    has_dense_weights: bool,
    /// The taps, the stride and the dilation, if a thread has a run of results.
    along: Option<[usize; 3]>,
}

impl Template for Instance {
    fn source(&self) -> Source {
        let source = Source::new(kernel_file!("rudnn/depthwise.cu"), self.kernel)
            .header(kernel_file!("ruda/activations.cuh"))
            .header(kernel_file!("ruda/nest.cuh"))
            .define("TYPE", type_name(self.dtype))
            .define("ACTIVATION", self.activation.map_or("identity", Activation::name))
            .define("WIDTH", self.width)
            .define("INDEX", type_name(self.index))
            .define("DENSE_WEIGHTS", self.has_dense_weights)
            .define("RUN", if self.along.is_some() { RUN } else { 1 });
        ["TAPS", "STRIDE", "DILATION"]
            .into_iter()
            .zip(self.along.into_iter().flatten())
            .fold(source, |source, (name, value)| source.define(name, value))
    }
}

/// `Problem` in `depthwise.cu`.
#[repr(C)]
struct Arguments {
    images: [[isize; 6]; 2],
    weight: usize,
    weight_strides: [isize; 3],
    bias: usize,
    count: usize,
    group_features: Divisor,
    sizes: [usize; 3],
    lens: [usize; 3],
    windows: [[isize; 3]; 5],
}

/// A loop that counts one of the five coordinates.
fn counting(coordinate: usize, len: usize, step: usize) -> Axis<5> {
    Axis { len, strides: std::array::from_fn(|own| (own == coordinate).into()) }.in_pieces(step)
}

/// The channels that a thread can take at once.
fn width_for(geometry: &Geometry, x: &Tensor, out: &Tensor, bias: Option<&Tensor>) -> usize {
    let strides = [x, out]
        .into_iter()
        .flat_map(|images| images.layout().axes().enumerate())
        .filter(|(axis, (len, _))| *axis != 1 && *len > 1);
    let is_dense = geometry.features * geometry.channels == 1 && [x.strides()[1], out.strides()[1]] == [1; 2];
    let bits = strides.fold(geometry.groups, |bits, (_, (_, stride))| bits | stride.unsigned_abs());
    if is_dense { vector_width(x.dtype(), bits, [x, out].into_iter().chain(bias)) } else { 1 }
}

/// `tensors` are the input, the result or its gradient, and the weight or the sums of its gradient.
fn launch(
    instance: Instance,
    geometry: &Geometry,
    tensors: [&Tensor; 3],
    bias: Option<&Tensor>,
    loops: [Axis<5>; 5],
    parts: Option<usize>,
) -> Result<()> {
    let [x, out, weight] = tensors;
    let stream =
        Stream::prepared(tensors.into_iter().chain(bias), &[if parts.is_some() { weight } else { out }])?.cuda()?;
    let fields: [fn(Window) -> isize; 5] =
        [|w| w.outputs as _, |w| w.taps as _, |w| w.stride as _, |w| w.dilation as _, |w| w.before];
    let arguments = Arguments {
        images: [x, out].map(|images| {
            std::array::from_fn(
                |field| if field == 0 { images.address() as isize } else { images.strides()[field - 1] },
            )
        }),
        weight: weight.address(),
        weight_strides: [0, 1, 2].map(|axis| weight.strides().get(axis).copied().unwrap_or(0)),
        bias: address_or_null(bias),
        count: step_count(&loops),
        group_features: Divisor::new(geometry.features),
        sizes: [geometry.channels, x.shape()[0], parts.unwrap_or(1)],
        lens: spatial(x),
        windows: fields.map(|field| geometry.windows.map(field)),
    };
    let (launch, loops) =
        (Launch::linear((arguments.count * parts.unwrap_or(1)).div_ceil(THREADS), THREADS, 0), nest(loops));
    let kernel = KERNELS.get(stream.gpu(), Instance { index: index_type(arguments.count), ..instance })?;
    // SAFETY: the arguments are those of `depthwise.cu`, and the tensors' use is announced.
    unsafe { kernel.launch(stream, launch, &[Argument::of(&arguments), Argument::of(&loops[..])]) }
}

pub(super) fn correlate(problem: &Correlation, out: &Tensor) -> Result<()> {
    let (geometry, dtype, Window { taps, stride, dilation, .. }) =
        (problem.geometry(), out.dtype(), problem.windows[2]);
    let mut weight = problem.weight.reshaped(&[out.shape()[1], geometry.channels, geometry.taps()])?;
    if is_channels_last(out) && out.size() >= RELAYING_RESULTS {
        weight = dense(&weight.transpose(&[2, 1, 0])?, dtype)?.transpose(&[2, 1, 0])?;
    }
    let bias = problem.bias.map(|bias| bias.astype(dtype)).transpose()?;
    let width = width_for(&geometry, problem.x, out, bias.as_ref());
    let has_dense_weights =
        weight.strides()[0] == 1 && runs_align(weight.address(), dtype, width, [weight.strides()[2]]);
    let along = ((RUN - 1) * stride + (taps - 1) * dilation < LONGEST_SPAN).then_some([taps, stride, dilation]);
    let steps = [1, width, 1, 1, if along.is_some() { RUN } else { 1 }];
    let loops = (if is_channels_last(out) { [0, 2, 3, 4, 1] } else { [0, 1, 2, 3, 4] })
        .map(|axis| counting(axis, out.shape()[axis], steps[axis]));
    let instance = Instance {
        kernel: "depthwise",
        dtype,
        activation: problem.activation,
        width,
        index: DType::U32,
        has_dense_weights,
        along,
    };
    launch(instance, &geometry, [problem.x, out, &weight], bias.as_ref(), loops, None)
}

pub(super) fn weight_gradient(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let (dtype, [depth, height, along]) = (x.dtype(), geometry.windows.map(|window| window.taps));
    let (x, gradient) = (by_pixel(x, dtype)?.moved(4, 1), by_pixel(gradient, dtype)?.moved(4, 1));
    let width = width_for(geometry, &x, &gradient, None);
    let loops = [
        counting(2, depth, 1),
        counting(3, height, 1),
        counting(4, along, 1),
        counting(1, geometry.channels, 1),
        counting(0, gradient.shape()[1], width),
    ];
    let rows = x.shape()[0] * geometry.pixels() / geometry.windows[2].outputs;
    let parts = (limits_of(&x)?.multiprocessors * THREADS_PER_MULTIPROCESSOR / step_count(&loops)).clamp(1, rows);
    let sums = Tensor::empty(&[parts, step_count(&loops) * width], widened(dtype), x.device())?;
    let instance = Instance {
        kernel: "depthwise_gradient",
        dtype,
        activation: None,
        width,
        index: DType::U32,
        has_dense_weights: true,
        along: None,
    };
    launch(instance, geometry, [&x, &gradient, &sums], None, loops, Some(parts))?;
    geometry.weight_from(&Reduce::new(Reduction::Sum, &sums).axes(&[0]).run()?, [3, 4, 5, 2, 0, 1])
}

#[cfg(test)]
pub(super) fn samples() -> Vec<(Source, u32)> {
    let first = Instance {
        kernel: "depthwise",
        dtype: DType::BF16,
        activation: Some(Activation::Gelu),
        width: 8,
        index: DType::U32,
        has_dense_weights: false,
        along: Some([3, 2, 1]),
    };
    let second = Instance {
        kernel: "depthwise_gradient",
        dtype: DType::F64,
        activation: None,
        width: 1,
        index: DType::U64,
        has_dense_weights: true,
        along: None,
    };
    vec![(first.source(), 90), (second.source(), 75)]
}
