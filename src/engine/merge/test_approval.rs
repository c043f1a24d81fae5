//! Stores the question about a batch's test changes, and looks up the user's decisions.
//!
//! A decision applies to one diff of one strand. Any further edit needs a new decision.

use anyhow::Result;

use super::MergeReport;
use super::precheck::QueueEntry;
use crate::engine::Engine;
use crate::git::Repo;
use crate::model::event::EventLevel;
use crate::model::integrity::{StrandTestChange, TestChange, TestChangeRequest};
use crate::model::run::approval::{ApprovalSubject, Decision};
use crate::model::run::turn::FailureKind;
use crate::model::session::answer::BuilderReport;
use crate::model::strand::StrandId;
use crate::model::strand::blocker::Blocker;
use crate::sys::fs::log::redact;
use crate::text;
use crate::text::digest::Digest;

const MAX_REASON_WIDTH: usize = 600;

/// Returns the digest of the diff of `entry`, and of the contract keys that accept test changes.
fn compute_diff_digest(repo: &Repo, entry: &QueueEntry) -> Result<Digest> {
    let changes = repo.diff_trees_without_renames(entry.range.base, entry.range.head)?;
    let versions = changes.iter().map(|change| {
        let versions = [change.get_old_entry(), change.get_new_entry()];
        (change.get_path(), versions.map(|entry| entry.map(|entry| (entry.mode as u8, entry.id))))
    });
    Ok(Digest::from_value(&(Vec::from_iter(versions), entry.contract.list_changeable_test_paths())))
}

/// Returns the most recent question about the current diff of `entry`, and its decision.
pub(super) fn find_test_decision(
    engine: &Engine,
    repo: &Repo,
    entry: &QueueEntry,
) -> Result<Option<(TestChange, Decision)>> {
    let approvals = engine.store().list_test_change_approvals(entry.strand.id)?;
    if approvals.is_empty() {
        return Ok(None);
    }
    let digest = compute_diff_digest(repo, entry)?;
    Ok(approvals.into_iter().rev().find_map(|approval| {
        let ApprovalSubject::TestChanges(request) = approval.subject else { return None };
        let mut changes = request.changes.into_iter();
        let found = changes
            .find(|change| change.strand == entry.strand.id && change.diff_digest == digest)?;
        Some((found.change, approval.decision))
    }))
}

/// Binds `change` to the current diff of `entry`, and adds the builder's reason.
pub(super) fn bind_test_change(
    engine: &Engine,
    repo: &Repo,
    entry: &QueueEntry,
    change: &TestChange,
) -> Result<StrandTestChange> {
    let turns = engine.store().list_strand_turns(entry.strand.id)?;
    // The builder's answer to the notice is the first one after it.
    let notice_index = turns.iter().position(|turn| {
        turn.get_failure()
            .is_some_and(|failure| failure.cause == FailureKind::TestFindings { has_change: true })
    });
    let answers = notice_index.into_iter().flat_map(|index| &turns[index + 1..]);
    let report = answers
        .filter(|turn| turn.is_build())
        .find_map(|turn| BuilderReport::parse(turn.answer.as_ref()?).ok());
    let stated_reason = turns.iter().rev().find_map(|turn| turn.find_test_change_reason());
    let reason = match stated_reason.or(report.map(|report| report.summary)) {
        Some(reason) => reason,
        None => repo.read_commit(entry.range.head)?.message,
    };
    let reason = Vec::from_iter(redact(&reason).split_whitespace()).join(" ");
    Ok(StrandTestChange {
        strand: entry.strand.id,
        name: entry.strand.name.clone(),
        diff_digest: compute_diff_digest(repo, entry)?,
        change: TestChange {
            reason: text::truncate_to_line(&reason, MAX_REASON_WIDTH),
            ..change.clone()
        },
    })
}

/// Stores one question for the undecided test changes in `report`, and adds it to `report`. It
/// replaces the pending questions about the strands that the batch landed or asks about.
pub(super) fn request_test_approval(
    engine: &Engine,
    strand_ids: &[StrandId],
    report: &mut MergeReport,
) -> Result<()> {
    let store = engine.store();
    let mut request = TestChangeRequest { changes: Vec::new(), dependents: Vec::new() };
    for rejected_strand in &report.rejected_strands {
        match &rejected_strand.blocker {
            Blocker::TestChange { change, is_denied: false } => {
                request.changes.push((**change).clone())
            }
            Blocker::Dependency { .. } => request.dependents.push(rejected_strand.strand.id),
            _ => {}
        }
    }
    let is_replaced = |change: &StrandTestChange| {
        request.includes_strand(change.strand)
            || (strand_ids.contains(&change.strand)
                && report.landed_strands.iter().any(|evidence| evidence.strand == change.name))
    };
    let mut approval_id = None;
    for approval in store.list_pending_approvals()? {
        let ApprovalSubject::TestChanges(mut pending_request) = approval.subject else { continue };
        if pending_request == request && engine.run_id.is_none_or(|run| approval.run == Some(run)) {
            approval_id = Some(approval.id);
        } else if pending_request.changes.iter().any(is_replaced)
            && store.expire_approval(approval.id)?
        {
            pending_request.changes.retain(|change| !is_replaced(change));
            if !pending_request.changes.is_empty() {
                store.add_pending_approval(
                    approval.run,
                    None,
                    &ApprovalSubject::TestChanges(pending_request),
                )?;
            }
        }
    }
    if approval_id.is_none() && !request.changes.is_empty() {
        let subject = ApprovalSubject::TestChanges(request);
        approval_id = Some(store.add_pending_approval(engine.run_id, None, &subject)?);
        if engine.run_id.is_some() {
            engine.emit(
                None,
                EventLevel::Attention,
                format!("the run {}", subject.format_summary()),
            );
        }
    }
    report.approvals.extend(approval_id.map(|id| store.load_approval(id)).transpose()?);
    Ok(())
}
