//! The detection of gates from task runners and manifests.

use crate::support::env::TestEnv;

/// Returns the detected setup command and gates, each as `NAME: COMMAND`.
pub(super) fn list_detected(env: &TestEnv) -> Vec<String> {
    let report = env.run_team("config list --json").assert_success().parse_json();
    let format_setting = |setting: &serde_json::Value| {
        let name = match setting["key"].as_str()? {
            "worktree.setup" => "setup",
            key => key.strip_prefix("gate.")?.strip_suffix(".run")?,
        };
        Some(format!("{name}: {}", setting["value"].as_str()?))
    };
    report["settings"].as_array().unwrap().iter().filter_map(format_setting).collect()
}

#[track_caller]
pub(super) fn assert_detects(files: &[(&str, &str)], expected: &[&str]) {
    assert_eq!(list_detected(&TestEnv::with_files(files)), expected);
}

#[test]
fn each_toolchain_has_default_gates() {
    assert_detects(&[("pom.xml", "<project/>")], &["unit: mvn -B verify"]);
    assert_detects(
        &[
            ("settings.gradle.kts", ""),
            ("gradlew", ""),
            ("app/build.gradle.kts", ""),
            ("app/src/test/A.kt", ""),
        ],
        &["unit: ./gradlew check"],
    );
    assert_detects(
        &[("Gemfile", ""), (".rspec", "")],
        &["setup: bundle install", "unit: bundle exec rspec"],
    );
    assert_detects(
        &[("Gemfile", ""), ("config/application.rb", ""), ("test/a_test.rb", "")],
        &["setup: bundle install", "unit: bundle exec rails test"],
    );
    assert_detects(
        &[("composer.json", "{}"), ("phpunit.xml.dist", "")],
        &["setup: composer install --no-interaction --no-progress", "unit: vendor/bin/phpunit"],
    );
    assert_detects(
        &[("My App.sln", "A.Tests.csproj"), ("Other.sln", "")],
        &["unit: dotnet test 'My App.sln'"],
    );
    assert_detects(&[("mix.exs", "")], &["setup: mix deps.get", "unit: mix test"]);
    assert_detects(&[("Package.swift", ".testTarget(")], &["unit: swift test"]);
    assert_detects(
        &[("pubspec.yaml", "sdk: flutter"), ("test/a_test.dart", "")],
        &["setup: flutter pub get", "unit: flutter test"],
    );
    assert_detects(&[("deno.json", "{}"), ("src/a_test.ts", "")], &["unit: deno test -A"]);
    assert_detects(
        &[("CMakeLists.txt", "project(a)\noption(A_BUILD_TESTS \"\" OFF)\nenable_testing()")],
        &["unit: cmake -S . -B build -DA_BUILD_TESTS=ON && cmake --build build -j 4 && \
           ctest --test-dir build --output-on-failure --no-tests=error"],
    );
}

#[test]
fn python_gates_use_virtual_environment() {
    let setup = "setup: python3 -m venv --clear .venv && .venv/bin/pip install -q";
    let pyproject = "[project]\nname = 'x'\n[project.optional-dependencies]\n\
        test = ['pytest>=8', 'ruff']\n[tool.ruff]\nfix = true\n[tool.mypy]\n";
    assert_detects(
        &[("pyproject.toml", pyproject), ("tests/test_x.py", "def test_x(): pass")],
        &[
            &format!("{setup} -e '.[test]'"),
            "lint: .venv/bin/ruff check --no-fix .",
            "unit: .venv/bin/python -m pytest",
        ],
    );
    assert_detects(
        &[("requirements.txt", "Django"), ("src/manage.py", "")],
        &[&format!("{setup} -r requirements.txt"), "unit: .venv/bin/python src/manage.py test src"],
    );
    assert_detects(
        &[
            ("requirements.txt", "Django"),
            ("host/manage.py", ""),
            ("app/__init__.py", ""),
            ("app/tests/test_a.py", ""),
        ],
        &[
            &format!("{setup} -r requirements.txt"),
            "unit: .venv/bin/python host/manage.py test host app",
        ],
    );
    assert_detects(
        &[("tox.ini", "[testenv]\ncommands = pytest")],
        &[&format!("{setup} tox"), "unit: .venv/bin/python -m tox -e py"],
    );
    assert_detects(
        &[("tests/test_x.py", "import unittest")],
        &["unit: python3 -m unittest discover -s tests"],
    );
    assert_detects(&[("requirements.txt", "mkdocs")], &[]);
    assert_detects(&[("tox.ini", "[testenv]\ncommands =\n  docs: mkdocs build")], &[]);
}

