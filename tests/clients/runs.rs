//! End-to-end tests with the real agents, from `git team start` to a landed strand.

use serde_json::{Value, json};

use crate::agent_env::{AgentTestEnv, get_installed_path};
use crate::mock_model::{
    ModelReply, call_mcp_tool, call_shell_tool, call_write_tool, reply_answer, reply_done,
    reply_text,
};
use crate::support::env::{CommandOutput, TestDirectory, wait_until};

pub const POLICY: &str = "[[gate]]\nname = 'unit'\nrun = '! grep -r BUG src'\n";
const API_TASK: &str = "[[task]]\nname = 'api'\nprompt = 'Add the API.'\nallow = ['src/**']\n";

crate::for_each_agent!(
    run_with_guard_sandbox_and_mcp_lands,
    strict_mode_requires_approval_per_command,
    authentication_failure_pauses_run,
);

pub fn create_env(policy: &str, script: impl IntoIterator<Item = ModelReply>) -> AgentTestEnv {
    let env = AgentTestEnv::with_policy(policy);
    env.model.set_script("api", script);
    env.model.set_script("*/code-reviewer", [reply_answer(json!({"verdict": "approve"}))]);
    env.get_directory(&env.root).write_file("plan.toml", format!("goal = 'Test'\n{API_TASK}"));
    env
}

pub fn format_start_command(agent: &str) -> String {
    format!("start --plan ../plan.toml --agent {agent}")
}

#[track_caller]
fn assert_last_request_contains(env: &AgentTestEnv, script_key: &str, expected_texts: &[&str]) {
    let last_request = env.model.get_requests(script_key).pop().unwrap();
    for text in expected_texts {
        assert!(
            last_request.contains_text(text),
            "{text:?} is not in the last request:\n{}",
            env.run_team("log api").stdout
        );
    }
}

fn read_build_turns(env: &AgentTestEnv) -> Vec<Value> {
    let log = env.run_team("log api --json").assert_success().parse_json();
    log["turns"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|turn| turn["role"] == "developer")
        .cloned()
        .collect()
}

fn read_attempt_numbers(env: &AgentTestEnv) -> Vec<u64> {
    read_build_turns(env).iter().map(|turn| turn["purpose"]["attempt"].as_u64().unwrap()).collect()
}

const DOCS_SERVER_SCRIPT: &str = r#"
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line);
  const result = {
    "initialize": {protocolVersion: params?.protocolVersion, capabilities: {tools: {}},
                   serverInfo: {name: "docs", version: "1"}},
    "tools/list": {tools: [{name: "look", description: "Look", inputSchema: {type: "object"}}]},
    "tools/call": {content: [{type: "text", text: `the shelf is ${process.env.SHELF}`}]},
  }[method];
  const reply = result ? {result} : {error: {code: -32601, message: "unknown"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
})"#;

fn run_with_guard_sandbox_and_mcp_lands(agent: &str) {
    let denied_paths =
        ["repo/new", "repo.team/other/new", "repo/.git/hooks/pre-commit", "repo/.git/team/new"];
    let server_config =
        "[mcp.docs]\ncommand = 'node'\nargs = ['docs.js']\nenv = { SHELF = 'no. ${SHELF_NO}' }";
    let env = create_env(
        &format!("{POLICY}{server_config}"),
        [
            call_write_tool("src/../by-tool.txt", "x\n"),
            call_shell_tool("git push"),
            call_shell_tool("sh tries.sh"),
            call_write_tool("src/api.txt", "BUG\n"),
            call_mcp_tool("docs", "look", json!({})),
            call_mcp_tool("team", "note", json!({"text": "The README is thin"})),
            reply_done(),
            call_shell_tool("rm by-shell.txt"),
            call_mcp_tool("team", "run_gates", json!({})),
            call_shell_tool("sed -i s/BUG/fine/ src/api.txt"),
            reply_done(),
        ],
    );
    if agent == "gemini" {
        // Gemini receives the denial reasons after its turn, which consumes one more reply.
        env.model.repeat_reply("api", 6);
    }
    // The guard does not inspect script files, so these writes reach the sandbox.
    let touch_script =
        denied_paths.map(|path| format!("touch ../../{path}")).join("; ") + "; touch by-shell.txt";
    env.get_main_checkout()
        .commit_files(&[("tries.sh", &touch_script), ("docs.js", DOCS_SERVER_SCRIPT)]);
    env.set_env("SHELF_NO", "17");
    env.run_team("new other --allow 'docs/**'").assert_success();

    env.run_team(&format_start_command(agent))
        .assert_success()
        .assert_stderr_contains("api was refused: by-tool.txt is outside src/**");
    assert_last_request_contains(
        &env,
        "api/developer",
        &[
            "by-tool.txt is outside src/**",
            "`git push` sends work to the forge",
            "Permission denied",
            "the shelf is no. 17",
            "overreach: you added by-shell.txt",
            "src/api.txt:BUG",
        ],
    );
    assert_eq!(denied_paths.map(|path| env.get_directory(&env.root).has_path(path)), [false; 4]);
    assert!(!env.model.get_requests("api").iter().any(|request| request.contains_text("--socket")));
    assert_eq!(read_attempt_numbers(&env), [1, 2]);
    assert_eq!(env.get_worktree("api").run_git(["status", "--short", "--ignored"]), "");
    env.run_team("note").assert_success().assert_stdout_contains("The README is thin");

    env.run_team("merge api").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["diff", "--name-only", "HEAD^"]), "src/api.txt");
    assert_eq!(env.get_main_checkout().read_file("src/api.txt"), "fine\n");
}

