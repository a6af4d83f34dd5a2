//! A formula, as a chain of the engine's loops over runs that stay in the level 1 cache.

use std::mem::MaybeUninit;

use ruda_core::Result;
use ruda_tensor::{
    Traversal,
    cpu::{self, Cast, Loop, Run},
};

use super::elementwise::find;
use crate::{Formula, Function, elementwise::Kernel};

const RUN_BYTES: usize = 2048;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Buffer([MaybeUninit<u8>; RUN_BYTES]);

impl Buffer {
    const UNWRITTEN: Self = Self([MaybeUninit::uninit(); RUN_BYTES]);

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// A function whose result has its operand's dtype, even where it is a complex number's part.
#[derive(Clone, Copy)]
pub(super) struct Unary(Loop);

impl Unary {
    pub(super) fn new(kernel: Kernel) -> Self {
        Self(find(kernel))
    }

    /// # Safety
    /// Both runs hold `len` elements, and are the same or apart.
    pub(super) unsafe fn run(self, target: *mut u8, source: *mut u8, len: usize) {
        let ([output, input, ..], mut spare) = (self.0.dtypes, Buffer::UNWRITTEN);
        // SAFETY: by the contract; the buffer holds each piece.
        unsafe {
            if output == input && target != source {
                return (self.0.run)([target, source, source, source], len);
            }
            for first in (0..len).step_by(RUN_BYTES / input.size()) {
                let ([to, from], len) = ([target, source].map(|run| run.add(first * input.size())), len - first);
                (self.0.run)([spare.start(), from, from, from], len.min(RUN_BYTES / input.size()));
                let [to, from] = [to, spare.start()].map(|start| Run { start, stride: 1 });
                Cast::new(input, output).run(to, from, len.min(RUN_BYTES / input.size()));
            }
        }
    }
}

pub(crate) fn run(formula: &Formula, traversal: &Traversal) -> Result<()> {
    let (dtype, size) = (formula.computed, formula.computed.size());
    let (times, copy) = (find(Kernel::of(Function::Multiply, dtype, None).0), Cast::new(dtype, dtype));
    let (joins, mut terms) = (Vec::from_iter(formula.joins.iter().copied().map(find)), Vec::new());
    for (unary, scale) in &formula.terms {
        let factors = scale.map(|scale| {
            let (mut factors, bits) = (Buffer::UNWRITTEN, scale.to_bits(dtype));
            let (to, from) = (Run { start: factors.start(), stride: 1 }, Run { start: bits.as_ptr() as _, stride: 0 });
            // SAFETY: the buffer holds this many.
            unsafe { copy.run(to, from, RUN_BYTES / size) };
            factors
        });
        terms.push((unary.map(Unary::new), factors));
    }
    let cost = terms.iter().filter_map(|term| term.0).map(|unary| unary.0.cost).sum::<usize>() + 1;
    // SAFETY: the engine gives dense runs of the dtype, whose result is apart. No loop writes what it reads.
    let run = |runs: [*mut u8; 4], len: usize| unsafe {
        let mut buffers = [Buffer::UNWRITTEN; 4];
        let buffers = buffers.each_mut().map(Buffer::start);
        for first in (0..len).step_by(RUN_BYTES / size) {
            let (target, len, mut total) = (runs[0].add(first * size), (len - first).min(RUN_BYTES / size), buffers[0]);
            for (index, (unary, factors)) in terms.iter().enumerate() {
                let mut term = runs[1 + index].add(first * size);
                let [mapped, scaled] = if index == 0 { [buffers[2], buffers[3]] } else { [buffers[0], buffers[1]] };
                let [mapped, scaled] =
                    if terms.len() == 1 && factors.is_some() { [mapped, target] } else { [mapped, scaled] };
                if let Some(unary) = unary {
                    unary.run(mapped, std::mem::replace(&mut term, mapped), len);
                }
                if let Some(factors) = factors {
                    let factors = factors.0.as_ptr() as *mut u8;
                    (times.run)([scaled, factors, std::mem::replace(&mut term, scaled), factors], len);
                }
                if index > 0 {
                    let spare = if total == buffers[2] { buffers[3] } else { buffers[2] };
                    let joined = if index + 1 == terms.len() { target } else { spare };
                    (joins[index - 1].run)([joined, total, std::mem::replace(&mut term, joined), total], len);
                }
                total = term;
            }
            if total != target {
                target.copy_from_nonoverlapping(total, len * size);
            }
        }
    };
    // SAFETY: the caller has checked the operands, and the loop takes one for each term.
    unsafe { cpu::map_by(traversal, &Loop { dtypes: [dtype; 4], cost, works_in_place: false, run: &run }) }
}
