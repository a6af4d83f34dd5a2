//! Norms over the last axes.

use rublas::arrays::widened;
use ruda_core::{DType, Dims, Result, ensure};
use ruda_tensor::Tensor;

use crate::{
    Gradients,
    call::{call, check_shape, delivered, float_dtype, summed_like, target},
    rows::{self, RowFunction, Rows},
};

/// `layer_norm` or `rms_norm`. The result has the input's dtype.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let x = Tensor::from_slice(&[1.0f32, 5.0], &[1, 2])?;
/// assert_eq!(rudnn::RowNorm::layer([2]).eps(0.0).run(&x, None, None, None)?.to_vec::<f32>()?, [-1.0, 1.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RowNorm {
    centers: bool,
    shape: Vec<usize>,
    eps: Option<f64>,
}

impl RowNorm {
    /// Subtracts the mean over the last axes, which have this shape, and divides by the standard deviation.
    pub fn layer(normalized_shape: impl Into<Vec<usize>>) -> Self {
        Self { centers: true, shape: normalized_shape.into(), eps: Some(1e-5) }
    }

    /// Divides by the root of the mean square.
    pub fn rms(normalized_shape: impl Into<Vec<usize>>) -> Self {
        Self { centers: false, shape: normalized_shape.into(), eps: None }
    }

    ruda_core::setters! {
        /// Added before the root is taken. With none, it is the epsilon of the dtype that the sums are in.
        eps(eps: Option<f64>);
    }

    /// The weight and the bias have the normalized shape.
    pub fn run(
        &self,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let name = if self.centers { "layer_norm" } else { "rms_norm" };
        call(name, [("input", input)], [("weight", weight), ("bias", bias)], out, |[x], parameters, out| {
            let (rows, [weight, bias]) = self.check(x, parameters)?;
            let (dtype, inputs) = (rows.dtype(), parameters.into_iter().flatten().chain([x]));
            let result = target((x.shape(), dtype), inputs, out, Tensor::is_contiguous, || {
                Tensor::empty(x.shape(), dtype, x.device())
            })?;
            let (weight, bias, function) =
                (weight.as_ref(), bias.as_ref(), RowFunction::Norm { centers: self.centers });
            Rows {
                weight,
                bias,
                eps: self.eps_for(dtype),
                ..Rows::new(function, &rows, &result.reshaped(rows.shape())?)
            }
            .run()?;
            delivered(result, out)
        })
    }

    /// The statistics are found again, which costs less than reading them would.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Gradients> {
        let name = if self.centers { "layer_norm_backward" } else { "rms_norm_backward" };
        let optional = [("weight", weight), ("bias", bias)];
        call(
            name,
            [("grad_output", grad_output), ("input", input)],
            optional,
            None,
            |[gradient, x], [weight, bias], _| {
                let (rows, [factors, _]) = self.check(x, [weight, bias])?;
                check_shape("grad_output", gradient, x.shape())?;
                let (dtype, new) = (rows.dtype(), |dtype| Tensor::empty(x.shape(), dtype, x.device()));
                let (result, terms) = (new(dtype)?, weight.map(|_| new(widened(dtype))).transpose()?);
                Rows {
                    gradient: Some(&gradient.astype(dtype)?.contiguous()?),
                    weight: factors.as_ref(),
                    eps: self.eps_for(dtype),
                    extra: terms.as_ref(),
                    ..Rows::new(RowFunction::NormGradient { centers: self.centers }, &rows, &result)
                }
                .run()?;
                Ok(Gradients {
                    input: Some(result),
                    weight: terms.zip(weight).map(|(terms, weight)| summed_like(&terms, weight)).transpose()?,
                    bias: bias.map(|bias| summed_like(gradient, bias)).transpose()?,
                })
            },
        )
    }

    /// The operands as a kernel takes them.
    fn check(&self, x: &Tensor, parameters: [Option<&Tensor>; 2]) -> Result<(Tensor, [Option<Tensor>; 2])> {
        let fits = !self.shape.is_empty() && x.shape().ends_with(&self.shape);
        ensure!(
            fits,
            Value,
            "input is {}, which does not end in the normalized_shape {}",
            Dims(x.shape()),
            Dims(&self.shape)
        );
        let (dtype, len) = (float_dtype([x])?, self.shape.iter().product::<usize>());
        let parameters = rows::parameters(parameters, &self.shape, dtype)?;
        Ok((x.astype(dtype)?.contiguous()?.reshaped(&[x.size() / len.max(1), len])?, parameters))
    }

    fn eps_for(&self, dtype: DType) -> f64 {
        self.eps.unwrap_or(if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() })
    }
}
