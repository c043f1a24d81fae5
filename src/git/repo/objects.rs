//! The object store that gix's algorithms use: the on-disk database below an optional in-memory
//! layer. In a partial clone, a missing object is fetched on its first read.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use gix::ObjectId;
use gix::hash::oid;
use gix::objs::{Data, Exists, Find, FindExt, FindHeader, Header, Kind, Write};
use gix::odb::store::RefreshMode;

use super::Repo;
use super::file_blobs::{FileBlob, MAX_LOADED_FILE_BYTES};
use super::handle_pool::HandlePool;
use super::object_cache::ObjectCache;
use crate::git::binary::{self, GitBinary};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;

pub(in crate::git) fn to_gix_id(id: Oid) -> ObjectId {
    ObjectId::from_bytes_or_panic(id.as_bytes())
}

pub(in crate::git) fn from_gix_id(id: impl AsRef<oid>) -> Oid {
    Oid::from_bytes(id.as_ref().as_bytes())
}

pub(super) fn to_gix_error(error: impl Into<anyhow::Error>) -> gix::Error {
    gix::Error::from_error(std::io::Error::other(format!("{:#}", error.into())))
}

/// The total size of in-memory objects above which further worktree files are not copied.
const MAX_MEMORY_STORE_BYTES: u64 = 8 << 20;

#[derive(Default)]
struct MemoryStore {
    objects: HashMap<ObjectId, (Kind, Vec<u8>)>,
    /// Object ids in write order, so that each object is persisted after those that it references.
    write_order: Vec<ObjectId>,
    total_bytes: u64,
    file_blobs: HashMap<ObjectId, FileBlob>,
}

#[derive(Clone)]
pub(in crate::git) struct ObjectStore {
    handle_pool: Arc<HandlePool>,
    cache: Arc<ObjectCache>,
    memory_store: Option<Arc<Mutex<MemoryStore>>>,
    binary: Arc<GitBinary>,
    pub hash_kind: gix::hash::Kind,
    pub promisor_remotes: Arc<Vec<String>>,
    writes_require_git_binary: bool,
}

impl ObjectStore {
    pub fn new(
        gix_repo: &gix::Repository,
        binary: Arc<GitBinary>,
        promisor_remotes: Vec<String>,
        writes_require_git_binary: bool,
    ) -> Self {
        Self {
            handle_pool: Arc::new(HandlePool::new(gix_repo.objects.clone())),
            cache: Arc::default(),
            memory_store: None,
            binary,
            hash_kind: gix_repo.object_hash(),
            promisor_remotes: promisor_remotes.into(),
            writes_require_git_binary,
        }
    }

