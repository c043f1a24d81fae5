//! The council: five roles diagnose a bug. Unless a majority names the same location, they rank the
//! diagnoses, and instant-runoff voting selects one.

use std::cmp::Reverse;

use crate::model::run::role_query::{self, COUNCIL_ROLES, RoleQuery};
use crate::model::run::turn::Turn;
use crate::model::session::answer::{BuilderReport, BuilderStatus};

#[derive(Debug, Clone, PartialEq)]
pub enum CouncilStatus {
    /// The queries that are still pending.
    Pending(Vec<RoleQuery>),
    /// The selected diagnosis, or `None` if no member identified a cause.
    Decided(Option<Box<BuilderReport>>),
}

/// Returns the diagnoses in `turns` that identify a cause, each with its council member's index.
pub fn list_diagnoses(turns: &[Turn]) -> Vec<(usize, BuilderReport)> {
    (0..COUNCIL_ROLES.len())
        .filter_map(|member_index| {
            let query = RoleQuery::Diagnose { member_index };
            Some((member_index, query.parse_answer(turns, BuilderReport::parse)?))
        })
        .filter(|(_, report)| report.status == BuilderStatus::Done && report.cause.is_some())
        .collect()
}

impl CouncilStatus {
    pub fn from_turns(turns: &[Turn]) -> Self {
        let diagnosis_queries =
            (0..COUNCIL_ROLES.len()).map(|member_index| RoleQuery::Diagnose { member_index });
        if let Some(pending_queries) = role_query::filter_pending(diagnosis_queries, turns) {
            return Self::Pending(pending_queries);
        }
        let mut diagnoses = list_diagnoses(turns);
        if diagnoses.len() < 2 {
            return Self::Decided(diagnoses.pop().map(|(_, report)| report.into()));
        }
        let ranking_queries: Vec<_> =
            diagnoses.iter().map(|&(member_index, _)| RoleQuery::Rank { member_index }).collect();
        let has_voted = ranking_queries.iter().any(|query| !query.filter_turns(turns).is_empty());
        if !has_voted && let Some(index) = find_majority_diagnosis(&diagnoses) {
            return Self::Decided(Some(diagnoses.swap_remove(index).1.into()));
        }
        if let Some(pending_queries) = role_query::filter_pending(ranking_queries.clone(), turns) {
            return Self::Pending(pending_queries);
        }
        let ballots: Vec<_> = ranking_queries
            .iter()
            .filter_map(|query| query.parse_answer(turns, BuilderReport::parse))
            .map(|report| report.ranking)
            .collect();
        let winner = select_runoff_winner(diagnoses.len(), &ballots);
        let (_, report) = diagnoses.swap_remove(winner - 1);
        Self::Decided(Some(report.into()))
    }
}

/// Returns the index of the first of `diagnoses` whose location more than half of them name.
fn find_majority_diagnosis(diagnoses: &[(usize, BuilderReport)]) -> Option<usize> {
    const MAX_LINE_DISTANCE: u32 = 3;
    let locations: Vec<_> =
        diagnoses.iter().map(|(_, report)| parse_location(report.cause.as_deref()?)).collect();
    locations.iter().position(|location| {
        let Some((path, line)) = location else { return false };
        let matching_locations = locations.iter().flatten().filter(|(other_path, other_line)| {
            other_path == path && other_line.abs_diff(*line) <= MAX_LINE_DISTANCE
        });
        matching_locations.count() * 2 > locations.len()
    })
}

/// Returns the path and the line number of the first `PATH:LINE` in `cause`.
fn parse_location(cause: &str) -> Option<(&str, u32)> {
    let is_separator = |character: char| character.is_whitespace() || "`'\"(),".contains(character);
    cause.split(is_separator).find_map(|word| {
        let (path, suffix) = word.split_once(':')?;
        let digits = suffix.split(|character: char| !character.is_ascii_digit()).next()?;
        Some((path.trim_start_matches("./"), digits.parse().ok()?))
    })
}

/// Returns the winner of an instant-runoff vote. Candidates are numbered from 1.
///
/// Each round eliminates the candidate with the fewest first preferences. A tie eliminates the one
/// with the largest sum of ranks, and then the one with the highest number.
fn select_runoff_winner(candidate_count: usize, ballots: &[Vec<usize>]) -> usize {
    let mut candidates: Vec<_> = (1..=candidate_count).collect();
    while candidates.len() > 1 {
        let compute_score = |candidate: usize| {
            let first_preference_count = ballots
                .iter()
                .filter_map(|ballot| ballot.iter().find(|choice| candidates.contains(choice)))
                .filter(|choice| **choice == candidate)
                .count();
            let get_rank = |ballot: &Vec<usize>| {
                ballot.iter().position(|choice| *choice == candidate).unwrap_or(candidate_count)
            };
            let rank_sum: usize = ballots.iter().map(get_rank).sum();
            (first_preference_count, Reverse((rank_sum, candidate)))
        };
        let loser = candidates.iter().copied().min_by_key(|candidate| compute_score(*candidate));
        candidates.retain(|candidate| Some(*candidate) != loser);
    }
    candidates[0]
}

#[cfg(test)]
mod tests {
    use super::select_runoff_winner;

    #[test]
    fn runoff_uses_second_preferences_without_a_majority() {
        let cases: [(&[&[usize]], usize); 5] = [
            (&[&[2, 1, 3], &[2, 3, 1], &[1, 2, 3]], 2),
            (&[&[1, 3, 2], &[1, 3, 2], &[2, 3, 1], &[2, 3, 1], &[3, 2, 1]], 2),
            (&[&[1, 3, 2], &[2, 3, 1], &[3, 1, 2]], 3),
            (&[&[9, 0, 3, 3], &[]], 3),
            (&[], 1),
        ];
        for (ballots, expected_winner) in cases {
            let ballots: Vec<_> = ballots.iter().map(|ballot| ballot.to_vec()).collect();
            assert_eq!(select_runoff_winner(3, &ballots), expected_winner, "{ballots:?}");
        }
    }
}
