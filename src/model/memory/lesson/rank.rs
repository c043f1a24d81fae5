//! Ranks lessons by relevance, recency, path overlap and `pain`, and filters out unrelated ones.

use std::collections::HashSet;

use super::{Lesson, LessonKind, MAX_PAIN, extract_path_prefixes, extract_terms};

const HALF_LIFE_SECONDS: f64 = 180.0 * 86_400.0;
/// The number of distinct terms that a query keeps, from the start of its text.
const MAX_QUERY_TERMS: usize = 100;
/// Directories that contain most of a project, so a match on one is weak evidence.
const BROAD_DIRECTORIES: &[&str] = &[
    "app", "apps", "crates", "internal", "lib", "packages", "pkg", "source", "src", "test", "tests",
];

#[derive(Debug, Clone, Default)]
pub struct LessonQuery {
    /// The earliest lesson date to include, in Unix seconds.
    pub since: Option<i64>,
    pub terms: Vec<String>,
    /// The files and directories that the work affects.
    pub path_prefixes: Vec<String>,
    pub kind: Option<LessonKind>,
    /// Whether to exclude lessons that fail `is_related`. A weak match is harmless in search
    /// results, but misleads an agent in a prompt.
    pub related_only: bool,
}

/// The attributes of a lesson that determine its score.
#[derive(Debug, Clone, Copy)]
pub struct RankingInput<'a> {
    /// The text relevance from 0 to 1, where the query's best match is 1.
    pub relevance: f64,
    pub date: Option<i64>,
    pub pain: u32,
    /// The lesson's path prefixes, one per line.
    pub path_prefixes: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PathOverlap {
    None,
    Broad,
    Specific,
}

fn compare_paths(left: &str, right: &str) -> PathOverlap {
    let (shorter_path, longer_path) =
        if left.len() <= right.len() { (left, right) } else { (right, left) };
    match longer_path
        .strip_prefix(shorter_path)
        .map(|suffix| suffix.is_empty() || suffix.starts_with('/'))
    {
        Some(true) if BROAD_DIRECTORIES.contains(&shorter_path) => PathOverlap::Broad,
        Some(true) => PathOverlap::Specific,
        _ => PathOverlap::None,
    }
}

impl LessonQuery {
    pub fn new(text: &str, path_prefixes: Vec<String>) -> Self {
        let mut unique_terms = HashSet::new();
        let distinct_terms =
            extract_terms(text).into_iter().filter(|term| unique_terms.insert(term.clone()));
        Self {
            terms: distinct_terms.take(MAX_QUERY_TERMS).collect(),
            path_prefixes,
            ..Self::default()
        }
    }

    fn compute_overlap<'a>(&self, lesson_paths: impl Iterator<Item = &'a str>) -> PathOverlap {
        let overlaps = lesson_paths.flat_map(|lesson_path| {
            self.path_prefixes.iter().map(move |query_path| compare_paths(lesson_path, query_path))
        });
        overlaps.max().unwrap_or(PathOverlap::None)
    }

    /// Returns the score of `input` at `now`, or `None` if nothing matches. An empty query matches
    /// all.
    pub fn compute_score(&self, input: &RankingInput, now: i64) -> Option<f64> {
        let path_score = match self.compute_overlap(input.path_prefixes.lines()) {
            PathOverlap::None => 0.0,
            PathOverlap::Broad => 0.1,
            PathOverlap::Specific => 0.5,
        };
        let is_empty = self.terms.is_empty() && self.path_prefixes.is_empty() && !self.related_only;
        let match_score = if is_empty { 1.0 } else { input.relevance + path_score };
        let age =
            input.date.map_or(HALF_LIFE_SECONDS, |date| now.saturating_sub(date).max(0) as f64);
        // Age at most halves the score, so an old relevant lesson outranks a new irrelevant one.
        let recency_factor = 0.5 + 0.5 * (-age / HALF_LIFE_SECONDS).exp2();
        let pain_factor = 1.0 + 0.5 * f64::from(input.pain.min(MAX_PAIN)) / f64::from(MAX_PAIN);
        (match_score > 0.0).then_some(match_score * recency_factor * pain_factor)
    }

    /// Returns the Jaccard similarity of the terms of the query and `text`, if it is at least 0.25.
    pub fn compute_similarity(&self, text: &str) -> Option<f64> {
        let text_terms = Self::new(text, Vec::new()).terms;
        let common_count = text_terms.iter().filter(|term| self.terms.contains(term)).count();
        let similarity =
            common_count as f64 / (text_terms.len() + self.terms.len() - common_count) as f64;
        (similarity >= 0.25).then_some(similarity)
    }

    /// Returns true if `lesson` overlaps a specific path of the query, or shares enough terms with
    /// it. The threshold grows with the query's length, and a term in the title counts twice.
    pub fn is_related(&self, lesson: &Lesson) -> bool {
        let overlap =
            self.compute_overlap(extract_path_prefixes(&lesson.paths).iter().map(String::as_str));
        let title_terms = extract_terms(&lesson.title);
        let body_terms = lesson.extract_body_terms();
        let get_weight = |term| {
            if title_terms.contains(term) { 2 } else { usize::from(body_terms.contains(term)) }
        };
        let shared_weight: usize = self.terms.iter().map(get_weight).sum();
        let min_weight = match self.terms.len() {
            0..=8 => 2,
            9..=40 => 3,
            _ => 4,
        };
        overlap == PathOverlap::Specific
            || shared_weight + usize::from(overlap == PathOverlap::Broad) >= min_weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECONDS_PER_DAY: i64 = 86_400;

    #[test]
    fn score_combines_relevance_age_pain_and_paths() {
        let query = LessonQuery::new("schema", vec!["db/schema.sql".into()]);
        let baseline = RankingInput { relevance: 1.0, date: Some(0), pain: 0, path_prefixes: "" };
        for (input, now, expected) in [
            (baseline, 0, Some(1.0)),
            (baseline, 180 * SECONDS_PER_DAY, Some(0.75)),
            (baseline, 360 * SECONDS_PER_DAY, Some(0.625)),
            (baseline, -SECONDS_PER_DAY, Some(1.0)),
            (RankingInput { date: None, ..baseline }, 0, Some(0.75)),
            (RankingInput { pain: 99, ..baseline }, 0, Some(1.5)),
            (RankingInput { path_prefixes: "web\ndb", ..baseline }, 0, Some(1.5)),
            (RankingInput { relevance: 0.0, path_prefixes: "db", ..baseline }, 0, Some(0.5)),
            (RankingInput { relevance: 0.0, path_prefixes: "d", ..baseline }, 0, None),
        ] {
            assert_eq!(query.compute_score(&input, now), expected, "{input:?} at {now}");
        }
    }

    #[test]
    fn is_related_requires_more_than_one_shared_body_term() {
        let lesson = Lesson {
            title: "Regenerate the client after editing the API schema".into(),
            text: "Run `make client`, or the typecheck gate fails on the page.".into(),
            paths: vec!["src/api/openapi.yaml".parse().unwrap()],
            ..Lesson::default()
        };
        for (task, path_prefix, expected) in [
            ("Add a field to the schema", "", true),
            ("Rename an endpoint", "src/api", true),
            ("Rename an endpoint", "src", false),
            ("Fix the typo on the about page", "docs", false),
            ("Make it run after the update", "", false),
        ] {
            let query = LessonQuery::new(task, path_prefix.lines().map(Into::into).collect());
            assert_eq!(query.is_related(&lesson), expected, "{task} in {path_prefix}");
        }
    }
}
