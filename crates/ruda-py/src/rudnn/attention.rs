//! Attention, plain and paged, and dropout.

use pyo3::prelude::*;
use ruda::rudnn::{Attention, Dropout, PagedCache};
use ruda_core::{ensure, error};

use super::{Optional, Owned, called, each, real, unless_none};
use crate::{
    Array, Object,
    failure::{Outcome, named},
    interop::{Call, choice},
    rurand::PyGenerator,
    scalar,
};

/// `is_causal`, `scale`, `enable_gqa`, `causal_alignment` and `window`.
pub(super) type Options<'py> = [Owned<'py>; 5];

pub(super) fn parse([is_causal, scale, enable_gqa, alignment, window]: &Options) -> Outcome<Attention> {
    let is_single = window.try_iter().is_err();
    let window = match each(window, |side| unless_none(side, |side| scalar::integer("window", side)))?[..] {
        [None] if is_single => [None; 2],
        [Some(width)] if is_single => {
            ensure!(width > 0, Value, "window must be positive, not {width}");
            [Some(width as usize - 1); 2]
        }
        [before, after] if before.into_iter().chain(after).all(|side| side >= -1) => {
            [before, after].map(|side| side?.try_into().ok())
        }
        _ => {
            return Err(
                error!(Value, "window must be a width, or the keys before and after, with None or -1 for all").into()
            );
        }
    };
    Ok(Attention::default()
        .is_causal(scalar::flag("is_causal", is_causal)?)
        .scale(unless_none(scale, |scale| real("scale", scale))?)
        .enable_gqa(scalar::flag("enable_gqa", enable_gqa)?)
        .causal_alignment(choice("causal_alignment", Some(alignment))?.unwrap_or(ruda::rudnn::Alignment::TopLeft))
        .window(window))
}

/// The probability, and a generator unless that is zero.
type Dropping<'py> = (Owned<'py>, Option<PyRef<'py, PyGenerator>>);

/// A call that is refused leaves the generator where it was.
fn with_dropout<T>(p: Object, generator: &PyGenerator, body: impl FnOnce(Dropout) -> Outcome<T>) -> Outcome<T> {
    let before = generator.0.state();
    body(Dropout::new(real("the probability of dropout", p)?, &generator.0)?)
        .inspect_err(|_| generator.0.set_state(before))
}

fn dropping<T>((p, generator): &Dropping, body: impl FnOnce(Option<Dropout>) -> Outcome<T>) -> Outcome<T> {
    match generator {
        Some(generator) => with_dropout(p, generator, |dropout| body(Some(dropout))),
        None => body(None),
    }
}

#[pyfunction]
pub(super) fn dropout<'py>(
    name: &str,
    x: Object<'_, 'py>,
    p: Object,
    generator: &PyGenerator,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    called(name, || {
        with_dropout(p, generator, |layer| {
            Call::operation(
                [x],
                [],
                out,
                |[x], [], out| if name == "dropout" { layer.run(x, out) } else { layer.backward(x) },
            )
        })
    })
}

#[pyfunction]
pub(super) fn attention<'py>(
    qkv: [Owned<'py>; 3],
    mask: Optional<'_, 'py>,
    options: Options,
    dropped: Dropping,
    return_lse: Object,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("attention", || {
        dropping(&dropped, |dropout| {
            let call = parse(&options)?.dropout(dropout);
            match scalar::flag("return_lse", return_lse)? {
                false => Call::arrangement(qkv.each_ref(), [mask], out, |qkv, [mask], out| call.run(qkv, mask, out)),
                true => Call::results(qkv.each_ref(), [mask], out, |qkv, [mask], out| {
                    call.run_with_lse(qkv, mask, out).map(|(result, lse)| vec![Some(result), Some(lse)])
                }),
            }
        })
    })
}

#[pyfunction]
pub(super) fn attention_backward<'py>(
    required: [Owned<'py>; 4],
    optional: [Option<Owned<'py>>; 3],
    options: Options,
    dropped: Dropping,
    mask_grad: Object,
) -> Array<'py> {
    named("attention_backward", || {
        dropping(&dropped, |dropout| {
            let wants_mask = scalar::flag("mask_grad", mask_grad)?;
            let call = parse(&options)?.mask_gradient(wants_mask).dropout(dropout);
            Call::results(
                required.each_ref(),
                optional.each_ref().map(Option::as_ref),
                None,
                |[gradient, q, k, v], [mask, output, lse], _| {
                    let found = call.backward(gradient, [q, k, v], mask, output.zip(lse).map(Into::into))?;
                    Ok([found.q, found.k, found.v]
                        .map(Some)
                        .into_iter()
                        .chain(wants_mask.then_some(found.mask))
                        .collect())
                },
            )
        })
    })
}

#[pyfunction]
pub(super) fn paged_attention<'py>(
    required: [Owned<'py>; 5],
    query_offsets: Optional<'_, 'py>,
    scale: Object,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("paged_attention", || {
        let scale = unless_none(scale, |scale| real("scale", scale))?;
        Call::arrangement(
            required.each_ref(),
            [query_offsets],
            out,
            |[q, k_cache, v_cache, page_table, lengths], [query_offsets], out| {
                PagedCache { k_cache, v_cache, page_table, lengths, query_offsets }.attend(q, scale, out)
            },
        )
    })
}

#[pyfunction]
pub(super) fn paged_append<'py>(required: [Owned<'py>; 6], query_offsets: Optional<'_, 'py>) -> Outcome<()> {
    named("paged_append", || {
        let ([k, v, k_cache, v_cache, page_table, lengths], mut call) = (&required, Call::lengthy(required[0].py()));
        let (k_cache, v_cache) = (&call.output(k_cache)?, &call.output(v_cache)?);
        let (k, v, page_table, lengths) =
            (call.input(k)?, call.input(v)?, &call.input(page_table)?, &call.input(lengths)?);
        let offsets = query_offsets.map(|offsets| call.input(offsets)).transpose()?;
        call.run(|| {
            PagedCache { k_cache, v_cache, page_table, lengths, query_offsets: offsets.as_ref() }.append(&k, &v)
        })
    })
}
