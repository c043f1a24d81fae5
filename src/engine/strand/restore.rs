//! Restores an archived strand: its branch, contract, worktree, uncommitted and preserved files.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::archive::{delete_archive, recover_archive};
use super::backup::{
    get_saved_files_directory, get_saved_modules_path, has_only_directory_ancestors, move_files,
};
use super::contract::lock_ownership;
use super::create::prepare_worktree_or_warn;
use super::pool::add_worktree;
use super::reserve::allocate_ports;
use super::unfiltered::warn_about_missing_originals;
use crate::engine::Engine;
use crate::git::{ExpectedRef, Head, RefUpdate};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::archive::{ArchiveStage, StrandBackup};
use crate::model::strand::{Phase, Strand, StrandId};
use crate::query::contract_check::open_worktree;
use crate::query::location::relocate_strand;
use crate::sys::fs::file;
use crate::text;

/// Returns an error if the strand's backup was deleted, or its name, branch or path is in use.
pub fn check_restorable(engine: &Engine, id: StrandId) -> Result<()> {
    let strand = engine.store().load_strand(id)?;
    if strand.is_live() {
        Ok(())
    } else {
        load_backup(engine, &relocate_strand(&engine.workspace, strand)?).map(drop)
    }
}

fn load_backup(engine: &Engine, strand: &Strand) -> Result<StrandBackup> {
    let Strand { name, branch, path, .. } = strand;
    let build_refusal = |reason: String, hint: String| {
        Err(CommandError::refused(
            ErrorCode::CannotRevive,
            format!("cannot restore {name}: {reason}"),
        )
        .with_hint(hint)
        .into())
    };
    let Some(archive) = engine.store().find_archive(strand.id)? else {
        return build_refusal("its backup has been deleted".into(), "git reflog".into());
    };
    if engine.store().has_live_name(name)? {
        return build_refusal(
            "another strand has its name".into(),
            format!("git team merge {name}"),
        );
    }
    if !strand.is_adopted && archive.stage == ArchiveStage::Archived {
        let branch_tip = engine.repo().find_branch_tip(branch)?;
        if branch_tip.is_some() && branch_tip != archive.backup.head {
            let hint = format!("git branch -m {branch} NEW-NAME");
            return build_refusal(format!("there is another branch {branch}"), hint);
        }
        if path.symlink_metadata().is_ok() {
            let hint = "move the existing path".into();
            return build_refusal(format!("{} already exists", path.display()), hint);
        }
    }
    Ok(archive.backup)
}

/// Claims ports for the archived strands among `ids`, in one allocation. Each keeps its port if that
/// is still free.
pub fn reclaim_ports(engine: &Engine, ids: impl Iterator<Item = StrandId>) -> Result<()> {
    let _ownership_lock = lock_ownership(engine)?;
    let mut strands: Vec<_> =
        ids.map(|id| engine.store().load_strand(id)).collect::<Result<_>>()?;
    strands.retain(|strand| !strand.is_live());
    let previous_ports = Vec::from_iter(strands.iter().map(|strand| strand.port));
    let mut ports = BTreeSet::from_iter(allocate_ports(engine, &previous_ports, strands.len())?);
    strands.retain(|strand| !ports.remove(&strand.port));
    strands
        .iter()
        .zip(ports)
        .try_for_each(|(strand, port)| engine.store().set_port(strand.id, port))
}

