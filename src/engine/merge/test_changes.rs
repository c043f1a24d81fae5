//! Runs the target's tests on a chain that passed its gates, and finds the strands that change what
//! those tests expect. One run covers the whole chain; more are needed only if it fails.

use std::collections::BTreeMap;
use std::ops::Add;

use anyhow::Result;

use super::chain::ChainStep;
use super::precheck::QueueEntry;
use crate::audit::overlay::{TestDiff, list_test_edits};
use crate::engine::strand::integrity::TestComparison;
use crate::gate::GateRunner;
use crate::git::{MergeOutcome, Repo};
use crate::model::gate::GateReport;
use crate::model::integrity::count::RemovalAllowance;
use crate::model::integrity::paths::AcceptedPaths;
use crate::model::integrity::{TestChange, TestChangeCause, TestEdit, TestSummary};
use crate::model::oid::Oid;

/// The test comparison of one chain with its target.
pub(super) struct ChainTests<'a> {
    repo: &'a Repo,
    comparison: TestComparison<'a>,
    steps: Vec<StepTests<'a>>,
    allowance: RemovalAllowance,
}

struct StepTests<'a> {
    step: &'a ChainStep,
    entry: &'a QueueEntry,
    diff: TestDiff<'a>,
}

/// A step that edits tests, with the tree that it would have without those edits.
#[derive(Clone, Copy)]
struct RestoredStep<'a> {
    step: &'a ChainStep,
    tree: Oid,
}

pub(super) struct ChainTestResult {
    /// The newly found changes, by entry index.
    pub changes: BTreeMap<usize, TestChange>,
    /// True if the tests that one strand adds may conceal that another strand loses tests.
    pub may_conceal_loss: bool,
}

