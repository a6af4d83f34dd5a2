//! Counting elements into bins.

use ruda_core::{DType, Device, Dims, Kind, Named, Result, Scalar, ensure, with_element};
use ruda_tensor::{Tensor, common_device};

use crate::{
    Reduce, Reduction, Side, add, arrange::fill, detour, divide, equal, lookup::as_indices, multiply, scatter_add,
    searchsorted, subtract,
};

/// The least and the greatest element of an array that is not empty. This waits for the device.
fn extremes(x: &Tensor) -> Result<[Scalar; 2]> {
    let [least, greatest] = [Reduction::Min, Reduction::Max].map(|reduction| Reduce::new(reduction, x).run());
    Ok([least?.item()?, greatest?.item()?])
}

/// int64 counts. Without `edges`, contiguous float64, each element is its own bin. Those in no bin are left out.
fn tally(x: &Tensor, edges: Option<&Tensor>, bins: usize) -> Result<Tensor> {
    let counts = Tensor::zeros(&[bins], DType::I64, x.device())?;
    if x.size() > 0 && bins > 0 {
        dispatch!(x.device(), tally::tally(&x.reshaped(&[x.size()])?, edges, &counts))?;
    }
    Ok(counts)
}

fn check_weights(x: &Tensor, weights: Option<&Tensor>) -> Result<()> {
    common_device([("x", Some(x)), ("weights", weights)])?;
    let shapes = [weights.unwrap_or(x), x].map(|array| Dims(array.shape()));
    ensure!(shapes[0].0 == shapes[1].0, Value, "weights is {} and the array is {}", shapes[0], shapes[1]);
    Ok(())
}

/// How often each number from 0 up occurs, or the float64 sum of its weights. This waits for the device.
pub fn bincount(x: &Tensor, weights: Option<&Tensor>, min_length: usize) -> Result<Tensor> {
    if let Some(detour) = detour([x].into_iter().chain(weights), None) {
        return detour.always("bincount", |site| bincount(site.of(x), site.of_some(weights), min_length));
    }
    let count = || {
        ensure!(x.rank() == 1, Value, "x must have one axis, and its shape is {}", Dims(x.shape()));
        check_weights(x, weights)?;
        let x = if x.dtype() == DType::Bool { x.astype(DType::I32)? } else { as_indices("x", x)? };
        let [least, greatest] = if x.size() == 0 { [0, -1] } else { extremes(&x)?.map(Scalar::to::<i64>) };
        ensure!(least >= 0, Value, "x cannot be negative, and has {least}");
        let bins = min_length.max((greatest as usize).wrapping_add(1));
        match weights {
            Some(weights) => scatter_add(&Tensor::zeros(&[bins], DType::F64, x.device())?, &x, weights, 0),
            None => tally(&x, None, bins),
        }
    };
    count().named("bincount")
}

/// The bins of a [`histogram`]. Each has its lower edge, and the last has its upper one too.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Bins<'a> {
    /// So many of one width, over a range or else from the least element to the greatest.
    Equal(usize, Option<[f64; 2]>),
    /// Their edges, in ascending order.
    Edges(&'a Tensor),
}