/// Restores the strand `id`, at the commit `head_override` if set. A live strand is not modified, so
/// this is idempotent.
pub fn restore_strand(engine: &Engine, id: StrandId, head_override: Option<Oid>) -> Result<Strand> {
    let strand = engine.store().load_strand(id)?;
    if strand.is_live() {
        return Ok(strand);
    }
    let _lock = engine.lock_strand(&strand.name)?;
    let strand = relocate_strand(&engine.workspace, strand)?;
    recover_archive(engine, &strand)?;
    let mut setup_edits = Vec::new();
    if !engine.store().load_strand(id)?.is_live() {
        let _ownership_lock = lock_ownership(engine)?;
        let mut backup = load_backup(engine, &strand)?;
        if let Some(commit) = head_override {
            backup.draft = head_override.filter(|_| backup.draft == backup.head);
            backup.head = head_override;
            if let Some(worktree) = &mut backup.worktree {
                worktree.branch = Some(strand.branch.clone());
                worktree.index_tree = None;
                worktree.worktree_tree = engine.repo().peel_to_tree(commit)?;
            }
        }
        engine.store().save_archive(id, ArchiveStage::Restoring, &backup)?;
        restore_archive(engine, &strand, &backup)?;
        setup_edits = backup.worktree.map(|worktree| worktree.setup_edits).unwrap_or_default();
    }
    let strand = engine.store().load_strand(id)?;
    if !strand.is_adopted && open_worktree(&engine.workspace, &strand).is_ok() {
        prepare_worktree_or_warn(engine, &strand);
        restore_setup_edits(&strand, &setup_edits)?;
    }
    report_unrestored_files(engine, &strand);
    Ok(strand)
}

/// Moves the saved `setup_edits` into the worktree, replacing the files that setup has just written.
fn restore_setup_edits(strand: &Strand, setup_edits: &[RepoPath]) -> Result<()> {
    let saved_directory = get_saved_files_directory(strand);
    for path in setup_edits.iter().map(RepoPath::as_path) {
        if saved_directory.join(path).symlink_metadata().is_ok()
            && has_only_directory_ancestors(&strand.path, path)
        {
            // An mtime from before the new setup would attribute the file to a package manager.
            file::touch(&saved_directory.join(path))?;
            // If the file cannot be removed, `move_files` leaves the edit in `saved_directory`.
            let _ = fs::remove_file(strand.path.join(path));
        }
    }
    move_files(setup_edits, &saved_directory, &strand.path)?;
    remove_empty_directories(&saved_directory);
    Ok(())
}

/// Emits an event for each backup directory of the restored `strand` that still has files.
fn report_unrestored_files(engine: &Engine, strand: &Strand) {
    for directory in [get_saved_files_directory(strand), get_saved_modules_path(engine, strand)] {
        if directory.exists() {
            let message =
                format!("has saved files that could not be moved back, in {}", directory.display());
            engine.emit(Some(&strand.name), EventLevel::Attention, message);
        }
    }
}

/// Completes an interrupted restore. Setup does not run, so edits to its outputs stay saved.
pub(super) fn finish_restore(
    engine: &Engine,
    strand: &Strand,
    backup: &StrandBackup,
) -> Result<()> {
    restore_archive(engine, strand, backup)?;
    report_unrestored_files(engine, strand);
    Ok(())
}

