//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

/// The operations that [`support`] knows. `asformat` stands for every method of a matrix.
pub fn operations() -> Vec<&'static str> {
    let vectors = ["axpyi", "doti", "gather", "gather_zero", "scatter", "roti"];
    let products = ["asformat", "spmv", "spmm", "gemmi", "spgemm", "sddmm"];
    [&vectors[..], &products, &["spsv", "spsm", "gtsv", "ilu0", "ic0", "cg", "bicgstab"]].concat()
}

/// How a backend runs one of the [`operations`] on operands of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    match backend {
        _ if dtype.kind() < Kind::Float || !operations().contains(&operation) => Support::Unsupported,
        Backend::Cpu => Support::Native,
        Backend::Cuda if cfg!(feature = "cuda") => Support::Native,
        Backend::Ascend if cfg!(feature = "ascend") => Support::ThroughHost,
        _ => Support::Unsupported,
    }
}
