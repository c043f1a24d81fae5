//! Resolves a conflict that affects only lockfiles, by running their package manager on the merged
//! manifests.

use anyhow::Result;

use super::replay::{MergeConflict, ReplayOutcome, Replayer};
use crate::gate::RelockOutcome;
use crate::git::NewCommit;
use crate::model::contract::manifest;
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

impl Replayer<'_> {
    /// Returns `tree` with the conflicting `paths` regenerated. Returns a conflict if any of them is
    /// not a lockfile that can be regenerated.
    pub(super) fn regenerate_lockfiles(
        &mut self,
        paths: Vec<RepoPath>,
        tree: Oid,
        base: Oid,
        ours: Oid,
        theirs: Oid,
    ) -> Result<ReplayOutcome> {
        let strand_changes = self.repo.diff_trees_without_renames(base, theirs)?;
        let target_tree = self.repo.open_tree(ours)?;
        let mut jobs = Vec::new();
        for path in &paths {
            // The package manager starts from the lockfile in `ours`, and derives the strand's
            // changes from the manifests. If the strand changed no manifest, they would be lost.
            let has_manifest_change = strand_changes
                .iter()
                .any(|change| manifest::pins_manifest(path, change.get_path()));
            match (manifest::get_relock_command(path), target_tree.find_entry(path)?) {
                (Some(command), Some(entry)) if has_manifest_change => jobs.push((entry, command)),
                _ => return Ok(ReplayOutcome::Conflict(MergeConflict::Paths(paths))),
            }
        }
        let initial_lockfiles =
            jobs.iter().map(|(entry, _)| (entry.path.clone(), Some((entry.mode, entry.id))));
        let mut tree = self.repo.edit_tree(tree, initial_lockfiles)?;
        let name = &self.entry.strand.name;
        for (entry, command) in jobs {
            self.engine.emit(
                Some(name),
                EventLevel::Activity,
                format!("regenerating {}", entry.path),
            );
            let temporary_commit = self.repo.write_commit(&NewCommit {
                tree,
                parents: vec![ours],
                message: format!("Regenerate {}", entry.path),
                author: None,
                is_public: false,
            })?;
            self.repo.persist_objects()?;
            let relock_result =
                self.engine.with_gate_runner(self.target, Some(name), |runner| {
                    runner.regenerate_lockfile(temporary_commit, &entry.path, command)
                })?;
            let blob_id = match relock_result {
                RelockOutcome::Regenerated { content } => self.repo.write_blob(&content)?,
                RelockOutcome::Failed { reason } => {
                    return Ok(ReplayOutcome::Conflict(MergeConflict::Lockfiles(paths, reason)));
                }
            };
            if blob_id == entry.id {
                let reason = format!("`{command}` kept none of the strand's lockfile changes");
                return Ok(ReplayOutcome::Conflict(MergeConflict::Lockfiles(paths, reason)));
            }
            tree = self.repo.edit_tree(tree, [(entry.path, Some((entry.mode, blob_id)))])?;
        }
        self.regenerated_paths.extend(paths);
        Ok(ReplayOutcome::Clean(tree))
    }
}
