//! ONNX models.

mod array;
mod call;
mod check;
mod operators;
mod proto;
mod syntax;
mod trace;
mod weights;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;
use ruda_core::{DType, Device, Dims, Error, Result, ensure, error};
use ruda_op::Operator;
use ruda_tensor::{Stream, Tensor};
#[doc(hidden)]
pub use syntax::Attribute;
use syntax::{Kind, Program};
pub use syntax::{Length, Port};
use trace::Tracer;
use weights::Files;

use crate::{Constant, Graph, Network, Op, Options, Output, Rewrite, Spec, Timing, Value};

/// The operators of ONNX's own domain that need no plugin, in order.
pub fn operators() -> Vec<&'static str> {
    Vec::from_iter(BTreeSet::from_iter(operators::names()))
}

type Build = dyn Fn(&[(&str, &Attribute)], &[Spec], Device) -> Result<(Arc<Operator>, Option<String>)> + Send + Sync;

/// What runs the nodes of one type.
#[doc(hidden)]
pub struct Plugin {
    pub op_type: String,
    /// With none, any.
    pub domain: Option<String>,
    /// Gives an operator for a node's attributes and operands, and why if that is the CPU's instead of the device's.
    pub build: Box<Build>,
}

impl Plugin {
    fn takes(&self, [domain, name, _]: &Kind) -> bool {
        self.op_type == *name && self.domain.as_ref().is_none_or(|own| own == domain)
    }
}

/// How a model is to be run.
#[must_use]
pub struct Loader {
    device: Device,
    options: Options,
    plugins: Vec<Plugin>,
}

impl Loader {
    /// For a device.
    pub fn new(device: Device) -> Self {
        Self { device, options: Options::default(), plugins: Vec::new() }
    }

    /// Runs float32 products, convolutions, pools and attention in float16 or bfloat16. Ascend's cube takes float16.
    pub fn precision(mut self, dtype: impl Into<Option<DType>>) -> Self {
        self.options.precision = dtype.into();
        self
    }

    /// Makes a long run call this now and then between its steps, and give up if the answer is true.
    pub fn interrupt_check(mut self, is_interrupted: fn() -> bool) -> Self {
        self.options.is_interrupted = Some(is_interrupted);
        self
    }

    #[doc(hidden)]
    pub fn plugins(self, plugins: Vec<Plugin>) -> Self {
        Self { plugins, ..self }
    }

    #[doc(hidden)]
    pub fn skipping(mut self, rewrites: Vec<Rewrite>) -> Self {
        self.options.skipped = rewrites;
        self
    }

    /// Reads and checks a model. Weights in other files must be in its folder.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Model> {
        let (Self { device, options, plugins }, path) = (self, path.as_ref());
        if let Some(dtype) = options.precision.filter(|dtype| !matches!(dtype, DType::F16 | DType::BF16)) {
            return Err(error!(Value, "precision must be float16 or bfloat16, not {dtype}"));
        }
        Stream::current(device)?;
        let program = Program::read(&mut Files::open(path)?)
            .and_then(|program| check::check(&program, &plugins).map(|()| program));
        let program = program.map_err(|why| Error::new(why.kind(), format!("{}: {why}", path.display())))?;
        let has_default = |port: &&Port| program.main.initializers.iter().any(|own| own.0 == port.name);
        let required = program.inputs.iter().filter(|port| !has_default(port)).cloned().collect();
        Ok(Model { program, required, plugins, network: Network::new(device, options), fixed: Mutex::default() })
    }
}

/// A model on a device. The first run with each shape of the inputs makes a plan, which later ones use.
pub struct Model {
    program: Program,
    required: Vec<Port>,
    plugins: Vec<Plugin>,
    network: Network,
    /// The inputs whose values shapes or options depend on. Each of their values has a plan.
    fixed: Mutex<BTreeSet<String>>,
}

impl Model {
    /// Those that must be given.
    pub fn inputs(&self) -> &[Port] {
        &self.required
    }

