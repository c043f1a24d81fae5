//! Finds the projects of a repository: each is a directory with the manifest of one toolchain.

use super::effects::Scope;
use super::files::{ProjectFiles, Repository, is_within};
use super::kind::GateKind;
use super::python::VirtualEnvironment;
use super::tasks::Runner;
use super::toolchains::{Condition, TOOLCHAINS, Toolchain};

/// The maximum number of projects that get gates.
const MAX_PROJECTS: usize = 30;

/// The commands that a project has without CI and task runners.
#[derive(Default)]
pub(super) struct Defaults {
    pub setup: Option<String>,
    /// The runner of the manifest's scripts, which take precedence over `gates`, and its command.
    pub scripts: Option<(Runner, String)>,
    /// The default commands. The first of each kind applies.
    pub gates: Vec<(GateKind, String)>,
    pub virtual_environment: Option<VirtualEnvironment>,
}

pub(super) struct Project<'a> {
    pub files: ProjectFiles<'a>,
    pub toolchain: &'static Toolchain,
    pub defaults: Defaults,
}

impl Project<'_> {
    pub fn get_scope(&self) -> Scope {
        (self.files.directory.clone(), self.toolchain.name)
    }
}

/// Returns the projects in breadth-first order, without the members of a workspace.
pub(super) fn find_projects<'a>(repository: &'a Repository<'a>) -> Vec<Project<'a>> {
    let mut projects: Vec<Project> = Vec::new();
    for directory in repository.list_source_directories() {
        let files = repository.open_directory(directory);
        for toolchain in TOOLCHAINS {
            // Python tests need no manifest.
            let is_implicit = directory.is_empty() && toolchain.name == "python";
            let is_member = || {
                projects.iter().any(|project| {
                    // In a Node.js project, a nested `deno.json` configures one runtime's adapter.
                    let is_adapter = (project.toolchain.name, toolchain.name) == ("node", "deno")
                        && *directory != project.files.directory;
                    is_within(directory, &project.files.directory)
                        && (is_adapter
                            || (project.toolchain.name == toolchain.name
                                && toolchain.is_workspace.is_met(&project.files)))
                })
            };
            if !(is_implicit || files.has_any_entry(toolchain.manifests)) || is_member() {
                continue;
            }
            let defaults = load_defaults(&files, toolchain);
            if is_implicit && defaults.gates.is_empty() && !files.has_any_entry(toolchain.manifests)
            {
                continue;
            }
            if projects.len() == MAX_PROJECTS {
                repository.add_warning(format!("the projects after the first {MAX_PROJECTS}"));
                return projects;
            }
            projects.push(Project { files: files.clone(), toolchain, defaults });
        }
    }
    projects
}

/// Returns the index of the innermost project of the scope's toolchain that contains its directory.
pub(super) fn find_owner(projects: &[Project], (directory, toolchain): &Scope) -> Option<usize> {
    projects.iter().rposition(|project| {
        project.toolchain.name == *toolchain && is_within(directory, &project.files.directory)
    })
}

fn load_defaults(files: &ProjectFiles, toolchain: &Toolchain) -> Defaults {
    let are_met =
        |conditions: &[Condition]| conditions.iter().all(|condition| condition.is_met(files));
    let expand = |template: &str| {
        let placeholders = toolchain.placeholders.iter();
        let values = placeholders.clone().filter(|(_, conditions, _)| are_met(conditions));
        let values = values.map(|(name, _, value)| (*name, *value));
        let values = values.chain(placeholders.map(|(name, ..)| (*name, "")));
        values.fold(template.to_owned(), |command, (name, value)| command.replace(name, value))
    };
    let gates = toolchain.gates.iter().filter(|(_, conditions, _)| are_met(conditions));
    let setup = toolchain.setup.iter().find(|(conditions, _)| are_met(conditions));
    let mut defaults = Defaults {
        setup: setup.map(|(_, command)| expand(command)),
        scripts: toolchain.scripts.map(|(runner, command)| (runner, command.to_owned())),
        gates: gates.map(|(kind, _, command)| (*kind, expand(command))).collect(),
        virtual_environment: None,
    };
    if let Some(extend_defaults) = toolchain.extend_defaults {
        extend_defaults(files, &mut defaults);
    }
    defaults
}
