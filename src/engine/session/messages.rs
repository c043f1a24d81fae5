//! Forwards the user's messages to a session that has already received its prompt.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::TurnRequest;
use crate::agent::TurnReport;
use crate::model::run::turn::Message;
use crate::model::session::TurnExit;
use crate::model::strand::StrandId;
use crate::prompt::instructions;
use crate::store::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Returns the follow-up of `request`. A resumed session gets no new prompt, so the run's
/// amendments are appended for it.
pub(super) fn render_follow_up(request: &TurnRequest) -> Option<String> {
    let amendments = instructions::render_amendments(&request.run_state.run.options.amendments);
    let Some(amendments) = amendments.filter(|_| request.resume_token.is_some()) else {
        return request.follow_up.clone();
    };
    let follow_up = request.follow_up.clone().unwrap_or_else(instructions::render_resume_request);
    Some(format!("{follow_up}\n\n{amendments}"))
}

/// Calls `run_turn` with a channel of the unread messages that are not in `prompt_messages`. A
/// message is marked as delivered only if the agent received it and completed its turn.
pub fn with_inbox(
    store: &Store,
    strand_id: StrandId,
    prompt_messages: &[Message],
    run_turn: impl FnOnce(Receiver<String>) -> Result<TurnReport>,
) -> Result<TurnReport> {
    let (inbox_sender, inbox) = mpsc::channel();
    let (stop_sender, stop_receiver) = mpsc::channel::<()>();
    let (report, mut sent_messages) = thread::scope(|scope| {
        let forwarder = scope.spawn(move || {
            let mut sent_messages = prompt_messages.to_vec();
            while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for message in store.list_unread_messages(strand_id).unwrap_or_default() {
                    let render_message =
                        || instructions::render_inbox_messages(std::slice::from_ref(&message.text));
                    if !sent_messages.contains(&message)
                        && inbox_sender.send(render_message()).is_ok()
                    {
                        sent_messages.push(message);
                    }
                }
            }
            sent_messages
        });
        let report = run_turn(inbox);
        drop(stop_sender);
        (report, forwarder.join().unwrap_or_default())
    });
    let report = report?;
    if matches!(report.exit, TurnExit::Finished | TurnExit::Failed { .. }) {
        sent_messages
            .truncate(sent_messages.len().saturating_sub(report.undelivered_messages.len()));
        sent_messages.iter().try_for_each(|message| store.mark_delivered(message))?;
    }
    Ok(report)
}
