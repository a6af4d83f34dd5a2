//! Views: new layouts over the same memory.

use std::ops::Range;

use ruda_core::{DType, Dims, Index, Layout, Named, Result, ensure};

use crate::Tensor;

impl Tensor {
    /// The axes in reverse order, as NumPy's `T`.
    #[must_use]
    pub fn t(&self) -> Self {
        self.view(self.layout.reversed(), 0)
    }

    /// Axis `i` of the result is axis `axes[i]` of this tensor.
    pub fn transpose(&self, axes: &[isize]) -> Result<Self> {
        Ok(self.view(self.layout.permute(axes).named("transpose")?, 0))
    }

    /// NumPy's basic indexing.
    pub fn index(&self, indices: &[Index]) -> Result<Self> {
        let (layout, offset) = self.layout.index(indices)?;
        Ok(self.view(layout, offset))
    }

    /// The same elements in another shape, where one length may be -1. It is a view if the strides
    /// allow, and a copy otherwise.
    pub fn reshape(&self, shape: &[isize]) -> Result<Self> {
        self.layout.infer_shape(shape).and_then(|shape| self.reshaped(&shape)).named("reshape")
    }

    /// The same, where every length is known.
    #[doc(hidden)]
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let size = shape.iter().fold(1, |size: usize, &len| size.saturating_mul(len));
        ensure!(size == self.size(), Value, "shape {} cannot become {}", Dims(self.shape()), Dims(shape));
        match self.layout.reshape(shape)? {
            Some(layout) => Ok(self.view(layout, 0)),
            None => Ok(self.copy()?.view(Layout::contiguous(shape)?, 0)),
        }
    }

    /// A read-only view that repeats the elements to fill `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self { writable: false, ..self.view(self.layout.broadcast_to(shape)?, 0) })
    }

    /// Some positions along one axis. Both must be in range.
    #[doc(hidden)]
    #[must_use]
    pub fn narrow(&self, axis: usize, positions: Range<usize>) -> Self {
        let offset = if positions.is_empty() { 0 } else { positions.start as isize * self.strides()[axis] };
        self.view(self.layout.narrowed(axis, positions), offset)
    }

    /// One axis, which must exist, in reverse order.
    #[doc(hidden)]
    #[must_use]
    pub fn flipped(&self, axis: usize) -> Self {
        let last = self.shape()[axis].saturating_sub(1) as isize;
        self.view(self.layout.flipped(axis), last * self.strides()[axis])
    }

    /// The axis `from` in the place `to`. Both must exist.
    #[doc(hidden)]
    #[must_use]
    pub fn moved(&self, from: usize, to: usize) -> Self {
        self.view(self.layout.moved(from, to), 0)
    }

    /// Any view of the same memory, which starts `offset` of this tensor's elements on.
    ///
    /// # Safety
    /// Every element of the view is aligned, and lies in memory that this tensor spans.
    #[doc(hidden)]
    #[must_use]
    pub unsafe fn reinterpret(&self, dtype: DType, layout: Layout, offset: isize) -> Self {
        Self { dtype, ..self.view(layout, offset) }
    }

    /// The layout must stay within this tensor's elements.
    pub(crate) fn view(&self, layout: Layout, offset: isize) -> Self {
        let Self { dtype, device, writable, .. } = *self;
        Self { storage: self.storage.clone(), address: self.address_at(offset), layout, dtype, device, writable }
    }
}
