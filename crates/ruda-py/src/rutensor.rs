//! What the `rutensor` package calls.

use pyo3::{prelude::*, types::PyString};
use ruda::{
    Tensor,
    ruprim::Function,
    rutensor::{
        self, Einsum, Label, Path, Search, Subscripts, Term,
        kernel::{Config, Plan},
    },
};
use ruda_core::{ensure, error};

use crate::{
    Array, Object, dtype,
    failure::{Outcome, named, type_name},
    interop::{Call, choice},
    scalar,
};

#[pymodule(name = "rutensor", module = "ruda._native")]
pub(crate) mod by_labels {
    #[pymodule_export]
    use super::{PyConfig, PyPlan, contract, einsum, einsum_path, elementwise, permute, reduce, tensordot};
}

type Optional<'a, 'py> = Option<Object<'a, 'py>>;
type Owned<'py> = Bound<'py, PyAny>;
/// The search, the memory limit, the dtype and the precision.
type Options<'py> = [Option<Owned<'py>>; 4];

/// From a string of letters, or a sequence of integers, names and `...`.
fn labels(object: Object) -> Outcome<Vec<Label>> {
    if let Ok(text) = object.cast::<PyString>() {
        return Ok(Label::parse_all(text.to_str()?)?);
    }
    let label = |item: Owned| match item.cast::<PyString>().map(|name| name.to_str()) {
        Ok(name) => Ok(name.map(|name| name.parse().map_or_else(|_| Label::Name(name.into()), Label::Letter))?),
        Err(_) if item.is(item.py().Ellipsis()) => Ok(Label::Ellipsis),
        Err(_) => scalar::integer("a label that is no string", &item).map(|number| Label::Number(number as i64)),
    };
    let refusal = |_| error!(Type, "labels must be a string or a sequence, not {}", type_name(object));
    object.try_iter().map_err(refusal)?.take(ruda_core::MAX_RANK + 2).map(|item| label(item?)).collect()
}

/// From text, or from each operand's labels and the result's or `None`.
fn subscripts(object: Object) -> Outcome<Subscripts> {
    if let Ok(text) = object.cast::<PyString>() {
        return Ok(text.to_str()?.parse()?);
    }
    let (inputs, output): (Vec<Owned>, Option<Owned>) = object.extract()?;
    let (inputs, output) =
        (inputs.iter().map(labels).collect::<Outcome<Vec<_>>>()?, output.as_ref().map(labels).transpose()?);
    Ok(Subscripts::new(inputs.iter().map(Vec::as_slice), output.as_deref()))
}

fn search(object: Option<&Owned>) -> Outcome<Search> {
    let Some(object) = object else { return Ok(Search::Auto) };
    match object.extract::<bool>() {
        Ok(searches) => Ok(if searches { Search::Auto } else { Search::InOrder }),
        Err(_) if object.is_instance_of::<PyString>() => Ok(choice("optimize", Some(object))?.unwrap_or_default()),
        Err(_) => {
            Ok(Search::Given(object.extract().map_err(|_| error!(Value, "optimize must be a bool, a name or a path"))?))
        }
    }
}

fn limit(object: Option<&Owned>) -> Outcome<Option<usize>> {
    object.map(|limit| scalar::count("memory_limit", limit)).transpose()
}

fn configured(call: Einsum, options: &Options) -> Outcome<Einsum> {
    let [order, most, dtype, precision] = options.each_ref().map(Option::as_ref);
    let call = call.search(search(order)?).memory_limit(limit(most)?).dtype(dtype::parse_optional(dtype)?);
    Ok(call.precision(choice::<ruda::rublas::Precision>("precision", precision)?.unwrap_or_default()))
}

fn function(name: &str, object: Object) -> Outcome<Function> {
    let text: String =
        object.extract().map_err(|_| error!(Type, "{name} must be a name, not {}", type_name(object)))?;
    let known = Function::ALL.iter().copied().find(|function| function.name() == text);
    Ok(known.ok_or_else(|| error!(Value, "{name} must be one of ruprim's functions, not {text:?}"))?)
}

#[pyfunction]
fn einsum<'py>(
    text: Object<'_, 'py>,
    operands: Vec<Owned<'py>>,
    options: Options,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("einsum", || {
        let product = configured(Einsum::new(subscripts(text)?), &options)?;
        Call::of_many(text.py(), &operands, out, |operands, out| product.run(operands, out))
    })
}

#[pyfunction]
fn einsum_path(
    text: Object,
    shapes: Vec<Vec<usize>>,
    order: Owned,
    most: Option<Owned>,
) -> Outcome<(Vec<Vec<usize>>, String, [f64; 3])> {
    named("einsum_path", || {
        let (subscripts, search, limit) = (subscripts(text)?, search(Some(&order))?, limit(most.as_ref())?);
        let shapes = Vec::from_iter(shapes.iter().map(Vec::as_slice));
        let path = text.py().detach(|| Path::new(&subscripts, &shapes, &search, limit))?;
        Ok((path.steps.clone(), path.to_string(), [path.flops, path.naive_flops, path.largest_intermediate]))
    })
}

