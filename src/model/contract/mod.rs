//! Contracts: the paths that a strand may change, and its completion criteria.

pub mod manifest;
pub mod pattern;
pub mod protection;
pub mod rules;
pub mod scripts;
pub mod standing;
pub mod stub;
pub mod symlinks;
pub mod violation;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::pattern::Pattern;
use self::protection::ApprovedFile;
use super::path::RepoPath;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Contract {
    /// The paths that the strand owns. Without it the contract is open: anything that is neither
    /// protected nor owned by another live strand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<Pattern>>,
    /// The paths that the strand may change but does not own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<Pattern>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbid: Vec<Pattern>,
    /// The protected paths that the strand may change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grant: Vec<Pattern>,
    /// The paths in which the strand may delete or skip tests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_remove_tests: Vec<Pattern>,
    /// The paths in which the strand may change what existing tests expect, without a question.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_change_tests: Vec<Pattern>,
    /// Fingerprints of credentials that may be committed, such as a test's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waive_secrets: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_files: Option<usize>,
    /// The maximum number of added plus deleted lines, excluding lockfiles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lines: Option<usize>,
    /// The ids of the requirements that the work meets, in a run with a specification.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<String>,
    /// Files for the agent to read first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interfaces: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub do_not: Vec<String>,
    /// The command of an additional gate for this strand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_when: Option<String>,
    /// The protected files that the user approved with the first gates of a new project.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub approved: Vec<ApprovedFile>,
    /// The unowned files outside `allow` that the builder needed. Each is an exact path, which
    /// overrides neither a protection nor another strand's claim.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub extended: Vec<RepoPath>,
}

impl Contract {
    /// Returns true if the contract overrides a protection, which requires the user's approval.
    pub fn overrides_protection(&self) -> bool {
        !(self.grant.is_empty()
            && self.approved.is_empty()
            && self.may_remove_tests.is_empty()
            && self.may_change_tests.is_empty()
            && self.waive_secrets.is_empty())
    }

    /// Returns the contract without the keys that override a protection or run a command.
    pub fn without_privileges(self) -> Self {
        Self {
            grant: Vec::new(),
            may_remove_tests: Vec::new(),
            may_change_tests: Vec::new(),
            waive_secrets: Vec::new(),
            done_when: None,
            approved: Vec::new(),
            ..self
        }
    }

    /// Returns true if `other` differs only in its path lists, size limits and `done_when`, which
    /// code checks and no reviewer judges.
    pub fn has_same_instructions(&self, other: &Self) -> bool {
        let strip_scope = |contract: &Self| Self {
            allow: None,
            shared: Vec::new(),
            forbid: Vec::new(),
            extended: Vec::new(),
            max_files: None,
            max_lines: None,
            done_when: None,
            ..contract.clone()
        };
        strip_scope(self) == strip_scope(other)
    }

    /// Returns the paths in which test changes are approved in advance.
    pub fn list_changeable_test_paths(&self) -> Vec<Pattern> {
        [&self.may_change_tests[..], &self.may_remove_tests].concat()
    }

    /// Returns the first `forbid` pattern that matches `path`.
    pub fn find_forbid_pattern(&self, path: &RepoPath) -> Option<&Pattern> {
        self.forbid.iter().find(|pattern| pattern.matches_anywhere(path))
    }

    /// Returns a path that both contracts own. A contract does not own the paths that it forbids,
    /// and an open contract owns nothing.
    pub fn find_overlap(&self, other: &Self) -> Option<RepoPath> {
        let left_patterns = self.allow.as_ref()?;
        let right_patterns = other.allow.as_ref()?;
        let forbidden_patterns: Vec<_> = self.forbid.iter().chain(&other.forbid).collect();
        left_patterns.iter().find_map(|left| {
            right_patterns
                .iter()
                .find_map(|right| left.find_overlap_excluding(right, &forbidden_patterns))
        })
    }
}
