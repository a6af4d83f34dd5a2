//! What runs where.

use ruda_core::{Backend, DType, Support};

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    vec!["einsum", "contract", "tensordot", "permute", "elementwise", "reduce"]
}

/// How a backend runs one of the [`operations`] on operands of this dtype: as it does the steps that make it up.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    match operation {
        "einsum" | "contract" | "tensordot" => rublas::support("matmul", dtype, backend),
        "permute" => ruprim::support("concatenate", dtype, backend),
        "elementwise" => ruprim::support("add", dtype, backend),
        "reduce" => ruprim::support("sum", dtype, backend),
        _ => Support::Unsupported,
    }
}
