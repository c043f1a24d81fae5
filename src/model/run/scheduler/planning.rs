//! The stages from a goal to an approved plan: research, the interview, plan drafts and their
//! reviews, and the user's approval.

use std::ops::Range;

use super::{RunStage, RunState};
use crate::model::contract::Contract;
use crate::model::run::amendment::Amendment;
use crate::model::run::approval::{Approval, ApprovalSubject, Decision};
use crate::model::run::config::{OptionalStage, PlanningOptions};
use crate::model::run::permission::{Proposer, find_privileged_task};
use crate::model::run::plan::{Plan, Task, TaskWork};
use crate::model::run::role_query::{self, Critic, QueryStatus, RoleQuery};
use crate::model::session::answer::{BuilderReport, PlanAnswer, Review, Severity};
use crate::model::strand::Suspension;
use crate::model::strand::name::StrandName;
use crate::model::strand::review::MAX_REVIEW_ROUNDS;

/// The number of architects that write the first draft with `--panel`.
const PANEL_SIZE: usize = 3;
const CRITICS: [Critic; 2] = [Critic::PlanReviewer, Critic::ProductManager];
const DOCUMENTATION_PATTERNS: &[&str] =
    &["**/*.{md,mdx,rst,adoc}", "docs", "doc", "CHANGELOG*", "README*"];

const SIMPLIFY_PROMPT: &str = "Simplify what this run added.\n\nIts work is finished and green. \
    Change nothing else, and neither behaviour nor tests. If nothing is clearly simpler, change \
    nothing and answer \"done\".";

const DOCUMENT_PROMPT: &str = "Update the documentation for this run.\n\nIts work is finished and \
    green. Fix what it made wrong or incomplete, and the changelog if the project keeps one. \
    Change no code. If users will notice nothing, change nothing and answer \"done\".";

/// A value that planning has produced or, as `Err`, the stage that the run must execute instead.
type PlanningResult<T> = Result<T, RunStage>;

impl RunState {
    /// Returns the next stage of a run that has no plan yet.
    pub(super) fn get_planning_stage(&self, options: PlanningOptions) -> RunStage {
        match self.get_approved_plan(options) {
            Ok(plan) => RunStage::AdoptPlan(plan),
            Err(stage) => stage,
        }
    }

    fn get_approved_plan(&self, options: PlanningOptions) -> PlanningResult<Plan> {
        let (mut draft_index, mut proposal) = self.get_reviewed_proposal(options, 0)?;
        if options.plan_only {
            return Err(RunStage::Finished);
        }
        let mut is_revised = false;
        for (approval, plan) in self.list_plan_approvals(None) {
            if !approval.requests_revision() {
                require_approval(approval)?;
                // The approval's copy takes precedence, because the user may have edited it.
                return Ok(plan.clone());
            }
            (draft_index, proposal) = self.get_reviewed_proposal(options, draft_index + 1)?;
            is_revised = true;
        }
        let plan = self.append_optional_tasks(proposal.plan);
        if !is_revised && self.is_plan_preapproved(&plan) {
            return Ok(plan);
        }
        let Review { criteria, assumptions, .. } = self.get_acceptance_review();
        let subject = ApprovalSubject::Plan {
            plan,
            open_issues: proposal.questions,
            assumptions,
            criteria,
            verifier_round: None,
        };
        Err(RunStage::RequestApproval(subject.into()))
    }

    /// Returns true if `--yes` was passed, and `plan` uses no key that needs the user's approval.
    pub(super) fn is_plan_preapproved(&self, plan: &Plan) -> bool {
        let config = self.config();
        let proposer = Proposer::Planner { yes: config.assume_yes, sandboxed: config.is_sandboxed };
        config.assume_yes && find_privileged_task(plan, proposer).is_none()
    }

