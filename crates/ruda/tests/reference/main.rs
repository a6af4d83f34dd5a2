//! Each library's CPU kernels against plain loops in float64, with lengths that leave a part of a vector over.
//!
//! The Python tests go deeper. These need no Python, so they are what runs on aarch64 under an emulator.

#![cfg(all(feature = "ccl", feature = "fft", feature = "graph", feature = "sparse"))]

mod layers;
mod loaded;
mod primitives;
mod products;
mod signals;

use ruda::{DType, Result, Tensor};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// A tensor and its elements, which are from -1 to 1 and exact in every float dtype.
fn sample(shape: &[usize], dtype: DType, seed: u64) -> Result<(Tensor, Vec<f64>)> {
    let states = std::iter::successors(Some(seed), |x| Some(x.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1)));
    let values: Vec<_> =
        states.skip(2).take(shape.iter().product()).map(|x| f64::from((x >> 56) as i8) / 128.0).collect();
    Ok((Tensor::from_slice(&values, shape)?.astype(dtype)?, values))
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-10),
        DType::BF16 => 2f64.powi(-7),
        DType::F32 | DType::C64 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// Allows one rounding to the result's dtype, and so many in the dtype that it is computed in, of the largest value.
#[track_caller]
fn assert_close(result: &Tensor, expected: &[f64], roundings: usize) {
    let (dtype, actual) = (result.dtype(), result.to_vec::<f64>().unwrap());
    let largest = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
    let tolerance = largest * (epsilon(dtype) + roundings as f64 * epsilon(dtype.promote(DType::F32)));
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "element {at} of {result:?} is {actual}, not {expected}");
    }
}

/// Of row-major matrices.
fn product(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    (0..m * n).map(|at| (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum()).collect()
}

fn transposed(x: &[f64], rows: usize) -> Vec<f64> {
    (0..x.len()).map(|at| x[at % rows * (x.len() / rows) + at / rows]).collect()
}

#[test]
#[cfg(target_arch = "aarch64")]
fn arm_runs_neon() -> Result<()> {
    assert_eq!(ruda::device_info(ruda::Device::Cpu)?.capabilities, ["portable", "neon"]);
    Ok(())
}
