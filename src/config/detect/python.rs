//! Detects Python setup and gates. Setup creates a `.venv` in each checkout and installs that
//! checkout's code into it. Gates run programs from `.venv`, so they are the same for every
//! installer.

use toml::{Table, Value};

use super::files::{ProjectFiles, is_listed};
use super::kind::GateKind;
use super::projects::Defaults;
use super::tox;
use crate::text;

/// Conventional names of the extras, groups and requirements files for tests and linters.
const DEV_GROUP_NAMES: &[&str] = &["dev", "test", "tests", "testing", "lint", "typing"];

const CREATE_VENV_COMMAND: &str = "python3 -m venv --clear .venv";
const PIP_INSTALLER: &str = ".venv/bin/pip install -q";
/// Makes nox run a session once, instead of on every Python version that it lists.
pub(super) const NOX_PYTHON_OPTION: &str = "--force-python python3";

/// The command that creates a virtual environment, and the requirements that it installs.
pub(super) struct VirtualEnvironment {
    pub command: String,
    requirements: Vec<String>,
    /// The command that installs additional requirements.
    installer: &'static str,
}

impl VirtualEnvironment {
    pub fn create_empty() -> Self {
        Self {
            command: CREATE_VENV_COMMAND.to_owned(),
            requirements: Vec::new(),
            installer: PIP_INSTALLER,
        }
    }

    /// Extends the command to also install `arguments`, which are shell words for `pip install`.
    pub fn add_requirements(&mut self, arguments: &[String]) {
        let arguments_text = arguments.join(" ");
        if self.command.ends_with(&arguments_text) {
            return;
        }
        let last_command = self.command.rsplit(" && ").next().unwrap_or_default();
        let is_plain_name = arguments_text.chars().all(char::is_alphanumeric);
        if !(is_plain_name && last_command.starts_with(self.installer)) {
            self.command += &format!(" && {}", self.installer);
        }
        self.command += &format!(" {arguments_text}");
        self.requirements.extend(arguments.iter().map(|word| super::statement::unquote_word(word)));
    }

    /// Returns true if a lockfile determines the versions.
    pub fn is_locked(&self) -> bool {
        self.command.contains("uv sync") || self.command.contains("poetry install")
    }

    /// Appends the options of CI's `uv sync` or `poetry install` that select extras and groups.
    pub fn add_sync_options(&mut self, program: &str, options: &str) {
        if self.command.contains(&format!("{program} "))
            && !self.command.contains(options)
            && !self.command.contains("--all-extras")
        {
            if options.contains("--all-extras") {
                self.command = DEV_GROUP_NAMES
                    .iter()
                    .fold(self.command.clone() + " ", |command, name| {
                        command.replace(&format!(" --extra {name} "), " ")
                    })
                    .trim_end()
                    .to_owned();
            }
            self.command += &format!(" {options}");
        }
    }

    pub fn has_package(&self, package: &str) -> bool {
        let is_name_char =
            |character: char| character.is_alphanumeric() || "-_".contains(character);
        let mut names = self.requirements.iter().filter_map(|requirement| {
            requirement.split(|character| !is_name_char(character)).next()
        });
        names.any(|name| name == package || (package == "pytest" && name.starts_with("pytest-")))
    }
}

pub(super) fn extend_defaults(project_files: &ProjectFiles, defaults: &mut Defaults) {
    let pyproject = Value::Table(
        project_files.read_text("pyproject.toml").parse::<Table>().unwrap_or_default(),
    );
    let mut environment = detect_uv_environment(project_files, &pyproject)
        .or_else(|| detect_poetry_environment(project_files, &pyproject))
        .or_else(|| detect_pip_environment(project_files, &pyproject));
    let test_command = detect_session_runner(project_files, &pyproject)
        .or_else(|| detect_test_runner(project_files, &pyproject, environment.as_ref()));
    if test_command
        .as_ref()
        .is_some_and(|command| command.split(' ').any(|word| is_listed("tox nox", word)))
    {
        environment.get_or_insert_with(VirtualEnvironment::create_empty);
    }
    if let Some(environment) =
        environment.as_ref().filter(|_| test_command.is_some() || project_files.has_entry("*.lock"))
    {
        defaults.gates = detect_linters(project_files, &pyproject, environment);
    }
    let python = if environment.is_some() { ".venv/bin/python" } else { "python3" };
    defaults
        .gates
        .extend(test_command.map(|arguments| (GateKind::Unit, format!("{python} {arguments}"))));
    defaults.virtual_environment = environment;
}

