//! BLAS's first level, but for the measures of one vector.

use ruda_core::{DType, Dims, Kind, Named, Result, Scalar, broadcast_shapes, ensure, resolve_axis};
use ruda_tensor::{Tensor, common_device};
use ruprim::{Apply, Function};

use crate::{
    Gemm, Transpose,
    arrays::{apply, check_destination, deliver, detour, widened},
    measure::{Measure, of_two},
};

/// `numpy.dot`: the sum over the last axis of `x` and the last but one of `y`, or its only one.
pub fn dot(x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x, y], out) {
        return detour.if_declined("dot", |site| dot(site.of(x), site.of(y), site.out()));
    }
    let multiply = || {
        common_device([("x", Some(x)), ("y", Some(y)), ("out", out)])?;
        if x.rank() == 0 || y.rank() == 0 {
            return apply(Function::Multiply, &[x.into(), y.into()], out);
        }
        let (k, inner) = (x.shape()[x.rank() - 1], y.rank().saturating_sub(2));
        ensure!(
            k == y.shape()[inner],
            Value,
            "x is {} and y is {}; the inner sizes must match",
            Dims(x.shape()),
            Dims(y.shape())
        );
        match (x.rank(), y.rank()) {
            (1, 1) => inner_product(x, y, Measure::Dot, out),
            (_, 1 | 2) => Gemm::matmul(x, y).out(out).run(),
            _ => {
                let columns = y.moved(inner, 0);
                let product = Gemm::matmul(x, &columns.reshaped(&[k, columns.shape()[1..].iter().product()])?).run()?;
                let shape = [&x.shape()[..x.rank() - 1], &columns.shape()[1..]].concat();
                deliver(&product.reshaped(&shape)?, product.dtype(), out)
            }
        }
    };
    multiply().named("dot")
}

/// `numpy.vdot`: the sum of `conj(x) * y` over all the elements, in row-major order.
pub fn vdot(x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x, y], out) {
        return detour.if_declined("vdot", |site| vdot(site.of(x), site.of(y), site.out()));
    }
    let multiply = || {
        common_device([("x", Some(x)), ("y", Some(y)), ("out", out)])?;
        ensure!(x.size() == y.size(), Value, "x has {} elements and y has {}", x.size(), y.size());
        inner_product(&x.reshaped(&[x.size()])?, &y.reshaped(&[y.size()])?, Measure::Vdot, out)
    };
    multiply().named("vdot")
}

#[inline]
fn inner_product(x: &Tensor, y: &Tensor, measure: Measure, out: Option<&Tensor>) -> Result<Tensor> {
    let trans = if measure == Measure::Vdot { Transpose::Conjugate } else { Transpose::No };
    of_two(measure, x, y, out).unwrap_or_else(|| Gemm::new(x, y).trans_a(trans).out(out).run())
}

/// `alpha * x + y`, in one pass. The two broadcast.
pub fn axpy(alpha: impl Into<Scalar>, x: &Tensor, y: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let alpha = alpha.into();
    if let Some(detour) = detour([x, y], out) {
        return detour.if_declined("axpy", |site| axpy(alpha, site.of(x), site.of(y), site.out()));
    }
    scaled(Function::MultiplyAdd, alpha, x, Some(y), out).named("axpy")
}

/// `alpha * x`.
pub fn scal(alpha: impl Into<Scalar>, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let alpha = alpha.into();
    if let Some(detour) = detour([x], out) {
        return detour.if_declined("scal", |site| scal(alpha, site.of(x), site.out()));
    }
    scaled(Function::Multiply, alpha, x, None, out).named("scal")
}

/// As in `gemm`, a factor is not rounded to a half type.
#[inline]
fn scaled(function: Function, alpha: Scalar, x: &Tensor, y: Option<&Tensor>, out: Option<&Tensor>) -> Result<Tensor> {
    let dtype = alpha.promote(y.map_or(x.dtype(), |y| x.dtype().promote(y.dtype())));
    let operands = [alpha.into(), x.into(), y.unwrap_or(x).into()];
    let call = Apply::new(function, &operands[..2 + usize::from(y.is_some())]);
    if widened(dtype) == dtype {
        return call.out(out).run();
    }
    let shape = broadcast_shapes(x.shape(), y.unwrap_or(x).shape())?;
    let out = out.cloned().map_or_else(|| Tensor::empty(&shape, dtype, x.device()), Ok)?;
    call.dtype(DType::F32).out(&out).run()
}

