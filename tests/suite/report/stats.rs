//! `stats` and `report`.

use git_team::model::session::Usage;
use serde_json::{Value, json};

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

fn parse_usage(totals: &Value) -> Usage {
    serde_json::from_value(totals.clone()).unwrap()
}

fn create_project_with_finished_run() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo new > src/api.txt");
    env.start_api_task("").assert_success();
    env
}

#[test]
fn unreported_cost_is_shown_as_unknown() {
    TestEnv::with_project()
        .run_team("stats")
        .assert_success()
        .assert_stdout_contains("no agent has taken a turn yet");
    let env = create_project_with_finished_run();
    let output = env
        .run_team("stats")
        .assert_success()
        .assert_stdout_contains("cost unknown")
        .assert_stdout_contains("developer");
    assert!(!output.stdout.contains('$'), "{}", output.stdout);
    let total = &env.run_team("stats --json").parse_json()["total"];
    assert_eq!((&total["cost"], &total["unpriced_turns"]), (&Value::Null, &total["turns"]));
    env.run_team("stats --csv --by role")
        .assert_success()
        .assert_stdout_contains("\nrole,developer,1,0,0,0,0,,1\n");
    env.run_team("stats --since soon")
        .assert_exit_code(2)
        .assert_stderr_contains("such as 12h, 7d");
    env.run_team("stats --run 9").assert_exit_code(2).assert_stderr_contains("there is no run 9");
}

#[test]
fn each_grouping_sums_to_recorded_usage() {
    let env = create_project_with_finished_run();
    let recorded_usage = env.generate_sessions(2_000);
    let stats =
        env.run_team("stats --json --by role,model,agent,tier,run,day,week,month").parse_json();
    assert_eq!(parse_usage(&stats["total"]), recorded_usage);
    assert_eq!(stats["by"].as_object().unwrap().len(), 8);
    for (dimension, groups) in stats["by"].as_object().unwrap() {
        assert_eq!(
            groups.as_array().unwrap().iter().map(parse_usage).sum::<Usage>(),
            recorded_usage,
            "{dimension}"
        );
    }
    let costs = stats["by"]["role"].as_array().unwrap().iter().map(|role| parse_usage(role).cost);
    assert!(costs.rev().is_sorted());
    assert_eq!(env.run_team("stats --json --run 2").parse_json()["total"]["turns"], 10);
    let recent_turn_count =
        env.run_team("stats --json --since 73d").parse_json()["total"]["turns"].as_u64().unwrap();
    assert!((399..=403).contains(&recent_turn_count), "{recent_turn_count}");
    env.run_team("stats")
        .assert_success()
        .assert_stdout_contains("█")
        .assert_stdout_contains("whose agent reported no price")
        .assert_stdout_contains("MONTH");
    env.run_team("report --week")
        .assert_success()
        .assert_stdout_contains("The week before cost $")
        .assert_stdout_contains("| Earlier");
}

#[test]
fn recall_ranks_matching_lesson_first_among_500() {
    let env = TestEnv::with_project();
    env.generate_lessons(500);
    assert_eq!(env.recall_lesson_ids("'the schema of topic321'")[0], "lesson-321");
}

#[test]
fn report_shows_turns_failures_and_hints() {
    let env = TestEnv::with_project();
    env.run_team("report").assert_success().assert_stdout_contains("there has been no run yet");
    env.set_fake_agent("echo 'BUG <img> ```' > src/api.txt; echo $GIT_TEAM_ATTEMPT > src/try.txt");
    env.start_api_task("--max-attempts 2").assert_exit_code(1);
    for command in ["report", "report api"] {
        env.run_team(command)
            .assert_success()
            .assert_stdout_contains("# api is blocked")
            .assert_stdout_contains("- Turn 2: developer (bot) fails the gate unit")
            .assert_stdout_contains("From turn 1 on it failed in the same way, 2 times")
            .assert_stdout_contains("````\nsrc/api.txt:BUG <img> ```\n````")
            .assert_stdout_contains("`git team tell api");
    }
    let weekly_report = env.run_team("report --week --json").parse_json();
    assert_eq!(weekly_report["setbacks"], json!([{"what": "fails the gate unit", "times": 2}]));

    env.set_fake_agent("echo mended > src/api.txt");
    env.run_team("tell api 'remove the word'").assert_success();
    env.run_team("resume").assert_success();
    let strand = &env.run_team("report --json").parse_json()["strands"][0];
    assert_eq!((&strand["state"], &strand["advice"]), (&json!("green"), &json!([])));
}

#[test]
fn triage_lists_only_runs_similar_to_goal() {
    let env = TestEnv::with_project();
    env.set_fake_agent("[ $GIT_TEAM_ATTEMPT = 1 ] && echo BUG > src/a || echo ok > src/a");
    let plan = format!("goal = 'Export invoices as CSV'\n{}", API_TASK);
    env.get_directory(&env.root).write_file("plan.toml", plan);
    env.run_team("start --plan ../plan.toml").assert_success();
    env.run_team("learn Quote commas in every CSV export").assert_success();
    let output = env
        .run_team("triage export the orders as CSV")
        .assert_success()
        .assert_stdout_contains("run 1 was like it");
    output
        .assert_stdout_contains("1 time: fails the gate unit")
        .assert_stdout_contains("cost unknown")
        .assert_stdout_contains("Quote commas");
    let unrelated_report = env.run_team("triage --json darken the sidebar").parse_json();
    assert_eq!(
        (&unrelated_report["precedents"], &unrelated_report["lessons"]),
        (&json!([]), &json!([]))
    );
}

#[test]
fn week_report_sums_recent_commits_by_author() {
    let env = TestEnv::with_project();
    let script = "git checkout -q --orphan recent; git rm -qrf .
        echo 'Mapped <new@example.com> <old@example.com>' > .mailmap; git add .
        GIT_COMMITTER_DATE=2020-01-01T00:00Z git commit -qm Old --author 'Past <p@example.com>'
        export GIT_COMMITTER_DATE=\"$(date +%s) +0000\"
        printf '1\\n2\\n' > a; git add .; git commit -qm One --author 'Alias <old@example.com>'
        echo 1 > a; git commit -qam Two --author 'Mapped <new@example.com>'";
    env.get_main_checkout().run_shell(script).assert_success();
    assert_eq!(
        env.run_team("report --week --json").parse_json()["contributions"],
        json!([{"author": "Mapped", "commits": 2, "files": 1, "added": 2, "deleted": 1}])
    );
    env.run_team("report --week").assert_stdout_contains("| Mapped | 2       | 1     | +2 -1 |");
}
