//! The git hooks, triggered by real commits, merges and pushes.

use crate::support::env::{TestDirectory, TestEnv};

fn create_project_with_hooks() -> TestEnv {
    let env = TestEnv::with_project();
    env.run_team("new api --allow src --forbid src/keys --max-files 4").assert_success();
    env.run_team("hooks install").assert_success();
    env
}

fn add_bare_remote(env: &TestEnv) {
    env.get_directory(&env.root).run_git(["init", "-q", "--bare", "remote.git"]);
    env.get_main_checkout().run_git([
        "remote",
        "add",
        "origin",
        &format!("{}/remote.git", env.root.display()),
    ]);
}

/// Writes `body` as an executable hook at `path`. A child process creates the file, because a
/// descriptor opened in this process could leak into a fork and cause ETXTBSY.
fn write_hook(directory: &TestDirectory, path: &str, body: &str) {
    directory.write_file("../hook.txt", format!("#!/bin/sh\n{body}\n"));
    directory
        .run_shell(&format!(
            "mkdir -p $(dirname {path}) && cp ../hook.txt {path} && chmod +x {path}"
        ))
        .assert_success();
}

#[test]
fn pre_commit_checks_index_being_committed() {
    let env = create_project_with_hooks();
    let worktree = env.get_worktree("api");
    worktree.write_file("README.md", "edited\n");
    worktree.write_file("untracked", "x\n");
    worktree.run_shell("echo a > src/a && git add src/a && git commit -qm Fine").assert_success();
    worktree
        .run_shell("git commit -qam All")
        .assert_exit_code(1)
        .assert_stderr_contains("changed README.md, outside src");
    worktree
        .run_shell("git commit -qm Named README.md")
        .assert_exit_code(1)
        .assert_stderr_contains("breaks the contract of api");
    worktree
        .run_shell("git add README.md && echo b >> src/a && git commit -qm Only src/a")
        .assert_success();
    worktree
        .run_shell("git reset -q && mkdir src/keys && echo k > src/keys/k && git add -N src/keys")
        .assert_success();
    worktree
        .run_shell("git checkout README.md && git commit -qam Key")
        .assert_exit_code(1)
        .assert_stderr_contains("forbidden by src/keys");
}

#[test]
fn pre_commit_ignores_existing_violations() {
    let env = create_project_with_hooks();
    let worktree = env.get_worktree("api");
    worktree
        .run_shell("mkdir src/keys; touch a b c d src/keys/k; git add .; git commit -qnm Wide")
        .assert_success();
    worktree
        .run_shell("echo x > src/x && git add . && git commit -qm More")
        .assert_exit_code(1)
        .assert_stderr_contains("over the limit");
    worktree
        .run_shell("git rm -qf src/x src/keys/k && git commit -q --amend --no-edit")
        .assert_success();
    worktree.run_shell("git rm -q a && git commit -qm Less").assert_success();
    worktree
        .run_shell("echo more > b && git commit -qam Worse")
        .assert_exit_code(1)
        .assert_stderr_contains("added b");
}

#[test]
fn changes_merged_from_target_are_not_violations() {
    let env = create_project_with_hooks();
    let checkout = env.get_main_checkout();
    let worktree = env.get_worktree("api");
    worktree.commit_files(&[("src/lib.txt", "ours\n")]);
    checkout.commit_files(&[("README.md", "theirs\n"), ("src/keys/k", "k\n")]);
    worktree.run_git(["merge", "-q", "--no-edit", "main"]);
    checkout.commit_files(&[("src/lib.txt", "theirs\n"), ("docs/a", "a\n")]);
    worktree.run_shell("git merge -q main").assert_exit_code(1);
    worktree
        .run_shell("echo x > stray; echo both > src/lib.txt; git add .; git commit -qm M")
        .assert_exit_code(1)
        .assert_stderr_contains("stray");
    worktree.run_shell("git rm -qf stray && git commit -qm Merge").assert_success();

    checkout.run_git(["switch", "-qc", "other"]);
    checkout.commit_files(&[("elsewhere", "e\n")]);
    worktree
        .run_shell("git merge --no-edit other")
        .assert_exit_code(1)
        .assert_stderr_contains("added elsewhere");
}

#[test]
fn pre_push_checks_every_commit_for_any_refspec() {
    let env = create_project_with_hooks();
    add_bare_remote(&env);
    let worktree = env.get_worktree("api");
    worktree.commit_files(&[("src/a", "a\n")]);
    worktree.run_git(["push", "-q", "origin", "team/api", "main", "refs/team/contracts/api"]);
    worktree
        .run_shell("mkdir src/keys; touch src/keys/k; git add .; git commit -qnm Key")
        .assert_success();
    worktree.run_shell("git rm -q src/keys/k && git commit -qm 'No key'").assert_success();
    for refspec in ["team/api", "HEAD:refs/heads/other", "HEAD~0:team/api"] {
        worktree
            .run_shell(&format!("git push origin {refspec}"))
            .assert_exit_code(1)
            .assert_stderr_contains("this push breaks the contract");
    }
    worktree.run_git(["push", "-q", "origin", ":team/api"]);
}

