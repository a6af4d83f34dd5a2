//! The arithmetic and comparison operators of `ruda.Tensor`.

#![allow(unsafe_op_in_unsafe_fn, reason = "in a macro, the code that PyO3 generates counts as ours")]

use pyo3::{
    prelude::*,
    pyclass::CompareOp,
    types::{PyComplex, PyFloat, PyInt, PyList, PyTuple},
};
use ruda::ruprim::Function::{self, *};
use ruda_core::ensure;

use crate::{Object, failure::Outcome, interop, ruprim::apply, tensor::PyTensor};

type This<'a, 'py> = &'a Bound<'py, PyTensor>;

fn binary<'py>(function: Function, operands: [Object<'_, 'py>; 2]) -> Outcome<Bound<'py, PyAny>> {
    if_dense(operands, || apply(function, &operands, None, None, None))
}

/// Anything that is no array or number gets its own turn, through `NotImplemented`.
pub(crate) fn if_dense<'py>(
    operands: [Object<'_, 'py>; 2],
    body: impl FnOnce() -> crate::Array<'py>,
) -> crate::Array<'py> {
    for operand in operands {
        let is_literal = operand.is_instance_of::<PyInt>()
            || operand.is_instance_of::<PyFloat>()
            || operand.is_instance_of::<PyComplex>()
            || operand.is_instance_of::<PyList>()
            || operand.is_instance_of::<PyTuple>();
        if !is_literal && !interop::is_array(operand)? && !operand.hasattr("__array__")? {
            return Ok(operand.py().NotImplemented().into_bound(operand.py()));
        }
    }
    body()
}

macro_rules! operators {
    ($($function:ident: $forward:ident $reflected:ident $in_place:ident $(($modulus:ident))?;)*) => {
        #[pymethods]
        impl PyTensor {$(
            fn $forward<'py>(
                this: This<'_, 'py>,
                other: Object<'_, 'py>,
                $($modulus: Option<&Bound<'_, PyAny>>,)?
            ) -> Outcome<Bound<'py, PyAny>> {
                $(ensure!($modulus.is_none(), Type, "pow: a modulus is not supported");)?
                binary($function, [this, other])
            }

            fn $reflected<'py>(
                this: This<'_, 'py>,
                other: Object<'_, 'py>,
                $($modulus: Option<&Bound<'_, PyAny>>,)?
            ) -> Outcome<Bound<'py, PyAny>> {
                $(ensure!($modulus.is_none(), Type, "pow: a modulus is not supported");)?
                binary($function, [other, this])
            }

            fn $in_place<'py>(
                this: This<'_, 'py>,
                other: Object<'_, 'py>,
                $($modulus: Option<&Bound<'_, PyAny>>,)?
            ) -> Outcome<()> {
                $(_ = $modulus;)?
                apply($function, &[this, other], Some(this), None, None).map(drop)
            }
        )*}
    };
}

operators! {
    Add: __add__ __radd__ __iadd__;
    Subtract: __sub__ __rsub__ __isub__;
    Multiply: __mul__ __rmul__ __imul__;
    Divide: __truediv__ __rtruediv__ __itruediv__;
    FloorDivide: __floordiv__ __rfloordiv__ __ifloordiv__;
    Remainder: __mod__ __rmod__ __imod__;
    Pow: __pow__ __rpow__ __ipow__ (modulus);
    BitwiseAnd: __and__ __rand__ __iand__;
    BitwiseOr: __or__ __ror__ __ior__;
    BitwiseXor: __xor__ __rxor__ __ixor__;
    BitwiseLeftShift: __lshift__ __rlshift__ __ilshift__;
    BitwiseRightShift: __rshift__ __rrshift__ __irshift__;
}

#[pymethods]
impl PyTensor {
    fn __richcmp__<'py>(
        this: This<'_, 'py>,
        other: Object<'_, 'py>,
        comparison: CompareOp,
    ) -> Outcome<Bound<'py, PyAny>> {
        let function = match comparison {
            CompareOp::Lt => Less,
            CompareOp::Le => LessEqual,
            CompareOp::Eq => Equal,
            CompareOp::Ne => NotEqual,
            CompareOp::Gt => Greater,
            CompareOp::Ge => GreaterEqual,
        };
        binary(function, [this, other])
    }

    fn __neg__<'py>(this: This<'_, 'py>) -> Outcome<Bound<'py, PyAny>> {
        apply(Negative, &[this], None, None, None)
    }

    fn __pos__<'py>(this: This<'_, 'py>) -> Outcome<Bound<'py, PyAny>> {
        apply(Positive, &[this], None, None, None)
    }

    fn __abs__<'py>(this: This<'_, 'py>) -> Outcome<Bound<'py, PyAny>> {
        apply(Abs, &[this], None, None, None)
    }

    fn __invert__<'py>(this: This<'_, 'py>) -> Outcome<Bound<'py, PyAny>> {
        apply(BitwiseInvert, &[this], None, None, None)
    }
}
