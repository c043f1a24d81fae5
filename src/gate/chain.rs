//! Runs a sequence of gates on one commit. Cached results are reused, and the first red gate stops
//! the sequence.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;

use anyhow::Result;

use super::checkout::{CheckoutOutcome, GateCheckout};
use super::contention::compute_unconfirmed_key;
use super::slot::CheckoutSlot;
use super::{GateRunner, siblings};
use crate::model::gate::{Gate, GateOutcome, GateReport, GateResult, TestReport};
use crate::model::oid::Oid;
use crate::sys::fs::lock::Lock;
use crate::sys::fs::log::Log;
use crate::sys::parallel;
use crate::text;
use crate::text::digest::Digest;

/// A gate's result, and its test report if it failed and wrote one.
type GateEntry = (GateResult, Option<TestReport>);

struct GateChain<'a> {
    commit: Oid,
    gates: &'a [Gate],
    keys: Vec<Digest>,
    entries: Vec<OnceLock<GateEntry>>,
    /// A failed setup, or a failure of a build gate that was rerun to recreate its outputs.
    prerequisite_failure: OnceLock<GateResult>,
}

impl GateRunner<'_> {
    /// Runs `gates` on `commit` in order, and stops at the first red gate.
    pub fn run_gates(&self, commit: Oid, gates: &[Gate]) -> Result<GateReport> {
        let mut chain = GateChain::new(self, commit, gates)?;
        chain.run_pending_gates(self)?;
        Ok(chain.into_report())
    }

    /// Returns true if [`Self::run_gates`] would run a command, because a result is not cached.
    pub fn has_pending_gates(&self, commit: Oid, gates: &[Gate]) -> Result<bool> {
        Ok(GateChain::new(self, commit, gates)?.find_next_gate().is_some())
    }

    /// Runs like [`Self::run_gates`], but a gate with `only_new_failures` passes if each of its
    /// failing tests also fails at `base`.
    pub fn run_against_base(&self, commit: Oid, base: Oid, gates: &[Gate]) -> Result<GateReport> {
        let mut chain = GateChain::new(self, commit, gates)?;
        loop {
            chain.run_pending_gates(self)?;
            let red_index = chain
                .find_first_non_green()
                .filter(|red_index| gates[*red_index].only_new_failures);
            let Some(red_index) = red_index else { break };
            let Some((result, Some(tests))) = chain.entries[red_index].get_mut() else { break };
            let Some(base_tests) = self.run_base_tests(base, &gates[..=red_index])? else { break };
            if !pass_if_no_new_failures(result, tests, &base_tests) {
                break;
            }
        }
        Ok(chain.into_report())
    }

    /// Runs the last of `gates` at `base`, after the build gates, and returns its test report.
    fn run_base_tests(&self, base: Oid, gates: &[Gate]) -> Result<Option<TestReport>> {
        let required_gates: Vec<Gate> = gates
            .iter()
            .enumerate()
            .filter(|(index, gate)| gate.is_build() || index + 1 == gates.len())
            .map(|(_, gate)| gate.clone())
            .collect();
        let mut chain = GateChain::new(self, base, &required_gates)?;
        chain.run_pending_gates(self)?;
        Ok(chain.entries.pop().and_then(OnceLock::into_inner).and_then(|(_, tests)| tests))
    }
}

/// Marks `result` as passed and returns true if `tests` has no failure that `base_tests` lacks.
/// Otherwise prepends the reason to `result.excerpt`.
fn pass_if_no_new_failures(
    result: &mut GateResult,
    tests: &TestReport,
    base_tests: &TestReport,
) -> bool {
    let new_failures: Vec<_> = tests.failed.difference(&base_tests.failed).collect();
    let reason = if !new_failures.is_empty() {
        format!(
            "new against the base: {}",
            text::strip_control_characters(&text::format_list(new_failures))
        )
    } else if tests.total < base_tests.total {
        // A run that stopped early may hide failures in the remaining tests.
        format!("only {} of the base's {} tests ran", tests.total, base_tests.total)
    } else if tests.failed.is_empty() {
        "the gate failed although no test in its report did".to_owned()
    } else {
        result.outcome = GateOutcome::Passed;
        result.excerpt =
            format!("{} as on the base", text::format_count(tests.failed.len(), "failure"));
        return true;
    };
    result.excerpt = format!("{reason}\n{}", result.excerpt);
    false
}

