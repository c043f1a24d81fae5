//! Parses a Markdown file with YAML front matter: a role, a skill or a rule.
//!
//! Only top-level keys with a scalar or a list of scalars are used, so the YAML is parsed as an
//! event stream. No alias is expanded, and each key retains its line number for error messages.

use std::fmt::Display;
use std::str::FromStr;

use strum::VariantNames;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{ScanError, TScalarStyle};

use crate::model::error::{CommandError, ErrorCode};
use crate::model::files::FileReader;
use crate::text;

const MAX_FILE_BYTES: usize = 256 * 1024;

pub struct MarkdownFile {
    pub path: String,
    pub keys: Vec<FrontMatterKey>,
    pub body: String,
}

pub struct FrontMatterKey {
    pub name: String,
    values: Vec<String>,
    path: String,
    line: usize,
}

pub fn create_file_error(location: &str, message: impl Display) -> CommandError {
    CommandError::usage(ErrorCode::BadRole, format!("{location}: {message}"))
        .with_hint("fix the file and commit it on the target")
}

impl MarkdownFile {
    /// Returns the sorted paths of the Markdown files directly in `directory`, except `README.md`.
    pub fn list_paths(files: &dyn FileReader, directory: &str) -> anyhow::Result<Vec<String>> {
        let mut names = files.list_directory(directory)?;
        names.retain(|name| name.ends_with(".md") && !name.eq_ignore_ascii_case("README.md"));
        names.sort();
        Ok(names.iter().map(|name| format!("{directory}/{name}")).collect())
    }

    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, CommandError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(create_file_error(
                path,
                format!("larger than {} KiB", MAX_FILE_BYTES / 1024),
            ));
        }
        let text = str::from_utf8(bytes).map_err(|_| create_file_error(path, "not UTF-8 text"))?;
        let lines: Vec<_> =
            text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')).collect();
        let is_delimiter = |line: &&str| line.trim_end() == "---";
        let start = lines.iter().take_while(|line| line.trim().is_empty()).count();
        let (keys, body) = if lines.get(start).is_some_and(is_delimiter) {
            let length = lines[start + 1..].iter().position(is_delimiter);
            let end = start
                + 1
                + length
                    .ok_or_else(|| create_file_error(path, "no `---` ends the front matter"))?;
            (parse_front_matter(path, &lines[..end])?, &lines[end + 1..])
        } else {
            (Vec::new(), &lines[..])
        };
        Ok(Self { path: path.into(), keys, body: body.join("\n").trim().into() })
    }

    pub fn find_key(&self, name: &str) -> Option<&FrontMatterKey> {
        self.keys.iter().find(|key| key.name == name)
    }
}

/// Returns the file name in `path` without the `.md` extension.
pub fn get_file_stem(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(".md")
}

fn parse_front_matter(path: &str, lines: &[&str]) -> Result<Vec<FrontMatterKey>, CommandError> {
    // The parser treats NUL as the end of input, and would drop the keys after it.
    for (line_number, line) in (1..).zip(lines) {
        let mut characters = line.chars();
        if let Some(character) =
            characters.find(|character| character.is_control() && *character != '\t')
        {
            let message = format!("contains the control character {character:?}");
            return Err(create_file_error(&format!("{path}:{line_number}"), message));
        }
    }
    // Text copied from a web page often contains no-break spaces.
    let lines: Vec<_> = lines.iter().map(|line| line.replace('\u{a0}', " ")).collect();
    let keys = parse_yaml_keys(path, &lines.join("\n"))
        .or_else(|error| parse_yaml_keys(path, &repair_yaml(&lines)).map_err(|_| error));
    keys.map_err(|error| {
        create_file_error(&format!("{path}:{}", error.marker().line()), error.info())
    })
}

/// Repairs common YAML errors in `lines`. An agent's `description` often continues, unindented,
/// with an example dialogue. Only its first line is needed, so the other lines are blanked.
fn repair_yaml(lines: &[String]) -> String {
    let is_key_line = |line: &str| {
        let key = line.split_once(':').map_or("", |(key, _)| key);
        key.starts_with(|character: char| character.is_ascii_lowercase())
            && !key.contains(' ')
            && !["user", "assistant"].contains(&key)
    };
    let mut in_description = false;
    let repaired_lines = lines.iter().map(|line| {
        if is_key_line(line) {
            in_description = line.starts_with("description:");
        } else if in_description {
            return String::new();
        }
        quote_ambiguous_value(line)
    });
    repaired_lines.collect::<Vec<_>>().join("\n")
}