    fn lock_memory_store(&self) -> Option<MutexGuard<'_, MemoryStore>> {
        Some(self.memory_store.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns true if a worktree file of `size` bytes belongs in [`Self::add_file_blob`].
    pub fn should_leave_in_file(&self, size: u64) -> bool {
        self.lock_memory_store().is_some_and(|memory_store| {
            size > MAX_LOADED_FILE_BYTES || memory_store.total_bytes + size > MAX_MEMORY_STORE_BYTES
        })
    }

    pub fn add_file_blob(&self, id: ObjectId, blob: FileBlob) {
        if !self.has_local_object(&id)
            && let Some(mut memory_store) = self.lock_memory_store()
        {
            memory_store.file_blobs.insert(id, blob);
        }
    }

    pub fn has_file_blobs(&self) -> bool {
        self.lock_memory_store().is_some_and(|memory_store| !memory_store.file_blobs.is_empty())
    }

    /// Returns the file that has the blob `id`, unless the blob has been stored since, by a commit.
    pub fn find_file_blob(&self, id: &oid) -> Option<FileBlob> {
        let blob = self.lock_memory_store()?.file_blobs.get(id)?.clone();
        (!self.has_local_object(id)).then_some(blob)
    }

    fn persist_file_blob(&self, id: ObjectId, blob: &FileBlob) -> Result<()> {
        let disk_store = Self { memory_store: None, ..self.clone() };
        let written_id = disk_store.write_stream(Kind::Blob, blob.size, &mut blob.open()?)?;
        ensure!(written_id == id, "{} changed while it was being saved", blob.path.display());
        Ok(())
    }

    /// Fetches the `ids` that are missing from a partial clone, in one request. Returns false if
    /// nothing was fetched.
    pub fn fetch_missing(&self, ids: impl IntoIterator<Item = ObjectId>) -> Result<bool> {
        if self.promisor_remotes.is_empty() {
            return Ok(false);
        }
        let missing_ids = ids.into_iter().filter(|id| !self.has_local_object(id));
        let request: String = missing_ids.map(|id| format!("{id}\n")).collect();
        if request.is_empty() {
            return Ok(false);
        }
        let mut last_stderr = String::new();
        for remote in self.promisor_remotes.iter() {
            let command = self.binary.build_command()?.args([
                "-c",
                "fetch.negotiationAlgorithm=noop",
                "fetch",
            ]);
            let command =
                command.args(["--no-tags", "--no-write-fetch-head", "--recurse-submodules=no"]);
            let command = command.args(["--filter=blob:none", "--stdin", "--", remote]);
            let output = command.stdin(request.as_str()).output()?;
            if output.status.success() {
                return Ok(true);
            }
            last_stderr = binary::decode_stderr(&output);
        }
        let message =
            format!("cannot fetch the missing objects of this partial clone: {last_stderr}");
        Err(CommandError::fatal(ErrorCode::MissingObjects, message)
            .with_hint("check the remote: git fetch")
            .into())
    }

    /// Returns true if `id` exists locally. Packs are not rescanned, because misses are common. A
    /// lookup error counts as a miss, so the object is written or fetched again.
    fn has_local_object(&self, id: &oid) -> bool {
        self.lock_memory_store().is_some_and(|memory_store| memory_store.objects.contains_key(id))
            || self.handle_pool.with_handle(|handle| {
                let previous_mode = std::mem::replace(&mut handle.refresh, RefreshMode::Never);
                let lookup_result = handle.exists(id);
                handle.refresh = previous_mode;
                lookup_result.unwrap_or(false)
            })
    }

    fn write_to_disk(&self, kind: Kind, data: &[u8], id: ObjectId) -> Result<()> {
        if self.writes_require_git_binary {
            let command = self.binary.build_command()?.args(["hash-object", "-w", "--stdin", "-t"]);
            binary::run_git(command.arg(kind.to_string()).stdin(data))?;
        } else {
            self.handle_pool
                .with_handle(|handle| handle.write_buf_with_known_id(kind, data, id))?;
        }
        Ok(())
    }
}

impl Find for ObjectStore {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        let memory_kind = self.lock_memory_store().and_then(|memory_store| {
            let (kind, data) = memory_store.objects.get(id)?;
            buffer.clone_from(data);
            Some(*kind)
        });
        if let Some(kind) = memory_kind.or_else(|| self.cache.read_object(id, buffer)) {
            return Ok(Some(Data { kind, object_hash: self.hash_kind, data: buffer }));
        }
        if let Some(blob) = self.find_file_blob(id) {
            buffer.clear();
            blob.open().map_err(to_gix_error)?.read_to_end(buffer).map_err(to_gix_error)?;
            return Ok(Some(Data { kind: Kind::Blob, object_hash: self.hash_kind, data: buffer }));
        }
        if id == ObjectId::empty_tree(self.hash_kind) {
            return Ok(Some(Data { kind: Kind::Tree, object_hash: self.hash_kind, data: &[] }));
        }
        if !self.promisor_remotes.is_empty()
            && !self.handle_pool.with_handle(|handle| handle.exists(id))?
        {
            self.fetch_missing([id.to_owned()]).map_err(to_gix_error)?;
        }
        Ok(self
            .handle_pool
            .with_handle(|handle| handle.try_find(id, buffer))?
            .inspect(|object| self.cache.insert_object(id, object.kind, object.data)))
    }
}

impl FindHeader for ObjectStore {
    fn try_header(&self, id: &oid) -> gix::Result<Option<Header>> {
        if let Some((kind, data)) =
            self.lock_memory_store().as_ref().and_then(|memory_store| memory_store.objects.get(id))
        {
            return Ok(Some(Header { kind: *kind, size: data.len() as u64 }));
        }
        if let Some(FileBlob { size, .. }) = self.find_file_blob(id) {
            return Ok(Some(Header { kind: Kind::Blob, size }));
        }
        if id == ObjectId::empty_tree(self.hash_kind) {
            return Ok(Some(Header { kind: Kind::Tree, size: 0 }));
        }
        match self.handle_pool.with_handle(|handle| handle.try_header(id))? {
            None if self.fetch_missing([id.to_owned()]).map_err(to_gix_error)? => {
                self.handle_pool.with_handle(|handle| handle.try_header(id))
            }
            header => Ok(header),
        }
    }
}

