//! The summary printed when a run finishes: task summaries, assumptions and cost.

use super::output::{self, BOLD, DIM, StyledLine};
use super::status::format_cost;
use crate::model::run::scheduler::RunState;
use crate::model::strand::Phase;
use crate::text;

/// The maximum number of lines of each kind. `git team report` has the full details.
const MAX_LINES_PER_KIND: usize = 10;
const MAX_LINE_CHARS: usize = 160;

/// Prints the summary. Prints nothing if the run is unfinished or has no agent turns.
pub fn print_run_summary(run_state: &RunState) {
    let turn_count = run_state.list_all_turns().filter(|turn| turn.agent.is_some()).count();
    if turn_count == 0 || run_state.run.finished_at.is_none() {
        return;
    }
    let reports: Vec<_> = run_state
        .tasks
        .iter()
        .filter(|task| task.strand.phase != Phase::Removed)
        .filter_map(|task| Some((&task.strand.name, task.get_last_report()?)))
        .collect();
    let reports_with_summary = reports.iter().filter(|(_, report)| !report.summary.is_empty());
    for (name, report) in reports_with_summary.take(MAX_LINES_PER_KIND) {
        let summary = text::truncate_to_line(&report.summary, MAX_LINE_CHARS);
        output::print_result(StyledLine::styled(BOLD, name).append(format!(": {summary}")));
    }
    for assumption in run_state.get_acceptance_review().assumptions.iter().take(MAX_LINES_PER_KIND)
    {
        print_labeled_line("assumed", assumption);
    }
    let run_id = run_state.run.id;
    let total_cost = format_cost(&run_state.get_total_usage());
    let totals =
        format!("run {run_id}: {}, cost {total_cost}\n", text::format_count(turn_count, "turn"));
    output::print_result(StyledLine::styled(DIM, totals));
}

fn print_labeled_line(label: &str, message: &str) {
    let prefix = StyledLine::styled(DIM, format!("{label}: "));
    output::print_result(prefix.append(text::truncate_to_line(message, MAX_LINE_CHARS)));
}
