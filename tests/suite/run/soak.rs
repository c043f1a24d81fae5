//! Soak test: four concurrent runs of eight strands each, repeated while `status` is polled,
//! `git team` processes are killed at random, and a simulated user edits and commits files.
//!
//! `GIT_TEAM_SOAK=15m cargo test --test suite -- --ignored --nocapture soak::`

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use git_team::sys::fs::file::measure_disk_usage;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use crate::support::env::{CommandOutput, TestEnv, wait_until};

const CONCURRENT_RUN_COUNT: usize = 4;
const TASKS_PER_RUN: usize = 8;

/// The size of a padding file in every checkout, which makes a leaked checkout show in disk usage.
const PADDING_BYTES: u64 = 1 << 20;
/// The limit on checkouts: strands, the pool, gates, the main checkout, and those being deleted.
const MAX_CHECKOUT_COUNT: u64 = 48;
/// The disk allowance for the loose objects, logs and rows that are retained for `undo` and `log`.
const MAX_BYTES_PER_STRAND: u64 = 256 << 10;

const POLICY: &str = r#"
agent = "bot"
sandbox.writable = ["~/notes"]
agents.bot = { kind = "command", run = "bot" }

[[gate]]
name = "unit"
run = "! grep -r BUG src && git rev-parse HEAD^{tree} >> ~/notes/passed"
"#;

/// An agent script that appends the strand name to its source file and leaks a child process.
/// The name suffix `-bug` makes it fail the gate, and `-stray` makes it violate the contract.
const AGENT_SCRIPT: &str = r#"
    name=$GIT_TEAM_STRAND; file=src/${name%%-*}
    (setsid sleep 3600 &)
    grep -qsx $name $file || echo $name >> $file
    sleep 0.$(($$ % 9))
    case $name in *-bug) echo BUG >> $file ;; *-stray) echo $name >> README.md ;; esac"#;

/// The stop flag and the counters that all threads share.
#[derive(Default)]
struct SoakState {
    /// The stop flag. Iterations that are already running still complete.
    should_stop: AtomicBool,
    landed_count: AtomicU64,
    removed_count: AtomicU64,
    kill_count: AtomicU64,
    poll_count: AtomicU64,
    edit_count: AtomicU64,
    peak_disk_bytes: AtomicU64,
}

impl SoakState {
    /// Calls `action` until `should_stop` is set, sleeping a random `delay_ms` after each call.
    /// If `action` panics, sets `should_stop` so that the other threads exit.
    fn repeat_until_stopped(&self, delay_ms: Range<u64>, mut action: impl FnMut(&mut Rng)) {
        struct StopGuard<'a>(&'a AtomicBool);
        impl Drop for StopGuard<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let _stop_guard = StopGuard(&self.should_stop);
        let mut rng = Rng::new();
        while !self.should_stop.load(Relaxed) {
            action(&mut rng);
            sleep(Duration::from_millis(rng.u64(delay_ms.clone())));
        }
    }
}

/// Retries `command_line` until it exits without being killed by a signal.
fn run_until_not_killed(env: &TestEnv, command_line: &str) -> CommandOutput {
    std::iter::repeat_with(|| env.run_team(command_line))
        .find(|output| output.exit_code.is_some())
        .unwrap()
}

/// Returns the command that continues the unfinished run for `goal`, if any, and the status
/// of each active strand in `names`.
fn query_progress(env: &TestEnv, goal: &str, names: &[String]) -> (Option<String>, Vec<Value>) {
    let status = run_until_not_killed(env, "status --json").assert_success().parse_json();
    let run = status["runs"].as_array().unwrap().iter().find(|run| run["goal"] == goal);
    let strands = status["strands"].as_array().unwrap().iter();
    let run_strands = strands.filter(|strand| names.iter().any(|name| strand["name"] == **name));
    let next_command = run.map(|run| {
        let approvals = status["approvals"].as_array().unwrap();
        match approvals.iter().find(|approval| approval["run"] == run["id"]) {
            Some(approval) => format!("approve --id {}", approval["id"]),
            None => format!("resume --run {}", run["id"]),
        }
    });
    (next_command, run_strands.cloned().collect())
}

