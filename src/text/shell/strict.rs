//! Rewrites a multi-line script so that it fails at its first failing line, and reports that line.

use std::iter::once;

use brush_parser::Token;
use brush_parser::ast::{AndOr, AndOrList, Pipeline};

use super::limits::{MAX_WORK_BYTES, WorkBudget};
use super::{grammar, tokenizer};

/// The start of the line that a rewritten script prints when it fails.
pub const FAILED_LINE_PREFIX: &str = "the command failed at line ";

/// Each function preserves `$?`. `git_team_trap` replaces `trap`, so that an `EXIT` action runs
/// after the report and without `set -e`, which would let it change the exit status.
const FUNCTIONS: &str = concat!(
    r#"git_team_return() { return "$1"; }; "#,
    r#"git_team_set_line() { git_team_line=$1; return "$2"; }; "#,
    r#"git_team_report() { set +e; [ "$1" = 0 ] || echo "$git_team_prefix$git_team_line with "#,
    r#"status $1; if that status is not an error, append \`|| true\`" >&2; return "$1"; }; "#,
    r#"git_team_trap() { [ "${1-}" != -- ] || shift; trap "$@"; "#,
    r#"case ${1--} in -*) return 0 ;; esac; git_team_action=$1; shift; "#,
    r#"case " $* " in *" EXIT "* | *" exit "* | *" 0 "*) "#,
    r#"trap "git_team_report \$?; $git_team_action" EXIT ;; esac; }; "#,
);

/// `set -e` ignores the status of `! a` and of `a && b` if `a` fails. Passing that status through a
/// function makes it count.
const STATUS_CHECK: &str = "git_team_return $?; ";

/// Which failures of a list end the script, in addition to those that `set -e` detects.
enum StatusCheck {
    None,
    WholeList,
    /// Those of the commands after this byte offset, which is the end of the leading conditions.
    After(usize),
}

/// Returns `script` with `set -e` and status checks between its top-level lines. Line numbers are
/// preserved, and a script of one line is unchanged.
pub fn add_line_status_checks(script: &str) -> String {
    if !script.trim().contains('\n') {
        return script.to_owned();
    }
    let mut checked_script = format!(
        "set -e; git_team_prefix='{FAILED_LINE_PREFIX}'; {FUNCTIONS}git_team_trap : EXIT; "
    );
    let mut pending_command = String::new();
    let mut line_number = 1;
    for line in script.lines() {
        pending_command.extend([line, "\n"]);
        if !line.ends_with('\\')
            && let Some(checked_command) = rewrite_command(&pending_command, line_number)
        {
            checked_script.push_str(&checked_command);
            line_number += pending_command.lines().count();
            pending_command.clear();
        }
    }
    checked_script + &pending_command
}

/// Rewrites `source`, which starts at `line_number`. Returns `None` if it is not a complete command.
fn rewrite_command(source: &str, line_number: usize) -> Option<String> {
    let budget = &mut WorkBudget(MAX_WORK_BYTES);
    let tokens = tokenizer::tokenize(source, budget).ok()?;
    let program = grammar::parse_program(source, &tokens, budget).ok()?;
    let Some(last_item) = program.complete_commands.last().and_then(|list| list.0.last()) else {
        return Some(source.to_owned());
    };
    let mut insertions = Vec::from_iter(find_trap_offsets(&tokens).map(|at| (at, "git_team_")));
    match select_status_check(&last_item.0, &tokens) {
        StatusCheck::None => {}
        StatusCheck::WholeList => insertions.push((source.len(), STATUS_CHECK)),
        StatusCheck::After(offset) => {
            insertions.extend([(offset, " { "), (source.len(), "git_team_return $?; }; ")]);
        }
    }
    insertions.sort_unstable();
    let mut command = source.to_owned();
    for (offset, text) in insertions.into_iter().rev() {
        command.insert_str(offset, text);
    }
    Some(format!("git_team_set_line {line_number} $? && :; {command}"))
}

/// Returns the byte offset of each `trap` in command position.
fn find_trap_offsets(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let previous_texts = once("\n").chain(tokens.iter().map(Token::to_str));
    previous_texts.zip(tokens).filter_map(|(previous_text, token)| {
        let is_command =
            matches!(previous_text, "\n" | ";" | "&" | "&&" | "||" | "{" | "then" | "else" | "do");
        (is_command && token.to_str() == "trap").then(|| token.location().start.byte_offset)
    })
}

/// Selects the check for `list`, which is the last list in `tokens`.
fn select_status_check(list: &AndOrList, tokens: &[Token]) -> StatusCheck {
    let other_pipelines =
        list.additional.iter().map(|(AndOr::And(pipeline) | AndOr::Or(pipeline))| pipeline);
    let pipelines = Vec::from_iter(once(&list.first).chain(other_pipelines));
    let last_pipeline = match pipelines[..] {
        [pipeline] if pipeline.bang => return StatusCheck::WholeList,
        [_, .., pipeline] if !is_exit(pipeline) => pipeline,
        _ => return StatusCheck::None,
    };
    let condition_count = pipelines.iter().take_while(|pipeline| is_condition(pipeline)).count();
    let action_count = pipelines.len() - condition_count;
    if condition_count == 0 || is_condition(last_pipeline) {
        return StatusCheck::WholeList;
    }
    if action_count == 1 && !last_pipeline.bang {
        return StatusCheck::None;
    }
    // The operators correspond to those of `list` only if none is nested or in an earlier list.
    let operators =
        Vec::from_iter(tokens.iter().filter(|token| matches!(token.to_str(), "&&" | "||")));
    match operators.get(condition_count - 1..) {
        Some(action_operators)
            if action_operators.len() == action_count
                && action_operators.iter().all(|operator| operator.to_str() == "&&") =>
        {
            StatusCheck::After(action_operators[0].location().end.byte_offset)
        }
        _ => StatusCheck::WholeList,
    }
}

/// Returns true if `pipeline` is a test of a file, a string or the presence of a program.
fn is_condition(pipeline: &Pipeline) -> bool {
    let [command] = &pipeline.seq[..] else { return false };
    let text = command.to_string();
    matches!(
        Vec::from_iter(text.split_whitespace())[..],
        ["[" | "test" | "hash" | "type" | "which", ..] | ["command", "-v", ..] | ["{", "''[[", ..]
    )
}

/// Returns true if `pipeline` is `exit`, or a brace group that contains it.
fn is_exit(pipeline: &Pipeline) -> bool {
    let text = pipeline.to_string();
    let words = Vec::from_iter(text.split_whitespace().map(|word| word.trim_end_matches(';')));
    matches!(words[..], ["exit", ..]) || (words.first() == Some(&"{") && words.contains(&"exit"))
}
