//! What products and convolutions take in from the nodes around them.

use rublas::Activation;
use ruda_core::{DType, Kind, Result};
use rudnn::Nonlinearity;
use ruprim::Function::{Add, Multiply, MultiplyAdd};

use super::{Pass, applied, either};
use crate::{Graph, Op, Value, graph::Node};

/// torch flattens a product's operands, and shapes its result again. That would hide what follows it.
pub(super) fn unflatten(pass: &mut Pass, node: &Node) -> Result<Option<Value>> {
    let (Op::Reshape(shape), Some(source)) = (&node.op, node.inputs.first().and_then(|&x| pass.sole(x))) else {
        return Ok(None);
    };
    let with_bias = applied::<2>(Add, source).filter(|&[_, bias]| pass.new.rank(bias) == 1);
    let Some(product) = with_bias.map_or(Some(source), |[product, _]| pass.sole(product)) else { return Ok(None) };
    let (Op::Product(None), &[a, b, Value::ABSENT, Value::ABSENT]) = (&product.op, &product.inputs[..]) else {
        return Ok(None);
    };
    let (sum, flat, name) = (source.op.clone(), product.outputs[0].shape.clone(), product.name.clone());
    let graph = &mut pass.new;
    let (sides_a, sides_b) = (graph.shape(a), graph.shape(b));
    let kept = if sides_b.len() == 2 { 1 } else { 2 };
    let is_stacked = kept == 1 || sides_a[..sides_a.len() - 2] == sides_b[..sides_b.len() - 2];
    if shape.len() < 2 || !shape.ends_with(&flat[flat.len() - kept..]) || !is_stacked {
        return Ok(None);
    }
    let (batch, steps) = (&shape[..shape.len() - 2], sides_b[sides_b.len() - 2]);
    graph.name = name;
    let a = graph.reshape(a, &[&shape[..shape.len() - 1], &[steps]].concat())?;
    let b = if kept == 1 { b } else { graph.reshape(b, &[batch, &sides_b[sides_b.len() - 2..]].concat())? };
    let product = graph.add_one(Op::Product(None), &[a, b])?;
    with_bias.map_or(Ok(product), |[_, bias]| graph.add_one(sum, &[product, bias])).map(Some)
}

/// A product or a convolution that has no activation yet.
struct Layer {
    node: Node,
    /// That of the result's features.
    axis: usize,
    is_transposed: bool,
}

impl Layer {
    fn of(pass: &Pass, value: Value, consumer: &Node) -> Option<Self> {
        let node = pass.sole(value).filter(|node| node.outputs == consumer.outputs)?;
        let (axis, is_transposed) = match &node.op {
            Op::Product(None) => (node.outputs[0].shape.len() - 1, false),
            Op::Convolve(windows, None) => (1, windows.output_padding.is_some()),
            _ => return None,
        };
        (node.outputs[0].dtype.kind() == Kind::Float).then(|| Self { node: node.clone(), axis, is_transposed })
    }

    /// An operand as a vector of the features, if it varies along no other axis.
    fn by_feature(&self, graph: &mut Graph, x: Value) -> Result<Option<Value>> {
        let (shape, own) = (&self.node.outputs[0].shape, graph.spec(x));
        let along = (self.axis + own.shape.len()).checked_sub(shape.len()).map_or(1, |axis| own.shape[axis]);
        let result = self.node.outputs[0].dtype;
        if own.size() != along || ![result, rublas::arrays::widened(result)].contains(&own.dtype) {
            return Ok(None);
        }
        let vector = graph.reshape(x, &[along])?;
        graph.broadcast(vector, &[shape[self.axis]]).map(Some)
    }

    fn emit(self, graph: &mut Graph) -> Result<Option<Value>> {
        graph.name = self.node.name;
        graph.add_one(self.node.op, &self.node.inputs).map(Some)
    }

    fn scaled(mut self, graph: &mut Graph, factor: Value, shift: Option<Value>) -> Result<Option<Value>> {
        let [_, weight, bias, residual] = self.node.inputs[..] else { unreachable!("a layer has four operands") };
        let is_matrix = matches!(self.node.op, Op::Product(_));
        let is_fixed = [weight, bias, factor].into_iter().chain(shift).all(|x| graph.is_constant(x));
        if !is_fixed || residual != Value::ABSENT || self.is_transposed {
            return Ok(None);
        }
        let shift = shift.map(|shift| self.by_feature(graph, shift)).transpose()?;
        let (Some(factor), None | Some(Some(_))) = (self.by_feature(graph, factor)?, shift) else { return Ok(None) };
        let factor = graph.widen(factor)?;
        let factors = if is_matrix { factor } else { graph.along(factor, 0, graph.rank(weight))? };
        self.node.inputs[1] = graph.add_one(Op::Apply(Multiply, graph.dtype(weight)), &[weight, factors])?;
        self.node.inputs[2] = match (bias.present(), shift.flatten()) {
            (Some(bias), Some(shift)) => graph.apply(MultiplyAdd, &[bias, factor, shift])?,
            (Some(bias), None) => graph.apply(Multiply, &[bias, factor])?,
            (None, shift) => shift.unwrap_or(Value::ABSENT),
        };
        self.emit(graph)
    }