/// Returns the interpreter's arguments that run the tests with tox or nox, on one Python version.
fn detect_session_runner(project_files: &ProjectFiles, pyproject: &Value) -> Option<String> {
    if tox::has_unconditional_command(project_files) == Some(true)
        || get_value(pyproject, "tool.tox.env_run_base.commands").is_some()
    {
        return Some("-m tox -e py".to_owned());
    }
    let noxfile = project_files.read_text("noxfile.py");
    let session = ["tests", "test", "unit"]
        .into_iter()
        .find(|name| noxfile.contains(&format!("\ndef {name}(")))?;
    Some(format!("-m nox -s {session} {NOX_PYTHON_OPTION}"))
}

/// Returns the interpreter's arguments that run the tests with Django, pytest or unittest.
fn detect_test_runner(
    project_files: &ProjectFiles,
    pyproject: &Value,
    environment: Option<&VirtualEnvironment>,
) -> Option<String> {
    let has_pytest_config = get_value(pyproject, "tool.pytest").is_some()
        || project_files.has_entry("pytest.ini")
        || project_files.read_text("setup.cfg").contains("[tool:pytest]");
    let has_pytest = environment.is_some_and(|environment| environment.has_package("pytest"));
    let mut django_directories = project_files.list_members("manage.py");
    django_directories.insert(0, project_files.clone());
    let django_directory = django_directories.iter().find(|files| {
        files.has_entry("manage.py")
            && (files.directory == project_files.directory
                || !files.has_any_entry(&["pyproject.toml", "requirements.txt"]))
    });
    if let Some(files) =
        django_directory.filter(|_| environment.is_some() || project_files.has_entry("manage.py"))
        && !has_pytest_config
        && !environment.is_some_and(|environment| environment.has_package("pytest-django"))
    {
        // Django discovers tests below the working directory, unless it is given another one.
        return Some(
            match files.directory[project_files.directory.len()..].trim_start_matches('/') {
                "" => "manage.py test".to_owned(),
                path => {
                    let labels = [path.to_owned()]
                        .into_iter()
                        .chain(list_tested_packages(project_files).filter(|name| name != path));
                    let labels = Vec::from_iter(labels.map(|label| text::quote_argument(&label)));
                    format!("{}/manage.py test {}", labels[0], labels.join(" "))
                }
            },
        );
    }
    match find_test_directory(project_files) {
        Some((directory, true)) if !has_pytest && !has_pytest_config => {
            Some(build_unittest_command(project_files, directory))
        }
        None if !(has_pytest_config
            || (environment.is_some()
                && project_files.list_members("pyproject.toml").is_empty()
                && project_files.has_descendant(&["test_*.py"]))) =>
        {
            None
        }
        _ => Some("-m pytest".to_owned()),
    }
}

/// Returns the top-level packages that contain tests. In a reusable Django app, they are next to
/// the project that runs them.
fn list_tested_packages(project_files: &ProjectFiles) -> impl Iterator<Item = String> {
    let packages = project_files.list_members("__init__.py").into_iter();
    packages.filter_map(|package| {
        let name = package.directory[project_files.directory.len()..].trim_start_matches('/');
        let is_top_level = super::statement::is_variable_name(name);
        (is_top_level && package.has_descendant(&["test*.py"])).then(|| name.to_owned())
    })
}

/// Returns the test directory, and true if its tests use `unittest` instead of pytest.
fn find_test_directory(project_files: &ProjectFiles) -> Option<(&'static str, bool)> {
    let is_test = |name: &&String| {
        name.ends_with("_test.py") || (name.starts_with("test") && name.ends_with(".py"))
    };
    for directory in ["tests", "test", "tests/unit", ""] {
        let names = project_files.list_directory(directory);
        if names.iter().any(|name| name == "conftest.py") {
            return Some((directory, false));
        }
        if let Some(name) = names.iter().find(is_test) {
            let text =
                project_files.read_text(format!("{directory}/{name}").trim_start_matches('/'));
            let is_pytest_style =
                text.contains("pytest") || text.lines().any(|line| line.starts_with("def test"));
            return Some((directory, text.contains("unittest") && !is_pytest_style));
        }
    }
    None
}