    /// Returns the approvals of the initial plan or, if `round` is set, of the extension for that
    /// verification round. They are oldest first, each with its plan.
    pub(super) fn list_plan_approvals(
        &self,
        round: Option<u32>,
    ) -> impl Iterator<Item = (&Approval, &Plan)> {
        self.approvals.iter().filter_map(move |approval| match &approval.subject {
            ApprovalSubject::Plan { plan, verifier_round, .. } if *verifier_round == round => {
                Some((approval, plan))
            }
            _ => None,
        })
    }

    /// Returns the final draft, which is the result of a `--plan-only` run, or `None` if planning
    /// has not produced one.
    pub fn get_final_draft(&self) -> Option<PlanAnswer> {
        Some(self.get_reviewed_proposal(self.config().get_planning_options()?, 0).ok()?.1)
    }

    /// Returns the index and the final draft of the review rounds that start at `first_draft_index`.
    /// The critics' questions and remaining findings are appended to the draft's `questions`.
    fn get_reviewed_proposal(
        &self,
        options: PlanningOptions,
        first_draft_index: u32,
    ) -> PlanningResult<(u32, PlanAnswer)> {
        if self.is_stage_enabled(OptionalStage::Research) {
            self.require_role_answers([RoleQuery::Research])?;
        }
        if self.is_stage_enabled(OptionalStage::Interview) {
            self.require_role_answers([RoleQuery::Interview])?;
            if let Some(interview) = RoleQuery::Interview.parse_answer(&self.turns, Review::parse) {
                self.require_user_answers(None, interview.questions)?;
            }
        }
        let end_draft_index = first_draft_index + MAX_REVIEW_ROUNDS;
        for draft_index in first_draft_index..end_draft_index {
            self.require_role_answers(list_plan_queries(options, draft_index))?;
            if self.list_candidate_plans(draft_index).len() > 1 {
                self.require_role_answers([RoleQuery::SelectPlan])?;
            }
            let mut proposal = self
                .get_draft(draft_index)
                .ok_or_else(|| self.get_invalid_plan_stage(draft_index))?;
            if proposal.plan.tasks.is_empty() {
                self.require_user_answers(Some(draft_index), proposal.questions)?;
                continue;
            }
            if self.is_stage_enabled(OptionalStage::PlanReview) {
                let queries = CRITICS.map(|critic| RoleQuery::Critique { draft_index, critic });
                self.require_role_answers(queries)?;
            }
            let objections = self.list_plan_objections(draft_index);
            if objections.is_empty() || draft_index + 1 == end_draft_index {
                let critic_questions =
                    self.list_critiques(draft_index).flat_map(|review| review.questions);
                proposal.questions.extend(critic_questions);
                proposal.questions.extend(objections);
                let approving_reviews = self
                    .list_critiques(draft_index)
                    .filter(|review| !review.has_objection(Severity::High));
                let findings = approving_reviews.flat_map(|review| review.findings);
                proposal.questions.extend(findings.map(|finding| finding.format_with_fix()));
                return Ok((draft_index, proposal));
            }
        }
        Err(create_blocked_stage("got only questions from its architect, and no plan".into()))
    }

    /// Returns `Ok` if none of `queries` is pending.
    fn require_role_answers(
        &self,
        queries: impl IntoIterator<Item = RoleQuery>,
    ) -> PlanningResult<()> {
        match role_query::filter_pending(queries, &self.turns) {
            Some(pending_queries) => Err(RunStage::QueryRoles(pending_queries)),
            None => Ok(()),
        }
    }

    /// Returns `Ok` if `questions` is empty, the user has answered it, or `--yes` was passed.
    fn require_user_answers(
        &self,
        draft_index: Option<u32>,
        questions: Vec<String>,
    ) -> PlanningResult<()> {
        if questions.is_empty() || self.config().assume_yes {
            return Ok(());
        }
        let subject = ApprovalSubject::Questions { draft_index, questions };
        match self.approvals.iter().find(|approval| approval.subject == subject) {
            Some(approval) => require_approval(approval),
            None => Err(RunStage::RequestApproval(subject.into())),
        }
    }

