//! Separates the partial output of a task's command from manual edits, so that the command can run
//! again without the former and with the latter.
//!
//! The worktree's tree is recorded before and after the command. While the command runs, the
//! record's mtime is a heartbeat, which bounds the time of its last write after a `kill -9`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::commit::save_snapshot;
use super::unfiltered::warn_about_missing_originals;
use crate::engine::Engine;
use crate::git::{Checkout, MergeOutcome, NewCommit, Repo};
use crate::model::change::Change;
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::archive::VerbatimFiles;
use crate::query::contract_check::resolve_head;
use crate::sys::fs::file;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The time after the last heartbeat by which the watchdog has terminated an orphaned command.
const MAX_ORPHAN_LIFETIME_SECONDS: i64 = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct CommandRecord {
    start_tree: Oid,
    /// The exact bytes of the files in `start_tree`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verbatim_files: Option<VerbatimFiles>,
    /// `None` while the command runs, or if the process that ran it was killed.
    end_tree: Option<Oid>,
}

fn get_record_path(checkout: &Checkout) -> PathBuf {
    checkout.git_dir().join("team-command")
}

fn write_record(checkout: &Checkout, record: &CommandRecord) -> Result<()> {
    let record_path = get_record_path(checkout);
    file::write_atomically(&record_path, &serde_json::to_vec(record)?)
        .with_context(|| format!("cannot write {}", record_path.display()))
}

/// Makes `tree` reachable from the turns ref, unless it is the tree of the strand's head.
fn save_tree(engine: &Engine, strand: &Strand, checkout: &Checkout, tree: Oid) -> Result<Oid> {
    if tree != engine.repo().peel_to_tree(resolve_head(&engine.workspace, strand)?)? {
        let update = save_snapshot(engine, strand, checkout, tree)?;
        let is_saved = engine.repo().update_refs(&[update], "team: save a snapshot")?;
        ensure!(is_saved, "cannot update {}", strand.name.to_turns_ref());
    }
    Ok(tree)
}

fn save_worktree(engine: &Engine, strand: &Strand, checkout: &Checkout) -> Result<Oid> {
    save_tree(engine, strand, checkout, checkout.write_snapshot(engine.repo())?)
}

/// Saves the exact bytes of the files in `tree`, and makes them reachable from the turns ref.
fn save_verbatim_files(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    tree: Oid,
) -> Result<Option<VerbatimFiles>> {
    let files =
        checkout.save_verbatim_files(tree, &checkout.list_written_paths()?, engine.repo())?;
    if files.is_some() {
        let mut update = save_snapshot(engine, strand, checkout, tree)?;
        let message = format!("The files of {} before its command\n", strand.name);
        let parents = Vec::from_iter(update.new_id);
        let commit = NewCommit { tree, parents, message, author: None, is_public: false };
        update.new_id = Some(engine.repo().write_backup_commit(commit, files)?);
        let is_saved = engine.repo().update_refs(&[update], "team: save a snapshot")?;
        ensure!(is_saved, "cannot update {}", strand.name.to_turns_ref());
    }
    Ok(files)
}

/// Calls `run_command`, and records its changes to `checkout` for [`revert_command_output`].
pub fn record_command_output<T>(
    engine: &Engine,
    strand: &Strand,
    checkout: &Checkout,
    run_command: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start_tree = save_worktree(engine, strand, checkout)?;
    let verbatim_files = save_verbatim_files(engine, strand, checkout, start_tree)?;
    let record = CommandRecord { start_tree, verbatim_files, end_tree: None };
    write_record(checkout, &record)?;
    let record_path = get_record_path(checkout);
    let command_result = std::thread::scope(|scope| {
        let (_stop_sender, stop_receiver) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stop_receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = file::touch(&record_path);
            }
        });
        run_command()
    });
    let end_tree = Some(save_worktree(engine, strand, checkout)?);
    write_record(checkout, &CommandRecord { end_tree, ..record })?;
    command_result
}

/// Reverts the uncommitted changes that the last command made in `checkout`, after saving a
/// snapshot. Edits from before and after the command are kept. Idempotent.
pub fn revert_command_output(engine: &Engine, strand: &Strand, checkout: &Checkout) -> Result<()> {
    let repo = engine.repo();
    let bytes = fs::read(get_record_path(checkout)).unwrap_or_default();
    let Ok(record) = serde_json::from_slice(&bytes) else { return Ok(()) };
    let CommandRecord { start_tree, verbatim_files, end_tree } = record;
    let head = resolve_head(&engine.workspace, strand)?;
    let current_tree = save_worktree(engine, strand, checkout)?;
    let is_end_unknown = end_tree.is_none();
    let end_tree = match end_tree {
        Some(end_tree) => end_tree,
        None => {
            let end_tree = infer_end_tree(repo, checkout, start_tree, current_tree)?;
            let end_tree = save_tree(engine, strand, checkout, end_tree)?;
            write_record(checkout, &CommandRecord { end_tree: Some(end_tree), ..record })?;
            end_tree
        }
    };
    let list_changed_paths = |old_tree, new_tree| -> Result<HashSet<_>> {
        let changes = repo.diff_trees_without_renames(old_tree, new_tree)?;
        Ok(changes.iter().map(|change| change.get_path().clone()).collect())
    };
    let uncommitted_paths = list_changed_paths(head, end_tree)?;
    let mut output_changes = repo.diff_trees_without_renames(start_tree, end_tree)?;
    output_changes.retain(|change| uncommitted_paths.contains(change.get_path()));
    let reverted_tree = revert_changes(repo, end_tree, &output_changes)?;
    let new_tree = match repo.merge_trees(end_tree, current_tree, reverted_tree)? {
        MergeOutcome::Clean(tree) => tree,
        MergeOutcome::Conflict { .. } => {
            let edited_paths = list_changed_paths(end_tree, current_tree)?;
            output_changes.retain(|change| !edited_paths.contains(change.get_path()));
            revert_changes(repo, current_tree, &output_changes)?
        }
    };
    if is_end_unknown && new_tree != current_tree {
        let message = format!(
            "reverts the output of its killed command; the previous files are in {}",
            strand.name.to_turns_ref()
        );
        engine.emit(Some(&strand.name), EventLevel::Attention, message);
    }
    let written_paths = checkout.reset_hard(new_tree)?;
    let is_written = |path: &_| written_paths.binary_search(path).is_ok();
    let filtered_paths = checkout.restore_verbatim_files(verbatim_files, new_tree, is_written)?;
    warn_about_missing_originals(engine, strand, &filtered_paths);
    checkout.reset_index(head)
}

/// Returns `current_tree` without the files that were written after the killed command had ended.
fn infer_end_tree(
    repo: &Repo,
    checkout: &Checkout,
    start_tree: Oid,
    current_tree: Oid,
) -> Result<Oid> {
    let end_time = get_record_path(checkout).metadata()?.mtime() + MAX_ORPHAN_LIFETIME_SECONDS;
    let mut manual_changes = repo.diff_trees_without_renames(start_tree, current_tree)?;
    manual_changes.retain(|change| {
        let metadata = checkout.path().join(change.get_path().as_path()).symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.ctime() > end_time)
    });
    revert_changes(repo, current_tree, &manual_changes)
}

/// Returns `tree` with the old entry of each of `changes`.
fn revert_changes(repo: &Repo, tree: Oid, changes: &[Change]) -> Result<Oid> {
    let edits = changes.iter().map(|change| {
        (change.get_path().clone(), change.get_old_entry().map(|entry| (entry.mode, entry.id)))
    });
    repo.edit_tree(tree, edits)
}
