//! Tests that all commands agree on a strand's state: when a merge rejection expires, and when the
//! output of an incomplete task can become green.

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::API_TASK;

/// Lands `left`. The merge rejects `right`, because the two fail the gate in combination.
fn create_rejected_pair() -> TestEnv {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("left", &[("src/left", "LEFT")]);
    env.create_strand_with_commit("right", &[("src/right", "RIGHT")]);
    assert_eq!(env.run_merge("--all"), "left; right:gate+left");
    env
}

#[test]
fn gate_agrees_with_status_while_rejection_is_active() {
    let env = create_rejected_pair();
    env.run_team("gate right")
        .assert_exit_code(1)
        .assert_stdout_contains(
            "right has passed its own gates, but fails the gate unit together with left",
        )
        .assert_stdout_contains("git team sync right");
    assert_eq!(env.query_strand_state("right"), "red");
    env.take_gate_run_count();
    assert_eq!(env.run_merge("--all"), "; right:gate+left");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn rejection_expires_when_target_changes() {
    let env = create_rejected_pair();
    env.get_main_checkout().commit_files(&[("src/left", "fixed")]);
    assert_eq!(env.query_strand_state("right"), "unverified");
    assert!(env.query_strand_status("right")["rejection"].is_null());
    assert_eq!(env.run_merge("--all"), "right");
}

#[test]
fn rejection_expires_when_other_strand_is_undone() {
    let env = create_rejected_pair();
    env.run_team("undo").assert_success();
    env.run_team("gate right").assert_success();
    assert_eq!(env.run_merge(""), "right");
}

#[test]
fn repeated_rejection_does_not_apply_to_new_target_commit() {
    let env = create_rejected_pair();
    env.create_strand_with_commit("fix", &[("src/left", "fixed")]);
    assert_eq!(env.run_merge("--all"), "fix; right:gate+left");
    assert_eq!(env.run_merge("--all"), "right");
}

#[test]
fn rejection_expires_when_unlanded_dependency_changes() {
    let env = TestEnv::with_counting_gate();
    let start_command = env.write_plan(
        "[[task]]\nname = 'schema'\nrun = 'echo one > src/schema'\n\
         [[task]]\nname = 'api'\nafter = ['schema']\nrun = 'echo one > src/api'\n",
    );
    env.run_team(&start_command).assert_success();
    assert_eq!(env.run_merge("api"), "; api:dependency+schema");
    assert_eq!(env.query_strand_status("api")["rejection"]["reason"], "dependency");
    env.get_worktree("schema").commit_files(&[("src/schema", "two")]);
    assert!(env.query_strand_status("api")["rejection"].is_null());
    env.run_team("gate api")
        .assert_exit_code(1)
        .assert_stdout_contains("schema, which has changed");
    assert_eq!(env.query_strand_state("api"), "unverified");
}

#[test]
fn gate_again_flag_clears_gate_rejection() {
    let env = create_rejected_pair();
    env.run_team("gate --again right").assert_success();
    assert_eq!(env.query_strand_state("right"), "green");
    assert_eq!(env.run_merge(""), "; right:gate");
}

#[test]
fn run_retries_rejected_merge_once_per_target_commit() {
    let env = TestEnv::with_counting_gate();
    let start_command = env.write_plan(
        "[[task]]\nname = 'left'\nrun = 'echo LEFT > src/left'\nallow = ['src/left']\n\
         [[task]]\nname = 'right'\nrun = 'echo RIGHT > src/right'\nallow = ['src/right']\n",
    );
    env.run_team(&format!("{start_command} --merge")).assert_exit_code(1);
    assert_eq!(env.query_strand_state("right"), "red");
    env.take_gate_run_count();
    env.run_team("resume right").assert_exit_code(1);
    assert_eq!(env.take_gate_run_count(), 0);

    env.get_main_checkout().commit_files(&[("README.md", "unrelated\n")]);
    env.run_team("resume right").assert_exit_code(1);
    assert_eq!(env.query_strand_state("right"), "red");
    assert_ne!(env.take_gate_run_count(), 0);

    env.get_main_checkout().commit_files(&[("src/left", "fixed")]);
    env.run_team("resume right").assert_success();
    assert!(env.get_main_checkout().has_path("src/right"));
}

/// Asserts that `api`, whose commit passes the gates, stays in `expected_state` until `gate api`
/// selects it explicitly.
#[track_caller]
fn assert_requires_explicit_gate(env: &TestEnv, expected_state: &str) {
    assert_eq!(env.query_strand_state("api"), expected_state);
    env.run_team("gate").assert_exit_code(1).assert_stdout_contains("git team gate api");
    env.get_worktree("api").run_team("gate").assert_exit_code(1);
    assert_eq!([env.run_merge(""), env.run_merge("--all")], ["", ""]);
    assert_eq!(env.query_strand_state("api"), expected_state);

    env.run_team("gate api").assert_success();
    assert_eq!(env.query_strand_state("api"), "green");
    assert_eq!(env.run_merge(""), "api");
}

fn start_failing_command(env: &TestEnv) {
    let start_command =
        env.write_plan("[[task]]\nname = 'api'\nrun = 'echo half > src/half; exit 1'\n");
    env.run_team(&start_command).assert_exit_code(1);
}

#[test]
fn failed_command_requires_explicit_gate() {
    let env = TestEnv::with_project();
    start_failing_command(&env);
    assert_requires_explicit_gate(&env, "red");
}

#[test]
fn task_with_exhausted_attempts_requires_explicit_gate() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo BUG > src/api");
    env.start_api_task("--tier 0 --max-attempts 1").assert_exit_code(1);
    env.get_worktree("api").commit_files(&[("src/api", "fixed\n")]);
    assert_requires_explicit_gate(&env, "blocked");
}

