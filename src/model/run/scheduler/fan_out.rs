//! Schedules a fan-out. A few pilot tasks run first, and if their usage projects a total above the
//! budget, the remaining tasks wait for the user's approval.

use super::{RunState, TaskState, TaskStep};
use crate::model::run::approval::{Approval, ApprovalSubject, Decision};
use crate::model::run::config::Approach;
use crate::model::session::Usage;

const PILOT_COUNT: usize = 5;

impl RunState {
    /// Returns the step that `task` takes instead of starting, or `None` if it can start.
    pub(super) fn get_fan_out_step(&self, task: &TaskState) -> Option<TaskStep> {
        let (pilots, remaining_tasks) = self.tasks.split_at_checked(PILOT_COUNT)?;
        let is_pilot = pilots.iter().any(|pilot| pilot.strand.id == task.strand.id);
        if self.config().approach != Approach::FanOut || is_pilot {
            return None;
        }
        match self.find_projection_approval().map(|approval| approval.decision) {
            Some(Decision::Approved) => return None,
            Some(Decision::Pending) => return Some(TaskStep::Suspended),
            Some(Decision::Denied | Decision::Expired) => return Some(TaskStep::RemoveStrand),
            None => {}
        }
        let has_ended = |pilot: &TaskState| {
            pilot.running_step.is_none()
                && matches!(pilot.get_next_step(self), TaskStep::Done | TaskStep::Failed)
        };
        if !pilots.iter().all(has_ended) {
            return Some(TaskStep::Wait);
        }
        let pilot_usage: Usage =
            pilots.iter().flat_map(|pilot| &pilot.turns).map(|turn| turn.usage).sum();
        let item_count = self.tasks.len();
        let cost = pilot_usage.cost.map(|cost| cost * item_count as f64 / PILOT_COUNT as f64);
        let token_count =
            pilot_usage.count_tokens().saturating_mul(item_count as u64) / PILOT_COUNT as u64;
        let budget = self.run.options.budget;
        let is_within_budget = match cost {
            Some(cost) => cost <= budget.max_cost,
            None => token_count <= budget.max_tokens,
        };
        if is_within_budget {
            return None;
        }
        // Only one task requests the approval, and the others wait for it.
        let requester = remaining_tasks
            .iter()
            .find(|candidate| candidate.strand.is_live() && candidate.strand.suspension.is_none());
        if requester.is_some_and(|requester| requester.strand.id == task.strand.id) {
            Some(TaskStep::RequestApproval(ApprovalSubject::Projection {
                item_count,
                cost,
                token_count,
            }))
        } else {
            Some(TaskStep::Wait)
        }
    }

    /// Returns the request to exceed the budget. A pending request applies only while its strand is
    /// live, whereas a decided one always applies.
    fn find_projection_approval(&self) -> Option<&Approval> {
        self.approvals.iter().find(|approval| {
            let requester = approval.strand.and_then(|id| self.find_task(id));
            matches!(approval.subject, ApprovalSubject::Projection { .. })
                && (approval.decision != Decision::Pending
                    || requester.is_some_and(|requester| requester.strand.is_live()))
        })
    }
}
