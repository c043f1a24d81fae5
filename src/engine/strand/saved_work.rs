//! Protects the saves that the database has no record of: those of an earlier database or clone.
//!
//! A save is named after a row id. New ids therefore start above the ids of all existing saves, and
//! a save whose name collides nevertheless is renamed, never replaced.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::backup::{
    BACKUP_REF_PREFIX, format_archive_label, format_backup_ref, get_saved_files_directory,
};
use crate::engine::Engine;
use crate::git::{ExpectedRef, RefUpdate};
use crate::model::event::EventLevel;
use crate::model::strand::Strand;
use crate::model::worktree_root::SAVED_DIRECTORY_NAME;
use crate::sys::fs::file;

const UNDO_REF_PREFIX: &str = "refs/team/undo/";

/// A save without a record in the database.
pub struct UnrecordedSave {
    pub label: String,
    pub ref_name: Option<String>,
    pub directory: Option<PathBuf>,
}

/// Returns the names of the refs under `prefix`, without `prefix`.
fn list_ref_suffixes(engine: &Engine, prefix: &str) -> Result<BTreeSet<String>> {
    let refs = engine.repo().list_refs(prefix)?;
    Ok(refs.iter().filter_map(|(name, _)| name.strip_prefix(prefix)).map(str::to_owned).collect())
}

fn list_directory_labels(worktree_root: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(worktree_root.join(SAVED_DIRECTORY_NAME)).into_iter().flatten();
    entries.flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

/// Returns the highest id among `labels`, each of which is `ID` or `NAME-ID`.
fn find_max_id(labels: impl IntoIterator<Item = String>) -> Option<u32> {
    labels.into_iter().filter_map(|label| label.rsplit('-').next()?.parse().ok()).max()
}

/// Makes the id of the next strand higher than that of every saved ref and backup directory.
pub(super) fn skip_saved_strand_ids(engine: &Engine, worktree_root: &Path) -> Result<()> {
    let ref_labels = list_ref_suffixes(engine, BACKUP_REF_PREFIX)?;
    let max_id = find_max_id(ref_labels.into_iter().chain(list_directory_labels(worktree_root)));
    max_id.map_or(Ok(()), |id| engine.store().skip_strand_ids(id))
}

/// Makes the id of the next journal entry higher than that of every undo ref.
pub fn skip_saved_journal_ids(engine: &Engine) -> Result<()> {
    let max_id = find_max_id(list_ref_suffixes(engine, UNDO_REF_PREFIX)?);
    max_id.map_or(Ok(()), |id| engine.store().skip_journal_ids(id))
}

/// Renames an existing save that has the label of `strand`, which must have no archive record.
pub(super) fn rename_colliding_save(engine: &Engine, strand: &Strand) -> Result<()> {
    let ref_name = format_backup_ref(strand);
    let directory = get_saved_files_directory(strand);
    let saved_commit = engine.repo().find_ref(&ref_name)?;
    let has_directory = directory.symlink_metadata().is_ok();
    if saved_commit.is_none() && !has_directory {
        return Ok(());
    }
    let label = format_archive_label(strand);
    let ref_labels = list_ref_suffixes(engine, BACKUP_REF_PREFIX)?;
    let is_available = |label: &String| {
        !ref_labels.contains(label) && directory.with_file_name(label).symlink_metadata().is_err()
    };
    let new_label = (1..u32::MAX)
        .map(|suffix| format!("{label}.{suffix}"))
        .find(is_available)
        .with_context(|| format!("there are too many saves named {label}"))?;
    if let Some(commit) = saved_commit {
        // The new ref is created first, so that the commit stays reachable after a crash.
        let new_name = format!("{BACKUP_REF_PREFIX}{new_label}");
        let creation =
            RefUpdate { name: new_name, expected: ExpectedRef::Absent, new_id: Some(commit) };
        let deletion = RefUpdate {
            name: ref_name.clone(),
            expected: ExpectedRef::Equals(commit),
            new_id: None,
        };
        for update in [creation, deletion] {
            let is_updated = engine.repo().update_refs(&[update], "team: save")?;
            ensure!(is_updated, "{ref_name} changed while it was being renamed");
        }
    }
    if has_directory {
        file::rename(&directory, &directory.with_file_name(&new_label))
            .with_context(|| format!("cannot rename {}", directory.display()))?;
    }
    let message = format!("has the label of an earlier save, which is renamed to {new_label}");
    engine.emit(Some(&strand.name), EventLevel::Attention, message);
    Ok(())
}

/// Returns the saved refs, the backup directories in `worktree_roots` and the undo refs that have
/// no record in the database.
pub fn list_unrecorded_saves(
    engine: &Engine,
    worktree_roots: &BTreeSet<PathBuf>,
) -> Result<Vec<UnrecordedSave>> {
    // A record is written before its save, so the saves are listed first.
    let ref_labels = list_ref_suffixes(engine, BACKUP_REF_PREFIX)?;
    let mut undo_ids = list_ref_suffixes(engine, UNDO_REF_PREFIX)?;
    let mut labels = ref_labels.clone();
    labels.extend(worktree_roots.iter().flat_map(|root| list_directory_labels(root)));
    for archive in engine.store().list_archives()? {
        labels.remove(&format_archive_label(&engine.store().load_strand(archive.strand)?));
    }
    for entry in engine.store().list_journal_entries()? {
        undo_ids.remove(&entry.id.0.to_string());
    }
    let strand_saves = labels.into_iter().map(|label| UnrecordedSave {
        ref_name: ref_labels.contains(&label).then(|| format!("{BACKUP_REF_PREFIX}{label}")),
        directory: worktree_roots
            .iter()
            .map(|root| root.join(SAVED_DIRECTORY_NAME).join(&label))
            .find(|directory| directory.exists()),
        label,
    });
    let undo_saves = undo_ids.into_iter().map(|id| UnrecordedSave {
        label: format!("undo/{id}"),
        ref_name: Some(format!("{UNDO_REF_PREFIX}{id}")),
        directory: None,
    });
    Ok(strand_saves.chain(undo_saves).collect())
}
