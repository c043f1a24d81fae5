//! Tests of one plan executed by separate clones that share only a bare remote.

use serde_json::json;

use crate::publish::push::PLAN;
use crate::support::ci_runner::{TestForge, build_pull_request};
use crate::support::env::TestDirectory;
use crate::support::fixtures::POLICY;

const TOP_TASK: &str =
    "[[task]]\nname = 'top'\nprompt = 'Add it.'\nafter = ['api', 'docs']\nallow = ['top']";
const START_COMMAND: &str = "start --plan plan.toml";

fn clone_remote<'a>(forge: &'a TestForge, name: &str) -> TestDirectory<'a> {
    forge.get_directory(&forge.root).run_git(["clone", "-q", "remote.git", name]);
    forge.get_directory(forge.root.join(name))
}

#[test]
fn plan_distributed_across_clones_is_collected_and_merged() {
    let policy = format!("review.always = ['code']\n{POLICY}");
    let forge = TestForge::new(&[
        ("plan.toml", &format!("{PLAN}{TOP_TASK}")),
        (".team/config.toml", &policy),
    ]);
    forge.set_fake_agent("cat db/schema src/api docs/d > top");
    let matrix = forge.run_team(&format!("{START_COMMAND} --matrix")).assert_success().parse_json();
    assert_eq!(
        matrix["waves"],
        json!([{ "task": ["schema", "docs"] }, { "task": ["api"] }, { "task": ["top"] }])
    );
    forge
        .run_team(&format!("{START_COMMAND} --only api"))
        .assert_exit_code(1)
        .assert_stderr_contains("--only schema");
    forge
        .run_team(&format!("{START_COMMAND} --only apo"))
        .assert_exit_code(2)
        .assert_stderr_contains("no task apo");

    for task in ["schema", "docs", "api", "top"] {
        forge
            .run_team(&format!("{START_COMMAND} --collect"))
            .assert_exit_code(1)
            .assert_stderr_contains(&format!("--only {task}"));
        clone_remote(&forge, task)
            .run_team(&format!("{START_COMMAND} --only {task}"))
            .assert_success()
            .assert_stderr_contains("is pushed");
    }
    forge.run_github_job("pull_request", build_pull_request("team/docs"), "").assert_success();
    let initial_review_count = forge.count_role_turns("code-reviewer");
    forge.run_team(&format!("{START_COMMAND} --collect --merge")).assert_success();
    assert_eq!(forge.count_role_turns("code-reviewer"), initial_review_count + 4);
    assert_eq!(forge.get_main_checkout().read_file("top"), "s\na\nd\n");
    assert_eq!(forge.get_main_checkout().read_file("src/lib.txt"), "1\ntwo\n3\n");
    assert!(!forge.get_main_checkout().has_path("db/temp"));

    // The last job of the CI workflow may run `ship` instead of merging.
    let final_clone = clone_remote(&forge, "last");
    final_clone.run_team(&format!("{START_COMMAND} --collect")).assert_success();
    let report = final_clone.run_team("ship --json").assert_success().parse_json();
    let branch = report["shipped"][0]["branch"].as_str().unwrap();
    forge
        .run_github_job("pull_request", build_pull_request(branch), "")
        .assert_success()
        .assert_stdout_contains("top passes");
    let ref_names = matrix["refs"].as_array().unwrap();
    let delete_refspecs: Vec<_> =
        ref_names.iter().map(|name| format!(":{}", name.as_str().unwrap())).collect();
    forge.push_refspecs(&delete_refspecs);
    assert_eq!(forge.get_remote().run_git(["for-each-ref", "refs/team/plans"]), "");
}

#[test]
fn collect_reverifies_contracts_and_dependency_commits() {
    let forge = TestForge::new(&[("plan.toml", PLAN)]);
    let build_task = |task, clone_name| {
        let runner_clone = clone_remote(&forge, clone_name);
        runner_clone.run_team(&format!("{START_COMMAND} --only {task}")).assert_success();
        runner_clone
    };
    let docs_clone = build_task("docs", "one");
    build_task("schema", "two");
    build_task("api", "three");
    // The runner widens its local contract, and pushes a commit that passes only under that contract.
    docs_clone.run_team("contract amend docs --allow extra").assert_success();
    forge.get_directory(forge.root.join("one.team/docs")).commit_files(&[("extra", "x\n")]);
    docs_clone.run_team("gate docs").assert_success();
    docs_clone.run_team(&format!("{START_COMMAND} --only docs")).assert_success();
    let collector_clone = clone_remote(&forge, "judge");
    collector_clone
        .run_team(&format!("{START_COMMAND} --collect --merge"))
        .assert_exit_code(1)
        .assert_stdout_contains("extra");
    assert!(
        collector_clone.has_path("src/api")
            && !collector_clone.has_path("extra")
            && !collector_clone.has_path("docs")
    );

    // Rebuilding a task invalidates the results of its dependents.
    forge.set_env("GIT_AUTHOR_NAME", "Another");
    build_task("schema", "four");
    forge
        .run_team(&format!("{START_COMMAND} --collect"))
        .assert_exit_code(1)
        .assert_stderr_contains("api was not built on schema");
}

#[test]
fn distributed_task_is_pushed_under_branch_prefix() {
    let policy = format!("branch_prefix = 'agents/'\n{POLICY}");
    let forge = TestForge::new(&[("plan.toml", PLAN), (".team/config.toml", &policy)]);
    let matrix = forge.run_team(&format!("{START_COMMAND} --matrix")).assert_success().parse_json();
    forge.run_team(&format!("{START_COMMAND} --only docs")).assert_success();
    let ref_names = forge.get_remote().run_git(["for-each-ref", "--format=%(refname)"]);
    assert!(ref_names.contains("refs/heads/agents/docs"), "{ref_names}");
    for name in ref_names.lines().filter(|name| *name != "refs/heads/main") {
        assert!(matrix["refs"].as_array().unwrap().contains(&json!(name)), "{name}: {matrix}");
    }
    forge.run_github_job("pull_request", build_pull_request("agents/docs"), "").assert_success();
}
