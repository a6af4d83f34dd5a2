//! The Ascend backend. What it declines goes through the host.

mod fractal;
pub(crate) mod gemm;
