//! A gate checkout at one commit. It is reused between commits, but only with state that cannot
//! affect a result: see [`super::clean`].

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::counts::ReportCounter;
use super::coverage::store_coverage;
use super::record::{CheckoutRecord, resolve_in_checkout};
use super::setup::CheckoutKind;
use super::slot::CheckoutSlot;
use super::step::StepOutput;
use super::{GateRunner, junit};
use crate::git::{Checkout, Head, Tree};
use crate::model::change::FileMode;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::gate::{Gate, GateOutcome, GateResult, SETUP_GATE_NAME};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::clock;
use crate::sys::fs::file;
use crate::text;

pub(super) struct GateCheckout<'a> {
    runner: GateRunner<'a>,
    checkout: Checkout,
    commit: Oid,
    /// The build gates that passed since this checkout was switched to `commit`, with their logs.
    built_gates: Vec<(Gate, PathBuf)>,
    slot: CheckoutSlot,
}

/// The result of preparing a gate checkout.
pub(super) enum CheckoutOutcome<'a> {
    Ready(Box<GateCheckout<'a>>),
    SetupFailed(GateResult),
}

impl<'a> GateCheckout<'a> {
    /// Checks out `commit` in `slot` and runs setup.
    pub fn open(
        runner: GateRunner<'a>,
        slot: CheckoutSlot,
        commit: Oid,
    ) -> Result<CheckoutOutcome<'a>> {
        (runner.on_activity)("checking out");
        let checkout = check_out(&runner, &slot.get_checkout_path(runner.worktree_root), commit)?;
        let gate_checkout = Self { runner, checkout, commit, built_gates: Vec::new(), slot };
        let setup_failure = match &runner.policy.worktree.setup {
            None => gate_checkout.prepare()?,
            Some(command) => runner.run_with_exclusive_retry(
                &gate_checkout.slot,
                &Gate::new(SETUP_GATE_NAME, command),
                Option::is_some,
                |failure| match failure {
                    None => gate_checkout.prepare(),
                    Some(_) => gate_checkout.recreate_state(),
                },
            )?,
        };
        Ok(match setup_failure {
            Some(result) => CheckoutOutcome::SetupFailed(result),
            None => CheckoutOutcome::Ready(Box::new(gate_checkout)),
        })
    }

    fn prepare(&self) -> Result<Option<GateResult>> {
        let port = self.slot.get_base_port();
        self.runner.prepare_checkout(CheckoutKind::Gate, &self.checkout, self.commit, port)
    }

    /// Removes what a failed command left, so that it cannot make a retry pass, and repeats setup
    /// and the build gates. Returns the first of those that fails.
    fn recreate_state(&self) -> Result<Option<GateResult>> {
        switch_to_commit(&self.checkout, self.commit)?;
        let mut failure = self.prepare()?;
        for (gate, log_path) in &self.built_gates {
            if failure.is_none() {
                let result = self.run_attempts(gate, log_path)?.result;
                failure = result.outcome.is_red().then_some(result);
            }
        }
        Ok(failure)
    }

    /// Returns true if this checkout has the outputs of the build `gate`.
    pub fn has_built(&self, gate: &Gate) -> bool {
        self.built_gates.iter().any(|(built_gate, _)| built_gate.name == gate.name)
    }

    /// Runs `gate`. If it fails while another gate runs, runs it again alone, unless it is a probe.
    pub fn run_gate(&mut self, gate: &Gate, log_path: &Path) -> Result<StepOutput> {
        let is_red = |step: &StepOutput| step.result.outcome.is_red();
        let step = if gate.is_probe {
            let run_lock = self.runner.acquire_gate_lock(&self.slot, gate)?;
            let step = self.run_attempts(gate, log_path)?;
            StepOutput { is_unconfirmed: is_red(&step) && run_lock.has_overlapped(), ..step }
        } else {
            self.runner.run_with_exclusive_retry(&self.slot, gate, is_red, |failed_step| {
                match failed_step {
                    Some(step) if self.recreate_state()?.is_some() => {
                        Ok(StepOutput { is_cacheable: false, ..step })
                    }
                    _ => self.run_attempts(gate, log_path),
                }
            })?
        };
        if gate.is_build() && step.result.outcome.is_green() {
            self.built_gates.push((gate.clone(), log_path.to_owned()));
        }
        Ok(step)
    }

    /// Runs `gate`, and retries a failure up to `gate.retries` times.
    fn run_attempts(&self, gate: &Gate, log_path: &Path) -> Result<StepOutput> {
        let resolve_report_path =
            || resolve_in_checkout(&self.checkout, gate.junit.as_ref()?.as_ref());
        let tree = self.runner.repo.open_tree(self.commit)?;
        let report_counter = ReportCounter::new(&self.checkout, &tree, gate)?;
        let mut retry_count = 0;
        let (mut step, modified_paths) = loop {
            if let Some(stale_report) = resolve_report_path()
                && !stale_report.is_dir()
            {
                file::remove(&stale_report)?;
            }
            let step = self.runner.run_step(
                CheckoutKind::Gate,
                &self.checkout,
                gate,
                self.slot.get_base_port(),
                log_path,
            )?;
            let modified_paths = list_modified_paths(&self.checkout, &tree)?;
            if step.result.outcome.is_green()
                || !modified_paths.is_empty()
                || retry_count == gate.retries
            {
                break (step, modified_paths);
            }
            retry_count += 1;
        };
        if !modified_paths.is_empty() {
            let reason = format!(
                "the gate changed {}, so it did not test the commit; a gate must not modify \
                 tracked files",
                text::format_list(modified_paths)
            );
            step.result.outcome = GateOutcome::Failed;
            step.result.excerpt =
                format!("{reason}\n{}", step.result.excerpt).trim_end().to_owned();
        } else if step.result.outcome.is_green() {
            step.result.outcome =
                if retry_count > 0 { GateOutcome::Flaky } else { GateOutcome::Passed };
        } else if step.is_cacheable {
            step.tests =
                resolve_report_path().and_then(|report_path| junit::read_report(&report_path));
        }
        step.result.test_count =
            report_counter.count_tests(std::mem::take(&mut step.summary_counts));
        store_coverage(&self.checkout, &tree, gate, log_path)?;
        Ok(step)
    }
}

