//! Reads from stdin without blocking cancellation by Ctrl-C.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::cancel::CancelToken;

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const MAX_PIPED_INPUT_BYTES: usize = 1 << 20;

/// Reads one line from stdin. Returns `None` at end of file, and an error if `cancel` is set.
pub fn read_line(cancel: &CancelToken) -> Result<Option<String>> {
    let stdin = std::io::stdin();
    loop {
        cancel.ensure_not_cancelled()?;
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&POLL_INTERVAL)) {
            Ok(0) | Err(Errno::INTR) => {}
            poll_result => break poll_result.map(drop)?,
        }
    }
    Ok(stdin.lines().next().transpose()?)
}

/// Reads up to 1 MiB from stdin within `timeout`. Returns `None` if stdin is a terminal.
pub fn read_piped_input(timeout: Duration) -> Option<Vec<u8>> {
    let stdin = Some(std::io::stdin()).filter(|stdin| !stdin.is_terminal())?;
    let start_time = Instant::now();
    let mut input = Vec::new();
    let mut chunk = [0; 4096];
    while input.len() < MAX_PIPED_INPUT_BYTES {
        let remaining_time =
            Timespec::try_from(timeout.saturating_sub(start_time.elapsed())).ok()?;
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&remaining_time)).ok()? == 0 {
            break;
        }
        match rustix::io::read(&stdin, &mut chunk).ok()? {
            0 => break,
            byte_count => input.extend_from_slice(&chunk[..byte_count]),
        }
    }
    Some(input)
}

/// Makes this process ignore SIGINT and SIGQUIT, which its children still receive. If they
/// terminated this process, the shell prompt would return while the pager still used the terminal.
pub fn ignore_terminal_interrupts() -> Result<()> {
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGQUIT] {
        signal_hook::flag::register(signal, std::sync::Arc::default())?;
    }
    Ok(())
}
