//! The scheduler: [`next_actions`], a pure function, implements every loop and limit of a run.
//!
//! The engine loads a [`RunState`], calls the scheduler, executes the actions and stores their
//! results. No other state tracks a run's progress, so resuming after a pause or a crash only needs
//! another call.

mod best_of;
mod closing;
mod council;
mod debugging;
mod escalation;
mod extension;
mod fan_out;
mod fix_loop;
mod limits;
mod planning;
mod task;
#[cfg(test)]
mod tests;
mod throttle;
mod verifier;

use std::cmp::Reverse;
use std::collections::HashMap;

pub use self::best_of::CandidateRound;
pub use self::council::{CouncilStatus, list_diagnoses};
pub use self::task::{BuildRequest, TaskState, TaskStep, TurnReason};
use super::approval::{Approval, ApprovalSubject, Decision};
use super::budget::{QuotaLevel, SharedUsage};
use super::config::{OptionalStage, RunConfig};
use super::plan::Plan;
use super::role_query::RoleQuery;
use super::turn::{FailureAssignment, Turn};
use super::{Run, RunOptions, StopRequest};
use crate::model::session::Usage;
use crate::model::strand::name::Branch;
use crate::model::strand::{Phase, StrandId, Suspension};

/// A snapshot of everything that the scheduler reads about one run.
#[derive(Debug, Clone)]
pub struct RunState {
    pub run: Run,
    /// The tasks in the plan's order, with each task after its dependencies.
    pub tasks: Vec<TaskState>,
    /// The turns that belong to no task of the current plan, oldest first.
    pub turns: Vec<Turn>,
    /// The stage that the engine is executing.
    pub running_stage: Option<RunStage>,
    pub approvals: Vec<Approval>,
    pub shared_usage: SharedUsage,
    pub now: i64,
}

#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
pub enum SchedulerAction {
    /// Executes one step of a task.
    RunTaskStep(StrandId, TaskStep),
    /// Executes one run-level stage.
    RunStage(RunStage),
    /// Cancels the running step of a task or, for `None`, the running stage.
    Interrupt(Option<StrandId>),
    /// Requests the user's approval for the whole run.
    RequestApproval(ApprovalSubject),
    /// Switches the run to eco mode permanently.
    EnableEcoMode,
    /// Stops the driver, because the run cannot continue without the user.
    WaitForUser,
    Finish,
}

/// A run-level step, executed before the run has tasks or when no task is active.
#[derive(Debug, Clone, PartialEq)]
pub enum RunStage {
    /// Sends the queries to read-only roles in parallel.
    QueryRoles(Vec<RoleQuery>),
    RequestApproval(Box<ApprovalSubject>),
    /// Discards the plan of a single builder, which asked for an architect with this reason.
    StartPlanning(String),
    /// Stores the plan as final, and reserves its strands.
    AdoptPlan(Plan),
    /// Appends the tasks of this plan to the run's plan, and reserves their strands.
    ExtendPlan(Plan),
    /// Records each failure against its assigned task.
    AssignFailures(Vec<FailureAssignment>),
    Land(Vec<StrandId>),
    Suspend(Suspension),
    /// The run needs an action from the user.
    Suspended,
    Finished,
}

impl RunState {
    /// Creates a state with no tasks, for a session outside any run or a run that has not started.
    pub fn without_tasks(goal: &str, target: &Branch, options: RunOptions) -> Self {
        Self {
            run: Run::new(goal.to_owned(), target.clone(), options, None),
            tasks: Vec::new(),
            turns: Vec::new(),
            running_stage: None,
            approvals: Vec::new(),
            shared_usage: SharedUsage::default(),
            now: 0,
        }
    }

    pub fn find_task(&self, id: StrandId) -> Option<&TaskState> {
        Some(&self.tasks[self.find_task_index(id)?])
    }

    pub fn find_task_index(&self, id: StrandId) -> Option<usize> {
        // The strands of a plan are reserved together, so their ids are usually consecutive.
        let offset = usize::try_from(id.0 - self.tasks.first()?.strand.id.0).ok();
        offset
            .filter(|index| self.tasks.get(*index).is_some_and(|task| task.strand.id == id))
            .or_else(|| self.tasks.iter().position(|task| task.strand.id == id))
    }

    pub fn config(&self) -> &RunConfig {
        &self.run.options.config
    }

    /// Returns true if the run includes the optional `stage`.
    pub fn is_stage_enabled(&self, stage: OptionalStage) -> bool {
        self.config().is_stage_enabled(stage)
    }

    /// Returns the run-level turns, followed by the turns of each task.
    pub fn list_all_turns(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().chain(self.tasks.iter().flat_map(|task| &task.turns))
    }

