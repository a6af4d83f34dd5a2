//! The choices that the functions take.

use std::str::FromStr;

use ruda_core::{Error, Result, error};

/// What is done to an operand's last two axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transpose {
    /// `"N"`: nothing.
    #[default]
    No,
    /// `"T"`: they are swapped.
    Yes,
    /// `"C"`: they are swapped, and the elements are conjugated.
    Conjugate,
}

/// Where a square matrix stands in a product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// `a @ b`.
    #[default]
    Left,
    /// `b @ a`.
    Right,
}

/// A function applied to each element of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`, keeping NaN.
    Relu,
    /// `x` times the normal distribution function of `x`: the exact form, not the tanh one.
    Gelu,
    /// `x / (1 + exp(-x))`.
    Silu,
}

impl Activation {
    /// What kernels call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::Silu => "silu",
        }
    }
}

/// How exactly float32 operands are multiplied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// With all their bits.
    #[default]
    Full,
    /// A device with TF32 tensor cores may round them to 11 significant bits first.
    Tf32,
}

impl FromStr for Transpose {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "N" => Ok(Self::No),
            "T" => Ok(Self::Yes),
            "C" => Ok(Self::Conjugate),
            _ => Err(error!(Value, "trans must be \"N\", \"T\" or \"C\", not {name:?}")),
        }
    }
}

impl FromStr for Side {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "left" => Ok(Self::Left),
            "right" => Ok(Self::Right),
            _ => Err(error!(Value, "side must be \"left\" or \"right\", not {name:?}")),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "relu" => Ok(Self::Relu),
            "gelu" => Ok(Self::Gelu),
            "silu" => Ok(Self::Silu),
            _ => Err(error!(Value, "activation must be \"relu\", \"gelu\" or \"silu\", not {name:?}")),
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "full" => Ok(Self::Full),
            "tf32" => Ok(Self::Tf32),
            _ => Err(error!(Value, "precision must be \"full\" or \"tf32\", not {name:?}")),
        }
    }
}
