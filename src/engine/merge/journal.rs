//! Executes landings, removals and undos so that a crash at any point loses no data.
//!
//! The operation is stored, and its commits are pinned, before anything changes. Updating the target
//! is the commit point: an entry whose target was updated is completed, by this process or the next
//! command, and any other entry is rolled back. Every step after the update is therefore idempotent.

use anyhow::{Context, Result};

use super::land::finish_landing;
use super::reversal::finish_reversal;
use crate::engine::Engine;
use crate::engine::strand::remove::{RemovedStrand, check_and_remove};
use crate::engine::strand::saved_work::skip_saved_journal_ids;
use crate::git::{Checkout, ExpectedRef, FastForwardOutcome, NewCommit, RefUpdate};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::merge::journal::{
    BranchUpdate, EntryId, EntryStage, JournalEntry, JournalStrand, Operation,
};
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::name::Branch;
use crate::query::landings::JOURNAL_LOCK;
use crate::sys::fs::lock::Lock;
use crate::text;

/// The exclusive lock for journal writes. Interrupted target updates are recovered on acquisition.
pub struct JournalLock {
    _lock: Lock,
}

/// Returns the journal member for `strand`, with its stored landing.
pub(super) fn capture_member(
    engine: &Engine,
    strand: &Strand,
    head: Option<Oid>,
) -> Result<JournalStrand> {
    let Strand { id, name, base, dependencies: after, .. } = strand.clone();
    Ok(JournalStrand {
        strand: id,
        name,
        head,
        base,
        dependencies: after,
        previous_landing: engine.store().find_landing(id)?,
    })
}

/// Removes all of `strands` so that `undo` can restore them, or refuses before removing any. With
/// `force`, work that exists nowhere else is saved instead of causing a refusal.
pub fn remove_strands(
    engine: &Engine,
    strands: &[Strand],
    force: bool,
) -> Result<Vec<RemovedStrand>> {
    check_and_remove(engine, strands, force, |live_strands| journal_removal(engine, live_strands))
}

/// Records the removal of `strands` for `undo`. Each removal is atomic by itself, so the entry is
/// stored as complete and needs no recovery.
fn journal_removal(engine: &Engine, strands: &[Strand]) -> Result<()> {
    let members =
        strands.iter().map(|strand| capture_member(engine, strand, None)).collect::<Result<_>>()?;
    let _journal_lock = lock_journal(engine)?;
    engine.store().add_journal_entry(Operation::Remove(members), EntryStage::Done).map(drop)
}

/// Acquires the exclusive journal lock, and recovers unfinished entries before it returns.
pub fn lock_journal(engine: &Engine) -> Result<JournalLock> {
    let journal_lock =
        JournalLock { _lock: Lock::acquire(&engine.store().get_lock_path(JOURNAL_LOCK))? };
    recover_entries(engine, &journal_lock)?;
    skip_saved_journal_ids(engine)?;
    Ok(journal_lock)
}

/// Recovers the entries of crashed commands, unless another process holds the journal lock.
pub fn recover_journal(engine: &Engine) -> Result<()> {
    if engine.store().list_unfinished_entries()?.is_empty() {
        return Ok(());
    }
    match Lock::try_acquire(&engine.store().get_lock_path(JOURNAL_LOCK))? {
        Some(lock) => recover_entries(engine, &JournalLock { _lock: lock }),
        None => Ok(()),
    }
}

/// Executes `operation` atomically. An outcome other than `Completed` means that nothing changed.
pub(super) fn execute_operation(
    engine: &Engine,
    _journal_lock: &JournalLock,
    operation: Operation,
) -> Result<FastForwardOutcome> {
    if let Some(branch_update) = operation.get_branch_update()
        && let Some(refusal) = find_update_blocker(engine, branch_update)?
    {
        return Ok(refusal);
    }
    tracing::debug!(operation = %operation, "starting journal entry");
    let entry = engine.store().add_journal_entry(operation, EntryStage::Started)?;
    let update_result =
        pin_entry(engine, &entry).and_then(|()| match entry.operation.get_branch_update() {
            Some(branch_update) => update_branch(engine, branch_update),
            None => Ok(FastForwardOutcome::Completed),
        });
    if !matches!(update_result, Ok(FastForwardOutcome::Completed))
        && !recover_branch_update(engine, &entry)?
    {
        delete_entry(engine, entry.id)?;
        return update_result;
    }
    finish_entry(engine, &entry).with_context(|| {
        format!("cannot finish {}; the next command will retry it", entry.operation)
    })?;
    Ok(FastForwardOutcome::Completed)
}

/// Deletes the entry `id` and unpins its commits, after which it cannot be undone.
pub fn delete_entry(engine: &Engine, id: EntryId) -> Result<()> {
    let deletion = RefUpdate { name: id.to_pin_ref(), expected: ExpectedRef::Any, new_id: None };
    engine.repo().update_refs(&[deletion], "team: unpin")?;
    engine.store().delete_journal_entry(id)
}

/// Returns the checkout of `branch`, or an error if a git operation is in progress there.
pub(super) fn find_idle_checkout(engine: &Engine, branch: &Branch) -> Result<Option<Checkout>> {
    let Some(checkout) = engine.repo().find_checkout_for_branch(branch)? else { return Ok(None) };
    let Some(operation) = checkout.detect_operation() else { return Ok(Some(checkout)) };
    let directory = checkout.path().display();
    let message = format!("{branch} is in the middle of a {operation} in {directory}");
    let hint = format!("finish or abort the {operation}; see git status");
    Err(CommandError::refused(ErrorCode::InProgress, message).with_hint(hint).into())
}

