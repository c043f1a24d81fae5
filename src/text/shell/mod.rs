//! Parses shell code into the simple commands that it can run, without running anything.
//!
//! This is the only module that uses `brush-parser`, and none of its types are exported. Every
//! call returns in bounded time and stack space, whatever the input: see [`limits`].

mod grammar;
mod invocation;
mod limits;
mod parser;
mod recovery;
mod strict;
#[cfg(test)]
mod tests;
mod tokenizer;
mod word;

use std::fmt;
use std::rc::Rc;

pub use self::invocation::{ShellInput, classify_shell_input, is_script, is_shell, strip_wrappers};
use self::limits::MAX_NESTING_DEPTH;
pub use self::parser::Parser;
pub use self::recovery::parse_lenient;
pub use self::strict::{FAILED_LINE_PREFIX, add_line_status_checks};

/// The placeholder in a word for an expansion whose value is only known at run time.
///
/// This is U+FFFC, the object replacement character. It has no meaning in shell syntax, so it is
/// preserved when a word is parsed again as code, as the argument of `sh -c` is.
pub const UNKNOWN: &str = "\u{fffc}";

/// One element of parsed code, in execution order. All branches of a conditional are included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ShellStep {
    Command(SimpleCommand),
    /// The start of a scope that a `cd` does not outlive: a subshell, substitution, pipeline stage,
    /// background job or function definition. Each has a matching `ExitSubshell`.
    EnterSubshell,
    ExitSubshell,
}

/// A simple command after quote removal, with `$HOME` and `~` expanded and [`UNKNOWN`] for every
/// other expansion. Globs and braces are not expanded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    /// The `NAME=value` words before the program.
    pub assignments: Vec<String>,
    /// The program and its arguments. Empty if there are only assignments or redirections.
    pub words: Vec<String>,
    pub redirections: Vec<Redirection>,
    /// The here-document or here-string on standard input: the command's own, that of an enclosing
    /// compound command, or one that is piped in through `cat` or `tee`.
    pub stdin_text: Option<Rc<str>>,
}

/// A redirection to or from a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Redirection {
    Read { descriptor: i32, path: String },
    Write { descriptor: i32, path: String },
}

impl SimpleCommand {
    /// Returns the path of the file that standard input is redirected from.
    pub fn find_stdin_path(&self) -> Option<&str> {
        self.redirections.iter().rev().find_map(|redirection| match redirection {
            Redirection::Read { descriptor: 0, path } => Some(path.as_str()),
            _ => None,
        })
    }
}

/// The reason that code was not parsed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ShellError {
    /// Invalid or unsupported syntax, with its description.
    Syntax(String),
    /// Nesting deeper than [`MAX_NESTING_DEPTH`].
    TooDeep,
    /// More parsing work than [`limits::MAX_WORK_BYTES`].
    TooComplex,
}

impl fmt::Display for ShellError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(description) => formatter.write_str(description),
            Self::TooDeep => write!(formatter, "it nests over {MAX_NESTING_DEPTH} levels deep"),
            Self::TooComplex => formatter.write_str("it is too long or too complex to parse"),
        }
    }
}

/// Returns `text` with each [`UNKNOWN`] shown as `$`, for use in a message.
pub fn format_placeholders(text: &str) -> String {
    text.replace(UNKNOWN, "$")
}
