//! Tests of the engine functions that repair a damaged strand and prepare a conflict for an agent.

use std::fs;
use std::sync::Arc;

use git_team::engine::Engine;
use git_team::engine::strand::repair::repair_damage;
use git_team::engine::strand::sync::sync_for_agent;
use git_team::query::damage::find_damage;
use git_team::query::strands::find_strand;

use crate::strand::remove::{create_project_with_ignored_files, create_strand};
use crate::support::env::{CommandOutput, TestEnv};

/// The environment variable that passes the request to [`call_engine_in_child_process`].
const REQUEST_VARIABLE: &str = "GIT_TEAM_TEST_CALL";

/// Re-executes the test binary in the repository of `env` to call the engine. `request` is `repair`,
/// or the name of a strand to sync for an agent.
fn call_engine(env: &TestEnv, request: &str) -> CommandOutput {
    let mut command = env.get_main_checkout().build_command(std::env::current_exe().unwrap());
    command.args([
        "--exact",
        "strand::repair::call_engine_in_child_process",
        "--ignored",
        "--nocapture",
    ]);
    CommandOutput::from_command(command.env(REQUEST_VARIABLE, request)).assert_success()
}

#[test]
#[ignore = "run as a child process by `call_engine`"]
fn call_engine_in_child_process() {
    let Ok(request) = std::env::var(REQUEST_VARIABLE) else { return };
    let engine = Engine::open(Arc::new(|_| {})).unwrap();
    if request == "repair" {
        for damage in find_damage(&engine.workspace).unwrap() {
            println!("{}", repair_damage(&engine, &damage).unwrap().unwrap());
        }
        assert_eq!(find_damage(&engine.workspace).unwrap(), []);
    } else {
        let strand = find_strand(&engine.workspace, &request.parse().unwrap()).unwrap();
        let paths = sync_for_agent(&engine, &strand).unwrap();
        println!("to resolve: {:?}", paths.iter().map(ToString::to_string).collect::<Vec<_>>());
    }
}

#[test]
fn repair_restores_deleted_or_moved_strands_with_their_changes() {
    let env = create_project_with_ignored_files();
    let names = ["directory", "branch", "both", "record", "moved"];
    let heads = names.map(|name| create_strand(&env, name).commit_files(&[("src/a.txt", name)]));
    for name in ["directory", "both"] {
        fs::remove_dir_all(env.get_worktree(name).path).unwrap();
    }
    for name in ["branch", "both"] {
        env.get_main_checkout().run_git(["update-ref", "-d", &format!("refs/heads/team/{name}")]);
    }
    env.get_worktree("record").write_file("README.md", "edited\n");
    fs::remove_dir_all(env.repo.join(".git/worktrees/record")).unwrap();
    env.get_main_checkout().run_git(["worktree", "move", "../repo.team/moved", "../elsewhere"]);

    call_engine(&env, "repair").assert_stdout_contains("branch has its branch restored");
    for (name, head) in names.iter().zip(heads) {
        let worktree = env.get_directory(
            env.run_team(&format!("path {name}")).assert_success().stdout.trim_end(),
        );
        assert_eq!(
            [worktree.run_git(["rev-parse", "@"]), worktree.read_file(".env")],
            [head, "KEY=1\n".into()]
        );
        assert_eq!(
            worktree.run_git(["status", "-s"]),
            if *name == "record" { " M README.md" } else { "" }
        );
    }
    assert!(!env.run_team("status").assert_success().stdout.contains("is missing its"));
}

#[test]
fn conflict_markers_fail_gate_until_agent_resolves_them_in_one_commit() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo agent > src/lib.txt");
    env.start_api_task("").assert_success();
    let target_tip = env
        .get_main_checkout()
        .commit_files(&[("src/lib.txt", "target\n"), ("README.md", "moved on\n")]);
    let worktree = env.get_worktree("api");
    for _ in 0..2 {
        call_engine(&env, "api").assert_stdout_contains(r#"to resolve: ["src/lib.txt"]"#);
        assert!(
            worktree.read_file("src/lib.txt").starts_with("<<<<<<< ours\ntarget\n=======\nagent\n")
        );
    }
    env.run_team("gate api")
        .assert_exit_code(1)
        .assert_stdout_contains("left conflict markers in src/lib.txt");
    env.run_team("merge api --no-verify").assert_exit_code(1);

    env.set_fake_agent("echo both > src/lib.txt");
    env.run_team("tell api 'resolve it'").assert_success();
    env.run_team("resume api").assert_success();
    assert_eq!(env.query_strand_state("api"), "green");
    assert_eq!(worktree.run_git(["log", "-1", "--format=%P"]), target_tip);
    call_engine(&env, "api").assert_stdout_contains("to resolve: []");
}
