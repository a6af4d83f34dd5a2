//! The kernel layer: filling the caller's buffer from an explicit key and counter.

use std::str::FromStr;

use ruda_core::{Error, Named, Result, ensure, error};
use ruda_tensor::Tensor;

use crate::{
    Generator, Output, State,
    law::{Law, threshold},
};

/// What a buffer is filled with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// The stream's words, as uint32.
    #[default]
    Bits,
    /// Floats in [0, 1).
    Uniform,
    /// Floats with mean 0 and variance 1.
    Normal,
}

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "bits" => Ok(Self::Bits),
            "uniform" => Ok(Self::Uniform),
            "normal" => Ok(Self::Normal),
            _ => Err(error!(Value, "distribution must be \"bits\", \"uniform\" or \"normal\", not {name:?}")),
        }
    }
}

/// Queues the work on the current stream, and returns the state after it. It allocates only if `out` is not contiguous.
pub fn fill(distribution: Distribution, state: State, out: &Tensor) -> Result<State> {
    let (generator, output) = (Generator::new(state, out.device()), Output::default().out(out));
    let filled = match distribution {
        Distribution::Bits => generator.bits(output),
        Distribution::Uniform => generator.random(output),
        Distribution::Normal => generator.normal(0, 1, output),
    };
    filled.map(|_| generator.state()).named("fill")
}

/// For rudnn: `x / (1 - p)` where `bernoulli(1 - p)` is true, and `x * 0` elsewhere. The two are floats, and alike.
#[doc(hidden)]
pub fn dropout(p: f64, state: State, x: &Tensor, out: &Tensor) -> Result<()> {
    let are_alike = (x.shape(), x.dtype(), x.device()) == (out.shape(), out.dtype(), out.device());
    ensure!(are_alike && x.dtype().kind() == ruda_core::Kind::Float, Value, "{x:?} does not give {out:?}");
    out.check_writable("out")?;
    Law::Dropout { threshold: threshold(1.0 - p), scale: (1.0 - p).recip() }.fill(state, Some(x), out)
}
