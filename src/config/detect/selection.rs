//! Selects the gates: CI's commands first, then the recipes of task runners, then the scripts and
//! defaults of each project. A later source only fills what the earlier ones leave uncovered.

use std::collections::BTreeSet;

use strum::IntoEnumIterator;

use super::analysis::analyze_command;
use super::candidate::{Candidate, create_ci_candidate};
use super::ci::{CiCommand, CiJob};
use super::files::{ProjectFiles, Repository};
use super::hazards::Hazard;
use super::kind::GateKind;
use super::projects::{Project, find_owner};
use super::tasks::{GENERIC_RUNNERS, Runner};
use crate::text;

/// The maximum number of CI commands of one kind for one directory and toolchain.
const MAX_COMMANDS_PER_SCOPE: usize = 8;
/// The rank from which a job is a variant of the main job, or runs on another operating system.
const VARIANT_RANK: usize = 4;

pub(super) struct Selection<'a> {
    repository: &'a Repository<'a>,
    projects: &'a [Project<'a>],
    pub selected: Vec<Candidate>,
    /// The recipes that have a standard name but cannot be gates.
    pub excluded: Vec<(Candidate, Hazard)>,
}

impl<'a> Selection<'a> {
    /// Returns the selection with its gates in execution order.
    pub fn select_gates(
        repository: &'a Repository<'a>,
        projects: &'a [Project<'a>],
        jobs: &[CiJob],
    ) -> Self {
        let mut selection =
            Self { repository, projects, selected: Vec::new(), excluded: Vec::new() };
        selection.select_ci_commands(jobs, |command| {
            !command.is_partial() && command.kind <= GateKind::Integration
        });
        let replaced_command = selection.widen_ci_commands(jobs);
        let has_ci_tests = selection.selected.iter().any(|candidate| candidate.kind.is_test());
        // If CI runs the tests, a script that it omits is not one of the project's checks.
        for kind in GateKind::iter().filter(|kind| !has_ci_tests || *kind == GateKind::Unit) {
            selection.select_fallbacks(kind);
        }
        if !selection.selected.iter().any(|candidate| candidate.kind == GateKind::Unit) {
            selection.select_ci_commands(jobs, |command| command.kind.is_test());
        } else {
            selection
                .excluded
                .extend(replaced_command.map(|candidate| (candidate, Hazard::OmitsTests)));
        }
        selection.select_ci_builds(jobs);
        selection.selected.sort_by_key(|candidate| match candidate.ci_position {
            Some(position) => (1, position, GateKind::Fmt),
            None if candidate.kind < GateKind::Unit => (0, (0, 0), candidate.kind),
            None => (2, (0, 0), candidate.kind),
        });
        let mut commands = BTreeSet::new();
        selection.selected.retain(|candidate| {
            commands.insert((candidate.directory.clone(), candidate.command.clone()))
        });
        selection
    }

    /// Selects the plain form of each partial test command whose scope has no whole suite yet. Returns
    /// the first such command, even if it has no plain form, so that `init` can show it.
    fn widen_ci_commands(&mut self, jobs: &[CiJob]) -> Option<Candidate> {
        let mut main_jobs =
            Vec::from_iter(jobs.iter().enumerate().filter(|(_, job)| job.rank < VARIANT_RANK));
        main_jobs.sort_by_key(|(_, job)| job.rank);
        let mut first_command = None;
        for (job_index, job) in main_jobs {
            let mut commands = Vec::from_iter(job.commands.iter().enumerate());
            commands.sort_by_key(|(_, command)| !command.command.contains("--all-features"));
            for (index, command) in commands {
                let candidate = create_ci_candidate(command, (job_index, index));
                let is_covered = self
                    .selected
                    .iter()
                    .any(|selected| !selected.is_subset() && selected.overlaps(&candidate));
                if command.kind != GateKind::Unit || !command.is_partial() || is_covered {
                    continue;
                }
                first_command.get_or_insert(candidate);
                let widened = command
                    .widen(self.repository)
                    .map(|command| create_ci_candidate(&command, (job_index, index)));
                if let Some(widened) = widened.filter(|widened| self.is_installed(widened)) {
                    self.selected.push(widened);
                }
            }
        }
        first_command
    }

    fn select_ci_commands(&mut self, jobs: &[CiJob], is_eligible: fn(&CiCommand) -> bool) {
        let mut job_indices: Vec<_> = (0..jobs.len()).collect();
        job_indices.sort_by_key(|index| jobs[*index].rank);
        for job_index in job_indices {
            let job = &jobs[job_index];
            for (index, command) in
                job.commands.iter().enumerate().filter(|(_, command)| is_eligible(command))
            {
                let candidate = create_ci_candidate(command, (job_index, index));
                let is_rival = |selected: &&Candidate| {
                    selected.overlaps(&candidate)
                        && (candidate.is_subset() || !selected.is_subset())
                };
                let rivals: Vec<_> = self.selected.iter().filter(is_rival).collect();
                // Two jobs that run the same tool differ in platform or version. Two tasks differ
                // in what they check.
                let is_complementary = |rival: &&Candidate| {
                    let Some((rival_index, _)) = rival.ci_position else { return false };
                    let is_other_task = rival.effects.task_name != candidate.effects.task_name;
                    rival.command != candidate.command
                        && (rival_index == job_index
                            || (is_other_task
                                && job.rank < VARIANT_RANK
                                && job.workflow == jobs[rival_index].workflow
                                && !is_coverage_task(&candidate)))
                };
                let is_minor_variant = job.rank >= 2 * VARIANT_RANK
                    && (candidate.kind != GateKind::Unit || self.has_unit_fallback(&candidate));
                if rivals.len() < MAX_COMMANDS_PER_SCOPE
                    && rivals.iter().all(is_complementary)
                    && !is_minor_variant
                    && self.is_installed(&candidate)
                {
                    self.selected.push(candidate);
                }
            }
        }
    }

    /// Returns true if the repository has other unit tests than those of the variant job's command.
    fn has_unit_fallback(&self, candidate: &Candidate) -> bool {
        self.selected.iter().any(|selected| selected.kind == GateKind::Unit)
            || candidate
                .get_scopes()
                .iter()
                .filter_map(|scope| find_owner(self.projects, scope))
                .any(|index| {
                    let project = &self.projects[index];
                    project.defaults.gates.iter().any(|(kind, _)| *kind == GateKind::Unit)
                        || project.defaults.scripts.as_ref().is_some_and(|(runner, _)| {
                            project
                                .files
                                .load_recipes(*runner)
                                .iter()
                                .any(|recipe| recipe.name == "test")
                        })
                })
    }

    /// Returns true if setup provides the tools of `candidate`. CI may install others by itself.
    fn is_installed(&self, candidate: &Candidate) -> bool {
        candidate.effects.scopes.iter().all(|scope| match find_owner(self.projects, scope) {
            Some(index) if candidate.command.ends_with("tox -e py") => {
                super::tox::has_unconditional_command(&self.projects[index].files) != Some(false)
            }
            Some(_) if scope.1 == "cmake" => candidate.effects.task_name.is_some(),
            Some(index) if scope.1 == "python" && !candidate.kind.is_test() => {
                let environment = self.projects[index].defaults.virtual_environment.as_ref();
                let is_available = |program: &String| {
                    ["tox", "nox"].contains(&program.as_str())
                        || environment.is_some_and(|environment| environment.has_package(program))
                };
                candidate.command.contains("uv run")
                    || candidate.effects.python_programs.iter().all(is_available)
            }
            Some(index)
                if scope.1 == "php"
                    && candidate.effects.task_name.is_none()
                    && !candidate.kind.is_test() =>
            {
                let manifest = self.projects[index].files.read_text("composer.json");
                let program =
                    candidate.command.split(' ').find_map(|word| word.rsplit_once("vendor/bin/"));
                program.is_some_and(|(_, name)| manifest.contains(&format!("/{name}\"")))
            }
            Some(_) => true,
            // A task may call a script in a language that has no manifest.
            None => {
                candidate.effects.task_name.is_some()
                    || (scope.1 == "python" && candidate.kind.is_test())
                    || scope.1 == "dotnet"
            }
        })
    }

    /// Adds the builds that precede a selected command in its job, and the project's `build` task.
    fn select_ci_builds(&mut self, jobs: &[CiJob]) {
        let positions: Vec<_> =
            self.selected.iter().filter_map(|candidate| candidate.ci_position).collect();
        for (job_index, job) in jobs.iter().enumerate() {
            for (index, command) in job
                .commands
                .iter()
                .enumerate()
                .filter(|(_, command)| command.kind == GateKind::Build)
            {
                let candidate = create_ci_candidate(command, (job_index, index));
                let is_prerequisite =
                    positions.iter().any(|position| position.0 == job_index && position.1 > index);
                // These toolchains build whatever their tests need.
                let is_implied = command.effects.task_name.is_none()
                    && command.effects.scopes.iter().all(|scope| scope.1 != "node");
                let is_main_build = command.effects.task_name.as_deref() == Some("build")
                    && job.rank < VARIANT_RANK
                    && !self.selected.iter().any(|selected| {
                        selected.ci_position.is_some() && selected.overlaps(&candidate)
                    });
                if ((is_prerequisite && !is_implied) || is_main_build)
                    && self.is_installed(&candidate)
                {
                    self.selected.retain(|selected| {
                        selected.ci_position.is_some() || !selected.overlaps(&candidate)
                    });
                    self.selected.push(candidate);
                }
            }
        }
    }

    fn is_covered(&self, kind: GateKind, project: &Project) -> bool {
        let scope = project.get_scope();
        let is_member_of = |candidate: &Candidate| {
            candidate.ci_position.is_some()
                && candidate.get_scopes().iter().any(|member| {
                    find_owner(self.projects, member)
                        .is_some_and(|index| self.projects[index].get_scope() == scope)
                })
        };
        // A CI script that only has "test" in its name may not be the main suite. The defaults of
        // Python and of package scripts are no more reliable than it is.
        let has_reliable_default =
            project.defaults.scripts.is_none() && project.toolchain.name != "python";
        let is_unverified = |candidate: &Candidate| {
            candidate.is_subset()
                || (has_reliable_default
                    && candidate.ci_position.is_some()
                    && !candidate.effects.has_test_runner)
        };
        let mut candidates = self
            .selected
            .iter()
            .filter(|candidate| candidate.kind == kind && !is_unverified(candidate));
        // In a workspace, CI's command for one member says nothing about the others.
        candidates.any(|candidate| {
            candidate.covers_scope(&scope)
                || (is_member_of(candidate)
                    && !project.toolchain.is_workspace.is_met(&project.files))
        })
    }

    fn select_fallbacks(&mut self, kind: GateKind) {
        let has_kind = |selection: &Self| {
            selection
                .selected
                .iter()
                .any(|candidate| candidate.kind == kind && !candidate.is_subset())
        };
        let root_files = self.repository.open_directory("");
        if !has_kind(self) {
            self.select_task(kind, &root_files, &Vec::from_iter(kind.list_aliases()));
        }
        for project in self.projects {
            let is_root = project.files.directory.is_empty();
            // A nested project without tests is usually a tool or a fixture.
            if self.is_covered(kind, project) || !(is_root || self.has_tests(project)) {
                continue;
            }
            let aliases = Vec::from_iter(kind.list_aliases());
            if !is_root
                && !self.selected.iter().any(|candidate| {
                    candidate.kind == kind && candidate.directory == project.files.directory
                })
            {
                self.select_task(kind, &project.files, &aliases);
            }
            if let Some((runner, prefix)) =
                project.defaults.scripts.as_ref().filter(|_| !self.is_covered(kind, project))
            {
                self.select_recipe(kind, &project.files, &[(*runner, prefix)], &aliases);
            }
            let default =
                project.defaults.gates.iter().find(|(default_kind, _)| *default_kind == kind);
            if let Some((_, command)) = default.filter(|_| !self.is_covered(kind, project)) {
                let mut candidate = self.create_candidate(kind, &project.files, command.clone());
                candidate.effects.scopes.insert(project.get_scope());
                candidate.effects.test_scopes.extend(kind.is_test().then(|| project.get_scope()));
                self.add_candidate(candidate);
            }
        }
        // `make check` runs linters as often as tests, so it never replaces a toolchain's tests.
        if kind == GateKind::Unit && self.selected.iter().all(|candidate| candidate.kind != kind) {
            self.select_task(kind, &root_files, &["check"]);
        }
    }

    fn has_tests(&self, project: &Project) -> bool {
        match project.toolchain.name {
            "go" => project.files.has_descendant(&["*_test.go"]),
            "java" => project.files.has_descendant(&["test", "*Test"]),
            _ => {
                let has_test_script = |(runner, _): &(Runner, String)| {
                    project.files.load_recipes(*runner).iter().any(|recipe| {
                        GateKind::from_task_name(&recipe.name)
                            .is_some_and(|kind| kind.is_test() || kind == GateKind::Build)
                    })
                };
                project.defaults.gates.iter().any(|(kind, _)| kind.is_test())
                    || project.defaults.scripts.as_ref().is_some_and(has_test_script)
            }
        }
    }

    fn select_task(&mut self, kind: GateKind, files: &ProjectFiles, aliases: &[&str]) {
        self.select_recipe(kind, files, GENERIC_RUNNERS, aliases);
    }

    /// Selects the first recipe that has one of the names `aliases` and can be a gate.
    fn select_recipe(
        &mut self,
        kind: GateKind,
        files: &ProjectFiles,
        runners: &[(Runner, &str)],
        aliases: &[&str],
    ) {
        for alias in aliases {
            for (runner, prefix) in runners {
                let recipes = files.load_recipes(*runner);
                let Some(recipe) =
                    recipes.iter().find(|recipe| recipe.name.replace([':', '_'], "-") == *alias)
                else {
                    continue;
                };
                let mut candidate = self.create_candidate(
                    kind,
                    files,
                    format!("{prefix} {}", text::quote_argument(&recipe.name)),
                );
                // A `test` recipe that only lints or drives a browser must not hide the toolchain's tests.
                if kind == GateKind::Unit
                    && let Some(actual_kind) = candidate
                        .effects
                        .get_kind()
                        .filter(|kind| *kind < GateKind::Unit || *kind == GateKind::E2e)
                {
                    candidate.kind = actual_kind;
                }
                let is_expected_kind = candidate.kind == kind;
                if self.add_candidate(candidate) && is_expected_kind {
                    return;
                }
            }
        }
    }

    fn create_candidate(&self, kind: GateKind, files: &ProjectFiles, command: String) -> Candidate {
        let effects = analyze_command(self.repository, &files.directory, &command);
        Candidate { kind, directory: files.directory.clone(), command, effects, ci_position: None }
    }

    /// Selects `candidate`, or records why it cannot be a gate. Returns true if it is selected.
    fn add_candidate(&mut self, candidate: Candidate) -> bool {
        let hazard = candidate.effects.hazard;
        match hazard {
            Some(hazard) => self.excluded.push((candidate, hazard)),
            None => self.selected.push(candidate),
        }
        hazard.is_none()
    }
}

fn is_coverage_task(candidate: &Candidate) -> bool {
    candidate.effects.task_name.as_ref().is_none_or(|name| name.contains("cov"))
}
