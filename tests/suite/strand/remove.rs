//! Tests that `rm` and the cleanup after a merge never lose commits or local changes.

use std::fs;
use std::time::Instant;

use crate::support::env::{TestDirectory, TestEnv};
use crate::support::fixtures::API_TASK;

/// Creates a project that ignores `.env`, `data`, `node_modules` and `*.pyc`, and copies `.env` into
/// each new worktree.
pub fn create_project_with_ignored_files() -> TestEnv {
    let env = TestEnv::with_project();
    let ignore_patterns = ".env\ndata/\nnode_modules\ntarget\n*.pyc\n";
    env.get_main_checkout()
        .commit_files(&[(".gitignore", ignore_patterns), (".worktreeinclude", ".env\n")]);
    env.get_main_checkout().write_file(".env", "KEY=1\n");
    env
}

/// Creates the strand `name` and returns its worktree.
pub fn create_strand<'a>(env: &'a TestEnv, name: &str) -> TestDirectory<'a> {
    env.run_team(&format!("new {name}")).assert_success();
    env.get_worktree(name)
}

/// Runs `rm --force` on the strand `name`, and returns the ref of its backup.
fn force_remove_strand(env: &TestEnv, name: &str) -> String {
    let report = env.run_team(&format!("rm --force {name} --json")).assert_success().parse_json();
    report["removed"][0]["saved"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_strand_removed(env: &TestEnv, name: &str) {
    assert!(!env.get_worktree(name).has_path(""));
    assert!(
        !env.get_main_checkout()
            .run_git(["worktree", "list"])
            .contains(&format!("repo.team/{name}"))
    );
    assert_eq!(env.get_main_checkout().run_git(["branch", "--list", &format!("team/{name}")]), "");
    env.run_team(&format!("status {name}")).assert_exit_code(2);
    env.get_main_checkout().run_git(["fsck", "--no-dangling"]);
}

#[test]
fn rm_deletes_unchanged_strand_and_frees_its_name() {
    let env = create_project_with_ignored_files();
    create_strand(&env, "api").write_file("src/lib.pyc", "built");
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    let output = env.run_team("rm api").assert_success();
    assert_eq!(output.stdout.as_str(), "removed api\n");
    assert_eq!(output.stderr.as_str(), "");
    assert_strand_removed(&env, "api");
    create_strand(&env, "api")
        .run_team("rm api")
        .assert_success()
        .assert_stderr_contains("the current directory was deleted");
    assert_strand_removed(&env, "api");
}

#[test]
fn rm_rejects_unlanded_commit_from_earlier_session() {
    let env = TestEnv::with_project();
    env.set_fake_agent("[ -e src/api.txt ] || echo api > src/api.txt");
    env.start_api_task("").assert_success();
    env.run_team("tell api 'anything else?'").assert_success();
    env.run_team("resume api");
    create_strand(&env, "empty");
    env.run_team("rm empty api")
        .assert_exit_code(1)
        .assert_stderr_contains("api has 1 commit that main lacks");
    assert!(env.get_worktree("empty").has_path(""), "a rejected rm removed the strand `empty`");
    let backup_ref = force_remove_strand(&env, "api");
    assert_strand_removed(&env, "api");
    assert_eq!(
        env.get_main_checkout().run_git(["show", &format!("{backup_ref}^:src/api.txt")]),
        "api"
    );
}

#[test]
fn rm_force_saves_detached_head_branch_and_uncommitted_changes() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    let branch_commit = worktree.commit_files(&[("src/a.txt", "a\n")]);
    worktree.run_git(["switch", "-q", "--detach", "main"]);
    let detached_commit = worktree.commit_files(&[("src/b.txt", "b\n")]);
    env.run_team("rm api")
        .assert_exit_code(1)
        .assert_stderr_contains("1 commit on a detached HEAD");
    worktree.write_file("src/lib.txt", "staged\n");
    worktree.run_git(["add", "src/lib.txt"]);
    let staged_blob = worktree.run_git(["rev-parse", ":src/lib.txt"]);
    worktree.write_file("src/lib.txt", "edited\n");
    worktree.write_file("new file", "untracked\n");
    let backup_ref = force_remove_strand(&env, "api");
    assert_strand_removed(&env, "api");
    env.get_main_checkout()
        .run_shell("git reflog expire --expire=now --all && git gc -q --prune=now")
        .assert_success();
    for object_id in [branch_commit, detached_commit, staged_blob] {
        env.get_main_checkout().run_git(["cat-file", "-e", &object_id]);
    }
    assert_eq!(
        env.get_main_checkout().run_git(["show", &format!("{backup_ref}:src/lib.txt")]),
        "edited"
    );
    assert_eq!(
        env.get_main_checkout().run_git(["show", &format!("{backup_ref}:new file")]),
        "untracked"
    );
}

#[test]
fn rm_preserves_other_branch_checked_out_in_worktree() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    worktree.run_git(["switch", "-q", "-c", "mine"]);
    let commit = worktree.commit_files(&[("src/a.txt", "a\n")]);
    env.run_team("rm api").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["rev-parse", "mine"]), commit);
}

