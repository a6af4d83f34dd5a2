//! Reductions: `ruprim/reduce.py`, an axis at a time, in rounds of short folds.

use std::cmp::Reverse;

use ruda_ascend::{Module, te_module};
use ruda_core::{DType, Layout, Result, Scalar, Shape, f16, step_count};
use ruda_tensor::{
    Tensor,
    ascend::{Array, FLOATS, MOVE, Program, bucket, declined, json},
};

use crate::reduce::{Fold, Pass};

static REDUCE: Module = te_module!("ruprim/reduce.py", FLOATS, MOVE);

/// The most elements that one round folds into one. TE may add them in a row, which loses digits as a sum grows.
const WIDEST_ROUND: usize = 64;
const NARROWEST_ROUND: usize = 8;

pub(crate) fn is_native(fold: Fold, stored: DType, computed: DType, result: DType) -> bool {
    let is_float = |dtype| matches!(dtype, DType::F16 | DType::F32);
    matches!(fold, Fold::Sum | Fold::Min | Fold::Max | Fold::Squares)
        && [stored, computed, result].into_iter().all(is_float)
}

/// The result, and the strides that its axes have in `out`.
pub(crate) fn plan(program: &mut Program, pass: &Pass, x: &Tensor, dtype: DType) -> Result<(Array, Layout)> {
    if !is_native(pass.fold, pass.stored, pass.computed, dtype) || pass.divisor == Some(0.0) {
        return Err(declined(format_args!("this reduction of {} into {dtype}", pass.stored)));
    }
    let mut axes: Vec<_> =
        pass.kept.iter().map(|axis| (axis, false)).chain(pass.reduced.iter().map(|axis| (axis, true))).collect();
    axes.retain(|(axis, _)| axis.len > 1);
    axes.sort_by_key(|(axis, _)| Reverse(axis.strides[0].unsigned_abs().wrapping_sub(1)));
    let layout =
        Layout::new(axes.iter().map(|axis| axis.0.len).collect(), axes.iter().map(|axis| axis.0.strides[0]).collect())?;
    // SAFETY: these are the axes of `x`.
    let mut view = unsafe { x.reinterpret(x.dtype(), layout, 0) };
    let reduced: Vec<_> = (0..axes.len()).filter(|&axis| axes[axis].1).collect();
    for &axis in reduced.iter().filter(|&&axis| axes[axis].0.strides[0] < 0) {
        view = view.flipped(axis);
    }

    let (mut values, mut fold) = (program.load(&view)?, pass.fold);
    if fold == Fold::Squares {
        let total = fold_axes(program, &values, &reduced, Fold::Sum)?;
        let center = quotient(program, &total, step_count(&pass.reduced) as f64, false, DType::F32)?;
        values = program.map(REDUCE.entry("squared_distance"), &[values, center], DType::F32, json!({}))?;
        fold = Fold::Sum;
    }
    let total = fold_axes(program, &values, &reduced, fold)?;
    let result = match pass.divisor {
        Some(divisor) => quotient(program, &total, divisor, pass.root, dtype)?,
        None => program.cast(&total, dtype)?,
    };
    Ok((result, Layout::new(total.shape, axes.iter().map(|axis| axis.0.strides[1]).collect())?))
}

pub(crate) fn workspace_bytes(pass: &Pass, x: &Tensor, dtype: DType) -> Result<usize> {
    let mut program = Program::new(x.device());
    plan(&mut program, pass, x, dtype).and_then(|_| program.workspace_bytes())
}

/// `out` is contiguous.
pub(crate) fn run(pass: &Pass, x: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
    let mut program = Program::new(x.device());
    let (result, layout) = plan(&mut program, pass, x, out.dtype())?;
    // SAFETY: these are the axes of `out`.
    program.store(&unsafe { out.reinterpret(out.dtype(), layout, 0) }, &result)?;
    program.run(workspace)
}

fn quotient(program: &mut Program, total: &Array, divisor: f64, root: bool, dtype: DType) -> Result<Array> {
    let inputs = [total.clone(), program.number(divisor.into(), DType::F32)];
    Ok(program.map(REDUCE.entry("quotient"), &inputs, dtype, json!({"root": root}))?.shaped(&total.shape))
}

/// Leaves those axes with length one.
fn fold_axes(program: &mut Program, values: &Array, axes: &[usize], fold: Fold) -> Result<Array> {
    axes.iter().rev().try_fold(values.clone(), |values, &axis| {
        let [outer, inner] = [&values.shape[..axis], &values.shape[axis + 1..]].map(|lens| lens.iter().product());
        let mut shape = values.shape.clone();
        let len = std::mem::replace(&mut shape[axis], 1);
        Ok(fold_middle(program, values.shaped(&[outer, len, inner]), fold)?.shaped(&shape))
    })
}

fn fold_middle(program: &mut Program, mut values: Array, fold: Fold) -> Result<Array> {
    let largest = if values.dtype == DType::F16 { f16::MAX.into() } else { f32::MAX };
    let (function, identity, dtype) = match fold {
        Fold::Min => ("min", largest, values.dtype),
        Fold::Max => ("max", -largest, values.dtype),
        _ => ("sum", 0.0, DType::F32),
    };
    let (outer, inner) = (values.shape[0], values.shape[2]);
    if outer == 1 {
        values = program.pad(&values, 1, bucket(values.shape[1], inner), Scalar::from(identity))?;
    }
    while values.shape[1] > 1 {
        let len = values.shape[1];
        let width = (NARROWEST_ROUND.min(len)..=WIDEST_ROUND)
            .rev()
            .find(|&width| len.is_multiple_of(width))
            .unwrap_or(WIDEST_ROUND);
        let groups = len.div_ceil(width);
        // TE has another template for a last axis, so one of length one is left out.
        let lanes = [inner].into_iter().filter(|&inner| inner > 1);
        let shape = |lens: &[usize]| lens.iter().copied().chain(lanes.clone()).collect::<Shape>();
        let input =
            program.pad(&values, 1, groups * width, Scalar::from(identity))?.shaped(&shape(&[outer * groups, width]));
        let output = program.empty(&shape(&[outer * groups]), dtype);
        let folded = program.launch_rows(REDUCE.entry("fold"), &[input], output, json!({"function": function}))?;
        values = folded.shaped(&[outer, groups, inner]);
    }
    Ok(values)
}
