//! Follow-ups: runs that change work which has landed. A follow-up has one builder, who gets the
//! earlier run's goal, amendments, summaries and diff.

use anyhow::Result;

use super::driver::Driver;
use super::goal::load_base_config;
use super::start_run;
use crate::engine::Engine;
use crate::engine::strand::reserve::is_name_available;
use crate::engine::trust::require_trust;
use crate::model::contract::Contract;
use crate::model::run::amendment::Amendment;
use crate::model::run::config::{Approach, RunConfig, generate_strand_name};
use crate::model::run::plan::{DEFAULT_ROLE, Plan, Task, TaskWork};
use crate::model::run::request::{RunInput, RunRequest};
use crate::model::run::scheduler::{RunState, TaskState};
use crate::model::run::triage::{Assessment, Tier};
use crate::model::run::{Run, RunOptions};
use crate::model::strand::name::StrandName;
use crate::model::strand::{Phase, RunId};
use crate::prompt::instructions;
use crate::query::reviews::render_patch_text;
use crate::query::run_diff::find_strand_changes;
use crate::query::run_state::load_run_state;
use crate::query::triage::assess_goal;
use crate::sys::fs::log::redact;

/// The size limit of the earlier diff in a prompt. The checkout has all of the code.
const MAX_PATCH_BYTES: usize = 20_000;

/// Returns the follow-up of the run `followed_id` that has a live strand, if any.
pub(super) fn find_live_follow_up(engine: &Engine, followed_id: RunId) -> Result<Option<RunState>> {
    for run_id in engine.store().list_live_strands()?.iter().filter_map(|strand| strand.run) {
        if engine.store().load_run(run_id)?.options.followed_run == Some(followed_id) {
            return load_run_state(&engine.workspace, run_id).map(Some);
        }
    }
    Ok(None)
}

/// Stores a run that applies `amendment` to the landed `tasks` of `followed`. Returns the name of
/// its strand, and its driver.
pub(super) fn start_follow_up(
    engine: &Engine,
    followed: &RunState,
    tasks: &[&TaskState],
    amendment: &Amendment,
    handover: Option<String>,
) -> Result<(StrandName, Driver)> {
    let workspace = &engine.workspace;
    let target = workspace.load_target(&followed.run.target)?;
    require_trust(engine, &target.config)?;
    let settings = workspace.load_settings(&target)?;
    let goal = if amendment.text.is_empty() { "Continue the landed work" } else { &amendment.text };
    let (assessment, _) = assess_goal(workspace, goal, target.tip)?;
    // The earlier run did the planning. The diff raises the tier if the change is larger.
    let assessment = Assessment { tier: Tier::T1, ..assessment };
    let (max_files, max_lines) = assessment.tier.get_size_limits().unzip();
    let worktree_root = workspace.get_worktree_root(&settings);
    // `undo` can restore the landed strands, so their names stay free.
    let name = generate_strand_name(tasks[0].strand.name.as_str(), |name| {
        followed.tasks.iter().all(|task| task.strand.name != *name)
            && is_name_available(engine, &worktree_root, name)
    });
    let role = if let [task] = tasks { task.task.role.as_str() } else { DEFAULT_ROLE };
    let prompt = instructions::render_follow_up_task(goal, &amendment.context, handover.as_deref());
    let contract = Contract { max_files, max_lines, ..Contract::default() };
    let task = Task {
        agent: tasks[0].task.agent.clone(),
        ..Task::new(name.clone(), role, TaskWork::Prompt(prompt), contract)
    };
    let mut config = RunConfig {
        approach: Approach::SingleBuilder,
        assessment,
        profile: followed.config().profile,
        attachments: describe_landed_work(engine, followed)?,
        ..load_base_config(engine, &target)?
    };
    config.apply_eco_setting(settings.eco, &RunRequest::new(RunInput::Goal(goal.to_owned())));
    let earlier_options = &followed.run.options;
    let amendments = earlier_options.amendments.iter().chain([amendment]);
    let options = RunOptions {
        agent: earlier_options.agent.clone(),
        strict: earlier_options.strict,
        amendments: amendments
            .filter(|amendment| !amendment.text.is_empty())
            .map(Amendment::to_inherited)
            .collect(),
        followed_run: Some(followed.run.id),
        ..settings.build_run_options(config)
    };
    let plan = Plan { goal: goal.to_owned(), tasks: vec![task] };
    let run = Run::new(goal.to_owned(), target.branch.clone(), options, Some(plan));
    Ok((name, start_run(engine, &target, &run)?))
}

/// Returns the prompt attachments that describe the landed work of `followed`.
fn describe_landed_work(engine: &Engine, followed: &RunState) -> Result<Vec<(String, String)>> {
    let repo = engine.repo().with_isolated_writes();
    let mut summaries = String::new();
    let mut patch = String::new();
    for task in followed.tasks.iter().filter(|task| task.strand.phase == Phase::Landed) {
        let Some(changes) = find_strand_changes(&engine.workspace, &repo, &task.strand)? else {
            continue;
        };
        let changes = repo.diff_trees(changes.base, changes.head)?;
        let paths: Vec<_> = changes.iter().map(|change| change.get_path().to_string()).collect();
        let summary = task.get_last_report().map(|report| report.summary).unwrap_or_default();
        summaries += &format!("{} changed {}. {summary}\n", task.strand.name, paths.join(", "));
        patch += &render_patch_text(&repo, &changes)?;
    }
    let mut patch = redact(&patch);
    if patch.len() > MAX_PATCH_BYTES {
        patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
        patch += "\n(The rest is left out.)";
    }
    let criteria = followed.get_acceptance_review().criteria.join("\n");
    Ok(vec![
        ("The earlier goal, whose work has landed".into(), followed.run.goal.clone()),
        ("The acceptance criteria of the earlier goal".into(), criteria),
        ("What its builders reported".into(), summaries),
        ("The change that landed".into(), patch),
    ])
}
