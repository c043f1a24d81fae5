//! Additional excludes for a linked worktree: build caches, and files that git team created there.
//! They are not stored in `info/exclude`, which belongs to the user and applies to all worktrees.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};

use super::checkout::Checkout;
use super::reset::remove_path;
use crate::model::outputs::{CACHE_MARKER_FILES, is_cache_entry, is_fully_generated};
use crate::model::path::RepoPath;
use crate::sys::fs::file::read_regular_file;

const EXCLUDES_FILE: &str = "team-overlooked";

/// Returns true if `directory` has the name or the marker file of a build cache. It may also
/// contain source; see [`is_cache_content`].
pub fn is_build_cache(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
    let has_cache_name = [&b"__pycache__"[..], b".tox", b".nox", b".gradle"].contains(&name)
        || name.ends_with(b".egg-info")
        || (name == b"node_modules" && directory.with_file_name("package.json").exists());
    directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
        && (has_cache_name
            || CACHE_MARKER_FILES.iter().any(|marker| directory.join(marker).exists()))
}

/// Returns true if `path` is a build cache without source, or a generated entry of a build cache.
pub fn is_cache_content(path: &Path) -> bool {
    let has_only_generated_entries = || {
        is_fully_generated(&path.file_name().unwrap_or_default().to_string_lossy())
            || fs::read_dir(path).is_ok_and(|mut entries| {
                entries.all(|entry| {
                    entry.is_ok_and(|entry| {
                        entry.file_name() == ".gitignore" || is_generated_entry(&entry.path())
                    })
                })
            })
    };
    is_generated_entry(path) || (is_build_cache(path) && has_only_generated_entries())
}

fn is_generated_entry(path: &Path) -> bool {
    let directory = path.parent().unwrap_or(path);
    is_cache_entry(
        &directory.file_name().unwrap_or_default().to_string_lossy(),
        &path.file_name().unwrap_or_default().to_string_lossy(),
        path.is_dir(),
        |relative_path| directory.join(relative_path).symlink_metadata().is_ok(),
    )
}

/// Returns true if `directory` is a build cache whose own `.gitignore` ignores all of it.
fn is_self_ignoring_cache(directory: &Path) -> bool {
    is_build_cache(directory)
        && read_regular_file(&directory.join(".gitignore"))
            .is_some_and(|content| content.lines().next_back() == Some(b"*"))
}

/// The rule that keeps an untracked path out of commits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exclusion {
    /// One of git's ignore rules.
    Git,
    /// The exclude list of the worktree, or the layout of a build cache.
    Worktree,
}

pub(super) struct WorktreeExcludes(Option<HashSet<BString>>);

impl WorktreeExcludes {
    pub fn find_exclusion(&self, path: &BString, absolute_path: &Path) -> Option<Exclusion> {
        let excluded_paths = self.0.as_ref()?;
        if is_self_ignoring_cache(absolute_path) {
            return Some(Exclusion::Git);
        }
        // The worktree's root has the strand's name, which could also be the name of a cache.
        let is_cache = (path.contains(&b'/') || is_build_cache(absolute_path))
            && is_cache_content(absolute_path);
        (is_cache || excluded_paths.contains(path)).then_some(Exclusion::Worktree)
    }
}

impl Checkout {
    /// Replaces the exclude list with `paths`, which then count as ignored while they are
    /// untracked.
    pub fn write_excludes(&self, paths: impl IntoIterator<Item = RepoPath>) -> Result<()> {
        let names: Vec<_> = paths.into_iter().map(|path| path.as_bstr().to_owned()).collect();
        let excludes_path = self.git_dir.join(EXCLUDES_FILE);
        if names.is_empty() {
            return remove_path(&excludes_path);
        }
        let temp_path = excludes_path.with_extension("new");
        fs::write(&temp_path, bstr::join(b"\0", names))
            .and_then(|()| fs::rename(&temp_path, &excludes_path))
            .with_context(|| format!("cannot write {}", excludes_path.display()))
    }

    pub(super) fn read_excludes(&self) -> WorktreeExcludes {
        WorktreeExcludes((!self.is_main()).then(|| {
            let content = fs::read(self.git_dir.join(EXCLUDES_FILE)).unwrap_or_default();
            content.split_str(b"\0").map(BString::from).collect()
        }))
    }
}
