//! The CPU backend. Half types are computed in float32.

/// Calls a function that is generic over the type that a dtype is computed in.
macro_rules! in_wide {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            ruda_core::DType::F64 => $function::<f64>($($argument),*),
            _ => $function::<f32>($($argument),*),
        }
    };
}

pub(crate) mod attention;
mod buffers;
mod columns;
pub(crate) mod conv;
pub(crate) mod group_norm;
mod lanes;
pub(crate) mod pointwise;
pub(crate) mod resample;
pub(crate) mod rows;

/// `f32` or `f64`.
trait Wide: ruda_cpu::math::Real + ruda_core::Element + Send + Sync {}

impl Wide for f32 {}
impl Wide for f64 {}
