//! Tridiagonal systems, by elimination with partial pivoting.

use ruda_core::{DType, Result, piece};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;

use super::{number::Number, own};
use crate::tridiagonal::singular;

const TASK_ROWS: usize = 1 << 13;

/// `work` is `[4, systems, side]`: the three diagonals, the outer ones ending in a zero, and `b`, which becomes `x`.
pub(crate) fn solve(work: &Tensor, systems: usize, side: usize) -> Result<()> {
    let solve_one = match work.dtype() {
        DType::F32 => solve_one::<f32>,
        DType::C64 => solve_one::<ruda_core::c64>,
        DType::C128 => solve_one::<ruda_core::c128>,
        _ => solve_one::<f64>,
    };
    let each = TASK_ROWS.div_ceil(side);
    try_parallel_for(systems.div_ceil(each), |task| {
        piece(task, each, systems).try_for_each(|system| solve_one(work, system, systems, side))
    })
}

fn solve_one<T: Number>(work: &Tensor, system: usize, systems: usize, side: usize) -> Result<()> {
    // SAFETY: only this task has this system.
    let part = |part: usize| unsafe { own::<T>(work, piece(part * systems + system, side, work.size())) };
    let [lower, diagonal, upper, b] = [0, 1, 2, 3].map(part);
    // `lower` becomes the second diagonal above, which swaps fill in.
    for row in 0..side {
        let mut rows = [[diagonal[row], upper[row], T::zero(), b[row]], [T::zero(); 4]];
        if row + 1 < side {
            rows[1] = [lower[row], diagonal[row + 1], upper[row + 1], b[row + 1]];
        }
        let [pivot, other] = if rows[1][0].size() > rows[0][0].size() { [rows[1], rows[0]] } else { rows };
        if pivot[0] == T::zero() {
            return Err(singular(system as i64, row as i64));
        }
        [diagonal[row], upper[row], lower[row], b[row]] = pivot;
        if row + 1 < side {
            let factor = other[0].over(pivot[0]);
            [diagonal[row + 1], upper[row + 1], b[row + 1]] = [1, 2, 3].map(|at| other[at] - factor * pivot[at]);
        }
    }
    let mut later = [T::zero(); 2];
    for row in (0..side).rev() {
        b[row] = (b[row] - upper[row] * later[0] - lower[row] * later[1]).over(diagonal[row]);
        later = [b[row], later[0]];
    }
    Ok(())
}
