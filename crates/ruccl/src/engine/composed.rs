//! What is done on a device with Ruda's own kernels.

use ruda_core::{Result, error};
use ruda_tensor::{Stream, Tensor};
use ruprim::Reduce;

use super::Engine;
use crate::{
    combine::Combiner,
    group::Group,
    plan::ranges,
    request::Reduction,
    transport::{Audience, Pattern, Work, share_bytes},
};

impl Group {
    /// Each rank combines its share, between two exchanges. That moves as many bytes as a ring does.
    pub(crate) fn reduce_by_exchanges(
        &self,
        work: &Work,
        &Combiner { dtype, reduction, .. }: &Combiner,
        audience: Audience,
        queue: impl Fn(&Work) -> Result<()>,
    ) -> Result<()> {
        let ([whole, wanted], Some(source)) = (work.spans(), &work.source) else { return Ok(()) };
        let (size, longest) = (self.size, share_bytes(whole.bytes, audience, self.size));
        let shares = |of: crate::transport::Span| ranges((0..size).map(|owner| of.piece(owner, longest).bytes));
        let own = whole.piece(self.rank, longest).bytes;

        let operands = Tensor::empty(&[size, own / dtype.size()], dtype, source.device())?;
        let pattern = Pattern::Exchange { sent: shares(whole), received: ranges(vec![own; size]), longest };
        queue(&Work { pattern, source: Some(source.clone()), target: Some(operands.clone()) })?;
        let reduction = match reduction {
            Reduction::Sum => ruprim::Reduction::Sum,
            Reduction::Prod => ruprim::Reduction::Prod,
            Reduction::Min => ruprim::Reduction::Min,
            Reduction::Max => ruprim::Reduction::Max,
            Reduction::Mean => ruprim::Reduction::Mean,
        };
        let result = Reduce::new(reduction, &operands).axes(&[0]).run()?.astype(dtype)?;
        if let (Audience::Owners, Some(target)) = (audience, &work.target) {
            return target.reshaped(&[result.size()])?.assign(&result);
        }
        let wants = |peer| audience == Audience::Everyone || audience == Audience::Root(peer);
        let sent = (0..size).map(|peer| 0..own * usize::from(wants(peer))).collect();
        let pattern = Pattern::Exchange { sent, received: shares(wanted), longest };
        queue(&Work { pattern, source: Some(result), target: work.target.clone() })
    }
}

/// For a process that no launcher started, which should not pay for starting NCCL.
pub(super) struct Alone;

impl Engine for Alone {
    fn name(&self) -> &'static str {
        "alone"
    }

    fn can_reduce(&self, _: &Combiner) -> bool {
        true
    }

    fn queue(&self, work: &Work, _: &Stream) -> Result<()> {
        let (Some(source), Some(target)) = (&work.source, &work.target) else { return Ok(()) };
        let flat = [source.size()];
        target.reshaped(&flat)?.assign(&source.reshaped(&flat)?)
    }

    fn send(&self, _: &Tensor, peer: usize, _: &Stream) -> Result<()> {
        Err(error!(Value, "there is no rank {peer}"))
    }

    fn receive(&self, target: &Tensor, peer: usize, stream: &Stream) -> Result<()> {
        self.send(target, peer, stream)
    }
}
