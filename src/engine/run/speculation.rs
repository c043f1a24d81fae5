//! Gates the merged result of a run while its reviews and final stages run, so that the landing finds
//! every result in the gate cache.
//!
//! It starts only when no task is being built or gated, so it never delays the fix loop. It writes
//! nothing but cache entries, whose keys cover the tested tree, so no landing depends on it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::Scope;
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::merge::candidate::gate_predicted_candidate;
use crate::model::oid::Oid;
use crate::model::run::scheduler::{RunStage, RunState, TaskState, TaskStep};
use crate::model::strand::{Phase, StrandId};
use crate::sys::cancel::CancelToken;

/// A gate run on another thread. Dropping it cancels the run.
pub(super) struct Speculation {
    /// The strands whose merge is gated, with their commits.
    heads: Vec<(StrandId, Oid)>,
    cancel: CancelToken,
    /// Disconnected when the thread ends.
    done_receiver: Receiver<()>,
}

impl Drop for Speculation {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

impl Speculation {
    /// Returns `previous` if it still applies to `run_state`, or else starts one if that is useful.
    pub fn update<'scope>(
        previous: Option<Self>,
        scope: &'scope Scope<'scope, '_>,
        engine: &Engine,
        run_state: &RunState,
    ) -> Option<Self> {
        let heads = list_final_heads(run_state)?;
        if let Some(previous) = previous.filter(|previous| previous.heads == heads) {
            return Some(previous);
        }
        let engine = Engine { cancel: engine.cancel.create_child(), ..engine.clone() };
        let cancel = engine.cancel.clone();
        let branch = run_state.run.target.clone();
        let strand_ids = Vec::from_iter(heads.iter().map(|(id, _)| *id));
        let (done_sender, done_receiver) = mpsc::channel();
        scope.spawn(move || {
            // The landing meets the same error, and reports it.
            if let Err(error) = gate_predicted_candidate(&engine, &branch, &strand_ids) {
                tracing::debug!(error = format!("{error:#}"), "cannot gate ahead of the merge");
            }
            drop(done_sender);
        });
        Some(Self { heads, cancel, done_receiver })
    }

    /// Waits for at most `timeout`, and returns true if the gate run has ended.
    pub fn wait_for_end(&self, timeout: Duration) -> bool {
        self.done_receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

/// Returns the commit of each open task, if all have passed their gates and only reviews remain.
fn list_final_heads(run_state: &RunState) -> Option<Vec<(StrandId, Oid)>> {
    let is_final = |task: &TaskState| {
        let step = task.running_step.clone().unwrap_or_else(|| task.get_next_step(run_state));
        let has_passed_gates = task.reviews.is_some() && task.rejection.is_none();
        has_passed_gates && matches!(step, TaskStep::Done | TaskStep::QueryRoles(_))
    };
    let live_tasks = || run_state.tasks.iter().filter(|task| task.strand.is_live());
    // A run with its own base is one part of a distributed run, which lands elsewhere.
    if run_state.run.stop_request.is_some()
        || run_state.config().base.is_some()
        || matches!(run_state.running_stage, Some(RunStage::Land(_)))
        || !live_tasks().rev().all(|task| task.strand.phase == Phase::Open && is_final(task))
    {
        return None;
    }
    let has_gates = live_tasks().any(|task| {
        task.strand.gate_record.as_ref().is_some_and(|record| !record.gates.0.is_empty())
    });
    has_gates.then(|| live_tasks().filter_map(|task| Some((task.strand.id, task.head?))).collect())
}
