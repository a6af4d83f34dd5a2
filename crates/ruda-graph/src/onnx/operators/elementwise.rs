//! Functions of each element, and casts.

use ruda_core::{DType, Result, ensure, error};
use rudnn::Nonlinearity;
use ruprim::Function::{self, *};

use super::{Array, Call};
use crate::Op;

operators! { n;
    "Abs" => plain(n, Abs)?,
    "Acos" => plain(n, Acos)?,
    "Acosh" => plain(n, Acosh)?,
    "Add" => plain(n, Add)?,
    "And" => plain(n, LogicalAnd)?,
    "Asin" => plain(n, Asin)?,
    "Asinh" => plain(n, Asinh)?,
    "Atan" => plain(n, Atan)?,
    "Atanh" => plain(n, Atanh)?,
    "BitShift" => match n.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => plain(n, BitwiseLeftShift)?,
        _ => plain(n, BitwiseRightShift)?,
    },
    "BitwiseAnd" => plain(n, BitwiseAnd)?,
    "BitwiseNot" => plain(n, BitwiseInvert)?,
    "BitwiseOr" => plain(n, BitwiseOr)?,
    "BitwiseXor" => plain(n, BitwiseXor)?,
    "Cast" => cast(n, n.dtype("to")?.ok_or_else(|| error!(Value, "Cast lacks its type"))?)?,
    "CastLike" => cast(n, n.input(1)?.dtype())?,
    "Ceil" => plain(n, Ceil)?,
    "Celu" => shaped(n, [("alpha", 1.0)], |x, [alpha]| x.only(x.with(Greater, 0.0), (x / alpha).map(Expm1) * alpha))?,
    "Clip" => clip(n)?,
    "Cos" => plain(n, Cos)?,
    "Cosh" => plain(n, Cosh)?,
    "Div" => quotient(n)?,
    "Elu" => shaped(n, [("alpha", 1.0)], |x, [alpha]| x.only(x.with(Greater, 0.0), x.map(Expm1) * alpha))?,
    "Equal" => plain(n, Equal)?,
    "Erf" => plain(n, Erf)?,
    "Exp" => plain(n, Exp)?,
    "Expm1" => plain(n, Expm1)?,
    "Floor" => plain(n, Floor)?,
    "Gelu" => match n.choice("approximate", &["none", "tanh"])? {
        "none" => n.input(0)?.op(Op::Activate(Nonlinearity::Gelu)),
        _ => n.input(0)?.op(Op::Activate(Nonlinearity::GeluTanh)),
    },
    "Greater" => plain(n, Greater)?,
    "GreaterOrEqual" => plain(n, GreaterEqual)?,
    "HardSigmoid" => shaped(n, [("alpha", 0.2), ("beta", 0.5)], |x, [alpha, beta]| (x * alpha + beta).clip(0.0, 1.0))?,
    "HardSwish" => shaped(n, [], |x, []| x * (x / 6.0 + 0.5).clip(0.0, 1.0))?,
    "IsInf" => is_inf(n)?,
    "IsNaN" => plain(n, IsNan)?,
    "LeakyRelu" => shaped(n, [("alpha", 0.01)], |x, [alpha]| (x * alpha).only(x.with(Less, 0.0), x))?,
    "Less" => plain(n, Less)?,
    "LessOrEqual" => plain(n, LessEqual)?,
    "Log" => plain(n, Log)?,
    "Log1p" => plain(n, Log1p)?,
    "Max" => folded(n, Maximum)?,
    "Mean" => folded(n, Add)? / n.all()?.len() as f64,
    "Min" => folded(n, Minimum)?,
    "Mish" => shaped(n, [], |x, []| x * x.with(LogAddExp, 0.0).map(Tanh))?,
    "Mod" => if n.flag("fmod", false)? { truncated_remainder(pair(n)?) } else { plain(n, Remainder)? },
    "Mul" => plain(n, Multiply)?,
    "Neg" => plain(n, Negative)?,
    "Not" => plain(n, LogicalNot)?,
    "Or" => plain(n, LogicalOr)?,
    "Pow" => power(n.input(0)?, n.input(1)?),
    "PRelu" => pair(n).map(|[x, slope]| (x * slope).only(x.with(Less, 0.0), x))?,
    "Reciprocal" => plain(n, Reciprocal)?,
    "Relu" => match n.input(0)? {
        x if x.is_float() => x.op(Op::Activate(Nonlinearity::Relu)),
        x => x.with(Maximum, 0),
    },
    "Round" => plain(n, Rint)?,
    "Selu" => shaped(n, [("alpha", SELU[0]), ("gamma", SELU[1])], |x, [alpha, gamma]| {
        x.only(x.with(Greater, 0.0), x.map(Expm1) * alpha) * gamma
    })?,
    "Shrink" => shaped(n, [("lambd", 0.5), ("bias", 0.0)], |x, [limit, bias]| {
        (x + bias).only(x.with(Less, -limit), (x - bias).only(x.with(Greater, limit), 0.0))
    })?,
    "Sigmoid" => plain(n, Sigmoid)?,
    "Sign" => plain(n, Sign)?,
    "Sin" => plain(n, Sin)?,
    "Sinh" => plain(n, Sinh)?,
    "Softplus" => n.input(0)?.with(LogAddExp, 0.0),
    "Softsign" => shaped(n, [], |x, []| x / (x.map(Abs) + 1.0))?,
    "Sqrt" => plain(n, Sqrt)?,
    "Sub" => plain(n, Subtract)?,
    "Sum" => folded(n, Add)?,
    "Swish" => shaped(n, [("alpha", 1.0)], |x, [alpha]| x * if alpha == 1.0 { x } else { x * alpha }.map(Sigmoid))?,
    "Tan" => plain(n, Tan)?,
    "Tanh" => plain(n, Tanh)?,
    "ThresholdedRelu" => shaped(n, [("alpha", 1.0)], |x, [alpha]| x.only(x.with(Greater, alpha), 0.0))?,
    "Where" => n.input(1)?.only(n.input(0)?, n.input(2)?),
    "Xor" => plain(n, LogicalXor)?,
}

