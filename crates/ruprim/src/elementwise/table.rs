//! The list of elementwise functions. Each also has a line in `cpu/elementwise.rs` and in `ruprim/elementwise.cuh`.

/// Passes a macro the functions that take nothing but operands: `Variant name(operands): Rule "summary";`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_functions {
    ($callback:ident) => {
        $callback! {
            Abs abs(x): Part "The absolute value, or a complex number's length.";
            Acos acos(x): Inexact "The inverse cosine.";
            Acosh acosh(x): Inexact "The inverse hyperbolic cosine.";
            Add add(x1, x2): Any "`x1 + x2`.";
            Asin asin(x): Inexact "The inverse sine.";
            Asinh asinh(x): Inexact "The inverse hyperbolic sine.";
            Atan atan(x): Inexact "The inverse tangent.";
            Atan2 atan2(x1, x2): Float "The angle of the point whose y is `x1` and whose x is `x2`.";
            Atanh atanh(x): Inexact "The inverse hyperbolic tangent.";
            BitwiseAnd bitwise_and(x1, x2): Bits "`x1 & x2`.";
            BitwiseInvert bitwise_invert(x): Bits "`~x`.";
            BitwiseLeftShift bitwise_left_shift(x1, x2): Integer "`x1 << x2`. A negative count is a huge one.";
            BitwiseOr bitwise_or(x1, x2): Bits "`x1 | x2`.";
            BitwiseRightShift bitwise_right_shift(x1, x2): Integer "`x1 >> x2`. A negative count is a huge one.";
            BitwiseXor bitwise_xor(x1, x2): Bits "`x1 ^ x2`.";
            Ceil ceil(x): Real "The least whole number that is not below `x`.";
            Conj conj(x): Number "The complex conjugate.";
            Copysign copysign(x1, x2): Float "The size of `x1` with the sign of `x2`.";
            Cos cos(x): Inexact "The cosine.";
            Cosh cosh(x): Inexact "The hyperbolic cosine.";
            Divide divide(x1, x2): Quotient "`x1 / x2`. Integers give float64.";
            Equal equal(x1, x2): Comparison "`x1 == x2`.";
            Erf erf(x): Float "The error function.";
            Exp exp(x): Inexact "`e ** x`.";
            Expm1 expm1(x): Inexact "`e ** x - 1`, accurate near zero.";
            Floor floor(x): Real "The greatest whole number that is not above `x`.";
            FloorDivide floor_divide(x1, x2): RealNumber "`x1 // x2`. An integer over zero gives 0.";
            Greater greater(x1, x2): Comparison "`x1 > x2`.";
            GreaterEqual greater_equal(x1, x2): Comparison "`x1 >= x2`.";
            Hypot hypot(x1, x2): Float "`sqrt(x1 ** 2 + x2 ** 2)`, with no overflow on the way.";
            Imag imag(x): Part "The imaginary part, as a new array.";
            IsFinite isfinite(x): Class "Whether `x` is neither infinite nor NaN.";
            IsInf isinf(x): Class "Whether `x` is infinite.";
            IsNan isnan(x): Class "Whether `x` is NaN.";
            Less less(x1, x2): Comparison "`x1 < x2`.";
            LessEqual less_equal(x1, x2): Comparison "`x1 <= x2`.";
            Log log(x): Inexact "The natural logarithm.";
            Log10 log10(x): Inexact "The logarithm to base 10.";
            Log1p log1p(x): Inexact "`log(1 + x)`, accurate near zero.";
            Log2 log2(x): Inexact "The logarithm to base 2.";
            LogAddExp logaddexp(x1, x2): Float "`log(exp(x1) + exp(x2))`, with no overflow on the way.";
            LogicalAnd logical_and(x1, x2): Logical "Whether both are true.";
            LogicalNot logical_not(x): Logical "Whether `x` is false.";
            LogicalOr logical_or(x1, x2): Logical "Whether either is true.";
            LogicalXor logical_xor(x1, x2): Logical "Whether exactly one is true.";
            Maximum maximum(x1, x2): Any "The greater, or NaN if either is.";
            Minimum minimum(x1, x2): Any "The lesser, or NaN if either is.";
            Multiply multiply(x1, x2): Any "`x1 * x2`.";
            Negative negative(x): NotBool "`-x`.";
            NextAfter nextafter(x1, x2): Float "The next number from `x1` toward `x2`.";
            NotEqual not_equal(x1, x2): Comparison "`x1 != x2`.";
            Positive positive(x): NotBool "`+x`, as a new array.";
            Pow pow(x1, x2): Number "`x1 ** x2`. An integer to a negative power is an error.";
            Real real(x): Part "The real part, as a new array.";
            Reciprocal reciprocal(x): Number "`1 / x`, in the dtype of `x`.";
            Remainder remainder(x1, x2): RealNumber "`x1 % x2`, with the sign of `x2`. An integer modulo zero gives 0.";
            Rint rint(x): Inexact "The nearest whole number, with ties to even.";
            Rsqrt rsqrt(x): Float "`1 / sqrt(x)`.";
            Sigmoid sigmoid(x): Float "`1 / (1 + exp(-x))`.";
            Sign sign(x): NotBool "`x / abs(x)`, or zero.";
            SignBit signbit(x): SignBit "Whether the sign bit is set.";
            Sin sin(x): Inexact "The sine.";
            Sinh sinh(x): Inexact "The hyperbolic sine.";
            Sqrt sqrt(x): Inexact "The square root.";
            Square square(x): Number "`x * x`.";
            Subtract subtract(x1, x2): NotBool "`x1 - x2`.";
            Tan tan(x): Inexact "The tangent.";
            Tanh tanh(x): Inexact "The hyperbolic tangent.";
            Trunc trunc(x): Real "The nearest whole number toward zero.";
        }
    };
}

