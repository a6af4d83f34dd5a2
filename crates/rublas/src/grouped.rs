//! Products of runs of rows, each with a matrix of its own.

use std::ops::Range;

use ruda_core::{Axes, Axis, DType, Device, Dims, Error, Kind, Layout, Named, Result, ensure, error};
use ruda_tensor::{Tensor, check_output, common_device};

use crate::{
    arrays::{deliver, detour},
    cpu,
    gemm::{Matrix, Problem},
    kernel::Choice,
};

/// Rows `offsets[e]` to `offsets[e + 1]` of `a`, `[M, K]`, times `weights[e]`, which are `[E, K, N]`.
///
/// The offsets rise from 0 to M. On CUDA nothing waits for them, so a bad one is raised later.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0], &[3, 1])?;
/// let weights = Tensor::from_slice(&[10.0f32, 100.0], &[2, 1, 1])?;
/// let offsets = Tensor::from_slice(&[0, 2, 3], &[3])?;
/// assert_eq!(rublas::grouped_matmul(&a, &weights, &offsets, None)?.to_vec::<f32>()?, [10.0, 20.0, 300.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
pub fn grouped_matmul(a: &Tensor, weights: &Tensor, offsets: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([a, weights, offsets], out) {
        return detour.if_declined("grouped_matmul", |site| {
            grouped_matmul(site.of(a), site.of(weights), site.of(offsets), site.out())
        });
    }
    let multiply = || {
        let (shape, dtype) = Grouped { a, weights, offsets }.check(out)?;
        let offsets = &match offsets.dtype() {
            dtype if dtype != DType::I32 && matches!(a.device(), Device::Cuda(_)) => offsets.astype(DType::I64)?,
            _ => offsets.clone(),
        };
        let is_apart = |out: &&Tensor| ![a, weights, offsets].iter().any(|operand| operand.may_overlap(out));
        let target = out.filter(is_apart).cloned().map_or_else(|| Tensor::empty(&shape, dtype, a.device()), Ok)?;
        let call = Grouped { a, weights, offsets };
        call.launch(call.choices(target.address(), target.layout(), dtype)?[0], &target)?;
        deliver(&target, dtype, out)
    };
    multiply().named("grouped_matmul")
}

#[derive(Clone, Copy)]
pub(crate) struct Grouped<'a> {
    pub(crate) a: &'a Tensor,
    pub(crate) weights: &'a Tensor,
    pub(crate) offsets: &'a Tensor,
}

pub(crate) fn bad_offset(value: i64, rows: i64) -> Error {
    error!(Value, "offsets must rise from 0 to {rows}, and {value} is out of place")
}

impl Grouped<'_> {
    /// The result's shape and dtype.
    pub(crate) fn check(&self, out: Option<&Tensor>) -> Result<([usize; 2], DType)> {
        let Self { a, weights, offsets } = *self;
        common_device([("a", Some(a)), ("weights", Some(weights)), ("offsets", Some(offsets)), ("out", out)])?;
        let shapes = [a, weights, offsets].map(|operand| Dims(operand.shape()));
        let (&[m, k], &[groups, depth, n]) = (a.shape(), weights.shape()) else {
            return Err(error!(
                Value,
                "a must be [M, K] and weights [E, K, N], and they are {} and {}", shapes[0], shapes[1]
            ));
        };
        ensure!(k == depth, Value, "a is {} and weights is {}; the inner sizes must match", shapes[0], shapes[1]);
        ensure!(
            offsets.shape() == [groups + 1],
            Value,
            "{groups} groups need {} offsets, not {}",
            groups + 1,
            shapes[2]
        );
        let is_whole = matches!(offsets.dtype().kind(), Kind::Signed | Kind::Unsigned);
        ensure!(is_whole, Type, "offsets must be integers, not {}", offsets.dtype());
        let natural = a.dtype().promote(weights.dtype());
        out.map_or(Ok(()), |out| check_output(out, &[m, n], natural))?;
        Ok(([m, n], out.map_or(natural, Tensor::dtype)))
    }

    /// All the rows, against a batch of weights.
    fn problem(&self, out: usize, out_layout: &Layout, out_dtype: DType) -> Problem {
        let matrix = |address, layout: &Layout, dtype| {
            let mut axes = layout.axes().skip(layout.shape().len() - 2);
            let [(rows, row_stride), (columns, column_stride)] = [(); 2].map(|()| axes.next().unwrap_or((1, 0)));
            Matrix { address, dtype, rows, columns, row_stride, column_stride, conjugate: false }
        };
        let batch =
            Axes::from_slice(&[Axis { len: self.weights.shape()[0], strides: [0, self.weights.strides()[0], 0, 0] }]);
        let [a, b] = [self.a, self.weights].map(|x| matrix(x.address(), x.layout(), x.dtype()));
        let out = matrix(out, out_layout, out_dtype);
        Problem::plain(batch, a, b, out)
    }

    /// The best first.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn choices(&self, out: usize, layout: &Layout, dtype: DType) -> Result<Vec<Choice>> {
        match self.a.device() {
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => {
                let configs = crate::cuda::gemm::grouped::configs(
                    &self.problem(out, layout, dtype),
                    &ruda_cuda::Gpu::get(index)?.limits,
                )?;
                Ok(configs.into_iter().map(|config| Choice::Gemm(crate::gemm::Config::Cuda(config))).collect())
            }
            _ => Ok(vec![Choice::EachGroup]),
        }
    }

    /// The choice is one of [`Grouped::choices`] for this `out`, which overlaps nothing.
    pub(crate) fn launch(&self, choice: Choice, out: &Tensor) -> Result<()> {
        let problem = self.problem(out.address(), out.layout(), out.dtype());
        match (choice, self.a.device()) {
            #[cfg(feature = "cuda")]
            (Choice::Gemm(crate::gemm::Config::Cuda(config)), _) => {
                let stream = ruda_tensor::Stream::prepared([self.a, self.weights, self.offsets], &[out])?.cuda()?;
                // SAFETY: the problem is of these tensors, whose use is announced.
                unsafe { crate::cuda::gemm::grouped::launch(&problem, config, self.offsets, stream) }
            }
            // SAFETY: the problem is of these tensors, and the runs are within their rows.
            (_, Device::Cpu) => unsafe { cpu::grouped::launch(&problem, &self.runs()?) },
            _ => self.runs()?.into_iter().enumerate().try_for_each(|(group, rows)| {
                let weights = self.weights.index(&[ruda_core::Index::At(group as isize)])?;
                crate::Gemm::new(&self.a.narrow(0, rows.clone()), &weights).run_into(&out.narrow(0, rows))
            }),
        }
    }

    /// Each group's rows. This waits for the device.
    fn runs(&self) -> Result<Vec<Range<usize>>> {
        let (offsets, rows) = (self.offsets.to_vec::<i64>()?, self.a.shape()[0] as i64);
        let is_in_place = |at: usize| {
            let least = if at + 1 == offsets.len() { rows } else { offsets[at.saturating_sub(1)].max(0) };
            (least..=if at == 0 { 0 } else { rows }).contains(&offsets[at])
        };
        match (0..offsets.len()).find(|&at| !is_in_place(at)) {
            Some(at) => Err(bad_offset(offsets[at], rows)),
            None => Ok(offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect()),
        }
    }
}
