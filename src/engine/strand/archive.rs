//! Removes a strand's worktree and branch atomically.
//!
//! The backup ref is written first. One rename then moves the worktree to a staging directory, and
//! is the commit point: after a crash before it, recovery rolls the archive back, and after a crash
//! after it, the next command completes the archive.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::backup::{
    BackupPlan, format_archive_label, format_backup_ref, get_saved_files_directory,
    get_saved_modules_path, move_files, plan_backup, write_backup_ref,
};
use super::commit::mark_immutable;
use super::excluded_commits::preserve_excluded_commits;
use super::pool::{discard_path, recycle_worktree};
use super::restore::finish_restore;
use super::saved_work::rename_colliding_save;
use super::teardown::tear_down_strand;
use crate::engine::Engine;
use crate::git::{Checkout, ExpectedRef, RefUpdate};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::archive::{Archive, ArchiveStage, StrandBackup};
use crate::model::strand::lineage::KeptLanding;
use crate::model::strand::{Phase, Strand};
use crate::model::worktree_root::STAGING_DIRECTORY_NAME;
use crate::query::damage::find_disconnection;
use crate::query::location::relocate_strand;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ArchiveOutcome {
    Archived,
    /// The strand is still open. The reason is a phrase that follows the strand's name.
    Retained(String),
}

/// Returns the temporary location of the worktree before it moves to the pool or the trash.
fn get_staging_directory(strand: &Strand) -> PathBuf {
    strand.path.with_file_name(STAGING_DIRECTORY_NAME).join(format_archive_label(strand))
}

/// Archives a strand whose commit `landed_head` has landed, unless it has newer work or its
/// worktree cannot be removed. The caller holds the strand's lock. Idempotent.
pub fn archive_landed_strand(
    engine: &Engine,
    strand: &Strand,
    landed_head: Oid,
) -> Result<ArchiveOutcome> {
    recover_archive(engine, strand)?;
    let strand = &engine.store().load_strand(strand.id)?;
    if !strand.is_live() {
        return Ok(ArchiveOutcome::Archived);
    }
    if find_disconnection(&engine.workspace, strand)?.is_some() {
        retain_landed_strand(engine, strand, landed_head)?;
        let reason = "is disconnected from its worktree until `git team doctor --repair` runs";
        return Ok(ArchiveOutcome::Retained(reason.to_owned()));
    }
    let mut backup_plan =
        plan_backup(engine, strand, Phase::Landed, engine.repo().with_memory_store())?;
    let head = *backup_plan.backup.head.get_or_insert(landed_head);
    let reason = if head == landed_head {
        let removal_blocker = find_removal_blocker(engine, &backup_plan)?;
        backup_plan.unsaved_work.first().cloned().or(removal_blocker)
    } else {
        Some("has changed since the commit that landed".to_owned())
    };
    let Some(reason) = reason else {
        if tear_down_strand(engine, strand)? {
            // The backup plan predates any edit that was made while teardown ran.
            return archive_landed_strand(engine, strand, landed_head);
        }
        preserve_excluded_commits(engine, strand, head)?;
        archive_strand(engine, strand, backup_plan)?;
        warn_about_unsent_comments(engine, strand)?;
        return Ok(ArchiveOutcome::Archived);
    };
    retain_landed_strand(engine, strand, landed_head)?;
    Ok(ArchiveOutcome::Retained(reason))
}

/// Reports the comments that were written after the last check of the landing of `strand`.
fn warn_about_unsent_comments(engine: &Engine, strand: &Strand) -> Result<()> {
    if let comment_count @ 1.. = engine.store().list_comment_ids(strand.id)?.len() {
        let name = &strand.name;
        let comments = text::format_count(comment_count, "unsent comment");
        let message = format!(
            "has landed with {comments}; to start a follow-up: git team comment {name} --send"
        );
        engine.emit(Some(name), EventLevel::Attention, message);
    }
    Ok(())
}

/// Marks `landed_head` as immutable and makes it the base of `strand`, so that it is neither
/// rewritten nor counted among the strand's changes.
pub fn retain_landed_strand(engine: &Engine, strand: &Strand, landed_head: Oid) -> Result<()> {
    preserve_excluded_commits(engine, strand, landed_head)?;
    mark_immutable(engine, strand, landed_head)?;
    if let Some(landing) = engine.store().find_landing(strand.id)? {
        let mut lineage = engine.store().load_strand(strand.id)?.lineage;
        lineage.kept_landing = Some(KeptLanding { head: landing.head, commit: landing.commit });
        engine.store().set_lineage(strand.id, &lineage)?;
    }
    engine.store().set_base(strand.id, strand.start_commit, Some(landed_head), &strand.dependencies)
}

