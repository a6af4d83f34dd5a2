//! From a model to a graph, for one shape of each input.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use ruda_core::{Device, Result, ensure, error};
use ruda_tensor::Tensor;

use super::{
    Plugin,
    call::Call,
    operators,
    syntax::{Attribute, Body, Node, Program},
};
use crate::{Graph, Op, Spec, Value, op::Custom, plan::blamed};

/// A damaged model's functions may call each other for ever.
const MOST_DEPTH: usize = 64;
const MOST_NODES: usize = 1 << 20;
/// An input that is larger is data, and no shape or option.
const MOST_FIXED_ELEMENTS: usize = 256;

pub(super) struct Tracer<'a> {
    pub(super) graph: RefCell<Graph>,
    program: &'a Program,
    plugins: &'a [Plugin],
    device: Device,
    /// Inputs whose values are needed to go on.
    pub(super) wanted: RefCell<Vec<usize>>,
    traced: Cell<usize>,
}

#[derive(Clone)]
struct Scope<'a> {
    values: HashMap<&'a str, Value>,
    /// Those of the function's call.
    attributes: Vec<(&'a str, &'a Attribute)>,
    opset: i64,
    depth: usize,
}

impl<'a> Tracer<'a> {
    pub(super) fn new(graph: Graph, program: &'a Program, plugins: &'a [Plugin], device: Device) -> Self {
        Self { graph: graph.into(), program, plugins, device, wanted: RefCell::default(), traced: Cell::new(0) }
    }

    pub(super) fn trace(&self, inputs: HashMap<&'a str, Value>) -> Result<Vec<Value>> {
        self.body(
            &self.program.main,
            Scope { values: inputs, attributes: Vec::new(), opset: self.program.opset, depth: 0 },
        )
    }

    /// The elements of something that a shape or an option depends on.
    pub(super) fn known(&self, value: Value) -> Result<Tensor> {
        let graph = self.graph.borrow();
        if graph.is_constant(value) {
            return graph.evaluate(value);
        }
        let sources =
            graph.needed(&[value], |value| graph.is_constant(value)).into_iter().map(|node| &graph.nodes[node]);
        let mut wanted = Vec::new();
        for node in sources.filter(|node| matches!(node.op, Op::Input(_) | Op::Custom(_))) {
            match node.op {
                Op::Input(position) if node.outputs[0].size() <= MOST_FIXED_ELEMENTS => wanted.push(position),
                _ => {
                    return Err(error!(
                        Unsupported,
                        "a shape or an option depends on the data, and a plan needs it fixed"
                    ));
                }
            }
        }
        self.wanted.replace(wanted);
        Err(error!(Unsupported, "a shape or an option depends on an input"))
    }

    fn body(&self, body: &'a Body, mut scope: Scope<'a>) -> Result<Vec<Value>> {
        for (name, constant) in &body.initializers {
            // An input that has a default may have been given.
            if scope.depth > 0 || !scope.values.contains_key(&**name) {
                scope.values.insert(name, self.graph.borrow_mut().add_one(Op::Constant(constant.clone()), &[])?);
            }
        }
        for node in &body.nodes {
            let is_short = self.traced.replace(self.traced.get() + 1) < MOST_NODES && scope.depth < MOST_DEPTH;
            ensure!(is_short, Value, "the model's functions call each other without end");
            self.graph.borrow_mut().name.clone_from(&node.name);
            let results = self.node(node, &scope).map_err(|error| blamed(error, &node.name))?;
            for (position, name) in node.outputs.iter().enumerate().filter(|output| !output.1.is_empty()) {
                let lacking = || blamed(error!(Unsupported, "there is no output {position}"), &node.name);
                scope.values.insert(name, *results.get(position).ok_or_else(lacking)?);
            }
        }
        let output = |name: &String| scope.values.get(&**name).and_then(|value| value.present());
        body.outputs
            .iter()
            .map(|name| output(name).ok_or_else(|| error!(Value, "the output {name:?} has no value")))
            .collect()
    }

    fn node(&self, node: &'a Node, scope: &Scope<'a>) -> Result<Vec<Value>> {
        let inputs =
            Vec::from_iter(node.inputs.iter().map(|name| scope.values.get(&**name).copied().unwrap_or(Value::ABSENT)));
        let mut attributes = Vec::from_iter(node.attributes.iter().filter_map(|(name, attribute)| match attribute {
            Attribute::Reference(outer) => {
                scope.attributes.iter().find(|own| own.0 == outer).map(|own| (&**name, own.1))
            }
            _ => Some((&**name, attribute)),
        }));
        if let Some(plugin) = self.plugins.iter().find(|plugin| plugin.takes(&node.kind)) {
            let given = Vec::from_iter(inputs.into_iter().filter_map(Value::present));
            let specs: Vec<Spec> = given.iter().map(|&input| self.graph.borrow().spec(input).clone()).collect();
            let (operator, reason) = (plugin.build)(&attributes, &specs, self.device)?;
            return self.graph.borrow_mut().add(Op::Custom(Custom(operator, reason)), &given);
        }
        if let Some(function) = self.program.functions.get(&node.kind) {
            attributes.extend(function.defaults.iter().map(|(name, default)| (&**name, default)));
            let values = function.body.inputs.iter().map(String::as_str).zip(inputs).collect();
            let opset = function.opset.unwrap_or(scope.opset);
            return self.body(&function.body, Scope { values, attributes, opset, depth: scope.depth + 1 });
        }
        let Some(operator) = operators::find(&node.kind) else {
            let call = Call::new(self, node, inputs, Vec::new(), scope.opset);
            let name = if call.number(0)?.equals(0.0) { "else_branch" } else { "then_branch" };
            return match attributes.iter().find(|own| own.0 == name) {
                Some((_, Attribute::Graph(branch))) => {
                    self.body(branch, Scope { depth: scope.depth + 1, ..scope.clone() })
                }
                _ => Err(error!(Value, "there is no {name}")),
            };
        };
        let call = Call::new(self, node, inputs, attributes, scope.opset);
        call.finish(operator(&call))
    }
}
