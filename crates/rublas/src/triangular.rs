//! Products and solves with triangular matrices. Nearly all the work is in general products.

use std::ops::Range;

use ruda_core::{
    DType, Device, Dims, Index, Kind, Layout, Named, Result, Scalar, broadcast_shapes, ensure, error, pieces,
};
use ruda_tensor::{Tensor, common_device};
use ruprim::{Apply, Function};

use crate::{
    Gemm, Side, Transpose,
    arrays::{block, check_destination, deliver, detour, inexact, lifted, matrices, swapped, widened},
    cpu,
    update::diagonal,
};

/// A stack of triangular matrices, and how they meet another operand. The other triangle is never used.
///
/// ```
/// use rublas::Triangular;
/// # use ruda_tensor::Tensor;
///
/// let a = Tensor::from_slice(&[2.0, f64::NAN, 1.0, 4.0], &[2, 2])?;
/// let b = Tensor::from_slice(&[2.0, 9.0], &[2])?;
/// assert_eq!(Triangular::new(&a).solve_vectors(&b)?.to_vec::<f64>()?, [1.0, 2.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Triangular<'a> {
    a: &'a Tensor,
    lower: bool,
    side: Side,
    trans: Transpose,
    unit_diagonal: bool,
    alpha: Scalar,
    out: Option<&'a Tensor>,
}

/// The same work as `op(a)` on the left of rows.
struct Oriented {
    a: Tensor,
    lower: bool,
    b: Tensor,
    /// Of the broadcast batch, and then the rows and columns of `b`.
    shape: Vec<usize>,
}

impl<'a> Triangular<'a> {
    /// The lower triangles of `a`, on the left.
    pub fn new(a: &'a Tensor) -> Self {
        Self {
            a,
            lower: true,
            side: Side::Left,
            trans: Transpose::No,
            unit_diagonal: false,
            alpha: true.into(),
            out: None,
        }
    }

    ruda_core::setters! {
        /// Which triangle is stored.
        lower(lower: bool);
        /// Which side of the other operand it is on.
        side(side: Side);
        /// Transposes it first.
        trans(trans: Transpose);
        /// Takes the diagonal as ones, whatever is stored.
        unit_diagonal(unit_diagonal: bool);
        /// Scales the result.
        alpha(alpha: Scalar);
        /// Writes the result here. It may overlap the operands.
        out(out: Option<&'a Tensor>);
    }

    /// `trmm`: `alpha * op(a) @ b`, or `alpha * b @ op(a)`.
    pub fn multiply(&self, b: &Tensor) -> Result<Tensor> {
        self.run("trmm", b, |call, b| call.product(b))
    }

    /// `trsm`: the `x` for which that product of `x` is `alpha * b`. A zero on the diagonal gives infinities or NaN.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.run("trsm", b, |call, b| call.solution(b))
    }

    /// `trsv`: the same on the left, for each vector along the last axis of `b`.
    pub fn solve_vectors(&self, b: &Tensor) -> Result<Tensor> {
        self.run("trsv", b, |call, b| {
            let (n, shapes) = (square(call.a)?, [call.a, b].map(|operand| Dims(operand.shape())));
            ensure!(
                b.shape().last() == Some(&n),
                Value,
                "a is {} and b is {}; b must end in {n}",
                shapes[0],
                shapes[1]
            );
            let solution = Triangular { side: Side::Left, out: None, ..*call }.solution(&lifted(b, 0)?)?;
            deliver(&solution.index(&[Index::Ellipsis, Index::At(0)])?, solution.dtype(), call.out)
        })
    }

