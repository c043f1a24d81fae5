//! Extracts the data that the checker needs from each changed file. Loading content dominates the
//! time of a large check, so files are loaded in parallel, and each only once.

use anyhow::Result;

use super::content::{ContentPair, FileContent};
use super::inventory::TestFile;
use super::secrets::{SecretMatch, SecretScanner, get_new_entry};
use super::test_matcher::TestFileVersion;
use crate::git::Repo;
use crate::model::change::{Change, FileMode, TreeEntry};
use crate::model::contract::manifest;
use crate::model::path::RepoPath;

pub struct FileAnalysis<'a> {
    /// The numbers of added and deleted lines.
    pub line_counts: (usize, usize),
    /// The secrets in the new content. `None` if there is no new content or it was already scanned.
    pub secret_matches: Option<Vec<SecretMatch>>,
    /// The old and new version as test files. `None` if the change cannot affect a test.
    pub test_files: Option<[Option<TestFileVersion<'a>>; 2]>,
}

impl<'a> FileAnalysis<'a> {
    pub fn load(
        repo: &Repo,
        change: &'a Change,
        should_count_lines: bool,
        scanner: &SecretScanner,
    ) -> Result<Self> {
        let contents = ContentPair::from_change(repo, change);
        let needs_line_counts =
            should_count_lines && !change.iter_paths().all(manifest::is_lockfile);
        let line_counts = if needs_line_counts { contents.count_changed_lines()? } else { (0, 0) };
        let needs_scan = get_new_entry(change).is_some_and(|entry| !scanner.has_scanned(entry.id));
        let secret_matches =
            needs_scan.then(|| SecretMatch::scan_content(&contents.after)).transpose()?;
        Ok(Self { line_counts, secret_matches, test_files: load_test_files(change, &contents)? })
    }
}

fn load_test_files<'a>(
    change: &'a Change,
    contents: &ContentPair,
) -> Result<Option<[Option<TestFileVersion<'a>>; 2]>> {
    let classify_entry = |entry: Option<&'a TreeEntry>| {
        let entry =
            entry.filter(|entry| matches!(entry.mode, FileMode::File | FileMode::Executable))?;
        Some((TestFile::from_path(&entry.path)?, &entry.path))
    };
    let old_file = classify_entry(change.get_old_entry());
    let new_file = classify_entry(change.get_new_entry());
    let has_same_type = old_file.map(|(file, _)| file) == new_file.map(|(file, _)| file);
    if contents.has_same_blob() && has_same_type {
        return Ok(None);
    }
    let load_version =
        |test_file: Option<(TestFile, &'a RepoPath)>, content: &FileContent| -> Result<_> {
            let Some((file, path)) = test_file else { return Ok(None) };
            Ok(Some(TestFileVersion {
                path,
                discovery: file.discovery,
                inventory: file.parse_inventory(content.load_bytes()?),
            }))
        };
    Ok(Some([load_version(old_file, &contents.before)?, load_version(new_file, &contents.after)?]))
}
