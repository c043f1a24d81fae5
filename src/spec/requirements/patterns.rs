//! Recognizes the English patterns of specifications: obligation keywords, priorities, labels, list
//! markers and open questions.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::run::requirement::{Priority, RequirementKind};
use crate::text::words::WordList;

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The keywords that mark an obligation. Each set includes the previous ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeywordSet {
    /// The RFC 2119 keywords in uppercase.
    Uppercase,
    /// Also `must`, `shall`, `should` and their synonyms, in any case.
    AnyCase,
    /// Also `will`, `can` and `may`. Applies only under a requirements heading.
    Extended,
}

/// Returns the highest priority among the `keywords` in `sentence`. Quoted keywords are ignored.
pub fn find_obligation(sentence: &str, keywords: KeywordSet) -> Option<Priority> {
    static KEYWORD_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?i-u)(?:\b|_)(must|shall|should|may|will|can|cannot|required|recommended|optional|mandatory|needs?|ha(?:s|ve)|ought)(?:n't)?(?:\b|_)",
        )
    });
    static USER_STORY_REGEX: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?i)^\W*as an? .{2,80}\b(I|we)\W+(want|need|would|can)"));
    let priorities = KEYWORD_REGEX.captures_iter(sentence).filter_map(|captures| {
        let word = captures.get(1)?;
        let prefix = &sentence[..word.start()];
        let suffix = &sentence[word.end()..];
        let is_quoted = prefix.ends_with(['"', '“', '`', '\''])
            && suffix.trim_start_matches(" NOT").starts_with(['"', '”', '`', '\'']);
        let is_predicate =
            ["is ", "are ", "is not ", "are not "].iter().any(|verb| prefix.ends_with(verb));
        let is_uppercase = !word.as_str().contains(char::is_lowercase);
        let select_set =
            |lowercase_set| if is_uppercase { KeywordSet::Uppercase } else { lowercase_set };
        let (priority, min_keyword_set) = match &*word.as_str().to_lowercase() {
            _ if is_quoted || suffix.starts_with("-have") => return None,
            "must" | "shall" => (Priority::Must, select_set(KeywordSet::AnyCase)),
            "should" => (Priority::Should, select_set(KeywordSet::AnyCase)),
            "required" if is_uppercase => (Priority::Must, KeywordSet::Uppercase),
            "required" | "mandatory"
                if is_predicate && !prefix.ends_with("not ") && !prefix.starts_with("No ") =>
            {
                (Priority::Must, KeywordSet::AnyCase)
            }
            "recommended" if is_uppercase || is_predicate => {
                (Priority::Should, select_set(KeywordSet::AnyCase))
            }
            "optional" if is_uppercase => (Priority::May, KeywordSet::Uppercase),
            "may" if word.as_str() != "May" => (Priority::May, select_set(KeywordSet::Extended)),
            "ought" => (Priority::Should, KeywordSet::AnyCase),
            "need" | "needs" | "has" | "have" if suffix.starts_with(" to ") => {
                // `the need to` is a noun, and the other prefixes negate the verb.
                if ["not ", "n't ", "no ", "the "]
                    .iter()
                    .any(|previous_word| prefix.ends_with(previous_word))
                {
                    return None;
                }
                (Priority::Must, KeywordSet::AnyCase)
            }
            "will" | "can" | "cannot" => (Priority::Unstated, KeywordSet::Extended),
            _ => return None,
        };
        (min_keyword_set <= keywords).then_some(priority)
    });
    let is_user_story = || keywords > KeywordSet::Uppercase && USER_STORY_REGEX.is_match(sentence);
    priorities.min().or_else(|| is_user_story().then_some(Priority::Unstated))
}

/// Returns true if `text` declares that the document uses the RFC 2119 keywords.
pub fn is_rfc2119_declaration(text: &str) -> bool {
    ["MUST", "SHOULD", "MAY", "interpreted"].iter().all(|word| text.contains(word))
        && (text.contains("2119") || text.contains("BCP 14"))
}

/// Returns true if `texts` declare the RFC 2119 keywords and also write them in uppercase. Some
/// documents include the declaration and then use lowercase `must` throughout.
pub fn uses_uppercase_keywords<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> bool {
    let count_obligations =
        |keywords| texts.clone().filter(|text| find_obligation(text, keywords).is_some()).count();
    let declaration = texts.clone().find(|text| is_rfc2119_declaration(text));
    declaration.is_some_and(|text| {
        text.contains("only when")
            || 2 * count_obligations(KeywordSet::Uppercase)
                >= count_obligations(KeywordSet::AnyCase)
    })
}

/// Parses `text` that consists only of a priority name, such as `High` in a table cell.
pub fn parse_priority(text: &str) -> Option<Priority> {
    let text = text.to_lowercase().replace('-', " ");
    let text = text.trim_matches(|c: char| !c.is_alphanumeric());
    Some(match text.trim_end_matches(" have").trim_end_matches(" haves") {
        "must" | "shall" | "high" | "critical" | "essential" | "mandatory" | "p0" => Priority::Must,
        "should" | "medium" | "desirable" | "p1" => Priority::Should,
        "may" | "could" | "low" | "optional" | "nice to" | "p2" | "p3" => Priority::May,
        _ => return None,
    })
}

