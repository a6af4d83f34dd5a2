//! A value, with arithmetic. A failure is kept by the call, so that a formula reads as one.

use std::ops;

use ruda_core::{DType, Kind, Scalar, Shape};
use ruprim::{Function, Reduction};

use super::call::Call;
use crate::{Op, Spec, Value};

/// After a failure it has no axes, so only an operand's shape may be indexed.
#[derive(Clone, Copy)]
pub(super) struct Array<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) value: Value,
}

/// An array, or a number that takes the dtype of the array beside it.
pub(super) trait Beside<'a> {
    fn beside(self, other: Array<'a>) -> Array<'a>;
}

impl<'a> Beside<'a> for Array<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl<'a> Beside<'a> for $type {
            fn beside(self, other: Array<'a>) -> Array<'a> {
                other.call.full(&[], self, other.dtype())
            }
        }
    )*};
}
numbers!(f64, i64, Scalar);

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident,)*) => {$(
        impl<'a, T: Beside<'a>> ops::$trait<T> for Array<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(Function::$function, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand LogicalAnd,);

impl<'a> Array<'a> {
    fn spec(self) -> Spec {
        self.call.tracer.graph.borrow().spec(self.value).clone()
    }

    pub(super) fn shape(self) -> Shape {
        self.spec().shape
    }

    pub(super) fn rank(self) -> usize {
        self.shape().len()
    }

    pub(super) fn size(self) -> usize {
        self.spec().size()
    }

    pub(super) fn dtype(self) -> DType {
        self.spec().dtype
    }

    pub(super) fn is_float(self) -> bool {
        self.dtype().kind() >= Kind::Float
    }

    pub(super) fn op(self, op: Op) -> Self {
        self.call.add(op, &[self])
    }

    pub(super) fn apply(self, function: Function, others: &[Self]) -> Self {
        let operands = Vec::from_iter([self].iter().chain(others).map(|operand| operand.value));
        self.call.build(|graph| graph.apply(function, &operands))
    }

    pub(super) fn map(self, function: Function) -> Self {
        self.apply(function, &[])
    }

    pub(super) fn with(self, function: Function, other: impl Beside<'a>) -> Self {
        self.apply(function, &[other.beside(self)])
    }

    pub(super) fn clip(self, low: impl Beside<'a>, high: impl Beside<'a>) -> Self {
        self.apply(Function::Clip, &[low.beside(self), high.beside(self)])
    }

    /// This array where the condition holds, and the other elsewhere.
    pub(super) fn only(self, condition: Self, otherwise: impl Beside<'a>) -> Self {
        condition.apply(Function::Where, &[self, otherwise.beside(self)])
    }

    pub(super) fn to(self, dtype: DType) -> Self {
        self.op(Op::Cast(dtype))
    }

    /// A formula in float32 or wider, whose result has this dtype.
    pub(super) fn widely(self, formula: impl FnOnce(Self) -> Self) -> Self {
        formula(self.wide()).to(self.dtype())
    }

    /// Half types as float32, and integers as float64.
    pub(super) fn wide(self) -> Self {
        self.to(rublas::arrays::widened(rublas::arrays::inexact(self.dtype())))
    }

    pub(super) fn reshape(self, shape: &[usize]) -> Self {
        self.op(Op::Reshape(shape.into()))
    }

    pub(super) fn transpose(self, order: &[usize]) -> Self {
        self.op(Op::Transpose(order.into()))
    }

    pub(super) fn swap_last(self) -> Self {
        self.call.build(|graph| graph.swap_last(self.value))
    }

    pub(super) fn broadcast(self, shape: &[usize]) -> Self {
        self.op(Op::Broadcast(shape.into()))
    }

    pub(super) fn narrow(self, axis: usize, start: usize, len: usize) -> Self {
        self.op(Op::Slice { axis, start, len, step: 1 })
    }

    /// A vector, as it broadcasts along one axis of an array of this rank.
    pub(super) fn along(self, axis: usize, rank: usize) -> Self {
        self.call.build(|graph| graph.along(self.value, axis, rank))
    }

    pub(super) fn pad(self, axis: usize, widths: [usize; 2], filler: impl Beside<'a>) -> Self {
        let filler = filler.beside(self).value;
        self.call.build(|graph| graph.pad(self.value, axis, widths, filler))
    }

    pub(super) fn reduce(self, reduction: Reduction, axes: impl IntoIterator<Item = usize>) -> Self {
        self.op(Op::Reduce(reduction, axes.into_iter().collect()))
    }

    pub(super) fn take(self, axis: usize, indices: Self) -> Self {
        self.call.add(Op::Take(axis), &[self, indices])
    }

    pub(super) fn times_matrix(self, other: Self) -> Self {
        self.call.add(Op::Product(None), &[self, other])
    }
}
