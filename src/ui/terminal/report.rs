//! Renders run, strand and weekly reports as Markdown that is also readable as plain text. All
//! content is escaped or fenced, so it cannot inject HTML, links or images.

use std::fmt::{Display, Write};
use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use crate::git::Contribution;
use crate::model::run::budget::format_compact_count;
use crate::query::run_summary::RunSummary;
use crate::report::run::{RunReport, StrandReport, WeekReport};
use crate::report::stats::{Dimension, UsageGroup};
use crate::report::trace::{RequirementTrace, RequirementsTrace, TaskTrace};
use crate::sys::clock;
use crate::text;

/// The maximum number of failure causes listed in the weekly report.
const MAX_FAILURE_CAUSE_COUNT: usize = 10;

#[derive(Default)]
struct MarkdownBuilder(String);

/// Returns `text` as one line, with HTML, link and image syntax escaped outside code spans.
fn escape_inline(text: impl Display) -> String {
    let line = text.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    let segments: Vec<_> = line.split('`').collect();
    // Code spans are recognized only if every backtick is single, unescaped and paired.
    let has_code_spans = segments.len() % 2 == 1 && !line.contains("``") && !line.contains("\\`");
    let escaped_segments = segments.iter().enumerate().map(|(index, segment)| {
        if has_code_spans && index % 2 == 1 {
            (*segment).to_owned()
        } else {
            segment.replace('\\', "\\\\").replace('<', "\\<").replace("](", "]\\(")
        }
    });
    escaped_segments.collect::<Vec<_>>().join("`")
}

impl MarkdownBuilder {
    fn add_heading(&mut self, level: usize, title: impl Display) {
        let _ = write!(self.0, "{} {}\n\n", "#".repeat(level), escape_inline(title));
    }

    fn add_paragraph(&mut self, text: impl Display) {
        let _ = write!(self.0, "{}\n\n", escape_inline(text));
    }

    fn add_code_block(&mut self, text: &str) {
        if text.trim().is_empty() {
            return;
        }
        let max_backtick_count =
            text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(max_backtick_count.max(2) + 1);
        let _ = write!(self.0, "{fence}\n{}\n{fence}\n\n", text.trim_end());
    }

    /// Adds a heading and a bullet list. Adds nothing if `items` is empty.
    fn add_list<T: Display>(
        &mut self,
        level: usize,
        title: &str,
        items: impl IntoIterator<Item = T>,
    ) {
        let list: String =
            items.into_iter().map(|item| format!("- {}\n", escape_inline(item))).collect();
        if !list.is_empty() {
            self.add_heading(level, title);
            self.0 += &(list + "\n");
        }
    }

    /// Adds a table with aligned columns. Adds nothing if `body_rows` is empty.
    fn add_table<const N: usize>(
        &mut self,
        header: [&str; N],
        body_rows: impl Iterator<Item = [String; N]>,
    ) {
        let escape_row = |row: [String; N]| row.map(|cell| escape_inline(cell).replace('|', "\\|"));
        let mut rows = vec![header.map(String::from)];
        rows.extend(body_rows.map(escape_row));
        if rows.len() == 1 {
            return;
        }
        let column_widths: [usize; N] = std::array::from_fn(|column_index| {
            rows.iter().map(|row| row[column_index].width()).fold(3, usize::max)
        });
        rows.insert(1, column_widths.map(|width| "-".repeat(width)));
        for row in rows {
            for (cell, width) in row.iter().zip(column_widths) {
                let _ = write!(self.0, "| {cell}{} ", " ".repeat(width - cell.width()));
            }
            self.0 += "|\n";
        }
        self.0 += "\n";
    }

    fn add_usage_table(&mut self, title: &str, groups: &[UsageGroup]) {
        let build_row = |UsageGroup { name, totals }: &UsageGroup| {
            let token_count = totals.usage.count_tokens();
            let token_label =
                if token_count > 0 { format_compact_count(token_count) } else { "-".to_owned() };
            [name.clone(), totals.turns.to_string(), token_label, totals.format_cost()]
        };
        self.add_table([title, "Turns", "Tokens", "Cost"], groups.iter().map(build_row));
    }

