//! On Ascend, values stay in the cube's layouts from layer to layer.
//!
//! Images are in NC1HWC0. A matrix in FRACTAL_NZ is such an image too, 16 pixels wide, and a product with a weight is
//! its 1x1 convolution. Each layer works on a blocked twin of its operand, and its result is spelled as that of
//! unblocking another twin. Where the next layer takes the twin, nothing reads the plain value, so it is never made.

use std::collections::HashMap;

use ruda_core::{DType, Kind, Result, Shape};
use ruprim::Function::*;

use crate::{Graph, Op, Value, graph::Node, op::Windows};

const BLOCK: usize = 16;
/// TE's limit on an image's height.
const MOST_ROWS: usize = 4096 * BLOCK;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Images,
    Rows,
}

#[derive(Default)]
pub(super) struct Twins(HashMap<(Value, Form), Value>);

/// With zeros up to whole blocks along an axis.
fn padded(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let (len, zero) = (graph.shape(x)[axis], graph.scalar(0, graph.dtype(x))?);
    graph.pad(x, axis, [0, len.next_multiple_of(BLOCK) - len], zero)
}

/// `[features, channels, height, width]` in FRACTAL_Z.
fn fractal(graph: &mut Graph, weight: Value) -> Result<Value> {
    let whole = (0..2).try_fold(weight, |weight, axis| padded(graph, weight, axis))?;
    let lens = graph.shape(whole);
    let (outer, inner, taps) = (lens[0] / BLOCK, lens[1] / BLOCK, lens[2] * lens[3]);
    let split = graph.reshape(whole, &[lens[0], inner, BLOCK, taps])?;
    let turned = graph.transpose(split, &[1, 3, 0, 2])?;
    let shaped = graph.reshape(turned, &[inner * taps, outer, BLOCK, BLOCK])?;
    graph.add_one(Op::Contiguous, &[shaped])
}

impl Twins {
    /// A vector of rows keeps its one row, and so broadcasts.
    fn blocked(&mut self, graph: &mut Graph, x: Value, form: Form, broadcasts: bool) -> Result<Value> {
        if let Some(&twin) = self.0.get(&(x, form)).filter(|_| !broadcasts) {
            return Ok(twin);
        }
        let (shape, size) = (graph.shape(x), graph.spec(x).size());
        let turned = if form == Form::Images {
            let images = graph.reshape(x, &[&[1; 4][shape.len()..], &shape].concat())?;
            let whole = padded(graph, images, 1)?;
            let lens = graph.shape(whole);
            let split = graph.reshape(whole, &[lens[0], lens[1] / BLOCK, BLOCK, lens[2], lens[3]])?;
            graph.transpose(split, &[0, 1, 3, 4, 2])?
        } else {
            let matrix = graph.reshape(x, &[size / shape[shape.len() - 1], shape[shape.len() - 1]])?;
            let whole = (usize::from(broadcasts)..2).try_fold(matrix, |matrix, axis| padded(graph, matrix, axis))?;
            let (lens, width) = (graph.shape(whole), if broadcasts { 1 } else { BLOCK });
            let split = graph.reshape(whole, &[1, lens[0] / width, width, lens[1] / BLOCK, BLOCK])?;
            graph.transpose(split, &[0, 3, 1, 2, 4])?
        };
        graph.add_one(Op::Contiguous, &[turned])
    }

    fn unblocked(&mut self, graph: &mut Graph, twin: Value, form: Form, shape: &[usize]) -> Result<Option<Value>> {
        let lens = graph.shape(twin);
        let plain = if form == Form::Images {
            let turned = graph.transpose(twin, &[0, 1, 4, 2, 3])?;
            let whole = graph.reshape(turned, &[lens[0], lens[1] * BLOCK, lens[2], lens[3]])?;
            graph.narrow(whole, 1, 0, shape[1])?
        } else {
            let (turned, (&columns, rows)) =
                (graph.transpose(twin, &[0, 2, 3, 1, 4])?, shape.split_last().expect("it is a matrix"));
            let whole = graph.reshape(turned, &[lens[2] * BLOCK, lens[1] * BLOCK])?;
            let own_rows = graph.narrow(whole, 0, 0, rows.iter().product())?;
            let own = graph.narrow(own_rows, 1, 0, columns)?;
            graph.reshape(own, shape)?
        };
        self.0.insert((plain, form), twin);
        Ok(Some(plain))
    }

