//! Verification of a run's combined work.
//!
//! Like a review, a verifier's result applies only to the patches that it checked. An objection
//! blocks landing until the verifier checks again, or the user overrides it.

use super::closing::find_responsible_task;
use super::extension::ExtensionStatus;
use super::{RunStage, RunState, TaskState};
use crate::model::path::RepoPath;
use crate::model::run::approval::{ApprovalSubject, Decision};
use crate::model::run::config::OptionalStage;
use crate::model::run::finding::{FindingKind, OpenFinding};
use crate::model::run::role_query::RoleQuery;
use crate::model::run::turn::{
    AttemptFailure, FailureAssignment, FailureKind, TurnId, TurnOutcome, TurnPurpose,
};
use crate::model::session::answer::{Finding, Review, Severity};
use crate::model::strand::name::StrandName;
use crate::model::strand::review::{Lens, MAX_REVIEW_ROUNDS, Patch, Reviews};
use crate::model::strand::{Phase, StrandId};
use crate::text;

/// The result of one verification round.
struct VerifierResult<'a> {
    turn_id: TurnId,
    round: u32,
    /// The patches that the verifier checked.
    patches: &'a [(StrandId, Patch)],
    review: Review,
}

impl VerifierResult<'_> {
    /// Returns the patch of `task` that the verifier checked, if any.
    fn find_patch(&self, task: &TaskState) -> Option<&Patch> {
        self.patches.iter().find(|(id, _)| *id == task.strand.id).map(|(_, patch)| patch)
    }

    fn has_objection(&self) -> bool {
        self.review.has_objection(Severity::High)
    }
}

impl TaskState {
    /// Returns the patch on which the gates last ran.
    pub(super) fn get_gated_patch(&self) -> Option<&Patch> {
        self.strand.gate_record.as_ref().map(|record| &record.required_reviews.patch)
    }

    /// Returns true if the task's contract, as it was planned, lets it change `path`.
    fn may_change(&self, path: &str) -> bool {
        let path = RepoPath::from(path.trim_start_matches("./"));
        let contract = &self.task.contract;
        let mut patterns = contract.allow.iter().flatten().chain(&contract.shared);
        contract.allow.is_none() || patterns.any(|pattern| pattern.matches(&path))
    }

    /// Returns true if the task is removed, is done, or needs only reviews to become green.
    fn is_built(&self) -> bool {
        let has_passed = self
            .get_last_build_turn()
            .is_some_and(|turn| turn.outcome == Some(TurnOutcome::Passed));
        self.strand.phase == Phase::Removed
            || self.is_done()
            || (has_passed && self.strand.suspension.is_none())
    }
}

impl RunState {
    /// Returns true if `task` cannot land until the verifier checks it, or checks it again.
    pub fn is_awaiting_verifier(&self, task: &TaskState) -> bool {
        self.needs_verification(task, task.get_gated_patch(), task.reviews.as_ref())
    }

    /// Like [`Self::is_awaiting_verifier`], for a `patch` of `task` that may not be gated yet.
    /// `reviews` is the review status of that patch.
    pub fn needs_verification(
        &self,
        task: &TaskState,
        patch: Option<&Patch>,
        reviews: Option<&Reviews>,
    ) -> bool {
        if task.strand.phase != Phase::Open {
            return false;
        }
        let result = self.find_last_verifier_result(task);
        // The verifier replaces the code review of a follow-up, so it cannot be skipped for one.
        if result.as_ref().is_some_and(|result| result.find_patch(task) != patch)
            && reviews.is_some_and(|reviews| is_unreviewed(task, reviews))
        {
            return true;
        }
        if !self.is_stage_enabled(OptionalStage::Verify) {
            return false;
        }
        let is_superseded = |result: &VerifierResult| {
            let mut amendments = self.run.options.amendments.iter();
            amendments.any(|amendment| amendment.follows_turn(result.turn_id))
        };
        match result {
            Some(result) if self.get_task_findings(task, &result).is_some() => {
                !self.is_overridden(task)
            }
            Some(result) if result.find_patch(task) == patch && !is_superseded(&result) => false,
            // Until every task is built, the verifier could only report that work is missing.
            _ => self.tasks.iter().all(TaskState::is_built),
        }
    }

