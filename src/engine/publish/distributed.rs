//! Distributes a plan over machines that share only a remote. Each machine builds and pushes one
//! task, and one machine collects the results.
//!
//! Only commits are transferred. The collecting machine reads the contracts from its own copy of
//! the plan, computes each strand's base, and runs the gates and reviews again.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::fetch::require_upstream;
use super::push::{
    RemoteRefs, check_pushable_history, claim_remote_refs, fetch_remote_refs, push_refs,
};
use super::push_spec::PushSpec;
use crate::engine::Engine;
use crate::engine::merge::land_run_strands;
use crate::engine::run::goal::prepare_plan_run;
use crate::engine::run::review::review_strand;
use crate::engine::run::start_run;
use crate::engine::strand::commit::mark_immutable;
use crate::engine::strand::create::{StartPoint, merge_dependency, open_strand_at};
use crate::engine::strand::lineage::record_target_commits;
use crate::engine::strand::verify::{Verification, verify_strand};
use crate::git::MergeOutcome;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::run::Run;
use crate::model::run::plan::{Plan, Task};
use crate::model::run::request::RunRequest;
use crate::model::strand::name::{Branch, StrandName};
use crate::model::strand::{Dependency, RunId};
use crate::query::Target;
use crate::query::evaluate::evaluate_strand;
use crate::query::strands::find_strand;
use crate::query::upstream::find_fetched_tip;
use crate::text;

/// The pushed head commit of each task.
type TaskResults = HashMap<StrandName, Oid>;

/// Returns a run of only the task `name`, based on the pushed results of its dependencies.
pub fn prepare_task_run(
    engine: &Engine,
    target: &Target,
    plan: &Plan,
    name: &StrandName,
    request: &RunRequest,
) -> Result<Run> {
    let task = require_task(plan, name)?;
    let results = fetch_results(engine, target, plan, &task.after)?;
    claim_task_refs(engine, target, name, &results, None)?;
    let standalone_task = Task { after: Vec::new(), ..task.clone() };
    let single_task_plan = Plan { goal: plan.goal.clone(), tasks: vec![standalone_task] };
    let mut run = prepare_plan_run(engine, target, single_task_plan, request)?;
    let run_config = &mut run.options.config;
    for dependency in plan.tasks.iter().filter(|other_task| task.after.contains(&other_task.name)) {
        let tip = results[&dependency.name];
        let base = run_config.base.unwrap_or(tip);
        run_config.base = Some(merge_dependency(engine, base, tip, &dependency.name, name)?);
        let interfaces = dependency.contract.interfaces.clone().unwrap_or_default();
        run_config.attachments.push((format!("The interfaces of {}", dependency.name), interfaces));
    }
    Ok(run)
}

/// Returns the run that built the task `name` in this clone, unless `plan` has changed that task.
pub fn find_task_run(engine: &Engine, plan: &Plan, name: &StrandName) -> Result<Option<RunId>> {
    let task = require_task(plan, name)?;
    let strand = engine.store().find_strand_by_name(name)?.filter(|strand| strand.is_live());
    let Some(run_id) = strand.and_then(|strand| strand.run) else { return Ok(None) };
    let Some(stored_plan) = engine.store().load_run(run_id)?.plan else { return Ok(None) };
    let is_same_task = |stored_task: &Task| {
        stored_task.name == *name
            && stored_task.work == task.work
            && stored_task.contract == task.contract
    };
    Ok(stored_plan.tasks.iter().any(is_same_task).then_some(run_id))
}

