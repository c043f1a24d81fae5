//! Process cleanup and timeouts: a job's descendants are killed with it, unrelated processes are
//! not, and every wait has a timeout.

use std::fs;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::env::{BackgroundCommand, TestEnv, wait_until};
use crate::support::fixtures::{API_TASK, POLICY};

/// Spawns a signal-ignoring process in a new session, and a child of it with an empty environment.
const SPAWN_DAEMONS_SCRIPT: &str = r#"
    echo $PPID > ~/notes/shell
    (setsid sh -c 'trap "" INT TERM HUP; env -i sleep 600 & echo $$ $! > ~/notes/new; mv ~/notes/new ~/notes/pids; wait' &)
    until [ -e ~/notes/pids ]; do sleep 0.01; done
    echo api > src/api.txt"#;

fn read_process_stat(pid: &str) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(')').next().unwrap().split_whitespace().map(str::to_owned).collect()
}

fn count_live_descendants(env: &TestEnv) -> usize {
    let is_alive = |pid: &&str| read_process_stat(pid).first().is_some_and(|state| state != "Z");
    env.read_note("pids").split_whitespace().filter(is_alive).count()
}

fn spawn_run_with_daemons() -> (TestEnv, BackgroundCommand) {
    spawn_run_with_setup_and_daemons("true")
}

