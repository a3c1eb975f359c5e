//! The sockets between resource managers, under the cluster's security.

use std::io;

use futures_util::future::BoxFuture;
use hadoop::security::{Acceptor, Security, on_host};
use raft_store::{Listener, Socket, Transport};

pub(crate) struct Peers {
    pub(crate) security: Security,
    pub(crate) bind_host: Option<String>,
}

impl Transport for Peers {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let address = on_host(self.bind_host.as_deref(), address);
            let listener = self.security.listen("heddle.rm.peer.address", &address)?;
            Ok(Box::new(Port(Acceptor::for_managers(listener, self.security.clone())?)) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(self.security.dial(address).await?) as Box<dyn Socket>) })
    }
}

struct Port(Acceptor);

impl Listener for Port {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(Box::new(self.0.accept().await?.0) as Box<dyn Socket>) })
    }
}
