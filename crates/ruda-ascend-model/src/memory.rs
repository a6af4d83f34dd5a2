//! Device memory, pinned memory, and copies.

use std::{collections::BTreeMap, ptr};

use memmap2::MmapMut;
use ruda_ascend::{ALIGNMENT, acl::*, padded};

use crate::{
    state::{Outcome, State, answer, functions, require},
    streams::Task,
};

/// Large in both float types, and not NaN, which the vector unit would turn into a harmless zero.
pub(crate) const POISON: u8 = 0x7b;
/// Beyond any host's address space, so that the host faults if it follows a device pointer.
const DEVICE_SPACE: usize = 0x0310 << 52;
/// Smaller blocks come from the heap, since a process can have only so many mappings.
const MAPPED_FROM: usize = 1 << 20;
const MOST_PINNED_BYTES: usize = 8 << 30;

#[derive(Default)]
pub(crate) struct Memory {
    /// Device addresses are never used twice, so that a use after a free is always noticed.
    blocks: BTreeMap<usize, Block>,
    issued: usize,
}

struct Block {
    /// `None` for pinned host memory.
    device: Option<i32>,
    bytes: usize,
    contents: Contents,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code)] [u8; ALIGNMENT]);

enum Contents {
    Heap(Vec<Line>),
    Mapped(MmapMut),
}

impl Contents {
    fn poisoned(bytes: usize) -> Outcome<Self> {
        if bytes < MAPPED_FROM {
            return Ok(Self::Heap(vec![Line([POISON; ALIGNMENT]); bytes.div_ceil(ALIGNMENT)]));
        }
        let mut mapping =
            MmapMut::map_anon(bytes).map_err(|error| (ACL_ERROR_RT_MEMORY_ALLOCATION, error.to_string()))?;
        mapping.fill(POISON);
        Ok(Self::Mapped(mapping))
    }

    fn start(&mut self) -> *mut u8 {
        match self {
            Self::Heap(lines) => lines.as_mut_ptr().cast(),
            Self::Mapped(mapping) => mapping.as_mut_ptr(),
        }
    }
}

/// Which memory one end of a copy must be in.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Device(i32),
    Pinned,
    /// Any of the host's.
    Host,
}

impl Memory {
    /// Where the bytes really are. A kernel may reach into a block's padding, and a copy may not.
    pub(crate) fn locate(&mut self, address: usize, bytes: usize, side: Side, with_padding: bool) -> Outcome<*mut u8> {
        let (device, place) = match side {
            Side::Host if address != 0 && address < DEVICE_SPACE => return Ok(address as _),
            Side::Device(device) => (Some(device), format_args!("on the device")),
            _ => (None, format_args!("from aclrtMallocHost")),
        };
        let block = self.blocks.range_mut(..=address).next_back().filter(|(start, block)| {
            let room = if with_padding { padded(block.bytes) } else { block.bytes };
            block.device == device && (address - **start).saturating_add(bytes) <= room
        });
        let refusal =
            || (ACL_ERROR_RT_PARAM_INVALID, format!("{bytes} bytes at {address:#x} are not live memory {place}"));
        let (start, block) = block.ok_or_else(refusal)?;
        // A pinned block's address need not be that of its contents.
        Ok(if device.is_some() { block.contents.start().wrapping_add(address - start) } else { address as _ })
    }

    fn used(&self, device: i32) -> usize {
        self.blocks.values().filter(|block| block.device == Some(device)).map(|block| padded(block.bytes)).sum()
    }

    fn free(&mut self, address: *mut c_void, on_device: bool) -> Outcome {
        let exists = self.blocks.get(&(address as usize)).is_some_and(|block| block.device.is_some() == on_device);
        require!(exists, ACL_ERROR_INVALID_PARAM, "{address:?} is not a live allocation of this kind");
        self.blocks.remove(&(address as usize));
        Ok(())
    }
}

pub(crate) struct Transfer {
    ends: [(usize, Side); 2],
    bytes: usize,
}

impl Transfer {
    fn new(
        state: &mut State,
        ends: [usize; 2],
        [room, bytes]: [usize; 2],
        kind: aclrtMemcpyKind,
        host: Side,
    ) -> Outcome<Self> {
        require!((1..=room).contains(&bytes), ACL_ERROR_INVALID_PARAM, "cannot copy {bytes} bytes into {room}");
        let device = Side::Device(state.current()?.1);
        let sides = match (kind, state.settings.mode) {
            (ACL_MEMCPY_HOST_TO_DEVICE, ACL_HOST) => [device, host],
            (ACL_MEMCPY_DEVICE_TO_HOST, ACL_HOST) => [host, device],
            (ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_HOST) => [device; 2],
            (ACL_MEMCPY_DEVICE_TO_DEVICE, _) => ends.map(|address| if address < DEVICE_SPACE { host } else { device }),
            _ => return Err((ACL_ERROR_INVALID_PARAM, format!("copies of kind {} do not suit this run mode", kind.0))),
        };
        require!(ends[0].abs_diff(ends[1]) >= bytes, ACL_ERROR_INVALID_PARAM, "the two ends of a copy overlap");
        let transfer = Self { ends: [(ends[0], sides[0]), (ends[1], sides[1])], bytes };
        transfer.locate(&mut state.memory).map(|_| transfer)
    }

