//! Traces each requirement of a run's specification to its tasks, their commits and their gates.
//!
//! The mapping from requirements to tasks comes from the planner and is not verified. The commits
//! and gate results come from stored records.

use anyhow::Result;
use serde::Serialize;

use super::status::{StrandStatus, load_status};
use crate::model::merge::evidence::GateSummary;
use crate::model::oid::Oid;
use crate::model::run::Run;
use crate::model::run::plan::Task;
use crate::model::run::requirement::{OpenQuestion, Requirement};
use crate::model::strand::name::StrandName;
use crate::model::strand::state::State;
use crate::model::strand::{Phase, Strand};
use crate::query::Workspace;
use crate::query::landings::find_evidence;

#[derive(Debug, Serialize)]
pub struct RequirementsTrace {
    pub source: String,
    pub requirements: Vec<RequirementTrace>,
    pub questions: Vec<OpenQuestion>,
}

#[derive(Debug, Serialize)]
pub struct RequirementTrace {
    #[serde(flatten)]
    pub requirement: Requirement,
    pub state: RequirementState,
    pub tasks: Vec<TaskTrace>,
}

/// The progress of a task. For a requirement, the minimum over its tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RequirementState {
    /// No task covers the requirement, or a task that covers it was removed.
    Uncovered,
    Open,
    Green,
    Landed,
}

#[derive(Debug, Clone, Serialize)]
pub struct TaskTrace {
    pub name: StrandName,
    pub state: RequirementState,
    /// The target commit that landed the task, or the strand's head if it has not landed.
    pub commit: Option<Oid>,
    pub gates: Vec<GateSummary>,
    pub done_when: Option<String>,
    /// The allowed paths of a `qa` task, which writes tests independently of the implementation.
    #[serde(rename = "tests")]
    pub test_paths: Vec<String>,
}

/// Loads the trace of `run`. Returns `None` if it has no specification.
pub fn load_trace(workspace: &Workspace, run: &Run) -> Result<Option<RequirementsTrace>> {
    let Some(spec) = run.options.config.spec.clone() else { return Ok(None) };
    let strands = workspace.store.list_run_strands(run.id)?;
    let statuses = load_status(workspace, &strands)?.strands;
    let mut task_traces = Vec::new();
    for task in run.plan.iter().flat_map(|plan| &plan.tasks) {
        if let Some(index) = strands.iter().rposition(|strand| strand.name == task.name) {
            task_traces
                .push((task, load_task_trace(workspace, task, &strands[index], &statuses[index])?));
        }
    }
    let trace_requirement = |requirement: Requirement| {
        let covering_tasks = task_traces.iter().filter(|(task, _)| requirement.is_covered_by(task));
        let tasks: Vec<_> = covering_tasks.map(|(_, task_trace)| task_trace.clone()).collect();
        let state = tasks
            .iter()
            .map(|task_trace| task_trace.state)
            .min()
            .unwrap_or(RequirementState::Uncovered);
        RequirementTrace { requirement, state, tasks }
    };
    let requirements = spec.requirements.into_iter().map(trace_requirement).collect();
    Ok(Some(RequirementsTrace { source: spec.source, requirements, questions: spec.questions }))
}

fn load_task_trace(
    workspace: &Workspace,
    task: &Task,
    strand: &Strand,
    status: &StrandStatus,
) -> Result<TaskTrace> {
    let (commit, gates) = match find_evidence(workspace, strand)? {
        Some(evidence) => (Some(evidence.commit), evidence.gates),
        None => (
            status.head,
            status.gates.iter().flat_map(|report| &report.0).map(GateSummary::from).collect(),
        ),
    };
    let state = match status.state {
        _ if strand.phase == Phase::Removed => RequirementState::Uncovered,
        State::Landed => RequirementState::Landed,
        State::Green | State::Shipped => RequirementState::Green,
        _ => RequirementState::Open,
    };
    let test_patterns = task.contract.allow.iter().flatten().filter(|_| task.role == "qa");
    let test_paths = test_patterns.map(ToString::to_string).collect();
    let done_when = task.contract.done_when.clone();
    Ok(TaskTrace { name: task.name.clone(), state, commit, gates, done_when, test_paths })
}
