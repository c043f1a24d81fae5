//! Supports path dependencies on `../other`. A worktree has a different parent directory than the
//! user's checkout, so each such sibling directory gets a symlink in the worktree root.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::git::is_build_cache;
use crate::model::contract::manifest;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::path::RepoPath;
use crate::sys::fs::file;
use crate::text;
use crate::text::digest::Digest;

/// Symlinks the sibling directories that `manifests` reference, and their own siblings recursively.
pub(super) fn link_siblings<'a>(
    checkout: &Path,
    manifests: impl Iterator<Item = &'a RepoPath>,
    user_checkout: &Path,
    worktree_root: &Path,
) -> Result<()> {
    let mut pending_names: Vec<String> =
        manifests.flat_map(|path| find_sibling_names(checkout, path)).collect();
    let mut visited_names = Vec::new();
    while let Some(name) = pending_names.pop() {
        let sibling_path = user_checkout.with_file_name(&name);
        // A symlink to the user's checkout would add its uncommitted files to the build.
        let is_cycle = sibling_path
            .canonicalize()
            .is_ok_and(|path| path == user_checkout || path == worktree_root);
        if visited_names.contains(&name) || is_cycle || !sibling_path.is_dir() {
            continue;
        }
        create_symlink(&sibling_path, &worktree_root.join(&name))?;
        let files = fs::read_dir(&sibling_path)?.flatten();
        let files = files.map(|file| RepoPath::new(file.file_name().into_encoded_bytes()));
        pending_names.extend(
            files
                .filter(manifest::is_manifest)
                .flat_map(|path| find_sibling_names(&sibling_path, &path)),
        );
        visited_names.push(name);
    }
    Ok(())
}

fn create_symlink(sibling_path: &Path, link_path: &Path) -> Result<()> {
    match symlink(sibling_path, link_path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if link_path.canonicalize().ok() == sibling_path.canonicalize().ok() {
                return Ok(());
            }
            let message = format!(
                "the project depends on {}, but {} exists and does not point to it",
                sibling_path.display(),
                link_path.display()
            );
            Err(CommandError::fatal(ErrorCode::PathTaken, message)
                .with_hint(format!("move or remove {}", text::quote_path(link_path)))
                .into())
        }
        result => result.with_context(|| format!("cannot create symlink {}", link_path.display())),
    }
}

/// Returns the names of the siblings of `checkout` that relative paths in `manifest` reference.
fn find_sibling_names(checkout: &Path, manifest: &RepoPath) -> Vec<String> {
    let text = file::read_regular_file(&checkout.join(manifest.as_path())).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let parent_prefix = "../".repeat(manifest.as_path().iter().count());
    let tokens = text
        .split(|character: char| character.is_whitespace() || "\"':=,;[]()<>".contains(character));
    tokens
        .filter_map(|token| {
            token.trim_start_matches("./").strip_prefix(&parent_prefix)?.split('/').next()
        })
        .filter(|name| !name.is_empty() && !name.starts_with('.'))
        .map(str::to_owned)
        .collect()
}

pub(super) fn list_symlinks(worktree_root: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(worktree_root).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_symlink()))
        .map(|entry| entry.path())
}

pub(super) fn has_symlinks(worktree_root: &Path) -> bool {
    list_symlinks(worktree_root).next().is_some()
}

/// Returns a digest of the file metadata in all linked siblings, which gate results depend on.
pub(super) fn compute_fingerprint(worktree_root: &Path) -> Digest {
    let mut pending_directories: Vec<PathBuf> = list_symlinks(worktree_root).collect();
    let mut files = Vec::new();
    while let Some(directory) = pending_directories.pop() {
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let name = entry.file_name();
            if !metadata.is_dir() {
                files.push((
                    entry.path().into_os_string(),
                    metadata.len(),
                    metadata.mtime(),
                    metadata.mtime_nsec(),
                ));
            } else if name != ".git" && !is_build_cache(&entry.path()) {
                pending_directories.push(entry.path());
            }
        }
    }
    files.sort();
    Digest::from_value(&files)
}