/// Applies `branch_update` without a journal entry. Returns false if the update is blocked.
pub(super) fn advance_branch(engine: &Engine, branch_update: &BranchUpdate) -> Result<bool> {
    let checkout = engine.repo().find_checkout_for_branch(&branch_update.branch)?;
    if checkout.as_ref().is_some_and(|checkout| checkout.detect_operation().is_some()) {
        return Ok(false);
    }
    if let Some(checkout) = checkout {
        checkout.recover_branch_update(branch_update)?;
    }
    Ok(find_update_blocker(engine, branch_update)?.is_none()
        && update_branch(engine, branch_update)? == FastForwardOutcome::Completed)
}

fn find_update_blocker(
    engine: &Engine,
    branch_update: &BranchUpdate,
) -> Result<Option<FastForwardOutcome>> {
    if engine.repo().find_branch_tip(&branch_update.branch)? != Some(branch_update.from) {
        return Ok(Some(FastForwardOutcome::HeadMoved));
    }
    let Some(checkout) = find_idle_checkout(engine, &branch_update.branch)? else {
        return Ok(None);
    };
    let paths = checkout.find_blocking_paths(branch_update.from, branch_update.to)?;
    let reason = format!("it would overwrite your changes to {}", text::format_list(&paths));
    Ok((!paths.is_empty()).then_some(FastForwardOutcome::Rejected(reason)))
}

fn update_branch(engine: &Engine, branch_update: &BranchUpdate) -> Result<FastForwardOutcome> {
    if let Some(checkout) = find_idle_checkout(engine, &branch_update.branch)? {
        return checkout.apply_branch_update(branch_update);
    }
    let update = RefUpdate {
        name: branch_update.branch.to_ref(),
        expected: ExpectedRef::Equals(branch_update.from),
        new_id: Some(branch_update.to),
    };
    let is_updated = engine.repo().update_refs(&[update], "git team")?;
    Ok(if is_updated { FastForwardOutcome::Completed } else { FastForwardOutcome::HeadMoved })
}

/// Repairs the target's checkout after an interrupted update. Returns true if `entry` reached its
/// commit point: its branch was updated or, if it has no branch update, its commits were pinned.
fn recover_branch_update(engine: &Engine, entry: &JournalEntry) -> Result<bool> {
    let Some(branch_update) = entry.operation.get_branch_update() else {
        return Ok(engine.repo().find_ref(&entry.id.to_pin_ref())?.is_some());
    };
    if let Some(checkout) = engine.repo().find_checkout_for_branch(&branch_update.branch)? {
        checkout.recover_branch_update(branch_update)?;
    }
    let Some(tip) = engine.repo().find_branch_tip(&branch_update.branch)? else { return Ok(false) };
    // Commits that were never pinned may have been garbage-collected.
    let tip_contains = |commit| {
        anyhow::Ok(engine.repo().has_object(commit) && engine.repo().is_ancestor(commit, tip)?)
    };
    let is_rewind = matches!(&entry.operation, Operation::Undo(reversal) if !reversal.is_revert);
    // In a rewind, `to` is an ancestor of `from`, so the tip must also have lost `from`.
    let must_drop_old_tip = is_rewind && branch_update.from != branch_update.to;
    Ok(tip_contains(branch_update.to)? && !(must_drop_old_tip && tip_contains(branch_update.from)?))
}

fn pin_entry(engine: &Engine, entry: &JournalEntry) -> Result<()> {
    let commit = engine.repo().write_commit(&NewCommit {
        tree: engine.repo().get_empty_tree_id(),
        parents: entry.operation.list_commits(),
        message: format!("Pin the commits of {}", entry.operation),
        author: None,
        is_public: false,
    })?;
    let pin_update =
        RefUpdate { name: entry.id.to_pin_ref(), expected: ExpectedRef::Any, new_id: Some(commit) };
    engine.repo().update_refs(&[pin_update], "team: pin").map(drop)
}

fn recover_entries(engine: &Engine, _journal_lock: &JournalLock) -> Result<()> {
    for entry in engine.store().list_unfinished_entries()? {
        let operation = &entry.operation;
        let is_committed = entry.stage == EntryStage::Committed
            || recover_branch_update(engine, &entry)
                .with_context(|| format!("cannot recover {operation}"))?;
        let outcome = if is_committed {
            // The remaining steps affect only this entry's strands, so a failure must not block others.
            match finish_entry(engine, &entry) {
                Ok(()) => "is now finished".to_owned(),
                Err(error) => format!("cannot be finished yet: {error:#}"),
            }
        } else {
            delete_entry(engine, entry.id)?;
            "is now rolled back".to_owned()
        };
        engine.emit(
            None,
            EventLevel::Attention,
            format!("{operation} was interrupted, and {outcome}"),
        );
    }
    Ok(())
}

fn finish_entry(engine: &Engine, entry: &JournalEntry) -> Result<()> {
    engine.store().set_journal_stage(entry.id, EntryStage::Committed)?;
    match &entry.operation {
        Operation::Merge(landing) => finish_landing(engine, landing)?,
        Operation::Remove(_) => {}
        Operation::Undo(reversal) => {
            finish_reversal(engine, reversal)?;
            delete_entry(engine, reversal.undone_entry_id)?;
            return delete_entry(engine, entry.id);
        }
    }
    engine.store().set_journal_stage(entry.id, EntryStage::Done)
}