    fn run(
        &self,
        name: &'static str,
        b: &Tensor,
        body: impl Fn(&Triangular, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        common_device([("a", Some(self.a)), ("b", Some(b)), ("out", self.out)]).named(name)?;
        match detour([self.a, b], self.out) {
            Some(detour) => detour
                .always(name, |site| body(&Triangular { a: site.of(self.a), out: site.out(), ..*self }, site.of(b))),
            None => body(self, b).named(name),
        }
    }

    fn dtype(&self, b: &Tensor) -> DType {
        let natural = self.a.dtype().promote(b.dtype());
        if self.alpha.equals(1.0) { natural } else { self.alpha.promote(natural) }
    }

    fn oriented(&self, b: &Tensor) -> Result<Oriented> {
        self.side.check_fit(self.a, b)?;
        let conjugates = self.trans == Transpose::Conjugate && self.a.dtype().kind() == Kind::Complex;
        let a = if conjugates { ruprim::conj(self.a)? } else { self.a.clone() };
        let flips = (self.trans != Transpose::No) != (self.side == Side::Right);
        let (a, b) = (if flips { swapped(&a) } else { a }, self.turned(b));
        let (batch, sides) = matrices("b", &b)?;
        let batch =
            broadcast_shapes(matrices("a", &a)?.0, batch).map_err(|error| error!(Value, "the batches' {error}"))?;
        Ok(Oriented { shape: [&batch[..], &sides].concat(), a, lower: self.lower != flips, b })
    }

    fn turned(&self, x: &Tensor) -> Tensor {
        if self.side == Side::Right { swapped(x) } else { x.clone() }
    }

    fn product(&self, b: &Tensor) -> Result<Tensor> {
        let (dtype, device) = (self.dtype(b), b.device());
        let Oriented { a, lower, b, mut shape } = self.oriented(b)?;
        let (n, rank) = (square(&a)?, shape.len());
        if self.side == Side::Right {
            shape.swap(rank - 1, rank - 2);
        }
        let result = Tensor::empty(&shape, dtype, device)?;
        check_destination(&result, dtype, self.out)?;
        let mask = lower_mask(n, device)?;
        let triangle = ruprim::r#where(&if lower { mask } else { swapped(&mask) }, &a, false)?;
        if self.unit_diagonal {
            diagonal(&triangle)?.assign(&Tensor::ones(&[], a.dtype(), device)?)?;
        }
        // Each band of rows skips the zeros beside it.
        let band = n.div_ceil(8).next_multiple_of(128).max(if device == Device::Cpu { 128 } else { 1024 });
        for rows in pieces(0..n, band) {
            let steps = if lower { 0..rows.end } else { rows.start..n };
            let (left, right) = (block(&triangle, rows.clone(), steps.clone()), b.narrow(b.rank() - 2, steps));
            let alpha = if self.alpha.equals(1.0) { true.into() } else { self.alpha };
            Gemm::new(&left, &right).alpha(alpha).run_into(&self.turned(&result).narrow(rank - 2, rows))?;
        }
        deliver(&result, dtype, self.out)
    }

    fn solution(&self, b: &Tensor) -> Result<Tensor> {
        let dtype = inexact(self.dtype(b));
        let Oriented { a, lower, b, shape } = self.oriented(b)?;
        let wide = widened(self.out.map_or(dtype, |out| dtype.promote(out.dtype())));
        let x = Tensor::empty(&shape, wide, b.device())?;
        check_destination(&self.turned(&x), dtype, self.out)?;
        match self.alpha.equals(1.0) {
            true => x.assign(&b)?,
            false => {
                Apply::new(Function::Multiply, &[self.alpha.into(), (&b).into()]).dtype(wide).out(&x).run().map(drop)?
            }
        }
        if x.size() > 0 {
            let (batch, [n, m]) = matrices("b", &x)?;
            let count = batch.iter().product();
            let a = a.astype(wide)?.broadcast_to(&[batch, &[n, n]].concat())?.reshaped(&[count, n, n])?;
            System { a, x: x.reshaped(&[count, n, m])?, lower, unit_diagonal: self.unit_diagonal }.solve(0..n)?;
        }
        deliver(&self.turned(&x), dtype, self.out)
    }
}

/// Stacks of one length and dtype. `x` is contiguous, and starts as the right-hand sides.
struct System {
    a: Tensor,
    x: Tensor,
    lower: bool,
    unit_diagonal: bool,
}

impl System {
    fn solve(&self, rows: Range<usize>) -> Result<()> {
        let leaf = match self.x.device() {
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => crate::cuda::substitute::most_rows(&self.x)?,
            _ => cpu::substitute::MOST_ROWS,
        };
        if rows.len() <= leaf {
            return self.substitute(rows);
        }
        let middle = rows.start + (rows.len() / 2).next_multiple_of(leaf);
        let (top, bottom) = (rows.start..middle, middle..rows.end);
        let (first, second) = if self.lower { (top, bottom) } else { (bottom, top) };
        self.solve(first.clone())?;
        let (solved, rest) = (self.x.narrow(1, first.clone()), self.x.narrow(1, second.clone()));
        Gemm::new(&block(&self.a, second.clone(), first), &solved).alpha(-1).addend(&rest).run_into(&rest)?;
        self.solve(second)
    }

    /// An upper triangle is a lower one, read from the end.
    fn substitute(&self, rows: Range<usize>) -> Result<()> {
        let (a, x) = (block(&self.a, rows.clone(), rows.clone()), self.x.narrow(1, rows));
        let (a, x) = if self.lower { (a, x) } else { (a.flipped(1).flipped(2), x.flipped(1)) };
        match x.device() {
            Device::Cpu => cpu::substitute::run(&a, &x, self.unit_diagonal),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => crate::cuda::substitute::run(&a, &x, self.unit_diagonal),
            other => Err(other.not_built()),
        }
    }
}

impl Side {
    /// `a` is square, and can stand on this side of `b`.
    pub(crate) fn check_fit(self, a: &Tensor, b: &Tensor) -> Result<()> {
        let (n, sides, shapes) = (square(a)?, matrices("b", b)?.1, [a, b].map(|operand| Dims(operand.shape())));
        let (len, lines) = if self == Self::Left { (sides[0], "rows") } else { (sides[1], "columns") };
        ensure!(len == n, Value, "a is {} and b is {}; b must have {n} {lines}", shapes[0], shapes[1]);
        Ok(())
    }
}

pub(crate) fn square(a: &Tensor) -> Result<usize> {
    let [rows, columns] = matrices("a", a)?.1;
    ensure!(rows == columns, Value, "a must be square, and its shape is {}", Dims(a.shape()));
    Ok(rows)
}

/// True on and below the diagonal, as a view of one flag for each diagonal.
pub(crate) fn lower_mask(n: usize, device: Device) -> Result<Tensor> {
    let flags =
        Tensor::from_slice(&(0..2 * n).map(|diagonal| diagonal <= n).collect::<Vec<_>>(), &[2 * n])?.to(device)?;
    // SAFETY: element (i, j) is flag n + j - i.
    Ok(unsafe { flags.reinterpret(DType::Bool, Layout::new([n, n][..].into(), [-1, 1][..].into())?, n as isize) })
}
