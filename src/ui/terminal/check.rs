//! Prints contract check results as text, with the path, rule and hint of each violation.

use super::output::{self, BOLD, DIM, ERROR, SUCCESS, StyledLine, WARNING};
use super::status::format_diff_stat;
use crate::model::contract::violation::Violation;
use crate::query::check::{Check, CheckReport};
use crate::query::contract::{Amendment, PathExplanation};
use crate::text;

pub fn print_checks(report: &CheckReport) {
    render_checks(report).into_iter().for_each(output::print_result);
}

/// Renders `report` without color, for a file or a CI log.
pub fn render_plain_text(report: &CheckReport) -> String {
    render_checks(report)
        .iter()
        .map(|line| text::strip_control_characters(line.as_str()) + "\n")
        .collect()
}

fn render_checks(report: &CheckReport) -> Vec<StyledLine> {
    let mut lines: Vec<_> = report.notes.iter().map(StyledLine::from).collect();
    if report.checks.is_empty() {
        lines.push("no strands to check".into());
    }
    for check in &report.checks {
        lines.push(render_summary(check));
        lines.extend(render_violations(&check.violations));
        for notice in &check.notices {
            lines.push(StyledLine::styled(WARNING, "  for review: ").append(&notice.message));
        }
        for line in check.amendments.iter().skip(1).flat_map(render_amendment) {
            lines.push(StyledLine::styled(WARNING, "  amended: ").append(line));
        }
    }
    lines
}

fn render_summary(check: &Check) -> StyledLine {
    let status = match (check.violations.len(), &check.contract_source) {
        (0, None) => StyledLine::styled(SUCCESS, "keeps its contract"),
        (0, Some(_)) => StyledLine::styled(SUCCESS, "passes"),
        (violation_count, _) => StyledLine::styled(
            ERROR,
            format!("has {}", text::format_count(violation_count, "violation")),
        ),
    };
    let source_suffix =
        check.contract_source.as_ref().map(|source| format!("; {source}")).unwrap_or_default();
    let detail =
        StyledLine::styled(DIM, format!(" ({}{source_suffix})", format_diff_stat(check.size)));
    StyledLine::styled(BOLD, &check.name).append(" ").append(status).append(detail)
}

pub fn print_violations(violations: &[Violation]) {
    render_violations(violations).for_each(output::print_result);
}

pub fn render_violations(violations: &[Violation]) -> impl Iterator<Item = StyledLine> {
    violations.iter().flat_map(|Violation { kind, message, hint, .. }| {
        let description = StyledLine::styled(ERROR, format!("  {kind}: ")).append(message);
        [description, StyledLine::styled(DIM, format!("    try: {hint}"))]
    })
}

pub fn print_amendment(amendment: &Amendment) {
    render_amendment(amendment).for_each(output::print_result);
}

fn render_amendment(amendment: &Amendment) -> impl Iterator<Item = StyledLine> {
    let Amendment { commit, author, time, message, diff } = amendment;
    let date = jiff::Timestamp::from_second(*time).unwrap_or_default().strftime("%F");
    let title = StyledLine::styled(BOLD, format!("{} {message}", commit.to_short_hex()))
        .append(StyledLine::styled(DIM, format!(" ({author}, {date})")));
    let render_diff_line = |line: &str| {
        let style = if line.starts_with('-') { ERROR } else { SUCCESS };
        StyledLine::styled(style, format!("  {}", text::escape_bytes(line.as_bytes())))
    };
    std::iter::once(title).chain(diff.lines().map(render_diff_line))
}

/// Prints whether the strand in `decision` may change its path, and the reason.
pub fn print_path_decision(decision: &PathExplanation) {
    let PathExplanation { strand, path, reason, .. } = decision;
    let subject = strand.as_ref().map_or("a new strand", |name| name.as_str());
    let permission = if decision.is_allowed {
        StyledLine::styled(SUCCESS, " may change ")
    } else {
        StyledLine::styled(ERROR, " may not change ")
    };
    let exception = if decision.is_partly_protected {
        ", except for the settings in it that affect gates"
    } else {
        ""
    };
    let explanation = format!("{path}: {reason}{exception}");
    output::print_result(StyledLine::styled(BOLD, subject).append(permission).append(explanation));
}
