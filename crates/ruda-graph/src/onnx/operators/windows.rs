//! Convolutions and pools. What `rudnn` cannot pad is padded first.

use ruda_core::{DType, Dims, Result, ensure, error};
use ruprim::{
    Function::{Abs, FloorDivide, Pow, Remainder},
    Reduction::{Max, Mean, Sum},
};

use super::{Array, Call};
use crate::{
    Op,
    onnx::call::lengths,
    op::{Pooling, Windows},
};

operators! { n;
    "AveragePool" => average_pool(n)?,
    "Conv" => convolve(n)?,
    "ConvTranspose" => convolve_transposed(n)?,
    "GlobalAveragePool" => n.ranked(0, 2).map(|x| x.reduce(Mean, 2..x.rank()))?,
    "GlobalLpPool" => lp_pool(n, |x| Ok(x.reduce(Sum, 2..x.rank())))?,
    "GlobalMaxPool" => n.ranked(0, 2).map(|x| x.reduce(Max, 2..x.rank()))?,
    "LpPool" => lp_pool(n, |x| Ok(Sliding::of_pool(n)?.sums(x, [0.0; 2])))?,
    "MaxPool" => max_pool(n)?,
}

/// Each list has an entry for each spatial axis.
struct Sliding {
    lens: Vec<usize>,
    taps: Vec<usize>,
    stride: Vec<usize>,
    dilation: Vec<usize>,
    /// Before and after.
    padding: Vec<[usize; 2]>,
    auto_pad: &'static str,
    ceil_mode: bool,
}

fn each(n: &Call, name: &'static str, count: usize, least: usize) -> Result<Vec<usize>> {
    let values = n
        .ints(name)?
        .filter(|given| !given.is_empty())
        .map_or(Ok(vec![least; count]), |given| lengths(name, &given))?;
    ensure!(values.len() == count && values.iter().all(|&own| own >= least), Value, "{name} cannot be {values:?}");
    Ok(values)
}

fn halves(total: usize, auto_pad: &str) -> [usize; 2] {
    if auto_pad == "SAME_UPPER" { [total / 2, total.div_ceil(2)] } else { [total.div_ceil(2), total / 2] }
}

