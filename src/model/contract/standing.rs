//! Standing contracts, which policy applies to branches by name, and the CI enforcement settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Contract;
use super::pattern::Pattern;
use crate::model::path::RepoPath;
use crate::model::strand::name::Branch;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandingContract {
    /// The path of the contract file in the target's commit.
    pub file: String,
    pub branches: Vec<Pattern>,
    pub contract: Contract,
}

impl StandingContract {
    pub fn applies_to(&self, branch: &Branch) -> bool {
        let name = RepoPath::from(branch.as_str());
        self.branches.iter().any(|pattern| pattern.matches(&name))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CiPolicy {
    pub enforce: Enforce,
    /// A pull request that no contract covers fails.
    pub require_contract: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Enforce {
    #[default]
    Fail,
    /// Violations are shown, and the job passes.
    Warn,
}
