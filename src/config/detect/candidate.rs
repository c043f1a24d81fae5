//! A command that may become a gate, and the code that it checks.

use std::collections::BTreeSet;

use super::ci::CiCommand;
use super::effects::{Effects, Scope};
use super::kind::GateKind;

#[derive(Clone)]
pub(super) struct Candidate {
    pub kind: GateKind,
    pub directory: String,
    pub command: String,
    pub effects: Effects,
    /// The index of the CI job and of the command in it.
    pub ci_position: Option<(usize, usize)>,
}

impl Candidate {
    /// Returns true for unit tests that are known to be a part of the suite, and for those from CI
    /// that are not known to be all of it.
    pub fn is_subset(&self) -> bool {
        let is_unverified = self.ci_position.is_some() && !self.effects.runs_whole_suite;
        self.kind == GateKind::Unit && (is_unverified || self.effects.omits_tests)
    }

    pub fn get_scopes(&self) -> &BTreeSet<Scope> {
        if self.kind.is_test() { &self.effects.test_scopes } else { &self.effects.scopes }
    }

    /// Returns true if the command checks `scope`. An unrecognized one checks its whole directory.
    pub fn covers_scope(&self, scope: &Scope) -> bool {
        let is_javascript = |name: &str| ["node", "deno"].contains(&name);
        let is_same = |other: &Scope| {
            other.0 == scope.0
                && (other.1 == scope.1 || (is_javascript(other.1) && is_javascript(scope.1)))
        };
        match self.get_scopes() {
            scopes if scopes.is_empty() => self.directory == scope.0,
            scopes => scopes.iter().any(is_same),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let scopes = other.get_scopes();
        self.kind == other.kind
            && match scopes.is_empty() {
                true => self.directory == other.directory,
                false => scopes.iter().all(|scope| self.covers_scope(scope)),
            }
    }
}

pub(super) fn create_ci_candidate(command: &CiCommand, position: (usize, usize)) -> Candidate {
    let CiCommand { kind, directory, command, effects, .. } = command;
    Candidate {
        kind: *kind,
        directory: directory.clone(),
        command: command.clone(),
        effects: effects.clone(),
        ci_position: Some(position),
    }
}
