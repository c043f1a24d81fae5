//! Detects the setup command and the gates from a commit's files, without executing anything.
//!
//! CI's commands take precedence over task runners, and those over toolchain defaults. A command
//! that deploys, migrates a database, rewrites files, watches them or is a placeholder never becomes
//! a gate. A CI command that may omit tests never replaces the project's plain test command.

mod analysis;
mod arguments;
mod candidate;
mod ci;
mod coverage;
mod effects;
mod files;
mod hazards;
mod invocation;
mod kind;
mod native;
mod node;
mod projects;
mod python;
mod selection;
mod setup;
mod statement;
mod tasks;
mod toolchains;
mod tox;
mod yaml;

use anyhow::Result;
use strum::IntoEnumIterator;

use self::candidate::Candidate;
pub use self::coverage::list_uncovered_directories;
use self::files::Repository;
use self::hazards::Hazard;
pub use self::kind::GateKind;
use self::selection::Selection;
use super::project::MAX_GATES;
use crate::model::contract::pattern::Pattern;
use crate::model::files::FileReader;
use crate::model::gate::Gate;
use crate::model::network::HostPattern;
use crate::model::policy::{Policy, WorktreePolicy};

#[derive(Debug, Clone, Default)]
pub struct Detection {
    pub setup: Option<String>,
    /// The ignored files that the gates need from the user's checkout.
    pub copied_files: Vec<Pattern>,
    /// The hosts and services that the user has allowed the gates to connect to.
    pub allowed_hosts: Vec<HostPattern>,
    pub gates: Vec<Gate>,
    /// The recipes that have a standard name but cannot be gates, each with the reason.
    pub excluded_gates: Vec<(Gate, &'static str)>,
    /// The commands of the test gates that may omit tests, and that no other gate makes up for.
    pub partial_commands: Vec<String>,
    /// The input that detection ignored because it is invalid or over a limit.
    pub ignored_input: Vec<String>,
    /// True if the user declared that the repository has no gates.
    pub no_gates: bool,
}

pub fn detect_gates(files: &dyn FileReader) -> Result<Detection> {
    let repository = &Repository::new(files);
    let mut projects = projects::find_projects(repository);
    let jobs = ci::read_ci_jobs(repository);
    let Selection { mut selected, excluded, .. } =
        Selection::select_gates(repository, &projects, &jobs);
    while selected.len() > MAX_GATES {
        repository.add_warning(format!("the gates over the limit of {MAX_GATES}"));
        let index = selected.iter().rposition(|candidate| !candidate.kind.is_test());
        selected.remove(index.unwrap_or(MAX_GATES));
    }
    let setup = setup::build_setup(repository, &mut projects, &jobs, &mut selected);
    let mut detection =
        Detection { setup, ignored_input: repository.finish()?, ..Detection::default() };
    // Whole suites are named first, so that `unit` is not the name of a subset.
    let mut indices = Vec::from_iter(0..selected.len());
    indices.sort_by_key(|index| selected[*index].is_subset());
    let mut gates = Vec::new();
    for candidate in indices.iter().map(|index| &selected[*index]) {
        let gate = create_gate(candidate, &gates);
        let is_whole_suite = |other: &Candidate| {
            other.kind == candidate.kind
                && !other.is_subset()
                && (other.overlaps(candidate) || other.directory.is_empty())
        };
        if candidate.is_subset() && !selected.iter().any(is_whole_suite) {
            detection.partial_commands.push(gate.run.clone());
        }
        gates.push(gate);
    }
    let mut indexed_gates = Vec::from_iter(indices.into_iter().zip(gates));
    indexed_gates.sort_by_key(|(index, _)| *index);
    detection.gates = indexed_gates.into_iter().map(|(_, gate)| gate).collect();
    let exclusions =
        excluded.iter().map(|(candidate, hazard)| (create_gate(candidate, &[]), hazard.into()));
    detection.excluded_gates = exclusions.collect();
    Ok(detection)
}

/// Returns the gate for `candidate`, with a name that none of `previous_gates` has.
fn create_gate(candidate: &Candidate, previous_gates: &[Gate]) -> Gate {
    let append_words = |prefix: &str, suffix: &str| {
        let words = kind::split_name(suffix)
            .into_iter()
            .filter(|word| word.is_ascii() && word != "test" && word != candidate.kind.as_str());
        let name = words.fold(prefix.to_owned(), |name, word| format!("{name}-{word}"));
        name[..name.len().min(56)].to_owned()
    };
    let base_name = append_words(
        candidate.kind.as_str(),
        candidate.directory.rsplit('/').next().unwrap_or_default(),
    );
    let task_name = candidate.effects.task_name.as_deref();
    let toolchain_name = candidate.effects.scopes.first().map(|scope| scope.1);
    let suffixes = [Some(""), task_name, toolchain_name].into_iter().flatten();
    let name = suffixes
        .map(|suffix| append_words(&base_name, suffix))
        .chain((2..=previous_gates.len() + 2).map(|number| format!("{base_name}-{number}")))
        .find(|name| previous_gates.iter().all(|gate| gate.name != *name));
    Gate::new(
        name.unwrap_or(base_name),
        setup::run_in_directory(&candidate.directory, &candidate.command),
    )
}

/// Returns the reason that `command` must not be a gate or a setup command, such as "rewrites files".
pub fn find_exclusion_reason(
    files: &dyn FileReader,
    command: &str,
) -> Result<Option<&'static str>> {
    let repository = Repository::new(files);
    let hazard = analysis::analyze_command(&repository, "", command).hazard;
    repository.finish()?;
    Ok(hazard.map(Into::into))
}

/// Returns the standard gate names that do not occur in `gates`.
pub fn list_missing_gates(gates: &[Gate]) -> Vec<&'static str> {
    let is_missing =
        |kind: &GateKind| gates.iter().all(|gate| GateKind::from_gate(gate) != Some(*kind));
    GateKind::iter().filter(is_missing).map(GateKind::as_str).collect()
}

impl Detection {
    pub fn to_policy(&self) -> Policy {
        Policy {
            gates: self.gates.clone(),
            worktree: WorktreePolicy { setup: self.setup.clone(), ..WorktreePolicy::default() },
            no_gates: self.no_gates,
            is_detected: true,
            ..Policy::default()
        }
    }

    /// Returns the commands of the recipes that do nothing, and have the name of a detected gate.
    pub fn list_placeholders(&self) -> Vec<&str> {
        let placeholders = self.excluded_gates.iter().filter(|(excluded_gate, reason)| {
            *reason == <&str>::from(Hazard::Placeholder)
                && self.gates.iter().any(|gate| gate.name == excluded_gate.name)
        });
        placeholders.map(|(gate, _)| gate.run.as_str()).collect()
    }

    /// Replaces the detected unit test gates with a single gate that runs `command`.
    pub fn set_test_command(&mut self, command: &str) {
        let is_unit = |gate: &Gate| GateKind::from_gate(gate) == Some(GateKind::Unit);
        let index = self.gates.iter().position(is_unit).unwrap_or_else(|| {
            let is_before_unit = |gate: &Gate| GateKind::from_gate(gate) < Some(GateKind::Unit);
            self.gates.iter().rposition(is_before_unit).map_or(0, |index| index + 1)
        });
        self.gates.retain(|gate| !is_unit(gate));
        self.excluded_gates.retain(|(gate, _)| !is_unit(gate));
        self.partial_commands.clear();
        self.gates.insert(index, Gate::new("unit", command));
    }
}
