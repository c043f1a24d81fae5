//! Extracts a short excerpt from a failed command's output: the first errors and failing tests with
//! their context lines, or the tail of the output if no pattern matches.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::counts::go;
use crate::text::shell::FAILED_LINE_PREFIX;

const MAX_DETAIL_LINES: usize = 45;
const MAX_SUMMARY_LINES: usize = 15;
const MAX_TAIL_LINES: usize = 25;
const MAX_LINE_CHARS: usize = 300;

/// Patterns for the first line of an error, each with its context line counts before and after.
const DETAIL_PATTERNS: &[(&str, usize, usize)] = &[
    // rustc, clippy and rustfmt
    (r"^error(\[\w+\])?: |^Diff in ", 0, 12),
    (r"^thread '.*panicked at ", 0, 5),
    // pytest and unittest
    (r"^_{3,} .* _{3,}$|^[E>] {2,}\S|^\S+\.py:\d+: \w+(Error|Exception)?$", 0, 0),
    (r"^(FAIL|ERROR): \w+ \(", 0, 10),
    (r"^\w+(Error|Exception)\b.*: ", 4, 0),
    // go
    (r"^\s*--- FAIL: |^panic: ", 0, 8),
    // jest, vitest and node's own runner
    (r"^\s*● |^ FAIL  .* > |^\s*not ok \d+ |^✖ .*ms\)$", 0, 14),
    // Minitest and RSpec
    (r"^[\w:]+#test_.*:$", 0, 2),
    (r"^\s+Failure/Error: ", 1, 4),
    // tsc, and any tool that prefixes errors with file:line
    (
        r"error TS\d+: |^(vet: )?\S+\.\w+:\d+(:\d+)?: (\S+ ?)?([Ee]rror|[A-Z]\d+ )|^(vet: )?\S+\.go:\d+:\d+: ",
        0,
        0,
    ),
    // ruff
    (r"^[A-Z]+\d{3,4} |^Would reformat: ", 0, 5),
];

/// The pattern for summary lines, which name a failure without its cause.
const SUMMARY_PATTERN: &str = r"^test \S+ .*FAILED$|^test result: FAILED|^(FAILED|ERROR) \S|^=+ .*\b(failed|errors?)\b.* =+$|^FAIL\s+\S+|^\s*Tests:?\s+\d+ failed|^g?make(\[\d+\])?: \*\*\* |^error: (could not compile|test failed|[Rr]ecipe)";

/// The pattern for lines that end an error's context.
const CONTEXT_END_PATTERN: &str = r"^\s*(Compiling|Checking|Running|warning|note: run with|stack backtrace|failures:|ok\s|FAIL$|Test Suites:|Ran \d+ test|# )";

struct CompiledPatterns {
    details: Vec<(Regex, usize, usize)>,
    summary: Regex,
    context_end: Regex,
}

static PATTERNS: LazyLock<CompiledPatterns> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("the built-in patterns are valid");
    let details = DETAIL_PATTERNS
        .iter()
        .map(|&(pattern, lines_before, lines_after)| (compile(pattern), lines_before, lines_after));
    CompiledPatterns {
        details: details.collect(),
        summary: compile(SUMMARY_PATTERN),
        context_end: compile(CONTEXT_END_PATTERN),
    }
});

pub(super) fn extract_excerpt(output: &str) -> String {
    let lines = output.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let lines = go::condense_verbose_output(lines);
    let is_summary = |index: &usize| PATTERNS.summary.is_match(lines[*index]);
    let mut selected_indices = BTreeSet::new();
    for index in (0..lines.len()).filter(|index| !is_summary(index)) {
        let matching_rule =
            PATTERNS.details.iter().find(|(pattern, ..)| pattern.is_match(lines[index]));
        let Some(&(_, lines_before, lines_after)) = matching_rule else { continue };
        let is_context =
            |index: &usize| !is_summary(index) && !PATTERNS.context_end.is_match(lines[*index]);
        selected_indices.extend(index.saturating_sub(lines_before)..=index);
        selected_indices.extend((index + 1..lines.len()).take(lines_after).take_while(is_context));
        if selected_indices.len() >= MAX_DETAIL_LINES {
            break;
        }
    }
    if selected_indices.is_empty() {
        selected_indices.extend(lines.len().saturating_sub(MAX_TAIL_LINES)..lines.len());
    }
    let mut summary_indices: Vec<usize> = (0..lines.len()).filter(is_summary).collect();
    // Always include the last summary line, which has the failure count.
    let last_summary = summary_indices.pop();
    selected_indices
        .extend(summary_indices.into_iter().take(MAX_SUMMARY_LINES).chain(last_summary));
    selected_indices.extend(lines.iter().rposition(|line| line.contains(FAILED_LINE_PREFIX)));
    let excerpt_lines = selected_indices
        .into_iter()
        .map(|index| lines[index].chars().take(MAX_LINE_CHARS).collect());
    excerpt_lines.collect::<Vec<String>>().join("\n")
}

