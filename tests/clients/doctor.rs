//! Tests that `doctor` queries the login state of the real agents.

use crate::agent_env::{AGENTS, AgentTestEnv};

#[test]
fn doctor_reports_login_state_for_each_agent() {
    let env = AgentTestEnv::with_policy("no_gates = true");
    let read_levels = |exit_code| {
        let report = env.run_team("doctor --json").assert_exit_code(exit_code).parse_json();
        let findings = report["findings"].as_array().unwrap();
        let find_level = |agent| {
            let agent_finding =
                findings.iter().find(|finding| finding["check"] == format!("agent {agent}"));
            agent_finding.unwrap()["level"].clone()
        };
        AGENTS.map(find_level)
    };
    assert_eq!(read_levels(0), ["ok"; 3]);

    for variable in
        ["ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"]
    {
        env.set_env(variable, "");
    }
    env.get_main_checkout()
        .run_shell("rm ~/.gemini/settings.json ~/.codex/config.toml")
        .assert_success();
    assert_eq!(read_levels(1), ["problem"; 3]);
}
