//! The worktree registry: one administrative directory, `<common dir>/worktrees/ID/`, per linked
//! worktree. Its `gitdir` file determines the worktree's path; the worktree's `.git` is not
//! trusted. A registration whose directory belongs to another one, as in a copy of the repository,
//! is omitted from every lookup.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::checkout::Checkout;
use super::index::SPARSE_PATTERNS_FILE;
use super::ownership::is_foreign_worktree;
use super::registry_index::read_head_branch;
use super::reset::remove_path;
use super::root::ignore_worktree_root;
use crate::git::binary;
use crate::git::repo::refs::Head;
use crate::git::repo::{Repo, canonicalize_path};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::strand::name::Branch;
use crate::sys::fs::file::resolve_symlinks;
use crate::sys::fs::lock::Lock;

impl Repo {
    /// Returns all worktrees whose directory exists, the main worktree first.
    pub fn list_checkouts(&self) -> Result<Vec<Checkout>> {
        let mut checkouts = self.list_registered_checkouts()?;
        checkouts.retain(|checkout| checkout.path.is_dir());
        Ok(checkouts)
    }

    /// Returns all registered worktrees, including those whose directory was deleted manually.
    pub fn list_registered_checkouts(&self) -> Result<Vec<Checkout>> {
        let linked_checkouts = self
            .list_admin_dirs()?
            .into_iter()
            .filter_map(|admin_dir| self.load_linked_checkout(admin_dir));
        Ok(self.get_main_checkout().into_iter().chain(linked_checkouts).collect())
    }

    /// Returns the first linked worktree at or in `directory` whose path, existing or not,
    /// satisfies `predicate`.
    pub fn find_linked_checkout(
        &self,
        directory: &Path,
        predicate: impl Fn(&Path) -> bool,
    ) -> Result<Option<Checkout>> {
        let load_checkout = |admin_dir: PathBuf| {
            let path = read_registered_path(&admin_dir).filter(|path| {
                path.starts_with(directory)
                    && predicate(path)
                    && !is_foreign_worktree(&admin_dir, path)
            })?;
            Some(Checkout::new(self, path, admin_dir))
        };
        Ok(self.list_admin_dirs_under(directory)?.into_iter().find_map(load_checkout))
    }

    /// Returns the worktree at `path`, or `None` if it is missing or not registered.
    pub fn find_checkout(&self, path: &Path) -> Result<Option<Checkout>> {
        let Ok(path) = path.canonicalize() else { return Ok(None) };
        if path == self.main_dir() {
            return Ok(self.get_main_checkout());
        }
        let load_checkout = |admin_dir: PathBuf| {
            (read_worktree_path(&admin_dir)? == path)
                .then(|| Checkout::new(self, path.clone(), admin_dir))
        };
        // The administrative directory has the worktree's name, except after a name collision or
        // move.
        let candidate =
            path.file_name().and_then(|name| load_checkout(self.get_registry_dir().join(name)));
        match candidate {
            Some(checkout) => Ok(Some(checkout)),
            None => self.find_linked_checkout(&path, |registered_path| registered_path == path),
        }
    }

    /// Returns the current worktree. Its staged tree is read from `GIT_INDEX_FILE` if that is set.
    pub fn get_current_checkout(&self) -> Option<Checkout> {
        let checkout = Checkout::new(self, self.workdir()?.into(), self.layout.git_dir.clone());
        Some(Checkout { staging_index_path: self.get_index_path(), ..checkout })
    }

    /// Returns the worktree that has `branch` checked out, or is rebasing or bisecting it.
    pub fn find_checkout_for_branch(&self, branch: &Branch) -> Result<Option<Checkout>> {
        self.find_branch_checkout_among(branch, || self.list_admin_dirs())
    }

    /// Like [`Self::find_checkout_for_branch`], for a lookup that a command repeats for each strand.
    pub fn find_indexed_checkout_for_branch(&self, branch: &Branch) -> Result<Option<Checkout>> {
        self.find_branch_checkout_among(branch, || self.list_admin_dirs_for_branch(branch))
    }

