//! Deferred deletion. A large directory is renamed into the trash directory, and a background
//! process deletes it. If that process is killed, the next one deletes the remaining entries.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::file;
use super::lock::Lock;
use crate::model::worktree_root::TRASH_DIRECTORY_NAME;
use crate::sys::platform;
use crate::sys::process::background::{BackgroundProcess, detach_from_terminal};

const EMPTY_TRASH_FLAG: &str = "--empty-trash";

/// The number of files that can be deleted in about the time needed to spawn a process.
const MAX_INLINE_DELETE_COUNT: usize = 200;

pub fn get_trash_directory(root: &Path) -> PathBuf {
    root.join(TRASH_DIRECTORY_NAME)
}

fn get_lock_path(root: &Path) -> PathBuf {
    root.join(".team-trash.lock")
}

/// Deletes `path`, in the background if it is large. `path` no longer exists on return. `root` must
/// be on the same file system.
pub fn discard(root: &Path, path: &Path) -> io::Result<()> {
    if is_small(path) {
        return file::remove(path);
    }
    move_to_trash(root, path)?;
    let is_being_emptied = Lock::is_held(&get_lock_path(root)).unwrap_or(false);
    if is_being_emptied || BackgroundProcess::start(&[EMPTY_TRASH_FLAG], root).is_ok() {
        Ok(())
    } else {
        empty_trash(root)
    }
}

/// Renames `path` into the trash under `root`, for [`empty_trash`] to delete.
pub fn move_to_trash(root: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(get_trash_directory(root))?;
    fs::rename(path, get_trash_directory(root).join(uuid::Uuid::new_v4().to_string()))
        .or_else(|_| file::remove(path))
}

fn is_small(path: &Path) -> bool {
    let is_directory = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let mut pending_directories = Vec::from_iter(is_directory.then(|| path.to_owned()));
    let mut entry_count = 0;
    while let Some(directory) = pending_directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            entry_count += 1;
            if entry_count > MAX_INLINE_DELETE_COUNT {
                return false;
            }
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                pending_directories.push(entry.path());
            }
        }
    }
    true
}

/// Deletes every entry of the trash under `root`.
pub fn empty_trash(root: &Path) -> io::Result<()> {
    let read_first_entry = || fs::read_dir(get_trash_directory(root)).ok()?.next();
    // Check again after unlocking: a process that added an entry while the lock was held did not
    // start a background process.
    while read_first_entry().is_some() {
        let _lock = Lock::acquire(&get_lock_path(root)).map_err(io::Error::other)?;
        while let Some(entry) = read_first_entry() {
            file::remove(&entry?.path())?;
        }
    }
    Ok(())
}

/// Empties the trash of the current directory if this process was started with `--empty-trash`.
pub fn run_helper_if_requested() -> Option<ExitCode> {
    (std::env::args_os().nth(1)? == EMPTY_TRASH_FLAG).then(|| {
        let _ = detach_from_terminal();
        let _ = rustix::process::nice(19);
        let result = empty_trash(Path::new("."));
        super::snapshot::verify_snapshots(Path::new("."));
        result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    })
}

/// Whether [`is_in_use_as_cwd`] can inspect other processes on this platform.
pub const CAN_LIST_PROCESSES: bool = platform::CAN_LIST_PROCESSES;

/// Returns true if the working directory of any visible process is inside `directory`.
pub fn is_in_use_as_cwd(directory: &Path) -> bool {
    let Ok(directory) = directory.canonicalize() else { return false };
    let mut working_directories =
        platform::list_working_directories().chain(std::env::current_dir());
    working_directories.any(|path| path.starts_with(&directory))
}
