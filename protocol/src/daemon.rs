//! What the RM and the node agent both do as long-running programs.

use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{key} is {address}, but Heddle listens only on loopback; use 127.0.0.1 or localhost")]
    NotLoopback { key: String, address: String },
    #[error("cannot listen on {address} ({key}): {cause}")]
    Io { key: String, address: String, cause: io::Error },
}

/// Resolves the address that the setting `key` gives, and refuses any but loopback.
pub fn loopback_address(key: &str, address: &str) -> Result<SocketAddr, ListenError> {
    let (key, address) = (key.to_owned(), address.to_owned());
    match address.to_socket_addrs() {
        Err(cause) => Err(ListenError::Io { key, address, cause }),
        // Java dials IPv4 first when a name has both.
        Ok(resolved) => resolved
            .min_by_key(SocketAddr::is_ipv6)
            .filter(|resolved| resolved.ip().is_loopback())
            .ok_or(ListenError::NotLoopback { key, address }),
    }
}

/// Binds a non-blocking listener to the loopback address that the setting `key` gives.
pub fn listen(key: &str, address: &str) -> Result<TcpListener, ListenError> {
    let bound = TcpListener::bind(loopback_address(key, address)?);
    bound
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(|cause| ListenError::Io { key: key.to_owned(), address: address.to_owned(), cause })
}

/// Logs to standard error. `HEDDLE_LOG` takes a level, or a list such as `info,openraft=debug`.
pub fn start_logging() {
    let quiet = Targets::new()
        .with_default(LevelFilter::INFO)
        .with_target("actix_server", LevelFilter::WARN)
        .with_target("raft_log", LevelFilter::ERROR)
        .with_target("chunked_wal", LevelFilter::ERROR)
        .with_target("openraft", LevelFilter::OFF);
    let filter = std::env::var("HEDDLE_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or(quiet);
    let output =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    // A second call, as in tests, leaves the first subscriber in place.
    let _ = tracing_subscriber::registry().with(output).with(filter).try_init();
}

/// Catches SIGTERM and SIGINT from now on. The future resolves at the first of them.
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_are_accepted() {
        assert!(loopback_address("key", "127.0.0.1:0").is_ok());
        for address in ["0.0.0.0:8032", "[::]:8032", "192.0.2.1:8032"] {
            assert!(
                matches!(loopback_address("key", address), Err(ListenError::NotLoopback { .. })),
                "{address}"
            );
        }
    }
}
