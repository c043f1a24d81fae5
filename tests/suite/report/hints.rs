//! Tests that hints are accurate, and that the commands they suggest succeed.

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

/// Creates the green agent strand `api`, then commits a change to the same line on `main`.
fn create_conflicting_strand() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "if grep -q '<<<<' src/lib.txt; then echo both; else echo agent; fi > new; mv new src/lib.txt",
    );
    env.start_api_task("").assert_success();
    env.get_main_checkout().commit_files(&[("src/lib.txt", "person\n")]);
    env
}

#[test]
fn conflict_hint_suggests_resuming_agent() {
    for command_line in ["sync api", "merge"] {
        let env = create_conflicting_strand();
        let status = env
            .run_team("status")
            .assert_success()
            .assert_stdout_contains("try: git team sync api");
        assert!(!status.stdout.contains("next: git team merge"), "{}", status.stdout);
        env.run_team(command_line)
            .assert_exit_code(1)
            .assert_stdout_contains("try: git team resume api");
        let status = env.run_team("status").assert_success().stdout;
        assert_eq!(status.matches("try:").count(), 1, "{status}");
        env.run_team("resume api").assert_success();
        env.run_team("merge").assert_success();
        assert_eq!(env.get_main_checkout().read_file("src/lib.txt"), "both\n");
    }
}

#[test]
fn run_hint_states_that_merge_includes_other_green_strands() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo fine > src/api.txt");
    env.run_team("new mine --allow README.md").assert_success();
    env.run_team(&env.write_plan(API_TASK))
        .assert_success()
        .assert_stdout_contains("(lands api, and any other green strand)");
    env.run_team("status").assert_success().assert_stdout_contains("(lands api)");
    env.run_team("diff").assert_exit_code(2).assert_stderr_contains("choose from mine and api");

    env.run_team("tell api 'once more'").assert_success();
    env.run_team("status")
        .assert_success()
        .assert_stdout_contains("run 1 has an undelivered message");
}

#[test]
fn usage_error_suggests_builtin_help_command() {
    let env = TestEnv::new();
    let stderr = env.run_team("stat").assert_exit_code(2).stderr;
    assert!(stderr.ends_with(" git team help\n") && !stderr.contains("--help"), "{stderr}");
    env.run_team("tell").assert_exit_code(2).assert_stderr_contains("git team help tell\n");
}

#[test]
fn missing_agent_fails_before_prompts_and_single_agent_is_default() {
    let env = TestEnv::with_files(&[("Makefile", "test:\n\t./check\n"), ("README.md", "teh\n")]);
    env.set_env("GIT_TEAM_TRUST", "");
    env.install_script("make", "true");
    let spawn_start =
        || env.get_main_checkout().spawn_on_terminal("start 'fix the typo in README.md'");
    spawn_start()
        .wait_for_exit()
        .assert_exit_code(128)
        .assert_stdout_contains("git team help agents");

    let user_config = "[agents.mine]\nkind = 'command'\nrun = 'echo the > README.md'\n";
    env.get_directory(&env.root).write_file("home/.config/git-team/config.toml", user_config);
    let terminal =
        spawn_start().answer_prompt("Trust these", "y").answer_prompt("Commit .team/", "y");
    terminal.wait_for_exit().assert_success().assert_stdout_contains("is assigned to mine");
}

#[test]
fn cached_gate_failure_suggests_again_flag() {
    let policy =
        "[[gate]]\nname = 'lint'\nrun = 'true'\n[[gate]]\nname = 'unit'\nrun = 'test -e ~/up'";
    let env = TestEnv::with_policy(policy);
    env.run_team("new api").assert_success();
    env.get_worktree("api").commit_files(&[("src/api.txt", "fine\n")]);
    env.run_team("gate").assert_exit_code(1);
    env.get_directory(&env.root).write_file("home/up", "");
    env.run_team("gate").assert_exit_code(1).assert_stderr_contains("git team gate --again");
    let output = env.run_team("gate --again").assert_success();
    assert!(!output.stdout.contains("(cached)"), "{output:?}");
    env.run_team("merge").assert_success().assert_stdout_contains("api landed");
}
