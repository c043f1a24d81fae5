//! The limits on a whole run. Each approval extends a limit by its original amount.

use std::time::Duration;

use super::{RunState, TaskState};
use crate::model::run::approval::{ApprovalSubject, Decision, RunLimit};
use crate::model::session::Usage;
use crate::model::strand::Suspension;

/// The number of consecutive blocked strands at which the run pauses for the user's approval.
const MAX_BLOCKED_STRAND_COUNT: u64 = 5;

impl RunState {
    /// Returns the factor by which `limit` is multiplied: 1, plus 1 for each approved extension.
    fn get_limit_multiplier(&self, limit: RunLimit) -> u32 {
        let extensions = self.approvals.iter().filter(|approval| match approval.subject {
            ApprovalSubject::Limit { limit: extended_limit, .. } => {
                extended_limit == limit && approval.decision == Decision::Approved
            }
            _ => false,
        });
        1 + extensions.count() as u32
    }

    /// Returns the dollars that the run may still spend under its own budget and the daily budget.
    pub fn get_remaining_budget(&self) -> f64 {
        let remaining_daily_budget =
            self.run.options.budget.max_daily_cost - self.shared_usage.spent_today;
        self.get_remaining_run_budget().min(remaining_daily_budget)
    }

    /// Returns true if the remaining budget covers `turn_count` more turns with `usage` each.
    pub(super) fn can_afford_turns(&self, turn_count: usize, usage: Usage) -> bool {
        let token_multiplier = u64::from(self.get_limit_multiplier(RunLimit::Tokens));
        let max_tokens = self.run.options.budget.max_tokens.saturating_mul(token_multiplier);
        let remaining_tokens = max_tokens.saturating_sub(self.count_unpriced_tokens());
        check_limits(self).is_none()
            && match usage.cost {
                Some(cost) => cost * turn_count as f64 <= self.get_remaining_budget(),
                None => usage.count_tokens().saturating_mul(turn_count as u64) <= remaining_tokens,
            }
    }

    fn get_remaining_run_budget(&self) -> f64 {
        let multiplier = f64::from(self.get_limit_multiplier(RunLimit::Cost));
        self.run.options.budget.max_cost * multiplier - self.get_total_usage().cost.unwrap_or(0.0)
    }

    fn count_unpriced_tokens(&self) -> u64 {
        self.list_all_turns()
            .filter(|turn| turn.usage.cost.is_none())
            .map(|turn| turn.usage.count_tokens())
            .sum()
    }

    /// Counts the blocked strands whose last turn started after the last turn of every green one.
    fn count_consecutive_blocked_strands(&self) -> u64 {
        let get_last_turn_id = |task: &TaskState| task.turns.last().map(|turn| turn.id);
        let last_green_turn_id =
            self.tasks.iter().filter(|task| task.is_done()).filter_map(get_last_turn_id).max();
        self.tasks
            .iter()
            .filter(|task| matches!(task.strand.suspension, Some(Suspension::Blocked { .. })))
            .filter(|task| get_last_turn_id(task) > last_green_turn_id)
            .count() as u64
    }
}

/// Returns the approval request for the first limit that the run has reached, if any.
pub fn check_limits(state: &RunState) -> Option<ApprovalSubject> {
    let budget = state.run.options.budget;
    let get_multiplier = |limit| u64::from(state.get_limit_multiplier(limit));
    let token_count = state.count_unpriced_tokens();
    let blocked_count = state.count_consecutive_blocked_strands();
    let (limit, description) = if state.get_remaining_run_budget() <= 0.0 {
        let run_cost = state.get_total_usage().cost.unwrap_or(0.0);
        (
            RunLimit::Cost,
            format!("has spent ${run_cost:.2}, with a budget of ${:.2}", budget.max_cost),
        )
    } else if state.get_remaining_budget() <= 0.0 {
        let description = format!(
            "finds ${:.2} spent by all runs, with a daily budget of ${:.2}",
            state.shared_usage.spent_today, budget.max_daily_cost
        );
        (RunLimit::Daily, description)
    } else if token_count >= budget.max_tokens.saturating_mul(get_multiplier(RunLimit::Tokens)) {
        let description =
            format!("has used {token_count} tokens, with a budget of {}", budget.max_tokens);
        (RunLimit::Tokens, description)
    } else if state.run.elapsed_seconds
        >= budget.max_seconds.saturating_mul(get_multiplier(RunLimit::Time))
    {
        let duration = humantime::format_duration(Duration::from_secs(state.run.elapsed_seconds));
        (RunLimit::Time, format!("has worked for {duration}"))
    } else if blocked_count >= MAX_BLOCKED_STRAND_COUNT * get_multiplier(RunLimit::CircuitBreaker) {
        (RunLimit::CircuitBreaker, format!("had {blocked_count} strands blocked in a row"))
    } else {
        return None;
    };
    Some(ApprovalSubject::Limit { limit, description })
}
