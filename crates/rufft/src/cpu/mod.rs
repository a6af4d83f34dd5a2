//! The CPU backend. A tile of lines is gathered into the cache, transformed there by rustfft, and scattered.

#[cfg(target_arch = "x86_64")]
mod abreast;
mod lines;
mod moves;
mod sweeps;
mod untangle;

use num_traits::Float;
use ruda_core::{Complex, DType, Element, Result, c128};
use rustfft::FftNum;
pub(crate) use untangle::untangle;

use crate::{pass::Pass, recipe::Key};

/// `f32` or `f64`.
trait Part: FftNum + Float + Element {
    #[cfg(target_arch = "x86_64")]
    type Avx2: ruda_cpu::simd::Vector<Lane = Self>;

    fn of(x: f64) -> Self;

    #[inline(always)]
    fn complex(z: c128) -> Complex<Self> {
        Complex::new(Self::of(z.re), Self::of(z.im))
    }
}

impl Part for f32 {
    #[cfg(target_arch = "x86_64")]
    type Avx2 = ruda_cpu::simd::avx2::F32;

    #[inline(always)]
    fn of(x: f64) -> Self {
        x as Self
    }
}

impl Part for f64 {
    #[cfg(target_arch = "x86_64")]
    type Avx2 = ruda_cpu::simd::avx2::F64;

    #[inline(always)]
    fn of(x: f64) -> Self {
        x
    }
}

/// The longest complex transform that is done whole.
pub(crate) fn longest(key: Key) -> usize {
    (if key.is_across { 64 << 10 } else { 256 << 10 }) / key.dtype.size()
}

type Runner = Box<dyn Fn(Pass) -> Result<()> + Send + Sync>;

pub(crate) struct Lines {
    runner: Runner,
    pub(crate) bytes: usize,
}

impl Lines {
    pub(crate) fn new(key: Key) -> Result<Self> {
        fn runner<T: Part>(key: Key) -> Result<Runner> {
            let plan = lines::Plan::<T>::new(key)?;
            #[cfg(target_arch = "x86_64")]
            if ruda_cpu::Isa::current()?.has_avx2()
                && let Some(abreast) = abreast::Abreast::<T>::new(key.n, key.form)
            {
                return Ok(Box::new(move |pass| match abreast::Abreast::<T>::suits(pass) {
                    // SAFETY: the processor and the pass are both checked.
                    true => unsafe { abreast.run(pass) },
                    false => plan.run(pass),
                }));
            }
            Ok(Box::new(move |pass| plan.run(pass)))
        }
        let runner = if key.dtype == DType::C64 { runner::<f32>(key) } else { runner::<f64>(key) }?;
        Ok(Self { runner, bytes: 4 * key.n * key.dtype.size() })
    }

    pub(crate) fn run(&self, pass: Pass) -> Result<()> {
        (self.runner)(pass)
    }
}
