//! The table of toolchains. A formatter or an optional linter is a default gate only if the project
//! uses it, because an unused one would fail on the existing code.

use self::Condition::{Always, Contains, Descendant, Entry, InCi, Not, Or};
use super::files::ProjectFiles;
use super::kind::GateKind::{self, Build, E2e, Fmt, Lint, Typecheck, Unit};
use super::projects::Defaults;
use super::tasks::Runner;
use super::{native, node, python};

/// A predicate on a project's directory.
pub(super) enum Condition {
    Always,
    /// One of the paths exists.
    Entry(&'static [&'static str]),
    /// A file at any depth has one of the names.
    Descendant(&'static [&'static str]),
    /// The file contains the text.
    Contains(&'static str, &'static str),
    /// A CI or pre-commit config file contains the text.
    InCi(&'static str),
    Not(&'static Condition),
    Or(&'static [Condition]),
}

impl Condition {
    pub fn is_met(&self, files: &ProjectFiles) -> bool {
        match self {
            Always => true,
            Entry(patterns) => files.has_any_entry(patterns),
            Descendant(patterns) => files.has_descendant(patterns),
            Contains(path, text) => files.read_text(path).contains(text),
            InCi(text) => files.repository.read_ci_config().contains(text),
            Not(condition) => !condition.is_met(files),
            Or(conditions) => conditions.iter().any(|condition| condition.is_met(files)),
        }
    }
}

/// A text that applies if all of the conditions are met.
type Rule<Key> = (Key, &'static [Condition], &'static str);

pub(super) struct Toolchain {
    pub name: &'static str,
    /// The files that make a directory a project.
    pub manifests: &'static [&'static str],
    /// The space-separated extensions of source files.
    pub extensions: &'static str,
    /// Whether the project's commands also cover the projects below it.
    pub is_workspace: Condition,
    /// The runner of the manifest's scripts, and the command that runs one.
    pub scripts: Option<(Runner, &'static str)>,
    /// The first rule that applies gives the setup command.
    pub setup: &'static [(&'static [Condition], &'static str)],
    /// For each kind, the first rule that applies gives the default command.
    pub gates: &'static [Rule<GateKind>],
    /// For each placeholder in the commands, the first rule that applies gives its value.
    pub placeholders: &'static [Rule<&'static str>],
    /// The patterns that recognize the toolchain's tools, for `Invocation::matches_any`. The first
    /// match applies.
    pub tools: &'static [(GateKind, &'static str)],
    /// Adds the defaults that depend on the parsed content of a manifest.
    pub extend_defaults: Option<fn(&ProjectFiles, &mut Defaults)>,
}

const EMPTY: Toolchain = Toolchain {
    name: "",
    manifests: &[],
    extensions: "",
    is_workspace: Not(&Always),
    scripts: None,
    setup: &[],
    gates: &[],
    placeholders: &[],
    tools: &[],
    extend_defaults: None,
};

const IS_FLUTTER: Condition = Contains("pubspec.yaml", "sdk: flutter");
const IS_VENDORED: Condition = Entry(&["vendor"]);

