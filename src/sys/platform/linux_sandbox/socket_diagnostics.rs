//! Lists the TCP listeners of this network namespace with `sock_diag(7)`. Reading `/proc/net/tcp`
//! instead takes milliseconds, because the kernel then walks its table of connections too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};

use super::syscalls;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const HEADER_LENGTH: usize = size_of::<libc::nlmsghdr>();
/// The size of `inet_diag_req_v2`.
const REQUEST_LENGTH: usize = 56;
/// The kernel's limit on one datagram of a dump.
const MAX_REPLY_LENGTH: usize = 32 * 1024;

/// Returns the address and the inode of each listener. Fails if the kernel has no `tcp_diag`.
pub(super) fn list_tcp_listeners() -> io::Result<Vec<(SocketAddr, u64)>> {
    let mut socket = File::from(syscalls::open_netlink_socket(libc::NETLINK_SOCK_DIAG)?);
    let mut listeners = Vec::new();
    let mut buffer = vec![0; MAX_REPLY_LENGTH];
    for family in [libc::AF_INET, libc::AF_INET6] {
        socket.write_all(&build_request(family as u8))?;
        let mut is_done = false;
        while !is_done {
            let byte_count = socket.read(&mut buffer)?;
            is_done = parse_reply(&buffer[..byte_count], &mut listeners)
                .ok_or(io::ErrorKind::Unsupported)?;
        }
    }
    Ok(listeners)
}

fn build_request(family: u8) -> Vec<u8> {
    let length = HEADER_LENGTH + REQUEST_LENGTH;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = (length as u32).to_ne_bytes().to_vec();
    request.extend([SOCK_DIAG_BY_FAMILY, flags].map(u16::to_ne_bytes).as_flattened());
    request.resize(HEADER_LENGTH, 0);
    request.extend([family, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend((1u32 << TCP_LISTEN).to_ne_bytes());
    request.resize(length, 0);
    request
}

/// Adds the sockets in `reply` to `listeners`. Returns whether the dump has ended, or `None` if the
/// kernel reports an error.
fn parse_reply(mut reply: &[u8], listeners: &mut Vec<(SocketAddr, u64)>) -> Option<bool> {
    while !reply.is_empty() {
        let length = u32::from_ne_bytes(read_field(reply, 0)?) as usize;
        let body = reply.get(HEADER_LENGTH..length)?;
        match u16::from_ne_bytes(read_field(reply, 4)?) {
            SOCK_DIAG_BY_FAMILY => listeners.push(parse_socket(body)?),
            kind if i32::from(kind) == libc::NLMSG_DONE => {
                return (i32::from_ne_bytes(read_field(body, 0)?) == 0).then_some(true);
            }
            _ => return None,
        }
        reply = reply.get(length.next_multiple_of(4)..)?;
    }
    Some(false)
}

/// Parses the local address and the inode of an `inet_diag_msg`.
fn parse_socket(message: &[u8]) -> Option<(SocketAddr, u64)> {
    const PORT_OFFSET: usize = 4;
    const ADDRESS_OFFSET: usize = 8;
    const INODE_OFFSET: usize = 68;
    let address = match i32::from(*message.first()?) {
        libc::AF_INET => IpAddr::from(read_field::<4>(message, ADDRESS_OFFSET)?),
        _ => IpAddr::from(read_field::<16>(message, ADDRESS_OFFSET)?).to_canonical(),
    };
    let port = u16::from_be_bytes(read_field(message, PORT_OFFSET)?);
    let inode = u32::from_ne_bytes(read_field(message, INODE_OFFSET)?);
    Some((SocketAddr::new(address, port), inode.into()))
}

fn read_field<const LENGTH: usize>(bytes: &[u8], offset: usize) -> Option<[u8; LENGTH]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn reports_address_and_inode_of_each_listener() {
        // 400 messages need more than one datagram.
        let addresses = ["127.0.0.1:0", "[::1]:0"].repeat(200);
        let sockets = Vec::from_iter(addresses.iter().flat_map(TcpListener::bind));
        let listeners = list_tcp_listeners().unwrap();
        assert!(!sockets.is_empty());
        for socket in sockets {
            let inode = rustix::fs::fstat(&socket).unwrap().st_ino;
            assert!(listeners.contains(&(socket.local_addr().unwrap(), inode)));
        }
    }
}
