//! What the `rurand` package calls.

use pyo3::prelude::*;
use ruda::{
    Operand, Scalar, Tensor,
    rurand::{Generator, Output, State, kernel},
};

use crate::{
    Array, Object,
    device::{self, PyDevice},
    dtype,
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
    tensor::PyTensor,
};

#[pymodule(name = "rurand", module = "ruda._native")]
pub(crate) mod random {
    #[pymodule_export]
    use super::{PyGenerator, fill};
}

type Optional<'a, 'py> = Option<Object<'a, 'py>>;
/// `size`, `dtype` and `out`.
type Wanted<'py> = [Option<Bound<'py, PyAny>>; 3];

#[pyclass(name = "Generator", module = "ruda._native.rurand", frozen)]
pub(crate) struct PyGenerator(pub(crate) Generator);

impl PyGenerator {
    fn draw<'py, const N: usize>(
        &self,
        (py, name): (Python<'py>, &'static str),
        parameters: [Object<'_, 'py>; N],
        [size, dtype, out]: Wanted<'py>,
        body: impl FnOnce([Operand; N], Output) -> ruda::Result<Tensor> + Send,
    ) -> Array<'py> {
        named(name, || {
            let (size, dtype) = (size.as_ref().map(scalar::shape).transpose()?, dtype::parse_optional(dtype.as_ref())?);
            let mut call = Call::lengthy(py);
            let target = out.as_ref().map(|out| call.output(out)).transpose()?;
            call.prefer(self.0.device());
            let mut read =
                |object| scalar::builtin(object)?.map_or_else(|| call.input(object).map(Err), |number| Ok(Ok(number)));
            let given: Vec<Result<Scalar, Tensor>> = parameters.into_iter().map(&mut read).collect::<Outcome<_>>()?;
            let operands =
                std::array::from_fn(|at| given[at].as_ref().map_or_else(Operand::from, |&number| number.into()));
            let result =
                call.run(|| body(operands, Output::default().size(size.as_deref()).dtype(dtype).out(target.as_ref())))?;
            out.map_or_else(|| Ok(Bound::new(py, PyTensor(result))?.into_any()), Ok)
        })
    }

    /// For the parameters that are arrays even if they are numbers.
    fn array(&self, parameter: Operand) -> ruda::Result<Tensor> {
        let number = || Tensor::full(&[], parameter.scalar().unwrap_or(0.into()), parameter.dtype(), self.0.device());
        parameter.tensor().cloned().map_or_else(number, Ok)
    }
}

#[pymethods]
impl PyGenerator {
    #[new]
    fn new(seed: u128, device: Object) -> Outcome<Self> {
        named("Generator", || {
            let device = device::parse(device)?;
            ruda::Stream::default_of(device)?;
            Ok(Self(Generator::new(State::seeded(seed), device)))
        })
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    fn state(&self) -> (u64, u128) {
        let State { key, counter } = self.0.state();
        (key, counter)
    }

    fn set_state(&self, key: u64, counter: u128) {
        self.0.set_state(State { key, counter });
    }

    fn spawn(&self) -> Self {
        Self(self.0.spawn())
    }

    fn bits<'py>(&self, py: Python<'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((py, "bits"), [], wanted, |[], output| self.0.bits(output))
    }

    fn random<'py>(&self, py: Python<'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((py, "random"), [], wanted, |[], output| self.0.random(output))
    }

    fn uniform<'py>(&self, low: Object<'_, 'py>, high: Object<'_, 'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((low.py(), "uniform"), [low, high], wanted, |[low, high], output| self.0.uniform(low, high, output))
    }

    fn normal<'py>(&self, loc: Object<'_, 'py>, scale: Object<'_, 'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((loc.py(), "normal"), [loc, scale], wanted, |[loc, scale], output| self.0.normal(loc, scale, output))
    }

    fn bernoulli<'py>(&self, p: Object<'_, 'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((p.py(), "bernoulli"), [p], wanted, |[p], output| self.0.bernoulli(p, output))
    }

    fn integers<'py>(
        &self,
        low: Object<'_, 'py>,
        high: Object<'_, 'py>,
        endpoint: Object,
        wanted: Wanted<'py>,
    ) -> Array<'py> {
        let endpoint = named("integers", || scalar::flag("endpoint", endpoint))?;
        self.draw((low.py(), "integers"), [low, high], wanted, |[low, high], output| {
            self.0.integers(low, high, endpoint, output)
        })
    }

    fn categorical<'py>(&self, p: Object<'_, 'py>, wanted: Wanted<'py>) -> Array<'py> {
        self.draw((p.py(), "categorical"), [p], wanted, |[p], output| self.0.categorical(&self.array(p)?, output))
    }

    fn permutation<'py>(&self, n: Object<'_, 'py>, wanted: Wanted<'py>) -> Array<'py> {
        let len = named("permutation", || scalar::count("x", n))?;
        self.draw((n.py(), "permutation"), [], wanted, |[], output| self.0.permutation(len, output))
    }

    fn permuted<'py>(&self, x: Object<'_, 'py>, axis: Object, out: Option<Bound<'py, PyAny>>) -> Array<'py> {
        let axis = named("permutation", || scalar::integer("axis", axis))?;
        self.draw((x.py(), "permutation"), [x], [None, None, out], |[x], output| {
            self.0.permuted(&self.array(x)?, axis, output)
        })
    }
}

#[pyfunction]
fn fill(out: Object, key: u64, counter: u128, distribution: Object, stream: Optional) -> Outcome<u128> {
    named("fill", || {
        let (distribution, mut call) =
            (choice("distribution", Some(distribution))?.unwrap_or_default(), Call::lengthy(out.py()));
        let target = call.output(out)?;
        call.choose_stream(stream)?;
        Ok(call.run(|| kernel::fill(distribution, State { key, counter }, &target))?.counter)
    })
}
