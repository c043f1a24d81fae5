//! Computes the reviews that a strand requires, and its review status from the recorded turns.
//!
//! An approval applies to one change under the same instructions. An objection persists when the
//! patch changes: the lens that objected must review the new patch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::oid::Oid;
use crate::model::run::approval::{Approval, ApprovalSubject, Decision};
use crate::model::run::config::{OptionalStage, RunConfig};
use crate::model::run::role_query::RoleQuery;
use crate::model::run::triage::{Assessment, Tier};
use crate::model::run::turn::{FailureKind, Turn, TurnId, TurnOutcome, TurnPurpose};
use crate::model::session::answer::{Finding, Review, ReviewVerdict, Severity};
use crate::text;
use crate::text::digest::Digest;

/// The maximum number of reviews of a strand, a plan or a run's result before the user must decide.
pub const MAX_REVIEW_ROUNDS: u32 = 3;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Lens {
    Security,
    Code,
    Design,
    Adversarial,
}

impl Lens {
    pub fn get_role(self) -> &'static str {
        match self {
            Self::Security => "security-reviewer",
            Self::Code => "code-reviewer",
            Self::Design => "design-reviewer",
            Self::Adversarial => "refuter",
        }
    }

    fn get_reviewer_count(self) -> usize {
        if self == Self::Adversarial { 3 } else { 1 }
    }

    pub fn create_queries(self, patch: &Patch) -> impl Iterator<Item = RoleQuery> {
        (0..self.get_reviewer_count()).map(move |reviewer_index| RoleQuery::Review {
            lens: self,
            reviewer_index,
            patch: patch.clone(),
        })
    }

    fn get_severity_threshold(self) -> Severity {
        if self == Self::Security { Severity::Medium } else { Severity::High }
    }

    /// Combines the `reviews` of this lens's reviewers by majority vote.
    pub fn aggregate_reviews(self, reviews: Vec<Review>) -> ReviewResult {
        let objection_count = reviews
            .iter()
            .filter(|review| review.has_objection(self.get_severity_threshold()))
            .count();
        let findings = reviews.into_iter().flat_map(|review| review.findings).collect();
        ReviewResult {
            lens: self,
            has_objection: objection_count * 2 > self.get_reviewer_count(),
            findings,
        }
    }

    /// Returns the lenses required for an agent's work, given the assessments of its task and of its
    /// diff. No user or policy setting can lower the tier or the risk that the diff implies.
    pub fn list_required_lenses(
        config: &RunConfig,
        task_assessment: &Assessment,
        diff_assessment: &Assessment,
    ) -> Vec<Self> {
        let tier = task_assessment.tier.max(diff_assessment.tier);
        let conditions = [
            (Self::Security, !task_assessment.risk.is_empty() || !diff_assessment.risk.is_empty()),
            (Self::Code, tier >= Tier::T1),
            (
                Self::Design,
                diff_assessment.is_user_facing
                    && tier >= Tier::T1
                    && config.is_stage_enabled(OptionalStage::DesignReview),
            ),
            (
                Self::Adversarial,
                tier == Tier::T3 && config.is_stage_enabled(OptionalStage::AdversarialReview),
            ),
        ];
        conditions
            .into_iter()
            .filter_map(|(lens, is_required)| is_required.then_some(lens))
            .collect()
    }
}

impl Review {
    /// Returns true if a finding has severity `threshold` or higher, regardless of the verdict, or if
    /// the review requests changes and its highest severity is not `Low`.
    pub fn has_objection(&self, threshold: Severity) -> bool {
        let max_severity = self.findings.iter().map(|finding| finding.severity).max();
        max_severity >= Some(threshold)
            || (self.verdict == ReviewVerdict::Changes && max_severity != Some(Severity::Low))
    }
}

/// The change that was submitted for review. A conflict-free `sync` does not change these commits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub base: Oid,
    pub head: Oid,
    #[serde(rename = "contract")]
    pub contract_digest: Digest,
}

/// The reviews that one commit of a strand requires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequiredReviews {
    pub patch: Patch,
    pub lenses: Vec<Lens>,
    /// The head of a previously returned patch that has the same changes, under any contract.
    #[serde(rename = "repeats")]
    pub duplicate_head: Option<Oid>,
    /// The reviewed patches that have the same changes and instructions as `patch`, latest first.
    /// Their approvals apply to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub equivalent_patches: Vec<Patch>,
}

