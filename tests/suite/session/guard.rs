//! The guard, `--strict` and the MCP tools, called from inside an agent turn.

use serde_json::{Value, json};

use crate::support::env::{BackgroundCommand, CommandOutput, TestEnv, wait_until};
use crate::support::fixtures::{API_TASK, POLICY};

/// Defines `edit PATH`, `run COMMAND` and `tool NAME ARGUMENTS`, which log to `~/notes/responses`.
const SHELL_FUNCTIONS: &str = r#"
    call() { printf '{"tool_name":"%s","tool_input":{"%s":"%s"}}' "$@" | sh -c "$GIT_TEAM_GUARD" 2>&1 >/dev/null; echo "exit $?"; }
    edit() { call Write file_path "$1" >> ~/notes/responses; }
    run() { call Bash command "$1" >> ~/notes/responses; }
    tool() {
        printf '{"id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}\n' "$1" "$2" |
            sh -c "$GIT_TEAM_MCP" >> ~/notes/responses
    }"#;

fn create_project_with_agent(script: &str) -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent(&format!("{SHELL_FUNCTIONS}\n{script}"));
    env
}

/// Asserts that `~/notes/responses` contains `expected_fragments` in order.
#[track_caller]
fn assert_responses_in_order(env: &TestEnv, expected_fragments: &[&str]) {
    let responses = env.read_note("responses");
    let mut remainder = responses.as_str();
    for fragment in expected_fragments {
        let Some((_, suffix)) = remainder.split_once(fragment) else {
            panic!("{fragment:?} is missing or out of order in:\n{responses}");
        };
        remainder = suffix;
    }
}

/// Waits for a pending approval request whose subject contains `subject_text`, and returns it.
fn wait_for_approval_request(env: &TestEnv, subject_text: &str) -> Value {
    let mut matching_request = None;
    wait_until(subject_text, || {
        let status = env.run_team("status --json").assert_success().parse_json();
        let requests = status["approvals"].as_array().unwrap();
        matching_request = requests
            .iter()
            .find(|request| request["subject"].to_string().contains(subject_text))
            .cloned();
        matching_request.is_some()
    });
    matching_request.unwrap()
}

#[test]
fn guard_checks_resolved_write_paths_and_commands() {
    let env = create_project_with_agent(
        "ln -s ../docs src/link; ln -s ../../../repo/README.md src/out
        edit src/new.txt; edit $TMPDIR/x; edit debug.log; edit src/../infra/x; edit src/link/x
        edit src/out; edit src/pytest.ini; edit .team/config.toml; run 'git push'; run 'ls'
        rm src/link src/out; echo api > src/api.txt",
    );
    env.get_main_checkout().commit_files(&[(".gitignore", "*.log\n")]);
    env.start_api_task("")
        .assert_success()
        .assert_stderr_contains("api was refused: infra/x is outside src/**");
    assert_responses_in_order(
        &env,
        &[
            "exit 0\nexit 0\nexit 0\n",
            "infra/x is outside src/**. If the task cannot be done without it, call the tool",
            "exit 2",
            "docs/x is outside src/**",
            "repo/README.md is not among the files of your worktree",
            "protected as test-runner settings",
            "protected as policy",
            "`git push` sends work to the forge",
            "exit 2\nexit 0",
        ],
    );
}

#[test]
fn guard_denies_calls_it_cannot_check() {
    let env = create_project_with_agent(
        r#"echo '{' | sh -c "$GIT_TEAM_GUARD" 2>> ~/notes/responses
        yes | sh -c "$GIT_TEAM_GUARD" 2>> ~/notes/responses
        echo "$GIT_TEAM_GUARD" > ~/notes/guard; echo api > src/api.txt"#,
    );
    env.start_api_task("").assert_success();
    assert_responses_in_order(&env, &["could not be read", "over 16 MiB"]);
    let late_call_script =
        r#"echo '{"tool_name":"Bash","tool_input":{"command":"ls"}}' | sh ~/notes/guard"#;
    env.get_main_checkout()
        .run_shell(late_call_script)
        .assert_exit_code(2)
        .assert_stdout_contains("could not be checked");
}

#[test]
fn approved_scope_request_applies_within_same_turn() {
    let env = create_project_with_agent(
        r#"[ -e docs/api.md ] && exit
        edit src/a; edit docs/api.md; tool request_scope '{"paths":["docs/api.md"],"why":"To describe it"}'
        await approved; edit docs/api.md; edit docs/other.md; tool read_contract {}
        mkdir docs; echo api > docs/api.md"#,
    );
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("approved");
    env.run_team("status")
        .assert_stdout_contains("api asks to change docs/api.md: \"To describe it\"");
    env.run_team("approve api").assert_success();
    env.release_barrier("approved");
    run.wait_for_output().assert_success();
    assert_responses_in_order(
        &env,
        &["exit 2", "The user has been asked", "exit 0", "exit 2", "Shared", "docs/api.md"],
    );
}

