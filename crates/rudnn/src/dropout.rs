//! Dropout. Its mask is a function of a place in the random stream, so the backward pass makes it again.

use ruda_core::{DType, Device, Result, ensure};
use ruda_tensor::Tensor;
use rurand::{Generator, Output, State};

use crate::call::{call, delivered, float_dtype, target};

/// Zeroes each element with probability `p`, and divides the rest by `1 - p`.
///
/// The elements that are kept are those where `bernoulli(1 - p)` from its state is true.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    p: f64,
    state: State,
}

impl Dropout {
    /// With the stream of the generator's next child, which is spawned only if `p` is above zero.
    pub fn new(p: f64, generator: &Generator) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&p), Value, "the probability of dropout must be between 0 and 1, not {p}");
        Ok(Self { p, state: if p > 0.0 { generator.spawn().state() } else { generator.state() } })
    }

    /// The result, which is the same each time.
    pub fn run(&self, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        self.apply("dropout", ("input", x), out)
    }

    /// The gradient of the input.
    pub fn backward(&self, grad_output: &Tensor) -> Result<Tensor> {
        self.apply("dropout_backward", ("grad_output", grad_output), None)
    }

    fn apply(&self, name: &'static str, x: (&str, &Tensor), out: Option<&Tensor>) -> Result<Tensor> {
        call(name, [x], [], out, |[x], [], out| {
            let (shape, dtype) = (x.shape(), float_dtype([x])?);
            let result =
                target((shape, dtype), [x], out, Tensor::is_contiguous, || Tensor::empty(shape, dtype, x.device()))?;
            match self.drops() {
                true => rurand::kernel::dropout(self.p, self.state, &x.astype(dtype)?, &result)?,
                false => result.assign(x)?,
            }
            delivered(result, out)
        })
    }

    pub(crate) fn drops(&self) -> bool {
        self.p > 0.0
    }

    /// What the elements that are kept are multiplied by.
    pub(crate) fn gain(&self) -> f64 {
        if self.p < 1.0 { (1.0 - self.p).recip() } else { 0.0 }
    }

    /// Which elements are kept, from place `first` in row-major order on.
    pub(crate) fn mask(&self, first: usize, shape: &[usize], device: Device) -> Result<Tensor> {
        const IN_BLOCK: usize = 4;
        let (skipped, len) = (first % IN_BLOCK, shape.iter().product::<usize>());
        let generator = Generator::new(self.state.advanced(first / IN_BLOCK), device);
        let flags = generator.bernoulli(1.0 - self.p, Output::of(&[skipped + len]).dtype(DType::Bool))?;
        flags.narrow(0, skipped..skipped + len).reshaped(shape)
    }
}
