//! The one error type.

use std::fmt;

/// The result of any fallible Ruda call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the classes that Python's exceptions have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, size or option is wrong.
    Value,
    /// A dtype is wrong.
    Type,
    /// An index is out of range.
    Index,
    /// An axis is out of range.
    Axis,
    /// An allocation failed, even after cached memory was given back.
    Memory,
    /// A device, its driver or its compiler is missing or has failed.
    Device,
    /// The call makes sense, but this backend cannot do it.
    Unsupported,
    /// The ranks of a collective disagree, or one has died or does not answer.
    Collective,
    /// A wait for other ranks was given up, as on Ctrl-C.
    Interrupted,
}

/// A failure, with the name of the function that the user called.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    function: Option<&'static str>,
    message: String,
}

impl Error {
    /// An error that names no function yet.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, function: None, message: message.into() }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, without the function's name.
    pub fn reason(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = self.0.function {
            write!(f, "{function}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Puts a function's name on its errors.
pub trait Named {
    /// The outermost name wins, since that is the function that the user called.
    #[must_use]
    fn named(self, function: &'static str) -> Self;
}

impl<T> Named for Result<T> {
    #[inline]
    fn named(mut self, function: &'static str) -> Self {
        if let Err(error) = &mut self {
            error.0.function = Some(function);
        }
        self
    }
}

/// Builds an [`Error`] from an [`ErrorKind`] variant and a format string.
#[doc(hidden)]
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error!($($error)+).into());
        }
    };
}