#[rustfmt::skip]
pub(super) static TOOLCHAINS: &[Toolchain] = &[
    Toolchain {
        name: "rust", manifests: &["Cargo.toml"], extensions: "rs",
        is_workspace: Contains("Cargo.toml", "[workspace"),
        // The sandbox protects Cargo's cache from the gates only if setup fills it.
        setup: &[(&[Contains("Cargo.lock", "source = ")], "cargo fetch")],
        gates: &[
            (Fmt, &[Or(&[Entry(&["rustfmt.toml", ".rustfmt.toml"]), InCi("cargo fmt")])], "cargo fmt --all --check"),
            (Lint, &[Or(&[Entry(&["clippy.toml", ".clippy.toml"]), Contains("Cargo.toml", "lints.clippy"), InCi("cargo clippy")])],
                "cargo clippy{workspace}{locked} --all-targets{deny}"),
            (Unit, &[], "cargo test{workspace}{locked}"),
        ],
        placeholders: &[
            ("{workspace}", &[Contains("Cargo.toml", "[workspace")], " --workspace"),
            ("{locked}", &[Entry(&["Cargo.lock"])], " --locked"),
            ("{deny}", &[InCi("cargo clippy"), Or(&[InCi("-- -D warnings"), InCi("-- -Dwarnings")])], " -- -D warnings"),
        ],
        tools: &[(Unit, "cargo test|nextest|llvm-cov|tarpaulin"), (Fmt, "cargo fmt"), (Lint, "cargo clippy"), (Build, "cargo build")],
        ..EMPTY
    },
    Toolchain {
        name: "go", manifests: &["go.mod"], extensions: "go",
        setup: &[(&[Entry(&["go.sum"]), Not(&IS_VENDORED)], "go mod download")],
        gates: &[
            // gofmt lists the files that it would change, but exits 0.
            (Fmt, &[InCi("gofmt"), Not(&IS_VENDORED)], r#"files=$(gofmt -l .) && echo "$files" && test -z "$files""#),
            (Lint, &[], "go vet ./..."),
            (Unit, &[], "go test ./..."),
            (Build, &[], "go build ./..."),
        ],
        tools: &[(Unit, "go|richgo test,gotestsum|ginkgo,go *gotestsum|*ginkgo"), (Lint, "go vet,golangci-lint run,staticcheck"), (Build, "go build")],
        ..EMPTY
    },
    Toolchain {
        name: "python", extensions: "py",
        manifests: &["pyproject.toml", "setup.py", "requirements.txt", "tox.ini", "pytest.ini", "Pipfile"],
        tools: &[
            (Unit, "pytest|unittest|nose2|stestr|tox|nox,manage.py|django-admin|django|hatch test"),
            (Fmt, "black|isort,ruff format"), (Lint, "ruff|flake8|pylint"), (Typecheck, "mypy|pyright,ty|pyrefly check"),
        ],
        extend_defaults: Some(python::extend_defaults),
        ..EMPTY
    },
    Toolchain {
        name: "java", manifests: &["pom.xml", "settings.gradle*", "build.gradle*"], extensions: "java kt scala groovy",
        is_workspace: Or(&[Contains("pom.xml", "<module>"), Entry(&["settings.gradle*"])]),
        gates: &[(Unit, &[Entry(&["pom.xml"])], "{mvn} -B verify"), (Unit, &[], "{gradle} check")],
        placeholders: &[
            ("{mvn}", &[Entry(&["mvnw"])], "./mvnw"), ("{mvn}", &[], "mvn"),
            ("{gradle}", &[Entry(&["gradlew"])], "./gradlew"), ("{gradle}", &[], "gradle"),
        ],
        tools: &[
            (E2e, "gradle connected*|*:connectedCheck|*AndroidTest"),
            (Unit, "mvn test|verify|install|package|integration-test,gradle build|check|test*|*Test|*Tests|*:test|*:check|*:build"),
            (Fmt, "mvn spotless:check,gradle spotlessCheck"), (Lint, "mvn checkstyle:check,gradle detekt|ktlintCheck|lint"),
        ],
        ..EMPTY
    },
    Toolchain {
        name: "ruby", manifests: &["Gemfile"], extensions: "rb",
        setup: &[(&[], "bundle install")],
        gates: &[
            (Lint, &[Entry(&[".rubocop.yml"]), Contains("Gemfile", "rubocop")], "bundle exec rubocop"),
            (Unit, &[Entry(&[".rspec", "spec/spec_helper.rb", "spec/*_spec.rb"]), Not(&Contains("Rakefile", "TestTask"))], "bundle exec rspec"),
            (Unit, &[Entry(&["config/application.rb"]), Entry(&["test"])], "bundle exec rails test"),
            (Unit, &[Entry(&["Rakefile"]), Entry(&["test"])], "bundle exec rake test"),
            (Unit, &[Entry(&["Rakefile"]), Entry(&["spec"])], "bundle exec rake"),
        ],
        tools: &[
            (E2e, "rails|rake test:system,cucumber"), (Lint, "rubocop|standardrb,rake rubocop|standard|lint"),
            (Unit, "rspec|parallel_rspec|parallel_test,rails|rake test|test:*|tests|spec|specs|spec:*|all_specs|all_tests|ci|default"),
        ],
        ..EMPTY
    },
    Toolchain {
        name: "php", manifests: &["composer.json"], extensions: "php",
        scripts: Some((Runner::Composer, "composer run-script")),
        setup: &[(&[], "composer install --no-interaction --no-progress")],
        gates: &[
            (Typecheck, &[Entry(&["phpstan.neon*"]), Contains("composer.json", "phpstan/phpstan\"")], "vendor/bin/phpstan analyse --no-progress"),
            (Unit, &[Contains("composer.json", "\"pestphp/pest\"")], "vendor/bin/pest"),
            (Unit, &[Entry(&["phpunit.xml*", "phpunit.dist.xml"]), Contains("composer.json", "symfony/phpunit-bridge"), Not(&Contains("composer.json", "phpunit/phpunit"))], "vendor/bin/simple-phpunit"),
            (Unit, &[Entry(&["phpunit.xml*", "phpunit.dist.xml"])], "vendor/bin/phpunit"),
        ],
        tools: &[
            (Unit, "phpunit|simple-phpunit|pest|paratest|phpspec|codecept,artisan test"),
            (Fmt, "php-cs-fixer|pint"), (Lint, "phpcs"), (Typecheck, "phpstan|psalm"),
        ],
        ..EMPTY
    },
    Toolchain {
        name: "node", manifests: &["package.json"], extensions: "js jsx mjs cjs ts tsx mts vue svelte",
        is_workspace: Or(&[Contains("package.json", "\"workspaces\""), Contains("pnpm-workspace.yaml", "packages:"), Entry(&["lerna.json", "nx.json"])]),
        tools: &[
            (E2e, "playwright test,cypress|wdio run"), (Typecheck, "vitest --typecheck.only,tsc|vue-tsc|tsgo --noEmit,tsd|tstyche|svelte-check"),
            (Unit, "vitest|jest|mocha|_mocha|ava|tap|tape|uvu|jasmine|borp|karma|qunit,node|tsx --test,bun test,react-scripts|ng|vp test"),
            (Fmt, "prettier|oxfmt|dprint"), (Lint, "eslint|oxlint|xo|standard|stylelint|biome"), (Build, "tsc|tsup|rollup|webpack,vite|next build,prisma generate"),
        ],
        extend_defaults: Some(node::extend_defaults),
        ..EMPTY
    },
    Toolchain {
        name: "deno", manifests: &["deno.json", "deno.jsonc"], extensions: "js jsx mjs ts tsx",
        is_workspace: Always,
        scripts: Some((Runner::Deno, "deno task")),
        gates: &[
            (Fmt, &[InCi("deno fmt")], "deno fmt --check"),
            (Lint, &[InCi("deno lint")], "deno lint"),
            (Unit, &[Not(&Entry(&["package.json"])), Descendant(&["*_test.ts", "*.test.ts", "test.ts", "*_test.js", "*.test.js", "*.test.tsx"])], "deno test -A"),
        ],
        tools: &[(Fmt, "deno fmt"), (Lint, "deno lint"), (Typecheck, "deno check"), (Unit, "deno test")],
        ..EMPTY
    },
    Toolchain {
        name: "dotnet", manifests: &["*.sln", "*.slnx", "*.csproj", "*.fsproj"], extensions: "cs fs",
        is_workspace: Entry(&["*.sln", "*.slnx"]),
        tools: &[(Unit, "dotnet test"), (Fmt, "dotnet format"), (Build, "dotnet build")],
        extend_defaults: Some(native::extend_dotnet_defaults),
        ..EMPTY
    },
    Toolchain {
        name: "elixir", manifests: &["mix.exs"], extensions: "ex exs",
        is_workspace: Contains("mix.exs", "apps_path"),
        setup: &[(&[], "mix deps.get")],
        gates: &[(Fmt, &[InCi("mix format")], "mix format --check-formatted"), (Unit, &[], "mix test")],
        tools: &[(Fmt, "mix format"), (Lint, "mix credo"), (Build, "mix compile"), (Unit, "mix test|coveralls*")],
        ..EMPTY
    },
    Toolchain {
        name: "swift", manifests: &["Package.swift"], extensions: "swift",
        gates: &[(Unit, &[Contains("Package.swift", "testTarget")], "swift test")],
        tools: &[(Unit, "swift test"), (Build, "swift build")],
        ..EMPTY
    },
    Toolchain {
        name: "dart", manifests: &["pubspec.yaml"], extensions: "dart",
        setup: &[(&[], "{dart} pub get")],
        gates: &[(Lint, &[Entry(&["analysis_options.yaml"]), Entry(&["lib"])], "{dart} analyze"), (Unit, &[Entry(&["test"])], "{dart} test")],
        placeholders: &[("{dart}", &[IS_FLUTTER], "flutter"), ("{dart}", &[], "dart")],
        tools: &[(Fmt, "dart|flutter format"), (Lint, "dart|flutter analyze"), (Unit, "dart|flutter test")],
        ..EMPTY
    },
    Toolchain {
        name: "cmake", manifests: &["CMakeLists.txt"], extensions: "c cc cpp cxx h hpp",
        is_workspace: Always,
        tools: &[(Unit, "ctest")],
        extend_defaults: Some(native::extend_cmake_defaults),
        ..EMPTY
    },
];