    /// Returns the valid plans that the architects wrote for `draft_index`.
    pub fn list_candidate_plans(&self, draft_index: u32) -> Vec<PlanAnswer> {
        list_plan_queries(self.config().get_planning_options().unwrap_or_default(), draft_index)
            .filter_map(|query| query.parse_answer(&self.turns, PlanAnswer::parse))
            .collect()
    }

    /// Returns the plan that was selected for `draft_index`, or else its first valid plan.
    pub fn get_draft(&self, draft_index: u32) -> Option<PlanAnswer> {
        let plans = self.list_candidate_plans(draft_index);
        let selected_plan = RoleQuery::SelectPlan
            .parse_answer(&self.turns, BuilderReport::parse)
            .and_then(|report| report.choice)
            .and_then(|plan_number| plans.get(plan_number.checked_sub(1)?));
        selected_plan.or(plans.first()).cloned()
    }

    /// Returns the stage that blocks the run because `draft_index` has no valid plan.
    fn get_invalid_plan_stage(&self, draft_index: u32) -> RunStage {
        let query = RoleQuery::Plan { draft_index, architect_index: 0 };
        let reason = match query.get_status(&self.turns) {
            QueryStatus::Failed(failure) => failure.evidence.as_str(),
            _ => "",
        };
        create_blocked_stage(format!("got no valid plan in three tries: {reason}"))
    }

    fn list_critiques(&self, draft_index: u32) -> impl Iterator<Item = Review> {
        CRITICS.into_iter().filter_map(move |critic| {
            let query = RoleQuery::Critique { draft_index, critic };
            query.parse_answer(&self.turns, Review::parse)
        })
    }

    /// Returns the formatted findings of each critic that objects to the draft `draft_index`.
    pub fn list_plan_objections(&self, draft_index: u32) -> Vec<String> {
        let format_findings = |review: Review| match review.findings.as_slice() {
            [] => vec!["a reviewer requests changes, but reports no findings".to_owned()],
            findings => findings.iter().map(|finding| finding.format_with_fix()).collect(),
        };
        self.list_critiques(draft_index)
            .filter(|review| review.has_objection(Severity::High))
            .flat_map(format_findings)
            .collect()
    }

    /// Returns the formatted findings on the last reviewed draft, except those that start with the
    /// name of a task other than `name`.
    pub fn list_plan_findings(&self, name: &StrandName) -> Vec<String> {
        let has_critique = |draft_index: &u32| self.list_critiques(*draft_index).next().is_some();
        let is_for_other_task = |issue: &str| {
            let prefix = issue.split_once(':').map(|(prefix, _)| prefix.trim_matches(['`', ' ']));
            let mut names = self.tasks.iter().map(|task| &task.task.name);
            names.any(|other_name| other_name != name && Some(other_name.as_str()) == prefix)
        };
        let last_index = self.get_draft_indexes().rfind(has_critique);
        last_index
            .into_iter()
            .flat_map(|draft_index| self.list_critiques(draft_index))
            .flat_map(|review| review.findings)
            .filter(|finding| !is_for_other_task(&finding.issue))
            .map(|finding| finding.format_with_fix())
            .collect()
    }

    /// Returns the number of times that the user sent a plan back.
    pub fn count_plan_revisions(&self) -> u32 {
        self.approvals.iter().filter(|approval| approval.requests_revision()).count() as u32
    }

    /// Returns the range of the indexes that a draft can have.
    fn get_draft_indexes(&self) -> Range<u32> {
        0..MAX_REVIEW_ROUNDS * (1 + self.count_plan_revisions())
    }

    /// Returns the product manager's answer that has the acceptance criteria: the interview if it
    /// has any, or else the latest plan critique that does. Once the user has sent a plan back, a
    /// critique takes precedence, because it includes the amendments.
    pub fn get_acceptance_review(&self) -> Review {
        let critique_queries = self
            .get_draft_indexes()
            .rev()
            .map(|draft_index| RoleQuery::Critique { draft_index, critic: Critic::ProductManager });
        (self.count_plan_revisions() == 0)
            .then_some(RoleQuery::Interview)
            .into_iter()
            .chain(critique_queries)
            .chain([RoleQuery::Interview])
            .filter_map(|query| query.parse_answer(&self.turns, Review::parse))
            .find(|review| !review.criteria.is_empty())
            .unwrap_or_default()
    }

