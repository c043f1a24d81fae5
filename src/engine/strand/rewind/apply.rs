//! Executes a rewind so that a crash at any point loses no data.
//!
//! Both states are pinned under the turns ref, and the plan is stored, before anything changes.
//! Moving the branch is the commit point. Each later step is idempotent, so recovery repeats them.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use crate::engine::Engine;
use crate::engine::strand::commit::{open_idle_worktree, save_snapshot};
use crate::engine::strand::create::prepare_worktree_or_warn;
use crate::engine::strand::unfiltered::warn_about_missing_originals;
use crate::gate::affects_setup;
use crate::git::{Checkout, ExpectedRef, NewCommit, RefUpdate};
use crate::model::change::{Change, FileMode};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::strand::rewind::{Rewind, RewindPlan, StrandState};
use crate::model::strand::{Phase, Strand, Suspension};
use crate::text;

/// Applies `plan` to `strand`, whose lock the caller holds. Returns a commit of the replaced files.
pub(super) fn apply_plan(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    mut plan: RewindPlan,
) -> Result<Oid> {
    let message =
        format!("{} is in the main checkout, which a rewind does not modify", strand.name);
    ensure!(
        !checkout.is_main(),
        CommandError::refused(ErrorCode::MainCheckout, message).with_hint("git reflog")
    );
    let old_files = plan.old_state.files;
    let changes = engine.repo().diff_trees_without_renames(old_files, plan.new_state.files)?;
    require_saved_paths(strand, checkout, &plan, &changes)?;
    let changed_paths = Vec::from_iter(changes.iter().map(Change::get_path).cloned());
    plan.old_state.verbatim_files =
        checkout.save_verbatim_files(old_files, &changed_paths, engine.repo())?;
    let RewindPlan { old_state, new_state, .. } = &plan;
    pin_state(engine, strand, checkout, new_state)?;
    let backup_commit = pin_state(engine, strand, checkout, old_state)?;
    // A live run must not continue from a worktree that a crash leaves half rewound.
    if has_live_run(engine, strand)? && !strand.is_paused_or_stopped() {
        engine.store().set_suspension(strand.id, Some(&Suspension::Paused))?;
    }
    let new_branch = &new_state.branch;
    let updates = [
        RefUpdate {
            name: strand.branch.to_ref(),
            expected: ExpectedRef::Equals(old_state.branch.head),
            new_id: Some(new_branch.head),
        },
        RefUpdate {
            name: strand.name.to_draft_ref(),
            expected: ExpectedRef::Any,
            new_id: new_branch.is_draft.then_some(new_branch.head),
        },
    ];
    let rewind = engine.store().add_rewind(strand.id, plan)?;
    if !engine.repo().update_refs(&updates, "team: rewind")? {
        engine.store().delete_rewind(rewind.id)?;
        anyhow::bail!("{} moved while it was being rewound", strand.branch);
    }
    finish_rewind(engine, strand, checkout, &rewind)?;
    if !strand.is_adopted && affects_setup(checkout, &changes) {
        prepare_worktree_or_warn(engine, strand);
    }
    Ok(backup_commit)
}

pub(super) fn has_live_run(engine: &Engine, strand: &Strand) -> Result<bool> {
    strand.run.map_or(Ok(false), |run_id| engine.workspace.has_live_driver(run_id))
}

/// Fails if `changes` would overwrite data that no tree has: an ignored file or a submodule's files.
fn require_saved_paths(
    strand: &Strand,
    checkout: &Checkout,
    plan: &RewindPlan,
    changes: &[Change],
) -> Result<()> {
    let mut paths = checkout.find_occupied_paths(changes);
    let old_entries = changes.iter().filter_map(Change::get_old_entry);
    let submodules = Vec::from_iter(old_entries.filter(|entry| entry.mode == FileMode::Submodule));
    if !submodules.is_empty() {
        let overwritten_paths =
            checkout.find_overwritten_paths(plan.old_state.files, plan.new_state.files)?;
        let submodule_paths = submodules.into_iter().map(|entry| entry.path.clone());
        paths.extend(submodule_paths.filter(|path| overwritten_paths.contains(path)));
    }
    let message = format!(
        "{} has ignored files or submodules that would be overwritten: {}",
        strand.name,
        text::format_list(&paths)
    );
    let hint = format!("move them out of {}", text::quote_path(&strand.path));
    ensure!(paths.is_empty(), CommandError::refused(ErrorCode::InTheWay, message).with_hint(hint));
    Ok(())
}

