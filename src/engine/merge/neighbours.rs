//! Keeps the other strands' commits of an undone batch from landing with a strand that stayed open
//! and then merged the target.

use anyhow::Result;

use super::journal::advance_branch;
use crate::engine::Engine;
use crate::engine::commit_writer::CommitWriter;
use crate::engine::strand::lineage::record_dropped_commits;
use crate::engine::strand::rebase::{rebase_commits, squash_commits};
use crate::git::MergeOutcome;
use crate::model::event::EventLevel;
use crate::model::merge::journal::BranchUpdate;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::lineage::KeptLanding;
use crate::query::contract_check::CommitRange;
use crate::query::upstream::resolve_target_tip;
use crate::text;

/// Excludes the work of the other strands in `landed_commits`, the undone steps in order, from
/// `strand`, whose own step is `landing`.
///
/// A neighbour's commit is recorded as dropped by the target. That cannot exclude one that was
/// squashed or rebased onto the strand's own work, so the branch is then moved off the batch.
pub(super) fn exclude_neighbour_commits(
    engine: &Engine,
    strand: &Strand,
    landing: KeptLanding,
    landed_commits: &[Oid],
) -> Result<()> {
    let repo = engine.repo();
    let target_tip = resolve_target_tip(&engine.workspace, &strand.target)?;
    let Some((head, target_tip)) = repo.find_branch_tip(&strand.branch)?.zip(target_tip) else {
        return Ok(());
    };
    if head == landing.head
        || !repo.is_ancestor(landing.head, head)? && !repo.is_ancestor(landing.commit, head)?
    {
        return Ok(());
    }
    let mut last_merged_commit = None;
    let mut neighbour_tips = Vec::new();
    for &commit in landed_commits {
        if !repo.is_ancestor(commit, head)? {
            break;
        }
        last_merged_commit = Some(commit);
        // The steps of the strand's dependencies are among its own commits.
        if commit != landing.commit && !strand.lineage.own_commits.contains(&commit) {
            let merged_head = repo.read_commit(commit)?.parents.get(1).copied();
            neighbour_tips.push(merged_head.unwrap_or(commit));
        }
    }
    let Some(last_merged_commit) = last_merged_commit else { return Ok(()) };
    record_dropped_commits(engine, strand.id, &neighbour_tips)?;
    let strand = &engine.store().load_strand(strand.id)?;
    let range = CommitRange::from_strand(&repo.with_memory_store(), strand, target_tip, head)?;
    if neighbour_tips.iter().all(|tip| !range.history.contains(tip)) {
        return Ok(());
    }
    let new_head = replay_later_commits(engine, strand, landing.head, last_merged_commit, head)?;
    let update = new_head.map(|to| BranchUpdate { branch: strand.branch.clone(), from: head, to });
    let message = if update.map_or(Ok(false), |update| advance_branch(engine, &update))? {
        format!(
            "no longer contains the other strands' undone commits; its previous head is {}",
            head.to_short_hex()
        )
    } else {
        format!(
            "contains the other strands' undone commits, which would land with it; to remove them: git -C {} rebase --autostash --onto {} {}",
            text::quote_path(&strand.path),
            landing.head.to_short_hex(),
            last_merged_commit.to_short_hex()
        )
    };
    engine.emit(Some(&strand.name), EventLevel::Attention, message);
    Ok(())
}

/// Returns `landed_head` with the changes from `merged_commit` to `head`, or `None` on a conflict.
fn replay_later_commits(
    engine: &Engine,
    strand: &Strand,
    landed_head: Oid,
    merged_commit: Oid,
    head: Oid,
) -> Result<Option<Oid>> {
    let repo = engine.repo();
    let merge_cleanly = |base, ours, theirs| {
        Ok(match repo.merge_trees(base, ours, theirs)? {
            MergeOutcome::Clean(tree) => Some(tree),
            MergeOutcome::Conflict { .. } => None,
        })
    };
    let Some(tree) = merge_cleanly(merged_commit, landed_head, head)? else { return Ok(None) };
    let history = repo.list_commits(head, &[merged_commit, landed_head])?;
    if let Some(commit) = rebase_commits(repo, &history, landed_head, tree, merge_cleanly)? {
        return Ok(Some(commit));
    }
    let writer = CommitWriter::for_strand(engine, strand);
    squash_commits(writer, &strand.name, &history, landed_head, tree).map(Some)
}
