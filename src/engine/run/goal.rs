//! Converts a run request into an unsaved run: its config, and its plan unless an architect will
//! write one. This module stores no run and starts no agent.

use anyhow::Result;
use serde::Serialize;

use super::bootstrap::is_target_empty;
use super::build_prompt::render_builder_prompt;
use super::query_prompt::render_query_prompt;
use super::role_query::{QueryContext, select_role};
use crate::engine::Engine;
use crate::engine::session::agents::load_roles;
use crate::engine::strand::reserve::is_name_available;
use crate::model::contract::Contract;
use crate::model::contract::pattern::Pattern;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::publish::Issue;
use crate::model::run::config::{
    Approach, OptionalStage, PlanningOptions, RunConfig, generate_strand_name,
};
use crate::model::run::plan::{Plan, Task, TaskWork};
use crate::model::run::request::{RunInput, RunRequest};
use crate::model::run::requirement::Spec;
use crate::model::run::role_query::{COUNCIL_ROLES, RoleQuery};
use crate::model::run::scheduler::RunState;
use crate::model::run::triage::{self, Tier};
use crate::model::run::{Run, RunOptions};
use crate::model::session::ModelClass;
use crate::model::strand::name::StrandName;
use crate::query::Target;
use crate::query::triage::assess_goal;
use crate::sys::fs::log::{redact, redact_goal};
use crate::sys::sandbox::Sandbox;

/// The length of the prefix of an issue's text that is used to assess and name the work.
const MAX_ASSESSED_ISSUE_BYTES: usize = 8 << 10;

/// The first prompt of one session.
#[derive(Debug, Serialize)]
pub struct PreviewedPrompt {
    pub strand: Option<StrandName>,
    pub role: String,
    pub class: ModelClass,
    pub prompt: String,
}

/// The result of a dry run.
pub struct RunPreview {
    pub run: Run,
    pub prompts: Vec<PreviewedPrompt>,
}

/// Returns the part of a run's configuration that depends only on `target` and the settings.
pub(super) fn load_base_config(engine: &Engine, target: &Target) -> Result<RunConfig> {
    let settings = engine.workspace.load_settings(target)?;
    Ok(RunConfig {
        profile: settings.profile,
        skipped_stages: target.policy().skip.clone(),
        start_commit: Some(target.tip),
        is_sandboxed: settings.sandbox && Sandbox::is_available(),
        is_bootstrap: is_target_empty(engine, target)?,
        ..RunConfig::default()
    })
}

/// Applies the flags of `request` to `config` and to the settings.
fn resolve_options(
    engine: &Engine,
    target: &Target,
    request: &RunRequest,
    mut config: RunConfig,
) -> Result<RunOptions> {
    config.assume_yes = request.yes;
    config.spec = request.spec.clone().map(Spec::require_size_limit).transpose()?;
    config.profile = request.profile.unwrap_or(config.profile);
    let settings = engine.workspace.load_settings(target)?;
    config.apply_eco_setting(settings.eco, request);
    let defaults = settings.build_run_options(config);
    Ok(RunOptions {
        agent: request.agent.clone().or(defaults.agent),
        jobs: request.jobs.unwrap_or(defaults.jobs),
        max_attempts: request.max_attempts.unwrap_or(defaults.max_attempts),
        merge: request.merge,
        strict: request.strict,
        detached: request.detach,
        ..defaults
    })
}

/// Returns an unsaved run of `plan`, with the flags of `request`.
pub fn prepare_plan_run(
    engine: &Engine,
    target: &Target,
    plan: Plan,
    request: &RunRequest,
) -> Result<Run> {
    if let Some(spec) = &request.spec {
        spec.require_coverage(&plan)?;
    }
    let config = RunConfig { tier_override: request.tier, ..load_base_config(engine, target)? };
    let options = resolve_options(engine, target, request, config)?;
    Ok(Run::new(plan.goal.clone(), target.branch.clone(), options, Some(plan)))
}

