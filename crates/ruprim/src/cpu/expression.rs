//! An expression, as a chain of the engine's loops over runs that stay in the level 1 cache.

use std::mem::MaybeUninit;

use ruda_core::{DType, Result};
use ruda_tensor::{
    Traversal,
    cpu::{self, Cast, Loop, Run},
};

use super::elementwise::find;
use crate::{Expression, Function, Term, elementwise::Kernel};

const RUN_BYTES: usize = 2048;
/// One for each step's result, and for the casts of the last one's operands.
const REGISTERS: usize = Expression::MAX_STEPS + 4;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Buffer([MaybeUninit<u8>; RUN_BYTES]);

const UNWRITTEN: Buffer = Buffer([MaybeUninit::uninit(); RUN_BYTES]);

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Array(usize),
    Number(usize),
    Register(usize),
}

enum Action {
    Apply(Loop),
    Cast(Cast),
}

struct Instruction {
    action: Action,
    register: usize,
    sources: [Place; 3],
}

/// An expression of dense runs.
pub(super) struct Routine {
    instructions: Vec<Instruction>,
    /// Each is full of one number.
    numbers: Vec<Buffer>,
    /// Of the result, and then of the arrays.
    dtypes: [DType; 4],
    run_len: usize,
    cost: usize,
}

impl Routine {
    fn new(expression: &Expression) -> Self {
        let mut routine =
            Self { instructions: Vec::new(), numbers: Vec::new(), dtypes: [DType::U8; 4], run_len: RUN_BYTES, cost: 0 };
        routine.dtypes[1..][..expression.arrays.len()].copy_from_slice(&expression.arrays);
        let (mut free, mut results) = (Vec::from_iter((0..REGISTERS).rev()), Vec::<(usize, DType)>::new());
        for (position, (kernel, terms)) in expression.steps.iter().enumerate() {
            let (function, mut sources, mut spent) = (find(*kernel), Vec::new(), Vec::new());
            for (&term, &wanted) in terms.iter().zip(&function.dtypes[1..]) {
                let (place, dtype) = match term {
                    Term::Array(index) => (Place::Array(index), expression.arrays[index]),
                    Term::Step(step) => (Place::Register(results[step].0), results[step].1),
                    Term::Number(value) => (routine.number(value.to_bits(wanted), wanted), wanted),
                };
                sources.push(if dtype == wanted {
                    place
                } else {
                    spent.push(routine.emit(Action::Cast(Cast::new(wanted, dtype)), &[place], &mut free));
                    Place::Register(spent[spent.len() - 1])
                });
            }
            results.push((routine.emit(Action::Apply(function), &sources, &mut free), function.dtypes[0]));
            let is_needed =
                |step| expression.steps[position + 1..].iter().any(|later| later.1.contains(&Term::Step(step)));
            let last_read = (0..position).filter(|&step| terms.contains(&Term::Step(step)) && !is_needed(step));
            free.extend(spent.into_iter().chain(last_read.map(|step| results[step].0)));
            let widest = function.dtypes.iter().fold(1, |size, dtype| dtype.size().max(size));
            routine.run_len = routine.run_len.min(RUN_BYTES / widest);
            (routine.dtypes[0], routine.cost) = (function.dtypes[0], routine.cost + function.cost);
        }
        routine
    }

    /// One function, whose result has its operand's dtype, even where it is a complex number's part.
    pub(super) fn unary(kernel: Kernel) -> Self {
        let mut expression = Expression::new(vec![kernel.dtype]);
        let result = expression.push(kernel, vec![Term::Array(0)]);
        if find(kernel).dtypes[0] != kernel.dtype {
            expression.apply(Function::Positive, kernel.dtype, &[result]);
        }
        Self::new(&expression)
    }

    fn number(&mut self, bits: [u64; 2], dtype: DType) -> Place {
        let mut buffer = UNWRITTEN;
        let (to, from) = (Run::dense(buffer.0.as_mut_ptr()), Run { start: bits.as_ptr() as _, stride: 0 });
        // SAFETY: the buffer holds this many.
        unsafe { Cast::new(dtype, dtype).run(to, from, RUN_BYTES / dtype.size()) };
        self.numbers.push(buffer);
        Place::Number(self.numbers.len() - 1)
    }

    fn emit(&mut self, action: Action, sources: &[Place], free: &mut Vec<usize>) -> usize {
        let register = free.pop().expect("each step has a register");
        let sources = [0, 1, 2].map(|index| sources[index.min(sources.len() - 1)]);
        self.instructions.push(Instruction { action, register, sources });
        register
    }

    /// # Safety
    /// The runs are the result's and then the arrays', each of `len` elements of its dtype. They are the same or apart.
    pub(super) unsafe fn run(&self, runs: [*mut u8; 4], len: usize) {
        let mut registers = [const { MaybeUninit::<Buffer>::uninit() }; REGISTERS];
        let registers = registers.as_mut_ptr();
        for first in (0..len).step_by(self.run_len) {
            let (len, at) = ((len - first).min(self.run_len), |run: usize| first * self.dtypes[run].size());
            let target = runs[0].wrapping_add(at(0));
            let start = |place| match place {
                Place::Array(index) => runs[1 + index].wrapping_add(at(1 + index)),
                Place::Number(index) => self.numbers[index].0.as_ptr() as *mut u8,
                Place::Register(index) => registers.wrapping_add(index).cast(),
            };
            for (position, Instruction { action, register, sources }) in self.instructions.iter().enumerate() {
                let (sources @ [a, b, c], is_last) = (sources.map(start), position + 1 == self.instructions.len());
                let result =
                    if is_last && !sources.contains(&target) { target } else { start(Place::Register(*register)) };
                // SAFETY: by the contract; a buffer holds a run of any step, and no loop writes what it reads.
                unsafe {
                    match action {
                        Action::Apply(function) => (function.run)([result, a, b, c], len),
                        Action::Cast(cast) => cast.run(Run::dense(result), Run::dense(a), len),
                    }
                    if is_last && result != target {
                        target.copy_from_nonoverlapping(result, len * self.dtypes[0].size());
                    }
                }
            }
        }
    }
}

pub(crate) fn run(expression: &Expression, traversal: &Traversal) -> Result<()> {
    let routine = Routine::new(expression);
    // SAFETY: the engine gives dense runs of the dtypes, which are the same or apart.
    let run = |runs, len| unsafe { routine.run(runs, len) };
    let function = Loop { dtypes: routine.dtypes, cost: routine.cost.min(24), works_in_place: true, run: &run as _ };
    // SAFETY: the caller has checked the operands, and the routine takes one for each array.
    unsafe { cpu::map_by(traversal, &function) }
}
