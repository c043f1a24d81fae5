//! Pausing, stopping, resuming or approving one strand does not affect the other strands.

use rustix::process::Signal;

use crate::support::env::{BackgroundCommand, TestEnv, wait_until};

const TWO_TASKS: &str = "[[task]]\nname = 'a'\nprompt = 'A'\nallow = ['src/a']\n\
    [[task]]\nname = 'b'\nprompt = 'B'\nallow = ['src/b']\n";

/// An agent script that logs each turn to `~/notes/turns-STRAND`, then blocks on a barrier.
const BLOCKING_AGENT: &str = "echo >> ~/notes/turns-$GIT_TEAM_STRAND
    await $GIT_TEAM_STRAND; echo x > src/$GIT_TEAM_STRAND";

/// Starts tasks `a` and `b`, and returns once both are in their first turn.
fn start_two_tasks() -> (TestEnv, BackgroundCommand) {
    let env = TestEnv::with_project();
    env.set_fake_agent(BLOCKING_AGENT);
    let run = env.get_main_checkout().spawn_team(&env.write_plan(TWO_TASKS));
    env.wait_for_barrier("a");
    env.wait_for_barrier("b");
    (env, run)
}

fn unblock_agents(env: &TestEnv) {
    env.release_barrier("a");
    env.release_barrier("b");
}

fn query_states(env: &TestEnv) -> [String; 2] {
    ["a", "b"].map(|name| env.query_strand_state(name))
}

fn count_turns(env: &TestEnv, name: &str) -> usize {
    env.read_note(&format!("turns-{name}")).lines().count()
}

#[test]
fn resume_strand_of_stopped_run_keeps_other_strand_stopped() {
    let env = TestEnv::with_project();
    let tasks = ["a", "b"].map(|name| {
        format!(
            "[[task]]\nname = '{name}'\nallow = ['src/{name}']\nrun = '''touch ~/notes/{name}.waiting
            [ -e ~/notes/go ] || sleep 30; echo x > src/{name}'''\n"
        )
    });
    env.run_team(&format!("{} --detach", env.write_plan(&tasks.concat()))).assert_success();
    env.wait_for_barrier("a");
    env.wait_for_barrier("b");
    env.run_team("stop").assert_success();
    env.release_barrier("go");

    env.run_team("resume a").assert_exit_code(3).assert_stdout_contains("git team resume b");
    assert_eq!(query_states(&env), ["green", "paused"]);
    assert!(!env.get_worktree("b").has_path("src/b"));

    // `b` was stopped with the run, so it resumes with the run.
    env.run_team("resume").assert_success();
    assert_eq!(query_states(&env), ["green", "green"]);
}

#[test]
fn resume_strand_of_paused_run_keeps_other_strand_paused() {
    let (env, run) = start_two_tasks();
    env.run_team("pause").assert_success();
    env.run_team("resume a").assert_success();
    unblock_agents(&env);
    run.wait_for_output().assert_exit_code(3);
    assert_eq!(query_states(&env), ["green", "paused"]);
    env.run_team("resume b").assert_success();
}

#[test]
fn resume_strand_after_crash_does_not_restart_other_strand() {
    let (env, run) = start_two_tasks();
    run.send_signal(Signal::KILL);
    run.wait_for_output();
    // `approve` kills the orphaned agents of the killed driver.
    env.run_team("approve").assert_success();
    unblock_agents(&env);
    env.run_team("resume a").assert_exit_code(3);
    assert_eq!(query_states(&env), ["green", "paused"]);
    assert_eq!(count_turns(&env, "b"), 1);
    env.run_team("resume").assert_success();
}

#[test]
fn resume_run_skips_individually_suspended_strand() {
    for (command, expected_state) in [("stop b", "stopped"), ("pause b", "paused")] {
        let (env, run) = start_two_tasks();
        env.run_team(command).assert_success().assert_stderr_contains("git team resume b");
        env.run_team("stop").assert_success();
        run.wait_for_output().assert_exit_code(3);
        unblock_agents(&env);

        let expected_hint =
            format!("b is {expected_state} separately; to resume it: git team resume b");
        env.run_team("resume").assert_exit_code(3).assert_stderr_contains(&expected_hint);
        assert_eq!(query_states(&env), ["green", "paused"]);
        assert_eq!(count_turns(&env, "b"), 1);
        env.run_team("resume b").assert_success();
    }
}

#[test]
fn stop_strand_overrides_stop_inherited_from_run() {
    let (env, run) = start_two_tasks();
    env.run_team("stop").assert_success();
    run.wait_for_output().assert_exit_code(3);
    unblock_agents(&env);
    env.run_team("resume a").assert_exit_code(3);
    env.run_team("stop b").assert_success();
    env.run_team("resume").assert_exit_code(3);
    assert_eq!(count_turns(&env, "b"), 1);
}

#[test]
fn stop_strand_does_not_interrupt_other_strand() {
    let (env, run) = start_two_tasks();
    env.run_team("stop a").assert_success();
    unblock_agents(&env);
    run.wait_for_output().assert_exit_code(3);
    assert_eq!(query_states(&env), ["paused", "green"]);
    assert_eq!(count_turns(&env, "b"), 1);
}

#[test]
fn tell_after_background_run_crash_restarts_only_recipient() {
    let (env, run) = start_two_tasks();
    env.run_team("stop").assert_success();
    run.wait_for_output().assert_exit_code(3);
    env.run_team("resume --detach").assert_success();
    wait_until("the second turns", || count_turns(&env, "a") + count_turns(&env, "b") == 4);
    env.run_team("stop").assert_success();
    // `tell` does not restart a stopped run.
    let report = env.run_team("tell a hello --json").assert_success().parse_json();
    assert_eq!(report["live"], false);

    let run = env.get_main_checkout().spawn_team("resume");
    wait_until("the third turns", || count_turns(&env, "a") + count_turns(&env, "b") == 6);
    run.send_signal(Signal::KILL);
    run.wait_for_output();
    env.run_team("tell a again").assert_success();
    unblock_agents(&env);
    env.run_team("log --follow").assert_success();
    assert_eq!(query_states(&env), ["green", "paused"]);
    assert_eq!(count_turns(&env, "b"), 3);
}

#[test]
fn approve_strand_does_not_restart_stopped_strand() {
    let env = TestEnv::with_project();
    env.set_fake_agent(&format!(
        "{BLOCKING_AGENT}; [ $GIT_TEAM_STRAND = b ] || touch .gitattributes"
    ));
    env.run_team(&format!("{} --detach", env.write_plan(TWO_TASKS))).assert_success();
    env.wait_for_barrier("b");
    env.run_team("stop b").assert_success();
    unblock_agents(&env);
    env.run_team("log --follow").assert_success().assert_stdout_contains("asks to change");
    env.run_team("approve a").assert_success();
    env.run_team("log --follow").assert_success();
    assert_eq!(query_states(&env), ["green", "paused"]);
    assert_eq!(count_turns(&env, "b"), 1);
}
