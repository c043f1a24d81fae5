//! The Linux backend. It combines three mechanisms, none of which needs privileges:
//!
//! - [`ruleset`]: Landlock restricts reads, writes and signals. It is required.
//! - [`namespaces`] give a job its own network, `/tmp` and view of the package caches.
//! - A seccomp [`filter`] passes connections and mode changes to the [`supervisor`].
//!
//! Nothing is inferred from a kernel version. Each job tries each mechanism, and if namespaces fail
//! at any step, its exec helper is discarded and a second one runs without them.

mod filter;
mod namespaces;
mod ruleset;
mod socket_diagnostics;
mod socket_table;
mod supervisor;
mod syscalls;
mod tracee;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

pub use self::ruleset::is_supported;
use self::supervisor::Supervisor;
pub use self::syscalls::translate_error;
use self::tracee::Tracee;
use crate::sys::sandbox::{
    Enforcement, HelperSpawner, JobRules, NetworkRules, Refusal, RefusalLog, StartedJob,
};

const MAX_REPLY_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
struct HelperRequest {
    rules: JobRules,
    use_namespaces: bool,
    /// Whether the parent may read the helper's memory, without which it cannot supervise it.
    use_supervisor: bool,
}

#[derive(Serialize, Deserialize)]
enum HelperReply {
    /// Sent with the listeners in the job's network namespace, and then the seccomp descriptor.
    Entered {
        enforcement: Enforcement,
        is_supervised: bool,
        is_kernel_enforced: bool,
    },
    NamespacesFailed(String),
    WorktreeNotWritable,
}

pub(in crate::sys) fn start_job(
    rules: &JobRules,
    refusals: &RefusalLog,
    spawn_helper: HelperSpawner,
) -> Result<StartedJob> {
    let mut namespace_error = None;
    loop {
        let (handle, mut channel) = spawn_helper()?;
        let use_supervisor = filter::IS_SUPPORTED && Tracee::new(handle.pids()[0]).is_inspectable();
        let use_namespaces = namespace_error.is_none();
        let request = HelperRequest { rules: rules.clone(), use_namespaces, use_supervisor };
        // If the helper has exited, its exit status and stderr report the cause.
        let _ = channel.write_all(&[serde_json::to_vec(&request)?, vec![b'\n']].concat());
        let mut job =
            StartedJob { handle, listeners: Vec::new(), enforcement: Enforcement::default() };
        match receive_reply(&channel) {
            Some((HelperReply::NamespacesFailed(error), _)) => {
                job.handle.wait()?;
                namespace_error = Some(error);
                continue;
            }
            Some((
                HelperReply::Entered { enforcement, is_supervised, is_kernel_enforced },
                mut descriptors,
            )) => {
                if let Some(notifier) = descriptors.pop_if(|_| is_supervised) {
                    Supervisor::new(
                        request.rules,
                        &enforcement,
                        is_kernel_enforced,
                        refusals.clone(),
                    )
                    .spawn(notifier);
                }
                job.listeners = descriptors.into_iter().map(TcpListener::from).collect();
                job.enforcement = Enforcement { namespace_error, ..enforcement };
            }
            Some((HelperReply::WorktreeNotWritable, _)) => {
                refusals.record(Refusal::UnsupportedFileSystem(rules.get_worktree().into()));
            }
            None => {}
        }
        return Ok(job);
    }
}

/// Restricts this process, which must have only one thread, to the rules that arrive on `channel`.
pub fn enter_sandbox(channel: UnixStream, argv: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut line = String::new();
    BufReader::new(&channel).read_line(&mut line)?;
    let HelperRequest { mut rules, use_namespaces, use_supervisor } = serde_json::from_str(&line)?;
    let mut enforcement = Enforcement::default();
    let mut descriptors = Vec::new();
    if use_namespaces {
        match namespaces::enter_namespaces(&mut rules, &mut enforcement) {
            Ok(listeners) => descriptors.extend(listeners.into_iter().map(OwnedFd::from)),
            Err(error) => {
                send_reply(&channel, &HelperReply::NamespacesFailed(format!("{error:#}")), &[])?;
                std::process::exit(1);
            }
        }
    } else {
        rules.unreadable_paths.append(&mut rules.redacted_files);
    }
    namespaces::drop_capabilities()?;

    // On some file systems, such as WSL's `/mnt/c`, no Landlock rule matches.
    let probe_path = rules.get_worktree().join(".git");
    let can_write =
        || probe_path.is_file() && File::options().append(true).open(&probe_path).is_ok();
    let expect_write = rules.is_writable(&probe_path) && can_write();
    let features = ruleset::restrict_self(&rules)?;
    if expect_write && !can_write() {
        send_reply(&channel, &HelperReply::WorktreeNotWritable, &[])?;
        bail!("Landlock denies a write to {} that a rule allows", probe_path.display());
    }

    let is_kernel_enforced = enforcement.has_private_network && features.restricts_sockets;
    let options = filter::FilterOptions {
        is_kernel_enforced,
        is_network_restricted: matches!(rules.network, NetworkRules::Proxied { .. }),
    };
    // The filter may suspend `sendmsg` until the parent has the descriptor that this very call
    // sends. It applies only to the thread that installs it, so an earlier thread sends the reply.
    let (sender, receiver) = mpsc::channel::<Option<OwnedFd>>();
    let reply_thread = thread::spawn(move || {
        let notifier = receiver.recv()?;
        let is_supervised = notifier.is_some();
        descriptors.extend(notifier);
        let enforcement = Enforcement {
            restricts_network: is_supervised || enforcement.has_private_network,
            restricts_sockets: is_supervised || features.restricts_sockets,
            restricts_file_modes: is_supervised,
            restricts_truncation: features.restricts_truncation,
            restricts_signals: features.restricts_signals,
            ..enforcement
        };
        let reply = HelperReply::Entered { enforcement, is_supervised, is_kernel_enforced };
        send_reply(&channel, &reply, &descriptors)
    });
    sender.send(filter::install_filter(options, use_supervisor))?;
    reply_thread.join().map_err(|_| anyhow!("the reply thread panicked"))??;
    Ok(argv)
}

fn send_reply(channel: &UnixStream, reply: &HelperReply, descriptors: &[OwnedFd]) -> Result<()> {
    let limit = syscalls::MAX_DESCRIPTOR_COUNT;
    ensure!(
        descriptors.len() <= limit,
        "sandbox.network has more than {} localhost ports",
        limit / 2 - 1
    );
    Ok(syscalls::send_with_descriptors(channel, &serde_json::to_vec(reply)?, descriptors)?)
}

/// Returns `None` if the helper exited without a reply.
fn receive_reply(channel: &UnixStream) -> Option<(HelperReply, Vec<OwnedFd>)> {
    let mut buffer = [0; MAX_REPLY_BYTES];
    let result =
        rustix::io::retry_on_intr(|| syscalls::receive_with_descriptors(channel, &mut buffer));
    let (byte_count, descriptors) = result.ok()?;
    Some((serde_json::from_slice(&buffer[..byte_count]).ok()?, descriptors))
}
