//! The adapter for an arbitrary program. It reads the prompt from stdin, writes its answer to a
//! file, and has no session state between turns.

use anyhow::Result;

use super::adapter::{Adapter, ProtocolHandler, TurnContext};
use super::turn_state::{TurnEffect, TurnState};
use crate::sys::process::command::Command;

pub struct ScriptAdapter(pub String);

impl Adapter for ScriptAdapter {
    fn prepare_turn<'a>(
        &self,
        context: &TurnContext<'a>,
    ) -> Result<(Command, Box<dyn ProtocolHandler + 'a>)> {
        Ok((Command::shell(&self.0), Box::new(ScriptHandler(context.turn.build_message(false)))))
    }

    fn get_script(&self) -> Option<&str> {
        Some(&self.0)
    }
}

struct ScriptHandler(String);

impl ProtocolHandler for ScriptHandler {
    fn start_protocol(&mut self, state: &mut TurnState) {
        state.log_sent_message(&self.0);
        state.effects.extend([TurnEffect::Send(self.0.clone().into()), TurnEffect::CloseInput]);
    }

    fn is_plain_text(&self) -> bool {
        true
    }
}