impl Exists for ObjectStore {
    fn exists(&self, id: &oid) -> gix::Result<bool> {
        Ok(self.has_local_object(id)
            || self.find_file_blob(id).is_some()
            || id == ObjectId::empty_tree(self.hash_kind)
            || self.handle_pool.with_handle(|handle| handle.exists(id))?)
    }
}

impl Write for ObjectStore {
    fn write_buf(&self, kind: Kind, data: &[u8]) -> gix::Result<ObjectId> {
        self.write_buf_with_known_id(
            kind,
            data,
            gix::objs::compute_hash(self.hash_kind, kind, data)?,
        )
    }

    fn write_buf_with_known_id(
        &self,
        kind: Kind,
        data: &[u8],
        id: ObjectId,
    ) -> gix::Result<ObjectId> {
        if self.has_local_object(&id) {
            return Ok(id);
        }
        match self.lock_memory_store() {
            Some(mut memory_store) => {
                if memory_store.objects.insert(id, (kind, data.to_vec())).is_none() {
                    memory_store.write_order.push(id);
                    memory_store.total_bytes += data.len() as u64;
                }
            }
            None => self.write_to_disk(kind, data, id).map_err(to_gix_error)?,
        }
        Ok(id)
    }

    fn write_stream(&self, kind: Kind, size: u64, reader: &mut dyn Read) -> gix::Result<ObjectId> {
        const MIN_STREAMING_BYTES: u64 = 16 << 20;
        if size >= MIN_STREAMING_BYTES
            && self.memory_store.is_none()
            && !self.writes_require_git_binary
        {
            let mut reader = reader.take(size);
            let id = self
                .handle_pool
                .with_handle(|handle| handle.write_stream(kind, size, &mut reader))?;
            return match reader.limit() {
                0 => Ok(id),
                _ => Err(to_gix_error(anyhow!(
                    "the file was truncated below {size} bytes during the read"
                ))),
            };
        }
        let mut data = Vec::new();
        reader.read_to_end(&mut data).map_err(to_gix_error)?;
        self.write_buf(kind, &data)
    }

    fn write_stream_with_known_id(
        &self,
        kind: Kind,
        size: u64,
        reader: &mut dyn Read,
        _id: ObjectId,
    ) -> gix::Result<ObjectId> {
        self.write_stream(kind, size, reader)
    }
}

impl Repo {
    /// Returns a handle that writes new objects to memory. Its clones and the handles and checkouts
    /// derived from it share that store. Updating a ref or an index persists all of its objects.
    pub fn with_memory_store(&self) -> Self {
        let mut repo = self.clone();
        repo.objects.memory_store.get_or_insert_default();
        repo
    }

    /// Writes the objects of the in-memory store to disk.
    pub fn persist_objects(&self) -> Result<()> {
        let Some(mut memory_store) = self.objects.lock_memory_store() else { return Ok(()) };
        for (id, blob) in &memory_store.file_blobs {
            self.objects.persist_file_blob(*id, blob)?;
        }
        for id in &memory_store.write_order {
            let (kind, data) = &memory_store.objects[id];
            self.objects.write_to_disk(*kind, data, *id)?;
        }
        *memory_store = MemoryStore::default();
        Ok(())
    }

    /// Returns true if `id` exists locally and its lookup succeeds. Never fetches.
    pub fn has_object(&self, id: Oid) -> bool {
        let id = to_gix_id(id);
        id.kind() == self.objects.hash_kind && self.objects.exists(&id).unwrap_or(false)
    }

    pub fn read_blob(&self, id: Oid) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        let length = self.objects.find_blob(&to_gix_id(id), &mut buffer)?.data.len();
        ensure!(length == buffer.len(), "blob {id} was read into part of its buffer");
        Ok(buffer)
    }

    pub fn read_blob_size(&self, id: Oid) -> Result<u64> {
        let header = self.objects.try_header(&to_gix_id(id))?;
        Ok(header.with_context(|| format!("object {id} is missing"))?.size)
    }

    pub fn write_blob(&self, content: &[u8]) -> Result<Oid> {
        Ok(from_gix_id(self.objects.write_buf(Kind::Blob, content)?))
    }
}
