//! Removes the quotes of a word, expands what is known, and parses its command substitutions.
//!
//! `brush_parser::word` is not used: it takes exponential time on a repeated `$((a[`, recurses
//! without a limit, and keeps its inputs in a global cache. The tokenizer of `brush-parser` still
//! determines where each expansion ends.

use super::parser::Parser;
use super::tokenizer::measure_expansion;
use super::{ShellError, UNKNOWN};
use crate::text;

/// The quoting context of a character.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Unquoted,
    DoubleQuoted,
    /// A here-document body or an arithmetic expression, where quotes are ordinary characters.
    Document,
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

impl Parser {
    /// Returns the value of the word `source`, and appends the steps of its substitutions.
    pub(super) fn expand_word(&mut self, source: &str) -> Result<String, ShellError> {
        let (prefix, rest) = source.split_at(source.find('/').unwrap_or(source.len()));
        let is_user_character =
            |character| is_name_character(character) || "+-.".contains(character);
        let directory = match prefix.strip_prefix('~') {
            Some("") => self.home_directory.clone(),
            Some(user) if user.chars().all(is_user_character) => UNKNOWN.to_owned(),
            _ => return self.expand_text(source, Quoting::Unquoted),
        };
        Ok(directory + &self.expand_text(rest, Quoting::Unquoted)?)
    }

    /// Returns the value of `source`, which starts in the context `quoting`, and appends the steps
    /// of its substitutions.
    pub(super) fn expand_text(
        &mut self,
        source: &str,
        mut quoting: Quoting,
    ) -> Result<String, ShellError> {
        let mut value = String::new();
        let mut rest = source;
        while let Some(character) = rest.chars().next() {
            let tail = &rest[character.len_utf8()..];
            rest = match (character, quoting) {
                ('\\', _) => remove_escape(tail, quoting, &mut value),
                ('\'', Quoting::Unquoted) => {
                    let (literal, tail) = tail.split_once('\'').unwrap_or((tail, ""));
                    value.push_str(literal);
                    tail
                }
                ('"', Quoting::Unquoted) => {
                    quoting = Quoting::DoubleQuoted;
                    tail
                }
                ('"', Quoting::DoubleQuoted) => {
                    quoting = Quoting::Unquoted;
                    tail
                }
                ('$', Quoting::Unquoted) if tail.starts_with('\'') => {
                    decode_ansi_c_string(&tail[1..], &mut value)
                }
                ('$', Quoting::Unquoted) if tail.starts_with('"') => tail,
                ('$', _) => self.expand_dollar(rest, quoting, &mut value)?,
                ('`', _) => {
                    value.push_str(UNKNOWN);
                    self.parse_backquotes(tail, quoting)?
                }
                _ => {
                    value.push(character);
                    tail
                }
            };
        }
        Ok(value)
    }

    /// Appends to `value` the expansion at the start of `source`, and returns the text after it.
    fn expand_dollar<'a>(
        &mut self,
        source: &'a str,
        quoting: Quoting,
        value: &mut String,
    ) -> Result<&'a str, ShellError> {
        let tail = &source[1..];
        let (is_home, length) = match tail.chars().next() {
            Some('(') => {
                let length = measure_expansion(source, ')', &mut self.budget)?;
                let body = &source[2..length - 1];
                if is_arithmetic(body) {
                    self.expand_nested_text(body, Quoting::Document)?;
                } else {
                    self.parse_substitution(body)?;
                }
                (false, length)
            }
            Some('{') => {
                let length = measure_expansion(source, '}', &mut self.budget)?;
                let body = &source[2..length - 1];
                if body.starts_with([' ', '\t', '\n', '|']) {
                    // `${ command; }` and `${| command; }` of bash 5.3.
                    self.parse_substitution(&body[1..])?;
                } else if quoting == Quoting::Unquoted {
                    self.expand_nested_text(body, Quoting::Unquoted)?;
                } else {
                    self.expand_nested_text(body, Quoting::Document)?;
                }
                (is_home_expansion(body), length)
            }
            Some('0'..='9' | '@' | '*' | '#' | '?' | '-' | '$' | '!' | '[') => (false, 2),
            Some(character) if is_name_character(character) => {
                let name_length = tail.len() - tail.trim_start_matches(is_name_character).len();
                (&tail[..name_length] == "HOME", 1 + name_length)
            }
            _ => {
                value.push('$');
                return Ok(tail);
            }
        };
        value.push_str(if is_home { &self.home_directory } else { UNKNOWN });
        Ok(&source[length..])
    }

    fn expand_nested_text(&mut self, source: &str, quoting: Quoting) -> Result<(), ShellError> {
        self.with_nesting(|parser| parser.expand_text(source, quoting).map(drop))
    }

    /// Parses the command in `source` up to the closing backquote, and returns the text after it.
    fn parse_backquotes<'a>(
        &mut self,
        source: &'a str,
        quoting: Quoting,
    ) -> Result<&'a str, ShellError> {
        let mut code = String::new();
        let mut rest = source;
        while let Some(index) = rest.find(['\\', '`']) {
            code.push_str(&rest[..index]);
            let tail = &rest[index + 1..];
            if rest[index..].starts_with('`') {
                self.parse_substitution(&code)?;
                return Ok(tail);
            }
            let escapes = if quoting == Quoting::Unquoted { Quoting::Document } else { quoting };
            rest = remove_escape(tail, escapes, &mut code);
        }
        let excerpt = text::truncate_to_line(source, 60);
        Err(ShellError::Syntax(format!("the backquote before `{excerpt}` is not closed")))
    }

    /// Parses `code`, the body of a command substitution, as a subshell.
    pub(super) fn parse_substitution(&mut self, code: &str) -> Result<(), ShellError> {
        let result =
            self.with_subshell(|parser| parser.with_nesting(|parser| parser.parse_source(code)));
        result.map_err(|error| match error {
            ShellError::Syntax(description) if !description.ends_with(SUBSTITUTION_NOTE) => {
                ShellError::Syntax(description + SUBSTITUTION_NOTE)
            }
            _ => error,
        })
    }
}

