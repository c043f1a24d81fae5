//! Computes a score from the size, new dependencies, kind of work, security risk, integrations and
//! breaking changes. Risky work gets at least `Tier::RISK_FLOOR`.

use std::collections::BTreeSet;

use super::{Assessment, Tier, is_risky_path, is_user_facing_path, paths};
use crate::model::path::RepoPath;
use crate::text;

/// A change to code in at least this many directories counts as an architecture change.
const MIN_ARCHITECTURE_DIRECTORIES: usize = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum WorkKind {
    #[default]
    Docs,
    Tests,
    Code,
    Architecture,
}

#[derive(Debug, Clone, Default)]
pub struct ScoreFactors {
    pub file_count: usize,
    pub line_count: usize,
    /// Whether the file and line counts are estimates.
    pub is_estimated: bool,
    pub new_dependency_count: usize,
    pub kind: WorkKind,
    pub risk: BTreeSet<String>,
    /// The keyword that indicates an external integration.
    pub integration_keyword: Option<String>,
    /// The keyword that indicates a breaking change.
    pub breaking_keyword: Option<String>,
    pub is_user_facing: bool,
}

impl ScoreFactors {
    /// Returns the factors that can be inferred from `paths` without reading the files.
    pub fn from_paths(paths: &[RepoPath]) -> Self {
        let code_paths = paths.iter().filter(|path| paths::classify_path(path) == WorkKind::Code);
        let directories: BTreeSet<_> = code_paths.map(|path| path.split_file_name().0).collect();
        let kind = match directories.len() {
            MIN_ARCHITECTURE_DIRECTORIES.. => WorkKind::Architecture,
            _ => paths.iter().map(paths::classify_path).max().unwrap_or_default(),
        };
        let risky_paths = paths.iter().filter(|path| is_risky_path(path)).map(RepoPath::to_string);
        let is_user_facing = paths.iter().any(is_user_facing_path);
        Self { kind, risk: risky_paths.collect(), is_user_facing, ..Self::default() }
    }

    /// Returns the factors of `self` and `other` combined.
    pub fn merge(mut self, other: Self) -> Self {
        self.risk.extend(other.risk);
        Self {
            file_count: self.file_count + other.file_count,
            line_count: self.line_count + other.line_count,
            is_estimated: self.is_estimated || other.is_estimated,
            new_dependency_count: self.new_dependency_count.max(other.new_dependency_count),
            kind: self.kind.max(other.kind),
            risk: self.risk,
            integration_keyword: self.integration_keyword.or(other.integration_keyword),
            breaking_keyword: self.breaking_keyword.or(other.breaking_keyword),
            is_user_facing: self.is_user_facing || other.is_user_facing,
        }
    }

    /// Returns the points and the reason for each factor.
    fn compute_points(&self) -> Vec<(u8, String)> {
        let count_thresholds = |value: usize, thresholds: &[usize]| {
            thresholds.iter().map(|&threshold| u8::from(value >= threshold)).sum()
        };
        let prefix = if self.is_estimated { "about " } else { "" };
        let mut points = vec![
            (
                count_thresholds(self.file_count, &[2, 4, 7]),
                format!("{prefix}{}", text::format_count(self.file_count, "file")),
            ),
            (
                count_thresholds(self.line_count, &[50, 150, 300]),
                format!("{prefix}{}", text::format_count(self.line_count, "line")),
            ),
            (self.kind as u8, format!("a change to {}", self.kind)),
        ];
        match self.new_dependency_count {
            0 => {}
            1 => points.push((1, "a new dependency".into())),
            count => points.push((2, format!("{count} new dependencies"))),
        }
        if !self.risk.is_empty() {
            points.push((1, format!("security: {}", text::format_list(&self.risk))));
        }
        if let Some(keyword) = &self.integration_keyword {
            points.push((1, format!("an outside integration: {keyword}")));
        }
        if let Some(keyword) = &self.breaking_keyword {
            points.push((1, format!("a breaking change: {keyword}")));
        }
        points
    }

    pub fn into_assessment(self) -> Assessment {
        let points = self.compute_points();
        let score = points.iter().map(|(points, _)| points).sum();
        let mut reasons: Vec<_> =
            points.iter().map(|(points, reason)| format!("+{points} {reason}")).collect();
        let mut tier = Tier::from_score(score);
        if !self.risk.is_empty() && tier < Tier::RISK_FLOOR {
            reasons.push(format!("the risk floor raises {tier} to {}", Tier::RISK_FLOOR));
            tier = Tier::RISK_FLOOR;
        }
        let risk = self.risk.into_iter().collect();
        Assessment {
            score,
            tier,
            reasons,
            risk,
            is_user_facing: self.is_user_facing,
            ..Assessment::default()
        }
    }
}
