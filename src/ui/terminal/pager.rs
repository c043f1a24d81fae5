//! Pipes long output through the pager that git is configured to use.

use std::io::IsTerminal;

use anyhow::Result;

use super::output;
use crate::git::preference;
use crate::sys::process::command::Command;
use crate::sys::{env, terminal};

/// The shell's exit codes for a command that is not executable or not found.
const SPAWN_FAILURE_EXIT_CODES: [i32; 2] = [126, 127];

/// Runs `write_output` with its stdout piped to the pager, if stdout is a terminal.
pub fn with_pager(write_output: impl FnOnce()) {
    let Some(pager) =
        std::io::stdout().is_terminal().then(preference::read_pager_command).flatten()
    else {
        return write_output();
    };
    let text = output::capture_stdout(write_output);
    if !text.is_empty() && !run_pager(&pager, &text).unwrap_or(false) {
        output::print_raw(&text);
    }
}

/// Runs the shell command `pager` with `text` on stdin. Returns false if it could not be started.
fn run_pager(pager: &str, text: &[u8]) -> Result<bool> {
    let is_program_name = pager.chars().all(char::is_alphanumeric);
    if is_program_name && which::which(pager).is_err() {
        return Ok(false);
    }
    let mut command = Command::shell(pager);
    // Git's defaults: pass colors through, and exit immediately if the text fits on one screen.
    for (name, value) in [("LESS", "FRX"), ("LV", "-c")] {
        if env::list_var_names().all(|existing_name| existing_name != name) {
            command = command.env(name, value);
        }
    }
    terminal::ignore_terminal_interrupts()?;
    let status = command.stdin(text).run_interactive()?;
    Ok(!status.code().is_some_and(|code| SPAWN_FAILURE_EXIT_CODES.contains(&code)))
}
