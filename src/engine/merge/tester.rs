//! Finds the chain of strands that passes the gates and the target's tests, and builds its evidence.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::thread;

use anyhow::{Context, Result};

use super::MergeOptions;
use super::chain::{Chain, ChainBuilder, ChainStep};
use super::precheck::QueueEntry;
use super::test_approval::{bind_test_change, find_test_decision};
use super::test_changes::ChainTests;
use crate::model::event::EventLevel;
use crate::model::gate::{Gate, GateReport};
use crate::model::integrity::{TestChange, TestSummary};
use crate::model::merge::bisect::{self, BatchTester, BisectResult, FailureCause, StrandFailure};
use crate::model::merge::evidence::Evidence;
use crate::model::oid::Oid;
use crate::model::run::approval::Decision;
use crate::model::strand::blocker::{Blocker, GateScope};
use crate::model::strand::gate_record::DONE_WHEN_GATE_NAME;
use crate::sys::parallel;
use crate::text;

/// The destination of a candidate, which determines who decides on its test changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CandidateUse {
    /// The user must approve a test change first.
    Landing,
    /// The description shows a test change to the pull request's reviewers.
    PullRequest,
}

/// The [`BatchTester`] that builds and gates chains for the bisection.
pub(super) struct CandidateTester<'a> {
    pub builder: ChainBuilder<'a>,
    options: MergeOptions,
    /// The gate report of each tested chain, keyed by its entry indexes.
    gate_reports: HashMap<Vec<usize>, GateReport>,
    /// The test counts of each tested chain that has a test gate.
    test_summaries: HashMap<Vec<usize>, TestSummary>,
    /// The known test changes, keyed by entry index.
    test_changes: BTreeMap<usize, TestChange>,
    /// The indexes of the entries whose test change the user has approved.
    approved_indexes: BTreeSet<usize>,
    /// The chains whose gate run has been reported as an event.
    announced_chains: HashSet<Vec<usize>>,
    has_tested_entries_alone: bool,
}

impl BatchTester for CandidateTester<'_> {
    fn assemble_chain(&mut self, selected_indexes: &[usize]) -> Result<Vec<usize>> {
        Ok(self.builder.build_chain(selected_indexes)?.list_entry_indexes())
    }

    fn test_chain(&mut self, chain: &[usize]) -> Result<bool> {
        let ChainBuilder { engine, repo, target, entries, .. } = self.builder;
        let built_chain = self.builder.find_cached_chain(chain)?;
        let tip = self.builder.get_tip(&built_chain);
        let gates = self.list_gates(chain);
        let mut report = GateReport::default();
        if !gates.is_empty() {
            repo.persist_objects()?;
            if self.announced_chains.insert(chain.to_vec()) {
                engine.emit(None, EventLevel::Step, self.describe_gate_run(chain));
            }
            report = engine.with_gate_runner(target, None, |runner| {
                let mut report = runner.run_against_base(tip, target.tip, &gates)?;
                if let Some(mut tests) =
                    ChainTests::load(runner, entries, &built_chain.steps, &report)?
                {
                    self.test_summaries
                        .insert(chain.to_vec(), tests.enforce_thresholds(&mut report)?);
                }
                Ok(report)
            })?;
        }
        let is_green = report.is_green();
        self.gate_reports.insert(chain.to_vec(), report);
        Ok(is_green)
    }

    fn can_probe(&mut self, chain: &[usize]) -> Result<bool> {
        let ChainBuilder { engine, target, .. } = self.builder;
        let gates = self.list_gates(chain);
        engine.with_gate_runner(target, None, |runner| runner.can_run_concurrently(&gates))
    }

    fn probe_chains(&mut self, chains: &[&[usize]]) -> Result<Vec<bool>> {
        let ChainBuilder { engine, repo, target, .. } = self.builder;
        repo.persist_objects()?;
        let mut probes = Vec::new();
        for chain in chains {
            let mut gates = self.list_gates(chain);
            gates.iter_mut().for_each(|gate| gate.is_probe = true);
            probes.push((self.builder.get_tip(&self.builder.find_cached_chain(chain)?), gates));
            self.announced_chains.insert(chain.to_vec());
            engine.emit(None, EventLevel::Step, self.describe_gate_run(chain));
        }
        // A gate waits for its command, so each gets a thread, whatever the number of cores.
        thread::scope(|scope| {
            let spawn_probe = |(tip, gates): (Oid, Vec<Gate>)| {
                let engine = engine.clone();
                scope.spawn(move || {
                    engine.with_gate_runner(target, None, |runner| {
                        runner.run_against_base(tip, target.tip, &gates)
                    })
                })
            };
            let threads = Vec::from_iter(probes.into_iter().map(spawn_probe));
            threads.into_iter().map(|thread| Ok(parallel::join(thread)?.is_green())).collect()
        })
    }
}

