//! Values that are known before a run. They are computed only when they are asked for, so that a weight which has been
//! packed for one plan costs the next nothing.

use std::{collections::HashMap, fmt, sync::Arc};

use ruda_core::{Device, Result, Scalar};
use ruda_tensor::Tensor;

use crate::{Graph, Op, Spec, Value};

/// Up to this many elements, a constant is kept once it has been computed.
const SMALL: usize = 1024;

/// An array that can be read again.
#[derive(Clone)]
pub struct Constant {
    identity: String,
    pub(crate) spec: Spec,
    read: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>,
}

impl Constant {
    /// No other constant of the network has this identity, unless it has the same elements.
    pub fn new(identity: String, spec: Spec, read: impl Fn() -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { identity, spec, read: Arc::new(read) }
    }

    /// A copy, which is known by its elements.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let copy = tensor.to(Device::Cpu)?.copy()?;
        // SAFETY: the copy is contiguous, is on the CPU, and nothing else has it.
        let bytes =
            unsafe { std::slice::from_raw_parts(copy.address() as *const u8, copy.size() * copy.dtype().size()) };
        Ok(Self::new(ruda_cache::fingerprint([bytes]), Spec::of(&copy), move || Ok(copy.clone())))
    }

    pub(crate) fn read(&self) -> Result<Tensor> {
        (self.read)()
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity)
    }
}

impl Graph {
    /// Computes a constant, on the CPU. A mere view of an array stays on that array's device.
    pub(crate) fn evaluate(&self, value: Value) -> Result<Tensor> {
        let mut kept = self.evaluated.borrow_mut();
        let nodes = self.needed(&[value], |value| value == Value::ABSENT || kept.contains_key(&value));
        let (mut uses, mut large) = (self.uses(&nodes, &[value]), HashMap::new());
        for index in nodes {
            let node = &self.nodes[index];
            let mut operands = Vec::new();
            for input in &node.inputs {
                let tensor: Option<&Tensor> = kept.get(input).or(large.get(input));
                operands.push(
                    tensor.map(|x| if node.op.is_view() { Ok(x.clone()) } else { x.to(Device::Cpu) }).transpose()?,
                );
                if uses.get_mut(input).is_some_and(|left| std::mem::replace(left, *left - 1) == 1) {
                    large.remove(input);
                }
            }
            let results = node.op.compute(&operands, None).map_err(|error| crate::plan::blamed(error, &node.name))?;
            for (port, (result, spec)) in results.into_iter().zip(&node.outputs).enumerate() {
                let (value, result) = (Value { node: index, port }, result.astype(spec.dtype)?);
                // A small view would keep all of its source.
                match result.size() {
                    ..=SMALL => kept.insert(value, result.to(Device::Cpu)?.copy()?),
                    _ => large.insert(value, result),
                };
            }
        }
        Ok(kept.get(&value).or(large.get(&value)).expect("its node was needed").clone())
    }

    /// The only element of a constant, which may be broadcast.
    pub(crate) fn number(&self, mut value: Value) -> Option<Scalar> {
        while let Op::Broadcast(_) = self.node(value).op {
            value = self.node(value).inputs[0];
        }
        let is_number = value != Value::ABSENT && self.is_constant(value) && self.spec(value).size() == 1;
        is_number.then(|| self.evaluate(value).ok()?.item().ok())?
    }
}
