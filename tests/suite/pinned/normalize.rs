//! Replaces the values that differ between test runs with placeholders.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

const MAX_LINE_WIDTH: usize = 100;

/// Regular expressions and their replacements, applied in order.
const REPLACEMENTS: &[(&str, &str)] = &[
    (r"\b(?:[0-9a-f]{64}|[0-9a-f]{16})\b", "<digest>"),
    (r"\b[0-9a-f]{32}\b", "<uuid>"),
    (r"\b(?:[0-9a-f]{40}|[0-9a-f]{12}|[0-9a-f]{7,8})\b", "<oid>"),
    (r"\b[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9]{2})?", "<date>"),
    (r"\b[A-Z][a-z]{2} [0-9]{1,2} [0-9]{2}:[0-9]{2}(?::[0-9]{2})?", "<time>"),
    (r"\b[0-9]{10}\b", "<timestamp>"),
    (r"\b(?:[0-9]+m ?)?[0-9]+(?:\.[0-9]+)? ?m?s\b", "<duration>"),
];

/// Keys whose numbers are times, durations, scores or sizes in bytes.
const VOLATILE_NUMBER_KEYS: &str = "bytes latest millis score seconds shared_bytes";

/// Keys whose strings are prose, even if they are one word long.
const PROSE_KEYS: &str = "hint message text";

/// Keys whose strings are identifiers or commands, even if they contain spaces.
const VERBATIM_KEYS: &str = "command done_when kind run step uses.what value";

/// Replaces `root`, object ids, digests, times and durations in `text`.
pub fn normalize_text(text: &str, root: &Path) -> String {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        // ASCII word boundaries compile much faster in a debug build.
        let compile = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).unwrap();
        REPLACEMENTS.iter().map(|(pattern, placeholder)| (compile(pattern), *placeholder)).collect()
    });
    let mut text = text.replace(root.to_str().unwrap(), "<root>");
    for (pattern, placeholder) in PATTERNS.iter() {
        text = pattern.replace_all(&text, *placeholder).into_owned();
    }
    text
}

/// Replaces volatile values and prose in `value`. Keys, nulls and enum words are unchanged.
pub fn normalize_json(value: &mut Value, root: &Path) {
    normalize_field("", value, root);
}

/// `path` is the keys from the root object to `value`, each preceded by a dot.
fn normalize_field(path: &str, value: &mut Value, root: &Path) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                normalize_field(&format!("{path}.{key}"), field, root);
            }
        }
        Value::Array(items) => {
            for item in items {
                normalize_field(path, item, root);
            }
        }
        Value::Number(number) => {
            let is_timestamp = number.as_i64().is_some_and(|number| number > 1_000_000_000);
            if is_timestamp || ends_with_key(path, VOLATILE_NUMBER_KEYS) {
                *value = "<number>".into();
            }
        }
        Value::String(text) if is_prose(path, text) => *text = "<text>".to_owned(),
        Value::String(text) => *text = normalize_text(text, root),
        Value::Null | Value::Bool(_) => {}
    }
}

fn is_prose(path: &str, text: &str) -> bool {
    let is_sentence = text.contains(char::is_whitespace) && !ends_with_key(path, VERBATIM_KEYS);
    is_sentence || ends_with_key(path, PROSE_KEYS)
}

fn ends_with_key(path: &str, keys: &str) -> bool {
    keys.split(' ').any(|key| path.ends_with(&format!(".{key}")))
}

/// Formats `value` with one line for each object or array that fits in [`MAX_LINE_WIDTH`].
pub fn format_json(value: &Value) -> String {
    format_indented(value, "")
}

fn format_indented(value: &Value, indent: &str) -> String {
    let compact = value.to_string();
    if indent.len() + compact.len() <= MAX_LINE_WIDTH {
        return compact;
    }
    let inner = format!("{indent}  ");
    match value {
        Value::Object(fields) => {
            let lines: Vec<_> = fields
                .iter()
                .map(|(key, field)| format!("{inner}{key:?}: {}", format_indented(field, &inner)))
                .collect();
            format!("{{\n{}\n{indent}}}", lines.join(",\n"))
        }
        Value::Array(items) => {
            let lines: Vec<_> = items
                .iter()
                .map(|item| format!("{inner}{}", format_indented(item, &inner)))
                .collect();
            format!("[\n{}\n{indent}]", lines.join(",\n"))
        }
        _ => compact,
    }
}