    fn locate(&self, memory: &mut Memory) -> Outcome<[*mut u8; 2]> {
        let [target, source] = self.ends.map(|(address, side)| memory.locate(address, self.bytes, side, false));
        Ok([target?, source?])
    }

    pub(crate) fn run(&self, memory: &mut Memory) -> Outcome {
        let [target, source] = self.locate(memory)?;
        // SAFETY: each end is live memory of the model's, or host memory that the caller vouches for.
        unsafe { ptr::copy(source, target, self.bytes) };
        Ok(())
    }
}

pub(crate) struct Fill {
    address: usize,
    bytes: usize,
    device: i32,
    value: i32,
}

impl Fill {
    /// Whether the value is a byte is not documented, so here it is a word.
    pub(crate) fn run(&self, memory: &mut Memory) -> Outcome {
        let start = memory.locate(self.address, self.bytes, Side::Device(self.device), false)?;
        // SAFETY: these are live bytes of the model's, and the state is locked.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start, self.bytes) };
        match self.value {
            0 => bytes.fill(0),
            value => bytes.iter_mut().zip(value.to_le_bytes().iter().cycle()).for_each(|(byte, value)| *byte = *value),
        }
        Ok(())
    }
}

pub(crate) fn check_aligned(address: usize) -> Outcome {
    require!(address.is_multiple_of(ALIGNMENT), ACL_ERROR_RT_ADDR_UNALIGNED, "{address:#x} is not aligned to 64 bytes");
    Ok(())
}

functions! {
    fn aclrtGetMemInfo[state](kind: aclrtMemAttr, free: *mut usize, total: *mut usize) {
        let used = state.memory.used(state.current()?.1);
        let all = if kind == ACL_DDR_MEM { state.settings.memory } else { 0 };
        // SAFETY: by the contract.
        unsafe { answer(free, all.saturating_sub(used)).and(answer(total, all)) }
    }

    fn aclrtMalloc[state](address: *mut *mut c_void, bytes: usize, policy: aclrtMemMallocPolicy) {
        let is_policy = (ACL_MEM_MALLOC_HUGE_FIRST.0..=ACL_MEM_MALLOC_NORMAL_ONLY.0).contains(&policy.0);
        require!(bytes > 0 && is_policy, ACL_ERROR_INVALID_PARAM, "cannot allocate {bytes} bytes by {policy:?}");
        let (device, total) = (state.current()?.1, state.settings.memory);
        if bytes > total || state.memory.used(device) + padded(bytes) > total {
            require!(state.settings.mode == ACL_HOST, ACL_ERROR_FAILURE, "in RC mode, running out of memory may hang");
            return Err((ACL_ERROR_RT_MEMORY_ALLOCATION, format!("{bytes} bytes are not free")));
        }
        // Aligned as promised and no better, with a gap before the next.
        let start = DEVICE_SPACE + state.memory.issued + ALIGNMENT;
        state.memory.issued += (bytes + 8192).next_multiple_of(4096);
        let contents = Contents::poisoned(padded(bytes))?;
        state.memory.blocks.insert(start, Block { device: Some(device), bytes, contents });
        // SAFETY: by the contract.
        unsafe { answer(address, start as _) }
    }

    fn aclrtMallocHost[state](address: *mut *mut c_void, bytes: usize) {
        state.current()?;
        require!((1..=MOST_PINNED_BYTES).contains(&bytes), ACL_ERROR_INVALID_PARAM, "cannot pin {bytes} bytes");
        let mut contents = Contents::poisoned(bytes + ALIGNMENT)?;
        let start = contents.start() as usize + if state.settings.mode == ACL_DEVICE { 16 } else { 0 };
        state.memory.blocks.insert(start, Block { device: None, bytes, contents });
        // SAFETY: by the contract.
        unsafe { answer(address, start as _) }
    }

    // Neither waits for queued work.
    fn aclrtFree[state](address: *mut c_void) {
        state.current().and_then(|_| state.memory.free(address, true))
    }

    fn aclrtFreeHost[state](address: *mut c_void) {
        state.current().and_then(|_| state.memory.free(address, false))
    }

    // Nor does this.
    fn aclrtMemcpy[state](
        target: *mut c_void, room: usize, source: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
    ) {
        let ends = [target as usize, source as usize];
        Transfer::new(state, ends, [room, bytes], kind, Side::Host)?.run(&mut state.memory)
    }

    fn aclrtMemcpyAsync[state](
        target: *mut c_void, room: usize, source: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
        stream: aclrtStream,
    ) {
        let ends = [target as usize, source as usize];
        let is_across = [ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST].contains(&kind);
        let kind = if is_across && state.settings.mode == ACL_DEVICE { ACL_MEMCPY_DEVICE_TO_DEVICE } else { kind };
        let transfer = Transfer::new(state, ends, [room, bytes], kind, Side::Pinned)?;
        ends.into_iter().try_for_each(check_aligned)?;
        state.enqueue(stream, Task::Transfer(transfer))
    }

    fn aclrtMemsetAsync[state](target: *mut c_void, room: usize, value: i32, bytes: usize, stream: aclrtStream) {
        require!((1..=room).contains(&bytes), ACL_ERROR_INVALID_PARAM, "cannot set {bytes} bytes of {room}");
        let (address, device) = (target as usize, state.current()?.1);
        check_aligned(address)?;
        state.memory.locate(address, bytes, Side::Device(device), false)?;
        state.enqueue(stream, Task::Fill(Fill { address, bytes, device, value }))
    }
}
