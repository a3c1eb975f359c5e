//! turmoil's sockets. Every address is on loopback, as in a real test cluster, and its port says which host it is.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use raft_store::{Listener, Socket, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::Sim;
use turmoil::net::{TcpListener, TcpStream};

#[derive(Clone, Copy)]
pub(super) enum Port {
    Calls,
    Tracker,
    Peer,
}

pub(super) const CLIENT_HOST: &str = "clients";

/// The agents' ports count up from here. An RM's are in the thousand of its number.
const FIRST_AGENT_PORT: usize = 100;

pub(super) fn agent_host(index: usize) -> String {
    format!("agent{index}")
}

pub(super) fn agent_address(index: usize) -> String {
    format!("127.0.0.1:{}", FIRST_AGENT_PORT + index)
}

pub(super) fn manager_id(index: usize) -> String {
    format!("rm{}", index + 1)
}

pub(super) fn address(manager: usize, port: Port) -> String {
    format!("127.0.0.1:{}", 1000 * (manager + 1) + port as usize)
}

fn port_of(address: &str) -> u16 {
    address.parse::<SocketAddr>().expect("an address of the simulation").port()
}

fn host_of(port: u16) -> String {
    match usize::from(port) {
        port @ ..1000 => agent_host(port - FIRST_AGENT_PORT),
        port => manager_id(port / 1000 - 1),
    }
}

pub(super) struct Network;

struct Listening(TcpListener);

impl Transport for Network {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port_of(address))).await?;
            Ok(Box::new(Listening(listener)) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let port = port_of(address);
        Box::pin(async move {
            let socket = TcpStream::connect((host_of(port), port)).await?;
            Ok(Handle::of(socket))
        })
    }
}

impl Listener for Listening {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Handle::of(self.0.accept().await?.0)) })
    }
}

thread_local! {
    /// The open sockets, by the order in which they were opened.
    static SOCKETS: RefCell<BTreeMap<u64, TcpStream>> = const { RefCell::new(BTreeMap::new()) };
    static OPENED: Cell<u64> = const { Cell::new(0) };
    static IS_CRASHING: Cell<bool> = const { Cell::new(false) };
}

/// A runtime drops its tasks in an order that depends on their ids, which the whole process shares. For a
/// seed to replay, the first socket to be dropped closes all of its host's, in a fixed order.
pub(super) fn crash(sim: &mut Sim, manager: usize) {
    IS_CRASHING.set(true);
    sim.crash(manager_id(manager));
    IS_CRASHING.set(false);
}

struct Handle(u64);

impl Handle {
    fn of(socket: TcpStream) -> Box<dyn Socket> {
        let number = OPENED.replace(OPENED.get() + 1);
        SOCKETS.with_borrow_mut(|sockets| sockets.insert(number, socket));
        Box::new(Self(number))
    }

    fn with<T>(&self, work: impl FnOnce(Pin<&mut TcpStream>) -> T) -> T {
        SOCKETS.with_borrow_mut(|sockets| work(Pin::new(sockets.get_mut(&self.0).unwrap())))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let host = |socket: &TcpStream| socket.local_addr().unwrap().ip();
        // Dropping a socket drops wakers, and with them perhaps other handles.
        let closed: Vec<_> = SOCKETS.with_borrow_mut(|sockets| match sockets.get(&self.0).map(host) {
            Some(own) if IS_CRASHING.get() => {
                sockets.extract_if(.., |_, socket| host(socket) == own).collect()
            }
            _ => sockets.remove_entry(&self.0).into_iter().collect(),
        });
        drop(closed);
    }
}

impl AsyncRead for Handle {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.with(|socket| socket.poll_read(context, buffer))
    }
}

impl AsyncWrite for Handle {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.with(|socket| socket.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.with(|socket| socket.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.with(|socket| socket.poll_shutdown(context))
    }
}