    /// Returns the strands whose follow-up the verifier reviews in place of the code reviewer.
    pub fn list_unreviewed_follow_ups(&self) -> Vec<&StrandName> {
        self.list_open_tasks()
            .filter(|task| {
                task.reviews.as_ref().is_some_and(|reviews| is_unreviewed(task, reviews))
            })
            .filter(|task| self.find_last_verifier_result(task).is_some())
            .map(|task| &task.strand.name)
            .collect()
    }

    /// Returns the next verification stage, or `None` if none of `green_tasks` needs one.
    pub(super) fn get_verification_stage(&self, green_tasks: &[&TaskState]) -> Option<RunStage> {
        let unverified_tasks: Vec<_> =
            green_tasks.iter().filter(|task| self.is_awaiting_verifier(task)).collect();
        if unverified_tasks.is_empty() {
            return None;
        }
        let mut assignments = Vec::new();
        for task in unverified_tasks {
            let Some(result) = self.find_unaddressed_result(task) else { continue };
            let Some(mut findings) = self.get_task_findings(task, &result) else { continue };
            if self.config().get_planning_options().is_some()
                && !self.is_final_round()
                && findings.iter().any(|finding| self.is_unowned(finding, &result))
            {
                match self.get_extension_status(result.round) {
                    ExtensionStatus::Pending(stage) => return Some(stage),
                    ExtensionStatus::Declined => {}
                    ExtensionStatus::Adopted => {
                        findings.retain(|finding| !self.is_unowned(finding, &result));
                        if findings.is_empty() {
                            continue;
                        }
                    }
                }
            }
            assignments.extend(self.build_assignment(task, &findings));
        }
        if !assignments.is_empty() {
            return Some(RunStage::AssignFailures(assignments));
        }
        if !self.tasks.iter().all(TaskState::is_built) {
            return None;
        }
        let patches = green_tasks
            .iter()
            .filter_map(|task| Some((task.strand.id, task.get_gated_patch()?.clone())))
            .collect();
        let round = self.list_verifier_results().count() as u32;
        Some(RunStage::QueryRoles(vec![RoleQuery::Verify { round, patches }]))
    }

    /// Returns true if `finding` names a path that no task which `result` checked can change.
    fn is_unowned(&self, finding: &Finding, result: &VerifierResult) -> bool {
        let candidates = self.list_assignees(result);
        let is_owned = |path| candidates.iter().any(|task| task.may_change(path));
        finding.severity > Severity::Low
            && finding.path.as_deref().is_some_and(|path| !is_owned(path))
    }

    /// Returns the findings of the verification round `round` that no task owns, for a prompt.
    pub fn format_unowned_findings(&self, round: u32) -> Vec<String> {
        let Some(result) = self.list_verifier_results().rfind(|result| result.round == round)
        else {
            return Vec::new();
        };
        let findings = result.review.findings.iter();
        findings
            .filter(|finding| self.is_unowned(finding, &result))
            .map(Finding::format_with_fix)
            .collect()
    }

    /// Returns the findings and the unchecked criteria of the last verification round.
    pub fn list_verifier_findings(&self) -> Vec<OpenFinding> {
        let Some(result) = self.list_verifier_results().next_back() else { return Vec::new() };
        let candidates = self.list_assignees(&result);
        let find_strand = |path| Some(&find_assignee(&candidates, path)?.strand);
        let findings = result.review.findings.iter().filter_map(|finding| {
            let strand = find_strand(finding.path.as_deref())?;
            Some(OpenFinding::from_finding(strand, "verifier", finding.clone()))
        });
        let unchecked_criteria = result.review.unchecked.iter().filter_map(|criterion| {
            let kind = FindingKind::Unchecked;
            Some(OpenFinding::from_text(kind, find_strand(None)?, "verifier", criterion.clone()))
        });
        findings.chain(unchecked_criteria).collect()
    }

