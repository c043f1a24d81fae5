//! Applies changes to a worktree that is in use. Only the changed paths are modified, so all other
//! staged and unstaged changes and all ignored files are preserved.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use gix::index::State;

use super::checkout::Checkout;
use super::index::{is_skipped, write_tree};
use super::reset::remove_path;
use crate::model::change::{Change, FileMode, TreeEntry};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::parallel;

impl Checkout {
    /// Returns the paths where an update from `old_commit` to `new_commit` would destroy
    /// uncommitted data. Submodules are included because [`Self::apply_changes`], unlike git,
    /// updates them.
    pub fn find_overwritten_paths(
        &self,
        old_commit: Oid,
        new_commit: Oid,
    ) -> Result<Vec<RepoPath>> {
        let mut paths = self.find_blocking_paths(old_commit, new_commit)?;
        let is_submodule =
            |side: Option<&TreeEntry>| side.is_some_and(|entry| entry.mode == FileMode::Submodule);
        for change in self
            .repo
            .diff_trees_without_renames(old_commit, new_commit)?
            .iter()
            .filter(|change| is_submodule(change.get_old_entry()))
        {
            let directory_entries =
                fs::read_dir(self.to_absolute_path(change.get_path().as_bstr()));
            if directory_entries.is_ok_and(|mut entries| entries.next().is_some())
                && (!is_submodule(change.get_new_entry())
                    || self.list_dirty_paths()?.contains(change.get_path()))
            {
                paths.push(change.get_path().clone());
            }
        }
        Ok(paths)
    }

    /// Applies `changes` to the files and the index, overwriting the current content of their
    /// paths. The operation is idempotent.
    pub fn apply_changes(&self, changes: &[Change]) -> Result<()> {
        ensure!(
            !self.is_main(),
            "cannot overwrite files in the main worktree {}",
            self.path.display()
        );
        let edits = changes.iter().map(|change| {
            (change.get_path().clone(), change.get_new_entry().map(|entry| (entry.mode, entry.id)))
        });
        let staged_tree = self.repo.edit_tree(self.write_staged_tree(&self.repo)?, edits)?;
        self.write_changes(changes, staged_tree, &self.read_index()?)
    }

    /// Updates the files to `commit` without a scan. They must be known to match the index.
    pub(super) fn switch_to(&self, commit: Oid) -> Result<()> {
        let old_index = self.read_index()?;
        let changes = self
            .repo
            .diff_trees_without_renames(write_tree(&old_index, &self.repo.objects)?, commit)?;
        self.write_gitfile()?;
        self.write_changes(&changes, commit, &old_index)
    }

    /// Writes `changes`, which must be the diff from `old_index` to `staged_tree`.
    fn write_changes(&self, changes: &[Change], staged_tree: Oid, old_index: &State) -> Result<()> {
        self.repo.persist_objects()?;
        let mut index = self.build_index(staged_tree, old_index)?;
        let (deletions, updates): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| change.get_new_entry().is_none());
        let root = self.path();
        for change in deletions {
            clear_changed_path(root, change)?;
        }
        let (submodule_updates, file_updates): (Vec<_>, Vec<_>) =
            updates.into_iter().partition(|change| {
                change.get_new_entry().is_some_and(|entry| entry.mode == FileMode::Submodule)
                    && is_directory(&root.join(change.get_path().as_path()))
            });
        // Files are removed in parallel, since each removal can block on disk I/O.
        let removal_results =
            parallel::map(&file_updates, &(), |(), change| clear_changed_path(root, change));
        removal_results.into_iter().collect::<Result<()>>()?;
        let entry_indices: Vec<_> = file_updates
            .iter()
            .flat_map(|change| index.state.entry_index_by_path(change.get_path().as_bstr()))
            .filter(|entry_index| !is_skipped(index.state.entry(*entry_index)))
            .collect();
        self.write_files(&mut index.state, &entry_indices)?;
        self.prepare_stat_caches(&index.state)?;
        self.write_index(&index)?;
        let submodule_paths =
            submodule_updates.iter().map(|change| root.join(change.get_path().as_path()));
        self.update_managed_submodules(submodule_paths.collect())
    }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Removes the path of `change` under `root`, unless a parent is a symlink or not a directory.
fn clear_changed_path(root: &Path, change: &Change) -> Result<()> {
    let absolute_path = root.join(change.get_path().as_path());
    let list_parents =
        || absolute_path.ancestors().skip(1).take_while(|directory| *directory != root);
    if !list_parents().all(is_directory) {
        return Ok(());
    }
    let is_deleted = change.get_new_entry().is_none();
    // A directory at this path is empty, or replaced the file during an earlier attempt.
    if is_deleted && is_directory(&absolute_path) {
        let _ = fs::remove_dir(&absolute_path);
    } else {
        remove_path(&absolute_path)?;
    }
    if is_deleted {
        let _ = list_parents().try_for_each(fs::remove_dir);
    }
    Ok(())
}
