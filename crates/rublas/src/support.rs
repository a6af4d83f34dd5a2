//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

use crate::gemm;

const PRODUCTS: &[&str] = &["matmul", "gemm", "linear", "dot", "vdot", "gemv", "ger", "syrk", "herk", "grouped_matmul"];
const OTHERS: &[&str] = &[
    "axpy",
    "scal",
    "nrm2",
    "asum",
    "iamax",
    "rot",
    "swap",
    "cross",
    "symm",
    "trmm",
    "trsv",
    "trsm",
    "quantize_int4",
    "int4_matmul",
];

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    [PRODUCTS, OTHERS].concat()
}

/// How a backend runs one of the [`operations`] on operands of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    let takes_dtype = match operation {
        "quantize_int4" => dtype.kind() == Kind::Float,
        "int4_matmul" => dtype.kind() == Kind::Float && dtype != DType::F64,
        "cross" => dtype != DType::Bool,
        _ => operations().contains(&operation),
    };
    let (products, is_chip_float) = (gemm::support(dtype, backend), matches!(dtype, DType::F16 | DType::F32));
    match operation {
        _ if !takes_dtype => Support::Unsupported,
        _ if PRODUCTS.contains(&operation) || backend != Backend::Ascend || products == Support::Unsupported => {
            products
        }
        "axpy" | "scal" | "asum" | "rot" | "cross" if is_chip_float => Support::Native,
        "swap" => Support::Native,
        _ => Support::ThroughHost,
    }
}
