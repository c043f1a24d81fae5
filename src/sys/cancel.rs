//! Cooperative cancellation across threads. A cancelled token is never reset.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::platform::is_hangup_ignored;

/// A shared cancellation flag. Cancelling a parent cancels its children, but not the reverse.
#[derive(Debug, Clone, Default)]
pub struct CancelToken {
    flag: Arc<AtomicBool>,
    parent: Option<Box<CancelToken>>,
}

impl CancelToken {
    /// Registers handlers that cancel this token on SIGINT, SIGTERM or SIGHUP. A second signal
    /// terminates the process immediately. SIGHUP stays ignored if it is, as under `nohup`.
    pub fn cancel_on_signals(&self) -> Result<()> {
        let hangup_signal = (!is_hangup_ignored()).then_some(SIGHUP);
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup_signal) {
            signal_hook::flag::register_conditional_default(signal, self.flag.clone())?;
            signal_hook::flag::register(signal, self.flag.clone())?;
        }
        Ok(())
    }

    pub fn create_child(&self) -> Self {
        Self { flag: Arc::default(), parent: Some(Box::new(self.clone())) }
    }

    pub fn cancel(&self) {
        self.flag.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
            || self.parent.as_ref().is_some_and(|parent| parent.is_cancelled())
    }

    /// Returns a [`Cancelled`] error if this token is cancelled.
    pub fn ensure_not_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(Cancelled.into()) } else { Ok(()) }
    }
}

/// The error returned by a cancelled operation.
#[derive(Debug)]
pub struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Cancelled {}
