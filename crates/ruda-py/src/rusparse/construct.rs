//! Matrices from arrays.

use pyo3::prelude::*;
use ruda::{
    Device, Tensor,
    rusparse::{Assembly, Matrix},
};
use ruda_core::error;

use super::{Optional, Owned, Storage, format, matrix::PyMatrix, pair};
use crate::{
    Object, device, dtype,
    failure::{Outcome, named},
    interop::Call,
    scalar,
};

/// The arrays on the device, or else on that of the first.
fn placed<'py>(arrays: &[Owned<'py>], device: Optional) -> Outcome<(Call<'py>, Vec<Tensor>, Option<Device>)> {
    let (mut call, device) = (Call::lengthy(arrays[0].py()), device.map(device::parse).transpose()?);
    let tensors = call.inputs(arrays)?;
    Ok((call, tensors, device))
}

/// Ascend's matrices are made on the host, where their arrays often are already.
fn made_on(device: Option<Device>, x: &Tensor) -> ruda::Result<Tensor> {
    device.filter(|device| !matches!(device, Device::Ascend(_))).map_or(Ok(x.clone()), |device| x.to(device))
}

fn moved(device: Option<Device>, a: Matrix) -> ruda::Result<Matrix> {
    a.to(device.unwrap_or(a.device()))
}

#[pyfunction]
pub(super) fn from_dense(dense: Owned, storage: Storage, device: Optional) -> Outcome<PyMatrix> {
    named("asmatrix", || {
        let ((call, arrays, device), format) = (placed(&[dense], device)?, format(&storage)?);
        call.run(|| moved(device, Matrix::from_dense(&made_on(device, &arrays[0])?, format)?)).map(PyMatrix)
    })
}

#[pyfunction]
pub(super) fn assemble<'py>(
    name: &str,
    arrays: Vec<Owned<'py>>,
    shape: Optional,
    index_base: Object,
    index_dtype: Optional,
    storage: Option<Storage>,
    device: Optional,
) -> Outcome<PyMatrix> {
    let names = ["coo_matrix", "csr_matrix", "csc_matrix", "bsr_matrix", "ell_matrix", "hyb_matrix"];
    named(names.into_iter().find(|&known| known == name).unwrap_or("asmatrix"), || {
        let assembly = Assembly::default()
            .shape(shape.map(|shape| pair("shape", shape)).transpose()?)
            .index_base(scalar::count("index_base", index_base)?)
            .index_dtype(dtype::parse_optional(index_dtype)?)
            .format(storage.as_ref().map(format).transpose()?);
        let (call, arrays, device) = placed(&arrays, device)?;
        let make = || {
            let arrays = arrays.iter().map(|x| made_on(device, x)).collect::<ruda::Result<Vec<_>>>()?;
            match (&name[..3], &arrays[..]) {
                ("coo", [data, row, col]) => assembly.coo(data, row, col),
                ("csr", [data, indices, indptr]) => assembly.csr(data, indices, indptr),
                ("csc", [data, indices, indptr]) => assembly.csc(data, indices, indptr),
                ("bsr", [data, indices, indptr]) => assembly.bsr(data, indices, indptr),
                ("ell", [data, indices]) => assembly.ell(data, indices),
                ("hyb", [data, indices, rest, row, col]) => assembly.hyb([data, indices], [rest, row, col]),
                _ => Err(error!(Value, "{} arrays are not those of the format", arrays.len())),
            }
        };
        call.run(|| moved(device, make()?)).map(PyMatrix)
    })
}
