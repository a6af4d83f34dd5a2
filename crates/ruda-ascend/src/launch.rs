//! Launching a TE binary through ACL's kernel selector, the one public route that the 310 has for a bare `.o`.

use std::{cell::Cell, collections::BTreeMap, ffi::CString, ptr};

use parking_lot::{Mutex, ReentrantMutex};
use ruda_core::{Result, ensure, error};
use ruda_cpu::PerProcess;

use crate::{Binary, Npu, Stream, acl::*, runtime::acl};

/// One operator type stands for every kernel.
const OPERATOR: *const c_char = c"RudaKernel".as_ptr();

/// Runs `body` while no other thread queues work. ACL forbids two threads on one stream, and another thread's launch
/// could evict a kernel between its selection and its execution.
pub fn exclusively<R>(body: impl FnOnce() -> R) -> R {
    static QUEUEING: PerProcess<ReentrantMutex<()>> = PerProcess::new();
    let _alone = QUEUEING.get().lock();
    body()
}

/// The memory behind one of a kernel's pointers.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// It is aligned.
    pub address: usize,
    /// [`padded`](crate::padded) bytes lie there.
    pub bytes: usize,
}

/// A binary that ACL knows. ACL keeps a pointer to the code and cannot unload it, so it lives for good.
pub struct Kernel {
    id: CString,
    binary: Binary,
}

/// What the selector answers. ACL gives it no pointer of ours, and no way to read the attributes.
#[derive(Clone, Copy)]
struct Choice {
    api: *const Api,
    kernel: &'static Kernel,
    scalars: *const [u8],
}

thread_local! {
    static CHOICE: Cell<Option<Choice>> = const { Cell::new(None) };
}

unsafe extern "C" fn select(
    _: c_int,
    _: *const *const aclTensorDesc,
    _: c_int,
    _: *const *const aclTensorDesc,
    _: *const aclopAttr,
    answer: *mut aclopKernelDesc,
) -> aclError {
    let Some(Choice { api, kernel, scalars }) = CHOICE.take() else { return ACL_ERROR_INTERNAL_ERROR };
    let (id, blocks) = (kernel.id.as_ptr(), kernel.binary.metadata.block_dim);
    // SAFETY: `launch` set the choice on this thread, and is still running. Even an empty slice is not null.
    unsafe { ((*api).aclopSetKernelArgs)(answer, id, blocks, scalars.cast(), scalars.len() as u32) }
}

