//! Measures each command on a typical repository and on inputs of ten times the typical size.

use crate::inputs::{commit_files, format_source_path, generate_repository};
use crate::measure::{measure_interleaved, wait_for_idle_cpu};
use crate::support::env::TestEnv;

pub type Section = (&'static str, fn());

pub const COMMAND_SECTIONS: &[Section] = &[
    ("A usual repository: 300 files, 16 strands", benchmark_typical_repository),
    ("160 strands", benchmark_many_strands),
    ("A diff of 10,000 files", benchmark_large_diff),
    ("A contract of 1,000 patterns", benchmark_many_patterns),
    ("A history of 100,000 commits", benchmark_long_history),
    ("A year of runs: 100,000 sessions, 10,000 lessons", benchmark_large_database),
    ("A gate that prints 1 GB", benchmark_large_gate_output),
];

/// Measures each of `read_commands` repeatedly, then each of `write_commands` once, and prints a
/// table.
pub fn print_command_table(env: &TestEnv, read_commands: &[&str], write_commands: &[&str]) {
    wait_for_idle_cpu();
    println!("| Command | Time | Over `git --version` |\n|---|---|---|");
    let main_checkout = env.get_main_checkout();
    let measure_baseline = || env.get_main_checkout().measure_line("git --version");
    let measure_subcommand = |arguments: &str| {
        main_checkout.measure_with_output(&format!("git-team {arguments}"), &[0, 1]).0
    };
    for arguments in read_commands {
        let [measurement, baseline] =
            measure_interleaved([&|| measure_subcommand(arguments), &measure_baseline]);
        println!("| `{arguments}` | {measurement} | {} |", measurement.format_ratio(baseline));
    }
    for arguments in write_commands {
        let measurement = measure_subcommand(arguments);
        let [baseline] = measure_interleaved([&measure_baseline]);
        println!("| `{arguments}` | {measurement} | {} |", measurement.format_ratio(baseline));
    }
}

/// Adds `count` strands named `s0`, `s1` and so on, each with one commit to a separate file.
pub fn add_strands(env: TestEnv, count: usize) -> TestEnv {
    for index in 0..count {
        let name = format!("s{index}");
        let file = format_source_path(index);
        env.run_team(&format!("new {name} --allow {file}")).assert_success();
        env.get_worktree(&name).run_shell(&format!("echo >> {file}")).assert_success();
    }
    std::thread::sleep(std::time::Duration::from_millis(1100));
    for index in 0..count {
        env.get_worktree(&format!("s{index}")).run_git(["commit", "-qam", "Work"]);
    }
    env
}

fn benchmark_typical_repository() {
    let read_commands = [
        "status",
        "status --json",
        "status --line",
        "status --menubar",
        "check",
        "diff s0",
        "path s0",
        "log",
        "contract show s0",
        "contract log s0",
        "config",
        "hooks status",
        "stats",
        "recall cache",
        "triage 'rename job_7 and its callers'",
        "start --dry-run 'add a rate-limited login'",
    ];
    let write_commands =
        ["contract amend s0 --shared docs", "gate", "rm --force s1", "merge", "undo", "gc"];
    print_command_table(
        &add_strands(generate_repository(300, 100), 16),
        &read_commands,
        &write_commands,
    );
}

fn benchmark_many_strands() {
    let env = add_strands(generate_repository(300, 100), 160);
    commit_files(&env, &[("news", "The target moves.\n")]);
    print_command_table(
        &env,
        &["status", "status --line", "check"],
        &["new last", "sync", "gate", "merge", "undo"],
    );
}

fn benchmark_large_diff() {
    let env = generate_repository(10_000, 1);
    env.run_team("new s0 --allow src").assert_success();
    env.get_worktree("s0")
        .run_shell("git ls-files src | xargs sed -i 1s/value/given/")
        .assert_success();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    env.get_worktree("s0").run_git(["commit", "-qam", "Rename"]);
    env.get_worktree("s0").run_git(["gc", "-q"]);
    env.get_directory(&env.root).write_file("narrow.toml", "allow = ['docs']");
    let format_check_command = |format| {
        format!("check --base main --head team/s0 --contract ../narrow.toml --format {format}")
    };
    let failing_checks = ["text", "json", "github", "sarif", "junit"].map(format_check_command);
    let read_commands =
        ["status", "check", "diff s0"].into_iter().chain(failing_checks.iter().map(String::as_str));
    print_command_table(&env, &Vec::from_iter(read_commands), &["merge --all"]);
}

fn benchmark_many_patterns() {
    let env = generate_repository(2_000, 1);
    for (name, first_index) in [("s0", 0), ("s1", 1)] {
        let patterns =
            (first_index..2_000).step_by(2).map(|index| format!("--allow 'src/*/*/file{index}.*'"));
        let command_line = format!("git-team new {name} {}", Vec::from_iter(patterns).join(" "));
        println!(
            "`new` with 1,000 patterns: {}\n",
            env.get_main_checkout().measure_line(&command_line)
        );
    }
    env.get_worktree("s0")
        .run_shell("git ls-files 'src/*0.py' | xargs sed -i 1s/value/given/")
        .assert_success();
    env.get_worktree("s0").run_git(["commit", "-qam", "Rename"]);
    print_command_table(&env, &["status", "check s0", "contract show s0"], &["merge s0"]);
}

fn benchmark_long_history() {
    let env = add_strands(generate_repository(300, 100_000), 16);
    commit_files(&env, &[("news", "The target moves.\n")]);
    let read_commands = ["status", "check", "check --base main~1000 --head main", "log"];
    print_command_table(
        &env,
        &read_commands,
        &["new last", "sync s0", "rm --force s1", "merge --all", "undo"],
    );
}

fn benchmark_large_database() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo new > src/api.txt");
    env.start_api_task("").assert_success();
    env.generate_sessions(100_000);
    env.generate_lessons(10_000);
    let read_commands = [
        "status",
        "status --line",
        "log",
        "stats",
        "stats --by model",
        "report",
        "report --week",
        "recall 'schema cache timeout'",
        "triage 'add a cache to the parser'",
    ];
    print_command_table(&env, &read_commands, &["gc"]);
}

fn benchmark_large_gate_output() {
    let env = add_strands(generate_repository(300, 1), 1);
    let gate = "[[gate]]\nname = 'unit'\nrun = 'yes test some::module::case ... ok | head -c 1000000000'\n";
    commit_files(&env, &[(".team/config.toml", gate)]);
    let baseline = env
        .get_main_checkout()
        .measure_line("sh -c 'yes test some::module::case ... ok | head -c 1000000000 | wc -l'");
    println!("Counting its lines with `wc`: {baseline}\n");
    print_command_table(&env, &[], &["gate s0"]);
}
