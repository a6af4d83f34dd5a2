//! Any number of elementwise functions of a few arrays, in one pass.

use ruda_core::{DType, Result, Scalar, ensure, error};
use ruda_tensor::{MAX_INPUTS, Operand, Traversal};

use super::{Function, Kernel};

/// What a step of an [`Expression`] reads.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "arrays and steps are counted from zero")]
pub enum Term {
    Array(usize),
    Number(Scalar),
    Step(usize),
}

/// Its value is that of its last step. Half types stay in float32 from one step to the next.
#[derive(Clone, Debug)]
pub struct Expression {
    pub(crate) arrays: Vec<DType>,
    pub(crate) steps: Vec<(Kernel, Vec<Term>)>,
}

impl Function {
    /// What operands of these dtypes are taken as, and the result's dtype.
    #[doc(hidden)]
    pub fn signature(self, dtypes: &[DType]) -> Result<[DType; 2]> {
        let (name, operands, rule) = self.entry();
        ensure!(dtypes.len() == operands.len(), Type, "{name} takes {} operands, not {}", operands.len(), dtypes.len());
        let common = dtypes[usize::from(self == Self::Where)..].iter().fold(DType::Bool, |all, &own| all.promote(own));
        let input = rule.lift(common).ok_or_else(|| error!(Type, "{name} does not take {common}"))?;
        Ok([input, rule.result(input)])
    }
}

impl Expression {
    /// The most steps that one has.
    pub const MAX_STEPS: usize = 24;

    /// Of arrays with these dtypes, which are at most [`MAX_INPUTS`].
    pub fn new(arrays: Vec<DType>) -> Self {
        assert!(arrays.len() <= MAX_INPUTS);
        Self { arrays, steps: Vec::new() }
    }

    /// `dtype` is what [`Function::signature`] takes the operands as. `Positive` is a cast to it.
    pub fn apply(&mut self, function: Function, dtype: DType, operands: &[Term]) -> Term {
        let second = if let [_, Term::Number(number)] = operands { Some(*number) } else { None };
        let ((kernel, order), mut terms) = (Kernel::of(function, dtype, second), operands.to_vec());
        let count = order.arrange(&mut terms, Term::Number(0.into()));
        terms.truncate(count);
        self.push(kernel, terms)
    }

    pub(crate) fn push(&mut self, kernel: Kernel, terms: Vec<Term>) -> Term {
        assert!(self.steps.len() < Self::MAX_STEPS);
        self.steps.push((kernel, terms));
        Term::Step(self.steps.len() - 1)
    }

    /// The arrays have its dtypes and the target's device, and broadcast to the target. Each is that very view, or lies
    /// apart from it.
    pub fn run(&self, target: &ruda_tensor::Tensor, arrays: &[Operand]) -> Result<()> {
        let fits = |array: &Operand| array.tensor().is_none_or(|x| x.layout().broadcast_to(target.shape()).is_ok());
        ensure!(
            arrays.len() == self.arrays.len() && arrays.iter().all(fits),
            Value,
            "the arrays do not fit {target:?}"
        );
        match target.device() {
            _ if target.size() == 0 => Ok(()),
            device => dispatch!(device, expression::run(self, &Traversal::new(target, arrays))),
        }
    }
}
