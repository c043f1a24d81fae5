//! Finds added lines that look like stubs. Matches are only reported to a reviewer, because they
//! include false positives: an abstract method also raises `NotImplementedError`.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::run::triage;
use crate::text;

const MAX_STUB_COUNT: usize = 40;

static STUB_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\b(todo|unimplemented)!\s*[(\[{]",
        r"\bNotImplemented(Error|Exception)\b",
        r"\b(TODO|FIXME|XXX)\b",
        r#"(?i)["'`#/] *(not (yet )?implemented|implement (me|this)|stub\b|placeholder (impl|for)|in a real impl)"#,
    ];
    Regex::new(&format!("(?-u){}", patterns.map(|pattern| format!("(?:{pattern})")).join("|")))
        .expect("the stub patterns are valid regular expressions")
});

/// Returns the stubs that `patch`, in git's format, adds, each as `path:line: text`. Documentation
/// files are skipped.
pub fn find_stubs(patch: &str) -> Vec<String> {
    let mut stubs = Vec::new();
    let mut path = "";
    let mut line_number = 0_u64;
    let mut in_hunk = false;
    for line in patch.lines() {
        if line.starts_with("diff --git ") {
            in_hunk = false;
        } else if let Some(name) = line.strip_prefix("+++ ").filter(|_| !in_hunk) {
            path = name.trim_end().strip_prefix("b/").unwrap_or(name);
        } else if let Some(ranges) = line.strip_prefix("@@ ") {
            let start = ranges
                .split_once('+')
                .and_then(|(_, new_range)| new_range.split([',', ' ']).next());
            line_number = start.and_then(|start| start.parse().ok()).unwrap_or(0);
            in_hunk = true;
        } else if in_hunk && line.starts_with([' ', '+']) {
            if line.starts_with('+')
                && STUB_REGEX.is_match(line)
                && !triage::is_documentation(&path.into())
            {
                stubs.push(format!(
                    "{path}:{line_number}: {}",
                    text::truncate_to_line(&line[1..], 160)
                ));
            }
            line_number = line_number.saturating_add(1);
        }
        if stubs.len() == MAX_STUB_COUNT {
            break;
        }
    }
    stubs
}

#[cfg(test)]
mod tests {
    #[test]
    fn reports_only_added_code_lines() {
        let patch = "diff --git a/a.rs b/a.rs\n--- a/a.rs\n+++ b/a.rs\n@@ -4,3 +4,4 @@\n // TODO old\n\
            -todo!()\n+let todos = 1;\n+++ x; todo!()\n+throw new Error(\"Not implemented\")\n\
            diff --git a/b.md b/b.md\n--- /dev/null\n+++ b/b.md\n@@ -0,0 +1 @@\n+TODO\n";
        assert_eq!(
            super::find_stubs(patch),
            ["a.rs:6: ++ x; todo!()", "a.rs:7: throw new Error(\"Not implemented\")"]
        );
    }
}
