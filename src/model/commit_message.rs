//! Commit messages as a text and its trailers, and their Conventional Commits form.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::model::path::RepoPath;
use crate::text;

/// The line width that common commit message linters accept.
const MAX_LINE_WIDTH: usize = 72;
/// The maximum width of a subject that a builder writes.
const MAX_SUBJECT_WIDTH: usize = 100;
/// Gerrit identifies a change by this trailer, and rejects a commit that has two.
const CHANGE_ID_PREFIX: &str = "Change-Id: ";
const CHERRY_PICK_PREFIX: &str = "(cherry picked from commit ";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CommitMessage {
    /// The subject and the body.
    text: String,
    /// Each trailer, with its continuation lines.
    trailers: Vec<String>,
}

impl CommitMessage {
    /// Splits `message` as `git interpret-trailers` does: its last paragraph has only trailers, or
    /// has one that git generated and consists of at least 25% trailers.
    pub fn parse(message: &str) -> Self {
        static TRAILER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([A-Za-z0-9-]+|BREAKING CHANGE) ?:(\s|$)").expect("the pattern is valid")
        });
        let message = Vec::from_iter(message.trim().lines().map(str::trim_end)).join("\n");
        let Some((text, paragraph)) = message.rsplit_once("\n\n") else {
            return Self { text: message, trailers: Vec::new() };
        };
        let mut entries: Vec<String> = Vec::new();
        for line in paragraph.lines() {
            match entries.last_mut().filter(|_| line.starts_with([' ', '\t'])) {
                Some(entry) => entry.extend(["\n", line]),
                None => entries.push(line.to_owned()),
            }
        }
        let (trailers, other_lines): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| TRAILER.is_match(entry) || entry.starts_with(CHERRY_PICK_PREFIX));
        let has_generated_trailer = trailers.iter().any(|trailer| {
            trailer.starts_with("Signed-off-by: ") || trailer.starts_with(CHERRY_PICK_PREFIX)
        });
        if other_lines.is_empty() {
            Self { text: text.trim_end().to_owned(), trailers }
        } else if has_generated_trailer && 3 * trailers.len() >= other_lines.len() {
            Self { text: format!("{text}\n\n{}", other_lines.join("\n")), trailers }
        } else {
            Self { text: message, trailers: Vec::new() }
        }
    }

    /// Appends the text and the trailers of `other`, for a squash.
    pub fn append(&mut self, other: Self) {
        self.text = format!("{}\n\n{}", self.text, other.text).trim().to_owned();
        other.trailers.into_iter().for_each(|trailer| self.add_trailer(trailer));
    }

    /// Adds `trailer`, unless it is a duplicate or a second `Change-Id`.
    pub fn add_trailer(&mut self, trailer: String) {
        let is_duplicate = self.trailers.iter().any(|existing| {
            existing.eq_ignore_ascii_case(&trailer)
                || (existing.starts_with(CHANGE_ID_PREFIX) && trailer.starts_with(CHANGE_ID_PREFIX))
        });
        if !is_duplicate {
            self.trailers.push(trailer);
        }
    }

    /// Copies the `Change-Id` of `previous`, so that a rewritten commit stays the same change.
    pub fn inherit_change_id(&mut self, previous: Self) {
        let mut trailers = previous.trailers.into_iter();
        if let Some(trailer) = trailers.find(|trailer| trailer.starts_with(CHANGE_ID_PREFIX)) {
            self.add_trailer(trailer);
        }
    }

    pub fn get_subject(&self) -> &str {
        self.text.lines().next().unwrap_or_default()
    }

    /// Returns this message with `subject` as its first paragraph.
    pub fn with_leading_subject(&self, subject: &str) -> Self {
        Self { text: format!("{subject}\n\n{}", self.text), trailers: self.trailers.clone() }
    }

    /// Returns this message with a Conventional Commits subject and a wrapped body.
    pub fn to_conventional(&self) -> Self {
        let subject = format_conventional_subject(self.get_subject());
        let body = Vec::from_iter(self.text.lines().skip(1).map(wrap_line)).join("\n");
        let text = format!("{subject}\n\n{}", body.trim_start_matches('\n')).trim_end().to_owned();
        Self { text, trailers: self.trailers.clone() }
    }
}

