//! Reductions: the checks, and the dispatch to a backend.

use std::str::FromStr;

use ruda_core::{
    Axes, Axis, DType, Device, Error, Kind, Layout, Named, Result, Scalar, Shape, ensure, error, nest_by_stride,
    resolve_axis, step_count,
};
use ruda_tensor::Tensor;

#[cfg(feature = "ascend")]
use crate::ascend::is_ascend;
use crate::{
    Apply, Function, detour,
    elementwise::{Kernel, is_integer, numeric_signature, real_part, unary_kernel, widened},
    job::{self, Job, Workspace},
};

/// What a [`Reduce`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Added pairwise. Integers give 64 bits.
    Sum,
    /// Integers give 64 bits.
    Prod,
    /// Integers give float64.
    Mean,
    /// The mean squared distance from the mean.
    Var,
    /// The square root of the variance.
    Std,
    /// NaN if any element is.
    Min,
    /// NaN if any element is.
    Max,
    /// The first position of the minimum, counted in row-major order over the reduced axes.
    ArgMin,
    /// The first position of the maximum, likewise.
    ArgMax,
    /// Whether some element is true.
    Any,
    /// Whether every element is true.
    All,
    /// How many elements are true.
    CountNonzero,
}

impl Reduction {
    pub(crate) const NAMES: [(Self, &str); 12] = [
        (Self::Sum, "sum"),
        (Self::Prod, "prod"),
        (Self::Mean, "mean"),
        (Self::Var, "var"),
        (Self::Std, "std"),
        (Self::Min, "min"),
        (Self::Max, "max"),
        (Self::ArgMin, "argmin"),
        (Self::ArgMax, "argmax"),
        (Self::Any, "any"),
        (Self::All, "all"),
        (Self::CountNonzero, "count_nonzero"),
    ];

    /// NumPy's name for it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// The result's dtype, given the operand's and the one that was asked for.
    pub(crate) fn dtype(self, operand: DType, asked: Option<DType>) -> Result<DType> {
        use Reduction::*;
        let natural = match (self, operand.kind()) {
            (Sum | Prod, Kind::Unsigned) => DType::U64,
            (Sum | Prod, Kind::Bool | Kind::Signed) | (ArgMin | ArgMax | CountNonzero, _) => DType::I64,
            (Mean | Var | Std, Kind::Bool | Kind::Unsigned | Kind::Signed) => DType::F64,
            (Var | Std, _) => real_part(operand),
            (Any | All, _) => DType::Bool,
            _ => operand,
        };
        let Some(asked) = asked.filter(|&asked| asked != natural) else { return Ok(natural) };
        let allowed = match self {
            Sum | Prod => natural.kind() != Kind::Complex || asked.kind() == Kind::Complex,
            Mean | Var | Std => asked.kind() >= natural.kind(),
            _ => asked.kind() >= natural.kind() || natural.kind() == Kind::Signed && asked.kind() == Kind::Unsigned,
        };
        ensure!(allowed, Type, "dtype cannot be {asked} for an array of {operand}");
        Ok(asked)
    }

    /// As in NumPy, an `out` that is wider than the result widens the sums.
    pub(crate) fn dtype_for_out(self, operand: DType, out: Option<&Tensor>) -> Option<DType> {
        let (natural, out) = (self.dtype(operand, None).ok()?, out?.dtype());
        (natural.promote(out) == out).then_some(out)
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || error!(Value, "{name:?} is not one of {:?}", Self::NAMES.map(|entry| entry.1));
        Self::NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0).ok_or_else(unknown)
    }
}

/// A reduction, with every option.
///
/// ```
/// # use ruda_tensor::Tensor;
/// use ruprim::{Reduce, Reduction};
///
/// let x = Tensor::from_slice(&[1.0, 3.0, 10.0, 20.0], &[2, 2])?;
/// assert_eq!(Reduce::new(Reduction::Mean, &x).run()?.item()?.to::<f64>(), 8.5);
/// assert_eq!(Reduce::new(Reduction::Var, &x).axes(&[-1]).ddof(1).run()?.to_vec::<f64>()?, [2.0, 50.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Reduce<'a> {
    reduction: Reduction,
    pub(crate) x: &'a Tensor,
    axes: Option<&'a [isize]>,
    keepdims: bool,
    dtype: Option<DType>,
    ddof: f64,
    unary: Option<Function>,
    out: Option<&'a Tensor>,
}

impl<'a> Reduce<'a> {
    /// Over every axis.
    #[inline]
    pub fn new(reduction: Reduction, x: &'a Tensor) -> Self {
        Self { reduction, x, axes: None, keepdims: false, dtype: None, ddof: 0.0, unary: None, out: None }
    }

    /// Over these axes alone.
    #[inline]
    pub fn axes(self, axes: &'a [isize]) -> Self {
        Self { axes: Some(axes), ..self }
    }

