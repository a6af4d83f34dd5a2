//! The one way by which a call that a device cannot run goes through the host.

use std::{cell::Cell, ptr};

use ruda_core::{Device, ErrorKind, Named, Result};

use crate::{Operand, Tensor, fallback};

thread_local! {
    /// Only the function that the user called takes a detour. Those inside it give up with `Unsupported`.
    static IS_TRYING: Cell<bool> = const { Cell::new(false) };
}

/// A call on a device that lacks some operations. A public function starts by calling itself through one.
///
/// ```
/// use ruda_core::Result;
/// use ruda_tensor::{Detour, Tensor};
///
/// fn doubled(x: &Tensor) -> Result<Tensor> {
///     if let Some(detour) = Detour::open("mine", [x], None) {
///         return detour.always("doubled", |site| doubled(site.of(x)));
///     }
///     Tensor::from_slice(&x.to_vec::<f32>()?.iter().map(|x| x * 2.0).collect::<Vec<_>>(), x.shape())
/// }
/// ```
#[doc(hidden)]
pub struct Detour<'a> {
    library: &'static str,
    device: Device,
    inputs: Vec<&'a Tensor>,
    out: Option<&'a Tensor>,
}

/// Where a call's operands are for one try.
#[doc(hidden)]
pub struct Site<'a> {
    copies: Vec<(&'a Tensor, Tensor)>,
    out: Option<&'a Tensor>,
}

impl Site<'_> {
    /// One of the tensors that the detour was opened with, or its copy.
    pub fn of<'t>(&'t self, tensor: &'t Tensor) -> &'t Tensor {
        self.copies.iter().find(|copy| ptr::eq(copy.0, tensor)).map_or(tensor, |copy| &copy.1)
    }

    /// The same for one that may be absent.
    pub fn of_some<'t>(&'t self, tensor: Option<&'t Tensor>) -> Option<&'t Tensor> {
        tensor.map(|tensor| self.of(tensor))
    }

    /// The same for several.
    pub fn of_all<'t>(&'t self, tensors: &[&'t Tensor]) -> Vec<&'t Tensor> {
        tensors.iter().map(|tensor| self.of(tensor)).collect()
    }

    /// The same for what may be a number.
    pub fn of_operand<'t>(&'t self, operand: Operand<'t>) -> Operand<'t> {
        operand.tensor().map_or(operand, |tensor| self.of(tensor).into())
    }

    /// What is written. Its elements are there to be read only if it is one of the inputs too.
    pub fn out(&self) -> Option<&Tensor> {
        self.of_some(self.out)
    }
}

/// What a call gives.
#[doc(hidden)]
pub trait Results: Sized {
    /// Moves it from the host to the device, unless it is in `out` there already.
    fn returned(self, device: Device, out: Option<&Tensor>) -> Result<Self>;
}

impl Results for () {
    fn returned(self, _: Device, _: Option<&Tensor>) -> Result<Self> {
        Ok(())
    }
}

impl Results for Tensor {
    fn returned(self, device: Device, out: Option<&Tensor>) -> Result<Self> {
        out.map_or_else(|| self.to(device), |out| Ok(out.clone()))
    }
}

impl<A: Results, B: Results> Results for (A, B) {
    fn returned(self, device: Device, out: Option<&Tensor>) -> Result<Self> {
        Ok((self.0.returned(device, out)?, self.1.returned(device, None)?))
    }
}

impl<R: Results> Results for Option<R> {
    fn returned(self, device: Device, out: Option<&Tensor>) -> Result<Self> {
        self.map(|results| results.returned(device, out)).transpose()
    }
}

impl Results for Vec<Tensor> {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        self.iter().map(|tensor| tensor.to(device)).collect()
    }
}

impl<'a> Detour<'a> {
    /// `None` if the call should go straight on, as when its operands are on two devices and it will say so.
    #[inline]
    pub fn open(
        library: &'static str,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        out: Option<&'a Tensor>,
    ) -> Option<Self> {
        let mut inputs = inputs.into_iter().peekable();
        let device = inputs.peek().copied().or(out)?.device();
        if !matches!(device, Device::Ascend(_)) || IS_TRYING.get() {
            return None;
        }
        let inputs: Vec<_> = inputs.collect();
        inputs.iter().copied().chain(out).all(|tensor| tensor.device() == device).then_some(Self {
            library,
            device,
            inputs,
            out,
        })
    }

    /// Tries `body` on the device, and then on the host if the device declines. `body` must write `out` last.
    #[cold]
    pub fn if_declined<R: Results>(self, name: &'static str, body: impl Fn(&Site) -> Result<R>) -> Result<R> {
        struct Trying;
        impl Drop for Trying {
            fn drop(&mut self) {
                IS_TRYING.set(false);
            }
        }
        let outcome = {
            IS_TRYING.set(true);
            let _trying = Trying;
            body(&Site { copies: Vec::new(), out: self.out })
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.take(name, error.reason(), body),
            other => other,
        }
        .named(name)
    }

    /// Runs `body` on the host.
    #[cold]
    pub fn always<R: Results>(self, name: &'static str, body: impl FnOnce(&Site) -> Result<R>) -> Result<R> {
        self.take(name, "the chip has no kernel for it", body).named(name)
    }

    fn take<R: Results>(self, name: &str, reason: &str, body: impl FnOnce(&Site) -> Result<R>) -> Result<R> {
        let mut site = Site { copies: Vec::new(), out: self.out };
        for (position, tensor) in self.inputs.iter().copied().chain(self.out).enumerate() {
            if site.copies.iter().all(|copy| !ptr::eq(copy.0, tensor)) {
                let is_read = position < self.inputs.len();
                site.copies.push((tensor, if is_read { tensor.mirrored()? } else { tensor.blank_mirror()? }));
            }
        }
        // A call that is refused for its arguments has not gone through the host.
        let results = body(&site)?;
        fallback::note_fallback(format!("{}.{name}", self.library), self.device, reason)?;
        self.out.map_or(Ok(()), |out| out.assign(site.of(out)))?;
        results.returned(self.device, self.out)
    }
}

/// `None` where a device declines, for a plan that will go through the host.
#[doc(hidden)]
pub fn unless_declined<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(None) } else { Err(error) })
}

impl Tensor {
    /// Memory on the host with the same strides, so that plans and problems hold for it too.
    pub(crate) fn blank_mirror(&self) -> Result<Self> {
        let span = self.layout.span();
        let mirror = Self::empty(&[span.len()], self.dtype, Device::Cpu)?.view(self.layout.clone(), -span.start);
        Ok(Self { writable: self.writable, ..mirror })
    }

    /// The same, with this tensor's elements.
    pub(crate) fn mirrored(&self) -> Result<Self> {
        #[cfg(feature = "ascend")]
        return self.blank_mirror().and_then(|mirror| crate::ascend::download(&mirror, self).map(|()| mirror));
        #[cfg(not(feature = "ascend"))]
        Err(self.device.not_built())
    }
}
