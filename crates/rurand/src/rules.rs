//! What each distribution asks of its parameters.

use ruda_core::{Error, Result, error};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

/// The error for parameters that break a rule. It has the form of a fault, since a kernel may be what finds out.
pub(crate) type Rule = fn(i64, i64) -> Error;

pub(crate) const BOUNDS: Rule =
    |_, _| error!(Value, "low cannot exceed high, and high - low must be finite in the dtype");
pub(crate) const SPREAD: Rule =
    |_, _| error!(Value, "loc and scale must be finite in the dtype, and scale cannot be negative");
pub(crate) const PROBABILITY: Rule = |_, _| error!(Value, "p must be between 0 and 1");
pub(crate) const RANGE: Rule =
    |_, _| error!(Value, "the range from low to high must not be empty, and must fit in the dtype");
pub(crate) const WEIGHTS: Rule =
    |_, _| error!(Value, "the weights must be finite, none negative, and some in each row positive");

/// For parameters that are numbers.
pub(crate) fn require_of(given: &[impl ToString], holds: bool, rule: Rule) -> Result<()> {
    let listed = || Vec::from_iter(given.iter().map(ToString::to_string)).join(" and ");
    if holds { Ok(()) } else { Err(error!(Value, "{}; got {}", rule(0, 0).reason(), listed())) }
}

/// For arrays. On a GPU nothing waits, so the next synchronisation raises the error.
pub(crate) fn require_all(holds: &Tensor, rule: Rule) -> Result<()> {
    let all = Reduce::new(Reduction::All, holds).run()?;
    #[cfg(feature = "cuda")]
    if let ruda_core::Device::Cuda(_) = all.device() {
        return crate::cuda::require(&all, rule);
    }
    if all.item()?.to() { Ok(()) } else { Err(rule(0, 0)) }
}
