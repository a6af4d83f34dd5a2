//! Sorting, selecting and searching: the checks, and the dispatch to a backend.

use std::str::FromStr;

use ruda_core::{DType, Dims, Error, Kind, Layout, Named, Result, Shape, ensure, error, resolve_axis};
use ruda_tensor::{Tensor, common_device};

use crate::{
    OutOfRange, detour,
    job::{self, Job, Workspace},
    lookup::Lookup,
    take, take_along_axis,
};

/// Where elements go. Equal ones keep their order, and so do zeros of either sign, and NaNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    /// NaN last.
    Ascending,
    /// NaN last.
    Descending,
    /// NaN first.
    Largest,
}

/// Contiguous rows, each put in order by itself. Neither count is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub(crate) rows: usize,
    pub(crate) len: usize,
    pub(crate) dtype: DType,
    pub(crate) order: Order,
    /// The result is positions, not elements. It is so for every complex dtype.
    pub(crate) positions: bool,
}

/// A stable sort that puts NaN last, with every option.
///
/// ```
/// # use ruda_tensor::Tensor;
/// use ruprim::Sort;
///
/// let x = Tensor::from_slice(&[30, 10, 20], &[3])?;
/// assert_eq!(Sort::values(&x).run()?.to_vec::<i32>()?, [10, 20, 30]);
/// assert_eq!(Sort::indices(&x).descending(true).run()?.to_vec::<i64>()?, [0, 2, 1]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sort<'a> {
    pub(crate) x: &'a Tensor,
    axis: Option<isize>,
    order: Order,
    positions: bool,
    out: Option<&'a Tensor>,
}

impl<'a> Sort<'a> {
    /// The elements in order along the last axis: `sort`.
    pub fn values(x: &'a Tensor) -> Self {
        Self { x, axis: Some(-1), order: Order::Ascending, positions: false, out: None }
    }

    /// Where those elements came from, as int64: `argsort`.
    pub fn indices(x: &'a Tensor) -> Self {
        Self { positions: true, ..Self::values(x) }
    }

    ruda_core::setters! {
        /// Along this axis; with `None`, over all the elements in row-major order.
        axis(axis: Option<isize>);
        /// Writes the result here. It may overlap the operand.
        out(out: Option<&'a Tensor>);
    }

    /// From the largest down. NaN is still last.
    pub fn descending(self, descending: bool) -> Self {
        Self { order: if descending { Order::Descending } else { Order::Ascending }, ..self }
    }

    /// Queues the work on the current stream, and returns the result.
    pub fn run(&self) -> Result<Tensor> {
        let name = if self.positions { "argsort" } else { "sort" };
        if let Some(detour) = detour([self.x], self.out) {
            return detour.always(name, |site| Sort { x: site.of(self.x), out: site.out(), ..*self }.run());
        }
        self.check().and_then(|job| job::run(&job, self.x, self.out)).named(name)
    }

    pub(crate) fn check(&self) -> Result<Checked> {
        let x = self.x;
        let axis = self.axis.map(|axis| resolve_axis(axis, x.rank())).transpose()?;
        let shape = if axis.is_some() { Shape::from_slice(x.shape()) } else { Shape::from_slice(&[x.size()]) };
        let len = shape[axis.unwrap_or(0)];
        let positions = self.positions || x.dtype().kind() == Kind::Complex;
        let problem = Problem { rows: x.size() / len.max(1), len, dtype: x.dtype(), order: self.order, positions };
        let has_rows = |layout: &Layout| {
            axis.map_or_else(|| layout.clone(), |axis| layout.moved(axis, x.rank() - 1)).is_contiguous()
        };
        let gathers = positions && !self.positions;
        let (copies_in, copies_out) = (!has_rows(x.layout()), gathers || !has_rows(&Layout::contiguous(&shape)?));
        Ok(Checked { problem, shape, axis, copies_in, copies_out, gathers })
    }
}

#[derive(Debug)]
pub(crate) struct Checked {
    pub(crate) problem: Problem,
    shape: Shape,
    axis: Option<usize>,
    /// Whether the operand, and the backend's result, pass through the workspace as contiguous rows.
    copies_in: bool,
    copies_out: bool,
    /// The elements are fetched by the backend's positions.
    gathers: bool,
}

impl Problem {
    fn result_dtype(&self) -> DType {
        if self.positions { DType::I64 } else { self.dtype }
    }
}

impl Job for Checked {
    fn result(&self) -> (&[usize], DType) {
        (&self.shape, if self.gathers { self.problem.dtype } else { self.problem.result_dtype() })
    }

