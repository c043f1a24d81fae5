//! `git team config`

use crate::support::env::TestEnv;

const POLICY_PATH: &str = ".team/config.toml";
const PERSONAL_CONFIG_PATH: &str = "home/.config/git-team/config.toml";

fn query_jobs_value_and_origin(env: &TestEnv) -> (u64, String) {
    let entry = env.run_team("config get jobs --json").assert_success().parse_json();
    (entry["value"].as_u64().unwrap(), entry["origin"].as_str().unwrap().to_owned())
}

#[test]
fn config_layers_override_in_order_and_report_origin() {
    let env = TestEnv::with_project();
    assert_eq!(query_jobs_value_and_origin(&env), (4, "default".into()));
    env.run_team("config set jobs 1").assert_success();
    assert_eq!(query_jobs_value_and_origin(&env), (1, "personal".into()));
    env.run_team("config set --policy jobs 2")
        .assert_success()
        .assert_stderr_contains("once committed");
    env.run_team("config get jobs")
        .assert_success()
        .assert_stderr_contains("apply only once they are committed");
    assert_eq!(query_jobs_value_and_origin(&env), (1, "personal".into()));
    env.get_main_checkout().commit_files(&[]);
    assert_eq!(query_jobs_value_and_origin(&env), (2, "policy".into()));
    env.run_team("config set jobs 9")
        .assert_success()
        .assert_stderr_contains("jobs is still 2 here");
    env.get_main_checkout().run_git(["config", "team.jobs", "3"]);
    assert_eq!(query_jobs_value_and_origin(&env), (3, "git-config".into()));
    env.set_env("GIT_TEAM_JOBS", "4");
    assert_eq!(query_jobs_value_and_origin(&env), (4, "environment".into()));
    env.run_team("config")
        .assert_success()
        .assert_stdout_contains("environment  4")
        .assert_stdout_contains("gate.unit.run");
}

#[test]
fn edit_preserves_comments_and_line_endings_and_invalid_edit_writes_nothing() {
    let policy = "# Ours\r\n[[gate]]\r\nname = 'unit'\r\nrun = 'true' # for now\r\n";
    let env = TestEnv::with_policy(policy);
    for (arguments, expected_message) in [
        ("set --policy jbos 3", "`jobs`"),
        ("set jobs many", "whole number"),
        ("set gate.unit.timeout soon", "duration"),
        ("set gate.new.timeout 1m", "`run`"),
        ("set --personal protected x", "can only be set in"),
        ("get jbos", "`jobs`"),
        ("unset jbos", "`jobs`"),
    ] {
        env.run_team(&format!("config {arguments}"))
            .assert_exit_code(2)
            .assert_stderr_contains(expected_message);
    }
    assert_eq!(env.get_main_checkout().read_file(POLICY_PATH), policy);
    assert!(!env.get_directory(&env.root).has_path(PERSONAL_CONFIG_PATH));

    env.run_team("config set gate.unit.run 'make test'").assert_success();
    assert_eq!(
        env.get_main_checkout().read_file(POLICY_PATH),
        policy.replace("'true'", "\"make test\"")
    );
    env.run_team("config set protected 'deploy/**' LICENSE").assert_success();
    env.run_team("config unset gate.unit").assert_success();
    env.get_main_checkout().commit_files(&[]);
    assert_eq!(
        env.run_team("config get protected").assert_success().stdout,
        "deploy/**\nLICENSE\n"
    );
    env.run_team("config get gate.unit.run").assert_exit_code(2);
    assert_eq!(env.run_team("config get agent").assert_exit_code(1).stdout, "");
}

#[test]
fn first_policy_edit_keeps_detected_gates_and_trusts_only_edited_value() {
    let env = TestEnv::with_files(&[("Makefile", "test:\n\t./test\n")]);
    env.set_env("GIT_TEAM_TRUST", "");
    env.run_team("config get gate.unit.run --json")
        .assert_success()
        .assert_stdout_contains("detected");
    env.run_team("config set gate.lint.run ./lint").assert_success();
    env.get_main_checkout().commit_files(&[]);
    let untrusted_items =
        env.run_team("trust --show --json").assert_exit_code(3).parse_json()["untrusted"].clone();
    assert_eq!(
        untrusted_items,
        serde_json::json!([{"kind": "gate", "name": "unit", "value": "make test"}])
    );
}

#[test]
fn config_set_repairs_invalid_policy() {
    let env = TestEnv::with_policy("jobs = 0\n");
    env.run_team("config").assert_exit_code(2).assert_stderr_contains("config.toml:1");
    env.run_team("config set --policy jobs 2").assert_success();
    env.get_main_checkout().commit_files(&[]);
    env.run_team("config").assert_success();
}

#[test]
fn personal_config_works_outside_repository_and_preserves_symlink() {
    let env = TestEnv::new();
    let root = env.get_directory(&env.root);
    root.run_shell(
        "mkdir -p ~/.config/git-team; touch dots; ln -s $PWD/dots ~/.config/git-team/config.toml",
    )
    .assert_success();
    let non_repository = env.get_directory(env.root.join("tmp"));
    non_repository.run_team("config set agents.mine.run 'my agent'").assert_success();
    assert!(root.read_file("dots").contains("my agent"));
    assert_eq!(
        non_repository.run_team("config get agents.mine.kind").assert_success().stdout,
        "command\n"
    );
    env.run_team("config unset agents.mine").assert_success();
    assert!(!root.read_file("dots").contains("my agent"));
}

#[test]
fn policy_is_not_written_through_symlink() {
    let env = TestEnv::with_files(&[("a.txt", "a\n")]);
    env.get_main_checkout().run_shell("ln -s ../tmp .team").assert_success();
    env.run_team("config set no_gates true")
        .assert_exit_code(2)
        .assert_stderr_contains(".team is a symlink");
    env.run_team("init --no-gates --no-commit")
        .assert_exit_code(2)
        .assert_stderr_contains(".team is a symlink");
    assert!(!env.get_directory(&env.root).has_path("tmp/config.toml"));
}

#[test]
fn gate_name_accepts_composed_and_decomposed_accents() {
    let env = TestEnv::with_project();
    for name in ["qualit\u{e9}", "unite\u{301}"] {
        env.run_team(&format!("config set gate.{name}.run true")).assert_success();
    }
    env.run_team("config set gate.a\u{202e}b.run true")
        .assert_exit_code(2)
        .assert_stderr_contains("invalid name");
}
