//! The conditions under which a run gets more than its builders were given: a plan, a wider
//! contract, or a retrospective.

use super::{RunState, TaskState};
use crate::model::contract::Contract;
use crate::model::path::RepoPath;
use crate::model::run::role_query::RoleQuery;
use crate::model::run::triage::{self, Tier};
use crate::model::run::turn::{FailureKind, Turn, TurnPurpose};
use crate::model::session::answer::PlanAnswer;
use crate::model::strand::Phase;

impl TaskState {
    /// Returns true if the builder may ask for a plan, which it may until its work is first gated.
    pub fn can_request_plan(&self, state: &RunState) -> bool {
        state.config().allows_plan_request() && self.strand.gate_record.is_none()
    }

    /// Returns true if the architect wrote the path lists of `contract`, which is this task's
    /// current contract. They are then a prediction, and not a limit that the user set.
    pub fn has_extensible_contract(&self, state: &RunState, contract: &Contract) -> bool {
        let plan_answers = state.turns.iter().filter_map(|turn| match turn.purpose {
            TurnPurpose::Query { query: RoleQuery::Plan { .. } | RoleQuery::Extend { .. } } => {
                turn.answer.as_ref()
            }
            _ => None,
        });
        let drafts = plan_answers.rev().filter_map(|answer| PlanAnswer::parse(answer).ok());
        drafts.flat_map(|draft| draft.plan.tasks).any(|task| {
            task.name == self.task.name
                && task.contract.allow == contract.allow
                && task.contract.shared.iter().all(|pattern| contract.shared.contains(pattern))
                && task.contract.forbid == contract.forbid
        })
    }

    /// Returns true if `path` is another unlanded task's, or is not a test and this task is a
    /// tester. The contract check ignores the claims of a task's dependencies and dependents.
    pub fn is_path_reserved(&self, state: &RunState, path: &RepoPath) -> bool {
        let mut other_tasks = state
            .tasks
            .iter()
            .filter(|other| other.strand.id != self.strand.id && other.strand.is_live());
        (self.is_tester() && !triage::is_test(path))
            || other_tasks.any(|other| {
                other.task.contract.allow.iter().flatten().any(|pattern| pattern.matches(path))
            })
    }
}

impl RunState {
    /// Returns the reason that the only builder gave for a plan, once its strand is removed.
    pub(super) fn find_plan_request(&self) -> Option<&str> {
        let [task] = &self.tasks[..] else { return None };
        let failure = task.get_last_build_turn()?.get_failure()?;
        (failure.cause == FailureKind::PlanRequested && task.strand.phase == Phase::Removed)
            .then_some(&failure.evidence)
    }

    /// Returns true if a builder made a mistake to learn from, or the user selected every stage.
    pub(super) fn has_retrospective_reason(&self) -> bool {
        let build_turns = self.list_all_turns().filter(|turn| turn.is_build());
        self.config().has_selected_tier(Tier::T3)
            || build_turns.filter_map(Turn::get_failure).any(|failure| {
                !matches!(
                    failure.cause,
                    FailureKind::PlanRequested
                        | FailureKind::Reproduced { .. }
                        | FailureKind::TestFindings { .. }
                        | FailureKind::GatesUnapproved(_)
                        | FailureKind::Conflict
                )
            })
    }
}
