//! Distinguishes a goal that asks to implement a document from one that only mentions it.

use crate::text::words::WordList;

const DOCUMENT_EXTENSIONS: &[&str] = &["md", "markdown", "txt", "pdf", "docx", "doc"];
const IMPLEMENT_VERBS: &[&str] = &["implement", "build", "satisfy", "meet", "follow"];
const REFERENCE_WORDS: &[&str] =
    &["according", "per", "following", "described", "specified", "defined"];
/// Words that are skipped between a verb or reference word and the document's path.
const STOP_WORDS: &[&str] = &[
    "the",
    "this",
    "all",
    "everything",
    "in",
    "to",
    "by",
    "of",
    "at",
    "from",
    "spec",
    "specification",
    "requirements",
    "document",
    "file",
];

/// Returns the path of the document that `goal` asks to implement, as in `implement docs/login.md`.
pub fn find_spec_path(goal: &str) -> Option<&str> {
    let trim_punctuation =
        |word| str::trim_matches(word, |c: char| "`'\",;:()<>!?“”‘’@".contains(c));
    let words: Vec<_> = goal
        .split_whitespace()
        .map(|word| trim_punctuation(trim_punctuation(word).trim_end_matches('.')))
        .collect();
    (0..words.len()).find(|index| is_spec_path(&words, *index)).map(|index| words[index])
}

/// Returns true if `words[index]` is a document path that the other words ask to implement.
fn is_spec_path(words: &[&str], index: usize) -> bool {
    let Some((stem, extension)) = words[index].rsplit_once('.') else { return false };
    if !contains_ignore_case(DOCUMENT_EXTENSIONS, extension) {
        return false;
    }
    let previous_word = words[..index].iter().rfind(|word| !contains_ignore_case(STOP_WORDS, word));
    let follows_keyword = previous_word.is_some_and(|word| {
        contains_ignore_case(IMPLEMENT_VERBS, word) || contains_ignore_case(REFERENCE_WORDS, word)
    });
    let has_spec_name =
        || WordList::from_text(stem).matches_any("spec, specification, prd!, srs!, rfc*");
    words.len() == 1
        || follows_keyword
        || (contains_ignore_case(IMPLEMENT_VERBS, words[0])
            && contains_ignore_case(&["from", "in"], words[index.saturating_sub(1)])
            && has_spec_name())
}

fn contains_ignore_case(candidates: &[&str], word: &str) -> bool {
    candidates.iter().any(|candidate| candidate.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_spec_path_only_when_goal_implements_it() {
        for (goal, expected) in [
            ("Implement the requirements in `docs/login.md`.", Some("docs/login.md")),
            ("add export as described in ../brief.PDF, quickly", Some("../brief.PDF")),
            ("build the login page from specs/login.docx", Some("specs/login.docx")),
            ("./rfc6455.txt", Some("./rfc6455.txt")),
            ("fix the typo in docs/spec.md", None),
            ("implement search and mention it in README.md", None),
            ("add flask to requirements.txt", None),
        ] {
            assert_eq!(find_spec_path(goal), expected, "{goal}");
        }
    }
}
