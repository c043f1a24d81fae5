//! Safe wrappers for system calls. The backend has no other unsafe code.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{mem, ptr};

use rustix::io::Errno;

/// The kernel's limit on the descriptors in one message.
pub(super) const MAX_DESCRIPTOR_COUNT: usize = 253;
/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`, and its flag that wakes the other side on the same CPU.
const NOTIFY_SET_FLAGS: libc::Ioctl = 0x4008_2104;
const NOTIFY_SYNC_WAKE_UP: u64 = 1;

unsafe extern "C" {
    fn strerror_l(errno: c_int, locale: libc::locale_t) -> *const c_char;
}

fn check_result(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// Enters new namespaces. `flags` has only `CLONE_NEW*` bits.
pub(super) fn unshare(flags: c_int) -> Result<(), Errno> {
    // SAFETY: new namespaces affect neither the memory nor the descriptors of this process.
    check_result(unsafe { libc::unshare(flags) }).map(drop)
}

pub(super) fn open_netlink_socket(protocol: c_int) -> Result<OwnedFd, Errno> {
    let socket_type = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC;
    // SAFETY: `socket` takes no pointer.
    let descriptor =
        check_result(unsafe { libc::socket(libc::AF_NETLINK, socket_type, protocol) })?;
    // SAFETY: the descriptor is new, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as c_int) })
}

pub(super) fn enable_loopback_interface() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this ioctl reads one `ifreq`.
    check_result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

pub(super) fn mount(
    source: &Path,
    target: &Path,
    file_system: &CStr,
    flags: libc::c_ulong,
    options: &str,
) -> io::Result<()> {
    let source = CString::new(source.as_os_str().as_bytes())?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    let options = CString::new(options)?;
    // SAFETY: every pointer is a C string that is valid during the call.
    check_result(unsafe {
        libc::mount(
            source.as_ptr(),
            target.as_ptr(),
            file_system.as_ptr(),
            flags,
            options.as_ptr().cast(),
        )
    })?;
    Ok(())
}

/// Makes the mount at `path` and the mounts under it read-only.
pub(super) fn set_mount_read_only(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // The fields of `struct mount_attr`. The first has the attributes to set.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (directory, flags) = (c_long::from(libc::AT_FDCWD), c_long::from(libc::AT_RECURSIVE));
    let size = mem::size_of_val(&attributes);
    // SAFETY: both pointers are valid during the call, and `size` is that of `attributes`.
    check_result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            directory,
            path.as_ptr(),
            flags,
            attributes.as_ptr(),
            size,
        )
    })?;
    Ok(())
}

fn set_seccomp_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> Result<i64, Errno> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let operation = libc::c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    // SAFETY: the kernel copies `len` instructions from `filter`, and writes nothing.
    check_result(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &program) })
}

pub(super) fn install_seccomp_filter(program: &[libc::sock_filter]) -> Result<(), Errno> {
    set_seccomp_filter(program, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW).map(drop)
}

/// Installs `program` on this thread, and returns the descriptor that receives its notifications.
pub(super) fn install_notifying_filter(program: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    // With a killable wait, a signal cannot restart a call that the supervisor already performs.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let descriptor = set_seccomp_filter(program, flags)? as c_int;
    // SAFETY: the call returned a new descriptor. The ioctl takes its flags by value, and an old
    // kernel rejects it harmlessly.
    unsafe {
        libc::ioctl(descriptor, NOTIFY_SET_FLAGS, NOTIFY_SYNC_WAKE_UP);
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

pub(super) fn receive_notification(notifier: &OwnedFd) -> Result<libc::seccomp_notif, Errno> {
    // SAFETY: all zeros is a valid `seccomp_notif`, and this ioctl writes one.
    unsafe {
        let mut notification: libc::seccomp_notif = mem::zeroed();
        check_result(libc::ioctl(
            notifier.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &mut notification,
        ))?;
        Ok(notification)
    }
}

/// Sends `response`. A failure means that the calling thread has been killed.
pub(super) fn send_response(notifier: &OwnedFd, mut response: libc::seccomp_notif_resp) {
    let _ = rustix::io::retry_on_intr(|| {
        // SAFETY: this ioctl reads one `seccomp_notif_resp`.
        check_result(unsafe {
            libc::ioctl(notifier.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
        })
    });
}

/// An `SCM_RIGHTS` control message. Its header needs no padding on Linux.
#[repr(C)]
struct DescriptorMessage {
    header: libc::cmsghdr,
    descriptors: [c_int; MAX_DESCRIPTOR_COUNT],
}

fn create_message_header(
    data: &mut libc::iovec,
    control: &mut DescriptorMessage,
    descriptor_count: usize,
) -> libc::msghdr {
    // SAFETY: all zeros is a valid `msghdr`.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = data;
    header.msg_iovlen = 1;
    header.msg_controllen =
        (size_of::<libc::cmsghdr>() + descriptor_count * size_of::<c_int>()) as _;
    header.msg_control = ptr::from_mut(control).cast();
    header
}

/// Sends `bytes` with at most [`MAX_DESCRIPTOR_COUNT`] `descriptors`.
pub(super) fn send_with_descriptors(
    channel: &UnixStream,
    bytes: &[u8],
    descriptors: &[OwnedFd],
) -> Result<(), Errno> {
    // SAFETY: all zeros is a valid `DescriptorMessage`.
    let mut control: DescriptorMessage = unsafe { mem::zeroed() };
    for (index, descriptor) in descriptors.iter().enumerate() {
        control.descriptors[index] = descriptor.as_raw_fd();
    }
    control.header.cmsg_level = libc::SOL_SOCKET;
    control.header.cmsg_type = libc::SCM_RIGHTS;
    control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of_val(descriptors)) as _;
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let header = create_message_header(&mut data, &mut control, descriptors.len());
    // SAFETY: the header points to `bytes` and `control`, which the kernel only reads.
    check_result(unsafe { libc::sendmsg(channel.as_raw_fd(), &header, 0) } as i64).map(drop)
}

/// Receives one message. Returns its length in `buffer`, and its descriptors.
pub(super) fn receive_with_descriptors(
    channel: &UnixStream,
    buffer: &mut [u8],
) -> Result<(usize, Vec<OwnedFd>), Errno> {
    // SAFETY: all zeros is a valid `DescriptorMessage`.
    let mut control: DescriptorMessage = unsafe { mem::zeroed() };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut header = create_message_header(&mut data, &mut control, MAX_DESCRIPTOR_COUNT);
    // SAFETY: the header points to `buffer` and `control`, and has their sizes.
    let byte_count = check_result(unsafe {
        libc::recvmsg(channel.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC)
    } as i64)?;
    let control_length = if control.header.cmsg_type == libc::SCM_RIGHTS {
        control.header.cmsg_len as _
    } else {
        0_usize
    };
    let descriptor_count =
        control_length.saturating_sub(size_of::<libc::cmsghdr>()) / size_of::<c_int>();
    // SAFETY: the kernel has created each of these descriptors for this process.
    let take_ownership = |descriptor: &c_int| unsafe { OwnedFd::from_raw_fd(*descriptor) };
    Ok((
        byte_count as usize,
        control.descriptors[..descriptor_count].iter().map(take_ownership).collect(),
    ))
}

/// Connects `socket` to the `sockaddr` in `address`.
pub(super) fn connect_raw(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes, and needs no alignment.
    check_result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) })
        .map(drop)
}

/// Returns the C library's message for `errno` in the locale of the environment.
pub fn translate_error(errno: Errno) -> Option<String> {
    let categories = libc::LC_MESSAGES_MASK | libc::LC_CTYPE_MASK;
    // SAFETY: the locale is checked, and the message is copied before the locale is freed.
    unsafe {
        let locale = libc::newlocale(categories, c"".as_ptr(), ptr::null_mut());
        if locale.is_null() {
            return None;
        }
        let message =
            CStr::from_ptr(strerror_l(errno.raw_os_error(), locale)).to_string_lossy().into_owned();
        libc::freelocale(locale);
        Some(message)
    }
}