    fn find_branch_checkout_among(
        &self,
        branch: &Branch,
        list_admin_dirs: impl FnOnce() -> Result<Vec<PathBuf>>,
    ) -> Result<Option<Checkout>> {
        let uses_branch = |checkout: &Checkout| match checkout.read_head() {
            Ok(Head::Branch(current_branch) | Head::Unborn(current_branch)) => {
                current_branch == *branch
            }
            Ok(Head::Detached(_)) => checkout
                .detect_operation()
                .is_some_and(|operation| operation.branch() == Some(branch)),
            Err(_) => false,
        };
        let is_match = |checkout: &Checkout| checkout.path.is_dir() && uses_branch(checkout);
        if let Some(checkout) = self.get_main_checkout().filter(is_match) {
            return Ok(Some(checkout));
        }
        // Reading `HEAD` first excludes most worktrees cheaply.
        let may_use_branch = |admin_dir: &PathBuf| {
            self.layout.refs_require_git_binary
                || read_head_branch(admin_dir).is_none_or(|head_branch| head_branch == *branch)
        };
        let admin_dirs = list_admin_dirs()?.into_iter().filter(may_use_branch);
        Ok(admin_dirs.filter_map(|admin_dir| self.load_linked_checkout(admin_dir)).find(is_match))
    }

    /// Creates a worktree at `path`, which must be absent or empty. On a branch it inherits the
    /// current worktree's sparse-checkout patterns; with a detached `head` it is a full checkout.
    pub fn add_checkout(&self, path: &Path, head: &Head) -> Result<Checkout> {
        self.add_and_populate_checkout(path, head, |checkout, commit| {
            checkout.reset_hard(commit).map(drop)
        })
    }

    /// Registers an empty worktree, then calls `populate` to write the commit's files and index.
    pub(super) fn add_and_populate_checkout(
        &self,
        path: &Path,
        head: &Head,
        populate: impl FnOnce(&Checkout, Oid) -> Result<()>,
    ) -> Result<Checkout> {
        self.persist_objects()?;
        let commit = self.resolve_head(head)?.context("a worktree needs a branch that exists")?;
        let (checkout, is_new_directory) = self.register_worktree(path, head)?;
        if let Err(error) = populate(&checkout, commit) {
            let _ = fs::remove_dir_all(&checkout.path);
            if !is_new_directory {
                let _ = fs::create_dir(&checkout.path);
            }
            let _ = checkout.unregister();
            return Err(error.context(format!("cannot check out {}", path.display())));
        }
        Ok(checkout)
    }

    /// Registers an empty worktree at `path`. Also returns whether its directory was created.
    pub(super) fn register_worktree(&self, path: &Path, head: &Head) -> Result<(Checkout, bool)> {
        let _registry_lock = self.lock_registry()?;
        if let Head::Branch(branch) | Head::Unborn(branch) = head
            && let Some(existing_checkout) = self.find_indexed_checkout_for_branch(branch)?
        {
            let message =
                format!("{branch} is checked out in {}", existing_checkout.path.display());
            bail!(
                CommandError::fatal(ErrorCode::BranchInUse, message).with_hint("git worktree list")
            );
        }
        let is_new_directory = ensure_empty_directory(path)?;
        ignore_worktree_root(&resolve_symlinks(path).with_file_name(""))?;
        let registration_result = canonicalize_path(path).and_then(|path| {
            self.prune_admin_dirs(&path)?;
            if self.layout.refs_require_git_binary {
                self.register_with_git_binary(&path, head)
            } else {
                self.register_in_process(&path, head)
            }
        });
        if registration_result.is_err() && is_new_directory {
            let _ = fs::remove_dir_all(path);
        }
        let checkout = registration_result?;
        self.index_registration(&checkout.git_dir);
        checkout.link_git_crypt_keys()?;
        Ok((checkout, is_new_directory))
    }