#[test]
fn rm_saves_ignored_files_except_build_outputs_and_unchanged_copies() {
    let env = create_project_with_ignored_files();
    create_strand(&env, "same").write_file("node_modules/x/index.js", "");
    env.run_team("rm same").assert_success();
    assert!(!env.get_worktree(".saved").has_path(""));

    let worktree = create_strand(&env, "api");
    worktree.write_file(".env", "KEY=edited\n");
    worktree.write_file("data/dump.sql", "rows");
    worktree.run_shell("cd src && git init -q").assert_success();
    env.run_team("rm api")
        .assert_success()
        .assert_stderr_contains(".env, data and src/.git saved in");
    let backup_directory = env.get_worktree(".saved/api-2");
    assert_eq!(
        [backup_directory.read_file(".env"), backup_directory.read_file("data/dump.sql")],
        ["KEY=edited\n", "rows"]
    );
    env.get_main_checkout()
        .run_shell("! git cat-file --batch-all-objects --batch | grep -q KEY=")
        .assert_success();
}

#[test]
fn rm_does_not_follow_symlinks() {
    let env = create_project_with_ignored_files();
    env.get_main_checkout().write_file("node_modules/left-pad/index.js", "mine");
    create_strand(&env, "api")
        .run_shell("ln -s ../../repo/node_modules . && ln -s ../../repo/src up")
        .assert_success();
    create_strand(&env, "link")
        .run_shell("cd .. && rm -r link && ln -s ../repo link")
        .assert_success();
    env.run_team("rm --force api link").assert_success();
    env.run_team("new next").assert_success();
    assert_eq!(env.get_main_checkout().read_file("node_modules/left-pad/index.js"), "mine");
    assert_eq!(env.get_main_checkout().run_git(["status", "--short"]), "");
}

pub fn create_project_with_submodule() -> TestEnv {
    let env = create_project_with_ignored_files();
    let setup_script =
        "git init -q ../lib && cd ../lib && echo 1 > v && git add v && git commit -qm v &&
        cd ../repo && git -c protocol.file.allow=always submodule -q add ../lib lib &&
        git commit -qm lib";
    env.get_main_checkout().run_shell(setup_script).assert_success();
    env
}

#[test]
fn rm_rejects_unpushed_submodule_commit() {
    let env = create_project_with_submodule();
    assert_eq!(create_strand(&env, "clean").read_file("lib/v"), "1\n");
    env.run_team("rm clean").assert_success();

    let worktree = create_strand(&env, "api");
    let commit_and_detach_script =
        "cd lib && git switch -qc fix && git commit -qm fix --allow-empty && git switch -qd @^";
    worktree.run_shell(commit_and_detach_script).assert_success();
    env.run_team("rm api").assert_exit_code(1).assert_stderr_contains("work in the submodule lib");
    worktree
        .run_shell("git -C lib push -q ../../../lib fix && git -C lib fetch -q")
        .assert_success();
    env.run_team("rm api").assert_success();
}

