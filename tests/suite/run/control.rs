//! Run control: SIGINT, `--detach`, `pause`, `stop`, `resume` and `tell`.

use rustix::process::Signal;

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::API_TASK;

const TWO_TASKS: &str = "[[task]]\nname = 'a'\nprompt = 'A'\nallow = ['src/a']\n\
    [[task]]\nname = 'b'\nprompt = 'B'\nallow = ['src/b']\n";

const BLOCKING_AGENT: &str = "echo x > src/$GIT_TEAM_STRAND; await $GIT_TEAM_STRAND";

#[test]
fn sigint_stops_run_and_commits_changes() {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("api");
    run.send_signal(Signal::INT);
    run.wait_for_output().assert_exit_code(3).assert_stdout_contains("git team resume");
    assert_eq!(env.get_main_checkout().run_git(["show", "team/api:src/api"]), "x");
    env.release_barrier("api");
    env.run_team("resume").assert_success();
}

#[test]
fn log_follows_detached_run_until_completion() {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    env.start_api_task("--detach").assert_success().assert_stdout_contains("background");
    env.wait_for_barrier("api");
    let log_process = env.get_main_checkout().spawn_team("log -f");
    env.release_barrier("api");
    log_process.wait_for_output().assert_success().assert_stdout_contains("api is green");
    assert_eq!(env.query_strand_state("api"), "green");
}

#[test]
fn detached_run_resumes_automatically_after_approval() {
    let env = TestEnv::with_project();
    env.set_fake_agent("touch .gitattributes src/api");
    env.start_api_task("--detach").assert_success();
    env.run_team("log -f").assert_success().assert_stdout_contains("asks to change");
    env.run_team("approve api").assert_success();
    env.run_team("log -f").assert_success().assert_stdout_contains("api is green");
}

#[test]
fn pause_finishes_current_turn_and_starts_no_new_turn() {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    let run = env.get_main_checkout().spawn_team(&(env.write_plan(TWO_TASKS) + " -j 1 --tier 0"));
    env.wait_for_barrier("a");
    env.run_team("pause").assert_success();
    env.release_barrier("a");
    env.release_barrier("b");
    run.wait_for_output().assert_exit_code(3).assert_stdout_contains("run 1 is paused");
    assert!(!env.has_note("b.1"));
    env.run_team("resume").assert_success();
    assert_eq!(env.run_team("log a --json").parse_json()["turns"].as_array().unwrap().len(), 1);
}

#[test]
fn stop_strand_keeps_other_strands_running() {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    let run = env.get_main_checkout().spawn_team(&env.write_plan(TWO_TASKS));
    env.wait_for_barrier("a");
    env.wait_for_barrier("b");
    env.run_team("stop a").assert_success();
    assert_eq!([env.query_strand_state("a"), env.query_strand_state("b")], ["paused", "working"]);
    env.release_barrier("a");
    env.run_team("resume a").assert_success();
    wait_until("a to go green", || env.query_strand_state("a") == "green");
    env.release_barrier("b");
    run.wait_for_output().assert_success();
}

#[test]
fn tell_on_green_strand_commits_and_verifies_new_changes() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo one > src/api");
    env.start_api_task("").assert_success();
    env.set_fake_agent("echo two > src/api");
    env.run_team("tell api 'say two'").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["show", "team/api:src/api"]), "two");
    assert_eq!(env.query_strand_state("api"), "green");
}

#[test]
fn message_sent_during_turn_is_delivered() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo x > src/api; grep -h 'in French' ~/notes/api.1 > src/api || await go");
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("go");
    env.run_team("tell api 'say it in French'").assert_success();
    env.release_barrier("go");
    run.wait_for_output().assert_success();
    assert!(env.get_worktree("api").read_file("src/api").contains("in French"));
}

#[test]
fn concurrent_runs_in_one_repository_are_independent() {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    for name in ["a", "b"] {
        let plan = format!("[[task]]\nname = '{name}'\nprompt = 'Go'\nallow = ['src/{name}']\n");
        env.run_team(&(env.write_plan(&plan) + " --detach")).assert_success();
        env.wait_for_barrier(name);
    }
    env.run_team("stop --run 1").assert_success();
    assert_eq!([env.query_strand_state("a"), env.query_strand_state("b")], ["paused", "working"]);
    env.release_barrier("b");
    env.run_team("log -f").assert_success().assert_stdout_contains("b is green");
}

#[test]
fn agent_cannot_run_approve_or_tell() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "touch .gitattributes; git team approve; echo $? > ~/notes/marked
        env -u GIT_TEAM_CONFINED git team tell api hello; echo $? > ~/notes/unmarked",
    );
    env.start_api_task("").assert_exit_code(3);
    assert_eq!([env.read_note("marked"), env.read_note("unmarked")], ["3\n", "128\n"]);
}
