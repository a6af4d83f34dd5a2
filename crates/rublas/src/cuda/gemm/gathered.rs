//! A product whose `a` has several axes on each side. The kernels gather it as they do windows that have no padding.

use ruda_core::{Axis, DType, Result, ensure};
use ruda_cuda::Gpu;
use ruda_tensor::{Stream, Tensor, cuda::ACCESS_BYTES};

use super::{Addressing, Config, Kernel, launch_parts, windowed::WindowArguments};
use crate::{
    Gemm, Precision, can_gather,
    gemm::{Matrix, Problem, sum_dtype},
};

/// Sets `out`, `[batch, m, n]`, to the product of `a`, as [`can_gather`] takes it, and `b`, `[batch, k, n]`.
pub fn gathered_matmul(a: &Tensor, row_axes: usize, b: &Tensor, out: &Tensor, precision: Precision) -> Result<()> {
    let (axes, dtype, device) = (Vec::from_iter(a.layout().axes()), a.dtype(), a.device());
    let (rows, columns) = axes[1..].split_at(row_axes);
    let ([m, k], batch) = ([rows, columns].map(|side| side.iter().map(|axis| axis.0).product::<usize>()), axes[0].0);
    let (n, are_alike) =
        (out.size() / (batch * m).max(1), [b, out].iter().all(|x| (x.dtype(), x.device()) == (dtype, device)));
    let fits = b.shape() == [batch, k, n] && out.shape() == [batch, m, n] && out.size() > 0 && out.is_writable();
    ensure!(
        are_alike && fits && !out.may_overlap(a) && !out.may_overlap(b),
        Value,
        "{a:?} and {b:?} do not give {out:?}"
    );

    let matrix = |x: &Tensor, rows, columns| Matrix {
        column_stride: x.strides()[2],
        row_stride: x.strides()[1],
        ..Matrix::row_major(x.address(), dtype, rows, columns, 0)
    };
    let (is_along_k, one) = (columns.last().is_some_and(|axis| axis.1 == 1), true.into());
    let problem = Problem {
        batch: [Axis { len: batch, strides: [axes[0].1, b.strides()[0], 0, out.strides()[0]] }]
            .into_iter()
            .filter(|axis| axis.len > 1)
            .collect(),
        a: match is_along_k {
            true => Matrix::row_major(a.address(), dtype, m, k, k),
            false => Matrix::row_major(a.address(), dtype, k, m, m).transposed(),
        },
        b: matrix(b, k, n),
        c: None,
        residual: None,
        out: matrix(out, m, n),
        sum: sum_dtype(dtype, dtype),
        alpha: one,
        beta: one,
        activation: None,
        tf32: precision == Precision::Tf32,
    };
    let (limits, dense) = (&Gpu::get(device.index())?.limits, if is_along_k { columns } else { rows });
    let is_aligned = a.address().is_multiple_of(ACCESS_BYTES)
        && dense.last().is_some_and(|axis| (axis.0 * dtype.size()).is_multiple_of(ACCESS_BYTES));
    let gathers = |config: &Config| matches!(config.kernel, Kernel::Mma { .. } | Kernel::General { .. });
    let configs = Config::candidates(&problem, limits, false)
        .filter(|config| gathers(config) && config.kernel.stages(&problem, limits).is_some());
    let best = configs.min_by_key(|config| config.cycles(&problem, limits, 1) as u64);
    let Some(config) = best.filter(|_| is_aligned && can_gather(a.layout(), row_axes, dtype)) else {
        return Gemm::new(&a.reshaped(&[batch, m, k])?, b).precision(precision).out(out).run().map(drop);
    };
    let workspace = Tensor::empty(&[config.workspace_layout(&problem)[0]], DType::U8, device)?;
    let modes = WindowArguments::of_modes(if is_along_k { rows } else { columns }, dense);
    let stream = Stream::prepared([a, b], &[out, &workspace])?.cuda()?;
    // SAFETY: the shapes and the alignment are checked, and the tensors' use is announced.
    unsafe { launch_parts(&problem, config, Addressing::Gathered(&modes), workspace.address(), stream) }
}