impl<'a> CandidateTester<'a> {
    /// Creates a tester that knows the test changes from earlier gate runs and questions.
    pub fn new(builder: ChainBuilder<'a>, options: MergeOptions) -> Result<Self> {
        let ChainBuilder { engine, repo, entries, .. } = builder;
        let mut tester = Self {
            builder,
            options,
            gate_reports: HashMap::new(),
            test_summaries: HashMap::new(),
            test_changes: BTreeMap::new(),
            approved_indexes: BTreeSet::new(),
            announced_chains: HashSet::new(),
            has_tested_entries_alone: false,
        };
        for (index, entry) in entries.iter().enumerate() {
            let (change, decision) = find_test_decision(engine, repo, entry)?.unzip();
            let change = change.or_else(|| entry.tests.as_ref()?.change.clone());
            tester.test_changes.extend(change.map(|change| (index, change)));
            match decision {
                Some(Decision::Approved) => drop(tester.approved_indexes.insert(index)),
                Some(Decision::Denied) => tester.block_test_change(index, true)?,
                _ => {}
            }
        }
        Ok(tester)
    }

    /// Returns the chain that passes the gates and has no test change that needs approval.
    ///
    /// A strand with a test change is first gated with the others, so that the user is asked only
    /// about strands that can land, and about all of them at once.
    pub fn find_landable_chain(&mut self, candidate_use: CandidateUse) -> Result<Chain> {
        loop {
            let chain = self.find_passing_chain()?;
            if !self.run_target_tests(&chain)? {
                continue;
            }
            let mut unapproved_indexes = chain.list_entry_indexes();
            unapproved_indexes.retain(|index| {
                self.test_changes.contains_key(index) && !self.approved_indexes.contains(index)
            });
            if unapproved_indexes.is_empty() || candidate_use == CandidateUse::PullRequest {
                return Ok(chain);
            }
            unapproved_indexes
                .into_iter()
                .try_for_each(|index| self.block_test_change(index, false))?;
        }
    }

    /// Runs the gates and the target's tests on the chain of all entries, so that a landing finds
    /// their results in the cache. A failure is not bisected.
    pub fn fill_gate_cache(&mut self) -> Result<()> {
        let ChainBuilder { engine, repo, target, entries, .. } = self.builder;
        let chain = self.builder.build_chain(&Vec::from_iter(0..entries.len()))?;
        let indexes = chain.list_entry_indexes();
        if indexes.is_empty() {
            return Ok(());
        }
        repo.persist_objects()?;
        let (tip, gates) = (self.builder.get_tip(&chain), self.list_gates(&indexes));
        if engine.with_gate_runner(target, None, |runner| runner.has_pending_gates(tip, &gates))? {
            let message = format!("{}, ahead of the merge", self.describe_gate_run(&indexes));
            engine.emit(None, EventLevel::Step, message);
        }
        self.announced_chains.insert(indexes.clone());
        if self.test_chain(&indexes)? {
            self.run_target_tests(&chain)?;
        } else if let Some(result) = self.gate_reports[&indexes].find_failure() {
            let message = format!("the merge of all strands {}", result.describe_failure());
            engine.emit(None, EventLevel::Attention, message);
        }
        Ok(())
    }

