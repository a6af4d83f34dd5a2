//! Bernoulli draws, integers, permutations and categories. All are the same on every device.

use ruda_core::{DType, Dims, Index, Kind, Named, Result, ensure, error, resolve_axis};
use ruda_tensor::{Operand, Tensor};
use ruprim::{
    Accumulation, OutOfRange, Reduce, Reduction, Scan, Side, Sort, add, divide, equal, greater_equal, less, less_equal,
    logical_and, multiply, remainder, subtract,
};

use crate::{
    Generator, Output,
    generator::as_array,
    law::{Law, WORDS, threshold},
    rules::{PROBABILITY, RANGE, WEIGHTS, require_all, require_of},
};

const ANY_INTEGER: Law = Law::Integers { low: 0, span: 0 };

/// The least and the greatest value of a dtype of integers, or of bool.
fn limits(dtype: DType) -> [i128; 2] {
    let count = 1 << (8 * dtype.size());
    match dtype.kind() {
        Kind::Bool => [0, 1],
        Kind::Signed => [-count / 2, count / 2 - 1],
        _ => [0, count - 1],
    }
}

fn integer_dtype(output: Output) -> Result<DType> {
    output.dtype_or(DType::I64, "an integer", |dtype| dtype.kind() < Kind::Float)
}

impl Generator {
    /// One with probability `p`, to the nearest 2^-32, and otherwise zero; bool by default.
    pub fn bernoulli<'a>(&self, p: impl Into<Operand<'a>>, output: Output) -> Result<Tensor> {
        let dtype = output.dtype_or(DType::Bool, "real", |dtype| dtype.kind() != Kind::Complex);
        self.draw("bernoulli", [p.into()], dtype, output, |[p], target| {
            if let Some(p) = p.scalar().map(|p| p.to::<f64>()) {
                require_of(&[p], (0.0..=1.0).contains(&p), PROBABILITY)?;
                return self.fill(Law::Bernoulli { threshold: threshold(p) }, None, target);
            }
            let p = as_array(p, DType::F64, target)?;
            require_all(&logical_and(&greater_equal(&p, 0)?, &less_equal(&p, 1)?)?, PROBABILITY)?;
            let thresholds = subtract(&multiply(&p, WORDS)?, 0.5)?;
            target.assign(&less(&self.drawn(Law::Bits, None, DType::U32, target)?, &thresholds)?)
        })
    }

    /// Unbiased integers from `low` up to `high`, which is among them if `endpoint`; int64 by default.
    pub fn integers<'a>(
        &self,
        low: impl Into<Operand<'a>>,
        high: impl Into<Operand<'a>>,
        endpoint: bool,
        output: Output,
    ) -> Result<Tensor> {
        self.draw("integers", [low.into(), high.into()], integer_dtype(output), output, |bounds, target| {
            ensure!(
                bounds.iter().all(|bound| bound.dtype().kind() < Kind::Float),
                Type,
                "low and high must be integers"
            );
            let (dtype, left_out) = (target.dtype(), u8::from(!endpoint));
            if let [Some(low), Some(high)] = bounds.map(|bound| bound.scalar()?.truncated()) {
                let ([least, most], last) = (limits(dtype), high - i128::from(left_out));
                require_of(&[low, high], least <= low && low <= last && last <= most, RANGE)?;
                return self.fill(Law::Integers { low: low as u64, span: (last - low + 1) as u64 }, None, target);
            }
            let widened =
                |x: Operand| as_array(x, if x.dtype() == DType::U64 { DType::U64 } else { DType::I64 }, target);
            let (low, high) = (widened(bounds[0])?, widened(bounds[1])?);
            let (last, fits) = (subtract(&high, left_out)?, |x: &Tensor| equal(&x.astype(dtype)?, x));
            let is_ordered = if endpoint { less_equal(&low, &high) } else { less(&low, &high) }?;
            require_all(&logical_and(&is_ordered, &logical_and(&fits(&low)?, &fits(&last)?)?)?, RANGE)?;
            let low = low.astype(DType::U64)?;
            let spans = add(&subtract(&last.astype(DType::U64)?, &low)?, 1)?.broadcast_to(target.shape())?;
            target.assign(&add(&self.drawn(ANY_INTEGER, Some(&spans), DType::U64, target)?, &low)?)
        })
    }

    /// The numbers below `n` in a random order; int64 by default.
    pub fn permutation(&self, n: usize, output: Output) -> Result<Tensor> {
        let dtype = output.dtype_or(DType::I64, "an integer that holds n - 1", |dtype| {
            dtype.kind() < Kind::Float && n as i128 - 1 <= limits(dtype)[1]
        });
        self.draw("permutation", [], dtype, Output { size: Some(&[n]), ..output }, |[], target| {
            target.assign(&self.order(n, target)?)
        })
    }

    /// The slices of `x` along an axis, in the order that [`Generator::permutation`] would give.
    pub fn permuted(&self, x: &Tensor, axis: isize, output: Output) -> Result<Tensor> {
        let (ours, theirs) = (self.device(), x.device());
        let permuted = || {
            ensure!(ours == theirs, Value, "the generator is on {ours} and x is on {theirs}");
            let n = x.shape()[resolve_axis(axis, x.rank())?];
            let dtype = output.dtype_or(x.dtype(), "that of x", |dtype| dtype == x.dtype())?;
            let target = Output { size: Some(x.shape()), ..output }.target(&[], dtype, ours)?;
            ruprim::take(x, &self.permutation(n, Output::default())?, Some(axis), OutOfRange::Clip, Some(&target))
        };
        permuted().named("permutation")
    }

    fn order(&self, n: usize, like: &Tensor) -> Result<Tensor> {
        let keys = Tensor::empty(&[n], DType::U64, like.device())?;
        self.fill(ANY_INTEGER, None, &keys)?;
        Sort::indices(&keys).run()
    }

    /// Positions along the last axis of `weights`, each as likely as its share of its row; int64 by default.
    pub fn categorical(&self, weights: &Tensor, output: Output) -> Result<Tensor> {
        let target = || {
            let known = weights.shape().split_last().filter(|(count, _)| **count > 0);
            let (&count, rows) =
                known.ok_or_else(|| error!(Value, "p is {}, which has no categories", Dims(weights.shape())))?;
            let dtype = integer_dtype(output)?;
            ensure!(count as i128 - 1 <= limits(dtype)[1], Value, "{count} categories do not fit in {dtype}");
            output.target(rows, dtype, self.device())
        };
        let target = target().named("categorical")?;
        self.run("categorical", [weights.into()], &target, |[weights], target| {
            self.choose(&as_array(weights, DType::F64, target)?, target)
        })?;
        Ok(target)
    }

    /// The weights become integers, whose running sum through all the rows is exact on every device.
    fn choose(&self, weights: &Tensor, target: &Tensor) -> Result<()> {
        let largest = Reduce::new(Reduction::Max, weights).axes(&[-1]).keepdims(true).run()?;
        let shares = divide(weights, &largest)?;
        require_all(&logical_and(&greater_equal(weights, 0)?, &less_equal(&shares, 1)?)?, WEIGHTS)?;
        let unit = (1u64 << 63) as f64 / weights.size().next_power_of_two() as f64;
        let counts = multiply(&shares, unit)?.astype(DType::U64)?;
        let sums = Scan::new(Accumulation::Sum, &counts.reshaped(&[counts.size()])?).run()?;
        let ends = sums.reshaped(weights.shape())?.moved(weights.rank() - 1, 0).index(&[Index::At(-1)])?;
        let totals = Reduce::new(Reduction::Sum, &counts).axes(&[-1]).run()?;
        let offsets = self.drawn(ANY_INTEGER, Some(&totals.broadcast_to(target.shape())?), DType::U64, target)?;
        let places = ruprim::searchsorted(&sums, &add(&subtract(&ends, &totals)?, &offsets)?, Side::Right, None)?;
        target.assign(&remainder(&places, weights.shape()[weights.rank() - 1] as i64)?)
    }
}
