//! Verifies that the guard works on this machine, by sending it a violation.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::agent;
use crate::engine::Engine;
use crate::engine::session::agents::load_roles;
use crate::engine::session::server::{create_server, with_server};
use crate::query::Target;
use crate::sys::process::job::{Job, JobExit, TempDirectory};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs an agent's guard hook as a job, on an allowed command and on a write to the user's
/// checkout. Returns the refusal message that a model would receive. No agent is started.
pub fn probe_guard(engine: &Engine, target: &Target) -> Result<String> {
    let worktree = TempDirectory::new()?;
    let roles = load_roles(engine, target)?;
    let server = create_server(engine, target, None, roles.get("developer")?, worktree.path())?;
    with_server(engine, &server.without_refusal_log(), |client_commands| {
        let run_guard = |tool: &str, input| -> Result<(JobExit, String)> {
            let event = json!({"tool_name": tool, "tool_input": input});
            let command =
                agent::build_guard_command(&client_commands.guard).stdin(event.to_string());
            let cancel = engine.cancel.clone();
            let job = Job { command, sandbox: None, timeout: PROBE_TIMEOUT, cancel };
            let mut output = String::new();
            let exit = job.run(&mut |_, line| output += &String::from_utf8_lossy(line))?;
            Ok((exit, output))
        };
        let (exit, output) = run_guard("Bash", json!({"command": "git status"}))?;
        ensure!(exit == JobExit::Exited(0), "the guard refused an allowed command: {output}");
        let forbidden_path = engine.repo().main_dir().join("README.md").display().to_string();
        let (exit, output) = run_guard("Write", json!({"file_path": forbidden_path}))?;
        ensure!(exit == JobExit::Exited(2), "the guard did not refuse a write to {forbidden_path}");
        Ok(output)
    })
}
