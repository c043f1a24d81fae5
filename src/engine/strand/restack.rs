//! Moves a strand's branch and then its worktree. The move is recorded first, so that the next
//! command can complete it after a crash.

use anyhow::{Result, ensure};

use super::commit::save_snapshot;
use crate::engine::Engine;
use crate::git::{Checkout, ExpectedRef, Head, RefUpdate};
use crate::model::change::Change;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::strand::Strand;
use crate::model::strand::restack::Restack;
use crate::text;

/// Updates the branch and then the worktree, as `restack` describes. Returns the file changes.
pub fn apply_restack(
    engine: &Engine,
    strand: &Strand,
    restack: &Restack,
    is_draft: bool,
) -> Result<Vec<Change>> {
    let Restack { old_head, new_head, .. } = *restack;
    let changes = engine.repo().diff_trees_without_renames(old_head, new_head)?;
    let checkout = find_branch_checkout(engine, strand)?;
    let mut updates = vec![RefUpdate {
        name: strand.branch.to_ref(),
        expected: ExpectedRef::Equals(old_head),
        new_id: Some(new_head),
    }];
    if old_head != new_head {
        updates.push(RefUpdate {
            name: strand.name.to_draft_ref(),
            expected: ExpectedRef::Any,
            new_id: is_draft.then_some(new_head),
        });
    }
    if let Some(checkout) = &checkout {
        // This fails if the index has unresolved conflicts.
        checkout.write_staged_tree(&engine.repo().with_memory_store())?;
        let overwritten_paths = checkout.find_overwritten_paths(old_head, new_head)?;
        if !overwritten_paths.is_empty() {
            let name = &strand.name;
            let paths = text::format_list(overwritten_paths);
            let message =
                format!("{name} has uncommitted files that a sync would overwrite: {paths}");
            let hint = format!("commit or move them, then: git team sync {name}");
            return Err(CommandError::refused(ErrorCode::Dirty, message).with_hint(hint).into());
        }
        updates.push(save_snapshot(
            engine,
            strand,
            checkout,
            engine.repo().peel_to_tree(old_head)?,
        )?);
    }
    engine.store().set_restack(strand.id, Some(restack))?;
    let is_updated = engine.repo().update_refs(&updates, "team: sync")?;
    finish_restack(engine, strand, restack, checkout.as_ref())?;
    ensure!(is_updated, "{} moved while it was being synced", strand.branch);
    Ok(changes)
}

fn finish_restack(
    engine: &Engine,
    strand: &Strand,
    restack: &Restack,
    checkout: Option<&Checkout>,
) -> Result<()> {
    let head = engine.repo().find_branch_tip(&strand.branch)?;
    if let Some(checkout) = checkout.filter(|_| head == Some(restack.new_head)) {
        checkout.apply_changes(
            &engine.repo().diff_trees_without_renames(restack.old_head, restack.new_head)?,
        )?;
    }
    if let Some(head) = head.filter(|head| *head != restack.old_head || *head == restack.new_head)
        && engine.repo().is_ancestor(restack.new_head, head)?
    {
        engine.store().set_base(
            strand.id,
            strand.start_commit,
            restack.base,
            &restack.dependencies,
        )?;
    }
    engine.store().set_restack(strand.id, None)
}

/// Returns the worktree that has the strand's branch checked out, or an error if a sync must not
/// modify that worktree.
fn find_branch_checkout(engine: &Engine, strand: &Strand) -> Result<Option<Checkout>> {
    let Strand { name, branch, target, .. } = strand;
    let strand_checkout = engine.repo().find_checkout(&strand.path)?;
    let is_on_branch = |checkout: &Checkout| {
        checkout.read_head().is_ok_and(|head| head == Head::Branch(branch.clone()))
    };
    let checkout = match strand_checkout.filter(is_on_branch) {
        Some(checkout) => checkout,
        None => match engine.repo().find_checkout_for_branch(branch)? {
            Some(checkout) => checkout,
            None => return Ok(None),
        },
    };
    let (reason, hint) = match checkout.detect_operation() {
        Some(operation) => (
            format!("is in the middle of a {operation}"),
            format!("git -C {} status", text::quote_path(checkout.path())),
        ),
        None if checkout.is_main() => (
            "is checked out in the main checkout, which sync does not modify".into(),
            format!("git merge {target}"),
        ),
        None => return Ok(Some(checkout)),
    };
    Err(CommandError::refused(ErrorCode::Dirty, format!("{name} {reason}")).with_hint(hint).into())
}

/// Updates the worktree of each strand whose sync was interrupted after its branch moved. Edits made
/// since the interruption are saved in a snapshot first.
pub fn recover_restacks(engine: &Engine) -> Result<()> {
    for (id, _) in engine.store().list_restacks()? {
        let strand = engine.store().load_strand(id)?;
        let Some(_lock) = engine.try_lock_strand(&strand.name)? else { continue };
        let recover_restack = |restack: &Restack| {
            let checkout = find_branch_checkout(engine, &strand)?;
            if let Some(checkout) = &checkout {
                let tree = checkout.write_snapshot(engine.repo())?;
                let snapshot_update = save_snapshot(engine, &strand, checkout, tree)?;
                engine.repo().update_refs(&[snapshot_update], "team: save a snapshot")?;
            }
            finish_restack(engine, &strand, restack, checkout.as_ref())
        };
        if let Some((_, restack)) =
            engine.store().list_restacks()?.iter().find(|(strand_id, _)| *strand_id == id)
            && let Err(error) = recover_restack(restack)
        {
            engine.emit(
                Some(&strand.name),
                EventLevel::Attention,
                format!("has an incomplete sync: {error:#}"),
            );
        }
    }
    Ok(())
}
