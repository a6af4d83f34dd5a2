//! A network for one shape of each input.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use ruda_core::{DType, Device, Layout, Result, Shape, ensure};
use ruda_tensor::Tensor;

use crate::Op;

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    pub(crate) node: usize,
    pub(crate) port: usize,
}

impl Value {
    /// An operand that is not given.
    pub const ABSENT: Self = Self { node: 0, port: 0 };

    pub(crate) fn present(self) -> Option<Self> {
        Some(self).filter(|&value| value != Self::ABSENT)
    }
}

/// All that is known of a value before it is computed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are a tensor's")]
pub struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    /// A tensor's.
    pub fn of(tensor: &Tensor) -> Self {
        Self::new(tensor.shape(), tensor.dtype())
    }

    pub(crate) fn new(shape: &[usize], dtype: DType) -> Self {
        Self { shape: shape.into(), dtype }
    }

    pub(crate) fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Zeros on the CPU that take no memory, for a library to check.
    pub(crate) fn stand_in(&self) -> Result<Tensor> {
        Tensor::zeros(&[], self.dtype, Device::Cpu)?.broadcast_to(&self.shape)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Spec>,
    /// The model's name for it.
    pub(crate) name: String,
    /// The same for any node, of any of a network's graphs, that computes the same from the same.
    pub(crate) identity: String,
    pub(crate) is_constant: bool,
}

/// Each node comes after those that it reads, and no two have one identity.
#[derive(Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// What new nodes are called.
    pub name: String,
    by_identity: HashMap<String, usize>,
    /// The small constants that have been computed.
    pub(crate) evaluated: RefCell<HashMap<Value, Tensor>>,
}

impl Default for Graph {
    fn default() -> Self {
        let mut graph =
            Self { nodes: Vec::new(), name: String::new(), by_identity: HashMap::new(), evaluated: RefCell::default() };
        graph.push(Op::Absent, &[], vec![Spec::new(&[], DType::Bool)]);
        graph
    }
}

impl Graph {
    /// Checks the operands, and gives the node's results.
    pub fn add(&mut self, op: Op, inputs: &[Value]) -> Result<Vec<Value>> {
        let (least, most) = op.arity();
        let count = inputs.iter().rposition(|&input| input != Value::ABSENT).map_or(0, |last| last + 1);
        ensure!((least..=most).contains(&count), Value, "{} cannot take {count} operands", op.title());
        let mut inputs = inputs[..count].to_vec();
        inputs.resize(if most == usize::MAX { count } else { most }, Value::ABSENT);
        let specs = Vec::from_iter(inputs.iter().map(|input| input.present().map(|input| self.spec(input))));
        let outputs = op.infer(&specs)?;
        outputs.iter().try_for_each(|output| Layout::contiguous(&output.shape).map(drop))?;
        match self.simplified(&op, &inputs, &outputs[0])? {
            Some(simpler) => Ok(vec![simpler]),
            None => Ok(self.push(op, &inputs, outputs)),
        }
    }

    /// One of a run's arrays.
    pub fn input(&mut self, position: usize, spec: Spec) -> Value {
        self.push(Op::Input(position), &[], vec![spec])[0]
    }

    /// Like [`Graph::add`], for the first result.
    pub(crate) fn add_one(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.add(op, inputs)?[0])
    }

    pub(crate) fn push(&mut self, op: Op, inputs: &[Value], outputs: Vec<Spec>) -> Vec<Value> {
        let (own, count) = (format!("{op:?}{outputs:?}"), outputs.len());
        let identity =
            ruda_cache::fingerprint([own].into_iter().chain(inputs.iter().map(|&input| self.identity(input))));
        let node = *self.by_identity.entry(identity.clone()).or_insert(self.nodes.len());
        if node == self.nodes.len() {
            let is_constant =
                !matches!(op, Op::Input(_) | Op::Custom(_)) && inputs.iter().all(|&x| self.is_constant(x));
            self.nodes.push(Node {
                op,
                inputs: inputs.to_vec(),
                outputs,
                name: self.name.clone(),
                identity,
                is_constant,
            });
        }
        (0..count).map(|port| Value { node, port }).collect()
    }

    /// Drops what changes nothing, and joins views of one kind.
    fn simplified(&mut self, op: &Op, inputs: &[Value], result: &Spec) -> Result<Option<Value>> {
        let &[x] = inputs else { return Ok(None) };
        let (source, is_alike) = (self.node(x), self.spec(x) == result);
        Ok(match (op, &source.op) {
            (Op::Reshape(_) | Op::Broadcast(_) | Op::Cast(_) | Op::Concatenate(_) | Op::Slice { step: 1, .. }, _)
                if is_alike =>
            {
                Some(x)
            }
            (Op::Transpose(order), _) if order.is_sorted() => Some(x),
            (Op::Reshape(_), Op::Reshape(_)) => Some(self.add_one(op.clone(), &source.inputs.clone())?),
            // Exporters flatten a batch to transpose its matrices.
            (Op::Reshape(shape), Op::Transpose(order))
                if **order == [0, 2, 1] && shape.len() > 3 && shape.ends_with(&self.shape(x)[1..]) =>
            {
                let (flat, mut turned) = (source.inputs[0], shape.clone());
                turned.swap(shape.len() - 1, shape.len() - 2);
                let stack = self.reshape(flat, &turned)?;
                Some(self.swap_last(stack)?)
            }
            (Op::Transpose(outer), Op::Transpose(inner)) => {
                let order = outer.iter().map(|&axis| inner[axis]).collect();
                Some(self.add_one(Op::Transpose(order), &source.inputs.clone())?)
            }
            (Op::Cast(DType::F16 | DType::BF16), Op::Cast(DType::F32)) if self.spec(source.inputs[0]) == result => {
                Some(source.inputs[0])
            }
            _ => None,
        })
    }

    pub(crate) fn node(&self, value: Value) -> &Node {
        &self.nodes[value.node]
    }

    /// A value's shape and dtype.
    pub fn spec(&self, value: Value) -> &Spec {
        &self.node(value).outputs[value.port]
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        self.spec(value).shape.clone()
    }

    pub(crate) fn rank(&self, value: Value) -> usize {
        self.spec(value).shape.len()
    }

    pub(crate) fn dtype(&self, value: Value) -> DType {
        self.spec(value).dtype
    }

    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.node(value).is_constant
    }

    pub(crate) fn identity(&self, value: Value) -> String {
        format!("{}.{}", self.node(value).identity, value.port)
    }

    /// The nodes that some values need, in order, without looking behind those that `is_given`.
    pub(crate) fn needed(&self, values: &[Value], is_given: impl Fn(Value) -> bool) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), values.to_vec());
        while let Some(value) = pending.pop() {
            if !is_given(value) && found.insert(value.node) {
                pending.extend(&self.node(value).inputs);
            }
        }
        found
    }

    /// How often some nodes, and the results, read each value.
    pub(crate) fn uses(&self, nodes: &BTreeSet<usize>, results: &[Value]) -> HashMap<Value, usize> {
        let mut uses = HashMap::new();
        for &value in nodes.iter().flat_map(|&node| &self.nodes[node].inputs).chain(results) {
            *uses.entry(value).or_default() += 1;
        }
        uses
    }
}
