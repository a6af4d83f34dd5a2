//! Scans: the checks, and the dispatch to a backend.

use std::str::FromStr;

use ruda_core::{Axes, Axis, DType, Device, Error, Layout, Named, Result, Shape, error, nest_by_stride, resolve_axis};
use ruda_tensor::Tensor;

use crate::{
    Reduction, detour,
    job::{self, Job, Workspace},
    reduce::Fold,
    segment,
};

/// What a [`Scan`] keeps running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulation {
    /// Integers give 64 bits.
    Sum,
    /// Integers give 64 bits.
    Prod,
    /// NaN from the first NaN on.
    Min,
    /// NaN from the first NaN on.
    Max,
}

impl Accumulation {
    pub(crate) const ALL: [Self; 4] = [Self::Sum, Self::Prod, Self::Min, Self::Max];

    /// The name of its scan.
    pub fn name(self) -> &'static str {
        ["cumsum", "cumprod", "cummin", "cummax"][self as usize]
    }

    fn reduction(self) -> Reduction {
        [Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max][self as usize]
    }
}

impl FromStr for Accumulation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|accumulation| accumulation.reduction().name() == name);
        found.ok_or_else(|| error!(Value, "{name:?} is not \"sum\", \"prod\", \"min\" or \"max\""))
    }
}

/// A running total, with every option.
///
/// ```
/// # use ruda_tensor::Tensor;
/// use ruprim::{Accumulation, Scan};
///
/// let lengths = Tensor::from_slice(&[3, 1, 4], &[3])?;
/// assert_eq!(Scan::new(Accumulation::Sum, &lengths).exclusive(true).run()?.to_vec::<i64>()?, [0, 3, 4]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Scan<'a> {
    accumulation: Accumulation,
    pub(crate) x: &'a Tensor,
    axis: Option<isize>,
    exclusive: bool,
    reverse: bool,
    dtype: Option<DType>,
    offsets: Option<&'a Tensor>,
    out: Option<&'a Tensor>,
}

impl<'a> Scan<'a> {
    /// Over the elements in row-major order, which gives a result of one axis.
    #[inline]
    pub fn new(accumulation: Accumulation, x: &'a Tensor) -> Self {
        Self { accumulation, x, axis: None, exclusive: false, reverse: false, dtype: None, offsets: None, out: None }
    }

    /// Along the first axis, starting afresh at each of `offsets`, which rise from 0 to that axis's length.
    pub fn segments(accumulation: Accumulation, x: &'a Tensor, offsets: &'a Tensor) -> Self {
        Self { axis: Some(0), offsets: Some(offsets), ..Self::new(accumulation, x) }
    }

    ruda_core::setters! {
        /// Along this axis alone.
        axis(axis: Option<isize>);
        /// Leaves each element out of its own total, so that the first is the operation's identity.
        exclusive(exclusive: bool);
        /// Runs from the end.
        reverse(reverse: bool);
        /// The result's dtype. Sums and products are at least as wide.
        dtype(dtype: Option<DType>);
        /// Writes the result here. It may overlap the operand.
        out(out: Option<&'a Tensor>);
    }

    /// Queues the work on the current stream, and returns the result.
    pub fn run(&self) -> Result<Tensor> {
        let name = if self.offsets.is_some() { "segment_scan" } else { self.accumulation.name() };
        if let Some(detour) = detour([self.x].into_iter().chain(self.offsets), self.out) {
            return detour.always(name, |site| {
                Scan { x: site.of(self.x), offsets: site.of_some(self.offsets), out: site.out(), ..*self }.run()
            });
        }
        self.check().and_then(|job| job::run(&job, self.x, self.out)).named(name)
    }

    pub(crate) fn check(&self) -> Result<Checked> {
        let (x, reduction) = (self.x, self.accumulation.reduction());
        let dtype = reduction.dtype(x.dtype(), self.dtype.or_else(|| reduction.dtype_for_out(x.dtype(), self.out)))?;
        let (mut shape, mut operand) = (Shape::from_slice(x.shape()), Some(x.layout().clone()));
        if self.axis.is_none() || (x.rank() == 0 && self.offsets.is_none()) {
            shape = Shape::from_slice(&[x.size()]);
            operand = x.layout().reshape(&shape)?;
        }
        let axis = resolve_axis(self.axis.unwrap_or(0), shape.len())?;
        let offsets = self.offsets.map(|offsets| segment::checked_offsets(x, offsets, axis)).transpose()?;
        let operand = operand.filter(|layout| !is_best_copied(layout, x.device()));
        let (result, is_copied) = (Layout::contiguous(&shape)?, operand.is_none());
        let operand = operand.unwrap_or_else(|| result.clone());
        let at = |axis: usize| Axis { len: shape[axis], strides: [operand.strides()[axis], result.strides()[axis]] };
        let lanes = nest_by_stride((0..shape.len()).filter(|&other| other != axis).map(at), 1);
        let (fold, computed) = Fold::of(reduction, x.dtype(), dtype);
        let (exclusive, reverse) = (self.exclusive, self.reverse);
        let problem = Problem { fold, computed, lanes, steps: at(axis), exclusive, reverse, offsets };
        Ok(Checked { problem, shape, dtype, is_copied })
    }
}

/// Whether the CPU would read it in such short runs that a copy pays. A matrix is turned a tile at a time instead.
fn is_best_copied(layout: &Layout, device: Device) -> bool {
    device == Device::Cpu && layout.size() >= 1 << 12 && layout.shape().len() > 2 && layout.is_scrambled()
}

/// A scan as the backends see it. The strides are the operand's and the result's.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) fold: Fold,
    pub(crate) computed: DType,
    /// At least one loop. The result's strides shrink inwards.
    pub(crate) lanes: Axes<2>,
    pub(crate) steps: Axis<2>,
    pub(crate) exclusive: bool,
    pub(crate) reverse: bool,
    /// As [`segment::checked_offsets`] gives them.
    pub(crate) offsets: Option<Tensor>,
}

#[derive(Debug)]
pub(crate) struct Checked {
    pub(crate) problem: Problem,
    shape: Shape,
    dtype: DType,
    /// The operand is made contiguous first.
    is_copied: bool,
}

impl Job for Checked {
    fn result(&self) -> (&[usize], DType) {
        (&self.shape, self.dtype)
    }

    fn workspace_bytes(&self, x: &Tensor) -> Result<usize> {
        let copy = if self.is_copied { Workspace::bytes_for(x.size(), x.dtype().size()) } else { 0 };
        Ok(copy + dispatch!(x.device(), scan::workspace_bytes(&self.problem))?)
    }

    fn launch(&self, x: &Tensor, out: &Tensor, mut workspace: Workspace) -> Result<()> {
        let copy = self.is_copied.then(|| workspace.take(x.shape(), x.dtype())).transpose()?;
        copy.iter().try_for_each(|copy| copy.assign(x))?;
        dispatch!(x.device(), scan::run(&self.problem, copy.as_ref().unwrap_or(x), out, &workspace))
    }
}
