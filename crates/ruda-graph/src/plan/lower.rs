//! From a graph to a plan: what is a view and what a step, how each value lies, and where.

use std::{cmp::Reverse, collections::HashMap};

use rublas::Panels;
use ruda_core::{Device, Layout, Result, Shape, ensure};
use ruda_tensor::{Piece, Tensor, lay_out};

use super::{
    Home, Plan, Slot, Weights, blamed,
    step::{Argument, Step},
    weights::Form,
};
use crate::{Graph, Op, Options, Output, Rewrite, Spec, Value, graph::Node};

/// Pieces start on this many bytes. Ascend's kernels may write into the gap that follows one.
const ALIGNMENT: usize = 256;
const GAP: usize = 64;
/// Narrower matrices would leave most of a panel empty.
const PACKED_FROM_COLUMNS: usize = 16;

struct Lowering<'a> {
    graph: &'a Graph,
    device: Device,
    options: &'a Options,
    weights: &'a mut Weights,
    slots: HashMap<Value, Slot>,
    steps: Vec<Step>,
    pieces: Vec<Piece>,
}

/// The dense layout with the axes in this order.
fn ordered(shape: &[usize], order: &[usize]) -> Result<Layout> {
    let is_order = order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
    ensure!(is_order, Value, "{order:?} is no order of {} axes", shape.len());
    let stored = Layout::contiguous(&order.iter().map(|&axis| shape[axis]).collect::<Shape>())?;
    let stride = |axis| order.iter().zip(stored.strides()).find(|own| *own.0 == axis).map_or(0, |own| *own.1);
    Layout::new(shape.into(), (0..shape.len()).map(stride).collect())
}

impl Plan {
    pub(crate) fn new(
        graph: &Graph,
        inputs: &[Tensor],
        outputs: &[Output],
        device: Device,
        options: &Options,
        weights: &mut Weights,
    ) -> Result<Self> {
        let wanted = outputs.iter().enumerate().map(|(index, Output { value, order })| {
            let Spec { shape, dtype } = graph.spec(*value);
            Ok((
                *value,
                Slot { home: Home::Caller(1, index), offset: 0, layout: ordered(shape, order)?, dtype: *dtype },
            ))
        });
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        weights.forget_unused();
        let mut lowering =
            Lowering { graph, device, options, weights, slots: HashMap::new(), steps: Vec::new(), pieces: Vec::new() };
        let results = Vec::from_iter(outputs.iter().map(|output| output.value));
        for index in graph.needed(&results, |value| lowering.is_folded(value)) {
            lowering.lower(index, inputs, &wanted).map_err(|error| blamed(error, &graph.nodes[index].name))?;
        }
        for (index, (value, target)) in wanted.iter().enumerate() {
            let source = lowering.slot(*value, Form::AsItLies)?;
            if !matches!(source.home, Home::Caller(1, own) if own == index) {
                lowering.copy(source, target.clone(), &graph.node(*value).name);
            }
        }
        let gap = if let Device::Ascend(_) = device { GAP } else { 0 };
        let total = lowering.steps.iter().flat_map(|step| &step.outputs).map(bytes_of).fold(0, usize::saturating_add);
        ensure!(total <= isize::MAX as usize / 2, Memory, "the network's values take more bytes than can be counted");
        let (offsets, arena_bytes) = lay_out(&lowering.pieces, |bytes| (bytes + gap).next_multiple_of(ALIGNMENT));
        Ok(Self {
            steps: lowering.steps,
            outputs: wanted.into_iter().map(|(_, slot)| (slot.layout, slot.dtype)).collect(),
            offsets,
            arena_bytes,
            #[cfg(feature = "cuda")]
            replay: super::replay::Replay::new(!options.skipped.contains(&Rewrite::Replay)),
        })
    }
}

fn bytes_of(slot: &Slot) -> usize {
    slot.layout.size() * slot.dtype.size()
}