/// A plane rotation: `c * x + s * y`, and `c * y - conj(s) * x`.
pub fn rot(
    x: &Tensor,
    y: &Tensor,
    c: f64,
    s: impl Into<Scalar>,
    out: Option<[&Tensor; 2]>,
) -> Result<(Tensor, Tensor)> {
    let s = s.into();
    let rotate = |x: &Tensor, y: &Tensor| {
        let dtype = s.promote(Scalar::Float(c).promote(check_pair(x, y)?));
        let opposite = Scalar::Complex(-s.to::<ruda_core::c128>().conj());
        let opposite = if s.dtype().kind() == Kind::Complex { opposite } else { opposite.to::<f64>().into() };
        let turn = |own: &Tensor, other: &Tensor, s: Scalar| {
            let sum = Apply::new(Function::Multiply, &[c.into(), own.into()]).dtype(widened(dtype)).run()?;
            axpy(s, other, &sum, Some(&sum))?.astype(dtype)
        };
        Ok((turn(x, y, s)?, turn(y, x, opposite)?))
    };
    let results = match detour([x, y], None) {
        Some(detour) => detour.if_declined("rot", |site| rotate(site.of(x), site.of(y))),
        None => rotate(x, y),
    };
    results.and_then(|results| deliver_pair(results, out)).named("rot")
}

/// Copies of `y` and `x`. With `out` as `x` and `y`, they change places.
pub fn swap(x: &Tensor, y: &Tensor, out: Option<[&Tensor; 2]>) -> Result<(Tensor, Tensor)> {
    check_pair(x, y).and_then(|_| deliver_pair((y.copy()?, x.copy()?), out)).named("swap")
}

fn check_pair(x: &Tensor, y: &Tensor) -> Result<DType> {
    common_device([("x", Some(x)), ("y", Some(y))])?;
    ensure!(x.shape() == y.shape(), Value, "x is {} and y is {}; they must match", Dims(x.shape()), Dims(y.shape()));
    Ok(x.dtype().promote(y.dtype()))
}

fn deliver_pair((x, y): (Tensor, Tensor), out: Option<[&Tensor; 2]>) -> Result<(Tensor, Tensor)> {
    let Some([first, second]) = out else { return Ok((x, y)) };
    check_destination(&y, y.dtype(), Some(second))?;
    Ok((deliver(&x, x.dtype(), Some(first))?, deliver(&y, y.dtype(), Some(second))?))
}

/// `numpy.cross` of vectors of three elements, which lie along the given axes of `a`, `b` and the result.
pub fn cross(a: &Tensor, b: &Tensor, axes: [isize; 3], out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([a, b], out) {
        return detour.if_declined("cross", |site| cross(site.of(a), site.of(b), axes, site.out()));
    }
    let multiply = || {
        let device = common_device([("a", Some(a)), ("b", Some(b)), ("out", out)])?;
        let along_last = |x: &Tensor, axis| resolve_axis(axis, x.rank()).map(|axis| x.moved(axis, x.rank() - 1));
        let (a, b, dtype) = (along_last(a, axes[0])?, along_last(b, axes[1])?, a.dtype().promote(b.dtype()));
        let lens = [&a, &b].map(|x| x.shape()[x.rank() - 1]);
        ensure!(lens == [3; 2], Value, "the vectors must have 3 elements, not {} and {}", lens[0], lens[1]);
        let shape = broadcast_shapes(a.shape(), b.shape())?;
        let (axis, result) = (resolve_axis(axes[2], shape.len())?, Tensor::empty(&shape, widened(dtype), device)?);
        let part = |x: &Tensor, index: usize| x.narrow(x.rank() - 1, index % 3..index % 3 + 1);
        let product = |i, j| {
            Apply::new(Function::Multiply, &[(&part(&a, i)).into(), (&part(&b, j)).into()]).dtype(result.dtype()).run()
        };
        for i in 0..3 {
            let terms = [product(i + 1, i + 2)?, product(i + 2, i + 1)?];
            apply(Function::Subtract, &[(&terms[0]).into(), (&terms[1]).into()], Some(&part(&result, i)))?;
        }
        deliver(&result.moved(shape.len() - 1, axis), dtype, out)
    };
    multiply().named("cross")
}
