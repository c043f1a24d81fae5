//! `git team trust`: no command from a repository's config runs before the user trusts it.

use crate::support::env::TestEnv;
use crate::support::fixtures::POLICY;

const TASK: &str = "[[task]]\nname = 'a'\nrun = 'touch src/a ~/notes/ran'\n";

fn create_untrusted_project() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_env("GIT_TEAM_TRUST", "");
    env
}

#[test]
fn untrusted_commands_are_listed_and_not_run_without_terminal() {
    let env = create_untrusted_project();
    let start_command = env.write_plan(TASK);
    let output = env
        .run_team(&format!("{start_command} --json"))
        .assert_exit_code(3)
        .assert_stdout_contains("git team trust");
    assert_eq!(
        output.assert_stdout_contains("! grep -r BUG src").parse_json()["error"]["code"],
        "untrusted"
    );
    env.run_team("trust --show")
        .assert_exit_code(3)
        .assert_stdout_contains("~/notes")
        .assert_stdout_contains("command: bot");
    assert!(!env.has_note("ran"));
    assert_eq!(env.get_main_checkout().run_git(["branch", "--list", "team/*"]), "");

    assert_eq!(env.run_team("trust --json").assert_success().parse_json()["trusted"], true);
    env.run_team(&start_command).assert_success();
    assert!(env.has_note("ran"));
    env.run_team("trust --revoke").assert_success();
    env.run_team("gate a").assert_exit_code(3);
}

#[test]
fn trust_prompt_persists_acceptance_and_aborts_on_refusal() {
    let env = create_untrusted_project();
    let start_command = env.write_plan(TASK);
    let spawn_start = || {
        env.get_main_checkout().spawn_on_terminal(&start_command).wait_for_text("! grep -r BUG src")
    };
    spawn_start().answer_prompt("Trust them?", "n").wait_for_exit().assert_exit_code(3);
    env.get_main_checkout()
        .spawn_on_terminal(&format!("{start_command} --json"))
        .wait_for_exit()
        .assert_exit_code(3);
    assert!(!env.has_note("ran"));
    spawn_start().answer_prompt("Trust them?", "y").wait_for_exit().assert_success();
    env.run_team("gate a").assert_success();
}

#[test]
fn only_security_relevant_config_changes_require_trust() {
    let env = create_untrusted_project();
    env.run_team("trust").assert_success();
    let prepend_line = |line: &str| format!("{line}\n{POLICY}");
    for (policy, expected_item) in [
        (POLICY.replace("BUG", "FAULT"), Some("FAULT")),
        (POLICY.replace("~/notes", "~"), Some("sandbox.writable")),
        (POLICY.replace("[sandbox]", "[sandbox]\nenabled = false"), Some("sandbox.enabled")),
        (POLICY.replace("run = \"bot\"", "run = \"other\""), Some("other")),
        (POLICY.replace("agent = \"bot\"", "agent = \"codex\""), Some("codex")),
        (format!("{POLICY}env = ['OPENAI_API_KEY']"), Some("OPENAI_API_KEY")),
        (prepend_line("worktree.setup = 'make'"), Some("setup")),
        (prepend_line("worktree.copy = ['.env']"), Some(".env")),
        (prepend_line("worktree.root = '~/bin'"), Some("worktree.root")),
        (format!("{POLICY}[mcp.docs]\ncommand = 'serve-docs'"), Some("serve-docs")),
        (prepend_line("budget.cost = 9000"), Some("9000")),
        (prepend_line("# A comment\njobs = 2\nprotected = ['x']"), None),
        (POLICY.replace("unit", "renamed").replace("writable", "# writable"), None),
    ] {
        env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
        let report = env.run_team("trust --show --json").parse_json();
        let untrusted_items = report["untrusted"].as_array().unwrap();
        assert_eq!(
            untrusted_items.len(),
            usize::from(expected_item.is_some()),
            "{policy}\n{report}"
        );
        assert!(report["untrusted"].to_string().contains(expected_item.unwrap_or("")), "{report}");
    }
}

#[test]
fn trust_show_escapes_control_characters() {
    let env = TestEnv::with_policy("[[gate]]\nname = 'unit'\nrun = \"odd\\r\\u001b[2Ktrue\\nx\"\n");
    env.set_env("GIT_TEAM_TRUST", "");
    env.run_team("trust --show")
        .assert_exit_code(3)
        .assert_stdout_contains(r"odd\r\u{1b}[2Ktrue\nx");
}

#[test]
fn task_cannot_run_trust_init_or_config_set() {
    let env = TestEnv::with_project();
    env.get_main_checkout().run_git(["config", "team.sandbox.enabled", "false"]);
    let script = "for words in trust 'init --yes' 'config set jobs 1' 'config set no_gates true'; \
        do git team $words; echo $? >> ~/notes/codes; done; touch src/a";
    env.run_team(&env.write_plan(&format!("[[task]]\nname = 'a'\nrun = \"{script}\"\n")))
        .assert_success();
    assert_eq!(env.read_note("codes"), "3\n3\n3\n3\n");
}