fn get_source_path(strand_name: &str) -> String {
    format!("src/{}", strand_name.split('-').next().unwrap())
}

/// Runs one random plan. Asserts that every valid strand lands, and that every invalid strand is
/// removed with its changes saved under `refs/team/saved`.
fn run_iteration(
    env: &TestEnv,
    state: &SoakState,
    worker_index: usize,
    iteration: usize,
    rng: &mut Rng,
) {
    let goal = format!("Round {iteration} of lane {worker_index}");
    let mut plan = format!("goal = '{goal}'\n");
    let mut names = Vec::<String>::new();
    // Once per 20 iterations, all tasks of worker 0 fail, so the run needs approval to continue.
    let outcome_bound = if (worker_index, iteration % 20) == (0, 1) { 2 } else { 12 };
    for task_index in 0..TASKS_PER_RUN {
        let outcome = ["bug", "stray"].get(rng.usize(..outcome_bound)).unwrap_or(&"good");
        let name = format!("l{worker_index}t{task_index}-{iteration}-{outcome}");
        let dependency = names
            .last()
            .filter(|previous_name| previous_name.ends_with("good") && rng.usize(..4) == 0);
        plan += &format!(
            "[[task]]\nname = '{name}'\nprompt = 'Sign.'\nallow = ['{}']\nafter = {:?}\n",
            get_source_path(&name),
            dependency.map_or(&[][..], std::slice::from_ref),
        );
        names.push(name);
    }
    env.get_directory(&env.root).write_file(&format!("plan-{worker_index}.toml"), plan);

    let mut log = Vec::new();
    let mut was_killed = false;
    let mut run_step = |command_line: String| {
        let output = env.run_team(&command_line);
        log.push(format!(
            "{command_line}: {:?}\n{}{}",
            output.exit_code, output.stdout, output.stderr
        ));
        assert!(log.len() < 40, "{goal} did not finish in 40 commands:\n{}", log.join("\n"));
        // Any command recovers a killed operation, which may have removed the strand already.
        let is_already_removed = was_killed && output.stderr.contains("there is no strand named");
        assert!(
            is_already_removed || matches!(output.exit_code, None | Some(0 | 1 | 3)),
            "{}",
            log.join("\n")
        );
        was_killed = output.exit_code.is_none();
    };
    let filter_names = |strands: &[Value], is_valid: bool| -> Vec<String> {
        let names = strands.iter().map(|strand| strand["name"].as_str().unwrap().to_owned());
        names.filter(|name| name.ends_with("good") == is_valid).collect()
    };
    let mut is_started = false;
    let invalid_names = loop {
        let (next_command, strands) = query_progress(env, &goal, &names);
        let valid_names = filter_names(&strands, true);
        // A run that is killed before it records its plan is cancelled, and must be started again.
        is_started |=
            strands.iter().any(|strand| strand["state"] != "waiting" && !strand["head"].is_null());
        // Each killed gate uses one attempt, so a valid strand can become blocked.
        let blocked_strands = strands.iter().filter(|strand| strand["state"] == "blocked").cloned();
        let blocked_names = filter_names(&blocked_strands.collect::<Vec<_>>(), true);
        match next_command {
            _ if !blocked_names.is_empty() => run_step(format!("tell {} Again.", blocked_names[0])),
            Some(command_line) => run_step(command_line),
            _ if !is_started => run_step(format!(
                "start --plan ../plan-{worker_index}.toml -j {TASKS_PER_RUN} --tier 0 --max-attempts 2"
            )),
            _ if valid_names.is_empty() => break filter_names(&strands, false),
            _ => {
                let strategy = rng.choice(["merge", "squash", "rebase"]).unwrap();
                run_step(format!("merge --strategy {strategy} {}", valid_names.join(" ")));
            }
        }
    };
    loop {
        let remaining_names = filter_names(&query_progress(env, &goal, &names).1, false);
        if remaining_names.is_empty() {
            break;
        }
        run_step(format!("rm --force {}", remaining_names.join(" ")));
    }

    for name in &names {
        let is_valid = name.ends_with("good");
        assert_eq!(invalid_names.contains(name), !is_valid, "{name}:\n{}", log.join("\n"));
        let saved_ref =
            format!("$(git for-each-ref --format='%(refname)' 'refs/team/saved/{name}-*')");
        let revision = if is_valid { "main" } else { &saved_ref };
        let output = env
            .get_main_checkout()
            .run_shell(&format!("git show {revision}:{}", get_source_path(name)));
        assert!(
            output.stdout.contains(name),
            "the changes of {name} are missing: {output:?}\n{}",
            log.join("\n")
        );
        let counter = if is_valid { &state.landed_count } else { &state.removed_count };
        counter.fetch_add(1, Relaxed);
    }
}