#[test]
fn rm_detects_external_merge_squash_and_rebase() {
    let env = create_project_with_ignored_files();
    for (name, merge_script) in [
        ("merged", "git merge -q --no-ff --no-edit team/merged"),
        ("squashed", "git merge -q --squash team/squashed && git commit -qm squash"),
        ("rebased", "git cherry-pick team/rebased^ team/rebased"),
    ] {
        let worktree = create_strand(&env, name);
        let path = format!("src/{name}.txt");
        worktree.commit_files(&[(&path, "1\n")]);
        worktree.commit_files(&[(&path, "2\n")]);
        env.get_main_checkout().commit_files(&[("README.md", name)]);
        env.get_main_checkout().run_shell(merge_script).assert_success();
        env.get_main_checkout().commit_files(&[(&path, "built on since\n")]);
        env.run_team(&format!("rm {name}"))
            .assert_success()
            .assert_stdout_contains("whose work has landed");
    }
    let partial_worktree = create_strand(&env, "half");
    partial_worktree.commit_files(&[("src/a.txt", "a\n")]);
    partial_worktree.commit_files(&[("src/b.txt", "b\n")]);
    env.get_main_checkout().run_git(["cherry-pick", "team/half^"]);
    env.run_team("rm half").assert_exit_code(1);
}

#[test]
fn rm_preserves_unmanaged_locked_and_moved_worktrees() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    let main_checkout = env.get_main_checkout();
    main_checkout.run_git(["worktree", "add", "-q", "../theirs"]);
    main_checkout
        .run_shell("git worktree add -q ../unplugged && mv ../unplugged ../away")
        .assert_success();
    main_checkout.run_git(["worktree", "add", "-q", "../repo.team/api/data/inner"]);
    env.run_team("rm --force api")
        .assert_exit_code(1)
        .assert_stderr_contains("contains another worktree");
    main_checkout.run_git(["worktree", "remove", "../repo.team/api/data/inner"]);
    worktree.run_git(["worktree", "lock", "."]);
    env.run_team("rm --force api").assert_exit_code(1).assert_stderr_contains("locked");
    worktree.run_git(["worktree", "unlock", "."]);
    env.run_team("rm api").assert_success();
    assert_eq!(main_checkout.run_git(["worktree", "list"]).lines().count(), 3);

    create_strand(&env, "moved").write_file("src/lib.txt", "edited\n");
    main_checkout.run_git(["worktree", "move", "../repo.team/moved", "../elsewhere"]);
    env.run_team("rm moved").assert_success().assert_stderr_contains("keeps its branch");
    assert_eq!(
        env.get_directory(env.root.join("elsewhere")).run_git(["status", "-s"]),
        " M src/lib.txt"
    );
}

#[test]
fn rm_handles_missing_worktree_or_branch_without_losing_commits() {
    let env = create_project_with_ignored_files();
    for name in ["directory", "branch", "both"] {
        create_strand(&env, name);
    }
    let commit = create_strand(&env, "worked").commit_files(&[("src/a.txt", "a\n")]);
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    for name in ["directory", "both"] {
        fs::remove_dir_all(env.get_worktree(name).path).unwrap();
    }
    for name in ["branch", "both", "worked"] {
        env.get_main_checkout().run_git(["update-ref", "-d", &format!("refs/heads/team/{name}")]);
    }
    env.run_team("rm directory branch both").assert_success();
    for name in ["directory", "branch", "both"] {
        assert_strand_removed(&env, name);
    }
    env.run_team("rm worked")
        .assert_exit_code(1)
        .assert_stderr_contains("1 commit that main lacks");
    let backup_ref = force_remove_strand(&env, "worked");
    assert_eq!(env.get_main_checkout().run_git(["rev-parse", &format!("{backup_ref}^")]), commit);
}

#[test]
fn rm_rejects_running_strand_and_strand_with_dependents() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await go; echo $GIT_TEAM_STRAND > src/$GIT_TEAM_STRAND.txt");
    let tasks = format!("{API_TASK}[[task]]\nname = 'ui'\nprompt = 'Use it.'\nafter = ['api']\n");
    let run_process = env.get_main_checkout().spawn_team(&env.write_plan(&tasks));
    env.wait_for_barrier("go");
    env.run_team("rm --force api ui")
        .assert_exit_code(1)
        .assert_stderr_contains("git team stop api");
    env.release_barrier("go");
    run_process.wait_for_output().assert_success();
    env.run_team("rm --force api").assert_exit_code(1).assert_stderr_contains("git team rm api ui");
    env.run_team("rm --force api ui").assert_success();
}