impl fmt::Display for CommitMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.text)?;
        if !self.trailers.is_empty() {
            writeln!(formatter, "\n{}", self.trailers.join("\n"))?;
        }
        Ok(())
    }
}

/// The message of a task's commit, before its changed paths are known.
#[derive(Debug, Clone)]
pub struct DraftMessage {
    /// `None` if the subject must be derived from the changed paths.
    pub subject: Option<String>,
    pub body: String,
    pub trailer: String,
}

impl DraftMessage {
    pub fn render(&self, changed_paths: &[RepoPath]) -> String {
        let subject = self.subject.clone().unwrap_or_else(|| describe_paths(changed_paths));
        let body = text::strip_control_characters(self.body.trim());
        let is_redundant = body.is_empty() || body.trim_end_matches('.') == subject;
        let body = if is_redundant { String::new() } else { format!("{body}\n\n") };
        format!("{subject}\n\n{body}{}\n", self.trailer)
    }
}

/// Returns a subject that names `paths`, or only counts them if that is too long.
fn describe_paths(paths: &[RepoPath]) -> String {
    clean_subject(&format!("Update {}", text::format_list(paths)))
        .filter(|subject| subject.chars().count() <= MAX_LINE_WIDTH)
        .unwrap_or_else(|| format!("Update {}", text::format_count(paths.len(), "file")))
}

/// Returns the first line of `source` without a final period, or `None` if it is blank, has a placeholder
/// or is longer than [`MAX_SUBJECT_WIDTH`]. A subject is never truncated.
pub fn clean_subject(source: &str) -> Option<String> {
    let line = text::truncate_to_line(source, usize::MAX);
    let subject = line.strip_suffix('.').filter(|rest| !rest.ends_with('.')).unwrap_or(&line);
    let has_valid_width = (1..=MAX_SUBJECT_WIDTH).contains(&subject.chars().count());
    (has_valid_width && !subject.contains(text::personal_data::PLACEHOLDER_PREFIX))
        .then(|| subject.to_owned())
}

/// Returns the first line of `task_text` if it can be a subject: one short sentence that is not
/// conversational.
pub fn find_task_subject(task_text: &str) -> Option<String> {
    static CONVERSATIONAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)[.!?] [a-z]|\?$|(^| )(i|we|you|my|me|please)([ ',]|$)")
            .expect("the pattern is valid")
    });
    clean_subject(task_text).filter(|subject| {
        subject.chars().count() <= MAX_LINE_WIDTH
            && !CONVERSATIONAL.is_match(&subject.replace('’', "'"))
    })
}

fn format_conventional_subject(subject: &str) -> String {
    static CONVENTIONAL_PREFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[a-z]+(\([^)]+\))?!?: ").expect("the pattern is valid"));
    if CONVENTIONAL_PREFIX.is_match(subject) {
        return subject.to_owned();
    }
    let (first_word, rest) = subject.split_once(' ').unwrap_or((subject, ""));
    let first_word = first_word.to_lowercase();
    let commit_type = match first_word.as_str() {
        "add" | "allow" | "create" | "implement" | "introduce" | "support" => "feat",
        "correct" | "fix" | "prevent" | "repair" | "resolve" => "fix",
        "describe" | "document" => "docs",
        "extract" | "move" | "refactor" | "rename" | "simplify" => "refactor",
        "revert" => "revert",
        "test" => "test",
        _ => "chore",
    };
    let subject = format!("{commit_type}: {first_word} {rest}");
    text::truncate_to_line(&subject, MAX_LINE_WIDTH).trim_end_matches(['.', ' ']).to_owned()
}

/// Breaks `line` at spaces into lines of at most [`MAX_LINE_WIDTH`] characters. A longer word is
/// not broken.
fn wrap_line(line: &str) -> String {
    let mut wrapped_line = String::new();
    let mut column = 0;
    for (index, word) in line.split(' ').enumerate() {
        let word_width = word.chars().count();
        if index > 0 {
            let is_full = column + 1 + word_width > MAX_LINE_WIDTH;
            wrapped_line.push(if is_full { '\n' } else { ' ' });
            column = if is_full { 0 } else { column + 1 };
        }
        wrapped_line.push_str(word);
        column += word_width;
    }
    wrapped_line
}
