//! Runs the gates of a target before they are committed to its config.

use anyhow::{Context, Result};

use crate::engine::Engine;
use crate::engine::policy_files::{NewFile, create_commit};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::gate::{Gate, GateOutcome, GateResult, SETUP_GATE_NAME};
use crate::model::network::HostPattern;
use crate::query::Target;
use crate::sys::sandbox::Refusal;
use crate::text;

/// The result of a trial run of one gate on the target.
#[derive(Debug, Clone)]
pub enum GateTrial {
    Completed(GateResult),
    /// The gate needs a missing program, or write access outside the sandbox.
    CannotRun(CommandError),
    /// The gate passes on the target, but fails when the new files are added.
    FailedOnNewFiles(GateResult),
}

impl GateTrial {
    pub fn is_green(&self) -> bool {
        matches!(self, Self::Completed(result) if result.outcome.is_green())
    }

    /// Returns the excerpt of the gate's output, or the reason that it could not run.
    pub fn get_output(&self) -> &str {
        match self {
            Self::Completed(result) | Self::FailedOnNewFiles(result) => &result.excerpt,
            Self::CannotRun(error) => &error.message,
        }
    }

    /// Returns the host or service to which the sandbox refused the gate a connection.
    pub fn find_refused_host(&self) -> Option<HostPattern> {
        let Self::CannotRun(error) = self else { return None };
        Refusal::parse_refused_host(error.message.split_once(": ")?.1)
    }

    /// Returns the reason to exclude the gate, as a verb phrase such as "timed out".
    pub fn describe_failure(&self) -> Option<&'static str> {
        match self {
            _ if self.is_green() => None,
            Self::Completed(GateResult { outcome: GateOutcome::TimedOut, .. }) => Some("timed out"),
            Self::Completed(_) => Some("failed its trial run"),
            Self::FailedOnNewFiles(_) => Some("fails on the files under .team/"),
            Self::CannotRun(_) => Some("could not start its trial run"),
        }
    }
}

/// Runs every gate, even after a failure, on `target` with `files` added, since a formatter or a
/// license check may reject those. Returns an error if the setup command fails.
pub fn try_gates(
    engine: &Engine,
    target: &Target,
    files: &[NewFile],
    mut on_trial: impl FnMut(&Gate, &GateTrial),
) -> Result<Vec<GateTrial>> {
    let commit = create_commit(engine, target.tip, files, "Try the gates", None)?;
    engine.with_gate_runner(target, None, |runner| {
        let mut trials = Vec::new();
        let mut build_gates = Vec::new();
        for gate in &target.policy().gates {
            let gate_sequence = [&build_gates[..], std::slice::from_ref(gate)].concat();
            let trial = match runner.run_gates(commit, &gate_sequence) {
                Ok(report) => {
                    let result =
                        report.find_failure().or(report.0.last()).context("no gate ran")?;
                    anyhow::ensure!(
                        result.name != SETUP_GATE_NAME,
                        create_setup_error(target, result)
                    );
                    let fails_on_new_files = result.outcome == GateOutcome::Failed
                        && !files.is_empty()
                        && runner.run_gates(target.tip, &gate_sequence)?.is_green();
                    if fails_on_new_files {
                        GateTrial::FailedOnNewFiles(result.clone())
                    } else {
                        GateTrial::Completed(result.clone())
                    }
                }
                Err(error) if is_gate_environment_error(&error) => {
                    GateTrial::CannotRun(CommandError::from_error(&error))
                }
                Err(error) => return Err(error),
            };
            if gate.is_build() && trial.is_green() {
                build_gates.push(gate.clone());
            }
            on_trial(gate, &trial);
            trials.push(trial);
        }
        Ok(trials)
    })
}

fn is_gate_environment_error(error: &anyhow::Error) -> bool {
    let CommandError { code, message, .. } = CommandError::from_error(error);
    [ErrorCode::MissingTool, ErrorCode::SandboxDenied].contains(&code)
        && !message.starts_with(SETUP_GATE_NAME)
}

fn create_setup_error(target: &Target, setup_result: &GateResult) -> CommandError {
    // The output is indented, because a package manager prints its own errors and hints.
    let excerpt_lines = setup_result.excerpt.lines().map(text::strip_control_characters);
    let log_line = setup_result.log.as_ref().map(|path| format!("whole log: {}", path.display()));
    let output: String =
        excerpt_lines.chain(log_line).map(|line| format!("\n    {line}")).collect();
    let message = format!("setup fails on {}, so no gate could be tried:{output}", target.branch);
    let change_command = if target.policy().is_detected {
        "git team init --setup 'COMMAND'"
    } else {
        "git team config set worktree.setup 'COMMAND', and commit it"
    };
    let hint = format!("fix that error and try again, or change the setup: {change_command}");
    CommandError::refused(ErrorCode::SetupFailed, message).with_hint(hint)
}
