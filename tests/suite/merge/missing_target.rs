//! Tests of strands whose target was renamed or deleted.

use crate::strand::sync::create_stacked_project;
use crate::support::ci_runner::TestForge;
use crate::support::env::TestEnv;
use crate::support::fixtures::POLICY;

const HINT: &str = "git team sync orphan --onto BRANCH";

/// Creates the strand `healthy` on `main`, and `orphan` on a deleted branch that added a file.
fn create_orphan_and_healthy_strands(env: &TestEnv) {
    let main_checkout = env.get_main_checkout();
    main_checkout.run_git(["switch", "-qc", "feature"]);
    main_checkout.commit_files(&[("src/feature.txt", "feature\n")]);
    main_checkout.run_git(["switch", "-q", "main"]);
    env.create_strand_with_commit("orphan --target feature", &[("src/orphan.txt", "orphan\n")]);
    env.create_strand_with_commit("healthy", &[("src/healthy.txt", "healthy\n")]);
    main_checkout.run_git(["branch", "-D", "feature"]);
}

#[test]
fn deleted_target_blocks_only_its_own_strands() {
    let env = TestEnv::with_project();
    create_orphan_and_healthy_strands(&env);
    env.run_team("status").assert_success().assert_stdout_contains(HINT);
    for command in ["check", "sync", "gate"] {
        let report = env.run_team(&format!("{command} --json")).assert_exit_code(1);
        report.assert_stdout_contains(HINT).assert_stdout_contains("healthy");
    }
    assert_eq!(env.query_strand_state("healthy"), "green");
    env.run_team("gc").assert_success();
    env.run_team("merge orphan").assert_exit_code(2).assert_stderr_contains(HINT);
    assert_eq!(env.run_merge("--dry-run"), "healthy");
    assert_eq!(env.run_merge("--all"), "healthy; orphan:contract");
    let start_command = env.write_plan("[[task]]\nname = 'task'\nrun = 'touch src/task.txt'");
    env.run_team(&format!("{start_command} --merge")).assert_success();

    env.run_team("sync orphan --onto missing").assert_exit_code(2);
    env.run_team("sync orphan --onto team/orphan").assert_exit_code(2);
    env.run_team("sync orphan --onto main").assert_success();
    assert_eq!(env.run_merge("--all"), "orphan");
    let main_checkout = env.get_main_checkout();
    assert!(main_checkout.has_path("src/orphan.txt"));
    assert_eq!(
        main_checkout.run_git(["log", "--full-history", "--oneline", "--", "src/feature.txt"]),
        ""
    );
}

#[test]
fn ship_skips_a_strand_without_a_target() {
    let forge = TestForge::new(&[(".team/config.toml", &format!("land = 'pr'\n{POLICY}"))]);
    create_orphan_and_healthy_strands(&forge);
    forge.run_team("gate healthy").assert_success();
    let report = forge.run_team("ship --json").assert_success().assert_stdout_contains(HINT);
    assert_eq!(report.parse_json()["shipped"][0]["branch"], "team/healthy");
}

#[test]
fn stack_moves_to_a_renamed_target_as_a_whole() {
    let env = create_stacked_project();
    env.get_main_checkout().run_git(["branch", "-m", "trunk"]);
    env.run_team("sync top --onto trunk")
        .assert_exit_code(2)
        .assert_stderr_contains("git team sync base top --onto trunk");
    env.run_team("sync base --onto trunk").assert_success();
    assert_eq!(env.query_strand_status("top")["target"], "trunk");
    assert_eq!(env.run_merge(""), "base top");
}
