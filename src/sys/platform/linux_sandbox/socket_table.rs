//! Finds the sockets that would receive a connection, in the tables of `/proc/PID/net`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use bstr::ByteSlice;

use super::socket_diagnostics::list_tcp_listeners;

pub(super) const HOST_NET_DIRECTORY: &str = "/proc/self/net";
const TCP_LISTEN_STATE: &str = "0A";

/// Returns the inodes of the TCP listeners or UDP sockets that are bound to `destination`.
pub(super) fn list_receivers(
    net_directory: &Path,
    destination: SocketAddr,
    is_udp: bool,
) -> Vec<u64> {
    let is_receiver = |(address, _): &(SocketAddr, u64)| {
        address.port() == destination.port()
            && (address.ip() == destination.ip()
                || address.ip().is_unspecified()
                || destination.ip().is_unspecified())
    };
    let sockets = list_bound_sockets(net_directory, is_udp);
    sockets.into_iter().filter(is_receiver).map(|(_, inode)| inode).collect()
}

/// Returns the address and the inode of each TCP listener or UDP socket.
fn list_bound_sockets(net_directory: &Path, is_udp: bool) -> Vec<(SocketAddr, u64)> {
    if !is_udp
        && net_directory == Path::new(HOST_NET_DIRECTORY)
        && let Ok(listeners) = list_tcp_listeners()
    {
        return listeners;
    }
    let mut sockets = Vec::new();
    for table_name in if is_udp { ["udp", "udp6"] } else { ["tcp", "tcp6"] } {
        let Ok(table) = File::open(net_directory.join(table_name)) else { continue };
        for line in BufReader::new(table).lines().map_while(Result::ok).skip(1) {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let [_, address, _, state, _, _, _, _, _, inode, ..] = fields[..] else { continue };
            // The kernel lists all listeners before the first connection.
            if !is_udp && state != TCP_LISTEN_STATE {
                break;
            }
            sockets.extend(parse_address(address).zip(inode.parse::<u64>().ok()));
        }
    }
    sockets
}

/// Parses `0100007F:1F90`. The address consists of 32-bit words in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (hex_address, hex_port) = text.split_once(':')?;
    let bytes = hex::decode(hex_address).ok()?;
    let words = bytes.as_chunks::<4>().0.iter();
    let octets: Vec<u8> = words.flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
    let address = address.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(hex_port, 16).ok()?))
}

/// Returns the inodes of the Unix sockets that have the abstract `name`, except for connections.
pub(super) fn list_abstract_sockets(net_directory: &Path, name: &[u8]) -> Vec<u64> {
    const CONNECTED_STATES: [&[u8]; 2] = [b"02", b"03"];
    const DATAGRAM_TYPE: &[u8] = b"0002";
    // The table shows each null byte as `@`.
    let suffix = [b" @", &name.replace(b"\0", b"@")[..]].concat();
    let table = fs::read(net_directory.join("unix")).unwrap_or_default();
    let parse_inode = |line: &[u8]| {
        let fields: Vec<&[u8]> = line.strip_suffix(&suffix[..])?.fields().collect();
        let [_, _, _, _, socket_type, state, inode] = fields[..] else { return None };
        let is_receiver = socket_type == DATAGRAM_TYPE || !CONNECTED_STATES.contains(&state);
        inode.to_str().ok()?.parse::<u64>().ok().filter(|_| is_receiver)
    };
    table.split_str("\n").filter_map(parse_inode).collect()
}