/// Returns true if process `pid` was started by `env`, which is identified by its unique `HOME`.
fn is_test_process(env: &TestEnv, pid: i32) -> bool {
    let home_variable = format!("HOME={}", env.root.join("home").display());
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == home_variable.as_bytes())
}

fn list_processes(env: &TestEnv) -> Vec<i32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| is_test_process(env, *pid)).collect()
}

fn kill_random_process(env: &TestEnv, rng: &mut Rng) -> Option<()> {
    let binary_path = env.root.join("bin/git-team").canonicalize().unwrap();
    let is_git_team = |pid: &i32| {
        fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|executable| executable == binary_path)
    };
    let pid =
        rng.choice(list_processes(env).into_iter().filter(is_git_team).collect::<Vec<_>>())?;
    // `pid` may have been reused, so it is checked again after the pidfd is opened.
    let pidfd = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    is_test_process(env, pid).then(|| pidfd_send_signal(pidfd, Signal::KILL).ok())?
}

/// Appends `edit_index` to a tracked and an untracked file, then runs a random git command. That
/// command can fail if the index is locked; the next commit then includes the line.
fn edit_checkout(env: &TestEnv, edit_index: u64, rng: &mut Rng) {
    let git_commands = ["true", "git add diary", "git status -s", "git commit -qm Diary diary"];
    let git_command = rng.choice(git_commands).unwrap();
    env.get_main_checkout()
        .run_shell(&format!("echo {edit_index} | tee -a diary loose; {git_command}; true"))
        .assert_success();
}

fn check_disk_usage(env: &TestEnv, state: &SoakState) {
    let strand_count = state.landed_count.load(Relaxed)
        + state.removed_count.load(Relaxed)
        + (CONCURRENT_RUN_COUNT * TASKS_PER_RUN) as u64;
    let used_bytes = measure_disk_usage(&env.root);
    state.peak_disk_bytes.fetch_max(used_bytes, Relaxed);
    let max_bytes = MAX_CHECKOUT_COUNT * PADDING_BYTES + strand_count * MAX_BYTES_PER_STRAND;
    assert!(
        used_bytes < max_bytes,
        "disk usage is {used_bytes} bytes after {strand_count} strands; the limit is {max_bytes}"
    );
}

fn check_final_state(env: &TestEnv, state: &SoakState, initial_commit: &str) {
    let checkout = env.get_main_checkout();
    env.run_team("gc").assert_success();
    wait_until("all processes to exit", || list_processes(env).is_empty());
    let status = env.run_team("status --json").assert_success().parse_json();
    for key in ["strands", "runs", "notes"] {
        assert_eq!(status[key], serde_json::json!([]), "{status}");
    }
    assert_eq!(checkout.run_git(["worktree", "list"]).lines().count(), 1);
    assert_eq!(checkout.run_git(["branch", "--list", "team/*"]), "");
    assert!(
        measure_disk_usage(&env.root.join("repo.team")) < PADDING_BYTES,
        "a checkout was leaked in repo.team"
    );
    assert_eq!(
        env.get_directory(env.root.join("tmp")).run_shell("ls -A").assert_success().stdout,
        ""
    );

    let expected_content: String =
        (0..state.edit_count.load(Relaxed)).map(|edit_index| format!("{edit_index}\n")).collect();
    assert_eq!(
        [&checkout.read_file("diary"), &checkout.read_file("loose")],
        [&expected_content; 2]
    );
    checkout.run_git(["commit", "-q", "--allow-empty", "-m", "Diary", "diary"]);
    assert_eq!(checkout.run_git(["status", "--short"]), "?? loose");

    let passed_trees = env.read_note("passed");
    let history = checkout.run_git(["rev-list", "main"]);
    let reflog = checkout.run_git(["log", "--walk-reflogs", "--format=%H %T %s", "main"]);
    for line in reflog.lines().take_while(|line| !line.starts_with(initial_commit)) {
        let fields: Vec<_> = line.splitn(3, ' ').collect();
        assert!(history.contains(fields[0]), "{line} is no longer reachable from main");
        assert!(
            fields[2] == "Diary" || passed_trees.contains(fields[1]),
            "{line} landed without passing the gate"
        );
    }
    checkout.run_shell("grep -rE 'bug|stray' src README.md").assert_exit_code(1);
    checkout.run_git(["fsck", "--strict", "--no-dangling"]);
    let database = rusqlite::Connection::open(checkout.path.join(".git/team/state.db")).unwrap();
    let integrity_result =
        database.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0));
    assert_eq!(integrity_result.unwrap(), "ok");
}

