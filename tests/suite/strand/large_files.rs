//! Untracked files that are too large to be loaded whole.

use crate::support::env::TestEnv;

/// Returns 5 MiB of 64-byte lines.
fn generate_large_text() -> String {
    format!("{}\n", "-".repeat(63)).repeat(5 << 14)
}

#[test]
fn secret_across_chunk_boundary_is_reported_once_at_its_line() {
    let env = TestEnv::with_project();
    env.run_team("new a").assert_success();
    let mut text = generate_large_text();
    let token = format!(" ghp_{} ", "k3Jq9ZxT1mB7vLw4Rc8Yn2Hd6Fs0Pg5Ua1Ee");
    text.insert_str((2 << 20) - 10, &token);
    env.get_worktree("a").write_file("data.txt", &text);
    let output =
        env.run_team("check a").assert_exit_code(1).assert_stdout_contains("data.txt:32768");
    assert_eq!(output.stdout.matches("put a secret").count(), 1, "{}", output.stdout);
    env.run_team("status").assert_stdout_contains("+81920");
}

#[test]
fn large_files_conflict_and_are_saved_by_removal() {
    let env = TestEnv::with_project();
    for name in ["a", "b"] {
        env.run_team(&format!("new {name}")).assert_success();
        env.get_worktree(name).write_file("data", format!("\0{name}{}", generate_large_text()));
    }
    env.get_worktree("a").run_git(["rm", "-q", "src/lib.txt"]);
    env.run_team("status").assert_stdout_contains("conflict in data");
    let expected_id = env.get_worktree("a").run_git(["hash-object", "data"]);
    env.run_team("rm --force a").assert_success();
    env.run_team("undo").assert_success();
    assert_eq!(env.get_worktree("a").run_git(["hash-object", "data"]), expected_id);
}
