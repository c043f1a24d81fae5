//! Renders the prompt prefix that all sessions of a run share, and the prompts for builders.

use std::sync::{Arc, PoisonError};

use anyhow::Result;

use super::context::build_context_pack;
use super::lessons::attach_lessons;
use super::turn_commit::list_recent_subjects;
use crate::config::roles::Roles;
use crate::engine::Engine;
use crate::model::contract::Contract;
use crate::model::contract::rules::PathOwner;
use crate::model::run::config::Approach;
use crate::model::run::plan::{Task, TaskWork};
use crate::model::run::scheduler::{BuildRequest, RunState, TaskState, TurnReason};
use crate::model::run::turn::{AttemptFailure, FailureKind, Message};
use crate::model::session::role::Role;
use crate::prompt::{Prompt, SharedPrefix, instructions};
use crate::query::Target;
use crate::text::digest::Digest;

/// Returns the cached prompt prefix of the run. It is built from the run's start commit, so that it
/// stays byte-identical when the target moves and across restarts. If `includes_code_map` is
/// true, it ends with the context pack.
pub(super) fn build_prompt_prefix(
    engine: &Engine,
    run_state: &RunState,
    target: &Target,
    includes_code_map: bool,
) -> Result<Arc<str>> {
    let goal = &run_state.run.goal;
    let plan = run_state.run.plan.as_ref();
    let commit = run_state.config().start_commit.unwrap_or(target.tip);
    let attachments = &run_state.config().attachments;
    let key = Digest::from_value(&(commit, goal, plan, attachments, includes_code_map));
    let mut cache = engine.prompt_prefix_cache.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(prefix) = cache.get(&key) {
        return Ok(Arc::clone(prefix));
    }
    let roles = Roles::load(&engine.repo().open_tree(commit)?)?;
    let context = &if includes_code_map {
        build_context_pack(engine, commit, goal, plan)?
    } else {
        String::new()
    };
    let prefix: Arc<str> =
        SharedPrefix { rules: roles.rules(), goal, plan, context, attachments }.render().into();
    cache.insert(key, Arc::clone(&prefix));
    Ok(prefix)
}

/// Renders the first prompt for `task`. `contract` is the task's contract with its amendments.
pub(super) fn render_builder_prompt(
    engine: &Engine,
    run_state: &RunState,
    target: &Target,
    task: &Task,
    role: &Role,
    contract: &Contract,
    owners: &[PathOwner],
) -> Result<String> {
    let config = run_state.config();
    // An architect or a fan-out has already named the files of each task.
    let includes_code_map = !matches!(config.approach, Approach::Planned(_) | Approach::FanOut);
    let prefix = build_prompt_prefix(engine, run_state, target, includes_code_map)?;
    let mut prompt = Prompt::new(&prefix, role).with_contract(contract, target.policy(), owners);
    let task_state = run_state.tasks.iter().find(|other| other.task.name == task.name);
    if task_state.is_some_and(|task| task.has_extensible_contract(run_state, contract)) {
        prompt =
            prompt.with_section("If you need another file", instructions::SCOPE_EXTENSION_NOTICE);
    }
    if task_state.map_or(config.allows_plan_request(), |task| task.can_request_plan(run_state)) {
        prompt = prompt.with_section("If the goal needs a team", instructions::PLAN_REQUEST_NOTICE);
    }
    let (TaskWork::Prompt(task_text) | TaskWork::Run(task_text)) = &task.work;
    prompt = attach_acceptance_criteria(prompt, run_state, Some(task));
    if matches!(config.approach, Approach::Planned(_)) && run_state.tasks.len() > 1 {
        prompt = prompt.with_section("The other tasks", instructions::PARALLEL_TASKS_NOTICE);
    }
    let plan_findings = run_state.list_plan_findings(&task.name);
    prompt = prompt.with_data_list("What the plan's reviewers found", &plan_findings);
    prompt = attach_lessons(engine, prompt, target, task_text, Some(contract));
    for dependency in run_state.tasks.iter().filter(|other| task.after.contains(&other.task.name)) {
        let title = format!("The report of {}, whose work you start from", dependency.task.name);
        let summary = dependency.get_last_report().map(|report| report.summary).unwrap_or_default();
        prompt = prompt.with_data(&title, &summary);
    }
    let planned_tasks = run_state.run.plan.iter().flat_map(|plan| &plan.tasks);
    for dependency in planned_tasks.filter(|other| task.after.contains(&other.name)) {
        if let Some(interfaces) = &dependency.contract.interfaces {
            prompt =
                prompt.with_data(&format!("The interfaces of {}", dependency.name), interfaces);
        }
    }
    if run_state.config().is_bootstrap && task.after.is_empty() {
        prompt = prompt
            .with_section("This repository is empty", &instructions::render_scaffold_request());
    }
    let start_commit = run_state.config().start_commit.unwrap_or(target.tip);
    prompt = prompt
        .with_data_list("Recent commit subjects", &list_recent_subjects(engine, start_commit)?)
        .with_amendments(&run_state.run.options.amendments);
    Ok(prompt.with_section("Your task", task_text).build())
}

