//! HCCL, on the caller's stream.

use std::{env, ops::Range, ptr};

use ruda_ascend::{Npu, hccl::*};
use ruda_core::{DType, Result};
use ruda_tensor::{Stream, Tensor, ascend};

use super::{Engine, Vendor};
use crate::{
    combine::Combiner,
    group::Group,
    placement::fingerprint,
    request::Reduction,
    transport::{Audience, Pattern, Span, Work},
};

const BYTE: HcclDataType = HCCL_DATA_TYPE_INT8;
const ID_WORDS: usize = size_of::<HcclRootInfo>().div_ceil(8);

#[derive(Clone, Copy)]
struct OnNpu {
    hccl: &'static Hccl,
    npu: &'static Npu,
}

pub(super) fn vendor(index: u16) -> Option<Box<dyn Vendor>> {
    let npu = ascend::npu(index).ok()?;
    Some(Box::new(OnNpu { hccl: ascend::hccl(npu)?, npu }))
}

impl Vendor for OnNpu {
    fn device_token(&self) -> Result<u64> {
        let (visible, index) = (env::var("ASCEND_RT_VISIBLE_DEVICES").unwrap_or_default(), self.npu.index);
        let physical = visible.split(',').nth(index.into()).and_then(|number| number.trim().parse().ok());
        Ok(fingerprint(("ascend", physical.unwrap_or(index))))
    }

    fn new_id(&self, is_first: bool) -> Result<Vec<u64>> {
        let mut id = vec![0; ID_WORDS];
        if is_first {
            // SAFETY: the words have room for the id.
            self.npu.with_context(|| check(unsafe { (self.hccl.HcclGetRootInfo)(id.as_mut_ptr().cast()) }))?;
        }
        Ok(id)
    }

    fn connect(&self, id: &[u64], group: &Group) -> Result<Box<dyn Engine>> {
        let (size, rank, mut handle) = (group.size as u32, group.rank as u32, ptr::null_mut());
        // SAFETY: the words hold rank 0's id, and the pointer is valid.
        let mut connect = || unsafe { (self.hccl.HcclCommInitRootInfo)(size, id.as_ptr().cast(), rank, &mut handle) };
        self.npu.with_context(|| check(connect()))?;
        Ok(Box::new(Connection { on: *self, handle: handle as usize }))
    }
}

/// Those that every chip with HCCL has, and that follow Ruda's rules.
fn codes(combiner: &Combiner) -> Option<(HcclDataType, HcclReduceOp)> {
    match (combiner.dtype, combiner.reduction) {
        (DType::F32, Reduction::Sum) => Some((HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM)),
        (DType::I32, Reduction::Max) => Some((HCCL_DATA_TYPE_INT32, HCCL_REDUCE_MAX)),
        (DType::I32, Reduction::Min) => Some((HCCL_DATA_TYPE_INT32, HCCL_REDUCE_MIN)),
        _ => None,
    }
}

struct Connection {
    on: OnNpu,
    handle: usize,
}

impl Connection {
    /// `body` gets HCCL, the communicator and the stream.
    fn call(&self, stream: &Stream, body: impl FnOnce(&Hccl, HcclComm, aclrtStream) -> HcclResult) -> Result<()> {
        stream.ascend()?.queue(|_, stream| check(body(self.on.hccl, self.handle as _, stream)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let OnNpu { hccl, npu } = self.on;
        // SAFETY: the handle is live, and its work has finished.
        _ = npu
            .synchronize()
            .and_then(|()| npu.with_context(|| check(unsafe { (hccl.HcclCommDestroy)(self.handle as _) })));
    }
}

impl Engine for Connection {
    fn name(&self) -> &'static str {
        "hccl"
    }

    fn can_reduce(&self, combiner: &Combiner) -> bool {
        codes(combiner).is_some()
    }

    fn queue(&self, work: &Work, stream: &Stream) -> Result<()> {
        let [source, target] = work.spans();
        let is_exchange = matches!(work.pattern, Pattern::Exchange { longest: 1.., .. });
        if source.bytes.max(target.bytes) == 0 && !is_exchange {
            return Ok(());
        }
        // HCCL refuses a null pointer even where it is not used.
        let spare = (source.bytes.min(target.bytes) == 0)
            .then(|| Tensor::empty(&[1], DType::U8, stream.device()))
            .transpose()?;
        let [from, to] = [source, target]
            .map(|span| if span.bytes > 0 { span } else { Span::of(spare.as_ref()) }.address as *mut c_void);
        // SAFETY: the tensors hold what the pattern needs, and are not reused until the stream has passed this. HCCL
        // reads the counts before it returns.
        self.call(stream, |hccl, link, stream| unsafe {
            match &work.pattern {
                Pattern::Nothing => HCCL_SUCCESS,
                Pattern::Broadcast { root } => {
                    let (buffer, bytes) = if work.source.is_some() { (from, source.bytes) } else { (to, target.bytes) };
                    (hccl.HcclBroadcast)(buffer, bytes as _, BYTE, *root as _, link, stream)
                }
                Pattern::AllGather => (hccl.HcclAllGather)(from, to, source.bytes as _, BYTE, link, stream),
                Pattern::Exchange { sent, received, .. } => {
                    let tables = [sent, received].map(|ranges| {
                        let table = |field: fn(&Range<usize>) -> usize| {
                            Vec::from_iter(ranges.iter().map(|range| field(range) as u64))
                        };
                        [table(Range::len), table(|range| range.start)]
                    });
                    let [[sent, sent_at], [received, received_at]] =
                        tables.each_ref().map(|pair| pair.each_ref().map(|table| table.as_ptr().cast()));
                    (hccl.HcclAlltoAllV)(from, sent, sent_at, BYTE, to, received, received_at, BYTE, link, stream)
                }
                Pattern::Reduce { combiner, audience } => {
                    let Some((dtype, op)) = codes(combiner) else { return HCCL_E_NOT_SUPPORT };
                    let [len, part] = [source, target].map(|span| (span.bytes / combiner.dtype.size()) as u64);
                    match *audience {
                        Audience::Everyone => (hccl.HcclAllReduce)(from, to, len, dtype, op, link, stream),
                        Audience::Root(root) => (hccl.HcclReduce)(from, to, len, dtype, op, root as _, link, stream),
                        Audience::Owners => (hccl.HcclReduceScatter)(from, to, part, dtype, op, link, stream),
                    }
                }
            }
        })
    }

    fn send(&self, source: &Tensor, peer: usize, stream: &Stream) -> Result<()> {
        let Span { address, bytes } = Span::of(source);
        // SAFETY: the tensor is not reused until the stream has passed this.
        self.call(stream, |hccl, link, stream| unsafe {
            (hccl.HcclSend)(address as _, bytes as _, BYTE, peer as _, link, stream)
        })
    }

    fn receive(&self, target: &Tensor, peer: usize, stream: &Stream) -> Result<()> {
        let Span { address, bytes } = Span::of(target);
        // SAFETY: the tensor is not reused until the stream has passed this.
        self.call(stream, |hccl, link, stream| unsafe {
            (hccl.HcclRecv)(address as _, bytes as _, BYTE, peer as _, link, stream)
        })
    }
}
