//! Permutations, elementwise functions and reductions, each in one pass on `ruprim`'s engine.

use rublas::arrays::widened;
use ruda_core::{DType, Layout, Named, Result, Scalar, ensure, error};
use ruda_tensor::{Detour, Tensor, check_output};
use ruprim::{Formula, Function, Reduce, Reduction};

use crate::{Label, Subscripts, einsum::common_device, network::Network};

/// An operand: `scale * unary(x)`, with a label for each axis. A repeated label takes the diagonal.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Term<'a> {
    x: &'a Tensor,
    modes: &'a [Label],
    scale: Scalar,
    unary: Option<Function>,
}

impl<'a> Term<'a> {
    /// The tensor as it is.
    pub fn new(x: &'a Tensor, modes: &'a [Label]) -> Self {
        Self { x, modes, scale: Scalar::Bool(true), unary: None }
    }

    ruda_core::setters! {
        /// Multiplies the function's value.
        scale(scale: Scalar);
        /// A function of one number.
        unary(unary: Option<Function>);
    }
}

/// A contiguous `alpha * x`, whose axis `i` is axis `axes[i]` of `x`.
pub fn permute(
    x: &Tensor,
    axes: &[isize],
    alpha: impl Into<Scalar>,
    dtype: Option<DType>,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let alpha = alpha.into();
    through_detour("permute", &[x], out, |operands, out| {
        let (x, is_scaled) = (operands[0].transpose(axes)?, alpha != Scalar::Int(1) && alpha != Scalar::Bool(true));
        let natural = if is_scaled { alpha.promote(x.dtype()) } else { x.dtype() };
        common_device(operands, [("out", out)])?;
        out.map_or(Ok(()), |out| check_output(out, x.shape(), dtype.unwrap_or(natural)))?;
        let (dtype, direct) =
            (dtype.unwrap_or(natural), out.filter(|out| dtype.is_none_or(|dtype| dtype == out.dtype())));
        let result = direct.cloned().map_or_else(|| Tensor::empty(x.shape(), dtype, x.device()), Ok)?;
        match is_scaled {
            true => Formula::new(&[(&x, None, alpha)], &[])?.run(&result)?,
            false => result.assign(&x)?,
        }
        delivered(result, out)
    })
}

/// `joins[1](joins[0](a, b), c)` of one to three terms, whose labels are all among `modes_out`.
pub fn elementwise(terms: &[Term], joins: &[Function], modes_out: &[Label], out: Option<&Tensor>) -> Result<Tensor> {
    through_detour("elementwise", &Vec::from_iter(terms.iter().map(|term| term.x)), out, |operands, out| {
        let (device, network) = (common_device(operands, [("out", out)])?, network_of(terms, operands, modes_out)?);
        if let Some(mode) = network.inputs.iter().flatten().find(|mode| !network.output.contains(&mode.label)) {
            return Err(error!(Value, "'{}' is in an operand and not in the result", network.names[mode.label]));
        }
        let views = (0..terms.len()).map(|index| view(&network, index, operands[index], &network.output));
        let views = views.collect::<Result<Vec<_>>>()?;
        let formula =
            Formula::new(&Vec::from_iter(views.iter().zip(terms).map(|(x, term)| (x, term.unary, term.scale))), joins)?;
        out.map_or(Ok(()), |out| check_output(out, &network.shape(), formula.dtype()))?;
        let result = out.cloned().map_or_else(|| Tensor::empty(&network.shape(), formula.dtype(), device), Ok)?;
        formula.run(&result).map(|()| result)
    })
}

/// `x.scale * reduction(unary(x)) + addend`, over the labels that `modes_out` lacks.
pub fn reduce(
    x: Term,
    reduction: Reduction,
    modes_out: &[Label],
    addend: Option<Term>,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let terms = Vec::from_iter([x].into_iter().chain(addend.filter(|addend| !addend.scale.equals(0.0))));
    through_detour("reduce", &Vec::from_iter(terms.iter().map(|term| term.x)), out, |operands, out| {
        use Reduction::*;
        let is_known = matches!(reduction, Sum | Prod | Mean | Min | Max);
        ensure!(
            is_known,
            Value,
            "op must be \"sum\", \"prod\", \"mean\", \"min\" or \"max\", not {:?}",
            reduction.name()
        );
        let (device, network) =
            (common_device(operands, [("out", out)])?, network_of(&terms[..1], &operands[..1], modes_out)?);
        let lost = (0..network.lens.len()).filter(|label| !network.output.contains(label));
        let all = view(&network, 0, operands[0], &Vec::from_iter(network.output.iter().copied().chain(lost)))?;
        let axes = Vec::from_iter(network.output.len() as isize..all.rank() as isize);
        let reduce = Reduce::new(reduction, &all).axes(&axes).of(x.unary);
        if terms.len() == 1 && matches!(x.scale, Scalar::Bool(true) | Scalar::Int(1)) {
            return reduce.out(out).run();
        }
        // A half type's sum may be in range only once it is scaled.
        let natural = reduce.result_dtype()?;
        let sums = reduce.dtype(widened(natural)).run()?;
        let mut last = vec![Term::new(&sums, modes_out).scale(x.scale)];
        last.extend(terms.get(1).map(|&addend| Term { x: operands[1], ..addend }));
        let dtype = terms[1..]
            .iter()
            .fold(x.scale.promote(natural), |dtype, term| term.scale.promote(dtype.promote(term.x.dtype())));
        let is_narrowed =
            out.is_none() && dtype != widened(dtype) && terms.iter().skip(1).all(|term| term.unary.is_none());
        let narrow = is_narrowed.then(|| Tensor::empty(sums.shape(), dtype, device)).transpose()?;
        elementwise(&last, &[Function::Add][..last.len() - 1], modes_out, out.or(narrow.as_ref()))
    })
}

fn through_detour(
    name: &'static str,
    operands: &[&Tensor],
    out: Option<&Tensor>,
    body: impl Fn(&[&Tensor], Option<&Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    match Detour::open("rutensor", operands.iter().copied(), out) {
        Some(detour) => detour.if_declined(name, |site| body(&site.of_all(operands), site.out())),
        None => body(operands, out).named(name),
    }
}

fn delivered(result: Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    out.map_or(Ok(result.clone()), |out| out.assign(&result).map(|()| out.clone()))
}

fn network_of(terms: &[Term], operands: &[&Tensor], modes_out: &[Label]) -> Result<Network> {
    let subscripts = Subscripts::new(terms.iter().map(|term| term.modes), Some(modes_out));
    Network::new(&subscripts, &Vec::from_iter(operands.iter().map(|x| x.layout())))
}

/// An input with an axis for each of these labels, which include its own. It is repeated along the others.
fn view(network: &Network, input: usize, x: &Tensor, labels: &[usize]) -> Result<Tensor> {
    let stride = |label| network.inputs[input].iter().find(|mode| mode.label == label).map_or(0, |mode| mode.stride);
    let (shape, strides) = labels.iter().map(|&label| (network.lens[label], stride(label))).unzip();
    // SAFETY: each axis is one of the input's own, a diagonal of some, or goes nowhere.
    Layout::new(shape, strides).map(|layout| unsafe { x.reinterpret(x.dtype(), layout, 0) })
}