#[pyfunction]
fn contract<'py>(
    operands: Vec<Owned<'py>>,
    modes: [Owned; 3],
    factors: (Owned, Option<Owned>),
    options: Options,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("contract", || {
        let product =
            configured(Einsum::contract(&labels(&modes[0])?, &labels(&modes[1])?, &labels(&modes[2])?), &options)?;
        let beta = factors.1.map(|beta| scalar::number("beta", &beta)).transpose()?;
        let product = product.alpha(scalar::number("alpha", &factors.0)?).beta(beta);
        Call::of_many(operands[0].py(), &operands, out, |operands, out| {
            product.addend(operands.get(2).copied().cloned()).run(&operands[..2], out)
        })
    })
}

#[pyfunction]
fn tensordot<'py>(operands: [Owned<'py>; 2], axes: [Owned; 2], out: Optional<'_, 'py>) -> Array<'py> {
    named("tensordot", || {
        let (of_a, of_b) = (scalar::integers("axes", &axes[0])?, scalar::integers("axes", &axes[1])?);
        Call::operation(operands.each_ref(), [], out, |[a, b], [], out| rutensor::tensordot(a, b, [&of_a, &of_b], out))
    })
}

#[pyfunction]
fn permute<'py>(
    x: Object<'_, 'py>,
    axes: Object,
    alpha: Object,
    dtype: Optional,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("permute", || {
        let (axes, alpha, dtype) =
            (scalar::integers("axes", axes)?, scalar::number("alpha", alpha)?, dtype::parse_optional(dtype)?);
        Call::operation([x], [], out, |[x], [], out| rutensor::permute(x, &axes, alpha, dtype, out))
    })
}

/// An operand's labels, scale and function.
struct Described(Vec<Label>, ruda::Scalar, Option<Function>);

impl Described {
    fn all(given: &[(Owned, Owned, Option<Owned>)]) -> Outcome<Vec<Self>> {
        let one = |(modes, scale, unary): &(Owned, Owned, Option<Owned>)| {
            let unary = unary.as_ref().map(|unary| function("unary", unary)).transpose()?;
            Ok(Self(labels(modes)?, scalar::number("a scale", scale)?, unary))
        };
        given.iter().map(one).collect()
    }

    fn terms<'a>(all: &'a [Self], operands: &[&'a Tensor]) -> Vec<Term<'a>> {
        all.iter()
            .zip(operands)
            .map(|(Self(modes, scale, unary), x)| Term::new(x, modes).scale(*scale).unary(*unary))
            .collect()
    }
}

#[pyfunction]
fn elementwise<'py>(
    operands: Vec<Owned<'py>>,
    terms: Vec<(Owned, Owned, Option<Owned>)>,
    modes_out: Object<'_, 'py>,
    joins: Vec<Owned>,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("elementwise", || {
        let (terms, modes) = (Described::all(&terms)?, labels(modes_out)?);
        let joins = joins.iter().map(|join| function("op", join)).collect::<Outcome<Vec<_>>>()?;
        Call::of_many(modes_out.py(), &operands, out, |operands, out| {
            rutensor::elementwise(&Described::terms(&terms, operands), &joins, &modes, out)
        })
    })
}

#[pyfunction]
fn reduce<'py>(
    operands: Vec<Owned<'py>>,
    terms: Vec<(Owned, Owned, Option<Owned>)>,
    modes_out: Object<'_, 'py>,
    op: Object,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named("reduce", || {
        let (terms, modes, op) = (Described::all(&terms)?, labels(modes_out)?, choice("op", Some(op))?);
        ensure!(!terms.is_empty() && !operands.is_empty(), Value, "there must be an operand");
        Call::of_many(modes_out.py(), &operands, out, |operands, out| {
            let terms = Described::terms(&terms, operands);
            rutensor::reduce(terms[0], op.unwrap_or(ruda::ruprim::Reduction::Sum), &modes, terms.get(1).copied(), out)
        })
    })
}

crate::plans::plan_members!(Config, "rutensor.kernel");

#[pyclass(name = "Plan", module = "ruda._native.rutensor", frozen)]
pub(super) struct PyPlan(Plan);

#[pymethods]
impl PyPlan {
    #[new]
    fn new<'py>(
        text: Object<'_, 'py>,
        operands: Vec<Owned<'py>>,
        options: Options,
        config: Option<&PyConfig>,
    ) -> Outcome<Self> {
        named("Einsum", || {
            let (product, mut call) = (configured(Einsum::new(subscripts(text)?), &options)?, Call::lengthy(text.py()));
            let (operands, config) = (call.inputs(&operands)?, config.map(|config| config.0));
            call.run(|| Plan::new(product, &Vec::from_iter(&operands), config)).map(Self)
        })
    }

    fn launch<'py>(
        &self,
        operands: Vec<Owned<'py>>,
        out: Object<'_, 'py>,
        workspace: Optional<'_, 'py>,
        stream: Optional,
    ) -> Array<'py> {
        named("launch", || {
            let mut call = Call::lengthy(out.py());
            let operands = call.inputs(&operands)?;
            call.launch(out, workspace, stream, |out, workspace| {
                self.0.launch(&Vec::from_iter(&operands), out, workspace)
            })
        })
    }
}