    ruda_core::setters! {
        /// Leaves the reduced axes in the result, with length one.
        keepdims(keepdims: bool);
        /// The result's dtype. Sums and products are at least as wide.
        dtype(dtype: Option<DType>);
        /// A variance divides by the count less this.
        ddof(ddof: f64);
        /// Writes the result here. It may overlap the operand.
        out(out: Option<&'a Tensor>);
    }

    /// Reduces a function of the elements, which is applied as they are read if it is a float's.
    #[doc(hidden)]
    pub fn of(self, unary: Option<Function>) -> Self {
        Self { unary, ..self }
    }

    #[doc(hidden)]
    pub fn result_dtype(&self) -> Result<DType> {
        self.reduction.dtype(self.signature()?[1], self.dtype)
    }

    /// What the function takes the elements as, and what it gives.
    fn signature(&self) -> Result<[DType; 2]> {
        self.unary.map_or(Ok([self.x.dtype(); 2]), |unary| numeric_signature(unary, &[self.x.into()]))
    }

    /// Queues the work on the current stream, and returns the result.
    pub fn run(&self) -> Result<Tensor> {
        if let Some(unary) = self.unary
            && (self.signature()?[0].kind() < Kind::Float || matches!(self.x.device(), Device::Ascend(_)))
        {
            return Reduce { x: &Apply::new(unary, &[self.x.into()]).run()?, unary: None, ..*self }.run();
        }
        if let Some(detour) = detour([self.x], self.out) {
            return detour.if_declined(self.reduction.name(), |site| {
                Reduce { x: site.of(self.x), out: site.out(), ..*self }.run()
            });
        }
        self.check().and_then(|job| job::run(&job, self.x, self.out)).named(self.reduction.name())
    }

    pub(crate) fn check(&self) -> Result<Checked> {
        use Reduction::*;
        let (x, reduction) = (self.x, self.reduction);
        let chosen = self.axes.map_or(Ok(u64::MAX), |axes| axis_set(axes, x.rank()))?;
        let is_reduced = |axis: usize| chosen >> axis & 1 == 1;
        let [input, operand] = self.signature()?;
        let dtype = reduction.dtype(operand, self.dtype.or_else(|| reduction.dtype_for_out(operand, self.out)))?;

        // The second stride counts the results along a kept axis, and the positions along a reduced one.
        let (mut loops, mut counts) = ([Axes::<2>::new(), Axes::new()], [1, 1]);
        for (axis, (len, stride)) in x.layout().axes().enumerate().rev() {
            let side = usize::from(is_reduced(axis));
            let counted = side == 0 || matches!(reduction, ArgMin | ArgMax);
            loops[side].insert(0, Axis { len, strides: [stride, if counted { counts[side] as isize } else { 0 }] });
            counts[side] *= len;
        }
        let count = counts[1];
        ensure!(
            count > 0 || !matches!(reduction, Min | Max | ArgMin | ArgMax),
            Value,
            "there is nothing to choose from in an empty axis"
        );
        let [kept, reduced] = loops.map(|loops| nest_by_stride(loops.into_iter(), 0));
        let (kept, reordering) = match in_own_order(&kept, count).filter(|_| x.device() == Device::Cpu) {
            Some(own) => (own, Some(kept)),
            None => (kept, None),
        };
        let lens = x.shape().iter().enumerate();
        let shape =
            lens.filter_map(|(axis, &len)| if is_reduced(axis) { self.keepdims.then_some(1) } else { Some(len) });

        let counts_bools = reduction == Sum && operand == DType::Bool && is_integer(dtype);
        let (fold, computed) = Fold::of(if counts_bools { CountNonzero } else { reduction }, operand, dtype);
        let computed = if self.unary.is_some() { computed.promote(input) } else { computed };
        let unary = self.unary.map_or(Ok(None), |unary| unary_kernel(unary, computed))?;
        let divisor = match reduction {
            Mean => Some(count as f64),
            Var | Std => Some(if self.ddof > count as f64 { 0.0 } else { count as f64 - self.ddof }),
            _ => None,
        };
        let pass = Pass { fold, stored: x.dtype(), computed, kept, reduced, divisor, root: reduction == Std, unary };
        let of_nothing = (count == 0).then_some(match reduction {
            Mean | Var | Std => Scalar::Float(f64::NAN),
            _ => Scalar::Bool(matches!(reduction, Prod | All)),
        });
        Ok(Checked { pass, shape: shape.collect(), dtype, of_nothing, reordering })
    }
}

/// The same loops with the results in the operand's order, if that merges some and the work repays a copy.
fn in_own_order(kept: &[Axis<2>], steps: usize) -> Option<Axes<2>> {
    if kept.len() < 2 || step_count(kept).saturating_mul(steps.max(8)) < 2048 {
        return None;
    }
    let own =
        |at: usize| Axis { len: kept[at].len, strides: [kept[at].strides[0], step_count(&kept[at + 1..]) as isize] };
    Some(nest_by_stride((0..kept.len()).map(own), 0)).filter(|own| own.len() < kept.len())
}

/// A bit for each of the axes.
pub(crate) fn axis_set(axes: &[isize], rank: usize) -> Result<u64> {
    axes.iter().try_fold(0, |set, &axis| {
        let bit = 1 << resolve_axis(axis, rank)?;
        ensure!(set & bit == 0, Value, "an axis is repeated in {axes:?}");
        Ok(set | bit)
    })
}

/// How a kernel combines elements. `ruprim/fold.cuh` has the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Prod,
    Min,
    Max,
    ArgMin,
    ArgMax,
    /// Of bools.
    Count,
    /// The sum of the squared distances from each result's own mean.
    Squares,
}

