//! Explains a task's failure from its stored turns: the history, the failure and suggested next
//! steps. No model is called.

use serde::Serialize;

use super::turn::{FailureKind, Turn, TurnOutcome};
use crate::model::session::TurnExit;
use crate::model::session::answer::{BuilderReport, Review};
use crate::model::strand::name::StrandName;
use crate::text;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Postmortem {
    /// One line for each turn.
    #[serde(rename = "happened")]
    pub turn_summaries: Vec<String>,
    /// A description of the last failure, or `None` if no turn failed.
    #[serde(rename = "went_wrong")]
    pub failure_summary: Option<String>,
    /// The evidence of the last failure.
    pub evidence: String,
    /// The approaches that the agent reported in the last failed turn.
    #[serde(rename = "tried")]
    pub attempted_approaches: Vec<String>,
    /// The prerequisite that the agent reported as missing.
    pub needs: Option<String>,
    #[serde(rename = "advice")]
    pub suggested_actions: Vec<String>,
}

/// Returns a one-line summary of `turn`, such as `developer (sonnet) fails the gate unit`.
pub fn describe_turn(turn: &Turn) -> String {
    let actor = match &turn.agent {
        Some(agent) => format!("{} ({})", turn.role, turn.model.as_ref().unwrap_or(agent)),
        None => "the task's command".to_owned(),
    };
    let review = turn.answer.as_ref().and_then(|answer| Review::parse(answer).ok());
    let result = match (&turn.outcome, review) {
        (Some(TurnOutcome::Failed(failure)), _) => failure.summary.clone(),
        (_, Some(Review { verdict, findings, .. })) => {
            match findings.iter().max_by_key(|finding| finding.severity) {
                Some(worst_finding) => format!("answered {verdict}: {worst_finding}"),
                None => format!("answered {verdict}"),
            }
        }
        (Some(TurnOutcome::Passed), None) => "passed the contract and the gates".to_owned(),
        (Some(TurnOutcome::NotCounted) | None, None) => describe_exit(turn.exit.as_ref()),
    };
    text::truncate_to_line(&format!("{actor} {result}"), 300)
}

pub fn describe_exit(exit: Option<&TurnExit>) -> String {
    match exit {
        None => "has not ended".to_owned(),
        Some(TurnExit::Finished) => "finished".to_owned(),
        Some(TurnExit::Failed { reason }) => format!("failed: {reason}"),
        Some(TurnExit::Stalled) => "stalled".to_owned(),
        Some(TurnExit::Provider { reason, .. }) => format!("got a provider error: {reason}"),
        Some(TurnExit::Environment { reason, .. }) => format!("could not run: {reason}"),
        Some(TurnExit::SessionNotFound) => "could not find the session to resume".to_owned(),
        Some(TurnExit::Interrupted) => "was interrupted".to_owned(),
    }
}

impl Postmortem {
    pub fn from_turns(name: &StrandName, turns: &[Turn]) -> Self {
        let turn_summaries = turns.iter().map(describe_turn).collect();
        let failures: Vec<_> = turns
            .iter()
            .zip(1..)
            .filter_map(|(turn, turn_number)| Some((turn.get_failure()?, turn, turn_number)))
            .collect();
        let Some(&(last_failure, last_failed_turn, _)) = failures.last() else {
            return Self { turn_summaries, ..Self::default() };
        };
        let signature = last_failure.compute_signature();
        let failure_count = failures.len();
        let repeat_count = failures
            .iter()
            .rev()
            .take_while(|(failure, ..)| failure.compute_signature() == signature)
            .count();
        let (.., first_turn_number) = failures[failure_count - repeat_count];
        let summary = last_failure.summary.trim_end_matches('.');
        let failure_summary = match (repeat_count, failure_count) {
            (1, 1) => format!("In turn {first_turn_number} it {summary}."),
            (1, _) => format!(
                "It failed {failure_count} times, with different errors. \
                 In turn {first_turn_number} it {summary}."
            ),
            _ => format!(
                "From turn {first_turn_number} on it failed in the same way, \
                 {repeat_count} times: it {summary}."
            ),
        };
        let report = last_failed_turn
            .answer
            .as_ref()
            .and_then(|answer| BuilderReport::parse(answer).ok())
            .unwrap_or_default();
        let has_agent = last_failed_turn.agent.is_some();
        Self {
            turn_summaries,
            failure_summary: Some(failure_summary),
            evidence: last_failure.evidence.clone(),
            attempted_approaches: report.attempted_approaches,
            needs: report.needs,
            suggested_actions: suggest_actions(
                name,
                &last_failure.cause,
                has_agent,
                repeat_count > 1,
            ),
        }
    }
}

/// Returns the suggested next steps for the strand `name`. `is_repeated` is true if its last two
/// failures have the same signature.
fn suggest_actions(
    name: &StrandName,
    cause: &FailureKind,
    has_agent: bool,
    is_repeated: bool,
) -> Vec<String> {
    let format_tell_hint = |action: &str| format!("{action}: `git team tell {name} \"...\"`");
    let manual_fix_hint = format!(
        "Fix it yourself in `cd \"$(git team path {name})\"`, commit, and `git team gate {name}`"
    );
    let log_hint = format!("Read its output: `git team log {name}`");
    match cause {
        FailureKind::BaseFailing => vec![format!("Fix the target, then `git team sync {name}`")],
        _ if !has_agent => {
            vec![log_hint, "Fix the task's command, and start the plan again".into()]
        }
        FailureKind::Crashed => vec![log_hint, format_tell_hint("Give it another turn")],
        FailureKind::NoChanges => vec![
            "Check whether the target already has this change".into(),
            format_tell_hint("Name the files to change, and the acceptance criteria"),
        ],
        FailureKind::ReportedBlocked { .. } => {
            vec![format_tell_hint("Provide what the agent needs, then notify it"), manual_fix_hint]
        }
        FailureKind::Contract { .. } => vec![
            format!("List its contract violations: `git team check {name}`"),
            format!("Widen the contract if the task needs that: `git team contract amend {name}`"),
            format_tell_hint("Or explain how to comply with the contract"),
        ],
        FailureKind::ReviewObjection => vec![
            format_tell_hint("Explain how to resolve the findings"),
            format!("Or accept the work as it is: `git team approve {name} --override REASON`"),
            manual_fix_hint,
        ],
        FailureKind::MergeRejected | FailureKind::Conflict => {
            vec![format!("Bring it up to date: `git team sync {name}`"), manual_fix_hint]
        }
        _ if is_repeated => vec![
            format_tell_hint("More attempts will not help; give it the missing information"),
            manual_fix_hint,
        ],
        _ => vec![
            format_tell_hint("Give it another turn, with a hint"),
            "Or split the task".into(),
            manual_fix_hint,
        ],
    }
}
