//! Tests of races and edge cases in which a merge could lose changes, or a gate could test the
//! wrong code.

use crate::support::env::{BackgroundCommand, TestEnv};

/// Spawns `merge` with `flags`, and waits until its gate blocks on the `gate` barrier.
fn spawn_blocked_merge(env: &TestEnv, flags: &str) -> BackgroundCommand {
    env.release_barrier("hold");
    let merge_process = env.get_main_checkout().spawn_team(&format!("merge --json {flags}"));
    env.wait_for_barrier("gate");
    merge_process
}

/// Unblocks the gate, waits for `merge_process` to exit, and returns the summary of its report.
fn finish_blocked_merge(env: &TestEnv, merge_process: BackgroundCommand) -> String {
    env.release_barrier("gate");
    merge_process.wait_for_output().summarize_merge()
}

/// Wraps `git` so that hooks run during a landing, and a test can act between git's steps.
fn force_enable_hooks(env: &TestEnv) {
    let git_path = env.root.join("bin/git").canonicalize().unwrap();
    let script = r#"for argument; do
        shift
        [ "$argument" = core.hooksPath=/dev/null ] && argument=test.unused=
        set -- "$@" "$argument"
    done"#;
    env.install_script("git", &format!("{script}\nexec '{}' \"$@\"", git_path.display()));
}

#[test]
fn strand_commit_during_gate_run_stays_on_strand() {
    for strategy in ["merge", "squash"] {
        let env = TestEnv::with_counting_gate();
        env.create_strand_with_commit("a", &[("src/a", "first\n")]);
        let merge_process = spawn_blocked_merge(&env, &format!("a --strategy {strategy}"));
        let newer_commit = env.get_worktree("a").commit_files(&[("src/a", "second\n")]);
        assert_eq!(finish_blocked_merge(&env, merge_process), "a");
        assert_eq!(env.get_main_checkout().read_file("src/a"), "first\n");
        assert_eq!(env.resolve_revision("team/a"), newer_commit);
        assert_eq!(env.query_strand_status("a")["ahead"], 1);
        assert_eq!(env.run_merge("a"), "a");
        assert_eq!(env.get_main_checkout().read_file("src/a"), "second\n");
    }
}

#[test]
fn target_update_during_gate_run_reruns_gates() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/b", "LEFT")]);
    let merge_process = spawn_blocked_merge(&env, "--all");
    let user_commit = env.get_main_checkout().commit_files(&[("src/mine", "RIGHT")]);
    assert_eq!(finish_blocked_merge(&env, merge_process), "a; b:gate");
    assert_eq!(env.resolve_revision("main~"), user_commit);
}

#[test]
fn target_update_after_index_change_leaves_clean_checkout() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    let hook_script = r#"#!/bin/sh
        [ "$1" = 1 ] && [ -e src/a ] && rm "$0" || exit 0
        git update-ref HEAD "$(git commit-tree -p HEAD -m Mine 'HEAD^{tree}')""#;
    env.get_main_checkout().run_shell("mkdir -p .git/hooks").assert_success();
    env.get_main_checkout().write_file(".git/hooks/post-index-change", hook_script);
    env.get_main_checkout().run_shell("chmod +x .git/hooks/post-index-change").assert_success();
    force_enable_hooks(&env);
    env.run_team("merge a").assert_success().assert_stderr_contains("changed during the merge");
    assert_eq!(env.get_main_checkout().run_git(["log", "-1", "--format=%s", "main~"]), "Mine");
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
}

#[test]
fn contract_amended_during_gate_run_is_enforced() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    let merge_process = spawn_blocked_merge(&env, "a");
    env.run_team("contract amend a --forbid src/a").assert_success();
    assert_eq!(finish_blocked_merge(&env, merge_process), "; a:contract");
}

#[test]
fn concurrent_merges_all_complete() {
    let env = TestEnv::with_counting_gate();
    for name in ["a", "b", "c"] {
        env.create_strand_with_commit(name, &[(&format!("src/{name}"), name)]);
    }
    let merge_processes = ["a", "b", "c", "a"]
        .map(|name| env.get_main_checkout().spawn_team(&format!("merge {name} --json")));
    let mut summaries =
        merge_processes.map(|merge_process| merge_process.wait_for_output().summarize_merge());
    summaries.sort();
    assert_eq!(summaries, ["", "a", "b", "c"].map(String::from));
    assert_eq!(env.take_gate_run_count(), 3);
    assert_eq!(env.get_main_checkout().run_git(["status", "--short"]), "");
}

