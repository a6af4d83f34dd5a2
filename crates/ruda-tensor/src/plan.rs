//! The checks that every kernel-layer plan makes when it is launched.

use ruda_core::{DType, Device, Layout, Result, ensure, error};

use crate::Tensor;

/// The alignment that a workspace needs, in bytes.
const WORKSPACE_ALIGNMENT: usize = 16;

/// What a plan assumes of one operand.
#[derive(Clone, Debug)]
pub struct PlannedOperand {
    layout: Layout,
    dtype: DType,
    device: Device,
}

impl PlannedOperand {
    /// The shape, strides, dtype and device of `operand`.
    pub fn like(operand: &Tensor) -> Self {
        Self { layout: operand.layout().clone(), dtype: operand.dtype(), device: operand.device() }
    }

    /// Refuses an operand that differs in any of them.
    pub fn check(&self, name: &str, operand: &Tensor) -> Result<()> {
        let Self { layout, dtype, device } = self;
        ensure!(operand.device() == *device, Value, "{name} is on {} and the plan is for {device}", operand.device());
        ensure!(operand.dtype() == *dtype, Type, "{name} is {} and the plan is for {dtype}", operand.dtype());
        ensure!(
            operand.layout().lies_like(layout),
            Value,
            "{name} has shape {:?} and strides {:?}; the plan is for {:?} and {:?}",
            operand.shape(),
            operand.strides(),
            layout.shape(),
            layout.strides()
        );
        Ok(())
    }
}

/// The workspace, if any bytes of it are needed. It may not overlap the `others`.
pub fn check_workspace<'a>(
    workspace: Option<&'a Tensor>,
    needed: usize,
    others: &[&Tensor],
) -> Result<Option<&'a Tensor>> {
    if needed == 0 {
        return Ok(None);
    }
    let workspace = workspace.ok_or_else(|| error!(Value, "a workspace of {needed} bytes is needed"))?;
    let bytes = workspace.size() * workspace.dtype().size();
    ensure!(bytes >= needed, Value, "the workspace has {bytes} bytes, and {needed} are needed");
    let aligned = workspace.address().is_multiple_of(WORKSPACE_ALIGNMENT);
    ensure!(
        workspace.is_contiguous() && workspace.is_writable() && aligned,
        Value,
        "the workspace must be contiguous, writable and aligned to {WORKSPACE_ALIGNMENT} bytes"
    );
    ensure!(!others.iter().any(|other| other.may_overlap(workspace)), Value, "the workspace overlaps an operand");
    Ok(Some(workspace))
}