fn build_unittest_command(project_files: &ProjectFiles, directory: &str) -> String {
    // Discovery from the root only descends into packages, and succeeds if it finds no tests.
    if directory.is_empty() || project_files.has_entry(&format!("{directory}/__init__.py")) {
        "-m unittest".to_owned()
    } else {
        format!("-m unittest discover -s {directory}")
    }
}

/// Returns the gates for the linters and formatters that the project both configures and installs.
fn detect_linters(
    project_files: &ProjectFiles,
    pyproject: &Value,
    environment: &VirtualEnvironment,
) -> Vec<(GateKind, String)> {
    let is_tool_used = |tool: &str, config_files: &[&str]| {
        environment.has_package(tool)
            && (get_value(pyproject, &format!("tool.{tool}")).is_some()
                || project_files.has_any_entry(config_files))
    };
    let uses_ruff = is_tool_used("ruff", &["ruff.toml", ".ruff.toml"]);
    let uses_ruff_format = uses_ruff
        && (get_value(pyproject, "tool.ruff.format").is_some()
            || project_files.repository.read_ci_config().replace('-', " ").contains("ruff format"));
    let mypy_command = if get_value(pyproject, "tool.mypy.files").is_some() {
        "mypy"
    } else if project_files.has_entry("src") {
        "mypy src"
    } else {
        "mypy ."
    };
    let tools = [
        (GateKind::Fmt, uses_ruff_format, "ruff format --check ."),
        (GateKind::Fmt, is_tool_used("black", &[]), "black --check ."),
        // `--no-fix` overrides `fix = true` in the project's ruff config.
        (GateKind::Lint, uses_ruff, "ruff check --no-fix ."),
        (GateKind::Lint, is_tool_used("flake8", &[".flake8"]), "flake8 --extend-exclude .venv"),
        (GateKind::Typecheck, is_tool_used("mypy", &["mypy.ini", ".mypy.ini"]), mypy_command),
    ];
    let used_tools = tools.into_iter().filter(|(_, is_used, _)| *is_used);
    used_tools.map(|(kind, _, command)| (kind, format!(".venv/bin/{command}"))).collect()
}

fn detect_uv_environment(
    project_files: &ProjectFiles,
    pyproject: &Value,
) -> Option<VirtualEnvironment> {
    let root_files = project_files.repository.open_directory("");
    let is_workspace_member = !project_files.has_entry("uv.lock")
        && project_files.has_entry("pyproject.toml")
        && root_files.has_entry("uv.lock")
        && root_files.read_text("pyproject.toml").contains("[tool.uv.workspace]");
    if !project_files.has_entry("uv.lock") && !is_workspace_member {
        return None;
    }
    let prefix = if is_workspace_member { "UV_PROJECT_ENVIRONMENT=\"$PWD/.venv\" " } else { "" };
    let mut requirements = get_strings(pyproject, "tool.uv.dev-dependencies");
    let mut flags = String::from("--frozen");
    let default_groups = match get_value(pyproject, "tool.uv.default-groups") {
        Some(_) => get_strings(pyproject, "tool.uv.default-groups"),
        None => vec!["dev".to_owned()],
    };
    for group in find_dev_groups(pyproject, "dependency-groups") {
        requirements.extend(get_strings(pyproject, &format!("dependency-groups.{group}")));
        if !default_groups.iter().any(|default_group| default_group == group) {
            flags += &format!(" --group {group}");
        }
    }
    for extra in find_dev_groups(pyproject, "project.optional-dependencies") {
        requirements
            .extend(get_strings(pyproject, &format!("project.optional-dependencies.{extra}")));
        flags += &format!(" --extra {extra}");
    }
    // If uv is not on PATH, install it into the environment so that the lockfile still applies.
    let (command, installer) = match which::which("uv") {
        Ok(_) => (format!("{prefix}uv sync {flags}"), "uv pip install -q"),
        Err(_) => {
            let sync_command = format!("{prefix}.venv/bin/uv sync --inexact {flags}");
            (
                format!("{CREATE_VENV_COMMAND} && {PIP_INSTALLER} uv && {sync_command}"),
                PIP_INSTALLER,
            )
        }
    };
    Some(VirtualEnvironment { command, requirements, installer })
}