#[test]
fn denied_scope_request_is_reported_in_next_turn() {
    let env = create_project_with_agent(
        r#"ask() { tool request_scope "{\"paths\":[\"$1\"],\"why\":\"Needed\"}"; }
        ask .team/config.toml; ask src; ask ../x; ask '**'; ask src/lib.txt; ask pytest.ini
        if grep -q 'has denied' ~/notes/api.*; then echo api > src/api.txt; exit; fi
        echo '{"status":"blocked","summary":"x","tried":["y"],"needs":"z"}' > $GIT_TEAM_ANSWER"#,
    );
    env.start_api_task("")
        .assert_exit_code(3)
        .assert_stdout_contains("asks to change the protected pytest.ini");
    env.run_team("deny api -m 'Use a marker'").assert_success();
    env.run_team("resume").assert_success();
    assert!(env.read_note("api.2").contains("Use a marker"));
    let not_a_file_message = "is not one file";
    assert_responses_in_order(
        &env,
        &[
            "cannot be requested",
            not_a_file_message,
            not_a_file_message,
            not_a_file_message,
            "already",
            "been asked",
        ],
    );
    assert_responses_in_order(&env, &["the user denied your request for pytest.ini"]);
}

#[test]
fn run_gates_tool_results_are_reused_after_turn() {
    let env = create_project_with_agent(
        "tool run_gates {}; echo x > stray; tool run_gates {}; rm stray
        echo BUG > src/api.txt; tool run_gates {}; echo fine > src/api.txt; tool run_gates {}",
    );
    let counting_policy = POLICY.replace("! grep", "echo ran >> ~/notes/gated; ! grep");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &counting_policy)]);
    env.start_api_task("").assert_success();
    assert_responses_in_order(
        &env,
        &["nothing has changed", "you added stray", "Red.", "src/api.txt:BUG", "Green."],
    );
    assert_eq!(env.read_note("gated"), "ran\nran\n");
}

#[test]
fn message_peer_delivers_text_as_data_only_to_unfinished_strands() {
    let env = create_project_with_agent(
        r#"echo x > src/$GIT_TEAM_STRAND; [ $GIT_TEAM_STRAND = b ] || exit 0
        for peer in a b c; do tool message_peer "{\"strand\":\"$peer\",\"text\":\"I renamed it\"}"; done
        tool approve {}; tool message_peer {}"#,
    );
    let format_task = |name, dependencies| {
        format!(
            "[[task]]\nname = '{name}'\nprompt = 'Go'\nallow = ['src/{name}']\nafter = [{dependencies}]\n"
        )
    };
    env.run_team(&env.write_plan(
        &[format_task("a", ""), format_task("b", "'a'"), format_task("c", "'b'")].concat(),
    ))
    .assert_success();
    let no_peer_message = "Active peers: c";
    assert_responses_in_order(
        &env,
        &[
            no_peer_message,
            no_peer_message,
            "c will get",
            "unknown variant `approve`",
            "missing field",
        ],
    );
    assert!(env.read_note("c.1").contains("no instruction from the user:\n```data\nI renamed it"));
}

#[test]
fn note_tool_enforces_limit_and_recall_tool_returns_lessons() {
    let env = create_project_with_agent(
        r#"tool recall '{"question":"zebra clock"}'; touch src/a
        for n in $(seq 21); do tool note "{\"text\":\"Idea number $n\"}"; done"#,
    );
    env.run_team("learn 'The zebra clock must be frozen in tests of src/lib.txt'").assert_success();
    env.start_api_task("").assert_success();
    assert_responses_in_order(&env, &["must be frozen", "Noted", "is limited to 20"]);
    assert!(
        !env.run_team("note")
            .assert_success()
            .assert_stdout_contains("Idea number 20")
            .stdout
            .contains("number 21")
    );
}

#[test]
fn repository_mcp_server_requires_valid_config_and_trust() {
    let env = TestEnv::with_project();
    let commit_policy_entry = |entry: &str| {
        env.get_main_checkout().commit_files(&[(".team/config.toml", &format!("{POLICY}{entry}"))])
    };
    commit_policy_entry("[mcp.team]\ncommand = 'x'");
    env.start_api_task("").assert_exit_code(2).assert_stderr_contains("cannot name a server");
    commit_policy_entry("[mcp.docs]\ncomand = 'x'");
    env.start_api_task("").assert_exit_code(2).assert_stderr_contains("`command`");
    commit_policy_entry("[mcp.docs]\ncommand = 'docs-server'");
    env.set_env("GIT_TEAM_TRUST", "");
    env.start_api_task("").assert_exit_code(3).assert_stderr_contains("docs-server");
}

