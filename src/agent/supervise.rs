//! Runs one turn as a job: relays messages in both directions, enforces the deadlines, and
//! determines the turn's final exit.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;

use super::adapter::{ProtocolHandler, SandboxMode, TurnContext};
use super::deadlines::DeadlineMonitor;
use super::home::SettingsSnapshot;
use super::turn::{TurnProgress, TurnReport, TurnSpec};
use super::turn_state::{TurnEffect, TurnState};
use super::{Agent, answer};
use crate::model::session::TurnExit;
use crate::sys::fs::log::{Log, redact};
use crate::sys::process::job::{self, Job, JobExit, OutputStream, RunningJob};
use crate::sys::sandbox::Sandbox;
use crate::sys::variable_filter::MissingVariables;
use crate::text;

/// The maximum delay before an expired deadline or an inbox message is detected.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn run_turn(
    agent: &Agent,
    turn: &TurnSpec,
    on_progress: &mut dyn FnMut(TurnProgress),
) -> Result<TurnReport> {
    let scratch_directory = job::TempDirectory::new()?;
    let answer_file = scratch_directory.path().join("answer.json");
    let homes = agent.adapter.list_homes();
    let sandbox = turn.sandbox.clone().map(|sandbox| {
        let sandbox = sandbox.with_writable_paths([scratch_directory.path()]);
        if turn.read_only { sandbox.with_read_only_worktree() } else { sandbox }
    });
    let sandbox_mode = match &sandbox {
        Some(_) if Sandbox::is_available() => SandboxMode::Kernel,
        Some(sandbox) => SandboxMode::AgentNative(sandbox),
        None => SandboxMode::Off,
    };
    let (command, handler) = agent.adapter.prepare_turn(&TurnContext {
        turn,
        scratch_directory: scratch_directory.path(),
        sandbox_mode,
    })?;
    let mut command = super::remove_parent_variables((turn.apply_checkout_env)(command));
    for (name, value) in &turn.env {
        command = command.env(name, value);
    }
    let command = command
        .env("GIT_TEAM_ANSWER", &answer_file)
        .env("GIT_TEAM_MODEL", turn.model.unwrap_or_default())
        .dir(turn.dir);
    let job = Job {
        command,
        sandbox: sandbox.clone().map(|sandbox| agent.grant_access(sandbox, &turn.mcp_servers)),
        timeout: turn.timeouts.wall_clock,
        cancel: turn.cancel.clone(),
    };

    let initial_settings = SettingsSnapshot::capture(&homes);
    let mut supervisor = Supervisor {
        turn,
        handler,
        state: TurnState::new(turn.dir, agent.adapter.get_login_hint()),
        transcript: Log::append(turn.transcript_path)?.with_masked_personal_data(),
        undelivered_messages: VecDeque::new(),
    };
    supervisor.state.model_hint = turn.model_hint.to_owned();
    let job_exit = supervisor.run_event_loop(job.start()?, on_progress)?;
    let file_answer = answer::read_answer_file(&answer_file);
    let settings_changes = initial_settings.detect_changes();
    for warning in settings_changes.warnings {
        on_progress(TurnProgress::Warning(warning));
    }
    let exit = settings_changes.exit.unwrap_or_else(|| {
        let exit = supervisor.resolve_exit(&job, job_exit, file_answer.is_some());
        supervisor.find_login_denial(&job, &exit).unwrap_or(exit)
    });
    Ok(supervisor.into_report(exit, file_answer))
}

struct Supervisor<'a> {
    turn: &'a TurnSpec<'a>,
    handler: Box<dyn ProtocolHandler + 'a>,
    state: TurnState,
    transcript: Log,
    undelivered_messages: VecDeque<String>,
}