impl Kernel {
    /// Gives ACL the binary, unless it has this one.
    pub fn register(npu: &Npu, binary: Binary) -> Result<&'static Self> {
        static REGISTERED: Mutex<Option<BTreeMap<String, &Kernel>>> = Mutex::new(None);
        let (_bound, mut registered) = (npu.bind()?, REGISTERED.lock());
        if registered.is_none() {
            // SAFETY: the name is static, and the selector does not unwind.
            unsafe { acl!(&npu.api, aclopRegisterCompileFunc(OPERATOR, Some(select)))? };
        }
        let (kernels, id) = (registered.get_or_insert_default(), format!("ruda_{}", binary.fingerprint()));
        if let Some(&kernel) = kernels.get(&id) {
            return Ok(kernel);
        }
        let symbol = CString::new(&*binary.metadata.kernel_name).map_err(|_| error!(Value, "kernelName has a NUL"))?;
        let bytes = binary.code.len().try_into().map_err(|_| error!(Value, "the binary is too large"))?;
        let kernel = Box::new(Self { id: CString::new(&*id).expect("digits have no NUL"), binary });
        let code = kernel.binary.code.as_ptr().cast_mut().cast();
        // SAFETY: the names are C strings, and the code, which ACL only reads, is leaked below.
        unsafe {
            let id = kernel.id.as_ptr();
            acl!(&npu.api, aclopCreateKernel(OPERATOR, id, symbol.as_ptr(), code, bytes, ACL_ENGINE_AICORE, None))?;
        }
        Ok(kernels.entry(id).or_insert(Box::leak(kernel)))
    }

    /// The sizes of the workspaces, which follow the outputs.
    pub fn workspaces(&self) -> &[usize] {
        &self.binary.metadata.workspace.size
    }

    /// Refuses a number of inputs and outputs that the metadata contradicts. It may or may not count the workspaces.
    pub fn check_pointers(&self, given: usize) -> Result<()> {
        let (metadata, workspaces) = (&self.binary.metadata, self.workspaces().len());
        let listed = metadata.parameters.len();
        let fits = [0, given, given + workspaces].contains(&listed);
        ensure!(fits, Type, "{} takes {} arrays, not {given}", metadata.kernel_name, listed.saturating_sub(workspaces));
        Ok(())
    }

    /// Queues the kernel. `written` are the outputs and then the workspaces, and `scalars` follow the pointers.
    ///
    /// # Safety
    /// The regions are what the kernel was compiled for, which ACL does not check, and are valid until it finishes.
    pub unsafe fn launch(
        &'static self,
        stream: &Stream,
        read: &[Region],
        written: &[Region],
        scalars: &[u8],
    ) -> Result<()> {
        let metadata = &self.binary.metadata;
        // Kernels that add to their output atomically need it cleared.
        for (region, _) in
            written.iter().zip(metadata.parameters.iter().skip(read.len())).filter(|(_, flag)| flag.is_set())
        {
            // SAFETY: by the contract.
            unsafe { stream.zero(region.address, region.bytes)? };
        }
        // ACL keeps its first answer for equal descriptors and attributes, so all of the answer goes in an attribute.
        let digits: String = scalars.iter().map(|byte| format!("{byte:02x}")).collect();
        let key = format!("{}/{}/{digits}\0", self.id.to_string_lossy(), metadata.block_dim);
        stream.queue(|api, stream| {
            let mut call = Call::new(api, read.iter().chain(written))?;
            let (inputs, outputs) = (read.len() as c_int, written.len() as c_int);
            let (descriptions, buffers) = (call.descriptions.as_mut_ptr(), call.buffers.as_mut_ptr());
            CHOICE.set(Some(Choice { api, kernel: self, scalars }));
            // SAFETY: by the contract; both lists hold the inputs and then the outputs, and the key ends in NUL.
            unsafe {
                let (results, targets) = (descriptions.add(read.len()), buffers.add(read.len()));
                acl!(api, aclopSetAttrString(call.attributes, c"launch".as_ptr(), key.as_ptr().cast()))?;
                acl!(
                    api,
                    aclopUpdateParams(OPERATOR, inputs, descriptions.cast(), outputs, results.cast(), call.attributes)
                )?;
                acl!(
                    api,
                    aclopExecuteV2(
                        OPERATOR,
                        inputs,
                        descriptions,
                        buffers,
                        outputs,
                        results,
                        targets,
                        call.attributes,
                        stream
                    )
                )
            }
        })
    }
}

/// ACL's objects for one launch. They may go as soon as it is queued.
struct Call<'a> {
    api: &'a Api,
    attributes: *mut aclopAttr,
    descriptions: Vec<*mut aclTensorDesc>,
    buffers: Vec<*mut aclDataBuffer>,
}

impl<'a> Call<'a> {
    fn new<'r>(api: &'a Api, regions: impl Iterator<Item = &'r Region>) -> Result<Self> {
        // SAFETY: these only allocate, and the shape is read before the call returns.
        let call = unsafe {
            let (descriptions, buffers) = regions
                .map(|&Region { address, bytes }| {
                    let description = (api.aclCreateTensorDesc)(ACL_UINT8, 1, &(bytes as i64), ACL_FORMAT_ND);
                    (description, (api.aclCreateDataBuffer)(address as _, bytes))
                })
                .unzip();
            Self { api, attributes: (api.aclopCreateAttr)(), descriptions, buffers }
        };
        let is_whole = !(call.descriptions.contains(&ptr::null_mut()) || call.buffers.contains(&ptr::null_mut()));
        ensure!(is_whole && !call.attributes.is_null(), Memory, "ACL cannot describe a kernel's arguments");
        Ok(call)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        CHOICE.set(None);
        // SAFETY: each object was made by `new`, and is destroyed once. ACL ignores or refuses a null one.
        unsafe {
            self.descriptions.iter().for_each(|&description| (self.api.aclDestroyTensorDesc)(description));
            self.buffers.iter().for_each(|&buffer| _ = (self.api.aclDestroyDataBuffer)(buffer));
            (self.api.aclopDestroyAttr)(self.attributes);
        }
    }
}
