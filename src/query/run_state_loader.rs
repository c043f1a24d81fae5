//! Loads a run's state for its driver, which needs it after every step. Only the tasks that have
//! changed are read again, so that the cost of a step does not grow with the size of the plan.
//!
//! The store reports this process's writes. A write by another process reloads everything, and so
//! does the age limit, which covers changes that only git records.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Workspace;
use super::run_state::{assemble_run_state, load_run_state, load_task_state};
use crate::model::run::Run;
use crate::model::run::scheduler::{RunState, SchedulerAction, TaskState};
use crate::model::strand::{Phase, RunId, StrandId};

/// The age limit of a full load, for each task. Full loads then take a constant share of the time.
const MAX_AGE_PER_TASK: Duration = Duration::from_millis(20);

pub struct RunStateLoader<'a> {
    workspace: &'a Workspace,
    run_id: RunId,
    /// The states since the last full load, oldest first. One that no running step still reads is
    /// updated in place, which avoids a copy of every task.
    snapshots: Vec<Snapshot>,
    expires_at: Instant,
    data_version: i64,
    change_number: i64,
    /// Whether the last returned state has tasks from an earlier load.
    has_cached_tasks: bool,
}

#[derive(Clone)]
struct Snapshot {
    state: Arc<RunState>,
    /// The strands that have changed since `state` was loaded.
    stale_ids: HashSet<StrandId>,
}

impl<'a> RunStateLoader<'a> {
    pub fn new(workspace: &'a Workspace, run_id: RunId) -> Result<Self> {
        workspace.store.start_change_log()?;
        Ok(Self {
            workspace,
            run_id,
            snapshots: Vec::new(),
            expires_at: Instant::now(),
            data_version: 0,
            change_number: 0,
            has_cached_tasks: false,
        })
    }

    /// Makes the next load read the task of `strand_id`, or everything if there is no such task.
    pub fn invalidate(&mut self, strand_id: Option<StrandId>) {
        let is_task = |id: &StrandId| {
            self.snapshots.last().is_some_and(|snapshot| snapshot.state.find_task(*id).is_some())
        };
        let Some(strand_id) = strand_id.filter(is_task) else { return self.snapshots.clear() };
        for snapshot in &mut self.snapshots {
            snapshot.stale_ids.insert(strand_id);
        }
    }

    /// Makes the next load a full one. Returns false if the last load already was.
    pub fn discard_cached_tasks(&mut self) -> bool {
        self.invalidate(None);
        self.has_cached_tasks
    }

    /// Returns the current state, in which `running_actions` are marked as running.
    pub fn load_state<'b>(
        &mut self,
        running_actions: impl Iterator<Item = &'b SchedulerAction>,
    ) -> Result<Arc<RunState>> {
        let workspace = self.workspace;
        // As in a full load, approvals are read before everything that their decisions affect.
        let approvals = workspace.store.list_run_approvals(self.run_id)?;
        let data_version = workspace.store.read_data_version()?;
        if std::mem::replace(&mut self.data_version, data_version) != data_version
            || Instant::now() >= self.expires_at
            || self.snapshots.last().is_some_and(|snapshot| snapshot.state.approvals != approvals)
        {
            self.invalidate(None);
        }
        for (change_number, strand_id) in workspace.store.list_changes(self.change_number)? {
            self.change_number = change_number;
            self.invalidate(strand_id);
        }
        let snapshot = self.take_snapshot();
        self.has_cached_tasks = snapshot.is_some();
        let mut state = match snapshot {
            Some(snapshot) => update_state(workspace, snapshot)?,
            None => {
                let state = load_run_state(workspace, self.run_id)?;
                self.expires_at = Instant::now() + MAX_AGE_PER_TASK * state.tasks.len() as u32;
                state
            }
        };
        mark_running(&mut state, running_actions);
        let state = Arc::new(state);
        self.snapshots.push(Snapshot { state: state.clone(), stale_ids: HashSet::new() });
        Ok(state)
    }

    /// Removes and returns the newest snapshot that is not shared, or else copies the newest one.
    fn take_snapshot(&mut self) -> Option<Snapshot> {
        match self.snapshots.iter().rposition(|snapshot| Arc::strong_count(&snapshot.state) == 1) {
            Some(index) => Some(self.snapshots.remove(index)),
            None => self.snapshots.last().cloned(),
        }
    }
}

/// Returns the state of `snapshot`, with the run's own data and the affected tasks read again.
fn update_state(
    workspace: &Workspace,
    Snapshot { state, stale_ids }: Snapshot,
) -> Result<RunState> {
    let store = &workspace.store;
    let RunState { run, mut tasks, turns, approvals, .. } = Arc::unwrap_or_clone(state);
    let run = Run { plan: run.plan, ..store.load_run_without_plan(run.id)? };
    let stale_ids = Vec::from_iter(stale_ids);
    // A rejection expires when another strand changes.
    let is_affected = |TaskState { strand, .. }: &TaskState| {
        strand.rejection.is_some()
            || stale_ids.contains(&strand.id)
            || strand.dependencies.iter().any(|dependency| stale_ids.contains(&dependency.strand))
    };
    for task in tasks.iter_mut().filter(|task| is_affected(task)) {
        let strand = store.load_strand(task.strand.id)?;
        let dependencies =
            strand.dependencies.iter().map(|dependency| store.load_strand(dependency.strand));
        let mut heads = HashMap::new();
        for member in dependencies.collect::<Result<Vec<_>>>()?.iter().chain([&strand]) {
            if member.phase == Phase::Open && member.run == Some(run.id) {
                heads.insert(member.id, workspace.repo.find_branch_tip(&member.branch)?);
            }
        }
        let turns = store.list_strand_turns(strand.id)?;
        *task = load_task_state(workspace, task.task.clone(), strand, turns, &approvals, &heads)?;
    }
    assemble_run_state(workspace, run, approvals, tasks, turns)
}

fn mark_running<'a>(state: &mut RunState, actions: impl Iterator<Item = &'a SchedulerAction>) {
    state.tasks.iter_mut().for_each(|task| task.running_step = None);
    for action in actions {
        match action {
            SchedulerAction::RunTaskStep(strand_id, step) => {
                if let Some(index) = state.find_task_index(*strand_id) {
                    state.tasks[index].running_step = Some(step.clone());
                }
            }
            SchedulerAction::RunStage(stage) => state.running_stage = Some(stage.clone()),
            _ => {}
        }
    }
}
