//! A mixture of SwiGLU experts: the tokens are sorted by expert, and go through grouped products.

use rublas::{
    Gemm,
    arrays::{lifted, swapped},
    grouped_matmul,
};
use ruda_core::{DType, Device, Dims, Index, Result, ensure, error};
use ruda_tensor::{Results, Tensor};
use ruprim::{Function, OutOfRange, Reduction, Side, Sort};

use crate::{
    call::{call, check_shape, delivered, float_dtype, reduced, summed_like, wide},
    embedding::checked_indices,
    pointwise::Pointwise,
};

/// The operands of `moe`. No token is dropped.
#[derive(Clone, Copy, Debug)]
pub struct Experts<'a> {
    /// `[..., H]`.
    pub x: &'a Tensor,
    /// `[..., top_k]`: how much of each chosen expert a token takes.
    pub weights: &'a Tensor,
    /// `[..., top_k]`: those experts.
    pub ids: &'a Tensor,
    /// `[E, I, H]`.
    pub w_gate: &'a Tensor,
    /// `[E, I, H]`.
    pub w_up: &'a Tensor,
    /// `[E, H, I]`.
    pub w_down: &'a Tensor,
}

/// The gradients of [`Experts`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is named for its operand")]
#[non_exhaustive]
pub struct ExpertGradients {
    pub x: Tensor,
    pub weights: Tensor,
    pub w_gate: Tensor,
    pub w_up: Tensor,
    pub w_down: Tensor,
}

impl Results for ExpertGradients {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        let [x, weights, w_gate, w_up, w_down] =
            [self.x, self.weights, self.w_gate, self.w_up, self.w_down].map(|x| x.to(device));
        Ok(Self { x: x?, weights: weights?, w_gate: w_gate?, w_up: w_up?, w_down: w_down? })
    }
}

/// A token's choices are in a row. Sorted by expert, each becomes a row of the products.
struct Sorting {
    /// The choice that each row is of, and its token.
    choices: Tensor,
    tokens: Tensor,
    /// `[tokens, top_k]`: the row of each choice.
    rows: Tensor,
    offsets: Tensor,
}

impl Sorting {
    fn new(ids: &Tensor, experts: usize) -> Result<Self> {
        let (top_k, device) = (ids.shape()[1], ids.device());
        // The chip cannot sort, so the host reads the ids.
        let flat =
            ids.to(if let Device::Ascend(_) = device { Device::Cpu } else { device })?.reshaped(&[ids.size()])?;
        let flat =
            checked_indices("ids", &flat, experts)?.astype(if experts < 1 << 15 { DType::I16 } else { DType::I64 })?;
        let choices = Sort::indices(&flat).run()?;
        let rows = Tensor::empty(flat.shape(), DType::I64, flat.device())?;
        Sort::indices(&choices.astype(if flat.size() < 1 << 31 { DType::I32 } else { DType::I64 })?)
            .out(&rows)
            .run()?;
        let bounds = Tensor::arange(0, experts as i64 + 1, 1, flat.dtype(), flat.device())?;
        let offsets = ruprim::searchsorted(&flat, &bounds, Side::Left, Some(&choices))?.to(device)?;
        Ok(Self {
            tokens: ruprim::floor_divide(&choices, top_k.max(1) as i64)?,
            choices,
            rows: rows.reshaped(ids.shape())?,
            offsets,
        })
    }
}

/// Rows of a matrix. Indices on the host, for a matrix that is not, choose the views to join.
fn picked(matrix: &Tensor, indices: &Tensor) -> Result<Tensor> {
    if indices.device() == matrix.device() {
        return ruprim::take(matrix, indices, Some(0), OutOfRange::Raise, None);
    }
    let rows: Vec<_> =
        indices.to_vec::<u64>()?.into_iter().map(|row| matrix.narrow(0, row as usize..row as usize + 1)).collect();
    let joined = if rows.is_empty() {
        matrix.narrow(0, 0..0)
    } else {
        ruprim::concatenate(&Vec::from_iter(&rows), Some(0), None, None)?
    };
    joined.reshaped(&[indices.shape(), &matrix.shape()[1..]].concat())
}

/// The forward pass, up to the last product.
struct Hidden {
    sorting: Sorting,
    /// `[tokens, top_k]`.
    weights: Tensor,
    inputs: Tensor,
    gates: Tensor,
    ups: Tensor,
    values: Tensor,
}

impl<'a> Experts<'a> {
    /// For each token, the weighted sum of `w_down[e] @ (silu(w_gate[e] @ x) * (w_up[e] @ x))`. No GPU is waited for.
    pub fn run(&self, out: Option<&Tensor>) -> Result<Tensor> {
        call("moe", self.named(), [], out, |operands, [], out| {
            let experts = Experts::of(operands);
            let Hidden { sorting, weights, values, .. } = experts.hidden()?;
            let results =
                picked(&grouped_matmul(&values, &swapped(experts.w_down), &sorting.offsets, None)?, &sorting.rows)?;
            delivered(mixed(&results, &weights)?.reshaped(experts.x.shape())?, out)
        })
    }

