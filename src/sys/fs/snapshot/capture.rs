//! Copies the outputs of an install into a snapshot, and determines how each file can be shared.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::Snapshot;
use super::manifest::{
    Entry, FileAttributes, FileRole, Manifest, get_ctime, get_file_path, get_files_directory,
    get_manifest_path, hash_file, map_in_batches, save_verified_ctimes,
};
use super::relocation::{
    find_occurrences, find_path_marker, format_record_fields, is_python_record, replace_marker,
};
use crate::model::outputs::is_linkable_dependency;
use crate::sys::fs::file;

/// The checkout from which a snapshot is captured.
struct Source<'a> {
    checkout: &'a Path,
    path_marker: &'a str,
    branch: Option<&'a str>,
}

impl Snapshot {
    /// Captures `roots`, which are relative to `checkout`. Fails if a file would be wrong in another
    /// checkout: a binary file that contains the path of `checkout`, or a file outside the installed
    /// packages that contains `branch`.
    pub fn capture(
        &self,
        checkout: &Path,
        roots: Vec<String>,
        branch: Option<&str>,
    ) -> Result<Manifest> {
        let path_marker = find_path_marker(checkout).context("the checkout's path is ambiguous")?;
        let source = Source { checkout, path_marker, branch };
        self.clear()?;
        fs::create_dir(get_files_directory(&self.directory))?;
        let paths = list_paths(checkout, &roots)?;
        let captured_entries = map_in_batches(&paths, |index, (path, metadata)| {
            let file_path = get_file_path(&self.directory, index);
            capture_entry(&source, path, metadata, &file_path)
                .with_context(|| format!("cannot share {path}"))
        })?;
        let (entries, ctimes): (Vec<_>, Vec<_>) = captured_entries.into_iter().unzip();
        let mut entries = Vec::from_iter(paths.into_iter().map(|(path, _)| path).zip(entries));
        self.mark_relocated_records(&mut entries)?;
        save_verified_ctimes(&self.directory, &ctimes)?;
        let supports_reflink = self.probe_reflink();
        let manifest =
            Manifest { path_marker: path_marker.into(), supports_reflink, roots, entries };
        file::write_atomically(
            &get_manifest_path(&self.directory),
            &serde_json::to_vec(&manifest)?,
        )?;
        Ok(manifest)
    }

    /// Marks as relocated each Python `RECORD` file that has the hash of a relocated file.
    fn mark_relocated_records(&self, entries: &mut [(String, Entry)]) -> Result<()> {
        let read_file = |index| fs::read(get_file_path(&self.directory, index));
        let mut record_fields = Vec::new();
        for (index, (_, entry)) in entries.iter().enumerate() {
            if matches!(entry, Entry::File(FileRole::Relocated, ..)) {
                record_fields.push(format_record_fields(&read_file(index)?));
            }
        }
        for (index, (path, entry)) in entries.iter_mut().enumerate() {
            if let Entry::File(role, ..) = entry
                && is_python_record(path)
            {
                let content = read_file(index)?;
                if record_fields.iter().any(|fields| content.contains_str(fields)) {
                    *role = FileRole::Relocated;
                }
            }
        }
        Ok(())
    }

    fn probe_reflink(&self) -> bool {
        let probe_path = self.directory.join("probe");
        let result = reflink_copy::reflink(self.directory.join("ctimes"), &probe_path);
        let _ = fs::remove_file(probe_path);
        result.is_ok()
    }
}

/// Returns the paths at and under `roots`, sorted.
fn list_paths(checkout: &Path, roots: &[String]) -> Result<Vec<(String, Metadata)>> {
    let mut paths = Vec::new();
    let mut pending_paths = roots.to_vec();
    while let Some(path) = pending_paths.pop() {
        let metadata = checkout.join(&path).symlink_metadata()?;
        if metadata.is_dir() {
            for entry in fs::read_dir(checkout.join(&path))? {
                let name = entry?.file_name();
                let name = name.to_str().with_context(|| format!("{name:?} is not UTF-8"))?;
                pending_paths.push(format!("{path}/{name}"));
            }
        }
        paths.push((path, metadata));
    }
    paths.sort_by(|left, right| left.0.cmp(&right.0));
    Ok(paths)
}

/// Returns the entry for `path`. A file is copied to `file_path`, whose ctime is returned too.
fn capture_entry(
    source: &Source,
    path: &str,
    metadata: &Metadata,
    file_path: &Path,
) -> Result<(Entry, i64)> {
    let source_path = source.checkout.join(path);
    if metadata.is_dir() {
        return Ok((Entry::Directory { mode: metadata.mode() }, 0));
    }
    if metadata.is_symlink() {
        let target = source_path.read_link()?;
        let target = target.to_str().context("its target is not UTF-8")?.to_owned();
        return Ok((Entry::Symlink { target }, 0));
    }
    ensure!(metadata.is_file(), "it is not a regular file");
    file::copy_with_mtime(&source_path, file_path)?;
    let copy_metadata = file_path.symlink_metadata()?;
    let attributes = FileAttributes::from_metadata(&copy_metadata);
    ensure!(
        attributes == FileAttributes::from_metadata(metadata)
            && attributes == FileAttributes::from_metadata(&source_path.symlink_metadata()?),
        "it changed while it was copied"
    );
    let (digest, has_marker) = hash_and_search_file(file_path, source.path_marker)?;
    let is_linkable = is_linkable_dependency(path, metadata.len());
    if let Some(branch) = source.branch.filter(|_| !is_linkable) {
        let content = file::read_regular_file(file_path).unwrap_or_default();
        let content = replace_marker(&content, source.path_marker, "");
        ensure!(find_occurrences(&content, branch).is_empty(), "it contains the branch's name");
    }
    let role = if has_marker && needs_relocation(path, file_path, source.path_marker)? {
        FileRole::Relocated
    } else if is_linkable {
        FileRole::Linkable
    } else {
        FileRole::Private
    };
    Ok((Entry::File(role, attributes, digest), get_ctime(&copy_metadata)))
}

/// Returns the hash of the file at `path`, and whether the file contains `marker`.
fn hash_and_search_file(path: &Path, marker: &str) -> Result<(String, bool)> {
    let mut has_marker = false;
    let mut window = Vec::new();
    let digest = hash_file(path, |block| {
        // Keep the end of the previous block, in which an occurrence may start.
        window.drain(..window.len().saturating_sub(marker.len()));
        window.extend_from_slice(block);
        has_marker |= window.contains_str(marker);
    })?;
    Ok((digest, has_marker))
}

/// Returns true if `marker` must be replaced in the file `path`, whose copy is at `file_path`.
fn needs_relocation(path: &str, file_path: &Path, marker: &str) -> Result<bool> {
    let content = file::read_regular_file(file_path)
        .context("it contains the checkout's path, and is too large to be rewritten")?;
    match find_occurrences(&content, marker).len() {
        0 => Ok(false),
        // The occurrence is the source's path, which Python replaces when it imports the module.
        1 if path.ends_with(".pyc") => Ok(false),
        _ if path.ends_with(".pyc") || !content.contains(&0) => Ok(true),
        _ => bail!("it is a binary file that contains the checkout's path"),
    }
}
