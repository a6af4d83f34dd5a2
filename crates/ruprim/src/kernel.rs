//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.

use std::sync::Arc;

use ruda_core::{DType, Device, Dims, Named, Result, ensure, error};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, common_device, unless_declined};

use crate::{
    Reduce, Scan, Sort, detour,
    job::{self, Job, Workspace},
};

/// A reduction, a scan or a sort of operands with a fixed shape, strides, dtype and device.
///
/// ```
/// # use ruda_core::{DType, Device};
/// # use ruda_tensor::Tensor;
/// use ruprim::{Sort, kernel::Plan};
///
/// let x = Tensor::from_slice(&[3i16, 1, 2], &[3])?;
/// let plan = Plan::sort(Sort::values(&x))?;
/// let out = Tensor::empty(plan.out_shape(), plan.out_dtype(), Device::Cpu)?;
/// plan.launch(&x, &out, Some(&Tensor::empty(&[plan.workspace_bytes()], DType::U8, Device::Cpu)?))?;
/// assert_eq!(out.to_vec::<i16>()?, [1, 2, 3]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Plan {
    job: Arc<dyn Job>,
    operand: PlannedOperand,
    /// `None` if it goes through the host.
    workspace_bytes: Option<usize>,
}

impl Plan {
    /// Plans a reduction like this one.
    pub fn reduce(call: Reduce) -> Result<Self> {
        Self::new(call.x, call.check()).named("Reduce")
    }

    /// Plans a scan like this one.
    pub fn scan(call: Scan) -> Result<Self> {
        Self::new(call.x, call.check()).named("Scan")
    }

    /// Plans a sort like this one.
    pub fn sort(call: Sort) -> Result<Self> {
        Self::new(call.x, call.check()).named("Sort")
    }

    fn new(x: &Tensor, job: Result<impl Job + 'static>) -> Result<Self> {
        let job = job?;
        let workspace_bytes = if job.result().0.contains(&0) { Ok(0) } else { job.workspace_bytes(x) };
        let workspace_bytes = unless_declined(workspace_bytes)?;
        Ok(Self { job: Arc::new(job), operand: PlannedOperand::like(x), workspace_bytes })
    }

    /// The result's shape.
    pub fn out_shape(&self) -> &[usize] {
        self.job.result().0
    }

    /// The result's dtype.
    pub fn out_dtype(&self) -> DType {
        self.job.result().1
    }

    /// The size of the workspace that [`Plan::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes.unwrap_or(0)
    }

    /// Queues the work on the current stream. `out` is contiguous; it and the workspace may overlap nothing.
    pub fn launch(&self, x: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let launch = || {
            common_device([("x", Some(x)), ("out", Some(out)), ("workspace", workspace)])?;
            self.operand.check("x", x)?;
            let (shape, dtype) = self.job.result();
            ensure!(out.dtype() == dtype, Type, "out is {} and the result is {dtype}", out.dtype());
            ensure!(out.shape() == shape, Value, "out is {} and the result is {}", Dims(out.shape()), Dims(shape));
            ensure!(out.is_contiguous() && out.is_writable(), Value, "out must be contiguous and writable");
            ensure!(!out.may_overlap(x), Value, "out overlaps the operand");
            let lent = check_workspace(workspace, self.workspace_bytes(), &[x, out])?;
            if let Some(detour) = detour([x], Some(out)) {
                return detour.if_declined("kernel", |site| match (site.of(x), site.of(out)) {
                    (x, out) if x.device() == Device::Cpu => job::run(&*self.job, x, Some(out)).map(drop),
                    _ if self.workspace_bytes.is_none() => {
                        Err(error!(Unsupported, "the chip has no kernel for this plan"))
                    }
                    _ => self.launch(x, out, workspace),
                });
            }
            let workspace = Workspace::lent(lent)?;
            if out.size() == 0 { Ok(()) } else { self.job.launch(x, out, workspace) }
        };
        launch().named("launch")
    }
}
