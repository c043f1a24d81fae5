//! The debug log, which `GIT_TEAM_LOG` enables. Other modules write to it with `tracing::debug!`.
//!
//! Each record is one line, with credentials redacted and control characters escaped. Record
//! untrusted text with `%` (Display): Debug escaping could hide a credential from the redactor.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::env;
use super::fs::log::redact;
use crate::model::error::{CommandError, ErrorCode};
use crate::text;

/// `debug` logs to stderr, and an absolute path appends to that file.
pub const LOG_VAR: &str = "GIT_TEAM_LOG";

/// Starts the debug log if [`LOG_VAR`] is set.
pub fn init() -> Result<(), CommandError> {
    let Some(value) = env::get_var(LOG_VAR) else { return Ok(()) };
    let destination = open_destination(&value).map_err(|cause| {
        CommandError::usage(ErrorCode::Usage, format!("cannot use {LOG_VAR}={value}: {cause}"))
            .with_hint(format!("set {LOG_VAR} to `debug`, or to the absolute path of a file"))
    })?;
    tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(Mutex::new(RedactingWriter(destination)))
        .log_internal_errors(false)
        .finish()
        // Libraries log their inputs with Debug escaping.
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG))
        .init();
    Ok(())
}

fn open_destination(value: &str) -> io::Result<Box<dyn Write + Send>> {
    if value == "debug" {
        return Ok(Box::new(io::stderr()));
    }
    if !Path::new(value).is_absolute() {
        return Err(io::Error::other("it is neither `debug` nor an absolute path"));
    }
    Ok(Box::new(File::options().create(true).append(true).mode(0o600).open(value)?))
}

/// Receives each record in a single `write` call, and forwards it in one, so that the records of
/// processes that share a file do not interleave.
struct RedactingWriter(Box<dyn Write + Send>);

impl Write for RedactingWriter {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let redacted_record = redact(String::from_utf8_lossy(record).trim_end());
        let escaped_record = text::escape_bytes(redacted_record.as_bytes());
        self.0.write_all(format!("[{}] {escaped_record}\n", std::process::id()).as_bytes())?;
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