/// Runs the steps of a restore. Each is idempotent, so recovery can repeat them. The worktree can be
/// reset safely, because nothing works in it until the strand is live.
fn restore_archive(engine: &Engine, strand: &Strand, backup: &StrandBackup) -> Result<()> {
    if !engine.store().load_strand(strand.id)?.is_live() {
        let name = &strand.name;
        let saved_refs = [
            (name.to_contract_ref(), backup.contract),
            (name.to_draft_ref(), backup.draft),
            (name.to_turns_ref(), backup.turns),
        ];
        let updates =
            saved_refs.map(|(name, new_id)| RefUpdate { name, expected: ExpectedRef::Any, new_id });
        engine.repo().update_refs(&updates, "team: restore")?;
        let creation = RefUpdate {
            name: strand.branch.to_ref(),
            expected: ExpectedRef::Absent,
            new_id: backup.head,
        };
        if backup.head.is_some() {
            engine.repo().update_refs(&[creation], "team: restore")?;
        }
        engine.store().set_path(strand.id, &strand.path)?;
        if backup.previous_phase == Phase::Open && !strand.is_adopted {
            restore_worktree(engine, strand, backup)?;
        }
        if engine.store().find_name_by_port(strand.port)?.is_some() {
            engine.store().set_port(strand.id, allocate_ports(engine, &[], 1)?[0])?;
        }
        engine.store().set_phase(strand.id, backup.previous_phase)?;
    }
    if let Some(checkout) =
        engine.repo().find_registered_worktree(&strand.path)?.filter(|_| !strand.is_adopted)
    {
        let saved_directory = get_saved_files_directory(strand);
        let modules_directory = get_saved_modules_path(engine, strand);
        move_files(&["modules".into()], &modules_directory, checkout.git_dir())?;
        let preserved_files =
            backup.worktree.as_ref().map_or(&[][..], |worktree| &worktree.preserved_files);
        move_files(preserved_files, &saved_directory, checkout.path())?;
        let is_missing = |path: &&RepoPath| {
            [saved_directory.as_path(), checkout.path()]
                .iter()
                .all(|root| root.join(path.as_path()).symlink_metadata().is_err())
        };
        let missing_paths: Vec<_> = preserved_files.iter().filter(is_missing).collect();
        if !missing_paths.is_empty() {
            let message = format!(
                "is restored without {}, which {} does not contain",
                text::format_list(missing_paths),
                saved_directory.display()
            );
            engine.emit(Some(&strand.name), EventLevel::Attention, message);
        }
        remove_empty_directories(&modules_directory);
        remove_empty_directories(&saved_directory);
    }
    delete_archive(engine, strand)
}

fn restore_worktree(engine: &Engine, strand: &Strand, backup: &StrandBackup) -> Result<()> {
    let worktree_backup = backup.worktree.as_ref();
    let branch = worktree_backup.map_or(Some(&strand.branch), |worktree| worktree.branch.as_ref());
    let commit = worktree_backup.and_then(|worktree| worktree.commit).or(backup.head);
    let registration = engine.repo().find_registered_worktree(&strand.path)?;
    let checkout = match registration.filter(|checkout| checkout.path().is_dir()) {
        Some(existing_checkout) => existing_checkout,
        None => {
            let is_branch_available = |branch| {
                anyhow::Ok(engine.repo().find_indexed_checkout_for_branch(branch)?.is_none())
            };
            let head = match (branch, commit) {
                (Some(branch), _)
                    if engine.repo().find_branch_tip(branch)?.is_some()
                        && is_branch_available(branch)? =>
                {
                    Head::Branch(branch.clone())
                }
                (_, Some(commit)) => Head::Detached(commit),
                (_, None) => Head::Detached(engine.workspace.load_target(&strand.target)?.tip),
            };
            add_worktree(engine, strand, &head)?
        }
    };
    let head = checkout.read_head_commit()?;
    ensure!(
        head.is_some() || worktree_backup.is_some(),
        "{} has nothing to check out",
        strand.name
    );
    if let Some(files_tree) = worktree_backup.map(|worktree| worktree.worktree_tree).or(head) {
        checkout.reset_hard(files_tree)?;
        let verbatim_files = worktree_backup.and_then(|worktree| worktree.verbatim_files);
        let filtered_paths =
            checkout.restore_verbatim_files(verbatim_files, files_tree, |_| true)?;
        warn_about_missing_originals(engine, strand, &filtered_paths);
        let staged_tree = worktree_backup.and_then(|worktree| worktree.index_tree).or(head);
        let staged_tree = staged_tree.unwrap_or(files_tree);
        if staged_tree != files_tree || verbatim_files.is_some() {
            checkout.reset_index(staged_tree)?;
        }
    }
    Ok(())
}

/// Removes `directory` and each of its subdirectories that contains no file at any depth.
fn remove_empty_directories(directory: &Path) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for entry in entries {
        if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
            remove_empty_directories(&entry.path());
        }
    }
    let _ = fs::remove_dir(directory);
}