#[test]
fn hook_does_not_spawn_binary_on_branch_without_contract() {
    let env = create_project_with_hooks();
    let checkout = env.get_main_checkout();
    env.install_script("spy", "echo ran >> ~/notes/spy");
    checkout.run_shell(
        r#"sed -i.bak "s|team=.* earlier=|team=$(command -v spy) earlier=|" .git/hooks/pre-commit"#,
    )
    .assert_success();
    checkout.run_git(["worktree", "add", "-q", "../side"]);
    let side_worktree = env.get_directory(env.root.join("side"));
    checkout.commit_files(&[(".team/rules/a.md", "a\n")]);
    side_worktree.commit_files(&[("src/a", "a\n")]);
    assert!(!env.has_note("spy"));
    env.get_worktree("api").commit_files(&[]);
    assert!(env.has_note("spy"));

    env.run_team("hooks install").assert_success();
    env.run_team("adopt side --allow docs").assert_success();
    side_worktree
        .run_shell("echo b > b; git add b; git commit -qm B")
        .assert_exit_code(1)
        .assert_stderr_contains("contract of side");
    checkout.commit_files(&[(".team/rules/b.md", "b\n")]);
}

#[test]
fn chained_hooks_keep_stdin_arguments_exit_code_name_and_content() {
    let env = TestEnv::with_project();
    add_bare_remote(&env);
    let checkout = env.get_main_checkout();
    write_hook(&checkout, ".git/hooks/lib.sh", "log=~/notes/$(basename $0)");
    let body = r#". "$(dirname "$0")/lib.sh"; { echo "$@"; cat; } > $log; ! test -e ~/notes/refuse || exit 7"#;
    write_hook(&checkout, ".git/hooks/pre-push", body);
    write_hook(&checkout, "tools/hook", "echo ran > ~/notes/linked");
    checkout.run_shell("ln -s ../../tools/hook .git/hooks/pre-commit").assert_success();
    let snapshot_hooks = || {
        checkout
            .run_shell(
                "ls -R .git/hooks*; ls -l .git/hooks/pre-commit; cat .git/config .git/hooks/*",
            )
            .assert_success()
            .stdout
    };
    let initial_snapshot = snapshot_hooks();
    checkout.run_git(["push", "-qn", "origin", "main", "main:second"]);
    let unchained_input = env.read_note("pre-push");
    env.run_team("hooks status")
        .assert_success()
        .assert_stdout_contains("does not run `git team hooks run pre-push`");

    env.run_team("hooks install").assert_success().assert_stdout_contains("chained");
    env.run_team("hooks install").assert_success();
    checkout
        .run_shell("rm ~/notes/pre-push && git push -qn origin main main:second")
        .assert_success();
    assert_eq!(env.read_note("pre-push"), unchained_input);
    checkout.commit_files(&[]);
    assert!(env.has_note("linked"));
    env.release_barrier("refuse");
    checkout.run_shell(".git/hooks/pre-push origin url").assert_exit_code(7);
    assert_eq!(
        env.run_team("hooks status --json").assert_success().parse_json()["hooks"][2]["fires"],
        true
    );

    env.run_team("hooks uninstall")
        .assert_success()
        .assert_stdout_contains("restored the previous hook");
    assert_eq!(snapshot_hooks(), initial_snapshot);
}

#[test]
fn reinstall_preserves_replacement_hook_and_original_hook() {
    let env = TestEnv::with_project();
    let checkout = env.get_main_checkout();
    write_hook(&checkout, ".git/hooks/pre-commit", "echo first");
    env.run_team("hooks install").assert_success();
    write_hook(&checkout, ".git/hooks/pre-commit", "echo second");
    env.run_team("hooks install").assert_success().assert_stderr_contains("pre-commit.old.1");
    env.run_team("hooks uninstall").assert_success();
    assert!(checkout.read_file(".git/hooks/pre-commit").contains("second"));
    assert!(checkout.read_file(".git/hooks/pre-commit.old.1").contains("first"));
}

#[test]
fn install_refuses_global_or_tracked_hooks_directory() {
    let env = TestEnv::with_project();
    let checkout = env.get_main_checkout();
    env.run_team("new api --allow src").assert_success();
    checkout.run_git(["config", "--global", "core.hooksPath", "~/hooks"]);
    env.run_team("hooks install")
        .assert_exit_code(3)
        .assert_stderr_contains("home/hooks/pre-push: git team hooks run pre-push");
    assert!(!env.root.join("home/hooks").exists());

    checkout.run_git(["config", "core.hooksPath", ".husky/_"]);
    env.run_team("hooks install")
        .assert_exit_code(3)
        .assert_stderr_contains(".husky/pre-commit: git team hooks run pre-commit");
    assert!(!checkout.has_path(".husky") && !checkout.has_path(".git/hooks/pre-commit"));
    write_hook(&checkout, ".husky/_/pre-commit", "sh .husky/pre-commit");
    checkout.write_file(".husky/pre-commit", "git team hooks run pre-commit\n");
    env.run_team("hooks status")
        .assert_success()
        .assert_stdout_contains("pre-commit will not fire in api");

    checkout
        .run_shell("git config --unset core.hooksPath; git config --global --unset core.hooksPath")
        .assert_success();
    checkout.run_shell("rm -rf .git/hooks; ln -s ../.husky .git/hooks").assert_success();
    env.run_team("hooks install").assert_exit_code(3);
}

#[test]
fn gate_does_not_inherit_git_dir_from_hook() {
    let gate =
        "[[gate]]\nname = 'unit'\nrun = 'cd $TMPDIR && git init -q --bare && test -e HEAD'\n";
    let env = TestEnv::with_policy(&format!("[sandbox]\nenabled = false\n{gate}"));
    env.run_team("new api").assert_success();
    write_hook(&env.get_main_checkout(), ".git/hooks/post-commit", "git team gate api");
    env.get_worktree("api").commit_files(&[("src/a", "a\n")]);
    assert_eq!(env.query_strand_state("api"), "green");
    assert_eq!(env.get_main_checkout().run_git(["config", "core.bare"]), "false");
}
