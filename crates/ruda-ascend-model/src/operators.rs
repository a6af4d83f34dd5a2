//! The kernel selector: registering binaries, choosing one, and queueing it.

use std::{
    collections::{HashMap, VecDeque},
    ffi::{CStr, CString},
    slice,
    sync::Arc,
};

use ruda_ascend::acl::*;

use crate::{
    launch::{Kernel, Launch},
    state::{Outcome, functions, report, require, with_state},
    streams::Task,
};

/// ACL's is 10,000. A small one shows up a caller that counts on an answer staying.
const CACHED_CHOICES: usize = 4;
const FLOAT_TOLERANCE: f32 = 1e-6;

#[derive(Default)]
pub(crate) struct Operators {
    selectors: HashMap<CString, aclopCompileFunc>,
    /// By id alone, whatever the operator.
    kernels: HashMap<CString, Arc<Kernel>>,
    choices: VecDeque<(Key, Choice)>,
}

#[derive(Clone, PartialEq)]
struct Description(aclDataType, Vec<i64>, aclFormat);

struct DataBuffer(usize);

#[derive(Clone)]
enum Attribute {
    Text(CString),
    Float(f32),
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => (a - b).abs() < FLOAT_TOLERANCE,
            _ => false,
        }
    }
}

type Attributes = HashMap<CString, Attribute>;

#[derive(PartialEq)]
struct Key {
    operator: CString,
    arrays: [Vec<Description>; 2],
    attributes: Attributes,
}

#[derive(Default)]
struct Choice {
    id: CString,
    scalars: Vec<u8>,
    workspaces: usize,
}

/// # Safety
/// The pointer is null, or a C string.
unsafe fn text(pointer: *const c_char) -> Outcome<CString> {
    require!(!pointer.is_null(), ACL_ERROR_INVALID_PARAM, "a name is null");
    // SAFETY: by the contract.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_owned())
}

/// # Safety
/// The list has so many pointers, each of which is null or was made from a `T`.
unsafe fn objects<'a, T, Opaque>(list: *const *const Opaque, count: c_int) -> Outcome<Vec<&'a T>> {
    // SAFETY: by the contract.
    let objects = (0..count as isize)
        .map(|index| unsafe { list.as_ref().and_then(|_| list.offset(index).read().cast::<T>().as_ref()) });
    objects.collect::<Option<_>>().ok_or((ACL_ERROR_INVALID_PARAM, "a descriptor or a buffer is null".to_owned()))
}

impl Key {
    /// # Safety
    /// The pointers are as ACL needs them.
    unsafe fn new(
        operator: *const c_char,
        lists: [(*const *const aclTensorDesc, c_int); 2],
        attributes: *const aclopAttr,
    ) -> Outcome<Self> {
        // SAFETY: by the contract.
        unsafe {
            let [inputs, outputs] =
                lists.map(|(list, count)| Ok(objects::<Description, _>(list, count)?.into_iter().cloned().collect()));
            let attributes = attributes.cast::<Attributes>().as_ref().cloned().unwrap_or_default();
            Ok(Self { operator: text(operator)?, arrays: [inputs?, outputs?], attributes })
        }
    }
}

/// # Safety
/// The pointer is null, or a live `T` that nothing else is using.
unsafe fn object<'a, T, Opaque>(pointer: *mut Opaque) -> Outcome<&'a mut T> {
    // SAFETY: by the contract.
    unsafe { pointer.cast::<T>().as_mut() }.ok_or((ACL_ERROR_INVALID_PARAM, "an object is null".to_owned()))
}

/// # Safety
/// The pointer is null, or a boxed `T` that is not used again.
unsafe fn destroy<T, Opaque>(pointer: *const Opaque) {
    // SAFETY: by the contract.
    drop((!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer.cast::<T>().cast_mut()) }));
}

