//! Descriptors for Hopper's tensor memory accelerator (TMA).

use cudarc::driver::sys::{self, CUtensorMapDataType as DataType};
use ruda_core::Result;

use crate::{Gpu, driver::cu};

/// What TMA needs to know of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapElement {
    /// This many bytes, copied as they are: 1, 2, 4 or 8.
    Bytes(usize),
    /// A float32, rounded to TF32 as it is loaded.
    Tf32,
}

impl MapElement {
    fn data_type(self) -> DataType {
        match self {
            Self::Tf32 => DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            Self::Bytes(1) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            Self::Bytes(2) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            Self::Bytes(4) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
            Self::Bytes(_) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        }
    }
}

/// One axis of a stack of images.
#[derive(Clone, Copy, Debug)]
pub struct ImageAxis {
    /// Its length.
    pub len: usize,
    /// The bytes from one position to the next.
    pub byte_stride: usize,
    /// Where the first window starts, and how far beyond the axis's last position the last one does.
    pub corners: [i32; 2],
    /// From one window to the next: up to 8.
    pub step: usize,
}

/// Describes a stack of matrices that is copied in boxes, with the 128-byte swizzle in shared memory.
/// Loads beyond its edges give zeros.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TensorMap(sys::CUtensorMap);

impl TensorMap {
    /// A placeholder for a parameter that the kernel does not use.
    pub const UNUSED: Self = Self(sys::CUtensorMap { opaque: [0; 16] });

    /// The alignment that an address and its strides need, in bytes.
    pub const ALIGNMENT: usize = 16;

    /// `lens` go from the contiguous axis outwards, and `byte_strides` are those of the other three.
    /// A box is `box_lens` of the first two axes.
    pub fn new(
        gpu: &Gpu,
        element: MapElement,
        address: usize,
        lens: [usize; 4],
        byte_strides: [usize; 3],
        box_lens: [usize; 2],
    ) -> Result<Self> {
        let (lens, strides) = (lens.map(|len| len as u64), byte_strides.map(|stride| stride as u64));
        let box_lens = [box_lens[0] as u32, box_lens[1] as u32, 1, 1];
        let (_bound, mut map) = (gpu.bind()?, Self::UNUSED);
        // SAFETY: each array is as long as the rank needs, and the address is only recorded.
        unsafe {
            cu!(cuTensorMapEncodeTiled(
                &mut map.0,
                element.data_type(),
                4,
                address as _,
                lens.as_ptr(),
                strides.as_ptr(),
                box_lens.as_ptr(),
                [1; 4].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))?;
        }
        Ok(map)
    }

    /// Describes images with dense channels. A box is some of those, at one tap of each of some windows in a row.
    ///
    /// `axes` go outwards from the width, and the last counts the images.
    pub fn of_windows(
        gpu: &Gpu,
        element: MapElement,
        address: usize,
        channels: usize,
        axes: &[ImageAxis],
        [box_channels, box_windows]: [usize; 2],
    ) -> Result<Self> {
        let lens: Vec<_> =
            [channels].into_iter().chain(axes.iter().map(|axis| axis.len)).map(|len| len as u64).collect();
        let strides: Vec<_> = axes.iter().map(|axis| axis.byte_stride as u64).collect();
        let steps: Vec<_> = [1].into_iter().chain(axes.iter().map(|axis| axis.step as u32)).collect();
        let [lower, upper] = [0, 1].map(|end| axes.iter().map(|axis| axis.corners[end]).collect::<Vec<_>>());
        let (_bound, mut map) = (gpu.bind()?, Self::UNUSED);
        // SAFETY: each array is as long as the rank needs, and the address is only recorded.
        unsafe {
            cu!(cuTensorMapEncodeIm2col(
                &mut map.0,
                element.data_type(),
                lens.len() as u32,
                address as _,
                lens.as_ptr(),
                strides.as_ptr(),
                lower.as_ptr(),
                upper.as_ptr(),
                box_channels as u32,
                box_windows as u32,
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))?;
        }
        Ok(map)
    }
}