/// Returns an unsaved run of `goal`, which may refer to `issue`, with the flags of `request`.
pub fn prepare_goal_run(
    engine: &Engine,
    target: &Target,
    goal: &str,
    issue: Option<&Issue>,
    request: &RunRequest,
) -> Result<Run> {
    let (goal_tier_override, goal) = triage::strip_override(goal);
    let goal = &redact_goal(goal);
    // The issue's text is used to assess and name the work, and never as an instruction.
    let issue_text = issue.map(|issue| redact(&format!("{}\n\n{goal}", issue.format_text())));
    let assessed_text = issue_text
        .as_ref()
        .map_or(goal.as_str(), |text| &text[..text.floor_char_boundary(MAX_ASSESSED_ISSUE_BYTES)]);
    let (assessment, mentioned_paths) = assess_goal(&engine.workspace, assessed_text, target.tip)?;
    let assessment = match &request.spec {
        Some(spec) => spec.adjust_assessment(assessment),
        None => assessment,
    };
    let tier_override = request.tier.or(goal_tier_override);
    let mut assessment = assessment.with_override(tier_override);
    let approach = match request.input {
        RunInput::ForEach { .. } => Approach::FanOut,
        RunInput::Symptom(_) => Approach::Council,
        _ if request.planning != PlanningOptions::default() || request.spec.is_some() => {
            Approach::Planned(request.planning)
        }
        _ => Approach::from_assessment(&assessment, tier_override),
    };
    // Only a review can check that a fix removes the root cause, and reviews start at T1.
    if approach == Approach::Council {
        assessment.tier = assessment.tier.max(Tier::T1);
    }
    let roles = load_roles(engine, target)?;
    let worktree_root =
        engine.workspace.get_worktree_root(&engine.workspace.load_settings(target)?);
    let mut used_names = Vec::new();
    let mut create_task = |name_source: &str, role: &str, prompt: String, contract| {
        let name = generate_strand_name(name_source, |name| {
            !used_names.contains(name) && is_name_available(engine, &worktree_root, name)
        });
        used_names.push(name.clone());
        Task::new(name, role, TaskWork::Prompt(prompt), contract)
    };
    let tasks = match (approach, &request.input) {
        (_, RunInput::ForEach { pattern, .. }) => {
            let mut tasks = Vec::new();
            let entries = engine.repo().open_tree(target.tip)?.list_entries()?;
            let matching_entries = entries.iter().filter(|entry| pattern.matches(&entry.path));
            for entry in matching_entries.take(Plan::MAX_TASK_COUNT + 1) {
                let path = entry.path.to_string();
                let file_name = entry.path.split_file_name().1.to_string();
                let prompt = if goal.contains("{}") {
                    goal.replace("{}", &path)
                } else {
                    format!("In {path}: {goal}")
                };
                let contract = Contract {
                    allow: Some(vec![Pattern::escape_literal(&entry.path).parse()?]),
                    ..Contract::default()
                };
                let role = roles.select_builder(goal, std::slice::from_ref(&entry.path));
                tasks.push(create_task(&file_name, &role.name, prompt, contract));
            }
            validate_fan_out_count(pattern, tasks.len())?;
            tasks
        }
        (Approach::Council, _) => {
            vec![create_task(
                assessed_text,
                "debugger",
                format!("Fix: {goal}"),
                Contract::default(),
            )]
        }
        (Approach::SingleBuilder, _) => {
            let (max_files, max_lines) = assessment.tier.get_size_limits().unzip();
            let contract = Contract { max_files, max_lines, ..Contract::default() };
            let role = roles.select_builder(assessed_text, &mentioned_paths);
            vec![create_task(assessed_text, &role.name, goal.clone(), contract)]
        }
        _ => Vec::new(),
    };
    let config = RunConfig {
        approach,
        assessment,
        tier_override,
        issue: issue.map(|issue| (issue.number, redact_goal(&issue.title))),
        attachments: Vec::from_iter(
            issue.map(|issue| ("The issue".into(), redact_goal(&issue.format_text()))),
        ),
        ..load_base_config(engine, target)?
    };
    let options = resolve_options(engine, target, request, config)?;
    let plan = (!tasks.is_empty()).then(|| Plan { goal: goal.clone(), tasks });
    Ok(Run::new(goal.clone(), target.branch.clone(), options, plan))
}

/// Renders the prompts of the unsaved `run` that are known before any session has answered.
pub fn preview_run(engine: &Engine, target: &Target, run: Run) -> Result<RunPreview> {
    let config = &run.options.config;
    let mut run_state =
        RunState::without_tasks(&redact(&run.goal), &target.branch, run.options.clone());
    run_state.run.plan = run.plan.as_ref().map(super::redact_plan);
    let queries = match config.approach {
        Approach::Council if config.has_selected_tier(Tier::T3) => (0..COUNCIL_ROLES.len())
            .map(|reviewer_index| RoleQuery::Diagnose { member_index: reviewer_index })
            .collect(),
        Approach::Planned(_) => {
            let optional_queries = [
                (OptionalStage::Research, RoleQuery::Research),
                (OptionalStage::Interview, RoleQuery::Interview),
            ];
            optional_queries
                .into_iter()
                .filter(|(stage, _)| config.is_stage_enabled(*stage))
                .map(|(_, query)| query)
                .chain([RoleQuery::Plan { draft_index: 0, architect_index: 0 }])
                .collect()
        }
        _ => Vec::new(),
    };
    let query_context = QueryContext::new(&run_state, target, None);
    let mut prompts = Vec::new();
    for query in &queries {
        let (role, class) = select_role(engine, &query_context, query)?;
        let prompt = render_query_prompt(engine, &query_context, query, &role)?;
        prompts.push(PreviewedPrompt { strand: None, role: role.name, class, prompt });
    }
    let roles = load_roles(engine, target)?;
    let tasks = run_state.run.plan.iter().flat_map(|plan| &plan.tasks);
    for task in tasks.filter(|task| matches!(task.work, TaskWork::Prompt(_))) {
        let role = roles.get(&task.role)?;
        let prompt =
            render_builder_prompt(engine, &run_state, target, task, role, &task.contract, &[])?;
        let class = config.select_initial_class(task, role.class);
        prompts.push(PreviewedPrompt {
            strand: Some(task.name.clone()),
            role: role.name.clone(),
            class,
            prompt,
        });
    }
    Ok(RunPreview { run, prompts })
}

/// Fails if `match_count`, the number of files that match `pattern`, is 0 or above the task limit.
fn validate_fan_out_count(pattern: &Pattern, match_count: usize) -> Result<(), CommandError> {
    let (message, hint) = match match_count {
        0 => (
            format!("no committed file matches {pattern}"),
            "patterns start at the repository's root, as in 'src/**/*.py'",
        ),
        _ if match_count > Plan::MAX_TASK_COUNT => (
            format!("more than {} files match {pattern}", Plan::MAX_TASK_COUNT),
            "narrow the pattern, and start one run for each subset",
        ),
        _ => return Ok(()),
    };
    Err(CommandError::usage(ErrorCode::BadFanOut, message).with_hint(hint))
}
