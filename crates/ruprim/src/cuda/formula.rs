//! A formula, as one expression for the engine's kernel.

use std::{collections::BTreeSet, sync::Mutex};

use ruda_core::Result;
use ruda_cuda::type_name;
use ruda_tensor::{Traversal, cuda};

use super::elementwise::function;
use crate::{Formula, Function, elementwise::Kernel};

/// Each lives as long as its kernel does.
fn interned(text: String) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let kept = texts.get(&*text).copied().unwrap_or_else(|| text.leak());
    texts.insert(kept);
    kept
}

pub(super) fn on_device(formula: &Formula) -> cuda::Function {
    let (own, times) = (type_name(formula.computed), Kernel::of(Function::Multiply, formula.computed, None).0);
    let call = |kernel: Kernel, operands: String| format!("cast<{own}>({}({operands}))", kernel.function.device_name());
    let terms = formula.terms.iter().enumerate().map(|(index, (unary, scale))| {
        let mapped = unary.map_or(format!("x{index}"), |unary| call(unary, format!("x{index}")));
        scale.map_or(mapped.clone(), |_| call(times, format!("p.constants.get<{own}>({index}),{mapped}")))
    });
    let mut joins = formula.joins.iter();
    let body = terms.reduce(|a, b| call(*joins.next().expect("each later term has one"), format!("{a},{b}")));
    let parameters = Vec::from_iter((0..formula.terms.len()).map(|index| format!("{own} x{index}"))).join(",");
    let name = interned(format!("([&]({parameters}){{return {};}})", body.unwrap_or_default()));
    cuda::Function { name, inputs: [formula.computed; 3], ..function(times) }
}

pub(crate) fn run(formula: &Formula, traversal: &Traversal) -> Result<()> {
    let scale = |index: usize| Some(formula.terms.get(index)?.1?.to_bits(formula.computed));
    // SAFETY: the caller has checked the operands, and the function takes one for each term.
    unsafe { cuda::map_with(traversal, on_device(formula), [0, 1, 2].map(|index| scale(index).unwrap_or_default())) }
}
