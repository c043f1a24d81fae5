//! The user's messages and decisions amend a run's goal, and follow-ups are cheap.

use crate::support::env::TestEnv;

pub const START_COMMAND: &str = "start --tier 2 'add g'";
const PLAN: &str = r#"{"goal":"Add the function g","questions":["Which name?"],"task":[
    {"name":"code","prompt":"Add g.\nReturn 7 from it.","allow":["src/**"],"interfaces":"g(tti)"},
    {"name":"manual","role":"writer","prompt":"Document g.","allow":["docs/**"]}]}"#;
const BUILDER_SCRIPT: &str = "mkdir -p docs
    case $GIT_TEAM_STRAND in manual) echo g >> docs/g.md;; *) echo g >> src/g.txt;; esac";
const AMENDMENT_HEADING: &str = "# The user's amendments to the goal";

/// Scripts an architect that plans the tasks `code` and `manual`, and their builders.
pub fn install_goal_agents(env: &TestEnv) {
    env.set_fake_agent(BUILDER_SCRIPT);
    env.set_role_script("architect", &format!("answer '{PLAN}'"));
}

pub fn create_goal_project() -> TestEnv {
    let env = TestEnv::with_project();
    install_goal_agents(&env);
    env
}

/// Runs `command_lines`, and returns the role of each session that they started.
pub fn record_sessions(env: &TestEnv, command_lines: &[&str]) -> Vec<String> {
    let initial_count = env.read_note("sessions").lines().count();
    for command_line in command_lines {
        env.run_team(command_line).assert_success();
    }
    env.read_note("sessions").lines().skip(initial_count).map(str::to_owned).collect()
}

#[track_caller]
fn assert_amended(env: &TestEnv, roles: &[&str], expected: &str) {
    for role in roles {
        let prompt = env.read_note(&format!("{role}.prompt"));
        let (_, amendments) = prompt.split_once(AMENDMENT_HEADING).expect(role);
        assert!(amendments.contains("outranks") && amendments.contains(expected), "{prompt}");
    }
}

#[test]
fn denied_plan_is_revised_and_reasons_reach_every_role() {
    let env = create_goal_project();
    env.set_role_script(
        "product-manager",
        r#"answer '{"verdict":"approve","criteria":["g is 7"]}'"#,
    );
    env.run_team(&format!("{START_COMMAND} --detailed"))
        .assert_exit_code(3)
        .assert_stdout_contains("| Return 7 from it.")
        .assert_stdout_contains("provides g(tti)")
        .assert_stdout_contains("criterion: g is 7");
    env.run_team("deny -m 'Keep the old alias'").assert_success();
    env.run_team("status").assert_stdout_contains("run 1 has your answer, and has not resumed");
    env.run_team("resume").assert_exit_code(3).assert_stdout_contains("has a plan of 2 tasks");
    assert_eq!((env.count_role_turns("architect"), env.count_role_turns("developer")), (2, 0));
    assert_amended(&env, &["architect"], "Keep the old alias");
    assert!(env.read_note("architect.prompt").contains("# The last draft"));
    assert!(env.read_note("architect.prompt").contains("Revise the last draft"));
    assert!(
        env.read_note("product-manager.prompt").contains("corrected for the user's amendments")
    );

    env.run_team("approve -m 'Call it max_idle'").assert_success();
    env.run_team("resume").assert_success();
    for expected in ["Keep the old alias", "Call it max_idle", "Which name?"] {
        assert_amended(&env, &["developer", "writer", "code-reviewer", "verifier"], expected);
    }
    let amendments = env.run_team("status --json").parse_json()["amendments"].clone();
    assert_eq!([&amendments[0]["source"], &amendments[1]["source"]], ["plan-revision", "approval"]);
}

