//! Rewriting a graph into one that gives the same results sooner.
//!
//! A pass copies the graph in order. Its rule sees each node with its operands already rewritten, and may give another
//! value for it. What nothing reads any more is dropped by the next pass.

mod chains;
#[cfg(feature = "ascend")]
mod cube;
mod patterns;
mod products;

use std::{collections::HashMap, str::FromStr};

use ruda_core::{Device, Error, Result, error};
use ruprim::Function;

use crate::{Graph, Op, Options, Value, graph::Node, plan::blamed};

/// Something that is done to a graph before its first run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// What depends on no input is computed once.
    Constants,
    /// Views copy nothing.
    Views,
    /// Activations, norms and attention that have been spelled out become one node.
    Patterns,
    /// A factor for each feature, such as a batch norm's, goes into a constant weight.
    Scales,
    /// A bias, a residual and an activation go into the product before them.
    Epilogues,
    /// Products of one array with several constant weights become one.
    Siblings,
    /// Elementwise functions in a row become one pass.
    Chains,
    /// Convolutions leave their channels last.
    ChannelsLast,
    /// Constant weights are laid out as their kernels read them.
    Packing,
    /// On Ascend, values stay in the cube's layouts from layer to layer.
    Cube,
    /// On CUDA, a run is one graph launch.
    Replay,
}

impl Rewrite {
    /// Every one.
    pub const ALL: [Self; 11] = {
        use Rewrite::*;
        [Constants, Views, Patterns, Scales, Epilogues, Siblings, Chains, ChannelsLast, Packing, Cube, Replay]
    };
}

impl FromStr for Rewrite {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|rewrite| format!("{rewrite:?}") == name);
        found.ok_or_else(|| error!(Value, "{name:?} is none of the rewrites {:?}", Self::ALL))
    }
}

/// Also points the results at the new graph.
pub(crate) fn all(mut graph: Graph, results: &mut [Value], device: Device, options: &Options) -> Result<Graph> {
    let (does, on_ascend) = (|rewrite| !options.skipped.contains(&rewrite), matches!(device, Device::Ascend(_)));
    if does(Rewrite::Patterns) {
        graph = Pass::run(&graph, results, products::unflatten)?;
        graph = Pass::run(&graph, results, patterns::recognise)?;
    }
    let fusions =
        products::Fusions { scales: does(Rewrite::Scales), epilogues: does(Rewrite::Epilogues), residuals: !on_ascend };
    graph = Pass::run(&graph, results, |pass, node| fusions.fuse(pass, node))?;
    if does(Rewrite::Siblings) && !on_ascend {
        graph = Pass::run(&graph, results, products::join_siblings)?;
    }
    if let Some(dtype) = options.precision {
        graph = Pass::run(&graph, results, |pass, node| products::narrow(pass, node, dtype))?;
    }
    #[cfg(feature = "ascend")]
    if does(Rewrite::Cube) && on_ascend {
        let mut twins = cube::Twins::default();
        graph = Pass::run(&graph, results, |pass, node| twins.rewrite(&mut pass.new, node))?;
    }
    if does(Rewrite::Chains) && !on_ascend {
        graph = Pass::run(&graph, results, chains::fuse)?;
    }
    Ok(graph)
}

struct Pass<'a> {
    old: &'a Graph,
    /// Its nodes that are read, and the one that is being copied.
    live: Vec<usize>,
    current: usize,
    old_uses: HashMap<Value, usize>,
    copies: HashMap<Value, Value>,
    new: Graph,
    uses: HashMap<Value, usize>,
}

impl<'a> Pass<'a> {
    fn run(
        old: &'a Graph,
        results: &mut [Value],
        mut rule: impl FnMut(&mut Self, &Node) -> Result<Option<Value>>,
    ) -> Result<Graph> {
        let needed = old.needed(results, |_| false);
        let (old_uses, mut live) = (old.uses(&needed, results), Vec::from_iter(needed));
        // So a rule can have the weights of any node.
        live.sort_by_key(|&node| !old.nodes[node].is_constant);
        let mut pass = Self {
            old,
            live,
            current: 0,
            old_uses,
            copies: HashMap::new(),
            new: Graph::default(),
            uses: HashMap::new(),
        };
        for index in pass.live.clone() {
            let inputs = old.nodes[index].inputs.iter().map(|input| pass.copies[input]).collect();
            let node = Node { inputs, ..old.nodes[index].clone() };
            (pass.current, pass.new.name) = (index, node.name.clone());
            let is_open = !node.is_constant && node.outputs.len() == 1 && node.outputs[0].size() > 0;
            let found = if is_open { rule(&mut pass, &node).map_err(|error| blamed(error, &node.name))? } else { None };
            // A number with axes of its own can change a shape unnoticed.
            let copies = match found.filter(|&value| *pass.new.spec(value) == node.outputs[0]) {
                Some(value) => vec![value],
                None if matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Cast(_)) => {
                    pass.new.add(node.op, &node.inputs)?
                }
                None => pass.new.push(node.op, &node.inputs, node.outputs),
            };
            for (port, copy) in copies.into_iter().enumerate() {
                let original = Value { node: index, port };
                *pass.uses.entry(copy).or_default() += pass.old_uses.get(&original).copied().unwrap_or(0);
                pass.copies.insert(original, copy);
                if let Some(elements) = old.evaluated.borrow().get(&original) {
                    pass.new.evaluated.get_mut().insert(copy, elements.clone());
                }
            }
        }
        results.iter_mut().for_each(|result| *result = pass.copies[result]);
        Ok(pass.new)
    }

    /// The node of a value that nothing else reads, so that taking it in repeats no work.
    fn sole(&self, value: Value) -> Option<&Node> {
        let node = self.new.node(value);
        (self.uses.get(&value).is_none_or(|&uses| uses <= 1) && !node.is_constant && node.outputs.len() == 1)
            .then_some(node)
    }

    /// The operands, if the value is this function of them.
    fn applied<const N: usize>(&self, function: Function, value: Value) -> Option<[Value; N]> {
        applied(function, self.new.node(value))
    }
}

fn applied<const N: usize>(function: Function, node: &Node) -> Option<[Value; N]> {
    matches!(node.op, Op::Apply(own, _) if own == function).then(|| node.inputs[..].try_into().ok())?
}

/// A pair, in both orders.
fn either([a, b]: [Value; 2]) -> impl Iterator<Item = [Value; 2]> {
    [[a, b], [b, a]].into_iter()
}
