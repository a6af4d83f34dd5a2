//! What a kernel may call. The maths is the same on every host.

use ruda_core::{Scalar, f16};

unsafe extern "C" {
    fn memcpy();
    fn memmove();
    fn memset();
}

// A half travels in the low bits of a float register.
extern "C" fn widen_half(x: f32) -> f32 {
    f16::from_bits(x.to_bits() as u16).to_f32()
}

extern "C" fn round_to_half(x: f32) -> f32 {
    f32::from_bits(Scalar::Float(x.into()).to::<f16>().to_bits().into())
}

pub(crate) fn find(name: &str) -> Option<*const ()> {
    macro_rules! maths {
        ($($single:ident, $double:ident $(| $other_single:literal, $other_double:literal)? ($($x:ident),*);)*) => {
            match name {
                $(
                    stringify!($single) $(| $other_single)? => {
                        extern "C" fn function($($x: f32),*) -> f32 {
                            libm::$single($($x),*)
                        }
                        function as _
                    }
                    stringify!($double) $(| $other_double)? => {
                        extern "C" fn function($($x: f64),*) -> f64 {
                            libm::$double($($x),*)
                        }
                        function as _
                    }
                )*
                _ => return None,
            }
        };
    }
    Some(match name {
        "memcpy" => memcpy as _,
        "memmove" => memmove as _,
        "memset" => memset as _,
        "__extendhfsf2" => widen_half as _,
        "__truncsfhf2" => round_to_half as _,
        _ => maths! {
            ceilf, ceil (x);
            cosf, cos (x);
            erff, erf (x);
            expf, exp (x);
            fabsf, fabs (x);
            floorf, floor (x);
            fmodf, fmod (x, y);
            logf, log (x);
            powf, pow (x, y);
            rintf, rint | "nearbyintf", "nearbyint" (x);
            roundf, round (x);
            sinf, sin (x);
            sqrtf, sqrt (x);
            tanhf, tanh (x);
            truncf, trunc (x);
        },
    })
}
