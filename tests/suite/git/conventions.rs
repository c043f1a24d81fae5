//! Tests of git's command-line conventions: the pager, color, advice, `-C` and closed pipes.

use crate::support::env::{CommandOutput, TestEnv};

const ANSI_ESCAPE_PREFIX: &str = "\x1b[";

fn create_strand_with_large_diff() -> TestEnv {
    let env = TestEnv::with_project();
    env.run_team("new api --allow src").assert_success();
    env.get_worktree("api").write_file("src/lib.txt", "new\n".repeat(50_000));
    env
}

#[test]
fn long_output_uses_git_pager() {
    let env = create_strand_with_large_diff();
    env.install_script("pg", "echo \"paged $1 $LESS\"; head -n 1");
    env.get_main_checkout().run_git(["config", "core.pager", "pg configured"]);
    let run_on_terminal = |command_line| {
        env.get_main_checkout().spawn_on_terminal(command_line).wait_for_exit().assert_success()
    };
    run_on_terminal("diff api").assert_stdout_contains("paged configured FRX\ndiff --git");
    for command_line in
        ["log", "report", "help tutorial", "merge --help", "start --dry-run fix a typo"]
    {
        run_on_terminal(command_line).assert_stdout_contains("paged configured");
    }
    for command_line in ["status", "log --json", "path api"] {
        assert!(!run_on_terminal(command_line).stdout.contains("paged"), "{command_line}");
    }
    assert!(!env.run_team("log").assert_success().stdout.contains("paged"));

    env.set_env("GIT_PAGER", "pg chosen");
    env.set_env("LESS", "S");
    run_on_terminal("log").assert_stdout_contains("paged chosen S");
    env.set_env("GIT_PAGER", "missing --flag");
    run_on_terminal("report").assert_stdout_contains("there has been no run yet");
    env.set_env("GIT_PAGER", "pg");
    env.get_main_checkout().run_git(["config", "pager.team", "false"]);
    assert!(!run_on_terminal("log").stdout.contains("paged"));
}

#[test]
fn sigint_is_ignored_while_pager_runs() {
    let env = create_strand_with_large_diff();
    env.set_env("GIT_PAGER", "kill -INT $PPID; cat");
    env.get_main_checkout()
        .spawn_on_terminal("report")
        .wait_for_exit()
        .assert_success()
        .assert_stdout_contains("no run yet");
}

#[test]
fn color_follows_git_config_and_no_color() {
    let env = create_strand_with_large_diff();
    let has_color = |script: &str| {
        env.get_main_checkout()
            .run_shell(script)
            .assert_success()
            .stdout
            .contains(ANSI_ESCAPE_PREFIX)
    };
    assert!(!has_color("git team status") && !has_color("git team diff api"));
    assert!(has_color("git -c color.ui=always team status"));
    assert!(has_color("git -c color.ui=always team diff api"));
    assert!(has_color("git -c color.ui=always team check --base main --head team/api"));
    assert!(!has_color("git -c color.ui=always -c color.team=never team status"));
    assert!(!has_color("git -c color.ui=always team status --json"));

    // `git --paginate` sets this variable to indicate that the pipe leads to a pager.
    env.set_env("GIT_PAGER_IN_USE", "true");
    for command_line in ["status", "help"] {
        assert!(has_color(&format!("git team {command_line}")));
        assert!(!has_color(&format!("git -c color.ui=false team {command_line}")));
        assert!(!has_color(&format!("NO_COLOR=1 git -c color.ui=auto team {command_line}")));
    }
}

#[test]
fn git_advice_variable_disables_hints() {
    let env = TestEnv::with_project();
    env.run_team("path nobody").assert_stderr_contains("hint: ");
    env.set_env("GIT_ADVICE", "0");
    assert!(!env.run_team("path nobody").assert_stderr_contains("error: ").stderr.contains("hint"));
}

#[test]
fn dash_c_sets_directory_for_command_and_relative_paths() {
    let env = create_strand_with_large_diff();
    env.get_main_checkout().write_file("src/contract.toml", "allow = ['docs']\n");
    let parent_directory = env.get_directory(&env.root);
    parent_directory
        .run_shell("git -C repo/src team new docs --contract contract.toml")
        .assert_success();
    parent_directory
        .run_shell("git -C repo.team/docs team contract show")
        .assert_success()
        .assert_stdout_contains("docs");
    assert_eq!(
        parent_directory.run_git(["-C", "repo.team/api", "team", "path", "--main"]),
        env.repo.to_str().unwrap()
    );
}

#[test]
fn closed_stdout_pipe_exits_silently_with_success() {
    let env = create_strand_with_large_diff();
    for command_line in ["diff api", "status", "log --json", "help tutorial", "-h", "config schema"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = env.get_main_checkout().build_command("git-team");
        assert_eq!(
            CommandOutput::from_command(command.args(command_line.split(' ')).stdout(writer))
                .assert_success()
                .stderr,
            "",
            "{command_line}"
        );
    }
}
