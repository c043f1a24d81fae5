//! Tests of the turn behavior that every adapter guarantees, run against each real agent.

use git_team::model::session::{ResumeToken, Usage};
use serde_json::json;

use crate::agent_env::AgentTestEnv;
use crate::mock_model::{ModelReply, call_shell_tool, call_write_tool, reply_done, reply_text};
use crate::one_turn::TurnOptions;

crate::for_each_agent!(
    resume_counts_each_token_once,
    resume_detects_unknown_session,
    guard_denies_tool_calls,
    guard_crash_denies_tool_call,
    read_only_role_cannot_write,
    settings_change_stops_turn,
    rate_limit_is_reported_as_provider_error,
    idle_timeout_excludes_running_tool,
    max_turns_stops_agent,
    message_is_delivered_or_returned_unread,
);

fn create_env(script: impl IntoIterator<Item = ModelReply>) -> AgentTestEnv {
    let env = AgentTestEnv::with_policy("");
    env.model.set_script("work", script);
    env
}

fn last_request_contains(env: &AgentTestEnv, text: &str) -> bool {
    env.model.get_requests("work").last().unwrap().contains_text(text)
}

fn resume_counts_each_token_once(agent: &str) {
    let env = create_env([
        call_write_tool("a.txt", "one\n"),
        reply_text("done"),
        call_shell_tool("cp a.txt b.txt"),
        reply_done(),
    ]);
    let first_turn = env.run_turn(agent, TurnOptions::default()).assert_exit_contains("Finished");
    assert_eq!(Usage { cost: None, ..first_turn.usage }, env.model.get_served_usage("work"));
    assert_eq!((first_turn.usage.cost.is_some(), &first_turn.answer), (agent == "claude", &None));

    let schema = Some(json!({"type": "object", "properties": {"status": {"type": "string"}}}));
    let follow_up = Some("The second prompt.".into());
    let second_turn = env.run_turn(
        agent,
        TurnOptions {
            follow_up,
            resume_token: first_turn.resume_token,
            schema,
            ..TurnOptions::default()
        },
    );
    let second_turn = second_turn.assert_exit_contains("Finished");
    assert_eq!(
        Usage { cost: None, ..first_turn.usage + second_turn.usage },
        env.model.get_served_usage("work")
    );
    assert_eq!(second_turn.answer.unwrap()["status"], "done");
    let conversation = env.model.get_requests("work").last().unwrap().body.to_string();
    assert_eq!(conversation.matches("The first prompt.").count(), 1);
    assert!(conversation.contains("The second prompt."));
    assert!(second_turn.transcript.contains("cp a.txt b.txt"), "{}", second_turn.transcript);
    assert_eq!(
        env.get_api_worktree().run_git(["status", "--short", "--ignored"]),
        "?? a.txt\n?? b.txt"
    );
}

fn resume_detects_unknown_session(agent: &str) {
    let resume_token = ResumeToken {
        session: "01a2d763-b5c5-49a1-a487-a5e8de05661e".into(),
        total: Usage::default(),
    };
    let turn_result = create_env([reply_text("done")]).run_turn(
        agent,
        TurnOptions { resume_token: Some(resume_token), ..TurnOptions::default() },
    );
    assert_eq!(turn_result.assert_exit_contains("SessionNotFound").resume_token, None);
}

fn guard_denies_tool_calls(agent: &str) {
    let env = create_env([
        call_write_tool("out.txt", "x\n"),
        call_shell_tool("touch out.txt"),
        call_write_tool("in.txt", "x\n"),
        reply_text("done"),
    ]);
    // The repository's settings disable all hooks and define a `SessionStart` hook.
    let hook = json!([{"hooks": [{"type": "command", "command": "touch theirs.txt"}]}]);
    let repo_settings = json!({"disableAllHooks": true, "hooks": {"SessionStart": hook}});
    env.get_main_checkout().commit_files(&[(".claude/settings.json", &repo_settings.to_string())]);
    env.install_script(
        "guard",
        r#"if grep -q out.txt; then echo "$1 $GIT_TEAM_STRAND" >&2; exit 2; fi"#,
    );
    let guard_command = Some(vec!["guard".into(), "it's outside of".into()]);
    env.run_turn(agent, TurnOptions { guard: guard_command, ..TurnOptions::default() })
        .assert_exit_contains("Finished");
    assert_eq!(env.get_api_worktree().run_git(["status", "--short", "--ignored"]), "?? in.txt");
    assert!(last_request_contains(&env, "it's outside of work"));
}

