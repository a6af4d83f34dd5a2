//! HCCL among the models of several processes. Parcels travel as private files, which their reader removes.
//!
//! A peer cannot make this stream run, so a call sends at once. What it receives arrives as late as other work does.

use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    slice, thread,
    time::{Duration, Instant},
};

use ruda_ascend::{
    acl::{ACL_ERROR_FAILURE, ACL_ERROR_INVALID_PARAM, ACL_SUCCESS},
    hccl::*,
};

use crate::{
    memory::{Memory, Side},
    state::{Outcome, State, answer, call, require, with_state},
    streams::Task,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The functions, if `RUDA_ASCEND_MODEL` has `hccl=on`.
pub fn hccl() -> Option<&'static Hccl> {
    macro_rules! table {
        ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => { &Hccl { $($name,)* } };
    }
    with_state("", |state| Ok(state.settings.has_hccl)).ok()?.then_some(ruda_ascend::with_hccl_functions!(table))
}

/// One rank's communicator.
pub(crate) struct Link {
    id: u64,
    rank: usize,
    size: usize,
    device: i32,
    /// How many parcels have gone to each rank, and have been expected from each.
    sent: Vec<u64>,
    expected: Vec<u64>,
}

impl Link {
    fn next_path(&mut self, peer: usize, is_sent: bool) -> PathBuf {
        let (count, [from, to]) = if is_sent {
            (&mut self.sent[peer], [self.rank, peer])
        } else {
            (&mut self.expected[peer], [peer, self.rank])
        };
        *count += 1;
        env::temp_dir().join(format!("ruda-hccl-{:x}-{from}-{to}-{count}", self.id))
    }
}

/// A peer, and some device memory.
type Parcel = (usize, usize, usize);
type Reduction = Option<(HcclDataType, HcclReduceOp)>;

/// The receiving half of a call. With a reduction, all the parcels have one place.
pub(crate) struct Arrival {
    /// The sender's call must have been the same.
    label: String,
    parcels: Vec<(PathBuf, Parcel)>,
    reduction: Reduction,
    device: i32,
}

impl Arrival {
    pub(crate) fn run(&self, memory: &mut Memory) -> Outcome {
        // Backwards, since HCCL promises no order of the sums.
        for (turn, (path, (peer, address, bytes))) in self.parcels.iter().rev().enumerate() {
            let start = Instant::now();
            while !path.exists() && start.elapsed() < TIMEOUT {
                thread::sleep(Duration::from_micros(200));
            }
            let parcel = fs::read(path).map_err(|_| (ACL_ERROR_FAILURE, format!("rank {peer} sent nothing")))?;
            _ = fs::remove_file(path);
            let values = parcel.strip_prefix(self.label.as_bytes()).filter(|values| values.len() == *bytes);
            let values = values.ok_or((ACL_ERROR_FAILURE, format!("rank {peer} did not call {}", self.label)))?;
            // SAFETY: these are live bytes of the model's, and the state is locked.
            let place = unsafe {
                slice::from_raw_parts_mut(memory.locate(*address, *bytes, Side::Device(self.device), false)?, *bytes)
            };
            match self.reduction.filter(|_| turn > 0) {
                None => place.copy_from_slice(values),
                Some(reduction) => {
                    let pairs = place.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0);
                    pairs.for_each(|(total, value)| *total = combined(reduction, *total, *value));
                }
            }
        }
        Ok(())
    }
}

fn combined(reduction: (HcclDataType, HcclReduceOp), a: [u8; 4], b: [u8; 4]) -> [u8; 4] {
    match reduction {
        (HCCL_DATA_TYPE_FP32, _) => (f32::from_ne_bytes(a) + f32::from_ne_bytes(b)).to_ne_bytes(),
        (_, HCCL_REDUCE_MAX) => i32::from_ne_bytes(a).max(i32::from_ne_bytes(b)).to_ne_bytes(),
        _ => i32::from_ne_bytes(a).min(i32::from_ne_bytes(b)).to_ne_bytes(),
    }
}

