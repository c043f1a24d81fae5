//! The record of the checks that allowed a strand to land. It is stored as a git note on the landing
//! commit, so it persists after the strand is archived and can be pushed.

use serde::{Deserialize, Serialize};

use crate::model::contract::Contract;
use crate::model::gate::{GateOutcome, GateResult};
use crate::model::integrity::TestSummary;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::session::Usage;
use crate::model::strand::name::{Branch, StrandName};

pub const NOTES_REF: &str = "refs/notes/team";

/// The method that adds a strand's commits to its target's history.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Strategy {
    /// A merge commit.
    #[default]
    Merge,
    /// One new commit.
    Squash,
    /// A replay of each of the strand's commits.
    Rebase,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub strand: StrandName,
    pub target: Branch,
    /// The strand's head commit.
    pub head: Oid,
    /// The target commit that landed the strand.
    pub commit: Oid,
    /// If `commit` was rewritten to combine a run, the commit that added only this strand.
    #[serde(default, rename = "step", skip_serializing_if = "Option::is_none")]
    pub step_commit: Option<Oid>,
    pub strategy: Strategy,
    pub contract: Contract,
    /// The commit that the gates ran on. `None` if the user skipped the gates.
    #[serde(rename = "gated")]
    pub gated_commit: Option<Oid>,
    pub gates: Vec<GateSummary>,
    /// The strand's test results. A `change` in it was approved, unless the strand was shipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestSummary>,
    /// The conflicting lockfiles that their package manager regenerated.
    #[serde(rename = "regenerated")]
    pub regenerated_lockfiles: Vec<RepoPath>,
    /// The conflicting files in which the additions of both sides were kept.
    #[serde(rename = "combined", default, skip_serializing_if = "Vec::is_empty")]
    pub combined_paths: Vec<RepoPath>,
    /// One line for each review result of `head` and for a user override.
    pub reviews: Vec<String>,
    /// The total usage of the strand's turns. `None` if no agent had a turn.
    pub usage: Option<Usage>,
}

/// The content of the git note on a landing commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EvidenceNote {
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The evidence of the other strands that `merge --one-commit` put in the same commit.
    #[serde(default, rename = "with", skip_serializing_if = "Vec::is_empty")]
    pub combined_evidence: Vec<Evidence>,
}

/// A gate result without machine-specific data such as the log path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateSummary {
    pub name: String,
    pub outcome: GateOutcome,
    #[serde(rename = "cached")]
    pub is_cached: bool,
}

impl From<&GateResult> for GateSummary {
    fn from(result: &GateResult) -> Self {
        Self { name: result.name.clone(), outcome: result.outcome, is_cached: result.is_cached }
    }
}

impl Evidence {
    /// Returns the commit whose difference from the previous step is this strand's change.
    pub fn get_step_commit(&self) -> Oid {
        self.step_commit.unwrap_or(self.commit)
    }

    /// Returns a phrase that follows the strand's name: `landed on main as 1a2b3c4`.
    pub fn format_summary(&self) -> String {
        let suffix = if self.gated_commit.is_none() { ", without gates" } else { "" };
        let extension_suffix = self.format_extension_suffix();
        format!(
            "landed on {} as {}{suffix}{extension_suffix}",
            self.target,
            self.commit.to_short_hex()
        )
    }

    /// Returns a clause that lists every file that the builder added to its contract, or `""`.
    pub fn format_extension_suffix(&self) -> String {
        let paths = Vec::from_iter(self.contract.extended.iter().map(RepoPath::to_string));
        if paths.is_empty() {
            return String::new();
        }
        format!(", with {} added to its contract", paths.join(", "))
    }
}
