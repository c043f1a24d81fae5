//! The requirements of a specification, and whether a plan covers them.
//!
//! A requirement's text is always an excerpt of the document. Only its id, kind and priority are
//! inferred.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::plan::{Plan, Task};
use super::triage::{self, Assessment, Tier};
use crate::model::error::{CommandError, ErrorCode};
use crate::text;

/// The size limit of the listing, which ensures that a prompt can include every requirement.
const MAX_LISTING_BYTES: usize = 100 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The document's path as the user gave it.
    pub source: String,
    pub requirements: Vec<Requirement>,
    pub questions: Vec<OpenQuestion>,
    /// The numbers of the PDF pages that have an image and no text.
    #[serde(rename = "unread_pages")]
    pub scanned_pages: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    pub id: String,
    pub kind: RequirementKind,
    pub priority: Priority,
    pub text: String,
    pub citation: Citation,
    /// The document's own identifier for the requirement, such as `FR-3`.
    pub label: Option<String>,
    /// The sentence that introduces the requirement's list, such as `The server must:`.
    #[serde(rename = "lead")]
    pub lead_in: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenQuestion {
    pub text: String,
    pub citation: Citation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RequirementKind {
    Functional,
    Security,
    Performance,
    Reliability,
    Usability,
    Constraint,
}

/// A requirement's priority. The highest priority sorts first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Priority {
    Must,
    Should,
    May,
    Unstated,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Citation {
    /// The location at which the text starts.
    #[serde(flatten)]
    pub location: SourceLocation,
    /// The nearest preceding heading.
    pub section: Option<String>,
}

/// A 1-based position in a document. DOCX uses paragraphs, because the file has no fixed pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceLocation {
    Line(u32),
    Page(u32),
    Paragraph(u32),
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Page(number) => write!(f, "page {number}"),
            Self::Paragraph(number) => write!(f, "paragraph {number}"),
        }
    }
}

impl Requirement {
    /// Returns the text, preceded by the lead-in if there is one.
    pub fn format_full_text(&self) -> String {
        self.lead_in
            .as_ref()
            .map_or_else(|| self.text.clone(), |lead| format!("{lead} {}", self.text))
    }

    pub fn is_covered_by(&self, task: &Task) -> bool {
        task.contract.covers.contains(&self.id)
    }
}

/// `REQ-001 (must, line 4): The server must ...`
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}, {}): {}",
            self.id,
            self.priority,
            self.citation.location,
            self.format_full_text()
        )
    }
}

impl Spec {
    /// Formats the requirements and open questions for a prompt, one per line.
    pub fn format_listing(&self) -> String {
        let requirements = self.requirements.iter().map(Requirement::to_string);
        let questions = self.questions.iter().map(|question| {
            format!("Open question ({}): {}", question.citation.location, question.text)
        });
        requirements.chain(questions).collect::<Vec<_>>().join("\n")
    }

    /// Returns `self`, or a usage error if its listing exceeds `MAX_LISTING_BYTES`.
    pub fn require_size_limit(self) -> Result<Self, CommandError> {
        if self.format_listing().len() <= MAX_LISTING_BYTES {
            return Ok(self);
        }
        let requirement_count = self.requirements.len();
        let limit_kib = MAX_LISTING_BYTES >> 10;
        let message = format!(
            "the {requirement_count} requirements of {} are over the limit of {limit_kib} KiB for one run",
            self.source
        );
        Err(CommandError::usage(ErrorCode::LargeSpec, message)
            .with_hint("save one section as a separate file, and start with that"))
    }

    /// Adjusts the `assessment` of a goal that refers to this specification: adds the risks in the
    /// requirements, raises the tier to at least T2 and clears `vague`.
    pub fn adjust_assessment(&self, mut assessment: Assessment) -> Assessment {
        let requirement_texts: Vec<_> =
            self.requirements.iter().map(Requirement::format_full_text).collect();
        assessment.risk.extend(triage::assess_goal_text(&requirement_texts.join("\n"), &[]).risk);
        assessment.risk.sort();
        assessment.risk.dedup();
        assessment.reasons.push(format!(
            "{} has {}",
            self.source,
            text::format_count(requirement_texts.len(), "requirement")
        ));
        Assessment { tier: assessment.tier.max(Tier::T2), is_vague: false, ..assessment }
    }

    /// Returns a usage error if `plan`, which the user wrote, has coverage errors.
    pub fn require_coverage(&self, plan: &Plan) -> Result<(), CommandError> {
        let errors = self.find_coverage_errors(plan);
        if errors.is_empty() {
            return Ok(());
        }
        let hint = format!(
            "list each id in some task's `covers`; see them with: git team spec {}",
            text::quote_argument(&self.source)
        );
        Err(CommandError::usage(ErrorCode::BadPlan, text::format_list(errors)).with_hint(hint))
    }

    /// Returns a message for each unknown id in a task's `covers`, then for each uncovered
    /// requirement.
    pub fn find_coverage_errors(&self, plan: &Plan) -> Vec<String> {
        let requirement_ids: HashSet<_> =
            self.requirements.iter().map(|requirement| &requirement.id).collect();
        let mut errors = Vec::new();
        let mut covered_ids = HashSet::new();
        for task in &plan.tasks {
            for id in &task.contract.covers {
                covered_ids.insert(id);
                if !requirement_ids.contains(id) {
                    errors.push(format!(
                        "task {} covers {id}, which is not a requirement of {}",
                        task.name, self.source
                    ));
                }
            }
        }
        for requirement in &self.requirements {
            if !covered_ids.contains(&requirement.id) {
                errors.push(format!("no task has {} in its `covers`", requirement.id));
            }
        }
        errors
    }
}
