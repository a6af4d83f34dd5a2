//! The first level: a sparse vector, which is values and their positions, and a dense one.

use rublas::arrays::deliver;
use ruda_core::{DType, Dims, Result, Scalar, ensure, error};
use ruda_tensor::{Results, Tensor};

use crate::{
    call::{Dense, call},
    steps::{put, take},
};

/// Where a sparse vector's values lie in a dense one, `y`. On a GPU a bad index is raised by the next synchronisation.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Positions<'a> {
    indices: &'a Tensor,
    index_base: usize,
}

impl<'a> Positions<'a> {
    /// From a vector of integers.
    pub fn new(indices: &'a Tensor) -> Self {
        Self { indices, index_base: 0 }
    }

    ruda_core::setters! {
        /// The first index: 0 or 1.
        index_base(index_base: usize);
    }

    /// `y + alpha * x`. The values of a repeated index are all added.
    pub fn axpyi(&self, alpha: impl Into<Scalar>, x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        let alpha = alpha.into();
        self.call("axpyi", [("x", x), ("y", y)], out, |indices, [x, y], out| {
            let dtype = alpha.promote(x.dtype().promote(y.dtype()));
            let terms = rublas::scal(alpha, &x.astype(dtype)?, None)?;
            deliver(&ruprim::scatter_add(&y.astype(dtype)?, indices, &terms, 0)?, dtype, out)
        })
    }

    /// The sum of `x * y`, or of `conj(x) * y`.
    pub fn doti(&self, x: &Tensor, y: &Tensor, conjugate: bool) -> Result<Tensor> {
        self.call("doti", [("x", x), ("y", y)], None, |indices, [x, y], _| {
            (if conjugate { rublas::vdot } else { rublas::dot })(x, &take(y, indices)?, None)
        })
    }

    /// The elements of `y` at the positions.
    pub fn gather(&self, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        self.call("gather", [("y", y)], out, |indices, [y], out| deliver(&take(y, indices)?, y.dtype(), out))
    }

    /// The same, which also sets those elements of `y` to zero.
    pub fn gather_zero(&self, y: &Tensor) -> Result<Tensor> {
        let results = self.call("gather_zero", [("y", y)], Some(y), |indices, [y], _| {
            y.check_writable("y")?;
            let values = take(y, indices)?;
            put(y, indices, &Tensor::zeros(values.shape(), y.dtype(), y.device())?).map(|()| (y.clone(), values))
        });
        Ok(results?.1)
    }

    /// `y`, with `x` at the positions. Where an index repeats, the last value stays.
    pub fn scatter(&self, x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        self.call("scatter", [("x", x), ("y", y)], out, |indices, [x, y], out| {
            let dtype = x.dtype().promote(y.dtype());
            out.map_or(Ok(()), |out| ruda_tensor::check_output(out, y.shape(), dtype))?;
            let in_place = out.filter(|out| out.is_same_view(y) && !out.may_overlap(x));
            let result = in_place.cloned().map_or_else(|| y.astype(dtype)?.copy(), Ok)?;
            put(&result, indices, &x.astype(result.dtype())?).and_then(|()| deliver(&result, dtype, out))
        })
    }

    /// The plane rotation `c * x + s * y` and `c * y - conj(s) * x`, at the positions. It gives the new `x` and `y`.
    pub fn roti(&self, x: &Tensor, y: &Tensor, c: f64, s: impl Into<Scalar>) -> Result<(Tensor, Tensor)> {
        let s = s.into();
        self.call("roti", [("x", x), ("y", y)], None, |indices, [x, y], _| {
            let (x, turned) = rublas::rot(x, &take(y, indices)?, c, s, None)?;
            let y = y.astype(turned.dtype())?.copy()?;
            put(&y, indices, &turned).map(|()| (x, y))
        })
    }

    /// The last operand is `y`, and any other has a value for each index.
    fn call<const N: usize, R: Results>(
        &self,
        name: &'static str,
        required: [(&str, &Tensor); N],
        out: Option<&Tensor>,
        body: impl FnOnce(&Tensor, [&Tensor; N], Option<&Tensor>) -> Result<R>,
    ) -> Result<R> {
        let operands = Dense { required, optional: [("indices", Some(self.indices))], out };
        call(name, [], operands, |[], operands, [indices], out| {
            let (indices, y, base) = (indices.unwrap_or(self.indices), operands[N - 1], self.index_base);
            ensure!(base < 2, Value, "index_base must be 0 or 1, not {base}");
            let shapes = [indices, operands[0], y].map(|x| Dims(x.shape()));
            ensure!(y.rank() == 1, Value, "y must have one axis, and is {}", shapes[2]);
            ensure!(indices.rank() == 1, Value, "indices must have one axis, and is {}", shapes[0]);
            let is_matched = N == 1 || operands[0].shape() == indices.shape();
            ensure!(is_matched, Value, "x is {} and indices is {}", shapes[1], shapes[0]);
            ensure!(y.size() > 0 || indices.size() == 0, Index, "no index is in y, which is empty");
            let given = ruprim::as_indices("indices", indices)?.astype(DType::I64)?;
            ruprim::check_range(&given, base as i64..=(y.size() + base) as i64 - 1, |index, end| {
                error!(Index, "index {index} is out of range for y, whose last is {}", end - 1)
            })?;
            // On a GPU the check has yet to run, and it alone should speak.
            let last = y.size().saturating_sub(1) as i64;
            body(
                &ruprim::clip(
                    (&ruprim::subtract(&given, base as i64)?).into(),
                    Some(0.into()),
                    Some(last.into()),
                    None,
                )?,
                operands,
                out,
            )
        })
    }
}
