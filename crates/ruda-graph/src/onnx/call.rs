//! One node's operands and attributes, as its operator reads them.

use std::cell::RefCell;

use ruda_core::{DType, Dims, Element, Error, Kind, Result, Scalar, ensure, error, resolve_axis};

use super::{
    array::Array,
    syntax::{Attribute, Node},
    trace::Tracer,
    weights::dtype_of,
};
use crate::{Graph, Op, Value};

/// No list of lengths or axes is longer, and no length that is given as an option is larger.
const MOST_ENTRIES: usize = 1 << 16;
const MOST_LENGTH: i64 = i32::MAX as i64;

pub(super) struct Call<'a> {
    pub(super) tracer: &'a Tracer<'a>,
    node: &'a Node,
    inputs: Vec<Value>,
    attributes: Vec<(&'a str, &'a Attribute)>,
    pub(super) opset: i64,
    /// The attributes and the operands that have been asked for. One that has not would be ignored.
    asked: RefCell<(Vec<&'static str>, usize)>,
    /// The first that an [`Array`] has met.
    failure: RefCell<Option<Error>>,
}

pub(super) fn lengths(name: &str, values: &[i64]) -> Result<Vec<usize>> {
    ensure!(values.iter().all(|len| (0..=MOST_LENGTH).contains(len)), Value, "{name} cannot be {values:?}");
    Ok(values.iter().map(|&len| len as usize).collect())
}

impl<'a> Call<'a> {
    pub(super) fn new(
        tracer: &'a Tracer<'a>,
        node: &'a Node,
        inputs: Vec<Value>,
        attributes: Vec<(&'a str, &'a Attribute)>,
        opset: i64,
    ) -> Self {
        Self { tracer, node, inputs, attributes, opset, asked: RefCell::default(), failure: RefCell::default() }
    }

    pub(super) fn finish(&self, results: Result<Vec<Value>>) -> Result<Vec<Value>> {
        let (results, (names, operands)) = (self.failure.take().map_or(results, Err)?, self.asked.take());
        let operator = &self.node.kind[1];
        if let Some((name, _)) = self.attributes.iter().find(|own| !names.contains(&own.0)) {
            return Err(error!(Unsupported, "Ruda's {operator} has no attribute {name}"));
        }
        let has_more = self.inputs.iter().skip(operands).any(|&input| input != Value::ABSENT);
        ensure!(!has_more, Unsupported, "Ruda's {operator} takes {operands} operand(s), not {}", self.inputs.len());
        Ok(results)
    }