    pub fn get_total_usage(&self) -> Usage {
        self.list_all_turns().map(|turn| turn.usage).sum()
    }

    /// Returns the next run-level stage, or `None` while a stage is running or a task is active.
    /// `steps` has the next step of each task.
    fn get_next_stage(&self, steps: &[(&TaskState, TaskStep)]) -> Option<RunStage> {
        let has_active_task = steps.iter().any(|(task, step)| {
            task.running_step.is_some()
                || step.is_executable()
                || matches!(step, TaskStep::Sleep { .. } | TaskStep::WaitForChat)
        });
        if self.running_stage.is_some() || has_active_task {
            return None;
        }
        Some(match (&self.run.suspension, self.config().get_planning_options()) {
            (Some(Suspension::Blocked { .. }), _) => RunStage::Finished,
            (Some(_), _) => RunStage::Suspended,
            (None, Some(options)) if self.run.plan.is_none() => self.get_planning_stage(options),
            (None, None) if let Some(reason) = self.find_plan_request() => {
                RunStage::StartPlanning(reason.to_owned())
            }
            (None, _) => self.get_final_stage(steps),
        })
    }

    /// Returns true if `resume` would have no effect without another action from the user.
    pub fn is_waiting_for_user(&self) -> bool {
        let can_repeat_turn = self.run.stop_request.is_none()
            && self.tasks.iter().any(|task| self.has_interrupted_turn(task));
        !can_repeat_turn && self.is_suspended()
    }

    /// Returns true if the run's driver has nothing to do until the user acts.
    pub fn is_suspended(&self) -> bool {
        next_actions(self) == [SchedulerAction::WaitForUser]
    }

    /// Returns true if `task` waits for a turn without an exit. In a run without a driver, a crash
    /// interrupted that turn, and a new driver repeats it.
    fn has_interrupted_turn(&self, task: &TaskState) -> bool {
        task.turns.iter().any(|turn| turn.exit.is_none())
            && matches!(task.get_next_step(self), TaskStep::Wait)
    }

    /// Returns the tasks that have work left, including those that wait for another task.
    pub fn list_unfinished_tasks(&self) -> Vec<StrandId> {
        self.tasks
            .iter()
            .filter(|task| !matches!(task.get_next_step(self), TaskStep::Done | TaskStep::Failed))
            .map(|task| task.strand.id)
            .collect()
    }

    /// Returns the tasks that would continue, with no further input, if a driver started now.
    pub fn list_runnable_tasks(&self) -> Vec<StrandId> {
        if self.is_waiting_for_user() {
            return Vec::new();
        }
        let is_runnable = |task: &&TaskState| match task.get_next_step(self) {
            TaskStep::Sleep { .. } | TaskStep::WaitForChat => true,
            TaskStep::Wait => self.has_interrupted_turn(task),
            step => step.is_executable(),
        };
        self.tasks.iter().filter(is_runnable).map(|task| task.strand.id).collect()
    }

    fn has_pending_limit_approval(&self) -> bool {
        self.approvals.iter().any(|approval| {
            approval.decision == Decision::Pending
                && matches!(approval.subject, ApprovalSubject::Limit { .. })
        })
    }

    /// Returns, for each task, the length of the longest chain of tasks that depend on it.
    fn compute_chain_lengths(&self) -> HashMap<StrandId, usize> {
        let mut chain_lengths = HashMap::new();
        for strand in self.tasks.iter().rev().map(|task| &task.strand) {
            let strand_length = *chain_lengths.entry(strand.id).or_insert(0);
            for dependency in &strand.dependencies {
                let dependency_length = chain_lengths.entry(dependency.strand).or_insert(0);
                *dependency_length = (*dependency_length).max(strand_length + 1);
            }
        }
        chain_lengths
    }
}