    /// In the order of a run's results.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
    }

    /// Where it runs.
    pub fn device(&self) -> Device {
        self.network.device()
    }

    /// The inputs are moved to the model's device, and the results to where the first input was.
    pub fn run(&self, inputs: &[(&str, Tensor)]) -> Result<Vec<Tensor>> {
        let home = inputs.first().map_or(Device::Cpu, |input| input.1.device());
        self.run_timed(inputs, None)?.iter().map(|result| result.to(home)).collect()
    }

    /// Runs it twice, and times each step of the second run.
    pub fn profile(&self, inputs: &[(&str, Tensor)]) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        self.run_timed(inputs, None).and_then(|_| self.run_timed(inputs, Some(&mut timings))).map(|_| timings)
    }

    fn run_timed(&self, inputs: &[(&str, Tensor)], mut timings: Option<&mut Vec<Timing>>) -> Result<Vec<Tensor>> {
        let inputs = self.checked(inputs)?;
        let placed = inputs.iter().map(|input| input.1.to(self.device())).collect::<Result<Vec<_>>>()?;
        loop {
            let fixed = self.fixed.lock().clone();
            let constants = inputs.iter().map(|(name, x)| fixed.contains(*name).then(|| Constant::of(x)).transpose());
            let (constants, mut wanted) = (constants.collect::<Result<Vec<_>>>()?, Vec::new());
            let key = format!("{:?}{constants:?}", Vec::from_iter(inputs.iter().map(|input| input.0)));
            let trace = |graph: &mut Graph, given: &[Value]| {
                let mut values = HashMap::new();
                for ((&(name, _), constant), &input) in inputs.iter().zip(constants).zip(given) {
                    values.insert(name, constant.map_or(Ok(input), |own| graph.add_one(Op::Constant(own), &[]))?);
                }
                let tracer = Tracer::new(std::mem::take(graph), &self.program, &self.plugins, self.device());
                let results = tracer.trace(values);
                (*graph, wanted) = (tracer.graph.take(), tracer.wanted.take());
                Ok(results?
                    .into_iter()
                    .map(|value| Output { value, order: (0..graph.rank(value)).collect() })
                    .collect())
            };
            match self.network.run(&placed, key.as_bytes(), trace, timings.as_deref_mut()) {
                Err(_) if !wanted.is_empty() => {
                    self.fixed.lock().extend(wanted.iter().map(|&at| inputs[at].0.to_owned()))
                }
                outcome => return outcome,
            }
        }
    }

    /// In the model's order.
    fn checked<'a>(&self, given: &'a [(&str, Tensor)]) -> Result<Vec<(&'a str, &'a Tensor)>> {
        let names = || Vec::from_iter(self.required.iter().map(|port| &port.name));
        if let Some((name, _)) =
            given.iter().find(|(name, _)| self.program.inputs.iter().all(|port| port.name != *name))
        {
            return Err(error!(Value, "the model has no input {name:?}; it takes {:?}", names()));
        }
        if let Some(port) = self.required.iter().find(|port| given.iter().all(|own| own.0 != port.name)) {
            return Err(error!(Value, "the input {:?} is missing; the model takes {:?}", port.name, names()));
        }
        let mut inputs = Vec::new();
        for Port { name, dtype, shape } in &self.program.inputs {
            let Some((own, x)) = given.iter().find(|own| own.0 == name) else { continue };
            ensure!(x.dtype() == *dtype, Type, "the input {name:?} is {}, and the model takes {dtype}", x.dtype());
            if let Some(shape) = shape {
                let is_alike = |(declared, &len): (&Length, _)| declared.fixed().is_none_or(|fixed| fixed == len);
                let fits = shape.len() == x.rank() && shape.iter().zip(x.shape()).all(is_alike);
                ensure!(fits, Value, "the input {name:?} is {}, and the model takes {}", Dims(x.shape()), Dims(shape));
            }
            inputs.push((*own, x));
        }
        Ok(inputs)
    }
}