/// The result of reviewing a patch with one lens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewResult {
    pub lens: Lens,
    #[serde(rename = "objects")]
    pub has_objection: bool,
    pub findings: Vec<Finding>,
}

/// The review status of a strand's commit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reviews {
    #[serde(rename = "opinions")]
    pub results: Vec<ReviewResult>,
    /// The lenses that have not reviewed the commit yet.
    #[serde(rename = "wanted")]
    pub pending_lenses: Vec<Lens>,
    /// The reason that the verifier or a tester returned this same change.
    #[serde(rename = "returned")]
    pub return_reason: Option<String>,
    /// True if the run's verifier has not checked the commit yet.
    pub awaits_verifier: bool,
    /// The reason that the user gave for overriding the objections.
    #[serde(rename = "overridden")]
    pub override_reason: Option<String>,
}

/// The reason that reviews block a commit from landing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ReviewBlocker {
    /// `finding` is the most severe one that the reviewer reported.
    Objection {
        lens: Lens,
        finding: Option<Finding>,
    },
    /// The verifier or a tester returned this change. `summary` comes from the failed turn.
    Returned {
        summary: String,
    },
    Pending {
        lenses: Vec<Lens>,
    },
    AwaitsVerifier,
}

impl Reviews {
    /// Computes the status of `requirements` from the strand's `turns` and `approvals`.
    pub fn from_history(
        requirements: &RequiredReviews,
        turns: &[Turn],
        approvals: &[Approval],
    ) -> Self {
        let last_build_id = turns.iter().rfind(|turn| turn.is_build()).map(|turn| turn.id);
        let return_reason = iter_returned_patches(turns)
            .find(|(patch, _)| {
                *patch == &requirements.patch || Some(patch.head) == requirements.duplicate_head
            })
            .map(|(_, summary)| summary.to_owned());
        let mut reviews = Self { return_reason, ..Self::default() };
        let override_approval = approvals.iter().rfind(|approval| {
approval.decision == Decision::Approved
&& matches!(&approval.subject, ApprovalSubject::Override { patch, .. } if *patch == requirements.patch)
});
        let mut overridden_lenses: &[Lens] = &[];
        if let Some(approval) = override_approval
            && let ApprovalSubject::Override { lenses, includes_rejection: covers_return, .. } =
                &approval.subject
            && (*covers_return || reviews.return_reason.is_none())
        {
            overridden_lenses = lenses;
            reviews.override_reason = Some(approval.reason.clone().unwrap_or_default());
        }
        for &lens in <Lens as strum::VariantArray>::VARIANTS {
            let find_equivalent_approval = || {
                let mut patches = requirements.equivalent_patches.iter();
                let latest_result =
                    patches.find_map(|patch| find_review_result(lens, patch, turns));
                latest_result.filter(|(result, _)| !result.has_objection)
            };
            let Some((result, turn_id)) = find_review_result(lens, &requirements.patch, turns)
                .or_else(find_equivalent_approval)
            else {
                if requirements.lenses.contains(&lens) || has_latest_objection(lens, turns) {
                    reviews.pending_lenses.push(lens);
                }
                continue;
            };
            let has_open_objection = result.has_objection && !overridden_lenses.contains(&lens);
            if has_open_objection && Some(turn_id) < last_build_id {
                // A later build turn responded to the objection, even if it changed no code.
                reviews.pending_lenses.push(lens);
                continue;
            }
            if has_open_objection {
                // An override covers only the objections that existed when it was approved.
                reviews.override_reason = None;
            }
            reviews.results.push(result);
        }
        reviews
    }

    pub fn iter_objections(&self) -> impl Iterator<Item = &ReviewResult> {
        self.results.iter().filter(|result| result.has_objection && self.override_reason.is_none())
    }