/// Returns the actions to execute now. If there are none, the caller waits for a running step to
/// end or for time to pass, and calls again.
pub fn next_actions(state: &RunState) -> Vec<SchedulerAction> {
    let steps: Vec<_> = state.tasks.iter().map(|task| (task, task.get_next_step(state))).collect();
    let stage = state.get_next_stage(&steps);
    let is_query_stage = matches!(stage, Some(RunStage::QueryRoles(_)));
    let would_start_agent = is_query_stage
        || steps.iter().any(|(task, step)| task.running_step.is_none() && step.needs_agent(task));
    let has_running_agent = state.tasks.iter().any(TaskState::has_running_agent)
        || matches!(state.running_stage, Some(RunStage::QueryRoles(_)));
    let run_limit_request =
        limits::check_limits(state).filter(|_| would_start_agent || has_running_agent);
    let mut actions = list_interrupts(state, run_limit_request.is_some());
    // Unlike the run's own limits, the subscription quota does not interrupt running turns.
    let limit_request = run_limit_request
        .or_else(|| state.check_subscription_quota().filter(|_| would_start_agent));
    let is_at_limit = limit_request.is_some();

    if state.run.stop_request.is_none() {
        if would_start_agent
            && state.get_quota_level() >= QuotaLevel::Economy
            && !state.config().is_eco()
            && !state.config().is_auto_eco_disabled
        {
            return vec![SchedulerAction::EnableEcoMode];
        }
        if let Some(subject) = limit_request
            && !state.has_pending_limit_approval()
        {
            actions.push(SchedulerAction::RequestApproval(subject));
        }
        if state.running_stage.is_none() {
            actions.extend(schedule_steps(state, &steps, is_at_limit));
        }
    }
    let is_busy =
        state.running_stage.is_some() || state.tasks.iter().any(|task| task.running_step.is_some());
    if !actions.is_empty() || is_busy {
        return actions;
    }
    if state.run.stop_request.is_some() || is_at_limit {
        return vec![SchedulerAction::WaitForUser];
    }
    if is_query_stage && (state.is_rate_limited(None) || state.get_concurrency_limit() == 0) {
        return Vec::new();
    }
    match stage {
        None => Vec::new(),
        Some(RunStage::Suspended) => vec![SchedulerAction::WaitForUser],
        Some(RunStage::Finished) => vec![SchedulerAction::Finish],
        Some(RunStage::RequestApproval(subject)) => {
            vec![SchedulerAction::RequestApproval(*subject)]
        }
        Some(stage) => vec![SchedulerAction::RunStage(stage)],
    }
}

/// Returns an interrupt for each running step or stage that the user has stopped or taken over and, if
/// `is_at_limit` is true, for each one that runs an agent.
fn list_interrupts(state: &RunState, is_at_limit: bool) -> Vec<SchedulerAction> {
    let is_run_stopped = state.run.stop_request == Some(StopRequest::Stopped);
    let mut interrupts: Vec<_> = state
        .tasks
        .iter()
        .filter(|task| task.running_step.is_some())
        .filter(|task| {
            is_run_stopped
                || task.is_stopped()
                || task.is_taken_over()
                || (is_at_limit && task.has_running_agent())
        })
        .map(|task| SchedulerAction::Interrupt(Some(task.strand.id)))
        .collect();
    if let Some(stage) = &state.running_stage
        && (is_run_stopped || (is_at_limit && matches!(stage, RunStage::QueryRoles(_))))
    {
        interrupts.push(SchedulerAction::Interrupt(None));
    }
    interrupts
}

/// The number of tasks that may be evaluated at once, unless the run has more job slots. Tasks can end
/// faster than their gates run, and each evaluation holds a thread and a copy of the run's state.
const MIN_EVALUATION_LIMIT: usize = 16;

/// Returns an action for each of `steps` that can start now. Free job slots go first to tasks that
/// have already started, then to those with the longest chain of dependents.
fn schedule_steps(
    state: &RunState,
    steps: &[(&TaskState, TaskStep)],
    is_at_limit: bool,
) -> Vec<SchedulerAction> {
    let mut ready_steps: Vec<_> = steps
        .iter()
        .filter(|(task, step)| task.running_step.is_none() && step.is_executable())
        .filter(|(task, step)| {
            let can_start_agent = || !is_at_limit && !state.is_rate_limited(Some(task));
            !step.needs_agent(task) || can_start_agent()
        })
        .collect();
    let chain_lengths = state.compute_chain_lengths();
    ready_steps.sort_by_key(|(task, _)| {
        (task.strand.phase != Phase::Open, Reverse(chain_lengths[&task.strand.id]))
    });

    let used_slot_count =
        state.tasks.iter().flat_map(|task| &task.running_step).map(TaskStep::count_slots).sum();
    let concurrency_limit = state.get_concurrency_limit();
    let mut free_slot_count = concurrency_limit.saturating_sub(used_slot_count);
    let is_evaluating = |task: &&TaskState| task.running_step == Some(TaskStep::Evaluate);
    let mut evaluation_count = state.tasks.iter().filter(is_evaluating).count();
    let mut actions = Vec::new();
    for (task, step) in ready_steps {
        if *step == TaskStep::Evaluate {
            if evaluation_count >= state.run.options.jobs.max(MIN_EVALUATION_LIMIT) {
                continue;
            }
            evaluation_count += 1;
        }
        if step.needs_slot() {
            let slot_count = step.count_slots().min(concurrency_limit.max(1));
            if free_slot_count < slot_count {
                continue;
            }
            free_slot_count -= slot_count;
        }
        actions.push(SchedulerAction::RunTaskStep(task.strand.id, step.clone()));
    }
    actions
}
