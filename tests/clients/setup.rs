//! Tests the files that `setup` installs with each shell, `man` and a schema validator.

use crate::agent_env::{get_installed_path, link_system_program};
use crate::support::env::{CommandOutput, TestEnv};
use crate::watch::Tmux;

fn create_env_with_setup(programs: &[&str]) -> TestEnv {
    let env = TestEnv::with_project();
    for program in programs {
        link_system_program(&env, program);
    }
    env.run_team("setup").assert_success();
    env
}

/// Asserts that Tab completion works in `shell`. `startup_file` gets `preamble`, followed by the
/// startup line that `setup` prints.
fn assert_shell_completion(shell: &str, startup_file: &str, preamble: &str) {
    let env = create_env_with_setup(&[shell]);
    env.run_team("new alpha --allow src").assert_success();
    env.run_team("new beta --allow docs").assert_success();
    env.get_main_checkout().write_file("my plan.toml", "");
    let report = env.run_team("setup --json").assert_success().parse_json();
    let mut entries = report["startup"].as_array().unwrap().iter();
    let shell_entry = entries.find(|entry| entry["file"] == format!("~/{startup_file}"));
    let startup_line = shell_entry.map_or("", |entry| entry["line"].as_str().unwrap());
    env.get_directory(env.root.join("home"))
        .write_file(startup_file, format!("{preamble}\n{startup_line}\n"));

    let tmux = Tmux::start(&env, 120, 40, shell);
    tmux.wait_for_screen(&["ready>"]);
    // Each completed line is commented out with `#`, so that it is not executed.
    let assert_completion = |input: &str, expected: &str| {
        tmux.send_keys(&[input, "Tab"]).wait_for_screen(&[&format!("ready> {expected}")]);
        tmux.send_keys(&["C-a", "#", "Enter"]).wait_for_screen(&[&format!("ready> #{expected}")]);
    };
    assert_completion("git team mer", "git team merge");
    assert_completion("git team merge alpha b", "git team merge alpha beta");
    assert_completion("git team merge --stra", "git team merge --strategy");
    assert_completion("git team merge --strategy=sq", "git team merge --strategy=squash");
    assert_completion("git team start --plan my", r"git team start --plan my\ plan.toml");
    assert_completion(
        "git --no-pager team contract show al",
        "git --no-pager team contract show alpha",
    );
    tmux.send_keys(&["git team diff ", "Tab", "Tab"])
        .wait_for_screen(&["alpha  …beta"])
        .send_keys(&["C-c"]);
    tmux.send_keys(&["Enter", "gtcd al", "Tab"]).wait_for_screen(&["gtcd alpha"]);
    tmux.send_keys(&["; pwd; gtcd; echo back $PWD.", "Enter"]);
    tmux.wait_for_screen(&["repo.team/alpha", "back /…/repo."]);
    if shell != "fish" {
        tmux.send_keys(&["cd /; echo moved $PWD.", "Enter"]).wait_for_screen(&["moved /."]);
        assert_completion("git -C ~/../repo team rm be", "git -C ~/../repo team rm beta");
    }
}

#[test]
fn completion_works_in_bash() {
    assert_shell_completion(
        "bash",
        ".bashrc",
        "PS1='ready> '; . /usr/share/bash-completion/bash_completion",
    );
}

#[test]
fn completion_works_in_zsh() {
    let preamble =
        "PS1='ready> '; bindkey -e; setopt interactive_comments; autoload compinit; compinit -uD";
    assert_shell_completion("zsh", ".zshrc", preamble);
}

#[test]
fn completion_works_in_fish() {
    // If these directories exist, fish does not parse every man page in the background.
    let preamble = "function fish_prompt; echo 'ready> '; end; set fish_autosuggestion_enabled 0
        mkdir -p ~/.local/share/fish/generated_completions ~/.cache/fish/generated_completions";
    assert_shell_completion("fish", ".config/fish/config.fish", preamble);
}

#[test]
fn man_pages_are_found_and_render_without_warnings() {
    let env = create_env_with_setup(&[
        "man", "groff", "troff", "nroff", "grotty", "preconv", "tbl", "col",
    ]);
    let main_checkout = env.get_main_checkout();
    main_checkout
        .run_shell("git team --help")
        .assert_success()
        .assert_stdout_contains("GIT-TEAM(1)")
        .assert_stdout_contains("git-team-merge(1)");
    main_checkout
        .run_shell("git help team-tutorial")
        .assert_success()
        .assert_stdout_contains("gitteam-tutorial - Tutorial");
    main_checkout
        .run_shell("man git-team-merge")
        .assert_success()
        .assert_stdout_contains("git team merge api --strategy squash");
    assert_eq!(
        main_checkout
            .run_shell("groff -man -ww -z -Tutf8 ../share/man/man?/*")
            .assert_success()
            .stderr,
        ""
    );
    env.run_team("setup --remove").assert_success();
    env.set_env("MANPAGER", "cat");
    main_checkout
        .spawn_on_terminal("help merge")
        .wait_for_exit()
        .assert_success()
        .assert_stdout_contains("GIT-TEAM-MERGE(1)");
}

#[test]
fn json_schemas_agree_with_parsers() {
    let env = create_env_with_setup(&[]);
    let validate_files = |schema_name: &str, files: &[&str]| {
        let schema_path = format!("../home/.local/share/git-team/{schema_name}.schema.json");
        let mut command = env
            .get_main_checkout()
            .build_command(get_installed_path("checkers/bin/check-jsonschema"));
        CommandOutput::from_command(command.args(["--schemafile", &schema_path]).args(files))
    };
    env.get_main_checkout().write_file("plan.toml", include_str!("../../fixtures/demo/plan.toml"));
    env.get_main_checkout()
        .write_file("bad.toml", "[[task]]\nname = 'a'\nalow = ['x']\nmax_files = 'two'\n");
    validate_files("plan", &["plan.toml"]).assert_success();
    validate_files("plan", &["bad.toml"])
        .assert_exit_code(1)
        .assert_stdout_contains("'alow' was unexpected")
        .assert_stdout_contains("'two' is not");
    for setting in ["budget.hours 1.5", "jobs 3", "gate.unit.timeout 5m", "models.claude.fast x"] {
        env.run_team(&format!("config set --policy {setting}")).assert_success();
    }
    validate_files("config", &[".team/config.toml"]).assert_success();
    validate_files("personal", &[".team/config.toml"])
        .assert_exit_code(1)
        .assert_stdout_contains("'gate' was unexpected");
}
