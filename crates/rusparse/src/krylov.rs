//! Iterative solvers. The vectors stay on the device, and only their products come to the host.

use std::fmt;

use rublas::{Transpose, arrays::widened};
use ruda_core::{DType, Device, Dims, Kind, Result, Scalar, c128, ensure};
use ruda_tensor::{Results, Tensor};

use crate::{
    Factors, Matrix, Product,
    call::{Dense, call},
};

/// Something near the inverse of the matrix.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Preconditioner<'a> {
    /// Solves with these.
    Factors(&'a Factors),
    /// Multiplies by this.
    Matrix(&'a Matrix),
    /// Calls this with a vector, on the host if the matrix is on Ascend.
    Function(&'a dyn Fn(&Tensor) -> Result<Tensor>),
}

/// How a solver ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Convergence {
    /// The residual is within the tolerance.
    Converged,
    /// It is not, after so many iterations.
    Exhausted(usize),
    /// A step would have divided by zero, or was not finite.
    BrokeDown,
}

impl Results for Convergence {
    fn returned(self, _: Device, _: Option<&Tensor>) -> Result<Self> {
        Ok(self)
    }
}

/// A solver's options. It stops once the residual's norm is at most `rtol * norm(b)` or `atol`.
///
/// ```
/// # use ruda_tensor::Tensor;
/// use rusparse::{Convergence, Format, Krylov, Matrix, Preconditioner};
///
/// let a = Matrix::from_dense(&Tensor::from_slice(&[4.0, 1.0, 1.0, 3.0], &[2, 2])?, Format::Csr)?;
/// let (factors, b) = (rusparse::ic0(&a)?, Tensor::from_slice(&[6.0, 7.0], &[2])?);
/// let (x, convergence) = Krylov::default().preconditioner(Preconditioner::Factors(&factors)).cg(&a, &b)?;
/// assert_eq!((x.to_vec::<f32>()?, convergence), (vec![1.0, 2.0], Convergence::Converged));
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Krylov<'a> {
    x0: Option<&'a Tensor>,
    preconditioner: Option<Preconditioner<'a>>,
    rtol: f64,
    atol: f64,
    maxiter: Option<usize>,
    callback: Option<Callback<'a>>,
}

type Callback<'a> = &'a dyn Fn(&Tensor) -> Result<()>;

impl fmt::Debug for Krylov<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Krylov").field("rtol", &self.rtol).field("atol", &self.atol).finish_non_exhaustive()
    }
}

impl Default for Krylov<'_> {
    fn default() -> Self {
        Self { x0: None, preconditioner: None, rtol: 1e-5, atol: 0.0, maxiter: None, callback: None }
    }
}

/// The residual is scaled to about one, so that its products neither overflow nor underflow.
struct State<'a> {
    a: &'a Matrix,
    options: Krylov<'a>,
    x: Tensor,
    residual: Tensor,
    scale: f64,
    tolerance: f64,
    maxiter: usize,
}

