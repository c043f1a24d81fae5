//! Determines which reviews a strand's commit requires, and loads their results.

use anyhow::Result;
use strum::VariantArray as _;

use super::Workspace;
use super::contract::read_contract;
use super::contract_check::{CheckScope, CommitRange, ContractCheck, check_contract};
use super::strands::load_active_strands;
use crate::audit;
use crate::git::{MergeOutcome, Repo};
use crate::model::change::{Change, DiffStat};
use crate::model::contract::{manifest, stub};
use crate::model::oid::Oid;
use crate::model::run::Run;
use crate::model::run::config::OptionalStage;
use crate::model::run::plan::TaskWork;
use crate::model::run::role_query::RoleQuery;
use crate::model::run::triage::{self, Assessment, Tier};
use crate::model::run::turn::{Turn, TurnOutcome, TurnPurpose};
use crate::model::strand::Strand;
use crate::model::strand::gate_record::GateRecord;
use crate::model::strand::review::{self, Lens, Patch, RequiredReviews, ReviewBlocker, Reviews};
use crate::text::digest::Digest;

/// Returns the reviews that the checked commit requires. Uncommitted changes have no effect.
pub fn compute_required_reviews(
    workspace: &Workspace,
    strand: &Strand,
    contract_check: &ContractCheck,
) -> Result<RequiredReviews> {
    let ContractCheck { target, contract, range, repo, .. } = contract_check;
    let mut patch =
        Patch { base: range.base, head: range.head, contract_digest: Digest::from_value(contract) };
    let turns = workspace.store.list_strand_turns(strand.id)?;
    let gate_record = strand.gate_record.as_ref().filter(|_| strand.run.is_some());
    for reviewed_patch in review::iter_reviewed_patches(&turns)
        .take(1)
        .chain(gate_record.map(|record| &record.required_reviews.patch))
    {
        if reviewed_patch.contract_digest == patch.contract_digest
            && is_same_change(repo, reviewed_patch, &patch)?
        {
            patch = reviewed_patch.clone();
            break;
        }
    }
    let mut repeated_head = None;
    for (rejected_patch, _) in review::iter_returned_patches(&turns) {
        if repeated_head.is_none() && is_same_change(repo, rejected_patch, &patch)? {
            repeated_head = Some(rejected_patch.head);
        }
    }
    let mut lenses = target.policy().review.always.clone();
    lenses.extend(select_agent_lenses(workspace, strand, contract_check)?);
    lenses.sort();
    lenses.dedup();
    let equivalent_patches = list_equivalent_patches(strand, contract_check, &patch, &turns)?;
    Ok(RequiredReviews { patch, lenses, duplicate_head: repeated_head, equivalent_patches })
}

/// Returns the other patches reviewed in `turns` that have the changes of `patch`, and whose
/// contract gave the builder the same instructions.
fn list_equivalent_patches(
    strand: &Strand,
    contract_check: &ContractCheck,
    patch: &Patch,
    turns: &[Turn],
) -> Result<Vec<Patch>> {
    let ContractCheck { contract, repo, .. } = contract_check;
    let mut reviewed_patches: Vec<_> =
        review::iter_reviewed_patches(turns).filter(|other| *other != patch).collect();
    reviewed_patches.dedup();
    let mut contract_digests = vec![patch.contract_digest.clone()];
    if reviewed_patches.iter().any(|other| other.contract_digest != patch.contract_digest)
        && let Some(tip) = repo.find_ref(&strand.name.to_contract_ref())?
    {
        for commit in repo.list_commits(tip, &[])? {
            let earlier_contract = read_contract(repo, commit).ok();
            let equivalent_contract =
                earlier_contract.filter(|other| other.has_same_instructions(contract));
            contract_digests.extend(equivalent_contract.as_ref().map(Digest::from_value));
        }
    }
    let mut equivalent_patches = Vec::new();
    for other in reviewed_patches {
        if contract_digests.contains(&other.contract_digest) && is_same_change(repo, other, patch)?
        {
            equivalent_patches.push(other.clone());
        }
    }
    Ok(equivalent_patches)
}

