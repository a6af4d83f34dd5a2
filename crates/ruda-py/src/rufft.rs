//! What the `rufft` package calls.

use pyo3::prelude::*;
use ruda::{
    Device,
    rufft::{
        self, Norm, Transform,
        kernel::{self, Config, Plan},
    },
};
use ruda_core::error;

use crate::{
    Array, Object, device,
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
    tensor::PyTensor,
};

#[pymodule(name = "rufft", module = "ruda._native")]
pub(crate) mod fourier {
    #[pymodule_export]
    use super::{PyConfig, PyPlan, cache_info, clear_cache, frequencies, next_fast_len, shift, transform};
}

type Optional<'a, 'py> = Option<Object<'a, 'py>>;
/// `n` or `s`, `axis` or `axes`, and `norm`.
type Options<'py> = [Option<Bound<'py, PyAny>>; 3];

fn parse(name: &str, options: &Options) -> Outcome<Transform> {
    let call = Transform::called(name).ok_or_else(|| error!(Value, "{name:?} is not one of rufft's transforms"))?;
    let [lens, axes, norm] = options.each_ref().map(Option::as_ref);
    named(call.name(), || {
        let call = call.norm(choice::<Norm>("norm", norm)?.unwrap_or_default());
        if name.ends_with('t') {
            let n = lens.map(|n| scalar::count("n", n)).transpose()?.map(|n| [n as isize]);
            let axis = axes.map_or(Ok(-1), |axis| scalar::integer("axis", axis))?;
            return Ok(call.lens(n.as_ref().map(|n| &n[..])).axes(Some(&[axis])));
        }
        let (lens, axes) = (scalar::optional_integers("s", lens)?, scalar::optional_integers("axes", axes)?);
        Ok(call.lens(lens.as_deref()).axes(axes.as_deref()))
    })
}

#[pyfunction]
fn transform<'py>(name: &str, x: Object<'_, 'py>, options: Options, out: Optional<'_, 'py>) -> Array<'py> {
    let call = parse(name, &options)?;
    named(call.name(), || Call::arrangement([x], [], out, |[x], [], out| call.run(x, out)))
}

#[pyfunction]
fn shift<'py>(x: Object<'_, 'py>, axes: Optional, is_inverse: bool) -> Array<'py> {
    named(if is_inverse { "ifftshift" } else { "fftshift" }, || {
        let (axes, shift) =
            (scalar::optional_integers("axes", axes)?, if is_inverse { rufft::ifftshift } else { rufft::fftshift });
        Call::operation([x], [], None, |[x], [], _| shift(x, axes.as_deref()))
    })
}

#[pyfunction]
fn frequencies(n: Object, spacing: Object, device: Optional, is_halved: bool) -> Outcome<PyTensor> {
    named(if is_halved { "rfftfreq" } else { "fftfreq" }, || {
        let (len, spacing) = (scalar::count("n", n)?, scalar::real("d", spacing)?);
        let (device, make) =
            (device::parse_optional(device)?, if is_halved { rufft::rfftfreq } else { rufft::fftfreq });
        Ok(PyTensor(n.py().detach(|| make(len, spacing, device.unwrap_or(Device::Cpu)))?))
    })
}

#[pyfunction]
fn next_fast_len(target: Object, is_real: Object) -> Outcome<usize> {
    named("next_fast_len", || {
        Ok(rufft::next_fast_len(scalar::count("target", target)?, scalar::flag("real", is_real)?)?)
    })
}

#[pyfunction]
fn cache_info() -> [usize; 2] {
    kernel::cache_info()
}

#[pyfunction]
fn clear_cache() {
    kernel::clear_cache();
}

crate::plans::plan_members!(Config, "rufft.kernel");

#[pyclass(name = "Plan", module = "ruda._native.rufft", frozen)]
pub(super) struct PyPlan(Plan);

#[pymethods]
impl PyPlan {
    #[new]
    fn new(name: &str, x: Object, options: Options, config: Option<&PyConfig>) -> Outcome<Self> {
        let (transform, mut call) = (parse(name, &options)?, Call::lengthy(x.py()));
        named(transform.name(), || {
            let (x, config) = (call.input(x)?, config.map(|config| config.0));
            call.run(|| Plan::new(transform, &x, config)).map(Self)
        })
    }

    fn launch<'py>(
        &self,
        x: Object<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Optional<'_, 'py>,
        stream: Optional,
    ) -> Array<'py> {
        named("launch", || {
            let mut call = Call::lengthy(out.py());
            let x = call.input(x)?;
            call.launch(out, workspace, stream, |out, workspace| self.0.launch(&x, out, workspace))
        })
    }
}
