//! Sets up and removes the temporary checkouts in which agents may run the project's code.

use std::path::Path;

use anyhow::Result;

use crate::engine::Engine;
use crate::engine::strand::pool::discard_path;
use crate::gate::{SharingOptions, isolate_worktree};
use crate::git::Checkout;
use crate::model::event::EventLevel;
use crate::query::Target;
use crate::sys::cancel::CancelToken;
use crate::sys::fs::snapshot::TransferMode;
use crate::text;

/// Copies ignored files into `checkout` and runs setup. A failure is only reported: the session can
/// still read the code, and the gates run setup themselves.
pub(super) fn set_up_checkout(
    engine: &Engine,
    target: &Target,
    checkout: &Checkout,
    port: u16,
) -> Result<()> {
    let commit = checkout.read_head_commit()?.unwrap_or(target.tip);
    let sharing = SharingOptions { transfer_mode: TransferMode::Copy, on_warning: &drop };
    let result = engine.with_gate_runner(target, None, |runner| {
        runner.prepare_worktree(checkout, commit, port, sharing)
    });
    isolate_worktree(checkout)?;
    engine.cancel.ensure_not_cancelled()?;
    let reason = match result {
        Ok(None) => return Ok(()),
        Ok(Some(failure)) => failure.excerpt,
        Err(error) => format!("{error:#}"),
    };
    let reason = text::truncate_to_line(&reason, 200);
    engine.emit(
        None,
        EventLevel::Attention,
        format!("setup failed in a session's checkout: {reason}"),
    );
    Ok(())
}

/// Runs teardown in the checkout at `path` if it was set up, and removes it. `path` need not exist.
pub(super) fn remove_checkout(
    engine: &Engine,
    target: &Target,
    path: &Path,
    port: u16,
) -> Result<()> {
    if let Some(checkout) = engine.repo().find_checkout(path)? {
        // No later command can run this teardown, so it also runs after an interruption.
        let engine = Engine { cancel: CancelToken::default(), ..engine.clone() };
        let needs_teardown = engine.with_untrusted_gate_runner(target, None, |runner| {
            Ok(runner.needs_worktree_teardown(&checkout))
        })?;
        if needs_teardown
            && let Some(reason) = engine.with_gate_runner(target, None, |runner| {
                runner.tear_down_worktree(&checkout, port)
            })?
        {
            engine.emit(None, EventLevel::Attention, format!("teardown failed: {reason}"));
        }
        checkout.unregister()?;
    }
    match path.parent() {
        Some(root) if path.exists() => discard_path(root, path),
        _ => Ok(()),
    }
}
