//! Measures a warm landing with unchanged dependencies against the gates' own warm time.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use crate::commands::Section;
use crate::inputs::{clone_repository, select_files_to_edit};
use crate::measure::{Measurement, format_duration, measure_command, wait_for_idle_cpu};
use crate::real_projects::{CARGO_PROJECT, NPM_PROJECT, PIP_PROJECT};
use crate::support::env::TestEnv;

pub const LANDING_SECTIONS: &[Section] = &[("A warm landing", benchmark_minimal_projects)];

const TABLE_HEADER: &str =
    "| Project | Gates alone | Landing | Goal (1.2x + 1 s) |\n|---|---|---|---|";
const ROUND_COUNT: usize = 5;
const CONFIG_PATH: &str = ".team/config.toml";

/// The programs that a real project may use, besides those in `/usr/bin`.
const TOOLCHAIN_PROGRAMS: &[&str] = &[
    "cargo",
    "cargo-clippy",
    "cargo-fmt",
    "node",
    "npm",
    "npx",
    "rustc",
    "rustdoc",
    "rustfmt",
    "uv",
];

/// The variables that a package manager needs to reach its registry.
const NETWORK_VARIABLES: &[&str] = &["HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"];

fn benchmark_minimal_projects() {
    println!("{TABLE_HEADER}");
    for (title, project, source_path) in [
        ("npm", NPM_PROJECT, "src/offset.js"),
        ("pip", PIP_PROJECT, "offset.py"),
        ("Cargo", CARGO_PROJECT, "src/offset.rs"),
    ] {
        measure_warm_landing(title, &project.create_repository(), source_path);
    }
}

/// Measures a clone of each repository in `paths`, with its own policy or the one `init` writes.
pub fn benchmark_real_projects(paths: &[String]) {
    println!("{TABLE_HEADER}");
    for path in paths {
        let source = Path::new(path).canonicalize().expect("PATH must be an existing repository");
        let env = clone_repository(&source);
        add_host_toolchains(&env);
        let checkout = env.get_main_checkout();
        // Drop the commit that turns the gates off.
        checkout.run_git(["reset", "-q", "--hard", "HEAD~"]);
        if !checkout.has_path(CONFIG_PATH) {
            env.run_team("init --yes").assert_success();
            checkout.run_git(["add", "-f", ".team"]);
            checkout.run_git(["commit", "-q", "--allow-empty", "-m", "Add the policy"]);
        }
        measure_warm_landing(path, &env, &select_files_to_edit(&env, 2)[1]);
    }
}

pub fn add_host_toolchains(env: &TestEnv) {
    let bin_directory = env.root.join("bin");
    for program in TOOLCHAIN_PROGRAMS {
        if let Ok(path) = which::which(program) {
            symlink(path, bin_directory.join(program)).unwrap();
        }
    }
    env.set_env("PATH", format!("{}:/usr/bin", bin_directory.display()));
    // Cargo sets `RUSTUP_HOME` and `RUSTUP_TOOLCHAIN` for the benchmark.
    for name in NETWORK_VARIABLES.iter().chain(&["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]) {
        env.set_env(name, std::env::var_os(name).unwrap_or_default());
    }
}

/// Lands strands that each append a comment to `source_path`. After each landing, runs the gates
/// directly in the main checkout, which has received the same change.
fn measure_warm_landing(title: &str, env: &TestEnv, source_path: &str) {
    let checkout = env.get_main_checkout();
    let policy: toml::Table = checkout.read_file(CONFIG_PATH).parse().unwrap();
    let run_command = |command: &toml::Value| {
        let mut shell = checkout.build_command("sh");
        measure_command(shell.args(["-ec", command.as_str().unwrap()]).env("CI", "true"), &[0]).0
    };
    if let Some(setup) = policy.get("worktree").and_then(|worktree| worktree.get("setup")) {
        run_command(setup);
    }
    let source = checkout.read_file(source_path);
    // Formatters expect two blank lines in Python, and one elsewhere.
    let comment_prefix = if source_path.ends_with(".py") { "\n\n#" } else { "\n//" };
    let measure_round = |index: usize| {
        let content = format!("{source}{comment_prefix} {index}\n");
        env.create_strand_with_commit(&format!("s{index}"), &[(source_path, &content)]);
        wait_for_idle_cpu();
        let landing = checkout.measure_line(&format!("git-team merge s{index}"));
        wait_for_idle_cpu();
        let gates = policy["gate"].as_array().unwrap().iter();
        (gates.map(|gate| run_command(&gate["run"])).sum::<Measurement>(), landing)
    };
    // The first round is cold.
    measure_round(0);
    let (gates, landings): (Vec<_>, Vec<_>) = (1..=ROUND_COUNT).map(measure_round).unzip();
    let [gates, landing] = [gates, landings].map(Measurement::median);
    let goal = gates.wall_time.mul_f64(1.2) + Duration::from_secs(1);
    println!("| {title} | {gates} | {landing} | {} |", format_duration(goal));
}
