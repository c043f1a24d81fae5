//! Determines what a command does, by following it through recipes, package scripts and shell
//! scripts. Nothing is executed.

use std::collections::HashSet;

use super::arguments::{
    has_only_known_arguments, has_skipping_maven_profile, is_suite_name, omits_workspace_members,
    selects_changed_files,
};
use super::effects::Effects;
use super::files::{ProjectFiles, Repository, is_listed, join_path, matches_wildcard};
use super::hazards::{self, Hazard};
use super::invocation::Invocation;
use super::kind::GateKind;
use super::statement::{WorkingDirectory, split_statements};
use super::tasks::Runner;
use super::toolchains::TOOLCHAINS;
use crate::text::shell;

const MAX_CALL_DEPTH: usize = 16;
/// The maximum number of commands that one detection analyzes.
const MAX_COMMANDS: usize = 50_000;

/// Programs that CI installs or provides, and that a toolchain does not include.
const EXTRA_TOOLS: &str = "docker|docker-compose|podman|kind|minikube|cross|wasm-pack|valgrind|xcodebuild|nix|bazel,\
    richgo|gotestsum|ginkgo|tparse|golangci-lint|staticcheck|gofumpt|goimports|govulncheck|shellcheck|swiftlint,\
    cargo nextest|hack|llvm-cov|tarpaulin|miri|careful|insta|minimal-versions|+*,codecov|coveralls|goveralls|codeclimate-test-reporter";
/// Arguments with which a test runner executes no tests.
const SKIP_TEST_FLAGS: &str = "-DskipTests -DskipTests=true -Dmaven.test.skip -Dmaven.test.skip=true \
    --no-run --collect-only --notest --install-only --list --list-tests --listTests --version --help -run=^$ -bench* -fuzz*";
/// The options of package managers and monorepo runners that select some of the packages.
const FILTER_OPTIONS: &str = "--filter -F --workspace --scope --projects";
const DIRECTORY_OPTIONS: &[&str] =
    &["-C", "--directory", "--prefix", "--dir", "--cwd", "--working-dir"];

/// Returns the effects of running `code` in `directory`.
pub(super) fn analyze_command(repository: &Repository, directory: &str, code: &str) -> Effects {
    let mut analyzer = Analyzer {
        repository,
        effects: Effects::default(),
        visited: HashSet::new(),
        depth: 0,
        unknown_count: 0,
        is_narrowed: false,
        tests_workspace: None,
    };
    analyzer.visit_code(directory, code);
    analyzer.effects.omits_tests |= analyzer.tests_workspace == Some(false);
    analyzer.effects.runs_whole_suite &= !analyzer.effects.omits_tests;
    if analyzer.effects.work_count == 0 {
        analyzer.effects.add_hazard(Some(Hazard::Placeholder));
    }
    analyzer.effects
}

/// Returns true if `name` is a Make pattern rule with a prefix, such as `test-%`, that matches `target`.
fn is_pattern_rule(name: &str, target: &str) -> bool {
    name.strip_suffix('%').is_some_and(|prefix| !prefix.is_empty() && target.starts_with(prefix))
}

struct Analyzer<'a> {
    repository: &'a Repository<'a>,
    effects: Effects,
    visited: HashSet<(String, Option<Runner>, String)>,
    depth: usize,
    /// The number of commands that run an unrecognized program.
    unknown_count: usize,
    /// Whether the current command, or one that calls it, has an argument that may omit tests.
    is_narrowed: bool,
    /// Whether a Cargo command tests every member of its workspace. `None` if none runs tests.
    tests_workspace: Option<bool>,
}