#[test]
fn merge_and_undo_preserve_unrelated_local_changes() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/lib.txt", "a\n")]);
    let main_checkout = env.get_main_checkout();
    main_checkout
        .run_shell("echo staged >> README.md; echo new > new; git add .; echo more >> README.md")
        .assert_success();
    main_checkout.write_file("src/loose", "BUG");
    main_checkout.run_git(["config", "merge.autoStash", "true"]);
    let read_user_edits = || {
        main_checkout
            .run_shell("git status --short; git diff; git diff --cached; git stash list")
            .stdout
    };
    let initial_edits = read_user_edits();
    assert_eq!(env.run_merge("a"), "a");
    assert_eq!(read_user_edits(), initial_edits);
    assert_eq!(main_checkout.read_file("src/lib.txt"), "a\n");
    env.run_team("undo").assert_success();
    assert_eq!(read_user_edits(), initial_edits);
    assert_eq!(main_checkout.read_file("src/lib.txt"), "one\ntwo\nthree\n");
}

#[test]
fn merge_rejects_overwriting_local_changes_before_gating() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/lib.txt", "a\n"), ("out/new", "a\n")]);
    let main_checkout = env.get_main_checkout();
    main_checkout.write_file(".git/info/exclude", "out\n");
    for edit_script in [
        "echo mine > src/lib.txt",
        "echo mine > src/lib.txt; git add src; git restore --source HEAD src",
        "rm src/lib.txt",
        "chmod +x src/lib.txt",
        "mkdir out; echo mine > out/new",
        "echo mine > out",
        "mkdir -p out/new; echo mine > out/new/deeper",
    ] {
        main_checkout.run_shell(edit_script).assert_success();
        assert_eq!(env.run_merge("a"), "; a:dirty", "{edit_script}");
        assert_eq!(env.take_gate_run_count(), 0, "{edit_script}");
        main_checkout.run_shell("git reset -q --hard; rm -rf out").assert_success();
    }
    env.create_strand_with_commit("b", &[("src/b", "b")]);
    let merge_process = spawn_blocked_merge(&env, "a b");
    main_checkout.write_file("src/lib.txt", "typed meanwhile");
    assert_eq!(finish_blocked_merge(&env, merge_process), "b; a:dirty");
    assert_eq!(main_checkout.read_file("src/lib.txt"), "typed meanwhile");
}

#[test]
fn merge_rejects_target_during_rebase_or_bisect() {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout().commit_files(&[("src/second", "2")]);
    env.get_main_checkout().commit_files(&[("src/third", "3")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    for (start_command, operation, abort_command) in [
        ("git rebase --exec false HEAD~2", "rebase", "git rebase --abort"),
        ("git bisect start HEAD HEAD~2", "bisect", "git bisect reset"),
    ] {
        env.get_main_checkout().run_shell(start_command);
        env.run_team("merge a")
            .assert_exit_code(1)
            .assert_stdout_contains(&format!("main is in the middle of a {operation}"));
        env.get_main_checkout().run_shell(abort_command).assert_success();
    }
    assert_eq!(env.take_gate_run_count(), 0);
    assert_eq!(env.run_merge("a"), "a");
}

#[test]
fn strands_land_on_their_own_target_branches() {
    let env = TestEnv::with_counting_gate();
    let main_checkout = env.get_main_checkout();
    main_checkout.run_git(["branch", "-m", "trunk"]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    main_checkout.run_git(["switch", "-qc", "feature/x"]);
    env.create_strand_with_commit("b", &[("src/b", "b")]);
    main_checkout.run_git(["tag", "trunk", "team/b"]);
    assert_eq!(env.run_merge("--all"), "b a");
    assert_eq!(
        main_checkout.run_git(["diff", "--name-status", "heads/trunk", "feature/x"]),
        "D\tsrc/a\nA\tsrc/b"
    );
    assert_eq!(main_checkout.run_git(["status", "--short"]), "");
}

#[test]
fn merge_and_rm_succeed_when_deleting_current_directory() {
    let env = TestEnv::with_counting_gate();
    for name in ["a", "b", "c", "d"] {
        env.create_strand_with_commit(name, &[(&format!("src/{name}"), name)]);
    }
    env.get_worktree("a")
        .run_team("merge a b")
        .assert_success()
        .assert_stderr_contains("the current directory was deleted");
    env.get_worktree("c").run_team("rm c d --force").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["branch", "--format=%(refname:short)"]), "main");
    assert_eq!(
        env.run_team("status --json").assert_success().parse_json()["strands"],
        serde_json::json!([])
    );
}

#[test]
fn merge_detects_conflicts_between_disjoint_paths() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("file", &[("x", "file")]);
    env.create_strand_with_commit("folder", &[("x/y", "inside")]);
    env.create_strand_with_commit("adds", &[("src/more.txt", "more")]);
    env.run_team("new renames").assert_success();
    env.get_worktree("renames")
        .run_shell("git mv src lib && git commit -qm Rename")
        .assert_success();
    let summary = env.run_merge("--all --no-verify");
    assert_eq!(summary, "file adds; folder:conflict+file; renames:conflict+adds");
}

