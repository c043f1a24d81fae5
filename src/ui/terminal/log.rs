//! Renders logged events and turn transcripts as text.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::output::{self, BOLD, DIM, StyledLine};
use super::progress;
use crate::model::run::turn::Turn;
use crate::report::cells;
use crate::store::LoggedEvent;

pub fn render_logged_event(logged_event: &LoggedEvent) -> StyledLine {
    let time = Timestamp::from_second(logged_event.time)
        .unwrap_or_default()
        .to_zoned_datetime(TimeZone::system());
    StyledLine::styled(DIM, time.strftime("%b %d %H:%M:%S  "))
        .append(progress::render_event(&logged_event.event))
}

/// Prints a header with the agent and usage of `turn`, followed by the indented `transcript`.
pub fn print_turn(turn: &Turn, transcript: &str) {
    let turn_label = cells::format_turn_label(turn);
    output::print_result(StyledLine::styled(BOLD, format!("turn {}: {turn_label}", turn.id.0)));
    transcript.lines().for_each(|line| output::print_result(format!("  {line}")));
}
