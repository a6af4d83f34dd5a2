//! The tensor that has operators.

use std::{borrow::Borrow, fmt, ops::Deref};

use ruda_core::{DType, Device, Element, Index, Result, Scalar};
use ruda_tensor::{Operand, Tensor};

/// A [`Tensor`] with operators. It derefs to one, so every library takes it, and `Array::from` wraps their results.
///
/// `+ - * / % & | ^ << >>`, `-x` and `!x` broadcast and promote as NumPy's do, so `/` of integers gives float64, and `%`
/// has the sign of its divisor. Each gives a `Result<Array>`. One side is an array, and the other may be an array, a
/// tensor, a number, or a `Result` whose error is passed on.
///
/// ```
/// use ruda::{Array, ErrorKind, ruprim};
///
/// let a = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let b = Array::from_slice(&[10.0f32, 20.0], &[2])?;
/// assert_eq!((&a + &b * 2.0)?.to_vec::<f32>()?, [21.0, 42.0, 23.0, 44.0]);
/// assert_eq!((ruprim::square(&a) - &a)?.to_vec::<f32>()?, [0.0, 2.0, 6.0, 12.0]);
///
/// // Rust allows no operator between a `Result` and a number or another `Result`, so those take one more `?`.
/// assert_eq!(((&a * &a)? - a.t() * 2)?.to_vec::<f32>()?, [-1.0, -2.0, 5.0, 8.0]);
///
/// // Nor does it deref through a `?`, so an array that has no name takes `&*` where a function wants a tensor.
/// assert_eq!(ruprim::tril(&*(&a + 1)?, 0)?.to_vec::<f32>()?, [2.0, 0.0, 4.0, 5.0]);
///
/// assert_eq!((&b + a.reshape(&[4])? * 2.0).unwrap_err().kind(), ErrorKind::Value);
/// # Ok::<(), ruda::Error>(())
/// ```
///
/// A number on the left is an `f64`, an `i64` or a [`c128`](crate::c128), so that a literal needs no suffix. There is no
/// `+=`, which could not return an error: [`Apply::out`](ruprim::Apply::out) works in place.
#[derive(Clone)]
pub struct Array(Tensor);

/// Declares methods that are a tensor's own, with the result wrapped.
macro_rules! wrapped {
    ($($name:ident($(&$this:ident $(,)?)? $($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`], as an array.")]
        pub fn $name($(&$this,)? $($argument: $type),*) -> Result<Self> {
            Tensor::$name($($this,)? $($argument),*).map(Self)
        }
    )*};
}

impl Array {
    /// [`Tensor::from_slice`], as an array.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Tensor::from_slice(values, shape).map(Self)
    }

    wrapped! {
        zeros(shape: &[usize], dtype: DType, device: Device);
        ones(shape: &[usize], dtype: DType, device: Device);
        full(shape: &[usize], value: impl Into<Scalar>, dtype: DType, device: Device);
        arange(start: impl Into<Scalar>, stop: impl Into<Scalar>, step: impl Into<Scalar>, dtype: DType, device: Device);
        copy(&self);
        contiguous(&self);
        astype(&self, dtype: DType);
        to(&self, device: Device);
        transpose(&self, axes: &[isize]);
        index(&self, indices: &[Index]);
        reshape(&self, shape: &[isize]);
        broadcast_to(&self, shape: &[usize]);
    }

    /// [`Tensor::t`], as an array.
    #[must_use]
    pub fn t(&self) -> Self {
        Self(self.0.t())
    }

    /// [`rublas::matmul`], which is Python's `@`.
    #[cfg(feature = "blas")]
    pub fn matmul(&self, other: &impl Borrow<Tensor>) -> Result<Self> {
        rublas::matmul(self, other.borrow()).map(Self)
    }
}

impl Deref for Array {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl Borrow<Tensor> for Array {
    fn borrow(&self) -> &Tensor {
        self
    }
}

impl From<Tensor> for Array {
    fn from(tensor: Tensor) -> Self {
        Self(tensor)
    }
}

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        array.0
    }
}

// Deref does not reach the libraries' generic arguments.
impl<'a> From<&'a Array> for Operand<'a> {
    fn from(array: &'a Array) -> Self {
        Self::Tensor(array)
    }
}

impl<'a> From<&'a Array> for Option<&'a Tensor> {
    fn from(array: &'a Array) -> Self {
        Some(array)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
