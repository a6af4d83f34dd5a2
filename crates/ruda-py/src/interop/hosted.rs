//! The tensors of torch's `ruda` device: torch's objects, over our memory.
//!
//! torch knows the memory only by its address, which is how it is found again.

use std::{cell::Cell, collections::BTreeMap, sync::OnceLock};

use parking_lot::Mutex;
use ruda::{DType, Device, Layout, Tensor};
use ruda_core::{ensure, error};

static DEVICE: OnceLock<Device> = OnceLock::new();
/// By their first byte. They never overlap.
static LENT: Mutex<BTreeMap<usize, Tensor>> = Mutex::new(BTreeMap::new());

thread_local! {
    static IS_IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

/// Only the first call has an effect.
pub(crate) fn enable(device: Device) {
    DEVICE.get_or_init(|| device);
}

pub(crate) fn device() -> ruda::Result<Device> {
    DEVICE.get().copied().ok_or_else(|| error!(Unsupported, "the array is on another backend of torch's than Ruda"))
}

/// Whether torch's dispatcher has made this call, and so has seen to gradients, versions and lazy conjugates.
#[inline]
pub(super) fn is_in_kernel() -> bool {
    IS_IN_KERNEL.get()
}

#[inline]
pub(crate) fn as_kernel<R>(is_kernel: bool, body: impl FnOnce() -> R) -> R {
    let before = IS_IN_KERNEL.replace(is_kernel);
    let result = body();
    IS_IN_KERNEL.set(before);
    result
}

fn end_of(address: usize, layout: &Layout, dtype: DType) -> usize {
    address.saturating_add(layout.span().end as usize * dtype.size())
}

/// Our view of what torch describes.
pub(super) fn find(address: usize, layout: Layout, dtype: DType) -> ruda::Result<Tensor> {
    if layout.size() == 0 {
        return Tensor::empty(layout.shape(), dtype, device()?);
    }
    let lent = LENT.lock();
    let holds =
        |whole: &&Tensor| end_of(address, &layout, dtype) <= end_of(whole.address(), whole.layout(), whole.dtype());
    let whole = lent.range(..=address).next_back().map(|entry| entry.1).filter(holds);
    let whole = whole.ok_or_else(|| error!(Value, "the tensor reaches beyond any memory of the ruda device"))?;
    ensure!(address.is_multiple_of(dtype.size()) && layout.span().start == 0, Value, "the tensor is not aligned");
    // SAFETY: the view is aligned, and lies in what the whole spans.
    Ok(unsafe {
        let bytes = whole.reinterpret(DType::U8, Layout::contiguous(&[])?, 0);
        bytes.reinterpret(dtype, layout, (address - whole.address()) as isize)
    })
}

/// Keeps a result's memory findable until it is dropped.
pub(super) struct Loan(usize);

impl Loan {
    /// The tensor, or a copy if torch could not take it as a storage of its own.
    pub(super) fn of(tensor: Tensor) -> ruda::Result<(Tensor, Option<Self>)> {
        let tensor = tensor.to(device()?)?;
        if tensor.size() == 0 {
            return Ok((Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device())?, None));
        }
        let (address, mut lent) = (tensor.address(), LENT.lock());
        let last = lent.range(..end_of(address, tensor.layout(), tensor.dtype())).next_back();
        let is_lent = last.is_some_and(|(&start, other)| end_of(start, other.layout(), other.dtype()) > address);
        if is_lent
            || tensor.has_foreign_owner()
            || !tensor.is_writable()
            || tensor.strides().iter().any(|&stride| stride < 0)
        {
            drop(lent);
            return Self::of(tensor.copy()?);
        }
        lent.insert(address, tensor.clone());
        Ok((tensor, Some(Self(address))))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let _freed_after_the_lock = LENT.lock().remove(&self.0);
    }
}
