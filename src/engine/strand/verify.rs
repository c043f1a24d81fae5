//! Checks a strand's contract, then runs its gates on one pinned commit and stores the result.

use anyhow::Result;

use super::excluded_commits::report_excluded_commits;
use super::integrity::verify_tests;
use super::lineage::record_target_commits;
use super::test_gates::find_count;
use crate::engine::Engine;
use crate::gate::GateRunner;
use crate::git::{MergeOutcome, NewCommit};
use crate::model::gate::{Gate, GateReport};
use crate::model::integrity::count::is_test_gate;
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::gate_record::{DONE_WHEN_GATE_NAME, GateRecord, list_required_gates};
pub use crate::model::strand::verification::Verification;
use crate::query::contract::load_standing_contracts;
use crate::query::contract_check::{CheckScope, ContractCheck, check_single_strand};
use crate::query::lineage::list_excluded_commits;
use crate::query::reviews::{compute_required_reviews, load_reviews};
use crate::report::excluded_commits::ExclusionStage;

/// Returns `None` if the strand has changes that satisfy its contract, so that gates must run.
pub fn verify_without_gates(check: &ContractCheck) -> Result<Option<Verification>> {
    let ContractCheck { range, result: findings, repo, .. } = check;
    if !findings.violations.is_empty() {
        return Ok(Some(Verification::Violated(findings.violations.clone())));
    }
    let is_empty = repo.peel_to_tree(range.head)? == repo.peel_to_tree(range.base)?;
    Ok(is_empty.then_some(Verification::Empty))
}

pub fn verify_strand(engine: &Engine, strand: &Strand) -> Result<Verification> {
    verify_and_accept(engine, strand, None)
}

/// Like [`verify_strand`]. If the gates pass, also records that the user accepts the output of
/// the task's first `build_count` build turns.
pub(super) fn verify_and_accept(
    engine: &Engine,
    strand: &Strand,
    build_count: Option<usize>,
) -> Result<Verification> {
    let contract_check = check_single_strand(&engine.workspace, strand, CheckScope::Worktree)?;
    let ContractCheck { target, range, repo, .. } = &contract_check;
    let excluded_commits = list_excluded_commits(repo, &range.dropped_tips, target.tip)?;
    report_excluded_commits(engine, strand, &excluded_commits, ExclusionStage::BeforeSync);
    if contract_check.result.violations.is_empty() {
        contract_check.target.policy().require_gates()?;
    }
    if let Some(verification) = verify_without_gates(&contract_check)? {
        return Ok(verification);
    }
    let required_reviews = compute_required_reviews(&engine.workspace, strand, &contract_check)?;
    let (gated_commit, gated_base) = build_gated_commits(strand, &contract_check)?;
    let ContractCheck { target, contract, range, repo, .. } = contract_check;
    record_target_commits(engine, strand.id, &[&range.dropped_tips[..], &[target.tip]].concat())?;
    // The base may exist only in memory, and a gate checkout needs it on disk.
    repo.persist_objects()?;
    let gates = list_required_gates(target.policy(), &contract);
    let standing_contracts = load_standing_contracts(&engine.workspace, &target, strand)?;
    let previous_count = strand.gate_record.as_ref().and_then(|record| record.accepted_build_count);
    let gate_record = engine.with_gate_runner(&target, Some(&strand.name), |runner| {
        let narrowed_gates =
            Vec::from_iter(gates.iter().map(|gate| gate.narrow_to_changes(gated_base)));
        let mut report = runner.run_against_base(gated_commit, gated_base, &narrowed_gates)?;
        let fails_at_base = fails_at_base(runner, gated_base, &gates, &report)?;
        // Without a test summary, the merge queue compares this strand's tests with the target's.
        let tests = if may_omit_tests(&narrowed_gates, &report) {
            None
        } else {
            let contracts = (&contract, &standing_contracts[..]);
            verify_tests(runner, (gated_base, gated_commit), &strand.name, contracts, &mut report)?
        };
        Ok(GateRecord {
            commit: range.head,
            config_digest: GateRecord::compute_config_digest(target.policy(), &contract),
            fails_at_base,
            tests,
            accepted_build_count: build_count.filter(|_| report.is_green()).or(previous_count),
            gates: report,
            dropped_tips: range.dropped_tips.clone(),
            required_reviews,
        })
    })?;
    engine.store().set_gate_record(strand.id, &gate_record)?;
    let reviews = load_reviews(&engine.workspace, strand, &gate_record.required_reviews)?;
    Ok(match reviews.find_blocker().filter(|_| gate_record.gates.is_green()) {
        Some(reason) => Verification::Unreviewed(gate_record, reason),
        None => Verification::Gated(gate_record),
    })
}

/// Returns true if `report` may lack tests, because one of `gates` that runs or builds them was
/// narrowed.
fn may_omit_tests(gates: &[Gate], report: &GateReport) -> bool {
    let mut narrowed_gates = gates.iter().filter(|gate| gate.narrowing_base.is_some());
    narrowed_gates
        .any(|gate| gate.is_build() || is_test_gate(gate, find_count(report, gate).as_ref()))
}

/// Returns the commit to gate, and its base. If the target dropped commits that the strand contains,
/// that is the strand's work applied to the target's tip, unless they conflict.
fn build_gated_commits(strand: &Strand, check: &ContractCheck) -> Result<(Oid, Oid)> {
    let ContractCheck { target, range, repo, .. } = check;
    if range.dropped_tips.is_empty() {
        return Ok((range.head, range.base));
    }
    let stack_base = range.find_stack_base(repo, strand, target.tip)?;
    let MergeOutcome::Clean(tree) = repo.merge_trees(stack_base, target.tip, range.head)? else {
        return Ok((range.head, range.base));
    };
    let message = repo.read_commit(range.head)?.message;
    let commit =
        NewCommit { tree, parents: vec![target.tip], message, author: None, is_public: false };
    Ok((repo.write_commit(&commit)?, target.tip))
}

/// Returns true if the gate that failed in `report` also fails at `base`. Returns false for a
/// strand's `done_when`, which is expected to fail there.
pub(super) fn fails_at_base(
    runner: &GateRunner,
    base: Oid,
    gates: &[Gate],
    report: &GateReport,
) -> Result<bool> {
    let Some(failure) = report.find_failure().filter(|failure| failure.name != DONE_WHEN_GATE_NAME)
    else {
        return Ok(false);
    };
    // Earlier gates may build the inputs of this one. A failed setup is not in `gates`, and runs first.
    let last_index = gates.iter().position(|gate| gate.name == failure.name).unwrap_or(0);
    let base_report = runner.run_gates(base, &gates[..=last_index])?;
    Ok(base_report.find_failure().is_some_and(|base_failure| base_failure.name == failure.name))
}
