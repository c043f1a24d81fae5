//! Runs code that may crash, hang or exhaust memory in a subprocess of this executable.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::command::Command;
use crate::sys::platform;

/// Runs this executable with `argument` and with `input` on stdin, and waits for it. The child must
/// call [`ResourceLimits::apply`] itself.
pub fn run(argument: &str, input: Vec<u8>) -> Result<Output> {
    Command::new(platform::get_self_executable()?)
        .arg(argument)
        .without_agent_credentials()
        .stdin(input)
        .output()
}

pub fn is_cpu_limit_exceeded(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::XCPU.as_raw())
}

pub struct ResourceLimits {
    /// The limit on CPU time, not elapsed time, so that system load cannot change a result.
    pub cpu_seconds: u64,
    pub memory_bytes: u64,
}

impl ResourceLimits {
    /// Applies the limits to the current process.
    pub fn apply(&self) -> Result<()> {
        let lower_limit = |resource, limit: u64| {
            let Rlimit { current, maximum } = getrlimit(resource);
            let soft_limit = current.map_or(limit, |current_limit| current_limit.min(limit));
            setrlimit(resource, Rlimit { current: Some(soft_limit), maximum })
        };
        lower_limit(Resource::Core, 0)?;
        lower_limit(Resource::Cpu, self.cpu_seconds)?;
        lower_limit(Resource::Data, self.memory_bytes)
            .or_else(|error| if platform::CAN_LIMIT_MEMORY { Err(error) } else { Ok(()) })?;
        Ok(())
    }
}