/// Adds a commit of the files of `state` to the turns ref, with its head and index as parents.
fn pin_state(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    state: &StrandState,
) -> Result<Oid> {
    let write_commit = |tree, parents, content_name: &str, verbatim_files| {
        let message = format!("The {content_name} of {} at a rewind\n", strand.name);
        let commit = NewCommit { tree, parents, message, author: None, is_public: false };
        engine.repo().write_backup_commit(commit, verbatim_files)
    };
    let mut update = save_snapshot(engine, strand, checkout, state.files)?;
    let index_commit = write_commit(state.staged, vec![state.branch.head], "index", None)?;
    let parents = update.new_id.into_iter().chain([index_commit]).collect();
    let commit = write_commit(state.files, parents, "files", state.verbatim_files)?;
    update.new_id = Some(commit);
    ensure!(
        engine.repo().update_refs(&[update], "team: save a snapshot")?,
        "cannot update {}",
        strand.name.to_turns_ref()
    );
    Ok(commit)
}

fn finish_rewind(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    rewind: &Rewind,
) -> Result<()> {
    let RewindPlan { old_state, new_state, .. } = &rewind.plan;
    let changes = engine.repo().diff_trees_without_renames(old_state.files, new_state.files)?;
    checkout.apply_changes(&changes)?;
    let changed_paths: HashSet<_> = changes.iter().map(Change::get_path).collect();
    let is_changed = |path: &_| changed_paths.contains(path);
    let filtered_paths =
        checkout.restore_verbatim_files(new_state.verbatim_files, new_state.files, is_changed)?;
    warn_about_missing_originals(engine, strand, &filtered_paths);
    checkout.reset_index(new_state.staged)?;
    engine.store().complete_rewind(strand, rewind)
}

/// Completes each rewind that was interrupted after its branch moved, and deletes the others. Edits
/// made since the interruption are saved in a snapshot first.
pub fn recover_rewinds(engine: &Engine) -> Result<()> {
    for rewind in engine.store().list_unfinished_rewinds()? {
        let strand = engine.store().load_strand(rewind.strand)?;
        let Some(_lock) = engine.try_lock_strand(&strand.name)? else { continue };
        if !engine.store().list_unfinished_rewinds()?.contains(&rewind) {
            continue;
        }
        let outcome = match recover_rewind(engine, &strand, &rewind) {
            Ok(outcome) => outcome.to_owned(),
            Err(error) => format!("cannot be finished yet: {error:#}"),
        };
        let message = format!("has a rewind that was interrupted, and {outcome}");
        engine.emit(Some(&strand.name), EventLevel::Attention, message);
    }
    Ok(())
}

/// Returns a phrase that describes the outcome.
fn recover_rewind(engine: &Engine, strand: &Strand, rewind: &Rewind) -> Result<&'static str> {
    let new_branch = &rewind.plan.new_state.branch;
    let head = engine.repo().find_branch_tip(&strand.branch)?;
    if strand.phase != Phase::Open || head != Some(new_branch.head) {
        let old_branch = &rewind.plan.old_state.branch;
        if strand.phase == Phase::Open && head == Some(old_branch.head) {
            restore_draft_ref(engine, strand, old_branch.is_draft.then_some(old_branch.head))?;
        }
        engine.store().delete_rewind(rewind.id)?;
        return Ok("is now rolled back");
    }
    let checkout = open_idle_worktree(engine, strand)?;
    let tree = checkout.write_snapshot(engine.repo())?;
    let update = save_snapshot(engine, strand, &checkout, tree)?;
    engine.repo().update_refs(&[update], "team: save a snapshot")?;
    restore_draft_ref(engine, strand, new_branch.is_draft.then_some(new_branch.head))?;
    finish_rewind(engine, strand, &checkout, rewind)?;
    Ok("is now finished")
}

/// Sets the draft ref of `strand`. A crash can separate its update from that of the branch.
fn restore_draft_ref(engine: &Engine, strand: &Strand, new_id: Option<Oid>) -> Result<()> {
    let update = RefUpdate { name: strand.name.to_draft_ref(), expected: ExpectedRef::Any, new_id };
    engine.repo().update_refs(&[update], "team: rewind").map(drop)
}
