//! Reports and frees disk space. Reproducible data is deleted immediately, history is deleted when
//! it expires, and the only copy of any work is deleted only if its label is passed to `--drop`.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::engine::Engine;
use crate::engine::merge::journal::{delete_entry, lock_journal};
use crate::engine::run::best_of::remove_abandoned_checkouts;
use crate::engine::run::checkout::{is_obsolete, parse_checkout_run, remove_run_checkout};
use crate::engine::strand::archive::delete_archive;
use crate::engine::strand::backup::{
    format_archive_label, format_backup_ref, get_saved_files_directory, get_saved_modules_path,
};
use crate::engine::strand::excluded_commits::EXCLUDED_REF_PREFIX;
use crate::engine::strand::pool::{get_pool_index_directory, lock_pool};
use crate::engine::strand::saved_work::list_unrecorded_saves;
use crate::engine::trust::require_trust;
use crate::gate::get_checkout_lock_name;
use crate::git::{ExpectedRef, RefUpdate};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::merge::journal;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::archive::{Archive, ArchiveStage};
use crate::model::strand::name::CANDIDATE_REF_PREFIX;
use crate::model::worktree_root::POOL_DIRECTORY_NAME;
use crate::query::location::{find_worktree_root, is_foreign_root, relocate_strand};
use crate::query::upstream::find_fetched_tip;
use crate::sys::clock;
use crate::sys::fs::lock::Lock;
use crate::sys::fs::snapshot::{Snapshot, list_snapshots};
use crate::sys::fs::{file, trash};

/// The retention period of logs and undo history.
const HISTORY_RETENTION_SECONDS: i64 = 30 * 24 * 3600;

