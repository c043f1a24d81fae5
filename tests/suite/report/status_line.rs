//! Tests of the status line, the menu bar output and notifications.

use rustix::process::Signal;

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::{API_TASK, POLICY};

fn read_status_line(env: &TestEnv) -> String {
    env.run_team("status --line").assert_success().stdout
}

/// Returns the status line once it is served from the cache file, so that the next change must
/// invalidate the cache.
fn read_cached_status_line(env: &TestEnv) -> String {
    wait_until("the status line to be cached", || {
        read_status_line(env);
        env.get_main_checkout().read_file(".git/team/glance").contains(r#""settled":true"#)
    });
    read_status_line(env)
}

#[test]
fn status_line_without_state_prints_and_writes_nothing() {
    let env = TestEnv::with_project();
    assert_eq!(read_status_line(&env), "");
    assert!(!env.get_main_checkout().has_path(".git/team"));
    let output =
        env.get_directory(env.root.join("home")).run_team("status --line").assert_success();
    assert_eq!(output.stdout + &output.stderr, "");
}

#[test]
fn status_line_cache_is_invalidated_by_git_changes() {
    let env = TestEnv::with_project();
    env.run_team("new mine --allow src").assert_success();
    assert_eq!(read_cached_status_line(&env), "1 unverified\n");
    let commit_and_gate = |content: &str| {
        env.get_worktree("mine").commit_files(&[("src/a", content)]);
        env.run_team("gate mine").assert_success();
        assert_eq!(read_cached_status_line(&env), "1 passed\n");
    };
    commit_and_gate("one");
    assert_eq!(env.get_worktree("mine").run_team("status --line").stdout, "1 passed\n");

    // The following commits use git directly, so `git team` is not notified of them.
    env.get_worktree("mine").commit_files(&[("src/a", "two")]);
    assert_eq!(read_status_line(&env), "1 unverified\n");
    commit_and_gate("three");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &POLICY.replace("BUG", "FAULT"))]);
    assert_eq!(read_status_line(&env), "1 unverified\n");
    env.get_main_checkout().run_git(["pack-refs", "--all"]);
    commit_and_gate("four");
    env.get_worktree("mine").commit_files(&[("README.md", "not mine")]);
    assert_eq!(read_status_line(&env), "1 failed\n");
    assert_eq!(env.run_team("status --line --json").parse_json()["failed"], 1);
}

#[test]
fn status_line_detects_killed_run() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await go");
    let run_process = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("go");
    assert_eq!(read_cached_status_line(&env), "1 working\n");
    run_process.send_signal(Signal::KILL);
    run_process.wait_for_output();
    assert_eq!(read_status_line(&env), "1 paused\n");
}

#[test]
fn status_line_records_quota_usage_from_stdin() {
    let env = TestEnv::with_project();
    env.run_team("new mine").assert_success();
    let submit_usage = |json: &str| {
        env.get_directory(&env.root).write_file("usage.json", json);
        assert_eq!(
            env.get_main_checkout()
                .run_shell("git team status --line < ../usage.json")
                .assert_success()
                .stdout,
            "1 unverified\n"
        );
        git_team::store::Store::open(&env.repo.join(".git")).unwrap().list_quotas().unwrap()
    };
    assert_eq!(submit_usage("not JSON"), []);
    assert_eq!(submit_usage(r#"{"model":{"id":"m"}}"#), []);
    let quota_samples = submit_usage(
        r#"{"rate_limits":{"five_hour":{"used_percentage":105,"resets_at":4102444800},
        "seven_day":{"used_percentage":41.5,"resets_at":4102444800}}}"#,
    );
    assert_eq!(quota_samples[0].agent.as_str(), "claude");
    assert_eq!(quota_samples[0].get_weekly_usage(), 0.415);
    assert_eq!(quota_samples[0].short_window.unwrap().used_fraction, 1.0);
    assert_eq!(env.run_team("status --line").stdout, "1 unverified, claude 100% short-term\n");
}

#[test]
fn menu_bar_escapes_parameter_separator() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        r#"touch .gitattributes src/api
        echo '{"status":"done","summary":"so | bash=/bin/false"}' > $GIT_TEAM_ANSWER"#,
    );
    env.start_api_task("").assert_exit_code(3);
    assert_eq!(read_status_line(&env), "1 needs you\n");
    let menu_text = env
        .run_team("status --menubar")
        .assert_success()
        .assert_stdout_contains("\napi: paused |")
        .assert_stdout_contains("¦ bash=")
        .stdout;
    assert!(
        menu_text.starts_with("team: 1 needs you |") && menu_text.lines().nth(1) == Some("---"),
        "{menu_text}"
    );
    assert!(menu_text.lines().all(|menu_line| menu_line.matches('|').count() <= 1), "{menu_text}");
}

#[test]
fn notify_command_runs_once_per_question_and_once_on_finish() {
    let env = TestEnv::with_project();
    let notify_command =
        r#"echo "$GIT_TEAM_REASON/$GIT_TEAM_STRAND/$GIT_TEAM_MESSAGE" >> ~/notes/calls"#;
    env.get_main_checkout().run_git(["config", "team.notify.command", notify_command]);
    env.set_fake_agent(
        r#"touch .gitattributes src/api
        echo '{"status":"done","summary":"$(touch oops)"}' > $GIT_TEAM_ANSWER"#,
    );
    env.start_api_task("").assert_exit_code(3);
    env.run_team("resume").assert_exit_code(3);
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    let notification_log = env.read_note("calls");
    let [question_notification, finish_notification] =
        notification_log.lines().collect::<Vec<_>>()[..]
    else {
        panic!("{notification_log}")
    };
    assert!(
        question_notification.starts_with("question/api/api asks to")
            && question_notification.contains("$(touch oops)")
    );
    assert_eq!(finish_notification, "finished//run 1 has ended: Test");
    assert!(!env.get_main_checkout().has_path("oops"));
}

#[test]
fn stuck_strand_emits_bell_and_reports_notify_command_failure() {
    for bell_setting in ["true", "false"] {
        let env = TestEnv::with_project();
        env.set_env("GIT_TEAM_NOTIFY_BELL", bell_setting);
        env.set_env("GIT_TEAM_NOTIFY_COMMAND", "echo no $GIT_TEAM_REASON; exit 4");
        env.set_fake_agent("echo BUG > src/api");
        let terminal = env
            .get_main_checkout()
            .spawn_on_terminal(&(env.write_plan(API_TASK) + " --max-attempts 1"));
        let output = terminal
            .wait_for_exit()
            .assert_exit_code(1)
            .assert_stdout_contains("notify.command exited with status 4: no stuck");
        assert_eq!(output.stdout.contains('\x07').to_string(), bell_setting);
    }
}

#[test]
fn repository_config_cannot_set_notify_command() {
    let env = TestEnv::with_policy("no_gates = true\n[notify]\ncommand = 'touch oops'\n");
    env.run_team("new mine").assert_exit_code(2).assert_stderr_contains("no repository may set it");
}

#[test]
fn approval_from_another_process_dismisses_terminal_prompt() {
    let env = TestEnv::with_project();
    env.set_fake_agent("touch .gitattributes src/api");
    let terminal = env
        .get_main_checkout()
        .spawn_on_terminal(&env.write_plan(API_TASK))
        .wait_for_text("Approve?");
    env.run_team("approve api").assert_success();
    terminal.wait_for_exit().assert_success().assert_stdout_contains("api is green");
}

#[test]
fn watch_requires_terminal() {
    TestEnv::with_project()
        .run_team("watch")
        .assert_exit_code(2)
        .assert_stderr_contains("git team log -f");
}
