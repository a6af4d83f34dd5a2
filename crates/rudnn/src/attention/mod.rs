//! Scaled dot-product attention: the calls, and their checks.

mod composed;
mod paged;
mod problem;

use std::str::FromStr;

pub use paged::PagedCache;
#[cfg(feature = "cuda")]
pub(crate) use paged::{Tables, bad_length, bad_offset, bad_page};
pub(crate) use problem::{Band, Config, Problem, Sequence, Sizes};
use rublas::arrays::widened;
use ruda_core::{DType, Device, Dims, Error, Kind, Result, broadcast_shapes, ensure, error};
use ruda_tensor::{Results, Tensor};

use crate::{
    Dropout,
    call::{call, check_shape, delivered, float_dtype, summed_like, target},
};

/// Which key is at a query's own place, where there are not as many of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alignment {
    /// The first query is at the first key, as in torch.
    #[default]
    TopLeft,
    /// The last query is at the last key, as with a cache.
    BottomRight,
}

impl FromStr for Alignment {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "top_left" => Ok(Self::TopLeft),
            "bottom_right" => Ok(Self::BottomRight),
            _ => Err(error!(Value, "causal_alignment must be \"top_left\" or \"bottom_right\", not {name:?}")),
        }
    }
}

/// `softmax(q @ k.T * scale + mask) @ v`, in memory linear in the lengths. A query that sees no key gives zeros.
///
/// `q` is `[..., heads, L, D]`, `k` is `[..., heads, S, D]` and `v` is `[..., heads, S, E]`. A mask broadcasts to
/// `[..., heads, L, S]`, and is added, or if it is bool is true for the keys that are seen.
///
/// ```
/// # use ruda_tensor::Tensor;
/// // With equal keys, a token takes the mean of the values that it sees.
/// let keys = Tensor::from_slice(&[0.0f32; 2], &[1, 2, 1])?;
/// let values = Tensor::from_slice(&[2.0f32, 6.0], &[1, 2, 1])?;
/// let seen = rudnn::Attention::default().is_causal(true).run([&keys, &keys, &values], None, None)?;
/// assert_eq!(seen.to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention {
    is_causal: bool,
    scale: Option<f64>,
    enable_gqa: bool,
    causal_alignment: Alignment,
    window: [Option<usize>; 2],
    mask_gradient: bool,
    dropout: Option<Dropout>,
}

/// The gradients of [`Attention`]'s operands.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is named for its operand")]
#[non_exhaustive]
pub struct AttentionGradients {
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub mask: Option<Tensor>,
}

impl Results for AttentionGradients {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        Ok(Self {
            q: self.q.to(device)?,
            k: self.k.to(device)?,
            v: self.v.to(device)?,
            mask: self.mask.returned(device, None)?,
        })
    }
}

