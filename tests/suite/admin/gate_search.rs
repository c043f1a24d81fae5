//! How `init` finds tests that pass, and reports the directories that they do not cover.

use super::detection::list_detected;
use crate::support::env::TestEnv;

const MAKEFILE: (&str, &str) = ("Makefile", "test:\n\t./test\nbuild:\n\t./build\n");

/// Configures the fake agent to answer with `answer`, in a project that has no config.
fn set_proposal(env: &TestEnv, answer: &str) {
    let user_config = "agent = 'bot'\n[agents.bot]\nkind = 'command'\nrun = 'bot'\n";
    env.get_directory(env.root.join("home"))
        .write_file(".config/git-team/config.toml", user_config);
    env.install_script(
        "bot",
        &format!("cat > /dev/null; printf '%s' '{answer}' > \"$GIT_TEAM_ANSWER\""),
    );
}

#[test]
fn tests_are_retried_after_build_and_with_ignored_env_file() {
    let env = TestEnv::with_files(&[MAKEFILE, (".gitignore", ".env*\nout\n")]);
    env.set_env("GIT_TEAM_TRUST", "");
    env.install_script(
        "make",
        "case $1 in build) touch out;; test) test -e out && test -e .env;; esac",
    );
    env.get_main_checkout().write_file(".env", "A=1\n");
    env.get_main_checkout().write_file(".env.production", "A=2\n");
    env.run_team("init --yes")
        .assert_success()
        .assert_stderr_contains("with a copy of your ignored");
    assert_eq!(list_detected(&env), ["build: make build", "unit: make test"]);
    let config = env.get_main_checkout().read_file(".team/config.toml");
    assert!(config.contains("copy = [") && !config.contains("production"), "{config}");
}

#[test]
fn failing_tests_are_excluded_only_after_confirmation() {
    let create_project = || {
        let env = TestEnv::with_files(&[MAKEFILE, (".gitignore", ".env\n")]);
        env.install_script("make", "test $1 = build");
        env.get_main_checkout().write_file(".env", "A=1\n");
        env
    };
    let env = create_project();
    env.run_team("init --yes").assert_success().assert_stderr_contains("turns unit green");
    assert_eq!(list_detected(&env), ["unit: make test", "build: make build"]);
    assert!(!env.get_main_checkout().read_file(".team/config.toml").contains(".env"));

    let env = create_project();
    env.get_main_checkout()
        .spawn_on_terminal("init")
        .answer_prompt("Leave unit out", "y")
        .answer_prompt("Commit .team/", "y")
        .wait_for_exit()
        .assert_success();
    assert_eq!(list_detected(&env), ["build: make build"]);
}

#[test]
fn failing_end_to_end_tests_are_kept_without_confirmation() {
    let env = TestEnv::with_files(&[("Makefile", "test:\n\t./test\ne2e:\n\t./browse\n")]);
    env.install_script("make", "test $1 = test");
    env.run_team("init --yes").assert_success().assert_stderr_contains("config unset gate.e2e");
    assert_eq!(list_detected(&env), ["unit: make test", "e2e: make e2e"]);
    env.run_team("config unset gate.e2e").assert_success();
    assert!(!env.get_main_checkout().read_file(".team/config.toml").contains("e2e"));
}

#[test]
fn agent_proposal_is_shown_for_trust_and_tried() {
    let env = TestEnv::with_files(&[("a.txt", "a\n")]);
    env.set_env("GIT_TEAM_TRUST", "");
    set_proposal(
        &env,
        r#"{"status":"done","summary":"","setup":"touch made","test":"test -e made"}"#,
    );
    env.run_team("init --yes").assert_exit_code(2).assert_stderr_contains("init --propose");
    env.get_main_checkout()
        .spawn_on_terminal("init")
        .answer_prompt("propose commands?", "y")
        .wait_for_text("test -e made")
        .answer_prompt("Trust these", "y")
        .answer_prompt("Commit .team/", "y")
        .wait_for_exit()
        .assert_success();
    assert_eq!(list_detected(&env), ["setup: touch made", "unit: test -e made"]);
    env.run_team("stats --csv --by role").assert_stdout_contains("\nrole,gate-finder,1,");
}

#[test]
fn proposal_replaces_failing_tests_only_if_it_is_safe_and_passes() {
    for (command, expected_message, expected_gate) in [
        ("test -e Makefile", "passed", "unit: test -e Makefile"),
        ("test -e absent", "do not pass either", "unit: make test"),
        ("true", "is a placeholder", "unit: make test"),
        ("npm publish", "deploys or publishes", "unit: make test"),
    ] {
        let env = TestEnv::with_files(&[("Makefile", "test:\n\t./test\n")]);
        env.install_script("make", "false");
        set_proposal(&env, &format!(r#"{{"status":"done","summary":"","test":"{command}"}}"#));
        env.run_team("init --yes --propose")
            .assert_success()
            .assert_stderr_contains(expected_message);
        assert_eq!(list_detected(&env), [expected_gate]);
    }
}

#[test]
fn init_and_merge_name_uncovered_directories() {
    let env = TestEnv::with_files(&[
        ("Cargo.toml", ""),
        ("src/lib.rs", ""),
        ("web/package.json", "{}"),
        ("web/src/a.ts", ""),
    ]);
    env.install_script("cargo", "echo 'test result: ok. 1 passed; 0 failed; 0 ignored'");
    env.run_team("init --yes")
        .assert_success()
        .assert_stderr_contains("no gate tests web/ (node)\n");
    for (name, path, is_covered) in [("a", "src/b.rs", true), ("b", "web/src/b.ts", false)] {
        env.run_team(&format!("new {name}")).assert_success();
        env.get_worktree(name).commit_files(&[(path, "\n")]);
        let output = env.run_team(&format!("merge {name}")).assert_success();
        assert_eq!(
            !output.stderr.contains("no gate tests the changes in web/"),
            is_covered,
            "{}",
            output.stderr
        );
    }
}

#[test]
fn starter_rules_are_omitted_if_project_has_instructions() {
    for path in ["AGENTS.md", "CLAUDE.md"] {
        let env = TestEnv::with_files(&[(path, "Use tabs.\n")]);
        env.run_team("init --yes --test true").assert_success();
        assert_eq!(env.get_main_checkout().run_git(["ls-files", ".team"]), ".team/config.toml");
    }
}
