//! An expression, as one lambda for the engine's kernel.

use std::{collections::BTreeSet, sync::Mutex};

use ruda_core::{DType, Result};
use ruda_cuda::type_name;
use ruda_tensor::{MAX_INPUTS, Traversal, cuda};

use super::elementwise::function;
use crate::{Expression, Term};

/// Each lives as long as its kernel does.
fn interned(text: String) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let kept = texts.get(&*text).copied().unwrap_or_else(|| text.leak());
    texts.insert(kept);
    kept
}

/// The first numbers are arguments, so that new values of them need no new kernel.
pub(super) fn on_device(expression: &Expression) -> (cuda::Function, [[u64; 2]; MAX_INPUTS]) {
    let (mut constants, mut numbers, mut body) = ([[0; 2]; MAX_INPUTS], 0, String::new());
    for (position, (kernel, terms)) in expression.steps.iter().enumerate() {
        let operand = |(term, dtype): (&Term, DType)| match (*term, type_name(dtype)) {
            (Term::Array(index), own) => format!("cast<{own}>(x{index})"),
            (Term::Step(step), own) => format!("cast<{own}>(v{step})"),
            (Term::Number(value), own) if numbers < MAX_INPUTS => {
                constants[numbers] = value.to_bits(dtype);
                numbers += 1;
                format!("p.constants.get<{own}>({})", numbers - 1)
            }
            (Term::Number(value), own) => {
                let [low, high] = value.to_bits(dtype);
                format!("literal<{own}>({low}ull,{high}ull)")
            }
        };
        let operands = Vec::from_iter(terms.iter().zip(kernel.inputs()).map(operand)).join(",");
        let (own, name) = (type_name(kernel.function.entry().2.result(kernel.dtype)), kernel.function.device_name());
        body += &format!("const {own} v{position}=cast<{own}>({name}({operands}));");
    }
    let arrays = expression.arrays.iter().enumerate().map(|(index, &dtype)| format!("{} x{index}", type_name(dtype)));
    let (parameters, last) = (Vec::from_iter(arrays).join(","), expression.steps.len() - 1);
    let name = interned(format!("([&]({parameters}){{{body}return v{last};}})"));
    let inputs = [0, 1, 2].map(|index| expression.arrays.get(index).copied().unwrap_or(DType::U8));
    (cuda::Function { name, inputs, ..function(expression.steps[last].0) }, constants)
}

pub(crate) fn run(expression: &Expression, traversal: &Traversal) -> Result<()> {
    let (function, constants) = on_device(expression);
    // SAFETY: the caller has checked the operands, and the function takes one for each array.
    unsafe { cuda::map_with(traversal, function, constants) }
}
