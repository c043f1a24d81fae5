//! Permissions of model-written tasks: privileged keys and flags require the user's approval.

use crate::support::env::{CommandOutput, TestEnv};
use crate::support::fixtures::API_TASK;

fn run_as_supervisor(env: &TestEnv, arguments: &str) -> CommandOutput {
    env.get_main_checkout().run_shell(&format!("GIT_TEAM_CONFINED=supervisor git-team {arguments}"))
}

fn create_project() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo x > src/api");
    env
}

#[track_caller]
fn assert_nothing_started(env: &TestEnv) {
    assert_eq!(
        env.get_main_checkout().run_git(["for-each-ref", "refs/heads/team", "refs/team"]),
        ""
    );
    assert!(!env.has_note("sessions") && !env.has_note("executed"));
}

#[test]
fn supervisor_cannot_start_privileged_task() {
    let env = create_project();
    let plans = [
        ("`done_when`", format!("{API_TASK}done_when = 'touch ~/notes/executed'")),
        ("`run`", "[[task]]\nname = 'api'\nrun = 'touch ~/notes/executed'".to_owned()),
        ("`agent`", format!("{API_TASK}agent = 'bot'")),
        ("`grant`", format!("{API_TASK}grant = ['Makefile']")),
        ("`may_remove_tests`", format!("{API_TASK}may_remove_tests = ['tests']")),
        ("`waive_secrets`", format!("{API_TASK}waive_secrets = ['0123456789abcdef']")),
    ];
    for (key, tasks) in plans {
        for flags in ["", "--detach", "--collect"] {
            run_as_supervisor(&env, &format!("{} {flags}", env.write_plan(&tasks)))
                .assert_exit_code(3)
                .assert_stderr_contains(key)
                .assert_stderr_contains("the user's decision");
        }
    }
    assert_nothing_started(&env);
}

#[test]
fn supervisor_cannot_use_user_only_flags_or_commands() {
    let env = create_project();
    let start_command = env.write_plan(API_TASK);
    for flag in ["--yes", "-y", "--merge", "--agent bot", "--only api"] {
        run_as_supervisor(&env, &format!("{start_command} {flag}"))
            .assert_exit_code(3)
            .assert_stderr_contains("is the user's decision");
    }
    for command in [
        "new api --done-when 'touch ~/notes/executed'",
        "adopt main --done-when 'touch ~/notes/executed'",
        "contract amend api --done-when 'touch ~/notes/executed'",
        "debug 'export drops the last row'",
        "note 'an idea'",
        "init --yes --test 'touch ~/notes/executed'",
        "config set agent other",
        "hooks uninstall --agent claude",
    ] {
        run_as_supervisor(&env, command)
            .assert_exit_code(3)
            .assert_stderr_contains("cannot run this command");
    }
    assert_nothing_started(&env);
}

#[test]
fn plan_file_is_not_reread_after_permission_check() {
    let env = create_project();
    // The first read of the FIFO returns an unprivileged plan, and any later read a privileged one.
    let directory = env.get_directory(&env.root);
    directory.write_file("first.toml", format!("goal = 'Test'\n{API_TASK}"));
    let privileged_plan = format!("goal = 'Test'\n{API_TASK}done_when = 'touch ~/notes/executed'");
    directory.write_file("second.toml", privileged_plan);
    directory.run_shell("mkfifo plan.toml").assert_success();
    env.get_main_checkout()
        .run_shell(
            "{ cat ../first.toml; mv ../second.toml ../plan.toml; } > ../plan.toml &
            GIT_TEAM_CONFINED=supervisor git-team start --plan ../plan.toml",
        )
        .assert_success();
    assert!(directory.read_file("plan.toml").contains("done_when"));
    assert_eq!(env.query_strand_state("api"), "green");
    assert!(!env.has_note("executed"));
}

#[test]
fn agent_does_not_inherit_supervisor_permissions() {
    for flags in ["", "--detach"] {
        let env = TestEnv::with_project();
        env.set_fake_agent("echo x > src/api; git team pause; echo $? > ~/notes/exit-code");
        run_as_supervisor(&env, &format!("{} {flags}", env.write_plan(API_TASK))).assert_success();
        env.run_team("log --follow").assert_success();
        assert_eq!(env.read_note("exit-code"), "3\n");
        assert_eq!(env.query_strand_state("api"), "green");
    }
}

#[test]
fn supervisor_run_includes_private_lessons() {
    let env = create_project();
    env.run_team("learn 'Version every API route' --path 'src/**'").assert_success();
    run_as_supervisor(&env, &env.write_plan(API_TASK)).assert_success();
    assert!(env.read_note("api.1").contains("Version every API route"));
}

#[test]
fn yes_flag_does_not_approve_privileged_architect_plan() {
    let cases = [
        (r#""done_when":"touch ~/notes/executed""#, "done when"),
        (r#""grant":["Makefile"]"#, "may change the protected"),
    ];
    for (key, description) in cases {
        let env = create_project();
        env.get_main_checkout().run_git(["config", "team.sandbox.enabled", "false"]);
        let task = format!(r#"{{"name":"api","prompt":"Add it.","allow":["src"],{key}}}"#);
        env.set_role_script("architect", &format!(r#"answer '{{"goal":"API","task":[{task}]}}'"#));
        env.run_team("start --yes --tier 2 'add the orders API'")
            .assert_exit_code(3)
            .assert_stdout_contains(description);
        assert!(!env.has_note("executed") && !env.has_note("api.1"));
    }
}
