//! Digests of serialized values. A renamed field changes them, which would revoke trust, void
//! verdicts and empty the gate cache in existing repositories.

use super::{open_database, query_strings};
use crate::pinned::assert_snapshot_file;
use crate::pinned::fixtures::{FULL_CONTRACT, SCRIPT_TASKS, create_project, create_strand};
use crate::support::env::TestEnv;

/// Sets every key of a gate, and one item of each kind that requires trust.
const FULL_POLICY: &str = r#"
agent = "command"

[[gate]]
name = "unit"
run = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > junit.xml"
inputs = ["src/**"]
timeout = "10m"
env = ["DATABASE_URL"]
alone = true
retries = 1
junit = "junit.xml"
only_new_failures = true

[[gate]]
name = "lint"
run = "true"
parallel = true

[worktree]
setup = "true"
copy = [".env"]

[sandbox]
writable = ["~/notes"]

[review]
always = ["security", "code", "design", "adversarial"]
scanner = "true"

[agents]
command = { kind = "command", run = "false" }
acp = { kind = "acp", run = "false" }
first = { kind = "claude", run = "false" }
second = { kind = "codex", run = "false" }

[mcp]
program = { command = "false", args = ["--stdio"], env = { LEVEL = "debug" } }
http = { url = "https://mcp.invalid", headers = { Accept = "application/json" } }
"#;

#[test]
fn trust_digests_format_is_stable() {
    let env = TestEnv::with_policy(FULL_POLICY);
    env.set_env("GIT_TEAM_TRUST", "");
    // Where there is no sandbox, its absence would be one more item to trust.
    env.get_main_checkout().run_git(["config", "team.sandbox.enabled", "false"]);
    env.run_team("trust").assert_success();
    let digests = query_strings(&open_database(&env), "SELECT content FROM trust ORDER BY 1");
    assert_snapshot_file("digests_trust", &digests.join("\n"));
}

#[test]
fn gate_digests_format_is_stable() {
    let env = TestEnv::with_policy(FULL_POLICY);
    env.get_directory(&env.root).write_file("contract.toml", FULL_CONTRACT);
    create_strand(&env, "api --contract ../contract.toml", &[("src/api.txt", "api\n")]);
    // The gates pass, and the required reviews are missing.
    env.run_team("gate api").assert_exit_code(1);
    let query = "SELECT 'basis ' || (verdict ->> 'basis') FROM strands
        UNION SELECT 'contract ' || (verdict ->> '$.docket.patch.contract') FROM strands
        ORDER BY 1";
    let digests = query_strings(&open_database(&env), query);
    assert_snapshot_file("digests_verdict", &digests.join("\n"));
}

/// Runners exchange results under these refs, whose names contain the digest of the plan.
#[test]
fn plan_digest_format_is_stable() {
    let env = create_project();
    let matrix = env
        .run_team(&format!("{} --matrix", env.write_plan(SCRIPT_TASKS)))
        .assert_success()
        .parse_json();
    assert_snapshot_file("digests_plan", &format!("{:#}", matrix["refs"]));
}

/// Contracts waive a secret by its fingerprint, and code scanning tracks an alert by its own.
#[test]
fn violation_fingerprints_format_is_stable() {
    let env = create_project();
    let token = format!("token = ghp_{}\n", "aB3dE6".repeat(6));
    create_strand(&env, "api", &[("src/token.txt", &token)]);
    let report = env.run_team("check api --json").assert_exit_code(1).parse_json();
    let sarif = env.run_team("check api --format sarif").assert_exit_code(1).parse_json();
    let rule = &report["checks"][0]["violations"][0]["rule"];
    let fingerprints = &sarif["runs"][0]["results"][0]["partialFingerprints"];
    assert_snapshot_file("digests_violation", &format!("{rule}\n{fingerprints}"));
}