/// Returns the missing program that caused `exit_code`, according to the tail of `output`.
pub(super) fn find_missing_program(output: &str, exit_code: i32) -> Option<&str> {
    let tail_lines = || output.lines().rev().filter(|line| !line.is_empty()).take(8);
    // `make` and `just` exit with their own status and print the shell's.
    let is_nested_127 =
        tail_lines().any(|line| line.ends_with("Error 127") || line.ends_with("code 127"));
    let shell_match = tail_lines().filter(|_| exit_code == 127 || is_nested_127).find_map(|line| {
        let suffixes = [": not found", ": command not found", ": No such file or directory"];
        suffixes.iter().find_map(|suffix| line.strip_suffix(suffix))?.rsplit(": ").next()
    });
    let find_toolchain_match = || {
        tail_lines().find_map(|line| {
            let rustup_prefix =
                line.split_once(" is not installed for the toolchain").map(|(prefix, _)| prefix);
            // A module missing from the checkout's `.venv` depends on the commit, not on the host.
            let python_module = line
                .split_once(": No module named ")
                .filter(|(interpreter, _)| {
                    interpreter.starts_with('/') && !interpreter.contains("/.venv/")
                })
                .map(|(_, module)| module);
            line.strip_prefix("error: no such command: ")
                .or(rustup_prefix.and_then(|prefix| prefix.strip_prefix("error: ")))
                .or(python_module
                    .filter(|module| ["pytest", "mypy", "ruff", "pip"].contains(module)))
        })
    };
    Some(shell_match.or_else(find_toolchain_match)?.trim_matches(['\'', '`', '‘', '’']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_errors_from_build_output() {
        let progress = "   Compiling something v1\n".repeat(100);
        for expected in [
            "error[E0425]: cannot find function `old`\n --> src/a.rs:2:5",
            "test a::b ... FAILED\nthread 'a::b' panicked at src/a.rs:9:5:\nleft: 1",
            "____ test_a ____\n>       assert f() == 2\nE       assert 1 == 2\nFAILED t.py::test_a",
            "--- FAIL: TestA (0.00s)\n    a_test.go:7: got 1\nFAIL\tx/a\t0.002s",
            "./a.go:3:2: undefined: old",
            "  ● sum › adds\n    Expected: 3\nTests:       1 failed, 1 total",
            " FAIL  a.test.ts > adds\nAssertionError: expected 1 to be 2",
            "src/a.ts(3,1): error TS2304: Cannot find name 'old'.",
            "a.c:3:1: error: expected ';'\nmake: *** [Makefile:2: a] Error 1",
        ] {
            let prefix = if expected.contains("AssertionError") { "" } else { &progress };
            assert_eq!(extract_excerpt(&format!("{prefix}{expected}\n{progress}")), expected);
        }
    }

    #[test]
    fn falls_back_to_tail_and_limits_excerpt_length() {
        let numbers: String = (1..=100).map(|number| format!("{number}\n")).collect();
        let excerpt = extract_excerpt(&numbers);
        assert!(excerpt.starts_with("76\n") && excerpt.ends_with("100"));
        let large_output = "error: no\ntest a ... FAILED\n".repeat(5000);
        assert!(extract_excerpt(&large_output).lines().count() < 80);
    }

    #[test]
    fn detects_missing_program() {
        for (output, exit_code, expected_program) in [
            ("/bin/sh: 1: pytest: not found", 127, Some("pytest")),
            ("bash: line 1: go: command not found", 127, Some("go")),
            ("make: ruff: No such file or directory\nmake: *** [a] Error 127", 2, Some("ruff")),
            ("/usr/bin/env: 'node': No such file or directory", 127, Some("node")),
            ("error: no such command: `nextest`\n\nhelp: view all", 101, Some("nextest")),
            ("/usr/bin/python3: No module named pytest", 1, Some("pytest")),
            ("ModuleNotFoundError: No module named 'app'", 1, None),
            ("cat: data.txt: No such file or directory", 1, None),
        ] {
            assert_eq!(find_missing_program(output, exit_code), expected_program, "{output}");
        }
    }
}
