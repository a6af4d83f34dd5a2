//! The frequencies of a spectrum, their order, and the lengths that are quick.

use ruda_core::{DType, Device, Named, Result, ensure, resolve_axis};
use ruda_tensor::Tensor;

fn shift(x: &Tensor, axes: Option<&[isize]>, sign: isize) -> Result<Tensor> {
    let axes = axes.map_or_else(|| Vec::from_iter(0..x.rank() as isize), Vec::from);
    let halves = axes.iter().map(|&axis| Ok(sign * (x.shape()[resolve_axis(axis, x.rank())?] / 2) as isize));
    if axes.is_empty() { x.copy() } else { ruprim::roll(x, &halves.collect::<Result<Vec<_>>>()?, Some(&axes)) }
}

/// Moves the zero frequency to the middle of these axes, or of all.
pub fn fftshift(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    shift(x, axes, 1).named("fftshift")
}

/// Undoes [`fftshift`].
pub fn ifftshift(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    shift(x, axes, -1).named("ifftshift")
}

fn frequencies(n: usize, spacing: f64, is_halved: bool, device: Device) -> Result<Tensor> {
    ensure!(n > 0 && spacing != 0.0, Value, "n must be positive and d cannot be zero; they are {n} and {spacing}");
    let (len, negatives) = if is_halved { (n / 2 + 1, 0) } else { (n, n / 2) };
    let ascending = Tensor::arange(-(negatives as i64), (len - negatives) as u64, 1, DType::F64, Device::Cpu)?;
    ruprim::multiply(&ruprim::roll(&ascending, &[-(negatives as isize)], None)?, 1.0 / (n as f64 * spacing))?.to(device)
}

/// The frequency of each element of the transform of `n` samples that are so far apart, in float64.
pub fn fftfreq(n: usize, spacing: f64, device: Device) -> Result<Tensor> {
    frequencies(n, spacing, false, device).named("fftfreq")
}

/// The same for the transform of reals.
pub fn rfftfreq(n: usize, spacing: f64, device: Device) -> Result<Tensor> {
    frequencies(n, spacing, true, device).named("rfftfreq")
}

/// The least length from `target` up with no prime factor above 11, or for reals 5, as in SciPy.
pub fn next_fast_len(target: usize, is_real: bool) -> Result<usize> {
    fn least(target: usize, odd_primes: &[usize]) -> usize {
        let Some((&prime, rest)) = odd_primes.split_first() else { return target.next_power_of_two() };
        let without = least(target, rest);
        if target == 1 { 1 } else { without.min(prime * least(target.div_ceil(prime), odd_primes)) }
    }
    ensure!(target <= 1 << 58, Value, "the target, {target}, is too large");
    Ok(if target == 0 { 0 } else { least(target, &[3, 5, 7, 11][..if is_real { 2 } else { 4 }]) })
}