/// Pushes the strand `name` and its result ref, if the strand is green.
pub fn push_task_result(
    engine: &Engine,
    target: &Target,
    plan: &Plan,
    name: &StrandName,
) -> Result<()> {
    let strand = find_strand(&engine.workspace, name)?;
    let Some(head) = evaluate_strand(&engine.workspace, &strand)?.get_green_head() else {
        return Ok(());
    };
    check_pushable_history(engine, &strand)?;
    let remote = require_upstream(engine, &target.branch)?.remote;
    let results = fetch_results(engine, target, plan, &[])?;
    let remote_refs = claim_task_refs(engine, target, name, &results, Some(head))?;
    let result_ref = format!("{}{name}", plan.get_result_ref_prefix());
    let refspec = format!("{head}:{result_ref}");
    let lease = (result_ref, results.get(name).copied());
    mark_immutable(engine, &strand, head)?;
    let branch = resolve_task_branch(engine, target, name)?;
    let push_spec = PushSpec::from_strand(&engine.workspace, &branch, &strand, head)?;
    push_refs(engine, &remote, &push_spec, remote_refs, Some((refspec, lease)))?;
    engine.emit(Some(name), EventLevel::Success, format!("is pushed to {remote}"));
    Ok(())
}

/// Returns the remote branch of the task `name`.
fn resolve_task_branch(engine: &Engine, target: &Target, name: &StrandName) -> Result<Branch> {
    Ok(name.to_prefixed_branch(&engine.workspace.load_settings(target)?.branch_prefix))
}

/// Returns the remote refs of the task `name`, and fails if `head` may not overwrite them. An
/// earlier result of the same task may always be overwritten.
fn claim_task_refs(
    engine: &Engine,
    target: &Target,
    name: &StrandName,
    results: &TaskResults,
    head: Option<Oid>,
) -> Result<RemoteRefs> {
    let remote = require_upstream(engine, &target.branch)?.remote;
    let branch = resolve_task_branch(engine, target, name)?;
    let remote_refs = fetch_remote_refs(engine, &remote, &branch)?;
    if remote_refs.head != results.get(name).copied() {
        claim_remote_refs(engine, &target.branch, &branch, remote_refs, head)?;
    }
    Ok(remote_refs)
}

/// Lists the pushed results of `plan`, and fetches those of `required_tasks`, which must exist.
fn fetch_results(
    engine: &Engine,
    target: &Target,
    plan: &Plan,
    required_tasks: &[StrandName],
) -> Result<TaskResults> {
    let upstream = require_upstream(engine, &target.branch)?;
    let prefix = plan.get_result_ref_prefix();
    let result_refs = engine.repo().list_remote_refs(&upstream.remote, &[format!("{prefix}*")])?;
    let parse_result_ref = |(ref_name, head): (String, Oid)| {
        Some((ref_name.strip_prefix(&prefix)?.parse().ok()?, head))
    };
    let results: TaskResults = result_refs.into_iter().filter_map(parse_result_ref).collect();
    let missing_tasks: Vec<_> =
        required_tasks.iter().filter(|name| !results.contains_key(name)).collect();
    if let Some(first_task) = missing_tasks.first() {
        let message = format!(
            "{} has no result of {} for this plan",
            upstream.remote,
            text::format_list(&missing_tasks)
        );
        let hint =
            format!("with an identical plan file: git team start --plan FILE --only {first_task}");
        bail!(CommandError::refused(ErrorCode::MissingTask, message).with_hint(hint));
    }
    let heads = Vec::from_iter(required_tasks.iter().map(|name| results[name]));
    engine.repo().fetch_branch(&upstream)?;
    engine.repo().fetch_missing_commits(&upstream.remote, &heads)?;
    // Another machine may have started from a newer target. The extra target commits must not be
    // counted as changes of the task.
    let fetched_tip = find_fetched_tip(&engine.workspace, &target.branch)?.unwrap_or(target.tip);
    for head in heads {
        if let Some(merge_base) = engine.repo().find_merge_base(fetched_tip, head)?
            && !engine.repo().is_ancestor(merge_base, target.tip)?
        {
            let message = format!("the tasks started from a newer {} than yours", target.branch);
            bail!(
                CommandError::refused(ErrorCode::Behind, message).with_hint("git pull --ff-only")
            );
        }
    }
    Ok(results)
}

