//! Queries to read-only roles, and the status of each query.
//!
//! Each turn stores the query that it answers. A query's status is derived from those turns, so a
//! finished session is never repeated.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::turn::{AttemptFailure, MAX_STALL_COUNT, Turn, TurnOutcome, TurnPurpose};
use crate::model::session::TurnExit;
use crate::model::session::answer::AnswerSchema;
use crate::model::strand::StrandId;
use crate::model::strand::review::{Lens, Patch};

/// The roles of the council's members.
pub const COUNCIL_ROLES: [&str; 5] =
    ["root-cause", "archaeologist", "pattern-matcher", "systems-thinker", "adversarial-tester"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "kebab-case")]
pub enum RoleQuery {
    /// A more specific wording of a vague goal.
    #[serde(rename = "sharpen")]
    RefineGoal,
    Research,
    Interview,
    /// A plan. `draft_index` starts at 0, and `architect_index` is 0 except in a panel.
    Plan {
        #[serde(rename = "draft")]
        draft_index: u32,
        #[serde(rename = "seat")]
        architect_index: usize,
    },
    /// A selection of the best plan among those of a panel.
    #[serde(rename = "choose")]
    SelectPlan,
    Critique {
        #[serde(rename = "draft")]
        draft_index: u32,
        #[serde(rename = "by")]
        critic: Critic,
    },
    Review {
        lens: Lens,
        #[serde(rename = "seat")]
        reviewer_index: usize,
        patch: Patch,
    },
    /// A diagnosis of a bug. `member_index` is an index into [`COUNCIL_ROLES`].
    Diagnose {
        #[serde(rename = "seat")]
        member_index: usize,
    },
    /// One council member's ranking of the diagnoses.
    Rank {
        #[serde(rename = "seat")]
        member_index: usize,
    },
    /// A selection of the best of the passing candidates of `attempt`, which have `numbers`.
    Compare {
        attempt: u32,
        numbers: Vec<usize>,
    },
    /// Smaller tasks to replace a blocked task.
    Split,
    /// Proposed lessons from the run.
    #[serde(rename = "retro")]
    Retrospective,
    /// A selection of the proposed lessons to store.
    Curate,
    /// A check of the combined `patches` against the acceptance criteria.
    Verify {
        round: u32,
        #[serde(rename = "seen")]
        patches: Vec<(StrandId, Patch)>,
    },
    /// New tasks for the findings of the verification `round` on paths that no task owns.
    Extend {
        round: u32,
        #[serde(rename = "draft")]
        draft_index: u32,
    },
    Audit {
        #[serde(rename = "of")]
        kind: AuditKind,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Critic {
    PlanReviewer,
    ProductManager,
}

/// The kind of project rules that an audit checks.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AuditKind {
    Architecture,
    Design,
}

impl RoleQuery {
    pub fn get_role(&self) -> &'static str {
        match self {
            Self::Research => "researcher",
            Self::Retrospective => "retro",
            Self::Curate => "curator",
            Self::RefineGoal
            | Self::Interview
            | Self::Critique { critic: Critic::ProductManager, .. } => "product-manager",
            Self::Plan { .. } | Self::Split | Self::Extend { .. } => "architect",
            Self::SelectPlan | Self::Critique { critic: Critic::PlanReviewer, .. } => {
                "plan-reviewer"
            }
            Self::Review { lens, .. } => lens.get_role(),
            Self::Diagnose { member_index } | Self::Rank { member_index } => {
                COUNCIL_ROLES[*member_index]
            }
            Self::Verify { .. } => "verifier",
            Self::Compare { .. } | Self::Audit { kind: AuditKind::Architecture } => {
                Lens::Code.get_role()
            }
            Self::Audit { kind: AuditKind::Design } => Lens::Design.get_role(),
        }
    }

    pub fn get_answer_schema(&self) -> AnswerSchema {
        match self {
            Self::RefineGoal => AnswerSchema::RefinedGoal,
            Self::Research => AnswerSchema::Builder,
            Self::Retrospective | Self::Curate => AnswerSchema::Lessons,
            Self::Interview | Self::Critique { critic: Critic::ProductManager, .. } => {
                AnswerSchema::Interview
            }
            Self::Plan { .. } | Self::Split | Self::Extend { .. } => AnswerSchema::Planner,
            Self::SelectPlan | Self::Compare { .. } => AnswerSchema::Choice,
            Self::Diagnose { .. } | Self::Rank { .. } => AnswerSchema::Diagnosis,
            Self::Verify { .. } => AnswerSchema::Verification,
            Self::Critique { .. } | Self::Review { .. } | Self::Audit { .. } => {
                AnswerSchema::Reviewer
            }
        }
    }

    /// Returns true if the role must search the code, because no diff or plan names the files.
    pub fn needs_code_map(&self) -> bool {
        matches!(
            self,
            Self::RefineGoal
                | Self::Research
                | Self::Interview
                | Self::Plan { .. }
                | Self::Diagnose { .. }
                | Self::Audit { .. }
        )
    }

