//! Measures how CPU time and memory grow with the size of the input.

use crate::commands::Section;
use crate::inputs::generate_repository;
use crate::measure::{Measurement, format_duration};
use crate::support::env::TestEnv;

pub const SCALING_SECTIONS: &[Section] = &[
    ("Scaling: independent tasks", || benchmark_plan(false)),
    ("Scaling: chained tasks", || benchmark_plan(true)),
    ("Scaling: trimmed files", benchmark_trim),
    ("Scaling: untracked files", benchmark_untracked_files),
];

fn get_base_task_count() -> usize {
    std::env::var("BENCH_SCALE").map_or(100, |value| value.parse().expect("BENCH_SCALE is a count"))
}

/// Prints the CPU time of each of `commands` at `size` and at four times `size`.
fn print_growth_table<const N: usize>(
    commands: [&str; N],
    size: usize,
    measure_size: impl Fn(usize) -> [Measurement; N],
) {
    let [small, large] = [size, 4 * size].map(measure_size);
    println!("| CPU time of | {size} | {} | Ratio |\n|---|---|---|---|", 4 * size);
    for (index, command) in commands.iter().enumerate() {
        let (small_time, large_time) = (small[index].cpu_time, large[index].cpu_time);
        println!(
            "| `{command}` | {} | {} | {:.1}x |",
            format_duration(small_time),
            format_duration(large_time),
            large_time.div_duration_f64(small_time)
        );
    }
}

fn benchmark_plan(is_chained: bool) {
    let format_task = |index: usize| match index.checked_sub(1).filter(|_| is_chained) {
        // A task's checkout has the files of all its dependencies, so a chain edits one file.
        Some(previous_index) => format!(
            "[[task]]\nname = 't{index}'\nrun = 'echo {index} > src/0'\nallow = ['src/0']\n\
             after = ['t{previous_index}']\n"
        ),
        None => format!(
            "[[task]]\nname = 't{index}'\nrun = 'echo > src/{index}'\nallow = ['src/{index}']\n"
        ),
    };
    print_growth_table(["start", "merge", "undo"], get_base_task_count(), |task_count| {
        let env = TestEnv::with_policy("[[gate]]\nname = 'unit'\nrun = 'true'\n");
        let plan_command = env.write_plan(&(0..task_count).map(format_task).collect::<String>());
        [plan_command.as_str(), "merge", "undo"]
            .map(|arguments| env.get_main_checkout().measure_line(&format!("git-team {arguments}")))
    });
}

fn benchmark_trim() {
    print_growth_table(["contract trim"], 25 * get_base_task_count(), |file_count| {
        let env = generate_repository(300, 1);
        env.run_team("new s0 --allow src").assert_success();
        let worktree = env.get_worktree("s0");
        for index in 0..file_count {
            worktree.write_file(&format!("output/{index}.txt"), index.to_string());
        }
        worktree.run_shell("git add -A && git -c gc.auto=0 commit -qm Work").assert_success();
        [worktree.measure_line("git-team contract trim s0")]
    });
}

fn benchmark_untracked_files() {
    println!("| 305 MB untracked | `status` | `check` |\n|---|---|---|");
    for (label, script) in [
        ("8 binary files", "for n in $(seq 8); do head -c 40000000 /dev/urandom > data$n; done"),
        ("One text file", "seq 40000000 | head -c 320000000 > data.csv"),
        ("3,200 files", "head -c 320000000 /dev/urandom | split -a 4 -b 100000 - data"),
    ] {
        let env = generate_repository(300, 1);
        env.get_main_checkout().commit_files(&[(".gitattributes", "* text=auto\n")]);
        env.run_team("new s0").assert_success();
        // A deleted file makes every added file a candidate for rename detection.
        let script = format!("PATH=$PATH:/usr/bin; rm src/part0/unit0/file0.py; {script}");
        env.get_worktree("s0").run_shell(&script).assert_success();
        let [status, check] = ["git-team status", "git-team check s0"]
            .map(|command| env.get_main_checkout().measure_with_output(command, &[0, 1]).0);
        println!("| {label} | {status} | {check} |");
    }
}