/// Declares ACL functions that do not take the state, or not for the whole call.
macro_rules! stateless {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        #[doc = concat!("`", stringify!($name), "`.\n\n# Safety\nThe pointers are as ACL needs them.")]
        #[allow(clippy::unused_unit)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $result $body
    )*};
}

stateless! {
    fn aclCreateTensorDesc(
        dtype: aclDataType, rank: c_int, shape: *const i64, format: aclFormat,
    ) -> *mut aclTensorDesc {
        // SAFETY: by the contract.
        let shape = (0..rank as isize).map(|axis| unsafe { shape.offset(axis).read() }).collect();
        Box::into_raw(Box::new(Description(dtype, shape, format))).cast()
    }

    fn aclCreateDataBuffer(address: *mut c_void, _bytes: usize) -> *mut aclDataBuffer {
        Box::into_raw(Box::new(DataBuffer(address as usize))).cast()
    }

    fn aclopCreateAttr() -> *mut aclopAttr {
        Box::into_raw(Box::<Attributes>::default()).cast()
    }

    fn aclDestroyTensorDesc(description: *const aclTensorDesc) -> () {
        // SAFETY: by the contract.
        unsafe { destroy::<Description, _>(description) }
    }

    fn aclDestroyDataBuffer(buffer: *const aclDataBuffer) -> aclError {
        // SAFETY: by the contract.
        unsafe { destroy::<DataBuffer, _>(buffer) };
        ACL_SUCCESS
    }

    fn aclopDestroyAttr(attributes: *const aclopAttr) -> () {
        // SAFETY: by the contract.
        unsafe { destroy::<Attributes, _>(attributes) }
    }

    // The selector calls back into ACL, so it runs with the state unlocked.
    fn aclopUpdateParams(
        operator: *const c_char, input_count: c_int, inputs: *const *const aclTensorDesc, output_count: c_int,
        outputs: *const *const aclTensorDesc, attributes: *const aclopAttr,
    ) -> aclError {
        report("aclopUpdateParams", || {
            // SAFETY: by the contract.
            let key = unsafe { Key::new(operator, [(inputs, input_count), (outputs, output_count)], attributes)? };
            let selector = with_state("", |state| Ok(state.operators.selectors.get(&key.operator).copied().flatten()))?;
            let selector = selector.ok_or((ACL_ERROR_BIN_SELECTOR_NOT_REGISTERED, "there is no selector".to_owned()))?;
            let mut choice = Choice::default();
            let answer = (&raw mut choice).cast();
            // SAFETY: the selector gets its caller's own arguments, and a live choice.
            let code = unsafe { selector(input_count, inputs, output_count, outputs, attributes, answer) };
            require!(code == ACL_SUCCESS, code, "the selector failed");
            with_state("", |state| {
                let Operators { kernels, choices, .. } = &mut state.operators;
                require!(kernels.contains_key(&choice.id), ACL_ERROR_KERNEL_NOT_FOUND, "no kernel is {:?}", choice.id);
                // The first answer stays, and the call succeeds all the same.
                if choices.iter().all(|cached| cached.0 != key) {
                    choices.truncate(CACHED_CHOICES - 1);
                    choices.push_front((key, choice));
                }
                Ok(())
            })
        })
    }
}