impl Supervisor<'_> {
    fn run_event_loop(
        &mut self,
        mut process: RunningJob,
        on_progress: &mut dyn FnMut(TurnProgress),
    ) -> Result<JobExit> {
        self.handler.start_protocol(&mut self.state);
        self.apply_effects(&process, on_progress);
        let mut monitor = DeadlineMonitor::new(self.turn.timeouts);
        loop {
            let mut has_output = false;
            let job_exit = process.read_output(POLL_INTERVAL, &mut |stream, line| {
                has_output |= self.handle_line(stream, line)
            })?;
            if let Some(job_exit) = job_exit {
                self.apply_effects(&process, on_progress);
                return Ok(job_exit);
            }
            if let Some(exit) = monitor.check_deadlines(&self.state, has_output) {
                self.state.abort_turn(exit);
            }
            if self.state.forced_exit.is_some() {
                process.stop();
            } else if !self.turn.cancel.is_cancelled() {
                self.deliver_messages();
            }
            self.apply_effects(&process, on_progress);
        }
    }

    /// Handles one `line` of output. Returns true if it counts as activity for the idle timeout.
    fn handle_line(&mut self, stream: OutputStream, line: &[u8]) -> bool {
        if self.handler.is_plain_text() {
            self.transcript.write_line(line);
            self.state.append_output_tail(line);
            return true;
        }
        match stream {
            OutputStream::Stdout => self.handler.handle_stdout(line, &mut self.state),
            OutputStream::Stderr => {
                self.handler.handle_stderr(&String::from_utf8_lossy(line), &mut self.state);
            }
        }
        stream == OutputStream::Stdout
    }

    fn deliver_messages(&mut self) {
        self.drain_inbox();
        while !self.state.is_input_closed
            && let Some(message) = self.undelivered_messages.front()
            && self.handler.send_message(message, &mut self.state)
        {
            self.undelivered_messages.pop_front();
        }
    }

    fn drain_inbox(&mut self) {
        if let Some(inbox) = &self.turn.inbox {
            self.undelivered_messages.extend(inbox.try_iter());
        }
    }

    fn apply_effects(&mut self, process: &RunningJob, on_progress: &mut dyn FnMut(TurnProgress)) {
        for effect in self.state.effects.drain(..) {
            match effect {
                TurnEffect::Send(bytes) => process.write_input(&bytes),
                TurnEffect::CloseInput => process.close_input(),
                TurnEffect::Log(line) => self.transcript.write_line(line.as_bytes()),
                TurnEffect::Report(progress) => on_progress(progress),
            }
        }
    }

    fn resolve_exit(&mut self, job: &Job, job_exit: JobExit, has_answer: bool) -> TurnExit {
        let TurnState { forced_exit, reported_exit, .. } = &self.state;
        let is_plain_text = self.handler.is_plain_text();
        match (forced_exit.clone(), reported_exit.clone(), job_exit) {
            // The script wrote its answer and only failed to exit, so the turn succeeded.
            (Some(TurnExit::Stalled), ..) if is_plain_text && has_answer => TurnExit::Finished,
            (Some(exit), ..) | (_, Some(exit @ TurnExit::Finished), _) => exit,
            (.., JobExit::Cancelled) => TurnExit::Interrupted,
            (.., JobExit::TimedOut) => self.state.retry_error.clone().unwrap_or_else(|| {
                let timeout = humantime::format_duration(job.timeout);
                TurnExit::Failed { reason: format!("timed out after {timeout}") }
            }),
            (_, Some(exit), _) => exit,
            (.., JobExit::Exited(0)) if is_plain_text => TurnExit::Finished,
            (.., JobExit::Exited(code)) => {
                self.classify_crash(job, &format!("exited with status {code}"), code)
            }
            (.., JobExit::Signalled(signal)) => {
                self.classify_crash(job, &format!("was killed by signal {signal}"), 128 + signal)
            }
        }
    }

    /// Returns the exit for a sandbox denial that caused `exit`. An agent that cannot store a
    /// renewed token reports an outage or a refused login.
    fn find_login_denial(&self, job: &Job, exit: &TurnExit) -> Option<TurnExit> {
        let reason = match (exit, self.state.last_error_status) {
            (TurnExit::Provider { reason, .. }, None)
            | (TurnExit::Environment { reason, .. }, Some(401)) => reason,
            _ => return None,
        };
        find_denial_exit(job, &format!("{}\n{reason}", self.state.format_output_tail()))
    }

    /// Returns the exit for an agent whose process terminated without reporting a result.
    fn classify_crash(&self, job: &Job, exit_description: &str, status: i32) -> TurnExit {
        let output_tail = self.state.format_output_tail();
        if let Some(exit) = find_denial_exit(job, &output_tail) {
            return exit;
        }
        if let Some(missing) = MissingVariables::detect(&job.command, &output_tail) {
            let (reason, hint) = (missing.format_reason(), missing.format_hint());
            return TurnExit::Environment { reason, hint };
        }
        let reason = match output_tail.lines().rfind(|line| !line.trim().is_empty()) {
            Some(last_line) => format!("{exit_description}: {}", last_line.trim()),
            None => exit_description.to_owned(),
        };
        // A CLI that fails before it creates a session never received the task.
        let failed_before_session = !self.handler.is_plain_text()
            && self.state.resume_token.is_none()
            && self.state.retry_error.is_none()
            && status < 128;
        if matches!(status, 126 | 127) || failed_before_session {
            let hint = "install or update the agent, and check its run under [agents.NAME]".into();
            return TurnExit::Environment {
                reason: format!("the agent could not start: it {reason}"),
                hint,
            };
        }
        self.state.retry_error.clone().unwrap_or(TurnExit::Failed { reason })
    }

    fn into_report(
        mut self,
        mut exit: TurnExit,
        file_answer: Option<serde_json::Value>,
    ) -> TurnReport {
        if let TurnExit::Failed { reason }
        | TurnExit::Provider { reason, .. }
        | TurnExit::Environment { reason, .. } = &mut exit
        {
            *reason = text::truncate_to_line(&redact(&text::strip_control_characters(reason)), 300);
            self.transcript.write_line(format!("! {reason}").as_bytes());
        }
        self.drain_inbox();
        // A script's output is not parsed as an answer: it may echo the prompt's examples.
        let schema = self.turn.schema.filter(|_| !self.handler.is_plain_text());
        let message_answer = schema.and_then(|_| answer::extract_answer(&self.state.last_message));
        let previous_token =
            self.turn.resume_token.filter(|_| exit != TurnExit::SessionNotFound).cloned();
        TurnReport {
            usage: self.state.usage,
            resume_token: self.state.resume_token.or(previous_token),
            answer: self
                .state
                .answer
                .or(file_answer)
                .or(message_answer)
                .map(answer::sanitize_answer),
            model: self.state.model.or(self.turn.model.map(str::to_owned)),
            is_model_rate_limited: self.state.is_model_rate_limited
                && self.state.last_error_status == Some(429),
            undelivered_messages: self.undelivered_messages.into(),
            exit,
        }
    }
}

/// Returns the exit for a write that the sandbox of `job` denied, according to `output`.
fn find_denial_exit(job: &Job, output: &str) -> Option<TurnExit> {
    let denial = job.sandbox.as_ref()?.find_denial(output)?;
    Some(TurnExit::Environment { reason: denial.format_reason(), hint: denial.format_hint() })
}
