//! The detection of gates from GitHub Actions and GitLab CI.

use super::detection::{assert_detects, list_detected};
use crate::support::env::TestEnv;

const WORKFLOW_PATH: &str = ".github/workflows/ci.yml";
const PACKAGE: (&str, &str) = (
    "web/package.json",
    r#"{"scripts": {"build": "tsc", "test": "jest", "test:ci": "jest --ci", "lint": "eslint .", "e2e": "playwright test"}}"#,
);

#[test]
fn workflow_commands_are_made_local_and_keep_their_order() {
    let workflow = r#"
on: [pull_request]
env: {NODE_ENV: test, NODE_VERSION: 26}
jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix: {os: [windows-latest, ubuntu-latest], script: ["test:ci"], shard: [1, 2]}
    defaults: {run: {working-directory: web}}
    steps:
      - run: sudo apt-get install -y libvips
      - run: |
          npm ci
          npm run build 2>&1 | tee build.log
          npm run lint || true
      - if: runner.os == 'Windows'
        run: npm test
      - run: npm run ${{ matrix.script }} -- --shard=${{ matrix.shard }}/2 --token ${{ secrets.A }}
        env: {LOCALE: "fr FR", DATABASE_URL: "postgres://localhost/a", SEED: "${{ secrets.B }}"}
      - run: npm publish
"#;
    let expected = [
        "build-web: cd web && NODE_ENV=test npm run build",
        "unit-web: cd web && LOCALE='fr FR' NODE_ENV=test npm run test:ci",
    ];
    assert_detects(&[(WORKFLOW_PATH, workflow), PACKAGE], &expected);
    let windows_workflow = format!("\u{feff}{}", workflow.replace('\n', "\r\n"));
    assert_detects(&[(WORKFLOW_PATH, &windows_workflow), PACKAGE], &expected);
}

#[test]
fn reusable_workflows_and_composite_actions_are_followed() {
    let caller = "on: push\njobs:\n  a:\n    uses: ./.github/workflows/shared.yml\n    with: {features: full}\n";
    let callee = "on: workflow_call\njobs:\n  test:\n    steps:\n      - uses: ./.github/test\n        \
        with: {flags: '--features ${{ inputs.features }}'}\n";
    let action = "runs:\n  using: composite\n  steps:\n    - run: cargo nextest run --profile ci ${{ inputs.flags }}\n    - uses: ./.github/test\n";
    assert_detects(
        &[
            (WORKFLOW_PATH, caller),
            (".github/workflows/shared.yml", callee),
            (".github/test/action.yml", &action.replace("    - uses: ./.github/test\n", "")),
            ("Cargo.toml", ""),
        ],
        &["unit: cargo test --features full"],
    );
    let env = TestEnv::with_files(&[
        (WORKFLOW_PATH, caller),
        (".github/workflows/shared.yml", callee),
        (".github/test/action.yml", action),
        ("Cargo.toml", ""),
    ]);
    assert_eq!(list_detected(&env)[0], "unit: cargo test --features full");
}

#[test]
fn partial_or_unavailable_ci_tests_do_not_replace_default() {
    for command in [
        "cargo test --doc",
        "cargo test --no-run",
        "cargo miri test",
        "docker run a cargo test",
        "cargo test $(./select)",
    ] {
        let workflow = format!("on: push\njobs:\n  test:\n    steps:\n      - run: {command}\n");
        assert_detects(
            &[(WORKFLOW_PATH, &workflow), ("Cargo.toml", "[workspace]")],
            &["unit: cargo test --workspace"],
        );
    }
}

#[test]
fn jobs_that_test_other_code_are_ignored() {
    let workflow = "on: push\njobs:\n  test:\n    steps:\n      - {uses: actions/checkout@v6, with: {repository: a/b, path: b}}\n      \
        - run: cargo test --features b\n  unit:\n    steps:\n      - {run: cargo test --features a, working-directory: tests/consumer}\n";
    assert_detects(
        &[(WORKFLOW_PATH, workflow), ("Cargo.toml", ""), ("tests/consumer/Cargo.toml", "")],
        &["unit: cargo test"],
    );
}

#[test]
fn tox_environment_keeps_its_factors_on_local_python() {
    let workflow = "on: push\njobs:\n  test:\n    steps:\n      - run: tox run -e $PYTHON-tests\n";
    let env = TestEnv::with_files(&[(WORKFLOW_PATH, workflow), ("tox.ini", "")]);
    assert_eq!(list_detected(&env)[1], "unit: . ./.venv/bin/activate && tox -e py-tests");
}

#[test]
fn script_named_like_test_does_not_replace_main_suite() {
    let workflow = "on: push\njobs:\n  test:\n    steps:\n      - run: ruby util/test_links.rb\n";
    let files =
        [(WORKFLOW_PATH, workflow), ("Gemfile", ""), (".rspec", ""), ("util/test_links.rb", "")];
    assert_detects(
        &files,
        &[
            "setup: bundle install",
            "unit-links-rb: ruby util/test_links.rb",
            "unit: bundle exec rspec",
        ],
    );
}