impl<'a> ChainTests<'a> {
    /// Returns `None` if `steps` is empty, or `report` is red or has no test gate.
    pub fn load(
        runner: &'a GateRunner<'a>,
        entries: &'a [QueueEntry],
        steps: &'a [ChainStep],
        report: &GateReport,
    ) -> Result<Option<Self>> {
        let Some((first_step, last_step)) = steps.first().zip(steps.last()) else {
            return Ok(None);
        };
        let Some(comparison) =
            TestComparison::load(runner, first_step.old_tip, last_step.new_tip, report)?
        else {
            return Ok(None);
        };
        let load_step = |step: &'a ChainStep| {
            let diff = comparison.load_diff(step.old_tip, step.new_tip)?;
            Ok(StepTests { step, entry: &entries[step.entry_index], diff })
        };
        let steps = steps.iter().map(load_step).collect::<Result<Vec<_>>>()?;
        let allowance = steps
            .iter()
            .map(|StepTests { entry, diff, .. }| {
                diff.compute_removal_allowance(&AcceptedPaths::for_removals(
                    &entry.contract,
                    &entry.standing_contracts,
                ))
            })
            .fold(RemovalAllowance::default(), Add::add);
        Ok(Some(Self { repo: runner.repo, comparison, steps, allowance }))
    }

    fn get_last_step(&self) -> &StepTests<'a> {
        self.steps.last().expect("`load` requires a step")
    }

    /// Makes `report` red if the chain loses tests or lacks coverage, and returns its counts.
    pub fn enforce_thresholds(&mut self, report: &mut GateReport) -> Result<TestSummary> {
        let StepTests { step, entry, diff } = self.steps.last().expect("`load` requires a step");
        self.comparison.enforce_count(report, self.allowance, (&entry.strand.name, diff))?;
        let chain_diff = self.comparison.load_diff(self.steps[0].step.old_tip, step.new_tip)?;
        let coverage = self.comparison.enforce_coverage(report, &chain_diff)?;
        Ok(TestSummary { coverage, ..self.comparison.summarize_counts() })
    }

    /// Finds the test changes of the entries that are not in `known_changes`. `summary` has the
    /// counts of the chain.
    pub fn find_changes(
        &self,
        known_changes: &BTreeMap<usize, TestChange>,
        summary: &TestSummary,
    ) -> Result<ChainTestResult> {
        let mut changes = BTreeMap::new();
        let mut restored_steps = Vec::new();
        let mut may_conceal_loss = self.has_count_shortfall(summary);
        for StepTests { step, entry, diff } in &self.steps {
            let accepted_paths =
                AcceptedPaths::for_changes(&entry.contract, &entry.standing_contracts);
            let is_known = known_changes.contains_key(&step.entry_index);
            // The additions of an accepted step remain, and only its own gate run has counted them.
            may_conceal_loss |= entry.tests.is_none() && (is_known || !accepted_paths.is_empty());
            if is_known {
                continue;
            }
            if let Some(change) = self.comparison.find_imitation(diff, &accepted_paths)? {
                changes.insert(step.entry_index, change);
                continue;
            }
            let restored_step =
                RestoredStep { step, tree: diff.restore_adapted_tests(&accepted_paths)? };
            if restored_step.tree != self.repo.peel_to_tree(step.new_tip)? {
                if entry.tests.is_none() {
                    let edits = self.list_edits(restored_step)?;
                    may_conceal_loss |= edits.iter().any(|edit| edit.new.len() < edit.old.len());
                    // The run for the whole chain omits the tests that a dependency adds.
                    if !entry.dependency_indexes.is_empty()
                        && !restored_steps.is_empty()
                        && self.edits_existing_file(restored_step)?
                        && let Some(change) = self.run_restored_tests(&[restored_step])?
                    {
                        changes.insert(step.entry_index, change.with_edits(edits));
                        continue;
                    }
                }
                restored_steps.push(restored_step);
            }
        }
        if let Some(chain_change) = self.run_restored_tests(&restored_steps)? {
            let is_loss =
                |change: &TestChange| matches!(change.cause, TestChangeCause::NotExecuted { .. });
            may_conceal_loss |= is_loss(&chain_change);
            changes.extend(self.attribute_change(chain_change, &restored_steps)?);
            // One strand's failing test can hide that another strand's tests did not run.
            may_conceal_loss |= changes.values().any(is_loss);
        }
        let may_conceal_loss =
            may_conceal_loss && self.steps.len() > 1 && summary.baseline.is_some();
        Ok(ChainTestResult { changes, may_conceal_loss })
    }

    /// Returns true if the chain adds fewer tests than its strands did in their own gate runs.
    fn has_count_shortfall(&self, summary: &TestSummary) -> bool {
        let get_difference =
            |summary: &TestSummary| Some(summary.executed? as i128 - summary.baseline? as i128);
        let own_summaries = self.steps.iter().filter_map(|step| step.entry.tests.as_ref());
        get_difference(summary)
            .is_some_and(|difference| difference < own_summaries.filter_map(get_difference).sum())
    }

    /// Returns a change for each step whose old tests fail alone. If there is none, the failure
    /// needs several of them, and all are returned.
    fn attribute_change(
        &self,
        chain_change: TestChange,
        restored_steps: &[RestoredStep],
    ) -> Result<Vec<(usize, TestChange)>> {
        let mut changes = Vec::new();
        for &restored_step in restored_steps {
            changes.extend(
                self.run_restored_tests(&[restored_step])?.map(|change| (restored_step, change)),
            );
        }
        if changes.is_empty() {
            changes.extend(restored_steps.iter().map(|step| (*step, chain_change.clone())));
        }
        let attach_edits = |(step, change): (RestoredStep, TestChange)| {
            Ok((step.step.entry_index, change.with_edits(self.list_edits(step)?)))
        };
        changes.into_iter().map(attach_edits).collect()
    }

    fn edits_existing_file(&self, RestoredStep { step, tree }: RestoredStep) -> Result<bool> {
        let changes = self.repo.diff_trees(tree, step.new_tip)?;
        Ok(changes.iter().any(|change| change.get_old_entry().is_some()))
    }

    fn list_edits(&self, RestoredStep { step, tree }: RestoredStep) -> Result<Vec<TestEdit>> {
        list_test_edits(self.repo, tree, step.new_tip)
    }

    /// Runs the test gates on the chain's tip, without the test edits of `restored_steps`.
    fn run_restored_tests(&self, restored_steps: &[RestoredStep]) -> Result<Option<TestChange>> {
        let tip = self.get_last_step().step.new_tip;
        let repo = self.repo.without_drivers();
        let mut tree = repo.peel_to_tree(tip)?;
        for RestoredStep { step, tree: restored_tree } in restored_steps.iter().rev() {
            if tree == repo.peel_to_tree(step.new_tip)? {
                tree = *restored_tree;
            } else if let MergeOutcome::Clean(merged_tree) =
                repo.merge_trees(step.new_tip, tree, *restored_tree)?
            {
                tree = merged_tree;
            } else {
                // A later step edits the same lines, so the edits of all later steps are removed.
                let diff = self.comparison.load_diff(restored_steps[0].step.old_tip, tip)?;
                tree = diff.restore_adapted_tests(&AcceptedPaths::none())?;
                break;
            }
        }
        self.comparison.run_restored_tests(tree, self.allowance)
    }
}
