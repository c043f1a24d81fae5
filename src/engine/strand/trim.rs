//! Reverts the changes of a strand that are outside its contract.
//!
//! Everything is saved under a ref before any file is modified. Changes within the contract are
//! preserved, whether committed, staged or unstaged, and a user's commit is never rewritten.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::commit::{is_rewritable, open_idle_worktree, replace_draft_commit};
use crate::engine::Engine;
use crate::git::{Checkout, ExpectedRef, NewCommit, RefUpdate};
use crate::model::change::Change;
use crate::model::contract::violation::{Violation, ViolationKind};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::query::contract::explain_paths;
use crate::query::contract_check::{CheckScope, ContractCheck, check_contract};
use crate::query::strands::{ActiveStrands, load_active_strands};
use crate::text;

#[derive(Debug, Clone, Default, Serialize)]
pub struct TrimResult {
    pub paths: Vec<RepoPath>,
    /// The commit that contains the files from before the trim.
    #[serde(rename = "saved")]
    pub backup_commit: Option<Oid>,
    /// The violations that restoring whole files does not fix.
    pub violations: Vec<Violation>,
}

pub fn trim_strand(engine: &Engine, strand: &Strand, dry_run: bool) -> Result<TrimResult> {
    let _lock = engine.lock_strand(&strand.name)?;
    let active_strands = load_active_strands(&engine.workspace)?;
    let checkout = open_idle_worktree(engine, strand)?;
    let contract_check =
        check_contract(&engine.workspace, &active_strands, strand, CheckScope::Worktree)?;
    let paths = find_out_of_scope_paths(engine, &active_strands, strand, &contract_check)?;
    if dry_run || paths.is_empty() {
        let mut violations = contract_check.result.violations;
        violations.retain(|violation| paths.binary_search(&violation.path).is_err());
        return Ok(TrimResult { paths, backup_commit: None, violations });
    }
    let base = contract_check.range.base;
    let head = contract_check.range.head;
    let (backup_commit, files_tree) = save_trim_backup(engine, strand, &checkout, head, &paths)?;
    contract_check.repo.persist_objects()?;
    checkout.restore_paths(&paths, base, files_tree).map_err(|error| {
        let message = format!("cannot restore every file: {error:#}");
        let hint = format!(
            "move the blocking files and trim again; the original files are saved in {}",
            backup_commit.to_short_hex()
        );
        CommandError::fatal(ErrorCode::TrimStopped, message).with_hint(hint)
    })?;
    commit_trim(engine, strand, base, head, &paths)?;
    let message = format!(
        "was trimmed of {}, kept in {}",
        text::format_list(&paths),
        backup_commit.to_short_hex()
    );
    engine.record_event(Some(&strand.name), EventLevel::Step, message);
    let violations =
        check_contract(&engine.workspace, &active_strands, strand, CheckScope::Worktree)?
            .result
            .violations;
    Ok(TrimResult { paths, backup_commit: Some(backup_commit), violations })
}

