//! Converts text to the terms by which lessons are indexed and searched.
//!
//! A term contains only letters and digits, so input text cannot inject search query syntax.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::text::words::WordList;

/// Words that are not indexed: English function words, and words that occur in most tasks.
const STOP_WORDS: &str = "a about add added adding adds after all also always an and any are as \
    at be because been before both but by can change changed changes changing code could create \
    did do does don done each else ensure every file files first fix fixed fixes for from get had \
    has have how if implement in instead into is it its just keep let like make may me more most \
    must my need needs never new no not now of on once one only or other our out over please run \
    runs s same set should so some src such sure t than that the their them then there these they \
    this those to too under up update use used uses using via was we were what when where which \
    while who why will with without work would you your";

/// Returns the terms of `text`, including duplicates. Whole `camelCase` identifiers come last.
pub fn extract_terms(text: &str) -> Vec<String> {
    static STOP_WORD_SET: LazyLock<HashSet<&str>> =
        LazyLock::new(|| STOP_WORDS.split(' ').collect());
    let words = WordList::from_text(text);
    let parts: HashSet<_> = words.subwords().iter().collect();
    let compounds = words.as_slice().iter().filter(|word| !parts.contains(word));
    let mut terms = Vec::new();
    for word in words
        .subwords()
        .iter()
        .chain(compounds)
        .filter(|word| !STOP_WORD_SET.contains(word.as_str()))
    {
        if word.chars().any(is_unspaced_script) {
            let characters: Vec<_> = word.chars().collect();
            terms.extend(characters.windows(2.min(characters.len())).map(String::from_iter));
        } else {
            terms.push(stem_word(word));
        }
    }
    terms
}

/// Returns true for Chinese, Japanese and Thai, which have no word spaces and are indexed as
/// bigrams.
fn is_unspaced_script(character: char) -> bool {
    matches!(character, '\u{0e00}'..='\u{0e7f}' | '\u{3040}'..='\u{9fff}')
}

/// Returns the stem that the regular inflections of the English `word` share.
fn stem_word(word: &str) -> String {
    const MIN_STEM_BYTES: usize = 3;
    if word.contains(char::is_numeric) {
        return word.to_owned();
    }
    let mut stem = word;
    for suffixes in [&["s"][..], &["ing", "ed", "ion"], &["e", "é"]] {
        let stripped_stem = suffixes.iter().find_map(|suffix| stem.strip_suffix(suffix));
        stem = stripped_stem
            .filter(|stripped_stem| stripped_stem.len() >= MIN_STEM_BYTES)
            .unwrap_or(stem);
    }
    match stem.as_bytes() {
        [_, _, .., previous_byte, last_byte]
            if previous_byte == last_byte && previous_byte.is_ascii() =>
        {
            stem[..stem.len() - 1].to_owned()
        }
        [_, _, .., b'y'] => format!("{}i", &stem[..stem.len() - 1]),
        _ => stem.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inflections_share_one_stem() {
        for forms in [
            "migrate migrates migrated migrating migration migrations",
            "retry retries retried retrying",
            "class classes",
            "commit commits committed committing",
            "cache caches cached caching",
        ] {
            let mut stems = extract_terms(forms);
            stems.dedup();
            assert_eq!(stems.len(), 1, "{stems:?}");
        }
    }

    #[test]
    fn identifiers_are_indexed_whole_and_split() {
        assert_eq!(
            extract_terms("Fix the authToken in \"src/db\" OR *"),
            ["auth", "token", "db", "authtoken"]
        );
        assert_eq!(extract_terms("数据库"), ["数据", "据库"]);
    }
}
