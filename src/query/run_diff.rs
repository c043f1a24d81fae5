//! Combines the committed work of all strands of a run, landed or not, into one pair of trees.

use anyhow::Result;

use super::Workspace;
use super::contract_check::{CommitRange, resolve_head};
use crate::git::{MergeOutcome, Repo};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::name::StrandName;
use crate::model::strand::{Phase, RunId, Strand};
use crate::text;

pub struct RunDiff {
    /// The strands whose work is included, in the plan's order.
    pub strands: Vec<StrandName>,
    /// The commit of the target that the trees derive from.
    pub target_commit: Oid,
    /// The tree without the run's work.
    pub base_tree: Oid,
    /// The tree with the run's work.
    pub head_tree: Oid,
    /// The handle whose in-memory store has the trees.
    pub repo: Repo,
}

/// The changes of one strand, from `base` to `head`.
#[derive(Debug, Clone, Copy)]
pub struct StrandChanges<'a> {
    pub strand: &'a Strand,
    pub base: Oid,
    pub head: Oid,
}

/// Returns the committed changes of `strand`, or `None` if it has not started, was removed, or its
/// commits were pruned. `repo` must have an in-memory store.
pub fn find_strand_changes<'a>(
    workspace: &Workspace,
    repo: &Repo,
    strand: &'a Strand,
) -> Result<Option<StrandChanges<'a>>> {
    let (base, head) = match strand.phase {
        Phase::Planned | Phase::Removed => return Ok(None),
        Phase::Open => {
            let target_tip = workspace.load_strand_target(strand)?.tip;
            let head = resolve_head(workspace, strand)?;
            (CommitRange::from_strand(repo, strand, target_tip, head)?.base, head)
        }
        Phase::Landed => {
            let landing = workspace.store.find_landing(strand.id)?;
            let gated_patch = strand
                .gate_record
                .as_ref()
                .filter(|record| landing.is_none_or(|landing| landing.head == record.commit))
                .map(|record| &record.required_reviews.patch)
                .filter(|patch| repo.has_object(patch.base) && repo.has_object(patch.head));
            match (gated_patch, landing.filter(|landing| repo.has_object(landing.commit))) {
                (Some(patch), _) => (patch.base, patch.head),
                (None, Some(landing)) => {
                    let parents = repo.read_commit(landing.commit)?.parents;
                    (parents.first().copied().unwrap_or(landing.commit), landing.commit)
                }
                (None, None) => return Ok(None),
            }
        }
    };
    Ok(Some(StrandChanges { strand, base, head }))
}

/// Combines the work of the run `run_id` on the first of these commits that causes no conflict: its
/// last landing if no strand is open, its target's tip, and the commit that it started from.
pub fn load_run_diff(workspace: &Workspace, run_id: RunId) -> Result<RunDiff> {
    let run = workspace.load_run(run_id)?;
    let repo = workspace.repo.with_isolated_writes();
    let strands = workspace.store.list_run_strands(run_id)?;
    let mut changes = Vec::new();
    for strand in &strands {
        changes.extend(find_strand_changes(workspace, &repo, strand)?);
    }
    if changes.is_empty() {
        let error = CommandError::usage(ErrorCode::Empty, format!("run {run_id} has no work"));
        return Err(error.with_hint("git team status").into());
    }
    let (landed_changes, open_changes): (Vec<&StrandChanges>, Vec<_>) =
        changes.iter().partition(|changes| changes.strand.phase == Phase::Landed);
    let last_landing =
        if open_changes.is_empty() { find_last_landing(workspace, &strands)? } else { None };
    let target_tip = workspace.load_target(&run.target)?.tip;
    let reverse_changes: Vec<_> = landed_changes
        .iter()
        .rev()
        .map(|changes| StrandChanges { base: changes.head, head: changes.base, ..**changes })
        .collect();
    let open_changes: Vec<_> = open_changes.into_iter().copied().collect();
    let mut attempts =
        vec![(last_landing.unwrap_or(target_tip), &reverse_changes[..], &open_changes)];
    let start_commit = run.options.config.start_commit.filter(|commit| repo.has_object(*commit));
    attempts.extend(start_commit.map(|commit| (commit, &[][..], &changes)));
    let mut first_conflict = None;
    for (target_commit, removals, additions) in attempts {
        let base = apply_changes(&repo, target_commit, removals)?;
        match (base, apply_changes(&repo, target_commit, additions)?) {
            (Applied::Tree(base_tree), Applied::Tree(head_tree)) => {
                let strands = changes.iter().map(|changes| changes.strand.name.clone()).collect();
                return Ok(RunDiff { strands, target_commit, base_tree, head_tree, repo });
            }
            (Applied::Conflict(name, paths), _) | (_, Applied::Conflict(name, paths)) => {
                first_conflict.get_or_insert((name, paths));
            }
        }
    }
    let (name, paths) = first_conflict.expect("each attempt that does not return has a conflict");
    let message = format!(
        "cannot combine the work of run {run_id}: {name} conflicts in {}",
        text::format_list(&paths)
    );
    let error = CommandError::refused(ErrorCode::Conflict, message);
    Err(error.with_hint(format!("git team sync {name}")).into())
}

/// Returns the newest commit that landed one of `strands`.
fn find_last_landing(workspace: &Workspace, strands: &[Strand]) -> Result<Option<Oid>> {
    let mut last_commit = None;
    for strand in strands {
        if let Some(landing) = workspace.store.find_landing(strand.id)?
            && workspace.repo.has_object(landing.commit)
            && workspace.repo.is_ancestor(last_commit.unwrap_or(landing.commit), landing.commit)?
        {
            last_commit = Some(landing.commit);
        }
    }
    Ok(last_commit)
}

enum Applied {
    Tree(Oid),
    Conflict(StrandName, Vec<RepoPath>),
}

fn apply_changes(repo: &Repo, commit: Oid, changes: &[StrandChanges]) -> Result<Applied> {
    let mut tree = repo.peel_to_tree(commit)?;
    for StrandChanges { strand, base, head } in changes {
        match repo.merge_trees(repo.peel_to_tree(*base)?, tree, repo.peel_to_tree(*head)?)? {
            MergeOutcome::Clean(merged_tree) => tree = merged_tree,
            MergeOutcome::Conflict { paths, .. } => {
                return Ok(Applied::Conflict(strand.name.clone(), paths));
            }
        }
    }
    Ok(Applied::Tree(tree))
}