    pub(super) fn rewrite(&mut self, graph: &mut Graph, node: &Node) -> Result<Option<Value>> {
        let (shape, dtype) = (&node.outputs[0].shape, node.outputs[0].dtype);
        let are_halves = |graph: &Graph, operands: [Value; 2]| {
            operands.iter().all(|&x| graph.dtype(x) == DType::F16 && graph.spec(x).size() > 0)
        };
        let (form, windows, activation, [x, weight, bias]) = match (&node.op, &node.inputs[..]) {
            (Op::Convolve(windows, activation), &[x, weight, bias, _])
                if windows.groups == 1 && are_halves(graph, [x, weight]) =>
            {
                if !windows.convolution().suits_cube(&graph.spec(x).stand_in()?, &graph.spec(weight).stand_in()?) {
                    return Ok(None);
                }
                (Form::Images, windows.clone(), *activation, [x, weight, bias])
            }
            (&Op::Product(activation), &[x, matrix, bias, _])
                if graph.rank(matrix) == 2 && are_halves(graph, [x, matrix]) =>
            {
                let (lens, turned) = (graph.shape(matrix), graph.swap_last(matrix)?);
                if node.outputs[0].size() / lens[1] > MOST_ROWS {
                    return Ok(None);
                }
                let windows = Windows {
                    stride: vec![1; 2],
                    padding: vec![0; 2],
                    dilation: vec![1; 2],
                    groups: 1,
                    output_padding: None,
                };
                (Form::Rows, windows, activation, [x, graph.reshape(turned, &[lens[1], lens[0], 1, 1])?, bias])
            }
            (Op::Pool { .. }, &[x]) if self.0.contains_key(&(x, Form::Images)) => return self.pool(graph, node, x),
            _ if dtype.kind() == Kind::Float => return self.elementwise(graph, node),
            _ => return Ok(None),
        };
        let (taps, x) = ([2, 3].map(|axis| graph.shape(weight)[axis]), self.blocked(graph, x, form, false)?);
        let (weight, bias) = (fractal(graph, weight)?, bias.present().map_or(Ok(bias), |bias| padded(graph, bias, 0))?);
        let mut blocked = graph.shape(x).to_vec();
        blocked[1] = graph.shape(weight)[1];
        if form == Form::Images {
            blocked[2..4].copy_from_slice(&shape[2..]);
        }
        let twin = graph.add_one(Op::Cube { windows, taps, activation, shape: blocked }, &[x, weight, bias])?;
        self.unblocked(graph, twin, form, shape)
    }

    /// Each block of channels is a channels-last image of its own.
    fn pool(&mut self, graph: &mut Graph, node: &Node, x: Value) -> Result<Option<Value>> {
        let (twin, shape) = (self.0[&(x, Form::Images)], &node.outputs[0].shape);
        let lens = graph.shape(twin);
        let images = graph.reshape(twin, &[lens[0] * lens[1], lens[2], lens[3], BLOCK])?;
        let images = graph.transpose(images, &[0, 3, 1, 2])?;
        let pooled = graph.add_one(node.op.clone(), &[images])?;
        let pooled = graph.transpose(pooled, &[0, 2, 3, 1])?;
        let twin = graph.reshape(pooled, &[lens[0], lens[1], shape[2], shape[3], BLOCK])?;
        self.unblocked(graph, twin, Form::Images, shape)
    }

    /// These keep the padding finite, and the next weight's zeros then drop it.
    fn elementwise(&mut self, graph: &mut Graph, node: &Node) -> Result<Option<Value>> {
        let is_tame = matches!(
            node.op,
            Op::Activate(_)
                | Op::Cast(_)
                | Op::Apply(
                    Add | Subtract
                        | Multiply
                        | MultiplyAdd
                        | Maximum
                        | Minimum
                        | Clip
                        | Abs
                        | Negative
                        | Sigmoid
                        | Tanh,
                    _
                )
        );
        let shape: &Shape = &node.outputs[0].shape;
        let has_twin =
            |form: &Form| node.inputs.iter().any(|&x| self.0.contains_key(&(x, *form)) && graph.shape(x) == *shape);
        let Some(form) = [Form::Images, Form::Rows].into_iter().find(has_twin).filter(|_| is_tame) else {
            return Ok(None);
        };
        let mut operands = Vec::new();
        for &x in &node.inputs {
            let (own, from_end) = (graph.spec(x).clone(), if form == Form::Images { 3 } else { 1 });
            let has_features = own.shape.iter().rev().nth(from_end - 1) == Some(&shape[shape.len() - from_end]);
            operands.push(match own.size() {
                _ if own.shape == *shape => self.blocked(graph, x, form, false)?,
                1 => graph.reshape(x, &[])?,
                size if has_features && (form == Form::Images || size == shape[shape.len() - 1]) => {
                    self.blocked(graph, x, form, true)?
                }
                _ => return Ok(None),
            });
        }
        let twin = graph.add_one(node.op.clone(), &operands)?;
        self.unblocked(graph, twin, form, shape)
    }
}
