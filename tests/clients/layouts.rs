//! Runs the end-to-end workflow in each repository layout that needs an external program or a
//! different git version.

use std::path::Path;

use crate::agent_env::{get_installed_path, link_system_program};
use crate::support::env::TestEnv;
use crate::support::workflow::{WorkflowScenario, commit_project_files, create_workflow_project};

#[test]
fn workflow_supports_git_lfs() {
    let env = create_workflow_project("grep -q ^large art.bin");
    link_system_program(&env, "git-lfs");
    env.get_main_checkout().run_shell("git lfs install && git lfs track '*.bin'").assert_success();
    env.get_main_checkout().commit_files(&[("art.bin", "large 1\n")]);
    WorkflowScenario::new(&env, "repo")
        .with_manual_command("echo large 2 > art.bin")
        .run_workflow();
    assert_eq!(env.get_main_checkout().read_file("art.bin"), "large 2\n");
    assert!(
        env.get_main_checkout()
            .run_git(["show", "main:art.bin"])
            .starts_with("version https://git-lfs")
    );
    env.get_main_checkout().run_git(["lfs", "fsck"]);
}

#[test]
fn workflow_signs_every_commit() {
    let env = create_workflow_project("true");
    link_system_program(&env, "ssh-keygen");
    let main_checkout = env.get_main_checkout();
    main_checkout
        .run_shell(
            r#"ssh-keygen -q -t ed25519 -N '' -f ~/key &&
        echo "test@example.com $(cat ~/key.pub)" > ~/signers &&
        git config gpg.format ssh && git config user.signingKey ~/key &&
        git config gpg.ssh.allowedSignersFile ~/signers && git config commit.gpgSign true"#,
        )
        .assert_success();
    let unsigned_commit = main_checkout.run_git(["rev-parse", "main"]);
    WorkflowScenario::new(&env, "repo").run_workflow();
    // The reflog includes the undone merge, so this covers strand commits, syncs, merges and squashes.
    let log_command =
        format!("git log --format='%G? %s' $(git log -g --format=%H main) ^{unsigned_commit}");
    let log = main_checkout.run_shell(&log_command).assert_success().stdout;
    assert!(log.lines().count() == 11 && log.lines().all(|line| line.starts_with("G ")), "{log}");
}

/// Runs the workflow with the git at `git_path`, and returns the output of `git version`.
fn run_workflow_with_git(git_path: &Path) -> String {
    let env = TestEnv::new();
    env.install_script("git", &format!("exec {git_path:?} \"$@\""));
    commit_project_files(&env.get_main_checkout(), "true");
    WorkflowScenario::new(&env, "repo").run_workflow();
    env.get_main_checkout().run_git(["version"])
}

#[test]
fn workflow_supports_minimum_git_version() {
    assert_eq!(
        run_workflow_with_git(&get_installed_path("oldest-git/env/bin/git")),
        "git version 2.33.0"
    );
}

#[test]
fn workflow_supports_system_git() {
    run_workflow_with_git(Path::new("/usr/bin/git"));
}

/// Processes in a container's PID namespace have session ID 0.
#[test]
fn killed_watchdog_is_reported_in_pid_namespace() {
    let env = create_workflow_project("true");
    link_system_program(&env, "unshare");
    env.set_env("GIT_TEAM_SANDBOX_ENABLED", "false");
    let plan = "goal = 'Test'\n[[task]]\nname = 'work'\nrun = 'kill -9 $PPID; sleep 600'\n";
    env.get_directory(&env.root).write_file("plan.toml", plan);
    let start_command = "unshare --pid --fork --mount-proc git-team start --plan ../plan.toml";
    env.get_main_checkout().run_shell(start_command).assert_exit_code(1);
    env.run_team("log work").assert_success().assert_stdout_contains("signal 9");
}