/// Quotes a value that is invalid YAML without quotes, as in `description: Use when: ...` or
/// `paths: **/*.sql`.
fn quote_ambiguous_value(line: &str) -> String {
    match line.split_once(": ").map(|(key, value)| (key, value.trim())) {
        Some((key, value))
            if !key.starts_with([' ', '#', '-'])
                && !value.starts_with(['"', '\'', '[', '|', '>'])
                && (value.contains(": ") || value.ends_with(':') || value.starts_with('*')) =>
        {
            format!("{key}: '{}'", value.replace('\'', "''"))
        }
        _ => line.into(),
    }
}

fn parse_yaml_keys(path: &str, yaml: &str) -> Result<Vec<FrontMatterKey>, ScanError> {
    let mut parser = Parser::new_from_str(yaml);
    let mut keys: Vec<FrontMatterKey> = Vec::new();
    let mut depth = 0;
    let mut in_value = false;
    loop {
        let (event, marker) = parser.next_token()?;
        match event {
            Event::StreamEnd => return Ok(keys),
            Event::Alias(_) => return Err(ScanError::new(marker, "aliases are not supported")),
            Event::SequenceStart(..) | Event::Scalar(..) if depth == 0 && !is_null(&event) => {
                return Err(ScanError::new(marker, "expected `key: value`"));
            }
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => {
                depth -= 1;
                in_value = depth > 1;
            }
            Event::Scalar(name, ..) if depth == 1 && !in_value => {
                if keys.iter().any(|key| key.name == name) {
                    return Err(ScanError::new(marker, &format!("`{name}` is defined twice")));
                }
                keys.push(FrontMatterKey {
                    name,
                    values: Vec::new(),
                    path: path.into(),
                    line: marker.line(),
                });
                in_value = true;
            }
            Event::Scalar(ref value, ..) => {
                if let Some(key) = keys.last_mut().filter(|_| !is_null(&event)) {
                    key.values.push(value.trim().into());
                }
                in_value = depth > 1;
            }
            _ => {}
        }
    }
}

fn is_null(event: &Event) -> bool {
    matches!(event, Event::Scalar(text, TScalarStyle::Plain, ..) if ["", "~", "null"].contains(&&**text))
}

impl FrontMatterKey {
    pub fn create_error(&self, message: impl Display) -> CommandError {
        create_file_error(&format!("{}:{}", self.path, self.line), message)
    }

    pub fn create_unknown_key_error(&self, valid_keys: &[&str]) -> CommandError {
        let suggestion = match text::find_closest_match(&self.name, valid_keys.iter().copied()) {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("the keys are {}", valid_keys.join(", ")),
        };
        self.create_error(format!("unknown key `{}`; {suggestion}", self.name))
    }

    pub fn to_text(&self) -> Option<String> {
        Some(self.values.join(" ")).filter(|text| !text.is_empty())
    }

    /// Returns the items of a YAML list or a comma-separated string. A comma inside parentheses or
    /// braces is not a separator.
    pub fn to_list(&self) -> Vec<String> {
        let mut depth = 0;
        let mut is_separator = move |character| {
            depth += i32::from(matches!(character, '(' | '{'))
                - i32::from(matches!(character, ')' | '}'));
            character == ',' && depth == 0
        };
        let mut items = Vec::new();
        for value in &self.values {
            items.extend(value.split(&mut is_separator).map(|item| item.trim().to_owned()));
        }
        items.retain(|item| !item.is_empty());
        items
    }

    pub fn parse_variant<T: FromStr + VariantNames>(&self) -> Result<T, CommandError> {
        let variant_name = self.to_text().unwrap_or_default().to_lowercase();
        variant_name.parse().map_err(|_| self.create_variant_error(T::VARIANTS))
    }

    pub fn create_variant_error(&self, variants: &[&str]) -> CommandError {
        self.create_error(format!("`{}` must be one of {}", self.name, variants.join(", ")))
    }
}
