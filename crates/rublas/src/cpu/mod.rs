//! The CPU backend.

pub(crate) mod gemm;
pub(crate) mod grouped;
pub(crate) mod int4;
pub(crate) mod measure;
pub(crate) mod substitute;
