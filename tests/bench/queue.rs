//! Measures the gate runs that a user waits for in `merge`.

use std::time::Duration;

use crate::commands::Section;
use crate::measure::{Measurement, format_duration, wait_for_idle_cpu};
use crate::support::env::TestEnv;

pub const QUEUE_SECTIONS: &[Section] = &[
    ("Merge queue: after a green run", benchmark_merge_after_run),
    ("Merge queue: a red batch of 16", benchmark_red_batch),
];

/// A test suite of 2 s that prints pytest's summary. It fails if a file in `src` contains BUG.
const SUITE_POLICY: &str = r#"
[[gate]]
name = "unit"
run = """
sleep 2
! grep -r BUG src
echo "$(cat tests/test_* | wc -l) passed in 2.00s"
"""
"#;

fn create_project() -> TestEnv {
    let test_paths = Vec::from_iter((0..4).map(|index| format!("tests/test_{index}.py")));
    let mut files = vec![(".team/config.toml", SUITE_POLICY), ("src/lib.py", "")];
    files.extend(test_paths.iter().map(|path| (path.as_str(), "def test_old(): assert 1 == 1\n")));
    TestEnv::with_files(&files)
}

fn benchmark_merge_after_run() {
    // Each task edits an existing test, so that the landing also runs the target's tests.
    let format_task = |index| {
        format!(
            "[[task]]\nname = 't{index}'\nallow = ['src/{index}.py', 'tests/test_{index}.py']\n\
             run = \"echo > src/{index}.py; sed -i s/1/2/g tests/test_{index}.py\"\n"
        )
    };
    println!("| `merge` of 4 strands, with a 2 s suite | Time |\n|---|---|");
    for (label, is_cached) in [("After the run", true), ("After the target moved", false)] {
        let env = create_project();
        let plan_command = env.write_plan(&(0..4).map(format_task).collect::<String>());
        let checkout = env.get_main_checkout();
        checkout.measure_line(&format!("git team {plan_command}"));
        if !is_cached {
            checkout.commit_files(&[("news", "The target moves.\n")]);
        }
        wait_for_idle_cpu();
        println!("| {label} | {} |", checkout.measure_line("git team merge"));
        assert!(checkout.has_path("src/3.py"), "the strands did not land");
    }
}

fn benchmark_red_batch() {
    println!("| Failing strand | One gate slot | Two gate slots | Ratio |\n|---|---|---|---|");
    for failing_index in [5, 10] {
        let [sequential_time, parallel_time] =
            [1, 2].map(|slot_count| measure_red_batch(failing_index, slot_count));
        println!(
            "| Number {} | {} | {} | {:.0}% |",
            failing_index + 1,
            format_duration(sequential_time),
            format_duration(parallel_time),
            100.0 * parallel_time.div_duration_f64(sequential_time)
        );
    }
}

fn measure_red_batch(failing_index: usize, slot_count: usize) -> Duration {
    let env = create_project();
    env.set_env("GIT_TEAM_GATE_JOBS", slot_count.to_string());
    for index in 0..16 {
        let content = if index == failing_index { "BUG" } else { "" };
        env.create_strand_with_commit(&format!("s{index}"), &[(&format!("src/{index}"), content)]);
    }
    // This caches the target's test count, as the gate run of any strand does.
    env.run_team("gate s15").assert_success();
    wait_for_idle_cpu();
    let (Measurement { wall_time, .. }, stdout) =
        env.get_main_checkout().measure_with_output("git team merge --all", &[1]);
    assert_eq!(stdout.matches("landed on main").count(), 15, "{stdout}");
    wall_time
}
