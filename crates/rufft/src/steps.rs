//! A transform as one pass for each axis.

use std::sync::Arc;

use ruda_core::{DType, Device, Result};
use ruda_tensor::{Tensor, check_output};
use smallvec::SmallVec;

use crate::{
    cache,
    pass::{Form, Pass, real_dtype},
    recipe::{Key, Recipe},
    transform::Problem,
};

impl Problem {
    /// Of what the passes read, and of the result.
    fn dtypes(&self) -> [DType; 2] {
        [Form::FromReal, Form::ToReal]
            .map(|real| if self.function.form() == real { real_dtype(self.dtype) } else { self.dtype })
    }

    /// Where the passes write: `out`, or else a new tensor. Ascend may decline a later pass, and so spares `out`.
    pub(crate) fn target(&self, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        let (shape, dtype) = (&self.shapes[1], self.dtypes()[1]);
        out.map(|out| check_output(out, shape, dtype)).transpose()?;
        let is_usable = |out: &&Tensor| {
            let is_aligned = out.address().is_multiple_of(dtype.size());
            out.dtype() == dtype && is_aligned && !out.may_overlap(x) && !matches!(out.device(), Device::Ascend(_))
        };
        out.filter(is_usable).cloned().map_or_else(|| Tensor::empty(shape, dtype, x.device()), Ok)
    }

    /// `x`, cut or padded, in the dtype that the passes read.
    fn source(&self, x: &Tensor) -> Result<Tensor> {
        let (shape, dtype) = (&self.shapes[0], self.dtypes()[0]);
        let cut = |y: &Tensor| {
            self.axes.iter().fold(y.clone(), |y, &axis| y.narrow(axis, 0..shape[axis].min(x.shape()[axis])))
        };
        let kept = cut(x);
        #[cfg(feature = "ascend")]
        if matches!(x.device(), Device::Ascend(_)) && dtype == DType::C64 && x.dtype() != dtype {
            let padded = Tensor::zeros(shape, dtype, x.device())?;
            return crate::ascend::real_parts(&cut(&padded))?.assign(&kept.astype(DType::F32)?).map(|()| padded);
        }
        if kept.shape() == &shape[..] {
            return kept.astype(dtype);
        }
        let padded = Tensor::zeros(shape, dtype, x.device())?;
        cut(&padded).assign(&kept).map(|()| padded)
    }

    /// Each pass's axis and key. The real one comes where the data is real.
    pub(crate) fn passes(&self, device: Device, limit: usize) -> impl Iterator<Item = (usize, Key)> {
        let (count, form) = (if self.shapes[1].contains(&0) { 0 } else { self.axes.len() }, self.function.form());
        let is_inverse = self.function.is_inverse() && matches!(device, Device::Ascend(_));
        (0..count).map(move |turn| {
            let at = if form == Form::ToReal { turn } else { count - 1 - turn };
            let (axis, form) = (self.axes[at], if at + 1 == count { form } else { Form::Complex });
            let is_across = self.shapes[1][axis + 1..].iter().any(|&len| len > 1);
            (axis, Key { device, dtype: self.dtype, n: self.lens[at], form, is_across, limit, is_inverse })
        })
    }
}

#[derive(Clone)]
pub(crate) struct Steps(SmallVec<[(usize, Form, Arc<Recipe>); 2]>);

impl Steps {
    pub(crate) fn new(problem: &Problem, device: Device, limit: usize) -> Result<Self> {
        let step = |(axis, key): (usize, Key)| Ok((axis, key.form, cache::recipe(key)?));
        problem.passes(device, limit).map(step).collect::<Result<_>>().map(Self)
    }

    /// `result` is the problem's target.
    pub(crate) fn run(&self, problem: &Problem, x: &Tensor, result: Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        if result.size() == 0 {
            return Ok(out.cloned().unwrap_or(result));
        }
        let (mut source, is_inverse) = (problem.source(x)?, problem.function.is_inverse());
        if self.0.is_empty() {
            result.assign(&source)?;
        }
        for (turn, &(axis, form, ref recipe)) in self.0.iter().enumerate() {
            let target = match (problem.function.form(), form, turn) {
                (Form::ToReal, Form::Complex, 0) => Tensor::empty(source.shape(), source.dtype(), source.device())?,
                (Form::ToReal, Form::Complex, _) => source.clone(),
                _ => result.clone(),
            };
            let [from, to] = [&source, &target].map(|x| x.moved(axis, x.rank() - 1));
            let conjugates = [Form::FromReal, Form::ToReal].map(|real| is_inverse && form != real);
            recipe.run(Pass {
                conjugates,
                scale: if turn == 0 { problem.scale } else { 1.0 },
                ..Pass::plain(&from, &to)
            })?;
            source = target;
        }
        match out {
            Some(out) if !out.is_same_view(&result) => out.assign(&result).map(|()| out.clone()),
            _ => Ok(result),
        }
    }
}
