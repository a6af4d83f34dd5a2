//! A collective's checks, and the pattern that it comes to.

use std::ops::Range;

use ruda_core::{DType, Device, Dims, Kind, Layout, Result, Shape, ensure};
use ruda_tensor::{Tensor, check_output, common_device};

use crate::{
    combine::Combiner,
    request::{Operation, Reduction, Request},
    transport::{Audience, Pattern},
};

/// What a rank needs to know beyond its own request.
pub(crate) struct Facts {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// Those of its array, or for a scatter those of the root's.
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
    /// With uneven splits, the rows that each rank sends to each.
    pub(crate) rows: Option<Vec<u64>>,
}

pub(crate) struct Plan {
    pub(crate) pattern: Pattern,
    /// Whether this rank's elements go anywhere.
    pub(crate) sends: bool,
    /// The shape that this rank receives, if any.
    pub(crate) received: Option<Shape>,
    pub(crate) dtype: DType,
}

pub(crate) fn check_peer(name: &str, peer: usize, size: usize) -> Result<()> {
    ensure!(peer < size, Value, "{name} is {peer}, and the ranks are 0 to {}", size - 1);
    Ok(())
}

pub(crate) fn check_splits(x: &Tensor, splits: &[usize], size: usize) -> Result<()> {
    ensure!(splits.len() == size, Value, "splits has {} entries, for {size} ranks", splits.len());
    let total = splits.iter().fold(0usize, |total, &rows| total.saturating_add(rows));
    let shape = x.shape();
    ensure!(shape.first() == Some(&total), Value, "the splits add up to {total}, and x has shape {}", Dims(shape));
    Ok(())
}

/// Consecutive ranges of these lengths.
pub(crate) fn ranges(lens: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    lens.into_iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end)).collect()
}

impl Plan {
    pub(crate) fn new(request: &Request, &Facts { rank, size, ref shape, dtype, ref rows }: &Facts) -> Result<Self> {
        common_device([("x", request.x.as_ref()), ("out", request.out.as_ref())])?;
        let (root, bytes) = (request.peer.unwrap_or(rank), shape.iter().product::<usize>() * dtype.size());
        check_peer("root", root, size)?;
        let is_root = rank == root;
        let is_integer_mean = request.reduction == Some(Reduction::Mean) && dtype.kind() < Kind::Float;
        let dtype = if is_integer_mean { DType::F64 } else { dtype };
        let reduce = |audience| {
            let combiner = Combiner::new(dtype, request.reduction.unwrap_or(Reduction::Sum));
            Pattern::Reduce { combiner, audience }
        };
        let exchange = |sent: &dyn Fn(usize) -> usize, received: &dyn Fn(usize) -> usize, longest| Pattern::Exchange {
            sent: ranges((0..size).map(sent)),
            received: ranges((0..size).map(received)),
            longest,
        };
        let with_rows = |rows: usize, rest: &[usize]| {
            let shape: Shape = [rows].into_iter().chain(rest.iter().copied()).collect();
            Layout::contiguous(&shape).map(|_| shape)
        };
        let equal_part = || {
            let rows = shape.first().filter(|rows| rows.is_multiple_of(size));
            ensure!(
                rows.is_some(),
                Value,
                "x has shape {}, so its first axis cannot be cut into {size} equal parts",
                Dims(shape)
            );
            with_rows(shape[0] / size, &shape[1..])
        };
        let (pattern, received) = match (request.operation, rows) {
            (Operation::AllReduce, _) => (reduce(Audience::Everyone), Some(shape.clone())),
            (Operation::Reduce, _) => (reduce(Audience::Root(root)), is_root.then(|| shape.clone())),
            (Operation::ReduceScatter, _) => (reduce(Audience::Owners), Some(equal_part()?)),
            (Operation::Broadcast, _) => (Pattern::Broadcast { root }, Some(shape.clone())),
            (Operation::AllGather, _) => (Pattern::AllGather, Some(with_rows(size, shape)?)),
            (Operation::Gather, _) => {
                let whole = with_rows(size, shape)?;
                let pattern =
                    exchange(&|peer| bytes * usize::from(peer == root), &|_| bytes * usize::from(is_root), bytes);
                (pattern, is_root.then_some(whole))
            }
            (Operation::Scatter, _) => {
                let is_stack = shape.first() == Some(&size);
                ensure!(
                    is_stack,
                    Value,
                    "x has shape {}, and needs a first axis of {size}, the number of ranks",
                    Dims(shape)
                );
                let part = bytes / size;
                let pattern =
                    exchange(&|_| part * usize::from(is_root), &|peer| part * usize::from(peer == root), part);
                (pattern, Some(shape[1..].into()))
            }
            (Operation::AllToAll, None) => {
                equal_part()?;
                (exchange(&|_| bytes / size, &|_| bytes / size, bytes / size), Some(shape.clone()))
            }
            (Operation::AllToAll, Some(rows)) => {
                let row_bytes = shape[1..].iter().product::<usize>() * dtype.size();
                let between = |from: usize, to: usize| rows[from * size + to] as usize;
                let total = (0..size).fold(0usize, |total, peer| total.saturating_add(between(peer, rank)));
                let (received, most) =
                    (with_rows(total, &shape[1..])?, rows.iter().max().map_or(0, |&most| most as usize));
                let pattern = exchange(
                    &|peer| between(rank, peer) * row_bytes,
                    &|peer| between(peer, rank) * row_bytes,
                    most * row_bytes,
                );
                (pattern, Some(received))
            }
            _ => (Pattern::Nothing, None),
        };
        if let (Some(out), Some(shape)) = (&request.out, &received) {
            check_output(out, shape, dtype)?;
        }
        let sends = is_root || !matches!(request.operation, Operation::Broadcast | Operation::Scatter);
        Ok(Self { pattern, sends, received, dtype })
    }
}

/// A contiguous tensor on `site` for the transfer to fill: `out` itself if it can be.
pub(crate) fn landing(out: Option<&Tensor>, shape: &[usize], dtype: DType, site: Device) -> Result<Tensor> {
    let fits = |out: &&Tensor| (out.device(), out.dtype()) == (site, dtype) && out.is_contiguous();
    out.filter(fits).map_or_else(|| Tensor::empty(shape, dtype, site), |out| Ok(out.clone()))
}

/// Moves what has arrived to where the caller wants it.
pub(crate) fn deliver(arrived: &Tensor, request: &Request) -> Result<Tensor> {
    request.out.as_ref().map_or_else(|| arrived.to(request.device()), |out| out.assign(arrived).map(|()| out.clone()))
}