functions! {
    fn aclopSetAttrString[_](attributes: *mut aclopAttr, name: *const c_char, value: *const c_char) {
        // SAFETY: by the contract.
        unsafe { object::<Attributes, _>(attributes)?.insert(text(name)?, Attribute::Text(text(value)?)) };
        Ok(())
    }

    fn aclopSetAttrFloat[_](attributes: *mut aclopAttr, name: *const c_char, value: f32) {
        // SAFETY: by the contract.
        unsafe { object::<Attributes, _>(attributes)?.insert(text(name)?, Attribute::Float(value)) };
        Ok(())
    }

    fn aclopRegisterCompileFunc[state](operator: *const c_char, selector: aclopCompileFunc) {
        // SAFETY: by the contract.
        let (operator, selectors) = (unsafe { text(operator)? }, &mut state.operators.selectors);
        let is_new = !selectors.contains_key(&operator);
        require!(is_new, ACL_ERROR_BIN_SELECTOR_ALREADY_REGISTERED, "{operator:?} has a selector");
        selectors.insert(operator, selector);
        Ok(())
    }

    fn aclopCreateKernel[state](
        _operator: *const c_char, id: *const c_char, symbol: *const c_char, binary: *mut c_void, bytes: c_int,
        engine: aclopEngineType, _deallocator: aclDataDeallocator,
    ) {
        state.current()?;
        require!(engine == ACL_ENGINE_AICORE, ACL_ERROR_INVALID_PARAM, "the engine must be the AI core");
        require!(!binary.is_null() && bytes > 0, ACL_ERROR_INVALID_PARAM, "the binary is empty");
        // SAFETY: by the contract.
        let (id, symbol, binary) =
            unsafe { (text(id)?, text(symbol)?, slice::from_raw_parts(binary.cast(), bytes as usize)) };
        require!(!state.operators.kernels.contains_key(&id), ACL_ERROR_KERNEL_ALREADY_REGISTERED, "{id:?} is taken");
        state.operators.kernels.insert(id, Arc::new(Kernel::new(binary, &symbol)?));
        Ok(())
    }

    fn aclopSetKernelArgs[_](
        choice: *mut aclopKernelDesc, id: *const c_char, blocks: u32, scalars: *const c_void, bytes: u32,
    ) {
        require!(!scalars.is_null(), ACL_ERROR_INVALID_PARAM, "args cannot be null, even when there are none");
        require!(blocks > 0, ACL_ERROR_INVALID_PARAM, "a launch needs a block");
        // SAFETY: by the contract.
        unsafe {
            let choice = object::<Choice, _>(choice)?;
            (choice.id, choice.scalars) = (text(id)?, slice::from_raw_parts(scalars.cast(), bytes as usize).to_vec());
        }
        Ok(())
    }

    fn aclopSetKernelWorkspaceSizes[_](choice: *mut aclopKernelDesc, count: c_int, _sizes: *mut usize) {
        // SAFETY: by the contract.
        unsafe { object::<Choice, _>(choice)?.workspaces = count as usize };
        Ok(())
    }

    fn aclopExecuteV2[state](
        operator: *const c_char, input_count: c_int, inputs: *mut *mut aclTensorDesc,
        input_buffers: *mut *mut aclDataBuffer, output_count: c_int, outputs: *mut *mut aclTensorDesc,
        output_buffers: *mut *mut aclDataBuffer, attributes: *mut aclopAttr, stream: aclrtStream,
    ) {
        // SAFETY: by the contract.
        let (key, buffers) = unsafe {
            let key = Key::new(operator, [(inputs.cast(), input_count), (outputs.cast(), output_count)], attributes)?;
            let read = objects::<DataBuffer, aclDataBuffer>(input_buffers.cast(), input_count)?;
            (key, [read, objects::<_, aclDataBuffer>(output_buffers.cast(), output_count)?].concat())
        };
        if key.arrays[1].iter().all(|output| output.1.contains(&0)) {
            return Ok(());
        }
        // Whatever went wrong, ACL goes on to look for a model file, and reports that.
        let cached = state.operators.choices.iter().find(|cached| cached.0 == key);
        let (_, choice) = cached.ok_or((ACL_ERROR_OP_NOT_FOUND, "no kernel is selected for these".to_owned()))?;
        require!(choice.workspaces == 0, ACL_ERROR_OP_NOT_FOUND, "the model takes workspaces only as outputs");
        let (kernel, scalars) = (state.operators.kernels[&choice.id].clone(), choice.scalars.clone());
        let (pointers, device) = (buffers.iter().map(|buffer| buffer.0).collect(), state.current()?.1);
        state.enqueue(stream, Task::Launch(Launch { kernel, pointers, scalars, device }))
    }
}
