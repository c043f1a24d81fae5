//! Prints usage statistics as tables with bar charts, or as CSV.

use anyhow::Result;

use super::output::{self, ACCENT, BOLD, StyledLine};
use super::table::{self, Column, TableCell};
use crate::model::run::budget::{QuotaLevel, QuotaSample, UsageTotals, format_compact_count};
use crate::model::session::Usage;
use crate::report::stats::{Dimension, Stats, UsageGroup};
use crate::sys::clock;
use crate::text;

/// The width of a 100% bar, in terminal columns.
const MAX_BAR_WIDTH: f64 = 16.0;

pub fn print_stats(stats: &Stats) {
    let total = &stats.total;
    if total.turns == 0 {
        output::print_result("no agent has taken a turn yet");
    } else {
        output::print_result(StyledLine::styled(BOLD, total));
        // All tables use the same name column width, so that they align.
        let name_widths =
            stats.groups_by_dimension.values().flatten().map(|group| group.name.chars().count());
        let name_width = name_widths.max().unwrap_or(0).max(5);
        for (dimension, groups) in &stats.groups_by_dimension {
            output::print_result("");
            let columns = build_columns(*dimension, groups, total, name_width);
            table::render_table(columns).into_iter().for_each(output::print_result);
        }
    }
    let mut notes: Vec<_> = stats.quotas.iter().map(format_quota).collect();
    if total.unpriced_turns > 0 && total.usage.cost.is_some() {
        let turns = text::format_count(total.unpriced_turns as usize, "turn");
        notes.insert(0, format!("+ excludes {turns} whose agent reported no price"));
    }
    if !notes.is_empty() {
        output::print_result(format!("\n{}", notes.join("\n")));
    }
}

/// Returns the title and accessor of the bar chart's metric: cost if every group that used tokens
/// reports one, otherwise tokens, or turns if no tokens were reported.
fn select_bar_metric(
    groups: &[UsageGroup],
    total: &UsageTotals,
) -> (&'static str, fn(&UsageTotals) -> f64) {
    let is_priced =
        |totals: &UsageTotals| totals.usage.cost.is_some() || totals.usage.count_tokens() == 0;
    if total.usage.cost > Some(0.0) && groups.iter().all(|group| is_priced(&group.totals)) {
        ("SHARE OF COST", |totals| totals.usage.cost.unwrap_or(0.0))
    } else if total.usage.count_tokens() > 0 {
        ("SHARE OF TOKENS", |totals| totals.usage.count_tokens() as f64)
    } else {
        ("SHARE OF TURNS", |totals| totals.turns as f64)
    }
}

fn build_columns(
    dimension: Dimension,
    groups: &[UsageGroup],
    total: &UsageTotals,
    name_width: usize,
) -> Vec<Column> {
    let build_column = |title, drop_priority, format_cell: &dyn Fn(&UsageTotals) -> String| {
        let cells = groups.iter().map(|group| TableCell::new(format_cell(&group.totals)));
        Column::new(title, drop_priority, cells).align_right()
    };
    let build_token_column = |title, drop_priority, get_count: fn(&Usage) -> u64| {
        build_column(title, drop_priority, &|totals| match totals.usage.count_tokens() {
            0 => String::new(),
            _ => format_compact_count(get_count(&totals.usage)),
        })
    };
    let (metric_title, get_metric) = select_bar_metric(groups, total);
    let name_cells =
        groups.iter().map(|group| TableCell::new(format!("{:name_width$}", group.name)));
    let bar_cells = groups.iter().map(|group| {
        TableCell::styled(ACCENT, render_bar(get_metric(&group.totals) / get_metric(total)))
    });
    vec![
        Column::new(dimension.into(), 0, name_cells),
        build_column("TURNS", 2, &|totals| totals.turns.to_string()),
        build_token_column("INPUT", 3, |usage| usage.input),
        build_token_column("OUTPUT", 3, |usage| usage.output),
        build_token_column("CACHE WRITE", 5, |usage| usage.cache_write),
        build_token_column("CACHE READ", 4, |usage| usage.cache_read),
        build_column("COST", 0, &UsageTotals::format_cost),
        Column::new(metric_title, 1, bar_cells),
    ]
}

/// Renders `fraction`, from 0 to 1, as a percentage and a bar.
fn render_bar(fraction: f64) -> String {
    const PARTIAL_BLOCKS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let width_in_eighths = (fraction * MAX_BAR_WIDTH * 8.0).round() as usize;
    let full_blocks = "█".repeat(width_in_eighths / 8);
    let partial_block = PARTIAL_BLOCKS[width_in_eighths % 8];
    let bar = format!("{:>3.0}% {full_blocks}{partial_block}", fraction * 100.0);
    bar.trim_end().to_owned()
}

fn format_quota(sample: &QuotaSample) -> String {
    let format_time = |time| clock::format_local_time(time, "%a %H:%M");
    let mut clauses = Vec::new();
    for (window, name) in [(sample.weekly_window, "weekly"), (sample.short_window, "short-term")] {
        let Some(window) = window else { continue };
        let reset_suffix = window.reset_time.map(|time| format!(" (resets {})", format_time(time)));
        clauses.push(format!(
            "{:.0}% of its {name} limit{}",
            window.used_fraction * 100.0,
            reset_suffix.unwrap_or_default()
        ));
    }
    if let Some(time) = sample.refused_until {
        clauses.push(format!("rate-limited until {}", format_time(time)));
    }
    clauses.extend(match sample.get_level() {
        QuotaLevel::Normal => None,
        QuotaLevel::Reduced => Some("so fewer agents run in parallel".to_owned()),
        QuotaLevel::Economy => Some("so runs use eco mode".to_owned()),
        QuotaLevel::ApprovalRequired => Some("so runs require approval to continue".to_owned()),
    });
    format!("{}: {}", sample.agent, clauses.join(", "))
}

/// Prints `stats` as CSV. An unknown cost is an empty field.
pub fn print_csv(stats: &Stats) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = "by name turns input output cache_write cache_read cost unpriced_turns";
    writer.write_record(header.split(' '))?;
    for (dimension, groups) in &stats.groups_by_dimension {
        for UsageGroup { name, totals: UsageTotals { turns, usage, unpriced_turns } } in groups {
            // A spreadsheet would evaluate a name with one of these prefixes as a formula.
            let escape_prefix = if name.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
            let name = format!("{escape_prefix}{}", text::escape_bytes(name.as_bytes()));
            let Usage { input, output, cache_write, cache_read, cost } = usage;
            let cost = cost.map(|dollars| format!("{dollars:.6}"));
            writer.serialize((
                dimension,
                name,
                turns,
                input,
                output,
                cache_write,
                cache_read,
                cost,
                unpriced_turns,
            ))?;
        }
    }
    output::print_raw(&writer.into_inner()?);
    Ok(())
}
