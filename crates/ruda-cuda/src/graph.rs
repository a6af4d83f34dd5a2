//! Work that is recorded once, and then queued whole by one call.
//!
//! The nodes are added by hand. The driver's own capture would fail any thread that waited for the GPU meanwhile.

use std::{cell::RefCell, ptr};

use cudarc::driver::sys::{self, CUgraph, CUgraphNode};
use ruda_core::Result;

use crate::{Argument, Gpu, Launch, Stream, driver::cu, driver_version, memory::Lease};

/// The first driver whose graphs let a kernel start early.
const OVERLAPS_FROM: u32 = 12_030;

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// A chain of nodes.
pub(crate) struct Recorder {
    gpu: &'static Gpu,
    graph: CUgraph,
    /// The latest node, and whether it is a kernel.
    last: Option<(CUgraphNode, bool)>,
    uploads: Vec<Lease>,
}

/// Gives work to this thread's recorder, if it has one. What `add` itself queues is not recorded.
#[inline]
pub(crate) fn recorded(add: impl FnOnce(&mut Recorder) -> Result<()>) -> Option<Result<()>> {
    let mut recorder = RECORDER.try_with(RefCell::take).ok()??;
    let outcome = recorder.gpu.bind().and_then(|_bound| add(&mut recorder));
    RECORDER.set(Some(recorder));
    Some(outcome)
}

/// A CUDA graph.
pub struct Graph {
    gpu: &'static Gpu,
    handle: usize,
    uploads: Vec<Lease>,
}

impl Graph {
    /// Records what `work` queues from this thread, all on one stream, and runs none of it. It cannot read results
    /// back.
    pub fn record(gpu: &'static Gpu, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (_bound, mut graph, mut handle) = (gpu.bind()?, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context is current, and the pointers are valid. An instance needs its graph no more.
        unsafe {
            cu!(cuGraphCreate(&mut graph, 0))?;
            RECORDER.set(Some(Recorder { gpu, graph, last: None, uploads: Vec::new() }));
            let (outcome, uploads) = (work(), RECORDER.take().map_or(Vec::new(), |recorder| recorder.uploads));
            let outcome = outcome.and_then(|()| cu!(cuGraphInstantiateWithFlags(&mut handle, graph, 0)));
            sys::cuGraphDestroy(graph);
            outcome.map(|()| Self { gpu, handle: handle as usize, uploads })
        }
    }

    /// Queues the work.
    ///
    /// # Safety
    /// The memory that it touched when it was recorded stays valid until it finishes.
    pub unsafe fn launch(&self, stream: Stream) -> Result<()> {
        self.gpu.raise_fault()?;
        let _bound = self.gpu.bind()?;
        // SAFETY: by the contract.
        unsafe { cu!(cuGraphLaunch(self.handle as _, stream.handle() as _)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind() {
            // SAFETY: the graph is ours. A launch in flight may outlive it, but not its uploads.
            unsafe {
                if !self.uploads.is_empty() {
                    sys::cuCtxSynchronize();
                }
                sys::cuGraphExecDestroy(self.handle as _);
            }
        }
    }
}

/// Each method has the contract of the call that it records.
impl Recorder {
    pub(crate) unsafe fn launch(&mut self, function: usize, launch: Launch, arguments: &[Argument]) -> Result<()> {
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: function as _,
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.shared_memory as u32,
            kernelParams: arguments.as_ptr().cast_mut().cast(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let mut node = ptr::null_mut();
        // SAFETY: by the contract; the driver copies the arguments.
        unsafe { cu!(cuGraphAddKernelNode_v2(&mut node, self.graph, ptr::null(), 0, &parameters))? };
        self.append(node, true, launch.overlaps_previous)
    }

    pub(crate) unsafe fn zero(&mut self, target: usize, bytes: usize) -> Result<()> {
        let parameters = sys::CUDA_MEMSET_NODE_PARAMS {
            dst: target as _,
            pitch: 0,
            value: 0,
            elementSize: 1,
            width: bytes,
            height: 1,
        };
        let mut node = ptr::null_mut();
        // SAFETY: by the contract.
        unsafe { cu!(cuGraphAddMemsetNode(&mut node, self.graph, ptr::null(), 0, &parameters, self.gpu.context()?))? };
        self.append(node, false, false)
    }

    pub(crate) unsafe fn copy(&mut self, target: usize, source: usize, bytes: usize) -> Result<()> {
        let (mut parameters, mut node) = (std::mem::MaybeUninit::<sys::CUDA_MEMCPY3D>::zeroed(), ptr::null_mut());
        let (fields, on_device) = (parameters.as_mut_ptr(), sys::CUmemorytype::CU_MEMORYTYPE_DEVICE);
        // SAFETY: by the contract; zero is a value of every field that is not set.
        unsafe {
            ((*fields).srcMemoryType, (*fields).srcDevice) = (on_device, source as _);
            ((*fields).dstMemoryType, (*fields).dstDevice) = (on_device, target as _);
            ((*fields).WidthInBytes, (*fields).Height, (*fields).Depth) = (bytes, 1, 1);
            cu!(cuGraphAddMemcpyNode(&mut node, self.graph, ptr::null(), 0, fields, self.gpu.context()?))?;
        }
        self.append(node, false, false)
    }

    /// The host's memory is read now, into a copy that the graph keeps.
    pub(crate) unsafe fn upload(&mut self, stream: Stream, target: usize, source: usize, bytes: usize) -> Result<()> {
        self.uploads.push(self.gpu.allocate(bytes, stream)?);
        let kept = self.uploads[self.uploads.len() - 1].block.address;
        // SAFETY: by the contract; the lease is as long, and is kept.
        unsafe { stream.upload(kept, source, bytes).and_then(|()| self.copy(target, kept, bytes)) }
    }

    fn append(&mut self, node: CUgraphNode, is_kernel: bool, may_overlap: bool) -> Result<()> {
        let Some((before, follows_kernel)) = self.last.replace((node, is_kernel)) else { return Ok(()) };
        let early = sys::CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };
        // SAFETY: both nodes are of this graph.
        unsafe {
            match may_overlap && follows_kernel && driver_version()? >= OVERLAPS_FROM {
                true => cu!(cuGraphAddDependencies_v2(self.graph, &before, &node, &early, 1)),
                false => cu!(cuGraphAddDependencies(self.graph, &before, &node, 1)),
            }
        }
    }
}
