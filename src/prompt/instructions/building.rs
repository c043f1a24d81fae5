//! Instructions for builders.

use crate::model::session::answer::BuilderReport;
use crate::prompt::fence::fence_data;

pub const SCOPE_EXTENSION_NOTICE: &str = "\
The paths of your contract are the architect's prediction. If the task needs a file that is not \
protected, forbidden or owned by another task, change it without asking. It is added to your \
contract, and the user sees that.";

pub const PARALLEL_TASKS_NOTICE: &str = "\
This checkout has the work of the tasks that yours comes `after`, and of no other. For the rest, rely \
on the interfaces, and do not report that it is missing. Meet your task's share of the acceptance \
criteria.";

pub const EARLIER_WORK_NOTICE: &str = "\
Your earlier work on this task is committed in this checkout. Keep what no message changes.";

pub const PLAN_REQUEST_NOTICE: &str = "\
You are the first to read the code for this goal, and normally you build all of it. Any size limit \
above is an estimate, which is raised if you need more. Ask for a plan only if the goal has \
substantial parts that different builders could write at once in different files, or is too large \
for one session. A long mechanical change, such as a rename, needs none. To ask, change nothing, \
answer \"blocked\", and put in `split` the parts and their files. Otherwise leave `split` null.";

/// Returns the request to fix a failed attempt. `attempt` is the number of the new attempt.
pub fn render_fix_request(
    summary: &str,
    evidence: &str,
    attempt: u32,
    max_attempts: u32,
) -> String {
    let evidence =
        if evidence.trim().is_empty() { String::new() } else { fence_data(evidence) + "\n\n" };
    let last_attempt_notice = if attempt >= max_attempts {
        " It is the last: if you cannot fix this, answer \"blocked\" with what you tried and need."
    } else {
        ""
    };
    format!(
        "Your work did not pass: {summary}\n\n{evidence}Reproduce the failure, find its cause and \
         fix that. Do not skip or loosen a test, special-case its input or silence a check. Put \
         back any file that the contract does not allow. Then answer again, with a summary of the \
         whole change.\n\nThis is attempt {attempt} of {max_attempts}.{last_attempt_notice}"
    )
}

/// Returns the follow-up for a turn with an empty diff, or one that reported "blocked" without
/// evidence. `level` is the escalation level, from 1 to 3.
pub fn render_no_progress_reminder(level: u32) -> String {
    let reminder = match level {
        ..=1 => {
            "The task is not done: your turn left no finished change, and no evidence of an \
             obstacle. Describing a change does not make it. Edit the files now."
        }
        2 => {
            "The task is still not done. Name three approaches that differ from what you have \
             tried, check the assumption that stopped you, and carry out the most promising one."
        }
        _ => {
            "Earlier attempts at this task produced nothing usable. Trust none of their \
             conclusions: read the code afresh, make the smallest change that moves the task \
             forward, run it, and go on from there."
        }
    };
    format!(
        "{reminder}\n\nIf it truly cannot be done, or is done already, answer \"blocked\": put in \
         `tried` each command with what it printed, and in `needs` what a person must do."
    )
}

/// Returns the notice for a candidate that starts again after another builder used all attempts.
pub fn render_restart_notice(summary: &str, evidence: &str) -> String {
    format!(
        "Another builder used all its attempts at this task. Its last one {summary}\n\n{}\n\nYou \
         have one turn. Work from the code, avoid that failure, and run the gates before you answer.",
        fence_data(evidence)
    )
}

pub fn render_scope_denial(reason: &str) -> String {
    let reason = if reason.trim().is_empty() { "no reason was given" } else { reason.trim() };
    format!(
        "Your request to go beyond the contract was refused: {reason}\n\nPut back whatever you \
         changed outside it and finish within it. If that is impossible, answer \"blocked\" and say why."
    )
}

pub fn render_rework_request(summary: &str, findings: &str) -> String {
    format!(
        "Your work {summary}\n\n{}\n\nCheck each point against the code. Fix \
         those that hold, wherever the same mistake occurs in your change, with a test where \
         behaviour was wrong. If one is mistaken, make that plain in the code, since whoever looks \
         next sees only the result. Then answer again, with a summary of the whole change.",
        fence_data(findings)
    )
}

pub fn render_test_findings(report: &str, has_change: bool) -> String {
    let request = if has_change {
        "If the task does not require this behaviour to change, restore the existing tests and fix \
         the code. If it does, keep your work as it is, and say in `test_change_reason` why the \
         old expectation is wrong. The user reads that, and decides before the work lands."
    } else {
        "If your change adds or fixes behaviour, add a test that fails without it. If it does not, \
         or your contract allows no test file, keep your work as it is and say so in your summary."
    };
    format!(
        "Your work has passed its gates, with these findings:\n\n{}\n\n{request}",
        fence_data(report)
    )
}

pub fn render_conflict_request(paths: &str) -> String {
    format!(
        "Other work has changed the code under yours, and these files now conflict:\n\n{}\n\nRead \
         what each side meant to do, and edit the files so that both intentions hold and no \
         conflict marker remains. Never just take one side. Regenerate a lockfile with its package \
         manager. Do not run `git merge`, `rebase` or `commit`. Run the tests, then answer again.",
        fence_data(paths)
    )
}

pub fn render_reproduction_failure(summary: &str, evidence: &str) -> String {
    format!("The bug is not reproduced yet. Your work {summary}\n\n{}", fence_data(evidence))
}

pub fn render_scaffold_request() -> String {
    "Set the project up with its toolchain's usual files, a .gitignore and at least one real test, \
     run by one of: `cargo test`, `go test`, pytest, the `test` script of package.json, or \
     `make test`. A person will approve those commands as the gates of all later work, so you may \
     write their settings although the contract calls them protected."
        .into()
}

pub fn render_diagnosis(report: &BuilderReport) -> String {
    let fields = [
        ("Cause", report.cause.as_ref().or(Some(&report.summary))),
        ("Fix", report.fix.as_ref()),
        ("Regression test", report.test.as_ref()),
        ("Command that runs the test", report.test_command.as_ref()),
    ];
    let lines = fields.iter().filter_map(|(label, text)| Some(format!("{label}: {}", (*text)?)));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn render_council_diagnosis(report: &BuilderReport) -> String {
    format!("A council has diagnosed the bug:\n\n{}", fence_data(&render_diagnosis(report)))
}

/// Returns the request for a failing test. `has_diagnosis` is true if the council named its command.
pub fn render_regression_test_request(has_diagnosis: bool) -> String {
    let command_instructions = if has_diagnosis {
        "Put it where that command runs it"
    } else {
        "Give the `cause` that you found and, in `test_command`, the shell command that runs only \
         this test from the repository's root"
    };
    format!(
        "Write the regression test, and nothing else: do not fix the bug yet, as your next turn is \
         for that. The test must fail now, on an assertion about the right behaviour, and not \
         because it cannot compile or find something. {command_instructions}, and run it to see it \
         fail. The gates are expected to be red after this turn."
    )
}

pub fn render_bug_fix_request() -> String {
    "Now fix the cause. The regression test must exist, and pass without being weakened; so must \
     the gates. If the code shows the diagnosis to be wrong, follow the code and say so in your \
     summary."
        .into()
}
