//! Lessons learned about a repository, and their ranking for retrieval.

mod rank;
pub mod terms;

use serde::{Deserialize, Serialize};

pub use self::rank::{LessonQuery, RankingInput};
pub use self::terms::extract_terms;
use crate::model::contract::pattern::Pattern;
use crate::model::strand::RunId;

pub const MAX_LESSONS_PER_PROMPT: usize = 5;
/// The occurrence count at which a lesson is proposed as a rule.
pub const RULE_PROPOSAL_THRESHOLD: u32 = 3;
/// The cap on `pain`, which is a run's count of failed attempts and review rounds.
pub const MAX_PAIN: u32 = 10;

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
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LessonKind {
    /// A practice to follow or to avoid.
    #[default]
    Lesson,
    /// A finding of the researcher role.
    Research,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesson {
    /// The file name without `.md`.
    pub id: String,
    pub kind: LessonKind,
    pub title: String,
    pub text: String,
    pub evidence: String,
    /// The paths that the lesson applies to.
    pub paths: Vec<Pattern>,
    /// The time of the last occurrence, in Unix seconds.
    pub date: Option<i64>,
    pub pain: u32,
    /// The number of times that the lesson has been recorded.
    #[serde(rename = "seen")]
    pub occurrence_count: u32,
    /// The run that recorded the lesson.
    pub run: Option<RunId>,
    /// Whether the lesson is committed in `.team/lessons/`, rather than private to the clone.
    #[serde(rename = "shared")]
    pub is_shared: bool,
}

impl Lesson {
    /// Returns true if `other` has the same kind, title and text, ignoring whitespace and case.
    pub fn is_duplicate(&self, other: &Self) -> bool {
        let normalize_text = |lesson: &Self| {
            let full_text = format!("{} {}", lesson.title, lesson.text).to_lowercase();
            full_text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        self.kind == other.kind && normalize_text(self) == normalize_text(other)
    }

    /// Returns the search terms of `text` and `paths`, excluding the title.
    pub fn extract_body_terms(&self) -> Vec<String> {
        let paths: Vec<_> = self.paths.iter().map(Pattern::as_str).collect();
        extract_terms(&format!("{} {}", self.text, paths.join(" ")))
    }
}

/// Returns the literal path prefixes of `patterns`: the components before the first wildcard.
pub fn extract_path_prefixes<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Vec<String> {
    let stems = patterns.into_iter().flat_map(Pattern::list_literal_prefixes);
    stems.map(|stem| stem.to_string()).filter(|stem| !stem.is_empty()).collect()
}

/// Converts the first words of `title` to a file or strand name. Returns `fallback` if none is
/// usable.
pub fn slugify(title: &str, fallback: &str) -> String {
    const MAX_SLUG_BYTES: usize = 40;
    let mut slug = String::new();
    for word in title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if slug.len() + word.len() >= MAX_SLUG_BYTES {
            break;
        }
        slug += if slug.is_empty() { "" } else { "-" };
        slug += &word.to_ascii_lowercase();
    }
    // `README.md` in the lessons directory is documentation, and is not loaded as a lesson.
    if slug.is_empty() || slug == "readme" { fallback.to_owned() } else { slug }
}

/// Splits `text` into a title, which is its first line or sentence, and a body.
pub fn split_title(text: &str) -> (String, String) {
    const MAX_TITLE_CHARS: usize = 160;
    let text = text.trim();
    let (first_line, body) = text.split_once('\n').unwrap_or((text, ""));
    let heading = first_line
        .trim_start_matches('#')
        .strip_prefix(char::is_whitespace)
        .unwrap_or(first_line)
        .trim();
    if heading.chars().count() <= MAX_TITLE_CHARS {
        return (heading.to_owned(), body.trim().to_owned());
    }
    let sentence = heading.split(". ").next().unwrap_or(heading);
    (crate::text::truncate_to_line(sentence, MAX_TITLE_CHARS), text.to_owned())
}
