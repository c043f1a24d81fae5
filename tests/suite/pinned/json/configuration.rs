//! The commands for setup and memory.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::JsonOutputs;
use crate::pinned::fixtures::create_project;
use crate::support::env::TestEnv;

#[test]
fn init_json_is_stable() {
    let env = TestEnv::with_files(&[("README.md", "hello\n")]);
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("init --yes --test 'test -e README.md'");
    outputs.assert_snapshot("init");
}

#[test]
fn settings_json_is_stable() {
    let env = create_project();
    env.set_env("GIT_TEAM_TRUST", "");
    // Where there is no sandbox, its absence would be one more item to trust.
    env.get_main_checkout().run_git(["config", "team.sandbox.enabled", "false"]);
    env.set_env("GIT_TEAM_GATE_JOBS", "2");
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("trust --show");
    outputs.run_command("trust");
    outputs.run_command("trust --revoke");
    outputs.run_command("config set jobs 3");
    outputs.run_command("config get jobs");
    outputs.run_command("config list");
    outputs.run_command("config unset jobs");
    outputs.run_command_with_filter("config schema contract", |report| {
        report["schema"] = report["schema"]["type"].take();
    });
    outputs.assert_snapshot("settings");
}

#[test]
fn hooks_json_is_stable() {
    let env = create_project();
    env.run_team("new api").assert_success();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("hooks install");
    outputs.run_command("hooks status");
    outputs.run_command("hooks uninstall");
    outputs.run_command("hooks snippet husky");
    outputs.run_command("hooks install --agent claude");
    outputs.assert_snapshot("hooks");
}

#[test]
fn memory_json_is_stable() {
    let env = create_project();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("learn Regenerate the client --path 'src/**'");
    outputs.run_command("recall client");
    outputs.run_command("learn --archive regenerate-the-client");
    outputs.run_command("note --thread Cache the schema");
    outputs.run_command("note --to 1 Measure it first");
    outputs.run_command("note --task 1");
    outputs.run_command("note --close 1");
    outputs.run_command("note --decision Errors are values");
    outputs.run_command("note");
    outputs.assert_snapshot("memory");
}

#[test]
fn installation_json_is_stable() {
    let env = create_project();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command_with_filter("setup --dry-run --prefix ../prefix", |report| {
        report["files"].as_array_mut().unwrap().truncate(1);
    });
    // The findings depend on the machine.
    outputs.run_command_with_filter("doctor", |report| {
        let findings = report["findings"].as_array_mut().unwrap();
        findings.retain(|finding| finding["check"] == "git");
    });
    outputs.run_command("help");
    outputs.run_command("help merge");
    outputs.assert_snapshot("installation");
}

#[test]
fn interactive_commands_json_is_stable() {
    let env = create_project();
    let mut outputs = JsonOutputs::new(&env);
    outputs.run_command("watch");
    outputs.run_command("chat");
    outputs.run_command("merge --no-such-flag");
    outputs.assert_snapshot("interactive_commands");
}

#[test]
fn web_url_json_is_stable() {
    let env = create_project();
    let mut command = env.get_main_checkout().build_command("git-team");
    command.args(["web", "--json"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = command.spawn().unwrap();
    let first_line = BufReader::new(server.stdout.take().unwrap()).lines().next();
    server.kill().unwrap();
    server.wait().unwrap();

    let mut report: Value = serde_json::from_str(&first_line.unwrap().unwrap()).unwrap();
    let url = report["url"].take();
    assert!(url.as_str().unwrap().starts_with("http://"), "{url}");
    assert_eq!(report, json!({ "version": 1, "url": null, "can_act": false }));
}