macro_rules! declare {
    ($($variant:ident $name:ident($($operand:ident),*): $rule:ident $summary:literal;)*) => {
        /// An elementwise function, for [`Apply`](super::Apply).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Function {
            $(#[doc = $summary] $variant,)*
            /// `minimum(maximum(x, low), high)`.
            Clip,
            /// The second operand where the first is true, and the third elsewhere.
            Where,
            /// `x1 * x2 + x3` of numbers, for `rublas`.
            #[doc(hidden)]
            MultiplyAdd,
        }

        impl Function {
            /// Every function.
            pub const ALL: &[Self] = &[$(Self::$variant,)* Self::Clip, Self::Where];

            /// Its name, the names of its operands, and the dtypes that it takes.
            #[inline]
            pub(crate) fn entry(self) -> (&'static str, &'static [&'static str], super::Rule) {
                match self {
                    $(Self::$variant => (stringify!($name), &[$(stringify!($operand)),*], super::Rule::$rule),)*
                    Self::Clip => ("clip", &["x", "min", "max"], super::Rule::Any),
                    Self::Where => ("where", &["condition", "x1", "x2"], super::Rule::Any),
                    Self::MultiplyAdd => ("multiply_add", &["alpha", "x", "y"], super::Rule::Number),
                }
            }

            /// What it is called in CUDA.
            #[cfg(feature = "cuda")]
            pub(crate) fn device_name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("elementwise::", stringify!($name)),)*
                    Self::Clip => "elementwise::clip",
                    Self::Where => "elementwise::where",
                    Self::MultiplyAdd => "elementwise::multiply_add",
                }
            }
        }

        pub(crate) mod functions {
            use ruda_core::Result;
            use ruda_tensor::{Operand, Tensor};

            use crate::{Apply, Function};

            $(
                #[doc = $summary]
                pub fn $name<'a>($($operand: impl Into<Operand<'a>>),*) -> Result<Tensor> {
                    Apply::new(Function::$variant, &[$($operand.into()),*]).run()
                }
            )*
        }
    };
}

with_functions!(declare);
