//! Where a daemon may listen, and the socket options of every connection.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{ALLOW_UNAUTHENTICATED, Security};

/// The kernel closes a connection whose peer reads or acknowledges nothing for this long.
const USER_TIMEOUT: Duration = Duration::from_secs(120);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// The listen backlog is large, because after a failover every node and master calls at once. The
/// kernel may cap it.
const BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(
        "{key} is {address}, but without authentication Heddle works only on loopback; use 127.0.0.1, set \
         the cluster up with `heddle init`, or set {ALLOW_UNAUTHENTICATED} to let anyone in"
    )]
    NotLoopback { key: String, address: String },
    #[error("cannot listen on {address} ({key}): {cause}")]
    Io { key: String, address: String, cause: io::Error },
}

/// Drops the address from the message, for a caller that names the address itself.
impl From<ListenError> for io::Error {
    fn from(error: ListenError) -> Self {
        match error {
            ListenError::Io { cause, .. } => cause,
            refusal => Self::other(refusal),
        }
    }
}

impl Security {
    /// Resolves the `host:port` that the setting `key` gives. A local cluster refuses any but loopback.
    pub fn resolve(&self, key: &str, address: &str) -> Result<SocketAddr, ListenError> {
        let key = key.to_owned();
        let address = address.to_owned();
        match address.to_socket_addrs() {
            Err(cause) => Err(ListenError::Io { key, address, cause }),
            // Java dials IPv4 first when a name has both.
            Ok(resolved) => resolved
                .min_by_key(SocketAddr::is_ipv6)
                .filter(|resolved| !self.is_local() || resolved.ip().is_loopback())
                .ok_or(ListenError::NotLoopback { key, address }),
        }
    }

    /// Refuses another daemon's address if this daemon must not call it. Only a local cluster
    /// resolves the address, because in other clusters that host may not be up yet.
    pub fn check_dialable(&self, key: &str, address: &str) -> Result<(), ListenError> {
        if self.is_local() { self.resolve(key, address).map(drop) } else { Ok(()) }
    }

    /// Binds a non-blocking listener to the address that the setting `key` gives.
    pub fn listen(&self, key: &str, address: &str) -> Result<TcpListener, ListenError> {
        self.listen_by(key, address, TcpListener::bind)
    }

    /// Like [`Self::listen`], but other processes of this user may bind the port in the same way. The kernel then
    /// spreads the connections among them.
    pub fn listen_jointly(&self, key: &str, address: &str) -> Result<TcpListener, ListenError> {
        self.listen_by(key, address, |resolved| {
            let family = if resolved.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            sockopt::set_socket_reuseport(&socket, true)?;
            net::bind(&socket, &resolved)?;
            Ok(socket.into())
        })
    }

    fn listen_by(
        &self,
        key: &str,
        address: &str,
        open: fn(SocketAddr) -> io::Result<TcpListener>,
    ) -> Result<TcpListener, ListenError> {
        let resolved = self.resolve(key, address)?;
        let bind = || {
            let listener = open(resolved)?;
            listener.set_nonblocking(true)?;
            // Accepted sockets inherit the options.
            set_options(&listener)?;
            net::listen(&listener, BACKLOG)?;
            Ok(listener)
        };
        bind().map_err(|cause| ListenError::Io { key: key.to_owned(), address: address.to_owned(), cause })
    }
}

/// Turns off the delay of small writes, and makes the kernel close the connection if its peer has gone.
pub fn set_options(socket: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_tcp_user_timeout(socket, USER_TIMEOUT.as_millis() as u32)?)
}

/// The host of `host:port`.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

/// Replaces the host in `address` with `host`, if one is given.
pub fn on_host(host: Option<&str>, address: &str) -> String {
    let port = &address[host_of(address).len()..];
    match host {
        Some(host) if host.contains(':') && !host.starts_with('[') => format!("[{host}]{port}"),
        Some(host) => format!("{host}{port}"),
        None => address.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_cluster_accepts_only_loopback_addresses() {
        assert!(Security::Local.resolve("key", "127.0.0.1:0").is_ok());
        for address in ["0.0.0.0:8032", "[::]:8032", "192.0.2.1:8032"] {
            let refusal = Security::Local.resolve("key", address).unwrap_err();
            assert!(matches!(refusal, ListenError::NotLoopback { .. }), "{address}");
            assert!(Security::Open.resolve("key", address).is_ok(), "{address}");
        }
    }

    #[test]
    fn accepted_sockets_give_up_on_dead_peers() {
        let listener = Security::Local.listen("key", "127.0.0.1:0").unwrap();
        listener.set_nonblocking(false).unwrap();
        let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        assert!(sockopt::socket_keepalive(&accepted).unwrap());
        assert_eq!(sockopt::tcp_user_timeout(&accepted).unwrap(), 120_000);
    }

    #[test]
    fn a_port_moves_to_another_host() {
        assert_eq!(on_host(Some("::"), "a:1"), "[::]:1");
        assert_eq!(on_host(Some("0.0.0.0"), "[::1]:2"), "0.0.0.0:2");
        assert_eq!(on_host(None, "a:3"), "a:3");
    }
}
