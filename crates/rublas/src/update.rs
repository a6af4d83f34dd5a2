//! The products of BLAS's second and third levels, on the general one.

use ruda_core::{Device, Dims, Index, Kind, Layout, Named, Result, Scalar, ensure, error};
use ruda_tensor::{Site, Tensor, common_device};
use ruprim::Function;

use crate::{
    Gemm, Side, Transpose,
    arrays::{apply, block, deliver, detour, lifted, matrices, swapped, widened},
    triangular::{lower_mask, square},
};

/// What is done with a product: `alpha * product + beta * c`, as in [`Gemm`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Update<'a> {
    alpha: Scalar,
    beta: Option<Scalar>,
    c: Option<&'a Tensor>,
    out: Option<&'a Tensor>,
}

impl Default for Update<'_> {
    fn default() -> Self {
        Self { alpha: Scalar::Bool(true), beta: None, c: None, out: None }
    }
}

impl<'a> Update<'a> {
    ruda_core::setters! {
        /// Scales the product.
        alpha(alpha: Scalar);
        /// Scales the addend; the default is one.
        beta(beta: Option<Scalar>);
        /// Adds `c`, broadcast to the result's shape.
        addend(c: Option<&'a Tensor>);
        /// Writes the result here. It may overlap the operands.
        out(out: Option<&'a Tensor>);
    }

    fn of(self, product: Gemm<'a>) -> Gemm<'a> {
        let product = product.alpha(self.alpha).addend(self.c).out(self.out);
        self.beta.map_or(product, |beta| product.beta(beta))
    }

    /// Runs `body` where the operands are, or else on the host.
    fn run<const N: usize>(
        self,
        name: &'static str,
        operands: [(&str, &'a Tensor); N],
        body: impl Fn([&Tensor; N], Update) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let named = operands.map(|(name, operand)| (name, Some(operand)));
        common_device(named.into_iter().chain([("the addend", self.c), ("out", self.out)])).named(name)?;
        let operands = operands.map(|operand| operand.1);
        let at = |site: &Site| {
            body(operands.map(|x| site.of(x)), Update { c: site.of_some(self.c), out: site.out(), ..self })
        };
        match detour(operands.into_iter().chain(self.c), self.out) {
            Some(detour) => detour.if_declined(name, at),
            None => body(operands, self).named(name),
        }
    }
}

fn check_vector(name: &str, x: &Tensor) -> Result<()> {
    ensure!(x.rank() > 0, Value, "{name} must have an axis");
    Ok(())
}

/// Each matrix of `a`, `[..., M, N]` once transposed, times each vector of `x`, `[..., N]`.
pub fn gemv(a: &Tensor, x: &Tensor, trans: Transpose, update: Update) -> Result<Tensor> {
    update.run("gemv", [("a", a), ("x", x)], |[a, x], update| {
        let columns = matrices("a", a)?.1[usize::from(trans == Transpose::No)];
        let shapes = [a, x].map(|operand| Dims(operand.shape()));
        ensure!(
            x.shape().last() == Some(&columns),
            Value,
            "a is {} and x is {}; x must end in {columns}",
            shapes[0],
            shapes[1]
        );
        if x.rank() == 1 {
            return update.of(Gemm::new(a, x).trans_a(trans)).run();
        }
        let [c, out] = [update.c, update.out].map(|vector| vector.map(|vector| lifted(vector, 0)).transpose());
        let (c, out) = (c?, out?);
        let product = Update { c: c.as_ref(), out: out.as_ref(), ..update }
            .of(Gemm::new(a, &lifted(x, 0)?).trans_a(trans))
            .run()?;
        product.index(&[Index::Ellipsis, Index::At(0)])
    })
}

/// The outer product of each vector of `x` with each of `y`, or with its conjugate.
pub fn ger(x: &Tensor, y: &Tensor, conjugate: bool, update: Update) -> Result<Tensor> {
    update.run("ger", [("x", x), ("y", y)], |[x, y], update| {
        check_vector("x", x).and(check_vector("y", y))?;
        let trans = if conjugate { Transpose::Conjugate } else { Transpose::Yes };
        update.of(Gemm::new(&lifted(x, 0)?, &lifted(y, 0)?).trans_b(trans)).run()
    })
}

/// `a @ b` or `b @ a`, for the symmetric matrices that one triangle of `a` stands for.
pub fn symm(a: &Tensor, b: &Tensor, lower: bool, side: Side, update: Update) -> Result<Tensor> {
    update.run("symm", [("a", a), ("b", b)], |[a, b], update| {
        side.check_fit(a, b)?;
        let stored = if lower { a.clone() } else { swapped(a) };
        let whole = ruprim::r#where(&lower_mask(square(a)?, a.device())?, &stored, &swapped(&stored))?;
        update.of(if side == Side::Left { Gemm::new(&whole, b) } else { Gemm::new(b, &whole) }).run()
    })
}

/// `a @ a.T`, or with `"T"` `a.T @ a`. One triangle is computed, and both are returned.
pub fn syrk(a: &Tensor, trans: Transpose, update: Update) -> Result<Tensor> {
    update.run("syrk", [("a", a)], |[a], update| gram(a, trans, Transpose::Yes, update))
}

/// The same with conjugate transposes. The factors are real.
pub fn herk(a: &Tensor, trans: Transpose, update: Update) -> Result<Tensor> {
    update.run("herk", [("a", a)], |[a], update| {
        let is_real = |factor: Scalar| factor.to::<ruda_core::c128>().im == 0.0;
        ensure!(is_real(update.alpha) && update.beta.is_none_or(is_real), Type, "alpha and beta must be real");
        gram(a, trans, Transpose::Conjugate, update)
    })
}

fn gram(a: &Tensor, trans: Transpose, mirror: Transpose, update: Update) -> Result<Tensor> {
    let is_complex = a.dtype().kind() == Kind::Complex;
    let letter = if mirror == Transpose::Yes { "T" } else { "C" };
    ensure!(!is_complex || [Transpose::No, mirror].contains(&trans), Value, "trans must be \"N\" or \"{letter}\"");
    let (batch, sides) = matrices("a", a)?;
    let (across, n) = if trans == Transpose::No { (a.rank() - 2, sides[0]) } else { (a.rank() - 1, sides[1]) };
    let (trans_a, trans_b) = if trans == Transpose::No { (trans, mirror) } else { (mirror, Transpose::No) };
    let whole = update.of(Gemm::new(a, a).trans_a(trans_a).trans_b(trans_b));
    let leaf = match a.device() {
        Device::Cpu => 128,
        Device::Cuda(_) => 1024,
        _ => usize::MAX,
    };
    // Real sums are the same in either order, so a whole product is symmetric already.
    if !is_complex && (n <= leaf || a.dtype().kind() < Kind::Float) {
        return whole.run();
    }
    let dtype = whole.check()?.dtype;
    #[cfg(feature = "ascend")]
    ensure!(leaf < usize::MAX, Unsupported, "the chip has no complex numbers");
    let addend = update.c.filter(|_| update.beta.is_none_or(|beta| !beta.equals(0.0)));
    let sum = if addend.is_some() { widened(dtype) } else { dtype };
    let result = Tensor::empty(&[batch, &[n, n]].concat(), sum, a.device())?;
    let reflect = |from: &Tensor, to: &Tensor| match mirror == Transpose::Conjugate && is_complex {
        true => apply(Function::Conj, &[(&swapped(from)).into()], Some(to)).map(drop),
        false => to.assign(&swapped(from)),
    };
    let mut pending = Vec::from_iter(std::iter::once(0..n));
    while let Some(span) = pending.pop() {
        let middle = span.start + (span.len() / 2).next_multiple_of(64);
        let (rows, columns) =
            if span.len() > leaf { (middle..span.end, span.start..middle) } else { (span.clone(), span) };
        let (left, right, part) = (
            a.narrow(across, rows.clone()),
            a.narrow(across, columns.clone()),
            block(&result, rows.clone(), columns.clone()),
        );
        Gemm::new(&left, &right).trans_a(trans_a).trans_b(trans_b).alpha(update.alpha).run_into(&part)?;
        if rows != columns {
            reflect(&part, &block(&result, columns.clone(), rows.clone()))?;
            pending.extend([rows, columns]);
        } else if is_complex {
            let image = Tensor::empty(part.shape(), sum, a.device())?;
            reflect(&part, &image)?;
            let mask = lower_mask(rows.len(), a.device())?;
            apply(Function::Where, &[(&mask).into(), (&part).into(), (&image).into()], Some(&part))?;
        }
    }
    if mirror == Transpose::Conjugate && is_complex {
        let diagonal = diagonal(&result)?;
        apply(Function::Real, &[(&diagonal).into()], Some(&diagonal))?;
    }
    match (addend, update.beta.filter(|beta| !beta.equals(1.0))) {
        (Some(c), Some(beta)) => crate::axpy(beta, c, &result, Some(&result)).map(drop)?,
        (Some(c), None) => apply(Function::Add, &[c.into(), (&result).into()], Some(&result)).map(drop)?,
        (None, _) => {}
    }
    deliver(&result, dtype, update.out)
}

/// A view of the diagonal of each square matrix.
pub(crate) fn diagonal(x: &Tensor) -> Result<Tensor> {
    let mut axes: Vec<_> = x.layout().axes().collect();
    let (_, stride) = axes.pop().ok_or_else(|| error!(Value, "a matrix is needed"))?;
    axes.last_mut().into_iter().for_each(|rows| rows.1 += stride);
    let (lens, strides) = axes.into_iter().unzip();
    // SAFETY: element `i` is `(i, i)`, of a matrix that is square.
    Ok(unsafe { x.reinterpret(x.dtype(), Layout::new(lens, strides)?, 0) })
}
