//! `rublas.Int4Weight`, and what makes and uses one.

use pyo3::prelude::*;
use ruda::{
    Device, Kind, Tensor,
    rublas::{self, Int4Parts, Int4Weight},
};
use ruda_core::error;

use crate::{
    Array, Object,
    device::{self, PyDevice},
    dtype::{self, PyDType},
    failure::{Outcome, instance, named},
    interop::{Call, import_to_keep},
    scalar,
    tensor::PyTensor,
};

/// A weight matrix, [N, K], of 4-bit codes. An element is `(code - zero) * scale`, with those of its group.
///
/// `rublas.quantize_int4`, `from_awq` and `from_gptq` make one. It never changes.
#[pyclass(name = "Int4Weight", module = "rublas", frozen)]
pub(crate) struct PyInt4Weight(pub(super) Int4Weight);

impl PyInt4Weight {
    /// The other operand of a product. A list takes the weight's dtype and device.
    pub(super) fn rows<'py>(&self, call: &mut Call<'py>, x: Object<'_, 'py>) -> Outcome<Tensor> {
        if let Some(rows) = call.array(x)? {
            return Ok(rows);
        }
        let rows = import_to_keep(x, None)?;
        let dtype = if rows.dtype().kind() == Kind::Complex { rows.dtype() } else { self.0.dtype() };
        call.prefer(self.0.device());
        Ok(rows.astype(dtype)?.to(self.0.device())?)
    }
}

#[pymethods]
impl PyInt4Weight {
    /// From an AWQ checkpoint: `qweight`, int32 [K, N / 8]; `qzeros`, int32 [groups, N / 8]; `scales`, [groups, N].
    #[staticmethod]
    fn from_awq<'py>(qweight: Object<'_, 'py>, qzeros: Object<'_, 'py>, scales: Object<'_, 'py>) -> Outcome<Self> {
        named("from_awq", || {
            let mut call = Call::lengthy(qweight.py());
            let (qweight, qzeros, scales) = (call.input(qweight)?, call.input(qzeros)?, call.input(scales)?);
            call.run(|| Int4Weight::from_awq(&qweight, &qzeros, &scales)).map(Self)
        })
    }

    /// From a GPTQ checkpoint: `qweight`, int32 [K / 8, N]; `qzeros`, int32 [groups, N / 8]; `scales`, [groups, N]; and
    /// `g_idx`, the group of each of the K columns.
    ///
    /// `version` is 1 for the `checkpoint_format` "gptq", which stores each zero point less one, and 2 for "gptq_v2".
    #[staticmethod]
    #[pyo3(signature = (qweight, qzeros, scales, g_idx=None, *, version=None), text_signature = "(qweight, qzeros, scales, g_idx=None, *, version=1)")]
    fn from_gptq<'py>(
        qweight: Object<'_, 'py>,
        qzeros: Object<'_, 'py>,
        scales: Object<'_, 'py>,
        g_idx: Option<Object<'_, 'py>>,
        version: Option<Object>,
    ) -> Outcome<Self> {
        named("from_gptq", || {
            let version = version.map_or(Ok(1), |version| scalar::integer("version", version))?;
            let version = version.try_into().map_err(|_| error!(Value, "version must be 1 or 2, not {version}"))?;
            let mut call = Call::lengthy(qweight.py());
            let (qweight, qzeros, scales) = (call.input(qweight)?, call.input(qzeros)?, call.input(scales)?);
            let g_idx = g_idx.map(|g_idx| call.input(g_idx)).transpose()?;
            call.run(|| Int4Weight::from_gptq(&qweight, &qzeros, &scales, g_idx.as_ref(), version)).map(Self)
        })
    }

    /// The dense matrix, as a `ruda.Tensor` of a float dtype, by default the weight's own.
    #[pyo3(signature = (dtype=None))]
    fn dequantize(&self, py: Python<'_>, dtype: Option<Object>) -> Outcome<PyTensor> {
        let dtype = named("dequantize", || dtype::parse_optional(dtype))?;
        Ok(PyTensor(py.detach(|| self.0.dequantize(dtype))?))
    }

    /// This weight on a device, in the layout that its kernels want.
    fn to(&self, device: Object) -> Outcome<Self> {
        named("to", || {
            let target = device::parse(device)?;
            Ok(Self(device.py().detach(|| self.0.to(target))?))
        })
    }

    /// (N, K).
    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    /// That of its scales.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    /// Where it is.
    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    /// The columns that share a scale and a zero point.
    #[getter]
    fn group_size(&self) -> usize {
        self.0.group_size()
    }

    /// The memory that it takes on its device.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.nbytes()
    }

    /// On the CPU.
    fn _parts(&self, py: Python<'_>) -> Outcome<(PyTensor, PyTensor, PyTensor, Option<Vec<u32>>)> {
        let parts = py.detach(|| self.0.to(Device::Cpu)?.parts())?;
        Ok((PyTensor(parts.codes), PyTensor(parts.zeros), PyTensor(parts.scales), parts.groups))
    }

    #[staticmethod]
    fn _from_parts(
        codes: &PyTensor,
        zeros: &PyTensor,
        scales: &PyTensor,
        group_size: usize,
        groups: Option<Vec<u32>>,
    ) -> Outcome<Self> {
        let [codes, zeros, scales] = [codes, zeros, scales].map(|part| part.0.clone());
        Ok(Self(Int4Weight::from_parts(&Int4Parts { codes, zeros, scales, group_size, groups })?))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        Ok(this.py().import("ruda._pickling")?.call_method1("reduce_int4", (this,))?)
    }

    fn __repr__(&self) -> String {
        let Self(weight) = self;
        let (shape, size, dtype, device) = (self.shape(), weight.group_size(), weight.dtype(), weight.device());
        format!("Int4Weight(shape={shape:?}, group_size={size}, dtype={dtype}, device='{device}')")
    }
}

#[pyfunction]
pub(crate) fn quantize_int4(weight: Object, group_size: Object) -> Outcome<PyInt4Weight> {
    named("quantize_int4", || {
        let mut call = Call::lengthy(weight.py());
        let (weight, group_size) = (call.input(weight)?, scalar::count("group_size", group_size)?);
        call.run(|| rublas::quantize_int4(&weight, group_size)).map(PyInt4Weight)
    })
}

#[pyfunction]
pub(crate) fn int4_matmul<'py>(
    x: Object<'_, 'py>,
    weight: Object,
    bias: Option<Object<'_, 'py>>,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("int4_matmul", || {
        let (weight, mut call) = (instance::<PyInt4Weight>("weight", weight)?, Call::lengthy(x.py()));
        let (x, bias) = (weight.rows(&mut call, x)?, bias.map(|bias| call.input(bias)).transpose()?);
        let target = out.map(|out| call.output(out)).transpose()?;
        call.finish(call.run(|| rublas::int4_matmul(&x, &weight.0, bias.as_ref(), target.as_ref()))?, out)
    })
}
