//! Extensions of a plan. If the verifier objects to a path that no task owns, the architect adds
//! tasks for it, which the user approves as they approved the plan.

use super::{RunStage, RunState};
use crate::model::run::approval::{Approval, ApprovalSubject, Decision};
use crate::model::run::plan::Plan;
use crate::model::run::role_query::RoleQuery;
use crate::model::session::answer::PlanAnswer;

/// The state of the extension for one verification round.
pub(super) enum ExtensionStatus {
    /// The run must execute this stage next.
    Pending(RunStage),
    /// The plan has the new tasks.
    Adopted,
    /// The architect gave no tasks, or the user denied them.
    Declined,
}

impl RunState {
    /// Returns the state of the extension for the findings of the verification round `round`.
    pub(super) fn get_extension_status(&self, round: u32) -> ExtensionStatus {
        let mut approvals = self.list_plan_approvals(Some(round));
        for draft_index in 0.. {
            let query = RoleQuery::Extend { round, draft_index };
            if query.is_pending(&self.turns) {
                return ExtensionStatus::Pending(RunStage::QueryRoles(vec![query]));
            }
            let proposal = query.parse_answer(&self.turns, PlanAnswer::parse);
            let Some(PlanAnswer { plan, questions, .. }) =
                proposal.filter(|proposal| !proposal.plan.tasks.is_empty())
            else {
                break;
            };
            return match approvals.next() {
                Some((approval, _)) if approval.requests_revision() => continue,
                Some((Approval { decision: Decision::Approved, .. }, approved_plan)) => {
                    self.get_adoption_status(approved_plan)
                }
                Some((Approval { decision: Decision::Pending, .. }, _)) => {
                    ExtensionStatus::Pending(RunStage::Suspended)
                }
                Some(_) => break,
                None if draft_index == 0 && self.is_plan_preapproved(&plan) => {
                    self.get_adoption_status(&plan)
                }
                None => {
                    let subject = ApprovalSubject::Plan {
                        plan,
                        open_issues: questions,
                        assumptions: Vec::new(),
                        criteria: Vec::new(),
                        verifier_round: Some(round),
                    };
                    ExtensionStatus::Pending(RunStage::RequestApproval(subject.into()))
                }
            };
        }
        ExtensionStatus::Declined
    }

    fn get_adoption_status(&self, extension: &Plan) -> ExtensionStatus {
        let is_adopted = extension
            .tasks
            .iter()
            .any(|new_task| self.tasks.iter().any(|task| task.task.name == new_task.name));
        if is_adopted {
            ExtensionStatus::Adopted
        } else {
            ExtensionStatus::Pending(RunStage::ExtendPlan(extension.clone()))
        }
    }
}
