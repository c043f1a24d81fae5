//! Fuzzes pattern parsing, matching and overlap detection.

use crate::model::contract::pattern::Pattern;
use crate::model::path::RepoPath;

const PATTERNS: &[&str] = &[
    "src/api/**",
    "**/*.{js,ts}",
    "./app/[id]/*.tsx",
    "/docs/",
    "a/**/b/**/c?.md",
    "{src,tests/{unit,e2e}}/*_test.*",
    r"odd\*name\{1\}",
    "*a*b*c*",
    "Données/été.txt",
];

#[test]
fn pattern_matching_and_overlap_are_consistent() {
    super::run_fuzzer("patterns", PATTERNS, |input, rng| {
        let other_input = super::mutate::generate_input(PATTERNS, rng);
        let [parse_result, other_result] =
            [input, &other_input].map(|bytes| String::from_utf8_lossy(bytes).parse::<Pattern>());
        let pattern = match parse_result {
            Ok(pattern) => pattern,
            Err(error) => return super::assert_usage_error(error),
        };
        let path = RepoPath::new(input);
        assert!(
            pattern.matches_anywhere(&path) || !pattern.matches(&path),
            "`forbid` would fail open"
        );
        for other_pattern in [Ok(pattern.clone()), other_result].into_iter().flatten() {
            let shared_path = pattern.find_overlap(&other_pattern);
            assert_eq!(
                shared_path.is_some(),
                other_pattern.find_overlap(&pattern).is_some(),
                "{other_pattern}"
            );
            if let Some(path) = shared_path {
                assert!(
                    pattern.matches(&path) && other_pattern.matches(&path),
                    "{path} and {other_pattern}"
                );
                // Parsing may fail, because a path can exceed the maximum pattern length.
                let literal_result = Pattern::escape_literal(&path).parse::<Pattern>();
                assert!(literal_result.ok().is_none_or(|literal| literal.matches(&path)), "{path}");
            }
        }
    });
}