/// Returns the reason that the worktree must not be removed even after a backup, if there is one.
pub(super) fn find_removal_blocker(
    engine: &Engine,
    backup_plan: &BackupPlan,
) -> Result<Option<String>> {
    let Some(checkout) = &backup_plan.checkout else { return Ok(None) };
    if checkout.is_locked() {
        return Ok(Some("has its worktree locked".to_owned()));
    }
    let is_nested = |path: &Path| path != checkout.path() && path.is_dir();
    let nested_checkout = engine.repo().find_linked_checkout(checkout.path(), is_nested)?;
    Ok(nested_checkout
        .map(|checkout| format!("contains another worktree, {}", checkout.path().display())))
}

/// Archives `strand` unconditionally, as `backup_plan` describes. The caller holds its lock.
pub(super) fn archive_strand(
    engine: &Engine,
    strand: &Strand,
    backup_plan: BackupPlan,
) -> Result<()> {
    let BackupPlan { backup, checkout, disposable_paths, .. } = &backup_plan;
    let strand = &relocate_strand(&engine.workspace, strand.clone())?;
    rename_colliding_save(engine, strand)?;
    engine.store().save_archive(strand.id, ArchiveStage::Prepared, backup)?;
    let back_up_and_move = || {
        write_backup_ref(strand, &backup_plan)?;
        let Some(checkout) = checkout else { return Ok(()) };
        let destination = get_staging_directory(strand);
        fs::create_dir_all(destination.parent().unwrap_or(&destination))
            .and_then(|()| fs::rename(checkout.path(), &destination))
            .with_context(|| {
                format!("cannot move {} to {}", checkout.path().display(), destination.display())
            })
    };
    if let Err(error) = back_up_and_move() {
        delete_archive(engine, strand)?;
        return Err(error);
    }
    finish_archive(engine, strand, backup, disposable_paths.as_deref())
}

/// Runs the steps after the commit point. Each is idempotent, so recovery can repeat them.
fn finish_archive(
    engine: &Engine,
    strand: &Strand,
    backup: &StrandBackup,
    disposable_paths: Option<&[RepoPath]>,
) -> Result<()> {
    engine.store().save_archive(strand.id, ArchiveStage::Archiving, backup)?;
    let is_managed = backup.previous_phase == Phase::Open && !strand.is_adopted;
    if is_managed {
        remove_worktree(engine, strand, backup, disposable_paths)?;
    }
    // The branch is not deleted if it has moved, or if another worktree has it checked out.
    if let Some(head) = backup.head.filter(|_| is_managed) {
        let deletion = RefUpdate {
            name: strand.branch.to_ref(),
            expected: ExpectedRef::Equals(head),
            new_id: None,
        };
        match engine.repo().find_indexed_checkout_for_branch(&strand.branch)? {
            Some(checkout) => {
                let message = format!(
                    "keeps its branch, which is checked out in {}",
                    checkout.path().display()
                );
                engine.emit(Some(&strand.name), EventLevel::Attention, message);
            }
            None => drop(engine.repo().update_refs(&[deletion], "team: archive")?),
        }
    }
    // Once the strand is no longer live, a new strand may reuse its name and these refs.
    if engine.store().load_strand(strand.id)?.is_live() {
        let name = &strand.name;
        let ref_names =
            [name.to_contract_ref(), name.to_draft_ref(), name.to_turns_ref(), name.to_seen_ref()];
        let deletions =
            ref_names.map(|name| RefUpdate { name, expected: ExpectedRef::Any, new_id: None });
        engine.repo().update_refs(&deletions, "team: archive")?;
        engine.store().set_phase(strand.id, backup.final_phase)?;
    }
    engine.store().save_archive(strand.id, ArchiveStage::Archived, backup)
}

