//! Tests of the merge queue: strand selection, failure attribution and the number of gate runs.

use crate::support::env::TestEnv;

/// Creates the strands `s0` to `s15`, each adding one file. `content_overrides` maps a strand index
/// to the content of its file.
fn create_sixteen_strands(content_overrides: &[(usize, &str)]) -> TestEnv {
    let env = TestEnv::with_counting_gate();
    for index in 0..16 {
        let content = content_overrides
            .iter()
            .find(|(override_index, _)| *override_index == index)
            .map_or("fine", |(_, content)| content);
        env.create_strand_with_commit(
            &format!("s{index}"),
            &[(&format!("src/{index}.txt"), content)],
        );
    }
    env
}

/// Returns the names `s0` to `s15` without the one at `excluded_index`, separated by spaces.
fn format_names_except(excluded_index: usize) -> String {
    let names: Vec<_> =
        (0..16).filter(|index| *index != excluded_index).map(|index| format!("s{index}")).collect();
    names.join(" ")
}

#[test]
fn sixteen_passing_strands_land_with_one_gate_run() {
    let env = create_sixteen_strands(&[]);
    assert_eq!(env.run_merge("--all"), format_names_except(16));
    assert_eq!(env.take_gate_run_count(), 1);
    assert_eq!(env.get_main_checkout().run_git(["status", "--short"]), "");
    assert_eq!(env.get_main_checkout().run_git(["branch", "--format=%(refname:short)"]), "main");
    assert!(!env.get_worktree("s3").has_path(""));
    assert_eq!(env.run_merge("--all"), "");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn bisection_finds_failing_strand_within_eight_gate_runs() {
    let env = create_sixteen_strands(&[(10, "BUG")]);
    let head = env.resolve_revision("team/s10");
    assert_eq!(env.run_merge("--all"), format_names_except(10) + "; s10:gate");
    assert!(env.take_gate_run_count() <= 8);
    assert_eq!(env.resolve_revision("team/s10"), head);
    assert_eq!(env.query_strand_state("s10"), "red");
    for selector in ["--all", "s10"] {
        assert_eq!(env.run_merge(selector), "; s10:gate");
        assert_eq!(env.take_gate_run_count(), 0);
    }
    env.run_team("merge s10").assert_exit_code(1).assert_stdout_contains("src/10.txt:BUG");
}

#[test]
fn bisection_finds_failing_pair_within_twelve_gate_runs() {
    let env = create_sixteen_strands(&[(5, "LEFT"), (14, "RIGHT")]);
    assert_eq!(env.run_merge("--all"), format_names_except(14) + "; s14:gate+s5");
    assert!(env.take_gate_run_count() <= 12);
    assert_eq!(env.run_merge("s14"), "; s14:gate+s5");
    assert_eq!(env.take_gate_run_count(), 0);
    env.run_team("status")
        .assert_success()
        .assert_stdout_contains("s14 fails the gate unit together with s5");
    env.run_team("undo").assert_success();
    assert_eq!(env.run_merge("s14"), "s14");
}

#[test]
fn merge_without_names_selects_only_green_strands() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("green", &[("src/a", "a")]);
    env.create_strand_with_commit("red", &[("src/b", "BUG")]);
    env.run_team("gate").assert_exit_code(1);
    env.create_strand_with_commit("unverified", &[("src/c", "c")]);
    env.create_strand_with_commit("outside --allow docs", &[("src/d", "d")]);
    env.run_team("new empty").assert_success();
    env.take_gate_run_count();
    env.run_team("merge")
        .assert_success()
        .assert_stdout_contains("green landed on main")
        .assert_stdout_contains("unverified is unverified");
    assert_eq!(
        env.take_gate_run_count(),
        0,
        "the cached gate result for the same tree was not reused"
    );
    assert_eq!(env.run_merge("--all"), "unverified; red:gate; outside:contract");
    env.run_team("merge empty green")
        .assert_success()
        .assert_stdout_contains("nothing to land")
        .assert_stdout_contains("has already landed");
    env.run_team("merge nobody")
        .assert_exit_code(2)
        .assert_stderr_contains("no strand named nobody");
}

#[test]
fn failing_target_is_not_attributed_to_strands_and_accepts_fix() {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout().commit_files(&[("src/lib.txt", "BUG")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit("bad", &[("src/b", "BUG")]);
    assert_eq!(env.run_merge("--all"), "; a:target-red; bad:target-red");
    assert_eq!(env.query_strand_state("a"), "unverified");
    env.create_strand_with_commit("fix", &[("src/lib.txt", "mended")]);
    assert_eq!(env.run_merge("--all"), "fix a; bad:gate");
}

#[test]
fn strand_conflicting_only_with_rejected_strand_lands() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/lib.txt", "BUG\n")]);
    env.create_strand_with_commit("b", &[("src/lib.txt", "b\n")]);
    env.create_strand_with_commit("c", &[("src/lib.txt", "c\n")]);
    assert_eq!(env.run_merge("--all"), "b; a:gate; c:conflict+b");
    env.run_team("merge c")
        .assert_exit_code(1)
        .assert_stdout_contains("c conflicts with main in src/lib.txt");
}

#[test]
fn merged_commit_must_pass_every_done_when_command() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a --done-when 'test ! -e src/b'", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/b", "b")]);
    env.create_strand_with_commit("c --done-when 'test -e src/missing'", &[("src/c", "c")]);
    assert_eq!(env.run_merge("--all"), "a; b:gate+a; c:gate");
}

