//! What an expression is lowered to: steps on views of numbered arrays.

use rublas::{Gemm, Precision};
use ruda_core::{Axes, DType, Layout, Result, Scalar, offsets_at, step_count};
use ruda_tensor::{Tensor, reusing_workspace};
use ruprim::{Apply, Function, Reduce, Reduction};
use smallvec::SmallVec;

/// Elements of an array, from its first.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) slot: usize,
    pub(crate) layout: Layout,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Copy,
    /// Over the operand's axes after the result's.
    Sum,
    Multiply,
    Gemm,
    /// The first operand has a batch axis, so many axes of rows, and then those that are summed.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    GatheredGemm(usize),
    /// Runs a program at each step of some loops over the operands and the result, on every thread.
    InPieces(Axes<3>, Box<Program>),
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) action: Action,
    /// The operands, and then the result.
    pub(crate) views: SmallVec<[View; 3]>,
}

/// Its slots are the inputs, the result, and then the temporaries. One step writes each, and one reads a temporary.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub(crate) steps: Vec<Step>,
    pub(crate) temporaries: Vec<(usize, DType)>,
}

/// What is done to the last product: `alpha * product + beta * addend`. The addend is contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub(crate) alpha: Scalar,
    pub(crate) addend: Option<(Scalar, &'a Tensor)>,
    pub(crate) precision: Precision,
}

impl Program {
    /// # Safety
    /// The inputs and the result are laid out as those that it was made for. The result overlaps none, nor the addend.
    pub(crate) unsafe fn run(&self, inputs: &[&Tensor], result: &Tensor, finish: Finish) -> Result<()> {
        let (mut temporaries, first) = (SmallVec::<[_; 2]>::from_elem(None, self.temporaries.len()), inputs.len() + 1);
        // SAFETY: by the contract, each view is within its array.
        let seen = |array: &Tensor, view: &View| unsafe { array.reinterpret(array.dtype(), view.layout.clone(), 0) };
        for Step { action, views } in &self.steps {
            let (target, sources) = views.split_last().expect("a step has a result");
            let mut read = |view: &View| match inputs.get(view.slot) {
                Some(input) => seen(input, view),
                None => seen(&temporaries[view.slot - first].take().expect("it was written"), view),
            };
            let (a, b) = (read(&sources[0]), sources.get(1).map(&mut read));
            let (b, is_last) = (b.as_ref().unwrap_or(&a), target.slot < first);
            let out = match target.slot.checked_sub(first).map(|index| (index, self.temporaries[index])) {
                Some((index, (len, dtype))) => {
                    seen(temporaries[index].insert(Tensor::empty(&[len], dtype, a.device())?), target)
                }
                None => seen(result, target),
            };
            match action {
                Action::Copy => out.assign(&a)?,
                Action::Sum => {
                    let axes: SmallVec<[_; 8]> = (out.rank() as isize..a.rank() as isize).collect();
                    Reduce::new(Reduction::Sum, &a).axes(&axes).dtype(out.dtype()).out(&out).run()?;
                }
                Action::Multiply => {
                    _ = Apply::new(Function::Multiply, &[(&a).into(), b.into()]).dtype(out.dtype()).out(&out).run()?
                }
                Action::Gemm if is_last => {
                    let addend = finish.addend.map(|(beta, addend)| (beta, seen(addend, target)));
                    let product = Gemm::new(&a, b).precision(finish.precision).alpha(finish.alpha).out(&out);
                    return addend.as_ref().map_or(product, |(beta, c)| product.addend(c).beta(*beta)).run().map(drop);
                }
                Action::Gemm => _ = Gemm::new(&a, b).precision(finish.precision).out(&out).run()?,
                #[cfg(feature = "cuda")]
                Action::GatheredGemm(row_axes) => rublas::gathered_matmul(&a, *row_axes, b, &out, finish.precision)?,
                #[cfg(not(feature = "cuda"))]
                Action::GatheredGemm(_) => return Err(a.device().not_built()),
                // SAFETY: the pieces tile the arrays, as the program was made for.
                Action::InPieces(loops, each) => unsafe { each.run_in_pieces(loops, [&a, b, &out], finish.precision)? },
            }
        }
        finish.apply(result)
    }

    unsafe fn run_in_pieces(&self, loops: &Axes<3>, arrays: [&Tensor; 3], precision: Precision) -> Result<()> {
        let (point, finish) = (Layout::contiguous(&[])?, Finish { alpha: Scalar::Bool(true), addend: None, precision });
        // SAFETY: by the contract of `run`; each piece has results of its own.
        ruda_cpu::try_parallel_for(step_count(loops), |piece| unsafe {
            let offsets = offsets_at(loops, piece);
            let [a, b, out] =
                [0, 1, 2].map(|at| arrays[at].reinterpret(arrays[at].dtype(), point.clone(), offsets[at]));
            reusing_workspace(|| self.run(&[&a, &b], &out, finish))
        })
    }
}

impl Finish<'_> {
    pub(crate) fn apply(self, result: &Tensor) -> Result<()> {
        if !self.alpha.equals(1.0) {
            rublas::scal(self.alpha, result, Some(result))?;
        }
        self.addend.map_or(Ok(()), |(beta, addend)| rublas::axpy(beta, addend, result, Some(result)).map(drop))
    }
}
