//! What runs where.

use ruda_core::{Backend, DType, Kind, Support};

use crate::{pass::Form, transform::NAMES};

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    NAMES.iter().flat_map(|family| family.1).collect()
}

/// How a backend runs one of the [`operations`] on an operand of this dtype. On Ascend, that is for short lengths.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    let family = NAMES.iter().find(|family| family.1.contains(&operation));
    let takes = family.is_some_and(|family| family.0.form() != Form::FromReal || dtype.kind() != Kind::Complex);
    match backend {
        Backend::Cpu if takes => Support::Native,
        Backend::Cuda if takes && cfg!(feature = "cuda") => Support::Native,
        Backend::Ascend if takes && cfg!(feature = "ascend") => match dtype {
            DType::F16 | DType::F32 | DType::C64 => Support::Native,
            _ => Support::ThroughHost,
        },
        _ => Support::Unsupported,
    }
}
