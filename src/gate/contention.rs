//! Keeps gates that share a resource, such as a database or a port, from failing each other.
//!
//! A failure that overlapped another command is not a result until it recurs alone. A command that
//! passes only alone runs alone from then on. A probe's failure is not repeated, because it only
//! guides a bisection.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::slot::{CheckoutSlot, MAX_SLOT_COUNT};
use super::{GateRunner, create_synthetic_result};
use crate::model::gate::{Gate, GateOutcome};
use crate::sys::fs::lock::Lock;
use crate::text::digest::Digest;

/// The permission to run a command in a gate checkout.
pub(super) struct RunLock {
    _lock: Lock,
    overlap: Overlap,
}

enum Overlap {
    Impossible,
    /// Another command was running when this one started.
    Certain,
    /// Each command writes its token to `path` when it starts, so a different token means that
    /// another one has started since.
    IfReplaced {
        path: PathBuf,
        token: String,
    },
}

impl RunLock {
    pub fn has_overlapped(&self) -> bool {
        match &self.overlap {
            Overlap::Impossible => false,
            Overlap::Certain => true,
            Overlap::IfReplaced { path, token } => {
                !fs::read_to_string(path).is_ok_and(|current_token| current_token == *token)
            }
        }
    }
}

/// Returns the key that marks `gate` as exclusive. It is an entry of the result cache, so that
/// whatever clears the cache also clears it.
fn compute_exclusive_key(gate: &Gate) -> Digest {
    Digest::from_value(&("passes only alone", &gate.run))
}

/// Returns the cache key for an unconfirmed failure of the run that has `key`.
pub(super) fn compute_unconfirmed_key(key: &Digest) -> Digest {
    Digest::from_value(&("failed beside another gate", key))
}

impl GateRunner<'_> {
    /// Calls `run_attempt` with `None`. If that fails while another command runs, calls it again
    /// alone, with the first result.
    pub(super) fn run_with_exclusive_retry<T>(
        &self,
        slot: &CheckoutSlot,
        gate: &Gate,
        is_failure: impl Fn(&T) -> bool,
        mut run_attempt: impl FnMut(Option<T>) -> Result<T>,
    ) -> Result<T> {
        let run_lock = self.acquire_gate_lock(slot, gate)?;
        let first_result = run_attempt(None)?;
        if !is_failure(&first_result) || !run_lock.has_overlapped() {
            return Ok(first_result);
        }
        drop(run_lock);
        (self.on_activity)(&format!("{} failed beside another gate, so it runs alone", gate.name));
        let _run_lock = self.acquire_run_lock(slot, true)?;
        let result = run_attempt(Some(first_result))?;
        if !is_failure(&result) {
            self.mark_exclusive(gate)?;
        }
        Ok(result)
    }

    /// Returns true if two commits can run `gates` at the same time.
    pub fn can_run_concurrently(&self, gates: &[Gate]) -> Result<bool> {
        for gate in gates {
            if self.is_exclusive(gate)? {
                return Ok(false);
            }
        }
        Ok(self.settings.gate_jobs > 1)
    }

    fn is_exclusive(&self, gate: &Gate) -> Result<bool> {
        Ok(gate.alone || self.store.find_gate_result(&compute_exclusive_key(gate))?.is_some())
    }

    /// Records that `gate` passes only while no other gate runs.
    pub(super) fn mark_exclusive(&self, gate: &Gate) -> Result<()> {
        let entry = create_synthetic_result(&gate.name, GateOutcome::Passed, String::new());
        self.store.set_gate_result(&compute_exclusive_key(gate), &entry, None)
    }

    /// Calls [`Self::acquire_run_lock`] for `gate`, exclusively if it must run alone.
    pub(super) fn acquire_gate_lock(&self, slot: &CheckoutSlot, gate: &Gate) -> Result<RunLock> {
        self.acquire_run_lock(slot, self.is_exclusive(gate)?)
    }

    /// Waits until a command may start in `slot`, and returns the lock to hold while it runs. Every
    /// command takes the start lock, and one with `is_exclusive` holds it until it finishes.
    pub(super) fn acquire_run_lock(
        &self,
        slot: &CheckoutSlot,
        is_exclusive: bool,
    ) -> Result<RunLock> {
        let get_run_lock_path =
            |number: u16| self.store.get_lock_path(&format!(".gate-{number}-running"));
        let is_any_running = || {
            let mut states =
                (0..=MAX_SLOT_COUNT).map(|number| Lock::is_held(&get_run_lock_path(number)));
            states.find(|state| !matches!(state, Ok(false))).unwrap_or(Ok(false))
        };
        let path = self.store.get_lock_path(".gate-door");
        let start_lock = self.poll_until("a gate that runs alone", || Lock::try_acquire(&path))?;
        if is_exclusive {
            self.poll_until("other gates", || Ok((!is_any_running()?).then_some(())))?;
            return Ok(RunLock { _lock: start_lock, overlap: Overlap::Impossible });
        }
        let token = uuid::Uuid::new_v4().to_string();
        // If the disk is full, the token does not match, which only causes a retry.
        let _ = fs::write(&path, &token);
        let overlap =
            if is_any_running()? { Overlap::Certain } else { Overlap::IfReplaced { path, token } };
        Ok(RunLock { _lock: Lock::acquire(&get_run_lock_path(slot.number))?, overlap })
    }
}
