//! Scores work by size and risk, to select a tier: small changes use few agents, and risky changes
//! are reviewed.
//!
//! Goals, tasks, plans and diffs use the same scale. The first three are estimated. A diff is
//! measured, and its tier cannot be overridden.

mod estimate;
mod paths;
mod risk;
mod score;
mod tier;

use serde::{Deserialize, Serialize};

pub use self::estimate::has_incidental_documentation;
pub use self::paths::{is_documentation, is_test, is_user_facing_path};
pub use self::risk::is_risky_path;
use self::score::ScoreFactors;
pub use self::tier::{Tier, TierOverride, strip_override};
use super::plan::{Plan, Task};
use crate::model::change::DiffStat;
use crate::model::path::RepoPath;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GoalKind {
    #[default]
    #[serde(rename = "bounded")]
    Regular,
    /// A persistent, flaky, critical or large bug, which the council diagnoses.
    #[serde(rename = "bug")]
    HardBug,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assessment {
    /// The total points, from 0 to 14.
    pub score: u8,
    pub tier: Tier,
    pub reasons: Vec<String>,
    /// The keywords or paths that require the strong model and a security review.
    pub risk: Vec<String>,
    #[serde(rename = "shape")]
    pub goal_kind: GoalKind,
    /// Whether to suggest a more specific goal. Always false if `risk` is not empty.
    #[serde(rename = "vague")]
    pub is_vague: bool,
    #[serde(rename = "user_facing")]
    pub is_user_facing: bool,
}

impl Assessment {
    /// Applies the user's `tier_override`. A tier below `Tier::RISK_FLOOR` also clears `risk` and
    /// resets `goal_kind`, which disables the council.
    pub fn with_override(mut self, tier_override: Option<TierOverride>) -> Self {
        let Some(tier_override) = tier_override else { return self };
        let tier = match tier_override {
            TierOverride::Tier(tier) => tier,
            TierOverride::Full => Tier::T3,
        };
        self.reasons.push(format!("you chose {tier}, in place of {}", self.tier));
        if tier < Tier::RISK_FLOOR {
            self.risk = Vec::new();
            self.goal_kind = GoalKind::Regular;
        }
        Self { tier, ..self }
    }
}

/// Assesses `goal`. `mentioned_paths` lists the files that it refers to, by path or by symbol.
pub fn assess_goal_text(goal: &str, mentioned_paths: &[RepoPath]) -> Assessment {
    let assessment = estimate::estimate_goal(goal, mentioned_paths).into_assessment();
    let is_vague =
        assessment.risk.is_empty() && mentioned_paths.is_empty() && estimate::is_vague(goal);
    Assessment {
        goal_kind: estimate::classify_goal(goal, assessment.score),
        is_vague,
        ..assessment
    }
}

pub fn assess_task(task: &Task) -> Assessment {
    estimate::estimate_task(task).into_assessment()
}

pub fn assess_plan(plan: &Plan) -> Assessment {
    plan.tasks
        .iter()
        .map(estimate::estimate_task)
        .fold(ScoreFactors::default(), ScoreFactors::merge)
        .into_assessment()
}

/// Assesses a diff. `paths` includes both the source and the destination of each rename.
pub fn assess_diff(paths: &[RepoPath], size: DiffStat, new_dependency_count: usize) -> Assessment {
    let factors = ScoreFactors {
        file_count: size.files,
        line_count: size.added + size.deleted,
        new_dependency_count,
        ..ScoreFactors::from_paths(paths)
    };
    factors.into_assessment()
}
