//! Executes run-level stages: planning, adopting the plan, verifying the result and landing it.

use anyhow::Result;

use super::plan_extension::extend_plan;
use super::role_query::{QueryContext, query_roles, with_read_only_checkout};
use super::task_step::suspend;
use super::{build_strand_requests, redact_plan};
use crate::engine::Engine;
use crate::engine::merge::land_run_strands;
use crate::engine::strand::reserve::{release_reservation, reserve_strands};
use crate::git::{MergeOutcome, NewCommit};
use crate::model::event::{Event, EventLevel};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::run::Run;
use crate::model::run::plan::Plan;
use crate::model::run::role_query::RoleQuery;
use crate::model::run::scheduler::{RunStage, RunState, TaskState};
use crate::model::run::turn::{FailureAssignment, TurnOutcome};
use crate::model::strand::review::Patch;
use crate::model::strand::{Dependency, Phase, StrandId};
use crate::query::Target;
use crate::report::findings::describe_findings;
use crate::text;
use crate::text::digest::Digest;

pub(super) fn run_stage(engine: &Engine, run_state: &RunState, stage: RunStage) -> Result<()> {
    let target = engine.workspace.load_target(&run_state.run.target)?;
    match stage {
        RunStage::QueryRoles(queries) => {
            let commit = match &queries[..] {
                [RoleQuery::Verify { patches, .. }] => {
                    combine_strands(engine, run_state, patches, &target)?
                }
                _ => Some(target.tip),
            };
            let Some(commit) = commit else { return Ok(()) };
            with_read_only_checkout(engine, &target, commit, |checkout| {
                query_roles(
                    engine,
                    &QueryContext::new(run_state, &target, Some(checkout)),
                    &queries,
                )
                .map(drop)
            })
        }
        RunStage::StartPlanning(reason) => engine.store().start_planning(run_state.run.id, &reason),
        RunStage::AdoptPlan(plan) => {
            let config = run_state.config().with_plan_score(&plan);
            engine
                .store()
                .update_run_options(run_state.run.id, |options| options.config = config)?;
            adopt_plan(engine, &run_state.run, &target, &plan)
        }
        RunStage::ExtendPlan(extension) => extend_plan(engine, run_state, &target, &extension),
        RunStage::AssignFailures(assignments) => assignments
            .iter()
            .try_for_each(|assignment| assign_failure(engine, run_state, assignment)),
        RunStage::Land(strand_ids) => {
            for note in describe_findings(&run_state.list_open_findings()) {
                let event = Event { strand: None, level: EventLevel::Attention, text: note.text };
                (engine.event_handler)(&event);
            }
            land_run_strands(engine, &strand_ids).map(drop)
        }
        RunStage::Suspend(suspension) => suspend(engine, None, &suspension),
        RunStage::RequestApproval(_) | RunStage::Suspended | RunStage::Finished => Ok(()),
    }
}

/// Reserves the strands of `plan` and stores it. Its tasks never change after this.
pub(super) fn adopt_plan(engine: &Engine, run: &Run, target: &Target, plan: &Plan) -> Result<()> {
    // An interrupted earlier call may have left reservations.
    for strand in engine.store().list_run_strands(run.id)? {
        if strand.phase == Phase::Planned {
            release_reservation(engine, &strand)?;
        }
    }
    reserve_strands(engine, target, Some(run.id), &build_strand_requests(plan))?;
    let plan = redact_plan(plan);
    engine.store().set_plan(run.id, &plan)?;
    let task_count_text = text::format_count(plan.tasks.len(), "task");
    let digest = Digest::from_value(&plan);
    let text = format!(
        "run {}: {task_count_text} for {}, plan {:.8}",
        run.id,
        target.branch,
        digest.as_str()
    );
    engine.emit(None, EventLevel::Step, text);
    Ok(())
}

pub(super) fn assign_failure(
    engine: &Engine,
    run_state: &RunState,
    assignment: &FailureAssignment,
) -> Result<()> {
    let Some(task) = run_state.find_task(assignment.assignee) else { return Ok(()) };
    let Some(turn) = task.get_last_build_turn() else { return Ok(()) };
    let failure = &assignment.failure;
    engine.emit(Some(&task.strand.name), EventLevel::Step, &failure.summary);
    engine.store().set_outcome(turn.id, &TurnOutcome::Failed(failure.clone()))
}