/// The suffix of a syntax error whose line number is relative to a substitution.
const SUBSTITUTION_NOTE: &str = " (inside `$(...)` or backquotes)";

/// Returns true if `$(body)` is an arithmetic expansion: `body` is one parenthesized group.
fn is_arithmetic(body: &str) -> bool {
    let Some(expression) = body.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else {
        return false;
    };
    let final_depth = expression.bytes().try_fold(0_usize, |depth, byte| match byte {
        b'(' => Some(depth + 1),
        b')' => depth.checked_sub(1),
        _ => Some(depth),
    });
    final_depth.is_some()
}

/// Returns true if `${body}` is the value of `HOME` whenever that is set, as `${HOME:?}` is.
fn is_home_expansion(body: &str) -> bool {
    body.strip_prefix("HOME").is_some_and(|operator| {
        operator.is_empty() || operator.trim_start_matches(':').starts_with(['-', '=', '?'])
    })
}

/// Appends to `value` the escape sequence whose backslash precedes `source`, and returns the text
/// after it.
fn remove_escape<'a>(source: &'a str, quoting: Quoting, value: &mut String) -> &'a str {
    let mut characters = source.chars();
    match (characters.next(), quoting) {
        (Some('\n'), _) => {}
        (Some(character @ ('$' | '`' | '\\')), _)
        | (Some(character @ '"'), Quoting::DoubleQuoted)
        | (Some(character), Quoting::Unquoted) => value.push(character),
        _ => {
            value.push('\\');
            return source;
        }
    }
    characters.as_str()
}

/// Appends to `value` the `$'...'` string whose content starts `source`, and returns the text after
/// its closing quote.
fn decode_ansi_c_string<'a>(source: &'a str, value: &mut String) -> &'a str {
    let mut bytes = Vec::new();
    let mut rest = source;
    loop {
        let (literal, tail) = rest.split_at(rest.find(['\\', '\'']).unwrap_or(rest.len()));
        bytes.extend(literal.as_bytes());
        if let Some(escape) = tail.strip_prefix('\\') {
            rest = decode_ansi_c_escape(escape, &mut bytes);
        } else {
            // A NUL ends the string's value.
            let content = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            value.push_str(&String::from_utf8_lossy(content));
            return tail.strip_prefix('\'').unwrap_or(tail);
        }
    }
}

/// Appends to `bytes` the escape sequence whose backslash precedes `source`, and returns the text
/// after it.
fn decode_ansi_c_escape<'a>(source: &'a str, bytes: &mut Vec<u8>) -> &'a str {
    const NAMES: &[u8] = b"abeEfnrtv\\'\"?";
    const VALUES: &[u8] = b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?";
    let first_byte = source.bytes().next();
    if let Some(index) = NAMES.iter().position(|&name| Some(name) == first_byte) {
        bytes.push(VALUES[index]);
        return &source[1..];
    }
    let (digits, radix, max_digit_count) = match first_byte {
        Some(b'x') => (&source[1..], 16, 2),
        Some(b'u') => (&source[1..], 16, 4),
        Some(b'U') => (&source[1..], 16, 8),
        _ => (source, 8, 3),
    };
    let candidates = digits.chars().take(max_digit_count);
    let digit_count = candidates.take_while(|digit| digit.is_digit(radix)).count();
    let Ok(number) = u32::from_str_radix(&digits[..digit_count], radix) else {
        bytes.push(b'\\');
        return source;
    };
    if matches!(first_byte, Some(b'u' | b'U')) {
        let character = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
        bytes.extend(character.to_string().bytes());
    } else {
        bytes.push(number as u8);
    }
    &digits[digit_count..]
}
