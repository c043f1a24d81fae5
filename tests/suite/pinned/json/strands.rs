//! The commands that act on manual strands.

use super::JsonOutputs;
use crate::pinned::fixtures::{
    FULL_CONTRACT, REJECTING_REVIEW, create_project, create_project_with_forge, create_strand,
};
use crate::support::fixtures::POLICY;

#[test]
fn strand_lifecycle_json_is_stable() {
    let env = create_project();
    env.get_directory(&env.root).write_file("contract.toml", FULL_CONTRACT);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("new api --contract ../contract.toml");
    env.get_main_checkout().run_git(["branch", "feature"]);
    outputs.run_command("adopt feature --allow docs");
    outputs.run_command("path api");
    outputs.run_command("path --main");
    env.get_worktree("api").run_git(["mv", "src/lib.txt", "src/moved.txt"]);
    env.get_worktree("api").commit_files(&[("src/api.txt", "api\n"), ("extra.txt", "extra\n")]);
    outputs.run_command("diff api");
    outputs.run_command("contract show api");
    outputs.run_command("contract amend feature --max-files 3 -m 'Limit the size'");
    outputs.run_command("contract log feature");
    outputs.run_command_in(&env.get_worktree("api"), "contract explain src/api.txt extra.txt");
    outputs.run_command("contract trim api");
    outputs.run_command("rm api --force");
    outputs.run_command("gc --dry-run");
    outputs.run_command("undo");
    outputs.run_command("path missing");
    outputs.assert_snapshot("strand_lifecycle");
}

#[test]
fn violations_json_is_stable() {
    let env = create_project();
    env.get_main_checkout()
        .commit_files(&[("tests/test_api.py", "def test_api():\n    assert 1\n")]);
    env.run_team("new docs --allow docs").assert_success();
    let token = format!("token = ghp_{}\n", "aB3dE6".repeat(6));
    create_strand(
        &env,
        "api --allow src --allow tests --forbid src/key --max-files 1",
        &[
            ("README.md", "new\n"),
            ("docs/api.md", "api\n"),
            ("src/key", "key\n"),
            ("src/token.txt", &token),
            (".gitattributes", "\n"),
            ("tests/test_api.py", "\n"),
        ],
    );
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("check api");
    create_strand(&env, "small --allow small --grant Makefile", &[("README.md", "new\n")]);
    outputs.run_command("check --base main --head team/small");
    outputs.run_command("gate small");
    outputs.run_command("status small");
    outputs.run_command("merge small");
    outputs.assert_snapshot("violations");
}

#[test]
fn gates_and_merges_json_is_stable() {
    let env = create_project();
    create_strand(&env, "api", &[("src/lib.txt", "api\n")]);
    create_strand(&env, "conflict", &[("src/lib.txt", "conflict\n")]);
    create_strand(&env, "broken", &[("src/broken.txt", "BUG\n")]);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("gate api");
    outputs.run_command("gate broken");
    outputs.run_command("status conflict");
    outputs.run_command("merge api --dry-run");
    outputs.run_command("merge --all");
    outputs.run_command("status broken");
    outputs.run_command("log api");
    outputs.run_command("sync");
    outputs.run_command("undo --revert");
    outputs.assert_snapshot("gates_and_merges");
}

#[test]
fn reviews_json_is_stable() {
    let env = create_project();
    let policy = format!("{POLICY}\n[review]\nalways = ['security']\n");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env.set_role_script("security-reviewer", REJECTING_REVIEW);
    env.set_role_script("code-reviewer", REJECTING_REVIEW);
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("review api");
    outputs.run_command("merge api");
    outputs.run_command("approve api --override 'The input is trusted'");
    outputs.run_command("status");
    outputs.run_command("review --audit architecture");
    outputs.assert_snapshot("reviews");
}

#[test]
fn pull_requests_json_is_stable() {
    let env = create_project_with_forge();
    create_strand(&env, "api --allow 'src/**'", &[("src/api.txt", "api\n")]);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("ship api --dry-run");
    outputs.run_command("ship api");
    outputs.run_command("autopilot 7");
    outputs.run_command("status");
    env.run_team("note Cache the schema").assert_success();
    outputs.run_command("note --file-issue 1");
    outputs.assert_snapshot("pull_requests");
}
