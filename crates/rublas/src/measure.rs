//! One number from all the elements of an array.

use ruda_core::{DType, Device, Kind, Named, Result, ensure};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use crate::{
    arrays::{deliver, detour, inexact},
    cpu,
};

/// `measure.cu` has the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Dot,
    Vdot,
    Asum,
    Nrm2,
    Iamax,
}

/// What is known of some of the elements: sums, or a size and its position.
pub(crate) type State = [f64; 3];

/// The Euclidean length of all the elements. Nothing overflows or underflows on the way.
pub fn nrm2(x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    run(Measure::Nrm2, "nrm2", x, out)
}

/// The sum of the absolute values of all the real and imaginary parts.
pub fn asum(x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    run(Measure::Asum, "asum", x, out)
}

/// The first row-major position, from 0, with the greatest `abs(real) + abs(imag)`, or with a NaN.
pub fn iamax(x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    run(Measure::Iamax, "iamax", x, out)
}

fn run(measure: Measure, name: &'static str, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x], out) {
        return detour.if_declined(name, |site| run(measure, name, site.of(x), site.out()));
    }
    let find = || {
        ensure!(x.size() > 0 || measure != Measure::Iamax, Value, "there is nothing to choose from in an empty array");
        let stored = inexact(x.dtype());
        let real =
            DType::of(Kind::Float, stored.part_size()).filter(|_| stored.kind() == Kind::Complex).unwrap_or(stored);
        let result = Tensor::empty(&[], if measure == Measure::Iamax { DType::I64 } else { real }, x.device())?;
        let flat = || x.astype(stored)?.reshaped(&[x.size()]);
        match x.device() {
            // float64 would not tell the largest integers apart.
            _ if measure == Measure::Iamax && stored != x.dtype() => {
                Reduce::new(Reduction::ArgMax, &sizes(x)?).out(&result).run().map(drop)?;
            }
            Device::Cpu => cpu::measure::run(measure, &flat()?, &result)?,
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => flat().and_then(|x| crate::cuda::measure::run(measure, &x, &x, &result))?,
            #[cfg(feature = "ascend")]
            Device::Ascend(_) if measure == Measure::Asum && stored == x.dtype() && real == stored => {
                Reduce::new(Reduction::Sum, &ruprim::abs(x)?).out(&result).run().map(drop)?;
            }
            #[cfg(feature = "ascend")]
            Device::Ascend(_) => return Err(ruda_tensor::ascend::declined("it")),
            other => return Err(other.not_built()),
        }
        deliver(&result, result.dtype(), out)
    };
    find().named(name)
}

/// The absolute values of integers, of which that of the lowest needs the unsigned type.
fn sizes(x: &Tensor) -> Result<Tensor> {
    ruprim::abs(x)?.astype(DType::of(Kind::Unsigned, x.dtype().size()).unwrap_or(DType::U64))
}

/// An inner product of two vectors, where a device has something faster than its matrix product.
#[inline]
#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub(crate) fn of_two(measure: Measure, x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Option<Result<Tensor>> {
    match x.device() {
        #[cfg(feature = "cuda")]
        device @ Device::Cuda(_)
            if x.dtype() == y.dtype()
                && x.dtype().kind() >= Kind::Float
                && out.is_none_or(|out| out.dtype() == x.dtype()) =>
        {
            Some(Tensor::empty(&[], x.dtype(), device).and_then(|result| {
                crate::cuda::measure::run(measure, x, y, &result)?;
                deliver(&result, x.dtype(), out)
            }))
        }
        _ => None,
    }
}