    fn register_in_process(&self, path: &Path, head: &Head) -> Result<Checkout> {
        // git fails on an incomplete administrative directory, so it is created by an atomic
        // rename.
        let mut temp_dir = tempfile::tempdir_in(self.common_dir().join("team"))?;
        let temp_admin_dir = temp_dir.path().to_owned();
        let head_line = match head {
            Head::Branch(branch) | Head::Unborn(branch) => {
                self.copy_sparse_config(&temp_admin_dir)?;
                format!("ref: {}\n", branch.to_ref())
            }
            Head::Detached(commit) => format!("{commit}\n"),
        };
        fs::write(temp_admin_dir.join("HEAD"), head_line)?;
        fs::write(temp_admin_dir.join("commondir"), "../..\n")?;
        fs::write(temp_admin_dir.join("gitdir"), format_path_line("", &path.join(".git")))?;
        let git_dir = self.choose_admin_dir(path);
        fs::create_dir_all(self.get_registry_dir())?;
        fs::rename(&temp_admin_dir, &git_dir)?;
        temp_dir.disable_cleanup(true);
        Ok(Checkout::new(self, path.into(), git_dir))
    }

    fn register_with_git_binary(&self, path: &Path, head: &Head) -> Result<Checkout> {
        let command = self.binary.build_command_in(&self.layout.git_dir)?;
        let command = command.args(["-c", "worktree.useRelativePaths=false", "worktree", "add"]);
        let command = command.args(["--quiet", "--no-checkout"]);
        binary::run_git(match head {
            Head::Branch(branch) | Head::Unborn(branch) => {
                command.args(["--force", "--"]).arg(path).arg(branch.as_str())
            }
            Head::Detached(commit) => {
                command.args(["--detach", "--"]).arg(path).arg(commit.to_string())
            }
        })?;
        self.discard_registry_index();
        let checkout =
            self.find_checkout(path)?.context("git did not register the new worktree")?;
        if matches!(head, Head::Detached(_)) && checkout.is_sparse() {
            fs::remove_file(checkout.git_dir.join(SPARSE_PATTERNS_FILE))?;
        }
        Ok(checkout)
    }

    fn copy_sparse_config(&self, admin_dir: &Path) -> Result<()> {
        let Some(source_checkout) = self.get_current_checkout().filter(Checkout::is_sparse) else {
            return Ok(());
        };
        fs::create_dir(admin_dir.join("info"))?;
        fs::copy(
            source_checkout.git_dir.join(SPARSE_PATTERNS_FILE),
            admin_dir.join(SPARSE_PATTERNS_FILE),
        )?;
        let is_cone_mode = source_checkout.read_config_bool("core.sparseCheckoutCone");
        let is_sparse_index = source_checkout.read_config_bool("index.sparse");
        let config_text = format!(
            "[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = {is_cone_mode}\n\
             [index]\n\tsparse = {is_sparse_index}\n"
        );
        Ok(fs::write(admin_dir.join("config.worktree"), config_text)?)
    }

    /// Returns an unused administrative directory for the worktree at `path`. Its name appears in
    /// ref names, so characters other than ASCII letters, digits and `-` become `_`.
    fn choose_admin_dir(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name
            .replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
        let mut admin_dir = self.get_registry_dir().join(&name);
        for suffix in 1.. {
            if admin_dir.symlink_metadata().is_err() {
                break;
            }
            admin_dir.set_file_name(format!("{name}{suffix}"));
        }
        admin_dir
    }

    /// Removes the stale administrative directories of worktrees that were previously at `path`.
    fn prune_admin_dirs(&self, path: &Path) -> Result<()> {
        let is_stale = |admin_dir: &PathBuf| {
            read_registered_path(admin_dir).is_some_and(|registered_path| registered_path == path)
        };
        self.list_admin_dirs_under(path)?
            .into_iter()
            .filter(is_stale)
            .try_for_each(|admin_dir| self.remove_admin_dir(&admin_dir))
    }

    fn remove_admin_dir(&self, admin_dir: &Path) -> Result<()> {
        let trash_dir = tempfile::tempdir_in(self.common_dir().join("team"))?;
        match fs::rename(admin_dir, trash_dir.path().join("record")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            rename_result => {
                rename_result.with_context(|| format!("cannot remove {}", admin_dir.display()))
            }
        }
    }