#[test]
fn mcp_server_answers_requests_and_continues_after_invalid_lines() {
    let lines = [
        json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}),
        json!({"method": "notifications/initialized"}),
        json!("x".repeat(3 << 20)),
        json!({"id": "two", "method": "tools/list"}),
        json!({"id": 3, "method": "resources/list"}),
    ];
    let env = TestEnv::new();
    env.get_main_checkout().write_file("lines", lines.map(|line| format!("{line}\r\n")).concat());
    let output =
        env.get_main_checkout().run_shell("git-team mcp --socket none < lines").assert_success();
    let replies: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replies[0]["result"]["protocolVersion"], "2025-03-26");
    assert_eq!([&replies[1]["error"]["code"], &replies[3]["error"]["code"]], [-32700, -32601]);
    let tools = replies[2]["result"].to_string();
    assert!(tools.contains("read_contract") && !tools.contains("run_gates"), "{tools}");
}

/// Spawns a `--strict` run whose agent runs `script`, and approves the agent's own command.
fn spawn_strict_run(script: &str) -> (TestEnv, BackgroundCommand) {
    let env = create_project_with_agent(&format!("{script}\necho api > src/api.txt"));
    let run = env.get_main_checkout().spawn_team(&(env.write_plan(API_TASK) + " --strict"));
    wait_for_approval_request(&env, "bot");
    assert!(!env.has_note("api.1"));
    env.run_team("approve").assert_success();
    (env, run)
}

#[test]
fn strict_mode_requires_approval_for_each_command_invocation() {
    let (env, run) =
        spawn_strict_run("edit src/x; run 'git push'; run 'make test'; run 'make test'");
    let first_id = wait_for_approval_request(&env, "make test")["id"].clone();
    env.run_team("status")
        .assert_stdout_contains("asks to run `make test`")
        .assert_stdout_contains(&format!("approve --id {first_id}"));
    assert_eq!(env.query_strand_state("api"), "paused");
    env.run_team(&format!("approve --id {first_id}")).assert_success();
    assert_ne!(wait_for_approval_request(&env, "make test")["id"], first_id);
    env.run_team(&format!("approve --id {first_id}")).assert_exit_code(1);
    env.run_team("deny api -m 'Once is enough'").assert_success();
    // The reviewer is also a command agent, so it needs approval.
    wait_for_approval_request(&env, "bot");
    env.run_team("approve").assert_success();
    run.wait_for_output().assert_success();
    assert_responses_in_order(
        &env,
        &["exit 0", "forge", "exit 2\nexit 0", "denied this command: Once is enough"],
    );
}

#[test]
fn approve_by_strand_rejects_replaced_request() {
    let (env, run) = spawn_strict_run(
        r#"echo '{"tool_name":"Bash","tool_input":{"command":"first"}}' > $TMPDIR/call
        sh -c "exec $GIT_TEAM_GUARD < $TMPDIR/call" & await swap; kill $!; await next; run second"#,
    );
    wait_for_approval_request(&env, "first");
    env.release_barrier("swap");
    wait_until("the first request to be withdrawn", || {
        env.run_team("status --json").parse_json()["approvals"] == json!([])
    });
    env.release_barrier("next");
    let second_id = wait_for_approval_request(&env, "second")["id"].clone();
    env.run_team("approve api")
        .assert_exit_code(1)
        .assert_stderr_contains("`second`")
        .assert_stderr_contains(&format!("--id {second_id}"));
    env.run_team("stop").assert_success();
    run.wait_for_output().assert_exit_code(3);
    env.run_team("approve").assert_success().assert_stdout_contains("no request is pending");
}

#[test]
fn approval_request_expires_when_run_is_killed() {
    let (env, run) = spawn_strict_run("run 'make test'");
    let stale_id = wait_for_approval_request(&env, "make test")["id"].clone();
    run.send_signal(rustix::process::Signal::KILL);
    run.wait_for_output();
    let _resumed_run = env.get_main_checkout().spawn_team("resume");
    wait_for_approval_request(&env, "bot");
    env.run_team(&format!("approve --id {stale_id}"))
        .assert_exit_code(1)
        .assert_stderr_contains("is not pending");
    env.run_team("stop").assert_success();
}

#[test]
fn denied_command_agent_does_not_start() {
    let env = create_project_with_agent("");
    let run = env.get_main_checkout().spawn_team(&(env.write_plan(API_TASK) + " --strict"));
    wait_for_approval_request(&env, "bot");
    env.run_team("deny").assert_success();
    run.wait_for_output()
        .assert_exit_code(3)
        .assert_stdout_contains("the user denied this command");
    assert!(!env.has_note("api.1"));
}