#[test]
fn each_flag_gates_every_intermediate_commit() {
    let env = TestEnv::with_counting_gate();
    for name in ["a", "b", "c"] {
        env.create_strand_with_commit(name, &[(&format!("src/{name}"), name)]);
    }
    let report = env.run_team("merge --all --each --json").assert_success().parse_json();
    assert_eq!(env.take_gate_run_count(), 3);
    assert_eq!(report["evidence"][0]["gated"], env.resolve_revision("main~2"));
}

#[test]
fn dry_run_changes_no_refs_and_caches_gate_results() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/b", "BUG")]);
    let initial_refs = env.get_main_checkout().run_git(["for-each-ref"]);
    env.run_team("merge --all --dry-run")
        .assert_exit_code(1)
        .assert_stdout_contains("a would land on main");
    assert_eq!(env.get_main_checkout().run_git(["for-each-ref"]), initial_refs);
    assert_eq!(env.query_strand_state("b"), "unverified");
    env.take_gate_run_count();
    assert_eq!(env.run_merge("--all"), "a; b:gate");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn no_verify_skips_gates_enforces_contracts_and_is_logged() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "BUG")]);
    env.create_strand_with_commit("b --allow docs", &[("src/b", "b")]);
    env.set_env("GIT_TEAM_TRUST", "");
    env.run_team("merge a").assert_exit_code(3);
    assert_eq!(env.run_merge("a b --no-verify"), "a; b:contract");
    assert_eq!(env.take_gate_run_count(), 0);
    env.run_team("log a").assert_success().assert_stdout_contains("skipped with --no-verify");
}

#[test]
fn evidence_is_stored_as_git_note_and_shown_by_log() {
    let env = TestEnv::with_counting_gate();
    let head = env.create_strand_with_commit("a --allow src/a", &[("src/a", "a")]);
    env.create_strand_with_commit("b", &[("src/b", "b")]);
    env.run_merge("--all");
    let note_text = env.get_main_checkout().run_git(["notes", "--ref=team", "show", "main~"]);
    let note: serde_json::Value = serde_json::from_str(&note_text).unwrap();
    assert_eq!(note["head"], head);
    assert_eq!(note["gated"], env.resolve_revision("main"));
    // git rewrites the layout of the notes tree when it adds a note.
    env.get_main_checkout().run_git(["notes", "--ref=team", "add", "-m", "Mine", "main~2"]);
    assert_eq!(env.run_team("log a --json").assert_success().parse_json()["evidence"][0], note);
    env.run_team("log a")
        .assert_success()
        .assert_stdout_contains("allows src/a")
        .assert_stdout_contains("unit passed at");
}

#[test]
fn merge_rejects_missing_gates_missing_contract_and_pr_policy() {
    let env = TestEnv::with_files(&[("README.md", "hello\n")]);
    env.create_strand_with_commit("a", &[("a", "a")]);
    env.run_team("merge a").assert_exit_code(2).assert_stderr_contains("no gates");
    env.get_main_checkout().commit_files(&[(".team/config.toml", "no_gates = true\n")]);
    env.create_strand_with_commit("b", &[("b", "b")]);
    env.get_main_checkout().run_git(["update-ref", "-d", "refs/team/contracts/b"]);
    env.run_team("merge b").assert_exit_code(2).assert_stderr_contains("b has no contract");
    assert_eq!(env.run_merge("--all"), "a; b:contract");
    env.get_main_checkout()
        .commit_files(&[(".team/config.toml", "land = 'pr'\nno_gates = true\n")]);
    env.run_team("merge --all").assert_exit_code(2).assert_stderr_contains("by pull request");
}

#[test]
fn evidence_records_flaky_pass_and_preexisting_failure() {
    let env = TestEnv::with_project();
    env.get_main_checkout().commit_files(&[(
        ".team/config.toml",
        r#"
        sandbox.writable = ["~/notes"]
        [[gate]]
        name = "flaky"
        retries = 1
        run = "test -e ~/notes/once || { touch ~/notes/once; false; }"
        [[gate]]
        name = "unit"
        junit = "report.xml"
        only_new_failures = true
        run = '''
        { echo '<testsuite>'
        for name in $(ls src); do echo "<testcase name='$name'><failure/></testcase>"; done
          echo '</testsuite>'; } > report.xml; false'''
        "#,
    )]);
    env.create_strand_with_commit("a", &[("docs/a", "a")]);
    env.run_team("merge a").assert_success();
    env.run_team("log a").assert_success().assert_stdout_contains("flaky flaky, unit passed");
    env.create_strand_with_commit("b", &[("src/b", "b")]);
    env.run_team("merge b").assert_exit_code(1).assert_stdout_contains("new against the base: b");
}