pub fn is_question(sentence: &str) -> bool {
    sentence.trim_end_matches(['*', '_', ')']).ends_with('?') && sentence.contains(' ')
}

pub fn is_undecided(sentence: &str) -> bool {
    static UNDECIDED_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?-u:\b(TBD|TBC|TODO|NEEDS CLARIFICATION)\b)|(?i:(^|(?-u:\b)(is|are|yet|still|remains?) )to be (decided|determined|confirmed)\W*$|^\W*open (question|issue)\W*:)",
        )
    });
    UNDECIDED_REGEX.is_match(sentence)
}

/// Splits `line` into its leading bullet or number and the remaining text.
pub fn split_list_marker(line: &str) -> Option<(&str, &str)> {
    static MARKER_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"^\s*(?:([•◦▪■●○‣·➢✓\u{e000}-\u{f8ff}])\s*|([-*+–o]|\(?(?:[0-9]{1,3}|[a-z]|[ivx]{1,4})[.)]|[0-9]{1,3}(?:\.[0-9]{1,3})+\.?)(?:\s+|$))(?:\[[ xX]\]\s+)?",
        )
    });
    let captures = MARKER_REGEX.captures(line)?;
    Some((captures.get(1).or(captures.get(2))?.as_str(), &line[captures.get(0)?.end()..]))
}

/// Returns the requirement label at the start of `text`, such as `FR-3`, and the offset after it.
pub fn parse_label(text: &str) -> Option<(&str, usize)> {
    static LABEL_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"^[*_`\[(]*((?:(?:REQ|Req|RQ|N?FR|[SUB]R|US|AC)(?:[-_.][A-Z]{1,8})?[-_. ]?|R-?)[0-9]+(?:[.-][0-9]+)*)(?:[*_`\])]*[:.]?[*_`]*(?: [-–—:])?(?: |$)|:)",
        )
    });
    let captures = LABEL_REGEX.captures(text)?;
    Some((captures.get(1)?.as_str(), captures.get(0)?.end()))
}

pub fn is_label(text: &str) -> bool {
    parse_label(text).is_some_and(|(_, end)| end == text.len())
}

/// Returns the first requirement kind whose keywords occur in `text`.
pub fn infer_kind(text: &str) -> Option<RequirementKind> {
    const KIND_KEYWORDS: &[(RequirementKind, &str)] = &[
        (
            RequirementKind::Security,
            "security, secure, encrypt*, authentic*, authoriz*, authoris*, unauthori*, password, \
             credential, tls, privacy, permission, attack*, vulnerab*",
        ),
        (
            RequirementKind::Performance,
            "performance, latency, throughput, response time, per second, millisecond, ms!, \
             scalab*, concurrent user, percentile",
        ),
        (
            RequirementKind::Reliability,
            "reliab*, availability, uptime, backup, recover*, failover, crash",
        ),
        (
            RequirementKind::Usability,
            "usability, accessibility, wcag, screen reader, user friendly, intuitive",
        ),
        (
            RequirementKind::Constraint,
            "constraint, comply, compliance, licence, license, gdpr, compatib*, portab*, maintainab*",
        ),
    ];
    let words = WordList::from_text(text);
    KIND_KEYWORDS.iter().find(|(_, phrases)| words.matches_any(phrases)).map(|(kind, _)| *kind)
}

#[cfg(test)]
mod tests {
    use super::KeywordSet::*;
    use super::Priority::*;
    use super::*;

    #[test]
    fn obligation_depends_on_keyword_set() {
        for (sentence, keywords, expected) in [
            ("It MAY, and _MUST NOT_, wait.", Uppercase, Some(Must)),
            ("It must wait.", Uppercase, None),
            ("It shouldn't wait.", AnyCase, Some(Should)),
            ("A name is required.", AnyCase, Some(Must)),
            ("A name is not required, and need not be required reading.", AnyCase, None),
            ("You do not have to add mustard.", AnyCase, None),
            ("The words \"MUST NOT\" and “SHOULD” are special.", AnyCase, None),
            ("It may rain.", AnyCase, None),
            ("Guests may read.", Extended, Some(May)),
            ("Due in May.", Extended, None),
            ("As a clerk, I want totals.", AnyCase, Some(Unstated)),
        ] {
            assert_eq!(find_obligation(sentence, keywords), expected, "{sentence}");
        }
    }

    #[test]
    fn parse_label_ignores_other_identifiers() {
        assert_eq!(parse_label("**FR-2.1:** Log in"), Some(("FR-2.1", 12)));
        assert_eq!(parse_label("[REQ-AUTH-7] - Log in"), Some(("REQ-AUTH-7", 15)));
        assert!(
            ["UTF-8 is used", "RFC 2119 says", "R2D2 beeps"]
                .iter()
                .all(|text| parse_label(text).is_none())
        );
    }
}
