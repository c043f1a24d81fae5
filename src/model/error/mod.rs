//! Structured errors: a code, a message, a hint and an exit status.
//!
//! A [`CommandError`] is propagated inside `anyhow::Error`. Any other error is fatal, and exits
//! with status 128.

mod code;

use std::fmt;

pub use self::code::ErrorCode;

/// The exit statuses of every command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// The command succeeded, or had nothing to do.
    Success = 0,
    /// A check failed, or the operation was refused.
    Negative = 1,
    /// Invalid usage, or an invalid plan, contract or policy.
    Usage = 2,
    /// The command is waiting for the user.
    Waiting = 3,
    /// The operation or check could not be completed.
    Fatal = 128,
}

impl Exit {
    pub fn from_passed(passed: bool) -> Self {
        if passed { Self::Success } else { Self::Negative }
    }
}

/// An error that the user can act on.
#[derive(Debug, Clone)]
pub struct CommandError {
    pub exit: Exit,
    pub code: ErrorCode,
    pub message: String,
    /// The suggested fix, as a command line where possible.
    pub hint: Option<String>,
}

impl CommandError {
    fn new(exit: Exit, code: ErrorCode, message: impl Into<String>) -> Self {
        Self { exit, code, message: message.into(), hint: None }
    }

    pub fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(Exit::Negative, code, message)
    }

    pub fn usage(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, code, message)
    }

    pub fn waiting(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(Exit::Waiting, code, message)
    }

    pub fn fatal(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(Exit::Fatal, code, message)
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Converts `error`, with its whole cause chain as the message. An unstructured error is fatal.
    pub fn from_error(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match error.downcast_ref::<Self>() {
            Some(command_error) => Self { message, ..command_error.clone() },
            None => Self::fatal(ErrorCode::Failed, message),
        }
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CommandError {}
