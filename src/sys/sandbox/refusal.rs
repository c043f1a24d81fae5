//! The connections that the proxy or the kernel refused to a job.
//!
//! Programs survive many refusals, such as of telemetry. One is the cause of a failure only if the
//! job's output shows it too.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::denial::{escape_path, format_allow_command, format_setting_path};
use super::proxy::REFUSAL_REASON;
use crate::model::network::{Endpoint, HostPattern};

const MAX_REFUSAL_COUNT: usize = 100;
const CONNECTION_REASON: &str = "the sandbox refused a connection to ";

/// Errors in which clients name no destination.
const TUNNEL_ERRORS: &[&str] = &[
    REFUSAL_REASON,
    "CONNECT tunnel failed",
    "fetch failed",
    "tunneling socket",
    "unsuccessful tunnel",
];
const CONNECT_ERRORS: &[&str] = &["onnection refused", "ECONNREFUSED", "ConnectException"];
const LOOKUP_ERRORS: &[&str] = &[
    "EAI_AGAIN",
    "UnknownHostException",
    "failure in name resolution",
    "ould not resolve host",
    "dial udp",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// A host that is not on the allowlist, or one of the user's services on loopback.
    Connection(Endpoint),
    /// A connection to another machine that did not use the proxy.
    DirectConnection(Endpoint),
    /// A DNS query, which a program sends only if it does not use the proxy.
    NameLookup,
    /// The path of a Unix socket, as the job named it.
    Socket(OsString),
    /// A worktree on a file system on which the sandbox's rules do not match.
    UnsupportedFileSystem(OsString),
}

impl Refusal {
    pub fn format_reason(&self) -> String {
        match self {
            Self::Connection(endpoint) => format!("{CONNECTION_REASON}{endpoint}"),
            Self::DirectConnection(endpoint) => {
                format!("the sandbox refused a connection to {endpoint} that did not use its proxy")
            }
            Self::NameLookup => {
                "the sandbox refused a DNS query from a program that does not use its proxy".into()
            }
            Self::Socket(path) => {
                format!("the sandbox refused a connection to {}", escape_path(path.as_ref()))
            }
            Self::UnsupportedFileSystem(path) => {
                format!(
                    "the sandbox does not work on the file system of {}",
                    escape_path(path.as_ref())
                )
            }
        }
    }

    /// Returns the entry of `sandbox.network` that allows the connection, if `reason` is the text
    /// that [`Self::format_reason`] returns for [`Self::Connection`].
    pub fn parse_refused_host(reason: &str) -> Option<HostPattern> {
        let (host, port) = reason.strip_prefix(CONNECTION_REASON)?.rsplit_once(':')?;
        Endpoint::new(host.trim_matches(['[', ']']), port.parse().ok()?).map(HostPattern::from)
    }

    pub fn format_hint(&self) -> String {
        match self {
            Self::Connection(endpoint) => {
                format_allow_command("network", &HostPattern::from(endpoint.clone()).to_string())
            }
            Self::DirectConnection(_) | Self::NameLookup => format_allow_command("network", "*"),
            Self::Socket(path) => {
                format_allow_command("sockets", &format_setting_path(path.as_ref()))
            }
            Self::UnsupportedFileSystem(_) => {
                "move the repository to a native Linux file system, or \
                run without a sandbox: git config team.sandbox.enabled false"
                    .into()
            }
        }
    }

    /// Returns true if `output` names the destination.
    fn is_named_in(&self, output: &str) -> bool {
        match self {
            Self::Connection(endpoint) if endpoint.is_loopback() => {
                let port = endpoint.port;
                [format!(":{port}"), format!("port {port}"), format!("port={port}")]
                    .iter()
                    .any(|text| output.contains(text))
            }
            Self::Connection(endpoint) | Self::DirectConnection(endpoint) => {
                output.contains(endpoint.host())
            }
            Self::NameLookup => false,
            Self::Socket(path) => output.contains(&escape_path(Path::new(path))),
            Self::UnsupportedFileSystem(_) => true,
        }
    }

    fn list_generic_errors(&self) -> &'static [&'static str] {
        match self {
            Self::Connection(endpoint) if endpoint.is_loopback() => CONNECT_ERRORS,
            Self::Connection(_) => TUNNEL_ERRORS,
            Self::DirectConnection(_) => &["etwork is unreachable", "ENETUNREACH"],
            Self::NameLookup => LOOKUP_ERRORS,
            Self::Socket(_) | Self::UnsupportedFileSystem(_) => &[],
        }
    }
}

/// The most recent distinct refusals. Clones share one list.
#[derive(Debug, Clone, Default)]
pub(in crate::sys) struct RefusalLog(Arc<Mutex<Vec<Refusal>>>);

impl RefusalLog {
    pub fn record(&self, refusal: Refusal) {
        let mut refusals = self.lock_entries();
        refusals.retain(|recorded_refusal| *recorded_refusal != refusal);
        if refusals.len() == MAX_REFUSAL_COUNT {
            refusals.remove(0);
        }
        refusals.push(refusal);
    }

    pub fn list_entries(&self) -> Vec<Refusal> {
        self.lock_entries().clone()
    }

    /// Returns the last refusal that explains the `output` of a failed job.
    pub fn find_cause(&self, output: &str) -> Option<Refusal> {
        let refusals = self.lock_entries();
        let has_generic_error = |refusal: &&Refusal| {
            refusal.list_generic_errors().iter().any(|error| output.contains(error))
        };
        let named_refusal = refusals.iter().rfind(|refusal| refusal.is_named_in(output));
        named_refusal.or_else(|| refusals.iter().rfind(has_generic_error)).cloned()
    }

    fn lock_entries(&self) -> MutexGuard<'_, Vec<Refusal>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
