//! Fuzzers for this crate's parsers. They are compiled as library unit tests to access private
//! items.
//!
//! Each seed defines one batch of inputs, which a child process checks under memory and CPU time
//! limits. `cargo test --lib fuzz` checks one batch per fuzzer. `GIT_TEAM_FUZZ=5m` runs each fuzzer
//! for that duration, and `GIT_TEAM_FUZZ_SEED` sets the first seed.

mod diffs;
mod files;
mod guard;
mod mutate;
mod patterns;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use fastrand::Rng;

use crate::model::error::{CommandError, Exit};
use crate::sys::process::isolate::ResourceLimits;

const BATCH_SIZE: usize = 100;
const BATCH_LIMITS: ResourceLimits = ResourceLimits { cpu_seconds: 15, memory_bytes: 512 << 20 };
const SEED_VARIABLE: &str = "GIT_TEAM_FUZZ_SEED";
/// The variable that is set only in a batch process, to the path of the current input file.
const INPUT_PATH_VARIABLE: &str = "GIT_TEAM_FUZZ_CURRENT";

/// Calls `check_input`, which panics on failure, on mutations of `samples`. `name` labels the
/// output.
pub fn run_fuzzer(
    name: &str,
    samples: &[impl AsRef<[u8]>],
    mut check_input: impl FnMut(&[u8], &mut Rng),
) {
    let first_seed = env::var(SEED_VARIABLE)
        .map_or(0, |seed| seed.parse().expect("GIT_TEAM_FUZZ_SEED must be an integer"));
    let Some(input_path) = env::var_os(INPUT_PATH_VARIABLE) else {
        return run_batches(name, first_seed);
    };
    BATCH_LIMITS.apply().unwrap();
    let mut rng = Rng::with_seed(first_seed);
    for _ in 0..BATCH_SIZE {
        let input = mutate::generate_input(samples, &mut rng);
        fs::write(&input_path, &input).unwrap();
        check_input(&input, &mut rng);
    }
}

fn run_batches(name: &str, first_seed: u64) {
    let duration = env::var("GIT_TEAM_FUZZ").map_or(Duration::ZERO, |value| {
        humantime::parse_duration(&value).expect("GIT_TEAM_FUZZ must be a duration, such as 20s")
    });
    let deadline = Instant::now() + duration;
    let test_name = std::thread::current().name().unwrap().to_owned();
    let directory = tempfile::Builder::new().prefix("git-team-fuzz-").tempdir().unwrap();
    let input_path = directory.path().join(name);
    for (batch_count, seed) in (1..).zip(first_seed..) {
        let mut batch_command = Command::new(env::current_exe().unwrap());
        batch_command
            .args(["--exact", &test_name, "--nocapture"])
            .env(SEED_VARIABLE, seed.to_string());
        let output = batch_command
            .env(INPUT_PATH_VARIABLE, &input_path)
            .env("TMPDIR", directory.path())
            .output()
            .unwrap();
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr[..output.stderr.len().min(4000)]);
            let saved_input_path = directory.keep().join(name);
            panic!(
                "{SEED_VARIABLE}={seed} failed with {} on input {}\n{stderr}",
                output.status,
                saved_input_path.display()
            );
        }
        fs::remove_file(&input_path).expect("the batch checked no input");
        if Instant::now() >= deadline {
            return println!("{name}: {} inputs", batch_count * BATCH_SIZE);
        }
    }
}

/// Reads each file in `directory`, relative to the crate root, whose name contains `name_fragment`.
pub fn read_samples(directory: &str, name_fragment: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    let entries = entries
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().contains(name_fragment));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// Asserts that `error` is a usage error with a message. Invalid input is never an internal error.
#[track_caller]
fn assert_usage_error(error: impl Into<anyhow::Error>) {
    let CommandError { exit, message, .. } = CommandError::from_error(&error.into());
    assert_eq!(exit, Exit::Usage, "{message}");
    assert!(!message.is_empty());
}
