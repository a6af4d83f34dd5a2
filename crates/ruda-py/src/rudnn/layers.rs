//! Softmaxes, norms, activations, embeddings, the loss and the experts.

use pyo3::prelude::*;
use ruda::rudnn::{
    self, BatchNorm, CrossEntropy, Embedding, Experts, GroupNorm, LossReduction, Nonlinearity, Rope, Router, RowNorm,
    Scoring,
};
use ruda_core::error;

use super::{Optional, Owned, called, in_order, real, sizes, unless_none};
use crate::{
    Array, Object, dtype,
    interop::{Call, choice},
    scalar,
};

/// For the backward pass, `x` is the result.
#[pyfunction]
pub(super) fn softmax<'py>(
    name: &str,
    x: Object<'_, 'py>,
    dim: Object,
    dtype: Optional,
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let (dim, dtype, is_log) =
            (scalar::integer("dim", dim)?, dtype::parse_optional(dtype)?, name.starts_with("log"));
        let (forward, backward) = (
            if is_log { rudnn::log_softmax } else { rudnn::softmax },
            if is_log { rudnn::log_softmax_backward } else { rudnn::softmax_backward },
        );
        match gradient {
            None => Call::operation([x], [], out, |[x], [], out| forward(x, dim, dtype, out)),
            Some(gradient) => {
                Call::operation([gradient, x], [], None, |[gradient, x], [], _| backward(gradient, x, dim))
            }
        }
    })
}

#[pyfunction]
pub(super) fn activation<'py>(
    name: &str,
    x: Object<'_, 'py>,
    approximate: Optional,
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let function =
            match approximate.map(|form| form.str()).transpose()?.as_ref().map(|form| form.to_str()).transpose()? {
                _ if name.starts_with("relu") => Nonlinearity::Relu,
                _ if name.starts_with("silu") => Nonlinearity::Silu,
                None | Some("none") => Nonlinearity::Gelu,
                Some("tanh") => Nonlinearity::GeluTanh,
                Some(other) => {
                    return Err(error!(Value, "approximate must be \"none\" or \"tanh\", not {other:?}").into());
                }
            };
        match gradient {
            None => Call::operation([x], [], out, |[x], [], out| function.run(x, out)),
            Some(gradient) => {
                Call::operation([gradient, x], [], None, |[gradient, x], [], _| function.backward(gradient, x))
            }
        }
    })
}

#[pyfunction]
pub(super) fn swiglu<'py>(
    name: &str,
    gate: Object<'_, 'py>,
    up: Object<'_, 'py>,
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || match gradient {
        None => Call::operation([gate, up], [], out, |[gate, up], [], out| rudnn::swiglu(gate, up, out)),
        Some(gradient) => Call::results([gradient, gate, up], [], None, |[gradient, gate, up], [], _| {
            rudnn::swiglu_backward(gradient, gate, up).map(|(gate, up)| vec![Some(gate), Some(up)])
        }),
    })
}

/// The input, the weight and the bias.
type Operands<'py> = (Owned<'py>, Option<Owned<'py>>, Option<Owned<'py>>);

#[pyfunction]
pub(super) fn row_norm<'py>(
    name: &str,
    operands: Operands<'py>,
    shape: Object,
    eps: Object,
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let (shape, (x, weight, bias)) = (sizes("normalized_shape", shape)?, &operands);
        let norm = if name.starts_with("rms") { RowNorm::rms(shape) } else { RowNorm::layer(shape) };
        let (norm, parameters) =
            (norm.eps(unless_none(eps, |eps| real("eps", eps))?), [weight.as_ref(), bias.as_ref()]);
        match gradient {
            None => Call::operation([x], parameters, out, |[x], [weight, bias], out| norm.run(x, weight, bias, out)),
            Some(gradient) => Call::results([gradient, x], parameters, None, |[gradient, x], [weight, bias], _| {
                norm.backward(gradient, x, weight, bias).map(in_order)
            }),
        }
    })
}

#[pyfunction]
pub(super) fn group_norm<'py>(
    name: &str,
    operands: Operands<'py>,
    groups: Object,
    eps: Object,
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let (norm, (x, weight, bias)) =
            (GroupNorm::new(scalar::count("num_groups", groups)?).eps(real("eps", eps)?), &operands);
        let parameters = [weight.as_ref(), bias.as_ref()];
        match gradient {
            None => Call::operation([x], parameters, out, |[x], [weight, bias], out| norm.run(x, weight, bias, out)),
            Some(gradient) => Call::results([gradient, x], parameters, None, |[gradient, x], [weight, bias], _| {
                norm.backward(gradient, x, weight, bias).map(in_order)
            }),
        }
    })
}

