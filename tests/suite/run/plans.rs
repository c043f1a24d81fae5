//! `start --plan` with tasks that run shell commands instead of agents.

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

const FOUR_TASKS: &str = r#"
[[task]]
name = "api"
after = ["schema"]
run = "cat src/schema.txt > src/api.txt"
allow = ["src/api.txt"]

[[task]]
name = "schema"
run = "echo table > src/schema.txt"
allow = ["src/schema.txt"]

[[task]]
name = "docs"
run = "mkdir docs; echo hi > docs/a.md; echo more >> README.md"
allow = ["docs/**"]

[[task]]
name = "tweak"
run = "echo BUG >> src/lib.txt"
allow = ["src/lib.txt"]
"#;

#[test]
fn status_reports_result_and_hint_for_each_task() {
    let env = TestEnv::with_project();
    let original_head = env.get_main_checkout().run_git(["rev-parse", "HEAD"]);
    env.run_team(&env.write_plan(FOUR_TASKS)).assert_exit_code(1);
    insta::assert_snapshot!(env.run_team("status").assert_success().stdout, @r"
    STRAND  STATE  CHANGES     CONTRACT     GATES
    schema  green  1 file +1   ok           1/1 passed
    api     green  1 file +1   ok           1/1 passed
    docs    red    2 files +2  1 overreach  -
    tweak   red    1 file +1   ok           unit failed

    docs changed README.md, outside docs/**
      try: git team contract trim docs, or git team contract amend docs --allow README.md
    tweak fails the gate unit: src/lib.txt:BUG
      try: git team gate tweak
    next: git team merge    (lands schema and api)
    ");
    assert_eq!(env.get_worktree("api").read_file("src/api.txt"), "table\n");
    assert_eq!(env.get_main_checkout().run_git(["rev-parse", "HEAD"]), original_head);
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
    assert_eq!(env.get_worktree("api").run_git(["status", "--porcelain"]), "");
}

#[test]
fn invalid_plan_reports_line_and_creates_nothing() {
    let format_task = |name: &str, extra_keys: &str| {
        format!("[[task]]\nname = '{name}'\nrun = 'true'\n{extra_keys}\n")
    };
    let cases = [
        (format_task("a", "alow = ['x']"), "plan.toml:5", "allow"),
        (format_task("../x", ""), "plan.toml:3", "cannot name a strand"),
        (
            format_task("a", "after = ['b']") + &format_task("b", "after = ['a']"),
            "plan.toml:5",
            "cycle",
        ),
        (
            format_task("a", "allow = ['src/**']") + &format_task("b", "allow = ['**/*.rs']"),
            "plan.toml:9",
            "both own",
        ),
    ];
    let env = TestEnv::with_project();
    for (plan, expected_location, expected_cause) in cases {
        env.run_team(&env.write_plan(&plan))
            .assert_exit_code(2)
            .assert_stderr_contains(expected_location)
            .assert_stderr_contains(expected_cause);
    }
    assert!(
        !env.get_main_checkout().has_path(".git/team")
            && !env.get_directory(&env.root).has_path("repo.team")
    );
    assert_eq!(
        env.get_main_checkout().run_git(["for-each-ref", "--format=%(refname)"]),
        "refs/heads/main"
    );
}

#[test]
fn plan_overlapping_active_strand_creates_nothing() {
    let env = TestEnv::with_project();
    env.run_team("new mine --allow src/api.txt").assert_success();
    env.run_team(&env.write_plan(FOUR_TASKS))
        .assert_exit_code(2)
        .assert_stderr_contains("api overlaps the live strand mine");
    assert_eq!(env.run_team("status --json").parse_json()["strands"].as_array().unwrap().len(), 1);
}

#[test]
fn tasks_run_in_parallel_up_to_job_limit() {
    let env = TestEnv::with_project();
    let format_task = |name: &str, script: &str| {
        format!(
            "[[task]]\nname = '{name}'\nrun = '{script}; touch src/{name}'\nallow = ['src/{name}']\n"
        )
    };
    let format_rendezvous_task = |name, peer_name| {
        format_task(
            name,
            &format!("touch ~/notes/{name}; until [ -e ~/notes/{peer_name} ]; do sleep 0.02; done"),
        )
    };
    env.run_team(
        &(env.write_plan(&(format_rendezvous_task("a", "b") + &format_rendezvous_task("b", "a")))
            + " -j 2"),
    )
    .assert_success();

    let format_exclusive_task =
        |name| format_task(name, "set -e; mkdir ~/notes/turn; sleep 0.1; rmdir ~/notes/turn");
    env.run_team(
        &(env.write_plan(
            &(format_exclusive_task("c")
                + &format_exclusive_task("d")
                + &format_exclusive_task("e")),
        ) + " -j 1"),
    )
    .assert_success();
}

