//! State that a forked child must not inherit.

use std::{
    marker::PhantomData,
    ptr,
    sync::{
        Once,
        atomic::{AtomicPtr, AtomicUsize, Ordering},
    },
};

/// A number that changes in a forked child. Cheaper than asking for the process id.
#[inline]
pub fn fork_generation() -> usize {
    static GENERATION: AtomicUsize = AtomicUsize::new(0);
    static WATCH: Once = Once::new();

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only touches an atomic, which is allowed between fork and exec.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    GENERATION.load(Ordering::Relaxed)
}

/// A global that a forked child builds afresh, since the parent's threads, which may have held its
/// locks, do not exist there. Values are never dropped.
pub struct PerProcess<T>(AtomicPtr<(usize, T)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    /// For a `static`.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// This process's value.
    #[inline]
    pub fn get(&'static self) -> &'static T {
        let generation = fork_generation();
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from a box that is never freed.
            match unsafe { seen.as_ref() } {
                Some((made_in, value)) if *made_in == generation => return value,
                _ => {
                    let fresh = Box::into_raw(Box::new((generation, T::default())));
                    // The loser of a race leaks one empty value.
                    _ = self.0.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
                }
            }
        }
    }
}
