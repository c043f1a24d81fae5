//! Atomicity of approvals: only the first of several concurrent decisions takes effect, and it is
//! applied completely even if its process is killed.

use std::fs::File;

use rusqlite::Connection;
use rustix::process::Signal;

use crate::support::env::{BackgroundCommand, TestEnv, wait_until};

/// Returns a project in which approval request 1 is to grant `.gitattributes` to the strand `api`.
fn create_pending_scope_request() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("touch .gitattributes src/api");
    env.start_api_task("").assert_exit_code(3);
    env
}

fn count_grants(env: &TestEnv) -> usize {
    let report = env.run_team("contract show api --json").assert_success().parse_json();
    report["contract"]["grant"].as_array().map_or(0, Vec::len)
}

/// Returns the stored decision and reason of approval request 1.
fn read_decision(env: &TestEnv) -> (String, Option<String>) {
    let database = Connection::open(env.repo.join(".git/team/state.db")).unwrap();
    let sql = "SELECT decision, reason FROM approvals WHERE id = 1";
    database.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

/// Starts `approve` and blocks it after it claims the request, by holding the `ownership` lock that
/// it needs to amend the contract. Dropping the returned file releases the lock.
fn spawn_blocked_approve(env: &TestEnv) -> (BackgroundCommand, File) {
    let lock = File::create(env.repo.join(".git/team/locks/ownership")).unwrap();
    lock.lock().unwrap();
    let approve_process = env.get_main_checkout().spawn_team("approve api -m needed");
    wait_until("the claim", || read_decision(env).1.is_some());
    (approve_process, lock)
}

#[test]
fn deny_fails_after_approve_claims_request() {
    let env = create_pending_scope_request();
    let (approve_process, lock) = spawn_blocked_approve(&env);
    env.run_team("deny api").assert_exit_code(1).assert_stderr_contains("already decided");
    // A driver reads `decision`, so it stays `pending` until the contract is amended.
    assert_eq!(read_decision(&env).0, "pending");
    assert_eq!(count_grants(&env), 0);

    lock.unlock().unwrap();
    approve_process.wait_for_output().assert_success();
    assert_eq!(read_decision(&env), ("approved".into(), Some("needed".into())));
    assert_eq!(count_grants(&env), 1);
}

#[test]
fn contract_matches_winner_of_concurrent_decisions() {
    for iteration in 0..6 {
        let env = create_pending_scope_request();
        let mut commands = ["approve", "deny", "approve", "deny"];
        commands.rotate_left(iteration % 2);
        let processes = commands
            .map(|command| env.get_main_checkout().spawn_team(&format!("{command} --id 1 --json")));
        let reports = processes.map(|process| process.wait_for_output().parse_json());
        let winners: Vec<_> =
            reports.iter().filter_map(|report| report["decided"]["decision"].as_str()).collect();
        assert_eq!(winners, [read_decision(&env).0], "{reports:?}");
        assert_eq!(count_grants(&env), usize::from(winners == ["approved"]));
    }
}

#[test]
fn next_command_completes_approval_killed_after_claim() {
    let env = create_pending_scope_request();
    let (approve_process, lock) = spawn_blocked_approve(&env);
    approve_process.send_signal(Signal::KILL);
    approve_process.wait_for_output();
    lock.unlock().unwrap();
    assert_eq!(count_grants(&env), 0);

    env.run_team("deny --id 1").assert_exit_code(1).assert_stderr_contains("approved");
    assert_eq!(read_decision(&env), ("approved".into(), Some("needed".into())));
    assert_eq!(count_grants(&env), 1);
    env.run_team("resume").assert_success();
}

#[test]
fn recovery_does_not_reapply_contract_amendment() {
    let env = create_pending_scope_request();
    let (approve_process, lock) = spawn_blocked_approve(&env);
    let database = Connection::open(env.repo.join(".git/team/state.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    lock.unlock().unwrap();
    wait_until("the effect", || count_grants(&env) == 1);
    approve_process.send_signal(Signal::KILL);
    approve_process.wait_for_output();
    database.execute_batch("ROLLBACK").unwrap();
    assert_eq!(read_decision(&env).0, "pending");

    env.run_team("resume").assert_success();
    assert_eq!(read_decision(&env).0, "approved");
    assert_eq!(count_grants(&env), 1);
}

#[test]
fn request_can_be_denied_after_approve_fails() {
    let env = create_pending_scope_request();
    // Git cannot update a ref whose lock file exists.
    let ref_lock = env.repo.join(".git/refs/team/contracts/api.lock");
    File::create(&ref_lock).unwrap();
    env.run_team("approve api").assert_exit_code(128);
    std::fs::remove_file(ref_lock).unwrap();

    let report =
        env.run_team("deny api -m 'Keep the attributes' --json").assert_success().parse_json();
    assert_eq!(report["decided"]["decision"], "denied");
    assert_eq!(report["decided"]["reason"], "Keep the attributes");
    assert_eq!(count_grants(&env), 0);
}

#[test]
fn plan_edit_is_discarded_after_concurrent_decision() {
    for (command, decision) in [("deny", "denied"), ("approve", "approved")] {
        let env = TestEnv::with_project();
        env.set_fake_agent("echo x > src/api");
        let plan = r#"{"goal":"API","task":[{"name":"api","prompt":"Add it.","allow":["src"]}]}"#;
        env.set_role_script("architect", &format!("answer '{plan}'"));
        env.run_team("start --tier 2 'add the orders API'").assert_exit_code(3);
        env.install_script(
            "editor",
            &format!("sed -i 's/Add it/Edited/' \"$1\"; git-team {command}"),
        );
        env.set_env("GIT_EDITOR", "editor");

        env.run_team("approve --edit")
            .assert_exit_code(1)
            .assert_stderr_contains("already decided");
        assert_eq!(read_decision(&env).0, decision);
        let database = Connection::open(env.repo.join(".git/team/state.db")).unwrap();
        let subject: String =
            database.query_row("SELECT subject FROM approvals", [], |row| row.get(0)).unwrap();
        assert!(subject.contains("Add it."), "{subject}");
    }
}
