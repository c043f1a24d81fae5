//! Classifies paths by whether a session may write them.

use std::path::{Component, Path, PathBuf};

use crate::model::contract::pattern::fold_case;
use crate::model::path::RepoPath;

/// The directories that determine a path's class. All have their symlinks resolved.
#[derive(Debug, Clone)]
pub struct PathPolicy {
    pub worktree: PathBuf,
    /// The user's checkout, the git directory and the other strands' worktrees.
    pub forbidden_directories: Vec<PathBuf>,
    /// The temporary directories and those in `sandbox.writable`.
    pub writable_directories: Vec<PathBuf>,
    pub home: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum PathClass {
    Worktree(RepoPath),
    Writable,
    Forbidden,
}

impl PathPolicy {
    /// Returns `path` joined to `base_directory`, or with its leading `~` expanded.
    pub(super) fn make_absolute(&self, base_directory: &Path, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base_directory.join(path),
        }
    }

    /// Returns the class of the nearest listed ancestor of `path`, since listed directories can be
    /// nested. Returns `None` if no ancestor is listed.
    pub(super) fn classify_path(&self, path: &Path) -> Option<PathClass> {
        path.ancestors().find_map(|directory| {
            if directory == self.worktree {
                let relative_path = path.strip_prefix(directory).ok()?;
                if relative_path.iter().any(|name| fold_case(name.as_encoded_bytes()) == b".git") {
                    return Some(PathClass::Forbidden);
                }
                let repo_path = RepoPath::new(relative_path.as_os_str().as_encoded_bytes());
                return Some(PathClass::Worktree(repo_path));
            }
            let is_in =
                |directories: &[PathBuf]| directories.iter().any(|entry| entry == directory);
            if is_in(&self.forbidden_directories) {
                Some(PathClass::Forbidden)
            } else {
                is_in(&self.writable_directories).then_some(PathClass::Writable)
            }
        })
    }

    /// Returns true if `path` is or contains a worktree, the repository or the home directory.
    pub(super) fn contains_critical_directory(&self, path: &Path) -> bool {
        let mut directories =
            self.forbidden_directories.iter().chain([&self.worktree]).chain(&self.home);
        directories.any(|directory| directory.starts_with(path))
    }
}

/// Returns `path` with each `..` resolved lexically.
pub(super) fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized_path = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normalized_path.pop()),
            component => normalized_path.push(component),
        }
    }
    normalized_path
}