/// Returns the sorted paths that differ from the base and that the contract denies. If a file was
/// renamed to such a path, its original path is included so that it is restored.
fn find_out_of_scope_paths(
    engine: &Engine,
    active_strands: &ActiveStrands,
    strand: &Strand,
    contract_check: &ContractCheck,
) -> Result<Vec<RepoPath>> {
    let path_violation_kinds = [
        ViolationKind::Overreach,
        ViolationKind::Collision,
        ViolationKind::Forbidden,
        ViolationKind::Protected,
    ];
    let violations = contract_check
        .result
        .violations
        .iter()
        .filter(|violation| path_violation_kinds.contains(&violation.kind));
    let violating_paths: Vec<_> = violations.map(|violation| violation.path.clone()).collect();
    // A manifest with a protected section can also contain allowed changes, so check each path.
    let decisions = explain_paths(
        &engine.workspace,
        active_strands,
        &contract_check.target,
        Some(strand),
        &violating_paths,
    )?;
    let denied_paths: BTreeSet<_> = decisions
        .iter()
        .filter(|decision| !(decision.is_allowed && decision.is_partly_protected))
        .map(|decision| &decision.path)
        // The base does not have an approved file, so restoring it would delete the file.
        .filter(|path| contract_check.contract.approved.iter().all(|file| file.path != **path))
        .collect();
    let committed_changes =
        contract_check.repo.diff_trees(contract_check.range.base, contract_check.range.head)?;
    let current_changes = &contract_check.result.changes;
    let written_paths: BTreeSet<_> =
        current_changes.iter().filter_map(Change::get_new_entry).map(|entry| &entry.path).collect();
    let mut paths = BTreeSet::new();
    for change in committed_changes.iter().chain(current_changes) {
        paths.extend(change.iter_paths().filter(|path| denied_paths.contains(path)).cloned());
        if let Change::Renamed { old: old_entry, new: new_entry } = change
            && denied_paths.contains(&new_entry.path)
            && !written_paths.contains(&old_entry.path)
        {
            paths.insert(old_entry.path.clone());
        }
    }
    Ok(paths.into_iter().collect())
}

/// Saves the worktree's files as a commit whose parents are `head`, the index and earlier trims.
/// The commit has the exact bytes of `paths`. Returns it, and the snapshot of the files.
fn save_trim_backup(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    head: Oid,
    paths: &[RepoPath],
) -> Result<(Oid, Oid)> {
    let backup_ref_name = strand.name.to_trimmed_ref();
    let write_backup_commit = |content_name, tree, parents, verbatim_files| {
        let message = format!("The {content_name} of {} before a trim", strand.name);
        let commit = NewCommit { tree, parents, message, author: None, is_public: false };
        engine.repo().write_backup_commit(commit, verbatim_files)
    };
    let staged_tree = checkout.write_staged_tree(engine.repo())?;
    let index_commit = write_backup_commit("index", staged_tree, vec![head], None)?;
    let parents =
        [head, index_commit].into_iter().chain(engine.repo().find_ref(&backup_ref_name)?).collect();
    let files_tree = checkout.write_snapshot(engine.repo())?;
    let verbatim_files = checkout.save_verbatim_files(files_tree, paths, engine.repo())?;
    let backup_commit = write_backup_commit("files", files_tree, parents, verbatim_files)?;
    let update = RefUpdate {
        name: backup_ref_name,
        expected: ExpectedRef::Any,
        new_id: Some(backup_commit),
    };
    ensure!(
        engine.repo().update_refs(&[update], "team: trim")?,
        "cannot update the trim backup ref of {}",
        strand.name
    );
    Ok((backup_commit, files_tree))
}

fn commit_trim(
    engine: &Engine,
    strand: &Strand,
    base: Oid,
    head: Oid,
    paths: &[RepoPath],
) -> Result<()> {
    let base_entries = engine.repo().open_tree(base)?.find_entries(paths)?.into_iter();
    let edits = base_entries.map(|entry| entry.map(|entry| (entry.mode, entry.id)));
    let tree = engine.repo().edit_tree(head, paths.iter().cloned().zip(edits))?;
    if tree == engine.repo().peel_to_tree(head)? {
        return Ok(());
    }
    let was_draft = is_rewritable(engine, strand, head)?;
    let message = if was_draft {
        engine.repo().read_commit(head)?.message
    } else {
        format!("Revert changes outside the contract of {}\n", strand.name)
    };
    let (commit, is_new_commit) = replace_draft_commit(engine, strand, head, tree, &message)?;
    let draft_commit = (was_draft && is_new_commit).then_some(commit);
    let updates = [
        RefUpdate {
            name: strand.branch.to_ref(),
            expected: ExpectedRef::Equals(head),
            new_id: Some(commit),
        },
        RefUpdate {
            name: strand.name.to_draft_ref(),
            expected: ExpectedRef::Any,
            new_id: draft_commit,
        },
    ];
    ensure!(
        engine.repo().update_refs(&updates, "team: trim")?,
        "{} moved during the trim",
        strand.branch
    );
    Ok(())
}
