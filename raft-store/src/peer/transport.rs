//! How members listen for and connect to each other.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, lookup_host};

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Addresses are `host:port`. Every call is made on the runtime that runs Raft.
pub trait Transport: Send + Sync + 'static {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;
}

pub trait Listener: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
}

/// Plain TCP. It authenticates nobody, so it listens only on loopback.
pub struct Tcp;

impl Transport for Tcp {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = lookup_host(address).await?.collect();
            if !addresses.iter().all(|address| address.ip().is_loopback()) {
                return Err(io::Error::other("members are not authenticated, so use a loopback address"));
            }
            Ok(Box::new(TcpListener::bind(&*addresses).await?) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { without_delay(TcpListener::accept(self).await?.0) })
    }
}

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
