//! Applies subscription quotas to a run: its concurrency limit, eco mode, the user's approval and
//! rate-limit waits.

use super::{RunState, TaskState};
use crate::model::run::approval::{ApprovalSubject, Decision, RunLimit};
use crate::model::run::budget::{QuotaLevel, QuotaSample, SECONDS_PER_WEEK};

impl RunState {
    /// Returns the quota sample with the highest weekly usage among the agents that the run uses.
    fn find_most_used_quota(&self) -> Option<&QuotaSample> {
        self.shared_usage
            .quota_samples
            .iter()
            .filter(|sample| self.is_using_agent(&sample.agent))
            .max_by(|left, right| left.get_weekly_usage().total_cmp(&right.get_weekly_usage()))
    }

    /// Returns true if `agent_name` is the agent of the run, one of its tasks or one of its turns.
    fn is_using_agent(&self, agent_name: &str) -> bool {
        std::iter::once(&self.run.options.agent)
            .chain(self.tasks.iter().map(|task| &task.task.agent))
            .chain(self.list_all_turns().map(|turn| &turn.agent))
            .any(|agent| agent.as_deref() == Some(agent_name))
    }

    pub fn get_quota_level(&self) -> QuotaLevel {
        self.find_most_used_quota().map_or(QuotaLevel::Normal, QuotaSample::get_level)
    }

    /// Returns a message such as `claude is at 82% of its weekly limit`, or an empty string if
    /// there is no quota sample.
    pub fn format_quota_usage(&self) -> String {
        let Some(sample) = self.find_most_used_quota() else { return String::new() };
        let used_percent = sample.get_weekly_usage() * 100.0;
        format!("{} is at {used_percent:.0}% of its weekly limit", sample.agent)
    }

    /// Returns how many of this run's agents may run concurrently. When the run is throttled, the
    /// running turns of other runs count toward the limit.
    pub fn get_concurrency_limit(&self) -> usize {
        match self.get_quota_level() {
            QuotaLevel::Normal => self.run.options.jobs,
            level => level
                .limit_concurrency(self.run.options.jobs)
                .saturating_sub(self.shared_usage.running_turn_count),
        }
    }

    /// Returns true if the provider currently rejects requests for the agent of `task` or, if that
    /// is not known, for the run's agent.
    pub(super) fn is_rate_limited(&self, task: Option<&TaskState>) -> bool {
        let task_agent = task.and_then(|task| {
            task.task.agent.as_ref().or_else(|| task.get_last_build_turn()?.agent.as_ref())
        });
        let agent = task_agent.or(self.run.options.agent.as_ref());
        self.shared_usage
            .quota_samples
            .iter()
            .any(|sample| Some(&sample.agent) == agent && sample.refused_until.is_some())
    }

    /// Returns the approval request that must precede another turn at
    /// [`QuotaLevel::ApprovalRequired`]. An approval lasts until the weekly quota resets.
    pub(super) fn check_subscription_quota(&self) -> Option<ApprovalSubject> {
        let sample = self
            .find_most_used_quota()
            .filter(|sample| sample.get_level() == QuotaLevel::ApprovalRequired)?;
        let window_start = sample.weekly_window?.reset_time.unwrap_or(self.now) - SECONDS_PER_WEEK;
        let is_approved = self.approvals.iter().any(|approval| {
            matches!(approval.subject, ApprovalSubject::Limit { limit: RunLimit::Subscription, .. })
                && approval.decision == Decision::Approved
                && approval.requested_at >= window_start
        });
        if is_approved {
            return None;
        }
        let description = format!("has paused, as {}", self.format_quota_usage());
        Some(ApprovalSubject::Limit { limit: RunLimit::Subscription, description })
    }
}
