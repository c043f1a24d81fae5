//! Recreates or reconnects a strand's branch or worktree after a manual deletion, move or copy. No
//! file is overwritten.

use anyhow::{Context, Result, ensure};

use super::create::prepare_worktree_or_warn;
use super::pool::add_worktree;
use crate::engine::Engine;
use crate::git::{ExpectedRef, Head, RefUpdate};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::query::damage::{Damage, DamageKind, find_strand_damage};
use crate::query::location::{get_default_path, is_foreign_root};

/// Repairs one result of [`crate::query::damage::find_damage`]. Returns a description of the
/// repair, or `None` if `damage` no longer exists.
pub fn repair_damage(engine: &Engine, damage: &Damage) -> Result<Option<String>> {
    let _lock = engine.lock_strand(&damage.name)?;
    let strand = engine.store().load_strand(damage.strand)?;
    if !find_strand_damage(&engine.workspace, &strand)?.contains(&damage.kind) {
        return Ok(None);
    }
    let branch_head = Head::Branch(strand.branch.clone());
    let find_registration = || engine.repo().find_registration(strand.name.as_str(), &strand.path);
    let description = match &damage.kind {
        DamageKind::MissingBranch { last_commit: None } => {
            let message = format!("{damage}, and no earlier commit of the branch is known");
            let error = CommandError::refused(ErrorCode::NoBranch, message);
            return Err(error.with_hint(format!("git team rm {}", strand.name)).into());
        }
        DamageKind::MissingBranch { last_commit: Some(commit) } => {
            create_branch(engine, &strand, *commit)?;
            format!("has its branch restored at {}", commit.to_short_hex())
        }
        DamageKind::RenamedBranch { new_branch } if strand.is_adopted => {
            engine.store().set_branch(strand.id, new_branch)?;
            format!("now has the branch {new_branch}")
        }
        DamageKind::RenamedBranch { new_branch } => {
            // Removing a strand deletes its branch, so the strand must not take over the user's.
            let tip = engine.repo().find_branch_tip(new_branch)?;
            create_branch(
                engine,
                &strand,
                tip.with_context(|| format!("{new_branch} does not exist"))?,
            )?;
            find_registration()?.map_or(Ok(()), |checkout| checkout.set_head(&branch_head))?;
            format!("is on {} again, and {new_branch} is kept", strand.branch)
        }
        DamageKind::DisconnectedWorktree { path } => {
            let registration = find_registration()?
                .with_context(|| format!("{} is no longer registered", strand.path.display()))?;
            let checkout = registration.reconnect_to(path)?;
            engine.store().set_path(strand.id, checkout.path())?;
            format!("is reconnected to {}, with its files unchanged", checkout.path().display())
        }
        DamageKind::MissingWorktree | DamageKind::ForeignWorktree { .. } => {
            // The detached HEAD of the registration may be the only reference to its commit.
            let registration = find_registration()?;
            let head = match registration.as_ref().map(|checkout| checkout.read_head()) {
                Some(Ok(detached_head @ Head::Detached(_))) => detached_head,
                _ => branch_head,
            };
            let is_path_usable = damage.kind == DamageKind::MissingWorktree
                && strand
                    .path
                    .parent()
                    .is_some_and(|root| root.exists() && !is_foreign_root(&engine.workspace, root));
            let mut strand = strand.clone();
            if !is_path_usable {
                strand.path = get_default_path(&engine.workspace, &strand)?;
                // `add_worktree` replaces the registration at its path.
                if let Some(registration) = registration {
                    registration.move_registration(&strand.path)?;
                }
                engine.store().set_path(strand.id, &strand.path)?;
            }
            add_worktree(engine, &strand, &head)?;
            prepare_worktree_or_warn(engine, &strand);
            "has a new worktree".to_owned()
        }
        DamageKind::UnregisteredWorktree => {
            engine.repo().reattach_worktree(&strand.path, &branch_head)?;
            "has its worktree registered again, with its files unchanged".to_owned()
        }
        DamageKind::MovedWorktree { new_path } => {
            if let Some(checkout) = engine.repo().find_checkout(new_path)? {
                checkout.reconnect_to(new_path)?;
            }
            engine.store().set_path(strand.id, new_path)?;
            format!("is now recorded at {}", new_path.display())
        }
    };
    engine.record_event(Some(&strand.name), EventLevel::Step, &description);
    Ok(Some(format!("{} {description}", strand.name)))
}

fn create_branch(engine: &Engine, strand: &Strand, commit: Oid) -> Result<()> {
    let name = strand.branch.to_ref();
    let creation = RefUpdate { name, expected: ExpectedRef::Absent, new_id: Some(commit) };
    let is_created = engine.repo().update_refs(&[creation], "team: repair")?;
    ensure!(is_created, "{} was created during its repair", strand.branch);
    Ok(())
}