#[derive(Debug, Clone, Default)]
pub struct GcOptions {
    pub dry_run: bool,
    /// Delete history of any age, and cached results.
    pub delete_all_history: bool,
    /// The labels of the saved work to delete.
    pub drop_labels: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct GcReport {
    #[serde(rename = "uses")]
    pub categories: Vec<CategoryUsage>,
    /// The work that is kept because it has no other copy.
    #[serde(rename = "saved")]
    pub saved_work: Vec<SavedWork>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct CategoryUsage {
    #[serde(rename = "what")]
    pub name: &'static str,
    pub freed: DiskUsage,
    pub kept: DiskUsage,
}

/// An item count and a size. Git objects and database rows add only to `count`.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct DiskUsage {
    pub count: usize,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct SavedWork {
    pub label: String,
    /// The ref that contains the commits or edits that have not landed.
    #[serde(rename = "ref")]
    pub ref_name: Option<String>,
    /// The directory that contains the files that git never tracked.
    #[serde(rename = "folder")]
    pub directory: Option<String>,
}

impl SavedWork {
    fn from_ref(name: String) -> Self {
        let label = name.trim_start_matches("refs/team/").to_owned();
        Self { label, ref_name: Some(name), directory: None }
    }
}

impl CategoryUsage {
    fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// Counts one item, whose size is the total of `paths`.
    fn add_item(&mut self, is_freed: bool, paths: &[&Path]) {
        let amount = if is_freed { &mut self.freed } else { &mut self.kept };
        amount.count += 1;
        amount.bytes += paths.iter().map(|path| file::measure_disk_usage(path)).sum::<u64>();
    }
}

fn list_directory_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn collect_garbage(engine: &Engine, options: &GcOptions) -> Result<GcReport> {
    if !options.dry_run {
        remove_abandoned_checkouts(engine)?;
    }
    let mut archived_strands = Vec::new();
    for archive in engine.store().list_archives()? {
        if archive.stage == ArchiveStage::Archived {
            let strand = engine.store().load_strand(archive.strand)?;
            archived_strands.push((relocate_strand(&engine.workspace, strand)?, archive));
        }
    }
    let live_strands = engine.store().list_live_strands()?;
    let roots = list_worktree_roots(
        engine,
        live_strands.iter().chain(archived_strands.iter().map(|(strand, _)| strand)),
    )?;
    let mut orphaned_work = list_trimmed_work(engine, &live_strands)?;
    orphaned_work.extend(list_unrecorded_saves(engine, &roots)?.into_iter().map(|save| {
        SavedWork {
            label: save.label,
            ref_name: save.ref_name,
            directory: save.directory.map(|directory| directory.display().to_string()),
        }
    }));
    let candidate_refs = engine.repo().list_refs(CANDIDATE_REF_PREFIX)?;
    orphaned_work.extend(candidate_refs.into_iter().map(|(name, _)| SavedWork::from_ref(name)));
    let all_strands = live_strands.iter().chain(archived_strands.iter().map(|(strand, _)| strand));
    let mut redundant_labels = HashSet::new();
    for (work, is_redundant) in list_excluded_work(engine, all_strands)? {
        redundant_labels.extend(is_redundant.then(|| work.label.clone()));
        orphaned_work.push(work);
    }
    let is_unknown = |name: &&String| {
        archived_strands.iter().all(|(strand, _)| format_archive_label(strand) != **name)
            && orphaned_work.iter().all(|work| work.label != **name)
    };
    if let Some(name) = options.drop_labels.iter().find(is_unknown) {
        let error = CommandError::usage(ErrorCode::NotSaved, format!("nothing is saved as {name}"));
        return Err(error.with_hint("git team gc --dry-run").into());
    }
    let cutoff = if options.delete_all_history {
        i64::MAX
    } else {
        clock::now() - HISTORY_RETENTION_SECONDS
    };

    engine.emit(None, EventLevel::Activity, "measuring");
    let mut strand_usage = CategoryUsage::new("strands");
    for strand in live_strands.iter().filter(|strand| strand.path.is_dir()) {
        strand_usage.add_item(false, &[&strand.path]);
    }
    let mut trash_usage = CategoryUsage::new("trash");
    for path in
        roots.iter().flat_map(|root| list_directory_entries(&trash::get_trash_directory(root)))
    {
        trash_usage.add_item(true, &[&path]);
    }
    let (gate_usage, is_gate_running) = free_gate_checkouts(engine, &roots, options)?;
    free_run_checkouts(engine, &roots, options, &mut strand_usage)?;
    let journal_usage = free_journal(engine, cutoff, options)?;
    let (mut archive_usage, mut saved_work) =
        free_archives(engine, &archived_strands, cutoff, options)?;
    for work in orphaned_work {
        let is_freed =
            options.drop_labels.contains(&work.label) || redundant_labels.contains(&work.label);
        let directory = work.directory.as_deref().map(Path::new);
        archive_usage.add_item(is_freed, directory.as_slice());
        if !is_freed {
            saved_work.push(work);
        } else if !options.dry_run {
            directory.map_or(Ok(()), file::remove)?;
            if let Some(name) = work.ref_name {
                let deletion = RefUpdate { name, expected: ExpectedRef::Any, new_id: None };
                engine.repo().update_refs(&[deletion], "team: gc")?;
            }
        }
    }
    let saved_refs = saved_work.iter().filter_map(|work| work.ref_name.clone());
    let trimmed_refs = live_strands.iter().map(|strand| strand.name.to_trimmed_ref());
    let kept_refs = Vec::from_iter(saved_refs.chain(trimmed_refs));
    let categories = vec![
        strand_usage,
        free_pool(engine, &roots, options)?,
        free_snapshots(&roots, options)?,
        gate_usage,
        trash_usage,
        free_logs(engine, &live_strands, cutoff, is_gate_running, options)?,
        free_caches(engine, options)?,
        journal_usage,
        free_unfiltered_files(engine, &kept_refs, cutoff, options)?,
        archive_usage,
    ];
    if !options.dry_run {
        roots.iter().try_for_each(|root| trash::empty_trash(root))?;
    }
    Ok(GcReport { categories, saved_work })
}

/// Returns the changes that `contract trim` removed from strands that are no longer live.
fn list_trimmed_work(engine: &Engine, live_strands: &[Strand]) -> Result<Vec<SavedWork>> {
    let refs = engine.repo().list_refs("refs/team/trimmed/")?.into_iter().map(|(name, _)| name);
    let orphaned_refs =
        refs.filter(|name| live_strands.iter().all(|strand| strand.name.to_trimmed_ref() != *name));
    Ok(orphaned_refs.map(SavedWork::from_ref).collect())
}

/// Returns each save of commits that a target dropped, and whether a target of `strands` contains
/// its changes again.
fn list_excluded_work<'a>(
    engine: &Engine,
    strands: impl Iterator<Item = &'a Strand>,
) -> Result<Vec<(SavedWork, bool)>> {
    let repo = engine.repo();
    let mut target_tips = HashSet::new();
    for target in strands.map(|strand| &strand.target).collect::<BTreeSet<_>>() {
        target_tips.extend(repo.find_branch_tip(target)?);
    }
    let mut saves = Vec::new();
    for (name, commit) in repo.list_refs(EXCLUDED_REF_PREFIX)? {
        let mut is_redundant = false;
        for &tip in &target_tips {
            is_redundant = is_redundant || repo.contains_changes(tip, commit)?;
        }
        saves.push((SavedWork::from_ref(name), is_redundant));
    }
    Ok(saves)
}

/// Returns the configured worktree root, and the roots of the managed worktrees of `strands`,
/// except for those of the repository from which this one was copied.
fn list_worktree_roots<'a>(
    engine: &Engine,
    strands: impl Iterator<Item = &'a Strand>,
) -> Result<BTreeSet<PathBuf>> {
    let managed_strands = strands.filter(|strand| !strand.is_adopted);
    let strand_roots = managed_strands.map(|strand| strand.path.with_file_name(""));
    let roots = strand_roots
        .filter(|root| !is_foreign_root(&engine.workspace, root))
        .chain([find_worktree_root(&engine.workspace)?]);
    Ok(roots.filter_map(|root| root.canonicalize().ok()).collect())
}

