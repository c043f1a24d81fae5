//! `git team stats`

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::cli::Context;
use crate::model::error::Exit;
use crate::model::strand::RunId;
use crate::report::stats::{Dimension, StatsQuery, load_stats};
use crate::sys::clock;
use crate::ui;

#[derive(clap::Args)]
#[command(after_long_help = "\
The figures are those that the agents report for each turn. A cost that was not reported is shown \
as unknown, and a total that excludes such turns ends in +.

Examples:
  git team stats                        by role, model, tier and period
  git team stats --since 7d --by day
  git team stats --run 12 --by role
  git team stats --by month --csv > spend.csv")]
pub struct Args {
    /// The fields to group by [default: role, model, tier and a period]
    #[arg(long = "by", value_name = "FIELD", value_delimiter = ',')]
    group_by: Vec<Dimension>,
    /// Include only turns since a date, such as 2025-03-31, or within a duration, such as 7d
    #[arg(long, value_name = "DATE|DURATION", value_parser = parse_start_time)]
    since: Option<i64>,
    /// Include only this run
    #[arg(long, value_name = "N")]
    run: Option<RunId>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// Parses `text` as a date (at local midnight) or a duration before now. Returns a Unix timestamp.
fn parse_start_time(text: &str) -> Result<i64, &'static str> {
    let midnight = text.parse::<Date>().and_then(|date| date.to_zoned_datetime(TimeZone::system()));
    if let Ok(midnight) = midnight {
        return Ok(midnight.timestamp().as_second());
    }
    let duration = humantime::parse_duration(text).map_err(
        |_| "expected a date, such as 2025-03-31, or a duration, such as 12h, 7d or 4weeks",
    )?;
    Ok(clock::now().saturating_sub_unsigned(duration.as_secs()))
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { group_by, since, run, csv } = self;
        let stats = load_stats(
            &context.open_workspace()?,
            &StatsQuery { dimensions: group_by, since, run },
        )?;
        if csv {
            ui::terminal::stats::print_csv(&stats)?;
        } else {
            context.show_paged_result(&stats, ui::terminal::stats::print_stats);
        }
        Ok(Exit::Success)
    }
}