impl Fold {
    /// The fold, and what it casts the elements to.
    pub(crate) fn of(reduction: Reduction, operand: DType, result: DType) -> (Self, DType) {
        use Reduction::*;
        let ordered = if operand == DType::Bool { DType::U8 } else { widened(operand) };
        let arithmetic = if result.kind() < Kind::Float { DType::I64 } else { widened(result) };
        match reduction {
            Any => (Self::Max, DType::Bool),
            All => (Self::Min, DType::Bool),
            Sum | Prod if result == DType::Bool => Self::of(if reduction == Sum { Any } else { All }, operand, result),
            CountNonzero => (Self::Count, DType::Bool),
            Sum | Mean => (Self::Sum, arithmetic),
            Prod => (Self::Prod, arithmetic),
            Var | Std if operand.kind() == Kind::Complex => (Self::Squares, arithmetic.promote(DType::C64)),
            Var | Std => (Self::Squares, arithmetic),
            Min => (Self::Min, ordered),
            Max => (Self::Max, ordered),
            ArgMin => (Self::ArgMin, ordered),
            ArgMax => (Self::ArgMax, ordered),
        }
    }
}

/// One trip through the operand, as the backends see it. Neither nest is empty, and in both the strides shrink inwards.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub(crate) fold: Fold,
    pub(crate) stored: DType,
    pub(crate) computed: DType,
    /// The strides are the operand's and the result's.
    pub(crate) kept: Axes<2>,
    /// The strides are the operand's, and those of the position that an `ArgMin` or `ArgMax` gives.
    pub(crate) reduced: Axes<2>,
    /// What a float result is divided by, before its square root is taken if `root`.
    pub(crate) divisor: Option<f64>,
    pub(crate) root: bool,
    /// What is applied to each element first.
    pub(crate) unary: Option<Kernel>,
}

/// Orders a pass's loops by how far apart their elements are. One that goes nowhere is the farthest.
pub(crate) fn distance(axis: Axis<2>) -> usize {
    if axis.len == 1 { usize::MAX } else { axis.strides[0].unsigned_abs().wrapping_sub(1) }
}

#[derive(Debug)]
pub(crate) struct Checked {
    pass: Pass,
    shape: Shape,
    dtype: DType,
    /// The result, if the reduced axes are empty.
    of_nothing: Option<Scalar>,
    /// The loops that put the results in their places, if the pass leaves them in the operand's order.
    reordering: Option<Axes<2>>,
}

impl Job for Checked {
    fn result(&self) -> (&[usize], DType) {
        (&self.shape, self.dtype)
    }

    fn workspace_bytes(&self, x: &Tensor) -> Result<usize> {
        if self.of_nothing.is_some() {
            return Ok(0);
        }
        #[cfg(feature = "ascend")]
        if is_ascend(x) {
            return crate::ascend::reduce::workspace_bytes(&self.pass, x, self.dtype);
        }
        let unordered =
            self.reordering.as_ref().map_or(0, |loops| Workspace::bytes_for(step_count(loops), self.dtype.size()));
        Ok(unordered + dispatch!(x.device(), reduce::workspace_bytes(&self.pass))?)
    }

    fn launch(&self, x: &Tensor, out: &Tensor, mut workspace: Workspace) -> Result<()> {
        if let Some(value) = self.of_nothing {
            return crate::arrange::fill(out, value);
        }
        #[cfg(feature = "ascend")]
        if is_ascend(x) {
            return crate::ascend::reduce::run(&self.pass, x, out, workspace.rest());
        }
        let Some(loops) = &self.reordering else {
            return dispatch!(x.device(), reduce::run(&self.pass, x, out, workspace));
        };
        let places = Layout::new(
            loops.iter().map(|axis| axis.len).collect(),
            loops.iter().map(|axis| axis.strides[1]).collect(),
        )?;
        let results = workspace.take(places.shape(), self.dtype)?;
        dispatch!(x.device(), reduce::run(&self.pass, x, &results, workspace))?;
        // SAFETY: the loops visit each element of the contiguous `out` once.
        unsafe { out.reinterpret(self.dtype, places, 0) }.assign(&results)
    }
}
