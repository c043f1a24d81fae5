//! Detects whether a commit's changes are already in a branch, by a merge, a squash or a rebase.

use std::collections::HashSet;

use anyhow::Result;

use super::Repo;
use super::merge::MergeOutcome;
use crate::model::oid::Oid;

/// The maximum number of commits tested, oldest first, among those that modify the changed paths.
const MAX_CANDIDATE_COMMITS: usize = 200;

impl Repo {
    /// Returns true if `tip` contains all changes that `commit` made since their merge base.
    pub fn contains_changes(&self, tip: Oid, commit: Oid) -> Result<bool> {
        match self.find_merge_base(tip, commit)? {
            Some(merge_base) => {
                Ok(merge_base == commit || self.contains_changes_since(tip, merge_base, commit)?)
            }
            None => Ok(false),
        }
    }

    /// Returns true if `tip` contains the changes from `base` to `commit`: merging them is a no-op
    /// in `tip` or in one of its ancestors, since later commits may have edited the same lines.
    pub fn contains_changes_since(&self, tip: Oid, base: Oid, commit: Oid) -> Result<bool> {
        // A merge driver that always selects one side would make every merge a no-op.
        let repo = self.with_isolated_writes();
        let is_merged_into = |candidate: Oid| {
            anyhow::Ok(
                repo.merge_trees(base, candidate, commit)?
                    == MergeOutcome::Clean(repo.peel_to_tree(candidate)?),
            )
        };
        if is_merged_into(tip)? {
            return Ok(true);
        }
        let changes = repo.diff_trees_without_renames(base, commit)?;
        let paths: HashSet<_> = changes.iter().map(|change| change.get_path()).collect();
        let mut candidate_count = 0;
        for later_commit in repo.list_commits(tip, &[commit])? {
            let Some(&parent) = repo.read_commit(later_commit)?.parents.first() else { continue };
            if repo
                .diff_trees_without_renames(parent, later_commit)?
                .iter()
                .any(|change| paths.contains(change.get_path()))
            {
                candidate_count += 1;
                if candidate_count > MAX_CANDIDATE_COMMITS || is_merged_into(later_commit)? {
                    return Ok(candidate_count <= MAX_CANDIDATE_COMMITS);
                }
            }
        }
        Ok(false)
    }
}
