//! Runs the demo script from the README with the prebuilt binary.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::env::{BINARY_PATH, CommandOutput, TestEnv};

const DEMO_SCRIPT_PATH: &str = "fixtures/demo/run.sh";

#[test]
fn demo_lands_three_tasks_and_reports_two_failures() {
    let env = TestEnv::new();
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert!(
        fs::read_to_string(source_directory.join("README.md"))
            .unwrap()
            .contains(&format!("sh {DEMO_SCRIPT_PATH}"))
    );
    env.set_env("GIT_TEAM_TRUST", "");
    let toolchain =
        ["cargo", "rustc", "rustdoc"].map(|tool| Path::new(env!("CARGO")).with_file_name(tool));
    let linker_tools = ["cc", "ld"].into_iter().flat_map(which::which);
    for tool in toolchain.into_iter().chain(linker_tools) {
        symlink(&tool, env.root.join("bin").join(tool.file_name().unwrap())).unwrap();
    }
    CommandOutput::from_command(
        env.get_main_checkout()
            .build_command("sh")
            .arg(source_directory.join(DEMO_SCRIPT_PATH))
            .arg(BINARY_PATH),
    )
    .assert_success()
    .assert_stdout_contains("docs changed Cargo.toml, outside docs/**")
    .assert_stdout_contains("any_space_ends_a_word");

    let mut temp_entries =
        fs::read_dir(env.root.join("tmp")).unwrap().map(|entry| entry.unwrap().path());
    let demo_repository = env.get_directory(
        temp_entries.find(|path| path.join("tally").exists()).unwrap().join("tally"),
    );
    assert_eq!(
        demo_repository.run_git(["diff", "--name-only", ":/Set up git team", "main"]),
        "README.md\nsrc/lib.rs\nsrc/lines.rs\nsrc/summary.rs\ntests/lines.rs"
    );
    assert_eq!(demo_repository.run_git(["status", "--porcelain"]), "");
}
