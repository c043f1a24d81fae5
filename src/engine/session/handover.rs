//! Passes the last answer of one strand to the agent of another.

use anyhow::Result;

use crate::engine::Engine;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::strand::name::StrandName;
use crate::prompt::instructions;
use crate::query::strands::find_recorded_strand;

/// Returns prompt text that quotes, as data, the last build answer of the strand `name`.
pub fn render_handover(engine: &Engine, name: &StrandName) -> Result<String> {
    let strand = find_recorded_strand(&engine.workspace, name)?;
    let turns = engine.store().list_strand_turns(strand.id)?;
    let mut build_turns = turns.into_iter().rev().filter(|turn| turn.is_build());
    let Some((role, answer)) = build_turns.find_map(|turn| Some((turn.role, turn.answer?))) else {
        let message = format!("{name} has given no answer to hand over");
        let error = CommandError::usage(ErrorCode::NoAnswer, message);
        return Err(error.with_hint(format!("git team log {name}")).into());
    };
    Ok(instructions::render_handoff(name.as_str(), &role, &answer.to_string()))
}
