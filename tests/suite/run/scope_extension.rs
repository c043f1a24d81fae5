//! Files that a builder needs outside the paths that the architect predicted.

use crate::support::env::TestEnv;

const START_COMMAND: &str = "start --tier 2 --max-attempts 1 'add exports'";

/// Creates a project whose plan has the task `csv` and its dependent `xml`. `script` runs for `csv`.
fn create_project(script: &str) -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent(&format!(
        "echo fine > src/$GIT_TEAM_STRAND.txt; [ $GIT_TEAM_STRAND = csv ] || exit 0\n{script}"
    ));
    env.set_role_script(
        "architect",
        r#"answer '{"goal":"Export","task":[
        {"name":"csv","prompt":"Add CSV.","allow":["src/csv.txt"],"forbid":["src/legacy.txt"]},
        {"name":"xml","prompt":"Add XML.","allow":["src/xml.txt"],"after":["csv"]}]}'"#,
    );
    env
}

#[test]
fn unowned_file_is_added_without_a_turn_and_reported_at_landing() {
    let env = create_project("echo csv > src/index.txt");
    env.run_team(&format!("{START_COMMAND} --yes")).assert_success();
    assert_eq!(env.count_role_turns("developer"), 2);
    for command in ["merge --dry-run", "merge"] {
        env.run_team(command)
            .assert_success()
            .assert_stdout_contains("with src/index.txt added to its contract");
    }
    assert_eq!(env.get_main_checkout().read_file("src/index.txt"), "csv\n");
}

#[test]
fn guard_and_tool_grant_unowned_file_during_the_turn() {
    let env = create_project(
        r#"for path in src/index.txt src/xml.txt; do
          printf '{"tool_name":"Write","cwd":"%s","tool_input":{"file_path":"%s"}}' $PWD $PWD/$path |
            $GIT_TEAM_GUARD >> ~/notes/guard 2>&1
        done
        echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"request_scope","arguments":{"paths":["src/list.txt"],"why":"x"}}}' |
          $GIT_TEAM_MCP > ~/notes/reply"#,
    );
    env.run_team(&format!("{START_COMMAND} --yes")).assert_success();
    let refusals = env.read_note("guard");
    assert!(refusals.contains("src/xml.txt is") && !refusals.contains("index.txt"), "{refusals}");
    assert!(env.read_note("reply").contains("now allows"), "{}", env.read_note("reply"));
    env.run_team("contract show csv")
        .assert_stdout_contains("src/index.txt")
        .assert_stdout_contains("src/list.txt");
}

#[test]
fn owned_forbidden_and_protected_files_are_not_added() {
    let env =
        create_project("echo x | tee src/xml.txt src/legacy.txt src/other.txt .gitattributes");
    env.run_team("new other --allow src/other.txt").assert_success();
    env.run_team(&format!("{START_COMMAND} --yes")).assert_exit_code(1);
    let output = env.run_team("check csv").assert_exit_code(1).stdout;
    for path in ["src/xml.txt", "src/legacy.txt", "src/other.txt", ".gitattributes"] {
        assert!(output.contains(path), "{path} is missing from {output}");
    }
}

#[test]
fn contract_that_the_user_edited_is_not_extended() {
    let env = create_project("echo csv > src/index.txt");
    env.run_team(START_COMMAND).assert_exit_code(3);
    env.set_env("GIT_EDITOR", "sed -i s/csv.txt/csv.*/");
    env.run_team("approve --edit").assert_success();
    env.run_team("resume").assert_exit_code(1);
    env.run_team("check csv").assert_exit_code(1).assert_stdout_contains("src/index.txt, outside");
}