#[test]
fn crashed_agent_requires_explicit_gate() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo half > src/api; exit 1");
    env.start_api_task("--tier 0 --max-attempts 1").assert_exit_code(1);
    assert_requires_explicit_gate(&env, "blocked");
}

#[test]
fn task_blocked_after_passing_requires_explicit_gate() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo done > src/api");
    env.start_api_task("--tier 0").assert_success();
    env.set_fake_agent(
        r#"answer '{"status":"blocked","summary":"No.","tried":["x"],"needs":"y"}'"#,
    );
    env.run_team("tell api 'Add pagination too.'").assert_success();
    env.run_team("resume api").assert_exit_code(1);
    assert_requires_explicit_gate(&env, "blocked");
}

#[test]
fn task_stopped_during_turn_requires_explicit_gate() {
    for stop_command in ["stop", "stop api"] {
        let env = TestEnv::with_project();
        env.set_fake_agent("echo half > src/api; await never");
        let run_process =
            env.get_main_checkout().spawn_team(&format!("{} --tier 0", env.write_plan(API_TASK)));
        env.wait_for_barrier("never");
        env.run_team(stop_command).assert_success();
        run_process.wait_for_output();
        assert_requires_explicit_gate(&env, "paused");
    }
}

#[test]
fn task_of_killed_run_requires_explicit_gate() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo half > src/api; await never");
    let run_process =
        env.get_main_checkout().spawn_team(&format!("{} --tier 0", env.write_plan(API_TASK)));
    env.wait_for_barrier("never");
    run_process.send_signal(rustix::process::Signal::KILL);
    run_process.wait_for_output();
    wait_until("api to be paused", || env.query_strand_state("api") == "paused");
    env.get_worktree("api").commit_files(&[]);
    assert_requires_explicit_gate(&env, "paused");
}

#[test]
fn explicit_acceptance_persists_across_sync_until_next_turn() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo half > src/api; exit 1");
    env.start_api_task("--tier 0 --max-attempts 1").assert_exit_code(1);
    env.run_team("gate api").assert_success();
    env.get_main_checkout().commit_files(&[("README.md", "changed\n")]);
    env.run_team("sync api").assert_success();
    env.run_team("gate").assert_success();

    env.run_team("tell api 'Finish it.'").assert_success();
    env.run_team("resume api").assert_exit_code(1);
    assert_requires_explicit_gate(&env, "blocked");
}

#[test]
fn failed_task_requires_explicit_ship() {
    let env = TestEnv::with_project();
    env.get_main_checkout()
        .run_shell("git init -q --bare ../origin.git && git remote add origin ../origin.git && git push -qu origin main")
        .assert_success();
    start_failing_command(&env);
    let list_remote_branch =
        || env.get_main_checkout().run_git(["ls-remote", "--heads", "origin", "team/api"]);
    env.run_team("gate").assert_exit_code(1);
    env.run_team("ship").assert_success().assert_stdout_contains("api is red");
    assert_eq!(list_remote_branch(), "");
    env.run_team("ship api").assert_success();
    assert_ne!(list_remote_branch(), "");
    assert_eq!(env.query_strand_state("api"), "shipped");
}

#[test]
fn rejection_is_not_reported_after_its_cause_is_fixed() {
    let env = TestEnv::with_project();
    env.run_team("new api --allow src").assert_success();
    let worktree = env.get_worktree("api");
    worktree.commit_files(&[("src/a", "a"), ("docs/a", "a")]);
    assert_eq!(env.run_merge("api"), "; api:contract");
    env.run_team("contract amend api --allow docs").assert_success();
    assert!(env.query_strand_status("api")["rejection"].is_null());

    worktree.write_file("src/draft", "draft");
    assert_eq!(env.run_merge("api"), "; api:dirty");
    assert_eq!(env.query_strand_status("api")["rejection"]["reason"], "dirty");
    worktree.run_shell("rm src/draft").assert_success();
    assert!(env.query_strand_status("api")["rejection"].is_null());
}

#[test]
fn run_does_not_land_green_strand_that_was_stopped() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await slow; echo slow > src/slow");
    let start_command = env.write_plan(
        "[[task]]\nname = 'fast'\nrun = 'echo fast > src/fast'\nallow = ['src/fast']\n\
         [[task]]\nname = 'slow'\nprompt = 'Fix a typo.'\nallow = ['src/slow']\n",
    );
    let run = env.get_main_checkout().spawn_team(&format!("{start_command} --merge"));
    env.wait_for_barrier("slow");
    wait_until("fast to be green", || env.query_strand_state("fast") == "green");
    env.run_team("stop fast").assert_success();
    env.release_barrier("slow");
    run.wait_for_output();
    assert!(env.get_main_checkout().has_path("src/slow"));
    assert!(!env.get_main_checkout().has_path("src/fast"));

    env.run_team("resume fast").assert_success();
    assert!(env.get_main_checkout().has_path("src/fast"));
}
