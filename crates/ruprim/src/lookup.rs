//! Reading and writing through an array of indices: what every indexing function comes down to.

use std::ops::RangeInclusive;

use ruda_core::{Axes, Axis, DType, Error, Kind, Result, ensure, error};
use ruda_tensor::{Tensor, Traversal};

use crate::{elementwise::is_integer, minimum};

/// Makes an error of a refused value and the bound that it was held to.
pub(crate) type Fault = fn(i64, i64) -> Error;

pub(crate) fn bad_index(index: i64, len: i64) -> Error {
    error!(Index, "index {index} is out of range for an axis of length {len}")
}

/// Integers as int32 or int64.
pub fn as_indices(name: &str, indices: &Tensor) -> Result<Tensor> {
    // An empty list has NumPy's default dtype.
    ensure!(
        is_integer(indices.dtype()) || indices.size() == 0,
        Type,
        "{name} must be integers, not {}",
        indices.dtype()
    );
    match indices.dtype() {
        DType::I32 => Ok(indices.clone()),
        // A plain cast would turn the largest into valid negative ones.
        DType::U64 => minimum(indices, i64::MAX)?.astype(DType::I64),
        _ => indices.astype(DType::I64),
    }
}

/// Refuses signed integers outside `range`. The fault's bound is one past its end. On a GPU it is raised later.
pub fn check_range(values: &Tensor, range: RangeInclusive<i64>, fault: Fault) -> Result<()> {
    debug_assert_eq!(values.dtype().kind(), Kind::Signed);
    if values.size() == 0 { Ok(()) } else { dispatch!(values.device(), lookup::check_range(values, range, fault)) }
}

/// Elements of a table that indices choose: each lies `index * stride` on from an element of `origins`.
pub(crate) struct Lookup {
    /// The table's elements at index zero. It broadcasts to the shape of what is read or written, as the indices do.
    pub(crate) origins: Tensor,
    /// int32 or int64. They may count from the end, and the backends check them.
    pub(crate) indices: Tensor,
    pub(crate) len: usize,
    pub(crate) stride: isize,
}

impl Lookup {
    /// `indices` choose along one axis of `table`.
    pub(crate) fn along(table: &Tensor, axis: usize, indices: &Tensor) -> Result<Self> {
        let (len, indices) = (table.shape()[axis], as_indices("indices", indices)?);
        ensure!(len > 0 || indices.size() == 0, Index, "no index is in range for axis {axis}, which is empty");
        Ok(Self { origins: table.narrow(axis, 0..len.min(1)), indices, len, stride: table.strides()[axis] })
    }

    /// The loops over `dense`, with its strides, those of the origins and those of the indices.
    pub(crate) fn axes(&self, dense: &Tensor) -> Axes<3> {
        let inputs = [(&self.origins).into(), (&self.indices).into()];
        let axes = Traversal::new(dense, &inputs).axes;
        axes.iter().map(|&Axis { len, strides: [a, b, c, _] }| Axis { len, strides: [a, b, c] }).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_range(&self.indices, -(self.len as i64)..=self.len as i64 - 1, bad_index)
    }

    /// Reads the elements into `out`, which has the table's dtype and overlaps nothing.
    pub(crate) fn gather(&self, out: &Tensor) -> Result<()> {
        if out.size() == 0 { self.check() } else { dispatch!(out.device(), lookup::gather(self, out)) }
    }

    /// Writes `values`, which have the table's dtype and overlap nothing. The indices vary along `axis` alone, and
    /// where one repeats, the last value stays.
    pub(crate) fn scatter(&self, values: &Tensor, axis: usize) -> Result<()> {
        if values.size() == 0 { self.check() } else { dispatch!(values.device(), lookup::scatter(self, values, axis)) }
    }
}