impl<'a> GateChain<'a> {
    fn new(runner: &GateRunner, commit: Oid, gates: &'a [Gate]) -> Result<Self> {
        let entries = gates.iter().map(|_| OnceLock::new()).collect();
        let keys = runner.compute_keys(commit, gates)?;
        let chain = Self { commit, gates, keys, entries, prerequisite_failure: OnceLock::new() };
        (0..gates.len()).try_for_each(|index| chain.load_cached_result(runner, index))?;
        Ok(chain)
    }

    fn load_cached_result(&self, runner: &GateRunner, index: usize) -> Result<()> {
        let mut entry = runner.store.find_gate_result(&self.keys[index])?;
        if entry.is_none() && self.gates[index].is_probe {
            entry = runner.store.find_gate_result(&compute_unconfirmed_key(&self.keys[index]))?;
        }
        if let Some((result, tests)) = entry {
            let name = self.gates[index].name.clone();
            tracing::debug!(gate = %name, key = self.keys[index].as_str(), "reusing cached result");
            let log = result.log.filter(|log_path| log_path.exists());
            let result = GateResult { name, log, is_cached: true, ..result };
            let _ = self.entries[index].set((result, tests));
        }
        Ok(())
    }

    /// Returns the index of the first gate that is red or has no result yet.
    fn find_first_non_green(&self) -> Option<usize> {
        let is_green = |entry: &OnceLock<GateEntry>| {
            entry.get().is_some_and(|(result, _)| result.outcome.is_green())
        };
        self.entries.iter().position(|entry| !is_green(entry))
    }

    /// Returns the index of the next gate to run, or `None` if the chain has ended.
    fn find_next_gate(&self) -> Option<usize> {
        self.find_first_non_green().filter(|index| {
            self.entries[*index].get().is_none() && self.prerequisite_failure.get().is_none()
        })
    }

    fn into_report(self) -> GateReport {
        let prerequisite_failure = self.prerequisite_failure.into_inner();
        let is_gate = |result: &GateResult| self.gates.iter().any(|gate| gate.name == result.name);
        let mut results =
            Vec::from_iter(prerequisite_failure.clone().filter(|result| !is_gate(result)));
        for (gate, entry) in self.gates.iter().zip(self.entries) {
            let rebuild_failure =
                prerequisite_failure.clone().filter(|result| result.name == gate.name);
            let is_reached =
                results.last().is_none_or(|previous_result| previous_result.outcome.is_green());
            let result = rebuild_failure
                .or(entry.into_inner().map(|(result, _)| result))
                .filter(|_| is_reached);
            results.push(result.unwrap_or_else(|| {
                super::create_synthetic_result(&gate.name, GateOutcome::Skipped, String::new())
            }));
        }
        GateReport(results)
    }

    fn run_pending_gates(&mut self, runner: &GateRunner) -> Result<()> {
        if self.find_next_gate().is_none() {
            return Ok(());
        }
        let slot = runner.acquire_slot()?;
        let Some(mut checkout) = self.open_checkout(runner, slot)? else { return Ok(()) };
        // Preparing the checkout may have linked a sibling directory, which affects the keys.
        if siblings::has_symlinks(runner.worktree_root) {
            self.keys = runner.compute_keys(self.commit, self.gates)?;
        }
        while let Some(next_index) = self.find_next_gate() {
            let group =
                (next_index..self.gates.len()).take_while(|index| self.gates[*index].parallel);
            let group: Vec<_> =
                group.filter(|index| self.entries[*index].get().is_none()).collect();
            match group.len() {
                0 | 1 => self.run_gate(runner, &mut checkout, next_index)?,
                _ => self.run_in_parallel(runner, &mut checkout, &group)?,
            }
        }
        Ok(())
    }

