//! Selects the tasks that a message to a whole run affects.
//!
//! The selection errs towards more tasks: a builder that a message does not concern changes
//! nothing, and its unchanged patch needs no new review.

use crate::model::contract::Contract;
use crate::model::path::RepoPath;
use crate::model::strand::name::StrandName;

/// A task that can receive a message.
#[derive(Debug, Clone)]
pub struct Recipient<'a> {
    pub name: &'a StrandName,
    pub contract: &'a Contract,
    pub changed_paths: Vec<RepoPath>,
    /// The task's changes as a unified diff.
    pub patch: String,
}

/// Returns the indexes of the `recipients` that `message` affects.
///
/// If `message` mentions paths of recipients, those are selected, together with each recipient
/// whose name or added identifiers it mentions. Otherwise all are selected.
pub fn select_recipients(message: &str, recipients: &[Recipient]) -> Vec<usize> {
    let words: Vec<_> = message
        .split(|character: char| character.is_whitespace() || ",;:()[]\"'`".contains(character))
        .map(|word| word.trim_start_matches("./").trim_end_matches(['.', '?', '!']))
        .filter(|word| !word.is_empty())
        .collect();
    let has_mentioned_path =
        |recipient: &Recipient| words.iter().any(|word| recipient.has_path(word));
    if !recipients.iter().any(has_mentioned_path) {
        return (0..recipients.len()).collect();
    }
    let code_spans = message.split('`').skip(1).step_by(2).filter(|span| !span.trim().is_empty());
    let identifiers: Vec<_> =
        words.iter().copied().filter(|word| is_identifier(word)).chain(code_spans).collect();
    let is_affected = |recipient: &Recipient| {
        let mut added_lines = recipient.patch.lines().filter(|line| line.starts_with('+'));
        has_mentioned_path(recipient)
            || words.contains(&recipient.name.as_str())
            || added_lines.any(|line| identifiers.iter().any(|name| line.contains(name)))
    };
    (0..recipients.len()).filter(|index| is_affected(&recipients[*index])).collect()
}

impl Recipient<'_> {
    /// Returns true if `word` is the path or file name of a changed file, or a path that the
    /// contract owns.
    fn has_path(&self, word: &str) -> bool {
        if !word.contains(['/', '.']) {
            return false;
        }
        let path = RepoPath::from(word);
        let is_changed = |changed_path: &RepoPath| {
            *changed_path == path || changed_path.split_file_name().1 == word
        };
        self.changed_paths.iter().any(is_changed)
            || (word.contains('/')
                && self.contract.allow.iter().flatten().any(|pattern| pattern.matches(&path)))
    }
}

/// Returns true if `word` is in snake case or camel case, or is a command-line flag.
fn is_identifier(word: &str) -> bool {
    word.contains('_')
        || (word.starts_with("--") && word.len() > 2)
        || word
            .as_bytes()
            .windows(2)
            .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}
