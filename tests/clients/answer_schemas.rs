//! Tests that Claude Code validates an answer against the role's schema before returning it.

use git_team::model::session::answer::AnswerSchema;
use serde_json::json;

use crate::agent_env::AgentTestEnv;
use crate::mock_model::reply_answer;
use crate::one_turn::TurnOptions;

#[test]
fn claude_accepts_schemas_and_retries_invalid_answer() {
    let finding = json!({"severity": "low", "line": 3, "issue": "x"});
    let task = json!({"name": "a", "prompt": "p", "allow": ["src/**"]});
    for (answer_schema, valid_answer) in [
        (AnswerSchema::Builder, json!({"status": "done", "summary": "x"})),
        (AnswerSchema::Reviewer, json!({"verdict": "approve", "findings": [finding]})),
        (AnswerSchema::Planner, json!({"goal": "g", "task": [task]})),
    ] {
        let env = AgentTestEnv::with_policy("");
        env.model.set_script(
            "work",
            [reply_answer(json!({"verdict": "lgtm"})), reply_answer(valid_answer.clone())],
        );
        let turn_result = env.run_turn(
            "claude",
            TurnOptions { schema: Some(answer_schema.to_json_schema()), ..TurnOptions::default() },
        );
        assert_eq!(
            turn_result.assert_exit_contains("Finished").answer,
            Some(valid_answer),
            "{answer_schema}"
        );
    }
}