    fn add_requirement_trace(&mut self, trace: &RequirementsTrace) {
        self.add_heading(2, format!("Requirements of {}", trace.source));
        let build_row = |RequirementTrace { requirement, state, tasks }: &RequirementTrace| {
            [
                requirement.id.clone(),
                requirement.citation.location.to_string(),
                text::truncate_to_line(&requirement.format_full_text(), 60),
                state.to_string(),
                tasks.iter().map(format_task_link).collect::<Vec<_>>().join("; "),
            ]
        };
        let header = ["Id", "Where", "Requirement", "State", "Tasks, commits and gates"];
        self.add_table(header, trace.requirements.iter().map(build_row));
        self.add_list(3, "Test plan", trace.requirements.iter().map(format_test_plan));
        self.add_list(3, "Open questions", trace.questions.iter().map(|question| &question.text));
    }

    fn add_postmortem(&mut self, level: usize, strand: &StrandReport) {
        let postmortem = &strand.postmortem;
        let is_blocked = strand.state == "blocked";
        let turn_summaries = postmortem
            .turn_summaries
            .iter()
            .zip(1..)
            .map(|(summary, turn_number)| format!("Turn {turn_number}: {summary}"));
        self.add_list(level, "What happened", turn_summaries);
        if strand.has_failed || postmortem.failure_summary.is_some() {
            self.add_heading(level, "Failure cause");
            if let Some(cause) = &postmortem.failure_summary {
                self.add_paragraph(cause);
            }
            self.add_code_block(&postmortem.evidence);
            if strand.has_failed && (!is_blocked || postmortem.failure_summary.is_none()) {
                for note in &strand.notes {
                    self.add_paragraph(format!("Now: {}", note.text.lines().next().unwrap_or("")));
                }
            }
        }
        self.add_list(level, "What the agent tried", &postmortem.attempted_approaches);
        self.add_list(level, "What the agent needs", &postmortem.needs);
        let mut hints = Vec::new();
        if !is_blocked || postmortem.suggested_actions.is_empty() {
            hints.extend(strand.notes.iter().filter_map(|note| note.hint.as_ref()));
        }
        hints.extend(&postmortem.suggested_actions);
        self.add_list(level, "What to try", hints);
    }
}

/// Returns the task's name, commit and gate outcomes.
fn format_task_link(link: &TaskTrace) -> String {
    let commit =
        link.commit.map(|commit| format!(" at {}", commit.to_short_hex())).unwrap_or_default();
    let gate_outcomes: String =
        link.gates.iter().map(|gate| format!(", {} {}", gate.name, gate.outcome)).collect();
    format!("{}{commit}{gate_outcomes}", link.name)
}

/// Returns the commands and test files that verify the requirement, or a manual step if it has none.
fn format_test_plan(RequirementTrace { requirement, tasks, .. }: &RequirementTrace) -> String {
    let commands = tasks.iter().filter_map(|task| task.done_when.as_ref());
    let test_paths = tasks.iter().flat_map(|task| &task.test_paths);
    let mut checks: Vec<_> = commands.map(|command| format!("`{command}`")).collect();
    checks.extend(test_paths.map(|path| format!("tests in {path}")));
    if checks.is_empty() {
        format!(
            "{}: no dedicated test. Verify manually: {}",
            requirement.id,
            requirement.format_full_text()
        )
    } else {
        format!("{}: {}", requirement.id, checks.join("; "))
    }
}

fn build_strand_row(strand: &StrandReport) -> [String; 7] {
    let unwrap_or_dash = |cell: Option<String>| cell.unwrap_or("-".to_owned());
    let diff_summary = strand.size.map(|size| {
        format!("{} +{} -{}", text::format_count(size.files, "file"), size.added, size.deleted)
    });
    [
        strand.name.to_string(),
        unwrap_or_dash(strand.role.clone()),
        strand.state.clone(),
        unwrap_or_dash(strand.head.map(|head| head.to_string()[..8].to_owned())),
        unwrap_or_dash(diff_summary),
        strand.failed_attempt_count.to_string(),
        strand.usage.format_cost(),
    ]
}

fn build_run_row(run: &RunSummary) -> [String; 6] {
    [
        run.id.to_string(),
        text::truncate_to_line(&run.goal, 50),
        run.tier.map_or("-".to_owned(), |tier| tier.to_string()),
        run.state.to_owned(),
        format!("{}/{}", run.landed_count, run.task_count),
        run.usage.format_cost(),
    ]
}

fn build_contribution_row(contribution: &Contribution) -> [String; 4] {
    [
        text::truncate_to_line(&contribution.author, 60),
        contribution.commit_count.to_string(),
        contribution.file_count.to_string(),
        format!("+{} -{}", contribution.added_line_count, contribution.deleted_line_count),
    ]
}

