//! Elementwise functions. `rudnn/pointwise.cuh` has the same formulas.

use ruda_core::{DType, Result};
use ruda_cpu::math::{Real, exp, gelu, gelu_gate, relu, sigmoid, silu};
use ruda_tensor::{
    Traversal,
    cpu::{self, Loop, loops::looped},
};

use crate::pointwise::Pointwise::{self, *};

/// Half of one more than a tanh is the sigmoid of twice its argument.
const LINEAR: f64 = 1.595_769_121_605_730_8;
const CUBIC: f64 = 0.044_715 * LINEAR;
/// The normal density at zero.
const PEAK: f64 = 0.398_942_280_401_432_7;

#[inline(always)]
fn tanh_gate<T: Real>(x: T) -> T {
    sigmoid(x * (T::of(LINEAR) + T::of(CUBIC) * x * x))
}

#[inline(always)]
fn gelu_tanh_slope<T: Real>(x: T) -> T {
    let gate = tanh_gate(x);
    gate + x * gate * (T::one() - gate) * (T::of(LINEAR) + T::of(3.0 * CUBIC) * x * x)
}

#[inline(always)]
fn silu_slope<T: Real>(x: T) -> T {
    let gate = sigmoid(x);
    gate * (T::one() + x * (T::one() - gate))
}

fn find(function: Pointwise, dtype: DType) -> Loop {
    macro_rules! of {
        ($T:ident) => {
            match function {
                Relu => looped!(updating |x: $T| relu(x)),
                Gelu => looped!(heavy |x: $T| gelu(x)),
                GeluTanh => looped!(heavy |x: $T| x * tanh_gate(x)),
                Silu => looped!(heavy |x: $T| silu(x)),
                ReluGradient => looped!(light |gradient: $T, x: $T| if x <= 0.0 { 0.0 } else { gradient }),
                GeluGradient => {
                    looped!(heavy |gradient: $T, x: $T| {
                        gradient * (gelu_gate(x) + x * $T::of(PEAK) * exp(-0.5 * x * x))
                    })
                }
                GeluTanhGradient => looped!(heavy |gradient: $T, x: $T| gradient * gelu_tanh_slope(x)),
                SiluGradient => looped!(heavy |gradient: $T, x: $T| gradient * silu_slope(x)),
                Swiglu => looped!(heavy |gate: $T, up: $T| silu(gate) * up),
                SwigluGradient => looped!(heavy |gradient: $T, gate: $T, up: $T| gradient * up * silu_slope(gate)),
                ScaledExp => looped!(heavy |x: $T, shift: $T, factor: $T| exp(x - shift) * factor),
                Standardize => looped!(light |x: $T, center: $T, factor: $T| (x - center) * factor),
            }
        };
    }
    if dtype == DType::F64 { of!(f64) } else { of!(f32) }
}

pub(crate) fn run(function: Pointwise, dtype: DType, traversal: &Traversal) -> Result<()> {
    // SAFETY: the caller has checked the operands, and the function is theirs.
    unsafe { cpu::map(traversal, &find(function, dtype)) }
}
