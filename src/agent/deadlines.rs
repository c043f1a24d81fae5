//! The turn deadlines that depend on the agent's output: the idle timeout and the timeout after its
//! result. The job enforces the wall-clock timeout.

use std::time::Instant;

use super::turn::TurnTimeouts;
use super::turn_state::TurnState;
use crate::model::session::TurnExit;

pub struct DeadlineMonitor {
    timeouts: TurnTimeouts,
    last_activity_time: Instant,
    result_time: Option<Instant>,
}

impl DeadlineMonitor {
    pub fn new(timeouts: TurnTimeouts) -> Self {
        Self { timeouts, last_activity_time: Instant::now(), result_time: None }
    }

    /// Returns the turn's exit if a deadline has passed. `has_output` is whether the agent wrote
    /// output since the last call.
    pub fn check_deadlines(&mut self, state: &TurnState, has_output: bool) -> Option<TurnExit> {
        if (has_output && state.retry_error.is_none()) || !state.running_tool_ids.is_empty() {
            self.last_activity_time = Instant::now();
        }
        if let Some(reported_exit) = &state.reported_exit {
            let time_since_result = self.result_time.get_or_insert_with(Instant::now).elapsed();
            return (time_since_result > self.timeouts.after_result).then(|| reported_exit.clone());
        }
        self.result_time = None;
        let is_idle = self.last_activity_time.elapsed() > self.timeouts.idle;
        is_idle.then(|| state.retry_error.clone().unwrap_or(TurnExit::Stalled))
    }
}
