//! Files that are committed by accident: large files, core dumps, external symlinks and the stash.

use super::protections::{assert_violations, list_violations};
use crate::support::env::TestEnv;

const WRITE_LARGE_FILE: &str = "head -c 10485761 /dev/zero > data";

#[test]
fn large_files_core_dumps_and_external_symlinks_require_grant() {
    assert_violations(
        &TestEnv::with_project(),
        &[
            ("head -c 10485760 /dev/zero > data; echo text > core", ""),
            (WRITE_LARGE_FILE, "protected data"),
            (
                r"printf '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\4\0' > src/core.12",
                "protected src/core.12",
            ),
            ("ln -s ../README.md src/inside; ln -s missing dangling; ln -s loop loop", ""),
            ("ln -s \"$PWD/README.md\" absolute", "protected absolute"),
            ("ln -sf ../../repo/README.md src/lib.txt", "protected src/lib.txt"),
            ("ln -s .. src/root; ln -s src/root/.. parent", "protected parent"),
            ("ln -s .git/config config", "protected config"),
        ],
    );
}

#[test]
fn large_file_in_history_requires_grant_unless_it_only_moved() {
    let env = TestEnv::with_project();
    let commit = "git add -A; git commit -qm Change";
    let script = format!("head -c 11000000 /dev/zero > old; {commit}");
    env.get_main_checkout().run_shell(&script).assert_success();
    env.run_team("new a").assert_success();
    let script = format!("mv old moved; {commit}; echo x >> moved; {commit}");
    env.get_worktree("a").run_shell(&script).assert_success();
    assert_eq!(list_violations(&env, "a"), "");
    let script = format!("{WRITE_LARGE_FILE}; {commit}; rm data; {commit}");
    env.get_worktree("a").run_shell(&script).assert_success();
    env.run_team("check a").assert_exit_code(1).assert_stdout_contains("git rebase -i");
    env.run_team("contract amend a --grant data").assert_success();
    assert_eq!(list_violations(&env, "a"), "");
}

#[test]
fn trim_removes_accidental_files() {
    let env = TestEnv::with_project();
    env.run_team("new a").assert_success();
    let script = format!("{WRITE_LARGE_FILE}; ln -s .. parent; echo x > kept");
    env.get_worktree("a").run_shell(&script).assert_success();
    env.run_team("contract trim a").assert_success();
    assert_eq!(env.get_worktree("a").run_git(["status", "--porcelain"]), "?? kept");
}

#[test]
fn job_cannot_apply_or_drop_stash_of_user() {
    let script = r#"git stash -q; git stash pop; git -C src -c a.b=c stash apply; git unstash
        git --no-pager stash drop; git stash clear; git stash list | wc -l > src/count
        (cd "$TMPDIR" && git init -q other && cd other && git config user.name A &&
         git config user.email a@example.com && git commit -q --allow-empty -m A &&
         touch file && git stash -qu && git stash pop -q) && touch src/other"#;
    for (is_sandboxed, is_agent) in
        [("true", false), ("false", false), ("true", true), ("false", true)]
    {
        let env = TestEnv::with_project();
        let main_checkout = env.get_main_checkout();
        main_checkout
            .run_shell("echo private > src/draft; git add src; git stash -q")
            .assert_success();
        main_checkout.run_git(["config", "alias.unstash", "stash pop"]);
        main_checkout.run_git(["config", "team.sandbox.enabled", is_sandboxed]);
        if is_agent {
            env.set_fake_agent(script);
            env.start_api_task("--merge").assert_success();
        } else {
            let task = format!("[[task]]\nname = 'a'\nallow = ['src']\nrun = '''{script}'''\n");
            env.run_team(&format!("{} --merge", env.write_plan(&task))).assert_success();
        }
        assert_eq!(main_checkout.run_git(["ls-files", "src"]), "src/count\nsrc/lib.txt\nsrc/other");
        assert_eq!(main_checkout.read_file("src/count").trim(), "1");
        assert_eq!(main_checkout.run_git(["show", "stash:src/draft"]), "private");
    }
}
