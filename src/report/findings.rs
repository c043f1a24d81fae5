//! Formats open findings and amendments.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::status::StatusNote;
use crate::model::run::Run;
use crate::model::run::amendment::Amendment;
use crate::model::run::finding::{FindingKind, OpenFinding};
use crate::model::strand::RunId;
use crate::text;

/// The maximum number of findings that a terminal lists for one run.
const MAX_LISTED_FINDINGS: usize = 20;
const MAX_FINDING_WIDTH: usize = 400;

/// An amendment in JSON output.
#[derive(Debug, Clone, Serialize)]
pub struct AmendmentReport {
    pub run: RunId,
    #[serde(flatten)]
    pub amendment: Amendment,
}

pub fn list_amendments(run: &Run) -> impl Iterator<Item = AmendmentReport> {
    let amendments = run.options.amendments.iter().cloned();
    amendments.map(|amendment| AmendmentReport { run: run.id, amendment })
}

/// Formats the finding as one line: `api: medium src/login.rs:40: description (code-reviewer)`.
impl fmt::Display for OpenFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match (self.kind, self.severity) {
            (FindingKind::Unchecked, _) => "not checked".to_owned(),
            (FindingKind::Observation, _) | (_, None) => "noticed".to_owned(),
            (FindingKind::Finding, Some(severity)) => severity.to_string(),
        };
        let location = match (&self.path, self.line) {
            (Some(path), Some(line)) => format!(" {path}:{line}"),
            (Some(path), None) => format!(" {path}"),
            (None, _) => String::new(),
        };
        let line = format!("{}: {label}{location}: {} ({})", self.strand, self.text, self.role);
        let line = text::strip_control_characters(&line);
        formatter.write_str(&Vec::from_iter(line.split_whitespace()).join(" "))
    }
}

/// Formats `finding` with its suggested fix, for a prompt.
pub fn format_finding_with_fix(finding: &OpenFinding) -> String {
    match &finding.fix {
        Some(fix) => format!("{finding}\n  suggested fix: {fix}"),
        None => finding.to_string(),
    }
}

/// Returns one note for each run in `findings`, which lists them and has the command that sends
/// them back.
pub fn describe_findings(findings: &[OpenFinding]) -> Vec<StatusNote> {
    let describe_run = |run_id: Option<RunId>| {
        let findings: Vec<_> = findings.iter().filter(|finding| finding.run == run_id).collect();
        let count = text::format_count(findings.len(), "open finding");
        let mut lines = vec![match run_id {
            Some(run_id) => format!("run {run_id} has {count}:"),
            None => format!("{count}:"),
        }];
        for finding in findings.iter().take(MAX_LISTED_FINDINGS) {
            let line = text::truncate_to_line(&finding.to_string(), MAX_FINDING_WIDTH);
            lines.push(format!("  {line}"));
        }
        if findings.len() > MAX_LISTED_FINDINGS {
            let omitted_count = findings.len() - MAX_LISTED_FINDINGS;
            lines.push(format!("  and {omitted_count} more, which --json lists"));
        }
        let hint = run_id.map(|id| format!("git team tell --run {id} --findings"));
        StatusNote { text: lines.join("\n"), hint }
    };
    let run_ids = BTreeSet::from_iter(findings.iter().map(|finding| finding.run));
    run_ids.into_iter().map(describe_run).collect()
}