    fn open_checkout<'s>(
        &self,
        runner: &GateRunner<'s>,
        slot: CheckoutSlot,
    ) -> Result<Option<GateCheckout<'s>>> {
        match GateCheckout::open(*runner, slot, self.commit)? {
            CheckoutOutcome::Ready(checkout) => Ok(Some(*checkout)),
            CheckoutOutcome::SetupFailed(result) => {
                self.prerequisite_failure.get_or_init(|| result);
                Ok(None)
            }
        }
    }

    fn run_gate(
        &self,
        runner: &GateRunner,
        checkout: &mut GateCheckout,
        index: usize,
    ) -> Result<()> {
        // A build gate with a cached result has no outputs in this checkout, so rerun it.
        for (build_gate, key) in self.gates[..index].iter().zip(&self.keys) {
            if build_gate.is_build() && !checkout.has_built(build_gate) {
                let result = checkout
                    .run_gate(build_gate, &runner.get_log_path(&build_gate.name, key))?
                    .result;
                if result.outcome.is_red() {
                    self.prerequisite_failure.get_or_init(|| result);
                    return Ok(());
                }
            }
        }
        let gate = &self.gates[index];
        let key = &self.keys[index];
        let log_path = runner.get_log_path(&gate.name, key);
        // The holder of the log's lock is running the same gate, so wait and reuse its result.
        drop(Log::append(&log_path)?);
        let _log_lock =
            runner.poll_until("another run of the same gate", || Lock::try_acquire(&log_path))?;
        self.load_cached_result(runner, index)?;
        if self.entries[index].get().is_none() {
            let step = checkout.run_gate(gate, &log_path)?;
            let unconfirmed_key = compute_unconfirmed_key(key);
            if step.result.outcome.is_green()
                && runner.store.find_gate_result(&unconfirmed_key)?.is_some()
            {
                runner.mark_exclusive(gate)?;
            }
            if step.is_cacheable {
                let key = if step.is_unconfirmed { &unconfirmed_key } else { key };
                runner.store.set_gate_result(key, &step.result, step.tests.as_ref())?;
            }
            let _ = self.entries[index].set((step.result, step.tests));
        }
        Ok(())
    }

    /// Runs the gates in `group` in parallel, in `checkout` and in any other currently free slots.
    fn run_in_parallel(
        &self,
        runner: &GateRunner,
        checkout: &mut GateCheckout,
        group: &[usize],
    ) -> Result<()> {
        let queue_position = AtomicUsize::new(0);
        let is_red = |index: &usize| {
            self.entries[*index].get().is_some_and(|(result, _)| result.outcome.is_red())
        };
        let run_worker = |runner: &GateRunner, checkout: &mut GateCheckout| -> Result<()> {
            while let Some(&index) = group.get(queue_position.fetch_add(1, Ordering::SeqCst)) {
                let mut earlier_indices =
                    group.iter().take_while(|other_index| **other_index < index);
                if !earlier_indices.any(is_red) {
                    // After an error, exhaust the queue so that the other workers stop.
                    self.run_gate(runner, checkout, index)
                        .inspect_err(|_| queue_position.store(group.len(), Ordering::SeqCst))?;
                }
            }
            Ok(())
        };
        let slots =
            std::iter::from_fn(|| runner.try_acquire_slot().transpose()).take(group.len() - 1);
        let slots: Vec<CheckoutSlot> = slots.collect::<Result<_>>()?;
        let GateRunner { store, policy, settings, worktree_root: root, cancel, .. } = *runner;
        thread::scope(|scope| {
            let (activity_sender, activity_receiver) = mpsc::channel();
            let spawn_worker = |slot| {
                let repo = runner.repo.clone();
                let activity_sender = activity_sender.clone();
                let run_worker = &run_worker;
                scope.spawn(move || {
                    let on_activity = &|text: &str| drop(activity_sender.send(text.to_owned()));
                    let runner = GateRunner {
                        repo: &repo,
                        store,
                        policy,
                        settings,
                        worktree_root: root,
                        cancel,
                        on_activity,
                    };
                    self.open_checkout(&runner, slot)?
                        .map_or(Ok(()), |mut checkout| run_worker(&runner, &mut checkout))
                })
            };
            let workers: Vec<_> = slots.into_iter().map(spawn_worker).collect();
            drop(activity_sender);
            let local_result = run_worker(runner, checkout);
            for text in activity_receiver {
                (runner.on_activity)(&text);
            }
            workers.into_iter().map(parallel::join).fold(local_result, Result::and)
        })
    }
}
