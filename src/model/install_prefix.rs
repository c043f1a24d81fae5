//! Splits a setup command into the installs at its start, whose effects are all files in the
//! checkout and can therefore be shared, and a remainder that has to run in every checkout.

use super::install::normalize_program_name;
use crate::text::shell::{Parser, ShellStep, SimpleCommand};

/// Prefixes of the flags with which an installer writes outside the checkout.
const EXTERNAL_TARGET_FLAGS: &[&str] =
    &["--active", "--global", "--location", "--root", "--system", "--target", "--user", "-g", "-t"];

#[derive(Debug, PartialEq)]
pub struct SplitSetup<'a> {
    pub install_command: &'a str,
    /// The setup command with `true` in place of each install, unless it has only installs.
    pub remainder: Option<String>,
}

/// Returns `None` unless `command` starts with an install whose failure ends it.
pub fn split_setup(command: &str) -> Option<SplitSetup<'_>> {
    let mut remainder = String::new();
    let mut install_length = 0;
    let mut offset = 0;
    while offset < command.len() {
        let (segment, separator) = take_segment(&command[offset..]);
        match classify_segment(segment) {
            Segment::Install => {
                remainder.push_str("true ");
                install_length = offset + segment.len();
            }
            Segment::Neutral => remainder.push_str(segment),
            Segment::Other => break,
        }
        remainder.push_str(separator);
        offset += segment.len() + separator.len();
    }
    let (prefix, suffix) = command.split_at(offset);
    // In `npm ci && a || b`, `b` runs if the install fails.
    let line = suffix.lines().next().unwrap_or_default().replace("&&", "");
    let may_handle_failure = prefix.trim_end().ends_with("&&")
        && (line.contains([';', '&', '\\']) || line.contains("||"));
    (install_length > 0 && !may_handle_failure).then(|| SplitSetup {
        install_command: command[..install_length].trim_end(),
        remainder: (!suffix.is_empty()).then(|| remainder + suffix),
    })
}

/// Returns the text before the first `&&` or newline outside parentheses, and that separator.
/// Quotes are not considered: a segment that ends inside them does not parse.
fn take_segment(text: &str) -> (&str, &str) {
    let is_comment = text.trim_start_matches([' ', '\t']).starts_with('#');
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '\n' if depth == 0 => return (&text[..index], "\n"),
            _ if is_comment => {}
            '&' if depth == 0 && text[index..].starts_with("&&") => return (&text[..index], "&&"),
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
    }
    (text, "")
}

enum Segment {
    Install,
    /// A `cd`, a comment or a blank line.
    Neutral,
    Other,
}

fn classify_segment(segment: &str) -> Segment {
    if segment.trim().is_empty() || segment.trim_start().starts_with('#') {
        return Segment::Neutral;
    }
    let has_special_syntax = (segment.replace("&&", "").replace("$PWD/", ""))
        .contains(['#', '$', '&', ';', '\\', '`', '{', '|', '~'])
        || segment.trim_start().starts_with('!');
    let steps = match Parser::new("~").parse(segment) {
        Ok(steps) if !has_special_syntax => steps,
        _ => return Segment::Other,
    };
    let mut classification = Segment::Neutral;
    for step in &steps {
        let ShellStep::Command(command) = step else { continue };
        let operands = command.words.iter().skip(1).chain(&command.assignments);
        let mut values = operands.flat_map(|operand| operand.split('='));
        if !command.redirections.is_empty()
            || values.any(|value| value.starts_with('/') || value.contains(".."))
        {
            return Segment::Other;
        }
        if is_local_install(command) {
            classification = Segment::Install;
        } else if !matches!(&command.words[..], [program, _] if program == "cd") {
            return Segment::Other;
        }
    }
    classification
}

/// Returns true if `command` installs into the checkout, and elsewhere writes only caches.
fn is_local_install(command: &SimpleCommand) -> bool {
    let words = Vec::from_iter(command.words.iter().map(String::as_str));
    let Some((program, arguments)) = words.split_first() else { return false };
    let is_external_target =
        |argument: &&str| EXTERNAL_TARGET_FLAGS.iter().any(|flag| argument.starts_with(flag));
    if arguments.iter().any(is_external_target) {
        return false;
    }
    match (normalize_program_name(program), arguments) {
        ("npm" | "pnpm" | "yarn" | "bun", ["ci" | "install" | "i", ..])
        | ("python", ["-m", "venv", ..])
        | ("uv", ["venv" | "sync", ..] | ["pip", "install", ..]) => true,
        ("pip", ["install", ..]) | ("python", ["-m", "pip", "install", ..]) => {
            program.contains("venv/bin/") && !program.starts_with('/') && !program.contains("..")
        }
        // Poetry otherwise creates an environment in its cache, named after the checkout's path.
        ("poetry", ["install" | "sync", ..]) => {
            command.assignments.iter().any(|assignment| assignment.starts_with("VIRTUAL_ENV="))
        }
        _ => false,
    }
}