    fn added(mut self, graph: &mut Graph, addend: Value, takes_residual: bool) -> Result<Option<Value>> {
        let [.., bias, residual] = self.node.inputs[..] else { unreachable!("a layer has four operands") };
        match self.by_feature(graph, addend)? {
            Some(vector) if bias == Value::ABSENT => self.node.inputs[2] = vector,
            Some(vector) if graph.is_constant(bias) && graph.is_constant(vector) => {
                let bias = graph.widen(bias)?;
                self.node.inputs[2] = graph.apply(Add, &[bias, vector])?;
            }
            _ if takes_residual
                && !self.is_transposed
                && residual == Value::ABSENT
                && *graph.spec(addend) == self.node.outputs[0] =>
            {
                self.node.inputs[3] = addend;
            }
            _ => return Ok(None),
        }
        self.emit(graph)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fusions {
    pub(super) scales: bool,
    pub(super) epilogues: bool,
    pub(super) residuals: bool,
}

impl Fusions {
    pub(super) fn fuse(self, pass: &mut Pass, node: &Node) -> Result<Option<Value>> {
        let (pair, shift) = match (&node.op, &node.inputs[..]) {
            (&Op::Activate(function), &[x]) if self.epilogues => {
                let found = [Activation::Relu, Activation::Gelu, Activation::Silu]
                    .map(|own| Some(own).filter(|&own| function == Nonlinearity::from(own)));
                let (Some(mut layer), Some(own)) = (Layer::of(pass, x, node), found.into_iter().flatten().next())
                else {
                    return Ok(None);
                };
                if let Op::Product(activation) | Op::Convolve(_, activation) = &mut layer.node.op {
                    *activation = Some(own);
                }
                return layer.emit(&mut pass.new);
            }
            (Op::Apply(Add, _), &[a, b]) if self.epilogues => ([a, b], None),
            (Op::Apply(Multiply, _), &[a, b]) if self.scales => ([a, b], None),
            (Op::Apply(MultiplyAdd, _), &[a, b, shift]) if self.scales => ([a, b], Some(shift)),
            _ => return Ok(None),
        };
        for [x, other] in either(pair) {
            let fused = match (Layer::of(pass, x, node), &node.op) {
                (Some(layer), Op::Apply(Add, _)) => layer.added(&mut pass.new, other, self.residuals)?,
                (Some(layer), _) => layer.scaled(&mut pass.new, other, shift)?,
                (None, _) => None,
            };
            if fused.is_some() {
                return Ok(fused);
            }
        }
        Ok(None)
    }
}

/// Each sibling builds the same wide product, and takes its own columns.
pub(super) fn join_siblings(pass: &mut Pass, _: &Node) -> Result<Option<Value>> {
    let old = pass.old;
    let family = |node: &Node| match (&node.op, &node.inputs[..]) {
        (&Op::Product(activation), &[a, b, bias, Value::ABSENT])
            if old.rank(b) == 2 && old.is_constant(b) && old.is_constant(bias) =>
        {
            Some((a, activation, old.dtype(b), bias.present().map(|bias| old.dtype(bias))))
        }
        _ => None,
    };
    let Some(own @ (a, activation, ..)) = family(&old.nodes[pass.current]) else { return Ok(None) };
    let siblings = Vec::from_iter(pass.live.iter().copied().filter(|&node| family(&old.nodes[node]) == Some(own)));
    if siblings.len() < 2 {
        return Ok(None);
    }
    let operands = |at: usize| Vec::from_iter(siblings.iter().map(|&node| pass.copies[&old.nodes[node].inputs[at]]));
    let (weights, biases, graph) = (operands(1), operands(2), &mut pass.new);
    let widths = Vec::from_iter(weights.iter().map(|&weight| graph.shape(weight)[1]));
    let weights = weights.into_iter().map(|weight| graph.swap_last(weight)).collect::<Result<Vec<_>>>()?;
    let weight = graph.add_one(Op::Concatenate(0), &weights)?;
    let bias = if biases[0] == Value::ABSENT { biases[0] } else { graph.add_one(Op::Concatenate(0), &biases)? };
    let operands = [pass.copies[&a], graph.swap_last(weight)?, bias];
    let (all, place) =
        (graph.add_one(Op::Product(activation), &operands)?, siblings.partition_point(|&node| node < pass.current));
    graph.narrow(all, graph.rank(all) - 1, widths[..place].iter().sum(), widths[place]).map(Some)
}

/// Runs a float32 layer in a half type.
pub(super) fn narrow(pass: &mut Pass, node: &Node, dtype: DType) -> Result<Option<Value>> {
    let narrowed: &[usize] = match node.op {
        _ if node.outputs[0].dtype != DType::F32 => return Ok(None),
        Op::Product(_) | Op::Convolve(..) => &[0, 1, 3],
        Op::Attend { .. } => &[0, 1, 2],
        Op::Pool { .. } => &[0],
        _ => return Ok(None),
    };
    let mut inputs = node.inputs.clone();
    for &position in narrowed.iter().filter(|&&position| node.inputs[position] != Value::ABSENT) {
        inputs[position] = pass.new.cast(inputs[position], dtype)?;
    }
    let result = pass.new.add_one(node.op.clone(), &inputs)?;
    pass.new.cast(result, DType::F32).map(Some)
}