    /// After a failure, nothing more is built.
    pub(super) fn build_all(&'a self, build: impl FnOnce(&mut Graph) -> Result<Vec<Value>>) -> Vec<Array<'a>> {
        let mut failure = self.failure.borrow_mut();
        let outcome = failure.take().map_or_else(|| build(&mut self.tracer.graph.borrow_mut()), Err);
        let values = outcome.map_err(|error| *failure = Some(error)).unwrap_or_else(|()| vec![Value::ABSENT; 2]);
        values.into_iter().map(|value| Array { call: self, value }).collect()
    }

    pub(super) fn build(&'a self, build: impl FnOnce(&mut Graph) -> Result<Value>) -> Array<'a> {
        self.build_all(|graph| build(graph).map(|value| vec![value]))[0]
    }

    pub(super) fn add(&'a self, op: Op, operands: &[Array]) -> Array<'a> {
        self.build(|graph| graph.add_one(op, &Vec::from_iter(operands.iter().map(|operand| operand.value))))
    }

    pub(super) fn array<T: Element>(&'a self, elements: &[T], shape: &[usize]) -> Array<'a> {
        self.build(|graph| graph.array(elements, shape))
    }

    pub(super) fn full(&'a self, shape: &[usize], value: impl Into<Scalar>, dtype: DType) -> Array<'a> {
        self.build(|graph| graph.full(shape, value, dtype))
    }

    pub(super) fn arange(&'a self, len: usize) -> Array<'a> {
        self.add(Op::Arange(len), &[])
    }

    /// Whether the node has a name for this result.
    pub(super) fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub(super) fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub(super) fn optional(&'a self, position: usize) -> Option<Array<'a>> {
        let mut asked = self.asked.borrow_mut();
        asked.1 = asked.1.max(position + 1);
        Some(Array { call: self, value: self.inputs.get(position)?.present()? })
    }

    pub(super) fn or_absent(&'a self, array: Option<Array<'a>>) -> Array<'a> {
        array.unwrap_or(Array { call: self, value: Value::ABSENT })
    }

    pub(super) fn input(&'a self, position: usize) -> Result<Array<'a>> {
        self.optional(position).ok_or_else(|| error!(Value, "{} lacks operand {position}", self.node.kind[1]))
    }

    /// One with at least so many axes.
    pub(super) fn ranked(&'a self, position: usize, least: usize) -> Result<Array<'a>> {
        let x = self.input(position)?;
        ensure!(x.rank() >= least, Value, "operand {position} is {}, and needs {least} axes or more", Dims(&x.shape()));
        Ok(x)
    }

    /// There is at least one, and they have one dtype.
    pub(super) fn all(&'a self) -> Result<Vec<Array<'a>>> {
        let all = (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        match all.iter().find(|x| x.dtype() != all[0].dtype()) {
            Some(other) => {
                Err(error!(Type, "the operands are {} and {}, and need one dtype", all[0].dtype(), other.dtype()))
            }
            None => Ok(all),
        }
    }

    /// The elements of an operand that is an option.
    pub(super) fn known<T: Element>(&'a self, position: usize) -> Result<Option<Vec<T>>> {
        let Some(x) = self.optional(position) else { return Ok(None) };
        ensure!(x.size() <= MOST_ENTRIES, Value, "operand {position} is {}, which is no list", Dims(&x.shape()));
        let is_whole = x.dtype().kind() < Kind::Float || T::DTYPE.kind() == Kind::Float;
        ensure!(is_whole, Type, "operand {position} must be of integers, not {}", x.dtype());
        self.tracer.known(x.value)?.to_vec().map(Some)
    }

    pub(super) fn number(&'a self, position: usize) -> Result<Scalar> {
        self.tracer.known(self.input(position)?.value)?.item()
    }

    pub(super) fn attribute(&self, name: &'static str) -> Option<&'a Attribute> {
        self.asked.borrow_mut().0.push(name);
        self.attributes.iter().find(|own| own.0 == name).map(|own| own.1)
    }

    /// For those that change nothing here.
    pub(super) fn ignore(&self, names: &[&'static str]) {
        self.asked.borrow_mut().0.extend(names);
    }

    fn typed<T>(&self, name: &'static str, read: impl Fn(&'a Attribute) -> Option<T>) -> Result<Option<T>> {
        let refusal = || error!(Type, "the attribute {name} is of the wrong type");
        self.attribute(name).map(|attribute| read(attribute).ok_or_else(refusal)).transpose()
    }

    pub(super) fn int(&self, name: &'static str) -> Result<Option<i64>> {
        self.typed(name, |own| if let Attribute::Int(value) = own { Some(*value) } else { None })
    }

    pub(super) fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// One that must be given, or else have a default, and is one or more.
    pub(super) fn count(&self, name: &'static str, default: Option<i64>) -> Result<usize> {
        let count = self.int(name)?.or(default).filter(|count| (1..=MOST_LENGTH).contains(count));
        count.map(|count| count as usize).ok_or_else(|| error!(Value, "the attribute {name} must be a positive number"))
    }

    pub(super) fn float(&self, name: &'static str, default: f64) -> Result<f64> {
        let given =
            self.typed(name, |own| if let Attribute::Float(value) = own { Some(f64::from(*value)) } else { None });
        Ok(given?.unwrap_or(default))
    }

    pub(super) fn text(&self, name: &'static str) -> Result<Option<&'a str>> {
        self.typed(name, |own| if let Attribute::Text(text) = own { Some(&**text) } else { None })
    }

    /// The first is the default.
    pub(super) fn choice(&self, name: &'static str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.text(name)?.unwrap_or(choices[0]);
        let found = choices.iter().copied().find(|&choice| choice == given);
        found.ok_or_else(|| error!(Value, "the attribute {name} is {given:?}, and must be one of {choices:?}"))
    }

    pub(super) fn dtype(&self, name: &'static str) -> Result<Option<DType>> {
        self.int(name)?.filter(|&code| code != 0).map(dtype_of).transpose()
    }

    pub(super) fn ints(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        self.typed(name, |own| if let Attribute::Ints(values) = own { Some(values.clone()) } else { None })
    }

    /// What was an attribute in older opsets, and is an operand now.
    pub(super) fn list(&'a self, name: &'static str, position: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.known(position)?.or(self.ints(name)?))
    }

    pub(super) fn required(&'a self, name: &'static str, position: usize) -> Result<Vec<i64>> {
        self.list(name, position)?.ok_or_else(|| error!(Value, "{} lacks its {name}", self.node.kind[1]))
    }

    pub(super) fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int("axis")?.unwrap_or(default) as isize, rank)
    }
}

/// None is there twice.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&axis| resolve_axis(axis as isize, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|at| !axes[..at].contains(&axes[at])), Value, "an axis is repeated in {given:?}");
    Ok(axes)
}
