//! Runs this executable as a background process that survives the terminal closing.

use std::path::Path;

use anyhow::{Context, Result};

use super::command::Command;
use crate::sys::env;

/// A handle to a detached process that is never waited for.
pub struct BackgroundProcess(duct::Handle);

impl BackgroundProcess {
    /// Spawns this executable with `args` in `directory`. The child must call
    /// [`detach_from_terminal`] first.
    pub fn start(args: &[&str], directory: &Path) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?).args(args).dir(directory);
        // The child continues the user's command, so it inherits the `git -c` settings.
        for name in ["GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"] {
            if let Some(value) = env::get_var(name) {
                command = command.env(name, value);
            }
        }
        let expression = command.to_expression().stdin_null().stdout_null().stderr_null();
        expression.start().map(Self).with_context(|| command.format_spawn_error())
    }

    pub fn has_exited(&self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }
}

pub fn detach_from_terminal() -> Result<()> {
    rustix::process::setsid().map(drop).context("cannot detach from the terminal")
}
