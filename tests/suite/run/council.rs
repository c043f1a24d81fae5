//! The bug council, started by repeated gate failures or by `git team debug`.

use crate::support::env::TestEnv;

const LENSES: [&str; 5] =
    ["root-cause", "archaeologist", "pattern-matcher", "systems-thinker", "adversarial-tester"];

/// Installs a script for each lens that reports a distinct cause and ranks diagnosis 3 first.
fn set_council_scripts(env: &TestEnv) {
    for lens in LENSES {
        let script = r#"answer '{"status":"done","cause":"blame LENS","fix":"mend","test_command":"sh tests/check.sh","ranking":[3,1,2,4,5]}'"#;
        env.set_role_script(lens, &script.replace("LENS", lens));
    }
}

#[test]
fn council_diagnosis_fixes_repeated_gate_failure() {
    let env = TestEnv::with_project();
    set_council_scripts(&env);
    env.set_fake_agent("if grep -q 'blame pattern-matcher' $prompt; then echo fine; else echo BUG; fi > src/api.txt");
    env.start_api_task("").assert_success();
    assert_eq!((env.count_role_turns("developer"), env.count_role_turns("root-cause")), (5, 2));
    let prompt = env.read_note("root-cause.prompt");
    assert!(prompt.contains("src/api.txt:BUG") && prompt.contains("blame systems-thinker"));
}

#[test]
fn debug_requires_test_to_fail_before_fix_and_pass_after() {
    let env = TestEnv::with_project();
    set_council_scripts(&env);
    env.set_fake_agent(
        r#"mkdir -p tests; echo >> ~/notes/steps
        case $(wc -l < ~/notes/steps) in
        1) echo true > tests/check.sh ;;
        2) echo 'test -e src/fix.txt' > tests/check.sh ;;
        3) echo 'exit 0' > tests/check.sh ;;
        4) echo 'test -e src/fix.txt' > tests/check.sh; echo 'half' > src/other.txt ;;
        5) echo mended > src/fix.txt ;;
        esac"#,
    );
    env.run_team("debug --full --merge 'export drops a row'")
        .assert_success()
        .assert_stderr_contains("has a regression test that passes before any fix")
        .assert_stderr_contains("has a regression test that fails before the fix")
        .assert_stderr_contains("now passes without the fix")
        .assert_stderr_contains("fails the gate done_when");
    assert_eq!(env.get_main_checkout().read_file("tests/check.sh"), "test -e src/fix.txt\n");
    assert!(env.get_main_checkout().has_path("src/fix.txt"));
}

#[test]
fn debug_requires_diagnosis_and_approval_for_unsandboxed_test() {
    let env = TestEnv::with_project();
    env.set_fake_agent("");
    env.run_team("debug 'it hangs'")
        .assert_exit_code(1)
        .assert_stdout_contains("got no diagnosis from the council");
    set_council_scripts(&env);
    env.set_env("GIT_TEAM_SANDBOX_ENABLED", "false");
    let debugger_turn_count = env.count_role_turns("debugger");
    env.run_team("debug --full 'it hangs'")
        .assert_exit_code(3)
        .assert_stdout_contains("with no sandbox: sh tests/check.sh");
    assert_eq!(env.count_role_turns("debugger"), debugger_turn_count);
}

const DEBUGGER_SCRIPT: &str = r#"mkdir -p tests; echo 'touch ~/notes/tested; test -e src/fix.txt' > tests/check.sh
    if grep -q 'Now fix the cause' $prompt; then echo mended > src/fix.txt
    else answer '{"status":"done","summary":"Add a test.","test_command":"sh tests/check.sh"}'; fi"#;

#[test]
fn simple_bug_takes_one_debugger_and_one_reviewer() {
    let env = TestEnv::with_project();
    env.set_fake_agent(DEBUGGER_SCRIPT);
    env.run_team("debug --merge 'export drops a row'")
        .assert_success()
        .assert_stderr_contains("has a regression test that fails before the fix");
    assert_eq!(env.read_note("sessions"), "debugger\ndebugger\ncode-reviewer\n");
    assert!(env.get_main_checkout().has_path("src/fix.txt"));
}

#[test]
fn unsandboxed_test_command_of_debugger_waits_for_approval() {
    let env = TestEnv::with_project();
    env.set_fake_agent(DEBUGGER_SCRIPT);
    env.set_env("GIT_TEAM_SANDBOX_ENABLED", "false");
    env.run_team("debug --merge 'export drops a row'")
        .assert_exit_code(3)
        .assert_stdout_contains("with no sandbox: sh tests/check.sh");
    assert!(!env.has_note("tested"));
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.count_role_turns("debugger"), 2);
    assert!(env.get_main_checkout().has_path("src/fix.txt"));
}

#[test]
fn blocked_debugger_gets_council_whose_majority_needs_no_vote() {
    let env = TestEnv::with_project();
    let causes =
        ["src/b.rs:9 is", "`src/a.rs:40` is", "at src/a.rs:41,", "./src/a.rs:40-44", "none"];
    for (lens, cause) in LENSES.into_iter().zip(causes) {
        let answer =
            format!(r#"{{"status":"done","cause":"{cause}","test_command":"sh tests/check.sh"}}"#);
        env.set_role_script(lens, &format!("answer '{answer}'"));
    }
    env.set_fake_agent(&format!(
        r#"if grep -q 'Cause: .src/a.rs:40' $prompt; then {DEBUGGER_SCRIPT}
        else answer '{{"status":"blocked","summary":"No.","tried":["x"],"needs":"y"}}'; fi"#
    ));
    env.run_team("debug 'export drops a row'").assert_success();
    assert_eq!(LENSES.map(|lens| env.count_role_turns(lens)), [1; 5]);
    assert_eq!(env.count_role_turns("debugger"), 3);
}
