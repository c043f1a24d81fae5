//! `git team status --line`, which a shell runs before every prompt.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use crate::engine::admin::quota::record_reported_quota;
use crate::model::error::Exit;
use crate::model::session::{Quota, QuotaWindow};
use crate::report::status_line::StatusCounts;
use crate::sys::terminal;
use crate::ui::terminal::output;

/// The timeout for reading the optional JSON input from a piped stdin.
const STDIN_TIMEOUT: Duration = Duration::from_millis(100);

/// The JSON object that Claude Code writes to the stdin of its status line command.
#[derive(Deserialize)]
struct StatusLineInput {
    rate_limits: RateLimits,
}

#[derive(Deserialize)]
struct RateLimits {
    five_hour: Option<RateLimit>,
    seven_day: Option<RateLimit>,
}

#[derive(Deserialize)]
struct RateLimit {
    used_percentage: f64,
    resets_at: Option<i64>,
}

/// Returns true if the arguments are exactly `status --line`.
///
/// That case bypasses the parser, which takes longer to build than the command takes to run.
pub fn is_requested() -> bool {
    std::env::args_os().skip(1).eq(["status", "--line"])
}

/// Prints the status line, and records the quota if Claude Code supplied one on stdin.
pub fn print_status_line(json: bool) -> Result<Exit> {
    let counts = StatusCounts::load()?;
    let segments = counts.format_segments();
    if json {
        output::print_json(&counts);
    } else if !segments.is_empty() {
        output::print_raw(format!("{}\n", segments.join(", ")).as_bytes());
    }
    if let Some(input) = terminal::read_piped_input(STDIN_TIMEOUT)
        && let Some(quota) = parse_quota(&input)
    {
        // An error is ignored: the line is already printed, and the next call records a new sample.
        let _ = record_reported_quota("claude", &quota);
    }
    Ok(Exit::Success)
}

/// Parses `input` as a [`StatusLineInput`]. Returns `None` if it is invalid or has no rate limit.
fn parse_quota(input: &[u8]) -> Option<Quota> {
    let RateLimits { five_hour, seven_day } =
        serde_json::from_slice::<StatusLineInput>(input).ok()?.rate_limits;
    let to_window = |limit: RateLimit| QuotaWindow {
        used_fraction: (limit.used_percentage / 100.0).clamp(0.0, 1.0),
        reset_time: limit.resets_at,
    };
    let quota = Quota { short_term: five_hour.map(to_window), weekly: seven_day.map(to_window) };
    (quota != Quota::default()).then_some(quota)
}
