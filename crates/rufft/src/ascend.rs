//! The Ascend backend: a short transform is a real matrix, which rublas multiplies by on the cube.

use rublas::Gemm;
use ruda_core::{DType, Layout, Result, c128, ensure};
use ruda_tensor::Tensor;

use crate::{
    pass::{Form, Pass},
    recipe::Key,
    roots::root,
};

const LONGEST: usize = 1024;

pub(crate) struct Lines {
    /// From the parts of a source's line to those of a target's.
    pub(crate) matrix: Tensor,
}

impl Lines {
    pub(crate) fn new(Key { device, dtype, n, form, is_inverse, .. }: Key) -> Result<Self> {
        ensure!(dtype == DType::C64, Unsupported, "the chip has no float64");
        ensure!(n <= LONGEST, Unsupported, "the chip transforms at most {LONGEST} points");
        let (lens, parts) = (form.lens(n), [Form::FromReal, Form::ToReal].map(|real| 2 - usize::from(form == real)));
        let roots = Vec::from_iter((0..n).map(|k| root(if is_inverse { n - k } else { k }, n)));
        let mut entries = Vec::new();
        for j in 0..lens[0] {
            let weight = if form == Form::ToReal && j > 0 && 2 * j < n { 2.0 } else { 1.0 };
            for unit in &[c128::new(weight, 0.0), c128::new(0.0, weight)][..parts[0]] {
                let products = (0..lens[1]).map(|k| unit * roots[j * k % n]);
                entries.extend(products.flat_map(|z| [z.re as f32, z.im as f32].into_iter().take(parts[1])));
            }
        }
        Ok(Self { matrix: Tensor::from_slice(&entries, &[lens[0] * parts[0], lens[1] * parts[1]])?.to(device)? })
    }

    pub(crate) fn run(&self, Pass { source, target, scale, .. }: Pass) -> Result<()> {
        let (source, width) = (source.contiguous()?, self.matrix.shape()[0]);
        let parts = Layout::contiguous(&[source.size() * source.dtype().size() / size_of::<f32>()])?;
        // SAFETY: each view has the bytes of a contiguous tensor, and the product is new and so aligned.
        unsafe {
            let rows = source.reinterpret(DType::F32, parts.clone(), 0).reshaped(&[parts.size() / width, width])?;
            let product = Gemm::new(&rows, &self.matrix).alpha(scale).run()?.contiguous()?;
            target.assign(&product.reinterpret(target.dtype(), Layout::contiguous(target.shape())?, 0))
        }
    }
}

/// A view of a complex64 tensor.
pub(crate) fn real_parts(x: &Tensor) -> Result<Tensor> {
    let layout = Layout::new(x.shape().into(), x.strides().iter().map(|stride| 2 * stride).collect())?;
    // SAFETY: each element of the view is the first half of one of the tensor's.
    Ok(unsafe { x.reinterpret(DType::F32, layout, 0) })
}
