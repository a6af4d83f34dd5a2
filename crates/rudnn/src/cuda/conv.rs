//! Convolutions as implicit GEMM, on `rublas`'s kernels, which gather the windows of channels-last images as they load.

use rublas::{WindowedProduct, kernel::MatmulConfig};
use ruda_core::Result;
use ruda_tensor::{Tensor, cuda::ACCESS_BYTES};

use super::{depthwise, limits_of, padded};
use crate::{
    conv::{Config, Correlation, Geometry},
    images::spatial,
};

/// Groups with up to this many weights at a tap would leave the tensor cores mostly idle.
const DEPTHWISE_WEIGHTS: usize = 16;

fn is_depthwise(geometry: &Geometry) -> bool {
    geometry.channels * geometry.features <= DEPTHWISE_WEIGHTS
}

/// `[images, depth, height, width, groups, channels]`.
fn by_group(x: &Tensor, groups: usize) -> Result<Tensor> {
    x.moved(1, 4).reshaped(&[&x.shape()[..1], &spatial(x), &[groups, x.shape()[1] / groups]].concat())
}

fn whole_accesses(x: &Tensor) -> usize {
    x.shape()[x.rank() - 1].next_multiple_of(ACCESS_BYTES / x.dtype().size())
}

/// The same, as the kernels read it.
fn aligned(x: &Tensor, groups: usize) -> Result<Tensor> {
    by_group(x, groups).and_then(|images| padded(&images, whole_accesses(&images)))
}

/// The best first.
pub(crate) fn configs(problem: &Correlation) -> Result<Vec<Config>> {
    let (geometry, images) = (problem.geometry(), by_group(problem.x, problem.geometry().groups)?);
    let images = images.narrow(5, 0..1).broadcast_to(&[&images.shape()[..5], &[whole_accesses(&images)]].concat())?;
    let product = WindowedProduct {
        images: &images,
        windows: geometry.windows,
        features: geometry.features,
        sums_windows: false,
    };
    let mut configs: Vec<_> =
        product.configs(limits_of(problem.x)?).unwrap_or_default().into_iter().map(Config::Windowed).collect();
    configs.insert(if is_depthwise(&geometry) { 0 } else { configs.len() }, Config::Depthwise);
    Ok(configs)
}

pub(crate) fn correlate(problem: &Correlation, config: Option<Config>, out: &Tensor) -> Result<()> {
    match config.map_or_else(
        || if is_depthwise(&problem.geometry()) { Ok(Config::Depthwise) } else { Ok(configs(problem)?[0]) },
        Ok,
    )? {
        Config::Windowed(config) => multiply(problem, config, out),
        config if problem.residual.is_some() => problem.add_residual_after(Some(config), out),
        _ => depthwise::correlate(problem, out),
    }
}

fn multiply(problem: &Correlation, config: MatmulConfig, out: &Tensor) -> Result<()> {
    let geometry @ Geometry { groups, features, windows, .. } = problem.geometry();
    let (images, pixels) = (aligned(problem.x, groups)?, out.shape()[0] * geometry.pixels());
    let product = WindowedProduct { images: &images, windows, features, sums_windows: false };
    let weight = padded(&problem.weight.moved(2, 5), product.channels(config)?)?;
    let weight = weight.reshaped(&[groups, features, weight.size() / groups / features])?.moved(2, 1);
    let (view, shape) = (by_group(out, groups)?, [pixels, groups, features]);
    let is_matrix = view.layout().reshape(&shape)?.is_some() && (out.strides()[1] == 1 || out.shape()[1] == 1);
    if problem.residual.is_some() && !is_matrix {
        return problem.add_residual_after(Some(Config::Windowed(config)), out);
    }
    let residual = problem.residual.map(|residual| by_group(residual, groups)?.reshaped(&shape)).transpose()?;
    let addends = [problem.bias, residual.as_ref()];
    let result = if is_matrix { view.clone() } else { Tensor::empty(view.shape(), out.dtype(), out.device())? };
    // SAFETY: the config is of a product like this one, and the operands have just been laid out as it needs.
    unsafe { product.launch(config, &weight, addends, problem.activation, &result.reshaped(&shape)?.moved(1, 0))? };
    view.assign(&result)
}

pub(crate) fn weight_gradient(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let Geometry { groups, features, channels, windows } = *geometry;
    if is_depthwise(geometry) {
        return depthwise::weight_gradient(geometry, x, gradient);
    }
    let (images, slopes) = (aligned(x, groups)?, aligned(gradient, groups)?);
    let product = WindowedProduct { images: &images, windows, features, sums_windows: true };
    let (config, pitch) = (product.configs(limits_of(x)?)?[0], slopes.shape()[5]);
    let slopes = slopes.reshaped(&[slopes.size() / groups / pitch, groups, pitch])?.narrow(2, 0..features).moved(1, 0);
    let (padded, [depth, height, width]) = (product.channels(config)?, windows.map(|window| window.taps));
    let sums = Tensor::empty(&[groups, geometry.taps() * padded, features], x.dtype(), x.device())?;
    // SAFETY: the config is this product's, and the operands have just been laid out as it needs.
    unsafe { product.launch(config, &slopes, [None; 2], None, &sums)? };
    sums.reshaped(&[groups, depth, height, width, padded, features])?
        .narrow(4, 0..channels)
        .transpose(&[0, 5, 4, 1, 2, 3])
}
