//! What a kernel makes of the stream's bits.

use ruda_core::{DType, Device, Result, error};
use ruda_tensor::Tensor;

use crate::State;

/// A distribution with checked parameters. Its reals are exact in the dtype that it computes in.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Law {
    Bits,
    /// `min(low + range * u, top)`.
    Uniform {
        low: f64,
        range: f64,
        top: f64,
    },
    /// `loc + scale * z`, within `top` of zero.
    Normal {
        loc: f64,
        scale: f64,
        top: f64,
    },
    /// Whether a word is below the threshold.
    Bernoulli {
        threshold: u64,
    },
    /// The operand, times the scale where a word is below the threshold, and times zero elsewhere.
    Dropout {
        threshold: u64,
        scale: f64,
    },
    /// `low` and a number below `span`, or below the operand if there is one. A span of 0 stands for 2^64.
    Integers {
        low: u64,
        span: u64,
    },
}

/// What floats are computed in.
pub(crate) fn computed(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// How many words of 32 bits make this probability, to the nearest.
pub(crate) fn threshold(p: f64) -> u64 {
    (p * WORDS - 0.5).ceil() as u64
}

pub(crate) const WORDS: f64 = (1u64 << 32) as f64;

impl Law {
    pub(crate) const UNIT: Self = Self::Uniform { low: 0.0, range: 1.0, top: 1.0 };
    pub(crate) const STANDARD: Self = Self::Normal { loc: 0.0, scale: 1.0, top: f64::INFINITY };

    pub(crate) fn values_in_block(self, dtype: DType) -> usize {
        match self {
            Self::Integers { .. } => 2,
            Self::Uniform { .. } | Self::Normal { .. } if dtype == DType::F64 => 2,
            _ => 4,
        }
    }

    pub(crate) fn blocks(self, target: &Tensor) -> usize {
        target.size().div_ceil(self.values_in_block(target.dtype()))
    }

    /// Draws in row-major order. The operand has the target's shape, and its dtype, or uint64 for integers.
    pub(crate) fn fill(self, state: State, operand: Option<&Tensor>, target: &Tensor) -> Result<()> {
        if target.size() == 0 {
            return Ok(());
        }
        if !target.is_contiguous() || operand.is_some_and(|operand| operand.may_overlap(target)) {
            let dense = Tensor::empty(target.shape(), target.dtype(), target.device())?;
            return self.fill(state, operand, &dense).and_then(|()| target.assign(&dense));
        }
        let operand = || operand.map(Tensor::contiguous).transpose();
        match target.device() {
            Device::Cpu => crate::cpu::fill(self, state, operand()?.as_ref(), target),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => crate::cuda::fill(self, state, operand()?.as_ref(), target),
            Device::Ascend(_) => Err(error!(Unsupported, "the chip cannot run Philox")),
            other => Err(other.not_built()),
        }
    }
}
