//! The concurrent gate runs of a bisection.

use crate::support::env::TestEnv;

/// Creates four strands, of which `s2` has the file `src/bug`. `gate` is the body of the only gate.
fn create_red_batch(gate: &str) -> TestEnv {
    let run = toml::Value::from(format!("echo run >> ~/notes/runs\n{gate}"));
    let policy = format!("sandbox.writable = ['~/notes']\n[[gate]]\nname = 'unit'\nrun = {run}");
    let env = TestEnv::with_policy(&policy);
    env.get_directory(env.root.join("home/notes")).write_file("runs", "");
    for (index, path) in ["src/0", "src/1", "src/bug", "src/3"].into_iter().enumerate() {
        env.create_strand_with_commit(&format!("s{index}"), &[(path, path)]);
    }
    env
}

/// Blocks the second gate run until the third has started.
const AWAIT_THIRD_RUN: &str = "until [ $(wc -l < ~/notes/runs) != 2 ]; do sleep 0.02; done";

#[test]
fn probes_run_concurrently_and_are_not_repeated() {
    let env = create_red_batch(&format!("{AWAIT_THIRD_RUN}\ntest ! -e src/bug"));
    assert_eq!(env.run_merge("--all --dry-run"), "s0 s1 s3; s2:gate");
    assert_eq!(env.take_gate_run_count(), 5);
    assert_eq!(env.run_merge("--all"), "s0 s1 s3; s2:gate");
    assert_eq!(env.take_gate_run_count(), 0);
}

#[test]
fn probes_that_fail_each_other_reject_no_passing_strand() {
    // Both probes of the first round fail, as if they had corrupted a shared database.
    let env = create_red_batch(
        "if test -e src/0 -a ! -e src/3 -a $(wc -l < ~/notes/runs) -le 3; then\n\
         touch ~/notes/$GIT_TEAM_PORT.up\n\
         until [ $(ls ~/notes/*.up | wc -l) = 2 ]; do sleep 0.02; done; exit 1\nfi\n\
         test ! -e src/bug",
    );
    assert_eq!(env.run_merge("--all"), "s0 s1 s3; s2:gate");
}