#[test]
#[ignore = "runs for $GIT_TEAM_SOAK (default: 15 minutes)"]
fn random_kills_cause_no_data_loss_or_resource_leak() {
    let duration = std::env::var("GIT_TEAM_SOAK").unwrap_or("15m".into());
    let deadline = Instant::now()
        + humantime::parse_duration(&duration)
            .expect("GIT_TEAM_SOAK must be a duration, such as 90s");
    let env = &TestEnv::with_project();
    let state = &SoakState::default();
    env.install_script("bot", AGENT_SCRIPT);
    let padding = "ballast\n".repeat(PADDING_BYTES as usize / 8);
    let files = [(".team/config.toml", POLICY), ("ballast", &padding), ("diary", "")];
    let initial_commit = env.get_main_checkout().commit_files(&files);
    let _preserve_guard = PreserveOnPanic(&env.root);

    scope(|threads| {
        for worker_index in 0..CONCURRENT_RUN_COUNT {
            threads.spawn(move || {
                let mut iterations = 0..;
                state.repeat_until_stopped(0..500, |rng| {
                    run_iteration(env, state, worker_index, iterations.next().unwrap(), rng);
                });
            });
        }
        threads.spawn(|| {
            state.repeat_until_stopped(100..500, |_| {
                run_until_not_killed(env, "status --json").assert_success().parse_json();
                state.poll_count.fetch_add(1, Relaxed);
            })
        });
        threads.spawn(|| {
            state.repeat_until_stopped(200..2000, |rng| {
                state.kill_count.fetch_add(kill_random_process(env, rng).is_some().into(), Relaxed);
            })
        });
        threads.spawn(|| {
            state.repeat_until_stopped(200..2000, |rng| {
                edit_checkout(env, state.edit_count.fetch_add(1, Relaxed), rng);
            })
        });
        state.repeat_until_stopped(1000..2000, |_| {
            check_disk_usage(env, state);
            state.should_stop.fetch_or(Instant::now() > deadline, Relaxed);
        });
    });
    let SoakState {
        landed_count,
        removed_count,
        kill_count,
        poll_count,
        edit_count,
        peak_disk_bytes,
        ..
    } = state;
    println!(
        "{landed_count:?} strands landed and {removed_count:?} were removed, with {kill_count:?} \
         kills, {poll_count:?} polls and {edit_count:?} edits; peak disk usage was {} MiB",
        peak_disk_bytes.load(Relaxed) >> 20
    );
    check_final_state(env, state, &initial_commit);
}

/// A guard that renames the test directory to `*.failed` on panic, to preserve it for debugging.
struct PreserveOnPanic<'a>(&'a Path);

impl Drop for PreserveOnPanic<'_> {
    fn drop(&mut self) {
        let preserved_path = self.0.with_extension("failed");
        if std::thread::panicking() && fs::rename(self.0, &preserved_path).is_ok() {
            println!("the repository is preserved in {}", preserved_path.display());
        }
    }
}