#[test]
fn recipes_override_toolchain_defaults() {
    let makefile = "\u{feff}test := x\r\n.PHONY: e2e\r\nfmt:\r\n\tcargo fmt\r\nlint: fmt\r\n\tcargo clippy\r\n\
        test build: deps # all\r\n\t@cargo test\r\nsmoke:\r\n\t@echo TODO\r\n";
    assert_detects(
        &[("Makefile", makefile), ("Cargo.toml", "[package]"), ("rustfmt.toml", "")],
        &["fmt: cargo fmt --all --check", "unit: make test", "build: make build"],
    );
    assert_detects(
        &[("Makefile", "fmt:\n\t@test -z $(shell gofmt -l .) || exit 1\n")],
        &["fmt: make fmt"],
    );
    assert_detects(&[("Makefile", "check:\n\t./run\n")], &["unit: make check"]);
    let justfile = "x := 'a'\n@test *args:\n  pytest {{args}}\nlint path:\n  ruff {{path}}\nfmt:\n  cargo fmt --check\n";
    assert_detects(&[("justfile", justfile)], &["fmt: just fmt", "unit: just test"]);
    assert_detects(
        &[("Taskfile.yml", "tasks:\n  test:\n    cmds: [./run]\n")],
        &["unit: task test"],
    );
    assert_detects(&[("mise.toml", "[tasks.test]\nrun = './run'\n")], &["unit: mise run test"]);
}

#[test]
fn hazardous_recipes_are_excluded_with_reason() {
    let package = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1",
        "lint": "npm run fix", "fix": "eslint --fix .", "format:check": "prettier -c .",
        "build": "tsc --watch", "e2e": "jest --watchAll=false", "smoke": "sh ship.sh",
        "test:integration": "npx prisma migrate deploy && jest", "check:type": "tsc"}}"#;
    let env = TestEnv::with_files(&[
        ("package.json", package),
        ("pnpm-lock.yaml", ""),
        ("ship.sh", "kubectl apply -f ."),
    ]);
    assert_eq!(
        list_detected(&env),
        [
            "setup: pnpm install --frozen-lockfile",
            "fmt: pnpm run format:check",
            "typecheck: pnpm run check:type",
            "e2e: pnpm run e2e"
        ]
    );
    env.install_script("pnpm", "true");
    env.run_team("init --yes")
        .assert_success()
        .assert_stderr_contains("pnpm run lint, which rewrites files")
        .assert_stderr_contains("pnpm run test, which is a placeholder")
        .assert_stderr_contains("pnpm run build, which never exits")
        .assert_stderr_contains("pnpm run smoke, which deploys")
        .assert_stderr_contains("pnpm run test:integration, which migrates a database");
}

#[test]
fn every_language_and_nested_project_gets_gate() {
    let package = r#"{"scripts": {"test": "node --test"}}"#;
    assert_detects(
        &[
            ("Makefile", "test:\n\tcargo test\n"),
            ("Cargo.toml", "[workspace]"),
            ("crates/a/Cargo.toml", ""),
            ("package.json", package),
            ("my $app/package.json", package),
            ("examples/a/package.json", package),
        ],
        &[
            "unit: make test",
            "unit-node: npm run test",
            "unit-my-app: cd 'my $app' && npm run test",
        ],
    );
    assert_detects(
        &[("go.work", ""), ("a/go.mod", ""), ("a/a_test.go", ""), ("generator/go.mod", "")],
        &[
            "lint-a: cd a && go vet ./...",
            "unit-a: cd a && go test ./...",
            "build-a: cd a && go build ./...",
        ],
    );
    let workspace = [
        ("package.json", "{}"),
        ("pnpm-lock.yaml", ""),
        ("pnpm-workspace.yaml", "packages: ['*']"),
        ("a/package.json", package),
    ];
    let setup = "setup: pnpm install --frozen-lockfile";
    assert_detects(&workspace, &[setup, "unit: pnpm -r run test"]);
    let placeholder =
        ("b/package.json", r#"{"scripts": {"test": "echo no test specified && exit 1"}}"#);
    assert_detects(
        &[&workspace[..], &[placeholder]].concat(),
        &[setup, "unit: pnpm -r --filter '!./b' run test"],
    );
    assert_detects(
        &[&workspace[..], &[("turbo.json", r#"{"tasks": {"test": {}}}"#)]].concat(),
        &[setup, "unit: pnpm exec turbo run test"],
    );
}
