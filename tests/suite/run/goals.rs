//! `git team start "goal"` for goals that need no architect, and its `--merge` flag.

use crate::support::env::TestEnv;
use crate::support::fixtures::{API_TASK, POLICY};

#[test]
fn typo_fix_uses_one_session() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo Hello > README.md");
    env.run_team("start --merge 'fix the typo in README.md'")
        .assert_success()
        .assert_stdout_contains("landed");
    assert_eq!(env.read_note("sessions").lines().count(), 1);
    assert_eq!(env.get_main_checkout().read_file("README.md"), "Hello\n");
}

#[test]
fn empty_goal_is_usage_error_and_creates_no_state() {
    let env = TestEnv::with_project();
    for command_line in ["start", "start ''", "start ' '", "start T0:", "debug"] {
        env.run_team(command_line).assert_exit_code(2).assert_stderr_contains("the goal is empty");
    }
    assert!(!env.get_main_checkout().has_path(".git/team"));
}

#[test]
fn tier_0_change_to_auth_path_requires_security_review() {
    let env = TestEnv::with_project();
    env.set_fake_agent("mkdir -p src/auth; echo open > src/auth/check.txt");
    env.set_role_script("security-reviewer", r#"answer '{"verdict":"approve","findings":[{"severity":"medium","issue":"lets all in"}]}'"#);
    env.run_team("start --tier 0 --profile budget --merge 'fix a typo'")
        .assert_exit_code(1)
        .assert_stdout_contains("is vetoed by the security review: medium: lets all in");
    assert_eq!(env.count_role_turns("security-reviewer"), 3);
    assert!(!env.get_main_checkout().has_path("src/auth/check.txt"));
}

#[test]
fn exceeding_size_limit_raises_tier_without_using_attempt() {
    let env = TestEnv::with_project();
    env.set_fake_agent("for n in 1 2 3 4 5 6 7 8; do echo $n > src/$n.txt; done");
    env.run_team("start 'T0: tidy up'")
        .assert_success()
        .assert_stderr_contains("is now T1")
        .assert_stderr_contains("is now T2");
    assert_eq!(["code-reviewer", "verifier"].map(|role| env.count_role_turns(role)), [1, 1]);
    assert!(!env.has_note("tidy-up.2"));
}

#[test]
fn stub_in_small_change_triggers_code_review() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo 'fn f() { todo!() }' > src/f.rs");
    env.run_team("start 'T0: add f'").assert_success();
    assert!(env.read_note("code-reviewer.prompt").contains("src/f.rs:1: fn f() { todo!() }"));
}

#[test]
fn for_each_creates_one_task_per_file() {
    let env = TestEnv::with_project();
    let files: Vec<_> = (1..=7).map(|index| format!("docs/[{index}].md")).collect();
    env.get_main_checkout()
        .commit_files(&files.iter().map(|file| (file.as_str(), "old\n")).collect::<Vec<_>>());
    env.set_fake_agent(
        r#"echo new > "$(sed -n 's/^reword \(docs.*\)$/\1/p' $prompt | tail -n 1)""#,
    );
    env.run_team("start --for-each 'lib/**' 'reword {}'")
        .assert_exit_code(2)
        .assert_stderr_contains("no committed file matches");
    env.run_team("start --merge --for-each 'docs/*.md' 'reword {}'").assert_success();
    assert!(files.iter().all(|file| env.get_main_checkout().read_file(file) == "new\n"));
}

#[test]
fn dry_run_prints_prompts_and_starts_no_session() {
    let env = TestEnv::with_project();
    env.set_fake_agent("");
    let report = env
        .run_team("start --dry-run --json 'FULL: add a rate-limited login'")
        .assert_success()
        .parse_json();
    let prompts = report["prompts"].as_array().unwrap();
    let roles: Vec<_> = prompts.iter().map(|prompt| prompt["role"].as_str().unwrap()).collect();
    assert_eq!(roles, ["researcher", "product-manager", "architect"]);
    env.run_team(&format!("{} --dry-run", env.write_plan(API_TASK)))
        .assert_success()
        .assert_stdout_contains("Add the API.")
        .assert_stdout_contains("tokens");
    assert!(!env.has_note("sessions"));
    env.run_team("status").assert_success().assert_stdout_contains("no strands");
}

#[test]
fn merge_conflict_returns_to_agent_despite_blocked_sibling() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        r#"case $GIT_TEAM_STRAND in
        hopeless) answer '{"status":"blocked","summary":"No.","tried":["x"],"needs":"y"}' ;;
        *) if grep -q '^<<<<<<<' README.md; then echo both > README.md; else echo $GIT_TEAM_STRAND > README.md; fi ;;
        esac"#,
    );
    let format_task = |name| {
        format!(
            "[[task]]\nname = '{name}'\nprompt = 'Reword.'\nallow = ['{name}']\nshared = ['README.md']\n"
        )
    };
    let start_command = env.write_plan(&["one", "hopeless", "two"].map(format_task).concat());
    env.run_team(&format!("{start_command} --merge"))
        .assert_exit_code(1)
        .assert_stderr_contains("has conflicts in README.md");
    assert_eq!(env.get_main_checkout().read_file("README.md"), "both\n");
    assert_eq!(env.query_strand_state("hopeless"), "blocked");
}

