//! Reports and saves the commits that a strand held and its target dropped. The strand's branch may
//! be the last ref to them, so each sync or archive first saves them under [`EXCLUDED_REF_PREFIX`].

use anyhow::Result;

use super::backup::format_archive_label;
use crate::engine::Engine;
use crate::git::{ExpectedRef, RefUpdate};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::lineage::ExcludedCommit;
use crate::query::contract_check::CommitRange;
use crate::query::lineage::{list_excluded_commits, remove_ancestors};
use crate::query::upstream::resolve_target_tip;
use crate::report::excluded_commits::{ExclusionStage, describe_excluded_commits};

pub const EXCLUDED_REF_PREFIX: &str = "refs/team/excluded/";

fn format_ref_prefix(strand: &Strand) -> String {
    format!("{EXCLUDED_REF_PREFIX}{}/", format_archive_label(strand))
}

/// Saves the ancestors of `dropped_tips` whose changes `target_tip` lacks, and returns them.
pub(super) fn save_excluded_commits(
    engine: &Engine,
    strand: &Strand,
    dropped_tips: &[Oid],
    target_tip: Oid,
) -> Result<Vec<ExcludedCommit>> {
    let commits = list_excluded_commits(engine.repo(), dropped_tips, target_tip)?;
    let ids = commits.iter().map(|commit| commit.id).collect();
    for tip in remove_ancestors(engine.repo(), ids)? {
        let name = format!("{}{}", format_ref_prefix(strand), tip.to_short_hex());
        let update = RefUpdate { name, expected: ExpectedRef::Any, new_id: Some(tip) };
        engine.repo().update_refs(&[update], "team: save")?;
    }
    Ok(commits)
}

/// Saves and reports the excluded commits of `strand` at `head`, including those that an earlier
/// sync removed. Returns true if there are any.
pub(super) fn preserve_excluded_commits(
    engine: &Engine,
    strand: &Strand,
    head: Oid,
) -> Result<bool> {
    let Some(target_tip) = resolve_target_tip(&engine.workspace, &strand.target)? else {
        return Ok(false);
    };
    // A strand that shares no history with its target has no range, and is saved whole.
    let mut tips =
        CommitRange::from_strand(&engine.repo().with_memory_store(), strand, target_tip, head)
            .map_or_else(|_| Vec::new(), |range| range.dropped_tips);
    tips.extend(engine.repo().list_refs(&format_ref_prefix(strand))?.into_iter().map(|(_, id)| id));
    let commits = save_excluded_commits(engine, strand, &tips, target_tip)?;
    report_excluded_commits(engine, strand, &commits, ExclusionStage::Closed);
    Ok(!commits.is_empty())
}

/// Emits a warning that names `commits`, unless there are none.
pub(super) fn report_excluded_commits(
    engine: &Engine,
    strand: &Strand,
    commits: &[ExcludedCommit],
    stage: ExclusionStage,
) {
    if let Some((message, command)) = describe_excluded_commits(strand, commits, stage) {
        let text = format!("{message}; to restore: {command}");
        engine.emit(Some(&strand.name), EventLevel::Attention, text);
    }
}
