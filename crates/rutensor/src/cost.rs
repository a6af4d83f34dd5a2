//! Rough times, in nanoseconds, by which a contraction's routes are compared. They never look at the thread count.

use ruda_core::{Axis, Backend, DType, Kind};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub(crate) backend: Backend,
    pub(crate) dtype: DType,
    /// The time to start a step, and each matrix of a batch.
    step: f64,
    matrix: f64,
    /// In bytes a nanosecond.
    memory: f64,
    cache: f64,
    /// Multiply-adds in a nanosecond, and the side that a tile of them has.
    rate: f64,
    tile: usize,
    /// The least that a load fetches.
    line: f64,
}

impl Machine {
    pub(crate) fn new(backend: Backend, dtype: DType) -> Self {
        let work =
            rublas::arrays::widened(dtype).size().max(4) as f64 * if dtype.kind() == Kind::Complex { 2.0 } else { 1.0 };
        let (rate, is_half) = (1e5 / work, dtype.kind() == Kind::Float && dtype.size() == 2);
        let gpu =
            Self { backend, dtype, step: 5e3, matrix: 1.0, memory: 2500.0, cache: 5e3, rate, tile: 64, line: 32.0 };
        match backend {
            Backend::Cpu => Self {
                step: 500.0,
                matrix: 60.0,
                memory: 15.0,
                cache: 40.0,
                rate: 250.0 / work,
                tile: 4,
                line: 64.0,
                ..gpu
            },
            Backend::Cuda if is_half => Self { rate: 3e5, ..gpu },
            Backend::Cuda => gpu,
            // Each matrix is a launch.
            _ => Self { step: 5e4, matrix: 5e4, memory: 20.0, cache: 20.0, rate: 2e3, tile: 16, ..gpu },
        }
    }

    /// For work on what is in the cache.
    pub(crate) fn within_cache(self) -> Self {
        Self { memory: self.cache, ..self }
    }

    /// For the kernels that gather, which have no TMA.
    pub(crate) fn gathering(self) -> Self {
        Self { rate: self.rate * if self.dtype.size() == 2 { 0.4 } else { 0.85 }, ..self }
    }

    /// Of a step that reads and writes so many elements.
    pub(crate) fn pass(self, elements: f64) -> f64 {
        self.step + elements * self.dtype.size() as f64 / self.memory
    }

    /// Of a batch of products. The axes are m, n and k, with the strides of `a`, `b` and the result.
    pub(crate) fn gemm(self, batch: &[Axis<3>], axes @ [m, n, k]: [Axis<3>; 3]) -> f64 {
        let (count, size) = (batch.iter().map(|axis| axis.len as f64).product::<f64>(), self.dtype.size() as f64);
        let mut traffic = 0.0;
        for (operand, sides) in [[m, k], [k, n], [m, n]].into_iter().enumerate() {
            let [first, second] = sides.map(|side| (side.len, side.strides[operand].unsigned_abs()));
            let run = |(len, stride): (usize, usize), (other, pitch)| match stride {
                1 if pitch == len => len * other,
                1 => len,
                _ => 1,
            };
            let (run, elements) = (run(first, second).max(run(second, first)), (first.0 * second.0) as f64);
            let bytes = elements * size * (self.line / (run as f64 * size)).clamp(1.0, elements);
            let distinct = batch.iter().filter(|axis| axis.strides[operand] != 0).map(|axis| axis.len as f64);
            traffic += bytes * (count / self.cache).max(distinct.product::<f64>() / self.memory);
        }
        let products = axes.iter().map(|axis| axis.len as f64).product::<f64>();
        let padded =
            [m, n].iter().map(|axis| axis.len.next_multiple_of(self.tile) as f64).product::<f64>() * k.len as f64;
        let arithmetic = count * (padded.min(16.0 * products) / self.rate + self.matrix);
        // A GPU's kernel takes two axes of a batch.
        let mut lens =
            Vec::from_iter(batch.iter().map(|axis| axis.len as f64).filter(|_| self.backend == Backend::Cuda));
        lens.sort_by(f64::total_cmp);
        self.step * lens.iter().rev().skip(2).product::<f64>() + arithmetic.max(traffic) + 0.5 * arithmetic.min(traffic)
    }
}
