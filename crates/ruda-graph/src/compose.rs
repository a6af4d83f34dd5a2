//! Shorthands for building graphs.

use rublas::arrays::widened;
use ruda_core::{DType, Device, Element, Result, Scalar};
use ruda_tensor::Tensor;
use ruprim::Function;

use crate::{Constant, Graph, Op, Value};

impl Graph {
    /// A copy of an array.
    fn constant(&mut self, tensor: &Tensor) -> Result<Value> {
        self.add_one(Op::Constant(Constant::of(tensor)?), &[])
    }

    pub(crate) fn array<T: Element>(&mut self, elements: &[T], shape: &[usize]) -> Result<Value> {
        self.constant(&Tensor::from_slice(elements, shape)?)
    }

    /// A number, cast to the dtype.
    pub fn scalar(&mut self, value: impl Into<Scalar>, dtype: DType) -> Result<Value> {
        let value = value.into();
        self.constant(&Tensor::full(&[], value, value.dtype(), Device::Cpu)?.astype(dtype)?)
    }

    pub(crate) fn full(&mut self, shape: &[usize], value: impl Into<Scalar>, dtype: DType) -> Result<Value> {
        let number = self.scalar(value, dtype)?;
        self.broadcast(number, shape)
    }

    pub(crate) fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.add_one(Op::Reshape(shape.into()), &[x])
    }

    pub(crate) fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.add_one(Op::Transpose(order.into()), &[x])
    }

    /// Each matrix transposed. `x` has two axes or more.
    pub(crate) fn swap_last(&mut self, x: Value) -> Result<Value> {
        let rank = self.rank(x).max(2);
        self.transpose(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
    }

    pub(crate) fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.add_one(Op::Broadcast(shape.into()), &[x])
    }

    pub(crate) fn narrow(&mut self, x: Value, axis: usize, start: usize, len: usize) -> Result<Value> {
        self.add_one(Op::Slice { axis, start, len, step: 1 }, &[x])
    }

    /// A vector, as it broadcasts along one axis of an array of this rank.
    pub(crate) fn along(&mut self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        let len = self.spec(x).size();
        self.reshape(x, &Vec::from_iter((axis..rank).map(|own| if own == axis { len } else { 1 })))
    }

    pub(crate) fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.add_one(Op::Cast(dtype), &[x])
    }

    /// A half type as float32.
    pub(crate) fn widen(&mut self, x: Value) -> Result<Value> {
        self.cast(x, widened(self.dtype(x)))
    }

    /// With NumPy's dtype for the result.
    pub(crate) fn apply(&mut self, function: Function, operands: &[Value]) -> Result<Value> {
        let [_, dtype] = function.signature(&Vec::from_iter(operands.iter().map(|&operand| self.dtype(operand))))?;
        self.add_one(Op::Apply(function, dtype), operands)
    }

    /// With so many of one element before and after, along an axis that `x` has.
    pub(crate) fn pad(&mut self, x: Value, axis: usize, [before, after]: [usize; 2], filler: Value) -> Result<Value> {
        let (filler, mut parts) = (self.cast(filler, self.dtype(x))?, Vec::new());
        let filler = self.reshape(filler, &[])?;
        for len in [Some(before), None, Some(after)].into_iter().filter(|&len| len != Some(0)) {
            let mut shape = self.shape(x);
            shape[axis] = len.unwrap_or(0);
            parts.push(if len.is_some() { self.broadcast(filler, &shape)? } else { x });
        }
        self.add_one(Op::Concatenate(axis), &parts)
    }
}
