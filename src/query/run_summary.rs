//! The totals of one run, and the most frequent causes of its failed attempts.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Workspace;
use crate::model::run::Run;
use crate::model::run::budget::UsageTotals;
use crate::model::run::triage::Tier;
use crate::model::run::turn::Turn;
use crate::model::strand::name::Branch;
use crate::model::strand::{Phase, RunId};

#[derive(Debug, Serialize)]
pub struct RunSummary {
    pub id: RunId,
    pub goal: String,
    pub target: Branch,
    pub tier: Option<Tier>,
    /// `running`, `paused` or `finished`.
    pub state: &'static str,
    #[serde(rename = "started")]
    pub start_time: i64,
    /// The running time in seconds, excluding waits.
    #[serde(rename = "seconds")]
    pub active_seconds: u64,
    #[serde(rename = "spent")]
    pub usage: UsageTotals,
    #[serde(rename = "tasks")]
    pub task_count: usize,
    #[serde(rename = "landed")]
    pub landed_count: usize,
}

/// The number of failed attempts that have one cause.
#[derive(Debug, Serialize)]
pub struct FailureCount {
    #[serde(rename = "what")]
    pub cause: String,
    #[serde(rename = "times")]
    pub count: usize,
}

impl FailureCount {
    /// Counts the failed attempts in `turns` by cause, most frequent first.
    pub fn from_turns(turns: &[Turn]) -> Vec<Self> {
        let mut counts = BTreeMap::<&str, usize>::new();
        for failure in turns.iter().filter_map(Turn::get_failure) {
            let cause = failure.summary.split(": ").next().unwrap_or_default();
            *counts.entry(cause).or_default() += 1;
        }
        let mut counts: Vec<_> =
            counts.into_iter().map(|(cause, count)| Self { cause: cause.into(), count }).collect();
        counts.sort_by_key(|entry| std::cmp::Reverse(entry.count));
        counts
    }
}

pub fn summarize_run(workspace: &Workspace, run: Run, turns: &[Turn]) -> Result<RunSummary> {
    let strands = workspace.store.list_run_strands(run.id)?;
    Ok(RunSummary {
        id: run.id,
        tier: workspace.store.find_run_tier(run.id)?,
        state: match run.finished_at {
            Some(_) => "finished",
            None if workspace.has_live_driver(run.id)? => "running",
            None => "paused",
        },
        goal: run.goal,
        target: run.target,
        start_time: run.started_at,
        active_seconds: run.elapsed_seconds,
        usage: UsageTotals::from_turns(turns),
        task_count: strands.len(),
        landed_count: strands.iter().filter(|strand| strand.phase == Phase::Landed).count(),
    })
}