pub fn render_run_report(report: &RunReport) -> String {
    let run = &report.run;
    let mut markdown = MarkdownBuilder::default();
    markdown.add_heading(1, format!("Run {}: {}", run.id, text::truncate_to_line(&run.goal, 200)));
    markdown.add_paragraph(format!(
        "Started {} for {}{}, and {} after {} of work: {}.",
        clock::format_local_time(run.start_time, "%F %H:%M"),
        run.target,
        run.tier.map(|tier| format!(" as {tier}")).unwrap_or_default(),
        if run.state == "running" { "is running" } else { run.state },
        humantime::format_duration(Duration::from_secs(run.active_seconds)),
        run.usage,
    ));
    let header = ["Strand", "Role", "State", "Commit", "Changes", "Failures", "Cost"];
    markdown.add_table(header, report.strands.iter().map(build_strand_row));
    let summaries = report
        .strands
        .iter()
        .filter_map(|strand| Some(format!("{}: {}", strand.name, strand.summary.as_ref()?)));
    markdown.add_list(2, "Summaries reported by the builders", summaries);
    let amendments = report.amendments.iter().map(|amendment| amendment.text.clone());
    markdown.add_list(2, "Amendments to the goal", amendments);
    markdown.add_list(2, "Open findings", report.findings.iter().map(ToString::to_string));
    for strand in report.strands.iter().filter(|strand| strand.has_failed) {
        markdown.add_heading(2, format!("{} is {}", strand.name, strand.state));
        markdown.add_postmortem(3, strand);
    }
    if let Some(trace) = &report.trace {
        markdown.add_requirement_trace(trace);
    }
    markdown.add_list(2, "Decisions", &report.decisions);
    markdown.add_list(2, "Lessons", &report.lessons);
    if !report.usage_by_role.is_empty() {
        markdown.add_heading(2, "Spend");
        markdown.add_usage_table("Role", &report.usage_by_role);
    }
    markdown.0
}

pub fn render_strand_report(strand: &StrandReport) -> String {
    let mut markdown = MarkdownBuilder::default();
    markdown.add_heading(1, format!("{} is {}", strand.name, strand.state));
    match strand.run {
        Some(run) => markdown.add_paragraph(format!("A task of run {run}: {}.", strand.usage)),
        None => markdown.add_paragraph("A user's strand, not part of a run."),
    }
    if let Some(summary) = &strand.summary {
        markdown.add_paragraph(format!("Summary reported by the builder: {summary}"));
    }
    markdown.add_postmortem(2, strand);
    markdown.0
}

pub fn render_week_report(report: &WeekReport) -> String {
    let mut markdown = MarkdownBuilder::default();
    markdown
        .add_heading(1, format!("The week since {}", clock::format_local_time(report.since, "%F")));
    let task_count: usize = report.runs.iter().map(|run| run.task_count).sum();
    let landed_count: usize = report.runs.iter().map(|run| run.landed_count).sum();
    let previous_cost =
        report.previous_week_cost.map(|cost| format!(" The week before cost ${cost:.2}."));
    markdown.add_paragraph(format!(
        "{} with {}, of which {landed_count} landed: {}.{}",
        text::format_count(report.runs.len(), "run"),
        text::format_count(task_count, "task"),
        report.stats.total,
        previous_cost.unwrap_or_default(),
    ));
    let header = ["Run", "Goal", "Tier", "State", "Landed", "Cost"];
    markdown.add_table(header, report.runs.iter().map(build_run_row));
    if !report.contributions.is_empty() {
        markdown.add_heading(2, "Contributions");
        let header = ["Author", "Commits", "Files", "Lines"];
        markdown.add_table(header, report.contributions.iter().map(build_contribution_row));
    }
    let failure_causes = report
        .failure_counts
        .iter()
        .take(MAX_FAILURE_CAUSE_COUNT)
        .map(|cause| format!("{}: {}", text::format_count(cause.count, "time"), cause.cause));
    markdown.add_list(2, "Causes of failed attempts", failure_causes);
    markdown.add_list(2, "Lessons", &report.lessons);
    if report.stats.total.turns > 0 {
        markdown.add_heading(2, "Spend");
        for (dimension, title) in
            [(Dimension::Role, "Role"), (Dimension::Model, "Model"), (Dimension::Day, "Day")]
        {
            markdown.add_usage_table(title, &report.stats.groups_by_dimension[&dimension]);
        }
    }
    markdown.0
}