fn free_pool(
    engine: &Engine,
    roots: &BTreeSet<PathBuf>,
    options: &GcOptions,
) -> Result<CategoryUsage> {
    let _pool_lock = lock_pool(engine)?;
    let mut usage = CategoryUsage::new("pooled worktrees");
    for root in roots {
        for worktree in list_directory_entries(&root.join(POOL_DIRECTORY_NAME)) {
            usage.add_item(true, &[&worktree]);
            if !options.dry_run {
                trash::move_to_trash(root, &worktree)?;
            }
        }
    }
    if !options.dry_run {
        file::remove(&get_pool_index_directory(engine))?;
    }
    Ok(usage)
}

/// Deletes the obsolete checkouts of `path --run`, and counts all of them in `usage`.
fn free_run_checkouts(
    engine: &Engine,
    roots: &BTreeSet<PathBuf>,
    options: &GcOptions,
    usage: &mut CategoryUsage,
) -> Result<()> {
    for checkout in engine.repo().list_checkouts()? {
        let path = checkout.path().to_owned();
        let is_in_root = path.parent().is_some_and(|root| roots.contains(root));
        let Some(run_id) = parse_checkout_run(&path).filter(|_| is_in_root) else { continue };
        let is_freed = is_obsolete(engine, &checkout, run_id)?;
        usage.add_item(is_freed, &[&path]);
        if is_freed
            && !options.dry_run
            && let Err(error) = remove_run_checkout(engine, run_id, &path)
        {
            let message = format!("cannot remove {}: {error:#}", path.display());
            engine.emit(None, EventLevel::Attention, message);
        }
    }
    Ok(())
}

/// Deletes the dependency snapshots that are not in use. Strands keep the files that they link.
fn free_snapshots(roots: &BTreeSet<PathBuf>, options: &GcOptions) -> Result<CategoryUsage> {
    let mut usage = CategoryUsage::new("dependency snapshots");
    for root in roots {
        for directory in list_snapshots(root) {
            let snapshot = Snapshot::try_lock_directory(&directory)?;
            usage.add_item(snapshot.is_some(), &[&directory]);
            if snapshot.is_some() && !options.dry_run {
                trash::move_to_trash(root, &directory)?;
            }
        }
    }
    Ok(usage)
}

