//! Resolves the upstream of a target, as last fetched, and detects strands that were merged there.

use anyhow::Result;

use super::Workspace;
use crate::model::oid::Oid;
use crate::model::policy::LandMode;
use crate::model::publish::ShipRecord;
use crate::model::strand::name::Branch;

/// Returns a workspace in which each target resolves to its upstream, regardless of the policy.
pub fn scope_workspace_to_upstream(workspace: &Workspace) -> Workspace {
    Workspace { follows_upstream: true, ..workspace.clone() }
}

/// Returns the commit that strands targeting `branch` start from and are checked against. It is the
/// upstream tip if both the local and the upstream policy set `land = "pr"`.
pub fn resolve_target_tip(workspace: &Workspace, branch: &Branch) -> Result<Option<Oid>> {
    let local_tip = workspace.repo.find_branch_tip(branch)?;
    let lands_by_pull_request = |commit| {
        workspace.load_config(commit).is_ok_and(|config| config.policy.land == LandMode::Pr)
    };
    if !workspace.follows_upstream && local_tip.is_some_and(|tip| !lands_by_pull_request(tip)) {
        return Ok(local_tip);
    }
    let fetched_tip = find_fetched_tip(workspace, branch)?;
    Ok(fetched_tip
        .filter(|tip| workspace.follows_upstream || lands_by_pull_request(*tip))
        .or(local_tip))
}

pub fn find_fetched_tip(workspace: &Workspace, branch: &Branch) -> Result<Option<Oid>> {
    workspace
        .repo
        .find_upstream(branch)
        .map_or(Ok(None), |upstream| workspace.repo.find_ref(&upstream.to_tracking_ref()))
}

/// Returns an upstream commit that contains the changes of `ship_record`, for any merge method.
pub fn find_upstream_merge(
    workspace: &Workspace,
    target: &Branch,
    ship_record: &ShipRecord,
) -> Result<Option<Oid>> {
    let Some(tip) = find_fetched_tip(workspace, target)? else { return Ok(None) };
    let is_in_upstream = |commit| {
        anyhow::Ok(workspace.repo.has_object(commit) && workspace.repo.is_ancestor(commit, tip)?)
    };
    if let Some(commit) = ship_record.merge_commit
        && is_in_upstream(commit)?
    {
        return Ok(Some(commit));
    }
    // Test the whole pushed branch, because one of its strands may have reverted part of another.
    let is_merged = is_in_upstream(ship_record.head)?
        || (workspace.repo.has_object(ship_record.pushed_commit)
            && workspace.repo.contains_changes(tip, ship_record.pushed_commit)?);
    Ok(is_merged.then_some(tip))
}
