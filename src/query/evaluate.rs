//! The only loader of [`StrandEvaluation`]. It runs no gate, and scans each worktree at most once.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Workspace;
use super::contract_check::{CheckScope, ContractCheck, check_contract};
use super::lineage::list_excluded_commits;
use super::rejections::find_active_rejection;
use super::reviews::{evaluate_reviews, find_current_gate_record};
use super::run_state::load_run_state;
use super::strands::{ActiveStrands, load_active_strands};
use super::upstream::find_upstream_merge;
use crate::git::Head;
use crate::model::error::CommandError;
use crate::model::oid::Oid;
use crate::model::run::scheduler::{RunState, TaskState};
use crate::model::strand::evaluation::{
    CommitInfo, DeliveryState, StrandEvaluation, WorktreeHead, WorktreeInfo,
};
use crate::model::strand::name::StrandName;
use crate::model::strand::{Phase, RunId, Strand};
use crate::sys::parallel;

pub struct RunSnapshot {
    pub state: RunState,
    /// True if a driver process holds the run's lock.
    pub is_live: bool,
}

/// The data that the evaluations of several strands share.
pub struct Evaluator {
    pub active_strands: ActiveStrands,
    pub runs: HashMap<RunId, RunSnapshot>,
}

/// Returns one evaluation for each of `strands`, in order.
pub fn evaluate_strands(
    workspace: &Workspace,
    strands: &[Strand],
) -> Result<Vec<StrandEvaluation>> {
    let evaluator = Evaluator::load(workspace, strands.iter().filter_map(|strand| strand.run))?;
    Ok(evaluator.evaluate(workspace, strands))
}

pub fn evaluate_strand(workspace: &Workspace, strand: &Strand) -> Result<StrandEvaluation> {
    Ok(Evaluator::load(workspace, strand.run)?.evaluate_one(workspace, strand))
}

impl Evaluator {
    /// Loads the shared data. `run_ids` must include the run of each strand that will be evaluated.
    pub fn load(workspace: &Workspace, run_ids: impl IntoIterator<Item = RunId>) -> Result<Self> {
        let active_strands = load_active_strands(workspace)?;
        let mut runs = HashMap::new();
        for id in run_ids {
            if let Entry::Vacant(entry) = runs.entry(id) {
                let is_live = workspace.has_live_driver(id)?;
                entry.insert(RunSnapshot { is_live, state: load_run_state(workspace, id)? });
            }
        }
        Ok(Self { active_strands, runs })
    }

    /// Evaluates `strands` in parallel. A read error is returned in the affected evaluation.
    pub fn evaluate(&self, workspace: &Workspace, strands: &[Strand]) -> Vec<StrandEvaluation> {
        let mut evaluations = parallel::map(strands, workspace, |workspace, strand| {
            self.evaluate_one(workspace, strand)
        });
        // Uncommitted changes in one strand of a planned goal keep the others from landing too.
        let dirty_goals: HashSet<RunId> = (strands.iter().zip(&evaluations))
            .filter(|(_, evaluation)| evaluation.is_dirty())
            .filter_map(|(strand, _)| strand.run)
            .filter(|run_id| self.runs[run_id].state.config().lands_whole())
            .collect();
        for (strand, evaluation) in strands.iter().zip(&mut evaluations) {
            evaluation.task.is_goal_incomplete |= !evaluation.is_dirty()
                && strand.run.is_some_and(|run_id| dirty_goals.contains(&run_id));
        }
        evaluations
    }

    pub fn find_task(&self, strand: &Strand) -> Option<(&RunSnapshot, &TaskState)> {
        let run = &self.runs[&strand.run?];
        Some((run, run.state.find_task(strand.id)?))
    }

    fn evaluate_one(&self, workspace: &Workspace, strand: &Strand) -> StrandEvaluation {
        let task =
            self.find_task(strand).map(|(run, task)| task.get_facts(&run.state, run.is_live));
        let mut evaluation = StrandEvaluation {
            phase: strand.phase,
            suspension: strand.suspension.clone(),
            task: task.unwrap_or_default(),
            chat: workspace.store.find_open_chat(strand),
            commit: None,
            error: None,
        };
        if strand.phase == Phase::Open {
            evaluation.task.is_goal_incomplete |= self.has_comments_in_goal(workspace, strand);
            match self.load_commit_facts(workspace, strand) {
                Ok(commit) => evaluation.commit = Some(commit),
                Err(error) => evaluation.error = Some(CommandError::from_error(&error)),
            }
        }
        let state = evaluation.get_state();
        tracing::debug!(strand = %strand.name, %state, task = ?evaluation.task, "evaluated strand");
        evaluation
    }

