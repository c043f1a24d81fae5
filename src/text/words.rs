//! Matches whole words, including their regular inflections, in a sentence or a path.

/// The lowercase words of a text, split at punctuation.
#[derive(Debug, Clone)]
pub struct WordList {
    tokens: Vec<String>,
    /// The words split at `camelCase` boundaries too. Both forms are needed: `authToken` is two
    /// words and `GitHub` is one.
    subwords: Vec<String>,
}

impl WordList {
    pub fn from_text(text: &str) -> Self {
        let tokens = || {
            text.split(|character: char| !character.is_alphanumeric())
                .filter(|token| !token.is_empty())
        };
        Self {
            tokens: tokens().map(str::to_lowercase).collect(),
            subwords: tokens().flat_map(split_camel_case).map(str::to_lowercase).collect(),
        }
    }

    pub fn as_slice(&self) -> &[String] {
        &self.tokens
    }

    pub fn subwords(&self) -> &[String] {
        &self.subwords
    }

    /// Returns the words of the first match of `phrase`. Each word of `phrase` matches its regular
    /// inflections, or only itself if it ends in `!`. A `*` at its end, or at both ends, is a
    /// wildcard.
    fn find_phrase(&self, phrase: &str) -> Option<String> {
        let phrase: Vec<_> = phrase.split(' ').collect();
        let word_count = phrase.len();
        let first_byte = phrase[0].bytes().next()?;
        let is_match = |words: &&[String]| {
            (first_byte == b'*' || words[0].as_bytes()[0] == first_byte)
                && words.iter().zip(&phrase).all(|(word, pattern)| matches_word(word, pattern))
        };
        let mut windows = self.tokens.windows(word_count).chain(self.subwords.windows(word_count));
        windows.find(is_match).map(|words| words.join(" "))
    }

    /// Returns the first match of each of the comma-separated `phrases`.
    pub fn find_matches<'a>(&'a self, phrases: &'a str) -> impl Iterator<Item = String> + 'a {
        phrases.split(',').filter_map(|phrase| self.find_phrase(phrase.trim()))
    }

    pub fn matches_any(&self, phrases: &str) -> bool {
        self.find_matches(phrases).next().is_some()
    }
}

/// Splits `token` at its `camelCase` boundaries.
fn split_camel_case(token: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (previous, (index, character)) in token.chars().zip(token.char_indices().skip(1)) {
        let starts_word = || {
            token[index..]
                .chars()
                .skip(1)
                .take(2)
                .filter(|character| character.is_lowercase())
                .count()
                == 2
        };
        if character.is_uppercase() && (!previous.is_uppercase() || starts_word()) {
            parts.push(&token[start..index]);
            start = index;
        }
    }
    parts.push(&token[start..]);
    parts
}

/// Returns true if `word` matches `pattern`, one word of a phrase.
fn matches_word(word: &str, pattern: &str) -> bool {
    if let Some(prefix) = pattern.strip_suffix('*') {
        return prefix
            .strip_prefix('*')
            .map_or(word.starts_with(prefix), |infix| word.contains(infix));
    }
    if let Some(exact_word) = pattern.strip_suffix('!') {
        return word == exact_word;
    }
    let has_suffix = |stem: Option<&str>, suffixes: &[&str]| {
        stem.and_then(|stem| word.strip_prefix(stem)).is_some_and(|rest| suffixes.contains(&rest))
    };
    let has_doubled_consonant = |rest: &str| {
        rest.strip_suffix("ed")
            .or(rest.strip_suffix("ing"))
            .is_some_and(|letter| letter.len() == 1 && pattern.ends_with(letter))
    };
    has_suffix(Some(pattern), &["", "s", "es", "ed", "ing"])
        || has_suffix(pattern.strip_suffix('e'), &["ed", "ing"])
        || has_suffix(pattern.strip_suffix('y'), &["ies", "ied"])
        || word.strip_prefix(pattern).is_some_and(has_doubled_consonant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_at_punctuation_and_camel_case() {
        let words = WordList::from_text("src/JWTVerifier.ts: parseURLs, café-au_lait");
        assert_eq!(words.subwords.join(" "), "src jwt verifier ts parse urls café au lait");
    }

    #[test]
    fn phrase_matches_inflected_whole_words() {
        for (text, phrase, expected) in [
            ("Logged in twice", "log in", true),
            ("new policies", "policy", true),
            ("renaming it", "rename", true),
            ("Authenticated", "authentic*", true),
            ("use PayPal", "paypal", true),
            ("AUTHORS", "auth", false),
            ("tests", "test!", false),
            ("a token for the API", "api token", false),
        ] {
            assert_eq!(
                WordList::from_text(text).find_phrase(phrase).is_some(),
                expected,
                "{phrase} in {text}"
            );
        }
    }
}
