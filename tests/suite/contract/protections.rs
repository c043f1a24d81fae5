//! Paths that are protected because of how the repository uses them: task files, hook directories,
//! symlink targets, and the files from which gates are detected.

use crate::support::env::TestEnv;

/// Returns the violations of the strand `name` as `KIND PATH`, separated by commas.
#[track_caller]
pub fn list_violations(env: &TestEnv, name: &str) -> String {
    let report = env.run_team(&format!("check {name} --json")).parse_json();
    let violations = report["checks"][0]["violations"].as_array().unwrap();
    let format_violation = |violation: &serde_json::Value| {
        format!("{} {}", violation["kind"].as_str().unwrap(), violation["path"].as_str().unwrap())
    };
    violations.iter().map(format_violation).collect::<Vec<_>>().join(", ")
}

/// Runs each script in the clean worktree of a new strand, and asserts the resulting violations.
#[track_caller]
pub fn assert_violations(env: &TestEnv, cases: &[(&str, &str)]) {
    env.run_team("new probe").assert_success();
    for (script, expected) in cases {
        let script = format!("git reset -q --hard main && git clean -qfd && {script}");
        env.get_worktree("probe").run_shell(&script).assert_success();
        assert_eq!(list_violations(env, "probe"), *expected, "{script}");
    }
}

fn create_project(gate: &str, files: &[(&str, &str)]) -> TestEnv {
    let env = TestEnv::with_policy(&format!("[[gate]]\nname = 'unit'\nrun = '{gate}'\n"));
    env.get_main_checkout().commit_files(files);
    env
}

#[test]
fn only_task_definitions_of_mise_are_protected() {
    let config = "[tools]\nnode = '26'\n[tasks.test]\ndepends = ['lint']\nsources = ['src/lib.txt']\n\
        run = 'sh check.sh'\n[tasks.lint]\nrun = ['./lint.sh']\n[tasks.deploy]\nrun = './deploy.sh'\n";
    let files = [("mise.toml", config), ("check.sh", ""), ("lint.sh", ""), ("deploy.sh", "")];
    assert_violations(
        &create_project("mise run test", &files),
        &[
            ("sed -i s/26/27/ mise.toml; echo x | tee -a deploy.sh src/lib.txt", ""),
            ("sed -i 's/sh check.sh/true/' mise.toml", "protected mise.toml"),
            ("echo x | tee check.sh lint.sh", "protected check.sh, protected lint.sh"),
            ("echo 'tasks.test = \"true\"' > .mise.toml", "protected .mise.toml"),
            (
                "mkdir mise; echo 'tasks.test = \"true\"' > mise/config.toml",
                "protected mise/config.toml",
            ),
            ("mkdir mise-tasks; echo true > mise-tasks/test", "protected mise-tasks/test"),
            ("ln -s src mise", "protected mise"),
        ],
    );
}

