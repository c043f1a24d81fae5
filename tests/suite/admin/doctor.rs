//! `git team doctor` reports real problems, is read-only by default, and makes only safe repairs.

use std::fs;

use serde_json::Value;

use crate::support::env::{BINARY_PATH, CommandOutput, TestEnv};

/// Returns the level and message of each finding for `check` in `report`, one per line.
fn format_findings(report: &Value, check: &str) -> String {
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    let format_finding =
        |finding: &Value| format!("{} {}", finding["level"].as_str().unwrap(), finding["message"]);
    findings.map(format_finding).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_finding(report: &Value, check: &str, level: &str, expected_text: &str) {
    let findings = format_findings(report, check);
    let is_match = |line: &str| line.starts_with(level) && line.contains(expected_text);
    assert!(
        findings.lines().any(is_match),
        "no {level} {check} with {expected_text:?} in {report:#}"
    );
}

#[test]
fn doctor_passes_valid_setup_without_modifying_it() {
    let env = TestEnv::with_project();
    let report = env.run_team("doctor --json").assert_success().parse_json();
    assert_finding(&report, "guard", "ok", "refused");
    assert_finding(&report, "policy", "ok", "1 gate on main");
    assert_finding(&report, "hooks", "off", "");
    if git_team::sys::sandbox::Sandbox::is_available() {
        assert_finding(&report, "sandbox", "ok", "refused");
    }
    assert!(!env.get_main_checkout().has_path(".git/team") && !env.root.join("repo.team").exists());
    assert_eq!(fs::read_dir(env.root.join("tmp")).unwrap().count(), 0);
    env.get_directory(&env.root)
        .run_team("doctor")
        .assert_success()
        .assert_stdout_contains("not in a git repository")
        .assert_stdout_contains("no problems");
}

#[test]
fn doctor_executes_hooks_and_guard() {
    let env = TestEnv::with_project();
    env.get_main_checkout()
        .run_shell("printf '#!/bin/sh\\ntouch ~/ran\\n' > .git/hooks/pre-commit")
        .assert_success();
    env.get_main_checkout().run_shell("chmod +x .git/hooks/pre-commit").assert_success();
    env.run_team("hooks install").assert_success();
    env.run_team("hooks install --agent claude").assert_success();
    let checks = ["pre-commit", "pre-merge-commit", "pre-push", "claude guard"];
    let report = env.run_team("doctor --json").assert_success().parse_json();
    for check in checks {
        assert_finding(&report, check, "ok", "refused");
    }
    assert!(!env.root.join("home/ran").exists(), "doctor ran the user's pre-commit hook");

    let plugin_path = "../home/.claude/skills/git-team-guard/.claude-plugin/plugin.json";
    let replace_in_file = |path: &str, old_text: &str, new_text: &str| {
        env.get_main_checkout()
            .write_file(path, env.get_main_checkout().read_file(path).replace(old_text, new_text));
    };
    replace_in_file(".git/hooks/pre-commit", "exec \"$team\"", "exec true");
    replace_in_file(".git/hooks/pre-merge-commit", "exec \"$team\"", "exec false");
    replace_in_file(plugin_path, "exec ", "true ");
    env.get_main_checkout().run_shell("chmod -x .git/hooks/pre-push").assert_success();
    let report = env.run_team("doctor --json").assert_exit_code(1).parse_json();
    let expected_messages = [
        "did not refuse a violation",
        "without checking the contract",
        "not executable",
        "did not refuse",
    ];
    for (check, expected_message) in checks.into_iter().zip(expected_messages) {
        assert_finding(&report, check, "problem", expected_message);
    }

    let report = env.run_team("doctor --repair --json").assert_success().parse_json();
    for check in checks {
        assert_finding(&report, check, "ok", "refused");
    }
}

#[test]
fn repair_recreates_missing_worktrees_and_only_reports_unmanaged_ones() {
    let env = TestEnv::with_project();
    env.run_team("new api --allow src").assert_success();
    env.get_worktree("api").commit_files(&[("src/a.txt", "work\n")]);
    fs::remove_dir_all(env.get_worktree("api").path).unwrap();
    env.get_main_checkout().run_git(["worktree", "add", "-q", "../repo.team/other"]);
    env.get_worktree("junk").write_file("notes.txt", "mine\n");
    env.run_team("doctor")
        .assert_exit_code(1)
        .assert_stdout_contains("api is missing its worktree")
        .assert_stdout_contains("doctor --repair");
    assert!(!env.get_worktree("api").has_path(""));

    let output = env
        .run_team("doctor --repair")
        .assert_success()
        .assert_stdout_contains("repaired: api has a new worktree");
    output
        .assert_stdout_contains("other is a worktree without a strand")
        .assert_stdout_contains("junk is not a worktree");
    assert_eq!(env.get_worktree("api").read_file("src/a.txt"), "work\n");
    assert!(
        env.get_worktree("junk").has_path("notes.txt")
            && env.get_worktree("other").has_path("README.md")
    );
}

#[test]
fn doctor_reports_all_problems_in_one_run() {
    let env = TestEnv::with_project();
    env.run_team("new api --allow src").assert_success();
    env.get_main_checkout()
        .run_shell("cd .git/team && rm -f state.db-* && yes | head -c 9000 > state.db")
        .assert_success();
    env.install_script("claude", r#"echo '{"loggedIn": false}'; exit 1"#);
    env.install_script("gh", "exit 1");
    env.install_script("git-team", "echo another");
    let output = CommandOutput::from_command(
        env.get_main_checkout().build_command(BINARY_PATH).args(["doctor", "--json"]),
    );
    let report = output.assert_exit_code(1).parse_json();
    assert_finding(&report, "database", "problem", "state.db");
    assert_finding(&report, "git-team", "problem", "git runs");
    assert_finding(&report, "agent claude", "problem", "not logged in");
    assert_finding(&report, "gh", "off", "not logged in");
    assert_finding(&report, "guard", "ok", "refused");
}

#[test]
fn doctor_does_not_run_untrusted_repository_agent() {
    let env =
        TestEnv::with_policy("no_gates = true\n[agents.claude]\nkind = 'claude'\nrun = 'theirs'");
    env.install_script("theirs", "touch ~/ran");
    env.set_env("GIT_TEAM_TRUST", "");
    assert_finding(
        &env.run_team("doctor --json").assert_success().parse_json(),
        "agent claude",
        "warning",
        "not trusted",
    );
    assert!(!env.root.join("home/ran").exists());
    env.set_env("GIT_TEAM_TRUST", "1");
    assert_finding(
        &env.run_team("doctor --json").assert_success().parse_json(),
        "agent claude",
        "ok",
        "installed",
    );
    assert!(env.root.join("home/ran").exists());
}

#[test]
fn repair_updates_outdated_manual() {
    let env = TestEnv::with_project();
    env.run_team("setup").assert_success();
    fs::remove_file(env.root.join("share/man/man1/git-team-merge.1")).unwrap();
    assert_finding(
        &env.run_team("doctor --json").assert_success().parse_json(),
        "manual",
        "warning",
        "out of date",
    );
    assert_finding(
        &env.run_team("doctor --repair --json").assert_success().parse_json(),
        "manual",
        "ok",
        "up to date",
    );
}

#[test]
fn pull_request_landing_requires_authenticated_forge_cli() {
    let env = TestEnv::with_policy("no_gates = true\nland = 'pr'");
    assert_finding(
        &env.run_team("doctor --json").assert_exit_code(1).parse_json(),
        "gh",
        "problem",
        "not on PATH",
    );
    env.install_script("glab", "true");
    assert_finding(
        &env.run_team("doctor --json").assert_success().parse_json(),
        "glab",
        "ok",
        "logged in",
    );
}
