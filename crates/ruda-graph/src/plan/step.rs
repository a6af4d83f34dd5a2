//! One call of a library.

use rublas::Gemm;
use ruda_core::{Result, Scalar};
use ruda_tensor::{Operand, Tensor};
use ruprim::Apply;

use super::{Home, Slot};
use crate::{Op, Timing};

pub(super) enum Argument {
    Absent,
    Array(Slot),
    /// Only an elementwise function takes one.
    Number(Scalar),
}

pub(super) struct Step {
    pub(super) op: Op,
    pub(super) name: String,
    pub(super) inputs: Vec<Argument>,
    pub(super) outputs: Vec<Slot>,
}

impl Argument {
    pub(super) fn slot(&self) -> Option<&Slot> {
        if let Self::Array(slot) = self { Some(slot) } else { None }
    }
}

impl Step {
    pub(super) fn run(&self, bind: impl Fn(&Slot) -> Tensor) -> Result<()> {
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.slot().map(&bind)));
        let (out, panels) = (bind(&self.outputs[0]), self.panels());
        match (&self.op, &inputs[..]) {
            (&Op::Apply(function, _), _) => {
                let operands = self.inputs.iter().zip(&inputs).filter_map(|(argument, array)| match argument {
                    Argument::Number(number) => Some(Operand::from(*number)),
                    _ => array.as_ref().map(Operand::from),
                });
                Apply::new(function, &Vec::from_iter(operands)).out(&out).run().map(drop)
            }
            (&Op::Product(activation), [Some(a), Some(b), bias, residual])
                if panels.is_some() || residual.is_some() =>
            {
                Gemm::matmul(a, b).addend(bias.as_ref()).activation(activation).run_fused(
                    panels,
                    residual.as_ref(),
                    &out,
                )
            }
            (Op::Convolve(windows, activation), [Some(x), Some(weight), bias, residual])
                if panels.is_some() || residual.is_some() =>
            {
                let addends = [bias.as_ref(), residual.as_ref()];
                windows.convolution().activation(*activation).run_fused([x, weight], panels, addends, &out)
            }
            (op, inputs) => {
                let results = op.compute(inputs, Some(&out))?;
                self.outputs.iter().zip(&results).try_for_each(|(slot, result)| bind(slot).assign(result))
            }
        }
    }

    fn panels(&self) -> Option<&rublas::Panels> {
        let Home::Weight(weight) = &self.inputs.get(1)?.slot()?.home else { return None };
        weight.panels.as_ref()
    }

    pub(super) fn timing(&self, seconds: f64, through_host: bool) -> Timing {
        let has = |index: usize| self.inputs.get(index).is_some_and(|input| input.slot().is_some());
        let activation = match self.op {
            Op::Product(activation) | Op::Convolve(_, activation) => Some(activation),
            #[cfg(feature = "ascend")]
            Op::Cube { activation, .. } => Some(activation),
            _ => None,
        };
        let extras = activation
            .map(|last| [has(2).then_some("bias"), has(3).then_some("residual"), last.map(|last| last.name())]);
        let title = if self.panels().is_some() { format!("packed {}", self.op.title()) } else { self.op.title() };
        let operation = extras.into_iter().flatten().flatten().fold(title, |all, extra| format!("{all} + {extra}"));
        Timing {
            name: self.name.clone(),
            operation,
            shape: self.outputs[0].layout.shape().into(),
            seconds,
            through_host,
        }
    }
}