    fn describe_gate_run(&self, chain: &[usize]) -> String {
        let ChainBuilder { target, entries, .. } = self.builder;
        let names = text::format_list(chain.iter().map(|index| &entries[*index].strand.name));
        let scope = if chain.is_empty() { "by itself".into() } else { format!("with {names}") };
        format!("gating {} {scope}", target.branch)
    }

    fn block_test_change(&mut self, index: usize, is_denied: bool) -> Result<()> {
        let ChainBuilder { engine, repo, entries, .. } = self.builder;
        let change =
            Box::new(bind_test_change(engine, repo, &entries[index], &self.test_changes[&index])?);
        self.builder.blocked_entries.insert(index, Blocker::TestChange { change, is_denied });
        Ok(())
    }

    /// Adds the test changes in `chain` to `test_changes`. Returns false if it blocked an entry
    /// instead, so that the chain must be built again.
    fn run_target_tests(&mut self, chain: &Chain) -> Result<bool> {
        let ChainBuilder { engine, target, entries, .. } = self.builder;
        let indexes = chain.list_entry_indexes();
        loop {
            let Some(summary) = self.test_summaries.get(&indexes) else { return Ok(true) };
            let result = engine.with_gate_runner(target, None, |runner| {
                let tests =
                    ChainTests::load(runner, entries, &chain.steps, &self.gate_reports[&indexes])?;
                tests.map(|tests| tests.find_changes(&self.test_changes, summary)).transpose()
            })?;
            let Some(result) = result else { return Ok(true) };
            if result.may_conceal_loss && self.block_entries_that_lose_tests(&indexes)? {
                return Ok(false);
            }
            if result.changes.is_empty() {
                return Ok(true);
            }
            self.test_changes.extend(result.changes);
        }
    }

    /// Gates each of `indexes` with only its dependencies, and blocks those that lose tests. Returns
    /// true if it blocked any.
    fn block_entries_that_lose_tests(&mut self, indexes: &[usize]) -> Result<bool> {
        if std::mem::replace(&mut self.has_tested_entries_alone, true) {
            return Ok(false);
        }
        let initial_count = self.builder.blocked_entries.len();
        for &index in indexes {
            let mut required_indexes = BTreeSet::from([index]);
            for candidate in (0..=index).rev() {
                if required_indexes.contains(&candidate) {
                    required_indexes.extend(&self.builder.entries[candidate].dependency_indexes);
                }
            }
            let chain = self.assemble_chain(&Vec::from_iter(required_indexes))?;
            if chain.last() == Some(&index)
                && !self.test_chain(&chain)?
                && let Some(result) = self.gate_reports[&chain].find_failure().cloned()
                && result.test_loss.is_some()
            {
                let blocker = Blocker::GateFailed { result, scope: GateScope::Target };
                self.builder.blocked_entries.insert(index, blocker);
            }
        }
        Ok(self.builder.blocked_entries.len() > initial_count)
    }

    /// Returns the test results of the entry at `index`, or else the counts of `chain`.
    fn build_test_summary(&self, index: usize, chain: &[usize]) -> Result<Option<TestSummary>> {
        let ChainBuilder { engine, repo, entries, .. } = self.builder;
        let entry = &entries[index];
        let chain_summary =
            self.test_summaries.get(chain).filter(|summary| summary.executed.is_some());
        let mut summary = entry.tests.as_ref().or(chain_summary).cloned();
        if let Some(change) = self.test_changes.get(&index) {
            summary.get_or_insert_default().change =
                Some(bind_test_change(engine, repo, entry, change)?.change);
        }
        Ok(summary)
    }

    /// Returns the chain that passes the gates, with a blocker for each excluded entry.
    fn find_passing_chain(&mut self) -> Result<Chain> {
        let dependency_indexes: Vec<_> =
            self.builder.entries.iter().map(|entry| entry.dependency_indexes.clone()).collect();
        let gate_each_step = self.options.gate_each_step;
        self.builder.block_overwriting_entries(&Vec::from_iter(0..dependency_indexes.len()))?;
        loop {
            let BisectResult { order, failures } =
                bisect::bisect_batch(self, &dependency_indexes, gate_each_step)?;
            // The user may have edited a file while the gates ran.
            if !self.builder.block_overwriting_entries(&order)? {
                let mut chain = self.builder.build_chain(&order)?;
                for failure in &failures {
                    chain
                        .excluded_entries
                        .insert(failure.strand_index, self.build_blocker(failure)?);
                }
                return Ok(chain);
            }
        }
    }

