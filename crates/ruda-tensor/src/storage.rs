//! What keeps a tensor's memory alive.

use std::{any::Any, ops::Range};

use ruda_core::{DType, Layout, Result};

use crate::{Stream, stream::Queue};

/// Another library's array, for [`Tensor::from_foreign`](crate::Tensor::from_foreign).
pub struct Foreign {
    /// The address of the element whose indices are all zero.
    pub address: usize,
    /// Where the other elements are.
    pub layout: Layout,
    /// What they are.
    pub dtype: DType,
    /// Whether they may be changed.
    pub writable: bool,
    /// Keeps the memory alive until it is dropped.
    pub owner: Box<dyn Any + Send + Sync>,
    /// The stream on which the contents are ready. This also names the device.
    pub stream: Stream,
    /// Whether the library reuses the memory only for later work on `stream`. If not, the owner is
    /// kept until our work on it has finished.
    pub stream_ordered: bool,
}

pub(crate) enum Storage {
    Host {
        _buffer: ruda_cpu::memory::Buffer,
    },
    ForeignHost(Box<dyn Any + Send + Sync>),
    #[cfg(feature = "cuda")]
    Cuda(ruda_cuda::Buffer),
    #[cfg(feature = "ascend")]
    Ascend(Box<ruda_ascend::Buffer>),
}

impl Storage {
    /// New memory for work on `stream`, and its address.
    #[inline]
    pub(crate) fn new(bytes: usize, stream: &Stream) -> Result<(Self, usize)> {
        match &stream.queue {
            Queue::Cpu => {
                let buffer = ruda_cpu::memory::Buffer::new(bytes)?;
                let address = buffer.address();
                Ok((Self::Host { _buffer: buffer }, address))
            }
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => {
                ruda_cuda::Buffer::new(bytes, *stream).map(|(buffer, address)| (Self::Cuda(buffer), address))
            }
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => {
                let buffer = ruda_ascend::Buffer::new(bytes, stream)?;
                let address = buffer.contents.start;
                Ok((Self::Ascend(Box::new(buffer)), address))
            }
        }
    }

    /// `bytes` gives the addresses that the memory spans.
    #[inline]
    #[cfg_attr(not(all(feature = "cuda", feature = "ascend")), allow(unused_variables))]
    pub(crate) fn foreign(
        owner: Box<dyn Any + Send + Sync>,
        stream: &Stream,
        stream_ordered: bool,
        bytes: impl FnOnce() -> Range<usize>,
    ) -> Result<Self> {
        Ok(match &stream.queue {
            Queue::Cpu => Self::ForeignHost(owner),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => Self::Cuda(ruda_cuda::Buffer::foreign(owner, *stream, stream_ordered)),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => Self::Ascend(Box::new(ruda_ascend::Buffer::foreign(bytes(), owner, stream)?)),
        })
    }

    pub(crate) fn owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        match self {
            Self::Host { .. } => None,
            Self::ForeignHost(owner) => Some(&**owner),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => Some(buffer.owner()),
            #[cfg(feature = "ascend")]
            Self::Ascend(buffer) => Some(buffer.owner()),
        }
    }

    #[inline]
    #[cfg_attr(not(any(feature = "cuda", feature = "ascend")), allow(unused_variables))]
    pub(crate) fn announce(&self, stream: &Stream, write: bool) -> Result<()> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) if write => buffer.write_on(stream.cuda()?),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.read_on(stream.cuda()?),
            #[cfg(feature = "ascend")]
            Self::Ascend(buffer) if write => buffer.write_on(stream.ascend()?),
            #[cfg(feature = "ascend")]
            Self::Ascend(buffer) => buffer.read_on(stream.ascend()?),
            _ => Ok(()),
        }
    }
}
