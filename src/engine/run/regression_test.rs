//! Verifies that a regression test fails before the fix. The strand's `done_when` command verifies
//! that it passes after the fix.

use anyhow::Result;

use super::evaluate_turn::TurnEvaluation;
use crate::engine::Engine;
use crate::engine::strand::contract::amend_contract;
use crate::engine::strand::verify::verify_without_gates;
use crate::git::NewCommit;
use crate::model::contract::violation::ViolationKind;
use crate::model::gate::{Gate, GateResult};
use crate::model::oid::Oid;
use crate::model::run::approval::ScopeRequest;
use crate::model::run::triage;
use crate::model::run::turn::{AttemptFailure, FailureKind};
use crate::model::strand::Strand;
use crate::model::strand::gate_record::DONE_WHEN_GATE_NAME;
use crate::query::contract_check::{CheckScope, ContractCheck, check_contract, resolve_head};
use crate::query::strands::{load_active_strands, load_contract};

/// Evaluates a turn that must add only a regression test, which `command` runs.
pub(super) fn evaluate_reproduction(
    engine: &Engine,
    strand: &Strand,
    command: Option<&str>,
) -> Result<TurnEvaluation> {
    let contract_check = check_contract(
        &engine.workspace,
        &load_active_strands(&engine.workspace)?,
        strand,
        CheckScope::Worktree,
    )?;
    if let Some(verification) = verify_without_gates(&contract_check)? {
        return Ok(TurnEvaluation::Verified(verification));
    }
    let Some(command) = command else {
        let summary = "named no command that runs its regression test";
        let failure =
            AttemptFailure::new(FailureKind::NotReproduced, summary, "`test_command` is missing");
        return Ok(TurnEvaluation::Failed(failure));
    };
    let commit = contract_check.range.head;
    Ok(TurnEvaluation::Failed(match run_regression_test(engine, strand, commit, command)? {
        None => AttemptFailure::new(
            FailureKind::NotReproduced,
            "has a regression test that passes before any fix",
            command,
        ),
        Some(failed_gate) if failed_gate.name != DONE_WHEN_GATE_NAME => AttemptFailure::new(
            FailureKind::Gate,
            failed_gate.describe_failure(),
            failed_gate.excerpt,
        ),
        Some(failed_gate) => {
            bind_contract_to_test(engine, strand, command)?;
            AttemptFailure::new(
                FailureKind::Reproduced { commit },
                "has a regression test that fails before the fix",
                failed_gate.excerpt,
            )
        }
    }))
}

/// Runs the current tests against the code at `reproduction_commit`. Returns a failure if they
/// pass without the fix.
pub(super) fn check_test_still_fails(
    engine: &Engine,
    strand: &Strand,
    reproduction_commit: Oid,
    command: &str,
) -> Result<Option<AttemptFailure>> {
    let contract = load_contract(&engine.workspace, &strand.name)?;
    let mut edits = Vec::new();
    for change in engine
        .repo()
        .diff_trees_without_renames(reproduction_commit, resolve_head(&engine.workspace, strand)?)?
    {
        let path = change.get_path();
        if triage::is_test(path) || contract.grant.iter().any(|pattern| pattern.matches(path)) {
            edits.push((path.clone(), change.get_new_entry().map(|entry| (entry.mode, entry.id))));
        }
    }
    let unfixed_commit = engine.repo().write_commit(&NewCommit {
        tree: engine.repo().edit_tree(reproduction_commit, edits)?,
        parents: vec![reproduction_commit],
        message: format!("The tests of {} without its fix\n", strand.name),
        author: None,
        is_public: false,
    })?;
    let summary = "has changed its regression test, which now passes without the fix";
    Ok(run_regression_test(engine, strand, unfixed_commit, command)?
        .is_none()
        .then(|| AttemptFailure::new(FailureKind::NotReproduced, summary, command)))
}

/// Runs `command` at `commit`. Returns the failed step, which may be the setup, or `None`.
fn run_regression_test(
    engine: &Engine,
    strand: &Strand,
    commit: Oid,
    command: &str,
) -> Result<Option<GateResult>> {
    let target = engine.workspace.load_target(&strand.target)?;
    let report = engine.with_gate_runner(&target, Some(&strand.name), |gate_runner| {
        gate_runner.run_gates(commit, &[Gate::new(DONE_WHEN_GATE_NAME, command)])
    })?;
    Ok(report.find_failure().cloned())
}

/// Sets `done_when` to `command`. That makes the scripts it runs protected paths, so the ones that
/// `strand` added are granted to it.
fn bind_contract_to_test(engine: &Engine, strand: &Strand, command: &str) -> Result<()> {
    amend_contract(engine, strand, "Require the regression test to pass", |contract| {
        contract.done_when = Some(command.to_owned());
        Ok(())
    })?;
    let ContractCheck { result: check_result, range, repo, .. } = check_contract(
        &engine.workspace,
        &load_active_strands(&engine.workspace)?,
        strand,
        CheckScope::Worktree,
    )?;
    let base_tree = repo.open_tree(range.base)?;
    let mut scope = ScopeRequest::default();
    for violation in check_result.violations {
        if violation.kind == ViolationKind::Protected
            && base_tree.find_entry(&violation.path)?.is_none()
        {
            scope.grant.push(violation.path);
        }
    }
    amend_contract(engine, strand, "Grant the regression test's own script", |contract| {
        Ok(scope.extend_contract(contract)?)
    })
}
