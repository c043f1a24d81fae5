//! Quota throttling and the budget limits that all runs share.

use git_team::model::session::{Quota, QuotaWindow, Usage};
use git_team::model::strand::RunId;
use git_team::store::{NewTurn, Store};
use git_team::sys::clock;

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::API_TASK;

fn open_store(env: &TestEnv) -> Store {
    Store::open(&env.repo.join(".git")).unwrap()
}

fn record_weekly_usage(env: &TestEnv, used_fraction: f64) {
    let weekly_window = Some(QuotaWindow { used_fraction, reset_time: Some(clock::now() + 3600) });
    let quota = Quota { short_term: None, weekly: weekly_window };
    open_store(env).record_quota("bot", &quota).unwrap();
}

fn format_tasks(names: &[&str]) -> String {
    let format_task =
        |name| format!("[[task]]\nname = '{name}'\nprompt = 'Fix a typo.'\nallow = ['{name}']\n");
    names.iter().map(format_task).collect()
}

#[test]
fn rising_quota_usage_reduces_jobs_then_enables_eco_then_requires_approval() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await $GIT_TEAM_STRAND; echo x > $GIT_TEAM_STRAND");
    record_weekly_usage(&env, 0.72);
    let run = env
        .get_main_checkout()
        .spawn_team(&format!("{} -j 4", env.write_plan(&format_tasks(&["a", "b", "c", "d"]))));
    env.wait_for_barrier("a");
    env.wait_for_barrier("b");
    assert_eq!(["c", "d"].map(|name| env.query_strand_state(name)), ["waiting"; 2]);

    record_weekly_usage(&env, 0.81);
    env.release_barrier("a");
    env.release_barrier("b");
    env.wait_for_barrier("c");
    assert_eq!(env.query_strand_state("d"), "waiting");

    record_weekly_usage(&env, 0.86);
    env.release_barrier("c");
    run.wait_for_output()
        .assert_exit_code(3)
        .assert_stderr_contains("eco mode, as bot is at 81%")
        .assert_stdout_contains("bot is at 86% of its weekly limit");
    assert_eq!(["c", "d"].map(|name| env.query_strand_state(name)), ["green", "waiting"]);
    env.run_team("stats").assert_success().assert_stdout_contains("bot: 86% of its weekly limit");
    env.run_team("resume").assert_exit_code(3);
    env.release_barrier("d");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
}

#[test]
fn run_waits_until_rate_limit_resets() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await $GIT_TEAM_STRAND; echo x > $GIT_TEAM_STRAND");
    env.release_barrier("b");
    let run = env
        .get_main_checkout()
        .spawn_team(&format!("{} -j 1", env.write_plan(&format_tasks(&["a", "b"]))));
    env.wait_for_barrier("a");
    let store = open_store(&env);
    let reset_time = clock::now() + 3;
    store.record_rate_limit("bot", reset_time).unwrap();
    env.release_barrier("a");
    run.wait_for_output().assert_success();
    assert!(store.list_run_turns(RunId(1)).unwrap().last().unwrap().started_at >= reset_time);
}

#[test]
fn runs_share_throttled_job_limit_and_daily_budget() {
    let env = TestEnv::with_project();
    env.set_fake_agent("await $GIT_TEAM_STRAND; echo x > $GIT_TEAM_STRAND");
    env.set_env("GIT_TEAM_BUDGET_DAILY", "10");
    record_weekly_usage(&env, 0.72);
    let first_run = env
        .get_main_checkout()
        .spawn_team(&format!("{} -j 2", env.write_plan(&format_tasks(&["a"]))));
    env.wait_for_barrier("a");
    let store = open_store(&env);
    let start_command = format!("{} -j 2", env.write_plan(&format_tasks(&["b"])));
    let second_run = env.get_main_checkout().spawn_team(&start_command);
    wait_until("the second run", || store.list_run_strands(RunId(2)).unwrap().len() == 1);

    let turn_id = store.list_run_turns(RunId(1)).unwrap()[0].id;
    // The cost is recorded on a new turn, because `turn_id` overwrites its usage when it ends.
    let purpose = store.load_turn(turn_id).unwrap().purpose;
    let expensive_turn = NewTurn {
        run: None,
        strand: None,
        purpose: &purpose,
        role: "developer",
        agent: Some("claude"),
        model: None,
    };
    let usage = Usage { cost: Some(11.0), ..Usage::default() };
    store.set_usage(store.begin_turn(&expensive_turn).unwrap(), &usage, None).unwrap();
    for run in [first_run, second_run] {
        run.wait_for_output()
            .assert_exit_code(3)
            .assert_stdout_contains("$11.00 spent by all runs, with a daily budget of $10.00");
    }
    assert!(!env.has_note("b.waiting"));
    env.run_team("resume --run 2").assert_exit_code(3);
    env.release_barrier("b");
    env.run_team("approve --run 2").assert_success();
    env.run_team("resume --run 2").assert_success();
}

#[test]
fn eco_skips_optional_roles_but_not_gates_or_security_review() {
    let env = TestEnv::with_project();
    let models_config = "[models.bot]\nstandard = 'cheap'\nstrong = 'dear'\n";
    env.get_directory(env.root.join("home"))
        .write_file(".config/git-team/config.toml", models_config);
    env.set_role_script(
        "architect",
        r#"answer '{"task":[{"name":"api","prompt":"Do it.","allow":["src/**"]}]}'"#,
    );
    env.set_fake_agent("mkdir -p src/auth; [ $GIT_TEAM_ATTEMPT = 1 ] && echo BUG > src/auth/a || echo ok > src/auth/a");
    env.run_team("start --eco --yes 'T3: rework the exporter'")
        .assert_success()
        .assert_stderr_contains("fails the gate unit");
    let turns = open_store(&env).list_run_turns(RunId(1)).unwrap();
    let mut role_models: Vec<_> =
        turns.iter().map(|turn| (turn.role.as_str(), turn.model.as_deref().unwrap())).collect();
    role_models.retain(|(role, _)| *role != "developer");
    role_models.sort();
    assert_eq!(
        role_models,
        [("architect", "cheap"), ("code-reviewer", "cheap"), ("security-reviewer", "dear")]
    );
    assert_eq!(env.run_team("stats --json").parse_json()["by"]["tier"][0]["name"], "T3");
}

#[test]
fn eco_off_keeps_optional_roles_at_high_quota_usage() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo '<p>' > src/page.html");
    record_weekly_usage(&env, 0.81);
    env.set_env("GIT_TEAM_ECO", "off");
    let output = env.start_api_task("").assert_success();
    assert!(!output.stderr.contains("eco mode"));
    assert_eq!(env.count_role_turns("design-reviewer"), 1);
}

#[test]
fn candidates_after_last_attempt_require_enough_budget() {
    // The default budget is $50, and the round needs three turns that each cost as much.
    for (turn_cost, expected_turn_count) in [(12.0, 7), (13.0, 5)] {
        let env = TestEnv::with_project();
        env.set_fake_agent(
            "[ $GIT_TEAM_ATTEMPT != 5 ] || await last; echo BUG try$GIT_TEAM_ATTEMPT > src/a",
        );
        let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
        env.wait_for_barrier("last");
        let store = open_store(&env);
        let usage = Usage { cost: Some(turn_cost), ..Usage::default() };
        store.set_usage(store.list_run_turns(RunId(1)).unwrap()[0].id, &usage, None).unwrap();
        env.release_barrier("last");
        run.wait_for_output().assert_exit_code(1);
        assert_eq!(env.query_strand_state("api"), "blocked");
        assert_eq!(env.count_role_turns("developer"), expected_turn_count);
    }
}
