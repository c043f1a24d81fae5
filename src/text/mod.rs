//! Text processing: escaping of untrusted text, and formatting for messages.
//!
//! This layer does no I/O and imports no other module of the crate.

pub mod digest;
pub mod glob;
pub mod markdown;
pub mod personal_data;
pub mod secret;
pub mod shell;
pub mod words;

use std::fmt::{Display, Write};
use std::path::Path;

/// Returns true if `character` is a control character or a bidirectional override or isolate.
fn is_control_or_bidi(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `bytes` as one line, with control characters and invalid UTF-8 escaped. For names, paths
/// and commands, where every byte must be visible.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut line = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_control_or_bidi(character) {
                line.extend(character.escape_default());
            } else {
                line.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(line, "\\x{byte:02x}");
        }
    }
    line
}

/// Returns `output` without ANSI escape sequences and control characters, except newlines and tabs.
pub fn strip_control_characters(output: &str) -> String {
    anstream::adapter::strip_str(output)
        .flat_map(str::chars)
        .filter(|&character| matches!(character, '\n' | '\t') || !is_control_or_bidi(character))
        .collect()
}

/// Returns the first non-blank line of `text`, truncated to `width` characters.
pub fn truncate_to_line(text: &str, width: usize) -> String {
    let line = strip_control_characters(
        text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or(""),
    );
    if line.chars().count() <= width {
        return line;
    }
    // Redact first: a truncated credential would no longer be detected.
    let line = secret::redact(&line);
    let prefix: String = line.chars().take(width.saturating_sub(3)).collect();
    format!("{}...", prefix.trim_end())
}

/// Quotes `argument` so that a POSIX shell reads it as one word. NUL bytes are dropped.
pub fn quote_argument(argument: &str) -> String {
    shlex::try_quote(&argument.replace('\0', "")).unwrap_or_default().into_owned()
}

/// Quotes `path` for a shell command in a hint.
pub fn quote_path(path: &Path) -> String {
    quote_argument(&path.to_string_lossy())
}

/// Returns `quantity` followed by `noun`, pluralized: `1 file`, `2 files`.
pub fn format_count(quantity: usize, noun: &str) -> String {
    format!("{quantity} {noun}{}", if quantity == 1 { "" } else { "s" })
}

/// Joins `items` as `a`, `a and b` or `a, b and c`. A long list ends in `and 4 more`.
pub fn format_list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const MAX_ITEM_COUNT: usize = 6;
    let mut rest = items.into_iter();
    let mut items: Vec<String> =
        rest.by_ref().take(MAX_ITEM_COUNT).map(|item| item.to_string()).collect();
    if let omitted_count @ 1.. = rest.count() {
        items[MAX_ITEM_COUNT - 1] = format!("{} more", omitted_count + 1);
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Returns the one of `candidates` that `input` most likely misspells, if any is similar enough.
pub fn find_closest_match<'a>(
    input: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|word| (strsim::jaro_winkler(input, word), word))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_control_characters_and_invalid_utf8() {
        assert_eq!(escape_bytes(b"caf\xc3\xa9\n\x1b[2J\xff"), r"café\n\u{1b}[2J\xff");
    }

    #[test]
    fn strips_terminal_escape_sequences() {
        assert_eq!(
            strip_control_characters("\x1b[31mred\x1b[0m\x1b]0;title\x07\r\n\tok\u{9b}\u{202e}"),
            "red\n\tok"
        );
    }

    #[test]
    fn joins_list_items_with_commas_and_conjunction() {
        assert_eq!(format_list(["a"]), "a");
        assert_eq!(format_list(["a", "b", "c"]), "a, b and c");
        assert_eq!(format_list(1..=9), "1, 2, 3, 4, 5 and 4 more");
    }
}