/// Returns the files of `tree` that are modified in `checkout`.
pub(super) fn list_modified_paths(checkout: &Checkout, tree: &Tree) -> Result<Vec<RepoPath>> {
    let mut modified_paths = Vec::new();
    for path in checkout.list_dirty_paths()? {
        // A build inside a submodule makes it dirty, so a submodule does not count.
        if tree.find_entry(&path)?.is_some_and(|entry| entry.mode != FileMode::Submodule) {
            modified_paths.push(path);
        }
    }
    Ok(modified_paths)
}

impl Drop for GateCheckout<'_> {
    fn drop(&mut self) {
        self.runner.tear_down_gate_checkout(&self.slot, &self.checkout);
        let _ = CheckoutRecord::update(&self.checkout, |record| {
            record.max_mtime = record.max_mtime.max(clock::now())
        });
    }
}

/// Switches the gate checkout at `path` to `commit`. Recreates it if it is missing or broken.
pub(super) fn check_out(runner: &GateRunner, path: &Path, commit: Oid) -> Result<Checkout> {
    let existing_checkout =
        if path.is_symlink() { None } else { runner.repo.find_checkout(path)? };
    match existing_checkout {
        Some(checkout) if switch_to_commit(&checkout, commit).is_ok() => {
            return Ok(checkout);
        }
        Some(broken_checkout) => broken_checkout.unregister()?,
        None => reject_foreign_checkout(runner, path)?,
    }
    file::remove(path).with_context(|| format!("cannot remove {}", path.display()))?;
    let checkout = runner.repo.add_checkout(path, &Head::Detached(commit))?;
    CheckoutRecord::update(&checkout, |record| record.max_mtime = clock::now())?;
    Ok(checkout)
}

/// Fails if `path` is a worktree of another repository. Two repositories can be configured with the
/// same worktree root.
fn reject_foreign_checkout(runner: &GateRunner, path: &Path) -> Result<(), CommandError> {
    let git_file = file::read_regular_file(&path.join(".git"))
        .and_then(|git_file| String::from_utf8(git_file).ok());
    let git_dir =
        git_file.as_deref().and_then(|git_file| git_file.trim_end().strip_prefix("gitdir: "));
    match git_dir.map(Path::new) {
        Some(git_dir) if git_dir.exists() && !git_dir.starts_with(runner.repo.common_dir()) => {
            Err(CommandError::fatal(
                ErrorCode::PathTaken,
                format!("{} belongs to another repository", path.display()),
            )
            .with_hint("use a separate worktree root: git config team.worktreeRoot DIRECTORY"))
        }
        _ => Ok(()),
    }
}

fn switch_to_commit(checkout: &Checkout, commit: Oid) -> Result<()> {
    checkout.read_head_commit()?.context("the gate checkout has no HEAD commit")?;
    let mut written_paths = checkout.reset_hard(commit)?;
    // Attributes determine how a blob is written, so a file may differ although its blob does not.
    if written_paths.iter().any(|path| path.as_path().ends_with(".gitattributes")) {
        for entry in checkout.repository().open_tree(commit)?.list_entries()? {
            if entry.mode != FileMode::Submodule
                && let Some(path) = resolve_in_checkout(checkout, entry.path.as_path())
            {
                file::remove(&path)?;
            }
        }
        written_paths = checkout.reset_hard(commit)?;
    }
    advance_mtimes(checkout, &written_paths)?;
    checkout.set_head(&Head::Detached(commit))
}

/// Gives each of `written_paths` an mtime in a later second than any earlier file of `checkout`.
/// Python and other tools treat a file as unchanged if its size and whole-second mtime are equal.
fn advance_mtimes(checkout: &Checkout, written_paths: &[RepoPath]) -> Result<()> {
    let previous_mtime = CheckoutRecord::load(checkout).max_mtime;
    let mut max_mtime = previous_mtime;
    for path in written_paths {
        let path = checkout.path().join(path.as_path());
        let Some(metadata) = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())
        else {
            continue;
        };
        if metadata.mtime() <= previous_mtime {
            let new_mtime = UNIX_EPOCH + Duration::from_secs(previous_mtime.unsigned_abs() + 1);
            File::open(&path)?.set_modified(new_mtime)?;
        }
        max_mtime = max_mtime.max(metadata.mtime()).max(previous_mtime + 1);
    }
    CheckoutRecord::update(checkout, |record| record.max_mtime = max_mtime)
}
