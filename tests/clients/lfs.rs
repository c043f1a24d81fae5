//! Tests the worktree lifecycle in a repository that uses the real Git LFS.

use crate::agent_env::link_system_program;
use crate::support::env::TestEnv;

/// A policy whose gate passes only if `art.bin` holds its content rather than an LFS pointer.
const POLICY: &str = "[[gate]]\nname = 'unit'\nrun = 'grep -q ^large art.bin'\n";

fn create_lfs_project() -> TestEnv {
    let env = TestEnv::with_policy(POLICY);
    link_system_program(&env, "git-lfs");
    env.get_main_checkout().run_shell("git lfs install && git lfs track '*.bin'").assert_success();
    env.get_main_checkout().commit_files(&[("art.bin", "large 1\n")]);
    env
}

fn is_lfs_pointer(env: &TestEnv, object_name: &str) -> bool {
    env.get_main_checkout().run_git(["show", object_name]).starts_with("version https://git-lfs")
}

#[test]
fn lfs_content_is_checked_out_by_new_sync_and_pool_reuse() {
    let env = create_lfs_project();
    env.run_team("new idle").assert_success();
    let idle_worktree = env.get_worktree("idle");
    assert_eq!(idle_worktree.read_file("art.bin"), "large 1\n");
    let plan = "goal = 'Draw'\n[[task]]\nname = 'art'\nrun = 'echo large 2 > art.bin'\n";
    env.get_directory(&env.root).write_file("plan.toml", plan);
    env.run_team("start --plan ../plan.toml").assert_success();
    env.run_team("merge art").assert_success();
    assert!(is_lfs_pointer(&env, "main:art.bin"));
    assert_eq!(env.get_main_checkout().read_file("art.bin"), "large 2\n");

    env.run_team("sync idle").assert_success();
    assert_eq!(idle_worktree.read_file("art.bin"), "large 2\n");
    idle_worktree.run_shell("touch art.bin").assert_success();
    assert_eq!(
        env.run_team("status --json").assert_success().parse_json()["strands"][0]["dirty"],
        false
    );
    env.run_team("rm idle").assert_success();

    env.get_main_checkout().commit_files(&[("art.bin", "large 3\n")]);
    env.run_team("new next").assert_success();
    let next_worktree = env.get_worktree("next");
    assert_eq!(
        [next_worktree.read_file("art.bin"), next_worktree.run_git(["status", "-s"])],
        ["large 3\n", ""]
    );
}

#[test]
fn undo_restores_uncommitted_lfs_file() {
    let env = create_lfs_project();
    env.run_team("new art").assert_success();
    env.get_worktree("art").write_file("art.bin", "large 9\n");
    assert_eq!(
        env.run_team("status --json").assert_success().parse_json()["strands"][0]["dirty"],
        true
    );
    env.run_team("rm art").assert_exit_code(1);
    env.run_team("rm --force art").assert_success();
    assert!(is_lfs_pointer(&env, "refs/team/saved/art-1:art.bin"));
    env.run_team("undo").assert_success();
    assert_eq!(env.get_worktree("art").read_file("art.bin"), "large 9\n");
}

#[test]
fn sandboxed_task_can_read_but_not_write_lfs_store() {
    let env = create_lfs_project();
    let task_command = "echo large 5 > art.bin && git diff --name-only | grep -q art.bin && \
        git restore art.bin && cp art.bin copy.txt && ! touch $TMPDIR/git-lfs/lfs/objects/new";
    env.run_team(&env.write_plan(&format!("[[task]]\nname = 'art'\nrun = '{task_command}'")))
        .assert_success();
    assert_eq!(env.get_worktree("art").read_file("copy.txt"), "large 1\n");
}
