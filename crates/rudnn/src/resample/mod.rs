//! Pooling and interpolation. Each result gathers inputs that are listed axis by axis, so the same kernels, given the
//! transposed lists, find the gradients with no atomics.

mod interpolate;
mod pool;
mod table;

pub use interpolate::{Interpolation, InterpolationMode};
pub use pool::Pool;
use ruda_core::{DType, Result};
use ruda_tensor::Tensor;
pub(crate) use table::{Rule, Table, Windows};

use crate::{
    call::float_dtype,
    images::{Images, dense, is_channels_last, spatial},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Gathering {
    /// The weighted sum, over the divisor.
    Sum,
    /// The first of the largest, or the last NaN. It writes their positions in their planes, if there is room.
    Largest,
    /// The sum of those whose index is the result's own position.
    Chosen,
}

/// The tensors are `[outer, depth, height, width, inner]`, contiguous and not empty. The indices are int64.
pub(crate) struct Resampling<'a, Tables = [Table; 3]> {
    pub(crate) gathering: Gathering,
    pub(crate) tables: &'a Tables,
    pub(crate) x: Tensor,
    pub(crate) out: Tensor,
    pub(crate) indices: Option<Tensor>,
}

/// What is done with indices.
#[derive(Clone, Copy)]
enum Indices<'a> {
    None,
    Wanted,
    Given(&'a Tensor),
}

/// Lifted images of these lengths from `x`, in its layout. No table is made until they are known to fit in memory.
fn resample(
    gathering: Gathering,
    images: Images,
    x: &Tensor,
    lens: [usize; 3],
    indices: Indices,
    tables: &Windows,
) -> Result<(Tensor, Option<Tensor>)> {
    let (dtype, channels_last, [n, c]) = (float_dtype([x])?, is_channels_last(x), [0, 1].map(|axis| x.shape()[axis]));
    let new = |dtype| images.empty([n, c, lens[0], lens[1], lens[2]], dtype, x.device(), channels_last);
    let (out, written) = (new(dtype)?, matches!(indices, Indices::Wanted).then(|| new(DType::I64)).transpose()?);
    if out.size() > 0 {
        let stored = |images: &Tensor, dtype| {
            let (images, sides) =
                (dense(&if channels_last { images.moved(1, 4) } else { images.clone() }, dtype)?, spatial(images));
            let (outer, inner) = if channels_last { (n, c) } else { (n * c, 1) };
            images.reshaped(&[outer, sides[0], sides[1], sides[2], inner])
        };
        let indices = if let Indices::Given(given) = indices { Some(given) } else { written.as_ref() };
        let indices = indices.map(|indices| stored(indices, DType::I64)).transpose()?;
        dispatch!(
            x.device(),
            resample::run(Resampling { gathering, tables, x: stored(x, dtype)?, out: stored(&out, dtype)?, indices })
        )?;
    }
    Ok((out, written))
}
