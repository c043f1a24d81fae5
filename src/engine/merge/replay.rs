//! Applies one strand on top of a commit with the merge, squash or rebase strategy. A conflict is
//! never resolved by choosing one side.

use std::collections::BTreeSet;

use anyhow::Result;

use super::precheck::QueueEntry;
use crate::engine::Engine;
use crate::engine::commit_writer::CommitWriter;
use crate::engine::strand::rebase;
use crate::git::{MergeOutcome, NewCommit, Repo};
use crate::model::merge::evidence::Strategy;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::query::Target;
use crate::query::contract_check::CommitRange;
use crate::text;

/// The reason that a strand cannot be applied on top of a commit.
pub(super) enum MergeConflict {
    Paths(Vec<RepoPath>),
    /// Only lockfiles conflict. The string is the reason that they could not be regenerated.
    Lockfiles(Vec<RepoPath>, String),
    /// The combined changes merge cleanly, but the individual commits do not.
    History,
}

/// The result of a merge that may conflict.
pub(super) enum ReplayOutcome {
    /// The resulting commit or tree.
    Clean(Oid),
    Conflict(MergeConflict),
}

pub(super) struct Replayer<'a> {
    pub engine: &'a Engine,
    pub repo: &'a Repo,
    pub target: &'a Target,
    pub entry: &'a QueueEntry,
    pub regenerated_paths: BTreeSet<RepoPath>,
    /// The files in which the additions of both sides were kept.
    pub combined_paths: BTreeSet<RepoPath>,
}

impl Replayer<'_> {
    /// Returns a commit that contains `tip` and the strand's changes, or the conflict.
    pub fn apply_strand(&mut self, tip: Oid, strategy: Strategy) -> Result<ReplayOutcome> {
        let CommitRange { base, head, .. } = self.entry.range;
        // git's merge base would reintroduce a file that the strand inherited from a dependency
        // that was squashed or rebased.
        let use_merge_base = strategy == Strategy::Merge && !self.has_rewritten_base(tip)?;
        let merge_outcome = if use_merge_base {
            self.repo.merge_commits(tip, head)?
        } else {
            self.repo.merge_trees(base, tip, head)?
        };
        let tree = match self.resolve_conflicts(merge_outcome, base, tip, head)? {
            ReplayOutcome::Clean(tree) => tree,
            conflict @ ReplayOutcome::Conflict(_) => return Ok(conflict),
        };
        let second_parent = match strategy {
            Strategy::Squash => return self.squash_commits(tip, tree).map(ReplayOutcome::Clean),
            Strategy::Rebase => {
                return Ok(match self.rebase_commits(tip, tree)? {
                    Some(commit) => ReplayOutcome::Clean(commit),
                    None => ReplayOutcome::Conflict(MergeConflict::History),
                });
            }
            Strategy::Merge if use_merge_base => head,
            Strategy::Merge => match self.rebase_commits(tip, tree)? {
                Some(commit) => commit,
                None => self.squash_commits(tip, tree)?,
            },
        };
        if second_parent == tip || (use_merge_base && self.repo.is_ancestor(head, tip)?) {
            return Ok(ReplayOutcome::Clean(tip));
        }
        let commits = rebase::read_non_merge_commits(self.repo, &self.entry.range.history)?;
        let subjects: String = commits
            .iter()
            .map(|commit| format!("* {}\n", text::truncate_to_line(&commit.message, 100)))
            .collect();
        let message =
            format!("Merge {} into {}\n\n{subjects}", self.entry.strand.branch, self.target.branch);
        let parents = vec![tip, second_parent];
        let merge_commit = NewCommit { tree, parents, message, author: None, is_public: true };
        let writer = CommitWriter::for_target(self.engine, &self.target.branch);
        CommitWriter { repo: self.repo, ..writer }
            .write_commit(merge_commit)
            .map(ReplayOutcome::Clean)
    }

    /// Returns true if the strand is based on non-merge commits that `tip` lacks, because they were
    /// rewritten on landing, never landed or were dropped. They must not enter the target's history.
    fn has_rewritten_base(&self, tip: Oid) -> Result<bool> {
        if !self.entry.range.dropped_tips.is_empty() {
            return Ok(true);
        }
        let Some(base) = self.entry.strand.base else { return Ok(false) };
        if !self.repo.is_ancestor(base, self.entry.range.head)? {
            return Ok(false);
        }
        for id in self.repo.list_commits(base, &[tip])? {
            if self.repo.read_commit(id)?.parents.len() < 2 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn squash_commits(&self, tip: Oid, tree: Oid) -> Result<Oid> {
        let QueueEntry { strand, range, .. } = self.entry;
        let writer =
            CommitWriter { repo: self.repo, ..CommitWriter::for_strand(self.engine, strand) };
        rebase::squash_commits(writer, &strand.name, &range.history, tip, tree)
    }

    fn rebase_commits(&mut self, tip: Oid, expected_tree: Oid) -> Result<Option<Oid>> {
        let Self { repo, entry, .. } = *self;
        rebase::rebase_commits(
            repo,
            &entry.range.history,
            tip,
            expected_tree,
            |base, ours, theirs| {
                let merge_outcome = repo.merge_trees(base, ours, theirs)?;
                Ok(match self.resolve_conflicts(merge_outcome, base, ours, theirs)? {
                    ReplayOutcome::Clean(tree) => Some(tree),
                    ReplayOutcome::Conflict(_) => None,
                })
            },
        )
    }

    /// Returns the tree of `merge_outcome`, with additions combined and lockfiles regenerated, or
    /// the conflict.
    fn resolve_conflicts(
        &mut self,
        merge_outcome: MergeOutcome,
        base: Oid,
        ours: Oid,
        theirs: Oid,
    ) -> Result<ReplayOutcome> {
        let (merge_outcome, combined_paths) =
            self.repo.keep_both_additions(merge_outcome, [base, ours, theirs])?;
        self.combined_paths.extend(combined_paths);
        match merge_outcome {
            MergeOutcome::Clean(tree) => Ok(ReplayOutcome::Clean(tree)),
            MergeOutcome::Conflict { paths, tree } => {
                self.regenerate_lockfiles(paths, tree, base, ours, theirs)
            }
        }
    }
}
