//! What a command does, as far as detection can tell.

use std::collections::BTreeSet;

use super::hazards::Hazard;
use super::kind::GateKind;

/// A directory and the name of the toolchain that runs in it.
pub(super) type Scope = (String, &'static str);

#[derive(Debug, Clone, Default)]
pub(super) struct Effects {
    /// The kinds of the tools that run, or else of the task names.
    pub kinds: BTreeSet<GateKind>,
    /// The kind that the name of the outermost task suggests.
    pub name_kind: Option<GateKind>,
    /// The name of the outermost task or script.
    pub task_name: Option<String>,
    pub scopes: BTreeSet<Scope>,
    /// The subset of `scopes` in which tests run.
    pub test_scopes: BTreeSet<Scope>,
    pub python_programs: BTreeSet<String>,
    pub hazard: Option<Hazard>,
    pub needs_extra_tool: bool,
    /// Whether a known test runner runs. Otherwise only a name suggests that tests run.
    pub has_test_runner: bool,
    /// Whether a whole test suite is known to run: no argument on the way to it can omit tests.
    pub runs_whole_suite: bool,
    /// Whether some packages or files are known to go untested, whatever the task's name.
    pub omits_tests: bool,
    /// Whether the outermost command has an argument that may omit tests.
    pub has_unknown_argument: bool,
    /// The number of commands that do more than print text.
    pub work_count: usize,
    pub check_count: usize,
    /// The number of commands whose kind is known, and of those that run tests.
    pub known_count: usize,
    pub test_count: usize,
}

impl Effects {
    /// Returns the standard gate that the command amounts to.
    pub fn get_kind(&self) -> Option<GateKind> {
        let test_kind = self.kinds.iter().copied().find(|kind| kind.is_test());
        match (self.name_kind, test_kind) {
            (Some(GateKind::Unit | GateKind::Build) | None, Some(_)) => test_kind,
            // A script named `test` may run only linters.
            (Some(GateKind::Unit) | None, None) => {
                self.kinds.get(&GateKind::Lint).or(self.kinds.first()).copied()
            }
            (name_kind, _) => name_kind,
        }
    }

    pub fn add_hazard(&mut self, hazard: Option<Hazard>) {
        self.hazard = self.hazard.into_iter().chain(hazard).min();
    }
}