#[test]
fn conflict_without_markers_requires_explicit_resolution() {
    for conflicting_command in [r"printf '\0theirs' > src/logo", "rm src/logo"] {
        let env = TestEnv::with_project();
        env.get_main_checkout().commit_files(&[("src/logo", "\0old")]);
        env.set_fake_agent(r"[ $GIT_TEAM_ATTEMPT != 1 ] || printf '\0mine' > src/logo");
        env.start_api_task("--max-attempts 2").assert_success();
        env.get_main_checkout()
            .run_shell(&format!("{conflicting_command}; git commit -qam Meanwhile"))
            .assert_success();
        env.run_team("merge").assert_exit_code(1);
        env.run_team("resume api")
            .assert_exit_code(1)
            .assert_stdout_contains("left conflict markers in UNRESOLVED-CONFLICTS");
        env.run_team("merge api --no-verify").assert_exit_code(1);

        env.set_fake_agent(
            "$(grep ^git UNRESOLVED-CONFLICTS | tail -n 1) > src/logo; rm UNRESOLVED-*",
        );
        env.run_team("tell api 'keep yours'").assert_success();
        env.run_team("resume api").assert_success();
        env.run_team("merge").assert_success();
        assert_eq!(env.get_main_checkout().read_file("src/logo"), "\0mine");
        assert!(!env.get_main_checkout().run_git(["log", "--name-only"]).contains("\nUNRESOLVED"));
    }
}

#[test]
fn strand_of_failed_command_merges_only_by_name() {
    let env = TestEnv::with_project();
    env.run_team(&env.write_plan("[[task]]\nname = 'a'\nrun = 'touch src/half; false'\n"))
        .assert_exit_code(1);
    env.run_team("merge --all").assert_stdout_contains("a is red");
    assert!(!env.get_main_checkout().has_path("src/half"));
    env.run_team("merge a").assert_success();
}

#[test]
fn combined_gate_failure_returns_to_later_agent() {
    let env = TestEnv::with_policy(
        &POLICY.replace("! grep -r BUG src", "test $(cat src/*.n | wc -l) -lt 2"),
    );
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    env.set_fake_agent("if [ $GIT_TEAM_ATTEMPT = 1 ]; then echo 1 > src/$GIT_TEAM_STRAND.n; else : > src/$GIT_TEAM_STRAND.n; fi");
    let format_task =
        |name| format!("[[task]]\nname = '{name}'\nprompt = 'Count.'\nallow = ['src/{name}.n']\n");
    env.run_team(&format!("{} --merge", env.write_plan(&["one", "two"].map(format_task).concat())))
        .assert_success();
    assert_eq!(
        [
            env.get_main_checkout().read_file("src/one.n"),
            env.get_main_checkout().read_file("src/two.n")
        ],
        ["1\n", ""]
    );
}

#[test]
fn skipped_test_requires_approval_after_one_retry() {
    let env = TestEnv::with_project();
    env.get_main_checkout().commit_files(&[("src/test_a.py", "def test_a():\n    assert a()\n")]);
    env.set_fake_agent(
        r#"printf '@pytest.mark.skip\ndef test_a():\n    assert a()\n' > src/test_a.py"#,
    );
    env.start_api_task("--merge")
        .assert_exit_code(3)
        .assert_stdout_contains("asks to remove or skip tests in src/test_a.py");
    assert!(env.read_note("api.2").contains("weakened-test") && !env.has_note("api.3"));
}

#[test]
fn initial_gates_require_approval_in_empty_repository() {
    let env = TestEnv::new();
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    let user_config = "agent = 'bot'\n[agents.bot]\nkind = 'command'\nrun = 'bot'\n";
    env.get_directory(env.root.join("home"))
        .write_file(".config/git-team/config.toml", user_config);
    env.install_script("bot", r#"[ $GIT_TEAM_ROLE = developer ] || { echo '{"verdict":"approve"}' > "$GIT_TEAM_ANSWER"; exit; }
        printf 'test:\n\tgrep hi greet\n' > Makefile; echo hi > greet"#);
    env.install_script("make", "grep hi greet");
    env.run_team("start --yes --merge 'T1: greet'")
        .assert_exit_code(3)
        .assert_stdout_contains("gate unit: make test")
        .assert_stdout_contains("with its Makefile");
    assert_eq!(env.get_main_checkout().run_git(["ls-files"]), "");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["ls-files"]), ".team/config.toml\nMakefile\ngreet");
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
}