    /// Returns true if another strand of the planned goal of `strand` has an unsent comment.
    fn has_comments_in_goal(&self, workspace: &Workspace, strand: &Strand) -> bool {
        let Some((run, _)) = self.find_task(strand) else { return false };
        let has_comments = |other: &Strand| {
            other.id != strand.id
                && other.phase == Phase::Open
                && workspace.store.list_comment_ids(other.id).is_ok_and(|ids| !ids.is_empty())
        };
        run.state.config().lands_whole()
            && run.state.tasks.iter().any(|task| has_comments(&task.strand))
    }

    fn load_commit_facts(&self, workspace: &Workspace, strand: &Strand) -> Result<CommitInfo> {
        let check = check_contract(workspace, &self.active_strands, strand, CheckScope::Worktree)?;
        let (required_reviews, mut reviews) = evaluate_reviews(workspace, strand, &check)?;
        reviews.awaits_verifier = self.find_task(strand).is_some_and(|(run, task)| {
            run.state.needs_verification(task, Some(&required_reviews.patch), Some(&reviews))
        });
        let gate_record = find_current_gate_record(strand, &check)?;
        let ContractCheck { target, range, uncommitted_tree, result, repo, .. } = check;
        let head = range.head;
        Ok(CommitInfo {
            head,
            base: range.base,
            target_tip: target.tip,
            land_mode: target.policy().land,
            ahead_count: range.history.len(),
            excluded_commits: list_excluded_commits(&repo, &range.dropped_tips, target.tip)?,
            has_changes: repo.peel_to_tree(head)? != repo.peel_to_tree(range.base)?,
            size: result.size,
            violations: result.violations,
            gate_record: gate_record.cloned(),
            reviews,
            rejection: find_active_rejection(workspace, strand, head)?,
            stale_dependencies: list_stale_dependencies(workspace, strand)?,
            unsent_comment_count: workspace.store.list_comment_ids(strand.id)?.len(),
            worktree: load_worktree_facts(workspace, strand, uncommitted_tree)?,
            delivery: load_delivery(workspace, strand, head, range.history.len())?,
        })
    }
}

fn load_worktree_facts(
    workspace: &Workspace,
    strand: &Strand,
    uncommitted_tree: Option<Oid>,
) -> Result<WorktreeInfo> {
    let Some(checkout) = workspace.repo.find_checkout(&strand.path)? else {
        return Ok(WorktreeInfo { head: WorktreeHead::Missing, ..WorktreeInfo::default() });
    };
    let head = match checkout.read_head()? {
        Head::Branch(branch) | Head::Unborn(branch) if branch == strand.branch => {
            WorktreeHead::StrandBranch
        }
        Head::Branch(branch) | Head::Unborn(branch) => WorktreeHead::OtherBranch(branch),
        Head::Detached(_) => WorktreeHead::Detached,
    };
    // The main checkout belongs to the user, so a git operation there is not part of the strand.
    let is_linked = !checkout.is_main();
    let operation =
        if is_linked && workspace.reads_worktrees { checkout.detect_operation() } else { None };
    Ok(WorktreeInfo {
        head,
        requires_branch: is_linked && !strand.is_adopted,
        operation: operation.map(|operation| operation.to_string()),
        uncommitted_tree,
    })
}

fn load_delivery(
    workspace: &Workspace,
    strand: &Strand,
    head: Oid,
    ahead_count: usize,
) -> Result<DeliveryState> {
    let ship_record = strand.ship_record.as_ref().filter(|ship_record| ship_record.head == head);
    if let Some(ship_record) = ship_record
        && let Ok(Some(_)) = find_upstream_merge(workspace, &strand.target, ship_record)
    {
        return Ok(DeliveryState::MergedUpstream);
    }
    if ahead_count == 0
        && workspace.store.find_landing(strand.id)?.is_some_and(|landing| landing.head == head)
    {
        return Ok(DeliveryState::Landed);
    }
    if ship_record.is_some_and(|ship_record| !ship_record.is_closed()) {
        return Ok(DeliveryState::Shipped);
    }
    Ok(DeliveryState::None)
}

/// Returns the open dependencies that changed after `strand` merged them.
pub fn list_stale_dependencies(workspace: &Workspace, strand: &Strand) -> Result<Vec<StrandName>> {
    let mut stale_names = Vec::new();
    for recorded_dependency in &strand.dependencies {
        let dependency = workspace.store.load_strand(recorded_dependency.strand)?;
        if dependency.phase == Phase::Open
            && workspace.repo.find_branch_tip(&dependency.branch)? != recorded_dependency.commit
        {
            stale_names.push(dependency.name);
        }
    }
    Ok(stale_names)
}
