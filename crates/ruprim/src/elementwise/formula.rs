//! Up to three scaled functions of arrays, joined in one pass.

use ruda_core::{DType, Kind, Result, Scalar, ensure};
use ruda_tensor::{MAX_INPUTS, Operand, Tensor};

use super::{Apply, Expression, Function, Inputs, Kernel, Rule, Term, typing::signature, widened};

/// `joins[1](joins[0](a, b), c)`, where each term is `scale * unary(x)`. All of it is computed in one dtype.
#[derive(Debug)]
pub struct Formula<'a> {
    inputs: Vec<Operand<'a>>,
    terms: Vec<(Option<Kernel>, Option<Scalar>)>,
    joins: Vec<Kernel>,
    computed: DType,
    result: DType,
}

/// What a function of numbers casts its operands to, and what it gives.
pub(crate) fn numeric_signature(function: Function, operands: &[Operand]) -> Result<[DType; 2]> {
    let ((name, own, rule), count) = (function.entry(), operands.len());
    let is_numeric = !rule.gives_bool() && !matches!(function, Function::NextAfter | Function::Copysign);
    ensure!(
        own.len() == count && is_numeric,
        Value,
        "{name} is not a function of {count} number(s) that gives a number"
    );
    signature(rule, operands, None)
}

/// The kernel of a function of one operand, unless that changes nothing.
pub(crate) fn unary_kernel(function: Function, computed: DType) -> Result<Option<Kernel>> {
    let (name, _, rule) = function.entry();
    let (kernel, inputs) = Kernel::of(function, computed, None);
    let takes = rule.lift(computed) == Some(computed) && inputs == Inputs::Same;
    ensure!(takes, Type, "{name} cannot be computed in {computed}");
    Ok((kernel.function != Function::Positive).then_some(kernel))
}

impl<'a> Formula<'a> {
    /// The arrays have one shape and one device. There is a join for each after the first.
    pub fn new(terms: &[(&'a Tensor, Option<Function>, Scalar)], joins: &[Function]) -> Result<Self> {
        ensure!(
            (1..=MAX_INPUTS).contains(&terms.len()),
            Value,
            "there must be one to three operands, not {}",
            terms.len()
        );
        ensure!(joins.len() + 1 == terms.len(), Value, "{} operands need {} operator(s)", terms.len(), terms.len() - 1);
        let (mut computed, mut result) = (DType::Bool, DType::Bool);
        let factor = |scale: Scalar| Some(scale).filter(|scale| !matches!(scale, Scalar::Bool(true) | Scalar::Int(1)));
        for &(x, unary, _) in terms {
            let [input, output] = unary.map_or(Ok([x.dtype(); 2]), |unary| numeric_signature(unary, &[x.into()]))?;
            (computed, result) = (computed.promote(input), result.promote(output));
        }
        result = terms.iter().filter_map(|term| factor(term.2)).fold(result, |dtype, scale| scale.promote(dtype));
        for &join in joins {
            let (name, _, rule) = join.entry();
            let is_plain = matches!(rule, Rule::Any | Rule::NotBool | Rule::Quotient) && join.entry().1.len() == 2;
            ensure!(is_plain, Value, "op must be add, subtract, multiply, divide, minimum or maximum, not {name}");
            result = rule.lift(result).ok_or_else(|| ruda_core::error!(Type, "{name} does not take {result}"))?;
        }
        computed = widened(computed.promote(result));
        let unary = |unary: Option<Function>| unary.map_or(Ok(None), |unary| unary_kernel(unary, computed));
        let scale = |scale| factor(scale).map(|scale| scale.check_fits(computed).map(|()| scale)).transpose();
        Ok(Self {
            inputs: terms.iter().map(|term| term.0.into()).collect(),
            terms: terms.iter().map(|term| Ok((unary(term.1)?, scale(term.2)?))).collect::<Result<_>>()?,
            joins: joins.iter().map(|&join| Kernel::of(join, computed, None).0).collect(),
            computed,
            result,
        })
    }

    /// The result's.
    pub fn dtype(&self) -> DType {
        self.result
    }

    /// `out` has the arrays' shape and device, and is writable. It may overlap them.
    pub fn run(&self, out: &Tensor) -> Result<()> {
        let mut arrays = self.inputs.iter().filter_map(|input| input.tensor());
        let is_apart = arrays.all(|x| !x.may_overlap(out) || x.is_same_view(out));
        match out.device() {
            _ if out.size() == 0 => Ok(()),
            ruda_core::Device::Ascend(_) => self.in_steps(out),
            _ if is_apart => self.expression().run(out, &self.inputs),
            device => {
                let result = Tensor::empty(out.shape(), out.dtype(), device)?;
                self.run(&result).and_then(|()| out.assign(&result))
            }
        }
    }

    fn expression(&self) -> Expression {
        let (mut expression, mut total) = (Expression::new(self.inputs.iter().map(|x| x.dtype()).collect()), None);
        for (index, &(unary, scale)) in self.terms.iter().enumerate() {
            let mut term = Term::Array(index);
            term = unary.map_or(term, |unary| expression.push(unary, vec![term]));
            if let Some(scale) = scale {
                term = expression.apply(Function::Multiply, self.computed, &[Term::Number(scale), term]);
            }
            total = Some(total.map_or(term, |total| expression.push(self.joins[index - 1], vec![total, term])));
        }
        if expression.steps.is_empty() {
            expression.apply(Function::Positive, self.computed, &[Term::Array(0)]);
        }
        expression
    }

    /// For a chip whose kernels are compiled one function at a time.
    fn in_steps(&self, out: &Tensor) -> Result<()> {
        let apply = |function, operands: &[Operand]| Apply::new(function, operands).run();
        let mut total = None::<Tensor>;
        for (index, (input, (unary, scale))) in self.inputs.iter().zip(&self.terms).enumerate() {
            let x = input.tensor().expect("the inputs are arrays");
            let is_kept = x.dtype() == self.result && self.computed.kind() == Kind::Float;
            let mut term = if is_kept { x.clone() } else { x.astype(self.computed)? };
            term = unary
                .map_or(Ok(term.clone()), |unary| apply(unary.function, &[(&term).into()]))?
                .astype(self.computed)?;
            term =
                scale.map_or(Ok(term.clone()), |scale| apply(Function::Multiply, &[scale.into(), (&term).into()]))?;
            let joined = total.map(|total| apply(self.joins[index - 1].function, &[(&total).into(), (&term).into()]));
            total = Some(joined.unwrap_or(Ok(term))?);
        }
        total.map_or(Ok(()), |total| out.assign(&total))
    }
}
