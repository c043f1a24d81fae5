//! Measures the overhead of a run: the guard, the scheduler, output streaming and `watch`.

use std::time::{Duration, Instant};

use crate::commands::{Section, add_strands, print_command_table};
use crate::inputs::generate_repository;
use crate::measure::{format_duration, measure_command, measure_interleaved, wait_for_idle_cpu};
use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::API_TASK;

pub const RUN_SECTIONS: &[Section] = &[
    ("The guard", benchmark_guard),
    ("A plan of 20 uneven tasks", benchmark_critical_path),
    ("32 agents streaming", benchmark_streaming),
    ("Watching 32 strands of 50,000 files", benchmark_watch),
];

fn benchmark_guard() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo \"$GIT_TEAM_GUARD\" > ~/notes/guard; await go");
    let _run_process = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("go");
    let guard_args = shlex::split(&env.read_note("guard")).unwrap();
    println!("| Call | Time | Over `git --version` |\n|---|---|---|");
    for (tool, key, value) in
        [("Write", "file_path", "src/api.txt"), ("Bash", "command", "cargo test && git status")]
    {
        let tool_call = serde_json::json!({"tool_name": tool, "tool_input": {key: value}});
        env.get_directory(&env.root).write_file("call", tool_call.to_string());
        let measure_guard = || {
            let input_file = std::fs::File::open(env.root.join("call")).unwrap();
            measure_command(
                env.get_worktree("api")
                    .build_command(&guard_args[0])
                    .args(&guard_args[1..])
                    .stdin(input_file),
                &[0],
            )
            .0
        };
        let [measurement, baseline] = measure_interleaved([&measure_guard, &|| {
            env.get_main_checkout().measure_line("git --version")
        }]);
        println!("| {tool} | {measurement} | {} |", measurement.format_ratio(baseline));
    }
    env.run_team("stop").assert_success();
}

fn benchmark_critical_path() {
    let env = TestEnv::with_project();
    let mut rng = fastrand::Rng::with_seed(7);
    let mut tasks = String::new();
    let mut end_times = Vec::<Duration>::new();
    for index in 0..20 {
        let dependencies: Vec<_> = (0..index).filter(|_| rng.u8(..8) == 0).collect();
        let duration = Duration::from_millis(rng.u64(500..5000));
        end_times.push(
            dependencies.iter().map(|dependency| end_times[*dependency]).max().unwrap_or_default()
                + duration,
        );
        let dependencies: Vec<_> =
            dependencies.iter().map(|dependency| format!("t{dependency}")).collect();
        let command = format!("sleep {}; echo done > src/{index}", duration.as_secs_f64());
        tasks += &format!(
            "[[task]]\nname = 't{index}'\nrun = '{command}'\nafter = {dependencies:?}\nallow = ['src/{index}']\n"
        );
    }
    wait_for_idle_cpu();
    let measurement =
        env.get_main_checkout().measure_line(&format!("git-team {} -j 10", env.write_plan(&tasks)));
    let critical_path = end_times.into_iter().max().unwrap();
    let ratio = measurement.wall_time.div_duration_f64(critical_path);
    println!(
        "{measurement} with 10 at once, for a critical path of {}: {ratio:.2}x",
        format_duration(critical_path)
    );
}

/// Returns the CPU usage of process `pid` over ten seconds and its peak memory, as text.
fn measure_process_load(pid: u32) -> String {
    let read_proc_file =
        |name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let read_cpu_ticks = || {
        let stat = read_proc_file("stat");
        let fields = stat.rsplit(") ").next().unwrap().split(' ');
        // The sum of `utime` and `stime`.
        fields.skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>()
    };
    let start_time = Instant::now();
    let start_ticks = read_cpu_ticks();
    std::thread::sleep(Duration::from_secs(10));
    // One tick is 10 ms, so ticks per second equal percent of a core.
    let cpu_percent = (read_cpu_ticks() - start_ticks) / start_time.elapsed().as_secs_f64();
    let status = read_proc_file("status");
    let peak_field = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    let peak_memory_kib: u64 = peak_field.parse().unwrap();
    format!("{cpu_percent:.1}% of a core, {} MB", peak_memory_kib / 1024)
}

fn benchmark_streaming() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "touch ~/notes/$GIT_TEAM_STRAND.up; while :; do echo Reading src/lib.txt, to see how the input of a command is parsed; sleep 0.1; done",
    );
    let format_task =
        |index| format!("[[task]]\nname = 't{index}'\nprompt = 'Work.'\nallow = ['src/{index}']\n");
    let run_process = env
        .get_main_checkout()
        .spawn_team(&(env.write_plan(&(0..32).map(format_task).collect::<String>()) + " -j 32"));
    wait_until("all to start", || (0..32).all(|index| env.has_note(&format!("t{index}.up"))));
    println!("Ten lines a second from each: {}", measure_process_load(run_process.pid()));
    env.run_team("stop").assert_success();
}

fn benchmark_watch() {
    let env = add_strands(generate_repository(50_000, 1), 32);
    print_command_table(&env, &["status --line"], &[]);
    let Ok(tmux_path) = which::which("tmux") else {
        return println!("\n`watch` needs tmux on PATH");
    };
    let tmux_command = format!("{tmux_path:?} -S ../tmux");
    env.get_main_checkout()
        .run_shell(&format!("{tmux_command} new-session -d -x 200 -y 50 'exec git-team watch'"))
        .assert_success();
    wait_until("the dashboard", || {
        env.get_main_checkout()
            .run_shell(&format!("{tmux_command} capture-pane -p"))
            .stdout
            .contains("s20")
    });
    wait_for_idle_cpu();
    let pid = env
        .get_main_checkout()
        .run_shell(&format!("{tmux_command} display-message -p '#{{pane_pid}}'"))
        .assert_success()
        .stdout;
    println!("\nAn idle `watch`: {}", measure_process_load(pid.trim().parse().unwrap()));
    env.get_main_checkout().run_shell(&format!("{tmux_command} send-keys q")).assert_success();
}