#[test]
fn database_tasks_uploads_and_benchmarks_are_removed_from_test_commands() {
    for (manifest, command, expected) in [
        ("Gemfile", "bin/rails db:setup test", "unit: bin/rails test"),
        ("mix.exs", "mix coveralls.github", "unit: mix test"),
        ("go.mod", "go test -race -bench . -benchmem ./...", "unit: go test -race ./..."),
    ] {
        let workflow = format!("on: push\njobs:\n  test:\n    steps:\n      - run: {command}\n");
        let env = TestEnv::with_files(&[(WORKFLOW_PATH, &workflow), (manifest, "")]);
        assert_eq!(list_detected(&env).last().unwrap(), expected);
    }
}

#[test]
fn ci_commands_that_omit_tests_do_not_replace_default() {
    let pom = ("pom.xml", "<profile><id>quick</id><skipTests>true</skipTests></profile>");
    let package = ("package.json", r#"{"scripts": {"test": "jest"}}"#);
    for (manifest, command, expected) in [
        (pom, "mvn -Pjdk,quick install", "unit: mvn -B verify"),
        (pom, "mvn -fn test", "unit: mvn -B verify"),
        (package, "npx turbo run test --filter=!core", "unit: npm run test"),
        (("Cargo.toml", ""), "RUSTFLAGS=-Zpanic-abort-tests cargo test", "unit: cargo test"),
    ] {
        let workflow = format!("on: push\njobs:\n  test:\n    steps:\n      - run: {command}\n");
        assert_detects(
            &[(WORKFLOW_PATH, &workflow), manifest, ("core/package.json", "{}")],
            &[expected],
        );
    }
}

fn format_workflow(command: &str) -> String {
    format!("on: push\njobs:\n  test:\n    steps:\n      - run: {command}\n")
}

#[test]
fn unknown_argument_never_narrows_test_gate() {
    let package = ("package.json", r#"{"scripts": {"test": "jest"}}"#);
    let makefile = ("Makefile", "test:\n\t./run $(SUITE)\n");
    for (manifest, command, expected) in [
        (("pom.xml", ""), "mvn -Pdefined-in-parent verify", "mvn -B verify"),
        (("build.gradle", ""), "gradle check -Pquick", "gradle check"),
        (("build.gradle", ""), "gradle smallTest", "gradle check"),
        (
            ("Cargo.toml", ""),
            "cargo test --all-features --lib -- --skip a",
            "cargo test --all-features --workspace",
        ),
        (
            ("Cargo.toml", "[package]\n[workspace]\nmembers = ['a']"),
            "cargo test",
            "cargo test --workspace",
        ),
        (("Cargo.toml", ""), "cargo test --features \"\"", "cargo test --workspace"),
        (
            ("deno.json", r#"{"tasks": {"test": "deno test a"}}"#),
            "deno task test",
            "deno task test",
        ),
        (("go.mod", ""), "go test -tags a -short -skip Slow ./pkg/...", "go test -tags a ./..."),
        (("pytest.ini", ""), "pytest -n 2 --new-filter a", ". ./.venv/bin/activate && pytest -n 2"),
        (("pytest.ini", ""), "tox -e coverage", "python3 -m pytest"),
        (("composer.json", "{}"), "vendor/bin/phpunit --testsuite a", "vendor/bin/phpunit"),
        (("mix.exs", ""), "mix test --exclude slow", "mix test"),
        (package, "npm test -- --testPathPatterns a", "npm run test"),
        (package, "npx jest src/a", "npm run test"),
        (package, "SKIP_SLOW=1 npm test -- --coverage", "npm test -- --coverage"),
        (makefile, "make test SUITE=a", "make test"),
    ] {
        let env = TestEnv::with_files(&[(WORKFLOW_PATH, &format_workflow(command)), manifest]);
        let mut gates = list_detected(&env);
        gates.retain(|gate| !gate.starts_with("setup"));
        assert_eq!(gates, [format!("unit: {expected}")], "{command}");
    }
}

#[test]
fn task_that_runs_subset_is_added_to_whole_suite() {
    let package = r#"{"scripts": {"test": "jest src", "test:server": "npm test -- server"}}"#;
    assert_detects(
        &[(WORKFLOW_PATH, &format_workflow("npm run test:server")), ("package.json", package)],
        &["unit-server: npm run test:server", "unit: npm run test"],
    );
}

#[test]
fn task_that_tests_only_root_package_is_added_to_workspace_tests() {
    let files = [
        ("Cargo.toml", "[package]\n[workspace]\nmembers = ['a']"),
        ("Makefile", "test:\n\tcargo test\n"),
    ];
    assert_detects(&files, &["unit-rust: make test", "unit: cargo test --workspace"]);
}

#[test]
fn task_that_tests_only_changed_packages_is_not_whole_suite() {
    let package =
        r#"{"scripts": {"test": "nx run-many -t test", "test:ci": "nx affected -t test"}}"#;
    let workflow = format_workflow("npm run test:ci");
    assert_detects(
        &[(WORKFLOW_PATH, &workflow), ("package.json", package)],
        &["unit: npm run test"],
    );
}

#[test]
fn task_that_only_runs_browser_tests_is_not_unit_gate() {
    let package = r#"{"scripts": {"test": "jest", "test:app": "pnpm --filter=app run test:e2e"}}"#;
    let workflow = format_workflow("npm test && npm run test:app");
    assert_detects(&[(WORKFLOW_PATH, &workflow), ("package.json", package)], &["unit: npm test"]);
}

#[test]
fn flow_sequence_may_close_left_of_its_key() {
    let matrix = "    strategy:\n      matrix:\n        name: [\n        full,\n      ]\n";
    let workflow = format_workflow("cargo test --features ${{ matrix.name }}") + matrix;
    assert_detects(
        &[(WORKFLOW_PATH, &workflow), ("Cargo.toml", "")],
        &["unit: cargo test --features full"],
    );
}

#[test]
fn init_names_ci_command_that_may_omit_tests() {
    for (manifest, expected_message) in [
        ("{}", "npx jest src/a may omit tests; to replace it"),
        (r#"{"scripts": {"test": "jest"}}"#, "npx jest src/a, which may omit tests"),
    ] {
        let workflow = format_workflow("npx jest src/a");
        let env = TestEnv::with_files(&[(WORKFLOW_PATH, &workflow), ("package.json", manifest)]);
        env.install_script("npx", "true");
        env.install_script("npm", "true");
        env.run_team("init --yes").assert_success().assert_stderr_contains(expected_message);
    }
}

#[test]
fn tox_gets_its_plugin_and_django_factor() {
    let config = "[testenv]\nrunner = uv-venv-runner\ncommands = pytest\ndeps =\n  django60: a\n  django42: a\n  django52: b\n";
    let env = TestEnv::with_files(&[(WORKFLOW_PATH, &format_workflow("tox")), ("tox.ini", config)]);
    let gates = list_detected(&env);
    assert!(gates[0].ends_with(" tox-uv") && gates[1].ends_with("tox -e py-django52"), "{gates:?}");
}

#[test]
fn cmake_gate_downloads_test_framework_as_ci_does() {
    let workflow = format_workflow("cmake -DA_DOWNLOAD_DEPENDENCIES=ON .");
    let list = "project(a)\noption(A_DOWNLOAD_DEPENDENCIES \"\" OFF)\nenable_testing()";
    let env = TestEnv::with_files(&[(WORKFLOW_PATH, &workflow), ("CMakeLists.txt", list)]);
    assert!(list_detected(&env)[0].contains("-B build -DA_DOWNLOAD_DEPENDENCIES=ON &&"));
}

#[test]
fn gitlab_jobs_run_in_stage_order() {
    let pipeline = "include: [{local: /ci/base.yml}]\nstages: [check, test, ship]\n\
        unit: {extends: .base, script: ['npm run $SCRIPT'], variables: {SCRIPT: 'test:ci'}}\n\
        style: {stage: check, script: [!reference [.base, before_script], npm run lint]}\n\
        optional: {extends: .base, script: [npm test], when: manual}\n\
        cycle: {extends: cycle, script: [!reference [cycle, script]]}\n";
    assert_detects(
        &[
            (".gitlab-ci.yml", pipeline),
            ("ci/base.yml", ".base: {before_script: [cd web]}\n"),
            PACKAGE,
        ],
        &["lint-web: cd web && npm run lint", "unit-web: cd web && npm run test:ci"],
    );
}

#[test]
fn workflow_over_limit_is_ignored_with_reason() {
    let aliases: String =
        (1..40).map(|index| format!("a{index}: &a{index} [*a{0}, *a{0}]\n", index - 1)).collect();
    for (workflow, reason) in [
        (format!("a0: &a0 x\n{aliases}"), "expands to over 100000 nodes"),
        ("- ".repeat(50_000), "nests over 32 levels"),
        ("# x\n".repeat(200_000), "is over 512 KiB"),
        ("a: [\n".to_owned(), "is invalid YAML"),
    ] {
        let env = TestEnv::with_files(&[(WORKFLOW_PATH, &workflow), ("pom.xml", "")]);
        env.install_script("mvn", "true");
        env.run_team("init --yes")
            .assert_success()
            .assert_stderr_contains(&format!("ci.yml, which {reason}"));
        assert_eq!(list_detected(&env), ["unit: mvn -B verify"]);
    }
}

#[test]
fn new_file_that_changes_detected_gates_requires_grant() {
    let env = TestEnv::with_files(&[("Cargo.toml", "[package]\n")]);
    env.run_team("new probe").assert_success();
    let worktree = env.get_worktree("probe");
    worktree.write_file("Taskfile.yml", "tasks: {test: ./run}\n");
    worktree.write_file("web/package.json", PACKAGE.1);
    env.run_team("check probe")
        .assert_exit_code(1)
        .assert_stdout_contains("Taskfile.yml replaces `cargo test` with `task test`")
        .assert_stdout_contains("web/package.json adds");
}