#[test]
fn claude_resumes_after_gate_failure_and_codex_runs_dependent_task() {
    let env = create_env(
        POLICY,
        [
            call_write_tool("src/api.txt", "BUG\n"),
            reply_done(),
            call_shell_tool("echo fine > src/api.txt"),
            reply_done(),
        ],
    );
    env.model.set_script("docs", [call_shell_tool("cp src/api.txt api.md"), reply_done()]);
    let docs_task = "[[task]]\nname = 'docs'\nprompt = 'Describe it.'\nagent = 'codex'\n\
        after = ['api']\nallow = ['api.md']\n";
    env.get_directory(&env.root)
        .write_file("plan.toml", format!("goal = 'Test'\n{API_TASK}{docs_task}"));
    env.run_team(&format_start_command("claude"))
        .assert_success()
        .assert_stderr_contains("api is assigned to claude")
        .assert_stderr_contains("docs is assigned to codex");

    assert_eq!(read_attempt_numbers(&env), [1, 2]);
    // The session was resumed, so the request still contains the first tool call.
    assert_last_request_contains(&env, "api/developer", &["src/api.txt:BUG", "toolu_1"]);
    let output_tokens: u64 =
        read_build_turns(&env).iter().map(|turn| turn["usage"]["output"].as_u64().unwrap()).sum();
    assert_eq!(output_tokens, env.model.get_served_usage("api/developer").output);
    env.run_team("merge").assert_success();
    assert_eq!(env.get_main_checkout().read_file("api.md"), "fine\n");
    assert_eq!(env.get_main_checkout().run_git(["status", "--short"]), "");
}

fn strict_mode_requires_approval_per_command(agent: &str) {
    let env = create_env(
        POLICY,
        [
            call_shell_tool("ls src"),
            call_shell_tool("touch src/no"),
            call_shell_tool("touch src/yes"),
            reply_done(),
        ],
    );
    let run_process =
        env.get_main_checkout().spawn_team(&(format_start_command(agent) + " --strict"));
    for (command, subcommand) in
        [("ls src", "approve"), ("src/no", "deny -m 'Not that'"), ("src/yes", "approve")]
    {
        wait_until(command, || env.run_team("status").stdout.contains(command));
        assert!(!env.get_worktree("api").has_path("src/yes"));
        env.run_team(&format!("{subcommand} api")).assert_success();
    }
    run_process.wait_for_output().assert_success();
    assert_eq!(env.get_worktree("api").run_git(["ls-files", "src"]), "src/lib.txt\nsrc/yes");
    assert_last_request_contains(
        &env,
        "api/developer",
        &["the user denied this command: Not that"],
    );
}

fn authentication_failure_pauses_run(agent: &str) {
    let env = create_env(POLICY, [ModelReply::HttpError(401)]);
    let expected_hint =
        if agent == "gemini" { "GEMINI_API_KEY" } else { "login; then: git team resume api" };
    env.run_team(&format_start_command(agent))
        .assert_exit_code(3)
        .assert_stdout_contains("api is paused: the login was refused")
        .assert_stdout_contains(expected_hint);
    assert!(env.model.get_requests("api").len() <= 3);
    assert_eq!(env.run_team("status --json").parse_json()["strands"][0]["state"], "paused");
}