fn named([q, k, v]: [&Tensor; 3]) -> [(&'static str, &Tensor); 3] {
    [("q", q), ("k", k), ("v", v)]
}

/// One over the root of the head size, unless it is given.
fn scale_for(given: Option<f64>, depth: usize) -> Result<f64> {
    let scale = given.unwrap_or(1.0 / (depth.max(1) as f64).sqrt());
    ensure!(scale.is_finite(), Value, "scale cannot be {scale}");
    Ok(scale)
}

impl Attention {
    ruda_core::setters! {
        /// A query sees no key beyond its own place.
        is_causal(is_causal: bool);
        /// By default, one over the root of D.
        scale(scale: Option<f64>);
        /// Lets runs of the query heads share a key head.
        enable_gqa(enable_gqa: bool);
        /// Where a query's own place is.
        causal_alignment(causal_alignment: Alignment);
        /// The most keys that a query sees before its own place, and after it.
        window(window: [Option<usize>; 2]);
        /// Makes [`Attention::backward`] find an added mask's gradient too, by a slower way.
        mask_gradient(mask_gradient: bool);
        /// Applied to the weights, `[..., heads, L, S]`. The backward pass needs the same one.
        dropout(dropout: Option<Dropout>);
    }

    /// The result, `[..., heads, L, E]`.
    pub fn run(&self, qkv: [&Tensor; 3], mask: Option<&Tensor>, out: Option<&Tensor>) -> Result<Tensor> {
        self.run_with(None, qkv, mask, out, false).map(|results| results.0)
    }

    /// The same, and the logarithm of each query's sum of exponentials, `[..., heads, L]`, in float32 or wider.
    pub fn run_with_lse(
        &self,
        qkv: [&Tensor; 3],
        mask: Option<&Tensor>,
        out: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        self.run_with(None, qkv, mask, out, true).map(|(result, lse)| (result, lse.expect("it was asked for")))
    }

    pub(crate) fn run_with(
        &self,
        config: Option<Config>,
        qkv: [&Tensor; 3],
        mask: Option<&Tensor>,
        out: Option<&Tensor>,
        with_lse: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        call("attention", named(qkv), [("attn_mask", mask)], out, |qkv, [mask], out| {
            let (problem, shape) = self.check(qkv, mask)?;
            let (dtype, device, lens) = (problem.q.dtype(), problem.q.device(), problem.result_shape());
            let inputs = qkv.into_iter().chain(mask);
            let result =
                target((&shape, dtype), inputs, out, Tensor::is_contiguous, || Tensor::empty(&shape, dtype, device))?;
            let lse = with_lse.then(|| Tensor::empty(&shape[..shape.len() - 1], widened(dtype), device)).transpose()?;
            problem.run(
                config,
                &result.reshaped(&lens)?,
                lse.as_ref().map(|lse| lse.reshaped(&lens[..3])).transpose()?.as_ref(),
            )?;
            Ok((delivered(result, out)?, lse))
        })
    }

    /// The best first.
    pub(crate) fn configs(&self, qkv: [&Tensor; 3], mask: Option<&Tensor>) -> Result<Vec<Config>> {
        self.check(qkv, mask)?.0.configs()
    }

    /// `saved` is what [`Attention::run_with_lse`] gave. Without it, that is run again.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        qkv: [&Tensor; 3],
        mask: Option<&Tensor>,
        saved: Option<[&Tensor; 2]>,
    ) -> Result<AttentionGradients> {
        let [output, lse] = [0, 1].map(|which| saved.map(|saved| saved[which]));
        let ([q, k, v], optional) = (named(qkv), [("attn_mask", mask), ("output", output), ("lse", lse)]);
        call(
            "attention_backward",
            [("grad_output", grad_output), q, k, v],
            optional,
            None,
            |[gradient, q, k, v], [mask, output, lse], _| {
                let (problem, shape) = self.check([q, k, v], mask)?;
                let (dtype, lens) = (problem.q.dtype(), problem.result_shape());
                let as_results =
                    |name, x: &Tensor| check_shape(name, x, &shape).and_then(|()| x.astype(dtype)?.reshaped(&lens));
                let saved = output.zip(lse).map(|(output, lse)| {
                    check_shape("lse", lse, &shape[..shape.len() - 1])?;
                    Ok([as_results("output", output)?, lse.astype(widened(dtype))?.reshaped(&lens[..3])?])
                });
                let added = mask.filter(|mask| self.mask_gradient && mask.dtype() != DType::Bool);
                let (gradient, saved) = (as_results("grad_output", gradient)?, saved.transpose()?);
                let ([of_q, of_k, of_v], of_mask) = problem.backward(&gradient, saved, added.map(last_three))?;
                let outer = &shape[..shape.len().saturating_sub(3)];
                let like = |gradient: &Tensor, operand| {
                    summed_like(&gradient.reshaped(&[outer, &gradient.shape()[1..]].concat())?, operand)
                };
                let mask = of_mask.zip(added).map(|(gradient, mask)| like(&gradient, mask)).transpose()?;
                Ok(AttentionGradients { q: like(&of_q, q)?, k: like(&of_k, k)?, v: like(&of_v, v)?, mask })
            },
        )
    }

    /// The problem, and the result's shape.
    fn check(&self, qkv: [&Tensor; 3], mask: Option<&Tensor>) -> Result<(Problem, Vec<usize>)> {
        let shapes = qkv.map(|operand| Dims(operand.shape()));
        let misfit =
            |reason: &str| error!(Value, "q is {}, k is {} and v is {}; {reason}", shapes[0], shapes[1], shapes[2]);
        let require = |holds: bool, reason| if holds { Ok(()) } else { Err(misfit(reason)) };
        require(qkv.iter().all(|operand| operand.rank() >= 2), "each needs at least two axes")?;
        let [q, k, v] = qkv.map(last_three);
        require(q[2] == k[2], "q and k must end in the same size")?;
        require(k[1] == v[1], "k and v must have as many rows")?;
        let key_heads = broadcast_shapes(&k[..1], &v[..1]).map_err(|_| misfit("k and v must have as many heads"))?[0];
        let heads = match self.enable_gqa {
            true => require(q[0].is_multiple_of(key_heads), "the heads of q must be a multiple of those of k")
                .map(|()| q[0])?,
            false => broadcast_shapes(&q[..1], &[key_heads])
                .map_err(|_| misfit("their heads must match, unless enable_gqa is set"))?[0],
        };
        let outer = qkv.iter().try_fold(ruda_core::Shape::new(), |outer, x| {
            broadcast_shapes(&outer, &x.shape()[..x.rank().saturating_sub(3)])
        });
        let (outer, dtype) = (outer.map_err(|_| misfit("their batches must broadcast"))?, float_dtype(qkv)?);
        let has_heads = qkv.iter().any(|operand| operand.rank() > 2);
        let whole = |columns| [&outer[..], &[heads, q[1], columns][usize::from(!has_heads)..]].concat();
        // Only the batch is repeated before it is flattened, since that may copy.
        let in_four = |x: &Tensor, lens: [usize; 3]| {
            let (own, batches) = (last_three(x), outer.iter().product());
            x.broadcast_to(&[&outer[..], &own].concat())?
                .reshaped(&[batches, own[0], own[1], own[2]])?
                .broadcast_to(&[batches, lens[0], lens[1], lens[2]])
        };
        let mask = mask.map(|mask| {
            let is_taken = matches!(mask.dtype().kind(), Kind::Bool | Kind::Float);
            ensure!(is_taken, Type, "attn_mask must be bool or a float, not {}", mask.dtype());
            let scores = whole(k[1]);
            mask.broadcast_to(&scores).map_err(|_| {
                error!(Value, "attn_mask is {}, which does not broadcast to {}", Dims(mask.shape()), Dims(&scores))
            })?;
            in_four(mask, [heads, q[1], k[1]])
        });
        let operand = |which: usize, heads| {
            in_four(&qkv[which].astype(dtype)?, [heads, [q, k, v][which][1], [q, k, v][which][2]])
        };
        let (mask, scale, band) = (mask.transpose()?, scale_for(self.scale, q[2])?, self.band(q[1], k[1]));
        Ok((
            Problem {
                q: operand(0, heads)?,
                k: operand(1, key_heads)?,
                v: operand(2, key_heads)?,
                mask,
                scale,
                band,
                dropout: self.dropout.filter(Dropout::drops),
            },
            whole(v[2]),
        ))
    }

    fn band(&self, queries: usize, keys: usize) -> Band {
        let [before, after] = self.window.map(|most| most.unwrap_or(usize::MAX).min(queries + keys) as isize);
        let (queries, keys) = (queries as isize, keys as isize);
        let own = if self.causal_alignment == Alignment::BottomRight { keys - queries } else { 0 };
        Band { low: (own - before).max(-queries), high: (own + if self.is_causal { 0 } else { after }).min(keys) }
    }
}

/// With ones for any that it lacks.
fn last_three(x: &Tensor) -> [usize; 3] {
    [3, 2, 1].map(|from_end| x.rank().checked_sub(from_end).map_or(1, |axis| x.shape()[axis]))
}
