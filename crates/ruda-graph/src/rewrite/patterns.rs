//! Layers that an exporter has spelled out.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use ruda_core::{DType, Device, Kind, Result};
use rudnn::Nonlinearity;
use ruprim::{Function::*, Reduce, Reduction};

use super::{Pass, applied, either};
use crate::{Op, Value, graph::Node, op::Weighting};

type Found = Option<(Op, Vec<Value>)>;

pub(super) fn recognise(pass: &mut Pass, node: &Node) -> Result<Option<Value>> {
    let dtype = node.outputs[0].dtype;
    if dtype.kind() != Kind::Float {
        return Ok(None);
    }
    if let (Op::Attend { .. }, &[q, k, v, mask]) = (&node.op, &node.inputs[..]) {
        let mask = pass.unless_idle(mask)?;
        return pass.new.add_one(node.op.clone(), &[q, k, v, mask]).map(Some);
    }
    if let Some(value) = pass.attention(node)? {
        return Ok(Some(value));
    }
    let found = (pass.gelu(node).or_else(|| pass.silu(node)))
        .or_else(|| pass.norm(node))
        .or_else(|| pass.affine(node))
        .or_else(|| pass.narrow_attention(node));
    let found = found.filter(|(_, operands)| pass.new.dtype(operands[0]) == dtype);
    found.map(|(op, operands)| pass.new.add_one(op, &operands)).transpose()
}

