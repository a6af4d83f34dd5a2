//! A checked attention, as the backends see it.

use std::{fmt, ops::Range};

use rublas::arrays::widened;
use ruda_core::{Device, Result};
use ruda_tensor::Tensor;

use super::composed;
use crate::{Dropout, cpu};

/// A query sees the keys from `low` to `high` places after it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Band {
    pub(crate) low: isize,
    pub(crate) high: isize,
}

impl Band {
    /// Those of so many keys that any of these queries sees.
    #[inline(always)]
    pub(crate) fn keys(self, queries: Range<usize>, count: usize) -> Range<usize> {
        let [first, end] = [queries.start as isize + self.low, queries.end as isize + self.high]
            .map(|key| key.clamp(0, count as isize) as usize);
        first..end.max(first)
    }

    /// The same band, from the keys' side.
    pub(crate) fn mirrored(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }
}

/// Some queries of a batch, and the keys that they may see.
pub(crate) struct Sequence {
    pub(crate) batch: usize,
    pub(crate) queries: Range<usize>,
    pub(crate) keys: usize,
    pub(crate) band: Band,
    /// Where the keys are, if `k` and `v` have pages for batches.
    pub(crate) pages: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Config {
    /// Products and softmaxes of some queries at a time.
    Composed,
    /// With the keys in so many parts.
    Cpu(usize),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::attention::Config),
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Composed => f.write_str("composed"),
            Self::Cpu(parts) => write!(f, "tiled, keys in {parts} part(s)"),
            #[cfg(feature = "cuda")]
            Self::Cuda(config) => config.fmt(f),
        }
    }
}

/// Each tensor is `[batches, heads, rows, columns]`, with any strides. The first three have one float dtype.
#[derive(Clone)]
pub(crate) struct Problem {
    pub(crate) q: Tensor,
    pub(crate) k: Tensor,
    pub(crate) v: Tensor,
    pub(crate) mask: Option<Tensor>,
    pub(crate) scale: f64,
    pub(crate) band: Band,
    /// Only the composed route has it.
    pub(crate) dropout: Option<Dropout>,
}

/// A problem's lengths.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) batches: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    /// The heads that share a key head.
    pub(crate) group: usize,
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    pub(crate) depth: usize,
    pub(crate) value_depth: usize,
}

impl Problem {
    pub(crate) fn sizes(&self) -> Sizes {
        let ([batches, heads, queries, value_depth], [key_heads, keys, depth]) =
            (self.result_shape(), [1, 2, 3].map(|axis| self.k.shape()[axis]));
        Sizes { batches, heads, key_heads, group: heads / key_heads.max(1), queries, keys, depth, value_depth }
    }

    pub(crate) fn result_shape(&self) -> [usize; 4] {
        [self.q.shape()[0], self.q.shape()[1], self.q.shape()[2], self.v.shape()[3]]
    }

    pub(crate) fn has_empty_axis(&self) -> bool {
        [&self.q, &self.k, &self.v].iter().any(|operand| operand.size() == 0)
    }

    /// The best first.
    pub(crate) fn configs(&self) -> Result<Vec<Config>> {
        let mut configs = match self.q.device() {
            _ if self.has_empty_axis() || self.dropout.is_some() => Vec::new(),
            Device::Cpu => vec![Config::Cpu(cpu::attention::parts(self, &self.sequences())), Config::Cpu(1)],
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => crate::cuda::attention::configs(self)?.into_iter().map(Config::Cuda).collect(),
            _ => Vec::new(),
        };
        configs.dedup();
        configs.push(Config::Composed);
        Ok(configs)
    }

    fn sequences(&self) -> Vec<Sequence> {
        let Sizes { batches, queries, keys, .. } = self.sizes();
        (0..batches).map(|batch| Sequence { batch, queries: 0..queries, keys, band: self.band, pages: None }).collect()
    }

    /// The config is one of [`Problem::configs`]. The results are contiguous, and overlap nothing.
    pub(crate) fn run(&self, config: Option<Config>, out: &Tensor, lse: Option<&Tensor>) -> Result<()> {
        match config.map_or_else(|| self.configs().map(|configs| configs[0]), Ok)? {
            Config::Composed => composed::forward(self, out, lse),
            Config::Cpu(parts) => cpu::attention::forward(self, &self.sequences(), parts, out, lse),
            #[cfg(feature = "cuda")]
            Config::Cuda(config) => crate::cuda::attention::forward(self, config, out, lse),
        }
    }

    /// The gradients of `q`, `k` and `v`, in any float dtype, and maybe that of a mask with these last lengths.
    pub(crate) fn backward(
        &self,
        gradient: &Tensor,
        saved: Option<[Tensor; 2]>,
        of_mask: Option<[usize; 3]>,
    ) -> Result<([Tensor; 3], Option<Tensor>)> {
        let (dtype, device, shape) = (self.q.dtype(), self.q.device(), self.result_shape());
        let again = || {
            let saved = [Tensor::empty(&shape, dtype, device)?, Tensor::empty(&shape[..3], widened(dtype), device)?];
            self.run(None, &saved[0], Some(&saved[1])).map(|()| saved)
        };
        let gradients = match device {
            _ if of_mask.is_some() || self.has_empty_axis() || self.dropout.is_some() => None,
            Device::Cpu => Some(cpu::attention::backward(self, gradient, &saved.map_or_else(again, Ok)?)?),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) if crate::cuda::attention::has_backward(self)? => {
                Some(crate::cuda::attention::backward(self, gradient, &saved.map_or_else(again, Ok)?)?)
            }
            _ => None,
        };
        gradients.map_or_else(|| composed::backward(self, gradient, of_mask), |gradients| Ok((gradients, None)))
    }
}