fn detect_poetry_environment(
    project_files: &ProjectFiles,
    pyproject: &Value,
) -> Option<VirtualEnvironment> {
    if !project_files.has_entry("poetry.lock")
        && get_value(pyproject, "tool.poetry.dependencies").is_none()
    {
        return None;
    }
    let groups = list_keys(pyproject, "tool.poetry.group");
    let tables = groups.iter().map(|group| format!("tool.poetry.group.{group}.dependencies"));
    let tables = tables.chain(["tool.poetry.dev-dependencies".to_owned()]);
    let mut requirements: Vec<_> = tables.flat_map(|table| list_keys(pyproject, &table)).collect();
    for group in list_keys(pyproject, "dependency-groups") {
        requirements.extend(get_strings(pyproject, &format!("dependency-groups.{group}")));
    }
    // Poetry installs into the active environment, regardless of its own settings.
    let command = format!(
        "{CREATE_VENV_COMMAND} && VIRTUAL_ENV=\"$PWD/.venv\" poetry install --no-interaction"
    );
    Some(VirtualEnvironment { command, requirements, installer: PIP_INSTALLER })
}

fn detect_pip_environment(
    project_files: &ProjectFiles,
    pyproject: &Value,
) -> Option<VirtualEnvironment> {
    let mut arguments = Vec::new();
    let mut requirements = get_strings(pyproject, "project.dependencies");
    let is_package =
        ["project", "build-system"].iter().any(|table| get_value(pyproject, table).is_some());
    if is_package || project_files.has_entry("setup.py") {
        let extras = find_dev_groups(pyproject, "project.optional-dependencies");
        for extra in &extras {
            requirements
                .extend(get_strings(pyproject, &format!("project.optional-dependencies.{extra}")));
        }
        arguments.push(match extras.join(",").as_str() {
            "" => "-e .".to_owned(),
            extras => format!("-e '.[{extras}]'"),
        });
    }
    let requirement_files = DEV_GROUP_NAMES.iter().flat_map(|name| {
        ["requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt"]
            .map(|template| template.replace("{}", name))
    });
    for file in ["requirements.txt".to_owned()].into_iter().chain(requirement_files) {
        if project_files.has_entry(&file) {
            requirements.extend(project_files.read_text(&file).lines().map(str::to_owned));
            arguments.push(format!("-r {file}"));
        }
    }
    let groups = find_dev_groups(pyproject, "dependency-groups");
    for group in &groups {
        requirements.extend(get_strings(pyproject, &format!("dependency-groups.{group}")));
        arguments.push(format!("--group {group}"));
    }
    let upgrade_command =
        if groups.is_empty() { String::new() } else { format!("{PIP_INSTALLER} 'pip>=25.1' && ") };
    let command = format!(
        "{CREATE_VENV_COMMAND} && {upgrade_command}{PIP_INSTALLER} {}",
        arguments.join(" ")
    );
    (!arguments.is_empty()).then_some(VirtualEnvironment {
        command,
        requirements,
        installer: PIP_INSTALLER,
    })
}

fn get_value<'a>(pyproject: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(pyproject, |value, key| value.get(key))
}

fn get_strings(pyproject: &Value, path: &str) -> Vec<String> {
    let items = get_value(pyproject, path).and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn list_keys(pyproject: &Value, path: &str) -> Vec<String> {
    get_value(pyproject, path)
        .and_then(Value::as_table)
        .into_iter()
        .flat_map(Table::keys)
        .cloned()
        .collect()
}

/// Returns the [`DEV_GROUP_NAMES`] that are keys in `table`. Only these constants are interpolated
/// into commands, never text from the repository.
fn find_dev_groups(pyproject: &Value, table: &str) -> Vec<&'static str> {
    let is_defined = |name: &&str| get_value(pyproject, &format!("{table}.{name}")).is_some();
    DEV_GROUP_NAMES.iter().copied().filter(is_defined).collect()
}
