//! `--strict`: blocks a shell command until the user approves it.
//!
//! A decision is returned only to the call that waits for it, so an approval permits one use of
//! exactly that command. A request expires when its caller stops waiting.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::engine::Engine;
use crate::model::event::EventLevel;
use crate::model::run::approval::{ApprovalSubject, COMMAND_APPROVAL_TIMEOUT_SECONDS, Decision};
use crate::model::run::turn::TurnId;
use crate::model::session::protocol::SessionReply;
use crate::model::strand::Strand;
use crate::sys::fs::log::redact;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The length limit that keeps a command short enough for the user to read in full.
const MAX_COMMAND_BYTES: usize = 4000;

/// Requests approval for `command`, and polls until it is decided or expires.
/// `wait_for_disconnect` blocks for up to its timeout, and returns true if the client disconnected.
pub(super) fn wait_for_command_approval(
    engine: &Engine,
    turn_id: TurnId,
    strand: Option<&Strand>,
    command: &str,
    wait_for_disconnect: impl Fn(Duration) -> bool,
) -> Result<SessionReply> {
    if command.len() > MAX_COMMAND_BYTES {
        let reason = format!(
            "the user must read each command, and this one is over {MAX_COMMAND_BYTES} bytes"
        );
        return Ok(Err(format!("{reason}. Write files with your editing tool")));
    }
    let subject = ApprovalSubject::Command { command: redact(command), turn: turn_id };
    let approval_id = engine.store().add_pending_approval(
        engine.run_id,
        strand.map(|strand| strand.id),
        &subject,
    )?;
    let name = strand.map(|strand| &strand.name);
    let prefix = if strand.is_some() { "" } else { "the run " };
    let hint = format!("git team approve --id {approval_id}, or git team deny --id {approval_id}");
    engine.emit(name, EventLevel::Attention, format!("{prefix}{subject}; {hint}"));
    let start_time = Instant::now();
    loop {
        let should_expire = wait_for_disconnect(POLL_INTERVAL)
            || engine.cancel.is_cancelled()
            || start_time.elapsed().as_secs() >= COMMAND_APPROVAL_TIMEOUT_SECONDS;
        if should_expire && engine.store().expire_approval(approval_id)? {
            engine.emit(name, EventLevel::Step, format!("{prefix}{subject}: expired"));
        }
        let approval = engine.store().load_approval(approval_id)?;
        let reply = match approval.decision {
            Decision::Pending => continue,
            Decision::Approved => Ok(String::new()),
            Decision::Denied => match approval.reason {
                Some(reason) => Err(format!("the user denied this command: {reason}")),
                None => Err("the user denied this command".into()),
            },
            Decision::Expired => Err("the approval request for this command expired".into()),
        };
        return Ok(reply);
    }
}
