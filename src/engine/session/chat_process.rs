//! Runs an agent's terminal interface.
//!
//! A chat runs in the sandbox, where the supervisor can write no checkout. It keeps the agent's own
//! permission prompts, and gets the guard and the MCP tools if the agent supports them.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::chat_monitor::{ChatMonitor, build_event_command};
use super::server::{create_server, with_server};
use super::supervisor_commands::{SOCKET_VAR, with_command_server};
use crate::agent::{Agent, ChatOptions, PermissionRules, has_flag};
use crate::engine::Engine;
use crate::model::event::EventLevel;
use crate::model::session::ResumeToken;
use crate::model::session::chat::ChatSessionId;
use crate::model::session::role::Role;
use crate::prompt::instructions;
use crate::query::Target;
use crate::query::contract_check::open_worktree;
use crate::sys::env;
use crate::sys::personal_data::restore_values;
use crate::sys::process::command::Command;
use crate::sys::process::job::{self, Job, JobExit};
use crate::sys::sandbox::Sandbox;
use crate::sys::socket::Socket;

const WAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The agent, role and initial prompt of a chat.
pub(super) struct ChatSession<'a> {
    pub target: &'a Target,
    /// The monitor of the chat's strand. `None` for the supervisor.
    pub monitor: Option<&'a ChatMonitor<'a>>,
    pub role: &'a Role,
    pub agent: &'a Agent,
    pub resume_token: Option<&'a ResumeToken>,
    pub prompt_sections: Vec<String>,
    pub agent_arguments: &'a [String],
    pub permissions: PermissionRules,
}

/// Runs `session` on the terminal. Returns true if the agent exits with status 0.
pub(super) fn run_chat(engine: &Engine, session: &ChatSession) -> Result<bool> {
    let ChatSession { target, monitor, role, agent, agent_arguments, .. } = *session;
    let strand = monitor.map(|monitor| monitor.strand);
    let user_directory = engine.repo().workdir().unwrap_or(engine.repo().main_dir());
    let directory = strand.map_or(user_directory, |strand| &strand.path);
    let mut server = create_server(engine, target, strand, role, directory)?;
    server.session_guard.set_interactive();
    let settings = engine.workspace.load_settings(target)?;
    // The sandbox denies the commits and the outside writes that an interactive guard allows.
    let is_sandboxed = settings.sandbox && Sandbox::is_available();
    server.session_guard.guard.is_interactive = !is_sandboxed;
    let has_model_flag = ["-m", "--model"].iter().any(|flag| has_flag(agent_arguments, flag));
    let model = role.model.clone().or_else(|| settings.get_model(agent.name(), role.class));
    let initial_prompt = restore_values(&session.prompt_sections.join("\n\n"));
    with_server(engine, &server, |client_commands| {
        let options = ChatOptions {
            prompt: Some(initial_prompt.as_str()).filter(|text| !text.is_empty()),
            model: model.as_deref().filter(|_| !has_model_flag),
            arguments: agent_arguments,
            guard_command: Some(client_commands.guard.clone()),
            event_command: None,
            mcp_servers: client_commands.to_mcp_servers(),
            permissions: session.permissions.clone(),
            is_sandboxed,
        };
        let grant_access = |sandbox: Sandbox| {
            let sandbox = sandbox.with_sockets([&client_commands.socket_path]);
            agent.grant_access(sandbox, &client_commands.to_mcp_servers())
        };
        if let Some(monitor) = monitor {
            return run_in_strand(engine, session, monitor, options, &grant_access);
        }
        let command = agent.build_interactive_command(directory, None, &options)?;
        let command = add_session_variables(command, session, env::SUPERVISOR_MODE);
        if !is_sandboxed {
            return Ok(command.run_interactive()?.success());
        }
        let command = engine.with_gate_runner(target, None, |runner| {
            Ok(runner.withhold_from_agent(command, agent.list_credential_patterns()))
        })?;
        let sandbox = build_read_only_sandbox(engine, target, directory)?
            .with_access(&settings.sandbox_access);
        with_command_server(directory, |socket_path| {
            let sandbox = grant_access(sandbox.with_sockets([socket_path]));
            let command = command.env(SOCKET_VAR, socket_path);
            Ok(job::run_interactive(&command, Some(&sandbox), &engine.cancel)?.success())
        })
    })
}