/// Deletes the idle gate checkouts. Also returns true if any gate checkout is in use.
fn free_gate_checkouts(
    engine: &Engine,
    roots: &BTreeSet<PathBuf>,
    options: &GcOptions,
) -> Result<(CategoryUsage, bool)> {
    // An interrupted gate run leaves its teardown pending, and the marker is in the checkout.
    if !options.dry_run
        && let Ok(branch) = engine.workspace.resolve_target_branch(None)
        && let Ok(target) = engine.workspace.load_target(&branch)
        && target.policy().worktree.teardown.is_some()
    {
        engine.with_untrusted_gate_runner(&target, None, |runner| {
            runner.tear_down_idle_checkouts(|| require_trust(engine, &target.config))
        })?;
    }
    let mut usage = CategoryUsage::new("gate checkouts");
    for checkout in engine.repo().list_registered_checkouts()? {
        let path = checkout.path().to_owned();
        let Some(root) = path.parent().filter(|root| roots.contains(*root)) else { continue };
        let Some(lock_name) = get_checkout_lock_name(&path) else { continue };
        let checkout_lock = Lock::try_acquire(&engine.store().get_lock_path(lock_name))?;
        usage.add_item(checkout_lock.is_some(), &[&path]);
        if checkout_lock.is_some() && !options.dry_run {
            trash::move_to_trash(root, &path)?;
            checkout.unregister()?;
        }
    }
    let is_gate_running = usage.kept.count > 0;
    Ok((usage, is_gate_running))
}

/// Deletes the logs older than `cutoff`, except the transcripts of live strands and unfinished
/// runs. Keeps all gate logs if `is_gate_running`.
fn free_logs(
    engine: &Engine,
    live_strands: &[Strand],
    cutoff: i64,
    is_gate_running: bool,
    options: &GcOptions,
) -> Result<CategoryUsage> {
    let mut turns = Vec::new();
    for strand in live_strands {
        turns.extend(engine.store().list_strand_turns(strand.id)?);
    }
    for run in engine.store().list_unfinished_runs()? {
        turns.extend(engine.store().list_run_turns(run.id)?);
    }
    let required_logs: HashSet<_> =
        turns.iter().map(|turn| engine.store().get_transcript_path(turn.id)).collect();
    let directory = engine.store().directory().join("logs");
    let mut usage = CategoryUsage::new("logs");
    let top_level_logs = list_directory_entries(&directory).map(|path| (path, false));
    let gate_logs =
        list_directory_entries(&directory.join("gates")).map(|path| (path, is_gate_running));
    for (path, may_be_open) in top_level_logs.chain(gate_logs) {
        let Some(metadata) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            continue;
        };
        let is_freed = metadata.mtime() < cutoff && !may_be_open && !required_logs.contains(&path);
        usage.add_item(is_freed, &[&path]);
        if is_freed && !options.dry_run {
            file::remove(&path)?;
        }
    }
    Ok(usage)
}

fn free_caches(engine: &Engine, options: &GcOptions) -> Result<CategoryUsage> {
    let mut usage = CategoryUsage::new("cached results");
    let amount = if options.delete_all_history { &mut usage.freed } else { &mut usage.kept };
    amount.count = engine.store().count_cache_entries()?;
    if options.delete_all_history && !options.dry_run {
        engine.store().clear_caches()?;
    }
    Ok(usage)
}

/// Deletes the unfiltered files that are older than `cutoff`, unless a backup in `kept_refs` has them.
fn free_unfiltered_files(
    engine: &Engine,
    kept_refs: &[String],
    cutoff: i64,
    options: &GcOptions,
) -> Result<CategoryUsage> {
    let mut usage = CategoryUsage::new("unfiltered files");
    let directory = engine.repo().find_unfiltered_directory();
    let paths = Vec::from_iter(directory.iter().flat_map(|path| list_directory_entries(path)));
    let mut kept_names = HashSet::new();
    for ref_name in kept_refs.iter().filter(|_| !paths.is_empty()) {
        kept_names.extend(engine.repo().list_unfiltered_ids(ref_name)?.iter().map(Oid::to_string));
    }
    for path in paths {
        let is_kept = kept_names.contains(&*path.file_name().unwrap_or_default().to_string_lossy());
        let is_freed = !is_kept && path.metadata()?.mtime() < cutoff;
        usage.add_item(is_freed, &[&path]);
        if is_freed && !options.dry_run {
            file::remove(&path)?;
        }
    }
    Ok(usage)
}

