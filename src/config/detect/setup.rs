//! Builds the setup command that the selected gates need, and binds their Python commands to the
//! virtual environment that it creates.

use std::collections::BTreeSet;

use super::candidate::Candidate;
use super::ci::CiJob;
use super::files::{Repository, is_listed};
use super::invocation::Invocation;
use super::projects::{Project, find_owner};
use super::python::VirtualEnvironment;
use super::statement::{split_statements, unquote_word};
use super::tox;
use crate::text;

/// The Python tools that setup installs if a gate needs one that the project does not declare.
const INSTALLABLE_TOOLS: &str = "pytest tox nox coverage nose2 stestr hatch";

/// Returns the setup command. Rewrites the commands of `candidates` that run Python.
pub(super) fn build_setup(
    repository: &Repository,
    projects: &mut [Project],
    jobs: &[CiJob],
    candidates: &mut [Candidate],
) -> Option<String> {
    let job_indices: BTreeSet<_> = candidates
        .iter()
        .filter(|candidate| candidate.kind.is_test())
        .filter_map(|candidate| Some(candidate.ci_position?.0))
        .collect();
    let mut copy_commands = Vec::new();
    for (directory, words) in job_indices.iter().flat_map(|index| &jobs[*index].preparations) {
        if words[0] == "cp" {
            copy_commands.extend(format_copy_command(repository, directory, words));
        } else if let Some(project) =
            projects.iter_mut().find(|project| project.get_scope() == (directory.clone(), "python"))
        {
            apply_ci_install(project, words);
        }
    }
    let mut used_indices = BTreeSet::new();
    for candidate in candidates.iter_mut() {
        // A script that CI runs expects the Python environment of its directory to be active.
        let needs_python = candidate.ci_position.is_some() && candidate.effects.scopes.is_empty();
        let implied_scope = needs_python.then(|| (candidate.directory.clone(), "python"));
        let owners: BTreeSet<_> = candidate
            .effects
            .scopes
            .iter()
            .chain(&implied_scope)
            .filter_map(|scope| find_owner(projects, scope))
            .collect();
        if let Some(index) =
            owners.iter().find(|index| projects[**index].toolchain.name == "python")
        {
            bind_to_environment(&mut projects[*index], candidate);
        }
        // An unrecognized command may need any project in its directory.
        let is_opaque = candidate.effects.scopes.is_empty();
        used_indices.extend((0..projects.len()).filter(|index| {
            let Project { files, defaults, .. } = &projects[*index];
            owners.contains(index)
                || (is_opaque
                    && files.directory == candidate.directory
                    && (!defaults.gates.is_empty() || defaults.scripts.is_some()))
        }));
    }
    let is_used = |index: &usize| {
        used_indices.contains(index)
            || (projects[*index].get_scope() == (String::new(), "node")
                && (candidates.is_empty() || projects.len() == 1))
    };
    let install_commands = (0..projects.len()).filter(is_used).filter_map(|index| {
        let Project { files, defaults, .. } = &projects[index];
        let environment_command =
            defaults.virtual_environment.as_ref().map(|environment| &environment.command);
        Some(run_in_subshell(&files.directory, environment_command.or(defaults.setup.as_ref())?))
    });
    copy_commands.dedup();
    let commands: Vec<_> = copy_commands.into_iter().chain(install_commands).collect();
    (!commands.is_empty()).then(|| commands.join(" && "))
}

/// Returns `command` with a change to `directory` before it.
pub(super) fn run_in_directory(directory: &str, command: &str) -> String {
    let prefix = if directory.starts_with('-') { "./" } else { "" };
    match directory {
        "" => command.to_owned(),
        _ => format!("cd {prefix}{} && {command}", text::quote_argument(directory)),
    }
}

fn run_in_subshell(directory: &str, command: &str) -> String {
    if directory.is_empty() {
        command.to_owned()
    } else {
        format!("({})", run_in_directory(directory, command))
    }
}

/// Returns the command for CI's `cp .env.example .env`. It never overwrites a file.
fn format_copy_command(
    repository: &Repository,
    directory: &str,
    words: &[String],
) -> Option<String> {
    let [_, source, destination] = words else { return None };
    let files = repository.open_directory(directory);
    let (source_path, destination_path) = (unquote_word(source), unquote_word(destination));
    let is_template =
        source_path.starts_with(&format!("{destination_path}.")) && !source_path.contains('*');
    (is_template && files.has_entry(&source_path) && !files.has_entry(&destination_path)).then(
        || {
            run_in_subshell(
                directory,
                &format!("{{ test -e {destination} || cp {source} {destination}; }}"),
            )
        },
    )
}

