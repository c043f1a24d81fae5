//! Concurrency limits for gates. Each limit is a file lock, so it applies across processes and is
//! released when its holder exits.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::GateRunner;
use super::ports::try_acquire_gate_port;
use crate::sys::fs::lock::Lock;

/// Not hidden, because tools skip hidden directories. No strand name can start with `_`.
const CHECKOUT_PREFIX: &str = "_gate-";
/// The slot in which commit message hooks run. Its checkout stays at the target's commit.
pub(super) const HOOK_SLOT_NUMBER: u16 = 0;
/// The number of slots whose ports fit below the strands' port range.
pub(super) const MAX_SLOT_COUNT: u16 = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The time after which a wait is reported, and the longest that a queued thread misses a cancellation.
const NOTICEABLE_DELAY: Duration = Duration::from_millis(200);

/// Held by the one thread that polls for a slot. Many tasks of a run may be waiting for one.
static SLOT_QUEUE: Mutex<()> = Mutex::new(());

/// An exclusive reservation of one gate checkout and its ten ports.
pub(super) struct CheckoutSlot {
    pub number: u16,
    base_port: u16,
    _port_lock: Option<Lock>,
    _lock: Lock,
}

impl CheckoutSlot {
    pub fn get_checkout_path(&self, worktree_root: &Path) -> PathBuf {
        worktree_root.join(format_checkout_name(self.number))
    }

    pub fn get_base_port(&self) -> u16 {
        self.base_port
    }
}

fn format_checkout_name(number: u16) -> String {
    format!("{CHECKOUT_PREFIX}{number}")
}

/// Returns the name of the lock for the gate checkout at `path`, or `None` for any other path. The
/// `.gate-N` checkouts of earlier releases count, so that `gc` deletes them.
pub fn get_checkout_lock_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let number = name.strip_prefix(CHECKOUT_PREFIX).or(name.strip_prefix(".gate-"))?;
    number.parse::<u16>().is_ok().then_some(name)
}

/// Returns the number of the slot whose gate checkout is at `path`.
pub(super) fn parse_slot_number(path: &Path) -> Option<u16> {
    let number = path.file_name()?.to_str()?.strip_prefix(CHECKOUT_PREFIX)?.parse().ok();
    number.filter(|number| *number <= MAX_SLOT_COUNT)
}

impl GateRunner<'_> {
    pub(super) fn acquire_slot(&self) -> Result<CheckoutSlot> {
        let mut queue_guard = None;
        self.poll_until("a free gate checkout", || {
            queue_guard = queue_guard.take().or_else(|| SLOT_QUEUE.try_lock_for(NOTICEABLE_DELAY));
            if queue_guard.is_some() { self.try_acquire_slot() } else { Ok(None) }
        })
    }

    /// Acquires the lowest-numbered free slot, which is the most likely to have warm build caches.
    pub(super) fn try_acquire_slot(&self) -> Result<Option<CheckoutSlot>> {
        let numbers = (1..=MAX_SLOT_COUNT).take(self.settings.gate_jobs);
        numbers
            .map(|number| self.try_acquire_numbered_slot(number))
            .find_map(Result::transpose)
            .transpose()
    }

    pub(super) fn try_acquire_numbered_slot(&self, number: u16) -> Result<Option<CheckoutSlot>> {
        let lock_path = self.store.get_lock_path(&format_checkout_name(number));
        let Some(lock) = Lock::try_acquire(&lock_path)? else { return Ok(None) };
        Ok(try_acquire_gate_port(number).map(|(base_port, port_lock)| CheckoutSlot {
            number,
            base_port,
            _port_lock: port_lock,
            _lock: lock,
        }))
    }

    /// Polls `try_acquire` until it returns `Some`. A blocking lock could not be cancelled.
    pub(super) fn poll_until<T>(
        &self,
        description: &str,
        mut try_acquire: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut report_time = Some(Instant::now() + NOTICEABLE_DELAY);
        loop {
            self.cancel.ensure_not_cancelled()?;
            if let Some(resource) = try_acquire()? {
                return Ok(resource);
            }
            if report_time.take_if(|time| *time <= Instant::now()).is_some() {
                (self.on_activity)(&format!("waiting for {description}"));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
