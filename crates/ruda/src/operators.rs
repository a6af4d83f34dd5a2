//! The operators of [`Array`].

use std::ops;

use ruda_core::{Result, Scalar, bf16, c64, c128, f16};
use ruda_tensor::{Operand, Tensor};
use ruprim::{Apply, Function};

use crate::Array;

/// What may stand on the right of an [`Array`]: an array, a tensor, a `Result` of either, or a number.
pub trait ArrayOperand: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn operand(&self) -> ruda_core::Result<ruda_tensor::Operand<'_>>;
    }
}

macro_rules! operands {
    ($(|$x:ident| $operand:expr, for $($type:ty),*;)*) => {$($(
        impl ArrayOperand for $type {}

        impl sealed::Sealed for $type {
            fn operand(&self) -> Result<Operand<'_>> {
                let $x = self;
                $operand
            }
        }
    )*)*};
}

operands! {
    |x| Ok(Operand::Tensor(x)), for Array, &Array, Tensor, &Tensor;
    |x| x.as_ref().map_err(Clone::clone)?.operand(), for Result<Array>, Result<Tensor>;
    |x| Ok((*x).into()), for Scalar, bool, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128;
}

fn apply(function: Function, left: &impl ArrayOperand, right: &impl ArrayOperand) -> Result<Array> {
    Apply::new(function, &[left.operand()?, right.operand()?]).run().map(Array::from)
}

macro_rules! binary {
    ($($trait:ident $method:ident $function:ident;)*) => {$(
        binary!(@each $trait $method $function, Array);
        binary!(@each $trait $method $function, &Array);
    )*};
    (@each $trait:ident $method:ident $function:ident, $array:ty) => {
        impl<R: ArrayOperand> ops::$trait<R> for $array {
            type Output = Result<Array>;

            fn $method(self, right: R) -> Result<Array> {
                apply(Function::$function, &self, &right)
            }
        }

        // With one type of each kind, Rust infers a literal's, and so the result's.
        binary!(@left $trait $method $function, $array: Tensor, &Tensor, Result<Array>, Result<Tensor>, i64, f64, c128);
    };
    (@left $trait:ident $method:ident $function:ident, $array:ty: $($left:ty),*) => {$(
        #[doc(hidden)]
        impl ops::$trait<$array> for $left {
            type Output = Result<Array>;

            fn $method(self, right: $array) -> Result<Array> {
                apply(Function::$function, &self, &right)
            }
        }
    )*};
}

binary! {
    Add add Add;
    Sub sub Subtract;
    Mul mul Multiply;
    Div div Divide;
    Rem rem Remainder;
    BitAnd bitand BitwiseAnd;
    BitOr bitor BitwiseOr;
    BitXor bitxor BitwiseXor;
    Shl shl BitwiseLeftShift;
    Shr shr BitwiseRightShift;
}

macro_rules! unary {
    ($($trait:ident $method:ident $function:ident, for $($array:ty),*;)*) => {$($(
        impl ops::$trait for $array {
            type Output = Result<Array>;

            fn $method(self) -> Result<Array> {
                ruprim::$function(Operand::Tensor(&self)).map(Array::from)
            }
        }
    )*)*};
}

unary! {
    Neg neg negative, for Array, &Array;
    Not not bitwise_invert, for Array, &Array;
}
