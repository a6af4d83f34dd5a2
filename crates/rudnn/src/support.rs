//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

const LAYERS: &[[&str; 2]] = &[
    ["attention", "attention_backward"],
    ["softmax", "softmax_backward"],
    ["log_softmax", "log_softmax_backward"],
    ["layer_norm", "layer_norm_backward"],
    ["rms_norm", "rms_norm_backward"],
    ["batch_norm", "batch_norm_backward"],
    ["group_norm", "group_norm_backward"],
    ["relu", "relu_backward"],
    ["gelu", "gelu_backward"],
    ["silu", "silu_backward"],
    ["swiglu", "swiglu_backward"],
    ["rope", "rope_backward"],
    ["moe", "moe_backward"],
];
const HOSTED_ON_ASCEND: &[[&str; 2]] = &[
    ["interpolate", "interpolate_backward"],
    ["embedding", "embedding_backward"],
    ["cross_entropy", "cross_entropy_backward"],
    ["moe_route", "moe_route_backward"],
    ["dropout", "dropout_backward"],
];
const SPATIAL: [[[&str; 2]; 3]; 6] = [
    by_rank!("conv"),
    by_rank!("max_pool"),
    by_rank!("avg_pool"),
    by_rank!("conv_transpose"),
    by_rank!("adaptive_max_pool"),
    by_rank!("adaptive_avg_pool"),
];

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    let pairs = || LAYERS.iter().chain(HOSTED_ON_ASCEND).chain(SPATIAL.as_flattened());
    let forward = pairs().map(|pair| pair[0]).chain(["paged_attention", "paged_append"]);
    forward.chain(pairs().map(|pair| pair[1])).collect()
}

/// The others go straight to the host. A dropout that drops nothing is a copy, which the chip can make.
pub(crate) fn is_tried_on_ascend(operation: &str) -> bool {
    operation.starts_with("dropout") || !ascend_dtypes(operation).is_empty()
}

/// Those for which the chip has kernels.
fn ascend_dtypes(operation: &str) -> &'static [DType] {
    if LAYERS.iter().any(|pair| pair[0] == operation) || operation == "paged_attention" {
        &[DType::F16, DType::F32]
    } else if SPATIAL[..3].iter().any(|ranks| ranks[..2].iter().any(|pair| pair[0] == operation)) {
        &[DType::F16]
    } else {
        &[]
    }
}

/// How a backend runs one of the [`operations`] on operands of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    let is_built = backend == Backend::Cpu
        || (backend == Backend::Cuda && cfg!(feature = "cuda"))
        || (backend == Backend::Ascend && cfg!(feature = "ascend"));
    match operation {
        _ if !is_built || dtype.kind() != Kind::Float || !operations().contains(&operation) => Support::Unsupported,
        "paged_append" => Support::Native,
        _ if backend != Backend::Ascend || ascend_dtypes(operation).contains(&dtype) => Support::Native,
        _ => Support::ThroughHost,
    }
}
