//! Assigns another target to strands. A strand and its live dependencies always share a target.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::contract::{check_overlap, filter_by_target, lock_ownership};
use super::lineage::record_target_commits;
use super::prior_paths::{record_paths_before_claims, record_strand_paths};
use crate::engine::Engine;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::strand::Strand;
use crate::model::strand::name::Branch;
use crate::query::Target;
use crate::query::lineage::find_dropped_tips;
use crate::query::strands::{ActiveStrands, load_active_strands};
use crate::query::upstream::resolve_target_tip;

/// Makes `branch` the target of `strands` and their transitive dependents. No branch is moved.
pub fn retarget_strands(engine: &Engine, strands: &[Strand], branch: &Branch) -> Result<()> {
    let target = engine.workspace.load_target(branch)?;
    let active_strands = load_active_strands(&engine.workspace)?;
    let mut selected_strands = active_strands.list_with_dependents(strands);
    selected_strands.retain(|strand| strand.target != *branch);
    let locks = selected_strands.iter().map(|strand| engine.lock_strand(&strand.name));
    let _strand_locks = locks.collect::<Result<Vec<_>>>()?;
    let _ownership_lock = lock_ownership(engine)?;
    let active_strands = load_active_strands(&engine.workspace)?;
    let mut contracts = Vec::new();
    for strand in &selected_strands {
        check_new_target(&active_strands, &selected_strands, strand, branch)?;
        let contract = active_strands.load_contract(&engine.workspace, strand)?;
        let peers = filter_by_target(&active_strands, branch);
        check_overlap(engine, &active_strands, &strand.name, &contract, peers)?;
        contracts.push(contract);
    }
    record_paths_before_claims(engine, branch, &contracts)?;
    for strand in &selected_strands {
        record_old_target(engine, strand, &target)?;
        engine.store().set_target(strand.id, branch)?;
        record_strand_paths(engine, &engine.store().load_strand(strand.id)?, &active_strands)?;
        let message = format!("has the target {branch} instead of {}", strand.target);
        engine.record_event(Some(&strand.name), EventLevel::Step, message);
    }
    for run_id in BTreeSet::from_iter(selected_strands.iter().filter_map(|strand| strand.run)) {
        let run_strands = engine.store().list_run_strands(run_id)?;
        if run_strands.iter().all(|strand| !strand.is_live() || strand.target == *branch) {
            engine.store().set_run_target(run_id, branch)?;
        }
    }
    Ok(())
}

/// Fails if `branch` belongs to one of `selected_strands`, or if a live dependency of `strand` would
/// keep another target.
fn check_new_target(
    active_strands: &ActiveStrands,
    selected_strands: &[Strand],
    strand: &Strand,
    branch: &Branch,
) -> Result<()> {
    let name = &strand.name;
    if strand.branch == *branch {
        bail!(
            CommandError::usage(ErrorCode::NoTarget, format!("{branch} cannot land on itself"))
                .with_hint(format!("git team sync {name} --onto BRANCH"))
        );
    }
    for dependency in
        strand.dependencies.iter().filter_map(|entry| active_strands.get(entry.strand))
    {
        if dependency.target != *branch
            && selected_strands.iter().all(|other| other.id != dependency.id)
        {
            let message = format!(
                "{name} depends on {}, whose target is {}",
                dependency.name, dependency.target
            );
            let hint = format!("git team sync {} {name} --onto {branch}", dependency.name);
            bail!(CommandError::usage(ErrorCode::Usage, message).with_hint(hint));
        }
    }
    Ok(())
}

/// Records the commits that `strand` has from its current target, before `new_target` replaces it.
fn record_old_target(engine: &Engine, strand: &Strand, new_target: &Target) -> Result<()> {
    let repo = engine.repo();
    let Some(head) = repo.find_branch_tip(&strand.branch)? else { return Ok(()) };
    let mut tips = find_dropped_tips(repo, strand, new_target.tip, head)?;
    tips.extend(resolve_target_tip(&engine.workspace, &strand.target)?);
    record_target_commits(engine, strand.id, &tips)
}