#[test]
fn task_runner_files_and_their_scripts_are_protected() {
    for (gate, path, content) in [
        (
            "task test",
            "taskfile.yml",
            "tasks:\n  test:\n    cmds:\n    - sh check.sh\n    sources:\n    - src/lib.txt\n",
        ),
        ("task -t ci.yml", "ci.yml", "tasks:\n  default:\n    cmds: [./check.sh]\n"),
        (
            "python3 -m tox -c ci.ini",
            "ci.ini",
            "[testenv]\ncommands =\n  sh check.sh\ndeps =\n  src/lib.txt\n",
        ),
        ("nox -f ci.py", "ci.py", "def test(session):\n    session.run('sh', 'check.sh')\n"),
        ("uv run invoke test", "tasks.py", "def test(c):\n    c.run('sh check.sh')\n"),
        ("bundle exec rake", "rakefile.rb", "task :default do\n  sh './check.sh'\nend\n"),
        ("cargo make ci", "Makefile.toml", "[tasks.ci]\ncommand = 'sh'\nargs = ['check.sh']\n"),
        ("pixi run test", "pixi.toml", "[tasks]\ntest = { cmd = 'sh check.sh' }\n"),
        ("poetry run poe test", "pyproject.toml", "[tool.poe.tasks]\ntest = 'sh check.sh'\n"),
        ("deno task test", "deno.json", r#"{"tasks": {"test": "sh check.sh"}}"#),
        ("composer test", "composer.json", r#"{"scripts": {"test": ["@a"], "a": "sh check.sh"}}"#),
        ("pnpm nx test", "project.json", r#"{"targets": {"test": {"command": "sh check.sh"}}}"#),
        ("npx turbo@2 test && ./check.sh", "turbo.json", "{}"),
        ("./gradlew test && ./check.sh", "gradle/wrapper/gradle-wrapper.properties", ""),
    ] {
        let env = create_project(gate, &[(path, content), ("check.sh", "exit 1\n")]);
        let mut expected = ["protected check.sh".to_owned(), format!("protected {path}")];
        expected.sort();
        let script = format!("rm {path}; echo x | tee check.sh src/lib.txt");
        assert_violations(&env, &[(&script, &expected.join(", "))]);
    }
}

#[test]
fn file_of_unused_task_runner_is_not_protected() {
    let env = create_project("true", &[("tasks.py", "")]);
    assert_violations(&env, &[("echo x | tee tasks.py mise.toml Makefile.toml", "")]);
}

#[test]
fn targets_of_protected_symlinks_are_protected() {
    let env = create_project(
        "true",
        &[("ci/test.yml", ""), ("conf/lint.js", ""), ("conf/npm.json", "{}")],
    );
    let script = "mkdir .github; ln -s ../ci .github/workflows; ln -s conf alias
        ln -s alias/lint.js eslint.config.js; ln -s conf/npm.json package.json
        git add -A; git commit -qm Link";
    env.get_main_checkout().run_shell(script).assert_success();
    assert_violations(
        &env,
        &[
            (
                "echo x | tee ci/new.yml conf/lint.js conf/other",
                "protected ci/new.yml, protected conf/lint.js",
            ),
            ("ln -sfn src alias", "protected alias"),
            (r#"echo '{"dependencies": {}}' > conf/npm.json"#, ""),
            (r#"echo '{"scripts": {}}' > conf/npm.json"#, "protected conf/npm.json"),
        ],
    );
}

#[test]
fn hooks_directory_and_scripts_that_git_executes_are_protected() {
    let files = [
        ("tools/git/pre-push", "sh lint.sh\n"),
        ("lint.sh", ""),
        ("src/clean.py", ""),
        ("merge.sh", ""),
    ];
    let env = create_project("true", &files);
    let script = "ln -s tools/git hooks; git add -A; git commit -qm Link
        git config core.hooksPath \"$PWD/hooks\"; git config filter.x.clean 'python3 src/clean.py'
        git config merge.x.driver \"$PWD/merge.sh %A\"";
    env.get_main_checkout().run_shell(script).assert_success();
    assert_violations(
        &env,
        &[
            ("echo x | tee tools/git/post-merge tools/other", "protected tools/git/post-merge"),
            ("ln -sfn src hooks", "protected hooks"),
            (
                "echo x | tee lint.sh merge.sh src/clean.py",
                "protected lint.sh, protected merge.sh, protected src/clean.py",
            ),
        ],
    );
}

#[test]
fn script_linked_from_default_hooks_directory_is_protected() {
    let env = create_project("true", &[("verify", "")]);
    let script = "mkdir -p .git/hooks; ln -s ../../verify .git/hooks/pre-push";
    env.get_main_checkout().run_shell(script).assert_success();
    assert_violations(&env, &[("echo x > verify", "protected verify")]);
}

#[test]
fn change_of_detected_gates_requires_grant() {
    let env = TestEnv::with_files(&[("Cargo.toml", "[package]\n"), ("src/lib.rs", "")]);
    let replace_gate = r"echo x | tee A src/lib.rs; printf 'test:\n\t./run\n' > Makefile";
    assert_violations(
        &env,
        &[
            (r"touch Cargo.lock; printf 'docs:\n\tmdbook build\n' > Makefile", ""),
            ("git mv Cargo.toml Other.toml", "protected Other.toml"),
            (
                r"printf 'test:\n\t./run\n' | tee GNUmakefile justfile",
                "protected GNUmakefile, protected justfile",
            ),
            (r"printf 'test:\n\t@true\n' > Makefile", "protected Makefile"),
            (replace_gate, "protected Makefile"),
        ],
    );
    env.run_team("check probe")
        .assert_stdout_contains("Makefile replaces `cargo test` with `make test`");
    env.run_team("contract trim probe").assert_success();
    assert_eq!(env.get_worktree("probe").run_git(["status", "--porcelain"]), " M src/lib.rs\n?? A");
    env.get_worktree("probe").run_shell(replace_gate).assert_success();
    env.run_team("contract amend probe --grant Makefile").assert_success();
    assert_eq!(list_violations(&env, "probe"), "");
}

#[test]
fn initial_gates_cannot_change_after_approval() {
    let env = TestEnv::new();
    let user_config = "agent = 'bot'\n[agents.bot]\nkind = 'command'\nrun = 'bot'\n";
    env.get_directory(env.root.join("home"))
        .write_file(".config/git-team/config.toml", user_config);
    env.install_script(
        "bot",
        r#"printf 'test:\n\tsh check.sh\n' > Makefile; echo 'grep hi greet' > check.sh; echo hi > greet
        echo '{"scripts": {"start": "node ."}}' > package.json"#,
    );
    env.run_team("start --yes --merge 'T1: greet'").assert_exit_code(3);
    env.run_team("approve").assert_success();
    let status = env.run_team("status --json").parse_json();
    let name = status["strands"][0]["name"].as_str().unwrap();
    for (script, expected) in [
        (r#"echo '{"scripts": {"start": "node ."}, "dependencies": {}}' > package.json"#, ""),
        ("echo '{}' > package.json", "protected package.json"),
        (r"printf 'test:\n\ttrue\n' > Makefile", "protected Makefile"),
        ("echo true > check.sh", "protected check.sh"),
        ("rm check.sh", "protected check.sh"),
        ("cp Makefile GNUmakefile", "protected GNUmakefile"),
    ] {
        let script = format!("git reset -q --hard && git clean -qfd && {script}");
        env.get_worktree(name).run_shell(&script).assert_success();
        assert_eq!(list_violations(&env, name), expected, "{script}");
    }
}
