//! Resize, an axis at a time: each result is a weighted sum of a few gathered inputs.

use ruda_core::{Result, ensure};
use ruprim::Reduction;

use super::{Array, Call};
use crate::{
    Op,
    onnx::call::{axes, lengths},
};

operators! { n;
    "Resize" => resize(n)?,
}

/// The most entries that an axis's table has.
const MOST_ENTRIES: f64 = (1 << 24) as f64;

#[derive(Clone, Copy)]
struct Axis {
    axis: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
    region: [f64; 2],
}

struct Method {
    mode: &'static str,
    coordinates: &'static str,
    rounding: &'static str,
    cubic: f64,
    antialias: bool,
    excludes_outside: bool,
    outside: f64,
}

fn resize<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    ensure!(n.opset >= 11, Unsupported, "Resize needs opset 11 or later");
    let transformations = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    let method = Method {
        mode: n.choice("mode", &["nearest", "linear", "cubic"])?,
        coordinates: n.choice("coordinate_transformation_mode", &transformations)?,
        rounding: n.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?,
        cubic: n.float("cubic_coeff_a", -0.75)?,
        antialias: n.flag("antialias", false)?,
        excludes_outside: n.flag("exclude_outside", false)?,
        outside: n.float("extrapolation_value", 0.0)?,
    };
    let (x, resized) = (n.input(0)?, resized_axes(n, method.coordinates == "tf_crop_and_resize")?);
    if let Some(op) = method.of_rudnn(x, &resized) {
        return Ok(x.op(op));
    }
    let start = if method.mode == "nearest" { x } else { x.wide() };
    let result = resized.iter().try_fold(start, |x, &axis| method.resample(x, axis))?;
    Ok(if x.is_float() || method.mode == "nearest" { result } else { result.map(ruprim::Function::Rint) }.to(x.dtype()))
}

/// Those that change.
fn resized_axes<'a>(n: &'a Call<'a>, crops: bool) -> Result<Vec<Axis>> {
    let (shape, policy) =
        (n.input(0)?.shape(), n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?);
    let given = n.ints("axes")?.map_or(Ok((0..shape.len()).collect()), |given| axes(&given, shape.len()))?;
    let sizes = n.known(3)?.filter(|sizes| !sizes.is_empty()).map(|sizes| lengths("sizes", &sizes)).transpose()?;
    let mut scales: Vec<f64> = match &sizes {
        Some(sizes) => sizes.iter().zip(&given).map(|(&len, &axis)| len as f64 / shape[axis] as f64).collect(),
        None => n.known(2)?.unwrap_or_default(),
    };
    let region = if crops {
        n.known::<f64>(1)?.unwrap_or_default()
    } else {
        [vec![0.0; given.len()], vec![1.0; given.len()]].concat()
    };
    let fits = scales.len() == given.len()
        && region.len() == 2 * given.len()
        && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(fits, Value, "the scales {scales:?} or the region do not fit {} axes", given.len());
    let keeps_ratio = sizes.is_some() && policy != "stretch";
    if let Some(common) =
        scales.iter().copied().reduce(if policy == "not_larger" { f64::min } else { f64::max }).filter(|_| keeps_ratio)
    {
        scales.fill(common);
    }
    let resized = given.iter().enumerate().map(|(at, &axis)| {
        let (inputs, scale) = (shape[axis], scales[at]);
        let outputs = match &sizes {
            Some(_) if keeps_ratio => (scale * inputs as f64 + 0.5) as usize,
            Some(sizes) => sizes[at],
            None => (scale as f32 * inputs as f32) as usize,
        };
        Axis { axis, inputs, outputs, scale, region: [region[at], region[at + given.len()]] }
    });
    Ok(resized.filter(|own| own.scale != 1.0 || own.region != [0.0, 1.0]).collect())
}

