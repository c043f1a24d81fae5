//! Builds the reports for a run, a strand or a week from stored records.

use anyhow::Result;
use serde::Serialize;

use super::stats::{Dimension, Stats, StatsQuery, UsageGroup, load_stats};
use super::status::{StatusNote, StrandStatus, load_status};
use super::trace::{RequirementsTrace, load_trace};
use crate::git::{Contribution, Head};
use crate::model::change::DiffStat;
use crate::model::memory::lesson::{LessonKind, LessonQuery};
use crate::model::oid::Oid;
use crate::model::run::amendment::Amendment;
use crate::model::run::approval::Decision;
use crate::model::run::budget::{SECONDS_PER_DAY, SECONDS_PER_WEEK, UsageTotals};
use crate::model::run::finding::OpenFinding;
use crate::model::run::postmortem::Postmortem;
use crate::model::run::turn::{Turn, TurnOutcome};
use crate::model::session::answer::BuilderReport;
use crate::model::strand::name::StrandName;
use crate::model::strand::state::State;
use crate::model::strand::{Phase, RunId, Strand};
use crate::query::Workspace;
use crate::query::findings::load_open_findings;
use crate::query::lessons::{open_lesson_store, resolve_policy_commit};
use crate::query::run_summary::{FailureCount, RunSummary, summarize_run};
use crate::sys::clock;

