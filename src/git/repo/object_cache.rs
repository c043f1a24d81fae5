//! A size-limited cache of recently read trees, commits and small blobs, shared between threads.
//! gix caches per handle, but strands that are checked in parallel read mostly the same objects.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gix::ObjectId;
use gix::hash::oid;
use gix::hashtable::HashMap;
use gix::objs::Kind;

/// The size above which the cache is cleared. Only a long history traversal reaches it, and that
/// reads each object once.
const MAX_CACHE_BYTES: usize = 4 << 20;

/// The size limit of a cached blob. Blobs are rarely reread, except contracts and configuration.
const MAX_BLOB_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct ObjectCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    objects: HashMap<ObjectId, (Kind, Box<[u8]>)>,
    total_bytes: usize,
}

impl ObjectCache {
    fn lock_state(&self) -> MutexGuard<'_, CacheState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read_object(&self, id: &oid, buffer: &mut Vec<u8>) -> Option<Kind> {
        let state = self.lock_state();
        let (kind, data) = state.objects.get(id)?;
        data[..].clone_into(buffer);
        Some(*kind)
    }

    pub fn insert_object(&self, id: &oid, kind: Kind, data: &[u8]) {
        if kind == Kind::Blob && data.len() > MAX_BLOB_BYTES {
            return;
        }
        let mut state = self.lock_state();
        if state.total_bytes + data.len() > MAX_CACHE_BYTES {
            *state = CacheState::default();
        }
        state.total_bytes += data.len();
        state.objects.insert(id.to_owned(), (kind, data.into()));
    }
}
