//! A cached result lasts only as long as everything that produced it.

use super::create_gated_project;

#[test]
fn pass_is_invalidated_by_program_variable_or_again_flag() {
    let env = create_gated_project("echo run >> ~/notes/runs; wrapper", "", "");
    env.install_script("wrapper", "linter");
    env.install_script("linter", "true");
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    let count_gate_runs = |command_line: &str| {
        env.run_team(command_line).assert_success();
        env.take_gate_run_count()
    };
    assert_eq!(count_gate_runs("gate a"), 1);
    env.set_env("SSH_TTY", "/dev/pts/9");
    env.get_main_checkout().run_git(["team", "gate", "a"]);
    assert_eq!(count_gate_runs("gate a"), 0);
    assert_eq!(count_gate_runs("gate a --again"), 1);
    env.set_env("LINTER_FLAGS", "--strict");
    assert_eq!(count_gate_runs("gate a"), 1);
    env.install_script("linter", "test ! -e src/a");
    assert_eq!(env.run_merge("a"), "; a:gate");
}

#[test]
fn machine_failure_is_not_cached() {
    let env = create_gated_project(
        "test -e ~/notes/freed -o ! -e src/a || cat README.md > /dev/full",
        "",
        "",
    );
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.run_team("gate a")
        .assert_exit_code(1)
        .assert_stdout_contains("the machine may be the cause");
    assert_eq!(env.run_merge("a"), "; a:gate");
    env.release_barrier("freed");
    assert_eq!(env.run_merge("a"), "a");
}

#[test]
fn reads_history_caches_by_commit() {
    for (gate_keys, expected_code) in [("", 0), ("reads_history = true", 1)] {
        let env = create_gated_project("! git log -1 --format=%s | grep WIP", gate_keys, "");
        env.create_strand_with_commit("a", &[("src/a", "a")]);
        env.run_team("gate a").assert_success();
        env.get_worktree("a").run_git(["commit", "-q", "--amend", "-m", "WIP"]);
        env.run_team("gate a").assert_exit_code(expected_code);
    }
}

#[test]
fn pass_is_reused_with_active_venv_and_session_variables() {
    let env = create_gated_project("echo run >> ~/notes/runs; ls", "", "");
    let checkout = env.get_main_checkout();
    checkout.commit_files(&[(".gitignore", ".venv\n")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.run_team("gate a").assert_success();
    checkout
        .run_shell(
            "mkdir -p .venv/bin && touch .venv/bin/ls && chmod +x .venv/bin/ls &&
            PATH=$PWD/.venv/bin:$PATH VIRTUAL_ENV=$PWD/.venv VIRTUAL_ENV_PROMPT=venv DISPLAY=:7 \
            WARP_SESSION_ID=1 __MISE_SESSION=1 git team gate a",
        )
        .assert_success();
    assert_eq!(env.take_gate_run_count(), 1);
}