/// Creates a finished run from the pushed results of `run.plan`, and verifies each of its strands.
pub fn collect_results(engine: &Engine, target: &Target, run: &Run) -> Result<RunId> {
    let Some(plan) = &run.plan else { bail!("there is no plan to collect") };
    let names = Vec::from_iter(plan.sort_topologically().into_iter().map(|task| task.name.clone()));
    let results = fetch_results(engine, target, plan, &names)?;
    let mut bases = HashMap::new();
    for task in &plan.tasks {
        bases.insert(&task.name, find_result_base(engine, task, &results)?);
    }
    let should_merge = run.options.merge;
    let driver = start_run(engine, target, run)?;
    engine.store().set_run_finished(driver.run_id, true)?;
    let engine = Engine { run_id: Some(driver.run_id), ..engine.clone() };
    let strands = engine.store().list_run_strands(driver.run_id)?;
    for strand in &strands {
        let _lock = engine.lock_strand(&strand.name)?;
        let head = results[&strand.name];
        let base = bases[&strand.name];
        let pin_dependency = |dependency: &Dependency| Dependency {
            commit: Some(results[&dependency.name]),
            ..dependency.clone()
        };
        let dependencies: Vec<_> = strand.dependencies.iter().map(pin_dependency).collect();
        let start =
            StartPoint { commit: head, dependencies: dependencies.clone(), is_stacked: false };
        open_strand_at(&engine, strand, start)?;
        let start_commit = base.or(engine.repo().find_merge_base(target.tip, head)?);
        record_target_commits(&engine, strand.id, &[target.tip])?;
        engine.store().set_base(strand.id, start_commit, base, &dependencies)?;
    }
    for id in strands.iter().map(|strand| strand.id) {
        engine.cancel.ensure_not_cancelled()?;
        let mut verification = verify_strand(&engine, &engine.store().load_strand(id)?)?;
        let strand = engine.store().load_strand(id)?;
        if matches!(verification, Verification::Unreviewed(..)) {
            review_strand(&engine, &strand, &[], None)?;
            verification = verify_strand(&engine, &strand)?;
        }
        let level =
            if verification.has_passed() { EventLevel::Success } else { EventLevel::Failure };
        engine.emit(Some(&strand.name), level, verification.to_string());
    }
    if should_merge {
        land_run_strands(&engine, &Vec::from_iter(strands.iter().map(|strand| strand.id)))?;
    }
    Ok(driver.run_id)
}

/// Returns the ancestor of the result of `task` that contains exactly its dependencies, or `None`
/// if it has none. That is the head of one dependency, or a merge that can be reproduced locally.
fn find_result_base(engine: &Engine, task: &Task, results: &TaskResults) -> Result<Option<Oid>> {
    let head = results[&task.name];
    let dependency_heads = Vec::from_iter(task.after.iter().map(|name| results[name]));
    if dependency_heads.is_empty() {
        return Ok(None);
    }
    let mut candidates = dependency_heads.clone();
    for commit in engine.repo().list_commits(head, &dependency_heads)? {
        if let [first_parent, second_parent] = engine.repo().read_commit(commit)?.parents[..]
            && candidates.contains(&first_parent)
            && candidates.contains(&second_parent)
            && engine.repo().merge_commits(first_parent, second_parent)?
                == MergeOutcome::Clean(engine.repo().peel_to_tree(commit)?)
        {
            candidates.push(commit);
        }
    }
    let is_ancestor =
        |ancestor, descendant| engine.repo().is_ancestor(ancestor, descendant).unwrap_or(false);
    let base = candidates.into_iter().find(|&candidate| {
        is_ancestor(candidate, head)
            && dependency_heads.iter().all(|&dependency| is_ancestor(dependency, candidate))
    });
    if base.is_none() {
        let dependency_names = text::format_list(&task.after);
        let message = format!("{} was not built on {dependency_names} as last pushed", task.name);
        let hint = format!("git team start --plan FILE --only {}", task.name);
        bail!(CommandError::refused(ErrorCode::StaleTask, message).with_hint(hint));
    }
    Ok(base)
}

fn require_task<'a>(plan: &'a Plan, name: &StrandName) -> Result<&'a Task, CommandError> {
    plan.tasks.iter().find(|task| task.name == *name).ok_or_else(|| {
        let names = text::format_list(plan.tasks.iter().map(|task| &task.name));
        CommandError::usage(ErrorCode::NoTask, format!("the plan has no task {name}"))
            .with_hint(format!("its tasks are {names}"))
    })
}