    /// Returns each list of questions that the user approved, with the user's message, if any.
    /// Answers that are stored as amendments are omitted.
    pub fn list_user_answers(&self) -> impl Iterator<Item = (&[String], Option<&str>)> {
        self.approvals.iter().filter_map(|approval| match &approval.subject {
            ApprovalSubject::Questions { questions, .. }
                if approval.decision == Decision::Approved
                    && Amendment::from_decision(approval).is_none_or(|amendment| {
                        !self.run.options.amendments.contains(&amendment)
                    }) =>
            {
                Some((questions.as_slice(), approval.reason.as_deref()))
            }
            _ => None,
        })
    }

    /// Returns `PREFIX-RUN_ID`, the name of a task that [`Self::append_optional_tasks`] adds.
    pub(super) fn format_optional_task_name(&self, prefix: &str) -> StrandName {
        format!("{prefix}-{}", self.run.id)
            .parse()
            .expect("a lowercase prefix and a run id form a valid strand name")
    }

    /// Appends the simplification and documentation tasks to `plan`, if their stages are enabled.
    /// Each depends on all the original tasks.
    fn append_optional_tasks(&self, mut plan: Plan) -> Plan {
        let config = self.config().with_plan_score(&plan);
        let documentation_patterns: Vec<_> = DOCUMENTATION_PATTERNS
            .iter()
            .map(|pattern| pattern.parse().expect("DOCUMENTATION_PATTERNS has only valid patterns"))
            .collect();
        let mut owned_patterns: Vec<_> = plan
            .tasks
            .iter()
            .flat_map(|task| task.contract.allow.iter().flatten())
            .cloned()
            .collect();
        owned_patterns.dedup();
        let dependency_names: Vec<_> = plan.tasks.iter().map(|task| task.name.clone()).collect();
        let create_task = |prefix: &str, role: &str, prompt: &str, contract: Contract| {
            let name = self.format_optional_task_name(prefix);
            let task = Task::new(name, role, TaskWork::Prompt(prompt.into()), contract);
            Task { after: dependency_names.clone(), ..task }
        };
        if config.is_stage_enabled(OptionalStage::Simplify) {
            let contract = Contract {
                allow: Some(owned_patterns),
                forbid: documentation_patterns.clone(),
                ..Contract::default()
            };
            plan.tasks.push(create_task("simplify", "simplifier", SIMPLIFY_PROMPT, contract));
        }
        if config.is_stage_enabled(OptionalStage::Document) {
            // The paths are shared, because owning them would collide with every other run that
            // changes documentation.
            let contract = Contract {
                allow: Some(Vec::new()),
                shared: documentation_patterns,
                ..Contract::default()
            };
            plan.tasks.push(create_task("document", "writer", DOCUMENT_PROMPT, contract));
        }
        plan
    }
}

/// Returns one query for each architect of `draft_index`. Only the first draft uses a panel.
fn list_plan_queries(
    options: PlanningOptions,
    draft_index: u32,
) -> impl Iterator<Item = RoleQuery> {
    let architect_count = if options.panel && draft_index == 0 { PANEL_SIZE } else { 1 };
    (0..architect_count)
        .map(move |architect_index| RoleQuery::Plan { draft_index, architect_index })
}

/// Returns `Ok` if the user has approved `approval`.
fn require_approval(approval: &Approval) -> PlanningResult<()> {
    match approval.decision {
        Decision::Approved => Ok(()),
        Decision::Pending => Err(RunStage::Suspended),
        Decision::Denied | Decision::Expired => Err(RunStage::Finished),
    }
}

fn create_blocked_stage(summary: String) -> RunStage {
    RunStage::Suspend(Suspension::Blocked {
        failure: summary,
        attempted_steps: Vec::new(),
        required_action: None,
    })
}
