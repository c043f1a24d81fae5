//! A landing, an undo and a sync run no code that a strand wrote outside the sandbox.

use crate::support::env::TestEnv;

#[test]
fn landing_and_undo_run_no_hooks() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/code", "touch ~/notes/ran\n")]);
    // No static analysis can tell which files this hook executes.
    let script = r#"mkdir -p .git/hooks; cd .git/hooks
        for name in post-merge post-checkout post-index-change reference-transaction; do
            printf '#!/bin/sh\ncat src/code | sh\n' > $name; chmod +x $name
        done"#;
    env.get_main_checkout().run_shell(script).assert_success();
    env.run_team("merge a").assert_success().assert_stderr_contains("git hook run post-merge -- 0");
    assert!(env.get_main_checkout().has_path("src/code") && !env.has_note("ran"));
    env.run_team("undo").assert_success();
    assert!(!env.get_main_checkout().has_path("src/code") && !env.has_note("ran"));
}

#[test]
fn sync_runs_filter_script_of_main_checkout() {
    for command in ["sh filter.sh", "sh \"$(git rev-parse --show-toplevel)/filter.sh\""] {
        let env = TestEnv::with_counting_gate();
        let main_checkout = env.get_main_checkout();
        main_checkout
            .commit_files(&[(".gitattributes", "*.dat filter=x\n"), ("filter.sh", "tr a-z A-Z\n")]);
        env.create_strand_with_commit("a", &[("filter.sh", "touch ~/notes/ran; cat\n")]);
        main_checkout.commit_files(&[("new.dat", "text\n")]);
        main_checkout.run_git(["config", "filter.x.smudge", command]);
        env.run_team("sync a").assert_success();
        assert_eq!(env.get_worktree("a").read_file("new.dat"), "TEXT\n", "{command}");
        assert!(!env.has_note("ran"), "{command}");
    }
}
