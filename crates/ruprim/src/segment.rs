//! Reductions over runs of rows.

use ruda_core::{DType, Dims, Error, Named, Result, Shape, ensure, error};
use ruda_tensor::{Tensor, common_device};

use crate::{
    Apply, Function, Reduction, detour,
    elementwise::widened,
    job::{deliver, target_for},
    lookup::as_indices,
    reduce::Fold,
    subtract,
};

/// Reduces rows `offsets[i]` to `offsets[i + 1]` of `x` into row `i` of the result.
///
/// The offsets rise from 0 to the number of rows. `reduction` is a sum, product, mean, minimum or maximum. An empty
/// segment gives its identity, or NaN for a mean.
pub fn segment_reduce(x: &Tensor, offsets: &Tensor, reduction: Reduction, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x, offsets], out) {
        return detour
            .always("segment_reduce", |site| segment_reduce(site.of(x), site.of(offsets), reduction, site.out()));
    }
    let reduce = || {
        use Reduction::*;
        let known = matches!(reduction, Sum | Prod | Mean | Min | Max);
        ensure!(known, Value, "op must be \"sum\", \"prod\", \"mean\", \"min\" or \"max\", not {:?}", reduction.name());
        let (offsets, dtype) = (checked_offsets(x, offsets, 0)?, reduction.dtype(x.dtype(), None)?);
        let mut shape = Shape::from_slice(x.shape());
        shape[0] = offsets.size() - 1;
        let target = target_for(&shape, dtype, &[("x", x), ("offsets", &offsets)], out)?;
        if reduction != Mean {
            fold_segments(x, &offsets, reduction, &target)?;
            return deliver(target, out);
        }
        // A half type's sum may overflow where its mean does not.
        let sums =
            if widened(dtype) == dtype { target.clone() } else { Tensor::empty(&shape, DType::F32, x.device())? };
        fold_segments(x, &offsets, Sum, &sums)?;
        let counts = subtract(&offsets.narrow(0, 1..shape[0] + 1), &offsets.narrow(0, 0..shape[0]))?;
        let counts = crate::arrange::along(&counts, 0, shape.len())?;
        Apply::new(Function::Divide, &[(&sums).into(), (&counts).into()]).dtype(sums.dtype()).out(&target).run()?;
        deliver(target, out)
    };
    reduce().named("segment_reduce")
}

/// `out` is contiguous, with a row for each segment, and overlaps nothing.
fn fold_segments(x: &Tensor, offsets: &Tensor, reduction: Reduction, out: &Tensor) -> Result<()> {
    if out.size() == 0 {
        return Ok(());
    }
    let rows = x.reshaped(&[x.shape()[0], out.size() / out.shape()[0]])?;
    let (fold, computed) = Fold::of(reduction, x.dtype(), out.dtype());
    dispatch!(x.device(), segment::reduce(fold, computed, &rows, offsets, out))
}

/// Contiguous int64 offsets, of which there is at least one.
///
/// On a GPU their values are checked by a kernel, and on any device another thread may change them. So a backend
/// must stay in bounds whatever they are.
pub(crate) fn checked_offsets(x: &Tensor, offsets: &Tensor, axis: usize) -> Result<Tensor> {
    let device = common_device([("x", Some(x)), ("offsets", Some(offsets))])?;
    ensure!(x.rank() > 0 && axis == 0, Value, "segments run along the first axis, which x must have");
    let listed = offsets.rank() == 1 && offsets.size() > 0;
    ensure!(listed, Value, "offsets must have one axis and start with 0, and its shape is {}", Dims(offsets.shape()));
    let offsets = as_indices("offsets", offsets)?.astype(DType::I64)?.contiguous()?;
    dispatch!(device, segment::check_offsets(&offsets, x.shape()[0]))?;
    Ok(offsets)
}

pub(crate) fn bad_offset(value: i64, rows: i64) -> Error {
    error!(Value, "offsets must rise from 0 to {rows}, and {value} is out of place")
}
