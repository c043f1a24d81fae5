//! `git team init`, and the first run in a repository that has no config.

use crate::support::env::TestEnv;

const CONFIG_PATH: &str = ".team/config.toml";
const TASK: &str = "[[task]]\nname = 'a'\nrun = 'touch a'\n";
const MAKEFILE: &str =
    "lint:\n\t./lint\ntest:\n\t./test\ne2e:\n\t@echo TODO\nsmoke:\n\t./smoke\nbuild:\n\t./build\n";

/// Creates a project with no config. Its `lint` target fails, `e2e` is a placeholder, and `smoke`
/// runs a program that is not installed.
fn create_unconfigured_project() -> TestEnv {
    let env = TestEnv::with_files(&[("Makefile", MAKEFILE), ("a.txt", "a\n"), ("b.txt", "b\n")]);
    env.set_env("GIT_TEAM_TRUST", "");
    env.install_script(
        "make",
        "case $1 in lint) echo 'error: untidy'; exit 1;; smoke) absent;; esac",
    );
    env
}

fn list_gate_names(env: &TestEnv) -> Vec<String> {
    let report = env.run_team("config list gate --json").assert_success().parse_json();
    let keys = report["settings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|setting| setting["key"].as_str().unwrap());
    keys.map(|key| key.split('.').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn init_enables_passing_gates_and_documents_excluded_gates() {
    let env = create_unconfigured_project();
    env.run_team("init")
        .assert_exit_code(3)
        .assert_stderr_contains("make lint")
        .assert_stderr_contains("--yes");
    assert!(
        !env.get_main_checkout().has_path(".team")
            && !env.get_directory(&env.root).has_path("repo.team")
    );

    let report = env
        .run_team("init --yes --json")
        .assert_success()
        .assert_stderr_contains("error: untidy")
        .parse_json();
    assert_eq!(report["commit"], env.get_main_checkout().run_git(["rev-parse", "HEAD"]));
    assert_eq!(list_gate_names(&env), ["unit", "build"]);
    let config = env.get_main_checkout().read_file(CONFIG_PATH);
    for expected_text in
        ["is a placeholder", "failed its trial run", "could not start", "# run = \"make lint\""]
    {
        assert!(config.contains(expected_text), "{config}");
    }
    env.run_team("init").assert_success().assert_stdout_contains("main is set up");
    assert_eq!(env.get_main_checkout().run_git(["rev-list", "--count", "HEAD"]), "2");
    env.run_team(&env.write_plan(TASK)).assert_success();
}

#[test]
fn init_commit_preserves_staged_unstaged_and_untracked_changes() {
    let env = create_unconfigured_project();
    let checkout = env.get_main_checkout();
    checkout
        .run_shell(
            "echo staged >> a.txt; git add a.txt; echo unstaged >> a.txt; git mv b.txt c.txt
        echo new > new.txt; echo later > later.txt; git add -N later.txt
        git config merge.autoStash true; git config merge.ff false",
        )
        .assert_success();
    let capture_state = || {
        checkout.run_shell(
            "git status --porcelain; git diff; git diff --cached; git stash list; cat .git/config",
        )
    };
    let original_state = capture_state().assert_success().stdout;
    env.run_team("init --yes")
        .assert_success()
        .assert_stderr_contains("agents will not see your uncommitted edits to a.txt");
    assert_eq!(capture_state().stdout, original_state);
    let committed_paths = checkout.run_git(["show", "--format=", "--name-only"]);
    assert_eq!(committed_paths, ".team/config.toml\n.team/rules/general.md");
}

#[test]
fn init_does_not_overwrite_existing_files() {
    let env = create_unconfigured_project();
    let checkout = env.get_main_checkout();
    checkout.write_file(CONFIG_PATH, "no_gates = true\n");
    env.run_team("init --yes").assert_exit_code(3).assert_stderr_contains("git add :/.team");
    env.run_team(&env.write_plan(TASK))
        .assert_exit_code(3)
        .assert_stderr_contains("apply only once they are committed");
    assert_eq!(checkout.read_file(CONFIG_PATH), "no_gates = true\n");

    checkout.run_shell("rm .team/config.toml").assert_success();
    checkout.write_file(".team/rules/general.md", "mine\n");
    env.run_team("init --yes").assert_success();
    assert_eq!(checkout.read_file(".team/rules/general.md"), "mine\n");
    assert_eq!(checkout.run_git(["show", "--format=", "--name-only"]), CONFIG_PATH);
}

#[test]
fn init_does_not_commit_during_merge_or_without_confirmation() {
    let env = create_unconfigured_project();
    let checkout = env.get_main_checkout();
    checkout
        .run_shell(
            "git switch -qc side; touch s; git add s; git commit -qm s; git switch -q main
        git merge -q --no-ff --no-commit side",
        )
        .assert_success();
    env.run_team("init --yes")
        .assert_exit_code(1)
        .assert_stderr_contains("merge is in progress")
        .assert_stderr_contains("--no-commit");
    env.run_team("init").assert_success().assert_stdout_contains("apply once committed");
    assert!(checkout.has_path(CONFIG_PATH));
    assert_eq!(checkout.run_git(["rev-list", "--count", "HEAD"]), "1");
}

#[test]
fn init_commits_to_target_that_is_not_checked_out() {
    let env = create_unconfigured_project();
    env.get_main_checkout().run_git(["branch", "other"]);
    env.run_team("init --yes --target other").assert_success();
    env.get_main_checkout().run_git(["cat-file", "-e", "other:.team/config.toml"]);
    assert!(!env.get_main_checkout().has_path(".team"));
}

#[test]
fn failing_gates_stay_enabled_with_keep_red_or_if_none_passes() {
    let env = create_unconfigured_project();
    env.run_team("init --yes --keep-red").assert_success();
    assert_eq!(list_gate_names(&env), ["lint", "unit", "build", "smoke"]);

    let env = TestEnv::with_files(&[("a.txt", "a\n")]);
    env.run_team("init --yes --test false")
        .assert_success()
        .assert_stderr_contains("nothing can land until");
    assert_eq!(list_gate_names(&env), ["unit"]);
}

#[test]
fn init_omits_starter_rules_that_fail_gate() {
    let env = create_unconfigured_project();
    env.install_script("make", "[ $1 != lint ] || [ ! -e .team/rules ]");
    env.run_team("init --yes").assert_success().assert_stderr_contains("without the starter rules");
    assert_eq!(env.get_main_checkout().run_git(["show", "--format=", "--name-only"]), CONFIG_PATH);
    assert_eq!(list_gate_names(&env), ["lint", "unit", "build", "smoke"]);
}

#[test]
fn flags_specify_undetected_setup_and_test_commands() {
    let env = TestEnv::with_files(&[("go.work", ""), ("tsconfig.json", "{}")]);
    env.run_team("init --yes").assert_exit_code(2).assert_stderr_contains("--test");
    env.run_team("init --yes --setup 'echo no network; false' --test true")
        .assert_exit_code(1)
        .assert_stderr_contains("\n    no network");
    assert!(!env.get_main_checkout().has_path(".team"));
    env.run_team("init --yes --setup 'touch made' --test 'test -e made'")
        .assert_success()
        .assert_stderr_contains("passed");
    assert_eq!(env.get_main_checkout().run_git(["ls-files", ".team/rules"]).lines().count(), 3);
    assert!(
        env.get_main_checkout().has_path(".team/rules/go.md")
            && env.get_main_checkout().has_path(".team/rules/typescript.md")
    );
    env.run_team("init --test false").assert_exit_code(2).assert_stderr_contains("config set");

    let env = TestEnv::with_files(&[("a.txt", "a\n")]);
    env.run_team("init --yes --no-gates").assert_success();
    env.run_team(&env.write_plan(TASK)).assert_success();
}

#[test]
fn first_run_prompts_for_trust_runs_gates_and_commits_config() {
    let env = create_unconfigured_project();
    env.install_script("codex", "touch ~/started");
    let start_command = env.write_plan(TASK);
    let spawn_start = || {
        env.get_main_checkout()
            .spawn_on_terminal(&start_command)
            .wait_for_text("make test")
            .wait_for_text("codex")
    };
    spawn_start().answer_prompt("Trust these", "n").wait_for_exit().assert_exit_code(3);
    assert!(
        !env.get_directory(&env.root).has_path("repo.team")
            && !env.get_directory(&env.root).has_path("home/started")
    );

    let terminal = spawn_start().answer_prompt("Trust these", "y").wait_for_text("error: untidy");
    terminal
        .answer_prompt("Leave lint and smoke out", "y")
        .answer_prompt("Commit .team/", "y")
        .wait_for_exit()
        .assert_success();
    assert_eq!(env.query_strand_state("a"), "green");
    assert!(env.get_worktree("a").has_path(CONFIG_PATH));
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
}

#[test]
fn first_run_prompts_again_after_setup_failure() {
    let env = TestEnv::with_files(&[
        ("package.json", r#"{"scripts": {"test": "x"}}"#),
        ("yarn.lock", ""),
    ]);
    env.set_env("GIT_TEAM_TRUST", "");
    let spawn_start = || env.get_main_checkout().spawn_on_terminal(&env.write_plan(TASK));
    spawn_start()
        .answer_prompt("Trust these", "y")
        .wait_for_exit()
        .assert_exit_code(128)
        .assert_stdout_contains("install yarn");
    env.install_script("yarn", "true");
    spawn_start().answer_prompt("Commit .team/", "y").wait_for_exit().assert_success();
}

#[test]
fn declined_commit_uses_detected_gates_without_prompting_again() {
    let env = create_unconfigured_project();
    env.install_script("make", "true");
    let terminal = env.get_main_checkout().spawn_on_terminal(&env.write_plan(TASK));
    terminal
        .answer_prompt("Trust these", "y")
        .answer_prompt("Commit .team/", "n")
        .wait_for_exit()
        .assert_success();
    env.get_main_checkout()
        .spawn_on_terminal(&env.write_plan(&TASK.replace("'a'", "'b'")))
        .wait_for_exit()
        .assert_success();
    assert!(!env.get_main_checkout().has_path(".team"));
}

#[test]
fn first_run_prompts_for_test_command_if_none_is_detected() {
    let env = TestEnv::with_files(&[("a.txt", "a\n")]);
    let terminal = env.get_main_checkout().spawn_on_terminal(&env.write_plan(TASK));
    terminal
        .answer_prompt("runs the tests?", "test -e a.txt")
        .answer_prompt("Commit .team/", "y")
        .wait_for_exit()
        .assert_success();
    assert_eq!(env.run_team("config get gate.unit.run").assert_success().stdout, "test -e a.txt\n");
}

#[test]
fn start_warns_about_uncommitted_files_except_plan() {
    let env = TestEnv::with_project();
    env.get_main_checkout().write_file("plan.toml", TASK);
    env.get_main_checkout().write_file("src/new.txt", "new\n");
    env.get_main_checkout().write_file(".team/rules/mine.md", "Be brief.\n");
    let output = env
        .run_team("start --plan plan.toml")
        .assert_success()
        .assert_stderr_contains("edits to src/new.txt\n");
    output.assert_stderr_contains("apply only once they are committed");
}
