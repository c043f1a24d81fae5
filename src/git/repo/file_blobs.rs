//! Blobs of an in-memory store whose content stays in a worktree file, so that the memory use of a
//! snapshot does not depend on the size of the files.
//!
//! Such a blob is read from its file, which may have changed since it was hashed. A check of
//! uncommitted files tolerates that. Writing the blob to disk verifies its id.

use std::fs::File;
use std::io::{Read, Take};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use super::Repo;
use super::objects::to_gix_id;
use crate::model::change::{Change, TreeEntry};
use crate::model::oid::Oid;

/// The size above which a worktree file is never loaded whole.
pub const MAX_LOADED_FILE_BYTES: u64 = 4 << 20;

/// The size of the pieces in which a large file is read.
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(in crate::git) struct FileBlob {
    pub path: PathBuf,
    pub size: u64,
}

/// Opens the regular file at `path`. It may have become a symlink or a FIFO since it was scanned, so
/// this neither follows a link nor blocks.
pub(in crate::git) fn open_worktree_file(path: &std::path::Path) -> std::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?.into())
}

impl FileBlob {
    /// Returns a reader of the first `size` bytes, which are the blob even if the file has grown.
    pub fn open(&self) -> Result<Take<File>> {
        let file = open_worktree_file(&self.path);
        Ok(file.with_context(|| format!("cannot read {}", self.path.display()))?.take(self.size))
    }
}

impl Repo {
    /// Returns true if the blob `id` is a worktree file that is too large to be loaded whole.
    pub fn is_large_file_blob(&self, id: Oid) -> bool {
        let blob = self.objects.find_file_blob(&to_gix_id(id));
        blob.is_some_and(|blob| blob.size > MAX_LOADED_FILE_BYTES)
    }

    /// Calls `consume` with consecutive pieces of the blob `id`. Only a worktree file has several.
    pub fn read_blob_chunks(&self, id: Oid, mut consume: impl FnMut(&[u8])) -> Result<()> {
        let Some(blob) = self.objects.find_file_blob(&to_gix_id(id)) else {
            return self.read_blob(id).map(|content| consume(&content));
        };
        let mut reader = blob.open()?;
        let mut chunk = Vec::new();
        while reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
            consume(&chunk);
            chunk.clear();
        }
        Ok(())
    }

    /// Returns the entries that `changes` add whose content is still in a worktree file.
    pub(super) fn list_added_file_blobs(&self, changes: &[Change]) -> Vec<TreeEntry> {
        let added_entries = changes.iter().filter_map(|change| match change {
            Change::Added(entry) => Some(entry),
            _ => None,
        });
        let is_in_file =
            |entry: &&TreeEntry| self.objects.find_file_blob(&to_gix_id(entry.id)).is_some();
        added_entries.filter(is_in_file).cloned().collect()
    }

    /// Returns `tree`, with a small binary blob in place of each large worktree file that it adds to
    /// `base`. Two such blobs are equal if their files are, so a merge finds the same conflicts.
    pub fn abbreviate_large_files(&self, base: Oid, tree: Oid) -> Result<Oid> {
        let mut edits = Vec::new();
        if self.objects.has_file_blobs() {
            for entry in self.list_added_file_blobs(&self.diff_trees_without_renames(base, tree)?) {
                if self.is_large_file_blob(entry.id) {
                    let id = self.write_blob(&[b"\0", entry.id.as_bytes()].concat())?;
                    edits.push((entry.path, Some((entry.mode, id))));
                }
            }
        }
        self.edit_tree(tree, edits)
    }
}
