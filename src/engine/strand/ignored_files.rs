//! Decides which of a worktree's files that are in no tree must survive its removal.
//!
//! A file is disposable only if it is an unmodified copy, if setup wrote it, or if git ignores it
//! and it is a build output.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::gate::{SetupProvenance, is_generated, list_unchanged_copies};
use crate::git::{Checkout, WorktreeContents, is_build_cache};
use crate::model::path::RepoPath;

pub(super) struct IgnoredFiles {
    /// The paths that may be the only copy of work.
    pub preserved_paths: Vec<RepoPath>,
    /// The files that were added or modified among the outputs of setup. They must be preserved too.
    pub setup_edits: Vec<RepoPath>,
    /// The paths that can be deleted once `setup_edits` have been moved out of them.
    pub disposable_paths: Vec<RepoPath>,
}

pub(super) fn partition_ignored_paths(
    checkout: &Checkout,
    contents: &WorktreeContents,
) -> IgnoredFiles {
    let provenance = SetupProvenance::load(checkout);
    let copies: HashSet<_> = list_unchanged_copies(checkout).into_iter().collect();
    let copy_ancestors: HashSet<_> =
        copies.iter().flat_map(|copy| copy.as_path().ancestors()).collect();
    let mut files = IgnoredFiles {
        preserved_paths: contents.nested_repositories.clone(),
        setup_edits: Vec::new(),
        disposable_paths: contents.untrackable_paths.clone(),
    };
    let mut pending_paths = contents.ignored_paths.clone();
    while let Some(path) = pending_paths.pop() {
        let absolute_path = checkout.path().join(path.as_path());
        let is_ignored_by_git = !contents.excluded_paths.contains(&path);
        let edits = if copies.contains(&path) {
            Some(Vec::new())
        } else if is_ignored_by_git && is_generated(&absolute_path) {
            provenance.find_dependency_edits(&path)
        } else {
            provenance.find_output_edits(&path)
        };
        let has_disposable_entries =
            || copy_ancestors.contains(path.as_path()) || is_build_cache(&absolute_path);
        if let Some(edits) = edits {
            files.setup_edits.extend(edits);
            files.disposable_paths.push(path);
        } else if is_ignored_by_git
            && has_disposable_entries()
            && !absolute_path.is_symlink()
            && let Ok(entries) =
                fs::read_dir(&absolute_path).and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            let child_paths = entries.iter().map(|entry| path.as_path().join(entry.file_name()));
            pending_paths.extend(
                child_paths.map(|child_path| RepoPath::new(child_path.as_os_str().as_bytes())),
            );
        } else {
            files.preserved_paths.push(path);
        }
    }
    files.preserved_paths.sort();
    files.setup_edits.sort();
    files
}
