//! The shapes and dtypes of a node's results.

use rublas::arrays::widened;
use ruda_core::{DType, Dims, Index, Kind, Layout, Result, Shape, broadcast_shapes, ensure, error};
use ruda_tensor::Tensor;
use ruprim::Reduction;

use crate::{Op, Spec};

impl Op {
    /// The fewest and the most operands.
    pub(crate) fn arity(&self) -> (usize, usize) {
        match self {
            Self::Absent | Self::Input(_) | Self::Constant(_) | Self::Arange(_) => (0, 0),
            Self::Apply(..) | Self::Chain(..) | Self::Einsum(_) | Self::Concatenate(_) | Self::Custom(_) => {
                (1, usize::MAX)
            }
            Self::Product(_) | Self::Convolve(..) => (2, 4),
            #[cfg(feature = "ascend")]
            Self::Cube { .. } => (2, 3),
            Self::PoolGradient(_) => (2, 3),
            Self::Attend { .. } => (3, 4),
            Self::AttendGradient(_) => (7, 7),
            Self::Norm { .. } => (1, 3),
            Self::Take(_) | Self::TakeAlong(_) => (2, 2),
            Self::ConvolveGradient { .. } | Self::NormGradient { .. } | Self::PutAlong(_) | Self::Scatter(_) => (3, 3),
            _ => (1, 1),
        }
    }

    /// For a view: where its elements lie, and its first, unless they have to be copied.
    pub(crate) fn view(&self, layout: &Layout) -> Result<Option<(Layout, isize)>> {
        let signed =
            |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| number.min(isize::MAX as usize) as isize));
        Ok(match *self {
            Self::Reshape(ref shape) => layout.reshape(&layout.infer_shape(&signed(shape))?)?.map(|view| (view, 0)),
            Self::Transpose(ref order) => Some((layout.permute(&signed(order))?, 0)),
            Self::Broadcast(ref shape) => Some((layout.broadcast_to(shape)?, 0)),
            Self::Slice { axis, start, len, step } => {
                check_axis(axis, layout.shape())?;
                let mut indices = vec![Index::Slice { start: None, stop: None, step: 1 }; axis];
                indices.push(Index::Slice { start: Some(start as isize), stop: None, step });
                let (rest, offset) = layout.index(&indices)?;
                ensure!(len <= rest.shape()[axis], Index, "a slice runs beyond shape {}", Dims(layout.shape()));
                Some((rest.narrowed(axis, 0..len), if len == 0 { 0 } else { offset }))
            }
            _ => None,
        })
    }

    /// There are as many operands as [`Op::arity`] allows.
    pub(crate) fn infer(&self, inputs: &[Option<&Spec>]) -> Result<Vec<Spec>> {
        let operand = |index: usize| inputs[index].ok_or_else(|| error!(Value, "{} lacks an operand", self.title()));
        let all = || (0..inputs.len()).map(operand).collect::<Result<Vec<_>>>();
        let x = match self {
            &Self::Arange(len) => return Ok(vec![Spec::new(&[len], DType::I64)]),
            Self::Constant(constant) => return Ok(vec![constant.spec.clone()]),
            Self::Absent | Self::Input(_) => return Err(error!(Value, "a graph is given its inputs")),
            _ => operand(0)?,
        };
        let like = |shape: &[usize]| Spec::new(shape, x.dtype);
        let floats = |count: usize| {
            for spec in (0..count).map(operand) {
                let (name, dtype) = (self.title(), spec?.dtype);
                ensure!(
                    dtype.kind() == Kind::Float && dtype == x.dtype,
                    Type,
                    "{name} takes floats of one dtype, not {dtype}"
                );
            }
            Ok::<(), ruda_core::Error>(())
        };
        let result = match self {
            Self::Reshape(_) | Self::Transpose(_) | Self::Broadcast(_) | Self::Slice { .. } => {
                like(self.view(&Layout::contiguous(&x.shape)?)?.expect("a contiguous array has every view").0.shape())
            }
            &Self::Cast(dtype) => Spec::new(&x.shape, dtype),
            &Self::Apply(function, dtype) => {
                let [_, own] = function.signature(&Vec::from_iter(all()?.iter().map(|spec| spec.dtype)))?;
                ensure!(own.kind() <= dtype.kind(), Type, "a {own} result cannot be stored as {dtype}");
                Spec { shape: broadcast(&all()?)?, dtype }
            }
            &Self::Chain(_, dtype) => Spec { shape: broadcast(&all()?)?, dtype },
            Self::Product(_) => product(x, operand(1)?)?,
            Self::Convolve(..) => return floats(2).and_then(|()| self.probe_no_images(&inputs[..3])),
            #[cfg(feature = "ascend")]
            Self::Cube { shape, .. } => like(shape),
            Self::Pool { .. } | Self::Interpolate { .. } => {
                return floats(1).and_then(|()| self.probe_no_images(inputs));
            }
            &Self::ConvolveGradient { of_weight, .. } => operand(1 + usize::from(of_weight))?.clone(),
            Self::PoolGradient(_) => operand(1)?.clone(),
            &Self::Attend { with_lse, .. } => {
                let (rows, v) = (&x.shape[..x.shape.len().max(1) - 1], floats(3).and(operand(2))?);
                ensure!(
                    !rows.is_empty() && v.shape.len() == x.shape.len(),
                    Value,
                    "q and v need one rank of two or more"
                );
                let result = like(&[rows, &v.shape[rows.len()..]].concat());
                return Ok([result].into_iter().chain(with_lse.then(|| Spec::new(rows, widened(x.dtype)))).collect());
            }
            Self::AttendGradient(_) => return [1, 2, 3].into_iter().map(|at| operand(at).cloned()).collect(),
            Self::NormGradient { .. } => return [1, 2].into_iter().map(|at| operand(at).cloned()).collect(),
            &Self::Softmax { axis, .. } => check_axis(axis, &x.shape).and(floats(1)).map(|()| x.clone())?,
            &Self::Norm { axes, .. } => {
                check_axis(axes.wrapping_sub(1), &x.shape).and(floats(1)).map(|()| x.clone())?
            }
            Self::Activate(_) => floats(1).map(|()| x.clone())?,
            Self::Reduce(reduction, axes) => {
                axes.iter().try_for_each(|&axis| check_axis(axis, &x.shape))?;
                let lens = x.shape.iter().enumerate().map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len });
                let dtype = match reduction {
                    Reduction::ArgMin | Reduction::ArgMax | Reduction::CountNonzero => DType::I64,
                    Reduction::Any | Reduction::All => DType::Bool,
                    _ => x.dtype,
                };
                Spec { shape: lens.collect(), dtype }
            }
            &Self::Scan { axis, .. } | &Self::PutAlong(axis) => check_axis(axis, &x.shape).map(|()| x.clone())?,
            &Self::Concatenate(axis) => concatenation(&all()?, axis)?,
            &Self::Take(axis) => {
                check_axis(axis, &x.shape)?;
                like(&[&x.shape[..axis], &operand(1)?.shape, &x.shape[axis + 1..]].concat())
            }
            Self::TakeAlong(_) => like(&operand(1)?.shape),
            Self::InRange(_) => {
                ensure!(
                    matches!(x.dtype, DType::I32 | DType::I64),
                    Type,
                    "indices must be int32 or int64, not {}",
                    x.dtype
                );
                x.clone()
            }
            Self::Scatter(_) => check_axis(0, &x.shape).map(|()| x.clone())?,
            Self::Contiguous => x.clone(),
            Self::Custom(custom) => {
                return Ok(custom.0.outputs().iter().map(|array| Spec::new(&array.shape, array.dtype)).collect());
            }
            _ => {
                return self
                    .probe(inputs.iter().map(|spec| spec.map(Spec::stand_in).transpose()).collect::<Result<_>>()?);
            }
        };
        Ok(vec![result])
    }

    /// Lets the library say.
    fn probe(&self, operands: Vec<Option<Tensor>>) -> Result<Vec<Spec>> {
        Ok(self.compute(&operands, None)?.iter().map(Spec::of).collect())
    }

    /// The same for a batch, which is left empty so that there is no work.
    fn probe_no_images(&self, inputs: &[Option<&Spec>]) -> Result<Vec<Spec>> {
        let mut operands =
            inputs.iter().map(|spec| spec.map(Spec::stand_in).transpose()).collect::<Result<Vec<_>>>()?;
        let images = operands[0].take().expect("the caller has seen it");
        let rank = match self {
            Self::Convolve(windows, _) => windows.stride.len(),
            Self::Pool { pooling, .. } => pooling.size.len(),
            _ => images.rank().max(3) - 2,
        };
        ensure!(images.rank() == rank + 2, Value, "{} is no batch with {rank} spatial axes", Dims(images.shape()));
        operands[0] = Some(images.narrow(0, 0..0));
        let mut results = self.probe(operands)?;
        results.iter_mut().for_each(|result| result.shape[0] = images.shape()[0]);
        Ok(results)
    }
}

