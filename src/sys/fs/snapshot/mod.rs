//! Snapshots of the files that an install created in one checkout, for use in other checkouts.
//!
//! A snapshot is a directory under the worktree root. It has a manifest, the files under their
//! manifest indices, and possibly a *spare*: a complete tree that only has to be renamed into a
//! checkout. A checkout may hard-link the files and then modify them, so every use verifies them.

mod capture;
mod manifest;
mod relocation;
mod restore;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

pub use self::manifest::Manifest;
pub use self::relocation::find_path_marker;
pub use self::restore::{ModifiedFile, TransferMode};
use super::lock::Lock;
use super::trash;
use crate::model::worktree_root::SNAPSHOTS_DIRECTORY_NAME;
use crate::sys::process::background::{BackgroundProcess, detach_from_terminal};

const LOCK_FILE_NAME: &str = "lock";
const UNSHAREABLE_FILE_NAME: &str = "unshareable";
const PREPARE_SPARE_FLAG: &str = "--prepare-spare";

const MAX_SNAPSHOT_COUNT: usize = 3;
/// The number of entries that can be linked in about the time needed to spawn a process.
const MAX_INLINE_ENTRY_COUNT: usize = 200;

/// Exclusive access to the snapshot for one key, which may not have been captured yet.
pub struct Snapshot {
    directory: PathBuf,
    _lock: Lock,
}

impl Snapshot {
    /// Locks the snapshot `key` under `worktree_root`. Returns `None` if it is already locked.
    pub fn try_lock(worktree_root: &Path, key: &str) -> Result<Option<Self>> {
        Self::try_lock_directory(&worktree_root.join(SNAPSHOTS_DIRECTORY_NAME).join(key))
    }

    pub fn try_lock_directory(directory: &Path) -> Result<Option<Self>> {
        let lock = Lock::try_acquire(&directory.join(LOCK_FILE_NAME))?;
        Ok(lock.map(|lock| Self { directory: directory.to_owned(), _lock: lock }))
    }

    pub fn load_manifest(&self) -> Option<Manifest> {
        Manifest::load(&manifest::get_manifest_path(&self.directory))
    }

    pub fn is_unshareable(&self) -> bool {
        self.directory.join(UNSHAREABLE_FILE_NAME).exists()
    }

    /// Records that the install for this key cannot be shared, so that it is not captured again.
    pub fn mark_unshareable(&self, reason: &str) -> io::Result<()> {
        self.clear()?;
        fs::write(self.directory.join(UNSHAREABLE_FILE_NAME), reason)
    }

    /// Deletes all content except the lock.
    pub fn clear(&self) -> io::Result<()> {
        super::file::remove(&manifest::get_manifest_path(&self.directory))?;
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if !path.ends_with(LOCK_FILE_NAME) {
                trash::discard(self.get_worktree_root(), &path)?;
            }
        }
        Ok(())
    }

    /// Deletes the least recently used snapshots beyond [`MAX_SNAPSHOT_COUNT`], unless locked.
    pub fn evict_other_snapshots(&self) -> Result<()> {
        let mut directories = list_snapshots(self.get_worktree_root());
        directories.retain(|directory| *directory != self.directory);
        // Each use creates or renames an entry of the directory, which updates its mtime.
        directories
            .sort_by_cached_key(|path| path.metadata().and_then(|data| data.modified()).ok());
        for directory in directories.iter().rev().skip(MAX_SNAPSHOT_COUNT - 1) {
            if let Some(_snapshot) = Self::try_lock_directory(directory)? {
                trash::discard(self.get_worktree_root(), directory)?;
            }
        }
        Ok(())
    }

    /// Unlocks the snapshot, and starts a background process that prepares a spare if that saves
    /// time and takes no disk space for content.
    pub fn release_with_spare(self, manifest: &Manifest, mode: TransferMode) {
        let Self { directory, _lock: lock } = self;
        drop(lock);
        if manifest.entries.len() > MAX_INLINE_ENTRY_COUNT && manifest.can_use_spare(mode) {
            let _ = BackgroundProcess::start(&[PREPARE_SPARE_FLAG], &directory);
        }
    }

    fn get_worktree_root(&self) -> &Path {
        self.directory.ancestors().nth(2).unwrap_or(&self.directory)
    }
}

/// Returns the directories of the snapshots under `worktree_root`.
pub fn list_snapshots(worktree_root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(worktree_root.join(SNAPSHOTS_DIRECTORY_NAME));
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_dir()).collect()
}

/// Verifies the snapshots under `worktree_root`. Deleting a hard link changes a file's ctime, and
/// the next use would otherwise have to read the file. Takes no lock, so it delays no command.
pub(super) fn verify_snapshots(worktree_root: &Path) {
    for directory in list_snapshots(worktree_root) {
        if let Some(manifest) = Manifest::load(&manifest::get_manifest_path(&directory)) {
            let _ = restore::verify_files(&directory, &manifest);
        }
    }
}

/// Prepares a spare of the snapshot in the current directory if this process was started with
/// `--prepare-spare`.
pub fn run_helper_if_requested() -> Option<ExitCode> {
    let prepare_spare = || {
        detach_from_terminal()?;
        let snapshot = Snapshot::try_lock_directory(&std::env::current_dir()?)?;
        snapshot.map_or(Ok(()), |snapshot| snapshot.prepare_spare())
    };
    (std::env::args_os().nth(1)? == PREPARE_SPARE_FLAG)
        .then(|| prepare_spare().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
