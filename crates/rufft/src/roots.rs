//! Roots of unity, in float64.

use std::f64::consts::TAU;

use ruda_core::c128;

/// `exp(-2 pi i k / n)`. Symmetry brings the angle within an eighth of a turn, where it rounds least.
pub(crate) fn root(k: usize, n: usize) -> c128 {
    let quarters = (4 * (k % n) + n / 2) / n;
    let rest = (4 * (k % n)) as i64 - (quarters * n) as i64;
    let (sine, cosine) = (TAU * (rest as f64 / (4 * n) as f64)).sin_cos();
    let (re, im) = [(cosine, -sine), (-sine, -cosine), (-cosine, sine), (sine, cosine)][quarters % 4];
    c128::new(re, im)
}

/// Every root of one order, each as the product of two from short tables.
pub(crate) struct Roots {
    pub(crate) order: usize,
    fine: Vec<c128>,
    coarse: Vec<c128>,
}

impl Roots {
    pub(crate) fn new(order: usize) -> Self {
        let step = order.isqrt().next_power_of_two();
        let (fine, coarse) = ((0..step).map(|k| root(k, order)), (0..order).step_by(step).map(|k| root(k, order)));
        Self { order, fine: fine.collect(), coarse: coarse.collect() }
    }

    /// For a `k` below the order.
    #[inline(always)]
    pub(crate) fn at(&self, k: usize) -> c128 {
        self.fine[k & (self.fine.len() - 1)] * self.coarse[k >> self.fine.len().trailing_zeros()]
    }
}

/// What the odd samples' part of a real transform is turned by, from the root of its own order.
#[inline(always)]
pub(crate) fn untangler(root: c128) -> c128 {
    c128::new(root.im, -root.re)
}
