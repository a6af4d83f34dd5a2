//! A network whose graphs Python builds.

use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyList};
use ruda::graph::{Constant, Graph, Network, Op, Options, Output, Spec, Value};
use ruda_core::error;

use super::{Row, calling_back, rewrites, rows};
use crate::{
    Object, dtype,
    exit::call_python,
    failure::{self, Outcome},
    interop::{Call, import_to_keep},
    scalar,
};

/// Python knows a value by its number.
#[derive(Default)]
struct Numbered {
    graph: Graph,
    values: Vec<Value>,
}

impl Numbered {
    fn value(&self, number: usize) -> ruda::Result<Value> {
        self.values.get(number).copied().ok_or_else(|| error!(Index, "there is no value {number}"))
    }

    fn number(&mut self, value: Value) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }
}

#[pyclass(name = "Graph", module = "ruda._native.graph", frozen)]
pub(crate) struct PyGraph(Mutex<Numbered>);

impl PyGraph {
    fn with(&self, build: impl FnOnce(&mut Graph) -> ruda::Result<Value>) -> Outcome<usize> {
        let mut numbered = self.0.lock();
        let value = build(&mut numbered.graph)?;
        Ok(numbered.number(value))
    }
}

#[pymethods]
impl PyGraph {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// `op` is JSON.
    fn add(&self, op: &str, inputs: Vec<Option<usize>>, name: String) -> Outcome<Vec<usize>> {
        let mut numbered = self.0.lock();
        let inputs = inputs.into_iter().map(|input| input.map_or(Ok(Value::ABSENT), |number| numbered.value(number)));
        let inputs = inputs.collect::<ruda::Result<Vec<_>>>()?;
        numbered.graph.name = name;
        let results = numbered.graph.add(Op::from_json(op)?, &inputs)?;
        Ok(results.into_iter().map(|result| numbered.number(result)).collect())
    }

    /// For a graph that is only tried, and never run.
    fn input(&self, shape: Vec<usize>, dtype: Object) -> Outcome<usize> {
        let spec = Spec { shape: shape.into(), dtype: dtype::parse(dtype)? };
        let position = self.0.lock().values.len();
        self.with(|graph| Ok(graph.input(position, spec)))
    }

    fn scalar(&self, value: Object, dtype: Object) -> Outcome<usize> {
        let (value, dtype) = (scalar::number("value", value)?, dtype::parse(dtype)?);
        self.with(|graph| graph.scalar(value, dtype))
    }

    /// An array that no other of the network's is called the same as, and that will not change.
    fn weight(&self, name: String, array: Object) -> Outcome<usize> {
        let tensor = import_to_keep(array, None)?;
        let constant = Constant::new(name, Spec::of(&tensor), move || Ok(tensor.clone()));
        self.with(|graph| Ok(graph.add(Op::Constant(constant), &[])?[0]))
    }

    fn spec(&self, value: usize) -> Outcome<(Vec<usize>, &'static str)> {
        let numbered = self.0.lock();
        let spec = numbered.graph.spec(numbered.value(value)?);
        Ok((spec.shape.to_vec(), spec.dtype.name()))
    }
}

#[pyclass(name = "Network", module = "ruda._native.graph", frozen)]
pub(crate) struct PyNetwork {
    options: Options,
    /// On the device of the first run's arrays.
    network: std::sync::OnceLock<Network>,
}

#[pymethods]
impl PyNetwork {
    #[new]
    fn new(skipped: Vec<String>) -> Outcome<Self> {
        let options =
            Options { skipped: rewrites(&skipped)?, precision: None, is_interrupted: Some(failure::is_interrupted) };
        Ok(Self { options, network: Default::default() })
    }

    /// There is at least one array. `trace(graph)` finds them as its first values, and gives each result with the order
    /// of its axes in memory.
    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Bound<'py, PyAny>>,
        key: &[u8],
        trace: Py<PyAny>,
        is_timed: bool,
    ) -> Outcome<(Bound<'py, PyList>, Vec<Row>)> {
        let (mut call, mut timings) = (Call::lengthy(py), Vec::new());
        let inputs = call.inputs(&arrays)?;
        let device = inputs.first().ok_or_else(|| error!(Value, "a network needs an array"))?.device();
        let network = self.network.get_or_init(|| Network::new(device, self.options.clone()));
        let trace = |graph: &mut Graph, given: &[Value]| {
            let lent = PyGraph(Mutex::new(Numbered { graph: std::mem::take(graph), values: given.into() }));
            let (numbered, outputs): (Numbered, Vec<(usize, Vec<usize>)>) = calling_back(|py| {
                let lent = Bound::new(py, lent)?;
                let outputs = call_python(trace.bind(py), (&lent,))?.extract()?;
                Ok((std::mem::take(&mut *lent.get().0.lock()), outputs))
            })?;
            let outputs =
                outputs.into_iter().map(|(number, order)| Ok(Output { value: numbered.value(number)?, order }));
            outputs.collect::<ruda::Result<_>>().inspect(|_| *graph = numbered.graph)
        };
        let results = call.run(|| network.run(&inputs, key, trace, is_timed.then_some(&mut timings)))?;
        let results = results.into_iter().map(|result| call.finish(result, None));
        Ok((PyList::new(py, results.collect::<Outcome<Vec<_>>>()?)?, rows(timings)))
    }
}