impl<'a> Krylov<'a> {
    ruda_core::setters! {
        /// The first guess; by default zero.
        x0(x0: Option<&'a Tensor>);
        /// SciPy's `M`.
        preconditioner(preconditioner: Option<Preconditioner<'a>>);
        /// The relative tolerance; by default 1e-5.
        rtol(rtol: f64);
        /// The absolute tolerance; by default zero.
        atol(atol: f64);
        /// The most iterations; by default ten for each row.
        maxiter(maxiter: Option<usize>);
        /// Is shown the solution after each iteration. Its error stops the solver.
        callback(callback: Option<&'a dyn Fn(&Tensor) -> Result<()>>);
    }

    /// Conjugate gradients, for a Hermitian positive definite matrix.
    pub fn cg(&self, a: &Matrix, b: &Tensor) -> Result<(Tensor, Convergence)> {
        self.run("cg", a, b, |state| {
            let (residual, image) = (&state.residual, state.residual.copy()?);
            let (direction, mut last) = (Tensor::zeros(image.shape(), image.dtype(), image.device())?, c128::ONE);
            state.iterate(|| {
                let corrected = state.precondition(residual)?;
                let rho = inner(residual, &corrected)?;
                let beta = quotient(rho, std::mem::replace(&mut last, rho))?;
                add(beta, &direction, &corrected, &direction)?;
                Product::spmv(state.a, &direction).out(&image).run()?;
                state.advance(quotient(rho, inner(&direction, &image)?)?, &direction, &image)
            })
        })
    }

    /// Stabilised biconjugate gradients, for any square matrix.
    pub fn bicgstab(&self, a: &Matrix, b: &Tensor) -> Result<(Tensor, Convergence)> {
        self.run("bicgstab", a, b, |state| {
            let (residual, shadow) = (&state.residual, state.residual.copy()?);
            let zeros = || Tensor::zeros(shadow.shape(), shadow.dtype(), shadow.device());
            let (direction, image, second_image) = (zeros()?, zeros()?, zeros()?);
            let [mut last, mut alpha, mut omega] = [c128::ONE; 3];
            state.iterate(|| {
                let rho = inner(&shadow, residual)?;
                let beta = quotient(rho, std::mem::replace(&mut last, rho))? * quotient(alpha, omega)?;
                add(-omega, &image, &direction, &direction)?;
                add(beta, &direction, residual, &direction)?;
                let corrected = state.precondition(&direction)?;
                Product::spmv(state.a, &corrected).out(&image).run()?;
                alpha = quotient(rho, inner(&shadow, &image)?)?;
                state.advance(alpha, &corrected, &image)?;
                if state.has_converged()? {
                    return Ok(());
                }
                let corrected = state.precondition(residual)?;
                Product::spmv(state.a, &corrected).out(&second_image).run()?;
                omega = quotient(inner(&second_image, residual)?, inner(&second_image, &second_image)?)?;
                state.advance(omega, &corrected, &second_image)
            })
        })
    }

    fn run(
        &self,
        name: &'static str,
        a: &Matrix,
        b: &Tensor,
        solve: impl FnOnce(&State) -> Result<Convergence>,
    ) -> Result<(Tensor, Convergence)> {
        let inverse = match self.preconditioner {
            Some(Preconditioner::Factors(factors)) => factors.l(),
            Some(Preconditioner::Matrix(matrix)) => matrix,
            _ => a,
        };
        let operands = Dense { required: [("b", b)], optional: [("x0", self.x0)], out: None };
        call(name, [("a", a), ("M", inverse)], operands, |[a, inverse], [b], [x0], _| {
            let (side, Self { rtol, atol, maxiter, .. }) = (a.check_square()?, *self);
            ensure!(inverse.shape == a.shape, Value, "a is {} and M is {}", Dims(&a.shape), Dims(&inverse.shape));
            ensure!(rtol >= 0.0 && atol >= 0.0, Value, "rtol is {rtol} and atol is {atol}; neither can be negative");
            ensure!(maxiter != Some(0), Value, "maxiter must be at least 1");
            let dtypes = [Some(b), x0].into_iter().flatten().map(Tensor::dtype).chain([inverse.dtype()]);
            let dtype = widened(dtypes.fold(a.dtype(), DType::promote));
            let (b, a) = (vector("b", b, side, dtype)?, &if a.dtype() == dtype { a.clone() } else { a.astype(dtype)? });
            let size = norm(&b)?;
            let (x, residual) = match x0.map(|x0| vector("x0", x0, side, dtype)).transpose()?.filter(|_| size != 0.0) {
                Some(x0) => (x0.copy()?, Product::spmv(a, &x0).alpha(-1).addend(&b).run()?),
                None => (Tensor::zeros(&[side], dtype, b.device())?, b),
            };
            let reach = if dtype.part_size() == 4 { 120.0 } else { 1000.0 };
            let scale = if size.is_finite() { (-size.log2().round()).clamp(-reach, reach).exp2() } else { 1.0 };
            let factors;
            let preconditioner = match self.preconditioner {
                Some(Preconditioner::Factors(given)) => {
                    factors = given.to(a.device())?;
                    Some(Preconditioner::Factors(&factors))
                }
                Some(Preconditioner::Matrix(_)) => Some(Preconditioner::Matrix(inverse)),
                other => other,
            };
            let state = State {
                a,
                options: Krylov { preconditioner, ..*self },
                x,
                residual: rublas::scal(scale, &residual, None)?,
                scale,
                tolerance: atol.max(rtol * size) * scale,
                maxiter: maxiter.unwrap_or(side.saturating_mul(10).max(1)),
            };
            let ending = if size.is_finite() { solve(&state)? } else { Convergence::BrokeDown };
            Ok((state.x, ending))
        })
    }
}

/// Why an iteration stopped short.
enum Stop {
    BrokeDown,
    Failed(ruda_core::Error),
}

impl From<ruda_core::Error> for Stop {
    fn from(error: ruda_core::Error) -> Self {
        Self::Failed(error)
    }
}

impl State<'_> {
    fn iterate(&self, mut step: impl FnMut() -> Result<(), Stop>) -> Result<Convergence> {
        for _ in 0..self.maxiter {
            if self.has_converged()? {
                return Ok(Convergence::Converged);
            }
            match step() {
                Ok(()) => self.options.callback.map_or(Ok(()), |callback| callback(&self.x))?,
                Err(Stop::BrokeDown) => return Ok(Convergence::BrokeDown),
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        Ok(if self.has_converged()? { Convergence::Converged } else { Convergence::Exhausted(self.maxiter) })
    }

    fn has_converged(&self) -> Result<bool> {
        Ok(inner(&self.residual, &self.residual)?.re.sqrt() <= self.tolerance)
    }

    fn precondition(&self, x: &Tensor) -> Result<Tensor> {
        match self.options.preconditioner {
            None => Ok(x.clone()),
            Some(Preconditioner::Factors(factors)) => factors.solve(x, Transpose::No, None),
            Some(Preconditioner::Matrix(inverse)) => Product::spmv(inverse, x).run(),
            Some(Preconditioner::Function(function)) => {
                vector("what M gives", &function(&x.copy()?)?.to(x.device())?, x.size(), x.dtype())
            }
        }
    }

    /// Moves along a direction, whose product with the matrix is `image`.
    fn advance(&self, step: c128, direction: &Tensor, image: &Tensor) -> Result<(), Stop> {
        add(step / self.scale, direction, &self.x, &self.x)?;
        Ok(add(-step, image, &self.residual, &self.residual)?)
    }
}

/// As in SciPy, it may be given as a column.
fn vector(name: &str, x: &Tensor, len: usize, dtype: DType) -> Result<Tensor> {
    ensure!(x.shape() == [len] || x.shape() == [len, 1], Value, "a has {len} rows, and {name} is {}", Dims(x.shape()));
    ensure!(x.dtype().kind() <= dtype.kind(), Type, "{name} is {}, and the system is {dtype}", x.dtype());
    crate::steps::flat(x)?.astype(dtype)
}

fn norm(x: &Tensor) -> Result<f64> {
    Ok(rublas::nrm2(x, None)?.item()?.to())
}

fn inner(x: &Tensor, y: &Tensor) -> Result<c128> {
    Ok(rublas::vdot(x, y, None)?.item()?.to())
}

fn quotient(above: c128, below: c128) -> Result<c128, Stop> {
    Some(above.fdiv(below)).filter(|quotient| quotient.is_finite()).ok_or(Stop::BrokeDown)
}

/// Sets `out` to `factor * x + y`.
fn add(factor: c128, x: &Tensor, y: &Tensor, out: &Tensor) -> Result<()> {
    let factor = if out.dtype().kind() == Kind::Complex { Scalar::Complex(factor) } else { factor.re.into() };
    rublas::axpy(factor, x, y, Some(out)).map(drop)
}
