//! Tests a complete planned run with the real Claude Code in every role.

use serde_json::json;

use crate::agent_env::AgentTestEnv;
use crate::mock_model::{call_write_tool, reply_answer, reply_done};

#[test]
fn claude_plans_builds_reviews_and_verifies_high_risk_feature() {
    let env = AgentTestEnv::with_policy("[[gate]]\nname = 'unit'\nrun = '! grep -r BUG src'\n");
    let reply_approve = || reply_answer(json!({"verdict": "approve", "findings": []}));
    let task =
        json!({"name": "login", "role": "backend", "prompt": "Add it.", "allow": ["src/**"]});
    let security_finding =
        json!({"severity": "medium", "path": "src/login.txt", "issue": "it logs the password"});
    env.model.set_script("*/architect", [reply_answer(json!({"goal": "Log in", "task": [task]}))]);
    env.model.set_script("*/plan-reviewer", [reply_approve()]);
    env.model.set_script(
        "*/product-manager",
        [reply_answer(json!({"verdict": "approve", "criteria": ["The sixth try is refused"]}))],
    );
    env.model.set_script(
        "*/backend",
        [
            call_write_tool("src/login.txt", "new\n"),
            reply_done(),
            call_write_tool("src/mask.txt", "masked\n"),
            reply_done(),
        ],
    );
    env.model.set_script("*/code-reviewer", [reply_approve(), reply_approve()]);
    env.model.set_script(
        "*/security-reviewer",
        [
            reply_answer(json!({"verdict": "approve", "findings": [security_finding]})),
            reply_approve(),
        ],
    );
    env.model.set_script("*/verifier", [reply_approve()]);
    env.model.set_script("*/retro", [reply_done()]);

    env.run_team("start --agent claude --yes --merge 'add a rate-limited login'")
        .assert_success()
        .assert_stderr_contains("is vetoed");
    assert_eq!(env.get_main_checkout().read_file("src/mask.txt"), "masked\n");
    let get_last_request = |role: &str| env.model.get_requests(&format!("*/{role}")).pop().unwrap();
    assert!(get_last_request("backend").contains_text("it logs the password"));
    assert!(get_last_request("verifier").contains_text("The sixth try is refused"));
    assert!(!get_last_request("security-reviewer").contains_text("Did the task"));
    for role in ["architect", "backend", "security-reviewer"] {
        assert!(get_last_request(role).body["model"].as_str().unwrap().contains("opus"), "{role}");
    }
}
