//! Verifies a snapshot's files and recreates them in a checkout.
//!
//! A file is unmodified if its ctime, which programs cannot set, is the one at which it was last
//! verified. If only the ctime differs, as it does after a hard link is removed, it is hashed.

use std::fmt;
use std::fs::{self, DirBuilder, Metadata};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::Snapshot;
use super::manifest::{
    Entry, FileAttributes, FileRole, Manifest, get_ctime, get_file_path, get_manifest_path,
    hash_file, load_verified_ctimes, map_in_batches, save_verified_ctimes,
};
use super::relocation::{find_path_marker, format_record_fields, is_python_record, replace_marker};
use crate::sys::fs::{file, trash};

/// How a checkout gets the files of packages if the file system cannot clone them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransferMode {
    HardLink,
    Copy,
}

/// The error for a file of a snapshot that no longer has its captured state.
#[derive(Debug)]
pub struct ModifiedFile(pub String);

impl fmt::Display for ModifiedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} was modified", self.0)
    }
}

impl std::error::Error for ModifiedFile {}

impl Manifest {
    pub fn uses_hard_links(&self, mode: TransferMode) -> bool {
        mode == TransferMode::HardLink && !self.supports_reflink
    }

    pub(super) fn can_use_spare(&self, mode: TransferMode) -> bool {
        mode == TransferMode::HardLink || self.supports_reflink
    }
}

impl Snapshot {
    /// Makes the manifest available at `path`, where it outlives the snapshot.
    pub fn export_manifest(&self, path: &Path) -> Result<()> {
        let manifest_path = get_manifest_path(&self.directory);
        file::remove(path)?;
        Ok(fs::hard_link(&manifest_path, path)
            .or_else(|_| fs::copy(manifest_path, path).map(drop))?)
    }

    /// Creates the entries of `manifest` in `checkout`. After an error, none of them is there.
    pub fn restore(&self, manifest: &Manifest, checkout: &Path, mode: TransferMode) -> Result<()> {
        let staging_directory = self.reset_staging_directory()?;
        if manifest.can_use_spare(mode)
            && fs::rename(self.get_spare_directory(), &staging_directory).is_ok()
        {
            verify_files(&self.directory, manifest)?;
        } else {
            self.build_tree(manifest, &staging_directory, mode)?;
        }
        let path_marker = find_path_marker(checkout).context("the checkout's path is ambiguous")?;
        self.write_relocated_entries(manifest, &staging_directory, path_marker)?;
        for (index, root) in manifest.roots.iter().enumerate() {
            if let Err(error) = move_root(&staging_directory.join(root), &checkout.join(root)) {
                for moved_root in &manifest.roots[..index] {
                    trash::discard(self.get_worktree_root(), &checkout.join(moved_root))?;
                }
                return Err(error);
            }
        }
        Ok(file::remove(&staging_directory)?)
    }

    pub(super) fn prepare_spare(&self) -> Result<()> {
        let spare_directory = self.get_spare_directory();
        let Some(manifest) = self.load_manifest().filter(|_| !spare_directory.exists()) else {
            return Ok(());
        };
        let staging_directory = self.reset_staging_directory()?;
        self.build_tree(&manifest, &staging_directory, TransferMode::HardLink)?;
        Ok(fs::rename(staging_directory, spare_directory)?)
    }

    fn get_spare_directory(&self) -> PathBuf {
        self.directory.join("spare")
    }

    /// Returns the path at which a tree is built, after removing what a killed process left there.
    fn reset_staging_directory(&self) -> Result<PathBuf> {
        let staging_directory = self.directory.join("staging");
        trash::discard(self.get_worktree_root(), &staging_directory)?;
        Ok(staging_directory)
    }

    /// Creates under `tree_root` the entries that do not depend on a checkout's path.
    fn build_tree(&self, manifest: &Manifest, tree_root: &Path, mode: TransferMode) -> Result<()> {
        for root in &manifest.roots {
            fs::create_dir_all(tree_root.join(root).with_file_name(""))?;
        }
        for (path, entry) in &manifest.entries {
            match entry {
                Entry::Directory { mode } => {
                    DirBuilder::new().mode(mode | 0o700).create(tree_root.join(path))?;
                }
                Entry::Symlink { target } if !target.contains(&manifest.path_marker) => {
                    symlink(target, tree_root.join(path))?;
                }
                _ => {}
            }
        }
        let uses_hard_links = manifest.uses_hard_links(mode);
        visit_verified_files(&self.directory, manifest, |path, role, file_path| {
            let destination = tree_root.join(path);
            let is_linked = role == FileRole::Linkable
                && uses_hard_links
                && fs::hard_link(file_path, &destination).is_ok();
            if !is_linked && role != FileRole::Relocated {
                file::copy_with_mtime(file_path, &destination)?;
            }
            Ok(Some(file_path.symlink_metadata()?))
        })
    }