/// Moves the preserved files out of the staging directory, recycles or discards that directory,
/// and unregisters the worktree.
fn remove_worktree(
    engine: &Engine,
    strand: &Strand,
    backup: &StrandBackup,
    disposable_paths: Option<&[RepoPath]>,
) -> Result<()> {
    let staging_directory = get_staging_directory(strand);
    let saved_directory = get_saved_files_directory(strand);
    let has_directory = strand.path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let registration =
        engine.repo().find_registered_worktree(&strand.path)?.filter(|_| !has_directory);
    if has_directory && backup.worktree.is_none() {
        let message = format!(
            "leaves {} on disk, because it is not a registered worktree",
            strand.path.display()
        );
        engine.emit(Some(&strand.name), EventLevel::Attention, message);
    }
    let preserved_files = backup.worktree.as_ref().map_or_else(Vec::new, |worktree| {
        [&worktree.preserved_files[..], &worktree.setup_edits].concat()
    });
    save_files(&preserved_files, &staging_directory, &saved_directory)?;
    if !preserved_files.is_empty() {
        let message = format!(
            "has {} saved in {}",
            text::format_list(&preserved_files),
            saved_directory.display()
        );
        engine.emit(Some(&strand.name), EventLevel::Attention, message);
    }
    // If the worktree was deleted manually, its submodules may have had work, so keep their repositories.
    if let Some(registration) = &registration
        && backup.worktree.as_ref().is_none_or(|worktree| worktree.has_submodules)
        && registration.git_dir().join("modules").exists()
    {
        save_files(
            &["modules".into()],
            registration.git_dir(),
            &get_saved_modules_path(engine, strand),
        )?;
    }
    if staging_directory.exists() {
        match registration.as_ref().zip(disposable_paths) {
            Some((registration, disposable_paths)) => recycle_worktree(
                engine,
                strand,
                &staging_directory,
                registration,
                disposable_paths,
            )?,
            None => discard_path(&strand.path.with_file_name(""), &staging_directory)?,
        }
    }
    registration.map_or(Ok(()), Checkout::unregister)
}

/// Moves `paths` like [`move_files`], but fails if a destination is occupied, because the caller
/// deletes `source_root` next.
fn save_files(paths: &[RepoPath], source_root: &Path, destination_root: &Path) -> Result<()> {
    let blocked_paths = move_files(paths, source_root, destination_root)?;
    ensure!(
        blocked_paths.is_empty(),
        "cannot save {} from {}: move the conflicting paths out of {}",
        text::format_list(&blocked_paths),
        source_root.display(),
        destination_root.display()
    );
    Ok(())
}

/// Deletes the backup ref and the archive record, after which `strand` cannot be restored.
pub fn delete_archive(engine: &Engine, strand: &Strand) -> Result<()> {
    let deletion =
        RefUpdate { name: format_backup_ref(strand), expected: ExpectedRef::Any, new_id: None };
    engine.repo().update_refs(&[deletion], "team: delete archive")?;
    engine.store().delete_archive(strand.id)
}

/// Completes or rolls back an interrupted archive or restore of `strand`. The caller holds its
/// lock.
pub(super) fn recover_archive(engine: &Engine, strand: &Strand) -> Result<()> {
    let Some(Archive { stage, backup, .. }) = engine.store().find_archive(strand.id)? else {
        return Ok(());
    };
    // In a moved or copied repository, the staging directory is under the current worktree root.
    let strand = &relocate_strand(&engine.workspace, strand.clone())?;
    match stage {
        ArchiveStage::Archived => Ok(()),
        ArchiveStage::Prepared if !get_staging_directory(strand).exists() => {
            delete_archive(engine, strand)
        }
        ArchiveStage::Prepared | ArchiveStage::Archiving => {
            finish_archive(engine, strand, &backup, None)
        }
        ArchiveStage::Restoring => finish_restore(engine, strand, &backup),
    }
}

/// Recovers every incomplete archive whose strand is not locked. A failed recovery is reported as
/// an event, and does not block other work.
pub fn recover_archives(engine: &Engine) -> Result<()> {
    for archive in engine.store().list_incomplete_archives()? {
        let strand = engine.store().load_strand(archive.strand)?;
        if let Some(_lock) = engine.try_lock_strand(&strand.name)?
            && let Err(error) = recover_archive(engine, &strand)
        {
            engine.emit(
                Some(&strand.name),
                EventLevel::Attention,
                format!("has an incomplete archive or restore: {error:#}"),
            );
        }
    }
    Ok(())
}