impl Analyzer<'_> {
    fn visit_code(&mut self, directory: &str, code: &str) {
        let mut working_directory = WorkingDirectory::new(directory);
        for statement in split_statements(code) {
            if self.depth > MAX_CALL_DEPTH
                || self.repository.count_analyzed_command() > MAX_COMMANDS
            {
                return self.effects.add_hazard(Some(Hazard::ExceedsLimit));
            }
            // A `-Z` option of rustc needs a nightly toolchain, and Loom replaces the ordinary tests.
            self.effects.needs_extra_tool |= statement.words.iter().any(|word| {
                word.starts_with("RUSTFLAGS=") && (word.contains("-Z") || word.contains("loom"))
            });
            if !working_directory.apply_statement(&statement)
                && let Some(invocation) = Invocation::parse(&statement.words)
            {
                // A script usually changes to the repository's root by a computed path.
                let directory = working_directory.current.as_deref().unwrap_or(directory);
                self.visit_invocation(&self.repository.open_directory(directory), &invocation);
            }
        }
    }

    fn visit_invocation(&mut self, files: &ProjectFiles, invocation: &Invocation) {
        if hazards::is_no_op(invocation) {
            return;
        }
        self.effects.add_hazard(hazards::find_hazard(invocation));
        self.effects.check_count += usize::from(hazards::is_check_command(invocation));
        self.effects.needs_extra_tool |=
            invocation.matches_any(EXTRA_TOOLS) && !invocation.path.contains('/');
        self.effects.omits_tests |= selects_changed_files(invocation);
        let was_narrowed = self.is_narrowed;
        self.is_narrowed |= !has_only_known_arguments(invocation);
        self.effects.has_unknown_argument |= self.is_narrowed && self.depth == 0;
        if self.visit_tool(files, invocation) || !self.visit_runner(files, invocation) {
            self.effects.work_count += 1;
        }
        self.is_narrowed = was_narrowed;
    }

    /// Records `invocation` if it runs a tool of a toolchain. Returns false otherwise.
    fn visit_tool(&mut self, files: &ProjectFiles, invocation: &Invocation) -> bool {
        // `bun run test` and `deno task test` run a script, not the built-in test runner.
        if invocation.matches_any("bun run|--filter,deno task") {
            return false;
        }
        let mut tools = TOOLCHAINS.iter().flat_map(|toolchain| {
            toolchain.tools.iter().map(|(kind, patterns)| (toolchain.name, *kind, patterns))
        });
        let Some((toolchain, mut kind, _)) =
            tools.find(|(.., patterns)| invocation.matches_any(patterns))
        else {
            return false;
        };
        if is_listed("tox nox", &invocation.program)
            && let Some(name) =
                invocation.find_option_value(&["-e", "-s", "--session", "--sessions"])
        {
            self.is_narrowed |= !is_suite_name(name) && !is_listed("py-* py3* pypy* 3*", name);
            match GateKind::from_task_name(name) {
                Some(name_kind) => kind = name_kind,
                // An environment named `coverage` often only combines the data of the others.
                None if is_listed("py py-* py3* pypy* 3*", name) => {}
                None => return true,
            }
        }
        let skips_tests = invocation.has_argument(SKIP_TEST_FLAGS)
            || invocation.matches_any("simple-phpunit install,mvn -fn|--fail-never")
            || has_skipping_maven_profile(files, invocation)
            || invocation.find_option_value(&["-x", "--exclude-task"]).is_some_and(|task| {
                invocation.program == "gradle" && is_listed("test check", task)
            });
        if kind.is_test() && skips_tests {
            self.effects.known_count += 1;
            return true;
        }
        self.effects.has_test_runner |= kind.is_test();
        self.effects.runs_whole_suite |= kind == GateKind::Unit && !self.is_narrowed;
        if kind == GateKind::Unit && toolchain == "rust" {
            self.tests_workspace =
                self.tests_workspace.max(Some(!omits_workspace_members(files, invocation)));
        }
        if toolchain == "python" {
            self.effects.python_programs.insert(invocation.program.clone());
            let wrappers = invocation.wrappers.iter().filter(|wrapper| *wrapper == "coverage");
            self.effects.python_programs.extend(wrappers.cloned());
        }
        let manifest = invocation.find_option_value(&["--manifest-path"]);
        let manifest_directory =
            manifest.and_then(|path| join_path(&files.directory, &format!("{path}/..")));
        self.record_kind(
            manifest_directory.as_ref().unwrap_or(&files.directory),
            Some(toolchain),
            kind,
        );
        true
    }

    fn record_kind(&mut self, directory: &str, toolchain: Option<&'static str>, kind: GateKind) {
        let scope = toolchain.map(|toolchain| (directory.to_owned(), toolchain));
        self.effects.kinds.insert(kind);
        self.effects.known_count += 1;
        self.effects.test_count += usize::from(kind.is_test());
        self.effects.test_scopes.extend(scope.clone().filter(|_| kind.is_test()));
        self.effects.scopes.extend(scope);
    }

    /// Follows `invocation` if it calls a task runner or a script. Returns false otherwise.
    fn visit_runner(&mut self, files: &ProjectFiles, invocation: &Invocation) -> bool {
        let program = invocation.program.as_str();
        let runner = match program {
            "make" => Runner::Make,
            "just" => Runner::Just,
            "task" => Runner::Task,
            "mise" => Runner::Mise,
            "composer" => Runner::Composer,
            "deno" => Runner::Deno,
            _ if is_listed(
                "npm pnpm yarn bun node turbo nx lerna run-s run-p npm-run-all* concurrently",
                program,
            ) =>
            {
                Runner::Package
            }
            _ => return self.visit_script(files, invocation),
        };
        let directory = invocation.find_option_value(DIRECTORY_OPTIONS).unwrap_or_default();
        let Some(directory) = join_path(&files.directory, directory) else { return false };
        let files = &self.repository.open_directory(&directory);
        let mut names =
            invocation.list_operands(&format!("{FILTER_OPTIONS} {}", DIRECTORY_OPTIONS.join(" ")));
        if runner == Runner::Package {
            return self.visit_package_manager(files, invocation, names);
        }
        names
            .retain(|name| !is_listed("run run-script task", name) && name.parse::<u32>().is_err());
        let recipes = files.load_recipes(runner);
        if names.is_empty() && runner == Runner::Make {
            names.extend(
                recipes
                    .iter()
                    .map(|recipe| recipe.name.as_str())
                    .find(|name| !name.starts_with('.')),
            );
        }
        names.truncate(if matches!(runner, Runner::Make | Runner::Task) { usize::MAX } else { 1 });
        names.iter().filter(|name| self.visit_recipe(files, runner, name)).count() > 0
    }

    fn visit_package_manager(
        &mut self,
        files: &ProjectFiles,
        invocation: &Invocation,
        mut names: Vec<&str>,
    ) -> bool {
        let program = invocation.program.as_str();
        self.effects.scopes.insert((files.directory.clone(), "node"));
        let is_recursive = is_listed("turbo nx lerna", program)
            || invocation.has_argument(&format!("{FILTER_OPTIONS} --filter=* --workspace=* -r --recursive --workspaces -ws workspace workspaces"))
            || (program == "npm" && invocation.has_argument("-w"));
        if is_recursive
            && !names.first().is_some_and(|name| is_listed("turbo nx lerna install ci", name))
        {
            let targets =
                invocation.find_option_value(&["--target", "--targets"]).unwrap_or_default();
            let members = files.list_members("package.json");
            let mut is_found = false;
            for name in names.into_iter().chain([targets]).flat_map(|name| name.split(',')) {
                let mut has_script = false;
                for member in &members {
                    has_script |= self.visit_recipe(member, Runner::Package, name);
                }
                // Nx infers targets that no manifest lists.
                // End-to-end tests are often in a directory that is not searched, such as `e2e`.
                let is_inferred = program == "nx" && is_listed("test lint build typecheck", name);
                if let Some(kind) = GateKind::from_task_name(name)
                    .filter(|kind| has_script || is_inferred || *kind == GateKind::E2e)
                {
                    self.effects.work_count += usize::from(is_inferred);
                    self.effects.runs_whole_suite |=
                        is_inferred && name == "test" && !self.is_narrowed;
                    self.record_kind(&files.directory, Some("node"), kind);
                }
                is_found |= has_script;
            }
            return is_found;
        }
        if names.first().is_some_and(|name| is_listed("run run-script", name)) {
            names.remove(0);
        } else if names.first().is_some_and(|name| is_listed("install ci i add", name)) {
            return false;
        }
        let is_manager = is_listed("npm pnpm yarn bun node", program);
        let mut is_found = false;
        for name in names.iter().take(if is_manager { 1 } else { usize::MAX }) {
            let name = name.rsplit(' ').next().unwrap_or(name);
            let name = name
                .trim_start_matches("npm:")
                .trim_start_matches("pnpm:")
                .trim_start_matches("yarn:");
            is_found |=
                self.visit_recipe(files, Runner::Package, if name == "t" { "test" } else { name });
        }
        // pnpm, Yarn and Bun run an installed binary if no script has the name.
        if !is_found
            && is_manager
            && let Some(name) = names.first()
        {
            let words = invocation.arguments.iter().skip_while(|argument| argument != name);
            let code = shlex::try_join(words.map(String::as_str)).unwrap_or_default();
            self.depth += 1;
            self.visit_code(&files.directory, &code);
            self.depth -= 1;
            return true;
        }
        is_found
    }

    /// Follows the recipes whose name matches `pattern`. Returns false if there is none.
    fn visit_recipe(&mut self, files: &ProjectFiles, runner: Runner, pattern: &str) -> bool {
        let recipes = files.load_recipes(runner);
        let recipes: Vec<_> = recipes
            .iter()
            .filter(|recipe| {
                matches_wildcard(pattern, &recipe.name) || is_pattern_rule(&recipe.name, pattern)
            })
            .collect();
        if recipes.is_empty()
            || !self.visited.insert((files.directory.clone(), Some(runner), pattern.to_owned()))
        {
            return !recipes.is_empty();
        }
        let toolchain = match runner {
            Runner::Package => Some("node"),
            Runner::Composer => Some("php"),
            Runner::Deno => Some("deno"),
            _ => None,
        };
        self.visit_task(&files.directory, toolchain, pattern, |analyzer| {
            for recipe in recipes {
                for dependency in &recipe.dependencies {
                    // A dependency that is not a recipe is a file, which Make may build.
                    let is_recipe = analyzer.visit_recipe(files, runner, dependency);
                    analyzer.effects.work_count += usize::from(!is_recipe);
                }
                recipe.commands.iter().for_each(|code| analyzer.visit_code(&files.directory, code));
            }
        });
        true
    }

    /// Follows `invocation` if its program is a file in the repository. Returns false otherwise.
    fn visit_script(&mut self, files: &ProjectFiles, invocation: &Invocation) -> bool {
        let is_file = (invocation.path.contains('/') || !invocation.wrappers.is_empty())
            && files.has_entry(&invocation.path);
        let Some(path) = join_path(&files.directory, &invocation.path).filter(|_| is_file) else {
            let is_utility = is_listed(
                "rm mkdir cp mv cat set export rimraf test [ [[ sleep",
                &invocation.program,
            );
            self.unknown_count += usize::from(!is_utility);
            return false;
        };
        if !self.visited.insert((files.directory.clone(), None, path.clone())) {
            return true;
        }
        let code = self.repository.read_text(&path);
        let is_shell_script = shell::is_script(&path, &code);
        let extension = path.rsplit('.').next().unwrap_or_default();
        let toolchain =
            TOOLCHAINS.iter().find(|toolchain| is_listed(toolchain.extensions, extension));
        self.visit_task(
            &files.directory,
            toolchain.map(|toolchain| toolchain.name),
            &invocation.program,
            |analyzer| {
                if is_shell_script {
                    analyzer.visit_code(&files.directory, &code);
                } else {
                    analyzer.unknown_count += 1;
                }
            },
        );
        is_shell_script
    }

    /// Visits the body of the task `name`, and applies what the name implies.
    fn visit_task(
        &mut self,
        directory: &str,
        toolchain: Option<&'static str>,
        name: &str,
        visit_body: impl FnOnce(&mut Self),
    ) {
        if self.depth > MAX_CALL_DEPTH {
            return self.effects.add_hazard(Some(Hazard::ExceedsLimit));
        }
        let name_kind = GateKind::from_task_name(name);
        if self.effects.task_name.is_none() {
            (self.effects.task_name, self.effects.name_kind) = (Some(name.to_owned()), name_kind);
        }
        let Effects { check_count, known_count, test_count, .. } = self.effects;
        let unknown_count = self.unknown_count;
        self.depth += 1;
        visit_body(self);
        self.depth -= 1;
        self.effects.add_hazard(hazards::find_name_hazard(name));
        // A recipe named `fmt` or `format` is assumed to rewrite files unless it has a check command.
        if is_listed("fmt format", name) && self.effects.check_count == check_count {
            self.effects.add_hazard(Some(Hazard::Rewrites));
        }
        self.effects.scopes.extend(toolchain.map(|toolchain| (directory.to_owned(), toolchain)));
        let is_opaque =
            self.effects.known_count == known_count || self.unknown_count > unknown_count;
        if let Some(kind) = name_kind.filter(|_| is_opaque && self.effects.test_count == test_count)
        {
            self.record_kind(directory, toolchain, kind);
        }
        self.effects.runs_whole_suite |=
            self.effects.test_count > test_count && is_suite_name(name) && !self.is_narrowed;
    }
}