/// Returns the review lenses for an agent's changes. A strand without a run or a role has none.
fn select_agent_lenses(
    workspace: &Workspace,
    strand: &Strand,
    contract_check: &ContractCheck,
) -> Result<Vec<Lens>> {
    let Some(run) = strand.run.filter(|_| strand.role.is_some()) else { return Ok(Vec::new()) };
    let plan = workspace.store.load_plan(run)?;
    let run = workspace.store.load_run_without_plan(run)?;
    let mut tasks = plan.iter().flat_map(|plan| &plan.tasks);
    let task =
        tasks.find(|task| task.name == strand.name && matches!(task.work, TaskWork::Prompt(_)));
    let run_config = &run.options.config;
    let task_assessment = task.map(|task| run_config.assess_task(task)).unwrap_or_default();
    let ContractCheck { range, repo, .. } = contract_check;
    let changes = repo.diff_trees(range.base, range.head)?;
    let mut lenses =
        Lens::list_required_lenses(run_config, &task_assessment, &assess_changes(repo, &changes)?);
    // Only a small change has no code review at this point. A stub in it still requires one.
    if !lenses.contains(&Lens::Code)
        && !stub::find_stubs(&render_patch_text(repo, &changes)?).is_empty()
    {
        lenses.push(Lens::Code);
    }
    if is_small_follow_up(workspace, &run, strand, contract_check)? {
        // One judge checks the follow-up. The verifier is preferred, since it sees the whole goal.
        let has_verifier = run_config.is_stage_enabled(OptionalStage::Verify)
            && was_verified(&workspace.store.list_run_turns(run.id)?, strand);
        lenses.retain(|lens| *lens == Lens::Security || (*lens == Lens::Code && !has_verifier));
    }
    Ok(lenses)
}

/// Returns true if the user reopened `strand` after all its reviews approved it, and the checked
/// commit differs from the approved patch by at most a T1 change.
fn is_small_follow_up(
    workspace: &Workspace,
    run: &Run,
    strand: &Strand,
    contract_check: &ContractCheck,
) -> Result<bool> {
    let amendments = &run.options.amendments;
    if amendments.is_empty() {
        return Ok(false);
    }
    let turns = workspace.store.list_strand_turns(strand.id)?;
    let results: Vec<_> = Lens::VARIANTS
        .iter()
        .filter(|lens| **lens != Lens::Security)
        .filter_map(|lens| review::find_latest_result(*lens, &turns))
        .collect();
    let Some((patch, _, turn_id)) = results.iter().min_by_key(|(_, _, turn_id)| *turn_id) else {
        return Ok(false);
    };
    let ContractCheck { range, repo, .. } = contract_check;
    if results.iter().any(|(_, result, _)| result.has_objection)
        || !amendments.iter().any(|amendment| amendment.reopens_after(&strand.name, *turn_id))
    {
        return Ok(false);
    }
    let Some(approved_tree) = apply_patch(repo, patch, range.base)? else { return Ok(false) };
    let assessment = assess_changes(repo, &repo.diff_trees(approved_tree, range.head)?)?;
    // A first change to the user interface needs a design review.
    let has_design_review = results.iter().any(|(_, result, _)| result.lens == Lens::Design);
    Ok(assessment.tier <= Tier::T1 && (has_design_review || !assessment.is_user_facing))
}

/// Returns true if the verifier has checked a patch of `strand` in one of `turns`.
fn was_verified(turns: &[Turn], strand: &Strand) -> bool {
    turns.iter().any(|turn| match (&turn.purpose, &turn.outcome) {
        (
            TurnPurpose::Query { query: RoleQuery::Verify { patches, .. } },
            Some(TurnOutcome::Passed),
        ) => patches.iter().any(|(id, _)| *id == strand.id),
        _ => false,
    })
}

pub fn load_reviews(
    workspace: &Workspace,
    strand: &Strand,
    required_reviews: &RequiredReviews,
) -> Result<Reviews> {
    let turns = workspace.store.list_strand_turns(strand.id)?;
    let approvals = workspace.store.list_strand_approvals(strand.id)?;
    Ok(Reviews::from_history(required_reviews, &turns, &approvals))
}

