//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

use crate::{Accumulation, Function, Reduction};

const OTHERS: &[&str] = &[
    "round",
    "segment_reduce",
    "segment_scan",
    "sort",
    "argsort",
    "topk",
    "searchsorted",
    "unique",
    "bincount",
    "histogram",
    "take",
    "take_along_axis",
    "put_along_axis",
    "scatter_add",
    "nonzero",
    "compress",
    "concatenate",
    "stack",
    "pad",
    "flip",
    "roll",
    "tile",
    "repeat",
    "tril",
    "triu",
];

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    let folds = Reduction::NAMES.map(|entry| entry.1).into_iter().chain(Accumulation::ALL.map(Accumulation::name));
    Function::ALL.iter().map(|function| function.name()).chain(folds).chain(OTHERS.iter().copied()).collect()
}

/// How a backend runs one of the [`operations`] on operands of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    let takes_dtype = match (Function::ALL.iter().find(|function| function.name() == operation), operation) {
        (Some(function), _) => function.entry().2.lift(dtype).is_some(),
        (_, "bincount") => dtype.kind() < Kind::Float,
        (_, "histogram") => dtype.kind() != Kind::Complex,
        _ => operations().contains(&operation),
    };
    match backend {
        Backend::Cpu if takes_dtype => Support::Native,
        #[cfg(feature = "cuda")]
        Backend::Cuda if takes_dtype => Support::Native,
        #[cfg(feature = "ascend")]
        Backend::Ascend if takes_dtype && is_native_on_ascend(operation, dtype) => Support::Native,
        #[cfg(feature = "ascend")]
        Backend::Ascend if takes_dtype => Support::ThroughHost,
        _ => Support::Unsupported,
    }
}

#[cfg(feature = "ascend")]
fn is_native_on_ascend(operation: &str, dtype: DType) -> bool {
    use crate::{
        ascend,
        elementwise::{Inputs, Kernel, is_integer},
        reduce::Fold,
    };

    if let Some(&function) = Function::ALL.iter().find(|function| function.name() == operation) {
        let rule = function.entry().2;
        return rule.lift(dtype).is_some_and(|input| {
            let (kernel, order) = Kernel::of(function, input, None);
            order == Inputs::Zero || ascend::elementwise::is_native(kernel, &[dtype], rule.result(input))
        });
    }
    if let Ok((reduction, Ok(result))) =
        operation.parse().map(|reduction: Reduction| (reduction, reduction.dtype(dtype, None)))
    {
        let (fold, computed) = Fold::of(reduction, dtype, result);
        return ascend::reduce::is_native(fold, dtype, computed, result);
    }
    match operation {
        "round" => is_integer(dtype) || is_native_on_ascend("rint", dtype),
        // These are copies that run forward.
        _ => ["concatenate", "stack", "pad", "roll", "tile", "repeat"].contains(&operation),
    }
}
