//! Tests strands whose repository, worktree or branch was copied, moved or renamed manually.

use crate::strand::remove::{create_project_with_ignored_files, create_strand};
use crate::support::env::{TestDirectory, TestEnv};

const DRAFT_STATUS: &str = "A  src/staged.txt\n?? src/draft.txt";

/// Creates the strand `api` with a staged and an untracked file, then runs `script` in the parent
/// directory of the repository.
fn create_project_and_run(script: &str) -> TestEnv {
    let env = create_project_with_ignored_files();
    create_strand(&env, "api")
        .run_shell("echo staged > src/staged.txt && git add src && echo draft > src/draft.txt")
        .assert_success();
    env.get_directory(&env.root).run_shell(script).assert_success();
    env
}

/// Asserts that `doctor` reports `message` in `repository`, and that `--repair` resolves it.
#[track_caller]
fn assert_repaired(repository: &TestDirectory, message: &str) {
    repository.run_team("doctor").assert_exit_code(1).assert_stdout_contains(message);
    repository
        .run_team("doctor --repair")
        .assert_stdout_contains("no missing or orphaned worktrees");
}

#[track_caller]
fn assert_worktree(env: &TestEnv, repository: &TestDirectory, path: &str, expected_status: &str) {
    let worktree =
        env.get_directory(repository.run_team("path api").assert_success().stdout.trim_end());
    assert_eq!(worktree.path.canonicalize().unwrap(), env.root.join(path).canonicalize().unwrap());
    assert_eq!(worktree.run_git(["status", "--short"]), expected_status);
    assert_eq!(worktree.run_git(["branch", "--show-current"]), "team/api");
    let common_dir_arguments = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
    assert_eq!(worktree.run_git(common_dir_arguments), repository.run_git(common_dir_arguments));
}

#[test]
fn repair_reconnects_moved_or_copied_worktree_with_its_index() {
    let cases = [
        ("mkdir new && mv repo repo.team new", "new/repo", "new/repo.team/api"),
        ("mkdir new && cp -a repo repo.team new", "new/repo", "new/repo.team/api"),
        ("mv repo new", "new", "repo.team/api"),
        ("mv repo new && mv repo.team new.team", "new", "new.team/api"),
        ("mv repo.team/api repo.team/renamed", "repo", "repo.team/renamed"),
        ("mv repo.team renamed", "repo", "renamed/api"),
    ];
    for (script, repository_path, worktree_path) in cases {
        let env = create_project_and_run(script);
        let repository = env.get_directory(env.root.join(repository_path));
        repository
            .run_team("rm api --force")
            .assert_exit_code(1)
            .assert_stderr_contains("doctor --repair");
        assert_repaired(&repository, "api is disconnected from its worktree");
        assert_worktree(&env, &repository, worktree_path, DRAFT_STATUS);
        if env.repo.exists() && repository_path != "repo" {
            assert_worktree(&env, &env.get_main_checkout(), "repo.team/api", DRAFT_STATUS);
        }
    }
}

#[test]
fn copy_of_repository_gets_its_own_worktree() {
    let env = create_project_and_run("cp -a repo copy");
    let copy = env.get_directory(env.root.join("copy"));
    copy.run_team("rm api --force")
        .assert_exit_code(1)
        .assert_stderr_contains("another repository");
    assert_repaired(&copy, "belongs to another repository");
    assert_worktree(&env, &copy, "copy.team/api", "");
    copy.run_team("rm api").assert_success();
    assert_worktree(&env, &env.get_main_checkout(), "repo.team/api", DRAFT_STATUS);
}

#[test]
fn copy_of_repository_does_not_modify_original_saves() {
    for command_line in ["gc --drop api-1", "undo"] {
        let env = create_project_with_ignored_files();
        create_strand(&env, "api").write_file("data/notes.txt", "notes");
        env.run_team("rm api").assert_success();
        env.get_directory(&env.root).run_shell("cp -a repo copy").assert_success();
        env.get_directory(env.root.join("copy")).run_team(command_line).assert_success();
        assert!(!env.get_worktree("api").has_path(""));
        assert_eq!(env.get_worktree(".team-pool").path.read_dir().unwrap().count(), 1);
        env.run_team("undo").assert_success();
        assert_eq!(env.get_worktree("api").read_file("data/notes.txt"), "notes");
    }
}

#[test]
fn undo_restores_saved_files_after_a_move() {
    let env = create_project_with_ignored_files();
    create_strand(&env, "api").write_file("data/notes.txt", "notes");
    env.run_team("rm api").assert_success();
    let root = env.get_directory(&env.root);
    root.run_shell("mkdir new && mv repo repo.team new").assert_success();
    env.get_directory(env.root.join("new/repo")).run_team("undo").assert_success();
    assert_eq!(root.read_file("new/repo.team/api/data/notes.txt"), "notes");
}

#[test]
fn repair_reconnects_swapped_worktrees() {
    let env = create_project_and_run("true");
    create_strand(&env, "docs");
    env.get_worktree("").run_shell("mv api temp && mv docs api && mv temp docs").assert_success();
    env.run_team("rm docs --force").assert_exit_code(1);
    assert_repaired(&env.get_main_checkout(), "api is disconnected from its worktree");
    assert_worktree(&env, &env.get_main_checkout(), "repo.team/docs", DRAFT_STATUS);
}

#[test]
fn repair_reconnects_renamed_branch() {
    let env = create_project_and_run("git -C repo branch -m team/api feature");
    let repository = env.get_main_checkout();
    assert_repaired(&repository, "was renamed to feature");
    assert_worktree(&env, &repository, "repo.team/api", DRAFT_STATUS);
    env.run_team("rm api --force").assert_success();
    repository.run_git(["rev-parse", "--verify", "feature"]);
}

#[test]
fn repair_does_not_take_over_a_user_worktree() {
    let env = create_project_and_run(
        "git -C repo worktree remove --force ../repo.team/api && git -C repo worktree add ../mine team/api",
    );
    env.run_team("doctor --repair").assert_exit_code(1).assert_stdout_contains("is checked out in");
    env.run_team("rm api --force").assert_success();
    assert!(env.root.join("mine/README.md").exists());
}

#[test]
fn repair_inside_moved_worktree_reconnects_it() {
    let env = create_project_and_run("mkdir -p other/nested && mv repo.team/api other/nested/work");
    assert_repaired(&env.get_directory(env.root.join("other/nested/work")), "api is disconnected");
    assert_worktree(&env, &env.get_main_checkout(), "other/nested/work", DRAFT_STATUS);
}

#[test]
fn repair_records_new_name_of_adopted_branch() {
    let env = TestEnv::with_project();
    let repository = env.get_main_checkout();
    repository.run_git(["worktree", "add", "-q", "-b", "login", "../login"]);
    env.run_team("adopt ../login --allow src").assert_success();
    repository.run_git(["branch", "-m", "login", "feature"]);
    assert_repaired(&repository, "was renamed to feature");
    assert_eq!(env.query_strand_status("login")["branch"], "feature");
}

#[test]
fn rm_preserves_repository_that_replaced_gitfile() {
    let env = create_project_and_run("cd repo.team/api && rm .git && git init -q");
    env.run_team("rm api --force").assert_success();
    assert!(env.get_worktree(".saved").has_path("api-1/.git/HEAD"));
    env.run_team("undo").assert_success().assert_stderr_contains("could not be moved back");
}