#[test]
fn contract_is_checked_against_merged_paths() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a --allow src", &[("src/lib.txt", "one\ntwo\nthree\nfour\n")]);
    env.get_main_checkout()
        .run_shell("mkdir infra; git mv src/lib.txt infra; git commit -qm Move")
        .assert_success();
    env.run_team("check a").assert_success();
    env.run_team("merge a --no-verify")
        .assert_exit_code(1)
        .assert_stdout_contains("infra/lib.txt")
        .assert_stdout_contains("once merged");
}

#[test]
fn merge_rejects_dirty_detached_or_switched_worktree() {
    let env = TestEnv::with_counting_gate();
    for name in ["dirty", "detached", "elsewhere"] {
        env.create_strand_with_commit(name, &[(&format!("src/{name}"), name)]);
    }
    env.get_worktree("dirty").write_file("src/forgotten", "x");
    env.get_worktree("detached")
        .run_shell("git switch -q --detach; git commit -qm More --allow-empty")
        .assert_success();
    env.get_worktree("elsewhere").run_git(["switch", "-qc", "other"]);
    assert_eq!(env.run_merge("--all"), "; dirty:dirty; detached:dirty; elsewhere:dirty");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn interrupted_merge_is_reported_and_rolled_back() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/lib.txt", "a\n"), ("src/a", "a\n")]);
    let main_checkout = env.get_main_checkout();
    let initial_tip = env.resolve_revision("main");
    // The hook kills git and `git-team` after the checkout is updated, while the ref is locked.
    let hook_script = "#!/bin/sh\ngrep -q heads/main && kill -9 $(cat ~/notes/pid) $PPID; true\n";
    main_checkout.write_file(".git/hooks/reference-transaction", hook_script);
    main_checkout.run_shell("chmod +x .git/hooks/reference-transaction").assert_success();
    force_enable_hooks(&env);
    assert_eq!(
        main_checkout.run_shell("echo $$ > ~/notes/pid; exec git-team merge a").exit_code,
        None
    );
    main_checkout
        .run_shell("rm .git/hooks/reference-transaction; echo typed since > src/a")
        .assert_success();
    assert_eq!(main_checkout.run_git(["diff", "--cached", "--name-only"]), "src/a\nsrc/lib.txt");

    env.run_team("status")
        .assert_success()
        .assert_stdout_contains("the landing of a on main was interrupted");
    env.run_team("doctor")
        .assert_exit_code(1)
        .assert_stdout_contains("the landing of a on main was interrupted");
    env.run_team("doctor --repair").assert_success().assert_stderr_contains("is now rolled back");
    assert_eq!(env.resolve_revision("main"), initial_tip);
    assert_eq!(main_checkout.run_git(["status", "--short"]), "?? src/a");
    assert_eq!(main_checkout.read_file("src/a"), "typed since\n");
    main_checkout.run_shell("rm src/a").assert_success();
    assert_eq!(env.run_merge("a"), "a");
}

/// Creates a project with the gate `unit`, whose remaining TOML keys are `gate_config`.
fn create_project_with_gate(gate_config: &str) -> TestEnv {
    let env = TestEnv::with_project();
    let policy =
        format!("sandbox.writable = ['~/notes']\n[[gate]]\nname = 'unit'\n{gate_config}\n");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env
}

#[test]
fn gate_detects_semantic_conflict_between_rename_and_new_caller() {
    let env = create_project_with_gate("run = 'sh -ec \"$(cat src/*.sh)\" 2>/dev/null || exit 1'");
    env.get_main_checkout().commit_files(&[("src/1.sh", "old() { true; }\n")]);
    env.create_strand_with_commit("renames", &[("src/1.sh", "new() { true; }\n")]);
    env.create_strand_with_commit("calls", &[("src/2.sh", "old\n")]);
    env.run_team("gate").assert_success();
    assert_eq!(env.run_merge(""), "renames; calls:gate+renames");
}