/// Starts a run with one attempt, makes the model succeed once the log contains `log_message`, and
/// asserts that the run succeeds.
fn assert_run_recovers(env: &AgentTestEnv, agent: &str, log_message: &str) -> CommandOutput {
    let run_process =
        env.get_main_checkout().spawn_team(&(format_start_command(agent) + " --max-attempts 1"));
    wait_until(log_message, || env.run_team("log").stdout.contains(log_message));
    env.model.set_script("api", [call_write_tool("src/api.txt", "fine\n"), reply_done()]);
    run_process.wait_for_output().assert_success()
}

#[test]
fn rate_limit_is_retried_without_using_attempt() {
    for agent in ["claude", "codex"] {
        let env = create_env(POLICY, [ModelReply::HttpError(429)]);
        assert_run_recovers(&env, agent, "api waits for its provider: rate limited");
    }
}

#[test]
fn idle_timeout_resumes_without_using_attempt() {
    for agent in ["claude", "codex"] {
        let env = create_env(
            POLICY,
            [ModelReply::Hang, call_write_tool("src/api.txt", "fine\n"), reply_done()],
        );
        env.set_env("GIT_TEAM_TIMEOUTS_IDLE", "6s");
        env.run_team(&(format_start_command(agent) + " --max-attempts 1"))
            .assert_success()
            .assert_stderr_contains("api stalled with no output, and was stopped");
    }
}

#[test]
fn diff_determines_state_without_structured_answer() {
    for agent in ["claude", "codex"] {
        let unchanged_env = create_env(POLICY, [reply_text("All done!")]);
        unchanged_env
            .run_team(&(format_start_command(agent) + " --max-attempts 1"))
            .assert_exit_code(1)
            .assert_stdout_contains("has changed nothing");
        assert_eq!(
            unchanged_env.run_team("status --json").parse_json()["strands"][0]["state"],
            "blocked"
        );
        let changed_env =
            create_env(POLICY, [call_write_tool("src/api.txt", "fine\n"), reply_text("All done!")]);
        changed_env
            .run_team(&format_start_command(agent))
            .assert_success()
            .assert_stderr_contains("api is green");
    }
}

#[test]
fn run_pauses_when_claude_does_not_load_guard() {
    let env = create_env(POLICY, [ModelReply::Hang]);
    let claude_path = get_installed_path("agents/node_modules/.bin/claude");
    env.install_script("claude", &format!("[ $1 = auth ] || exec {claude_path:?} --bare \"$@\""));
    env.run_team(&format_start_command("claude"))
        .assert_exit_code(3)
        .assert_stdout_contains("api is paused: the agent did not load the guard");
}

#[test]
fn role_restricts_available_tools() {
    let env = create_env(
        POLICY,
        [call_shell_tool("touch src/no"), call_write_tool("src/api.txt", "fine\n"), reply_done()],
    );
    env.get_main_checkout()
        .commit_files(&[(".team/roles/developer.md", "---\ntools: Read, Write\n---\nBuild it.\n")]);
    env.run_team(&format_start_command("claude")).assert_success();
    let tools = env.model.get_requests("api/developer")[0].body["tools"].to_string();
    assert!(tools.contains(r#""name":"Write""#) && !tools.contains(r#""name":"Bash""#));
    assert!(!env.get_worktree("api").has_path("src/no"));
}

#[test]
fn installed_hook_guards_standalone_claude_session() {
    let env = AgentTestEnv::with_policy(POLICY);
    env.run_team("new api --allow 'src/**'").assert_success();
    let try_write_with_claude = |directory: TestDirectory, file: &str| {
        env.model.set_script("*", [call_write_tool(file, "x\n"), reply_text("done")]);
        directory.run_shell("claude -p --permission-mode acceptEdits go").assert_success();
        directory.has_path(file)
    };
    env.run_team("hooks install --agent claude").assert_success();
    assert!(!try_write_with_claude(env.get_worktree("api"), "a.txt"));
    assert_last_request_contains(&env, "*", &["a.txt is outside src/**"]);
    assert!(
        try_write_with_claude(env.get_worktree("api"), "src/b.txt")
            && try_write_with_claude(env.get_main_checkout(), "c.txt")
    );
    env.run_team("hooks uninstall --agent claude").assert_success();
    assert!(try_write_with_claude(env.get_worktree("api"), "d.txt"));
}
