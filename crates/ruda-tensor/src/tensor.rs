//! The tensor handle.

use std::{any::Any, fmt, ops::Range, sync::Arc};

use ruda_core::{DType, Device, Dims, Layout, Result, ensure, error};

use crate::{Foreign, Stream, storage::Storage};

/// A strided view of memory on some device. Clones and views share the memory.
///
/// As in NumPy, a write shows through every view, and an element that one thread writes while another
/// uses it has an unspecified value. No reference to an element is ever handed out.
///
/// ```
/// # use ruda_tensor::Tensor;
/// # use ruda_core::{DType, Device};
/// let x = Tensor::from_slice(&[1, 2, 3, 4, 5, 6], &[2, 3])?;
/// let corner = x.index(&[(1..).into(), (..2).into()])?;
/// assert_eq!(corner.to_vec::<i32>()?, [4, 5]);
///
/// corner.assign(&Tensor::zeros(&[], DType::I32, Device::Cpu)?)?;
/// assert_eq!(x.t().to_vec::<f64>()?, [1.0, 0.0, 2.0, 0.0, 3.0, 6.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) storage: Arc<Storage>,
    pub(crate) address: usize,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) writable: bool,
}

impl Tensor {
    /// A contiguous tensor whose elements must be written before they are read.
    #[doc(hidden)]
    #[inline]
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        let stream = Stream::current(device)?;
        if let Some(allocate) = stream.allocator {
            let tensor = allocate(shape, dtype, device)?;
            let as_asked = (tensor.shape(), tensor.dtype, tensor.device) == (shape, dtype, device);
            ensure!(as_asked && tensor.writable && tensor.is_contiguous(), Value, "the allocator gave {tensor:?}");
            return Ok(tensor);
        }
        let (storage, address) = Storage::new(layout.size() * dtype.size(), &stream)?;
        Ok(Self { storage: Arc::new(storage), address, layout, dtype, device, writable: true })
    }

    /// A view of another library's memory.
    ///
    /// # Safety
    /// Every element is valid memory of the stream's device while the owner lives, and is writable if
    /// the array says so. On Ascend, the memory has the padding that ACL gives its own.
    #[inline]
    pub unsafe fn from_foreign(array: Foreign) -> Result<Self> {
        let Foreign { address, layout, dtype, writable, owner, stream, stream_ordered } = array;
        let device = stream.device();
        let alignment = if device == Device::Cpu { dtype.part_size() } else { dtype.size() };
        if (address == 0 || address & (alignment - 1) != 0) && layout.size() > 0 {
            return Err(error!(Value, "{address:#x} is not a valid address for {dtype} on {device}"));
        }
        let storage =
            Arc::new(Storage::foreign(owner, &stream, stream_ordered, || byte_span(address, &layout, dtype))?);
        Ok(Self { storage, address, layout, dtype, device, writable })
    }

    /// The owner that [`Tensor::from_foreign`] was given, if it is a `T`.
    pub fn owner<T: Any>(&self) -> Option<&T> {
        self.storage.owner()?.downcast_ref()
    }

    /// Whether this is host memory of another library's.
    #[doc(hidden)]
    pub fn has_foreign_owner(&self) -> bool {
        matches!(*self.storage, Storage::ForeignHost(_))
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The step along each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// The shape and strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// The address, on its device, of the element whose indices are all zero.
    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    /// Whether its elements may be changed.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether its elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// Whether the memory that the two tensors span meets. Interleaved views count as meeting.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|x| byte_span(x.address, &x.layout, x.dtype));
        self.device == other.device && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Whether each element of one is the same element of the other.
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.address == other.address && self.lies_like(other)
    }

    /// Whether each element of one is the same distance from that of the other.
    pub fn lies_like(&self, other: &Self) -> bool {
        (self.device, self.dtype) == (other.device, other.dtype) && self.layout.lies_like(&other.layout)
    }

    /// Orders the next work on `stream`, which reads this tensor, after the last write to it.
    #[inline]
    pub fn read_on(&self, stream: &Stream) -> Result<()> {
        self.storage.announce(stream, false)
    }

    /// Orders the next work on `stream`, which may write this tensor, after every use of it.
    #[inline]
    pub fn write_on(&self, stream: &Stream) -> Result<()> {
        self.storage.announce(stream, true)
    }

    #[cfg(feature = "ascend")]
    pub(crate) fn ascend_buffer(&self) -> Result<&ruda_ascend::Buffer> {
        let Storage::Ascend(buffer) = &*self.storage else { return Err(error!(Value, "{self:?} is not on Ascend")) };
        Ok(buffer)
    }

    pub(crate) fn address_at(&self, offset: isize) -> usize {
        self.address.wrapping_add_signed(offset * self.dtype.size() as isize)
    }
}

#[inline]
fn byte_span(address: usize, layout: &Layout, dtype: DType) -> Range<usize> {
    let (span, size) = (layout.span(), dtype.size() as isize);
    address.wrapping_add_signed(span.start * size)..address.wrapping_add_signed(span.end * size)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} tensor of shape {} on {}", self.dtype, Dims(self.shape()), self.device)
    }
}
