//! Renders a contract as prompt text. This only informs the agent; the diff audit enforces it.

use std::fmt::Display;

use super::fence::render_code_block;
use super::render_bullets;
use crate::model::contract::Contract;
use crate::model::contract::rules::PathOwner;
use crate::model::policy::Policy;
use crate::text;

pub const BUILDER_INSTRUCTIONS: &str = "\
Edit files and leave them uncommitted: `git team` makes the commits, so do not commit, stash, \
switch branches or change git's settings. After your turn it checks every added, changed and \
deleted file against this contract, however you wrote it, and then runs the gates. If the task \
cannot be done within the contract, answer \"blocked\" and name in `needs` the path and the reason.";

const PROTECTED_PATHS_RULE: &str = "\
Protected, because they judge the work: `.team/`, CI workflows, hook and agent settings, \
`.gitattributes`, the scripts and Makefiles that gates run, and lint and test-runner settings \
(inside manifests too)";

/// Formats all `items` as comma-separated code spans: `` `a`, `b` ``.
pub fn format_code_spans<T: Display>(items: &[T]) -> String {
    let format_span = |item: &T| format!("`{}`", text::escape_bytes(item.to_string().as_bytes()));
    items.iter().map(format_span).collect::<Vec<_>>().join(", ")
}

pub fn render_contract(contract: &Contract, policy: &Policy, owners: &[PathOwner]) -> String {
    let mut parts = vec![render_bullets(list_restrictions(contract, policy, owners))];
    if let Some(interfaces) = &contract.interfaces {
        let interfaces = render_code_block("", interfaces.trim());
        parts.push(format!(
            "The interfaces that the tasks have agreed on, exactly as written:\n\n{interfaces}"
        ));
    }
    parts.push(render_gates(policy, contract.done_when.as_deref()));
    parts.join("\n\n")
}

/// Renders the gates of `policy` and the `done_when` command. Returns `""` if there are none.
pub fn render_gates(policy: &Policy, done_when: Option<&str>) -> String {
    let mut gates: Vec<_> =
        policy.gates.iter().map(|gate| format!("# {}\n{}", gate.name, gate.run.trim())).collect();
    gates.extend(done_when.map(|command| format!("# done_when\n{}", command.trim())));
    if gates.is_empty() {
        return String::new();
    }
    format!(
        "The gates, which must all pass in a clean checkout:\n\n{}",
        render_code_block("sh", &gates.join("\n"))
    )
}

fn list_restrictions(contract: &Contract, policy: &Policy, owners: &[PathOwner]) -> Vec<String> {
    let mut lines = vec![match &contract.allow {
        Some(allow) if allow.is_empty() => "May change: only what a line below permits.".into(),
        Some(allow) => {
            format!(
                "May change: {}. Nothing else, unless a line below permits it.",
                format_code_spans(allow)
            )
        }
        None => "May change: any path that no line below rules out.".into(),
    }];
    let mut add_patterns = |label: &str, patterns: &[_]| {
        if !patterns.is_empty() {
            lines.push(format!("{label}: {}.", format_code_spans(patterns)));
        }
    };
    add_patterns("Shared with other tasks, so only small additions", &contract.shared);
    add_patterns("May change although protected", &contract.grant);
    add_patterns("May change what existing tests expect in", &contract.may_change_tests);
    add_patterns("Forbidden", &contract.forbid);
    for owner in owners {
        add_patterns(&format!("Owned by the strand {}", owner.name), &owner.allow);
    }
    add_patterns("Protected by this project", &policy.protected);
    if !contract.extended.is_empty() {
        lines.push(format!(
            "Added because the task needed them: {}.",
            format_code_spans(&contract.extended)
        ));
    }
    lines.push(format!("{PROTECTED_PATHS_RULE}."));
    lines.push(match contract.may_remove_tests.as_slice() {
        [] => "No existing test may be deleted, skipped or narrowed.".into(),
        paths => format!("Tests may be deleted or skipped only in {}.", format_code_spans(paths)),
    });
    lines.push("No credential may be written to any file.".into());
    lines.extend(
        contract
            .max_files
            .map(|max_files| format!("At most {}.", text::format_count(max_files, "changed file"))),
    );
    lines.extend(contract.max_lines.map(|max_lines| {
        format!("At most {max_lines} lines added plus deleted, lockfiles aside.")
    }));
    lines.extend(contract.do_not.iter().map(|action| format!("Do not: {action}")));
    if !contract.read.is_empty() {
        lines.push(format!("Read first: {}.", format_code_spans(&contract.read)));
    }
    lines
}