/// `options` are `training`, `momentum` and `eps`.
#[pyfunction]
pub(super) fn batch_norm<'py>(
    name: &str,
    operands: Operands<'py>,
    running: [Option<Owned<'py>>; 2],
    options: [Owned<'py>; 3],
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let ((x, weight, bias), [training, momentum, eps]) = (&operands, &options);
        let (training, momentum, eps) =
            (scalar::flag("training", training)?, real("momentum", momentum)?, real("eps", eps)?);
        let ([mean, variance], mut call) = (running.each_ref().map(Option::as_ref), Call::lengthy(x.py()));
        let parameters = [weight.as_ref(), bias.as_ref(), mean, variance];
        if let Some(gradient) = gradient {
            return Call::results(
                [gradient, x],
                parameters,
                None,
                |[gradient, x], [weight, bias, mean, variance], _| {
                    BatchNorm::new(mean, variance)
                        .training(training)
                        .eps(eps)
                        .backward(gradient, x, weight, bias)
                        .map(in_order)
                },
            );
        }
        let x = call.input(x)?;
        let mut read = |object: Optional<'_, 'py>, is_written| {
            object.map(|object| if is_written { call.output(object) } else { call.input(object) }).transpose()
        };
        let [weight, bias, mean, variance, target] = [
            read(parameters[0], false)?,
            read(parameters[1], false)?,
            read(mean, training)?,
            read(variance, training)?,
            read(out, true)?,
        ];
        let norm = BatchNorm::new(mean.as_ref(), variance.as_ref()).training(training).momentum(momentum).eps(eps);
        call.finish(call.run(|| norm.run(&x, weight.as_ref(), bias.as_ref(), target.as_ref()))?, out)
    })
}

/// For the backward pass, the first operand is the gradient.
#[pyfunction]
pub(super) fn rope<'py>(
    name: &str,
    operands: [Owned<'py>; 3],
    interleaved: Object,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let interleaved = scalar::flag("interleaved", interleaved)?;
        Call::arrangement(operands.each_ref(), [], out, |[x, cos, sin], [], out| {
            let rope = Rope::new(cos, sin).interleaved(interleaved);
            if name == "rope" { rope.run(x, out) } else { rope.backward(x) }
        })
    })
}

/// `options` are `padding_idx`, `max_norm`, `norm_type` and `scale_grad_by_freq`.
#[pyfunction]
pub(super) fn embedding<'py>(
    name: &str,
    operands: [Owned<'py>; 2],
    options: [Owned<'py>; 4],
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let ([indices, weight], [padding_idx, max_norm, norm_type, scales]) = (&operands, &options);
        let lookup = Embedding::default()
            .padding_idx(unless_none(padding_idx, |row| scalar::integer("padding_idx", row))?)
            .max_norm(unless_none(max_norm, |limit| real("max_norm", limit))?)
            .norm_type(real("norm_type", norm_type)?)
            .scale_grad_by_freq(scalar::flag("scale_grad_by_freq", scales)?);
        if let Some(gradient) = gradient {
            return Call::arrangement([gradient, indices, weight], [], None, |[gradient, indices, weight], [], _| {
                lookup.backward(gradient, indices, weight)
            });
        }
        let mut call = Call::lengthy(weight.py());
        let given = call.array(indices)?;
        let weight = if max_norm.is_none() { call.input(weight)? } else { call.output(weight)? };
        let (indices, target) =
            (given.map_or_else(|| call.input(indices), Ok)?, out.map(|out| call.output(out)).transpose()?);
        call.finish(call.run(|| lookup.run(&indices, &weight, target.as_ref()))?, out)
    })
}

/// `options` are `ignore_index`, `reduction` and `label_smoothing`.
#[pyfunction]
pub(super) fn cross_entropy<'py>(
    name: &str,
    operands: [Owned<'py>; 2],
    weight: Optional<'_, 'py>,
    options: [Owned<'py>; 3],
    gradient: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let ([x, target], [ignore_index, reduction, smoothing]) = (&operands, &options);
        let loss = CrossEntropy::default()
            .ignore_index(scalar::integer("ignore_index", ignore_index)? as i64)
            .reduction(choice::<LossReduction>("reduction", Some(reduction))?.unwrap_or_default())
            .label_smoothing(real("label_smoothing", smoothing)?);
        Call::arrangement([x, target], [weight, gradient], None, |[x, target], [weight, gradient], _| match gradient {
            None => loss.run(x, target, weight),
            Some(gradient) => loss.backward(gradient, x, target, weight),
        })
    })
}

/// `options` are `top_k`, `renormalize` and `scoring`.
#[pyfunction]
pub(super) fn moe_route<'py>(
    name: &str,
    logits: Object<'_, 'py>,
    options: [Owned<'py>; 3],
    gradient: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        let [top_k, renormalize, scoring] = &options;
        let router = Router::new(scalar::count("top_k", top_k)?)
            .renormalize(scalar::flag("renormalize", renormalize)?)
            .scoring(choice::<Scoring>("scoring", Some(scoring))?.unwrap_or_default());
        match gradient {
            None => Call::results([logits], [], None, |[logits], [], _| {
                router.run(logits).map(|(weights, ids)| vec![Some(weights), Some(ids)])
            }),
            Some(gradient) => Call::arrangement([gradient, logits], [], None, |[gradient, logits], [], _| {
                router.backward(gradient, logits)
            }),
        }
    })
}

#[pyfunction]
pub(super) fn moe<'py>(
    name: &str,
    operands: [Owned<'py>; 6],
    gradient: Optional<'_, 'py>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    fn experts([x, weights, ids, w_gate, w_up, w_down]: [&ruda::Tensor; 6]) -> Experts<'_> {
        Experts { x, weights, ids, w_gate, w_up, w_down }
    }
    called(name, || match (gradient, operands.each_ref()) {
        (None, operands) => Call::arrangement(operands, [], out, |operands, [], out| experts(operands).run(out)),
        (Some(gradient), [x, weights, ids, w_gate, w_up, w_down]) => Call::results(
            [gradient, x, weights, ids, w_gate, w_up, w_down],
            [],
            None,
            |[gradient, operands @ ..], [], _| {
                let found = experts(operands).backward(gradient)?;
                Ok([found.x, found.weights, found.w_gate, found.w_up, found.w_down].map(Some).into())
            },
        ),
    })
}
