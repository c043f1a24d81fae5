//! Stores the files whose content a filter does not reproduce. They may hold a secret, so they are in
//! the user's state directory: every job can read the git directory. A random id in the git directory
//! names the repository's subdirectory, so that it is found after the repository has moved.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::git::repo::Repo;
use crate::git::repo::objects::from_gix_id;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::env;
use crate::sys::fs::lock::Lock;

const ID_PATH: &str = "team/unfiltered-id";

fn get_file_path(directory: &Path, id: Oid, path: &RepoPath) -> PathBuf {
    directory.join(id.to_string()).join(path.as_path().file_name().unwrap_or_default())
}

impl Repo {
    /// Returns the directory of this repository's unfiltered files, if any was ever saved.
    pub fn find_unfiltered_directory(&self) -> Option<PathBuf> {
        let id: Uuid =
            fs::read_to_string(self.common_dir().join(ID_PATH)).ok()?.trim().parse().ok()?;
        Some(env::get_unfiltered_root()?.join(id.to_string()))
    }

    fn prepare_unfiltered_directory(&self) -> Result<PathBuf> {
        let id_path = self.common_dir().join(ID_PATH);
        let _lock = Lock::acquire(&id_path)?;
        if self.find_unfiltered_directory().is_none() {
            fs::write(&id_path, Uuid::new_v4().to_string())
                .with_context(|| format!("cannot write {}", id_path.display()))?;
        }
        self.find_unfiltered_directory().context("neither HOME nor XDG_STATE_HOME is set")
    }

    /// Saves the `content` of `path` in a file that only the user can read, and returns its hash.
    pub(super) fn write_unfiltered_file(&self, path: &RepoPath, content: &[u8]) -> Result<Oid> {
        let id = gix::objs::compute_hash(self.objects.hash_kind, gix::objs::Kind::Blob, content)?;
        let id = from_gix_id(id);
        let saved_path = get_file_path(&self.prepare_unfiltered_directory()?, id, path);
        let write_file = || {
            let directory = saved_path.with_file_name("");
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(content)?;
            anyhow::Ok(file.persist(&saved_path)?)
        };
        write_file().with_context(|| format!("cannot write {}", saved_path.display()))?;
        Ok(id)
    }

    /// Returns the saved content of `path` that has the hash `id`, unless it was deleted.
    pub(super) fn read_unfiltered_file(&self, id: Oid, path: &RepoPath) -> Result<Option<Vec<u8>>> {
        let Some(directory) = self.find_unfiltered_directory() else { return Ok(None) };
        match fs::read(get_file_path(&directory, id, path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).with_context(|| format!("cannot read the saved {path}")),
        }
    }
}