impl Pass<'_> {
    fn real(&self, value: Value) -> Option<f64> {
        self.new.number(value).map(|number| number.to())
    }

    /// Whether it is that number, to within its dtype's rounding.
    fn is(&self, value: Value, number: f64) -> bool {
        let tolerance = if matches!(self.new.dtype(value), DType::F16 | DType::BF16) { 4e-3 } else { 1e-7 };
        self.real(value).is_some_and(|own| (own - number).abs() <= tolerance * number)
    }

    /// The other operand of a function that commutes, and that of the two which is a number.
    fn with_number(&self, function: ruprim::Function, value: Value) -> Option<[Value; 2]> {
        either(self.applied(function, value)?).find(|&[_, number]| self.real(number).is_some())
    }

    /// `x * 0.5 * (1 + erf(x / sqrt(2)))`, multiplied in any order.
    fn gelu(&self, node: &Node) -> Found {
        let gated = |gate: Value| {
            let [erf, _] = self.with_number(Add, gate).filter(|&[_, one]| self.is(one, 1.0))?;
            let [scaled] = self.applied(Erf, erf)?;
            let divided = self.applied(Divide, scaled).filter(|&[_, root]| self.is(root, SQRT_2));
            divided.or_else(|| self.with_number(Multiply, scaled).filter(|&[_, root]| self.is(root, FRAC_1_SQRT_2)))
        };
        either(applied(Multiply, node)?).find_map(|[pair, last]| {
            let [first, second] = self.applied(Multiply, pair)?;
            let factors = [first, second, last];
            let [x, _] = factors.into_iter().find_map(gated)?;
            let is_whole = factors.contains(&x) && factors.iter().any(|&half| self.is(half, 0.5));
            is_whole.then(|| (Op::Activate(Nonlinearity::Gelu), vec![x]))
        })
    }

    fn silu(&self, node: &Node) -> Found {
        let [x, _] = either(applied(Multiply, node)?).find(|&[x, gate]| self.applied(Sigmoid, gate) == Some([x]))?;
        Some((Op::Activate(Nonlinearity::Silu), vec![x]))
    }

    /// What it is the mean of, and over how many of the last axes.
    fn mean(&self, value: Value) -> Option<(Value, usize)> {
        let Node { op: Op::Reduce(Reduction::Mean, axes), inputs, .. } = self.new.node(value) else { return None };
        let rank = self.new.rank(value);
        let are_last = !axes.is_empty() && (rank.saturating_sub(axes.len())..rank).all(|axis| axes.contains(&axis));
        are_last.then_some((inputs[0], axes.len()))
    }

    /// `d / sqrt(mean(d * d) + eps)`, where `d` may be `x - mean(x)`.
    fn norm(&self, node: &Node) -> Found {
        let root = |value| self.applied::<1>(Sqrt, value);
        let inverse_root =
            |value| self.applied(Rsqrt, value).or_else(|| root(self.applied::<1>(Reciprocal, value)?[0]));
        let (deviation, [spread]) = match applied(Divide, node) {
            Some([deviation, divisor]) => (deviation, root(divisor)?),
            None => either(applied(Multiply, node)?).find_map(|[own, factor]| Some((own, inverse_root(factor)?)))?,
        };
        let [variance, eps] = self.with_number(Add, spread)?;
        let ((squares, axes), eps) = (self.mean(variance)?, self.real(eps)?);
        let power =
            self.applied(Pow, squares).filter(|&[_, two]| self.real(two) == Some(2.0)).map(|[base, _]| [base; 2]);
        power.or_else(|| self.applied(Multiply, squares)).filter(|&factors| factors == [deviation; 2])?;
        let centered = self.applied(Subtract, deviation).filter(|&[x, mean]| self.mean(mean) == Some((x, axes)));
        Some((Op::Norm { axes, centers: centered.is_some(), eps }, vec![centered.map_or(deviation, |[x, _]| x)]))
    }

    /// A norm's weight, and then its bias.
    fn affine(&self, node: &Node) -> Found {
        let (position, pair) =
            applied(Multiply, node).map(|pair| (1, pair)).or_else(|| Some((2, applied(Add, node)?)))?;
        either(pair).find_map(|[normed, parameter]| {
            let Node { op: op @ Op::Norm { axes, .. }, inputs, outputs, .. } = self.sole(normed)? else { return None };
            let (shape, mut inputs) = (&outputs[0].shape, inputs.clone());
            let is_free = inputs[position..].iter().all(|&input| input == Value::ABSENT);
            inputs[position] = parameter;
            let own = self.new.spec(parameter);
            (is_free && own.dtype == outputs[0].dtype && own.shape[..] == shape[shape.len() - axes..])
                .then(|| (op.clone(), inputs))
        })
    }

    /// A value without the numbers that multiply or divide it, and their product.
    fn unscaled(&self, mut value: Value) -> (Value, f64) {
        let mut scale = 1.0;
        loop {
            let divided = self.applied(Divide, value).and_then(|[x, by]| Some((x, 1.0 / self.real(by)?)));
            let found =
                divided.or_else(|| self.with_number(Multiply, value).and_then(|[x, by]| Some((x, self.real(by)?))));
            match found.filter(|&(x, factor)| self.new.spec(x) == self.new.spec(value) && factor.is_normal()) {
                Some((x, factor)) => (value, scale) = (x, scale * factor),
                None => return (value, scale),
            }
        }
    }

    /// Whether this finds where a softmax saw only minus infinity: in ONNX's way, or in torch's.
    fn is_blind(&self, test: Value, softmax: Value) -> bool {
        let (Node { op, inputs, .. }, scores) = (self.new.node(test), self.new.node(softmax).inputs.first());
        let is_hidden = |[x, least]: [Value; 2]| Some(&x) == scores && self.real(least) == Some(f64::NEG_INFINITY);
        match op {
            Op::Reduce(Reduction::All, axes) => {
                **axes == [self.new.rank(test).wrapping_sub(1)] && self.applied(Equal, inputs[0]).is_some_and(is_hidden)
            }
            _ => self.applied(IsNan, test) == Some([softmax]),
        }
    }

    /// torch widens half types for the attention that it spells out. The fused kernel sums in float32 by itself.
    fn narrow_attention(&self, node: &Node) -> Found {
        let Op::Cast(half @ (DType::F16 | DType::BF16)) = node.op else { return None };
        let attend = self.sole(node.inputs[0]).filter(|own| matches!(own.op, Op::Attend { .. }))?;
        let narrow = |x: Value| {
            let source = self.new.node(x);
            Some(*source.inputs.first()?).filter(|&own| matches!(source.op, Op::Cast(_)) && self.new.dtype(own) == half)
        };
        let [q, k, v, mask] = attend.inputs[..] else { return None };
        Some((attend.op.clone(), vec![narrow(q)?, narrow(k)?, narrow(v)?, narrow(mask).unwrap_or(mask)]))
    }

    /// A model that is given no mask makes one that hides nothing.
    fn unless_idle(&self, mask: Value) -> Result<Value> {
        if mask == Value::ABSENT || !self.new.is_constant(mask) {
            return Ok(mask);
        }
        let (elements, keeps) = (self.new.evaluate(mask)?.to(Device::Cpu)?, self.new.dtype(mask) == DType::Bool);
        let found = Reduce::new(if keeps { Reduction::All } else { Reduction::Any }, &elements).run()?.item()?;
        Ok(if found == keeps.into() { Value::ABSENT } else { mask })
    }

    /// `softmax(scale * q @ keys + mask) @ v`.
    fn attention(&mut self, node: &Node) -> Result<Option<Value>> {
        let bare = |node: &Node| match (&node.op, &node.inputs[..]) {
            (Op::Product(None), &[a, b, Value::ABSENT, Value::ABSENT]) => Some([a, b]),
            _ => None,
        };
        let find = || {
            let [weights, v] = bare(node)?;
            // The fused kernel also gives zeros for a query that sees nothing.
            let guard = |&[test, zero, x]: &[Value; 3]| self.is_blind(test, x) && self.real(zero) == Some(0.0);
            let softmax = self
                .sole(weights)
                .map(|own| applied(Where, own).filter(guard).map_or(own, |[.., x]| self.new.node(x)))?;
            let (scores, rank) = (softmax.inputs.first().copied()?, self.new.rank(weights));
            matches!(softmax.op, Op::Softmax { axis, log: false } if axis + 1 == rank).then_some(())?;
            // torch's guard reads the scores too.
            let is_guarded = applied::<3>(Where, self.new.node(weights)).is_some();
            let own = |x: Value| if x == scores && is_guarded { Some(self.new.node(x)) } else { self.sole(x) };
            let masked = own(scores).and_then(|sum| applied(Add, sum)).into_iter().flat_map(either);
            masked.chain([[scores, Value::ABSENT]]).find_map(|[scaled, mask]| {
                let (product, scale) = self.unscaled(scaled);
                let [(q, q_scale), (keys, key_scale)] = bare(own(product)?)?.map(|side| self.unscaled(side));
                let (whole, scale) = (self.new.spec(weights), scale * q_scale * key_scale);
                let has_batch =
                    |x: Value| self.new.rank(x) == rank && self.new.shape(x)[..rank - 2] == whole.shape[..rank - 2];
                let fits = [q, keys, v].into_iter().all(|x| has_batch(x) && self.new.dtype(x) == whole.dtype);
                let is_added = mask.present().is_none_or(|mask| self.new.dtype(mask) == whole.dtype);
                (fits && is_added && self.new.spec(product) == whole && scale.is_normal())
                    .then_some(([q, keys, v, mask], scale))
            })
        };
        let Some(([q, keys, v, mask], scale)) = find() else { return Ok(None) };
        let (k, weighting) = (self.new.swap_last(keys)?, Weighting { is_causal: false, scale: Some(scale) });
        let mask = self.unless_idle(mask)?;
        self.new.add_one(Op::Attend { weighting, with_lse: false }, &[q, k, v, mask]).map(Some)
    }
}