/// The count, or the sum of the weights, in each bin; and the edges. With `density`, the histogram's area is one.
///
/// This waits for the device, unless the bins are equal and have a range.
pub fn histogram(x: &Tensor, bins: Bins, weights: Option<&Tensor>, density: bool) -> Result<(Tensor, Tensor)> {
    let edges = if let Bins::Edges(edges) = bins { Some(edges) } else { None };
    if let Some(detour) = detour([x].into_iter().chain(edges).chain(weights), None) {
        return detour.always("histogram", |site| {
            histogram(site.of(x), site.of_some(edges).map_or(bins, Bins::Edges), site.of_some(weights), density)
        });
    }
    let count = || {
        check_weights(x, weights)?;
        ensure!(x.dtype().kind() != Kind::Complex, Type, "{} is not supported", x.dtype());
        let edges = match bins {
            Bins::Equal(count, range) => equal_edges(x, count, range)?.to(x.device())?,
            Bins::Edges(edges) => checked_edges(x, edges)?.copy()?,
        };
        let (wide, bins) = (edges.astype(DType::F64)?, edges.size() - 1);
        let totals = match weights {
            Some(weights) => weigh(x, &wide, weights)?,
            None => tally(x, Some(&wide), bins)?,
        };
        if !density {
            return Ok((totals, edges));
        }
        let widths = subtract(&edges.narrow(0, 1..bins + 1), &edges.narrow(0, 0..bins))?.astype(DType::F64)?;
        Ok((divide(&divide(&totals, &widths)?, &Reduce::new(Reduction::Sum, &totals).run()?)?, edges))
    };
    count().named("histogram")
}

fn weigh(x: &Tensor, edges: &Tensor, weights: &Tensor) -> Result<Tensor> {
    // Elements below and above the edges get bins of their own, which are dropped.
    let (bins, places) = (edges.size() - 1, searchsorted(edges, x, Side::Right, None)?);
    let places = subtract(&places, &equal(x, &edges.narrow(0, bins..bins + 1).reshaped(&[])?)?)?;
    let dtype = if weights.dtype().kind() < Kind::Float { DType::I64 } else { weights.dtype().promote(DType::F64) };
    let totals = scatter_add(&Tensor::zeros(&[bins + 2], dtype, x.device())?, &places, weights, 0)?;
    totals.narrow(0, 1..bins + 1).copy()?.astype(weights.dtype())
}

fn checked_edges<'a>(x: &Tensor, edges: &'a Tensor) -> Result<&'a Tensor> {
    common_device([("a", Some(x)), ("bins", Some(edges))])?;
    let listed = edges.rank() == 1 && edges.size() > 0;
    ensure!(listed, Value, "bins must be a count or a list of edges, and its shape is {}", Dims(edges.shape()));
    ensure!(edges.dtype().kind() != Kind::Complex, Type, "the edges cannot be {}", edges.dtype());
    ensure!(edges.to_vec::<f64>()?.is_sorted(), Value, "the edges must be in ascending order");
    Ok(edges)
}

/// NumPy's edges, bit for bit, since they decide where an element beside one goes. They are on the CPU.
fn equal_edges(x: &Tensor, bins: usize, range: Option<[f64; 2]>) -> Result<Tensor> {
    ensure!(bins > 0, Value, "bins must be positive");
    let dtype = if x.dtype().kind() == Kind::Float { x.dtype() } else { DType::F64 };
    let ([mut low, mut high], arithmetic) = match range {
        None if x.size() > 0 => (extremes(x)?.map(Scalar::to::<f64>), dtype),
        _ => (range.unwrap_or([0.0, 1.0]), DType::F64),
    };
    ensure!(
        low.is_finite() && high.is_finite() && low <= high,
        Value,
        "the range from {low} to {high} must be finite and rise"
    );
    let rounded = |value: f64| with_element!(arithmetic, T => Scalar::from(Scalar::Float(value).to::<T>()).to::<f64>());
    if low == high {
        (low, high) = (rounded(low - 0.5), rounded(high + 0.5));
    }
    let step = rounded(rounded(high - low) / rounded(bins as f64));
    let steps = Tensor::arange(0, bins.saturating_add(1) as u64, 1, DType::F64, Device::Cpu)?.astype(arithmetic)?;
    let edges = add(&multiply(&steps, step)?, low)?;
    fill(&edges.narrow(0, bins..bins + 1), high.into())?;
    let edges = edges.astype(dtype)?;
    let rising = edges.to_vec::<f64>()?.is_sorted_by(|a, b| a < b);
    ensure!(rising, Value, "the range from {low} to {high} cannot be cut into {bins} bins of {dtype}");
    Ok(edges)
}