#[test]
fn gate_does_not_inherit_shared_build_directory_or_import_path() {
    let env = create_project_with_gate(
        r#"run = '''
        out=${CARGO_TARGET_DIR:-target}; mkdir -p $out; [ -e $out/lib ] || cp src/lib.txt $out/lib
        ! grep BUG $out/lib ${PYTHONPATH%%:*}/code'''"#,
    );
    env.get_main_checkout().commit_files(&[("src/code", "fine")]);
    env.get_directory(env.root.join("home/notes")).write_file("target/lib", "built elsewhere");
    env.set_env("CARGO_TARGET_DIR", env.root.join("home/notes/target"));
    env.set_env("PYTHONPATH", env.repo.join("src"));
    env.create_strand_with_commit("built", &[("src/lib.txt", "BUG")]);
    assert_eq!(env.run_merge("built"), "; built:gate");
    env.create_strand_with_commit("imported", &[("src/code", "BUG")]);
    assert_eq!(env.run_merge("imported"), "; imported:gate");
}

#[test]
fn cache_keyed_by_size_and_mtime_is_invalidated_between_gate_runs() {
    let env = create_project_with_gate(
        r#"run = '''
        mkdir -p cache; key=cache/$(date -r src/lib.txt +%s)-$(wc -c < src/lib.txt)
        [ -e $key ] || cp src/lib.txt $key; ! grep BUG $key'''"#,
    );
    env.get_main_checkout().commit_files(&[(".gitignore", "cache\n"), ("src/lib.txt", "ok1\n")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/lib.txt", "BUG\n")]);
    env.create_strand_with_commit("c", &[("src/lib.txt", "ok2\n")]);
    assert_eq!(env.run_merge("--all --each"), "a c; b:gate");
}

#[test]
fn files_written_by_gate_do_not_affect_results() {
    let env = create_project_with_gate(
        "run = 'test ! -e litter && touch litter && sed -i s/BUG/ok/ src/* && ! grep -r BUG src'",
    );
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/b", "BUG")]);
    env.run_team("merge --all")
        .assert_exit_code(1)
        .assert_stdout_contains("a landed")
        .assert_stdout_contains("the gate changed src/b");
}

#[test]
fn parallel_gates_get_distinct_port_ranges() {
    // Each gate waits for the other's barrier file, so both pass only if they run in parallel.
    let format_gate_config = |own_barrier: &str, other_barrier: &str| {
        format!(
            "parallel = true\ntimeout = '60s'\nrun = 'echo $GIT_TEAM_PORT > ~/notes/{own_barrier}; \
             until [ -s ~/notes/{other_barrier} ]; do sleep 0.02; done'\n"
        )
    };
    let env = create_project_with_gate(&format!(
        "{}[[gate]]\nname = 'e2e'\n{}",
        format_gate_config("one", "two"),
        format_gate_config("two", "one")
    ));
    env.set_env("GIT_TEAM_GATE_JOBS", "2");
    env.set_env("GIT_TEAM_JOBS", "1");
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    assert_eq!(env.run_merge("a"), "a");
    let read_port = |name| env.read_note(name).trim().parse::<u16>().unwrap();
    assert!(read_port("one").abs_diff(read_port("two")) >= 10);
}

#[test]
fn gate_with_alone_option_runs_exclusively() {
    let env = create_project_with_gate(
        "alone = true\nrun = 'mkdir ~/notes/turn && sleep 0.4 && rmdir ~/notes/turn'",
    );
    env.set_env("GIT_TEAM_GATE_JOBS", "3");
    let names = ["a", "b", "c"];
    for name in names {
        env.create_strand_with_commit(name, &[(&format!("src/{name}"), name)]);
    }
    for gate_process in
        names.map(|name| env.get_main_checkout().spawn_team(&format!("gate {name}")))
    {
        gate_process.wait_for_output().assert_success();
    }
}

#[test]
fn agent_task_without_changes_does_not_land() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo All done.");
    let initial_tip = env.resolve_revision("main");
    env.start_api_task("").assert_exit_code(1);
    assert_ne!(env.query_strand_state("api"), "green");
    assert_eq!(env.run_merge("api"), "");
    assert_eq!(env.resolve_revision("main"), initial_tip);
}
