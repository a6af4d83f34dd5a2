//! What the `ruprim` package calls.

mod arrange;
mod elementwise;
mod fold;
mod order;
mod plan;
mod select;

pub(crate) use arrange::{concatenate, flip, pad, repeat, roll, stack, tile, triangle};
pub(crate) use elementwise::{add_elementwise, apply};
pub(crate) use fold::{reduce, scan, segment_reduce};
pub(crate) use order::{bincount, histogram, searchsorted, sort, topk, unique};
pub(crate) use plan::PyPlan;
pub(crate) use select::{compress, nonzero, put_along_axis, scatter_add, take, take_along_axis};

use crate::{Array, Object, failure::Outcome, scalar};

fn optional_axis(axis: Option<Object>) -> Outcome<Option<isize>> {
    axis.map(|axis| scalar::integer("axis", axis)).transpose()
}