    /// Returns true if the role judges code, and so may run it.
    pub fn needs_setup(&self) -> bool {
        matches!(self, Self::Review { .. } | Self::Verify { .. } | Self::Audit { .. })
    }

    /// Returns a progress message, worded to follow the role's name.
    pub fn describe_progress(&self) -> &'static str {
        match self {
            Self::RefineGoal => "refines the goal",
            Self::Research => "reads the code",
            Self::Retrospective => "proposes lessons",
            Self::Curate => "checks the lessons",
            Self::Interview => "writes acceptance criteria",
            Self::Plan { draft_index: 0, .. } => "plans",
            Self::Plan { .. } => "revises the plan",
            Self::SelectPlan => "chooses among the plans",
            Self::Critique { .. } => "reviews the plan",
            Self::Review { .. } => "reviews the change",
            Self::Diagnose { .. } => "diagnoses",
            Self::Rank { .. } => "ranks the diagnoses",
            Self::Compare { .. } => "compares the candidates",
            Self::Split => "proposes smaller tasks",
            Self::Verify { .. } => "checks the combined work",
            Self::Extend { .. } => "plans for findings that no task owns",
            Self::Audit { .. } => "audits",
        }
    }

    /// Returns true if the work cannot continue without a valid answer to this query. Any other
    /// query is skipped if it fails.
    pub fn is_required(&self) -> bool {
        matches!(
            self,
            Self::Critique { .. } | Self::Review { .. } | Self::Verify { .. } | Self::Audit { .. }
        )
    }

    fn get_max_attempts(&self) -> usize {
        if matches!(self, Self::Plan { .. }) { 3 } else { 2 }
    }

    /// Returns the items of `turns` that ran this query, oldest first. Turns with the outcome
    /// [`TurnOutcome::NotCounted`] are excluded.
    pub fn filter_turns<'a>(&self, turns: &'a [Turn]) -> Vec<&'a Turn> {
        turns
            .iter()
            .filter(|turn| match &turn.purpose {
                TurnPurpose::Query { query } => query == self,
                TurnPurpose::Build { .. }
                | TurnPurpose::Candidate { .. }
                | TurnPurpose::Standalone => false,
            })
            .filter(|turn| turn.outcome != Some(TurnOutcome::NotCounted))
            .collect()
    }

    pub fn get_status<'a>(&self, turns: &'a [Turn]) -> QueryStatus<'a> {
        let turns = self.filter_turns(turns);
        let Some(&last_turn) = turns.last() else { return QueryStatus::NeedsTurn };
        let failure_count = turns.iter().filter(|turn| turn.get_failure().is_some()).count();
        let stall_count = turns.iter().filter(|turn| turn.exit == Some(TurnExit::Stalled)).count();
        match (&last_turn.exit, &last_turn.outcome, &last_turn.answer) {
            (_, Some(TurnOutcome::Passed), Some(answer)) => QueryStatus::Answered(answer),
            (_, Some(TurnOutcome::Failed(failure)), _)
                if failure_count >= self.get_max_attempts() =>
            {
                QueryStatus::Failed(failure)
            }
            (Some(TurnExit::Finished | TurnExit::Failed { .. }), None, _) => {
                QueryStatus::NeedsValidation(last_turn)
            }
            (Some(TurnExit::Stalled), None, _) if stall_count > MAX_STALL_COUNT => {
                QueryStatus::NeedsValidation(last_turn)
            }
            _ => QueryStatus::NeedsTurn,
        }
    }

    /// Returns the validated answer in `turns`, parsed by `parse`, or `None` if there is none.
    pub fn parse_answer<T>(
        &self,
        turns: &[Turn],
        parse: fn(&Value) -> Result<T, String>,
    ) -> Option<T> {
        match self.get_status(turns) {
            QueryStatus::Answered(answer) => parse(answer).ok(),
            _ => None,
        }
    }

    /// Returns true if the query still needs a turn, or its answer still needs validation.
    pub fn is_pending(&self, turns: &[Turn]) -> bool {
        match self.get_status(turns) {
            QueryStatus::Answered(_) => false,
            QueryStatus::Failed(_) => self.is_required(),
            QueryStatus::NeedsTurn | QueryStatus::NeedsValidation(_) => true,
        }
    }
}

/// The status of a [`RoleQuery`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum QueryStatus<'a> {
    /// The query needs a first turn, or another turn.
    NeedsTurn,
    /// The turn has ended, and its answer has not been validated yet.
    NeedsValidation(&'a Turn),
    Answered(&'a Value),
    /// Every attempt failed. The value is the last failure.
    Failed(&'a AttemptFailure),
}

/// Returns the pending items of `queries`, or `None` if none is pending.
pub fn filter_pending(
    queries: impl IntoIterator<Item = RoleQuery>,
    turns: &[Turn],
) -> Option<Vec<RoleQuery>> {
    let pending_queries: Vec<_> =
        queries.into_iter().filter(|query| query.is_pending(turns)).collect();
    (!pending_queries.is_empty()).then_some(pending_queries)
}