    /// Returns the first objection that has not been overridden.
    pub fn find_objection(&self) -> Option<ReviewBlocker> {
        let Some(ReviewResult { lens, findings, .. }) = self.iter_objections().next() else {
            let summary = self.return_reason.clone().filter(|_| self.override_reason.is_none())?;
            return Some(ReviewBlocker::Returned { summary });
        };
        let finding = findings.iter().rev().max_by_key(|finding| finding.severity).cloned();
        Some(ReviewBlocker::Objection { lens: *lens, finding })
    }

    /// Returns the first objection, or else the pending reviews.
    pub fn find_blocker(&self) -> Option<ReviewBlocker> {
        if let Some(objection) = self.find_objection() {
            return Some(objection);
        }
        if !self.pending_lenses.is_empty() {
            return Some(ReviewBlocker::Pending { lenses: self.pending_lenses.clone() });
        }
        self.awaits_verifier.then_some(ReviewBlocker::AwaitsVerifier)
    }

    /// Returns one line for each review result, return reason and override, for the evidence note.
    pub fn format_evidence_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for result in &self.results {
            let verb = if result.has_objection { "objected" } else { "approved" };
            let mut line = format!("{} {verb}", result.lens);
            for finding in &result.findings {
                line += &format!("; {}", text::truncate_to_line(&finding.to_string(), 200));
            }
            lines.push(line);
        }
        lines.extend(self.return_reason.clone());
        if let Some(reason) = &self.override_reason {
            lines.push(format!("overridden by the user: {reason}"));
        }
        lines
    }

    pub fn has_passed(&self) -> bool {
        self.find_blocker().is_none()
    }
}

/// Returns the latest result of `lens` for `patch`, and the id of the earliest turn that contributed
/// to it. Returns `None` unless every reviewer of the lens has answered.
fn find_review_result(lens: Lens, patch: &Patch, turns: &[Turn]) -> Option<(ReviewResult, TurnId)> {
    let find_answer = |query: RoleQuery| {
        let turn = query
            .filter_turns(turns)
            .into_iter()
            .rfind(|turn| turn.outcome == Some(TurnOutcome::Passed))?;
        Some((Review::parse(turn.answer.as_ref()?).ok()?, turn.id))
    };
    let (reviews, turn_ids): (Vec<_>, Vec<_>) =
        lens.create_queries(patch).map(find_answer).collect::<Option<_>>()?;
    Some((lens.aggregate_reviews(reviews), turn_ids.into_iter().min()?))
}

/// Returns the most recent patch that `lens` reviewed, its result, and the id of its earliest turn.
pub fn find_latest_result(lens: Lens, turns: &[Turn]) -> Option<(&Patch, ReviewResult, TurnId)> {
    iter_reviewed_patches(turns).find_map(|patch| {
        let (result, turn_id) = find_review_result(lens, patch, turns)?;
        Some((patch, result, turn_id))
    })
}

/// Returns true if `lens` objected to the most recent patch that it reviewed.
fn has_latest_objection(lens: Lens, turns: &[Turn]) -> bool {
    find_latest_review(lens, turns).is_some_and(|(_, result)| result.has_objection)
}

/// Returns the most recent patch that `lens` reviewed in `turns`, with the result.
pub fn find_latest_review(lens: Lens, turns: &[Turn]) -> Option<(&Patch, ReviewResult)> {
    find_latest_result(lens, turns).map(|(patch, result, _)| (patch, result))
}

/// Returns the patches that were submitted for review in `turns`, latest first.
pub fn iter_reviewed_patches(turns: &[Turn]) -> impl Iterator<Item = &Patch> {
    turns.iter().rev().filter_map(|turn| match &turn.purpose {
        TurnPurpose::Query { query: RoleQuery::Review { patch, .. } } => Some(patch),
        _ => None,
    })
}

/// Returns each patch that was returned since the last passing build, with the reason, latest first.
pub fn iter_returned_patches(turns: &[Turn]) -> impl Iterator<Item = (&Patch, &str)> {
    let builds = turns.iter().rev().filter(|turn| turn.is_build());
    let recent_builds = builds.take_while(|turn| turn.outcome != Some(TurnOutcome::Passed));
    recent_builds.filter_map(Turn::get_failure).filter_map(|failure| match &failure.cause {
        FailureKind::PatchRejected { patch, .. } => Some((patch, failure.summary.as_str())),
        _ => None,
    })
}
