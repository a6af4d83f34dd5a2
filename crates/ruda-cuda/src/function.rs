//! Loading and launching kernels.

use std::{collections::HashMap, ffi::CStr, hash::Hash, marker::PhantomData, mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};
use parking_lot::RwLock;
use ruda_core::Result;
use rustc_hash::FxBuildHasher;

use crate::{Arch, Binary, Gpu, Source, Stream, driver::cu, graph};

/// The compile-time parameters of a kernel.
pub trait Template: Clone + Eq + Hash {
    /// The source that they instantiate.
    fn source(&self) -> Source;
}

/// The instances of one template that this process has loaded. They stay loaded.
pub struct KernelTable<T>(RwLock<HashMap<(u16, T), Function, FxBuildHasher>>);

impl<T: Template> KernelTable<T> {
    /// An empty table, for a `static`.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(RwLock::new(HashMap::with_hasher(FxBuildHasher)))
    }

    /// The instance for `gpu`, built on first use.
    pub fn get(&self, gpu: &'static Gpu, template: T) -> Result<Function> {
        let key = (gpu.index, template);
        if let Some(&function) = self.0.read().get(&key) {
            return Ok(function);
        }
        // Compiling takes long, so it holds no lock; the loser of a race unloads its copy.
        let module = Module::load(gpu, &key.1.source().build(gpu.arch)?)?;
        Ok(*self.0.write().entry(key).or_insert_with(|| mem::ManuallyDrop::new(module).function))
    }
}

/// A [`Binary`] loaded on one GPU.
pub struct Module {
    gpu: &'static Gpu,
    handle: usize,
    function: Function,
}

impl Module {
    /// Loads the binary, and allows its kernel all the shared memory that the GPU has.
    pub fn load(gpu: &'static Gpu, binary: &Binary) -> Result<Self> {
        let _bound = gpu.bind()?;
        let (mut handle, mut function, mut fixed) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the image is a whole CUBIN, the context is current, and the pointers are valid.
        unsafe {
            cu!(cuModuleLoadData(&mut handle, binary.cubin.as_ptr().cast()))?;
            let mut module = Self { gpu, handle: handle as usize, function: Function(0) };
            cu!(cuModuleGetFunction(&mut function, handle, binary.symbol.as_ptr()))?;
            cu!(cuFuncGetAttribute(&mut fixed, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let dynamic = gpu.limits.shared_memory as i32 - fixed;
            cu!(cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic))?;
            module.function = Function(function as usize);
            Ok(module)
        }
    }

    /// Its kernel, which is valid while the module lives.
    pub fn function(&self) -> Function {
        self.function
    }

    /// The bytes of a `__device__` variable.
    pub fn read_global(&self, name: &CStr) -> Result<Vec<u8>> {
        let _bound = self.gpu.bind()?;
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is live, and the buffer has the size that the driver reported.
        unsafe {
            cu!(cuModuleGetGlobal_v2(&mut address, &mut size, self.handle as _, name.as_ptr()))?;
            let mut bytes = vec![0u8; size];
            cu!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, size))?;
            Ok(bytes)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind() {
            // SAFETY: the module is ours, and its launches have finished once the context is idle.
            unsafe {
                sys::cuCtxSynchronize();
                sys::cuModuleUnload(self.handle as _);
            }
        }
    }
}

/// How a kernel is launched.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_memory: usize,
    /// The kernel calls `await_previous_kernel` before it touches memory, so it may start early.
    pub overlaps_previous: bool,
}

impl Launch {
    /// A one-dimensional launch of one of our kernels, which all call `await_previous_kernel`.
    pub fn linear(blocks: usize, threads: usize, shared_memory: usize) -> Self {
        let (grid, block) = ([blocks.try_into().unwrap_or(u32::MAX), 1, 1], [threads as u32, 1, 1]);
        Self { grid, block, shared_memory, overlaps_previous: true }
    }
}

/// A borrowed kernel argument.
#[repr(transparent)]
pub struct Argument<'a>(*const (), PhantomData<&'a ()>);

impl<'a> Argument<'a> {
    /// Passes the bytes of `value`.
    pub fn of<T: ?Sized>(value: &'a T) -> Self {
        Self(ptr::from_ref(value).cast(), PhantomData)
    }
}

/// A loaded kernel.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Function {
    /// Queues the kernel.
    ///
    /// # Safety
    /// Its module is live and on the stream's GPU, the arguments match its parameters, and the memory
    /// that it touches stays valid until it finishes.
    pub unsafe fn launch(self, stream: Stream, launch: Launch, arguments: &[Argument]) -> Result<()> {
        let gpu = stream.gpu();
        gpu.raise_fault()?;
        let launch =
            Launch { overlaps_previous: launch.overlaps_previous && gpu.limits.arch >= Arch::HOPPER, ..launch };
        // SAFETY: by the contract.
        if let Some(outcome) = graph::recorded(|recorder| unsafe { recorder.launch(self.0, launch, arguments) }) {
            return outcome;
        }
        let _bound = gpu.bind()?;
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.shared_memory as u32,
            hStream: stream.handle() as _,
            attrs: &mut overlap,
            numAttrs: launch.overlaps_previous.into(),
        };
        // SAFETY: by the contract; the driver only reads the arguments, and before it returns.
        unsafe { cu!(cuLaunchKernelEx(&config, self.0 as _, arguments.as_ptr().cast_mut().cast(), ptr::null_mut())) }
    }
}