/// Adds the packages that CI installs with `words` to the environment of `project`.
fn apply_ci_install(project: &mut Project, words: &[String]) {
    let environment =
        project.defaults.virtual_environment.get_or_insert_with(VirtualEnvironment::create_empty);
    let mut arguments = words.iter().skip_while(|word| !is_listed("install sync", word)).skip(1);
    let mut selected = Vec::new();
    let is_pip = words.iter().any(|word| is_listed("pip pip3", word));
    while let Some(word) = arguments.next() {
        if is_listed("-r --requirement -c -e --editable --group --extra --extras -E --with", word) {
            let Some(value) = arguments.next() else { break };
            let is_missing_file = is_listed("-r --requirement -c", word)
                && !project.files.has_entry(&unquote_word(value));
            if !is_missing_file && !environment.command.contains(&format!("{word} {value}")) {
                selected.extend([word.clone(), value.clone()]);
            }
        } else if is_listed("--all-extras --all-groups --all-packages", word) {
            selected.push(word.clone());
        } else if is_listed(
            "--index-url -i --extra-index-url -f --find-links --python --only-binary --no-binary --upgrade-strategy --resolution",
            word,
        ) {
            arguments.next();
        } else if is_pip && !word.starts_with('-') {
            let requirement = unquote_word(word);
            // A copy of the project in the environment would hide later edits from the tests.
            if requirement == "." || requirement.starts_with(".[") {
                selected.extend(["-e".to_owned(), word.clone()]);
            } else if !requirement.contains(['/', '*'])
                && !is_listed(
                    "pip pip=* pip>* wheel setuptools uv poetry* coveralls codecov tox-gh* virtualenv",
                    &requirement,
                )
            {
                selected.push(word.clone());
            }
        }
    }
    match is_pip {
        _ if selected.is_empty() => {}
        true if !environment.is_locked() => environment.add_requirements(&selected),
        true => {}
        false => environment.add_sync_options(&words[0], &selected.join(" ")),
    }
}

/// Makes `candidate` use the virtual environment of `project`, and installs its tools there.
fn bind_to_environment(project: &mut Project, candidate: &mut Candidate) {
    let is_default =
        project.defaults.gates.iter().any(|(_, command)| *command == candidate.command);
    let tools: Vec<_> = candidate
        .effects
        .python_programs
        .iter()
        .filter(|program| is_listed(INSTALLABLE_TOOLS, program))
        .collect();
    if candidate.ci_position.is_some() && !tools.is_empty() {
        project.defaults.virtual_environment.get_or_insert_with(VirtualEnvironment::create_empty);
    }
    let Some(environment) = &mut project.defaults.virtual_environment else { return };
    if candidate.command.ends_with("tox -e py")
        && let Some(factor) = tox::find_django_factor(&project.files)
    {
        candidate.command += &format!("-{factor}");
    }
    let statements = split_statements(&candidate.command);
    let Some(invocation) =
        statements.first().and_then(|statement| Invocation::parse(&statement.words))
    else {
        return;
    };
    let launcher = invocation.wrappers.first().unwrap_or(&invocation.program);
    // uv finds and updates the environment by itself.
    if launcher == "uv"
        && environment.command.contains("uv sync")
        && !environment.command.contains(".venv/bin/uv")
    {
        return;
    }
    let launchers = is_listed("uv pdm hatch pipenv", launcher).then_some(launcher);
    for tool in tools.into_iter().chain(launchers) {
        if !environment.has_package(tool)
            && !environment.command.contains(&format!(".venv/bin/{tool} "))
        {
            environment.add_requirements(std::slice::from_ref(tool));
        }
    }
    if candidate.effects.python_programs.contains("tox")
        && tox::needs_uv_plugin(&project.files)
        && !environment.has_package("tox-uv")
    {
        environment.add_requirements(&["tox-uv".to_owned()]);
    }
    if !is_default {
        let depth = |path: &str| path.split_terminator('/').count();
        let relative_path = match project.files.directory.strip_prefix(&candidate.directory) {
            Some(rest) => format!(
                ".{}{rest}/",
                if rest.is_empty() || rest.starts_with('/') { "" } else { "/" }
            ),
            None => "../".repeat(
                depth(&candidate.directory).saturating_sub(depth(&project.files.directory)),
            ),
        };
        let script = text::quote_argument(&format!("{relative_path}.venv/bin/activate"));
        candidate.command = format!(". {script} && {}", candidate.command);
    }
}
