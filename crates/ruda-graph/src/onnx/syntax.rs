//! A model once it has been read: nodes that name their operands, and attributes.

use std::collections::HashMap;

use prost::Message;
use ruda_core::{DType, Result, error};
use ruda_tensor::Tensor;

use super::{
    proto,
    weights::{Files, dtype_of},
};
use crate::Constant;

/// One of a model's inputs or outputs, as the model declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// What it is called.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// `None` if not even the rank is fixed.
    pub shape: Option<Vec<Length>>,
}

/// The length of a declared axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Length {
    /// Only this.
    Fixed(usize),
    /// Any. The name may be empty.
    Symbolic(String),
}

impl Length {
    /// The length, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(len) = self { Some(*len) } else { None }
    }
}

impl std::fmt::Display for Length {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Symbolic(name) => write!(f, "<{name}>"),
        }
    }
}

#[doc(hidden)]
#[derive(Debug)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Tensor(Constant),
    Graph(Body),
    /// In a function: that of the call.
    Reference(String),
    Other,
}

impl Attribute {
    pub fn tensor(&self) -> Option<Result<Tensor>> {
        if let Self::Tensor(constant) = self { Some(constant.read().and_then(|tensor| tensor.copy())) } else { None }
    }
}

/// The domain, the name and the overload.
pub(super) type Kind = [String; 3];

#[derive(Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    pub(super) attributes: Vec<(String, Attribute)>,
}

/// A graph, or a function's.
#[doc(hidden)]
#[derive(Debug)]
pub struct Body {
    pub(super) inputs: Vec<String>,
    pub(super) initializers: Vec<(String, Constant)>,
    pub(super) nodes: Vec<Node>,
    pub(super) outputs: Vec<String>,
}

pub(super) struct Function {
    pub(super) body: Body,
    pub(super) defaults: Vec<(String, Attribute)>,
    pub(super) opset: Option<i64>,
}

pub(super) struct Program {
    pub(super) main: Body,
    pub(super) functions: HashMap<Kind, Function>,
    pub(super) opset: i64,
    pub(super) inputs: Vec<Port>,
    pub(super) outputs: Vec<Port>,
}

impl Program {
    pub(super) fn read(files: &mut Files) -> Result<Self> {
        let model = proto::Model::decode(files.contents.clone())
            .map_err(|why| error!(Value, "it is no ONNX model, or is damaged: {why}"))?;
        let graph = model.graph.filter(|graph| !graph.outputs.is_empty() && !model.opsets.is_empty());
        let graph = graph.ok_or_else(|| {
            error!(Value, "it is no ONNX model, or is damaged: it lacks a graph, outputs or an opset")
        })?;
        let mut functions = HashMap::new();
        for proto::Function { name, inputs, outputs, nodes, opsets, domain, defaults, overload } in model.functions {
            let body = Body { inputs, initializers: Vec::new(), nodes: read_nodes(nodes, files)?, outputs };
            let function = Function { body, defaults: read_attributes(defaults, files)?, opset: opset_of(&opsets) };
            functions.insert(kind(domain, name, overload), function);
        }
        let [inputs, outputs] =
            [&graph.inputs, &graph.outputs].map(|ports| ports.iter().map(read_port).collect::<Result<_>>());
        let opset = opset_of(&model.opsets).unwrap_or(i64::MAX);
        Ok(Self { main: read_body(graph, files)?, functions, opset, inputs: inputs?, outputs: outputs? })
    }
}

fn kind(domain: String, name: String, overload: String) -> Kind {
    [if domain == "ai.onnx" { String::new() } else { domain }, name, overload]
}

fn opset_of(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().find(|opset| matches!(&*opset.domain, "" | "ai.onnx")).map(|opset| opset.version)
}

fn read_port(info: &proto::ValueInfo) -> Result<Port> {
    let tensor = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let tensor = tensor.ok_or_else(|| error!(Unsupported, "the input or output {:?} is not a tensor", info.name))?;
    let length = |own: &proto::Dimension| {
        own.len.and_then(|len| len.try_into().ok()).map_or_else(|| Length::Symbolic(own.symbol.clone()), Length::Fixed)
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(length).collect());
    Ok(Port { name: info.name.clone(), dtype: dtype_of(tensor.data_type.into())?, shape })
}

fn read_body(graph: proto::Graph, files: &mut Files) -> Result<Body> {
    let [inputs, outputs] =
        [graph.inputs, graph.outputs].map(|ports| ports.into_iter().map(|port| port.name).collect());
    let initializers = graph.initializers.iter().map(|tensor| Ok((tensor.name.clone(), files.constant(tensor)?)));
    Ok(Body {
        inputs,
        initializers: initializers.collect::<Result<_>>()?,
        nodes: read_nodes(graph.nodes, files)?,
        outputs,
    })
}

fn read_nodes(nodes: Vec<proto::Node>, files: &mut Files) -> Result<Vec<Node>> {
    let read = |proto::Node { inputs, outputs, name, op_type, attributes, domain, overload }| {
        let name = if name.is_empty() { format!("{op_type} to {}", outputs.join(", ")) } else { name };
        Ok(Node {
            kind: kind(domain, op_type, overload),
            name,
            inputs,
            outputs,
            attributes: read_attributes(attributes, files)?,
        })
    };
    nodes.into_iter().map(read).collect()
}

fn read_attributes(attributes: Vec<proto::Attribute>, files: &mut Files) -> Result<Vec<(String, Attribute)>> {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let read = |given: proto::Attribute| {
        let attribute = match (given.kind, given.tensor, given.graph) {
            _ if !given.reference.is_empty() => Attribute::Reference(given.reference),
            (1, ..) => Attribute::Float(given.float),
            (2, ..) => Attribute::Int(given.int),
            (3, ..) => Attribute::Text(text(&given.text)),
            (4, Some(tensor), _) => Attribute::Tensor(files.constant(&tensor)?),
            (5, _, Some(graph)) => Attribute::Graph(read_body(graph, files)?),
            (6, ..) => Attribute::Floats(given.floats),
            (7, ..) => Attribute::Ints(given.ints),
            (8, ..) => Attribute::Texts(given.texts.iter().map(text).collect()),
            _ => Attribute::Other,
        };
        Ok((given.name, attribute))
    };
    attributes.into_iter().map(read).collect()
}
