//! Each backup restores the exact bytes of a file, whatever git's conversions do to it.

use std::fs;

use crate::support::env::{TestDirectory, TestEnv};

const ATTRIBUTES: &str = "*.lf text eol=lf\n*.crlf text eol=crlf\n*.id ident\n\
    *.nb filter=strip\n*.enc filter=cipher\n*.sjis working-tree-encoding=SHIFT-JIS\n";

/// Files that a conversion changes. `src/lib.txt` is tracked.
const FILES: [(&str, &[u8]); 9] = [
    ("src/lib.txt", b"one\r\ntwo\r\n"),
    ("src/mixed.txt", b"one\r\ntwo\n"),
    ("src/unix.txt", b"one\n"),
    ("src/a.lf", b"one\r\n"),
    ("src/a.crlf", b"one\n"),
    ("src/a.id", b"$Id: mine $\n"),
    ("src/a.nb", b"code\noutput 1\n"),
    ("src/a.enc", b"plaintext"),
    ("src/a.sjis", b"\x82\xa0\r\n"),
];

fn create_project(autocrlf: &str) -> TestEnv {
    let env = TestEnv::with_project();
    let checkout = env.get_main_checkout();
    checkout.run_git(["config", "filter.strip.clean", "sed /^output/d"]);
    checkout.run_git(["config", "filter.cipher.clean", "tr a-z b-za"]);
    checkout.run_git(["config", "filter.cipher.smudge", "tr b-za a-z"]);
    checkout.commit_files(&[(".gitattributes", ATTRIBUTES), ("src/old.nb", "code\n")]);
    checkout.run_git(["config", "core.autocrlf", autocrlf]);
    env
}

fn write_files(worktree: &TestDirectory) {
    FILES.iter().for_each(|(path, content)| worktree.write_file(path, content));
}

#[track_caller]
fn assert_exact_bytes(worktree: &TestDirectory) {
    for (path, content) in FILES {
        assert_eq!(fs::read(worktree.path.join(path)).unwrap(), content, "{path}");
    }
}

fn prune_objects(env: &TestEnv) {
    let script = "git reflog expire --expire=all --all && git gc -q --prune=now";
    env.get_main_checkout().run_shell(script).assert_success();
}

#[test]
fn undo_of_rewind_and_rm_and_fork_restore_uncommitted_files() {
    for autocrlf in ["input", "true", "false"] {
        let env = create_project(autocrlf);
        env.set_fake_agent("printf 'fine\\r\\n' > src/api.lf");
        env.start_api_task("--tier 0").assert_success();
        let worktree = env.get_worktree("api");
        write_files(&worktree);
        let initial_status = worktree.run_git(["status", "--short"]);
        for command_line in ["rewind api", "rm api --force"] {
            env.run_team(command_line).assert_success();
            assert!(!worktree.has_path("src/a.nb"));
            prune_objects(&env);
            env.run_team("undo").assert_success();
            assert_exact_bytes(&worktree);
            assert_eq!(worktree.read_file("src/api.lf"), "fine\r\n");
            assert_eq!(worktree.run_git(["status", "--short"]), initial_status);
        }
        env.run_team("new copy --from api").assert_success();
        assert_exact_bytes(&env.get_worktree("copy"));
        assert_eq!(env.get_worktree("copy").run_git(["status", "--short"]), initial_status);

        for path in ["src/a.enc", "src/a.nb"] {
            let script = format!("git cat-file -e $(git hash-object --no-filters {path})");
            worktree.run_shell(&script).assert_exit_code(1);
        }
    }
}

#[test]
fn undo_of_landing_restores_files_that_git_considers_unmodified() {
    let env = create_project("input");
    env.run_team("new api").assert_success();
    let worktree = env.get_worktree("api");
    write_files(&worktree);
    worktree.commit_files(&[("src/old.nb", "code\noutput 2\n")]);
    assert_eq!(env.run_merge("api"), "api");
    assert_eq!(env.get_main_checkout().run_git(["show", "main:src/a.nb"]), "code");
    env.run_team("new other").assert_success();
    assert_eq!(env.get_worktree("other").read_file("src/old.nb"), "code\n");
    prune_objects(&env);
    env.run_team("undo").assert_success();
    assert_exact_bytes(&worktree);
    assert_eq!(worktree.read_file("src/old.nb"), "code\noutput 2\n");
    assert_eq!(worktree.run_git(["status", "--short"]), "");
}

#[test]
fn unfiltered_content_expires_with_its_work_and_is_not_saved_if_its_filter_fails() {
    let env = create_project("false");
    env.create_strand_with_commit("api", &[("src/a.enc", "plaintext"), ("src/a.nb", "output\n")]);
    let checkout = env.get_main_checkout();
    checkout.run_git(["config", "filter.cipher.smudge", "false"]);
    checkout.run_git(["config", "filter.cipher.required", "true"]);
    env.run_team("rm api --force").assert_success();
    let list_saved_files =
        || checkout.run_shell("cd ~/.local/state/git-team/unfiltered; ls */*").stdout;
    checkout.run_git(["branch", "rescue", "refs/team/saved/api-1"]);
    env.run_team("gc --all").assert_success();
    assert_eq!(list_saved_files(), "a.nb\n");
    env.run_team("gc --drop api-1").assert_success();
    assert_eq!(list_saved_files(), "a.nb\n");
    env.run_team("gc --all").assert_success();
    assert_eq!(list_saved_files(), "");
    checkout.run_git(["fsck", "--strict"]);
}

#[test]
fn undo_reports_unfiltered_content_that_was_deleted() {
    let env = create_project("false");
    env.create_strand_with_commit("api", &[("src/a.nb", "code\noutput\n")]);
    env.run_team("rm api --force").assert_success();
    fs::remove_dir_all(env.root.join("home/.local/state/git-team/unfiltered")).unwrap();
    env.run_team("undo")
        .assert_success()
        .assert_stderr_contains("only the filtered content of src/a.nb");
    assert_eq!(env.get_worktree("api").read_file("src/a.nb"), "code\n");
}

#[test]
fn trimmed_files_can_be_restored_with_git() {
    let env = create_project("input");
    env.run_team("new api --allow 'docs/**'").assert_success();
    let worktree = env.get_worktree("api");
    write_files(&worktree);
    env.run_team("contract trim api").assert_success();
    env.run_team("gc --all").assert_success();
    assert_eq!(worktree.run_git(["status", "--short"]), "");
    for (path, content) in FILES {
        // Each command converts what the other does not.
        let script = match path {
            "src/a.crlf" | "src/a.id" | "src/a.sjis" => format!("git show $ref:{path} > {path}"),
            "src/a.nb" => format!("cp ~/.local/state/git-team/unfiltered/*/*/a.nb {path}"),
            _ => format!("git restore --source=$ref {path}"),
        };
        worktree.run_shell(&format!("ref=refs/team/trimmed/api; {script}")).assert_success();
        assert_eq!(fs::read(worktree.path.join(path)).unwrap(), content, "{path}");
    }
}
