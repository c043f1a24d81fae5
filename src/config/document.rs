//! A parsed TOML file that retains source spans, so that every error includes a line number.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::model::error::{CommandError, ErrorCode};
use crate::text;

const MAX_FILE_BYTES: usize = 4 << 20;

pub(super) type TomlNode<'i> = Spanned<DeValue<'i>>;

/// One segment of a key path: a table key or an array index.
#[derive(Clone, Copy)]
pub(super) enum KeySegment<'a> {
    Key(&'a str),
    Index(usize),
}

pub(super) struct TomlDocument {
    label: String,
    /// The code for all errors in this file.
    error_code: ErrorCode,
    text: String,
}

impl TomlDocument {
    pub fn new(bytes: &[u8], label: &str, error_code: ErrorCode) -> Result<Self, CommandError> {
        if bytes.len() > MAX_FILE_BYTES {
            let message =
                format!("{label} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
            return Err(CommandError::usage(error_code, message)
                .with_hint("move long text into separate files"));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = compute_line_number(bytes, error.valid_up_to());
            CommandError::usage(error_code, format!("{label}:{line}: this is not UTF-8 text"))
                .with_hint("save the file as UTF-8")
        })?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Ok(Self { label: label.to_owned(), error_code, text })
    }

    pub fn read_file(path: &Path, error_code: ErrorCode) -> Result<Self, CommandError> {
        let label = text::escape_bytes(path.as_os_str().as_encoded_bytes());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                CommandError::usage(error_code, format!("cannot read {label}: {error}"))
                    .with_hint("pass the path of a TOML file")
            })?;
        Self::new(&bytes, &label, error_code)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse_root(&self) -> Result<TomlNode<'_>, CommandError> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line =
                self.text.lines().nth(compute_line_number(self.text.as_bytes(), span.start) - 1);
            let excerpt =
                text::truncate_to_line(&text::escape_bytes(line.unwrap_or("").as_bytes()), 80);
            self.create_error(span, error.message())
                .with_hint(format!("correct the TOML at: {excerpt}"))
        })?;
        Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
    }

    pub fn create_error(&self, span: Range<usize>, message: impl Display) -> CommandError {
        let line = compute_line_number(self.text.as_bytes(), span.start);
        CommandError::usage(self.error_code, format!("{}:{line}: {message}", self.label))
    }

    /// Creates an error at the line of the longest prefix of `path` that exists in the file.
    pub fn create_key_error(&self, path: &[KeySegment], message: impl Display) -> CommandError {
        let mut span = 0..0;
        if let Ok(root) = self.parse_root() {
            let mut node = &root;
            for segment in path {
                let child = match *segment {
                    KeySegment::Key(key) => node.get_ref().get(key),
                    KeySegment::Index(index) => node.get_ref().get(index),
                };
                let Some(child) = child else { break };
                node = child;
                span = child.span();
            }
        }
        self.create_error(span, message)
    }

    /// Deserializes `node` as a `T`. `extra_keys` lists the dotted keys that are valid in this file
    /// but were already removed from `node`, so that they are still suggested for a misspelled key.
    pub fn decode_node<T: DeserializeOwned>(
        &self,
        node: TomlNode,
        extra_keys: &[&str],
    ) -> Result<T, CommandError> {
        let node_span = node.span();
        T::deserialize(ValueDeserializer::from(node)).map_err(|error| {
            let span = error.span().unwrap_or(node_span);
            let path = self
                .parse_root()
                .ok()
                .and_then(|root| find_key_path(&root, &span))
                .unwrap_or_default();
            let (message, hint) = translate_serde_error(error.message(), &path, extra_keys);
            self.create_error(span, message).with_hint(hint)
        })
    }
}

