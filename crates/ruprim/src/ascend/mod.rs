//! The Ascend backend. What it declines goes through the host.

pub(crate) mod concatenate;
pub(crate) mod elementwise;
pub(crate) mod reduce;

use ruda_core::Backend;
use ruda_tensor::Tensor;

pub(crate) fn is_ascend(x: &Tensor) -> bool {
    x.device().backend() == Backend::Ascend
}
