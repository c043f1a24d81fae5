//! The changes to a detected config that may make its failing tests pass.

use anyhow::Result;

use super::gate_trial::GateTrial;
use crate::config::detect::{Detection, GateKind};
use crate::engine::Engine;
use crate::model::contract::pattern::Pattern;
use crate::model::gate::Gate;
use crate::text;

/// The ignored files that test runners load. Those of other environments, such as
/// `.env.production`, are never copied.
const ENVIRONMENT_FILES: &[&str] = &[".env", ".env.test", ".env.test.local", ".env.testing"];
const MAX_ENVIRONMENT_FILES: usize = 20;

/// Returns true if `gate` runs the main tests. End-to-end tests count only if `gates` has no other tests.
fn is_test_gate(gate: &Gate, gates: &[Gate]) -> bool {
    let is_main_test = |gate: &Gate| {
        matches!(GateKind::from_gate(gate), Some(GateKind::Unit | GateKind::Integration))
    };
    is_main_test(gate)
        || (GateKind::from_gate(gate) == Some(GateKind::E2e) && !gates.iter().any(is_main_test))
}

/// Returns the indices of the test gates whose trial was green, or was not.
pub(super) fn list_test_indices(
    gates: &[Gate],
    trials: &[GateTrial],
    is_green: bool,
) -> Vec<usize> {
    (0..gates.len())
        .filter(|index| {
            is_test_gate(&gates[*index], gates) && trials[*index].is_green() == is_green
        })
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repair {
    AllowHost,
    BuildFirst,
    CopyEnvironmentFiles,
}

impl Repair {
    /// The order of attempts. Each refusal hides the next, and `.env` may name another service.
    pub const SEQUENCE: [Self; 6] = [
        Self::AllowHost,
        Self::AllowHost,
        Self::BuildFirst,
        Self::CopyEnvironmentFiles,
        Self::AllowHost,
        Self::AllowHost,
    ];

    /// Returns the changed `detection` and a phrase that describes the change, or `None` if the
    /// repair does not apply. `trials` are the results of the gates of `detection`.
    pub fn apply(
        self,
        engine: &Engine,
        detection: &Detection,
        trials: &[GateTrial],
    ) -> Result<Option<(Detection, String)>> {
        let Some(&first_red_index) = list_test_indices(&detection.gates, trials, false).first()
        else {
            return Ok(None);
        };
        let mut repaired = detection.clone();
        let description = match self {
            Self::AllowHost => {
                let host = trials.iter().find_map(GateTrial::find_refused_host);
                repaired.allowed_hosts.extend(host.clone());
                host.map(|host| format!("with access to {host}"))
            }
            Self::BuildFirst => {
                let later_gates = repaired
                    .gates
                    .split_off(first_red_index)
                    .into_iter()
                    .zip(&trials[first_red_index..]);
                let (builds, others): (Vec<_>, Vec<_>) =
                    later_gates.partition(|(gate, trial)| gate.is_build() && trial.is_green());
                let description = (!builds.is_empty()).then(|| "after the build".to_owned());
                repaired.gates.extend(builds.into_iter().chain(others).map(|(gate, _)| gate));
                description
            }
            Self::CopyEnvironmentFiles => {
                repaired.copied_files = find_environment_files(engine)?;
                let names = text::format_list(repaired.copied_files.iter().map(Pattern::as_str));
                (!repaired.copied_files.is_empty())
                    .then(|| format!("with a copy of your ignored {names}"))
            }
        };
        Ok(description.map(|description| (repaired, description)))
    }
}

fn find_environment_files(engine: &Engine) -> Result<Vec<Pattern>> {
    let Some(checkout) = engine.repo().find_checkout(engine.repo().main_dir())? else {
        return Ok(Vec::new());
    };
    let mut paths = checkout.list_ignored_paths()?;
    // `.env` is also a common name for a virtual environment.
    paths.retain(|path| {
        ENVIRONMENT_FILES.iter().any(|name| path.as_path().ends_with(name))
            && !checkout.path().join(path.as_path()).is_dir()
    });
    paths.sort();
    let patterns =
        paths.iter().filter_map(|path| Pattern::try_from(Pattern::escape_literal(path)).ok());
    Ok(patterns.take(MAX_ENVIRONMENT_FILES).collect())
}
