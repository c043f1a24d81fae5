//! Splits a text block into sentences.

use std::ops::Range;

use super::text_block::TextBlock;

/// The characters allowed between a period and the next space, including Markdown emphasis.
pub const CLOSING_DELIMITERS: [char; 8] = ['"', '\'', '”', '’', ')', ']', '*', '_'];

const ABBREVIATIONS: &[&str] = &[
    "e.g", "i.e", "eg", "ie", "cf", "vs", "viz", "approx", "incl", "resp", "fig", "sec", "ref",
    "mr", "mrs", "dr", "st", "u.s", "al",
];
/// Words that cannot end a sentence.
const NON_FINAL_WORDS: &[&str] = &[
    "a", "an", "the", "of", "in", "on", "to", "for", "by", "with", "from", "as", "at", "and", "or",
    "is", "are", "be", "not", "that", "its", "their", "any", "each", "must", "shall", "should",
    "see",
];
/// Words that are capitalized only at the start of a sentence.
const SENTENCE_START_WORDS: &[&str] =
    &["The", "A", "An", "All", "Each", "Every", "It", "If", "When", "This", "Users", "We", "No"];

/// Returns true if the last word of `text` cannot end a sentence.
pub fn is_incomplete(text: &str) -> bool {
    let last_word = text.rsplit(' ').next().unwrap_or_default();
    last_word.ends_with([',', '-', '('])
        || NON_FINAL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(last_word))
}

/// Returns the byte range of each sentence in the text of `block`.
pub fn split_block(block: &TextBlock) -> Vec<Range<usize>> {
    let text = block.text();
    let mut sentences = Vec::new();
    let mut sentence_start = 0;
    let mut word_start = 0;
    for (space_offset, _) in text.match_indices(' ') {
        let word = &text[word_start..space_offset];
        let next_word = text[space_offset + 1..].split(' ').next().unwrap_or_default();
        // Documents with one sentence per line often omit the period.
        let is_line_boundary = block.is_line_start(space_offset + 1)
            && SENTENCE_START_WORDS.contains(&next_word)
            && !word.starts_with(char::is_uppercase)
            && !word.ends_with([':', ';'])
            && !is_incomplete(word);
        if is_line_boundary || is_sentence_boundary(word, next_word) {
            sentences.push(sentence_start..space_offset);
            sentence_start = space_offset + 1;
        }
        word_start = space_offset + 1;
    }
    sentences.push(sentence_start..text.len());
    sentences
}

fn is_sentence_boundary(word: &str, next_word: &str) -> bool {
    let trimmed_word = word.trim_end_matches(CLOSING_DELIMITERS);
    // Trailing digits may be a footnote number, as in `disk.12`.
    let word_without_digits = trimmed_word.trim_end_matches(|c: char| c.is_ascii_digit());
    if word_without_digits.len() < trimmed_word.len() && SENTENCE_START_WORDS.contains(&next_word) {
        return word_without_digits
            .strip_suffix('.')
            .is_some_and(|stem| stem.ends_with(char::is_lowercase));
    }
    let Some(stem) = trimmed_word.strip_suffix(['.', '!', '?']) else { return false };
    let stem = stem.trim_start_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    // Quoted punctuation, as in `a "?" Character`, does not end a sentence.
    let is_quoted_punctuation =
        stem.is_empty() && trimmed_word.len() < word.len() && word.len() <= 7;
    let is_ambiguous_abbreviation = matches!(&*stem, "etc" | "no" | "min" | "max");
    let next_char = next_word.chars().find(|c| c.is_alphanumeric());
    let continues_lowercase =
        next_char.is_some_and(char::is_lowercase) && !next_word.starts_with('`');
    let is_full_word =
        stem.len() > 3 && trimmed_word == word && stem.chars().all(char::is_alphabetic);
    !(ABBREVIATIONS.contains(&&*stem)
        || is_quoted_punctuation
        || (continues_lowercase && !is_full_word)
        || (is_ambiguous_abbreviation && !SENTENCE_START_WORDS.contains(&next_word)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::run::requirement::SourceLocation;
    use crate::spec::requirements::text_block::BlockKind;

    #[test]
    fn splits_at_sentence_boundaries() {
        for (text, expected) in [
            (
                "One (e.g. TLS 1.3) is. Two?  **Three.** Four",
                "One (e.g. TLS 1.3) is.|Two?|**Three.**|Four",
            ),
            (
                "See Section 4.2. It has a \".\" Mark, etc. MUST do",
                "See Section 4.2.|It has a \".\" Mark, etc. MUST do",
            ),
            (
                "It must log\nThe log must use\nTLS and\nThe Web",
                "It must log|The log must use TLS and The Web",
            ),
            ("Send Sec-\nKey for pre-\nand post-work", "Send Sec-Key for pre- and post-work"),
        ] {
            let mut block = TextBlock::new(BlockKind::Paragraph);
            for line in text.lines() {
                block.push_line(line, SourceLocation::Line(1));
            }
            let sentences: Vec<_> =
                split_block(&block).into_iter().map(|range| &block.text()[range]).collect();
            assert_eq!(sentences.join("|"), expected);
        }
    }
}
