//! Runs `worktree.teardown`, which releases what setup created outside a checkout.
//!
//! A marker is written before setup starts and deleted after teardown. If the process dies in
//! between, teardown runs when the checkout is next prepared or removed.

use std::fs;

use anyhow::Result;

use super::GateRunner;
use super::record::CheckoutRecord;
use super::setup::CheckoutKind;
use super::slot::{CheckoutSlot, parse_slot_number};
use crate::git::Checkout;
use crate::model::gate::Gate;
use crate::sys::fs::file;
use crate::text::digest::Digest;

const MARKER_FILE_NAME: &str = "team-needs-teardown";

impl GateRunner<'_> {
    pub(super) fn mark_teardown_pending(&self, checkout: &Checkout) -> Result<()> {
        if self.policy.worktree.teardown.is_some() {
            fs::write(checkout.git_dir().join(MARKER_FILE_NAME), "")?;
        }
        Ok(())
    }

    pub(super) fn is_teardown_pending(&self, checkout: &Checkout) -> bool {
        self.policy.worktree.teardown.is_some()
            && checkout.git_dir().join(MARKER_FILE_NAME).exists()
    }

    /// Returns true if the policy has a teardown command and setup has run in a strand's `checkout`,
    /// possibly before the policy had that command.
    pub fn needs_worktree_teardown(&self, checkout: &Checkout) -> bool {
        self.is_teardown_pending(checkout)
            || (self.policy.worktree.teardown.is_some()
                && CheckoutRecord::load(checkout).setup_digest.is_some())
    }

    /// Runs teardown in a strand's worktree. Returns the reason if it failed.
    pub fn tear_down_worktree(&self, checkout: &Checkout, port: u16) -> Result<Option<String>> {
        self.mark_teardown_pending(checkout)?;
        CheckoutRecord::update(checkout, |record| record.setup_digest = None)?;
        self.run_teardown(CheckoutKind::Strand, checkout, port)
    }

    /// Runs a pending teardown in the gate `checkout`. A failure does not change any gate's result.
    pub(super) fn tear_down_gate_checkout(&self, slot: &CheckoutSlot, checkout: &Checkout) {
        if self.is_teardown_pending(checkout)
            && let Ok(_run_lock) = self.acquire_run_lock(slot, false)
            && let Ok(Some(reason)) =
                self.run_teardown(CheckoutKind::Gate, checkout, slot.get_base_port())
        {
            (self.on_activity)(&format!("teardown failed: {reason}"));
        }
    }

    /// Runs the pending teardown of each idle gate checkout, for a caller that is about to delete
    /// them. `require_trust` is called before the first command runs.
    pub fn tear_down_idle_checkouts(&self, require_trust: impl Fn() -> Result<()>) -> Result<()> {
        for checkout in self.repo.list_registered_checkouts()? {
            if let Some(number) = parse_slot_number(checkout.path())
                && self.is_teardown_pending(&checkout)
                && let Some(slot) = self.try_acquire_numbered_slot(number)?
            {
                require_trust()?;
                self.tear_down_gate_checkout(&slot, &checkout);
            }
        }
        Ok(())
    }

    /// Runs teardown once, whatever its result, unless it is cancelled. Returns the reason if it
    /// failed.
    pub(super) fn run_teardown(
        &self,
        kind: CheckoutKind,
        checkout: &Checkout,
        port: u16,
    ) -> Result<Option<String>> {
        let Some(command) = &self.policy.worktree.teardown else { return Ok(None) };
        let gate = Gate::new("teardown", command);
        let key = Digest::from_value(&checkout.path().as_os_str());
        let step = self.run_step(kind, checkout, &gate, port, &self.get_log_path(&gate.name, &key));
        self.cancel.ensure_not_cancelled()?;
        file::remove(&checkout.git_dir().join(MARKER_FILE_NAME))?;
        Ok(match step {
            Ok(step) => step.result.outcome.is_red().then_some(step.result.excerpt),
            Err(error) => Some(format!("{error:#}")),
        })
    }
}
