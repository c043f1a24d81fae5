//! The benchmark. It prints Markdown tables, and compares figures only within a single run.
//!
//! ```sh
//! cargo bench                          # all sections, on generated repositories
//! cargo bench -- race PATH...          # compare with worktrunk (`wt` on PATH) and git
//! cargo bench -- landing PATH...       # a warm landing beside the project's own gates
//! cargo bench -- strand PATH...        # a further strand until its tests can start, beside worktrunk
//! cargo bench -- wide [WORD]           # each command on large inputs; WORD filters section titles
//! ```
//!
//! `BENCH_ROWS=landing` limits `race` to the landings without gates. `BENCH_SCALE=N` makes N the
//! smaller task count of the scaling sections, instead of 100.

#[allow(dead_code, reason = "the suite uses the remaining items")]
#[path = "../support/mod.rs"]
mod support;

mod baseline;
mod commands;
mod comparison;
mod inputs;
mod landing;
mod measure;
mod queue;
#[allow(dead_code, reason = "the client tests use the remaining items")]
#[path = "../clients/real_projects.rs"]
mod real_projects;
mod runs;
mod sandbox;
mod scaling;
mod usable_strand;

use std::path::PathBuf;

use crate::commands::COMMAND_SECTIONS;
use crate::comparison::compare_tools;
use crate::inputs::generate_repository;
use crate::landing::{LANDING_SECTIONS, benchmark_real_projects};
use crate::queue::QUEUE_SECTIONS;
use crate::runs::RUN_SECTIONS;
use crate::sandbox::SANDBOX_SECTIONS;
use crate::scaling::SCALING_SECTIONS;

fn main() {
    // Cargo adds `--bench`.
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let (mode, operands) =
        args.split_first().map_or(("", &[][..]), |(mode, operands)| (mode, operands));
    if mode == "landing" {
        return benchmark_real_projects(operands);
    }
    if mode == "strand" {
        return usable_strand::benchmark_usable_strands(operands);
    }
    assert!(
        ["", "race", "wide"].contains(&mode),
        "unknown mode {mode:?}; expected race, landing, strand or wide"
    );
    if mode != "wide" {
        if operands.is_empty() {
            for file_count in [300, 50_000] {
                compare_tools(
                    &format!("{file_count} generated files"),
                    &generate_repository(file_count, 1).repo,
                );
            }
        }
        for path in operands {
            compare_tools(
                path,
                &PathBuf::from(path).canonicalize().expect("PATH must be an existing repository"),
            );
        }
    }
    if mode != "race" {
        let is_selected = |title: &str| operands.iter().all(|word| title.contains(word));
        for (title, run_section) in COMMAND_SECTIONS
            .iter()
            .chain(RUN_SECTIONS)
            .chain(LANDING_SECTIONS)
            .chain(QUEUE_SECTIONS)
            .chain(SCALING_SECTIONS)
            .chain(SANDBOX_SECTIONS)
        {
            if is_selected(title) {
                println!("\n### {title}\n");
                run_section();
            }
        }
    }
}