#[test]
fn task_with_two_dependencies_excludes_their_changes_from_diff() {
    let env = TestEnv::with_project();
    let plan = "[[task]]\nname = 'a'\nrun = 'echo a > src/a'\nallow = ['src/a']\n\
        [[task]]\nname = 'b'\nrun = 'echo b > src/b'\nallow = ['src/b']\n\
        [[task]]\nname = 'c'\nafter = ['a', 'b']\nrun = 'cat src/a src/b > src/c'\nallow = ['src/c']\n";
    env.run_team(&env.write_plan(plan)).assert_success();
    assert_eq!(env.run_team("diff c --name-only").assert_success().stdout, "src/c\n");

    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.get_worktree("c").run_git(["merge", "-q", "--no-edit", "main"]);
    assert_eq!(env.run_team("diff c --name-only").assert_success().stdout, "src/c\n");

    env.run_team("gate c").assert_success();
    env.get_worktree("a").commit_files(&[("src/a", "changed\n")]);
    assert_eq!(env.query_strand_state("c"), "unverified");
}

#[test]
fn task_waits_until_failed_dependency_is_fixed() {
    let env = TestEnv::with_project();
    let plan = "[[task]]\nname = 'a'\nrun = 'echo BUG > src/a'\n\
        [[task]]\nname = 'b'\nafter = ['a']\nrun = 'cp src/a src/b'\n";
    env.run_team(&env.write_plan(plan))
        .assert_exit_code(1)
        .assert_stdout_contains("b waits for a to go green");
    env.get_worktree("a").commit_files(&[("src/a", "fine\n")]);
    env.run_team("gate a").assert_success();
    env.run_team("resume b").assert_success();
    assert_eq!(env.get_worktree("b").read_file("src/b"), "fine\n");
}

#[test]
fn failing_or_no_op_command_makes_strand_red() {
    let env = TestEnv::with_project();
    let plan = "[[task]]\nname = 'idle'\nrun = 'true'\n\
        [[task]]\nname = 'half'\nrun = 'touch src/half; echo no luck; exit 7'\n";
    env.run_team(&env.write_plan(plan))
        .assert_exit_code(1)
        .assert_stdout_contains("idle has changed nothing")
        .assert_stdout_contains("status 7");
    assert_eq!([env.query_strand_state("idle"), env.query_strand_state("half")], ["red", "red"]);
    env.run_team("log half").assert_success().assert_stdout_contains("no luck");
}

#[test]
fn done_when_runs_as_additional_gate() {
    let env = TestEnv::with_project();
    let plan = "[[task]]\nname = 'a'\nrun = 'touch src/a'\ndone_when = 'test -s src/a'\n";
    env.run_team(&env.write_plan(plan))
        .assert_exit_code(1)
        .assert_stdout_contains("a fails the gate done_when");
}

#[test]
fn start_reports_failed_preconditions() {
    let env = TestEnv::with_project();
    let start_command = env.write_plan(API_TASK);
    env.get_directory(env.root.join("tmp"))
        .run_team(&start_command)
        .assert_exit_code(128)
        .assert_stderr_contains("git init");
    env.run_team(&format!("{start_command} --agent claude"))
        .assert_exit_code(128)
        .assert_stderr_contains("npm install");
    env.install_script("claude", "echo '{\"loggedIn\":false}'; exit 1");
    env.run_team(&format!("{start_command} --agent claude"))
        .assert_exit_code(128)
        .assert_stderr_contains("not logged in");
    env.get_main_checkout().run_git(["switch", "-q", "--detach"]);
    let error = env
        .run_team(&format!("{start_command} --json"))
        .assert_exit_code(2)
        .assert_stdout_contains("git switch")
        .parse_json();
    assert_eq!(error["error"]["code"], "detached-head");
    assert!(!env.get_directory(&env.root).has_path("repo.team/api"));
}

#[test]
fn start_fails_without_gates() {
    let env = TestEnv::with_files(&[("README.md", "hello\n")]);
    env.run_team(&env.write_plan("[[task]]\nname = 'a'\nrun = 'touch a'\n"))
        .assert_exit_code(2)
        .assert_stderr_contains("no_gates");
}
