//! Elementwise functions in a row, as one pass over memory.

use std::collections::{BTreeSet, HashMap};

use rublas::arrays::widened;
use ruda_core::{Kind, Result};
use ruda_tensor::MAX_INPUTS;
use rudnn::Nonlinearity;
use ruprim::{Expression, Function, Term};

use super::Pass;
use crate::{Graph, Op, Value, graph::Node};

/// No node takes more than two steps.
const MOST_NODES: usize = Expression::MAX_STEPS / 2;

fn signature(graph: &Graph, function: Function, node: &Node) -> Result<[ruda_core::DType; 2]> {
    function.signature(&Vec::from_iter(node.inputs.iter().map(|&input| graph.dtype(input))))
}

fn can_join(graph: &Graph, node: &Node) -> bool {
    let are_whole = || node.inputs.iter().all(|&input| graph.dtype(input).kind() < Kind::Float);
    match node.op {
        _ if node.is_constant => false,
        Op::Cast(_) | Op::Activate(Nonlinearity::Relu | Nonlinearity::Silu) => true,
        // These need more than their kernels: a check of the exponents, and care with mixed signs.
        Op::Apply(Function::Pow, _) => !are_whole(),
        Op::Apply(function, _) => {
            signature(graph, function, node).is_ok_and(|[input, _]| input.kind() < Kind::Float || !are_whole())
        }
        _ => false,
    }
}

/// Every node heads the longest chain that it can. Those that end up inside another are no longer read.
pub(super) fn fuse(pass: &mut Pass, _: &Node) -> Result<Option<Value>> {
    let (old, head) = (pass.old, &pass.old.nodes[pass.current]);
    if !can_join(old, head) {
        return Ok(None);
    }
    let reads =
        |members: &BTreeSet<usize>| Vec::from_iter(members.iter().flat_map(|&node| old.nodes[node].inputs.clone()));
    let arrays = |members: &BTreeSet<usize>| {
        BTreeSet::from_iter(
            reads(members).into_iter().filter(|&x| !members.contains(&x.node) && old.number(x).is_none()),
        )
    };
    let (mut members, mut best) = (BTreeSet::from([pass.current]), None);
    while members.len() < MOST_NODES {
        let (read, outside) = (reads(&members), arrays(&members));
        let is_inner = |x: &&Value| {
            let is_ours = read.iter().filter(|other| other == x).count() == pass.old_uses[*x];
            is_ours && can_join(old, old.node(**x)) && old.spec(**x).size() == head.outputs[0].size()
        };
        let grown =
            outside.iter().rev().filter(is_inner).map(|x| BTreeSet::from_iter(members.iter().copied().chain([x.node])));
        let Some(grown) = grown.min_by_key(|grown| arrays(grown).len()) else { break };
        members = grown;
        best = if arrays(&members).len() <= MAX_INPUTS { Some(members.clone()) } else { best };
    }
    let Some(members) = best else { return Ok(None) };
    let arrays = Vec::from_iter(arrays(&members));
    let mut expression = Expression::new(arrays.iter().map(|&array| old.dtype(array)).collect());
    let mut terms = HashMap::from_iter(arrays.iter().enumerate().map(|(index, &array)| (array, Term::Array(index))));
    for index in members {
        let term = extend(&mut expression, old, &old.nodes[index], &terms)?;
        terms.insert(Value { node: index, port: 0 }, term);
    }
    let operands = Vec::from_iter(arrays.iter().map(|array| pass.copies[array]));
    Ok(Some(pass.new.push(Op::Chain(expression, head.outputs[0].dtype), &operands, head.outputs.clone())[0]))
}

fn extend(expression: &mut Expression, graph: &Graph, node: &Node, terms: &HashMap<Value, Term>) -> Result<Term> {
    let term = |x: &Value| terms.get(x).copied().or_else(|| graph.number(*x).map(Term::Number));
    let (operands, dtype) = (Vec::from_iter(node.inputs.iter().filter_map(term)), node.outputs[0].dtype);
    Ok(match node.op {
        Op::Activate(Nonlinearity::Relu) => {
            expression.apply(Function::Maximum, dtype, &[operands[0], Term::Number(0.into())])
        }
        Op::Activate(_) => {
            let gate = expression.apply(Function::Sigmoid, dtype, &operands);
            expression.apply(Function::Multiply, dtype, &[operands[0], gate])
        }
        Op::Apply(function, _) => {
            let [input, output] = signature(graph, function, node)?;
            let result = expression.apply(function, input, &operands);
            let is_kept = output == dtype || output == widened(dtype);
            if is_kept { result } else { expression.apply(Function::Positive, dtype, &[result]) }
        }
        _ => expression.apply(Function::Positive, dtype, &operands),
    })
}
