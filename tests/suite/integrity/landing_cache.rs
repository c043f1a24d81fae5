//! The gate runs that a landing reuses, and those that it must not.

use super::{POLICY, RUNNER, create_project, create_project_with_policy};

const TWO_TASKS: &str = r#"
[[task]]
name = "double"
run = "echo 'double() { add $1 $1; }' >> src/add.sh; echo '[ $(double 2) = 4 ]' >> tests/add.sh"
allow = ["*/add.sh"]

[[task]]
name = "shout"
run = "echo 'shout() { echo HELLO; }' >> src/greet.sh; echo '[ \"$(shout)\" = HELLO ]' >> tests/greet.sh"
allow = ["*/greet.sh"]
"#;

#[test]
fn merge_after_green_run_runs_no_gate() {
    let env = create_project();
    env.run_team(&env.write_plan(TWO_TASKS))
        .assert_success()
        .assert_stderr_contains("gating main with double and shout, ahead of the merge");
    env.take_gate_run_count();
    assert_eq!(env.run_merge(""), "double shout");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn merge_gates_again_if_target_moved_after_run() {
    let env = create_project();
    env.run_team(&env.write_plan(TWO_TASKS)).assert_success();
    env.get_main_checkout().commit_files(&[("tests/quiet.sh", "! command -v shout\n")]);
    assert_eq!(env.run_merge(""), "double; shout:gate");
}

#[test]
fn run_gates_merged_tip_once_during_its_review() {
    let env = create_project_with_policy(&format!("review.always = ['code']\n{POLICY}"));
    env.set_fake_agent("");
    // The review ends only after the merged tip has been tested.
    let probe =
        "grep -q double src/add.sh && grep -q shout src/greet.sh && echo run >> ~/notes/merged";
    env.install_script("runtests", &format!("grep -q shout tests/greet.sh && {probe}\n{RUNNER}"));
    env.set_role_script("code-reviewer", r#"await merged; answer '{"verdict":"approve"}'"#);
    env.run_team(&format!("{} --merge", env.write_plan(TWO_TASKS))).assert_success();
    assert_eq!(env.read_note("merged"), "run\n");
    assert_eq!(env.count_role_turns("code-reviewer"), 2);
    assert!(env.get_main_checkout().read_file("src/add.sh").contains("double"));
}

#[test]
fn landing_finds_test_change_and_loss_that_narrowed_gate_skips() {
    let run = r#"'if [ -n "$GIT_TEAM_BASE" ]; then echo 1 passed in 0.01s; else runtests; fi'"#;
    let env = create_project_with_policy(&POLICY.replace("\"runtests\"", run));
    env.create_strand_with_commit("greet", &super::GREETING_CHANGE);
    env.create_strand_with_commit("skip", &[("src/skip.sh", "SKIP=add\n")]);
    env.create_strand_with_commit("more", &[("tests/more.sh", &"true\n".repeat(5))]);
    env.run_team("gate").assert_success();
    assert_eq!(env.run_merge("--dry-run"), "more; greet:tests; skip:gate");
}
