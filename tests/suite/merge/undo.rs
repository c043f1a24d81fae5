//! Tests of `undo`, including the cases in which it must not rewind a branch.

use crate::support::env::TestEnv;

fn land_two_strands() -> TestEnv {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a --allow src/a", &[("src/a", "a\n")]);
    env.create_strand_with_commit("b", &[("src/b", "b\n")]);
    env.run_team("merge --all").assert_success();
    env
}

#[test]
fn undo_reverses_merges_and_removals_in_reverse_order() {
    let env = TestEnv::with_counting_gate();
    env.run_team("undo").assert_success().assert_stdout_contains("nothing to undo");
    env.create_strand_with_commit("a --allow src/a", &[("src/a", "a\n")]);
    env.create_strand_with_commit("b", &[("src/b", "b\n")]);
    env.create_strand_with_commit("c", &[("src/c", "c\n")]);
    env.create_strand_with_commit("d", &[("src/d", "d\n")]);
    env.run_team("gate a").assert_success();
    env.get_worktree("c").write_file("draft", "unsaved");
    let list_refs = || env.get_main_checkout().run_git(["for-each-ref", "refs/heads", "refs/team"]);
    let initial_refs = list_refs();
    for command_line in ["merge a b", "rm c --force", "merge d --strategy squash"] {
        env.run_team(command_line).assert_success();
    }
    for expected_message in
        ["landing of d", "removal of c", "landing of a and b", "nothing to undo"]
    {
        env.run_team("undo").assert_success().assert_stdout_contains(expected_message);
    }
    assert_eq!(list_refs(), initial_refs);
    assert_eq!(env.get_worktree("c").read_file("draft"), "unsaved");
    assert_eq!(env.get_main_checkout().run_git(["status", "--short"]), "");
    assert_eq!(env.get_main_checkout().run_git(["notes", "--ref=team", "list"]), "");
    assert_eq!(env.run_merge(""), "a");
}

#[test]
fn undo_succeeds_after_git_gc() {
    let env = TestEnv::with_counting_gate();
    let head = env.create_strand_with_commit("a", &[("src/a", "a\n")]);
    env.run_team("merge a --strategy squash").assert_success();
    env.get_main_checkout()
        .run_shell("git reflog expire --expire=now --all && git gc -q --prune=now")
        .assert_success();
    env.get_main_checkout().run_git(["switch", "-qc", "elsewhere"]);
    env.run_team("undo").assert_success();
    assert_eq!(env.resolve_revision("team/a"), head);
    assert_eq!(env.resolve_revision("main"), env.resolve_revision("elsewhere~"));
}

#[test]
fn undo_rejects_local_changes_and_reused_strand_name() {
    let env = land_two_strands();
    let merge_commit = env.resolve_revision("main");
    env.get_main_checkout().write_file("src/a", "mine");
    env.run_team("undo").assert_exit_code(1).assert_stderr_contains("your changes to src/a");
    env.get_main_checkout().run_git(["restore", "src/a"]);
    env.run_team("new b").assert_success();
    env.run_team("undo").assert_exit_code(1).assert_stderr_contains("another strand has its name");
    assert_eq!(env.resolve_revision("main"), merge_commit);
}

#[test]
fn undo_warns_about_strand_containing_undone_commits() {
    let env = land_two_strands();
    env.run_team("new later").assert_success();
    env.run_team("undo")
        .assert_success()
        .assert_stderr_contains("later still contains the commits that were undone");
}

#[test]
fn undo_revert_reverses_pushed_merge_and_restores_strands() {
    let env = land_two_strands();
    let main_checkout = env.get_main_checkout();
    let merge_commit = env.resolve_revision("main");
    main_checkout
        .run_shell("git init -q --bare ../up; git remote add origin ../up; git push -q origin main")
        .assert_success();
    env.run_team("undo")
        .assert_exit_code(1)
        .assert_stderr_contains("pushed to origin/main")
        .assert_stderr_contains("git team undo --revert");
    env.take_gate_run_count();
    env.run_team("undo --revert").assert_success();
    assert_eq!(env.resolve_revision("main~"), merge_commit);
    assert_eq!(env.take_gate_run_count(), 1);
    assert!(!main_checkout.has_path("src/a") && !env.get_worktree("b").has_path("src/a"));
    env.get_worktree("a").commit_files(&[("src/outside", "x")]);
    env.run_team("check a").assert_exit_code(1);
    env.get_worktree("a").run_git(["reset", "-q", "--hard", "HEAD~"]);
    assert_eq!(env.run_merge("--all"), "a b");
    assert_eq!(main_checkout.run_git(["diff", &merge_commit]), "");
}

#[test]
fn undo_revert_rejects_gate_failure_and_conflict() {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout().commit_files(&[("src/old", "LEFT")]);
    env.create_strand_with_commit("a", &[("src/old", "gone")]);
    env.run_team("merge a").assert_success();
    let later_commit = env.get_main_checkout().commit_files(&[("src/later", "RIGHT")]);
    env.run_team("undo")
        .assert_exit_code(1)
        .assert_stderr_contains("main has moved since the landing");
    env.run_team("undo --revert")
        .assert_exit_code(1)
        .assert_stderr_contains("the revert fails the gate unit");
    assert_eq!(env.resolve_revision("main"), later_commit);
    env.get_main_checkout().commit_files(&[("src/old", "edited")]);
    env.run_team("undo --revert")
        .assert_exit_code(1)
        .assert_stderr_contains("conflicts with the revert in src/old");
}

#[test]
fn undo_revert_restores_dependents_and_kept_strands() {
    let env = TestEnv::with_counting_gate();
    let start_command = env.write_plan(
        "[[task]]\nname = 'base'\nallow = ['src/a']\nrun = 'echo 1 > src/a'\n\
         [[task]]\nname = 'top'\nallow = ['src/b']\nafter = ['base']\nrun = 'cp src/a src/b'\n",
    );
    env.run_team(&start_command).assert_success();
    for flags in ["--keep", ""] {
        assert_eq!(env.run_merge(&format!("base top {flags}")), "base top");
        assert_eq!(env.get_main_checkout().read_file("src/b"), "1\n");
        env.run_team("undo --revert").assert_success();
        assert!(!env.get_main_checkout().has_path("src/a"));
        env.run_team("check").assert_success();
        assert_eq!(env.run_merge("top"), "; top:dependency+base");
    }
    assert_eq!(env.run_merge("base top"), "base top");
    assert_eq!(env.get_main_checkout().read_file("src/a"), "1\n");
}
