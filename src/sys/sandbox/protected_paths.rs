//! Grants a directory except for the protected paths in it. A Landlock rule has no exclusions, so a
//! directory that contains a protected path is granted entry by entry.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

/// A set of paths that no grant may cover. It has an entry for each worktree, so the cost of a grant
/// must not depend on its size.
pub(in crate::sys) struct ProtectedPaths<'a> {
    paths: HashSet<&'a Path>,
    /// The directories that contain one of `paths`.
    ancestors: HashSet<&'a Path>,
}

impl<'a> ProtectedPaths<'a> {
    pub fn new(paths: &'a [PathBuf]) -> Self {
        let mut ancestors = HashSet::new();
        for path in paths {
            for ancestor in path.ancestors().skip(1) {
                if !ancestors.insert(ancestor) {
                    break;
                }
            }
        }
        Self { paths: paths.iter().map(PathBuf::as_path).collect(), ancestors }
    }

    /// Returns true if a protected path is at or under `path`.
    pub fn is_covered_by(&self, path: &Path) -> bool {
        self.paths.contains(path) || self.ancestors.contains(path)
    }

    /// Adds `path` to `granted_paths`, except for the protected paths at or under it.
    pub fn grant(&self, path: &Path, granted_paths: &mut Vec<PathBuf>) {
        if !self.paths.contains(path) {
            self.grant_exception(path, granted_paths);
        }
    }

    /// Like [`Self::grant`], even if `path` itself is protected.
    pub fn grant_exception(&self, path: &Path, granted_paths: &mut Vec<PathBuf>) {
        if !self.ancestors.contains(path) {
            return granted_paths.push(path.to_owned());
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|file_type| !file_type.is_symlink()) {
                self.grant(&entry.path(), granted_paths);
            }
        }
    }
}