impl Sliding {
    fn new<'a>(n: &'a Call<'a>, taps: &[usize]) -> Result<Self> {
        let (lens, rank) = (n.ranked(0, 3)?.shape()[2..].to_vec(), taps.len());
        let fits = lens.len() == rank && taps.iter().all(|own| (1..1 << 31).contains(own));
        ensure!(fits, Value, "a kernel of {} does not fit images of {}", Dims(taps), Dims(&lens));
        let (pads, auto_pad) =
            (each(n, "pads", 2 * rank, 0)?, n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?);
        let (stride, dilation) = (each(n, "strides", rank, 1)?, each(n, "dilations", rank, 1)?);
        let padding =
            (0..rank).map(|axis| if auto_pad == "NOTSET" { [pads[axis], pads[rank + axis]] } else { [0; 2] }).collect();
        Ok(Self { lens, taps: taps.into(), stride, dilation, padding, auto_pad, ceil_mode: false })
    }

    fn with_same_padding(mut self) -> Self {
        for axis in (0..self.lens.len()).filter(|_| self.auto_pad.starts_with("SAME")) {
            let last = self.lens[axis].saturating_sub(1) / self.stride[axis] * self.stride[axis];
            self.padding[axis] = halves((last + self.reach(axis)).saturating_sub(self.lens[axis]), self.auto_pad);
        }
        self
    }

    fn of_pool<'a>(n: &'a Call<'a>) -> Result<Self> {
        let taps = lengths(
            "kernel_shape",
            &n.ints("kernel_shape")?.ok_or_else(|| error!(Value, "there is no kernel_shape"))?,
        )?;
        let sliding = Self::new(n, &taps)?.with_same_padding();
        Ok(Self { ceil_mode: n.flag("ceil_mode", false)? && sliding.auto_pad == "NOTSET", ..sliding })
    }

    fn reach(&self, axis: usize) -> usize {
        (self.taps[axis] - 1) * self.dilation[axis] + 1
    }

    /// How far the last window runs beyond the padding.
    fn overhang(&self, axis: usize) -> usize {
        let ([before, after], len, stride) = (self.padding[axis], self.lens[axis], self.stride[axis]);
        let last = (len + before + after).saturating_sub(self.reach(axis)).next_multiple_of(stride);
        if self.ceil_mode && last < len + before {
            (last + self.reach(axis)).saturating_sub(len + before + after)
        } else {
            0
        }
    }

    fn is_plain(&self) -> bool {
        self.padding.iter().zip(&self.taps).all(|(&[before, after], taps)| before == after && before <= taps / 2)
    }

    /// With one filler in the padding, and another beyond it.
    fn padded<'a>(&self, x: Array<'a>, [inner, outer]: [f64; 2]) -> Array<'a> {
        let x = (0..self.lens.len()).fold(x, |x, axis| x.pad(2 + axis, self.padding[axis], inner));
        (0..self.lens.len()).fold(x, |x, axis| x.pad(2 + axis, [0, self.overhang(axis)], outer))
    }

    /// Of an array that has been padded, unless `pads` is true.
    fn pooling(&self, is_max: bool, pads: bool) -> Pooling {
        Pooling {
            is_max,
            size: self.taps.clone(),
            is_adaptive: false,
            stride: self.stride.clone(),
            padding: self.padding.iter().map(|ends| if pads { ends[0] } else { 0 }).collect(),
            dilation: self.dilation.clone(),
            ceil_mode: pads && self.ceil_mode,
            count_include_pad: true,
            divisor: None,
        }
    }

    fn sums<'a>(&self, x: Array<'a>, fillers: [f64; 2]) -> Array<'a> {
        let pooling = Pooling { divisor: Some(1), ..self.pooling(false, false) };
        self.padded(x, fillers).op(Op::Pool { pooling, with_indices: false })
    }

    fn windows(&self, n: &Call, padding: Vec<usize>, output_padding: Option<Vec<usize>>) -> Result<Windows> {
        n.ignore(&["kernel_shape"]);
        let (stride, dilation) = (self.stride.clone(), self.dilation.clone());
        Ok(Windows { stride, padding, dilation, groups: n.count("group", Some(1))?, output_padding })
    }
}

fn convolve<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let weight = n.ranked(1, 3)?;
    let sliding = Sliding::new(n, &weight.shape()[2..])?.with_same_padding();
    let even = Vec::from_iter(sliding.padding.iter().map(|ends| ends[0].min(ends[1])));
    let rest = |x: Array<'a>, axis: usize| x.pad(2 + axis, sliding.padding[axis].map(|end| end - even[axis]), 0.0);
    let x = (0..even.len()).fold(n.input(0)?, rest);
    Ok(n.add(Op::Convolve(sliding.windows(n, even, None)?, None), &[x, weight, n.or_absent(n.optional(2))]))
}