/// Returns the required reviews of the checked commit and their results, even if no gate has run.
pub fn evaluate_reviews(
    workspace: &Workspace,
    strand: &Strand,
    contract_check: &ContractCheck,
) -> Result<(RequiredReviews, Reviews)> {
    let required_reviews = match find_current_gate_record(strand, contract_check)? {
        Some(gate_record) => gate_record.required_reviews.clone(),
        None => compute_required_reviews(workspace, strand, contract_check)?,
    };
    let reviews = load_reviews(workspace, strand, &required_reviews)?;
    Ok((required_reviews, reviews))
}

/// Returns the gate record of `strand` if it applies to the checked commit, base, contract and policy.
pub fn find_current_gate_record<'a>(
    strand: &'a Strand,
    contract_check: &ContractCheck,
) -> Result<Option<&'a GateRecord>> {
    let ContractCheck { target, contract, range, repo, .. } = contract_check;
    let Some(record) = &strand.gate_record else { return Ok(None) };
    let is_current = record.is_valid_for(range.head, target.policy(), contract)
        && covers_range(repo, record, range)?;
    Ok(is_current.then_some(record))
}

/// Returns true if the gates and reviews of `record` saw the same change as `range` contains.
pub(super) fn covers_range(repo: &Repo, record: &GateRecord, range: &CommitRange) -> Result<bool> {
    let patch = &record.required_reviews.patch;
    let current_patch = Patch { base: range.base, head: range.head, ..patch.clone() };
    Ok(record.dropped_tips == range.dropped_tips
        && (*patch == current_patch
            || range.history.is_empty()
            || is_same_change(repo, patch, &current_patch)?))
}

/// Returns the reason why reviews block the commit `head` of `strand` from landing, if any.
pub fn find_review_blocker(
    workspace: &Workspace,
    strand: &Strand,
    head: Oid,
) -> Result<Option<ReviewBlocker>> {
    let active_strands = load_active_strands(workspace)?;
    let contract_check =
        check_contract(workspace, &active_strands, strand, CheckScope::Commit(head))?;
    let (_, reviews) = evaluate_reviews(workspace, strand, &contract_check)?;
    Ok(reviews.find_blocker())
}

/// Returns true if `old_patch` applies cleanly to the base of `new_patch` and gives the same tree.
fn is_same_change(repo: &Repo, old_patch: &Patch, new_patch: &Patch) -> Result<bool> {
    Ok(apply_patch(repo, old_patch, new_patch.base)? == Some(repo.peel_to_tree(new_patch.head)?))
}

/// Returns the tree of `patch` applied to `base`, or `None` if it conflicts or was pruned.
fn apply_patch(repo: &Repo, patch: &Patch, base: Oid) -> Result<Option<Oid>> {
    if !repo.has_object(patch.base) || !repo.has_object(patch.head) {
        return Ok(None);
    }
    let old_base_tree = repo.peel_to_tree(patch.base)?;
    let new_base_tree = repo.peel_to_tree(base)?;
    let head_tree = repo.peel_to_tree(patch.head)?;
    if old_base_tree == new_base_tree {
        return Ok(Some(head_tree));
    }
    Ok(match repo.merge_trees(old_base_tree, new_base_tree, head_tree)? {
        MergeOutcome::Clean(tree) => Some(tree),
        MergeOutcome::Conflict { .. } => None,
    })
}

pub fn render_patch_text(repo: &Repo, changes: &[Change]) -> Result<String> {
    Ok(String::from_utf8_lossy(&audit::render_patch(repo, changes)?).into_owned())
}

/// Assesses the tier and risk of `changes`. Each net new line in a manifest counts as a dependency.
pub fn assess_changes(repo: &Repo, changes: &[Change]) -> Result<Assessment> {
    let mut size = DiffStat { files: changes.len(), ..DiffStat::default() };
    let mut dependency_count = 0;
    for change in changes.iter().filter(|change| !manifest::is_lockfile(change.get_path())) {
        let (added_count, deleted_count) = audit::count_changed_lines(repo, change)?;
        size.added += added_count;
        size.deleted += deleted_count;
        if manifest::is_manifest(change.get_path()) {
            dependency_count += added_count.saturating_sub(deleted_count);
        }
    }
    let paths: Vec<_> = changes.iter().flat_map(Change::iter_paths).cloned().collect();
    Ok(triage::assess_diff(&paths, size, dependency_count))
}