/// Deletes the journal entries that are older than `cutoff` or refer to dropped work. Undo proceeds
/// in reverse order, so deleting an entry also deletes all earlier entries.
fn free_journal(engine: &Engine, cutoff: i64, options: &GcOptions) -> Result<CategoryUsage> {
    let _journal_lock = lock_journal(engine)?;
    let mut usage = CategoryUsage::new("steps to undo");
    let entries = engine.store().list_journal_entries()?;
    // An incomplete undo still needs the entry that it reverts.
    let are_all_entries_done = entries.iter().all(|entry| entry.stage == journal::EntryStage::Done);
    let mut is_freed = false;
    for entry in entries.iter().rev() {
        let mut members = entry.operation.list_strands().into_iter();
        let is_dropped = members.any(|member| {
            options.drop_labels.contains(&member.name.to_unique_label(member.strand.0))
        });
        is_freed |= are_all_entries_done && (entry.time < cutoff || is_dropped);
        usage.add_item(is_freed, &[]);
        if is_freed && !options.dry_run {
            delete_entry(engine, entry.id)?;
        }
    }
    Ok(usage)
}

fn free_archives(
    engine: &Engine,
    archived_strands: &[(Strand, Archive)],
    cutoff: i64,
    options: &GcOptions,
) -> Result<(CategoryUsage, Vec<SavedWork>)> {
    let mut usage = CategoryUsage::new("past strands");
    let mut saved_work = Vec::new();
    let unfinished_entries = engine.store().list_unfinished_entries()?;
    let required_strands: HashSet<_> = unfinished_entries
        .iter()
        .flat_map(|entry| entry.operation.list_strands())
        .map(|member| member.strand)
        .collect();
    for (strand, archive) in archived_strands {
        let directory = get_saved_files_directory(strand);
        let modules_directory = get_saved_modules_path(engine, strand);
        let is_old = archive.time < cutoff && !required_strands.contains(&strand.id);
        let is_unlanded =
            archive.backup.has_unlanded_work || (is_old && !is_on_target(engine, strand, archive)?);
        let saved_directory =
            [&directory, &modules_directory].into_iter().find(|directory| directory.exists());
        let is_only_copy = is_unlanded || saved_directory.is_some();
        let is_freed = options.drop_labels.contains(&format_archive_label(strand))
            || (is_old && !is_only_copy);
        usage.add_item(is_freed, &[&directory, &modules_directory]);
        if is_only_copy && !is_freed {
            saved_work.push(SavedWork {
                label: format_archive_label(strand),
                ref_name: is_unlanded.then(|| format_backup_ref(strand)),
                directory: saved_directory.map(|directory| directory.display().to_string()),
            });
        }
        // The archive is reloaded, because a concurrent undo may be restoring the strand.
        if is_freed
            && !options.dry_run
            && engine.store().find_archive(strand.id)?.as_ref() == Some(archive)
        {
            file::remove(&directory)?;
            file::remove(&modules_directory)?;
            delete_archive(engine, strand)?;
        }
    }
    Ok((usage, saved_work))
}

/// Returns true if the target, `HEAD` or the upstream contains the archived head of `strand`. The
/// target may have been reset or deleted since `archive` was created.
fn is_on_target(engine: &Engine, strand: &Strand, archive: &Archive) -> Result<bool> {
    let Some(head) = archive.backup.head.filter(|_| !strand.is_adopted) else {
        return Ok(true);
    };
    let landing = engine.store().find_landing(strand.id)?.filter(|landing| landing.head == head);
    let current_head = engine.repo().resolve_head(&engine.repo().read_head()?)?;
    let fetched_tip = find_fetched_tip(&engine.workspace, &strand.target)?;
    let target_tip = engine.repo().find_branch_tip(&strand.target)?;
    for tip in [target_tip, current_head, fetched_tip].into_iter().flatten() {
        let contains_landing = landing
            .is_some_and(|landing| engine.repo().is_ancestor(landing.commit, tip).unwrap_or(false));
        if contains_landing || engine.repo().contains_changes(tip, head)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes the failed gate results from the cache, so that those gates run again.
pub fn clear_cached_gate_failures(engine: &Engine) -> Result<()> {
    engine.store().delete_failed_gate_results()
}
