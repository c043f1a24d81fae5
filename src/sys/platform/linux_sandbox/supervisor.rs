//! Decides the system calls that the seccomp filter suspends: connections and changes of mode.
//!
//! Another thread of the job could change an argument after it has been checked. The supervisor
//! therefore performs an allowed `chmod` or `connect` itself, on its own copy of the arguments.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};

use super::filter::{SYS_CHMOD, SYS_FCHMODAT2};
use super::namespaces::format_descriptor_path;
use super::socket_table::{HOST_NET_DIRECTORY, list_abstract_sockets, list_receivers};
use super::syscalls;
use super::tracee::{ResolvedFile, SocketAddress, Tracee};
use crate::model::network::Endpoint;
use crate::sys::sandbox::{Enforcement, JobRules, NetworkRules, Refusal, RefusalLog, is_under_any};

const DNS_PORT: u16 = 53;
/// The kernel's limit on the messages in one `sendmmsg`.
const MAX_MESSAGE_COUNT: usize = 1024;

enum Decision {
    /// The kernel executes the call.
    Continue,
    /// The supervisor has executed the call.
    Completed,
    /// The supervisor connects `socket`. `address` may refer to the descriptor of `socket_file`.
    Connect { socket: OwnedFd, address: Vec<u8>, socket_file: Option<OwnedFd> },
}

pub(super) struct Supervisor {
    rules: JobRules,
    has_private_network: bool,
    has_private_tmp: bool,
    /// Whether the kernel confines connections by itself, so that a changed argument gains nothing.
    is_kernel_enforced: bool,
    refusals: RefusalLog,
    own_socket_inodes: HashSet<u64>,
    own_socket_paths: HashSet<PathBuf>,
}

impl Supervisor {
    pub fn new(
        rules: JobRules,
        enforcement: &Enforcement,
        is_kernel_enforced: bool,
        refusals: RefusalLog,
    ) -> Self {
        Self {
            rules,
            has_private_network: enforcement.has_private_network,
            has_private_tmp: enforcement.has_private_tmp,
            is_kernel_enforced,
            refusals,
            own_socket_inodes: HashSet::new(),
            own_socket_paths: HashSet::new(),
        }
    }

    /// Answers the notifications on `notifier` until the job's last process has exited.
    pub fn spawn(mut self, notifier: OwnedFd) {
        let notifier = Arc::new(notifier);
        thread::spawn(move || {
            loop {
                let mut sources = [PollFd::new(&notifier, PollFlags::IN)];
                if poll(&mut sources, None).is_err() {
                    continue;
                }
                if sources[0].revents().contains(PollFlags::HUP) {
                    return;
                }
                if let Ok(notification) = syscalls::receive_notification(&notifier) {
                    let decision =
                        self.decide_call(&Tracee::new(notification.pid), &notification.data);
                    apply_decision(&notifier, notification.id, decision);
                }
            }
        });
    }

    fn decide_call(&mut self, tracee: &Tracee, call: &libc::seccomp_data) -> Result<Decision> {
        let arguments = call.args;
        let descriptor = arguments[0] as i32;
        let open_file_at = |directory: i32, pointer: u64, flags: i32| {
            let path = tracee.read_path(pointer)?;
            match (path.as_os_str().is_empty(), flags & libc::AT_EMPTY_PATH != 0) {
                (true, true) => tracee.open_descriptor(directory),
                (true, false) => Err(Errno::NOENT),
                (false, _) => tracee.open_file(
                    &tracee.resolve_relative_path(directory, &path)?,
                    flags & libc::AT_SYMLINK_NOFOLLOW == 0,
                ),
            }
        };
        match libc::c_long::from(call.nr) {
            SYS_CHMOD => {
                self.change_mode(open_file_at(libc::AT_FDCWD, arguments[0], 0)?, arguments[1])
            }
            libc::SYS_fchmod => self.change_mode(tracee.open_descriptor(descriptor)?, arguments[1]),
            libc::SYS_fchmodat => {
                self.change_mode(open_file_at(descriptor, arguments[1], 0)?, arguments[2])
            }
            SYS_FCHMODAT2 => self.change_mode(
                open_file_at(descriptor, arguments[1], arguments[3] as i32)?,
                arguments[2],
            ),
            libc::SYS_connect => self.decide_connect(
                tracee,
                descriptor,
                tracee.read_address(arguments[1], arguments[2])?,
            ),
            libc::SYS_bind => {
                self.record_own_socket(tracee, descriptor);
                let _ = self.record_socket_path(tracee, arguments[1], arguments[2]);
                Ok(Decision::Continue)
            }
            libc::SYS_listen => {
                self.record_own_socket(tracee, descriptor);
                Ok(Decision::Continue)
            }
            libc::SYS_sendto => {
                self.decide_send(tracee, descriptor, &[(arguments[4], arguments[5])])
            }
            libc::SYS_sendmsg => {
                self.decide_send(tracee, descriptor, &read_message_names(tracee, arguments[1], 1)?)
            }
            libc::SYS_sendmmsg => {
                let message_count = (arguments[2] as u32 as usize).min(MAX_MESSAGE_COUNT);
                self.decide_send(
                    tracee,
                    descriptor,
                    &read_message_names(tracee, arguments[1], message_count)?,
                )
            }
            _ => Err(Errno::NOSYS),
        }
    }

