//! Decides whether the arguments of a test command leave its set of tests whole.
//!
//! The tables are allowlists: an argument that they do not list is assumed to omit tests. A new
//! filter, profile or subcommand of a runner therefore cannot make a gate narrower unnoticed.

use super::files::{ProjectFiles, is_listed};
use super::invocation::Invocation;
use super::kind::split_name;
use super::statement::{parse_assignment, split_statements};

/// The flags that affect only output, coverage, parallelism or strictness, in every runner.
const COMMON_FLAGS: &str = "-- $@ $* -v -vv -vvv --verbose -q --quiet --silent --color --color=* --colors* \
    --no-color --coverage --coverage=* --coverage-* --coverage.* --no-coverage --ci --bail --fail-fast \
    --no-fail-fast --parallel --no-progress";
const COMMON_VALUE_OPTIONS: &str = "--reporter --reporters --timeout --jobs -j --seed --retries";
/// The operands that conventionally contain all of a project's tests.
const SUITE_PATHS: &str = ". ./ test test/ ./test tests tests/ ./tests ./tests/ spec spec/";
/// The words of a task name that do not denote a subset of the tests.
const SUITE_NAME_WORDS: &str = "test tests unit spec specs unittest unittests runtests run all ci check cov cover \
    coverage dev default only verbose race vitest jest mocha pytest phpunit py sh bash js mjs";

const NODE_FLAGS: &str = "--run --runInBand -i --watch=false --watchAll=false --no-watch --forceExit --exit \
    --detectOpenHandles --logHeapUsage --no-cache --forbid-only --recursive --test --experimental-* --outputFile* \
    --if-present -r -ws --workspaces -A -At -Apt --all --stream --continue --continue=* --force --no-bail --no-daemon \
    --skip-nx-cache --aggregate-output --parallel=* --retry=* --filter=./packages/* --filter=./packages/**";
const NODE_VALUE_OPTIONS: &str = "--maxWorkers --max-workers --testTimeout --test-reporter* --concurrency \
    --workspace-concurrency --cache-dir --log-order --output-logs --output-style --target --targets";