    /// Returns the policy's gates, followed by each distinct `done_when` command in `chain`.
    fn list_gates(&self, chain: &[usize]) -> Vec<Gate> {
        if self.options.no_verify {
            return Vec::new();
        }
        let mut done_when_gates: Vec<Gate> = Vec::new();
        for index in chain {
            let QueueEntry { strand, contract, .. } = &self.builder.entries[*index];
            if let Some(command) = &contract.done_when
                && done_when_gates.iter().all(|gate| gate.run != *command)
            {
                done_when_gates
                    .push(Gate::new(format!("{DONE_WHEN_GATE_NAME} of {}", strand.name), command));
            }
        }
        let mut gates = [self.builder.target.policy().gates.clone(), done_when_gates].concat();
        // A landing writes its own commits, so it could not reuse a result that is cached by commit.
        gates.retain(|gate| {
            !gate.reads_history || gate.is_build() || self.builder.repo.writes_public_commits()
        });
        gates
    }

    fn build_blocker(&self, failure: &StrandFailure) -> Result<Blocker> {
        let StrandFailure { strand_index: entry_index, cause, chain } = failure;
        let entries = self.builder.entries;
        let get_name = |index: &usize| entries[*index].strand.name.clone();
        let result = self.gate_reports[chain]
            .find_failure()
            .context("a chain failed with no red gate")?
            .clone();
        let scope = match cause {
            FailureCause::Target => return Ok(Blocker::TargetRed { result }),
            FailureCause::Pair(partner) => GateScope::Pair(get_name(partner)),
            FailureCause::Combination => GateScope::Batch(
                chain.iter().filter(|index| *index != entry_index).map(get_name).collect(),
            ),
            FailureCause::Strand => {
                match entries[*entry_index].rejection.as_ref().map(|rejection| &rejection.blocker) {
                    // The partner landed in the batch that caused the earlier rejection.
                    Some(Blocker::GateFailed { scope: scope @ GateScope::Pair(_), .. }) => {
                        scope.clone()
                    }
                    _ => GateScope::Target,
                }
            }
        };
        Ok(Blocker::GateFailed { result, scope })
    }

    /// Builds the evidence for `step`. `chain_prefix` is `chain` up to and including that step.
    pub fn build_evidence(
        &self,
        step: &ChainStep,
        chain_prefix: &[usize],
        chain: &[usize],
        tip: Oid,
    ) -> Result<Evidence> {
        let ChainBuilder { engine, target, entries, strategy, .. } = self.builder;
        let QueueEntry { strand, range, contract, reviews, .. } = &entries[step.entry_index];
        let step_report = self
            .gate_reports
            .get(chain_prefix)
            .filter(|report| self.options.gate_each_step && report.is_green());
        let (gated_commit, report) = match step_report {
            Some(report) => (step.new_tip, report),
            None => (tip, &self.gate_reports[chain]),
        };
        let mut turns = engine.store().list_strand_turns(strand.id)?;
        turns.retain(|turn| turn.agent.is_some());
        Ok(Evidence {
            strand: strand.name.clone(),
            target: target.branch.clone(),
            head: range.head,
            commit: step.new_tip,
            step_commit: None,
            strategy,
            contract: contract.clone(),
            gated_commit: (!self.options.no_verify).then_some(gated_commit),
            gates: report.0.iter().map(Into::into).collect(),
            tests: self.build_test_summary(step.entry_index, chain)?,
            regenerated_lockfiles: step.regenerated_paths.clone(),
            combined_paths: step.combined_paths.clone(),
            reviews: reviews.format_evidence_lines(),
            usage: (!turns.is_empty()).then(|| turns.iter().map(|turn| turn.usage).sum()),
        })
    }
}