    fn is_in_private_tmp(&self, path: &Path) -> bool {
        self.has_private_tmp
            && path.starts_with("/tmp")
            && !is_under_any(path, &self.rules.shared_tmp_paths)
    }

    fn change_mode(&self, file: ResolvedFile, mode: u64) -> Result<Decision> {
        let ResolvedFile { descriptor, path } = file;
        let mode = Mode::from_raw_mode(mode as u32 & 0o7777);
        let status = rustix::fs::fstat(&descriptor)?;
        let is_shared_device = FileType::from_raw_mode(status.st_mode).is_char_device()
            && !path.starts_with("/dev/pts");
        // A pipe or a socket has no absolute path, and a memfd has no link.
        let is_anonymous = path.is_relative() || status.st_nlink == 0;
        if (self.rules.is_writable(&path) && !is_shared_device)
            || is_anonymous
            || self.is_in_private_tmp(&path)
        {
            rustix::fs::chmod(format_descriptor_path(&descriptor), mode)?;
        } else if Mode::from_raw_mode(status.st_mode) != mode {
            return Err(Errno::ACCESS);
        }
        Ok(Decision::Completed)
    }

    fn record_own_socket(&mut self, tracee: &Tracee, descriptor: i32) {
        if !self.has_private_network {
            self.own_socket_inodes.extend(tracee.get_socket_inode(descriptor));
        }
    }

    /// Records the path that a `bind` is about to create.
    fn record_socket_path(&mut self, tracee: &Tracee, pointer: u64, length: u64) -> Result<()> {
        if let SocketAddress::Path(path) =
            SocketAddress::parse(&tracee.read_address(pointer, length)?)
        {
            let path = tracee.resolve_relative_path(libc::AT_FDCWD, &path)?;
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
            let path = tracee.open_file(parent, true)?.path.join(name);
            if self.rules.is_writable(&path) && tracee.open_file(&path, false).is_err() {
                self.own_socket_paths.insert(path);
            }
        }
        Ok(())
    }

    fn decide_connect(
        &mut self,
        tracee: &Tracee,
        descriptor: i32,
        mut address: Vec<u8>,
    ) -> Result<Decision> {
        let socket_file = self.check_destination(tracee, descriptor, &address)?;
        // Netlink binds a socket to the id of the process that connects it.
        let is_netlink = address.starts_with(&(libc::AF_NETLINK as u16).to_ne_bytes());
        let must_connect = !(self.is_kernel_enforced || is_netlink);
        let Some(socket) = must_connect.then(|| tracee.duplicate_descriptor(descriptor)).flatten()
        else {
            return Ok(Decision::Continue);
        };
        if let Some(socket_file) = &socket_file {
            address.truncate(size_of::<libc::sa_family_t>());
            address.extend(format_descriptor_path(socket_file).bytes());
        }
        Ok(Decision::Connect { socket, address, socket_file })
    }

    /// Checks the pointer and length of each address to which the job sends a message.
    fn decide_send(
        &mut self,
        tracee: &Tracee,
        descriptor: i32,
        names: &[(u64, u64)],
    ) -> Result<Decision> {
        for &(pointer, length) in
            names.iter().filter(|(pointer, length)| *pointer != 0 && *length != 0)
        {
            let mut address = tracee.read_address(pointer, length)?;
            // UDP sends to an `AF_UNSPEC` address as if it were `AF_INET`.
            if let Some(family @ [0, 0]) = address.first_chunk_mut::<2>() {
                *family = (libc::AF_INET as u16).to_ne_bytes();
            }
            self.check_destination(tracee, descriptor, &address)?;
        }
        Ok(Decision::Continue)
    }

    /// Fails if the job may not reach `address`. Returns the file of a socket that has a path.
    fn check_destination(
        &mut self,
        tracee: &Tracee,
        descriptor: i32,
        address: &[u8],
    ) -> Result<Option<OwnedFd>> {
        match SocketAddress::parse(address) {
            SocketAddress::Path(path) => return self.open_socket_file(tracee, &path).map(Some),
            SocketAddress::Internet(address) => {
                self.check_internet_address(tracee, descriptor, address)?
            }
            SocketAddress::Abstract(name) if !self.has_private_network => {
                if !self.is_own_receiver(&list_abstract_sockets(HOST_NET_DIRECTORY.as_ref(), &name))
                {
                    return Err(Errno::CONNREFUSED);
                }
            }
            SocketAddress::Abstract(_) | SocketAddress::Other => {}
        }
        Ok(None)
    }

