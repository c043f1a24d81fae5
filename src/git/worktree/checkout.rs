//! The [`Checkout`] handle on one worktree: its HEAD, and fast-forwards while it is in use.
//!
//! An agent may have written any file in a worktree, including its `.git` file and its index. A
//! checkout is therefore identified by its git directory and uses the repository's configuration.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::git::binary;
use crate::git::repo::Repo;
use crate::git::repo::refs::Head;
use crate::model::oid::Oid;
use crate::sys::fs::lock::Lock;
use crate::sys::process::command::Command;

#[derive(Clone)]
pub struct Checkout {
    pub(in crate::git) repo: Repo,
    pub(in crate::git) path: PathBuf,
    pub(in crate::git) git_dir: PathBuf,
    /// The index file that a commit would use. In a hook it may be a temporary index.
    pub(super) staging_index_path: PathBuf,
    /// Whether scans skip the directories that the untracked cache lists as unchanged.
    pub(super) uses_untracked_cache: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum FastForwardOutcome {
    Completed,
    /// HEAD is no longer at the old commit.
    HeadMoved,
    /// git changed nothing. Contains the reason, usually a local change that would be overwritten.
    Rejected(String),
}

impl std::fmt::Debug for Checkout {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Checkout").field(&self.path).finish()
    }
}

impl Checkout {
    pub(in crate::git) fn new(repo: &Repo, path: PathBuf, git_dir: PathBuf) -> Self {
        Self {
            repo: repo.clone(),
            path,
            staging_index_path: git_dir.join("index"),
            git_dir,
            uses_untracked_cache: true,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the directory that contains this worktree's HEAD and index.
    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub fn is_main(&self) -> bool {
        self.git_dir == self.repo.common_dir()
    }

    pub fn read_head(&self) -> Result<Head> {
        self.repo.read_head_in(&self.git_dir)
    }

    /// Returns the commit at HEAD, or `None` if its branch is unborn.
    pub fn read_head_commit(&self) -> Result<Option<Oid>> {
        self.repo.resolve_head(&self.read_head()?)
    }

    /// Sets HEAD to `head` without changing the index or the files.
    pub fn set_head(&self, head: &Head) -> Result<()> {
        self.repo.set_head_in(&self.git_dir, head)?;
        if !matches!(head, Head::Detached(_)) {
            self.repo.discard_registry_index();
        }
        Ok(())
    }

    /// Fast-forwards HEAD, its branch, the index and the files from `old_commit` to `new_commit`,
    /// preserving local changes and ignored files.
    pub fn fast_forward(&self, old_commit: Oid, new_commit: Oid) -> Result<FastForwardOutcome> {
        self.fast_forward_with_lock(old_commit, new_commit, None)
    }

    pub(super) fn fast_forward_with_lock(
        &self,
        old_commit: Oid,
        new_commit: Oid,
        lock: Option<&Lock>,
    ) -> Result<FastForwardOutcome> {
        self.repo.persist_objects()?;
        if self.read_head_commit()? != Some(old_commit) {
            return Ok(FastForwardOutcome::HeadMoved);
        }
        let command =
            self.build_git_command()?.args(["merge", "--quiet", "--ff-only", "--no-squash"]);
        let command =
            command.args(["--no-overwrite-ignore", "--no-autostash", &new_commit.to_string()]);
        let command = command.env("GIT_REFLOG_ACTION", "git team");
        let output =
            lock.map_or_else(|| command.output(), |lock| command.output_with_lock(lock))?;
        // A hook may fail or commit after the update, so the outcome is derived from HEAD.
        Ok(match self.read_head_commit()? {
            Some(current_commit) if current_commit == new_commit => FastForwardOutcome::Completed,
            Some(current_commit) if current_commit == old_commit && output.status.success() => {
                FastForwardOutcome::Rejected(format!(
                    "{} is not a descendant of {}",
                    new_commit.to_short_hex(),
                    old_commit.to_short_hex()
                ))
            }
            Some(current_commit) if current_commit == old_commit => {
                FastForwardOutcome::Rejected(binary::decode_stderr(&output))
            }
            Some(current_commit) if self.repo.is_ancestor(new_commit, current_commit)? => {
                FastForwardOutcome::Completed
            }
            _ => FastForwardOutcome::HeadMoved,
        })
    }

    /// Builds a git command that runs in this worktree.
    pub(in crate::git) fn build_git_command(&self) -> Result<Command> {
        let command = self.repo.binary.build_command_in(&self.git_dir)?.dir(&self.path);
        let command =
            command.arg("--work-tree").arg(&self.path).args(["-c", "submodule.recurse=false"]);
        if self.is_main() {
            return Ok(command);
        }
        self.link_git_crypt_keys()?;
        // Git would run filters in this worktree, where an agent could have edited their scripts.
        let overrides = self.repo.list_filter_overrides();
        let command = command.env("GIT_COMMON_DIR", self.repo.common_dir());
        Ok(overrides
            .iter()
            .fold(command, |command, setting| command.arg("-c").arg(OsStr::from_bytes(setting))))
    }

    /// Returns the absolute path of the repository-relative `path` in this worktree.
    pub(super) fn to_absolute_path(&self, path: &[u8]) -> PathBuf {
        self.path.join(OsStr::from_bytes(path))
    }
}