#[test]
fn follow_up_to_green_goal_takes_two_sessions_unless_it_is_large() {
    let env = create_goal_project();
    env.run_team(&format!("{START_COMMAND} --yes")).assert_success();
    env.run_team("tell code 'Call it max_idle'").assert_success();
    env.run_team("merge").assert_success().assert_stdout_contains("nothing to merge");
    assert_eq!(record_sessions(&env, &["resume"]), ["developer", "verifier"]);
    assert_amended(&env, &["developer", "verifier"], "max_idle");
    assert!(env.read_note("verifier.prompt").contains("the work of code was changed"));

    // The verifier replaces the code review, so a commit that it has not checked cannot land.
    env.get_worktree("code").commit_files(&[("src/extra.txt", "unreviewed\n")]);
    env.run_team("merge code").assert_exit_code(1).assert_stdout_contains("verifier");

    env.set_fake_agent("for name in 1 2 3 4 5 6 7 8 9 10 11 12; do seq 100 > src/$name.txt; done");
    let roles = record_sessions(&env, &["tell code 'Add the tables'", "resume"]);
    assert!(roles.contains(&"code-reviewer".to_owned()), "{roles:?}");
    assert_amended(&env, &["code-reviewer"], "max_idle");
}

#[test]
fn follow_up_to_single_builder_takes_two_sessions() {
    let env = create_goal_project();
    env.run_team("start --yes --tier 1 'add g'").assert_success();
    let roles = record_sessions(&env, &["tell --run 1 'Call it max_idle'", "resume"]);
    assert_eq!(roles, ["developer", "code-reviewer"]);
    assert_amended(&env, &["developer", "code-reviewer"], "max_idle");
}

#[test]
fn message_to_run_reopens_affected_strands() {
    let env = create_goal_project();
    env.set_fake_agent(&format!(
        "{BUILDER_SCRIPT}; [ ! -e docs/g.md ] || echo old_name >> docs/g.md"
    ));
    env.run_team(&format!("{START_COMMAND} --yes")).assert_success();
    for (message, expected) in [
        ("Shorten docs/g.md.", &["manual"][..]),
        ("Sort g.txt", &["code"]),
        ("Rename old_name in src/g.txt", &["code", "manual"]),
        ("Use British spelling", &["code", "manual"]),
    ] {
        let report = env.run_team(&format!("tell --run 1 '{message}' --json")).parse_json();
        assert_eq!(report["strands"], serde_json::json!(expected), "{message}");
    }
    env.run_team("tell --run 1").assert_exit_code(2).assert_stderr_contains("is empty");
    env.run_team("tell --run 9 text").assert_exit_code(2);
    env.run_team(&format!("tell code {}", "x".repeat(70_000)))
        .assert_exit_code(2)
        .assert_stderr_contains("64 KiB");
}

#[test]
fn message_to_landed_work_starts_follow_up_with_its_context() {
    let env = create_goal_project();
    env.run_team(START_COMMAND).assert_exit_code(3);
    env.run_team("approve -m 'Keep the old alias'").assert_success();
    env.run_team("resume").assert_success();
    env.run_team("merge").assert_success();
    assert_eq!(
        record_sessions(&env, &["tell code 'Call it max_idle'"]),
        ["developer", "code-reviewer"]
    );
    let prompt = env.read_note("developer.prompt");
    assert!(prompt.contains("add g") && prompt.contains("+++ b/docs/g.md"), "{prompt}");
    assert_amended(&env, &["developer", "code-reviewer"], "Keep the old alias");
    assert_eq!(env.query_strand_state("code-2"), "green");

    let report = env.run_team("tell --run 1 'Sort it' --json").assert_success().parse_json();
    assert_eq!((&report["run"], &report["follows"]), (&2.into(), &1.into()));
    assert_eq!(record_sessions(&env, &["resume"]), ["developer", "code-reviewer"]);
    env.run_team("merge").assert_success();
    assert_eq!(env.get_main_checkout().read_file("src/g.txt"), "g\ng\ng\n");
}

