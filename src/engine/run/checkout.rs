//! The checkout in which the user tries the combined work of a run. No agent uses it, nothing in it
//! lands, and it is never updated or deleted while it has the user's edits or commits.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::checkout_setup::{remove_checkout, set_up_checkout};
use crate::engine::Engine;
use crate::engine::trust::require_trust;
use crate::git::{Checkout, Head, NewCommit};
use crate::model::event::EventLevel;
use crate::model::strand::RunId;
use crate::query::run_diff::{RunDiff, load_run_diff};
use crate::sys::fs::lock::Lock;
use crate::text;

/// Strand names cannot start with an underscore, so no worktree has this prefix.
const DIRECTORY_PREFIX: &str = "_run-";
const COMMIT_MESSAGE: &str = "Combine the run's work for a checkout\n";

#[derive(Debug, Serialize)]
pub struct RunCheckout {
    pub run: RunId,
    #[serde(skip)]
    pub path: PathBuf,
    /// False if the checkout has older work, because an update would lose the user's changes.
    #[serde(rename = "current")]
    pub is_current: bool,
}

/// Creates or updates the checkout of the run `run_id`, and runs the project's setup in it.
pub fn prepare_run_checkout(engine: &Engine, run_id: RunId) -> Result<RunCheckout> {
    let RunDiff { target_commit, head_tree, repo, .. } = load_run_diff(&engine.workspace, run_id)?;
    let target = engine.workspace.load_target(&engine.workspace.load_run(run_id)?.target)?;
    if target.policy().worktree.requires_trust() {
        require_trust(engine, &target.config)?;
    }
    let directory_name = format!("{DIRECTORY_PREFIX}{run_id}");
    let _lock = Lock::acquire(&engine.store().get_lock_path(&directory_name))?;
    let settings = engine.workspace.load_settings(&target)?;
    let path = engine.workspace.get_worktree_root(&settings).join(directory_name);
    let write_commit = || {
        let commit = repo.write_commit(&NewCommit {
            tree: head_tree,
            parents: vec![target_commit],
            message: COMMIT_MESSAGE.into(),
            author: None,
            is_public: false,
        })?;
        repo.persist_objects().map(|()| commit)
    };
    let checkout = match engine.repo().find_checkout(&path)? {
        None => {
            if let Some(stale_checkout) = engine.repo().find_registered_worktree(&path)? {
                stale_checkout.unregister()?;
            }
            engine.repo().add_checkout(&path, &Head::Detached(write_commit()?))?
        }
        Some(checkout) => match checkout.read_head_commit()? {
            Some(commit) if engine.repo().peel_to_tree(commit)? == head_tree => checkout,
            _ if is_unmodified(engine, &checkout)? => {
                let commit = write_commit()?;
                checkout.reset_hard(commit)?;
                checkout.set_head(&Head::Detached(commit))?;
                checkout
            }
            _ => {
                let message = format!(
                    "{} has your changes, so it keeps the run's earlier work; to discard them: \
                     git worktree remove --force {0}",
                    text::quote_path(&path)
                );
                engine.emit(None, EventLevel::Attention, message);
                return Ok(RunCheckout { run: run_id, path, is_current: false });
            }
        },
    };
    set_up_checkout(engine, &target, &checkout, 0)?;
    Ok(RunCheckout { run: run_id, path, is_current: true })
}

/// Returns true if `checkout` is at a commit that [`prepare_run_checkout`] wrote, with no edits.
fn is_unmodified(engine: &Engine, checkout: &Checkout) -> Result<bool> {
    let Head::Detached(commit) = checkout.read_head()? else { return Ok(false) };
    Ok(engine.repo().read_commit(commit)?.message == COMMIT_MESSAGE
        && checkout.list_dirty_paths()?.is_empty())
}

/// Returns the run whose checkout is at `path`, if `path` has the name of a run's checkout.
pub fn parse_checkout_run(path: &Path) -> Option<RunId> {
    path.file_name()?.to_str()?.strip_prefix(DIRECTORY_PREFIX)?.parse().ok()
}

/// Returns true if `checkout`, of the run `run_id`, is unmodified and the run has no live strand.
pub fn is_obsolete(engine: &Engine, checkout: &Checkout, run_id: RunId) -> Result<bool> {
    let has_live_strand =
        engine.store().list_run_strands(run_id)?.iter().any(|strand| strand.is_live());
    Ok(!has_live_strand && is_unmodified(engine, checkout)?)
}

/// Runs teardown in the checkout of the run `run_id` at `path`, and removes it.
pub fn remove_run_checkout(engine: &Engine, run_id: RunId, path: &Path) -> Result<()> {
    let target = engine.workspace.load_target(&engine.workspace.load_run(run_id)?.target)?;
    remove_checkout(engine, &target, path, 0)
}