    fn workspace_bytes(&self, x: &Tensor) -> Result<usize> {
        let problem = &self.problem;
        let copy = |needed, dtype: DType| {
            if needed { Workspace::bytes_for(problem.rows * problem.len, dtype.size()) } else { 0 }
        };
        let own = dispatch!(x.device(), sort::workspace_bytes(problem))?;
        Ok(copy(self.copies_in, problem.dtype) + copy(self.copies_out, problem.result_dtype()) + own)
    }

    fn launch(&self, x: &Tensor, out: &Tensor, mut workspace: Workspace) -> Result<()> {
        let axis_last =
            |tensor: &Tensor| self.axis.map_or_else(|| tensor.clone(), |axis| tensor.moved(axis, tensor.rank() - 1));
        let (mut rows, out) = (axis_last(x), axis_last(out));
        if self.copies_in {
            let copy = workspace.take(rows.shape(), rows.dtype())?;
            copy.assign(&rows)?;
            rows = copy;
        }
        let sorted =
            if self.copies_out { workspace.take(out.shape(), self.problem.result_dtype())? } else { out.clone() };
        dispatch!(x.device(), sort::sort(&self.problem, &rows, &sorted, &workspace))?;
        if !self.gathers {
            return out.assign(&sorted);
        }
        let rows = if self.axis.is_some() { rows } else { rows.reshape(&[-1])? };
        Lookup::along(&rows, out.rank() - 1, &sorted)?.gather(&out)
    }
}

/// The `k` largest or smallest elements along an axis, in order, and their positions.
///
/// Of equal elements the first wins. NaN counts as larger than any number, as in torch.
pub fn topk(x: &Tensor, k: usize, axis: isize, largest: bool) -> Result<(Tensor, Tensor)> {
    if let Some(detour) = detour([x], None) {
        return detour.always("topk", |site| topk(site.of(x), k, axis, largest));
    }
    let select = || {
        let along = resolve_axis(axis, x.rank())?;
        let (len, last) = (x.shape()[along], x.rank() - 1);
        ensure!(k <= len, Value, "k is {k}, and axis {axis} has only {len} elements");
        let (rows, order) = (x.moved(along, last), if largest { Order::Largest } else { Order::Ascending });
        let problem = Problem { rows: x.size() / len.max(1), len, dtype: x.dtype(), order, positions: true };
        let positions = if k == 0 || x.size() == 0 {
            Tensor::empty(rows.narrow(last, 0..k).shape(), DType::I64, x.device())?
        } else if dispatch!(x.device(), top::selects(&problem, k))? {
            dispatch!(x.device(), top::select(&problem, &rows.contiguous()?, k))?
        } else {
            Sort { order, ..Sort::indices(&rows) }.run()?.narrow(last, 0..k).copy()?
        };
        let positions = positions.moved(last, along).contiguous()?;
        Ok((take_along_axis(x, &positions, Some(axis))?, positions))
    };
    select().named("topk")
}

/// Which end of a run of equal elements [`searchsorted`] finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// The first of them.
    #[default]
    Left,
    /// Just past the last.
    Right,
}

impl FromStr for Side {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "left" => Ok(Self::Left),
            "right" => Ok(Self::Right),
            _ => Err(error!(Value, "side must be \"left\" or \"right\", not {name:?}")),
        }
    }
}

/// Where each of `values` would go in `sorted`, which has one axis and is in ascending order, or is put so by `sorter`.
pub fn searchsorted(sorted: &Tensor, values: &Tensor, side: Side, sorter: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([sorted, values].into_iter().chain(sorter), None) {
        return detour
            .always("searchsorted", |site| searchsorted(site.of(sorted), site.of(values), side, site.of_some(sorter)));
    }
    let search = || {
        let device = common_device([("a", Some(sorted)), ("v", Some(values)), ("sorter", sorter)])?;
        ensure!(sorted.rank() == 1, Value, "a must have one axis, and its shape is {}", Dims(sorted.shape()));
        let shapes = [sorter.unwrap_or(sorted), sorted].map(|array| Dims(array.shape()));
        ensure!(shapes[0].0 == shapes[1].0, Value, "sorter is {} and a is {}", shapes[0], shapes[1]);
        let sorted = sorter.map_or(Ok(sorted.clone()), |sorter| take(sorted, sorter, None, OutOfRange::Raise, None))?;
        let dtype = sorted.dtype().promote(values.dtype());
        let (sorted, values) = (sorted.astype(dtype)?, values.astype(dtype)?.contiguous()?);
        let out = Tensor::empty(values.shape(), DType::I64, device)?;
        if out.size() > 0 {
            dispatch!(device, search::search(&sorted, &values, side, &out))?;
        }
        Ok(out)
    };
    search().named("searchsorted")
}
