//! What every public function does with its operands.

use ruda_core::{Device, Named, Result};
use ruda_tensor::{Detour, Results, Tensor, common_device};

use crate::Matrix;

impl Results for Matrix {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        self.to(device)
    }
}

/// A call's dense operands, by name.
#[derive(Clone, Copy)]
pub(crate) struct Dense<'a, const N: usize, const M: usize> {
    pub(crate) required: [(&'a str, &'a Tensor); N],
    pub(crate) optional: [(&'a str, Option<&'a Tensor>); M],
    pub(crate) out: Option<&'a Tensor>,
}

impl<'a, const N: usize> Dense<'a, N, 0> {
    pub(crate) fn of(required: [(&'a str, &'a Tensor); N], out: Option<&'a Tensor>) -> Self {
        Self { required, optional: [], out }
    }
}

/// Runs `body` where the operands are, or on the host if that is Ascend, whose DSL cannot gather.
#[inline]
pub(crate) fn call<const K: usize, const N: usize, const M: usize, R: Results>(
    name: &'static str,
    matrices: [(&str, &Matrix); K],
    Dense { required, optional, out }: Dense<N, M>,
    body: impl FnOnce([&Matrix; K], [&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> Result<R>,
) -> Result<R> {
    let dense = || required.map(|(name, operand)| (name, Some(operand))).into_iter().chain(optional);
    let sparse = matrices.map(|(name, matrix)| (name, Some(matrix.values())));
    let device = common_device(sparse.into_iter().chain(dense()).chain([("out", out)])).named(name)?;
    if !matches!(device, Device::Ascend(_)) {
        return body(matrices.map(|a| a.1), required.map(|x| x.1), optional.map(|x| x.1), out).named(name);
    }
    // The detour copies the dense operands. This one only tells it the device.
    let anchor = Tensor::empty(&[0], ruda_core::DType::U8, device)?;
    let Some(detour) = Detour::open("rusparse", dense().filter_map(|x| x.1).chain([&anchor]), out) else {
        return Err(ruda_core::error!(Unsupported, "{device} has no sparse kernels"));
    };
    detour.always(name, |site| {
        let copies = matrices.iter().map(|a| a.1.to(Device::Cpu)).collect::<Result<Vec<_>>>()?;
        let (required, optional) = (required.map(|x| site.of(x.1)), optional.map(|x| site.of_some(x.1)));
        body(std::array::from_fn(|index| &copies[index]), required, optional, site.out())
    })
}

/// The same, for a function of one matrix alone.
pub(crate) fn of_matrix<R: Results>(
    name: &'static str,
    a: &Matrix,
    body: impl FnOnce(&Matrix) -> Result<R>,
) -> Result<R> {
    call(name, [("a", a)], Dense::of([], None), |[a], [], [], _| body(a))
}
