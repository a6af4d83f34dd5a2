//! The calls, and their checks.

use std::str::FromStr;

use ruda_core::{DType, Error, Kind, Named, Result, Shape, Strides, ensure, error, resolve_axis};
use ruda_tensor::{Detour, Tensor, common_device};

use crate::{pass::Form, steps::Steps};

/// A family of `scipy.fft`'s functions. Where there are several axes, the last is the one that is halved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Function {
    /// Complex to complex.
    Fft,
    /// Its inverse.
    Ifft,
    /// Real to the first half of the spectrum.
    Rfft,
    /// Its inverse.
    Irfft,
    /// The first half of a Hermitian signal to its spectrum, which is real.
    Hfft,
    /// Its inverse.
    Ihfft,
}

/// Each family's names for one axis, for two, and for any number.
pub(crate) const NAMES: [(Function, [&str; 3]); 6] = [
    (Function::Fft, ["fft", "fft2", "fftn"]),
    (Function::Ifft, ["ifft", "ifft2", "ifftn"]),
    (Function::Rfft, ["rfft", "rfft2", "rfftn"]),
    (Function::Irfft, ["irfft", "irfft2", "irfftn"]),
    (Function::Hfft, ["hfft", "hfft2", "hfftn"]),
    (Function::Ihfft, ["ihfft", "ihfft2", "ihfftn"]),
];

impl Function {
    pub(crate) fn form(self) -> Form {
        match self {
            Self::Fft | Self::Ifft => Form::Complex,
            Self::Rfft | Self::Ihfft => Form::FromReal,
            Self::Irfft | Self::Hfft => Form::ToReal,
        }
    }

    pub(crate) fn is_inverse(self) -> bool {
        matches!(self, Self::Ifft | Self::Irfft | Self::Ihfft)
    }
}

/// Which direction is divided by the length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The inverse.
    #[default]
    Backward,
    /// Each, by the length's root.
    Ortho,
    /// The forward transform.
    Forward,
}

impl FromStr for Norm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "backward" => Ok(Self::Backward),
            "ortho" => Ok(Self::Ortho),
            "forward" => Ok(Self::Forward),
            _ => Err(error!(Value, "norm must be \"backward\", \"ortho\" or \"forward\", not {name:?}")),
        }
    }
}

/// A transform along some axes. Half types are computed in float32, and integers in float64.
///
/// ```
/// # use ruda_tensor::Tensor;
/// # use ruda_core::c128;
/// use rufft::{Function, Norm, Transform};
///
/// let image = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let spectrum = Transform::new(Function::Fft).norm(Norm::Ortho).run(&image, None)?;
/// assert_eq!(spectrum.to_vec::<c128>()?, [5.0, -1.0, -2.0, 0.0].map(c128::from));
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Transform {
    function: Function,
    name: &'static str,
    lens: Option<Strides>,
    axes: Option<Strides>,
    norm: Norm,
}

/// A transform of an operand that it fits.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) function: Function,
    /// The complex one.
    pub(crate) dtype: DType,
    pub(crate) axes: Shape,
    pub(crate) lens: Shape,
    /// What the operand is cut or padded to, and the result's.
    pub(crate) shapes: [Shape; 2],
    pub(crate) scale: f64,
}

impl Transform {
    /// Along every axis, unless some are set.
    pub fn new(function: Function) -> Self {
        Self { function, name: NAMES[function as usize].1[2], lens: None, axes: None, norm: Norm::Backward }
    }

    /// Along one axis, which is cut or padded with zeros to a transform of length `n`.
    pub fn line(function: Function, n: Option<usize>, axis: isize) -> Self {
        let lens = n.map(|n| Strides::from_slice(&[n.try_into().unwrap_or(isize::MAX)]));
        Self { name: NAMES[function as usize].1[0], lens, ..Self::new(function).axes(Some(&[axis])) }
    }

    /// Like [`Transform::new`], for the name of one of `scipy.fft`'s functions, which errors will give.
    #[doc(hidden)]
    pub fn called(name: &str) -> Option<Self> {
        let own = |(function, names): &(Function, [&'static str; 3])| {
            names.iter().find(|&&own| own == name).map(|&name| Self { name, ..Self::new(*function) })
        };
        NAMES.iter().find_map(own)
    }

    /// What errors call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The transform's lengths, where -1 is the operand's own. Without axes, they are those of the last.
    pub fn lens(self, lens: Option<&[isize]>) -> Self {
        Self { lens: lens.map(Strides::from_slice), ..self }
    }

    /// The axes to transform.
    pub fn axes(self, axes: Option<&[isize]>) -> Self {
        Self { axes: axes.map(Strides::from_slice), ..self }
    }

    ruda_core::setters! {
        /// Which direction is divided by the length.
        norm(norm: Norm);
    }

    /// Queues the work on the current stream, and returns the result. `out` may overlap `x`.
    pub fn run(&self, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        if let Some(detour) = Detour::open("rufft", [x], out) {
            return detour.if_declined(self.name, |site| self.run(site.of(x), site.out()));
        }
        let run = || {
            common_device([("x", Some(x)), ("out", out)])?;
            let problem = self.check(x)?;
            let result = problem.target(x, out)?;
            Steps::new(&problem, x.device(), usize::MAX)?.run(&problem, x, result, out)
        };
        run().named(self.name)
    }

    pub(crate) fn check(&self, x: &Tensor) -> Result<Problem> {
        let (form, rank) = (self.function.form(), x.rank());
        let count = self.axes.as_ref().or(self.lens.as_ref()).map_or(rank, |given| given.len());
        let axes: Shape = match &self.axes {
            Some(axes) => axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<_>>()?,
            None => {
                ensure!(count <= rank, Value, "s has {count} lengths, and x has only {rank} axes");
                (rank - count..rank).collect()
            }
        };
        ensure!((1..count).all(|at| !axes[..at].contains(&axes[at])), Value, "the axes {axes:?} repeat one");
        ensure!(self.lens.as_ref().is_none_or(|lens| lens.len() == count), Value, "s and axes must be equally long");
        ensure!(count > 0 || form == Form::Complex, Value, "a real transform needs at least one axis");
        let is_complex = x.dtype().kind() == Kind::Complex;
        ensure!(!is_complex || form != Form::FromReal, Type, "x must be real, not {}", x.dtype());

        let (mut lens, mut shapes) = (Shape::new(), [0, 1].map(|_| Shape::from_slice(x.shape())));
        for (at, &axis) in axes.iter().enumerate() {
            let (own, form) = (x.shape()[axis] as isize, if at + 1 == count { form } else { Form::Complex });
            let n = match self.lens.as_ref().map(|lens| lens[at]) {
                None if form == Form::ToReal => (own - 1).saturating_mul(2),
                None | Some(-1) => own,
                Some(n) => n,
            };
            ensure!(n > 0, Value, "a transform needs at least one point, and axis {axis} would have {n}");
            lens.push(n as usize);
            [shapes[0][axis], shapes[1][axis]] = form.lens(n as usize);
        }
        let points = lens.iter().map(|&n| n as f64).product::<f64>();
        let scale = match (self.norm, self.function.is_inverse()) {
            (Norm::Ortho, _) => points.sqrt().recip(),
            (Norm::Backward, true) | (Norm::Forward, false) => points.recip(),
            _ => 1.0,
        };
        let is_single = x.dtype().kind() >= Kind::Float && x.dtype().part_size() <= 4;
        Ok(Problem {
            function: self.function,
            dtype: if is_single { DType::C64 } else { DType::C128 },
            axes,
            lens,
            shapes,
            scale,
        })
    }
}