fn outcome(function: &str, body: impl FnOnce(&mut State) -> Outcome) -> HcclResult {
    if call(function, body) == ACL_SUCCESS { HCCL_SUCCESS } else { HCCL_E_PARA }
}

/// What each call has. `parcels` is given the rank and the size, and lists what is sent and what is received.
fn transfer(
    (function, link, stream): (&str, HcclComm, aclrtStream),
    (dtype, op): (HcclDataType, Option<HcclReduceOp>),
    pointers: &[*const c_void],
    parcels: impl FnOnce(usize, usize) -> [Vec<Parcel>; 2],
) -> HcclResult {
    outcome(function, |state| {
        let is_known = match op {
            None => dtype == HCCL_DATA_TYPE_INT8,
            Some(op) => dtype == if op == HCCL_REDUCE_SUM { HCCL_DATA_TYPE_FP32 } else { HCCL_DATA_TYPE_INT32 },
        };
        require!(
            is_known && pointers.iter().all(|pointer| !pointer.is_null()),
            ACL_ERROR_INVALID_PARAM,
            "bad arguments"
        );
        state.drain(stream)?;
        let (device, label) = (state.current()?.1, format!("{function} {dtype:?} {op:?};"));
        let link = state.links.get_mut(&(link as usize)).filter(|link| link.device == device);
        let link = link.ok_or((ACL_ERROR_INVALID_PARAM, "the communicator is not of this device".to_owned()))?;
        let [sent, received] = parcels(link.rank, link.size);
        require!(
            sent.iter().chain(&received).all(|parcel| parcel.0 < link.size),
            ACL_ERROR_INVALID_PARAM,
            "no such rank"
        );
        for (peer, address, bytes) in sent.into_iter().filter(|parcel| parcel.2 > 0) {
            // SAFETY: these are live bytes of the model's, and the state is locked.
            let values = unsafe {
                slice::from_raw_parts(state.memory.locate(address, bytes, Side::Device(device), false)?, bytes)
            };
            let path = link.next_path(peer, true);
            let unfinished = path.with_extension("part");
            let file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&unfinished);
            let written = file.and_then(|mut file| file.write_all(&[label.as_bytes(), values].concat()));
            written
                .and_then(|()| fs::rename(unfinished, path))
                .map_err(|error| (ACL_ERROR_FAILURE, error.to_string()))?;
        }
        let parcels = received
            .into_iter()
            .filter(|parcel| parcel.2 > 0)
            .map(|parcel| (link.next_path(parcel.0, false), parcel))
            .collect();
        state.enqueue(stream, Task::Arrival(Arrival { label, parcels, reduction: op.map(|op| (dtype, op)), device }))
    })
}

/// For each rank, these bytes at `step` further on.
fn each(size: usize, start: *mut c_void, bytes: u64, step: u64) -> Vec<Parcel> {
    (0..size).map(|peer| (peer, start as usize + peer * step as usize, bytes as usize)).collect()
}

unsafe extern "C" fn HcclGetRootInfo(id: *mut HcclRootInfo) -> HcclResult {
    let mut fresh = HcclRootInfo([0; _]);
    // At the end, so that an id which has been cut short is noticed.
    fresh.0[4100..].copy_from_slice(&(RandomState::new().hash_one(std::process::id()) | 1).to_ne_bytes());
    // SAFETY: by HCCL's contract.
    outcome("HcclGetRootInfo", |state| state.current().and_then(|_| unsafe { answer(id, fresh) }))
}

unsafe extern "C" fn HcclCommInitRootInfo(
    size: u32,
    id: *const HcclRootInfo,
    rank: u32,
    link: *mut HcclComm,
) -> HcclResult {
    outcome("HcclCommInitRootInfo", |state| {
        // SAFETY: by HCCL's contract.
        let id = unsafe { id.as_ref() }.and_then(|id| id.0.last_chunk().copied()).map_or(0, u64::from_ne_bytes);
        require!(id != 0 && rank < size, ACL_ERROR_INVALID_PARAM, "bad arguments");
        let (handle, device, counts) = (state.new_handle(), state.current()?.1, vec![0; size as usize]);
        state.links.insert(
            handle,
            Link { id, rank: rank as _, size: size as _, device, sent: counts.clone(), expected: counts },
        );
        // SAFETY: by HCCL's contract.
        unsafe { answer(link, handle as _) }
    })
}

