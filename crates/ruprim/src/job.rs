//! What reductions, scans and sorts share: one operand, a contiguous result, and a workspace.

use std::fmt::Debug;

use ruda_core::{DType, Device, Layout, Result, ensure};
use ruda_tensor::{Tensor, check_output, common_device};

/// A checked operation on an operand of fixed layout and dtype, on any device.
pub(crate) trait Job: Debug + Send + Sync {
    /// The result's shape and dtype.
    fn result(&self) -> (&[usize], DType);

    /// For a result that is not empty.
    fn workspace_bytes(&self, x: &Tensor) -> Result<usize>;

    /// `out` is contiguous, is not empty, and overlaps nothing.
    fn launch(&self, x: &Tensor, out: &Tensor, workspace: Workspace) -> Result<()>;
}

/// Runs a job into any `out`.
#[inline]
pub(crate) fn run(job: &(impl Job + ?Sized), x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let (shape, dtype) = job.result();
    let target = target_for(shape, dtype, &[("x", x)], out)?;
    if target.size() > 0 {
        // A program on Ascend finds its own scratch, and is then built only once.
        let bytes = if let Device::Ascend(_) = x.device() { 0 } else { job.workspace_bytes(x)? };
        job.launch(x, &target, Workspace::new(bytes, x.device())?)?;
    }
    deliver(target, out)
}

/// Checks `out`, and returns it if a result can be made in it, contiguous and apart from the inputs; else a new tensor.
#[inline]
pub(crate) fn target_for(
    shape: &[usize],
    dtype: DType,
    inputs: &[(&str, &Tensor)],
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let device = common_device(inputs.iter().map(|&(name, input)| (name, Some(input))).chain([("out", out)]))?;
    if let Some(out) = out {
        check_output(out, shape, dtype)?;
        if out.dtype() == dtype && out.is_contiguous() && !inputs.iter().any(|input| input.1.may_overlap(out)) {
            return Ok(out.clone());
        }
    }
    Tensor::empty(shape, dtype, device)
}

/// Moves a result to `out`, if there is one and the result is not there yet.
#[inline]
pub(crate) fn deliver(result: Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    match out {
        Some(out) if !out.is_same_view(&result) => out.assign(&result).map(|()| out.clone()),
        _ => Ok(result),
    }
}

/// Scratch memory, which is handed out from the front.
#[derive(Clone)]
pub(crate) struct Workspace(Option<Tensor>);

impl Workspace {
    /// Pieces start this many bytes apart, so that they are as aligned as the whole.
    const GRAIN: usize = 256;

    #[inline]
    pub(crate) fn new(bytes: usize, device: Device) -> Result<Self> {
        (bytes > 0).then(|| Tensor::empty(&[bytes], DType::U8, device)).transpose().map(Self)
    }

    /// `memory` is contiguous, and aligned for any dtype.
    pub(crate) fn lent(memory: Option<&Tensor>) -> Result<Self> {
        let Some(memory) = memory else { return Ok(Self(None)) };
        let layout = Layout::contiguous(&[memory.size() * memory.dtype().size()])?;
        // SAFETY: these are the bytes of a contiguous tensor.
        Ok(Self(Some(unsafe { memory.reinterpret(DType::U8, layout, 0) })))
    }

    /// What a piece of this many elements uses up.
    #[inline]
    pub(crate) fn bytes_for(elements: usize, size: usize) -> usize {
        elements.saturating_mul(size).min(isize::MAX as usize / 8).next_multiple_of(Self::GRAIN)
    }

    /// A contiguous tensor, whose elements are unspecified.
    pub(crate) fn take(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let layout = Layout::contiguous(shape)?;
        let bytes = Self::bytes_for(layout.size(), dtype.size());
        let left = self.0.as_ref().map_or(0, Tensor::size);
        ensure!(bytes <= left && left > 0, Value, "the workspace is too small");
        let memory = self.0.take().expect("some bytes are left");
        self.0 = Some(memory.narrow(0, bytes..left));
        // SAFETY: the piece lies in the memory, a whole number of grains from its aligned start.
        Ok(unsafe { memory.reinterpret(dtype, layout, 0) })
    }

    /// What has not been taken.
    #[inline]
    pub(crate) fn rest(&self) -> Option<&Tensor> {
        self.0.as_ref()
    }

    /// The address of what has not been taken.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.rest().map_or(0, Tensor::address)
    }
}
