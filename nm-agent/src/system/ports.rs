//! Finds a TCP port for a container to listen on.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// These are below the ports that Linux gives to outgoing connections by default. So no connection takes the port while
/// the container starts.
const PORTS: Range<u16> = 20_000..30_000;

/// The ports are tried in turn, so two gangs that start together get different ones. Agents that share a host begin at
/// different places.
static TURN: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new(crc32fast::hash(&std::process::id().to_le_bytes()) as usize));

pub(crate) fn find_free() -> Option<u16> {
    let next = |_| PORTS.start + (TURN.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    PORTS.map(next).find(|port| is_free(*port))
}

fn is_free(port: u16) -> bool {
    let is_taken = |address: IpAddr| {
        TcpListener::bind((address, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    !is_taken(Ipv4Addr::UNSPECIFIED.into()) && !is_taken(Ipv6Addr::UNSPECIFIED.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_given_once_and_is_not_free_while_a_server_has_it() {
        let port = find_free().unwrap();
        assert_ne!(find_free(), Some(port));
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert!(!is_free(server.local_addr().unwrap().port()));
    }
}
