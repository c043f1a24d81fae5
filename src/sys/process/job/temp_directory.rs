//! Temp directories with mode 0700. Each is recorded before it is created, so that the next command
//! removes it if its owner is killed.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use crate::sys::fs::file::remove;
use crate::sys::fs::lock::Lock;

pub const TEMP_DIRECTORY_PREFIX: &str = "gt-job-";
pub(super) const RECORD_EXTENSION: &str = "folder";
/// The length above which `/tmp` replaces `TMPDIR`. Tools create sockets under `TMPDIR`, and a
/// socket path is limited to about 100 bytes.
const MAX_TEMP_ROOT_BYTES: usize = 32;

/// A private temp directory, removed on drop.
pub struct TempDirectory {
    path: PathBuf,
    record: Option<(PathBuf, Lock)>,
}

impl TempDirectory {
    pub fn new() -> Result<Self> {
        let path = generate_path();
        let mut record = None;
        if let Some((record_directory, name)) =
            super::record::get_record_directory().zip(path.file_name())
        {
            let record_path = record_directory.join(name).with_extension(RECORD_EXTENSION);
            let lock = Lock::acquire(&record_path)?;
            // Write to the locked file, so that the record of a directory in use is always locked.
            (&lock.0).write_all(path.as_os_str().as_bytes())?;
            record = Some((record_path, lock));
        }
        create(&path)?;
        Ok(Self { path, record })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        let _ = remove(&self.path);
        if let Some((record_path, _)) = &self.record {
            let _ = remove(record_path);
        }
    }
}

/// Removes the directory recorded in `record_path` if its owner has exited.
pub(super) fn remove_if_orphaned(record_path: &Path) -> Result<()> {
    if let Some(lock) = Lock::try_acquire(record_path)? {
        let content = fs::read(record_path).unwrap_or_default();
        let path = PathBuf::from(OsStr::from_bytes(&content));
        // A record truncated by a full disk could contain the path of an ancestor directory.
        let path = Some(path).filter(|path| path.file_name() == record_path.file_stem());
        drop(TempDirectory {
            path: path.unwrap_or_default(),
            record: Some((record_path.into(), lock)),
        });
    }
    Ok(())
}

pub(super) fn generate_path() -> PathBuf {
    let default_root = std::env::temp_dir();
    let is_too_long = default_root.as_os_str().len() > MAX_TEMP_ROOT_BYTES;
    let root = if is_too_long && access("/tmp", Access::WRITE_OK).is_ok() {
        "/tmp".into()
    } else {
        default_root
    };
    let name =
        format!("{TEMP_DIRECTORY_PREFIX}{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
    std::path::absolute(&root).unwrap_or(root).join(name)
}

pub(super) fn create(path: &Path) -> Result<()> {
    let result = DirBuilder::new().mode(0o700).create(path);
    result.with_context(|| format!("cannot create temp directory {}", path.display()))
}