impl Method {
    /// Its one kernel, where the sizes alone give the scales.
    fn of_rudnn(&self, x: Array, resized: &[Axis]) -> Option<Op> {
        let is_exact =
            |own: &Axis| own.axis >= 2 && own.outputs > 1 && own.outputs as f64 / own.inputs as f64 == own.scale;
        let (is_nearest, align_corners) = match (self.mode, self.coordinates, self.rounding) {
            ("nearest", "asymmetric", "floor") if resized.iter().all(|own| own.scale.fract() == 0.0) => (true, false),
            ("linear", "half_pixel" | "pytorch_half_pixel", _) => (false, false),
            ("linear", "align_corners", _) => (false, true),
            _ => return None,
        };
        let mut size = x.shape();
        resized.iter().for_each(|own| size[own.axis] = own.outputs);
        let suits = x.is_float() && (3..=5).contains(&size.len()) && !self.antialias && resized.iter().all(is_exact);
        suits.then(|| Op::Interpolate { size: size[2..].into(), is_nearest, align_corners })
    }

    /// Where a result lies among the inputs.
    fn source(&self, Axis { inputs, outputs, scale, region: [start, end], .. }: Axis, output: usize) -> f64 {
        let (at, last, steps) = (output as f64, inputs as f64 - 1.0, outputs as f64 - 1.0);
        let centered = (at + 0.5) / scale - 0.5;
        match self.coordinates {
            "half_pixel_symmetric" => centered + (inputs as f64 - outputs as f64 / scale) / 2.0,
            "pytorch_half_pixel" | "align_corners" if outputs == 1 => 0.0,
            "align_corners" => at * last / steps,
            "asymmetric" => at / scale,
            "tf_half_pixel_for_nn" => centered + 0.5,
            "tf_crop_and_resize" if outputs == 1 => (start + end) / 2.0 * last,
            "tf_crop_and_resize" => start * last + at * (end - start) * last / steps,
            _ => centered,
        }
    }

    fn weight(&self, distance: f64) -> f64 {
        match (self.mode, distance.abs(), self.cubic) {
            ("linear", d, _) => (1.0 - d).max(0.0),
            (_, d @ ..=1.0, a) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (_, d @ ..2.0, a) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => 0.0,
        }
    }

    fn resample<'a>(&self, x: Array<'a>, own @ Axis { axis, inputs, outputs, .. }: Axis) -> Result<Array<'a>> {
        let (n, last, squeeze) = (x.call, inputs as f64 - 1.0, if self.antialias { own.scale.min(1.0) } else { 1.0 });
        let radius = (if self.mode == "cubic" { 2.0 } else { 1.0 } / squeeze).ceil();
        ensure!(
            2.0 * radius * outputs as f64 <= MOST_ENTRIES,
            Value,
            "an axis of {inputs} cannot become one of {outputs}"
        );
        let sources = Vec::from_iter((0..outputs).map(|output| self.source(own, output)));
        let index = |at: f64| at.min(last).max(0.0) as i64;
        let result = if self.mode == "nearest" {
            let nearest = sources.iter().map(|&at| match self.rounding {
                "round_prefer_floor" => (at - 0.5).ceil(),
                "round_prefer_ceil" => (at + 0.5).floor(),
                "floor" => at.floor(),
                _ => at.ceil(),
            });
            x.take(axis, n.array(&Vec::from_iter(nearest.map(index)), &[outputs]))
        } else {
            let (taps, mut indices, mut weights) = (2 * radius as usize, Vec::new(), Vec::new());
            for &at in &sources {
                let near = (0..taps).map(|tap| at.floor() - radius + 1.0 + tap as f64);
                let counts = |input: f64| !self.excludes_outside || (0.0..=last).contains(&input);
                let raw =
                    near.clone().map(|input| if counts(input) { self.weight((input - at) * squeeze) } else { 0.0 });
                let total: f64 = raw.clone().sum();
                indices.extend(near.map(index));
                weights.extend(raw.map(|weight| weight / total));
            }
            let mut shape = x.shape();
            let lens = [&[outputs, taps], &vec![1; shape.len().saturating_sub(axis + 1)][..]].concat();
            shape.iter_mut().skip(axis).take(1).for_each(|len| *len = outputs);
            let terms = x.take(axis, n.array(&indices, &lens[..2])) * n.array(&weights, &lens).to(x.dtype());
            terms.reduce(Reduction::Sum, [axis + 1]).reshape(&shape)
        };
        let is_inside = Vec::from_iter(
            sources.iter().map(|at| self.coordinates != "tf_crop_and_resize" || (0.0..=last).contains(at)),
        );
        Ok(if is_inside.contains(&false) {
            result.only(n.array(&is_inside, &[outputs]).along(axis, x.rank()), self.outside)
        } else {
            result
        })
    }
}
