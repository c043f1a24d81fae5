//! The debug log that `GIT_TEAM_LOG` enables.

use crate::support::env::{TestEnv, wait_until};

#[test]
fn logs_jobs_and_ref_updates_to_stderr_only() {
    let env = TestEnv::with_project();
    env.run_team("new api").assert_success();
    env.get_worktree("api").commit_files(&[("src/a", "a\n")]);
    assert!(!env.run_team("gate api").assert_success().stderr.contains("DEBUG"));

    env.set_env("GIT_TEAM_LOG", "debug");
    let output = env
        .run_team("merge api --json")
        .assert_success()
        .assert_stderr_contains(r#"command="merge" options=--json"#)
        .assert_stderr_contains("evaluated strand")
        .assert_stderr_contains("starting journal entry")
        .assert_stderr_contains("updating refs");
    assert_eq!(output.parse_json()["landed"][0], "api");
}

#[test]
fn redacts_credentials_and_escapes_control_characters() {
    const PASSWORD: &str = "correct\"horse\\battery-staple-42";
    let env = TestEnv::with_project();
    let token = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    env.set_env("DATABASE_PASSWORD", PASSWORD);
    env.set_env("GIT_TEAM_LOG", env.root.join("debug.log"));
    env.run_team("config set mcp.docs.env.API_KEY plain-value-5521");
    let script = format!(": '{token} {PASSWORD} \u{1b}[31m first\nsecond'");
    let policy = format!("[[gate]]\nname = 'unit'\nrun = {}\n", serde_json::json!(script));
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env.create_strand_with_commit("api", &[("src/a", "a\n")]);
    env.run_team("gate api").assert_success();

    let log = env.get_directory(&env.root).read_file("debug.log");
    assert!(log.contains(r"first\nsecond"), "{log}");
    for forbidden in [token.as_str(), "battery", "plain-value", "\u{1b}"] {
        assert!(!log.contains(forbidden), "{forbidden:?} is in:\n{log}");
    }
}

#[test]
fn background_run_appends_to_the_log_file_and_jobs_do_not_inherit_it() {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_LOG", env.root.join("debug.log"));
    let start =
        env.write_plan("[[task]]\nname = 'api'\nrun = 'echo \"[$GIT_TEAM_LOG]\" > src/a'\n");
    env.run_team(&format!("{start} --detach")).assert_success();
    wait_until("the background process to exit", || {
        env.get_directory(&env.root).read_file("debug.log").matches("command finished").count() == 2
    });

    let log = env.get_directory(&env.root).read_file("debug.log");
    for expected in ["scheduled actions", "! grep -r BUG src", "job ended"] {
        assert!(log.contains(expected), "{expected:?} is not in:\n{log}");
    }
    assert_eq!(env.get_worktree("api").read_file("src/a"), "[]\n");
}

#[test]
fn invalid_value_is_a_usage_error() {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_LOG", "verbose");
    env.run_team("status").assert_exit_code(2).assert_stderr_contains("GIT_TEAM_LOG=verbose");
}
