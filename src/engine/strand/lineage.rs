//! Stores which commits of a strand came from its target, so that no reflog is needed to tell later.

use std::collections::HashSet;

use anyhow::Result;

use crate::engine::Engine;
use crate::model::oid::Oid;
use crate::model::strand::lineage::Lineage;
use crate::model::strand::{Phase, Strand, StrandId};
use crate::query::lineage::{contains_any_commit, list_created_commits, remove_ancestors};

/// Records that `commits` are or were on the target of strand `id`. The strand also inherits the
/// recorded commits of its dependencies. Its own commits among the ancestors of `commits` stay its own.
pub fn record_target_commits(engine: &Engine, id: StrandId, commits: &[Oid]) -> Result<()> {
    let mut strand = engine.store().load_strand(id)?;
    let previous_lineage = strand.lineage.clone();
    let mut own_commits = Vec::new();
    for dependency in &strand.dependencies {
        let dependency_strand = engine.store().load_strand(dependency.strand)?;
        if dependency_strand.phase == Phase::Open {
            own_commits.extend(list_merged_own_commits(engine, &dependency_strand, commits)?);
            own_commits.extend(&dependency_strand.lineage.own_commits);
        }
        strand.lineage.target_commits.extend(dependency_strand.lineage.target_commits);
    }
    own_commits.extend(list_merged_own_commits(engine, &strand, commits)?);
    let mut lineage = strand.lineage;
    for commit in own_commits {
        if !lineage.own_commits.contains(&commit) {
            lineage.own_commits.push(commit);
        }
    }
    lineage.target_commits.extend(commits);
    prune_lineage(engine, &mut lineage)?;
    if lineage == previous_lineage { Ok(()) } else { engine.store().set_lineage(id, &lineage) }
}

/// Returns the commits that were created on the branch of `strand` and that `target_commits` contain.
fn list_merged_own_commits(
    engine: &Engine,
    strand: &Strand,
    target_commits: &[Oid],
) -> Result<Vec<Oid>> {
    let repo = engine.repo();
    let head = repo.find_branch_tip(&strand.branch)?.filter(|_| strand.phase == Phase::Open);
    let Some(head) = head else { return Ok(Vec::new()) };
    // The created commits are outside the recorded ones, so only a new target commit can have any.
    if target_commits.iter().all(|commit| strand.lineage.target_commits.contains(commit)) {
        return Ok(Vec::new());
    }
    let unmerged_commits: HashSet<_> =
        repo.list_commits(head, target_commits)?.into_iter().collect();
    let mut commits = list_created_commits(repo, strand, head)?;
    commits.retain(|commit| !unmerged_commits.contains(commit));
    Ok(commits)
}

/// Removes the missing and the redundant commits from `lineage`. A target commit that contains an
/// own commit may not count as dropped, so it does not replace an ancestor that contains none.
fn prune_lineage(engine: &Engine, lineage: &mut Lineage) -> Result<()> {
    let repo = engine.repo();
    lineage.own_commits.retain(|commit| repo.has_object(*commit));
    let (mut earlier_commits, mut later_commits) = (Vec::new(), Vec::new());
    for &commit in lineage.target_commits.iter().filter(|commit| repo.has_object(**commit)) {
        if contains_any_commit(repo, commit, &lineage.own_commits)? {
            later_commits.push(commit);
        } else {
            earlier_commits.push(commit);
        }
    }
    lineage.target_commits =
        [remove_ancestors(repo, earlier_commits)?, remove_ancestors(repo, later_commits)?].concat();
    Ok(())
}

/// Records that `commits` were on the target of strand `id`, and are not its work.
pub fn record_dropped_commits(engine: &Engine, id: StrandId, commits: &[Oid]) -> Result<()> {
    let mut lineage = engine.store().load_strand(id)?.lineage;
    lineage.target_commits.extend(commits);
    prune_lineage(engine, &mut lineage)?;
    engine.store().set_lineage(id, &lineage)
}

/// Records that `commits` are the work of strand `id`, although the target was reset from them to
/// `target_tip`.
pub fn record_own_commits(
    engine: &Engine,
    id: StrandId,
    commits: &[Oid],
    target_tip: Oid,
) -> Result<()> {
    let mut lineage = engine.store().load_strand(id)?.lineage;
    let mut target_commits = vec![target_tip];
    for commit in lineage.target_commits {
        if engine.repo().has_object(commit) && !contains_any_commit(engine.repo(), commit, commits)?
        {
            target_commits.push(commit);
        }
    }
    lineage.target_commits = target_commits;
    lineage.own_commits.retain(|commit| !commits.contains(commit));
    lineage.own_commits.extend(commits);
    prune_lineage(engine, &mut lineage)?;
    engine.store().set_lineage(id, &lineage)
}