    /// Returns the result of each completed verification round, oldest first.
    fn list_verifier_results(&self) -> impl DoubleEndedIterator<Item = VerifierResult<'_>> {
        self.turns.iter().filter_map(|turn| match (&turn.purpose, &turn.outcome) {
            (
                TurnPurpose::Query { query: RoleQuery::Verify { round, patches } },
                Some(TurnOutcome::Passed),
            ) => {
                let review = Review::parse(turn.answer.as_ref()?).ok()?;
                Some(VerifierResult { turn_id: turn.id, round: *round, patches, review })
            }
            _ => None,
        })
    }

    fn find_last_verifier_result(&self, task: &TaskState) -> Option<VerifierResult<'_>> {
        self.list_verifier_results().rfind(|result| result.find_patch(task).is_some())
    }

    fn is_overridden(&self, task: &TaskState) -> bool {
        task.list_approvals(self).any(|approval| match &approval.subject {
            ApprovalSubject::Override { patch, includes_rejection: true, .. } => {
                approval.decision == Decision::Approved && Some(patch) == task.get_gated_patch()
            }
            _ => false,
        })
    }

    /// Returns the findings of `result` above low severity that `task` is responsible for, or
    /// `None` if no objection applies to `task`. The list is empty if the verifier objected without
    /// findings.
    fn get_task_findings<'a>(
        &self,
        task: &TaskState,
        result: &'a VerifierResult,
    ) -> Option<Vec<&'a Finding>> {
        if !result.has_objection() {
            return None;
        }
        let candidates = self.list_assignees(result);
        let is_responsible = |path: Option<&str>| {
            find_assignee(&candidates, path)
                .is_some_and(|assignee| assignee.strand.id == task.strand.id)
        };
        let findings = &result.review.findings;
        if findings.is_empty() {
            return is_responsible(None).then(Vec::new);
        }
        let task_findings: Vec<_> = findings
            .iter()
            .filter(|finding| finding.severity > Severity::Low)
            .filter(|finding| is_responsible(finding.path.as_deref()))
            .collect();
        (!task_findings.is_empty()).then_some(task_findings)
    }

    /// Returns the tasks that can be sent the findings of `result`.
    fn list_assignees(&self, result: &VerifierResult) -> Vec<&TaskState> {
        let mut candidates: Vec<_> = self
            .tasks
            .iter()
            .filter(|task| {
                result.find_patch(task).is_some() && task.get_last_build_turn().is_some()
            })
            .filter(|task| task.strand.phase != Phase::Removed)
            .collect();
        let can_fix = |task: &&TaskState| !task.is_optional(self) && !task.is_command();
        if candidates.iter().any(can_fix) {
            candidates.retain(can_fix);
        }
        candidates
    }

    /// Returns the verifier's last result for `task`, unless the task has had a build turn or its
    /// patch has changed since.
    fn find_unaddressed_result(&self, task: &TaskState) -> Option<VerifierResult<'_>> {
        let last_build_id = task.get_last_build_turn()?.id;
        self.find_last_verifier_result(task).filter(|result| {
            result.find_patch(task) == task.get_gated_patch() && last_build_id < result.turn_id
        })
    }

    /// Returns true if the verifier has objected [`MAX_REVIEW_ROUNDS`] times since it last approved.
    fn is_final_round(&self) -> bool {
        let objections =
            self.list_verifier_results().rev().take_while(VerifierResult::has_objection);
        objections.count() >= MAX_REVIEW_ROUNDS as usize
    }

    /// Returns the failure that sends the verifier's `findings` to `task`.
    fn build_assignment(
        &self,
        task: &TaskState,
        findings: &[&Finding],
    ) -> Option<FailureAssignment> {
        let first_issue = match findings.first() {
            Some(finding) => text::truncate_to_line(&finding.issue, 200),
            None => "it gave no reason".to_owned(),
        };
        let summary = format!("is sent back by the verifier: {first_issue}");
        let evidence: Vec<_> = findings.iter().map(|finding| finding.format_with_fix()).collect();
        let cause = FailureKind::PatchRejected {
            patch: task.get_gated_patch()?.clone(),
            is_final_round: self.is_final_round(),
        };
        Some(FailureAssignment {
            assignee: task.strand.id,
            failure: AttemptFailure { cause, summary, evidence: evidence.join("\n") },
        })
    }
}

/// Returns the one of `candidates` that is responsible for a finding on `path`. If no task owns
/// `path`, a task that shares it is preferred.
fn find_assignee<'a>(candidates: &[&'a TaskState], path: Option<&str>) -> Option<&'a TaskState> {
    let mut permitted_tasks = candidates.to_vec();
    permitted_tasks.retain(|task| path.is_some_and(|path| task.may_change(path)));
    let tasks = if permitted_tasks.is_empty() { candidates } else { &permitted_tasks };
    find_responsible_task(tasks, path.into_iter())
}

/// Returns true if an agent wrote the patch that `reviews` describes, and it gets no code review.
fn is_unreviewed(task: &TaskState, reviews: &Reviews) -> bool {
    !task.is_command()
        && !reviews.pending_lenses.contains(&Lens::Code)
        && reviews.results.iter().all(|result| result.lens != Lens::Code)
}
