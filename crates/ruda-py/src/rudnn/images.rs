//! Convolution, pooling and interpolation.

use pyo3::{prelude::*, types::PyString};
use ruda::rudnn::{Activation, Convolution, Interpolation, InterpolationMode, Pool};
use ruda_core::{ensure, error};

use super::{Optional, Owned, called, each, in_order, real, sizes, unless_none};
use crate::{
    Array, Object,
    failure::Outcome,
    interop::{Call, choice},
    scalar,
};

/// `stride`, `padding`, `output_padding`, `dilation`, `groups` and `activation`.
pub(super) type Options<'py> = [Owned<'py>; 6];

pub(super) fn parse(
    rank: usize,
    is_transposed: bool,
    [stride, padding, output_padding, dilation, groups, activation]: &Options,
) -> Outcome<Convolution> {
    let call = if is_transposed { Convolution::transposed(rank) } else { Convolution::new(rank) };
    let call = match padding.cast::<PyString>().ok().map(|text| text.to_str()).transpose()? {
        None => call.padding(sizes("padding", padding)?),
        Some(text @ ("same" | "valid")) => call.same_padding(text == "same"),
        Some(text) => return Err(error!(Value, "padding must be sizes, \"same\" or \"valid\", not {text:?}").into()),
    };
    let activation: Option<Activation> = choice("activation", Some(activation).filter(|name| !name.is_none()))?;
    let call = call.stride(sizes("stride", stride)?).dilation(sizes("dilation", dilation)?).activation(activation);
    Ok(call.output_padding(sizes("output_padding", output_padding)?).groups(scalar::count("groups", groups)?))
}

/// `backward` is the result's gradient, and which of the operands' are wanted.
#[pyfunction]
pub(super) fn convolution<'py>(
    name: &str,
    rank: usize,
    operands: (Owned<'py>, Owned<'py>, Option<Owned<'py>>),
    options: Options,
    backward: Option<(Owned<'py>, Owned<'py>)>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let (call, (x, weight, bias)) = (parse(rank, name.contains("transpose"), &options)?, &operands);
        let Some((gradient, wanted)) = &backward else {
            return Call::arrangement([x, weight], [bias.as_ref()], out, |[x, weight], [bias], out| {
                call.run(x, weight, bias, out)
            });
        };
        let wanted = <[bool; 3]>::try_from(each(wanted, |flag| scalar::flag("output_mask", flag))?);
        let call = call.gradients(wanted.map_err(|_| error!(Value, "output_mask must have three flags"))?);
        Call::results([gradient, x, weight], [bias.as_ref()], None, |[gradient, x, weight], [bias], _| {
            call.backward(gradient, x, weight, bias).map(in_order)
        })
    })
}

/// `options` are those of the function of this name, in order, up to `return_indices`. `backward` is the result's
/// gradient, and maybe the indices.
#[pyfunction]
pub(super) fn pool<'py>(
    name: &str,
    rank: usize,
    x: Object<'_, 'py>,
    options: Vec<Owned<'py>>,
    backward: Option<(Owned<'py>, Option<Owned<'py>>)>,
    return_indices: Object,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let is_max = name.contains("max");
        let call = match &options[..] {
            [size] => {
                let size = each(size, |len| unless_none(len, |len| scalar::count("output_size", len)))?;
                if is_max { Pool::adaptive_max(rank, size) } else { Pool::adaptive_average(rank, size) }
            }
            [kernel_size, stride, padding, rest @ ..] => {
                let call = match (sizes("kernel_size", kernel_size)?, rest) {
                    (taps, [dilation, ceil_mode]) => Pool::max(rank, taps)
                        .dilation(sizes("dilation", dilation)?)
                        .ceil_mode(scalar::flag("ceil_mode", ceil_mode)?),
                    (taps, [ceil_mode, counts, divisor]) => Pool::average(rank, taps)
                        .ceil_mode(scalar::flag("ceil_mode", ceil_mode)?)
                        .count_include_pad(scalar::flag("count_include_pad", counts)?)
                        .divisor_override(unless_none(divisor, |divisor| {
                            Ok(scalar::integer("divisor_override", divisor)? as i64)
                        })?),
                    _ => return Err(error!(Type, "these are not a pool's options").into()),
                };
                call.stride(unless_none(stride, |stride| sizes("stride", stride))?.unwrap_or_default())
                    .padding(sizes("padding", padding)?)
            }
            _ => return Err(error!(Type, "these are not a pool's options").into()),
        };
        match (&backward, scalar::flag("return_indices", return_indices)?) {
            (Some((gradient, indices)), _) => {
                Call::arrangement([gradient, x], [indices.as_ref()], None, |[gradient, x], [indices], _| {
                    call.backward(gradient, x, indices)
                })
            }
            (None, true) => {
                ensure!(out.is_none(), Value, "out cannot be given with return_indices");
                Call::results([x], [], None, |[x], [], _| {
                    call.run_with_indices(x).map(|(values, indices)| vec![Some(values), Some(indices)])
                })
            }
            (None, false) => Call::arrangement([x], [], out, |[x], [], out| call.run(x, out)),
        }
    })
}

/// `options` are `size`, `scale_factor`, `align_corners` and `recompute_scale_factor`.
#[pyfunction]
pub(super) fn interpolate<'py>(
    name: &str,
    x: Object<'_, 'py>,
    mode: Object,
    options: [Owned<'py>; 4],
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let ([size, factor, align_corners, recompute], text) = (&options, mode.str()?.to_string());
        let (mode, rank) =
            match &*text {
                "nearest" => (InterpolationMode::Nearest, None),
                "nearest-exact" => (InterpolationMode::NearestExact, None),
                "area" => (InterpolationMode::Area, None),
                "linear" => (InterpolationMode::Linear, Some(3)),
                "bilinear" => (InterpolationMode::Linear, Some(4)),
                "trilinear" => (InterpolationMode::Linear, Some(5)),
                "bicubic" => (InterpolationMode::Cubic, Some(4)),
                _ => return Err(error!(
                    Value,
                    "mode must be nearest, nearest-exact, area, linear, bilinear, trilinear or bicubic, not {text:?}"
                )
                .into()),
            };
        let flag = |name, flag| unless_none(flag, |flag| scalar::flag(name, flag)).map(Option::unwrap_or_default);
        let call = Interpolation::default()
            .mode(mode)
            .size(unless_none(size, |size| sizes("size", size))?)
            .scale_factor(unless_none(factor, |factors| each(factors, |factor| real("scale_factor", factor)))?)
            .align_corners(flag("align_corners", align_corners)?)
            .recompute_scale_factor(flag("recompute_scale_factor", recompute)?);
        Call::arrangement([gradient.unwrap_or(x), x], [], out, |[first, x], [], out| {
            let axes = x.rank();
            ensure!(
                rank.is_none_or(|rank| rank == axes),
                Value,
                "the mode {text:?} is not for an input of {axes} axes"
            );
            if name == "interpolate" { call.run(x, out) } else { call.backward(first, x) }
        })
    })
}