    /// Creates under `tree_root` the entries that refer to the checkout that has `path_marker`.
    fn write_relocated_entries(
        &self,
        manifest: &Manifest,
        tree_root: &Path,
        path_marker: &str,
    ) -> Result<()> {
        let relocate = |content: &[u8]| replace_marker(content, &manifest.path_marker, path_marker);
        let mut files = Vec::new();
        for (index, (path, entry)) in manifest.entries.iter().enumerate() {
            match entry {
                Entry::Symlink { target } if target.contains(&manifest.path_marker) => {
                    symlink(relocate(target.as_bytes()).to_path()?, tree_root.join(path))?;
                }
                // Python regenerates bytecode from the relocated source.
                Entry::File(FileRole::Relocated, ..) if !path.ends_with(".pyc") => {
                    files.push((path, get_file_path(&self.directory, index)));
                }
                _ => {}
            }
        }
        files.sort_by_key(|(path, _)| is_python_record(path));
        let mut record_changes = Vec::new();
        for (path, file_path) in files {
            let old_content = fs::read(&file_path)?;
            let mut content = relocate(&old_content);
            if is_python_record(path) {
                for (old_fields, new_fields) in &record_changes {
                    content = content.replace(old_fields, new_fields);
                }
            } else {
                record_changes
                    .push((format_record_fields(&old_content), format_record_fields(&content)));
            }
            fs::write(tree_root.join(path), content)?;
            fs::set_permissions(tree_root.join(path), file_path.metadata()?.permissions())?;
        }
        Ok(())
    }
}

fn move_root(source: &Path, destination: &Path) -> Result<()> {
    let parent = destination.parent().unwrap_or(destination);
    ensure!(
        file::resolve_symlinks(parent) == parent && destination.symlink_metadata().is_err(),
        "{} exists or is behind a symlink",
        destination.display()
    );
    fs::create_dir_all(parent)?;
    fs::rename(source, destination)?;
    // npm ignores its index of the installed packages if a package's directory is newer.
    if destination.ends_with("node_modules") {
        let _ = file::touch(&destination.join(".package-lock.json"));
    }
    Ok(())
}

/// Fails with [`ModifiedFile`] unless every file of the snapshot in `directory` is unmodified.
pub(super) fn verify_files(directory: &Path, manifest: &Manifest) -> Result<()> {
    visit_verified_files(directory, manifest, |_, _, _| Ok(None))
}

/// Verifies each file, and then calls `visit` with its relative path, its role and its path in the
/// snapshot. If `visit` uses the file, it returns the file's new metadata.
fn visit_verified_files(
    directory: &Path,
    manifest: &Manifest,
    visit: impl Fn(&str, FileRole, &Path) -> Result<Option<Metadata>> + Sync,
) -> Result<()> {
    let previous_ctimes = load_verified_ctimes(directory);
    let ctimes = map_in_batches(&manifest.entries, |index, (path, entry)| {
        let Entry::File(role, attributes, digest) = entry else { return Ok(0) };
        let file_path = get_file_path(directory, index);
        let metadata = file_path.symlink_metadata()?;
        let has_attributes = |metadata| FileAttributes::from_metadata(metadata) == *attributes;
        let is_unmodified = has_attributes(&metadata)
            && (previous_ctimes.get(index) == Some(&get_ctime(&metadata))
                || hash_file(&file_path, |_| ())? == *digest);
        ensure!(is_unmodified, ModifiedFile(path.clone()));
        let new_metadata = visit(path, *role, &file_path)?;
        ensure!(new_metadata.as_ref().is_none_or(has_attributes), ModifiedFile(path.clone()));
        Ok(get_ctime(new_metadata.as_ref().unwrap_or(&metadata)))
    })?;
    if ctimes != previous_ctimes {
        // The ctimes only save hashing, and a concurrent verification may write them too.
        let _ = save_verified_ctimes(directory, &ctimes);
    }
    Ok(())
}
