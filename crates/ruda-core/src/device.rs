//! The names of devices and backends.

use std::{fmt, str::FromStr};

use crate::{Error, Result, error};

/// A place where tensors live and work runs. Naming one does not check that it is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host.
    Cpu,
    /// An NVIDIA GPU, by the driver's ordinal.
    Cuda(u16),
    /// A Huawei Ascend chip, by ACL's ordinal.
    Ascend(u16),
}

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The host.
    Cpu,
    /// NVIDIA GPUs.
    Cuda,
    /// Huawei's Ascend chips.
    Ascend,
}

/// How a backend runs an operation in one dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// On the device.
    Native,
    /// By copying to the host and back.
    ThroughHost,
    /// Not at all.
    Unsupported,
}

impl Device {
    /// The kind of this device.
    pub fn backend(self) -> Backend {
        match self {
            Self::Cpu => Backend::Cpu,
            Self::Cuda(_) => Backend::Cuda,
            Self::Ascend(_) => Backend::Ascend,
        }
    }

    /// The position among the devices of its kind.
    pub fn index(self) -> u16 {
        match self {
            Self::Cpu => 0,
            Self::Cuda(index) | Self::Ascend(index) => index,
        }
    }

    /// The error for a device whose backend was left out at compile time.
    #[doc(hidden)]
    pub fn not_built(self) -> Error {
        error!(Device, "{self} needs the `{}` feature, which this build lacks", self.backend())
    }
}

impl Backend {
    /// Every backend, present or not.
    pub const ALL: &[Self] = &[Self::Cpu, Self::Cuda, Self::Ascend];
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
        match (backend, index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            ("ascend", Ok(index)) => Ok(Self::Ascend(index)),
            _ => Err(error!(Value, "{name:?} is not a device; use \"cpu\", \"cuda\", \"cuda:N\" or \"ascend:N\"")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            _ => write!(f, "{}:{}", self.backend(), self.index()),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Ascend => "ascend",
        })
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::ThroughHost => "through-host",
            Self::Unsupported => "unsupported",
        })
    }
}
