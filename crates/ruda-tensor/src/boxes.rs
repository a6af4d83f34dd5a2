//! Cutting a permutation into boxes of several axes, which are long runs in the source and in the target alike.

use ruda_core::{Axes, Axis, step_count};

use crate::MAX_INPUTS;

/// Loops over a target and a source, and how much of each a box has.
pub(crate) struct Boxes {
    /// In the target's order, outermost first.
    pub(crate) axes: Axes<2>,
    pub(crate) sides: Vec<usize>,
}

impl Boxes {
    /// Of up to `volume` elements, if the source is a true permutation and the target's rows are dense.
    pub(crate) fn new(axes: &[Axis<{ 1 + MAX_INPUTS }>], volume: usize) -> Option<Self> {
        let axes: Axes<2> =
            axes.iter().map(|axis| Axis { len: axis.len, strides: [axis.strides[0], axis.strides[1]] }).collect();
        let mut boxes = Self { sides: vec![1; axes.len()], axes };
        let orders = [0, 1].map(|operand| boxes.order(operand));
        let is_dense = boxes.axes[boxes.axes.len() - 1].strides[0] == 1;
        if orders[0] == orders[1] || !is_dense || boxes.axes.iter().any(|axis| axis.strides[1] == 0) {
            return None;
        }
        // Whichever side has the shorter run grows.
        let run_of = |boxes: &Self, order: &Vec<usize>| {
            let cut = order.iter().position(|&axis| boxes.sides[axis] < boxes.axes[axis].len)?;
            Some((order[..=cut].iter().map(|&axis| boxes.sides[axis]).product::<usize>(), order[cut]))
        };
        while let Some((_, axis)) = orders.iter().filter_map(|order| run_of(&boxes, order)).min_by_key(|run| run.0) {
            let (side, len) = (boxes.sides[axis], boxes.axes[axis].len);
            boxes.sides[axis] = (2 * side).min(len).min(volume / (boxes.volume() / side));
            if boxes.sides[axis] == side {
                break;
            }
        }
        for (side, axis) in boxes.sides.iter_mut().zip(&boxes.axes) {
            *side = axis.len.div_ceil(axis.len.div_ceil(*side));
        }
        Some(boxes)
    }

    pub(crate) fn volume(&self) -> usize {
        self.sides.iter().product()
    }

    /// The axes from the shortest stride of the target (0) or the source (1) to the longest.
    fn order(&self, operand: usize) -> Vec<usize> {
        let mut order = Vec::from_iter((0..self.axes.len()).rev());
        order.sort_by_key(|&axis| self.axes[axis].strides[operand].unsigned_abs());
        order
    }

    /// A box's loops in the order of one side, with that side's strides and those of the staged copy.
    pub(crate) fn loops(&self, operand: usize) -> Axes<2> {
        let (mut staged, mut next, mut loops) = (vec![0; self.axes.len()], 1, Axes::new());
        for axis in self.order(1) {
            (staged[axis], next) = (next, next * self.sides[axis] as isize);
        }
        for axis in self.order(operand).into_iter().rev() {
            Axis { len: self.sides[axis], strides: [self.axes[axis].strides[operand], staged[axis]] }
                .nest_in(&mut loops);
        }
        loops.extend((step_count(&loops) == 1).then_some(Axis { len: 1, strides: [1; 2] }));
        loops
    }
}
