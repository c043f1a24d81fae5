//! A pool of gix object database handles, each used by one call at a time. A handle has its own
//! buffers and delta cache, so it is expensive to create and cannot be shared between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gix::OdbHandle;

pub(super) struct HandlePool(Mutex<PoolState>);

struct PoolState {
    prototype: OdbHandle,
    /// A LIFO stack, so that a thread usually reuses its previous handle.
    idle_handles: Vec<OdbHandle>,
}

impl HandlePool {
    pub fn new(prototype: OdbHandle) -> Self {
        Self(Mutex::new(PoolState { prototype, idle_handles: Vec::new() }))
    }

    fn lock_state(&self) -> MutexGuard<'_, PoolState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn with_handle<T>(&self, callback: impl FnOnce(&mut OdbHandle) -> T) -> T {
        let mut handle = {
            let mut state = self.lock_state();
            state.idle_handles.pop().unwrap_or_else(|| state.prototype.clone())
        };
        let result = callback(&mut handle);
        self.lock_state().idle_handles.push(handle);
        result
    }
}