#[test]
fn open_findings_are_shown_and_sent_back() {
    let env = create_goal_project();
    env.set_role_script(
        "developer",
        r#"echo g >> src/g.txt; grep -q 'suggested fix: guard it' $prompt ||
        answer '{"status":"done","summary":"Added.","observations":["lib.txt has a typo"]}'"#,
    );
    env.set_role_script(
        "code-reviewer",
        r#"[ $GIT_TEAM_STRAND = code ] && answer '{"verdict":"approve","findings":[
        {"severity":"low","path":"src/g.txt","line":1,"issue":"overflows","fix":"guard it"}]}' ||
        answer '{"verdict":"approve"}'"#,
    );
    env.set_role_script("verifier", r#"answer '{"verdict":"approve","unchecked":["it is fast"]}'"#);
    for command_line in [&format!("{START_COMMAND} --yes"), "status", "merge --dry-run"] {
        env.run_team(command_line)
            .assert_success()
            .assert_stdout_contains("code: low src/g.txt:1: overflows (code-reviewer)")
            .assert_stdout_contains("code: not checked: it is fast")
            .assert_stdout_contains("code: noticed: lib.txt has a typo")
            .assert_stdout_contains("git team tell --run 1 --findings");
    }
    for command_line in ["status --json", "merge --dry-run --json", "report --run 1 --json"] {
        let findings = env.run_team(command_line).assert_success().parse_json()["findings"].clone();
        let kinds = [0, 1, 2].map(|index| findings[index]["kind"].clone());
        assert_eq!(kinds, ["finding", "unchecked", "observation"], "{command_line}");
    }
    env.set_role_script("verifier", r#"answer '{"verdict":"approve"}'"#);
    assert_eq!(
        record_sessions(&env, &["tell code --findings", "resume"]),
        ["developer", "verifier"]
    );
    assert_amended(&env, &["verifier"], "overflows");
    assert!(env.run_team("status --json").parse_json()["findings"].is_null());
    env.run_team("tell --run 1 --findings")
        .assert_exit_code(2)
        .assert_stderr_contains("no open finding");
}

#[test]
fn unread_message_blocks_landing() {
    let env = create_goal_project();
    env.run_team("start --yes --tier 1 'add g'").assert_success();
    assert!(!env.read_note("developer.prompt").contains("# Plan"));
    let report = env.run_team("tell --run 1 'Call it max_idle' --json").parse_json();
    let name = report["strands"][0].as_str().unwrap();
    for command_line in ["merge", "merge --all", &format!("merge {name}")] {
        env.run_team(command_line)
            .assert_exit_code(1)
            .assert_stdout_contains("has a message that its agent has not read")
            .assert_stdout_contains(&format!("git team resume {name}"));
    }
    assert!(!env.get_main_checkout().has_path("src/g.txt"));

    // The builder changes nothing, so the stored rejection still refers to the head commit.
    env.set_fake_agent("true");
    env.run_team(&format!("resume {name}")).assert_success();
    assert!(env.read_note("developer.prompt").contains("Your earlier work on this task"));
    env.run_team("merge").assert_success();
    assert!(env.get_main_checkout().has_path("src/g.txt"));
}

#[test]
fn minor_plan_findings_reach_the_user_and_their_builder() {
    let env = create_goal_project();
    env.set_role_script(
        "plan-reviewer",
        r#"answer '{"verdict":"approve","findings":[
        {"severity":"medium","issue":"code: the wheel omits g"},
        {"severity":"low","issue":"plan: no changelog entry"}]}'"#,
    );
    env.run_team(START_COMMAND)
        .assert_exit_code(3)
        .assert_stdout_contains("the wheel omits g")
        .assert_stdout_contains("no changelog entry");
    record_sessions(&env, &["approve", "resume"]);
    let [code_prompt, manual_prompt] =
        ["developer.prompt", "writer.prompt"].map(|name| env.read_note(name));
    assert!(code_prompt.contains("the wheel omits g"), "{code_prompt}");
    assert!(!manual_prompt.contains("the wheel omits g"), "{manual_prompt}");
    assert!(manual_prompt.contains("no changelog entry"), "{manual_prompt}");
    assert!(manual_prompt.contains("do not report that it is missing"), "{manual_prompt}");
}

#[test]
fn revised_criteria_replace_those_of_the_interview() {
    let env = create_goal_project();
    env.set_role_script(
        "product-manager",
        r#"grep -q 'corrected for' $prompt && value=8 || value=7
        answer "{\"verdict\":\"approve\",\"criteria\":[\"g is $value\"]}""#,
    );
    env.run_team("start --tier 3 'add g'").assert_exit_code(3).assert_stdout_contains("g is 7");
    env.run_team("deny -m 'Return 8'").assert_success();
    env.run_team("resume").assert_exit_code(3).assert_stdout_contains("criterion: g is 8");
}
