//! Agent selection, and the errors when no agent is available.

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

const LOGGED_OUT_SCRIPT: &str = r#"echo '{"loggedIn": false}'; exit 1"#;

fn create_project_without_agent() -> TestEnv {
    TestEnv::with_policy("[[gate]]\nname = 'unit'\nrun = 'true'\n")
}

#[test]
fn missing_or_logged_out_agent_prints_hint_and_creates_no_branch() {
    let env = create_project_without_agent();
    let start_command = env.write_plan(API_TASK);
    env.run_team(&start_command)
        .assert_exit_code(128)
        .assert_stderr_contains("npm install -g @anthropic-ai/claude-code");
    env.run_team(&format!("{start_command} --agent codex"))
        .assert_exit_code(128)
        .assert_stderr_contains("npm install -g @openai/codex");
    env.run_team(&format!("{start_command} --agent cluade"))
        .assert_exit_code(2)
        .assert_stderr_contains("--agent claude");
    env.install_script("claude", LOGGED_OUT_SCRIPT);
    env.run_team(&start_command)
        .assert_exit_code(128)
        .assert_stderr_contains("claude is not logged in")
        .assert_stderr_contains("claude auth login");
    assert_eq!(env.get_main_checkout().run_git(["branch", "--list", "team/*"]), "");
}

#[test]
fn default_agent_is_first_logged_in_agent() {
    let env = create_project_without_agent();
    env.install_script("claude", LOGGED_OUT_SCRIPT);
    env.install_script("codex", "[ $1 = login ] && exit; echo 'codex was chosen' >&2; exit 1");
    env.run_team(&env.write_plan(API_TASK))
        .assert_exit_code(3)
        .assert_stdout_contains("could not start")
        .assert_stdout_contains("codex was chosen");
}

#[test]
fn claudecode_variable_is_unset_and_api_keys_are_redacted_in_transcript() {
    let env = TestEnv::with_project();
    env.set_env("CLAUDECODE", "1");
    env.set_env("OPENAI_API_KEY", "an-unusual-shape-of-key");
    env.set_fake_agent(r#"echo "parent=[$CLAUDECODE] $OPENAI_API_KEY"; echo api > src/api.txt"#);
    env.start_api_task("").assert_success();
    let log = env.run_team("log api").assert_success().assert_stdout_contains("parent=[]").stdout;
    assert!(!log.contains("an-unusual-shape-of-key"), "{log}");
}

#[test]
fn effort_setting_applies_unless_the_role_specifies_one() {
    let env = create_project_without_agent();
    env.install_script(
        "claude",
        r#"[ $1 = auth ] && exit; echo "$*" | grep -o -e '--effort [a-z]*' >&2; exit 1"#,
    );
    env.set_env("GIT_TEAM_EFFORT", "low");
    for (tier, expected) in [("0", "--effort low"), ("2", "--effort high")] {
        env.run_team(&format!("start --tier {tier} 'add a file'")).assert_stdout_contains(expected);
    }
    env.set_env("GIT_TEAM_EFFORT", "huge");
    env.run_team("start 'add a file'").assert_exit_code(2).assert_stderr_contains("xhigh or max");
}