const SELU: [f64; 2] = [1.673_263_192_176_818_8, 1.050_701_022_148_132_3];

fn plain<'a>(n: &'a Call<'a>, function: Function) -> Result<Array<'a>> {
    n.all().map(|all| all[0].apply(function, &all[1..]))
}

fn pair<'a>(n: &'a Call<'a>) -> Result<[Array<'a>; 2]> {
    n.all()?.try_into().map_err(|_| error!(Value, "two operands are needed"))
}

fn folded<'a>(n: &'a Call<'a>, function: Function) -> Result<Array<'a>> {
    n.all().map(|all| all[1..].iter().fold(all[0], |total, &x| total.with(function, x)))
}

/// An activation, and the attributes that shape it, with their defaults.
fn shaped<'a, const N: usize>(
    n: &'a Call<'a>,
    attributes: [(&'static str, f64); N],
    formula: impl FnOnce(Array<'a>, [f64; N]) -> Array<'a>,
) -> Result<Array<'a>> {
    let mut values = [0.0; N];
    for (value, (name, default)) in values.iter_mut().zip(attributes) {
        *value = n.float(name, default)?;
    }
    Ok(n.input(0)?.widely(|x| formula(x, values)))
}

fn cast<'a>(n: &'a Call<'a>, dtype: DType) -> Result<Array<'a>> {
    n.ignore(&["saturate", "round_mode"]);
    Ok(n.input(0)?.to(dtype))
}

fn clip<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    let bound = |name, position| {
        let old = n.attribute(name).is_some().then(|| n.float(name, 0.0)).transpose()?;
        Ok::<_, ruda_core::Error>(n.optional(position).or(old.map(|value| n.full(&[], value, x.dtype()))))
    };
    Ok(match (bound("min", 1)?, bound("max", 2)?) {
        (Some(low), Some(high)) => x.clip(low, high),
        (Some(low), None) => x.with(Maximum, low),
        (None, high) => high.map_or(x, |high| x.with(Minimum, high)),
    })
}

fn is_inf<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let x = n.input(0)?;
    ensure!(x.is_float(), Type, "IsInf takes floats, not {}", x.dtype());
    Ok(match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => x.map(IsInf),
        (false, false) => n.full(&x.shape(), false, DType::Bool),
        (negative, _) => x.with(Equal, if negative { f64::NEG_INFINITY } else { f64::INFINITY }),
    })
}

/// Integers round toward zero.
fn quotient<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let [a, b] = pair(n)?;
    Ok(if a.is_float() { a / b } else { (a - truncated_remainder([a, b])).with(FloorDivide, b) })
}

/// With the sign of `a`.
fn truncated_remainder<'a>([a, b]: [Array<'a>; 2]) -> Array<'a> {
    if a.is_float() {
        return a.map(Abs).with(Remainder, b.map(Abs)).with(Copysign, a);
    }
    let floored = a.with(Remainder, b);
    (floored - b).only(floored.with(NotEqual, 0) & a.with(Less, 0).with(LogicalXor, b.with(Less, 0)), floored)
}

/// The result has the base's dtype.
fn power<'a>(base: Array<'a>, exponent: Array<'a>) -> Array<'a> {
    let is_own = exponent.dtype() == base.dtype()
        || !exponent.is_float() && base.dtype().size() >= 4
        || !base.is_float() && !exponent.is_float();
    if is_own {
        base.with(Pow, exponent.to(base.dtype()))
    } else {
        base.widely(|x| x.with(Pow, exponent.to(x.dtype())))
    }
}
