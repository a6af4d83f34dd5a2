//! Starting and stopping, devices and contexts.

use std::process;

use ruda_ascend::acl::*;

use crate::{
    state::{CURRENT, Context, Outcome, Phase, Settings, State, answer, functions, require},
    streams::Queue,
};

const VERSION: [i32; 3] = [1, 2, 0];

/// `aclrtGetSocName`. The name keeps the model's kernels and figures apart from a board's.
///
/// # Safety
/// It has no conditions.
pub unsafe extern "C" fn aclrtGetSocName() -> *const c_char {
    c"Ascend310Model".as_ptr()
}

functions! {
    fn aclInit[state](_config: *const c_char) {
        // In the ACL of the 310's day, it never starts again after it has been finalised.
        require!(state.phase == Phase::New, ACL_ERROR_REPEAT_INITIALIZE, "ACL has been initialised before");
        state.settings = Settings::from_environment()?;
        state.phase = Phase::Running(process::id());
        Ok(())
    }

    fn aclFinalize[state]() {
        *state = State::default();
        state.phase = Phase::Finalised;
        Ok(())
    }

    fn aclrtGetVersion[_](major: *mut i32, minor: *mut i32, patch: *mut i32) {
        // SAFETY: by the contract.
        [major, minor, patch].into_iter().zip(VERSION).try_for_each(|(part, value)| unsafe { answer(part, value) })
    }

    fn aclrtGetDeviceCount[state](count: *mut u32) {
        // SAFETY: by the contract.
        unsafe { answer(count, state.settings.devices) }
    }

    fn aclrtGetRunMode[state](mode: *mut aclrtRunMode) {
        // SAFETY: by the contract.
        unsafe { answer(mode, state.settings.mode) }
    }

    fn aclrtGetDevice[state](device: *mut i32) {
        // SAFETY: by the contract.
        unsafe { answer(device, state.current()?.1) }
    }

    fn aclrtSetDevice[state](device: i32) {
        let context = state.default_context(device).map_or_else(|| state.create_context(device, true), Ok)?;
        CURRENT.set(context);
        Ok(())
    }

    // One call is enough, however many set the device.
    fn aclrtResetDevice[state](device: i32) {
        state.destroy_context(state.default_context(device).unwrap_or(0))
    }

    fn aclrtCreateContext[state](context: *mut aclrtContext, device: i32) {
        CURRENT.set(state.create_context(device, false)?);
        // SAFETY: by the contract.
        unsafe { answer(context, CURRENT.get() as _) }
    }

    fn aclrtDestroyContext[state](context: aclrtContext) {
        state.destroy_context(context as usize)
    }

    fn aclrtSetCurrentContext[state](context: aclrtContext) {
        let exists = state.contexts.contains_key(&(context as usize));
        require!(exists, ACL_ERROR_RT_CONTEXT_NULL, "{context:?} is no context");
        CURRENT.set(context as usize);
        Ok(())
    }

    fn aclrtGetCurrentContext[state](context: *mut aclrtContext) {
        // SAFETY: by the contract.
        unsafe { answer(context, state.current()?.0 as _) }
    }
}

impl State {
    fn default_context(&self, device: i32) -> Option<usize> {
        self.contexts.iter().find(|(_, context)| context.is_default && context.device == device).map(|entry| *entry.0)
    }

    fn create_context(&mut self, device: i32, is_default: bool) -> Outcome<usize> {
        let exists = (0..self.settings.devices as i32).contains(&device);
        require!(exists, ACL_ERROR_RT_INVALID_DEVICEID, "there is no device {device}");
        let handle = self.new_handle();
        self.contexts.insert(handle, Context { device, is_default, fault: None });
        self.queues.insert(handle, Queue::new(handle));
        Ok(handle)
    }

    fn destroy_context(&mut self, context: usize) -> Outcome {
        require!(
            self.contexts.remove(&context).is_some(),
            ACL_ERROR_RT_CONTEXT_RELEASE_ERROR,
            "there is no such context"
        );
        self.queues.retain(|_, queue| queue.context != context);
        self.events.retain(|_, event| event.context != context);
        Ok(())
    }
}
