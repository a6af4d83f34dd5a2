//! Weights that are packed once, for many products.

use ruda_core::{Axes, DType, Device, Result, ensure};
use ruda_cpu::Isa;
use ruda_tensor::{Tensor, cpu::Block};

use super::{Config, Job, Sums, kernels::Direct};
use crate::{
    Activation,
    gemm::{Matrix, Problem},
};

/// A stack of float32 matrices on the CPU, in the order that the register tiles read a `b`.
#[derive(Clone, Debug)]
pub struct Panels {
    /// `[matrices, panels, rows, a tile's columns]`.
    stored: Tensor,
    columns: usize,
}

impl Panels {
    /// Whether there are panels of such arrays.
    pub fn suit(dtype: DType, device: Device) -> bool {
        (dtype, device) == (DType::F32, Device::Cpu)
    }

    /// `stack` is `[matrices, rows, columns]`.
    pub fn new(stack: &Tensor) -> Result<Self> {
        ensure!(Self::suit(stack.dtype(), stack.device()) && stack.rank() == 3, Value, "{stack:?} cannot be packed");
        let [count, rows, columns] = [0, 1, 2].map(|axis| stack.shape()[axis]);
        let width = Direct::find(Isa::current()?, DType::F32, DType::F32).expect("float32 has tiles").tiles.columns;
        let stored = Tensor::zeros(&[count, columns.div_ceil(width), rows, width], DType::F32, Device::Cpu)?;
        for (panel, first) in (0..columns).step_by(width).enumerate() {
            let own = stack.narrow(2, first..columns.min(first + width));
            stored.narrow(1, panel..panel + 1).narrow(3, 0..own.shape()[2]).moved(1, 0).assign(&own)?;
        }
        Ok(Self { stored, columns })
    }

    /// The stack's.
    pub fn shape(&self) -> [usize; 3] {
        [self.stored.shape()[0], self.stored.shape()[2], self.columns]
    }

    /// The stack again.
    pub fn unpacked(&self) -> Result<Tensor> {
        let lens = self.stored.shape();
        Ok(self.stored.moved(1, 2).reshaped(&[lens[0], lens[2], lens[1] * lens[3]])?.narrow(2, 0..self.columns))
    }

    /// Its strides hold only for the columns at which a panel starts.
    pub(crate) fn matrix(&self, index: usize) -> Matrix {
        let ([_, rows, columns], strides) = (self.shape(), self.stored.strides());
        let first = Matrix::row_major(self.stored.address(), DType::F32, rows, columns, strides[2] as usize);
        Matrix { column_stride: rows as isize, ..first.offset(index as isize * strides[0]) }
    }

    /// [`multiply_blocks`](super::multiply_blocks), whose `b` starts at a matrix, a row and a multiple of 64 columns.
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn multiply(
        &self,
        [out, a]: [Block; 2],
        [index, row, column]: [usize; 3],
        [m, n, k]: [usize; 3],
        accumulate: bool,
    ) -> Result<()> {
        let (out, a) = (Matrix::of_block(out, m, n), Matrix::of_block(a, m, k));
        let problem = Problem::plain(Axes::new(), a, self.matrix(index).block(row..row + k, column..column + n), out);
        let mut job = Job::new(&problem, Config::PANELS, false, 0, Isa::current()?)?;
        (job.sums, job.blocking.accumulates) = (Sums::Result, accumulate);
        // A caller goes down the rows of a matrix, and then on to the next.
        job.blocking.upcoming =
            (row + k == self.shape()[1]).then(|| self.matrix(index + 1).block(0..k, column..column + n).address);
        // SAFETY: by the contract.
        unsafe { job.run() }
    }

    /// Sets `out` to `activation(a @ the first matrix + bias)`.
    ///
    /// # Safety
    /// Likewise, for blocks of `m` rows, and `bias` holds one row of `out`.
    pub unsafe fn linear(
        &self,
        [out, a]: [Block; 2],
        m: usize,
        bias: *const f32,
        activation: Option<Activation>,
    ) -> Result<()> {
        let [_, k, n] = self.shape();
        let plain = Problem::plain(Axes::new(), Matrix::of_block(a, m, k), self.matrix(0), Matrix::of_block(out, m, n));
        let problem = Problem { c: Some(Matrix::row_major(bias as usize, DType::F32, m, n, 0)), activation, ..plain };
        // SAFETY: by the contract.
        unsafe { Job::new(&problem, Config::PANELS, false, 0, Isa::current()?)?.run() }
    }
}