/// Returns the user-visible state of the strand `name`: its refs, files, submodule log and status.
fn snapshot_strand(env: &TestEnv, name: &str) -> String {
    let script = "git rev-parse @ && git branch --show-current && git status -s && git diff &&
        git diff --cached && cat .env data/* lib/v; git -C lib log --format=%s; git for-each-ref refs/team/contracts";
    format!("{}{}", env.get_worktree(name).run_shell(script).stdout, env.query_strand_status(name))
}

#[test]
fn undo_restores_force_removed_strand_completely() {
    let env = create_project_with_submodule();
    let worktree = create_strand(&env, "api");
    worktree.commit_files(&[("src/a.txt", "a\n")]);
    let edit_script =
        "echo 1 > src/a.txt && git add src && echo 2 > src/a.txt && rm README.md && touch new
        echo KEY=2 > .env && mkdir data && echo rows > data/$(printf 'd\\377')
        cd lib && git commit -qm only-here --allow-empty && echo edited > v";
    // APFS rejects names that are not UTF-8.
    let edit_script =
        edit_script.replace("377", if cfg!(target_os = "macos") { "101" } else { "377" });
    worktree.run_shell(&edit_script).assert_success();
    let initial_snapshot = snapshot_strand(&env, "api");
    assert!(
        initial_snapshot.contains("only-here") && initial_snapshot.contains("rows"),
        "{initial_snapshot}"
    );
    force_remove_strand(&env, "api");
    assert_strand_removed(&env, "api");
    env.run_team("undo").assert_success();
    assert_eq!(snapshot_strand(&env, "api"), initial_snapshot);
    assert!(!env.get_worktree(".saved/api-1").has_path(""));
}

#[test]
fn merge_preserves_modified_env_file_and_submodule_commit() {
    let env = create_project_with_submodule();
    let dotenv_worktree = create_strand(&env, "env");
    let submodule_worktree = create_strand(&env, "sub");
    dotenv_worktree.commit_files(&[("src/env.txt", "x\n")]);
    submodule_worktree.commit_files(&[("src/sub.txt", "x\n")]);
    dotenv_worktree.write_file(".env", "KEY=2\n");
    submodule_worktree
        .run_shell("cd lib && git branch fix $(git commit-tree -p @ -m fix @^{tree})")
        .assert_success();
    dotenv_worktree
        .run_team("merge env sub")
        .assert_success()
        .assert_stderr_contains("work in the submodule lib");
    assert!(!dotenv_worktree.has_path(""));
    assert_eq!(env.get_worktree(".saved/env-1").read_file(".env"), "KEY=2\n");
    submodule_worktree.run_git(["-C", "lib", "rev-parse", "fix"]);
}

#[test]
fn rm_killed_at_random_times_loses_no_changes() {
    let env = create_project_with_ignored_files();
    let mut rng = fastrand::Rng::with_seed(7);
    let worktree = create_strand(&env, "api");
    worktree.commit_files(&[("src/a.txt", "a\n")]);
    worktree
        .run_shell("echo 2 > src/a.txt && echo KEY=2 > .env && mkdir data && echo rows > data/x")
        .assert_success();
    let initial_snapshot = snapshot_strand(&env, "api");
    let start_time = Instant::now();
    env.run_team("rm --force api").assert_success();
    let rm_duration = start_time.elapsed();
    for _ in 0..15 {
        env.run_team("undo");
        assert_eq!(snapshot_strand(&env, "api"), initial_snapshot);
        let rm_process = env.get_main_checkout().spawn_team("rm --force api");
        std::thread::sleep(rm_duration.mul_f64(rng.f64()));
        drop(rm_process);
    }
    env.get_main_checkout().run_git(["fsck", "--no-dangling"]);
}
