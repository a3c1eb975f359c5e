//! Which operating-system user holds the other end of a loopback connection.

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::geteuid;

/// The other end of a connection is neither this process's user nor root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OwnerError {
    #[error(
        "this local cluster serves only uid {own}, who started it, and root, but the other end of this \
         connection belongs to uid {other}; `heddle up --secure` starts a cluster for several users"
    )]
    User { own: u32, other: u32 },
    #[error(
        "this local cluster serves only the user who started it, and root, but no process on this machine \
         holds the other end of this connection"
    )]
    Unknown,
}

/// `local` and `peer` are the two addresses of a TCP connection, as this process sees them.
pub fn check_owner(local: SocketAddr, peer: SocketAddr) -> Result<(), OwnerError> {
    let [local, peer] = [local, peer].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
    // Some sandboxes and small kernels lack sock_diag, so fall back on the tables in /proc.
    let holder = ask_kernel(local, peer).unwrap_or_else(|_| search_tables(local, peer));
    // A closed socket has no inode, and may show root as its owner no matter who created it.
    match (geteuid().as_raw(), holder.filter(|holder| holder.inode != 0)) {
        (own, Some(Holder { uid, .. })) if uid == own || uid == 0 => Ok(()),
        (own, Some(Holder { uid: other, .. })) => Err(OwnerError::User { own, other }),
        (_, None) => Err(OwnerError::Unknown),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Holder {
    uid: u32,
    inode: u64,
}

/// One exact lookup by sock_diag(7).
fn ask_kernel(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<Holder>> {
    const BY_FAMILY: u16 = 20;
    const IS_REQUEST: u16 = 1;
    const TCP: u8 = 6;
    const REQUEST_BYTES: u32 = 72;
    let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let ports = [peer.port().to_be_bytes(), local.port().to_be_bytes()].concat();
    let request = [
        // nlmsghdr: length, type, flags, sequence and sender.
        &REQUEST_BYTES.to_ne_bytes()[..],
        &BY_FAMILY.to_ne_bytes(),
        &IS_REQUEST.to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2: no extensions, and any state.
        &[family.as_raw() as u8, TCP, 0, 0],
        &[0xff; 4],
        // inet_diag_sockid, from the peer's side: any interface, and no cookie.
        &ports,
        &padded(peer.ip()),
        &padded(local.ip()),
        &[0; 4],
        &[0xff; 8],
    ];
    let flags = SocketFlags::CLOEXEC;
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
    net::send(&kernel, &request.concat(), SendFlags::empty())?;
    // The kernel has queued its reply by the time that the send returns. The part that does not fit
    // in this buffer is not needed.
    let mut reply = [0u8; 88];
    let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    if length < reply.len() || reply[4..6] != BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let number = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    // If the connection does not exist, the kernel describes a listener on the same port instead.
    Ok((reply[20..24] == ports).then(|| Holder { uid: number(80), inode: number(84).into() }))
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// Searches both tables in /proc, because Java dials IPv4 addresses from IPv6 sockets.
fn search_tables(local: SocketAddr, peer: SocketAddr) -> Option<Holder> {
    let read_row = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let &[_, from, to, _, _, _, _, uid, _, inode, ..] = &fields[..] else { return None };
        let holder = Holder { uid: uid.parse().ok()?, inode: inode.parse().ok()? };
        (table_address(from)? == peer && table_address(to)? == local).then_some(holder)
    };
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
    tables.find_map(|table| table.lines().find_map(read_row))
}

/// The address is written as 32-bit words in the machine's byte order.
fn table_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn both_ways_find_the_owner_and_a_closed_socket_has_none() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        // The clients connect in the order in which the loop accepts them.
        let plain = TcpStream::connect(local).unwrap();
        let mapped = TcpStream::connect(("::ffff:127.0.0.1", local.port()));
        for client in [plain].into_iter().chain(mapped) {
            let (_accepted, peer) = listener.accept().unwrap();
            let listed = search_tables(local, peer);
            assert_eq!(listed.unwrap().uid, geteuid().as_raw());
            if let Ok(answered) = ask_kernel(local, peer) {
                assert_eq!(answered, listed);
            }
            assert_eq!(check_owner(local, peer), Ok(()));
            drop(client);
            // A child that another test is starting holds a copy of the socket until its exec.
            let began = Instant::now();
            while check_owner(local, peer).is_ok() && began.elapsed() < Duration::from_secs(30) {
                std::thread::yield_now();
            }
            assert_eq!(check_owner(local, peer), Err(OwnerError::Unknown));
        }
        assert_eq!(check_owner("127.0.0.1:1".parse().unwrap(), local), Err(OwnerError::Unknown));
    }
}
