//! Walking, casting and filling tensors on CUDA, and users' own kernels.

mod copy;
mod fill;
mod map;
mod nest;
mod permute;
mod user_kernel;

pub use copy::copy_strided;
pub(crate) use copy::{copy, transfer};
pub(crate) use fill::fill;
pub use map::{Function, Slot, dense_map_source, map, map_dense, map_with};
pub use nest::{ACCESS_BYTES, Divisor, NestAxis, index_type, nest, runs_align};
use ruda_core::DType;
use ruda_cuda::{Source, Template};
pub use user_kernel::{Kernel, KernelArgument, LaunchShape};

/// The kernels that everyday copies and fills of these dtypes need, for compiling ahead of time.
pub fn common_kernels(dtypes: &[DType]) -> Vec<Source> {
    let copies = dtypes.iter().copied().flat_map(copy::common_sources);
    let fills = dtypes.iter().map(|&target| fill::Instance { target, step: None }.source());
    let ramps = [DType::I64, DType::F64].map(|target| fill::Instance { target, step: Some(target) }.source());
    copies.chain(fills).chain(ramps).collect()
}
