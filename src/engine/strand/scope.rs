//! Adds the unowned, unprotected files that a builder needs to a contract that the architect wrote.
//! A contract that the user wrote is never extended without approval.

use anyhow::Result;

use super::contract::amend_contract;
use crate::engine::Engine;
use crate::model::contract::rules::{PathDecision, Rules};
use crate::model::contract::violation::{Violation, ViolationKind};
use crate::model::event::EventLevel;
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::query::contract::load_standing_contracts;
use crate::query::guard::load_effective_rules;
use crate::query::run_state::load_run_state;
use crate::text;

/// The maximum number of files that are added to one contract. More indicate a wrong plan.
const MAX_EXTENDED_PATH_COUNT: usize = 20;

/// Returns the items of `paths` that the contract of `strand` does not allow, and can be extended
/// with. Returns none if they would exceed [`MAX_EXTENDED_PATH_COUNT`].
fn list_unclaimed_paths(
    engine: &Engine,
    strand: &Strand,
    paths: &[RepoPath],
) -> Result<Vec<RepoPath>> {
    let workspace = &engine.workspace;
    let Some(run_id) = strand.run.filter(|_| !paths.is_empty()) else { return Ok(Vec::new()) };
    if engine.store().load_run(run_id)?.options.config.get_planning_options().is_none() {
        return Ok(Vec::new());
    }
    let run_state = load_run_state(workspace, run_id)?;
    let effective_rules = load_effective_rules(workspace, strand)?;
    let contract = &effective_rules.contract;
    let task = run_state.find_task(strand.id);
    let Some(task) = task.filter(|task| task.has_extensible_contract(&run_state, contract)) else {
        return Ok(Vec::new());
    };
    let standing_contracts = load_standing_contracts(workspace, &effective_rules.target, strand)?;
    let standing_rules = Vec::from_iter(standing_contracts.iter().map(|standing| {
        Rules::new(&standing.contract, effective_rules.target.policy(), &[])
            .with_protections(&effective_rules.protections)
    }));
    let rules = effective_rules.to_rules();
    let mut unclaimed_paths = Vec::from_iter(
        paths
            .iter()
            .filter(|path| {
                matches!(rules.decide_path(path), PathDecision::Overreach(_))
            && standing_rules.iter().all(|rules| rules.decide_path(path).is_allowed())
            && !task.is_path_reserved(&run_state, path)
            // A contract file can store only UTF-8 paths.
            && path.as_path().to_str().is_some()
            && !strand.path.join(path.as_path()).is_dir()
            })
            .cloned(),
    );
    unclaimed_paths.sort();
    unclaimed_paths.dedup();
    if contract.extended.len() + unclaimed_paths.len() > MAX_EXTENDED_PATH_COUNT {
        unclaimed_paths.clear();
    }
    Ok(unclaimed_paths)
}

/// Adds the unclaimed items of `paths` to the contract of `strand`. Returns true if there are any.
pub fn extend_scope(engine: &Engine, strand: &Strand, paths: &[RepoPath]) -> Result<bool> {
    let unclaimed_paths = list_unclaimed_paths(engine, strand, paths)?;
    if unclaimed_paths.is_empty() {
        return Ok(false);
    }
    let path_list = text::format_list(&unclaimed_paths);
    amend_contract(engine, strand, &format!("Add {path_list} for the builder"), |contract| {
        contract.extended.retain(|path| !unclaimed_paths.contains(path));
        contract.extended.extend(unclaimed_paths);
        Ok(())
    })?;
    let message = format!("needs the unowned {path_list}, which its contract now allows");
    engine.emit(Some(&strand.name), EventLevel::Step, message);
    Ok(true)
}

/// Removes the items of `violations` that [`extend_scope`] would resolve.
pub fn remove_unclaimed_overreaches(
    engine: &Engine,
    strand: &Strand,
    violations: &mut Vec<Violation>,
) -> Result<()> {
    let unclaimed_paths = list_unclaimed_paths(engine, strand, &list_overreach_paths(violations))?;
    violations.retain(|violation| {
        violation.kind != ViolationKind::Overreach || !unclaimed_paths.contains(&violation.path)
    });
    Ok(())
}

/// Returns the paths that `violations` report as outside the strand's own contract.
pub fn list_overreach_paths(violations: &[Violation]) -> Vec<RepoPath> {
    let overreaches = violations
        .iter()
        .filter(|violation| violation.kind == ViolationKind::Overreach && !violation.is_standing);
    overreaches.map(|violation| violation.path.clone()).collect()
}
