//! Python numbers, and sizes made of them.

use pyo3::{
    IntoPyObjectExt, intern,
    prelude::*,
    types::{PyBool, PyComplex, PyFloat, PyInt, PyString},
};
use ruda::{Scalar, c128};
use ruda_core::{MAX_RANK, ensure, error};

use crate::failure::{Outcome, type_name};

/// The value of a `bool`, `int`, `float` or `complex`. Subclasses, such as NumPy's, have dtypes and do not count.
pub(crate) fn builtin(object: &Bound<'_, PyAny>) -> Outcome<Option<Scalar>> {
    Ok(Some(if let Ok(flag) = object.cast_exact::<PyBool>() {
        Scalar::Bool(flag.is_true())
    } else if object.is_exact_instance_of::<PyInt>() {
        let fitting = object.extract().map(Scalar::Int).or_else(|_| object.extract().map(Scalar::UInt));
        fitting.map_err(|_| error!(Value, "an integer does not fit in 64 bits"))?
    } else if let Ok(real) = object.cast_exact::<PyFloat>() {
        Scalar::Float(real.value())
    } else if let Ok(complex) = object.cast_exact::<PyComplex>() {
        Scalar::Complex(c128::new(complex.real(), complex.imag()))
    } else {
        return Ok(None);
    }))
}

/// The value of a Python number, or of any package's scalar or array of one element.
pub(crate) fn number(name: &str, object: &Bound<'_, PyAny>) -> Outcome<Scalar> {
    if let Some(value) = builtin(object)? {
        return Ok(value);
    }
    let item = (object.call_method0(intern!(object.py(), "item")).or_else(|_| object.call_method0("__index__")))
        .or_else(|_| object.call_method0("__float__"));
    let value = item.ok().map(|item| builtin(&item)).transpose()?.flatten();
    Ok(value.ok_or_else(|| error!(Type, "{name} must be a number, not {}", type_name(object)))?)
}

pub(crate) fn real(name: &str, object: &Bound<'_, PyAny>) -> Outcome<f64> {
    let value = number(name, object)?.to::<c128>();
    Ok(Some(value.re).filter(|_| value.im == 0.0).ok_or_else(|| error!(Type, "{name} must be real"))?)
}

pub(crate) fn to_python(py: Python<'_>, value: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Scalar::Bool(flag) => flag.into_bound_py_any(py),
        Scalar::Int(integer) => integer.into_bound_py_any(py),
        Scalar::UInt(integer) => integer.into_bound_py_any(py),
        Scalar::Complex(z) => Ok(PyComplex::from_doubles(py, z.re, z.im).into_any()),
        real => real.to::<f64>().into_bound_py_any(py),
    }
}

/// An integer, or a sequence of them.
pub(crate) fn integers(name: &str, object: &Bound<'_, PyAny>) -> Outcome<Vec<isize>> {
    let one = |item: &Bound<'_, PyAny>| match item.extract() {
        Ok(integer) => Ok(integer),
        Err(_) if item.is_instance_of::<PyInt>() => {
            Err(error!(Value, "{name} has an integer that is too large").into())
        }
        Err(_) => Err(error!(Type, "{name} must be made of integers, not {}", type_name(item)).into()),
    };
    let items = if object.is_exact_instance_of::<PyInt>() { None } else { object.try_iter().ok() };
    let Some(items) = items else { return Ok(vec![one(object)?]) };
    let values = items.take(MAX_RANK + 1).map(|item| one(&item?)).collect::<Outcome<Vec<_>>>()?;
    ensure!(values.len() <= MAX_RANK, Value, "{name} has more than the limit of {MAX_RANK} axes");
    Ok(values)
}

/// Like [`integers`], for what may be `None`.
pub(crate) fn optional_integers(name: &str, object: Option<&Bound<'_, PyAny>>) -> Outcome<Option<Vec<isize>>> {
    object.map(|object| integers(name, object)).transpose()
}

pub(crate) fn integer(name: &str, object: &Bound<'_, PyAny>) -> Outcome<isize> {
    Ok(object.extract().map_err(|_| match object.is_instance_of::<PyInt>() {
        true => error!(Value, "{name} is too large"),
        false => error!(Type, "{name} must be an integer, not {}", type_name(object)),
    })?)
}

/// A bool, or 0 or 1. BLAS's letters, such as "U", would all be true.
pub(crate) fn flag(name: &str, object: &Bound<'_, PyAny>) -> Outcome<bool> {
    let number = || object.extract::<u8>().ok().filter(|&number| number < 2).map(|number| number == 1);
    let value = object.extract().ok().or_else(number);
    Ok(value.ok_or_else(|| error!(Type, "{name} must be True or False, not {}", type_name(object)))?)
}

pub(crate) fn text<'a>(name: &str, object: &'a Bound<'_, PyAny>) -> Outcome<&'a str> {
    let text =
        object.cast::<PyString>().map_err(|_| error!(Type, "{name} must be a string, not {}", type_name(object)))?;
    Ok(text.to_str()?)
}

/// An integer that is not negative.
pub(crate) fn count(name: &str, object: &Bound<'_, PyAny>) -> Outcome<usize> {
    let value = integer(name, object)?;
    Ok(value.try_into().map_err(|_| error!(Value, "{name} cannot be negative, and is {value}"))?)
}

/// A sequence or an array of integers that are not negative. One more than `expected` is enough to refuse it.
pub(crate) fn counts(name: &str, object: &Bound<'_, PyAny>, expected: usize) -> Outcome<Vec<usize>> {
    let list = object.call_method0(intern!(object.py(), "tolist")).unwrap_or_else(|_| object.clone());
    let items = list.try_iter().map_err(|_| error!(Type, "{name} must be a sequence, not {}", type_name(object)))?;
    items.take(list.len().unwrap_or(expected + 1)).map(|item| count(name, &item?)).collect()
}

pub(crate) fn shape(object: &Bound<'_, PyAny>) -> Outcome<Vec<usize>> {
    let lens = integers("the shape", object)?;
    ensure!(lens.iter().all(|&len| len >= 0), Value, "the shape {lens:?} has a negative length");
    Ok(lens.into_iter().map(isize::unsigned_abs).collect())
}

/// A pointer, a handle or a size, which C libraries' wrappers give as integers.
pub(crate) fn address(name: &str, object: &Bound<'_, PyAny>) -> Outcome<usize> {
    let value: i128 =
        object.extract().map_err(|_| error!(Type, "{name} must be an integer, not {}", type_name(object)))?;
    Ok(value.try_into().map_err(|_| error!(Value, "{name} cannot be {value}"))?)
}