enum Operands {
    /// Each operand selects tests, so only these patterns keep all of them.
    Paths(&'static str),
    /// Each operand adds work. One must match these patterns.
    Tasks(&'static str),
    /// The first operand names a script, which receives the others.
    Script,
}

/// The arguments of one program that are known not to omit tests.
struct Syntax {
    /// The patterns for [`Invocation::matches_any`].
    commands: &'static str,
    subcommands: &'static str,
    flags: &'static str,
    value_options: &'static str,
    operands: Operands,
    /// The argument that makes the bare command run every test, which is empty if it needs none.
    /// `None` if the bare command is not the toolchain's plain test command.
    suite_argument: Option<&'static str>,
}

const UNKNOWN_PROGRAM: Syntax = Syntax {
    commands: "*",
    subcommands: "",
    flags: "",
    value_options: "",
    operands: Operands::Paths(SUITE_PATHS),
    suite_argument: None,
};

#[rustfmt::skip]
static SYNTAXES: &[Syntax] = &[
    Syntax {
        commands: "cargo", subcommands: "test",
        flags: "--workspace --all --all-features --all-targets --locked --frozen --offline --release --nocapture \
            --no-capture --show-output --include-ignored",
        value_options: "--features -F --profile --manifest-path --test-threads --color",
        operands: Operands::Paths(""), suite_argument: Some("--workspace"),
    },
    Syntax {
        commands: "go test", subcommands: "test",
        flags: "-race --race -cover -json -failfast -trimpath -benchmem -mod=* -vet=* -shuffle=*",
        value_options: "-tags --tags -count -timeout -p -parallel -cpu -shuffle -covermode --covermode -coverprofile \
            --coverprofile -coverpkg --coverpkg -ldflags -gcflags",
        operands: Operands::Tasks("./..."), suite_argument: Some("./..."),
    },
    Syntax {
        commands: "pytest",
        flags: "-s -x -l -ra -rA -rs -rf* -rx* -nauto -Werror --cov --cov=* --cov-branch --cov-append --no-cov --strict* \
            --showlocals --doctest-modules --disable-warnings --disable-pytest-warnings --create-db --benchmark-disable",
        value_options: "-n --numprocesses --dist -W -r --tb --durations --maxfail --cov-report --cov-config --cov-fail-under \
            --junitxml --junit-xml --ds --reruns --log-level --basetemp",
        suite_argument: Some(""), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "manage.py|django-admin|django test", subcommands: "test",
        flags: "--noinput --no-input --keepdb --failfast --buffer -b --shuffle --timing --parallel=* -v0 -v1 -v2 -v3 auto 1 2 3 4",
        value_options: "--settings --pythonpath --verbosity", ..UNKNOWN_PROGRAM
    },
    Syntax { commands: "unittest", subcommands: "discover", flags: "-b --buffer -s --start-directory -t", ..UNKNOWN_PROGRAM },
    // The caller checks the name of the environment or session.
    Syntax { commands: "tox|nox", subcommands: "run", value_options: "-e -s --session --sessions --force-python", ..UNKNOWN_PROGRAM },
    Syntax {
        commands: "mvn",
        flags: "-B --batch-mode -V --show-version -e --errors -X -U -ntp --no-transfer-progress -ff -fae --fail-at-end -T1C \
            -Dgpg.skip* -Dmaven.javadoc.skip* -Dlicense.skip* -Dstyle.color* pom.xml --file -f",
        value_options: "-T --threads",
        operands: Operands::Tasks("test verify install package integration-test"), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "gradle",
        flags: "--stacktrace -s -S --info -i --continue --no-daemon --daemon --build-cache --no-build-cache --configuration-cache \
            --no-configuration-cache --refresh-dependencies --rerun-tasks",
        value_options: "--console --warning-mode --max-workers",
        operands: Operands::Tasks("build check test allTests"), ..UNKNOWN_PROGRAM
    },
    Syntax { commands: "rake|rails", flags: "--trace", operands: Operands::Tasks("test tests test:all spec specs all_specs all_tests ci default"), ..UNKNOWN_PROGRAM },
    Syntax {
        commands: "rspec", flags: "--force-color --backtrace -b --warnings -w --profile -fd -fp",
        value_options: "--format -f --out --order --require", suite_argument: Some(""), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "phpunit|simple-phpunit|pest|paratest,artisan test", subcommands: "test",
        flags: "--testdox --fail-on-* --display-* --stop-on-* --do-not-cache-result --min=* phpunit.xml phpunit.xml.dist -c --configuration",
        value_options: "--coverage-clover --log-junit --order-by -d", suite_argument: Some(""), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "dotnet", subcommands: "test", flags: "--nologo --blame --blame-crash --solution",
        value_options: "-c --configuration -f --framework --verbosity --logger -l --collect --results-directory",
        operands: Operands::Paths("*.sln *.slnx minimal normal"), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "mix", subcommands: "test coveralls*", flags: "--trace --cover --warnings-as-errors --force",
        value_options: "--include --max-cases --slowest", ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "swift", subcommands: "test", flags: "--enable-code-coverage --no-parallel --enable-all-traits",
        value_options: "-c --configuration -Xswiftc", ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "dart|flutter", subcommands: "test run pub", flags: "--no-pub --chain-stack-traces -p --platform vm --platform=vm",
        value_options: "-r --test-randomize-ordering-seed --concurrency", ..UNKNOWN_PROGRAM
    },
    Syntax { commands: "deno task", subcommands: "task", operands: Operands::Script, ..UNKNOWN_PROGRAM },
    Syntax { commands: "deno test", subcommands: "test", flags: "-A --allow-* --unstable* --doc --trace-leaks --no-check", ..UNKNOWN_PROGRAM },
    Syntax {
        commands: "nx,pnpm|yarn|bun nx", subcommands: "nx run-many -t", flags: NODE_FLAGS, value_options: NODE_VALUE_OPTIONS,
        operands: Operands::Paths("test test:* lint build typecheck"), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "turbo|lerna|run-s|run-p|npm-run-all*|concurrently,pnpm|yarn|bun turbo|lerna", flags: NODE_FLAGS,
        value_options: NODE_VALUE_OPTIONS, operands: Operands::Tasks("*"), ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "npm|pnpm|yarn|bun|node", subcommands: "run run-script workspaces foreach", flags: NODE_FLAGS,
        value_options: NODE_VALUE_OPTIONS, operands: Operands::Script, ..UNKNOWN_PROGRAM
    },
    Syntax {
        commands: "vitest|jest|mocha|_mocha|ava|tap|jasmine|borp|tsx|react-scripts|ng|vp", subcommands: "run test",
        flags: NODE_FLAGS, value_options: NODE_VALUE_OPTIONS, ..UNKNOWN_PROGRAM
    },
    Syntax { commands: "make|task", flags: "-j* -k -s", value_options: "-C", operands: Operands::Tasks("*"), ..UNKNOWN_PROGRAM },
    Syntax {
        commands: "just|mise|composer", subcommands: "run run-script", flags: "--no-interaction --ansi",
        operands: Operands::Script, ..UNKNOWN_PROGRAM
    },
];

impl Syntax {
    fn find(invocation: &Invocation) -> &'static Self {
        let mut syntaxes = SYNTAXES.iter();
        syntaxes.find(|syntax| invocation.matches_any(syntax.commands)).unwrap_or(&UNKNOWN_PROGRAM)
    }

    /// Returns, for each of `arguments`, whether it is known not to omit tests.
    fn classify_arguments(&self, arguments: &[String]) -> Vec<bool> {
        let mut results = Vec::new();
        let mut is_option_value = false;
        let mut operand_count = 0;
        for (index, argument) in arguments.iter().enumerate() {
            let name = argument.split('=').next().unwrap_or(argument);
            // An empty matrix value leaves an option without its value.
            let has_value = name != argument
                || arguments.get(index + 1).is_some_and(|next| !next.starts_with("--"));
            let takes_value = has_value
                && (is_listed(self.value_options, name) || is_listed(COMMON_VALUE_OPTIONS, name));
            let is_known = std::mem::take(&mut is_option_value)
                || [self.flags, self.subcommands, COMMON_FLAGS]
                    .iter()
                    .any(|patterns| matches_argument(patterns, argument))
                || takes_value;
            is_option_value = takes_value && name == argument;
            let is_operand = !is_known
                && !argument.starts_with('-')
                && !argument.contains(['$', '#'])
                && parse_assignment(argument).is_none();
            operand_count += usize::from(is_operand);
            let is_known_operand = match self.operands {
                Operands::Paths(patterns) => is_listed(patterns, argument),
                Operands::Tasks(_) => true,
                Operands::Script => operand_count == 1,
            };
            results.push(is_known || (is_operand && is_known_operand));
        }
        results
    }
}

/// Like [`is_listed`], but a `*` after `/` or `$` is literal, because it belongs to the argument.
fn matches_argument(patterns: &str, argument: &str) -> bool {
    patterns.split_ascii_whitespace().any(|pattern| {
        if pattern.contains(['/', '$']) {
            pattern == argument
        } else {
            is_listed(pattern, argument)
        }
    })
}

/// Returns true if no argument of `invocation` can omit tests.
pub(super) fn has_only_known_arguments(invocation: &Invocation) -> bool {
    let syntax = Syntax::find(invocation);
    let has_suite_task = match syntax.operands {
        Operands::Tasks(patterns) => {
            invocation.arguments.is_empty() || invocation.has_argument(patterns)
        }
        _ => true,
    };
    has_suite_task && !syntax.classify_arguments(&invocation.arguments).contains(&false)
}

/// Returns true if the Cargo command `invocation` does not test every member of its workspace.
pub(super) fn omits_workspace_members(files: &ProjectFiles, invocation: &Invocation) -> bool {
    !invocation.has_argument("--workspace --all") && {
        let manifest = files.read_text("Cargo.toml");
        ["[package]", "[workspace]", "\nmembers"].iter().all(|text| manifest.contains(text))
    }
}

/// Returns true if `invocation` tests only what differs from a base commit. On the target, that is
/// nothing.
pub(super) fn selects_changed_files(invocation: &Invocation) -> bool {
    invocation.matches_any(
        "nx affected*,turbo --affected,lerna --since*,jest|vitest --changed*|--onlyChanged",
    )
}

/// Returns true if `invocation` activates a profile of `pom.xml` that skips the tests.
pub(super) fn has_skipping_maven_profile(files: &ProjectFiles, invocation: &Invocation) -> bool {
    if invocation.program != "mvn" {
        return false;
    }
    let pom = files.read_text("pom.xml");
    let attached_lists = invocation.arguments.iter().filter_map(|word| word.strip_prefix("-P"));
    let lists = attached_lists.chain(invocation.find_option_value(&["-P", "--activate-profiles"]));
    lists.flat_map(|list| list.split(',')).any(|name| {
        let Some((_, rest)) = pom.split_once(&format!("<id>{name}</id>")) else { return false };
        let profile = rest.split("</profile>").next().unwrap_or(rest);
        profile.contains("<skipTests>true") || profile.contains("<maven.test.skip>true")
    })
}

/// Returns true if a task named `name`, such as `test:ci`, is the project's own definition of its
/// test suite, whatever arguments it passes to the runner.
pub(super) fn is_suite_name(name: &str) -> bool {
    split_name(name).iter().all(|word| is_listed(SUITE_NAME_WORDS, word))
}

/// Returns `command` without the arguments that may omit tests, and with only the assignments that
/// `kept_variables` lists. Returns `None` if the runner has no plain form that is known to work.
pub(super) fn widen_command(command: &str, kept_variables: &str) -> Option<String> {
    let mut words = split_statements(command).pop()?.words;
    let invocation = Invocation::parse(&words)?;
    let syntax = Syntax::find(&invocation);
    // The features that such a command lists may conflict with the workspace's default ones.
    let suite_argument = syntax
        .suite_argument
        .filter(|_| !invocation.has_argument("--no-default-features --manifest-path*"))?;
    let arguments = words.split_off(invocation.index + 1);
    words.retain(|word| {
        parse_assignment(word).is_none_or(|(name, _)| is_listed(kept_variables, name))
    });
    let results = syntax.classify_arguments(&invocation.arguments);
    let mut previous_word = "";
    for (word, is_known) in arguments.iter().zip(results).take_while(|(word, _)| *word != "--") {
        // Go's operands are packages, which `suite_argument` replaces, or values of removed options.
        let is_go_operand = invocation.program == "go"
            && !word.starts_with('-')
            && word != "test"
            && !is_listed(syntax.value_options, previous_word);
        if is_known && !is_go_operand && word != suite_argument {
            words.push(word.clone());
        }
        previous_word = word;
    }
    words.extend((!suite_argument.is_empty()).then(|| suite_argument.to_owned()));
    Some(words.join(" "))
}