    fn lock_registry(&self) -> Result<Lock> {
        Lock::acquire(&self.common_dir().join("team/worktrees.lock"))
    }

    fn get_registry_dir(&self) -> PathBuf {
        self.common_dir().join("worktrees")
    }

    pub(super) fn list_admin_dirs(&self) -> Result<Vec<PathBuf>> {
        let mut admin_dirs = match fs::read_dir(self.get_registry_dir()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read_result => read_result?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
        };
        admin_dirs.sort();
        Ok(admin_dirs)
    }

    fn get_main_checkout(&self) -> Option<Checkout> {
        let build_checkout =
            || Checkout::new(self, self.main_dir().into(), self.common_dir().into());
        (!self.layout.is_bare).then(build_checkout)
    }

    fn load_linked_checkout(&self, admin_dir: PathBuf) -> Option<Checkout> {
        Some(Checkout::new(self, read_worktree_path(&admin_dir)?, admin_dir))
    }
}

impl Checkout {
    /// Points the `gitdir` file at `path`, and the `.git` file in `path` at this git directory.
    pub(super) fn relink_to(&self, path: PathBuf) -> Result<Self> {
        self.move_registration(&path)?;
        let moved_checkout = Self::new(&self.repo, path, self.git_dir.clone());
        moved_checkout.write_gitfile()?;
        Ok(moved_checkout)
    }

    /// Points the `gitdir` file at `path`. Neither the old nor the new directory is modified.
    pub fn move_registration(&self, path: &Path) -> Result<()> {
        let temp_path = self.git_dir.join("gitdir.new");
        let _ = fs::remove_file(&temp_path);
        fs::write(&temp_path, format_path_line("", &resolve_symlinks(path).join(".git")))?;
        fs::rename(temp_path, self.git_dir.join("gitdir"))?;
        self.repo.index_registration(&self.git_dir);
        Ok(())
    }

    /// Removes the administrative directory, including HEAD and the index. The files are kept.
    pub fn unregister(self) -> Result<()> {
        ensure!(!self.is_main(), "the main checkout cannot be removed");
        let _registry_lock = self.repo.lock_registry()?;
        self.repo.remove_admin_dir(&self.git_dir)
    }

    /// Writes the `.git` file that points to the administrative directory, replacing any other
    /// entry.
    pub(super) fn write_gitfile(&self) -> Result<()> {
        let gitfile_path = self.path.join(".git");
        let content = format_path_line("gitdir: ", &self.git_dir);
        let is_file = gitfile_path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        if !(is_file && fs::read(&gitfile_path)? == content) {
            remove_path(&gitfile_path)?;
            fs::write(&gitfile_path, content)?;
        }
        Ok(())
    }
}

fn format_path_line(prefix: &str, path: &Path) -> Vec<u8> {
    [prefix.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
}

/// Returns the path that `admin_dir` registers, unless the directory there is foreign.
fn read_worktree_path(admin_dir: &Path) -> Option<PathBuf> {
    read_registered_path(admin_dir).filter(|path| !is_foreign_worktree(admin_dir, path))
}

/// Reads the worktree path from `admin_dir/gitdir`. The path is normalized lexically, so that a
/// symlink that replaces the worktree is not followed.
pub(super) fn read_registered_path(admin_dir: &Path) -> Option<PathBuf> {
    let text = fs::read(admin_dir.join("gitdir")).ok()?;
    let gitfile_path = admin_dir.join(OsStr::from_bytes(text.trim_ascii_end()));
    Some(gix::path::normalize(gitfile_path.parent()?.into(), admin_dir)?.into_owned())
}

/// Creates the directory `path` or checks that it is empty. Returns true if it was created.
fn ensure_empty_directory(path: &Path) -> Result<bool> {
    let Ok(metadata) = path.symlink_metadata() else {
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        return Ok(true);
    };
    if metadata.is_dir() && fs::read_dir(path)?.next().is_none() {
        return Ok(false);
    }
    let message = format!("{} already exists", path.display());
    bail!(
        CommandError::fatal(ErrorCode::PathTaken, message)
            .with_hint("move it away, or choose another name")
    )
}
