//! The session server, which handles requests from the guard and the MCP server in the sandbox.
//!
//! The engine sets the strand and role that a server acts for; a request cannot. No request can
//! approve or trust anything, or get a path that is protected or owned. A server runs only for the
//! duration of its session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::command_approval::wait_for_command_approval;
use super::tools::call_tool;
use crate::agent::McpServer;
use crate::engine::Engine;
use crate::engine::strand::scope::extend_scope;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::run::turn::TurnId;
use crate::model::session::guard::{ToolAction, ToolCall};
use crate::model::session::protocol::{MCP_SERVER_NAME, SessionReply, SessionRequest};
use crate::model::session::role::Role;
use crate::model::strand::Strand;
use crate::query::Target;
use crate::query::guard::{SessionGuard, create_session_guard};
use crate::sys::cancel::CancelToken;
use crate::sys::env;
use crate::sys::fs::log::redact;
use crate::sys::socket::{Connection, Socket};
use crate::text;

/// The maximum number of refusals that one session logs. The transcript contains all of them.
const MAX_LOGGED_REFUSALS: usize = 20;
/// The maximum total of scope requests, peer messages and notes in one session.
const MAX_SUBMISSIONS: usize = 20;

pub struct SessionServer {
    pub session_guard: SessionGuard,
    /// The commit from which shared lessons are read.
    pub policy_commit: Oid,
    /// The turn, if each of its shell commands requires the user's approval.
    pub strict_turn: Option<TurnId>,
    refusal_count: AtomicUsize,
    submission_count: AtomicUsize,
}

/// The command lines of the guard and the MCP server, which connect to the session server.
pub struct ClientCommands {
    pub guard: Vec<String>,
    mcp: Vec<String>,
    pub socket_path: PathBuf,
}

impl ClientCommands {
    pub fn to_mcp_servers(&self) -> BTreeMap<String, McpServer> {
        let command = self.mcp[0].clone();
        let args = self.mcp[1..].to_vec();
        [(MCP_SERVER_NAME.to_owned(), McpServer::Program { command, args, env: BTreeMap::new() })]
            .into()
    }

    /// Returns the command lines as variables, for a `command` agent to pass to its wrapped
    /// program.
    pub fn to_environment_variables(&self) -> [(String, String); 2] {
        [("GIT_TEAM_GUARD", &self.guard), ("GIT_TEAM_MCP", &self.mcp)].map(|(name, arguments)| {
            (
                name.to_owned(),
                shlex::try_join(arguments.iter().map(String::as_str)).unwrap_or_default(),
            )
        })
    }
}

impl SessionServer {
    pub fn without_refusal_log(self) -> Self {
        Self { refusal_count: MAX_LOGGED_REFUSALS.into(), ..self }
    }

    pub fn require_strand(&self) -> Result<&Strand, CommandError> {
        let create_error =
            || CommandError::refused(ErrorCode::NoStrand, "this session works on no strand");
        self.session_guard.strand.as_ref().ok_or_else(create_error)
    }

    /// Returns the session's strand, and fails if the role is read-only.
    pub fn require_writable_strand(&self) -> Result<&Strand, CommandError> {
        if self.session_guard.guard.read_only {
            return Err(CommandError::refused(ErrorCode::ReadOnly, "only a builder has that tool"));
        }
        self.require_strand()
    }

    pub fn count_submission(&self) -> Result<(), CommandError> {
        if self.submission_count.fetch_add(1, Ordering::SeqCst) < MAX_SUBMISSIONS {
            return Ok(());
        }
        let message =
            format!("a turn is limited to {MAX_SUBMISSIONS} requests, messages and notes");
        Err(CommandError::refused(ErrorCode::Enough, message)
            .with_hint("put the rest in your answer"))
    }
}

/// A drop guard that cancels the server's pending requests when the session returns or panics.
struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub fn create_server(
    engine: &Engine,
    target: &Target,
    strand: Option<&Strand>,
    role: &Role,
    worktree: &Path,
) -> Result<SessionServer> {
    let mut session_guard = create_session_guard(&engine.workspace, target, strand, worktree)?;
    session_guard.guard.read_only = role.is_read_only();
    session_guard.guard.tools.clone_from(&role.tools);
    Ok(SessionServer {
        session_guard,
        policy_commit: target.tip,
        strict_turn: None,
        refusal_count: 0.into(),
        submission_count: 0.into(),
    })
}

/// Serves requests on a new socket while `run_session` runs.
pub fn with_server<T>(
    engine: &Engine,
    server: &SessionServer,
    run_session: impl FnOnce(&ClientCommands) -> Result<T>,
) -> Result<T> {
    let socket = Socket::open()?;
    let program = env::get_executable_path()?;
    let build_command_line = |subcommand: &str| {
        let arguments = [&program, Path::new(subcommand), Path::new("--socket"), socket.path()];
        arguments.map(|argument| argument.display().to_string()).to_vec()
    };
    let mut client_commands = ClientCommands {
        guard: build_command_line("guard"),
        mcp: build_command_line("mcp"),
        socket_path: socket.path().to_owned(),
    };
    if server.require_writable_strand().is_ok() {
        client_commands.mcp.push("--builds".to_owned());
    }
    let server_engine = Engine { cancel: engine.cancel.create_child(), ..engine.clone() };
    let cancel_guard = CancelOnDrop(server_engine.cancel.clone());
    socket.serve(
        move |connection| handle_connection(&server_engine, server, connection),
        || {
            let _cancel_guard = cancel_guard;
            run_session(&client_commands)
        },
    )?
}

fn handle_connection(engine: &Engine, server: &SessionServer, connection: Connection) {
    let reply = connection.read_request().and_then(|request| match request {
        SessionRequest::Guard(call) => handle_guard_call(engine, server, &call, &connection),
        SessionRequest::CallTool(tool) => {
            call_tool(engine, server, tool).map(|output| Ok(redact(&output)))
        }
    });
    connection.send_response(&reply.unwrap_or_else(|error| {
        let CommandError { message, hint, .. } = CommandError::from_error(&error);
        match hint {
            Some(hint) => Err(redact(&format!("{message}; {hint}"))),
            None => Err(redact(&message)),
        }
    }));
}

fn handle_guard_call(
    engine: &Engine,
    server: &SessionServer,
    call: &ToolCall,
    connection: &Connection,
) -> Result<SessionReply> {
    let strand = server.session_guard.strand.as_ref();
    let mut refusal = server.session_guard.check_tool_call(&engine.workspace, call)?;
    if refusal.is_some()
        && let Some(strand) = strand
        && extend_scope(
            engine,
            strand,
            &server.session_guard.list_written_paths(&engine.workspace, call)?,
        )?
    {
        refusal = server.session_guard.check_tool_call(&engine.workspace, call)?;
    }
    if let Some(reason) = refusal {
        if server.refusal_count.fetch_add(1, Ordering::SeqCst) < MAX_LOGGED_REFUSALS {
            let summary = text::truncate_to_line(reason.split(". ").next().unwrap_or(&reason), 200);
            engine.emit(
                strand.map(|strand| &strand.name),
                EventLevel::Step,
                format!("was refused: {summary}"),
            );
        }
        return Ok(Err(reason));
    }
    match (&call.action, server.strict_turn) {
        (ToolAction::Shell(command), Some(turn_id)) => {
            wait_for_command_approval(engine, turn_id, strand, command, |timeout| {
                connection.wait_for_disconnect(timeout)
            })
        }
        _ => Ok(Ok(String::new())),
    }
}