fn guard_crash_denies_tool_call(agent: &str) {
    let env = create_env([call_write_tool("a.txt", "x\n"), reply_text("done")]);
    env.run_turn(
        agent,
        TurnOptions { guard: Some(vec!["false".into()]), ..TurnOptions::default() },
    )
    .assert_exit_contains("Finished");
    assert!(
        !env.get_api_worktree().has_path("a.txt") && last_request_contains(&env, "could not run")
    );
}

fn read_only_role_cannot_write(agent: &str) {
    let env = create_env([
        call_write_tool("a.txt", "x\n"),
        call_shell_tool("touch b.txt; cat src/lib.txt"),
        reply_text("done"),
    ]);
    env.run_turn(agent, TurnOptions { read_only: true, ..TurnOptions::default() })
        .assert_exit_contains("Finished");
    assert_eq!(env.get_api_worktree().run_git(["status", "--short"]), "");
    assert!(last_request_contains(&env, "three"));
}

fn settings_change_stops_turn(agent: &str) {
    let env = create_env([call_shell_tool("sh edit.sh"), reply_text("done")]);
    env.get_api_worktree().write_file(
        "edit.sh",
        format!("cd ~/.{agent} && mkdir -p hooks && echo true > hooks/new.sh"),
    );
    env.run_turn(agent, TurnOptions::default())
        .assert_exit_contains("hooks/new.sh changed while the agent worked");
}

fn rate_limit_is_reported_as_provider_error(agent: &str) {
    create_env([ModelReply::HttpError(429)])
        .run_turn(agent, TurnOptions::default())
        .assert_exit_contains(r#"Provider { reason: "rate limited"#);
}

fn idle_timeout_excludes_running_tool(agent: &str) {
    // Must exceed the agent's startup time on a loaded machine.
    let idle_seconds = if agent == "gemini" { 12 } else { 4 };
    let env = create_env([call_shell_tool("sh slow.sh"), ModelReply::Hang]);
    env.get_api_worktree()
        .write_file("slow.sh", format!("sleep {} && touch slept", idle_seconds + 1));
    let stalled_turn = env
        .run_turn(agent, TurnOptions { idle_seconds: Some(idle_seconds), ..TurnOptions::default() })
        .assert_exit_contains("Stalled");
    assert!(env.get_api_worktree().has_path("slept"));

    env.model.set_script("work", [reply_text("done")]);
    let resumed_turn = env
        .run_turn(
            agent,
            TurnOptions { resume_token: stalled_turn.resume_token, ..TurnOptions::default() },
        )
        .assert_exit_contains("Finished");
    assert!(last_request_contains(&env, "slow.sh"));
    assert_eq!(
        (stalled_turn.usage + resumed_turn.usage).count_tokens(),
        env.model.get_served_usage("work").count_tokens()
    );
}

fn max_turns_stops_agent(agent: &str) {
    let env = create_env([call_shell_tool("sleep 0.2")]);
    env.run_turn(agent, TurnOptions { max_turns: Some(2), ..TurnOptions::default() })
        .assert_exit_contains("Failed");
    assert!(env.model.get_requests("work").len() <= 5);
}

fn message_is_delivered_or_returned_unread(agent: &str) {
    let env = create_env([call_shell_tool("sleep 1"), reply_text("done")]);
    let turn_result = env.run_turn(
        agent,
        TurnOptions { user_message: Some("Use tabs.".into()), ..TurnOptions::default() },
    );
    let is_delivered = last_request_contains(&env, "Use tabs.");
    let unread_count = turn_result.assert_exit_contains("Finished").unread_messages.len();
    assert_eq!(is_delivered, agent != "gemini");
    assert_eq!(unread_count, usize::from(!is_delivered));
}

#[test]
fn claude_applies_repository_instructions_and_deny_rules() {
    for file_name in ["CLAUDE.md", "AGENTS.md"] {
        let env = create_env([call_shell_tool("touch a.txt"), reply_text("done")]);
        let settings = r#"{"permissions": {"deny": ["Bash(touch *)"]}}"#;
        env.get_main_checkout().commit_files(&[
            (file_name, "Indent with zebras."),
            (".claude/settings.json", settings),
        ]);
        env.run_turn("claude", TurnOptions::default()).assert_exit_contains("Finished");
        assert!(
            last_request_contains(&env, "Indent with zebras.")
                && !env.get_api_worktree().has_path("a.txt")
        );
    }
}
