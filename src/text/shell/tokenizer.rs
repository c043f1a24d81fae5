//! Runs the tokenizer of `brush-parser` within a [`WorkBudget`], bypassing its global cache.

use std::collections::HashSet;

use brush_parser::{Token, TokenizerError, TokenizerOptions, uncached_tokenize_str, unquote_str};

use super::ShellError;
use super::limits::{WorkBudget, catch_parser_panic};
use crate::text;

/// The fixed cost of one call of the tokenizer.
const CALL_COST_BYTES: usize = 16;
/// The length up to which a here-document's header has a negligible cost.
const MAX_SHORT_HEADER_BYTES: usize = 128;

enum Outcome {
    Tokens(Vec<Token>),
    Invalid(TokenizerError),
}

/// Splits `source` into words and operators.
pub fn tokenize(source: &str, budget: &mut WorkBudget) -> Result<Vec<Token>, ShellError> {
    charge_here_documents(source, budget)?;
    match run_tokenizer(source, budget)? {
        Outcome::Tokens(tokens) => Ok(tokens),
        Outcome::Invalid(error) => Err(convert_error(&error)),
    }
}

/// Returns the length of the `$(...)` or `${...}` at the start of `source`, which ends in `closer`.
///
/// The expansion is the shortest prefix of `source` that ends in `closer` and tokenizes.
pub fn measure_expansion(
    source: &str,
    closer: char,
    budget: &mut WorkBudget,
) -> Result<usize, ShellError> {
    let mut search_start = 0;
    while let Some(offset) = source[search_start..].find(closer) {
        let (candidate, rest) = source.split_at(search_start + offset + 1);
        charge_here_documents(candidate, budget)?;
        let Outcome::Invalid(error) = run_tokenizer(candidate, budget)? else {
            return Ok(candidate.len());
        };
        // No closer inside the open quote or here-document can end the expansion.
        let skipped_length = match &error {
            TokenizerError::UnterminatedSingleQuote(_) => rest.find('\'').unwrap_or(rest.len()),
            TokenizerError::UnterminatedDoubleQuote(_) => rest.find('"').unwrap_or(rest.len()),
            TokenizerError::UnterminatedHereDocuments(tags, _) => find_delimiter_line(rest, tags),
            _ if error.is_incomplete() => 0,
            _ => return Err(convert_error(&error)),
        };
        search_start = candidate.len() + skipped_length;
    }
    Err(ShellError::Syntax(format!(
        "`{}` has no closing `{closer}`",
        text::truncate_to_line(source, 60)
    )))
}

fn run_tokenizer(source: &str, budget: &mut WorkBudget) -> Result<Outcome, ShellError> {
    budget.consume_work(source.len() + CALL_COST_BYTES)?;
    catch_parser_panic(|| match uncached_tokenize_str(source, &TokenizerOptions::default()) {
        Ok(tokens) => Outcome::Tokens(tokens),
        Err(error) => Outcome::Invalid(error),
    })
}

fn convert_error(error: &TokenizerError) -> ShellError {
    match error {
        TokenizerError::ExpansionNestingTooDeep => ShellError::TooDeep,
        _ => ShellError::Syntax(text::truncate_to_line(&error.to_string(), 120)),
    }
}

/// Returns the offset in `source` of the first line that is one of the here-document delimiters in
/// `tags`, or the length of `source`. `tags` has the tokenizer's format: `` `A`, `'B'` ``.
fn find_delimiter_line(source: &str, tags: &str) -> usize {
    let tags = unquote_str(tags);
    let delimiters: HashSet<&str> = tags.split(", ").map(|tag| tag.trim_matches('`')).collect();
    source
        .split_inclusive('\n')
        .take_while(|line| !delimiters.contains(line.trim_matches(['\t', '\n'])))
        .map(str::len)
        .sum()
}

/// Charges for each here-document header in `source`: the text from `<<` to the end of its logical
/// line. The tokenizer's time is quadratic in the header's token count, and it also copies the
/// delimiter once for each line of the body.
fn charge_here_documents(source: &str, budget: &mut WorkBudget) -> Result<(), ShellError> {
    let mut body_end = 0;
    for (index, _) in source.match_indices('<') {
        let follows_less_than = source[..index].trim_end_matches("\\\n").ends_with('<');
        if index < body_end || !follows_less_than {
            continue;
        }
        let (prefix, rest) = source.split_at(index + 1);
        let start = &rest[..rest.floor_char_boundary(MAX_SHORT_HEADER_BYTES)];
        if let Some(line_end) = start.find('\n')
            && is_complete_line(&start[..=line_end], budget)?
        {
            continue;
        }
        // This `<<` may be data. The headers in `prefix` have been charged for at least once.
        match run_tokenizer(&format!("{prefix} "), budget)? {
            Outcome::Invalid(TokenizerError::MissingHereTagAtEndOfInput) => {
                let header_length = measure_logical_line(rest, budget)?;
                let line_count = rest.matches('\n').count();
                budget
                    .consume_work(header_length.saturating_mul(header_length + line_count) / 64)?;
            }
            Outcome::Invalid(TokenizerError::UnterminatedHereDocuments(tags, _)) => {
                body_end = prefix.len() + find_delimiter_line(rest, &tags);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the length of `source` up to its first newline that is not quoted or escaped.
fn measure_logical_line(source: &str, budget: &mut WorkBudget) -> Result<usize, ShellError> {
    for (index, _) in source.match_indices('\n') {
        if is_complete_line(&source[..=index], budget)? {
            return Ok(index);
        }
    }
    Ok(source.len())
}

/// Returns true if the newline at the end of `line` is not quoted or escaped.
fn is_complete_line(line: &str, budget: &mut WorkBudget) -> Result<bool, ShellError> {
    // Without `<`, the line starts no here-document.
    Ok(match run_tokenizer(&line.replace('<', ">"), budget)? {
        Outcome::Tokens(tokens) => tokens.last().is_some_and(|token| token.to_str() == "\n"),
        Outcome::Invalid(_) => false,
    })
}