/// Adds the requirements, acceptance criteria, assumptions and the user's answers to `prompt`. If
/// `task` is set, adds only the requirements that it covers.
pub(super) fn attach_acceptance_criteria(
    prompt: Prompt,
    run_state: &RunState,
    task: Option<&Task>,
) -> Prompt {
    let prompt = match (&run_state.config().spec, task) {
        (Some(spec), Some(task)) => {
            let requirements: Vec<_> = spec
                .requirements
                .iter()
                .filter(|requirement| requirement.is_covered_by(task))
                .map(ToString::to_string)
                .collect();
            prompt.with_data("The requirements that this task must meet", &requirements.join("\n"))
        }
        (Some(spec), None) => {
            prompt.with_data("The requirements of the specification", &spec.format_listing())
        }
        (None, _) => prompt,
    };
    let acceptance = run_state.get_acceptance_review();
    let mut prompt = prompt
        .with_data_list("Acceptance criteria", &acceptance.criteria)
        .with_data_list("Assumptions", &acceptance.assumptions);
    for (questions, answer) in run_state.list_user_answers() {
        let answer = answer.unwrap_or("Take the recommended answer to each.");
        prompt = prompt
            .with_data_list("Questions that were put to the user", questions)
            .with_section("The user's answer", answer);
    }
    prompt
}

/// Renders the failures, diagnosis and `messages` that are new since the builder's last turn.
/// Returns `None` if there are none.
pub fn render_follow_up(
    run_state: &RunState,
    task: &TaskState,
    build: &BuildRequest,
    messages: &[Message],
) -> Option<String> {
    let max_attempts = task.get_max_attempts(run_state).max(build.attempt);
    let is_reproducing = task.is_reproducing(run_state);
    let render_failure = |AttemptFailure { cause, summary, evidence }: &AttemptFailure| match cause
    {
        FailureKind::Reproduced { .. } => "The regression test fails, as it should.".to_owned(),
        _ if is_reproducing => instructions::render_reproduction_failure(summary, evidence),
        FailureKind::ReviewObjection | FailureKind::PatchRejected { .. } => {
            instructions::render_rework_request(summary, evidence)
        }
        FailureKind::TestFindings { has_change } => {
            instructions::render_test_findings(evidence, *has_change)
        }
        FailureKind::Conflict => instructions::render_conflict_request(evidence),
        _ => instructions::render_fix_request(summary, evidence, build.attempt, max_attempts),
    };
    let mut parts = match &build.reason {
        TurnReason::Start => vec![],
        // An agent that cannot resume its session gets the task again, with no other record of it.
        TurnReason::Messages => vec![instructions::EARLIER_WORK_NOTICE.to_owned()],
        // The interrupted turn may not have received the failure that it was started to fix.
        TurnReason::Continue => task
            .get_last_failure()
            .map(render_failure)
            .into_iter()
            .chain([instructions::render_resume_request()])
            .collect(),
        TurnReason::Fix(failure) => vec![render_failure(failure)],
        TurnReason::NoProgress(level) => vec![instructions::render_no_progress_reminder(*level)],
        TurnReason::Denied { failure, reason } => {
            vec![
                instructions::render_scope_denial(reason.as_deref().unwrap_or("")),
                render_failure(failure),
            ]
        }
    };
    let diagnosis = task.get_diagnosis();
    parts.extend(diagnosis.as_ref().map(instructions::render_council_diagnosis));
    if is_reproducing {
        parts.push(instructions::render_regression_test_request(diagnosis.is_some()));
    } else if diagnosis.is_some() || task.find_reproduction_commit().is_some() {
        parts.push(instructions::render_bug_fix_request());
    }
    if !messages.is_empty() {
        let message_texts: Vec<_> = messages.iter().map(|message| message.text.clone()).collect();
        parts.push(instructions::render_inbox_messages(&message_texts));
    }
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}
