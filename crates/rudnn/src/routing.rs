//! Choosing each token's experts.

use std::str::FromStr;

use rublas::arrays::widened;
use ruda_core::{Dims, Error, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{Function, Reduction, divide, multiply, subtract};

use crate::call::{call, check_shape, float_dtype, reduced, wide};

/// How logits become scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scoring {
    /// Over all the experts.
    #[default]
    Softmax,
    /// Each by itself.
    Sigmoid,
}

impl FromStr for Scoring {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "softmax" => Ok(Self::Softmax),
            "sigmoid" => Ok(Self::Sigmoid),
            _ => Err(error!(Value, "scoring must be \"softmax\" or \"sigmoid\", not {name:?}")),
        }
    }
}

/// `moe_route`, of logits that are `[..., E]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Router {
    top_k: usize,
    renormalize: bool,
    scoring: Scoring,
}

impl Router {
    /// Chooses so many experts for each token.
    pub fn new(top_k: usize) -> Self {
        Self { top_k, renormalize: true, scoring: Scoring::Softmax }
    }

    ruda_core::setters! {
        /// Scales a token's weights to add up to one, as it does by default.
        renormalize(renormalize: bool);
        /// How logits become scores.
        scoring(scoring: Scoring);
    }

    /// The weights, in float32 or wider, and the experts' int64 ids, the best first. Of equal scores the lower id wins.
    pub fn run(&self, logits: &Tensor) -> Result<(Tensor, Tensor)> {
        call("moe_route", [("logits", logits)], [], None, |[logits], [], _| {
            let (best, ids) = ruprim::topk(&self.scores(logits)?, self.top_k, -1, true)?;
            Ok((if self.renormalize { divide(&best, &total(&best)?)? } else { best }, ids))
        })
    }

    /// The gradient of the logits, from that of the weights.
    pub fn backward(&self, grad_output: &Tensor, logits: &Tensor) -> Result<Tensor> {
        call(
            "moe_route_backward",
            [("grad_output", grad_output), ("logits", logits)],
            [],
            None,
            |[gradient, logits], [], _| {
                let scores = self.scores(logits)?;
                let (best, ids) = ruprim::topk(&scores, self.top_k, -1, true)?;
                check_shape("grad_output", gradient, best.shape())?;
                let mut of_best = gradient.astype(scores.dtype())?;
                if self.renormalize {
                    let level = divide(&total(&multiply(&of_best, &best)?)?, &total(&best)?)?;
                    of_best = divide(&subtract(&of_best, &level)?, &total(&best)?)?;
                }
                let of_scores = Tensor::zeros(scores.shape(), scores.dtype(), scores.device())?;
                ruprim::put_along_axis(&of_scores, &ids, &of_best, Some(-1))?;
                match self.scoring {
                    Scoring::Softmax => crate::softmax_backward(&of_scores, &scores, -1)?,
                    Scoring::Sigmoid => multiply(&of_scores, &multiply(&scores, &subtract(1, &scores)?)?)?,
                }
                .astype(float_dtype([logits])?)
            },
        )
    }

    fn scores(&self, logits: &Tensor) -> Result<Tensor> {
        let fits = logits.shape().last().is_some_and(|&experts| (1..=experts).contains(&self.top_k));
        ensure!(
            fits,
            Value,
            "top_k is {} and logits is {}; it must be from 1 to the last size",
            self.top_k,
            Dims(logits.shape())
        );
        match self.scoring {
            Scoring::Softmax => crate::softmax(logits, -1, Some(widened(float_dtype([logits])?)), None),
            Scoring::Sigmoid => wide(Function::Sigmoid, &[logits.into()]),
        }
    }
}

/// Sigmoids can all be zero, and then so are the weights.
fn total(scores: &Tensor) -> Result<Tensor> {
    let sums = reduced(Reduction::Sum, scores, &[-1])?;
    ruprim::r#where(&sums, &sums, 1)
}