unsafe extern "C" fn HcclCommDestroy(link: HcclComm) -> HcclResult {
    let unknown = (ACL_ERROR_INVALID_PARAM, "there is no such communicator".to_owned());
    outcome("HcclCommDestroy", |state| state.links.remove(&(link as usize)).map(drop).ok_or(unknown))
}

unsafe extern "C" fn HcclAllReduce(
    source: *mut c_void,
    target: *mut c_void,
    len: u64,
    dtype: HcclDataType,
    op: HcclReduceOp,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclAllReduce", link, stream), (dtype, Some(op)), &[source, target], |_, size| {
        [source, target].map(|start| each(size, start, 4 * len, 0))
    })
}

unsafe extern "C" fn HcclReduce(
    source: *mut c_void,
    target: *mut c_void,
    len: u64,
    dtype: HcclDataType,
    op: HcclReduceOp,
    root: u32,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclReduce", link, stream), (dtype, Some(op)), &[source, target], |rank, size| {
        [
            vec![(root as _, source as _, 4 * len as usize)],
            each(if rank == root as usize { size } else { 0 }, target, 4 * len, 0),
        ]
    })
}

unsafe extern "C" fn HcclReduceScatter(
    source: *mut c_void,
    target: *mut c_void,
    part: u64,
    dtype: HcclDataType,
    op: HcclReduceOp,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclReduceScatter", link, stream), (dtype, Some(op)), &[source, target], |_, size| {
        [each(size, source, 4 * part, 4 * part), each(size, target, 4 * part, 0)]
    })
}

unsafe extern "C" fn HcclBroadcast(
    buffer: *mut c_void,
    len: u64,
    dtype: HcclDataType,
    root: u32,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclBroadcast", link, stream), (dtype, None), &[buffer], |rank, size| {
        [each(if rank == root as usize { size } else { 0 }, buffer, len, 0), vec![(root as _, buffer as _, len as _)]]
    })
}

unsafe extern "C" fn HcclAllGather(
    source: *mut c_void,
    target: *mut c_void,
    part: u64,
    dtype: HcclDataType,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclAllGather", link, stream), (dtype, None), &[source, target], |_, size| {
        [each(size, source, part, 0), each(size, target, part, part)]
    })
}

unsafe extern "C" fn HcclAlltoAllV(
    source: *const c_void,
    sent: *const c_void,
    sent_at: *const c_void,
    dtype: HcclDataType,
    target: *const c_void,
    received: *const c_void,
    received_at: *const c_void,
    _: HcclDataType,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    let pointers = [source, sent, sent_at, target, received, received_at];
    transfer(("HcclAlltoAllV", link, stream), (dtype, None), &pointers, |_, size| {
        // SAFETY: by HCCL's contract, each table has a `u64` for every rank.
        let entry = |table: *const c_void, peer| unsafe { table.cast::<u64>().add(peer).read() } as usize;
        [(source, sent, sent_at), (target, received, received_at)].map(|(start, lens, places)| {
            (0..size).map(|peer| (peer, start as usize + entry(places, peer), entry(lens, peer))).collect()
        })
    })
}

unsafe extern "C" fn HcclSend(
    source: *mut c_void,
    len: u64,
    dtype: HcclDataType,
    peer: u32,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    transfer(("HcclSend", link, stream), (dtype, None), &[source], |_, _| {
        [vec![(peer as _, source as _, len as _)], Vec::new()]
    })
}

unsafe extern "C" fn HcclRecv(
    target: *mut c_void,
    len: u64,
    dtype: HcclDataType,
    peer: u32,
    link: HcclComm,
    stream: aclrtStream,
) -> HcclResult {
    // What it matches is a send.
    transfer(("HcclSend", link, stream), (dtype, None), &[target], |_, _| {
        [Vec::new(), vec![(peer as _, target as _, len as _)]]
    })
}
