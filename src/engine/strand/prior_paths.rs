//! Records the paths that a strand changed before another strand's contract claimed them. A claim
//! does not apply to those paths, so it never turns existing work into a collision.

use anyhow::Result;

use super::contract::filter_by_target;
use crate::engine::Engine;
use crate::model::contract::Contract;
use crate::model::path::RepoPath;
use crate::model::strand::name::Branch;
use crate::model::strand::{Phase, Strand};
use crate::query::conflicts::load_work;
use crate::query::strands::{ActiveStrands, load_active_strands};

/// Exempts the current changes of the strands on `target` from the claims of `contracts`. The
/// caller holds the ownership lock, and has not written `contracts` yet.
pub fn record_paths_before_claims<'a>(
    engine: &Engine,
    target: &Branch,
    contracts: impl IntoIterator<Item = &'a Contract>,
) -> Result<()> {
    let patterns: Vec<_> =
        contracts.into_iter().flat_map(|contract| contract.allow.iter().flatten()).collect();
    if patterns.is_empty() {
        return Ok(());
    }
    let active_strands = load_active_strands(&engine.workspace)?;
    for strand in filter_by_target(&active_strands, target) {
        let mut paths = list_permitted_paths(engine, strand, &active_strands);
        paths.retain(|path| patterns.iter().any(|pattern| pattern.matches(path)));
        engine.store().add_prior_paths(strand.id, paths)?;
    }
    Ok(())
}

/// Exempts the current changes of `strand` from every claim, except those in `previous_strands`.
pub fn record_strand_paths(
    engine: &Engine,
    strand: &Strand,
    previous_strands: &ActiveStrands,
) -> Result<()> {
    engine
        .store()
        .add_prior_paths(strand.id, list_permitted_paths(engine, strand, previous_strands))
}

/// Returns the changed paths of `strand` that none of its peers in `active_strands` owns. Only an
/// open contract depends on claims, so the list is empty for any other, or for an unreadable strand.
fn list_permitted_paths(
    engine: &Engine,
    strand: &Strand,
    active_strands: &ActiveStrands,
) -> Vec<RepoPath> {
    let has_open_contract = || {
        let contract = active_strands.load_contract(&engine.workspace, strand);
        contract.is_ok_and(|contract| contract.allow.is_none())
    };
    if strand.phase != Phase::Open || !has_open_contract() {
        return Vec::new();
    }
    let list_changes = || {
        let mut workspace = engine.workspace.clone();
        workspace.repo = workspace.repo.with_isolated_writes();
        let work = load_work(&workspace, strand)?;
        let mut changes = workspace.repo.diff_trees_without_renames(work.base, work.head)?;
        changes.extend(workspace.repo.diff_trees_without_renames(work.base, work.worktree_tree)?);
        anyhow::Ok(changes)
    };
    let owners = active_strands
        .get(strand.id)
        .map(|previous_strand| active_strands.load_path_owners(&engine.workspace, previous_strand))
        .unwrap_or_default();
    let changes = list_changes().unwrap_or_default();
    let paths = changes.iter().map(|change| change.get_path());
    paths
        .filter(|path| owners.iter().all(|owner| owner.find_claim(path).is_none()))
        .cloned()
        .collect()
}