fn spawn_run_with_setup_and_daemons(setup_command: &str) -> (TestEnv, BackgroundCommand) {
    let env = TestEnv::with_project();
    env.install_script(
        "respawn",
        "echo >> ~/notes/respawns || exit; setsid respawn >/dev/null 2>&1 &",
    );
    // `exec` makes the watchdog the agent's parent, whether or not `sh -c` forks.
    let policy = POLICY.replace(r#"run = "bot""#, r#"run = "exec bot""#);
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env.set_fake_agent(&format!("{setup_command}; {SPAWN_DAEMONS_SCRIPT}; await never"));
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("never");
    assert_eq!(count_live_descendants(&env), 2);
    (env, run)
}

fn signal_watchdog(env: &TestEnv, signal: Signal) {
    let watchdog_pid = Pid::from_raw(env.read_note("shell").trim().parse().unwrap()).unwrap();
    kill_process(watchdog_pid, signal).unwrap();
}

#[test]
fn descendants_are_killed_when_job_exits() {
    let env = TestEnv::with_project();
    env.set_fake_agent(SPAWN_DAEMONS_SCRIPT);
    env.start_api_task("").assert_success();
    assert_eq!(count_live_descendants(&env), 0);
}

#[test]
fn descendants_are_killed_on_timeout() {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_TIMEOUTS_TURN", "2s");
    env.set_fake_agent(&format!(
        "{SPAWN_DAEMONS_SCRIPT}; echo BUG > src/x; trap '' INT TERM; await never"
    ));
    env.start_api_task("--max-attempts 1").assert_exit_code(1);
    assert_eq!(count_live_descendants(&env), 0);
    env.run_team("log api").assert_success().assert_stdout_contains("timed out after 2s");
}

#[test]
fn descendants_are_killed_on_sigint() {
    let (env, run) = spawn_run_with_daemons();
    run.send_signal(Signal::INT);
    run.wait_for_output();
    assert_eq!(count_live_descendants(&env), 0);
}

#[test]
fn descendants_are_killed_on_stop() {
    let (env, run) = spawn_run_with_daemons();
    env.run_team("stop").assert_success();
    run.wait_for_output();
    assert_eq!(count_live_descendants(&env), 0);
}

#[test]
fn descendants_are_killed_when_run_receives_sigkill() {
    let (env, run) = spawn_run_with_daemons();
    run.send_signal(Signal::KILL);
    wait_until("the watchdog to kill the descendants", || count_live_descendants(&env) == 0);
}

#[test]
fn descendants_are_killed_when_watchdog_receives_sigkill() {
    let (env, run) = spawn_run_with_daemons();
    env.set_fake_agent("echo api > src/api.txt");
    signal_watchdog(&env, Signal::KILL);
    run.wait_for_output().assert_success();
    assert_eq!(count_live_descendants(&env), 0);
}

/// Each process spawns its successor in a new session and exits, so one process scan can miss it.
#[test]
fn respawning_process_is_killed_with_or_without_watchdog() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (env, run) = spawn_run_with_setup_and_daemons("respawn");
        env.set_fake_agent("echo api > src/api.txt");
        signal_watchdog(&env, signal);
        run.wait_for_output();
        let respawn_count = env.read_note("respawns").len();
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert_eq!(env.read_note("respawns").len(), respawn_count, "after {signal:?}");
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn next_command_kills_only_orphans_of_killed_run_and_watchdog() {
    let (env, run) = spawn_run_with_daemons();
    let mut sleep_command = env.get_worktree("api").build_command("sleep");
    sleep_command
        .arg("600")
        .env("GIT_TEAM_STRAND", "api")
        .env("GIT_TEAM_JOB", "of-another-repository");
    let mut unrelated_process = KillOnDrop(sleep_command.spawn().unwrap());
    let (other_env, _other_run) = spawn_run_with_daemons();

    signal_watchdog(&env, Signal::STOP);
    run.send_signal(Signal::KILL);
    signal_watchdog(&env, Signal::KILL);
    run.wait_for_output();
    assert_eq!(count_live_descendants(&env), 2);
    let index_path = env.repo.join(".git/worktrees/api/index");
    assert!(index_path.is_symlink());

    env.run_team("new next").assert_success();
    assert_eq!((count_live_descendants(&env), count_live_descendants(&other_env)), (0, 2));
    assert!(unrelated_process.0.try_wait().unwrap().is_none());
    assert!(!index_path.is_symlink());
    assert_eq!(fs::read_dir(env.root.join("tmp")).unwrap().count(), 0);
    assert_eq!(env.get_worktree("api").run_git(["status", "--short"]), "?? src/api.txt");
}

/// Creates a project whose fake `claude` prints the fixture `stream`, then runs `trailing_command`.
fn create_project_with_recorded_claude(stream: &str, trailing_command: &str) -> TestEnv {
    let env = TestEnv::with_project();
    let stream = format!("{}/fixtures/streams/claude-{stream}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let hooks_loaded_event =
        r#"{"type":"system","subtype":"hook_response","output":"git-team-guard-loaded"}"#;
    let turn_script =
        format!("echo turn >> ~/notes/turns; echo api > src/api.txt; echo '{hooks_loaded_event}'");
    env.install_script(
        "claude",
        &format!("[ $1 = auth ] && exit\n{turn_script}; cat '{stream}'\n{trailing_command}"),
    );
    env
}

#[test]
fn agent_that_hangs_after_result_is_killed_and_result_is_kept() {
    let env = create_project_with_recorded_claude("success", "sleep 600");
    env.set_env("GIT_TEAM_TIMEOUTS_AFTER_RESULT", "100ms");
    env.start_api_task("--agent claude --tier 0").assert_success();
    assert_eq!(
        (env.query_strand_state("api").as_str(), env.read_note("turns").as_str()),
        ("green", "turn\n")
    );
}

#[test]
fn hanging_tool_call_triggers_turn_timeout_not_idle_timeout() {
    let env = create_project_with_recorded_claude("success", "");
    let tool_call_event = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Bash"}]}}"#;
    env.install_script(
        "claude",
        &format!("[ $1 = auth ] && exit\necho '{tool_call_event}'; sleep 600"),
    );
    env.set_env("GIT_TEAM_TIMEOUTS_IDLE", "2s");
    env.set_env("GIT_TEAM_TIMEOUTS_TURN", "3s");
    env.start_api_task("--agent claude --max-attempts 1")
        .assert_exit_code(1)
        .assert_stdout_contains("timed out after 3s");
}

#[test]
fn idle_agent_is_resumed_up_to_retry_limit() {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_TIMEOUTS_IDLE", "300ms");
    env.set_fake_agent("echo turn >> ~/notes/turns; sleep 600");
    assert_ne!(env.start_api_task("--max-attempts 1").exit_code, Some(0));
    assert!(
        (2..=5).contains(&env.read_note("turns").lines().count()),
        "{}",
        env.read_note("turns")
    );

    env.run_team("tell api 'wake up'").assert_success();
    env.run_team("resume api").assert_exit_code(1);
    assert_eq!(env.read_note("turns").lines().count(), 8);
}

#[test]
fn jobs_do_not_block_on_stdin_or_unread_prompt() {
    let env = TestEnv::with_project();
    env.install_script("bot", "echo api > src/api.txt");
    let prompt = "Add the API. ".repeat(8000);
    let tasks =
        format!("[[task]]\nname = 'cat'\nrun = 'cat > read.txt'\nallow = ['read.txt']\n{API_TASK}");
    env.run_team(&(env.write_plan(&tasks.replace("Add the API.", &prompt)) + " --tier 0"))
        .assert_success();
    assert_eq!(env.get_worktree("cat").read_file("read.txt"), "");
}

#[test]
fn gigabyte_of_output_keeps_memory_and_log_bounded_and_strips_escapes() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        r#"printf '\033[2J\033]0;title\007first words\n'
        head -c 1000000000 /dev/zero; yes | head -n 300000
        echo last words; echo api > src/api.txt; await measured"#,
    );
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("measured");
    let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    let peak_memory_kb = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(peak_memory_kb.parse::<u64>().unwrap() < 100_000, "{peak_memory_kb} kB");
    env.release_barrier("measured");
    run.wait_for_output().assert_success();
    let log = env
        .run_team("log api")
        .assert_success()
        .assert_stdout_contains("first words")
        .assert_stdout_contains("last words")
        .stdout;
    assert!(log.len() < 5 << 20 && !log.contains(['\x1b', '\x07', '\0']));
}
