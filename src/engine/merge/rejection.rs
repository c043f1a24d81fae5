//! Stores the rejections of a batch, with the commits that determine when they expire.

use std::collections::HashMap;

use anyhow::Result;

use super::MergeReport;
use crate::engine::Engine;
use crate::model::event::EventLevel;
use crate::model::merge::admission::{RejectedStrand, SkipReason, SkippedStrand};
use crate::model::oid::Oid;
use crate::model::strand::blocker::Blocker;
use crate::model::strand::name::StrandName;
use crate::model::strand::rejection::{BlamedStrandHead, Rejection};
use crate::model::strand::{Phase, Strand};
use crate::query::contract_check::resolve_head;
use crate::query::rejections::load_partner;
use crate::query::run_state::can_resume_agent;
use crate::query::strands::find_recorded_strand;
use crate::report::reasons::format_message;

/// The version of each strand that can cause a rejection in one batch.
pub(super) struct PartnerSnapshot(HashMap<StrandName, BlamedStrandHead>);

impl PartnerSnapshot {
    /// Reads `strands` and their dependencies. Call it before the batch is built, so that a commit
    /// made while the gates run expires the rejection.
    pub fn load(engine: &Engine, strands: &[Strand]) -> Result<Self> {
        let mut partners = HashMap::new();
        for strand in strands {
            partners.insert(strand.name.clone(), load_partner(&engine.workspace, strand)?);
        }
        for dependency in strands.iter().flat_map(|strand| &strand.dependencies) {
            if !partners.contains_key(&dependency.name) {
                let dependency_strand = engine.store().load_strand(dependency.strand)?;
                partners.insert(
                    dependency.name.clone(),
                    load_partner(&engine.workspace, &dependency_strand)?,
                );
            }
        }
        Ok(Self(partners))
    }
}

/// Stores the rejections in `report`. `target_tip` is the tip after the batch landed, so the batch
/// does not expire its own rejections.
pub(super) fn record_rejections(
    engine: &Engine,
    report: &mut MergeReport,
    target_tip: Oid,
    PartnerSnapshot(mut partners): PartnerSnapshot,
) -> Result<()> {
    for evidence in &report.landed_strands {
        partners.remove(&evidence.strand);
    }
    for rejected_strand in &mut report.rejected_strands {
        let RejectedStrand { strand, commit, blocker, .. } = &*rejected_strand;
        // A repeated failure keeps its original inputs: it was not tested against this tip.
        if !rejected_strand.is_repeated && !is_premature(engine, strand, blocker)? {
            let involved_names = blocker.get_involved_strands().iter();
            let rejection = Rejection {
                commit: *commit,
                target_tip: Some(target_tip),
                blamed_heads: involved_names
                    .filter_map(|name| partners.get(name).copied())
                    .collect(),
                blocker: blocker.clone(),
            };
            engine.store().set_rejection(strand.id, Some(&rejection))?;
        }
        engine.record_event(
            Some(&strand.name),
            EventLevel::Failure,
            format_message(strand, blocker),
        );
        rejected_strand.can_resume_agent = can_resume_agent(&engine.workspace, strand)?;
    }
    Ok(())
}

/// Returns true if the user tried to land `strand` before its run did, and `blocker` may be gone
/// by then. Storing that rejection would stop the run from trying.
fn is_premature(engine: &Engine, strand: &Strand, blocker: &Blocker) -> Result<bool> {
    let Some(run_id) = strand.run.filter(|run_id| Some(*run_id) != engine.run_id) else {
        return Ok(false);
    };
    let run = engine.store().load_run_without_plan(run_id)?;
    Ok(run.options.merge
        && run.finished_at.is_none()
        && !blocker.get_category().is_fixable_by_commit())
}

/// Stores a rejection for each open strand in `skipped`, so that its run does not offer it again.
pub(super) fn record_skipped_strands(
    engine: &Engine,
    skipped_strands: &[SkippedStrand],
) -> Result<()> {
    for SkippedStrand { name, reason } in skipped_strands {
        let strand = find_recorded_strand(&engine.workspace, name)?;
        if strand.phase != Phase::Open {
            continue;
        }
        let rejection = Rejection {
            commit: resolve_head(&engine.workspace, &strand)?,
            target_tip: Some(engine.workspace.load_target(&strand.target)?.tip),
            blamed_heads: Vec::new(),
            blocker: match reason {
                SkipReason::IncompleteTask(_) => Blocker::IncompleteTask,
                _ => Blocker::NoChanges,
            },
        };
        engine.store().set_rejection(strand.id, Some(&rejection))?;
    }
    Ok(())
}
