//! Rounding a dense weight to the nearest codes.

use ruda_core::{DType, Dims, Kind, Named, Result, ensure};
use ruda_tensor::Tensor;
use ruprim::{Padding, Reduce, Reduction, add, bitwise_and, divide, less, maximum, minimum, rint, subtract, r#where};

use super::{
    Int4Parts, Int4Weight,
    layout::{ZERO_BITS, bits_as},
};
use crate::arrays::detour;

/// `weight` is `[N, K]`. Each run of `group_size` columns of a row gets 16 even levels, which span it and include zero.
///
/// float64 counts as float32. This waits for the device.
pub fn quantize_int4(weight: &Tensor, group_size: usize) -> Result<Int4Weight> {
    if let Some(detour) = detour([weight], None) {
        return detour.always("quantize_int4", |site| quantize_int4(site.of(weight), group_size));
    }
    let quantize = || {
        ensure!(
            weight.rank() == 2 && weight.size() > 0,
            Value,
            "weight must be [N, K] and not empty, and is {}",
            Dims(weight.shape())
        );
        ensure!(weight.dtype().kind() == Kind::Float, Type, "weight must be a float, not {}", weight.dtype());
        ensure!(group_size > 0, Value, "group_size must be positive");
        let [n, k] = [0, 1].map(|axis| weight.shape()[axis]);
        let (size, count) = (group_size.min(k), k.div_ceil(group_size));
        let mut values = weight.astype(DType::F32)?;
        if count * size > k {
            values = ruprim::pad(&values, &[[0, 0], [0, count * size - k]], Padding::Constant(&[[0.into(); 2]]))?;
        }
        let values = values.reshaped(&[n, count, size])?;
        let extreme = |reduction| Reduce::new(reduction, &values).axes(&[2]).keepdims(true).run();
        let (low, high) = (minimum(&extreme(Reduction::Min)?, 0)?, maximum(&extreme(Reduction::Max)?, 0)?);
        let scales = rounded_up(&subtract(&divide(&high, 15)?, &divide(&low, 15)?)?, weight.dtype())?;
        let divisors = r#where(&scales, &scales.astype(DType::F32)?, 1)?;
        let zeros = subtract(0, &rint(&divide(&low, &divisors)?)?)?;
        let code = |x: &Tensor| ruprim::clip(x.into(), Some(0.into()), Some(15.into()), None)?.astype(DType::U8);
        let codes = code(&add(&rint(&divide(&values, &divisors)?)?, &zeros)?)?;
        Int4Weight::from_parts(&Int4Parts {
            codes: codes.reshaped(&[n, count * size])?.narrow(1, 0..k),
            zeros: code(&zeros)?.reshaped(&[n, count])?,
            scales: scales.reshaped(&[n, count])?,
            group_size,
            groups: None,
        })
    };
    quantize().named("quantize_int4")
}

/// To what a weight of this dtype can store, so that the levels still span the group.
fn rounded_up(scales: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.size() == 2 {
        let narrow = scales.astype(dtype)?;
        return r#where(&less(&narrow, scales)?, &ruprim::nextafter(&narrow, f64::INFINITY)?, &narrow);
    }
    let bits = bits_as(&scales.copy()?, DType::U32, scales.shape())?;
    let raised = bits_as(&bitwise_and(&add(&bits, ZERO_BITS)?, !ZERO_BITS)?, DType::F32, scales.shape())?;
    r#where(&ruprim::isfinite(scales)?, &raised, scales)
}
