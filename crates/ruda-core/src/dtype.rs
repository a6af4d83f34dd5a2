//! Element types and NumPy's rules for mixing them.

use std::{fmt, str::FromStr};

use crate::{Error, Result, error};

/// A family of dtypes. A cast up this order keeps a value's meaning: NumPy's `same_kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// True or false.
    Bool,
    /// Integers from zero up.
    Unsigned,
    /// Two's complement integers.
    Signed,
    /// Real floating point.
    Float,
    /// Pairs of floats.
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $kind:ident $size:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every dtype, by kind and then by size.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// NumPy's name for it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its family.
            #[inline]
            pub const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" Bool 1,
    U8 "uint8" Unsigned 1,
    U16 "uint16" Unsigned 2,
    U32 "uint32" Unsigned 4,
    U64 "uint64" Unsigned 8,
    I8 "int8" Signed 1,
    I16 "int16" Signed 2,
    I32 "int32" Signed 4,
    I64 "int64" Signed 8,
    F16 "float16" Float 2,
    BF16 "bfloat16" Float 2,
    F32 "float32" Float 4,
    F64 "float64" Float 8,
    C64 "complex64" Complex 8,
    C128 "complex128" Complex 16,
}

impl DType {
    /// The dtype of this kind and size. Two-byte floats are float16.
    #[doc(hidden)]
    #[inline]
    pub fn of(kind: Kind, size: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.kind() == kind && dtype.size() == size)
    }

    /// What moves its bits unchanged: the unsigned integer of its size, or complex128.
    #[doc(hidden)]
    #[inline]
    pub fn bits(self) -> Self {
        Self::of(Kind::Unsigned, self.size()).unwrap_or(self)
    }

    /// Bytes in one real part, which is also the alignment that the host needs.
    #[doc(hidden)]
    #[inline]
    pub fn part_size(self) -> usize {
        if self.kind() == Kind::Complex { self.size() / 2 } else { self.size() }
    }

    /// `numpy.promote_types`. float16 with bfloat16, which NumPy refuses, gives float32.
    #[inline]
    pub fn promote(self, other: Self) -> Self {
        if self == other {
            return self;
        }
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        let needed = match (low.kind(), high.kind()) {
            (Kind::Bool, _) => return high,
            (Kind::Float, Kind::Float) if low.size() == high.size() => return Self::F32,
            (a, b) if a == b => return if low.size() > high.size() { low } else { high },
            (Kind::Float, _) => low.size(),
            // An integer fits a signed integer or a float of twice its size.
            _ => 2 * low.size(),
        };
        match high.kind() {
            _ if high.part_size() >= needed => high,
            Kind::Complex => Self::C128,
            kind => Self::of(kind, needed).unwrap_or(Self::F64),
        }
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            error!(Type, "dtype {name} is not supported; use one of {}", names.join(", "))
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
