//! What the `rusparse` package calls.

mod construct;
mod files;
mod matrix;
mod plan;
mod products;
mod solvers;
mod vector;

use pyo3::prelude::*;
use ruda::{
    Device, Tensor,
    rusparse::{Format, Transpose},
};
use ruda_core::{ensure, error};

use crate::{
    Object,
    failure::Outcome,
    interop::{Call, choice},
    scalar,
};

#[pymodule(name = "rusparse", module = "ruda._native")]
pub(crate) mod sparse {
    #[pymodule_export]
    use super::{
        construct::{assemble, from_dense},
        files::{parse_mtx, read_mtx, write_mtx},
        matrix::PyMatrix,
        plan::{PyConfig, PyPlan},
        products::{gemmi, sddmm, spgemm, spmm, spmv},
        solvers::{PyFactors, gtsv, ic0, ilu0, iterate, substitute},
        vector::{axpyi, doti, gather, gather_zero, roti, scatter},
    };
}

type Optional<'a, 'py> = Option<Object<'a, 'py>>;
type Owned<'py> = Bound<'py, PyAny>;

/// A call, and its dense operands. Lists go to the matrix's device.
fn operands<'py, const N: usize>(
    py: Python<'py>,
    device: Device,
    objects: [Optional<'_, 'py>; N],
) -> Outcome<(Call<'py>, [Option<Tensor>; N])> {
    let (mut call, mut tensors) = (Call::lengthy(py), [const { None }; N]);
    for (slot, object) in tensors.iter_mut().zip(objects) {
        *slot = object.map(|object| call.array(object)).transpose()?.flatten();
    }
    call.prefer(device);
    for (slot, object) in tensors.iter_mut().zip(objects).filter(|(slot, _)| slot.is_none()) {
        *slot = object.map(|object| call.input(object)).transpose()?;
    }
    Ok((call, tensors))
}

/// Runs an operation of a matrix that gives an array like its first dense operand.
fn with_dense<'py>(
    device: Device,
    (x, other, out): (Object<'_, 'py>, Optional<'_, 'py>, Optional<'_, 'py>),
    body: impl FnOnce(&Tensor, Option<&Tensor>, Option<&Tensor>) -> ruda::Result<Tensor> + Send,
) -> crate::Array<'py> {
    let (mut call, [x, other]) = operands(x.py(), device, [Some(x), other])?;
    let (x, target) = (x.expect("it was given"), out.map(|out| call.output(out)).transpose()?);
    call.finish(call.run(|| body(&x, other.as_ref(), target.as_ref()))?, out)
}

fn transpose(object: Object) -> Outcome<Transpose> {
    Ok(choice("trans", Some(object))?.unwrap_or_default())
}

/// Two sizes, or one for both.
fn pair(name: &str, object: Object) -> Outcome<[usize; 2]> {
    let sizes = scalar::integers(name, object)?;
    let is_pair = matches!(sizes.len(), 1 | 2) && sizes.iter().all(|&size| size >= 0);
    ensure!(is_pair, Value, "{name} must be two sizes, not {sizes:?}");
    Ok([sizes[0], sizes[sizes.len() - 1]].map(isize::unsigned_abs))
}

/// A format's name, BSR's block size, and the width of HYB's regular part.
type Storage<'py> = (Owned<'py>, Option<Owned<'py>>, Option<usize>);

fn format((name, block_size, width): &Storage) -> Outcome<Format> {
    match (choice("format", Some(name))?.unwrap_or_default(), block_size) {
        (Format::Bsr(_), Some(block)) => Ok(Format::Bsr(pair("block_size", block)?)),
        (other, Some(_)) => Err(error!(Value, "block_size is for \"bsr\", not {:?}", other.name()).into()),
        (Format::Hyb(_), None) => Ok(Format::Hyb(*width)),
        (other, None) => Ok(other),
    }
}
