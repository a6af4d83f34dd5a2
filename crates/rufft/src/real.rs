//! Real transforms that are too long for one kernel.

use ruda_core::{DType, Device, Layout, Result};
use ruda_tensor::Tensor;
use ruprim::{Apply, Function};

use crate::{
    pass::{Form, Pass, blank_lines, line_len, part},
    recipe::Recipe,
    roots::Roots,
};

/// Each line's pairs of reals as complex numbers, if they lie so.
fn as_pairs(x: &Tensor, dtype: DType) -> Result<Option<Tensor>> {
    let outer = || x.layout().axes().take(x.rank() - 1);
    let are_pairs = x.strides()[x.rank() - 1] == 1 && outer().all(|(len, stride)| len == 1 || stride % 2 == 0);
    let (shape, strides) = outer().map(|(len, stride)| (len, stride / 2)).chain([(line_len(x) / 2, 1)]).unzip();
    let layout = Layout::new(shape, strides)?;
    // SAFETY: the view has the same bytes, and they are aligned.
    Ok((are_pairs && x.address().is_multiple_of(dtype.size())).then(|| unsafe { x.reinterpret(dtype, layout, 0) }))
}

/// `x` or else a new tensor like it, and its pairs.
fn with_pairs(x: &Tensor, dtype: DType) -> Result<(Tensor, Tensor)> {
    match as_pairs(x, dtype)? {
        Some(pairs) => Ok((x.clone(), pairs)),
        None => with_pairs(&blank_lines(x, line_len(x), x.dtype())?, dtype),
    }
}

/// Goes between the transform of the pairs and the first half of the reals' own.
fn untangle(form: Form, roots: &Roots, pass: Pass) -> Result<()> {
    match pass.target.device() {
        Device::Cpu => crate::cpu::untangle(form, roots, pass),
        #[cfg(feature = "cuda")]
        Device::Cuda(_) => crate::cuda::untangle(form, roots.order, pass),
        other => Err(other.not_built()),
    }
}

pub(crate) fn packed(form: Form, inner: &Recipe, roots: &Roots, pass: Pass) -> Result<()> {
    let Pass { source, target, conjugates, scale, .. } = pass;
    let assign = |to: &Tensor, from: &Tensor| if to.is_same_view(from) { Ok(()) } else { to.assign(from) };
    if form == Form::FromReal {
        let (reals, pairs) = with_pairs(source, target.dtype())?;
        assign(&reals, source)?;
        inner.run(Pass::plain(&pairs, &part(target, 0..roots.order / 2)))?;
        return untangle(form, roots, Pass { source: target, scale: scale / 2.0, ..pass });
    }
    let tangled = blank_lines(source, roots.order / 2, source.dtype())?;
    untangle(form, roots, Pass { conjugates: [conjugates[0], false], ..Pass::plain(source, &tangled) })?;
    let (reals, pairs) = with_pairs(target, source.dtype())?;
    inner.run(Pass { conjugates: [false, true], scale, ..Pass::plain(&tangled, &pairs) })?;
    assign(target, &reals)
}

pub(crate) fn widened(form: Form, inner: &Recipe, pass: Pass) -> Result<()> {
    let Pass { source, target, .. } = pass;
    let (reals, half) = if form == Form::FromReal { (source, target) } else { (target, source) };
    let (n, kept) = (line_len(reals), line_len(half));
    let (whole, result) = (blank_lines(half, n, half.dtype())?, blank_lines(half, n, half.dtype())?);
    let apply = |function, x: &Tensor, out: &Tensor| Apply::new(function, &[x.into()]).out(out).run().map(drop);
    part(&whole, 0..line_len(source)).assign(source)?;
    if form == Form::ToReal {
        apply(Function::Real, &part(source, 0..1), &part(&whole, 0..1))?;
        apply(Function::Conj, &part(source, 1..kept).flipped(source.rank() - 1), &part(&whole, kept..n))?;
    }
    inner.run(Pass { source: &whole, target: &result, ..pass })?;
    if form == Form::ToReal { apply(Function::Real, &result, target) } else { target.assign(&part(&result, 0..kept)) }
}