/// Removes and returns the value at the dotted `key`. Also removes parent tables that become empty.
pub(super) fn remove_key<'i>(node: &mut TomlNode<'i>, key: &str) -> Option<TomlNode<'i>> {
    let DeValue::Table(table) = node.get_mut() else { return None };
    let Some((table_name, nested_key)) = key.split_once('.') else { return table.remove(key) };
    let child = table.get_mut(table_name)?;
    let removed_node = remove_key(child, nested_key);
    if child.get_ref().as_table().is_some_and(|table| table.is_empty()) {
        table.remove(table_name);
    }
    removed_node
}

/// Returns a hint for the unknown name `input`: the closest match in `valid_names`, or all of them.
pub(super) fn format_suggestion(input: &str, valid_names: &[&str]) -> String {
    match text::find_closest_match(input, valid_names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of: {}", valid_names.join(", ")),
    }
}

fn compute_line_number(bytes: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &bytes[..offset.min(bytes.len())]).count()
}

/// Returns the key path of the key or value at `span`.
fn find_key_path(node: &TomlNode, span: &Range<usize>) -> Option<Vec<String>> {
    let child_path = match node.get_ref() {
        DeValue::Array(items) => items.iter().find_map(|item| find_key_path(item, span)),
        DeValue::Table(table) => table.iter().find_map(|(key, value)| {
            let rest =
                find_key_path(value, span).or_else(|| (key.span() == *span).then(Vec::new))?;
            Some([vec![text::escape_bytes(key.get_ref().as_bytes())], rest].concat())
        }),
        _ => None,
    };
    child_path.or_else(|| (node.span() == *span).then(Vec::new))
}

/// Converts `serde_message` into a message and a hint that use TOML terminology.
fn translate_serde_error(
    serde_message: &str,
    path: &[String],
    extra_keys: &[&str],
) -> (String, String) {
    let key = path.join(".");
    let (cause, expected) = serde_message.rsplit_once(", expected ").unwrap_or((serde_message, ""));
    let mut valid_names: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    if cause.starts_with("unknown field")
        && let Some(field_name) = path.last()
    {
        let table_prefix = &key[..key.len() - field_name.len()];
        valid_names.extend(
            extra_keys.iter().filter_map(|key| key.strip_prefix(table_prefix)?.split('.').next()),
        );
        valid_names.sort_unstable();
        valid_names.dedup();
        return (format!("unknown key `{key}`"), format_suggestion(field_name, &valid_names));
    }
    if let Some(variant) = cause.strip_prefix("unknown variant ") {
        let hint = format_suggestion(variant.trim_matches('`'), &valid_names);
        return (format!("`{key}` cannot be {variant}"), hint);
    }
    if let Some(field_name) = cause.strip_prefix("missing field ") {
        return (
            format!("this `{key}` has no {field_name}"),
            format!("add the key {field_name} to it"),
        );
    }
    let Some(actual) =
        cause.strip_prefix("invalid type: ").or(cause.strip_prefix("invalid value: "))
    else {
        return (format!("`{key}`: {serde_message}"), format!("correct the value of `{key}`"));
    };
    let (expected_type, example) = match expected {
        "a sequence" if actual == "map" => ("a list", format!("[[{key}]]")),
        "a sequence" => ("a list", r#"["...", "..."]"#.to_owned()),
        "a string" => ("a string", r#""...""#.to_owned()),
        "a boolean" => ("true or false", "true".to_owned()),
        "a duration" => ("a duration", r#""10m""#.to_owned()),
        "usize" | "u32" | "u64" => ("a whole number", "5".to_owned()),
        _ if expected == "a map" || expected.starts_with("struct") => {
            ("a table", format!("[{key}]"))
        }
        _ => (expected, "the manual shows".to_owned()),
    };
    let actual_type = match actual {
        "map" => "a table".to_owned(),
        "sequence" => "a list".to_owned(),
        description => text::truncate_to_line(description, 60),
    };
    (
        format!("`{key}` must be {expected_type}, not {actual_type}"),
        format!("write it as {example}"),
    )
}