impl Lowering<'_> {
    fn does(&self, rewrite: Rewrite) -> bool {
        !self.options.skipped.contains(&rewrite)
    }

    fn is_folded(&self, value: Value) -> bool {
        let node = self.graph.node(value);
        node.is_constant && (self.does(Rewrite::Constants) || matches!(node.op, Op::Absent | Op::Constant(_)))
    }

    /// The form matters only to a constant.
    fn slot(&mut self, value: Value, form: Form) -> Result<Slot> {
        if !self.is_folded(value) {
            return Ok(self.slots[&value].clone());
        }
        let weight = self.weights.get(self.graph, value, form, self.device)?;
        let (layout, dtype) = (weight.tensor.layout().clone(), weight.tensor.dtype());
        Ok(Slot { home: Home::Weight(weight), offset: 0, layout, dtype })
    }

    fn new_slot(&mut self, layout: Layout, dtype: ruda_core::DType) -> Slot {
        self.pieces.push(Piece::default());
        Slot { home: Home::Arena(self.pieces.len() - 1), offset: 0, layout, dtype }
    }

    fn push(&mut self, step: Step) {
        if step.outputs.iter().all(|output| output.layout.size() == 0) {
            return;
        }
        let read = step.inputs.iter().filter_map(Argument::slot).map(|slot| (slot, 0));
        for (slot, bytes) in read.chain(step.outputs.iter().map(|slot| (slot, bytes_of(slot)))) {
            if let Home::Arena(piece) = slot.home {
                self.pieces[piece].extend(bytes, self.steps.len());
            }
        }
        self.steps.push(step);
    }

    fn copy(&mut self, source: Slot, target: Slot, name: &str) {
        self.push(Step {
            op: Op::Contiguous,
            name: name.into(),
            inputs: vec![Argument::Array(source)],
            outputs: vec![target],
        });
    }

    /// The slot, or a copy if it lies otherwise.
    fn laid(&mut self, source: Slot, layout: &Layout, name: &str) -> Slot {
        if source.layout.lies_like(layout) {
            return source;
        }
        let copy = self.new_slot(layout.clone(), source.dtype);
        self.copy(source, copy.clone(), name);
        copy
    }

    fn lower(&mut self, index: usize, inputs: &[Tensor], wanted: &[(Value, Slot)]) -> Result<()> {
        let (node, value) = (&self.graph.nodes[index], Value { node: index, port: 0 });
        let slot = match node.op {
            Op::Input(position) => {
                let (layout, dtype) = (inputs[position].layout().clone(), inputs[position].dtype());
                Slot { home: Home::Caller(0, position), offset: 0, layout, dtype }
            }
            Op::Contiguous => {
                let source = self.slot(node.inputs[0], Form::AsItLies)?;
                self.laid(source, &Layout::contiguous(&node.outputs[0].shape)?, &node.name)
            }
            _ if node.op.is_view() => self.view(node)?,
            _ => return self.step(index, wanted),
        };
        self.slots.insert(value, slot);
        Ok(())
    }

    fn view(&mut self, node: &Node) -> Result<Slot> {
        let mut source = self.slot(node.inputs[0], Form::AsItLies)?;
        if node.op.view(&source.layout)?.is_none() {
            source = self.laid(source.clone(), &Layout::contiguous(source.layout.shape())?, &node.name);
        }
        let (layout, offset) = node.op.view(&source.layout)?.expect("a contiguous array has every view");
        let view = Slot { layout, offset: source.offset + offset, ..source };
        if self.does(Rewrite::Views) {
            return Ok(view);
        }
        let copy = self.new_slot(Layout::contiguous(view.layout.shape())?, view.dtype);
        self.copy(view, copy.clone(), &node.name);
        Ok(copy)
    }

    fn step(&mut self, index: usize, wanted: &[(Value, Slot)]) -> Result<()> {
        let node = &self.graph.nodes[index];
        let mut inputs = (0..node.inputs.len()).map(|at| self.argument(node, at)).collect::<Result<Vec<_>>>()?;
        let mut outputs = Vec::new();
        for (port, spec) in node.outputs.iter().enumerate() {
            let (value, layout) =
                (Value { node: index, port }, ordered(&spec.shape, &self.order(node, spec, &inputs))?);
            let takes_any = node.op.is_elementwise() || matches!(node.op, Op::Concatenate(_));
            let given =
                wanted.iter().find(|(own, slot)| *own == value && (takes_any || slot.layout.lies_like(&layout)));
            outputs.push(given.map_or_else(|| self.new_slot(layout, spec.dtype), |given| given.1.clone()));
            self.slots.insert(value, outputs[port].clone());
        }
        if let (Op::Product(_) | Op::Convolve(..), [.., Argument::Array(residual)]) = (&node.op, &mut inputs[..]) {
            *residual = self.laid(residual.clone(), &outputs[0].layout, &node.name);
        }
        self.push(Step { op: node.op.clone(), name: node.name.clone(), inputs, outputs });
        Ok(())
    }

    fn argument(&mut self, node: &Node, position: usize) -> Result<Argument> {
        let (graph, Some(value)) = (self.graph, node.inputs[position].present()) else { return Ok(Argument::Absent) };
        // A number takes the dtype of the array beside it.
        let sets_dtype = |&other: &Value| !graph.is_constant(other) && graph.dtype(other) == graph.dtype(value);
        let others = &node.inputs[usize::from(matches!(node.op, Op::Apply(ruprim::Function::Where, _)))..];
        if let (Op::Apply(..), Some(number)) = (&node.op, graph.number(value))
            && others.iter().any(sets_dtype)
        {
            return Ok(Argument::Number(number));
        }
        let is_weight = position == 1 && self.does(Rewrite::Packing) && self.is_folded(value);
        let form = if is_weight { self.form(node)? } else { Form::AsItLies };
        self.slot(value, form).map(Argument::Array)
    }

    /// Of the second operand.
    fn form(&self, node: &Node) -> Result<Form> {
        let [x, weight] = [0, 1].map(|at| self.graph.spec(node.inputs[at]));
        let has_panels = Panels::suit(weight.dtype, self.device) && x.dtype == weight.dtype;
        Ok(match (&node.op, &weight.shape[..]) {
            (Op::Product(_), &[rows, columns]) if has_panels && rows > 0 && columns >= PACKED_FROM_COLUMNS => {
                Form::Matrix
            }
            (Op::Convolve(windows, _), _) if has_panels => {
                windows.convolution().packing(&x.stand_in()?, &weight.stand_in()?)?.map_or(Form::AsItLies, Form::Filter)
            }
            (Op::Convolve(..), _) if matches!(self.device, Device::Cuda(_)) => Form::ChannelsLast,
            _ => Form::AsItLies,
        })
    }

    /// The order in which a step's kernel would leave the axes of a result.
    fn order(&self, node: &Node, result: &Spec, inputs: &[Argument]) -> Vec<usize> {
        let mut order = Vec::from_iter(0..result.shape.len());
        let mut layouts = inputs.iter().filter_map(Argument::slot).map(|slot| &slot.layout);
        let is_full = |layout: &&Layout| layout.axes().all(|(len, stride)| len == 1 || stride != 0);
        let followed = match node.op {
            Op::Convolve(..) | Op::ConvolveGradient { of_weight: false, .. } => {
                if self.does(Rewrite::ChannelsLast) && !matches!(self.device, Device::Ascend(_)) {
                    order[1..].rotate_left(1);
                }
                None
            }
            Op::Pool { .. } | Op::Interpolate { .. } | Op::Concatenate(_) => layouts.find(is_full),
            Op::PoolGradient(_) => layouts.nth(1).filter(is_full),
            _ if node.op.is_elementwise() => layouts.filter(is_full).find(|layout| *layout.shape() == *result.shape),
            _ => None,
        };
        if let Some(layout) = followed {
            order.sort_by_key(|&axis| Reverse(layout.strides()[axis].unsigned_abs()));
        }
        order
    }
}
