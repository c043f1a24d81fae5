//! Tests of usage accounting and budget limits with each real agent.

use git_team::model::session::Usage;
use git_team::sys::clock;
use serde_json::Value;

use crate::agent_env::{AgentTestEnv, get_installed_path};
use crate::mock_model::{
    KEY_PREFIX, ModelReply, call_shell_tool, call_write_tool, reply_answer, reply_done,
};
use crate::support::env::wait_until;

fn create_env(settings: &str, task_names: &[&str]) -> AgentTestEnv {
    let env = AgentTestEnv::with_policy(&format!(
        "{settings}\n[[gate]]\nname = 'unit'\nrun = '! grep -r BUG src'"
    ));
    let format_task = |name| {
        format!("[[task]]\nname = '{name}'\nprompt = 'Fix a typo'\nallow = ['src/{name}.txt']\n")
    };
    env.get_directory(&env.root).write_file(
        "plan.toml",
        format!("goal = 'Test'\n{}", String::from_iter(task_names.iter().map(format_task))),
    );
    env.model
        .set_script("*/code-reviewer", [reply_answer(serde_json::json!({"verdict": "approve"}))]);
    env
}

fn read_stats(env: &AgentTestEnv) -> Value {
    env.run_team("stats --json").assert_success().parse_json()
}

/// Asserts that a run stops after a failed first attempt exceeds its budget, stays stopped when
/// another process resumes it, and reports the usage that the mock model served.
fn assert_budget_is_enforced(agent: &str) {
    let env = create_env("[budget]\ncost = 0.0001\ntokens = 300", &["api"]);
    let script = [
        call_write_tool("src/api.txt", "BUG\n"),
        reply_done(),
        call_shell_tool("echo ok > src/api.txt"),
        reply_done(),
    ];
    env.model.set_script("api", script);
    env.run_team(&format!("start --plan ../plan.toml --agent {agent}"))
        .assert_exit_code(3)
        .assert_stdout_contains("with a budget of");
    let request_count = env.model.get_requests("*").len();
    env.run_team("resume").assert_exit_code(3);
    assert_eq!(env.model.get_requests("*").len(), request_count, "resume ignored the budget");

    let store = git_team::store::Store::open(&env.repo.join(".git")).unwrap();
    let mut run = store.load_run(store.find_latest_run().unwrap().unwrap()).unwrap();
    run.options.budget.max_cost = 50.0;
    run.options.budget.max_tokens = 1_000_000;
    store.update_run_options(run.id, |options| *options = run.options).unwrap();
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();

    let totals = &read_stats(&env)["total"];
    let usage: Usage = serde_json::from_value(totals.clone()).unwrap();
    assert!(totals["turns"].as_u64() >= Some(2), "{totals}");
    assert_eq!(Usage { cost: None, ..usage }, env.model.get_served_usage("*"));
    assert_eq!(usage.cost.is_some(), agent == "claude");
}

#[test]
fn claude_stops_at_budget_and_reports_usage() {
    assert_budget_is_enforced("claude");
}

#[test]
fn codex_stops_at_budget_and_reports_usage() {
    assert_budget_is_enforced("codex");
}

#[test]
fn gemini_stops_at_budget_and_reports_usage() {
    assert_budget_is_enforced("gemini");
}

#[test]
fn run_prompts_then_sleeps_as_claude_quota_is_exhausted() {
    let env = create_env("", &["one", "two"]);
    let claude_path = get_installed_path("agents/node_modules/.bin/claude");
    let token_assignment =
        format!("CLAUDE_CODE_OAUTH_TOKEN={KEY_PREFIX}$GIT_TEAM_STRAND/$GIT_TEAM_ROLE");
    env.install_script(
        "claude",
        &format!("unset ANTHROPIC_API_KEY; {token_assignment} exec {claude_path:?} \"$@\""),
    );
    env.model.set_script("one", [call_write_tool("src/one.txt", "x\n"), reply_done()]);
    env.model.set_subscription_usage(0.86, clock::now() + 86_400);
    let output = env.run_team("start --plan ../plan.toml --agent claude -j 1").assert_exit_code(3);
    output
        .assert_stdout_contains("claude is at 86% of its weekly limit")
        .assert_stderr_contains("eco mode");
    assert!(env.model.get_requests("two").is_empty());

    let reset_time = clock::now() + 3600;
    env.model.set_subscription_usage(1.0, reset_time);
    env.model.set_script("two", [ModelReply::HttpError(429)]);
    env.run_team("approve").assert_success();
    let _run_process = env.get_main_checkout().spawn_team("resume");
    wait_until("the refusal", || {
        read_stats(&env)["subscriptions"][0]["refused_until"] == reset_time
    });
    wait_until("the sleep", || env.run_team("log").stdout.contains("sleeps until"));
}
