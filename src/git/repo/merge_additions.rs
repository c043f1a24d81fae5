//! Resolves the conflicts in which both sides only added entries at one position.

use anyhow::Result;

use super::Repo;
use super::merge::MergeOutcome;
use crate::model::change::FileMode;
use crate::model::merge::additions::merge_additions;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// A larger file keeps its conflict.
const MAX_FILE_BYTES: u64 = 1 << 20;

impl Repo {
    /// Like [`Self::merge_commits`], followed by [`Self::keep_both_additions`].
    pub fn merge_commits_keeping_additions(&self, ours: Oid, theirs: Oid) -> Result<MergeOutcome> {
        let outcome = self.merge_commits(ours, theirs)?;
        match (&outcome, self.find_merge_bases(ours, theirs)?.as_slice()) {
            (MergeOutcome::Conflict { .. }, [base]) => {
                Ok(self.keep_both_additions(outcome, [*base, ours, theirs])?.0)
            }
            _ => Ok(outcome),
        }
    }

    /// Returns `outcome` without the conflicts that keeping both additions resolves, and their
    /// paths. `sides` are the base, ours and theirs.
    pub fn keep_both_additions(
        &self,
        outcome: MergeOutcome,
        sides: [Oid; 3],
    ) -> Result<(MergeOutcome, Vec<RepoPath>)> {
        let MergeOutcome::Conflict { paths, tree } = outcome else {
            return Ok((outcome, Vec::new()));
        };
        let [base, ours, theirs] = sides;
        let (mut edits, mut remaining_paths) = (Vec::new(), Vec::new());
        for path in paths {
            match self.merge_file_additions(&path, [base, ours, theirs, tree])? {
                Some(file) => edits.push((path, Some(file))),
                None => remaining_paths.push(path),
            }
        }
        let resolved_paths = edits.iter().map(|(path, _)| path.clone()).collect();
        let tree = if edits.is_empty() { tree } else { self.edit_tree(tree, edits)? };
        if remaining_paths.is_empty() {
            return Ok((MergeOutcome::Clean(tree), resolved_paths));
        }
        Ok((MergeOutcome::Conflict { paths: remaining_paths, tree }, resolved_paths))
    }

    fn merge_file_additions(
        &self,
        path: &RepoPath,
        trees: [Oid; 4],
    ) -> Result<Option<(FileMode, Oid)>> {
        let mut texts: [String; 4] = Default::default();
        let mut mode = FileMode::File;
        for (text, tree) in texts.iter_mut().zip(trees) {
            let Some(entry) = self.open_tree(tree)?.find_entry(path)? else { return Ok(None) };
            mode = entry.mode;
            if !matches!(mode, FileMode::File | FileMode::Executable)
                || self.read_blob_size(entry.id)? > MAX_FILE_BYTES
            {
                return Ok(None);
            }
            let Ok(content) = String::from_utf8(self.read_blob(entry.id)?) else { return Ok(None) };
            *text = content;
        }
        let merged = merge_additions(path.as_path(), texts.each_ref().map(String::as_str));
        merged.map(|merged| Ok((mode, self.write_blob(merged.as_bytes())?))).transpose()
    }
}