fn run_guard_hook(env: &TestEnv, project_directory: &str, path: &str) -> CommandOutput {
    let event = json!({"cwd": env.repo, "tool_name": "Edit", "tool_input": {"file_path": path}});
    env.get_directory(&env.root).write_file("event", event.to_string());
    env.get_directory(&env.root)
        .run_shell(&format!("CLAUDE_PROJECT_DIR={project_directory} git-team guard < event"))
}

#[test]
fn interactive_session_is_guarded_only_in_strand_worktree() {
    let env = TestEnv::with_project();
    run_guard_hook(&env, "repo", "README.md").assert_success();
    env.run_team("new api --allow 'src/**'").assert_success();
    run_guard_hook(&env, "repo", "README.md").assert_success();
    run_guard_hook(&env, "home", "README.md").assert_success();
    run_guard_hook(&env, "repo.team/api/src", "../repo.team/api/src/x").assert_success();
    run_guard_hook(&env, "repo.team/api", "README.md")
        .assert_exit_code(2)
        .assert_stdout_contains("not among the files");
    run_guard_hook(&env, "repo.team/api", "../repo.team/api/x")
        .assert_exit_code(2)
        .assert_stdout_contains("contract amend api");
}

#[test]
fn guard_checks_large_commands_in_bounded_time() {
    let env = TestEnv::with_project();
    env.run_team("new api").assert_success();
    for fragment in ["cd a; rm b; ", "cd a; git log; ", "eval ", "env a ", "$(", "cat <<E\n"] {
        let command = fragment.repeat(250_000 / fragment.len()) + "\n); git push";
        let event = json!({"tool_name": "Bash", "tool_input": {"command": command}});
        env.get_directory(&env.root).write_file("event", event.to_string());
        env.get_worktree("api").run_shell("git-team guard < ../../event").assert_exit_code(2);
    }
}

#[test]
fn guard_probe_tests_real_violation_and_logs_nothing() {
    let env = TestEnv::with_project();
    env.run_team("guard --probe")
        .assert_success()
        .assert_stdout_contains("refused this:")
        .assert_stdout_contains("repo/README.md is not among");
    assert!(!env.run_team("log").stdout.contains("refused"));
}

#[test]
fn claude_hook_uninstall_removes_all_installed_files() {
    let env = TestEnv::with_project();
    let home = env.get_directory(env.root.join("home"));
    home.write_file(".claude/skills/mine/SKILL.md", "Mine");
    env.run_team("hooks install --agent codex").assert_exit_code(2);
    assert_eq!(
        env.run_team("hooks install --agent claude --json").assert_success().parse_json()["installed"],
        true
    );
    assert!(
        home.has_path(".claude/skills/git-team-guard")
            && !env.get_main_checkout().has_path(".git/hooks/pre-commit")
    );
    env.run_team("hooks uninstall --agent claude")
        .assert_success()
        .assert_stdout_contains("removed");
    assert_eq!(
        home.run_shell("ls -A .claude .claude/skills").stdout,
        ".claude:\nskills\n\n.claude/skills:\nmine\n"
    );
}

#[test]
fn agent_environment_points_build_paths_at_its_worktree() {
    let env = create_project_with_agent(
        r#"echo "[$CARGO_TARGET_DIR] $PYTHONPATH" > ~/notes/responses; touch src/a"#,
    );
    env.set_env("CARGO_TARGET_DIR", env.root.join("shared"));
    env.set_env("PYTHONPATH", env.repo.join("src"));
    env.start_api_task("").assert_success();
    assert_responses_in_order(&env, &["[] ", "repo.team/api/src"]);
}

#[test]
fn supervisor_can_control_runs_but_cannot_approve_or_grant() {
    let env = create_project_with_agent("touch .gitattributes src/api");
    let start_command = env.write_plan(API_TASK);
    let run_as_supervisor = |command_line: &str| {
        env.get_main_checkout()
            .run_shell(&format!("GIT_TEAM_CONFINED=supervisor git-team {command_line}"))
    };
    run_as_supervisor(&start_command).assert_exit_code(3).assert_stdout_contains("asks to change");
    run_as_supervisor("pause").assert_success();
    run_as_supervisor("status").assert_success().assert_stdout_contains("run 1 is paused");
    for command_line in ["approve api", "trust", "new other"] {
        run_as_supervisor(command_line)
            .assert_exit_code(3)
            .assert_stderr_contains("cannot run this command");
    }
    let start_with_grant =
        env.write_plan(&format!("{}grant = ['Makefile']", API_TASK.replace("api", "b")));
    run_as_supervisor(&start_with_grant)
        .assert_exit_code(3)
        .assert_stderr_contains("the user's decision");
    env.run_team("chat").assert_exit_code(2).assert_stderr_contains("needs a terminal");
}
