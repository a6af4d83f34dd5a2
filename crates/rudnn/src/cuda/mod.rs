//! The CUDA backend.

pub(crate) mod attention;
pub(crate) mod conv;
mod depthwise;
pub(crate) mod pointwise;
pub(crate) mod resample;
pub(crate) mod rows;

use ruda_core::{DType, Result};
use ruda_cuda::{Gpu, Limits};
use ruda_tensor::{Tensor, cuda::ACCESS_BYTES};

fn limits_of(x: &Tensor) -> Result<&'static Limits> {
    Ok(&Gpu::get(x.device().index())?.limits)
}

fn address_or_null(x: Option<&Tensor>) -> usize {
    x.map_or(0, Tensor::address)
}

/// The most elements of `dtype`, up to an access, that tile `len`, in vectors that each of these tensors starts on.
fn vector_width<'a>(dtype: DType, len: usize, tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    let misalignment = |x: &Tensor| x.address() % ACCESS_BYTES / x.dtype().size();
    1 << tensors
        .into_iter()
        .map(misalignment)
        .fold(len | (ACCESS_BYTES / dtype.size()), |bits, own| bits | own)
        .trailing_zeros()
}

/// A contiguous, aligned array whose last axis is padded with zeros to this length.
fn padded(x: &Tensor, len: usize) -> Result<Tensor> {
    let (last, is_aligned) = (x.rank() - 1, x.address().is_multiple_of(ACCESS_BYTES));
    if x.shape()[last] == len {
        return if x.is_contiguous() && is_aligned { Ok(x.clone()) } else { x.copy() };
    }
    let copy = Tensor::zeros(&[&x.shape()[..last], &[len]].concat(), x.dtype(), x.device())?;
    copy.narrow(last, 0..x.shape()[last]).assign(x).map(|()| copy)
}

#[cfg(test)]
mod tests {
    use ruda_cuda::Arch;

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        let samples = [
            super::attention::samples,
            super::depthwise::samples,
            super::pointwise::samples,
            super::resample::samples,
            super::rows::samples,
        ];
        let jobs: Vec<_> = samples.iter().flat_map(|samples| samples()).collect();
        ruda_cpu::try_parallel_for(jobs.len(), |job| jobs[job].0.build(Arch(jobs[job].1)).map(drop))
            .unwrap_or_else(|error| panic!("{error}"));
    }
}
