//! The dtypes that a function works in, and the kernel that it comes down to.

use ruda_core::{DType, Kind, Result, Scalar, ensure, error};
use ruda_tensor::{MAX_INPUTS, Operand};

use super::Function;

/// What a function takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Any,
    NotBool,
    /// Anything but complex.
    Real,
    /// bool counts as int8.
    Number,
    RealNumber,
    Integer,
    /// bool and the integers.
    Bits,
    /// An integer counts as the smallest float that holds it.
    Inexact,
    Float,
    /// Integers count as float64.
    Quotient,
    /// Complex gives real.
    Part,
    /// These give bool.
    Comparison,
    Logical,
    Class,
    SignBit,
}

impl Rule {
    #[inline]
    pub(super) fn gives_bool(self) -> bool {
        matches!(self, Self::Comparison | Self::Logical | Self::Class | Self::SignBit)
    }

    /// The result's dtype, given what the operands are taken as.
    #[inline]
    pub(crate) fn result(self, input: DType) -> DType {
        match self {
            Self::Part => real_part(input),
            _ if self.gives_bool() => DType::Bool,
            _ => input,
        }
    }

    /// What the function takes `dtype` as, if it takes it.
    #[inline]
    pub(crate) fn lift(self, dtype: DType) -> Option<DType> {
        use Kind::{Bool, Complex, Float, Signed, Unsigned};
        match (self, dtype.kind()) {
            (Self::NotBool, Bool)
            | (Self::Real | Self::RealNumber | Self::Float | Self::SignBit, Complex)
            | (Self::Integer | Self::Bits, Float | Complex) => None,
            (Self::Number | Self::RealNumber | Self::Integer, Bool) => Some(DType::I8),
            (Self::Inexact | Self::Float, _) => Some(inexact(dtype)),
            (Self::Quotient, Bool | Unsigned | Signed) => Some(DType::F64),
            (Self::Class | Self::SignBit, Bool | Unsigned | Signed) => Some(DType::F32),
            (Self::Logical, _) => Some(DType::Bool),
            _ => Some(dtype),
        }
    }
}

#[inline]
fn inexact(dtype: DType) -> DType {
    if dtype.kind() >= Kind::Float { dtype } else { dtype.promote(DType::F16) }
}

/// The dtype of a complex number's parts; any other's own.
#[inline]
pub(crate) fn real_part(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}

/// Half types are computed in float32.
#[inline]
pub(crate) fn widened(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

#[inline]
pub(crate) fn is_integer(dtype: DType) -> bool {
    matches!(dtype.kind(), Kind::Signed | Kind::Unsigned)
}

/// NumPy's `result_type`.
#[inline]
fn promoted(operands: &[Operand]) -> DType {
    let arrays = operands.iter().filter_map(|operand| Some(operand.tensor()?.dtype())).reduce(DType::promote);
    let numbers = operands.iter().filter_map(|operand| operand.scalar());
    numbers.fold(arrays.unwrap_or(DType::Bool), |dtype, number| number.promote(dtype))
}

/// The dtype that the operands are taken as, and that of the result. `asked` is NumPy's `dtype=`.
#[inline]
pub(super) fn signature(rule: Rule, operands: &[Operand], asked: Option<DType>) -> Result<[DType; 2]> {
    let mut common = promoted(operands);
    match (rule, operands) {
        // int8 and uint8 promote to int16, but each fits float16.
        (Rule::Float, [Operand::Tensor(a), Operand::Tensor(b)]) => {
            common = inexact(a.dtype()).promote(inexact(b.dtype()))
        }
        // An integer of any size can be compared.
        (Rule::Comparison, _) if is_integer(common) => {
            let numbers = operands.iter().filter_map(|operand| operand.scalar());
            let unfit = numbers.filter(move |number| number.check_fits(common).is_err());
            common = unfit.fold(common, |dtype, number| dtype.promote(number.dtype()));
        }
        _ => {}
    }
    if let Some(asked) = asked {
        if rule.gives_bool() {
            ensure!(asked == DType::Bool, Type, "the result is bool, so dtype cannot be {asked}");
        } else {
            let integer_number = |operand: &Operand| operand.scalar().is_some() && is_integer(operand.dtype());
            let kind =
                |operand: &Operand| if integer_number(operand) { Kind::Unsigned } else { operand.dtype().kind() };
            ensure!(
                operands.iter().all(|operand| kind(operand) <= asked.kind()),
                Type,
                "{common} cannot be cast to {asked}"
            );
            ensure!(rule.lift(asked) == Some(asked), Type, "the result cannot be {asked}");
            common = asked;
        }
    }
    let Some(input) = rule.lift(common) else { return Err(error!(Type, "{common} is not supported")) };
    Ok([input, rule.result(input)])
}

/// What a backend runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    pub(crate) function: Function,
    /// What the inputs are cast to, but for the condition of `Where`.
    pub(crate) dtype: DType,
}

/// What a kernel takes, given its function's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inputs {
    Same,
    Swapped,
    First,
    Zero,
}

impl Inputs {
    /// Puts the inputs first, and counts them.
    #[inline]
    pub(crate) fn arrange<T>(self, operands: &mut [T], zero: T) -> usize {
        match self {
            Self::Same => {}
            Self::Swapped => operands.swap(0, 1),
            Self::First => return 1,
            Self::Zero => operands[0] = zero,
        }
        operands.len()
    }
}

impl Kernel {
    /// Several functions share a kernel. `second` is the second operand, if that is a number.
    #[inline]
    pub(crate) fn of(function: Function, dtype: DType, second: Option<Scalar>) -> (Self, Inputs) {
        use Function::*;
        let kind = dtype.kind();
        let inputs = match function {
            Greater | GreaterEqual => Inputs::Swapped,
            Imag if kind != Kind::Complex => Inputs::Zero,
            Pow if second.is_some_and(|exponent| exponent.equals(2.0)) => Inputs::First,
            _ => Inputs::Same,
        };
        let function = match function {
            Greater => Less,
            GreaterEqual => LessEqual,
            Add | Maximum | BitwiseOr if kind == Kind::Bool => LogicalOr,
            Multiply | Minimum | BitwiseAnd if kind == Kind::Bool => LogicalAnd,
            BitwiseXor if kind == Kind::Bool => LogicalXor,
            BitwiseInvert if kind == Kind::Bool => LogicalNot,
            Abs if kind <= Kind::Unsigned => Positive,
            Ceil | Floor | Trunc if kind <= Kind::Signed => Positive,
            Real | Conj | Imag if kind != Kind::Complex => Positive,
            Pow if inputs == Inputs::First => Square,
            other => other,
        };
        let dtype = match function {
            Positive | Where | NextAfter | Copysign | SignBit | LogicalAnd | LogicalNot | LogicalOr | LogicalXor => {
                dtype
            }
            Abs | Negative if kind == Kind::Float => dtype,
            _ if kind == Kind::Bool => DType::U8,
            _ => widened(dtype),
        };
        (Self { function, dtype }, inputs)
    }

    #[inline]
    pub(crate) fn inputs(self) -> [DType; MAX_INPUTS] {
        [if self.function == Function::Where { DType::Bool } else { self.dtype }, self.dtype, self.dtype]
    }
}