/// What is not cut evenly from the whole result is cut, or added, afterwards.
fn convolve_transposed<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let weight = n.ranked(1, 3)?;
    let sliding = Sliding::new(n, &weight.shape()[2..])?;
    let (rank, extra) = (sliding.lens.len(), each(n, "output_padding", sliding.lens.len(), 0)?);
    let asked = n
        .ints("output_shape")?
        .map(|lens| lengths("output_shape", &lens[lens.len().saturating_sub(rank)..]))
        .transpose()?;
    let cut = |axis: usize| {
        let spread = sliding.lens[axis].saturating_sub(1).saturating_mul(sliding.stride[axis]).min(1 << 62);
        let (whole, [before, after]) = (spread + sliding.reach(axis) + extra[axis], sliding.padding[axis]);
        let same = sliding.auto_pad.starts_with("SAME").then_some(spread + sliding.stride[axis]);
        match asked.as_ref().and_then(|lens| lens.get(axis).copied()).or(same) {
            Some(len) => (halves(whole.saturating_sub(len), sliding.auto_pad)[0], len, whole),
            None => (before, whole.saturating_sub(before + after), whole),
        }
    };
    let cuts = Vec::from_iter((0..rank).map(cut));
    let even = Vec::from_iter(cuts.iter().map(|&(before, len, whole)| before.min(whole.saturating_sub(before + len))));
    let op = Op::Convolve(sliding.windows(n, even.clone(), Some(extra.clone()))?, None);
    let mut result = n.add(op, &[n.input(0)?, weight]);
    for (axis, (before, len, whole)) in cuts.into_iter().enumerate() {
        result = result.pad(2 + axis, [0, (before + len).saturating_sub(whole)], 0.0).narrow(
            2 + axis,
            before - even[axis],
            len,
        );
    }
    Ok(n.optional(2).map_or(result, |bias| result + bias.along(1, 2 + rank)))
}

fn average_pool<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, sliding, count_include_pad) = (n.input(0)?, Sliding::of_pool(n)?, n.flag("count_include_pad", false)?);
    // onnxruntime and torch never count what lies beyond the padding. ONNX's own tests do, and have it only with
    // dilation.
    let counts_overhang = count_include_pad && sliding.dilation.iter().any(|&own| own > 1);
    if sliding.is_plain() && !counts_overhang {
        return Ok(x.op(Op::Pool {
            pooling: Pooling { count_include_pad, ..sliding.pooling(false, true) },
            with_indices: false,
        }));
    }
    let ones = n.full(&[&[1, 1], &sliding.lens[..]].concat(), 1, x.wide().dtype());
    Ok(x.widely(|x| {
        sliding.sums(x, [0.0; 2]) / sliding.sums(ones, [count_include_pad, counts_overhang].map(f64::from))
    }))
}

fn lp_pool<'a>(n: &'a Call<'a>, sums: impl FnOnce(Array<'a>) -> Result<Array<'a>>) -> Result<Array<'a>> {
    let (x, power) = (n.ranked(0, 2)?, n.count("p", Some(2))? as f64);
    Ok(sums(x.wide().map(Abs).with(Pow, power))?.with(Pow, power.recip()).to(x.dtype()))
}

fn max_pool<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    let (x, sliding, by_columns) = (n.input(0)?, Sliding::of_pool(n)?, n.flag("storage_order", false)?);
    let (floats, is_plain) = (if x.is_float() { x } else { x.to(DType::F32) }, sliding.is_plain());
    let source = if is_plain { floats } else { sliding.padded(floats, [f64::NEG_INFINITY; 2]) };
    let op = Op::Pool { pooling: sliding.pooling(true, is_plain), with_indices: n.wants(1) };
    let mut results = n.build_all(|graph| graph.add(op, &[source.value]));
    results[0] = results[0].to(x.dtype());
    // ONNX counts through the whole of `x`, and `rudnn` through one channel of what it was given.
    if let ([_, within], Some(padded)) = (&mut results[..], source.shape().get(2..)) {
        let (shape, size) = (x.shape(), |lens: &[usize]| lens.iter().product::<usize>() as i64);
        let firsts = n.arange(shape[0] * shape[1]).reshape(&[&shape[..2], &vec![1; padded.len()][..]].concat())
            * size(&sliding.lens);
        *within = (0..padded.len()).fold(firsts, |total, axis| {
            let own = within.with(FloorDivide, size(&padded[axis + 1..])).with(Remainder, padded[axis] as i64);
            let before = if is_plain { 0 } else { sliding.padding[axis][0] as i64 };
            total + (own - before) * size(if by_columns { &sliding.lens[..axis] } else { &sliding.lens[axis + 1..] })
        });
    }
    Ok(results)
}
