//! How a length is transformed: by one kernel, or in passes of shorter or smoother lengths.

use ruda_core::{DType, Device, Result};
use ruda_tensor::Tensor;

use crate::{
    chirp::Chirp,
    cpu,
    pass::{Form, Pass, folded},
    real,
    roots::Roots,
};

/// Every length up to this has a kernel, whatever the config.
const SHORTEST_LIMIT: usize = 64;

/// All that a recipe depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) device: Device,
    /// The complex one.
    pub(crate) dtype: DType,
    pub(crate) n: usize,
    pub(crate) form: Form,
    /// Whether neighbouring lines are taken together, which leaves less room for each.
    pub(crate) is_across: bool,
    /// A config's limit on one kernel's length.
    pub(crate) limit: usize,
    /// Only Ascend's recipes have a direction.
    pub(crate) is_inverse: bool,
}

impl Key {
    /// Whether one kernel does it.
    pub(crate) fn is_direct(self) -> Result<bool> {
        let (len, limit) = (self.form.core_len(self.n), self.limit.max(SHORTEST_LIMIT));
        Ok(match self.device {
            Device::Cpu => len <= cpu::longest(self).min(limit),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => len <= limit && crate::cuda::fits(self)?,
            _ => true,
        })
    }

    pub(crate) fn complex(self, n: usize) -> Self {
        Self { n, form: Form::Complex, ..self }
    }

    /// The first factor to split off, unless some prime factor has no kernel.
    fn first_factor(self) -> Result<Option<usize>> {
        let is_direct = |n| Self { is_across: true, ..self.complex(n) }.is_direct();
        let (mut factors, mut rest) = (Vec::new(), self.n);
        for factor in (2..=self.n.min(1 << 13)).filter(|&factor| self.n.is_multiple_of(factor)) {
            if is_direct(factor)? {
                factors.push(factor);
                while rest.is_multiple_of(factor) {
                    rest /= factor;
                }
            }
        }
        // The least that leaves no more than itself, or else the one nearest to a third of the work.
        let even = factors.iter().find(|&&factor| factors.contains(&(self.n / factor)) && factor * factor >= self.n);
        let third = factors.iter().min_by_key(|factor| factor.pow(3).max(self.n) / factor.pow(3).min(self.n));
        Ok(even.or(third).copied().filter(|_| rest == 1))
    }
}

pub(crate) enum Recipe {
    Cpu(cpu::Lines),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Lines),
    #[cfg(feature = "ascend")]
    Ascend(crate::ascend::Lines),
    /// A line is a matrix. Its columns are transformed and twisted, and then its rows.
    Split {
        lens: [usize; 2],
        parts: Box<[Self; 2]>,
        roots: Roots,
    },
    /// Reals by the complex transform of half their number.
    Packed {
        form: Form,
        inner: Box<Self>,
        roots: Roots,
    },
    /// Reals by the complex transform of their own number, which is odd.
    Widened {
        form: Form,
        inner: Box<Self>,
    },
    Chirp(Box<Chirp>),
}

impl Recipe {
    pub(crate) fn new(key: Key) -> Result<Self> {
        let Key { n, form, .. } = key;
        if key.is_direct()? {
            return match key.device {
                Device::Cpu => cpu::Lines::new(key).map(Self::Cpu),
                #[cfg(feature = "cuda")]
                Device::Cuda(_) => crate::cuda::Lines::new(key).map(Self::Cuda),
                #[cfg(feature = "ascend")]
                Device::Ascend(_) => crate::ascend::Lines::new(key).map(Self::Ascend),
                other => Err(other.not_built()),
            };
        }
        if form != Form::Complex {
            let inner = Box::new(Self::new(key.complex(form.core_len(n)))?);
            return Ok(match form.is_packed(n) {
                true => Self::Packed { form, inner, roots: Roots::new(n) },
                false => Self::Widened { form, inner },
            });
        }
        let Some(first) = key.first_factor()? else { return Ok(Self::Chirp(Box::new(Chirp::new(key)?))) };
        let part = |n| Self::new(Key { n, is_across: true, ..key });
        Ok(Self::Split {
            lens: [first, n / first],
            parts: Box::new([part(first)?, part(n / first)?]),
            roots: Roots::new(n),
        })
    }

    /// About what its tables take.
    pub(crate) fn bytes(&self) -> usize {
        let of_roots = |roots: &Roots| 48 * roots.order.isqrt();
        match self {
            Self::Cpu(lines) => lines.bytes,
            #[cfg(feature = "cuda")]
            Self::Cuda(lines) => bytes_of(&lines.tables),
            #[cfg(feature = "ascend")]
            Self::Ascend(lines) => bytes_of(&lines.matrix),
            Self::Split { parts, roots, .. } => parts[0].bytes() + parts[1].bytes() + of_roots(roots),
            Self::Packed { inner, roots, .. } => inner.bytes() + of_roots(roots),
            Self::Widened { inner, .. } => inner.bytes(),
            Self::Chirp(chirp) => chirp.inner.bytes() + bytes_of(&chirp.factors) + bytes_of(&chirp.spectrum),
        }
    }

    /// Only a kernel of a complex transform takes a twist.
    pub(crate) fn run(&self, pass: Pass) -> Result<()> {
        match self {
            Self::Cpu(lines) => lines.run(pass),
            #[cfg(feature = "cuda")]
            Self::Cuda(lines) => lines.run(pass),
            #[cfg(feature = "ascend")]
            Self::Ascend(lines) => lines.run(pass),
            &Self::Split { lens: [first, second], ref parts, ref roots } => {
                let Pass { source, target, conjugates: [before, after], .. } = pass;
                let middle = match source.may_overlap(target) {
                    true => Tensor::empty_like(&[target.into()], target.shape(), target.dtype(), target.device())?,
                    false => target.clone(),
                };
                let (columns, rows) =
                    (folded(source, [second, first], true)?, folded(&middle, [second, first], false)?);
                parts[0].run(Pass {
                    conjugates: [before, false],
                    twist: Some(roots),
                    ..Pass::plain(&columns, &rows)
                })?;
                let (source, target) =
                    (&folded(&middle, [first, second], true)?, &folded(target, [first, second], true)?);
                parts[1].run(Pass { source, target, conjugates: [false, after], ..pass })
            }
            Self::Packed { form, inner, roots } => real::packed(*form, inner, roots, pass),
            Self::Widened { form, inner } => real::widened(*form, inner, pass),
            Self::Chirp(chirp) => chirp.run(pass),
        }
    }
}

fn bytes_of(table: &Tensor) -> usize {
    table.size() * table.dtype().size()
}
