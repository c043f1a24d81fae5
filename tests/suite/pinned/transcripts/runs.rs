//! Runs of script tasks and of a mock agent. One task runs at a time, so output is ordered.

use insta::assert_snapshot;

use super::Transcript;
use crate::pinned::fixtures::{REJECTING_REVIEW, SCRIPT_TASKS, create_project, create_strand};
use crate::support::fixtures::API_TASK;

#[test]
fn start_script_tasks_output_is_stable() {
    let env = create_project();
    let mut transcript = Transcript::new(&env);
    transcript.run_command(&format!("{} -j 1", env.write_plan(SCRIPT_TASKS)));
    transcript.run_command("merge");
    assert_snapshot!(transcript, @r"
    $ git team start --plan ../plan.toml -j 1
    1| STRAND  STATE  CHANGES    CONTRACT  GATES
    1| schema  green  1 file +1  ok        1/1 passed
    1| api     green  1 file +1  ok        1/1 passed
    1|
    1| next: git team merge    (lands schema and api)
    2| run 1: 2 tasks for main, plan <oid>
    2| schema starts from main
    2| schema is green
    2| api starts from schema
    2| api is green
    2|
    exit 0

    $ git team merge
    1| schema landed on main as <oid>
    1| api landed on main as <oid>
    2| gating main with schema and api
    exit 0
    ");
}

#[test]
fn start_goal_with_one_retry_output_is_stable() {
    let env = create_project();
    env.set_fake_agent(
        "if [ $GIT_TEAM_ATTEMPT = 1 ]; then echo BUG; else echo api; fi > src/api.txt",
    );
    let mut transcript = Transcript::new(&env);
    transcript.run_command("start --merge 'fix a typo'");
    assert_snapshot!(transcript, @r"
    $ git team start --merge 'fix a typo'
    1| run 1: 2 turns, cost unknown
    1|
    1| STRAND    ROLE      STATE      COST
    1| fix-typo  fast-ops  landed  unknown
    2| run 1: T0, score 2 of 14
    2| run 1: 1 task for main, plan <oid>
    2| fix-typo starts from main
    2| fix-typo is assigned to bot as fast-ops, try 1/5
    2| fix-typo fails the gate unit
    2| fix-typo is assigned to bot as fast-ops, try 2/5
    2| fix-typo is green
    2| gating main with fix-typo
    2| fix-typo landed on main as <oid>
    2|
    exit 0
    ");
}

#[test]
fn blocked_task_output_is_stable() {
    let env = create_project();
    env.set_fake_agent("echo BUG > src/api.txt");
    let mut transcript = Transcript::new(&env);
    transcript.run_command(&format!("{} --max-attempts 1", env.write_plan(API_TASK)));
    transcript.run_command("log");
    assert_snapshot!(transcript, @r#"
    $ git team start --plan ../plan.toml --max-attempts 1
    1| run 1: 1 turn, cost unknown
    1|
    1| STRAND  ROLE       STATE    CHANGES    CONTRACT  GATES           COST
    1| api     developer  blocked  1 file +1  ok        unit failed  unknown
    1|
    1| api fails the gate unit: src/api.txt:BUG
    1|   try: git team gate api
    1| api is blocked: it fails the gate unit
    1|   try: git team tell api "ADVICE", or git team rm api
    2| run 1: 1 task for main, plan <oid>
    2| api starts from main
    2| api is assigned to bot as developer, try 1/1
    2| api fails the gate unit
    2| api is blocked: it fails the gate unit
    2|
    exit 1

    $ git team log
    1| <time>  run 1: 1 task for main, plan <oid>
    1| <time>  api starts from main
    1| <time>  api is assigned to bot as developer, try 1/1
    1| <time>  api fails the gate unit
    1| <time>  api is blocked: it fails the gate unit
    exit 0
    "#);
}

#[test]
fn approve_scope_request_output_is_stable() {
    let env = create_project();
    env.set_fake_agent("touch .gitattributes src/api.txt");
    let mut transcript = Transcript::new(&env);
    transcript.run_command(&env.write_plan(API_TASK));
    transcript.run_command("approve api");
    transcript.run_command("resume");
    transcript.run_command("approve");
    assert_snapshot!(transcript, @r"
    $ git team start --plan ../plan.toml
    1| STRAND  ROLE       STATE   CHANGES  CONTRACT        COST
    1| api     developer  paused  2 files  1 protected  unknown
    1|
    1| api added .gitattributes, protected as git settings
    1|   try: git team contract trim api, or git team contract amend api --grant .gitattributes
    1| api asks to change the protected .gitattributes
    1|   try: git team approve api, or git team deny api
    2| run 1: 1 task for main, plan <oid>
    2| api starts from main
    2| api is assigned to bot as developer, try 1/5
    2| api added .gitattributes, protected as git settings
    2| api is assigned to bot as developer, try 2/5
    2| api added .gitattributes, protected as git settings
    2| api asks to change the protected .gitattributes
    2|
    exit 3

    $ git team approve api
    2| api asks to change the protected .gitattributes: approved
    2| hint: git team resume
    exit 0

    $ git team resume
    1| run 1: 3 turns, cost unknown
    1|
    1| STRAND  ROLE       STATE  CHANGES  CONTRACT  GATES          COST
    1| api     developer  green  2 files  ok        1/1 passed  unknown
    1|
    1| next: git team merge    (lands api)
    2| api has passed its gates
    2| api waits while the code-reviewer reviews the change
    2| api is green
    2|
    exit 0

    $ git team approve
    1| no request is pending
    exit 0
    ");
}

#[test]
fn deny_scope_request_output_is_stable() {
    let env = create_project();
    env.set_fake_agent("touch .gitattributes src/api.txt");
    env.start_api_task("").assert_exit_code(3);
    let mut transcript = Transcript::new(&env);
    transcript.run_command("deny api -m 'Keep the attributes'");
    transcript.run_command("tell api 'Change only the API.'");
    assert_snapshot!(transcript, @r"
    $ git team deny api -m 'Keep the attributes'
    2| api asks to change the protected .gitattributes: denied
    2| hint: git team resume
    exit 0

    $ git team tell api 'Change only the API.'
    2| api received a message: Change only the API.
    2| hint: git team resume api
    exit 0
    ");
}

#[test]
fn pause_stop_and_resume_output_is_stable() {
    let env = create_project();
    env.set_fake_agent("echo api > src/api.txt; await api");
    let command = env.write_plan(API_TASK);
    let run = env.get_main_checkout().spawn_team(&command);
    env.wait_for_barrier("api");
    let mut transcript = Transcript::new(&env);
    transcript.run_command("pause");
    transcript.run_command("stop");
    transcript
        .append_output(&format!("(in parallel) $ git team {command}"), &run.wait_for_output());
    env.release_barrier("api");
    transcript.run_command("resume");
    transcript.run_command("resume");
    transcript.run_command("stop");
    assert_snapshot!(transcript, @r"
    $ git team pause
    2| run 1 is paused
    2| hint: git team resume
    exit 0

    $ git team stop
    2| run 1 is stopped
    2| hint: git team resume
    exit 0

    (in parallel) $ git team start --plan ../plan.toml
    1| STRAND  ROLE       STATE   CHANGES    CONTRACT     COST
    1| api     developer  paused  1 file +1  ok        unknown
    1|
    1| run 1 is stopped
    1|   try: git team resume
    2| run 1: 1 task for main, plan <oid>
    2| api starts from main
    2| api is assigned to bot as developer, try 1/5
    2|
    exit 3

    $ git team resume
    1| run 1: 3 turns, cost unknown
    1|
    1| STRAND  ROLE       STATE  CHANGES    CONTRACT  GATES          COST
    1| api     developer  green  1 file +1  ok        1/1 passed  unknown
    1|
    1| next: git team merge    (lands api)
    2| api is assigned to bot as developer, try 1/5
    2| api has passed its gates
    2| api waits while the code-reviewer reviews the change
    2| api is green
    2|
    exit 0

    $ git team resume
    1| nothing to resume
    exit 0

    $ git team stop
    1| no run is in progress
    exit 0
    ");
}

#[test]
fn status_of_running_plan_output_is_stable() {
    let env = create_project();
    env.set_fake_agent("await api; echo api > src/api.txt");
    let docs = "[[task]]\nname = 'docs'\nrun = 'touch docs'\nafter = ['api']\nallow = ['docs']\n";
    let run = env.get_main_checkout().spawn_team(&env.write_plan(&format!("{API_TASK}{docs}")));
    env.wait_for_barrier("api");
    let mut transcript = Transcript::new(&env);
    transcript.run_command("status");
    env.release_barrier("api");
    run.wait_for_output().assert_success();
    assert_snapshot!(transcript, @r"
    $ git team status
    1| STRAND  ROLE       STATE    CHANGES  CONTRACT  GATES       COST
    1| api     developer  working  none     ok        try 1/5  unknown
    1| docs    -          waiting  -        -         -              -
    1|
    1| docs waits for api to go green
    1| next: git team log -f    (follows the log)
    exit 0
    ");
}

#[test]
fn review_rejection_output_is_stable() {
    let env = create_project();
    env.set_role_script("code-reviewer", REJECTING_REVIEW);
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    let mut transcript = Transcript::new(&env);
    transcript.run_command("review api --lens code");
    assert_snapshot!(transcript, @r"
    $ git team review api --lens code
    1| the code review asks for changes
    1|   critical src/api.txt:1: input is not validated
    1|     fix: validate the input
    2| api waits while the code-reviewer reviews the change
    exit 1
    ");
}
