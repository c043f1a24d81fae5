//! Validates the syntax of a pattern and expands its braces.

use bstr::ByteSlice;

use crate::model::error::{CommandError, ErrorCode};
use crate::text;

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_ALTERNATIVE_COUNT: usize = 256;

/// Returns the alternatives of the pattern `source`, with braces expanded and escapes preserved.
pub fn expand_alternatives(source: &str) -> Result<Vec<Vec<u8>>, CommandError> {
    // The fix is part of the message, because deserialization preserves only the message.
    let create_error = |reason: &str| {
        let excerpt = text::truncate_to_line(&text::escape_bytes(source.as_bytes()), 80);
        CommandError::usage(ErrorCode::BadPattern, format!("the pattern '{excerpt}' {reason}"))
    };
    let pattern = trim_whitespace(source.as_bytes());
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(create_error(&format!("is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    check_characters(pattern).map_err(|reason| create_error(&reason))?;
    let mut rest = pattern;
    let expansions = expand_sequence(&mut rest, false).map_err(|reason| create_error(&reason))?;
    for alternative in &expansions {
        if alternative.is_empty() {
            return Err(create_error("is empty; write '**' for every path"));
        }
        if alternative.starts_with(b"!") {
            return Err(create_error(
                "starts with '!', but patterns cannot be negated; use `forbid`",
            )
            .with_hint("leave paths out with --forbid PATTERN, or write '\\!' for a literal '!'"));
        }
        if alternative.split_str("/").any(|name| name == b"..") {
            return Err(create_error("contains '..'; write it from the repository's root"));
        }
    }
    Ok(expansions)
}

/// Returns `pattern` without leading and trailing whitespace, except an escaped space.
fn trim_whitespace(pattern: &[u8]) -> &[u8] {
    let pattern = pattern.trim_ascii_start();
    let trimmed_pattern = pattern.trim_ascii_end();
    let escaped_space_count =
        trimmed_pattern.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2;
    &pattern[..pattern.len().min(trimmed_pattern.len() + escaped_space_count)]
}

fn check_characters(pattern: &[u8]) -> Result<(), String> {
    let mut bytes = pattern.iter();
    while let Some(&byte) = bytes.next() {
        if byte == 0 {
            return Err("contains a NUL byte, which no path can".into());
        }
        let is_escapable = |next_byte: &u8| {
            *next_byte == b' ' || next_byte.is_ascii_punctuation() && *next_byte != b'/'
        };
        if byte == b'\\' && !bytes.next().is_some_and(is_escapable) {
            return Err("has a '\\' that escapes nothing; separate directories with '/'".into());
        }
    }
    Ok(())
}

/// Expands `rest` up to its end or, if `in_braces`, up to the next `,` or `}`.
fn expand_sequence(rest: &mut &[u8], in_braces: bool) -> Result<Vec<Vec<u8>>, String> {
    let mut expansions = vec![Vec::new()];
    loop {
        let length = match rest.first() {
            None if in_braces => return Err("has a '{' that is never closed".into()),
            None => return Ok(expansions),
            Some(b',' | b'}') if in_braces => return Ok(expansions),
            Some(b'}') => return Err("has a '}' that closes nothing; write '\\}' for it".into()),
            Some(b'{') => {
                let suffixes = expand_braces(rest)?;
                check_alternative_count(expansions.len() * suffixes.len())?;
                let append_suffixes = |prefix: &Vec<u8>| -> Vec<_> {
                    suffixes.iter().map(|suffix| [&prefix[..], suffix].concat()).collect()
                };
                expansions = expansions.iter().flat_map(append_suffixes).collect();
                continue;
            }
            Some(b'\\') => 2,
            Some(_) => 1,
        };
        let (piece, remainder) = rest.split_at(length);
        for prefix in &mut expansions {
            prefix.extend(piece);
        }
        *rest = remainder;
    }
}

/// Expands the brace group at the start of `rest`. As in a shell, braces without a comma are
/// literal.
fn expand_braces(rest: &mut &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut group_alternatives = Vec::new();
    let mut part_count = 0;
    while !rest.starts_with(b"}") {
        *rest = &rest[1..];
        group_alternatives.extend(expand_sequence(rest, true)?);
        check_alternative_count(group_alternatives.len())?;
        part_count += 1;
    }
    *rest = &rest[1..];
    let finalize_choice = |choice: &Vec<u8>| match part_count {
        1 => [b"{", &choice[..], b"}"].concat(),
        _ => trim_whitespace(choice).to_vec(),
    };
    Ok(group_alternatives.iter().map(finalize_choice).collect())
}

fn check_alternative_count(count: usize) -> Result<(), String> {
    if count > MAX_ALTERNATIVE_COUNT {
        return Err(format!("expands to more than {MAX_ALTERNATIVE_COUNT} alternatives"));
    }
    Ok(())
}

pub fn escape_path(path: &[u8]) -> String {
    let mut pattern = String::new();
    for (start, end, character) in path.char_indices() {
        let is_at_edge = start == 0 || end == path.len();
        if character == char::REPLACEMENT_CHARACTER
            || text::escape_bytes(&path[start..end]).len() > end - start
        {
            pattern.push_str(&"?".repeat(end - start));
            continue;
        }
        if matches!(character, '*' | '?' | '{' | '}' | '\\')
            || is_at_edge && matches!(character, '!' | ' ')
        {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}