/// Returns a commit that merges the strands in `patches` and the run's landed strands.
///
/// If a strand conflicts with earlier ones, makes it depend on them and returns `None`. The next
/// sync then sends the conflict to the strand's agent.
fn combine_strands(
    engine: &Engine,
    run_state: &RunState,
    patches: &[(StrandId, Patch)],
    target: &Target,
) -> Result<Option<Oid>> {
    let mut combined_commit = None;
    for task in patches.iter().filter_map(|(id, _)| run_state.find_task(*id)) {
        let Some(head) = task.head else { continue };
        match combine_commits(engine, combined_commit.unwrap_or(head), head)? {
            Combination::Commit(commit) => combined_commit = Some(commit),
            Combination::Conflict(paths) => {
                return stack_conflicting_task(engine, run_state, task, &paths).map(|()| None);
            }
        }
    }
    let has_landed = run_state.tasks.iter().any(|task| task.strand.phase == Phase::Landed);
    match combined_commit {
        // The merge queue reports a conflict with the target, and its resolution is verified again.
        Some(commit) if has_landed => match combine_commits(engine, commit, target.tip)? {
            Combination::Commit(merge_commit) => Ok(Some(merge_commit)),
            Combination::Conflict(_) => Ok(Some(commit)),
        },
        _ => Ok(combined_commit),
    }
}

enum Combination {
    Commit(Oid),
    Conflict(Vec<RepoPath>),
}

/// Merges `left` and `right` into an unreferenced commit.
fn combine_commits(engine: &Engine, left: Oid, right: Oid) -> Result<Combination> {
    if left == right {
        return Ok(Combination::Commit(left));
    }
    match engine.repo().merge_commits_keeping_additions(left, right)? {
        MergeOutcome::Conflict { paths, .. } => Ok(Combination::Conflict(paths)),
        MergeOutcome::Clean(tree) => {
            let message = "Combine the run's work\n".into();
            let parents = vec![left, right];
            let commit = NewCommit { tree, parents, message, author: None, is_public: false };
            engine.repo().write_commit(&commit).map(Combination::Commit)
        }
    }
}

/// Makes `task` depend on the earlier tasks that change one of `conflicts`, or on all earlier tasks
/// if none does.
fn stack_conflicting_task(
    engine: &Engine,
    run_state: &RunState,
    task: &TaskState,
    conflicts: &[RepoPath],
) -> Result<()> {
    let strand = &task.strand;
    let mut overlapping_dependencies = Vec::new();
    let mut other_dependencies = Vec::new();
    for earlier_task in run_state.list_open_tasks().take_while(|other| other.strand.id != strand.id)
    {
        let earlier_strand = &earlier_task.strand;
        let Some(gate_record) = &earlier_strand.gate_record else { continue };
        if strand.dependencies.iter().any(|dependency| dependency.strand == earlier_strand.id) {
            continue;
        }
        let patch = &gate_record.required_reviews.patch;
        let changes = engine.repo().diff_trees(patch.base, patch.head)?;
        let has_overlap = changes
            .iter()
            .flat_map(|change| change.iter_paths())
            .any(|path| conflicts.contains(path));
        let dependency = Dependency {
            strand: earlier_strand.id,
            name: earlier_strand.name.clone(),
            commit: None,
        };
        if has_overlap {
            overlapping_dependencies.push(dependency);
        } else {
            other_dependencies.push(dependency);
        }
    }
    // A file can conflict with a directory, in which case no changed path is shared.
    let new_dependencies = if overlapping_dependencies.is_empty() {
        other_dependencies
    } else {
        overlapping_dependencies
    };
    anyhow::ensure!(
        !new_dependencies.is_empty(),
        "{} conflicts with the run's other strands in {}",
        strand.name,
        text::format_list(conflicts)
    );
    let names = text::format_list(new_dependencies.iter().map(|dependency| &dependency.name));
    engine.emit(
        Some(&strand.name),
        EventLevel::Step,
        format!("conflicts with {names}, and is restacked as a dependent"),
    );
    engine.store().set_base(
        strand.id,
        strand.start_commit,
        strand.base,
        &[strand.dependencies.clone(), new_dependencies].concat(),
    )
}