    /// The forward pass is run again. This waits for the device, to learn each expert's share of the tokens.
    pub fn backward(&self, grad_output: &Tensor) -> Result<ExpertGradients> {
        call("moe_backward", self.named(), [("grad_output", Some(grad_output))], None, |operands, [gradient], _| {
            let (experts, gradient) = (Experts::of(operands), gradient.expect("it was given"));
            let Hidden { sorting, weights, inputs, gates, ups, values } = experts.hidden()?;
            check_shape("grad_output", gradient, experts.x.shape())?;
            let (dtype, offsets) = (values.dtype(), &sorting.offsets);
            let of_results =
                picked(&gradient.reshaped(&[weights.shape()[0], inputs.shape()[1]])?.astype(dtype)?, &sorting.tokens)?;
            let shares = picked(&weights.reshaped(&[weights.size(), 1])?, &sorting.choices)?;
            let weighted = |rows: &Tensor| wide(Function::Multiply, &[rows.into(), (&shares).into()])?.astype(dtype);

            let unweighted = grouped_matmul(&of_results, experts.w_down, offsets, None)?;
            let of_shares =
                reduced(Reduction::Sum, &wide(Function::Multiply, &[(&unweighted).into(), (&values).into()])?, &[1])?;
            let (of_gates, of_ups) = crate::swiglu_backward(&weighted(&unweighted)?, &gates, &ups)?;
            let through = |rows, weights| grouped_matmul(rows, weights, offsets, None);
            let of_inputs = wide(
                Function::Add,
                &[(&through(&of_gates, experts.w_gate)?).into(), (&through(&of_ups, experts.w_up)?).into()],
            )?;

            let bounds = offsets.to_vec::<u64>()?;
            let outer = |left: &Tensor, right: &Tensor, like: &Tensor| {
                let result = Tensor::empty(like.shape(), float_dtype([like])?, like.device())?;
                for (expert, ends) in bounds.windows(2).enumerate() {
                    let [left, right] = [left, right].map(|rows| rows.narrow(0, ends[0] as usize..ends[1] as usize));
                    Gemm::new(&left.t(), &right).out(&result.index(&[Index::At(expert as isize)])?).run()?;
                }
                Ok(result)
            };
            let by_token = |rows: &Tensor, like: &Tensor| summed_like(&rows.reshaped(like.shape())?, like);
            Ok(ExpertGradients {
                x: by_token(&reduced(Reduction::Sum, &picked(&of_inputs, &sorting.rows)?, &[1])?, experts.x)?,
                weights: by_token(&picked(&of_shares, &sorting.rows)?, experts.weights)?,
                w_gate: outer(&of_gates, &inputs, experts.w_gate)?,
                w_up: outer(&of_ups, &inputs, experts.w_up)?,
                w_down: outer(&of_results, &weighted(&values)?, experts.w_down)?,
            })
        })
    }

    fn named(&self) -> [(&'static str, &'a Tensor); 6] {
        let Self { x, weights, ids, w_gate, w_up, w_down } = *self;
        [("x", x), ("weights", weights), ("ids", ids), ("w_gate", w_gate), ("w_up", w_up), ("w_down", w_down)]
    }

    fn of([x, weights, ids, w_gate, w_up, w_down]: [&'a Tensor; 6]) -> Self {
        Self { x, weights, ids, w_gate, w_up, w_down }
    }

    fn hidden(&self) -> Result<Hidden> {
        let Self { x, weights, ids, w_gate, w_up, w_down } = *self;
        let &[experts, inner, width] = w_gate.shape() else {
            return Err(error!(Value, "w_gate must be [E, I, H], not {}", Dims(w_gate.shape())));
        };
        check_shape("w_up", w_up, w_gate.shape())?;
        check_shape("w_down", w_down, &[experts, width, inner])?;
        ensure!(x.shape().last() == Some(&width), Value, "x is {}, and must end in {width}", Dims(x.shape()));
        let (last, dtype) = (x.rank() - 1, float_dtype([x, w_gate, w_up, w_down])?);
        let fits = ids.rank() == x.rank() && ids.shape()[..last] == x.shape()[..last];
        ensure!(
            fits,
            Value,
            "x is {} and ids is {}; all but their last sizes must match",
            Dims(x.shape()),
            Dims(ids.shape())
        );
        check_shape("weights", weights, ids.shape())?;
        let choices = [x.shape()[..last].iter().product(), ids.shape()[last]];
        let sorting = Sorting::new(&ids.reshaped(&choices)?, experts)?;
        let inputs = picked(&x.astype(dtype)?.reshaped(&[choices[0], width])?, &sorting.tokens)?;
        let [gates, ups] =
            [w_gate, w_up].map(|weights| grouped_matmul(&inputs, &swapped(weights), &sorting.offsets, None));
        let (gates, ups) = (gates?, ups?);
        let values = Pointwise::Swiglu.of(&[(&gates).into(), (&ups).into()], None)?;
        Ok(Hidden { sorting, weights: weights.reshaped(&choices)?, inputs, gates, ups, values })
    }
}

/// The weighted sum of each token's results, `[tokens, top_k, H]`, in their dtype.
fn mixed(results: &Tensor, weights: &Tensor) -> Result<Tensor> {
    if let Device::Ascend(_) = results.device() {
        let terms = wide(Function::Multiply, &[results.into(), (&lifted(weights, 0)?).into()])?;
        return reduced(Reduction::Sum, &terms, &[1])?.astype(results.dtype());
    }
    Gemm::new(&lifted(weights, 1)?, results).out_dtype(results.dtype()).run()
}
