//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    vec!["bits", "random", "uniform", "normal", "bernoulli", "integers", "permutation", "categorical"]
}

/// How a backend runs one of the [`operations`] for a result of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    let gives = match operation {
        "bits" => dtype == DType::U32,
        "random" | "uniform" | "normal" => dtype.kind() == Kind::Float,
        "bernoulli" => dtype.kind() != Kind::Complex,
        "integers" | "permutation" | "categorical" => dtype.kind() < Kind::Float,
        _ => false,
    };
    match backend {
        Backend::Cpu if gives => Support::Native,
        Backend::Cuda if gives && cfg!(feature = "cuda") => Support::Native,
        Backend::Ascend if gives && cfg!(feature = "ascend") => Support::ThroughHost,
        _ => Support::Unsupported,
    }
}
