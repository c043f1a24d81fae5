//! Adds predicted conflicts to a status.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::status::{Status, StatusNote, StrandStatus, load_status};
use crate::model::path::RepoPath;
use crate::model::strand::blocker::BlockerCategory;
use crate::model::strand::name::StrandName;
use crate::model::strand::{Strand, StrandId};
use crate::query::Workspace;
use crate::query::conflicts::{
    StrandConflicts, compute_conflict_prediction, create_scratch_workspace, load_work,
};
use crate::sys::parallel;
use crate::text;

/// Returns the result of [`load_status`] with each strand's predicted conflicts added.
pub fn load_status_with_conflicts(workspace: &Workspace, strands: &[Strand]) -> Result<Status> {
    let workspace = create_scratch_workspace(workspace);
    let mut status = load_status(&workspace, strands)?;
    add_conflicts(&workspace, &mut status);
    Ok(status)
}

/// Predicts conflicts for strands whose status is already loaded. The result has only the notes
/// about conflicts. Only dirty worktrees are scanned again.
pub fn predict_conflicts(workspace: &Workspace, statuses: Vec<(&Strand, StrandStatus)>) -> Status {
    let workspace = create_scratch_workspace(workspace);
    let strands = parallel::map(&statuses, &workspace, |workspace, (strand, status)| {
        // The tree of a dirty worktree existed only in the memory of the earlier evaluation.
        let work = if status.is_dirty { load_work(workspace, strand).ok() } else { status.work };
        StrandStatus { work: status.work.and(work), notes: Vec::new(), ..status.clone() }
    });
    let mut status = Status { strands, ..Status::default() };
    add_conflicts(&workspace, &mut status);
    status
}

fn add_conflicts(workspace: &Workspace, status: &mut Status) {
    if status.strands.iter().all(|strand| strand.work.is_none()) {
        return;
    }
    let work_by_strand = status.strands.iter().map(|strand| (strand.id, strand.work)).collect();
    let prediction = match compute_conflict_prediction(workspace, &work_by_strand) {
        Ok(prediction) => prediction,
        Err(error) => {
            status.notes.push(StatusNote::new(format!("cannot predict conflicts: {error:#}")));
            return;
        }
    };
    let mut status_by_id = status.strands.iter_mut().map(|strand| (strand.id, strand)).collect();
    for conflicts in &prediction.strands {
        add_strand_conflicts(conflicts, &mut status_by_id);
    }
    if prediction.is_incomplete {
        let note =
            StatusNote::new("too many strands change the same files, so some were not compared");
        status.notes.push(note.with_hint("git team status NAME"));
    }
}

fn add_strand_conflicts(
    conflicts: &StrandConflicts,
    status_by_id: &mut HashMap<StrandId, &mut StrandStatus>,
) {
    let StrandConflicts { strand, peers, target_paths } = conflicts;
    let Strand { id, name, target, .. } = strand;
    let is_listed = status_by_id.contains_key(id);
    for conflict @ (peer, _) in peers {
        if let Some(status) = status_by_id.get_mut(&peer.id) {
            status.conflicts_with.push(name.to_string());
            if !is_listed {
                status.notes.push(describe_peer_conflicts(name, std::slice::from_ref(conflict)));
            }
        }
    }
    let Some(status) = status_by_id.get_mut(id) else { return };
    status.conflicts_with.extend(peers.iter().map(|(peer, _)| peer.name.to_string()));
    if !peers.is_empty() {
        status.notes.push(describe_peer_conflicts(name, peers));
    }
    if !target_paths.is_empty() {
        status.conflicts_with.push(target.to_string());
        if status
            .rejection
            .as_ref()
            .is_none_or(|rejection| rejection.reason != BlockerCategory::Conflict)
        {
            let paths = text::format_list(target_paths);
            let note = StatusNote::new(format!("{name} would conflict with {target} in {paths}"));
            status.notes.push(note.with_hint(format!("git team sync {name}")));
        }
    }
}

fn describe_peer_conflicts(name: &StrandName, peers: &[(Strand, Vec<RepoPath>)]) -> StatusNote {
    let paths =
        text::format_list(peers.iter().flat_map(|(_, paths)| paths).collect::<BTreeSet<_>>());
    if let [(peer, _)] = peers {
        return StatusNote::new(format!("{name} and {} would conflict in {paths}", peer.name));
    }
    let names = text::format_list(peers.iter().map(|(peer, _)| &peer.name));
    StatusNote::new(format!("{name} would conflict with {names} in {paths}"))
}