fn check_axis(axis: usize, shape: &[usize]) -> Result<()> {
    ensure!(axis < shape.len(), Axis, "axis {} is out of range for shape {}", axis as isize, Dims(shape));
    Ok(())
}

fn broadcast(specs: &[&Spec]) -> Result<Shape> {
    specs.iter().try_fold(Shape::new(), |shape, spec| broadcast_shapes(&shape, &spec.shape))
}

fn product(a: &Spec, b: &Spec) -> Result<Spec> {
    let refusal = || error!(Value, "{} and {} cannot be multiplied as matrices", Dims(&a.shape), Dims(&b.shape));
    let (Some((left, &[m, k])), Some((right, &[steps, n]))) = (a.shape.split_last_chunk(), b.shape.split_last_chunk())
    else {
        return Err(refusal());
    };
    let batch = broadcast_shapes(left, right).ok().filter(|_| k == steps).ok_or_else(refusal)?;
    Ok(Spec { shape: batch.into_iter().chain([m, n]).collect(), dtype: a.dtype.promote(b.dtype) })
}

fn concatenation(parts: &[&Spec], axis: usize) -> Result<Spec> {
    check_axis(axis, &parts[0].shape)?;
    let mut whole = parts[0].clone();
    for part in &parts[1..] {
        let mut lens = part.shape.iter().zip(&whole.shape).enumerate();
        let fits = part.shape.len() == whole.shape.len() && lens.all(|(at, (own, other))| at == axis || own == other);
        ensure!(fits, Value, "{} and {} cannot be joined along axis {axis}", Dims(&parts[0].shape), Dims(&part.shape));
        (whole.shape[axis], whole.dtype) =
            (whole.shape[axis].saturating_add(part.shape[axis]), whole.dtype.promote(part.dtype));
    }
    Ok(whole)
}