    fn is_own_receiver(&self, inodes: &[u64]) -> bool {
        !inodes.is_empty() && inodes.iter().all(|inode| self.own_socket_inodes.contains(inode))
    }

    fn open_socket_file(&self, tracee: &Tracee, named_path: &Path) -> Result<OwnedFd> {
        let absolute_path = tracee.resolve_relative_path(libc::AT_FDCWD, named_path)?;
        let result =
            tracee.open_file(&absolute_path, true).and_then(|ResolvedFile { descriptor, path }| {
                let is_allowed = self.own_socket_paths.contains(&path)
                    || self.is_in_private_tmp(&path)
                    || is_under_any(&path, &self.rules.private_directories)
                    || is_under_any(&path, &self.rules.allowed_sockets);
                if is_allowed { Ok(descriptor) } else { Err(Errno::ACCESS) }
            });
        // The socket may also be missing only in the job's view of the file system.
        if result.is_err()
            && absolute_path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
        {
            self.refusals.record(Refusal::Socket(absolute_path.into()));
        }
        result
    }

    fn check_internet_address(
        &mut self,
        tracee: &Tracee,
        descriptor: i32,
        address: SocketAddr,
    ) -> Result<()> {
        let NetworkRules::Proxied { proxy_port, loopback_ports } = &self.rules.network else {
            return Ok(());
        };
        let endpoint =
            Endpoint::new(&address.ip().to_string(), address.port()).ok_or(Errno::INVAL)?;
        let is_udp = tracee.is_udp_socket(descriptor);
        let is_allowed_port =
            address.port() == *proxy_port || loopback_ports.contains(&address.port());
        if endpoint.is_loopback() && is_allowed_port && !is_udp {
            return Ok(());
        }
        let is_local = address.ip().is_loopback()
            || (!address.ip().is_multicast() && UdpSocket::bind((address.ip(), 0)).is_ok());
        let list_host_receivers = || list_receivers(HOST_NET_DIRECTORY.as_ref(), address, is_udp);
        let (refusal, result) = if !is_local {
            (Refusal::DirectConnection(endpoint), Err(Errno::NETUNREACH))
        } else if self.has_private_network {
            // The kernel refuses the connection. It is recorded if it would have succeeded outside.
            let is_host_service =
                address.port() == DNS_PORT || (!is_udp && !list_host_receivers().is_empty());
            if !is_host_service
                || !list_receivers(&tracee.join_proc_path("net"), address, is_udp).is_empty()
            {
                return Ok(());
            }
            (Refusal::Connection(endpoint), Ok(()))
        } else {
            // An unbound UDP socket gets its port now, and may then receive a reply.
            self.record_own_socket(tracee, descriptor);
            let receivers = list_host_receivers();
            match (receivers.is_empty() && address.port() != DNS_PORT, is_udp) {
                (true, true) => return Ok(()),
                (true, false) => return Err(Errno::CONNREFUSED),
                _ if self.is_own_receiver(&receivers) => return Ok(()),
                _ => (Refusal::Connection(endpoint), Err(Errno::CONNREFUSED)),
            }
        };
        if address.port() == DNS_PORT {
            self.refusals.record(Refusal::NameLookup);
        } else if !is_udp {
            self.refusals.record(refusal);
        }
        result
    }
}

/// Reads `msg_name` and `msg_namelen`, the first two fields of each of the messages at `pointer`.
fn read_message_names(
    tracee: &Tracee,
    pointer: u64,
    message_count: usize,
) -> Result<Vec<(u64, u64)>> {
    const STRIDE: usize = size_of::<libc::mmsghdr>();
    let byte_count = (message_count * STRIDE).saturating_sub(STRIDE - size_of::<libc::msghdr>());
    let bytes = tracee.read_bytes(pointer, byte_count)?;
    let parse_name = |header: &[u8]| {
        let (name, suffix) = header.split_first_chunk()?;
        Some((u64::from_ne_bytes(*name), u64::from(u32::from_ne_bytes(*suffix.first_chunk()?))))
    };
    Ok(bytes.chunks(STRIDE).filter_map(parse_name).collect())
}

fn apply_decision(notifier: &Arc<OwnedFd>, id: u64, decision: Result<Decision>) {
    let (error, flags) = match decision {
        Ok(Decision::Continue) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Ok(Decision::Completed) => (0, 0),
        Ok(Decision::Connect { socket, address, socket_file }) => {
            // `connect` may block until another call of the job has been answered.
            let thread_notifier = notifier.clone();
            let spawn_result = thread::Builder::new().spawn(move || {
                let result = syscalls::connect_raw(&socket, &address);
                drop((socket, socket_file));
                apply_decision(&thread_notifier, id, result.map(|()| Decision::Completed));
            });
            if spawn_result.is_ok() {
                return;
            }
            (-libc::EAGAIN, 0)
        }
        Err(errno) => (-errno.raw_os_error(), 0),
    };
    syscalls::send_response(notifier, libc::seccomp_notif_resp { id, val: 0, error, flags });
}
