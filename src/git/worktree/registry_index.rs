//! An index of the worktree registry, so that a command that processes each of many strands does not
//! read every registration for each one.
//!
//! The index only selects candidates, which callers then read. It has this process's own changes. It
//! can lack another process's change for `MAX_AGE_PER_REGISTRATION` times the number of worktrees.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::registry::read_registered_path;
use crate::git::repo::Repo;
use crate::model::strand::name::Branch;

/// The number of registrations below which every lookup reads them all.
const MIN_INDEXED_COUNT: usize = 24;
/// The age limit of the index, for each registration. Scans then take a constant share of the time.
const MAX_AGE_PER_REGISTRATION: Duration = Duration::from_micros(500);

pub(in crate::git) struct RegistryIndex {
    expires_at: Instant,
    /// The worktree path and the administrative directory of each registration.
    paths: BTreeSet<(OsString, OsString)>,
    /// The administrative directories by the branch in their `HEAD`. `None` if there is no branch.
    branches: HashMap<Option<Branch>, Vec<PathBuf>>,
}

impl RegistryIndex {
    fn add_registration(&mut self, admin_dir: PathBuf) {
        let path = read_registered_path(&admin_dir);
        self.paths.extend(path.map(|path| (path.into(), admin_dir.clone().into())));
        self.branches.entry(read_head_branch(&admin_dir)).or_default().push(admin_dir);
    }
}

/// Returns the branch that the `HEAD` file in `admin_dir` names.
pub(super) fn read_head_branch(admin_dir: &Path) -> Option<Branch> {
    let head = fs::read_to_string(admin_dir.join("HEAD")).ok()?;
    Branch::from_ref(head.strip_prefix("ref: ")?.trim())
}

impl Repo {
    /// Returns at least the administrative directories that register `directory` or a path in it.
    pub(super) fn list_admin_dirs_under(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.select_admin_dirs(|index| {
            let list_with_prefix = |prefix: OsString, is_exact: bool| {
                let entries = index.paths.range((prefix.clone(), OsString::new())..);
                entries.take_while(move |(path, _)| {
                    path.as_encoded_bytes().starts_with(prefix.as_encoded_bytes())
                        && (!is_exact || *path == prefix)
                })
            };
            list_with_prefix(directory.into(), true)
                .chain(list_with_prefix(directory.join("").into(), false))
                .map(|(_, admin_dir)| admin_dir.into())
                .collect()
        })
    }

    /// Returns at least the administrative directories whose `HEAD` is `branch` or is detached.
    pub(super) fn list_admin_dirs_for_branch(&self, branch: &Branch) -> Result<Vec<PathBuf>> {
        if self.layout.refs_require_git_binary {
            return self.list_admin_dirs();
        }
        self.select_admin_dirs(|index| {
            let keys = [Some(branch.clone()), None];
            keys.iter().filter_map(|key| index.branches.get(key)).flatten().cloned().collect()
        })
    }

    /// Adds the current path and `HEAD` of `admin_dir`, after this process has changed them.
    pub(super) fn index_registration(&self, admin_dir: &Path) {
        if let Some(index) = self.lock_registry_index().as_mut() {
            index.add_registration(admin_dir.into());
        }
    }

    pub(super) fn discard_registry_index(&self) {
        *self.lock_registry_index() = None;
    }

    fn select_admin_dirs(
        &self,
        select: impl FnOnce(&RegistryIndex) -> Vec<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let mut cached_index = self.lock_registry_index();
        if let Some(index) = cached_index.as_ref().filter(|index| Instant::now() < index.expires_at)
        {
            return Ok(select(index));
        }
        let admin_dirs = self.list_admin_dirs()?;
        if admin_dirs.len() < MIN_INDEXED_COUNT {
            *cached_index = None;
            return Ok(admin_dirs);
        }
        let max_age = MAX_AGE_PER_REGISTRATION * admin_dirs.len() as u32;
        let mut index = RegistryIndex {
            expires_at: Instant::now(),
            paths: BTreeSet::new(),
            branches: HashMap::new(),
        };
        admin_dirs.into_iter().for_each(|admin_dir| index.add_registration(admin_dir));
        index.expires_at = Instant::now() + max_age;
        Ok(select(cached_index.insert(index)))
    }

    fn lock_registry_index(&self) -> MutexGuard<'_, Option<RegistryIndex>> {
        self.layout.registry_index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
