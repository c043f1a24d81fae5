//! The retry loop that checks the contract and runs the gates after each turn of the fake agent.

use rustix::process::Signal;

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

#[test]
fn failures_are_retried_and_squashed_into_one_commit() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        r#"case $GIT_TEAM_ATTEMPT in
        1) echo api > src/api.txt; echo mine >> README.md ;;
        2) git restore --source=main README.md; echo BUG > src/api.txt ;;
        3) echo api > src/api.txt
           echo '{"status":"done","summary":"It answers now."}' > "$GIT_TEAM_ANSWER" ;;
        esac"#,
    );
    env.start_api_task("").assert_success();
    assert!(env.read_note("api.1").contains("Add the API."));
    assert!(env.read_note("api.2").contains("README.md, outside src/**"));
    assert!(env.read_note("api.3").contains("src/api.txt:BUG"));
    let history =
        env.get_main_checkout().run_git(["log", "--format=%B", "--name-only", "main..team/api"]);
    assert_eq!(history, "Add the API\n\nIt answers now.\n\nStrand: api\n\n\nsrc/api.txt");
    assert_eq!(
        env.get_main_checkout().run_git(["show", "refs/team/turns/api~2:README.md"]),
        "hello\nmine"
    );
}

#[test]
fn partial_write_is_stored_only_in_turn_snapshot() {
    let env = TestEnv::with_project();
    let temporary_file = "README.md.tmp.17478.c19362f69bba";
    env.set_fake_agent(&format!(
        "echo api | tee src/api.txt src/api.tmp.1.txt; echo half > {temporary_file}"
    ));
    env.start_api_task("--max-attempts 1").assert_success();
    let changed_paths =
        env.get_main_checkout().run_git(["diff", "--name-only", "main", "team/api"]);
    assert_eq!(changed_paths, "src/api.tmp.1.txt\nsrc/api.txt");
    assert_eq!(env.get_worktree("api").run_git(["status", "--porcelain"]), "");
    assert_eq!(
        env.get_main_checkout().run_git(["show", &format!("refs/team/turns/api:{temporary_file}")]),
        "half"
    );
}

#[test]
fn done_status_without_changes_blocks_strand() {
    let env = TestEnv::with_project();
    env.set_fake_agent(r#"echo '{"status":"done","summary":"All done!"}' > "$GIT_TEAM_ANSWER""#);
    env.start_api_task("--max-attempts 3")
        .assert_exit_code(1)
        .assert_stdout_contains("api is blocked: it has changed nothing");
    assert!(env.has_note("api.3") && !env.has_note("api.4"));
}

#[test]
fn blocked_status_stops_retries_until_tell() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        r#"if grep -q 'use v2' ~/notes/api.$GIT_TEAM_ATTEMPT; then echo v2 > src/api.txt; exit; fi
        echo '{"status":"blocked","summary":"No spec.","tried":["read docs"],"needs":"the version"}' > "$GIT_TEAM_ANSWER""#,
    );
    env.start_api_task("")
        .assert_exit_code(1)
        .assert_stdout_contains("tried: read docs")
        .assert_stdout_contains("needs: the version");
    assert!(!env.has_note("api.2"));
    env.run_team("tell api 'use v2'").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.query_strand_state("api"), "green");
}

#[test]
fn attempt_limit_persists_across_sigkill() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo $GIT_TEAM_ATTEMPT >> ~/notes/turns; echo BUG$GIT_TEAM_ATTEMPT > src/x; [ $GIT_TEAM_ATTEMPT != 2 ] || await go");
    let run = env.get_main_checkout().spawn_team(&(env.write_plan(API_TASK) + " --max-attempts 3"));
    env.wait_for_barrier("go");
    assert_eq!(env.query_strand_state("api"), "working");
    run.send_signal(Signal::KILL);
    run.wait_for_output();
    env.run_team("status").assert_success().assert_stdout_contains("run 1 was interrupted");
    assert_eq!(env.query_strand_state("api"), "paused");

    env.release_barrier("go");
    env.run_team("resume").assert_exit_code(1);
    env.run_team("resume api").assert_exit_code(1);
    assert_eq!(env.query_strand_state("api"), "blocked");
    assert_eq!(env.read_note("turns"), "1\n2\n2\n3\n");
}

#[test]
fn interrupted_command_restarts_from_clean_worktree() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo once >> src/lib.txt; await go");
    let run =
        env.get_main_checkout().spawn_team(&env.write_plan("[[task]]\nname = 'a'\nrun = 'bot'\n"));
    env.wait_for_barrier("go");
    run.send_signal(Signal::KILL);
    run.wait_for_output();
    env.release_barrier("go");
    env.run_team("resume").assert_success();
    assert_eq!(env.get_worktree("a").read_file("src/lib.txt"), "one\ntwo\nthree\nonce\n");
}

#[test]
fn user_commit_is_not_rewritten() {
    let env = TestEnv::with_project();
    env.set_fake_agent("date +%N >> src/api.txt");
    env.start_api_task("").assert_success();
    let user_commit = env.get_worktree("api").commit_files(&[("src/hand.txt", "by hand\n")]);
    env.run_team("tell api again").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["rev-parse", "team/api^"]), user_commit);
}

#[test]
fn failing_target_pauses_task_unless_task_fixes_tests() {
    let env = TestEnv::with_project();
    env.get_main_checkout().commit_files(&[("src/old.txt", "BUG\n")]);
    env.set_fake_agent(
        "echo api > src/$GIT_TEAM_STRAND; [ $GIT_TEAM_ATTEMPT = 1 ] || rm src/old.txt",
    );
    let format_task = |name, prompt| format!("[[task]]\nname = '{name}'\nprompt = '{prompt}'\n");
    env.run_team(&env.write_plan(&format_task("api", "Add the API.")))
        .assert_exit_code(3)
        .assert_stdout_contains("red without it too");
    assert!(!env.has_note("api.2"));
    env.run_team(&env.write_plan(&format_task("mend", "Fix the failing tests."))).assert_success();
}

#[test]
fn protected_path_requires_approval_after_one_retry() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo '* text' > .gitattributes; echo api > src/api.txt");
    env.start_api_task("")
        .assert_exit_code(3)
        .assert_stdout_contains("asks to change the protected .gitattributes");
    assert_eq!(env.query_strand_state("api"), "paused");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    assert!(!env.has_note("api.3"));
    let contract =
        env.get_main_checkout().run_git(["show", "refs/team/contracts/api:contract.toml"]);
    assert!(contract.contains(".gitattributes"), "{contract}");
}

#[test]
fn denial_reason_is_included_in_next_prompt() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo api > src/api.txt; touch .gitattributes; [ $GIT_TEAM_ATTEMPT != 3 ] || rm .gitattributes");
    env.start_api_task("").assert_exit_code(3);
    env.run_team("deny api -m 'leave attributes alone'").assert_success();
    env.run_team("resume").assert_success();
    assert!(env.read_note("api.3").contains("leave attributes alone"));
}

#[test]
fn missing_agent_executable_uses_no_attempt() {
    let env = TestEnv::with_project();
    env.start_api_task("").assert_exit_code(3).assert_stdout_contains("git team resume api");
    env.set_fake_agent("echo api > src/api.txt");
    env.run_team("resume").assert_success();
    assert!(env.has_note("api.1") && !env.has_note("api.2"));
}
