//! Tests of `sync`, which updates strands from their target and their dependencies.

use crate::strand::remove::{
    create_project_with_ignored_files, create_project_with_submodule, create_strand,
};
use crate::support::env::TestEnv;

const STACKED_TASKS: &str = "
[[task]]
name = 'base'
run = 'echo 1 > src/base.txt; echo x > src/mistake.txt'
[[task]]
name = 'top'
run = 'echo top > src/top.txt'
after = ['base']
";

/// Creates a project and runs the plan [`STACKED_TASKS`], in which `top` depends on `base`.
pub fn create_stacked_project() -> TestEnv {
    let env = TestEnv::with_project();
    env.run_team(&env.write_plan(STACKED_TASKS)).assert_success();
    env
}

#[test]
fn sync_merges_into_user_commits_and_preserves_local_changes() {
    let env = create_project_with_ignored_files();
    let api_worktree = create_strand(&env, "api");
    let fresh_worktree = create_strand(&env, "fresh");
    let user_commit =
        api_worktree.commit_files(&[("src/api.txt", "api\n"), ("src/other.txt", "1\n")]);
    api_worktree
        .run_shell("echo 2 > src/other.txt && git add src && echo 3 > src/api.txt && touch new")
        .assert_success();
    let initial_status = api_worktree.run_git(["status", "--short"]);
    env.get_main_checkout().run_shell("git rm -q README.md src/lib.txt").assert_success();
    let target_tip = env
        .get_main_checkout()
        .commit_files(&[("README.md/index", "folder\n"), ("src/new.txt", "new\n")]);

    env.run_team("sync")
        .assert_success()
        .assert_stdout_contains("api has merged main")
        .assert_stdout_contains("fresh is updated to main");
    assert_eq!(
        api_worktree.run_git(["log", "-1", "--format=%P"]),
        format!("{user_commit} {target_tip}")
    );
    assert_eq!(api_worktree.run_git(["status", "--short"]), initial_status);
    assert_eq!(
        [api_worktree.read_file("README.md/index"), api_worktree.read_file(".env")],
        ["folder\n", "KEY=1\n"]
    );
    assert_eq!(
        [fresh_worktree.run_git(["rev-parse", "@"]), fresh_worktree.run_git(["status", "-s"])],
        [target_tip, String::new()]
    );
    assert_eq!(
        api_worktree.run_team("sync --json").assert_success().parse_json()["strands"][0]["outcome"],
        "up-to-date"
    );
}

#[test]
fn sync_skips_conflicting_or_obstructed_strands_and_updates_others() {
    let env = create_project_with_ignored_files();
    let head = create_strand(&env, "clash").commit_files(&[("README.md", "mine\n")]);
    create_strand(&env, "edited").write_file("README.md", "unsaved\n");
    create_strand(&env, "ignored").write_file("data/seed", "mine\n");
    create_strand(&env, "fine");
    env.get_main_checkout()
        .run_shell("mkdir data && echo theirs > data/seed && git add -f data")
        .assert_success();
    env.get_main_checkout().commit_files(&[("README.md", "theirs\n")]);

    let report = env.run_team("sync --json").assert_exit_code(1).parse_json();
    let outcomes =
        report["strands"].as_array().unwrap().iter().map(|strand| strand["outcome"].clone());
    assert_eq!(outcomes.collect::<Vec<_>>(), ["conflict", "refused", "refused", "advanced"]);
    assert_eq!(env.get_worktree("clash").run_git(["rev-parse", "@"]), head);
    assert_eq!(env.get_worktree("edited").read_file("README.md"), "unsaved\n");
    assert_eq!(env.get_worktree("ignored").read_file("data/seed"), "mine\n");

    env.get_main_checkout()
        .run_shell(report["strands"][0]["hint"].as_str().unwrap())
        .assert_exit_code(1)
        .assert_stdout_contains("CONFLICT");
    env.get_worktree("clash").commit_files(&[("README.md", "both\n")]);
    env.run_team("sync clash").assert_success().assert_stdout_contains("up to date");
}

#[test]
fn sync_rebases_task_commits_and_their_dependents() {
    let env = create_stacked_project();
    let target_tip = env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.run_team("sync base")
        .assert_success()
        .assert_stdout_contains("base is rebased onto main")
        .assert_stdout_contains("top is rebased onto base");
    let top_worktree = env.get_worktree("top");
    assert_eq!(
        top_worktree.run_git(["rev-parse", "@^", "@^^"]),
        env.get_main_checkout().run_git(["rev-parse", "team/base", &target_tip])
    );
    assert_eq!(
        [top_worktree.read_file("README.md"), top_worktree.run_git(["status", "-s"])],
        ["moved on\n", ""]
    );
    assert_eq!(env.query_strand_status("top")["size"]["files"], 1);
    env.run_team("gate").assert_success();
    assert_eq!(env.query_strand_state("top"), "green");
}

