//! Copies and casts, on one device or between two.

use ruda_core::{DType, Device, Named, Result};

#[cfg(feature = "ascend")]
use crate::ascend;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::{Detour, Tensor, Traversal, cpu};

impl Tensor {
    /// A contiguous copy.
    pub fn copy(&self) -> Result<Self> {
        self.copy_as(self.dtype)
    }

    /// This tensor if it is contiguous, and a contiguous copy if not.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// This tensor if it has that dtype, and a contiguous cast of it if not.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { self.copy_as(dtype).named("astype") }
    }

    /// This tensor if it is on that device, and a copy there if not. A transposed tensor stays so.
    pub fn to(&self, device: Device) -> Result<Self> {
        if device == self.device {
            return Ok(self.clone());
        }
        match (self.device, device) {
            (Device::Ascend(_), Device::Cpu) => {
                let host = Self { writable: true, ..self.mirrored()? };
                return if host.layout.is_dense() { Ok(host) } else { host.copy() };
            }
            // ACL has no copy from one device to another.
            (Device::Ascend(_), _) | (Device::Cuda(_), Device::Ascend(_)) => return self.to(Device::Cpu)?.to(device),
            _ => {}
        }
        let source = if self.layout.is_dense() { self } else { &self.copy()? };
        let target = Self::empty(&[self.size()], self.dtype, device)?.view(source.layout.clone(), 0);
        transfer(&target, source)?;
        Ok(target)
    }

    /// Sets the elements to those of `source`, which is broadcast, cast and moved here as needed.
    pub fn assign(&self, source: &Self) -> Result<()> {
        self.check_writable("the target")?;
        let repeated = source.broadcast_to(self.shape())?;
        if self.is_same_view(&repeated) {
            Ok(())
        } else if source.device != self.device {
            self.assign_from_afar(source)
        } else if let Some(detour) = Detour::open("ruda", [source], Some(self)) {
            detour.if_declined("assign", |site| site.of(self).assign(site.of(source)))
        } else if self.may_overlap(source) {
            self.assign(&source.copy()?)
        } else {
            copy(self, &repeated)
        }
    }

    fn assign_from_afar(&self, source: &Self) -> Result<()> {
        match (self.device, source.device) {
            // Ascend has few casts, so the host does the work that it can do on the way.
            #[cfg(feature = "ascend")]
            (Device::Ascend(_), Device::Cpu) if source.size() == self.size() => transfer(self, source),
            (Device::Ascend(_), _) => self.assign(&source.to(Device::Cpu)?.astype(self.dtype)?.to(self.device)?),
            _ => self.assign(&source.to(self.device)?),
        }
    }

    fn copy_as(&self, dtype: DType) -> Result<Self> {
        if let Some(detour) = Detour::open("ruda", [self], None) {
            let name = if dtype == self.dtype { "copy" } else { "astype" };
            return detour.if_declined(name, |site| site.of(self).copy_as(dtype));
        }
        let target = Self::empty(self.shape(), dtype, self.device)?;
        copy(&target, self)?;
        Ok(target)
    }
}

/// Copies between elements on one device that do not overlap.
fn copy(target: &Tensor, source: &Tensor) -> Result<()> {
    let source = [source.into()];
    match target.device {
        _ if target.size() == 0 => Ok(()),
        Device::Cpu => cpu::copy(&Traversal::new(target, &source)),
        #[cfg(feature = "cuda")]
        Device::Cuda(_) => cuda::copy(&Traversal::new(target, &source)),
        #[cfg(feature = "ascend")]
        Device::Ascend(_) => ascend::copy(&Traversal::new(target, &source)),
        other => Err(other.not_built()),
    }
}

/// Moves the bytes of a dense tensor to one of the same layout on another device.
fn transfer(target: &Tensor, source: &Tensor) -> Result<()> {
    match (target.device, source.device) {
        _ if target.size() == 0 => Ok(()),
        #[cfg(feature = "cuda")]
        (Device::Cuda(_), _) | (_, Device::Cuda(_)) => cuda::transfer(target, source),
        #[cfg(feature = "ascend")]
        (Device::Ascend(_), _) => ascend::upload(target, source),
        (other, _) => Err(other.not_built()),
    }
}
