//! Loads the state that determines whether a stored rejection still applies.

use anyhow::Result;

use super::Workspace;
use super::upstream::resolve_target_tip;
use crate::model::oid::Oid;
use crate::model::strand::rejection::{BlamedStrandHead, Rejection};
use crate::model::strand::{Phase, Strand};

/// Returns the stored rejection of `strand` if it still applies to the commit `head`.
pub fn find_active_rejection(
    workspace: &Workspace,
    strand: &Strand,
    head: Oid,
) -> Result<Option<Rejection>> {
    let Some(rejection) = &strand.rejection else { return Ok(None) };
    let Some(target_tip) = resolve_target_tip(workspace, &strand.target)? else { return Ok(None) };
    let mut partners = Vec::new();
    for partner in &rejection.blamed_heads {
        partners.push(load_partner(workspace, &workspace.store.load_strand(partner.strand)?)?);
    }
    Ok(rejection.is_active(head, target_tip, &partners).then(|| rejection.clone()))
}

/// Returns the current version of `strand`, as a rejection records it.
pub fn load_partner(workspace: &Workspace, strand: &Strand) -> Result<BlamedStrandHead> {
    let head = if strand.phase == Phase::Open {
        workspace.repo.find_branch_tip(&strand.branch)?
    } else {
        None
    };
    Ok(BlamedStrandHead { strand: strand.id, head })
}