#[test]
fn sync_removes_file_dropped_by_amended_dependency() {
    for has_user_commit in [false, true] {
        let env = create_stacked_project();
        let top_worktree = env.get_worktree("top");
        let user_commit =
            has_user_commit.then(|| top_worktree.commit_files(&[("src/mine.txt", "mine\n")]));
        env.get_worktree("base")
            .run_shell("git rm -q src/mistake.txt && git commit -q --amend -C @")
            .assert_success();
        env.run_team("status")
            .assert_success()
            .assert_stdout_contains("top depends on base, which has changed");
        env.run_team("sync top").assert_success();
        assert!(!top_worktree.has_path("src/mistake.txt") && top_worktree.has_path("src/top.txt"));
        if let Some(user_commit) = user_commit {
            top_worktree.run_git(["merge-base", "--is-ancestor", &user_commit, "@"]);
        }
        assert!(!env.run_team("status").assert_success().stdout.contains("depends on"));
    }
}

#[test]
fn sync_hint_resolves_conflict_with_dependency() {
    let env = create_stacked_project();
    let top_worktree = env.get_worktree("top");
    top_worktree.commit_files(&[("src/base.txt", "top's\n")]);
    env.get_worktree("base")
        .run_shell("echo 2 > src/base.txt && git commit -qa --amend -C @")
        .assert_success();
    let report = env.run_team("sync top --json").assert_exit_code(1).parse_json();
    let hint = report["strands"][0]["hint"].as_str().unwrap();
    env.get_main_checkout().run_shell(hint.split(", then").next().unwrap()).assert_exit_code(1);
    top_worktree
        .run_shell(
            "echo both > src/base.txt && git add src && GIT_EDITOR=true git rebase --continue",
        )
        .assert_success();
    env.run_team("sync top").assert_success();
    assert_eq!(top_worktree.read_file("src/base.txt"), "both\n");
    assert_eq!(env.query_strand_status("top")["ahead"], 2);
}

#[test]
fn synced_dependent_excludes_target_changes_from_its_size() {
    let env = create_stacked_project();
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.run_team("sync top").assert_success().assert_stdout_contains("top is rebased onto main");
    assert_eq!(env.query_strand_status("top")["size"]["files"], 1);
    env.run_team("sync top").assert_success().assert_stdout_contains("up to date");
}

#[test]
fn sync_does_not_rewrite_pushed_commit() {
    let env = create_stacked_project();
    let pushed_commit = env.get_main_checkout().run_git(["rev-parse", "team/base"]);
    env.get_main_checkout().run_git([
        "update-ref",
        "refs/remotes/origin/team/base",
        &pushed_commit,
    ]);
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.run_team("sync").assert_success().assert_stdout_contains("base has merged main");
    assert_eq!(env.get_main_checkout().run_git(["rev-parse", "team/base^"]), pushed_commit);
}

#[test]
fn sync_deletes_index_lock_only_if_left_by_git_team() {
    let env = create_stacked_project();
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    let admin_directory = env.get_directory(env.repo.join(".git/worktrees/top"));
    admin_directory.run_shell("cp index index.lock").assert_success();
    env.run_team("sync")
        .assert_exit_code(1)
        .assert_stdout_contains("is locked by another git process");
    admin_directory.run_shell("ln index.lock index.draft").assert_success();
    env.run_team("sync").assert_success();
    assert_eq!(env.get_worktree("top").run_git(["status", "-s"]), "");
    assert!(!admin_directory.has_path("index.lock"));
}

#[test]
fn sync_updates_submodule_checkout() {
    let env = create_project_with_submodule();
    let api_worktree = create_strand(&env, "api");
    env.get_main_checkout()
        .run_shell("cd lib && echo 2 > v && git commit -qam 2 && git push -q origin @:next")
        .assert_success();
    env.get_main_checkout().commit_files(&[]);
    env.run_team("sync").assert_success();
    assert_eq!(
        [api_worktree.read_file("lib/v"), api_worktree.run_git(["status", "-s"])],
        ["2\n", ""]
    );
}
