//! What every public function does with its operands and its result.

use rublas::arrays::{inexact, widened};
use ruda_core::{DType, Device, Dims, Kind, Named, Result, ensure};
use ruda_tensor::{Detour, Operand, Results, Site, Tensor, check_output, common_device};
use ruprim::{Apply, Function, Reduce, Reduction};

/// The gradients of a layer's operands. One is absent if its operand is, or if it was not asked for.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is named for its operand")]
#[non_exhaustive]
pub struct Gradients {
    pub input: Option<Tensor>,
    pub weight: Option<Tensor>,
    pub bias: Option<Tensor>,
}

impl Results for Gradients {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        let [input, weight, bias] =
            [self.input, self.weight, self.bias].map(|gradient| gradient.returned(device, None));
        Ok(Self { input: input?, weight: weight?, bias: bias? })
    }
}

/// Runs `body` where the operands are, or else on the host.
#[inline]
pub(crate) fn call<const N: usize, const M: usize, R: Results>(
    name: &'static str,
    required: [(&str, &Tensor); N],
    optional: [(&str, Option<&Tensor>); M],
    out: Option<&Tensor>,
    body: impl Fn([&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> Result<R>,
) -> Result<R> {
    let named = || required.map(|(name, operand)| (name, Some(operand))).into_iter().chain(optional);
    common_device(named().chain([("out", out)])).named(name)?;
    let Some(detour) = Detour::open("rudnn", named().filter_map(|operand| operand.1), out) else {
        return body(required.map(|operand| operand.1), optional.map(|operand| operand.1), out).named(name);
    };
    let at = |site: &Site| body(required.map(|x| site.of(x.1)), optional.map(|x| site.of_some(x.1)), site.out());
    if crate::support::is_tried_on_ascend(name) { detour.if_declined(name, at) } else { detour.always(name, at) }
}

/// What real operands promote to. Integers alone count as float64.
#[inline]
pub(crate) fn float_dtype<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> Result<DType> {
    let dtype = operands.into_iter().fold(DType::Bool, |dtype, operand| dtype.promote(operand.dtype()));
    ensure!(dtype.kind() != Kind::Complex, Type, "the operands must be real, not {dtype}");
    Ok(inexact(dtype))
}

pub(crate) fn check_shape(name: &str, x: &Tensor, shape: &[usize]) -> Result<()> {
    ensure!(x.shape() == shape, Value, "{name} must be {}, not {}", Dims(shape), Dims(x.shape()));
    float_dtype([x]).map(drop)
}

/// Where a kernel writes a result: `out`, if that has the dtype, `fits`, and overlaps no input; or else a new tensor.
#[inline]
pub(crate) fn target<'a>(
    (shape, dtype): (&[usize], DType),
    inputs: impl IntoIterator<Item = &'a Tensor>,
    out: Option<&Tensor>,
    fits: impl Fn(&Tensor) -> bool,
    new: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let Some(out) = out else { return new() };
    check_output(out, shape, dtype)?;
    let is_apart = inputs.into_iter().all(|input| !input.may_overlap(out));
    if is_apart && out.dtype() == dtype && fits(out) { Ok(out.clone()) } else { new() }
}

/// The result, in `out` if there is one.
#[inline]
pub(crate) fn delivered(result: Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let Some(out) = out else { return Ok(result) };
    check_output(out, result.shape(), result.dtype())?;
    out.assign(&result).map(|()| out.clone())
}

/// A function that is computed, and left, in float32 or wider.
pub(crate) fn wide(function: Function, operands: &[Operand]) -> Result<Tensor> {
    let dtype = float_dtype(operands.iter().filter_map(|operand| operand.tensor()))?;
    Apply::new(function, operands).dtype(widened(dtype)).run()
}

/// Likewise, keeping the axes.
pub(crate) fn reduced(reduction: Reduction, x: &Tensor, axes: &[isize]) -> Result<Tensor> {
    Reduce::new(reduction, x).axes(axes).keepdims(true).dtype(widened(inexact(x.dtype()))).run()
}

/// The gradient of an operand, from that of its broadcast.
pub(crate) fn summed_like(gradient: &Tensor, operand: &Tensor) -> Result<Tensor> {
    let lens = |axis: usize| (axis + operand.rank()).checked_sub(gradient.rank()).map_or(1, |own| operand.shape()[own]);
    let axes: Vec<_> =
        (0..gradient.rank()).filter(|&axis| lens(axis) != gradient.shape()[axis]).map(|axis| axis as isize).collect();
    let sums = if axes.is_empty() { gradient.clone() } else { reduced(Reduction::Sum, gradient, &axes)? };
    sums.reshaped(operand.shape())?.astype(inexact(operand.dtype()))
}
