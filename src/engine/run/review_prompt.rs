//! Adds the change under review to a prompt. A repeated review gets its earlier findings, and only
//! the change since.

use anyhow::Result;

use crate::engine::Engine;
use crate::git::MergeOutcome;
use crate::model::change::Change;
use crate::model::contract::stub;
use crate::model::oid::Oid;
use crate::model::run::turn::Turn;
use crate::model::session::answer::Finding;
use crate::model::strand::review::{Lens, Patch, find_latest_review};
use crate::prompt::{Prompt, instructions};
use crate::query::reviews::render_patch_text;

pub(super) fn attach_diff(engine: &Engine, prompt: Prompt, base: Oid, head: Oid) -> Result<Prompt> {
    let changes = engine.repo().diff_trees(base, head)?;
    let patch_text = render_patch_text(engine.repo(), &changes)?;
    Ok(attach_changes(prompt, &changes, &patch_text, None))
}

/// Adds `patch` to `prompt`, with the latest result of `lens` in `turns`. Returns the prompt and
/// the request for the review.
pub(super) fn attach_reviewed_change(
    engine: &Engine,
    prompt: Prompt,
    lens: Lens,
    patch: &Patch,
    turns: &[Turn],
) -> Result<(Prompt, String)> {
    let Some((earlier_patch, earlier_result)) = find_latest_review(lens, turns) else {
        let prompt = attach_diff(engine, prompt, patch.base, patch.head)?;
        return Ok((prompt, instructions::render_review_request()));
    };
    let findings: Vec<_> = earlier_result.findings.iter().map(Finding::format_with_fix).collect();
    let prompt = prompt.with_data_list("The findings of the earlier review", &findings);
    let changes = engine.repo().diff_trees(patch.base, patch.head)?;
    let patch_text = render_patch_text(engine.repo(), &changes)?;
    let interdiff = render_interdiff(engine, earlier_patch, patch)?
        .filter(|interdiff| !interdiff.is_empty() && interdiff.len() < patch_text.len());
    let request = instructions::render_repeated_review_request(interdiff.as_ref().map(|_| patch));
    Ok((attach_changes(prompt, &changes, &patch_text, interdiff.as_deref()), request))
}

/// Returns the diff from `earlier_patch`, applied to the base of `patch`, to the head of `patch`.
/// Returns `None` if it conflicts with that base, or its commits were pruned.
fn render_interdiff(
    engine: &Engine,
    earlier_patch: &Patch,
    patch: &Patch,
) -> Result<Option<String>> {
    let repo = engine.repo().with_isolated_writes();
    if !repo.has_object(earlier_patch.base) || !repo.has_object(earlier_patch.head) {
        return Ok(None);
    }
    match repo.merge_trees(earlier_patch.base, patch.base, earlier_patch.head)? {
        MergeOutcome::Clean(tree) => {
            render_patch_text(&repo, &repo.diff_trees(tree, patch.head)?).map(Some)
        }
        MergeOutcome::Conflict { .. } => Ok(None),
    }
}

/// Adds `interdiff` or else `patch_text`, with the paths and the stubs of the whole change.
fn attach_changes(
    prompt: Prompt,
    changes: &[Change],
    patch_text: &str,
    interdiff: Option<&str>,
) -> Prompt {
    // A long patch is truncated, so the complete list of paths is included too.
    let paths: Vec<_> = changes.iter().map(|change| change.get_path().to_string()).collect();
    let prompt = prompt.with_data_list("The files that changed", &paths);
    let prompt = match interdiff {
        Some(interdiff) => prompt.with_data("The change since the earlier review", interdiff),
        None => prompt.with_data("The change", patch_text),
    };
    prompt.with_data_list("Added lines that may be stubs", &stub::find_stubs(patch_text))
}