fn add_session_variables(
    command: Command,
    session: &ChatSession,
    confinement_mode: &str,
) -> Command {
    let strand = session.monitor.map(|monitor| monitor.strand);
    let variables = super::build_session_variables(strand, &session.role.name, 1);
    let command = command.env(env::CONFINED_VAR, confinement_mode);
    variables.into_iter().fold(command, |command, (name, value)| command.env(name, value))
}

fn run_in_strand(
    engine: &Engine,
    session: &ChatSession,
    monitor: &ChatMonitor,
    options: ChatOptions,
    grant_access: &dyn Fn(Sandbox) -> Sandbox,
) -> Result<bool> {
    let ChatSession { target, agent, resume_token, .. } = *session;
    let checkout = open_worktree(&engine.workspace, monitor.strand)?;
    let socket = Socket::open()?;
    let options =
        ChatOptions { event_command: Some(build_event_command(socket.path())?), ..options };
    let command = agent.build_interactive_command(checkout.path(), resume_token, &options)?;
    crate::gate::isolate_worktree(&checkout)?;
    let (command, sandbox) = engine.with_gate_runner(target, None, |runner| {
        let command = runner.withhold_from_agent(command, agent.list_credential_patterns());
        let command = runner.apply_checkout_environment(&checkout, command, monitor.strand.port);
        Ok((command, runner.build_sandbox(&checkout).filter(|_| options.is_sandboxed)))
    })?;
    let command = add_session_variables(command, session, "1");
    let sandbox = sandbox.map(|sandbox| grant_access(sandbox.with_sockets([socket.path()])));
    let is_sandboxed = options.is_sandboxed;
    let wake_agent = |monitor: &ChatMonitor, session_id: &ChatSessionId| {
        if let Err(error) = run_wake_command(monitor, target, is_sandboxed, session_id) {
            let text = format!("gets its messages with the next prompt: {error:#}");
            monitor.engine.emit(Some(&monitor.strand.name), EventLevel::Attention, text);
        }
    };
    let run_agent = || job::run_interactive(&command, sandbox.as_ref(), &monitor.cancel);
    Ok(monitor.monitor_session(&socket, &wake_agent, run_agent)??.success())
}

/// Queues a prompt for the idle session `session_id`, if its agent has a command for that. The
/// prompt's hook then attaches the messages.
fn run_wake_command(
    monitor: &ChatMonitor,
    target: &Target,
    is_sandboxed: bool,
    session_id: &ChatSessionId,
) -> Result<()> {
    let ChatMonitor { ref engine, agent, strand, .. } = *monitor;
    let Some(command) =
        agent.require_interactive()?.build_wake_command(session_id, instructions::CHAT_WAKE_PROMPT)
    else {
        return Ok(());
    };
    let directory: &Path = &strand.path;
    let command = engine.with_gate_runner(target, None, |runner| {
        Ok(runner.withhold_from_agent(command.dir(directory), agent.list_credential_patterns()))
    })?;
    // The command loads settings that the agent can write, so it is confined too.
    let sandbox = build_read_only_sandbox(engine, target, directory)?;
    let sandbox = is_sandboxed.then(|| agent.grant_access(sandbox, &Default::default()));
    let job = Job { command, sandbox, timeout: WAKE_TIMEOUT, cancel: monitor.cancel.clone() };
    let mut last_line = String::new();
    let job_exit =
        job.run(&mut |_, line| last_line = String::from_utf8_lossy(line).into_owned())?;
    anyhow::ensure!(
        matches!(job_exit, JobExit::Exited(0) | JobExit::Cancelled),
        "{} could not queue a prompt: {}",
        agent.name(),
        crate::text::truncate_to_line(&last_line, 200)
    );
    Ok(())
}

fn build_read_only_sandbox(engine: &Engine, target: &Target, directory: &Path) -> Result<Sandbox> {
    let (common_dir, user_checkout) = (engine.repo().common_dir(), engine.repo().main_dir());
    let settings = engine.workspace.load_settings(target)?;
    Ok(Sandbox::for_checkout(directory, common_dir, common_dir, user_checkout)
        .with_worktree_root(&engine.workspace.get_worktree_root(&settings))
        .with_read_only_worktree())
}
