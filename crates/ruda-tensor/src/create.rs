//! New tensors, and reading them back.

use std::ptr;

use ruda_core::{DType, Device, Dims, Element, Kind, Named, Result, Scalar, ensure, error, with_element};

#[cfg(feature = "cuda")]
use crate::cuda;
use crate::{Tensor, cpu};

/// What a contiguous tensor is filled with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fill {
    Constant(Scalar),
    /// `start + index * step`, wrapping.
    IntegerRamp {
        start: i64,
        step: i64,
    },
    FloatRamp {
        start: f64,
        step: f64,
    },
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        Self::full(shape, 0, dtype, device).named("zeros")
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        Self::full(shape, 1, dtype, device).named("ones")
    }

    /// A tensor with `value`, which must fit `dtype`, in every element.
    pub fn full(shape: &[usize], value: impl Into<Scalar>, dtype: DType, device: Device) -> Result<Self> {
        let value = value.into();
        value.check_fits(dtype).and_then(|()| Self::filled(shape, Fill::Constant(value), dtype, device)).named("full")
    }

    /// The values from `start` up to, and without, `stop`.
    pub fn arange(
        start: impl Into<Scalar>,
        stop: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let ramp = ramp([start.into(), stop.into(), step.into()], dtype);
        ramp.and_then(|(len, fill)| Self::filled(&[len], fill, dtype, device)).named("arange")
    }

    fn filled(shape: &[usize], fill: Fill, dtype: DType, device: Device) -> Result<Self> {
        let tensor = Self::empty(shape, dtype, device)?;
        match device {
            _ if tensor.size() == 0 => {}
            Device::Cpu => cpu::fill(&tensor, fill)?,
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => cuda::fill(&tensor, fill)?,
            #[cfg(feature = "ascend")]
            Device::Ascend(_) => crate::ascend::fill(&tensor, fill)?,
            other => return Err(other.not_built()),
        }
        Ok(tensor)
    }

    /// A tensor on the CPU with a copy of `values`, in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        let tensor = Self::empty(shape, T::DTYPE, Device::Cpu)?;
        ensure!(tensor.size() == values.len(), Value, "{} values do not fill shape {}", values.len(), Dims(shape));
        // SAFETY: the new tensor is contiguous, and holds exactly this many `T`.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), tensor.address as *mut T, values.len()) };
        Ok(tensor)
    }

    /// The elements in row-major order, cast to `T`. This waits for the device.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let host = self.to(Device::Cpu)?.astype(T::DTYPE)?.contiguous()?;
        let mut values = Vec::new();
        values.try_reserve_exact(host.size()).map_err(|error| error!(Memory, "{error}"))?;
        // SAFETY: `host` is a contiguous run of this many `T`.
        values.extend((0..host.size()).map(|index| unsafe { T::read((host.address as *const T).add(index)) }));
        Ok(values)
    }

    /// The only element. This waits for the device.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(self.size() == 1, Value, "item: shape {} does not have exactly one element", Dims(self.shape()));
        let host = self.to(Device::Cpu)?;
        // SAFETY: `host` has one element of this type at its address.
        Ok(with_element!(self.dtype, T => unsafe { T::read(host.address as *const T) }.to_scalar()))
    }
}

/// The length and the terms of a range.
fn ramp(bounds @ [start, stop, step]: [Scalar; 3], dtype: DType) -> Result<(usize, Fill)> {
    let kind = bounds.iter().fold(Kind::Bool, |kind, bound| kind.max(bound.dtype().kind()));
    ensure!(kind != Kind::Complex, Type, "the bounds must be real");
    ensure!(!step.equals(0.0), Value, "the step cannot be zero");
    let [Some(first), Some(end), Some(stride)] = bounds.map(Scalar::truncated) else {
        return Err(error!(Value, "start {start}, stop {stop} and step {step} must be finite"));
    };
    let (len, fill, last) = if kind == Kind::Float {
        let (start, stop, step) = (start.to::<f64>(), stop.to::<f64>(), step.to::<f64>());
        let len = ((stop - start) / step).ceil().max(f64::from((stop - start) * step.signum() > 0.0));
        // NumPy steps by the difference of the first two terms.
        let step = if len > 1.0 { (start + step) - start } else { 0.0 };
        (len as usize, Fill::FloatRamp { start, step }, Scalar::Float(start + (len - 1.0) * step))
    } else {
        let len = (((end - first) * stride.signum()).max(0) as u128).div_ceil(stride.unsigned_abs());
        let last = first + (len as i128 - 1) * stride;
        let fill = if dtype.kind() >= Kind::Float && first.max(last) > i64::MAX.into() {
            Fill::FloatRamp { start: first as f64, step: stride as f64 }
        } else {
            Fill::IntegerRamp { start: first as i64, step: stride as i64 }
        };
        let last = i64::try_from(last).map_or(Scalar::UInt(last as u64), Scalar::Int);
        (len.try_into().unwrap_or(usize::MAX), fill, last)
    };
    if len > 0 {
        start.check_fits(dtype)?;
        last.check_fits(dtype)?;
    }
    Ok((len, fill))
}
