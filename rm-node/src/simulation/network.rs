//! turmoil's sockets. An RM's addresses are on loopback as usual, and the port says which host it is.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::BoxFuture;
use raft_store::{Listener, Socket, Transport};
use turmoil::net::{TcpListener, TcpStream};

#[derive(Clone, Copy)]
pub(super) enum Port {
    Calls,
    Tracker,
    Peer,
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
            let socket = TcpStream::connect((manager_id(usize::from(port / 1000) - 1), port)).await?;
            Ok(Box::new(socket) as Box<dyn Socket>)
        })
    }
}

impl Listener for Listening {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(self.0.accept().await?.0) as Box<dyn Socket>) })
    }
}
