//! The number of sessions that a goal takes, and the content that each session receives.

use crate::support::env::TestEnv;
use crate::support::fixtures::POLICY;

const TWO_TASK_PLAN_SCRIPT: &str = r#"answer '{"goal":"Export","task":[
    {"name":"csv","prompt":"Add CSV.","allow":["src/csv.txt"]},
    {"name":"xml","prompt":"Add XML.","allow":["src/xml.txt"]}]}'"#;
const PLAN_REQUEST_SCRIPT: &str = r#"if grep -q 'Ask for a plan only' $prompt; then
    echo notes > src/draft.txt; answer '{"status":"blocked","summary":"Large.","split":"CSV and XML are independent"}'
    else echo fine > src/$GIT_TEAM_STRAND.txt; fi"#;

fn list_session_roles(env: &TestEnv) -> Vec<String> {
    env.read_note("sessions").lines().map(str::to_owned).collect()
}

#[test]
fn fix_feature_and_rename_each_use_one_builder_and_one_reviewer() {
    let write_files = "for n in 1 2 3 4 5 6 7 8; do seq 30 > src/$n.txt; done";
    for (goal, script) in [
        ("fix the off-by-one error in the pager", "echo fixed > src/pager.txt"),
        ("add an export service, add a CSV format and add a --since flag", write_files),
        ("rewrite the cache and rename tti to max_idle across the whole codebase", write_files),
    ] {
        let env = TestEnv::with_project();
        env.set_fake_agent(script);
        env.run_team(&format!("start --merge '{goal}'")).assert_success();
        assert_eq!(list_session_roles(&env), ["developer", "code-reviewer"], "{goal}");
    }
}

#[test]
fn builder_request_starts_planning_and_saves_its_work() {
    let env = TestEnv::with_project();
    env.set_fake_agent(PLAN_REQUEST_SCRIPT);
    env.set_role_script("architect", TWO_TASK_PLAN_SCRIPT);
    env.run_team("start --merge 'add exports'")
        .assert_exit_code(3)
        .assert_stderr_contains("asks for a plan: CSV and XML are independent")
        .assert_stdout_contains("has a plan of 2 tasks");
    assert!(env.read_note("architect.prompt").contains("CSV and XML are independent"));
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    let checkout = env.get_main_checkout();
    assert!(checkout.has_path("src/csv.txt") && checkout.has_path("src/xml.txt"));
    assert!(!checkout.has_path("src/draft.txt"));
    assert!(checkout.run_git(["log", "--glob=refs/team/saved", "--name-only"]).contains("draft"));
    let turn_counts = ["developer", "verifier", "retro"].map(|role| env.count_role_turns(role));
    assert_eq!(turn_counts, [3, 1, 0]);
}

#[test]
fn selected_tier_disables_plan_request() {
    let env = TestEnv::with_project();
    env.set_fake_agent(r#"answer '{"status":"blocked","summary":"Large.","split":"parts"}'"#);
    env.run_team("start --tier 1 --max-attempts 1 'add exports'").assert_exit_code(1);
    assert_eq!(list_session_roles(&env), ["developer"]);
    assert!(!env.read_note("developer.prompt").contains("`split`"));
}

#[test]
fn planned_goal_sends_code_map_to_architect_and_sets_up_verifier_checkout() {
    let worktree_policy = "[worktree]\nsetup = 'mkdir -p vendor; touch vendor/ready'\n\
        teardown = 'basename $PWD >> ~/notes/teardowns'\n";
    let env = TestEnv::with_policy(&format!("{POLICY}{worktree_policy}"));
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    env.get_main_checkout().commit_files(&[(".gitignore", "vendor\n")]);
    env.set_fake_agent("echo fine > src/$GIT_TEAM_STRAND.txt");
    env.set_role_script("architect", TWO_TASK_PLAN_SCRIPT);
    env.set_role_script("verifier", r#"test -e vendor/ready && answer '{"verdict":"approve"}'"#);
    env.run_team("start --tier 2 --yes 'add exports'").assert_success();
    assert!(env.read_note("teardowns").contains(".read-1"));
    let mut roles = list_session_roles(&env);
    roles.retain(|role| env.read_note(&format!("{role}.prompt")).contains("# Map of the code"));
    assert_eq!(roles, ["architect"]);
    assert!(env.read_note("architect.prompt").contains("Up to 4 builders"));
}

#[test]
fn second_review_gets_earlier_findings_and_the_change_since() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "seq 1000 1100 > src/table.txt
         if grep -q 'drops a row' $prompt; then echo corrected; else echo wrong; fi > src/api.txt",
    );
    env.set_role_script(
        "code-reviewer",
        r#"if grep -q wrong src/api.txt; then
          answer '{"verdict":"changes","findings":[{"severity":"high","issue":"drops a row"}]}'
        else answer '{"verdict":"approve"}'; fi"#,
    );
    env.start_api_task("").assert_success();
    let prompt = env.read_note("code-reviewer.prompt");
    for expected in ["high: drops a row", "-wrong", "+corrected", "- src/table.txt"] {
        assert!(prompt.contains(expected), "{expected} is missing from {prompt}");
    }
    assert!(!prompt.contains("+1050"));
}

#[test]
fn approval_survives_amendment_unless_instructions_change() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo fine > src/api.txt");
    env.start_api_task("").assert_success();
    env.run_team("contract amend api --shared README.md").assert_success();
    env.run_team("gate api").assert_success();
    assert_eq!(env.count_role_turns("code-reviewer"), 1);
    env.run_team("contract amend api --do-not 'use globals'").assert_success();
    env.run_team("gate api").assert_exit_code(1).assert_stdout_contains("review");
}

#[test]
fn only_a_documentation_goal_gets_the_writer() {
    let env = TestEnv::with_project();
    for (goal, expected_role) in [
        ("Add CSV export and update the README", "developer"),
        ("Add CSV export with docs", "developer"),
        ("Fix the pager and mention it in README.md", "developer"),
        ("Implement the flag described in README.md", "developer"),
        ("Update the README and the changelog", "writer"),
        ("Explain retries in README.md", "writer"),
    ] {
        let estimate = env.run_team(&format!("triage --json '{goal}'")).parse_json();
        assert_eq!(estimate["team"][0]["roles"][0], expected_role, "{goal}");
    }
}

#[test]
fn eco_setting_applies_unless_a_flag_overrides_it() {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_ECO", "on");
    let has_verifier = |flags: &str| {
        let output = env.run_team(&format!("start --dry-run --json {flags} 'add exports'"));
        output.assert_success().parse_json()["team"].to_string().contains("verifier")
    };
    let flag_sets = ["--tier 2", "--tier 2 --profile quality", "--full"];
    assert_eq!(flag_sets.map(has_verifier), [false, true, true]);
    env.run_team("config set eco sometimes")
        .assert_exit_code(2)
        .assert_stderr_contains("off, on or auto");
}
