//! What a node does.

use std::{fmt, str::FromStr, sync::Arc};

use rublas::Activation;
use ruda_core::{DType, Result, error};
use ruda_op::Operator;
use rudnn::{Attention, Convolution, Nonlinearity, Pool};
use ruprim::{Accumulation, Expression, Function, Reduction};
use serde::{Deserialize, Deserializer, de};

use crate::Constant;

/// Operands are named in brackets, and one with a `?` may be absent. Axes count from the front.
///
/// Two that print alike do the same.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the fields are the options of the library's function")]
pub enum Op {
    /// Stands for an operand that is not given.
    #[serde(skip)]
    Absent,
    #[serde(skip)]
    Input(usize),
    #[serde(skip)]
    Constant(Constant),
    /// The int64 numbers below this.
    Arange(usize),

    Reshape(Vec<usize>),
    Transpose(Vec<usize>),
    Broadcast(Vec<usize>),
    Slice {
        axis: usize,
        start: usize,
        len: usize,
        step: isize,
    },
    /// The elements in row-major order, in memory too.
    Contiguous,

    Cast(#[serde(deserialize_with = "named")] DType),
    /// The function is computed in what its operands promote to, and the result stored in the dtype.
    Apply(#[serde(deserialize_with = "named")] Function, #[serde(deserialize_with = "named")] DType),
    Activate(#[serde(deserialize_with = "nonlinearity")] Nonlinearity),
    #[serde(skip)]
    Chain(Expression, DType),

    /// `[a, b, bias?, residual?]`, of matrices or stacks of them.
    Product(#[serde(skip)] Option<Activation>),
    /// `[x, weight, bias?, residual?]`.
    Convolve(Windows, #[serde(skip)] Option<Activation>),
    /// `[gradient, x, weight]`.
    ConvolveGradient {
        windows: Windows,
        of_weight: bool,
    },
    /// `[x, weight, bias?]`, in the layouts of Ascend's cube.
    #[cfg(feature = "ascend")]
    #[serde(skip)]
    Cube {
        windows: Windows,
        taps: [usize; 2],
        activation: Option<Activation>,
        shape: Vec<usize>,
    },
    /// A max pool may give its indices too.
    Pool {
        pooling: Pooling,
        with_indices: bool,
    },
    /// `[gradient, x, indices?]`.
    PoolGradient(Pooling),
    /// Linear, unless it takes the nearest.
    Interpolate {
        size: Vec<usize>,
        is_nearest: bool,
        align_corners: bool,
    },
    /// `[q, k, v, mask?]`. It may give the logarithm of each query's sum too.
    Attend {
        weighting: Weighting,
        with_lse: bool,
    },
    /// `[gradient, q, k, v, mask?, result, lse]`, to the gradients of the three.
    AttendGradient(Weighting),
    Softmax {
        axis: usize,
        log: bool,
    },
    /// `[x, weight?, bias?]`, over the last so many axes.
    Norm {
        axes: usize,
        centers: bool,
        eps: f64,
    },
    /// `[gradient, x, weight]`, to the gradients of the two.
    NormGradient {
        axes: usize,
        centers: bool,
        eps: f64,
    },
    Einsum(String),

    /// The axes stay, with length one. All but positions and truths have the operand's dtype.
    Reduce(#[serde(deserialize_with = "named")] Reduction, Vec<usize>),
    Scan {
        #[serde(deserialize_with = "named")]
        accumulation: Accumulation,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// To the values and their positions.
    TopK {
        k: usize,
        axis: usize,
        largest: bool,
    },
    Concatenate(usize),
    /// Its operand, whose elements must be positions along an axis of this length.
    InRange(usize),
    /// `[table, indices]`, which may count from the end.
    Take(usize),
    TakeAlong(usize),
    /// `[x, indices, values]`, to a copy of `x`.
    PutAlong(usize),
    /// `[x, indices, rows]`, to a copy of `x` in which each row that is named has been reduced with those given for it.
    Scatter(#[serde(deserialize_with = "named")] Reduction),
    #[serde(skip)]
    Custom(Custom),
}

/// A convolution's options, for each spatial axis.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Windows {
    pub(crate) stride: Vec<usize>,
    pub(crate) padding: Vec<usize>,
    pub(crate) dilation: Vec<usize>,
    pub(crate) groups: usize,
    /// A transposed convolution has one.
    pub(crate) output_padding: Option<Vec<usize>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pooling {
    pub(crate) is_max: bool,
    /// Of a window, or else of the result.
    pub(crate) size: Vec<usize>,
    pub(crate) is_adaptive: bool,
    pub(crate) stride: Vec<usize>,
    pub(crate) padding: Vec<usize>,
    pub(crate) dilation: Vec<usize>,
    pub(crate) ceil_mode: bool,
    pub(crate) count_include_pad: bool,
    pub(crate) divisor: Option<i64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weighting {
    pub(crate) is_causal: bool,
    pub(crate) scale: Option<f64>,
}

/// A built operator. With a reason, it is the CPU's, and stands in for the device's.
#[derive(Clone)]
pub struct Custom(pub(crate) Arc<Operator>, pub(crate) Option<String>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ruda_cache::fingerprint([self.0.as_bytes()]))
    }
}

fn named<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(from: D) -> Result<T, D::Error> {
    String::deserialize(from)?.parse().map_err(de::Error::custom)
}

fn nonlinearity<'de, D: Deserializer<'de>>(from: D) -> Result<Nonlinearity, D::Error> {
    match &*String::deserialize(from)? {
        "gelu_tanh" => Ok(Nonlinearity::GeluTanh),
        name => name.parse::<Activation>().map(Into::into).map_err(de::Error::custom),
    }
}

impl Op {
    /// From serde's form of an enum, such as `{"Take": 0}`.
    pub fn from_json(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|why| error!(Value, "{text} is no operation: {why}"))
    }

    pub(crate) fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Transpose(_) | Self::Broadcast(_) | Self::Slice { .. })
    }

    pub(crate) fn is_elementwise(&self) -> bool {
        matches!(self, Self::Cast(_) | Self::Apply(..) | Self::Activate(_) | Self::Chain(..))
    }

    /// What a profile calls it.
    pub(crate) fn title(&self) -> String {
        match self {
            Self::Apply(function, _) => function.name().into(),
            Self::Activate(function) => format!("{function:?}").to_lowercase(),
            Self::Reduce(reduction, _) => reduction.name().into(),
            Self::Pool { pooling, .. } => if pooling.is_max { "max_pool" } else { "avg_pool" }.into(),
            Self::Custom(custom) => custom.0.name().into(),
            Self::Contiguous => "copy".into(),
            _ => {
                let printed = format!("{self:?}");
                let words = printed.chars().take_while(char::is_ascii_alphabetic).enumerate();
                let apart =
                    words.flat_map(|(at, letter)| [(at > 0 && letter.is_uppercase()).then_some('_'), Some(letter)]);
                apart.flatten().collect::<String>().to_lowercase()
            }
        }
    }
}

impl Windows {
    pub(crate) fn convolution(&self) -> Convolution {
        let plain = match &self.output_padding {
            Some(extra) => Convolution::transposed(self.stride.len()).output_padding(&**extra),
            None => Convolution::new(self.stride.len()),
        };
        plain.stride(&*self.stride).padding(&*self.padding).dilation(&*self.dilation).groups(self.groups)
    }
}

impl Pooling {
    pub(crate) fn pool(&self) -> Pool {
        let (rank, size) = (self.size.len(), &*self.size);
        let pool = match (self.is_max, self.is_adaptive.then(|| Vec::from_iter(size.iter().copied().map(Some)))) {
            (true, Some(size)) => Pool::adaptive_max(rank, size),
            (false, Some(size)) => Pool::adaptive_average(rank, size),
            (true, None) => Pool::max(rank, size),
            (false, None) => Pool::average(rank, size),
        };
        (pool.stride(&*self.stride).padding(&*self.padding).dilation(&*self.dilation))
            .ceil_mode(self.ceil_mode)
            .count_include_pad(self.count_include_pad)
            .divisor_override(self.divisor)
    }
}

impl Weighting {
    pub(crate) fn attention(self, [q, k]: [&[usize]; 2]) -> Attention {
        let heads = |shape: &[usize]| shape.iter().rev().nth(2).copied().unwrap_or(1);
        Attention::default().is_causal(self.is_causal).scale(self.scale).enable_gqa(heads(q) > heads(k))
    }
}
