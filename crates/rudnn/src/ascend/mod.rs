//! The Ascend backend. What it declines goes through the host.

pub(crate) mod conv;
pub(crate) mod pointwise;
pub(crate) mod resample;
pub(crate) mod rows;

use rublas::Window;
use ruda_ascend::{Module, te_module};
use ruda_core::{DType, Result, Scalar};
use ruda_tensor::{
    Tensor,
    ascend::{Array, Program, TE, declined},
};

static IMAGES: Module = te_module!("rudnn/images.py", TE);

/// The channels in one block of NC1HWC0.
const BLOCK: usize = 16;
/// TE's limits on a window's taps, dilation and padding, and on its stride.
const MAX_SIZE: usize = 255;
const MAX_STRIDE: usize = 63;

/// The zeros before and after each of the two axes of float16 images, if TE takes such windows.
pub(crate) fn paddings(x: &Tensor, [depth, planar @ ..]: [Window; 3]) -> Result<[[usize; 2]; 2]> {
    if x.dtype() != DType::F16 || x.shape()[2] != 1 || depth != Window::identity(1) {
        return Err(declined(format_args!("{} images, or for three axes", x.dtype())));
    }
    let [height, width] = [0, 1].map(|axis| {
        let window = planar[axis];
        let after =
            (window.input(window.outputs - 1, window.taps - 1) + 1 - x.shape()[3 + axis] as isize).max(0) as usize;
        let is_small = window.taps.max(window.dilation).max(after) <= MAX_SIZE && window.stride <= MAX_STRIDE;
        let has_all = (x.shape()[3 + axis] + after) as isize <= window.input(window.outputs, window.taps - 1);
        usize::try_from(window.before)
            .ok()
            .filter(|&before| is_small && has_all && before <= MAX_SIZE)
            .map(|before| [before, after])
    });
    height.zip(width).map(Into::into).ok_or_else(|| declined("such a window"))
}

/// `[N, C, 1, H, W]` in NC1HWC0.
fn blocked(program: &mut Program, x: &Tensor) -> Result<Array> {
    let [n, c, _, h, w] = [0, 1, 2, 3, 4].map(|axis| x.shape()[axis]);
    let (blocks, is_last) = (c.div_ceil(BLOCK), crate::images::is_channels_last(x));
    let values = program.load(&if is_last { x.moved(1, 4) } else { x.clone() })?.shaped(&if is_last {
        [n, h * w, c]
    } else {
        [n, c, h * w]
    });
    let padded = program.pad(&values, 1 + usize::from(is_last), blocks * BLOCK, Scalar::Int(0))?;
    let (shape, order) =
        if is_last { ([n, h * w, blocks, BLOCK], [0, 2, 1, 3]) } else { ([n, blocks, BLOCK, h * w], [0, 1, 3, 2]) };
    Ok(program.transpose(&padded.shaped(&shape), &order)?.shaped(&[n, blocks, h, w, BLOCK]))
}

/// Stores `[N, C1, pixels, C0]`.
fn store_unblocked(program: &mut Program, out: &Tensor, values: &Array) -> Result<()> {
    let ([n, blocks, pixels], c) = ([0, 1, 2].map(|axis| values.shape[axis]), out.shape()[1]);
    let (all, whole) = (blocks * BLOCK, (blocks * BLOCK * pixels) as isize);
    let (order, axes, target) = match crate::images::is_channels_last(out) {
        true => ([0, 2, 1, 3], [(n, whole), (pixels, all as isize), (c, 1)], out.moved(1, 4)),
        false => ([0, 1, 3, 2], [(n, whole), (c, pixels as isize), (pixels, 1)], out.clone()),
    };
    let padded = program.transpose(values, &order)?;
    let result = program.select(&padded, &axes)?;
    program.store(&target, &result)
}
