//! Predicts a goal: its tier, its steps and roles, and the cost of similar runs in the repository.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::lessons::{build_query, open_lesson_store};
use super::location::load_current_settings;
use super::run_summary::{FailureCount, RunSummary, summarize_run};
use super::{Workspace, mentions};
use crate::config::roles::Roles;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::memory::lesson::{LessonKind, LessonQuery, MAX_LESSONS_PER_PROMPT};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::run::Run;
use crate::model::run::config::{Approach, OptionalStage, RunConfig, generate_strand_name};
use crate::model::run::plan::{Plan, Task, TaskWork};
use crate::model::run::role_query::COUNCIL_ROLES;
use crate::model::run::triage::{self, Assessment, Tier, TierOverride};
use crate::model::strand::review::Lens;
use crate::sys::fs::log;

const MAX_GOAL_BYTES: usize = 128 * 1024;
const MAX_COMPARED_RUN_COUNT: u32 = 50;
const MAX_RELATED_RUN_COUNT: usize = 3;

#[derive(Debug, Serialize)]
pub struct GoalEstimate {
    pub goal: String,
    #[serde(flatten)]
    pub assessment: Assessment,
    #[serde(rename = "named")]
    pub mentioned_paths: Vec<RepoPath>,
    pub max_builders: usize,
    #[serde(rename = "team")]
    pub steps: Vec<EstimatedStep>,
    /// The cost of runs in the same tier. `None` until one has finished with a known cost.
    #[serde(rename = "similar")]
    pub similar_run_costs: Option<SimilarRunCosts>,
    /// The finished runs whose goal text is most similar to `goal`.
    #[serde(rename = "precedents")]
    pub related_runs: Vec<RelatedRun>,
    /// The titles of the lessons that the prompts would include.
    pub lessons: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct EstimatedStep {
    #[serde(rename = "step")]
    pub name: &'static str,
    /// The roles that perform the step. Empty if the architect selects them.
    pub roles: Vec<String>,
}

/// The number and median cost of the recent runs whose goals are assessed as the same tier.
#[derive(Debug, Serialize)]
pub struct SimilarRunCosts {
    #[serde(rename = "runs")]
    pub run_count: usize,
    pub median_cost: f64,
}

#[derive(Debug, Serialize)]
pub struct RelatedRun {
    #[serde(flatten)]
    pub run: RunSummary,
    /// The causes of the run's failed attempts, most frequent first.
    #[serde(rename = "setbacks")]
    pub failure_counts: Vec<FailureCount>,
}

pub fn check_goal(goal: &str) -> Result<(), CommandError> {
    if !goal.contains(char::is_alphanumeric) {
        let hint = "describe the change, as in: git team start \"add a --since flag to export\"";
        return Err(CommandError::usage(ErrorCode::EmptyGoal, "the goal is empty").with_hint(hint));
    }
    if goal.len() > MAX_GOAL_BYTES {
        let message = format!("the goal is longer than {} KiB", MAX_GOAL_BYTES / 1024);
        let hint = "commit the details as a file, and name that file in the goal";
        return Err(CommandError::usage(ErrorCode::LongGoal, message).with_hint(hint));
    }
    Ok(())
}

/// Returns the assessment of `goal`, and the files in `commit` that it mentions.
pub fn assess_goal(
    workspace: &Workspace,
    goal: &str,
    commit: Oid,
) -> Result<(Assessment, Vec<RepoPath>)> {
    check_goal(goal)?;
    let mentioned_paths = mentions::find_mentioned_files(&workspace.repo, goal, commit)?;
    Ok((triage::assess_goal_text(goal, &mentioned_paths), mentioned_paths))
}

/// Predicts `goal` at `commit`. `tier_override` takes precedence over a prefix of `goal`.
pub fn estimate_goal(
    workspace: &Workspace,
    goal: &str,
    commit: Oid,
    tier_override: Option<TierOverride>,
) -> Result<GoalEstimate> {
    let (inline_override, goal) = triage::strip_override(goal);
    let (assessment, mentioned_paths) = assess_goal(workspace, goal, commit)?;
    let similar_run_costs = summarize_similar_runs(workspace, assessment.tier)?;
    let tier_override = tier_override.or(inline_override);
    let assessment = assessment.with_override(tier_override);
    let roles = Roles::load(&workspace.repo.open_tree(commit)?)?;
    let query = build_query(workspace, commit, goal, None, LessonKind::Lesson)?;
    let lessons = open_lesson_store(workspace, Some(commit))?
        .search_lessons(&query, MAX_LESSONS_PER_PROMPT)?;
    let approach = Approach::from_assessment(&assessment, tier_override);
    let skipped_stages = workspace.load_config(commit)?.policy.skip.clone();
    let run_config = RunConfig {
        approach,
        assessment: assessment.clone(),
        tier_override,
        skipped_stages,
        ..RunConfig::default()
    };
    let builder = match approach {
        Approach::Council => "debugger",
        _ => &roles.select_builder(goal, &mentioned_paths).name,
    };
    let task = Task::new(
        generate_strand_name(goal, |_| true),
        builder,
        TaskWork::Prompt(goal.into()),
        Default::default(),
    );
    let plan = run_config
        .get_planning_options()
        .is_none()
        .then(|| Plan { goal: goal.into(), tasks: vec![task] });
    Ok(GoalEstimate {
        related_runs: find_related_runs(workspace, &query)?,
        lessons: lessons.into_iter().map(|entry| entry.lesson.title).collect(),
        goal: log::redact(goal),
        max_builders: if plan.is_some() { 1 } else { load_current_settings(workspace)?.jobs },
        steps: predict_steps(&run_config, plan.as_ref()),
        similar_run_costs: similar_run_costs.filter(|_| tier_override.is_none()),
        assessment,
        mentioned_paths,
    })
}

fn find_related_runs(workspace: &Workspace, query: &LessonQuery) -> Result<Vec<RelatedRun>> {
    let runs = workspace.store.list_finished_runs(MAX_COMPARED_RUN_COUNT)?.into_iter();
    let mut scored_runs: Vec<_> =
        runs.filter_map(|run| Some((query.compute_similarity(&run.goal)?, run))).collect();
    scored_runs.sort_by(|(left_score, _), (right_score, _)| right_score.total_cmp(left_score));
    let load_related_run = |(_, run): (f64, Run)| {
        let turns = workspace.store.list_run_turns(run.id)?;
        Ok(RelatedRun {
            failure_counts: FailureCount::from_turns(&turns),
            run: summarize_run(workspace, run, &turns)?,
        })
    };
    scored_runs.into_iter().take(MAX_RELATED_RUN_COUNT).map(load_related_run).collect()
}

fn summarize_similar_runs(workspace: &Workspace, tier: Tier) -> Result<Option<SimilarRunCosts>> {
    let mut costs = Vec::new();
    for run in workspace.store.list_finished_runs(MAX_COMPARED_RUN_COUNT)? {
        if triage::assess_goal_text(&run.goal, &[]).tier == tier {
            let turns = workspace.store.list_run_turns(run.id)?;
            let agent_turns = turns.iter().filter(|turn| turn.agent.is_some());
            let turn_costs: Option<Vec<f64>> = agent_turns.map(|turn| turn.usage.cost).collect();
            if let Some(turn_costs) = turn_costs
                && !turn_costs.is_empty()
            {
                costs.push(turn_costs.iter().sum::<f64>());
            }
        }
    }
    costs.sort_by(f64::total_cmp);
    let run_count = costs.len();
    if run_count == 0 {
        return Ok(None);
    }
    let median_cost = costs[(run_count - 1) / 2].midpoint(costs[run_count / 2]);
    Ok(Some(SimilarRunCosts { run_count, median_cost }))
}

/// Returns the steps that a run would take if no turn failed and its diffs matched their assessments.
/// If `plan` is `None`, an architect selects the builders.
pub fn predict_steps(run_config: &RunConfig, plan: Option<&Plan>) -> Vec<EstimatedStep> {
    let tasks = plan
        .iter()
        .flat_map(|plan| &plan.tasks)
        .filter(|task| matches!(task.work, TaskWork::Prompt(_)));
    let mut assessments: Vec<_> = tasks.clone().map(|task| run_config.assess_task(task)).collect();
    if plan.is_none() {
        assessments.push(run_config.assessment.clone());
    }
    let requires_review = |lens: Lens| {
        assessments.iter().any(|assessment| {
            Lens::list_required_lenses(run_config, assessment, assessment).contains(&lens)
        })
    };
    let builders: BTreeSet<_> = tasks.map(|task| task.role.as_str()).collect();
    let builders = Vec::from_iter(builders);
    let steps: [(_, _, &[&str]); _] = [
        (
            run_config.approach == Approach::Council && run_config.has_selected_tier(Tier::T3),
            "diagnose",
            &COUNCIL_ROLES,
        ),
        (run_config.is_stage_enabled(OptionalStage::Research), "research", &["researcher"]),
        (run_config.is_stage_enabled(OptionalStage::Interview), "interview", &["product-manager"]),
        (run_config.get_planning_options().is_some(), "plan", &["architect"]),
        (
            run_config.is_stage_enabled(OptionalStage::PlanReview),
            "plan review",
            &["plan-reviewer", "product-manager"],
        ),
        (!assessments.is_empty(), "build", &builders),
        (requires_review(Lens::Code), "code review", &[Lens::Code.get_role()]),
        (requires_review(Lens::Security), "security review", &[Lens::Security.get_role()]),
        (requires_review(Lens::Design), "design review", &[Lens::Design.get_role()]),
        (requires_review(Lens::Adversarial), "adversarial review", &[Lens::Adversarial.get_role()]),
        (run_config.is_stage_enabled(OptionalStage::Simplify), "simplify", &["simplifier"]),
        (run_config.is_stage_enabled(OptionalStage::Document), "document", &["writer"]),
        (run_config.is_stage_enabled(OptionalStage::Verify), "verify", &["verifier"]),
        (
            run_config.is_stage_enabled(OptionalStage::Lesson)
                && run_config.has_selected_tier(Tier::T3),
            "lesson",
            &["retro"],
        ),
    ];
    steps
        .into_iter()
        .filter(|(is_enabled, ..)| *is_enabled)
        .map(|(_, name, roles)| EstimatedStep {
            name,
            roles: roles.iter().map(|role| role.to_string()).collect(),
        })
        .collect()
}