#[derive(Debug, Serialize)]
pub struct RunReport {
    pub run: RunSummary,
    pub strands: Vec<StrandReport>,
    /// The requirements trace. `None` if the run has no specification.
    pub trace: Option<RequirementsTrace>,
    #[serde(rename = "roles")]
    pub usage_by_role: Vec<UsageGroup>,
    /// One line per approval request, with the user's decision.
    pub decisions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub amendments: Vec<Amendment>,
    /// The open findings, most severe first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<OpenFinding>,
    /// The titles of the lessons recorded by the run.
    pub lessons: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct StrandReport {
    pub name: StrandName,
    pub run: Option<RunId>,
    pub role: Option<String>,
    /// The strand's state, or `removed`.
    pub state: String,
    /// True if the strand cannot become green without a user action.
    #[serde(rename = "failed")]
    pub has_failed: bool,
    pub head: Option<Oid>,
    pub size: Option<DiffStat>,
    /// The builder's summary from its last passing turn.
    pub summary: Option<String>,
    #[serde(rename = "setbacks")]
    pub failed_attempt_count: usize,
    #[serde(rename = "spent")]
    pub usage: UsageTotals,
    #[serde(flatten)]
    pub postmortem: Postmortem,
    /// The strand's current notes, as `git team status` prints them.
    pub notes: Vec<StatusNote>,
}

#[derive(Debug, Serialize)]
pub struct WeekReport {
    pub since: i64,
    pub runs: Vec<RunSummary>,
    pub stats: Stats,
    /// The previous week's cost in dollars. `None` if it is unknown or rounds to zero.
    #[serde(rename = "cost_before")]
    pub previous_week_cost: Option<f64>,
    /// The number of failed attempts per cause, most frequent first.
    #[serde(rename = "setbacks")]
    pub failure_counts: Vec<FailureCount>,
    pub lessons: Vec<String>,
    /// The commits of each author on the current branch, or on the target of the current strand.
    pub contributions: Vec<Contribution>,
}

pub fn load_run_report(workspace: &Workspace, id: RunId) -> Result<RunReport> {
    let run = workspace.load_run(id)?;
    let turns = workspace.store.list_run_turns(id)?;
    let strands = workspace.store.list_run_strands(id)?;
    let stats_query = StatsQuery { dimensions: vec![Dimension::Role], since: None, run: Some(id) };
    let mut decisions = Vec::new();
    for approval in workspace.store.list_run_approvals(id)? {
        let reason =
            approval.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let outcome = match approval.decision {
            Decision::Pending => "waits for `git team approve`".to_owned(),
            decision => decision.to_string(),
        };
        decisions.push(format!("{}: {outcome}{reason}", workspace.describe_approval(&approval)?));
    }
    Ok(RunReport {
        strands: load_strand_reports(workspace, &strands)?,
        trace: load_trace(workspace, &run)?,
        usage_by_role: load_stats(workspace, &stats_query)?
            .groups_by_dimension
            .into_values()
            .flatten()
            .collect(),
        decisions,
        amendments: run.options.amendments.clone(),
        findings: load_open_findings(workspace, &strands)?,
        lessons: list_lessons_since(workspace, run.started_at, Some(id))?,
        run: summarize_run(workspace, run, &turns)?,
    })
}

pub fn load_strand_reports(workspace: &Workspace, strands: &[Strand]) -> Result<Vec<StrandReport>> {
    let statuses = load_status(workspace, strands)?.strands.into_iter().zip(strands);
    statuses.map(|(status, strand)| load_strand_report(workspace, strand, status)).collect()
}

fn load_strand_report(
    workspace: &Workspace,
    strand: &Strand,
    status: StrandStatus,
) -> Result<StrandReport> {
    let turns = workspace.store.list_strand_turns(strand.id)?;
    let passed_turn = turns.iter().rfind(|turn| turn.outcome == Some(TurnOutcome::Passed));
    let builder_report =
        passed_turn.and_then(|turn| BuilderReport::parse(turn.answer.as_ref()?).ok());
    let is_removed = strand.phase == Phase::Removed;
    let has_failed =
        !is_removed && matches!(status.state, State::Blocked | State::Red | State::Paused);
    let mut postmortem = Postmortem::from_turns(&strand.name, &turns);
    if !has_failed {
        postmortem.suggested_actions.clear();
    }
    let failed_gate = status.gates.as_ref().and_then(|gates| gates.find_failure());
    let gate_excerpt = failed_gate.map(|result| &result.excerpt);
    let current_evidence =
        status.rejection.as_ref().map(|rejection| &rejection.evidence).or(gate_excerpt);
    if let Some(evidence) = current_evidence.filter(|evidence| !evidence.is_empty()) {
        postmortem.evidence.clone_from(evidence);
    }
    Ok(StrandReport {
        name: status.name,
        run: strand.run,
        role: status.role,
        state: if is_removed { "removed".to_owned() } else { status.state.to_string() },
        has_failed,
        head: status.head.or(strand.gate_record.as_ref().map(|record| record.commit)),
        size: status.size,
        summary: builder_report.map(|report| report.summary),
        failed_attempt_count: turns.iter().filter_map(Turn::get_failure).count(),
        usage: UsageTotals::from_turns(&turns),
        postmortem,
        notes: if is_removed { Vec::new() } else { status.notes },
    })
}

/// Loads the report for the last seven days.
pub fn load_week_report(workspace: &Workspace) -> Result<WeekReport> {
    let since = clock::now() - SECONDS_PER_WEEK;
    let mut runs = Vec::new();
    let mut recent_turns = Vec::new();
    for id in workspace.store.list_runs_since(since)? {
        let turns = workspace.store.list_run_turns(id)?;
        runs.push(summarize_run(workspace, workspace.store.load_run(id)?, &turns)?);
        recent_turns.extend(turns.into_iter().filter(|turn| turn.started_at >= since));
    }
    let previous_week_cost = workspace.store.sum_cost_since(since - SECONDS_PER_WEEK)?
        - workspace.store.sum_cost_since(since)?;
    let dimensions = vec![Dimension::Role, Dimension::Model, Dimension::Day];
    Ok(WeekReport {
        since,
        runs,
        stats: load_stats(workspace, &StatsQuery { dimensions, since: Some(since), run: None })?,
        previous_week_cost: (previous_week_cost >= 0.005).then_some(previous_week_cost),
        failure_counts: FailureCount::from_turns(&recent_turns),
        lessons: list_lessons_since(workspace, since, None)?,
        contributions: list_contributions(workspace, since)?,
    })
}

fn list_contributions(workspace: &Workspace, since: i64) -> Result<Vec<Contribution>> {
    let repo = &workspace.repo;
    let tip = match repo.read_head()? {
        Head::Branch(_) => repo.find_branch_tip(&workspace.resolve_target_branch(None)?)?,
        head => repo.resolve_head(&head)?,
    };
    tip.map_or(Ok(Vec::new()), |tip| repo.list_contributions(tip, since))
}

fn list_lessons_since(
    workspace: &Workspace,
    since: i64,
    run: Option<RunId>,
) -> Result<Vec<String>> {
    // A lesson has a date but no time of day, so `since` is rounded down to midnight UTC.
    let midnight = since - since.rem_euclid(SECONDS_PER_DAY);
    let query = LessonQuery {
        kind: Some(LessonKind::Lesson),
        since: Some(midnight),
        ..LessonQuery::default()
    };
    let lesson_store = open_lesson_store(workspace, resolve_policy_commit(workspace, None)?)?;
    let matches = lesson_store.search_lessons(&query, usize::MAX)?;
    let lessons = matches.into_iter().map(|lesson_match| lesson_match.lesson);
    Ok(lessons
        .filter(|lesson| run.is_none() || lesson.run == run)
        .map(|lesson| lesson.title)
        .collect())
}
