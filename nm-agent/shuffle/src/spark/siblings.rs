//! The other agents that serve the same port on this host.
//!
//! Spark knows one port for all nodes, so the agents of `heddle up`, which have one address, listen on it jointly. A
//! connection may reach any of them, and that one asks the others about their applications.
//!
//! Each has an abstract Unix socket, whose name is in a file in a folder that they share. Such a socket has no
//! permissions, so both ends check each other's user. A connection carries one question and its answer, in JSON.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::join_all;
use model::records::random_bytes;
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::block_in_place;
use tokio::time::timeout;

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: u64 = 4 << 20;

pub(crate) struct Siblings {
    folder: PathBuf,
    own_file: PathBuf,
    /// The open folder.
    lock: File,
}

impl Siblings {
    /// Opens the folder, and keeps other agents from starting in it. `node_port` tells this agent from the others.
    pub(crate) fn lock(folder: &Path, node_port: u16) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        let found = lock.metadata()?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(io::Error::other("it must belong to the agent's user, and have the mode 0700"));
        }
        lock.lock()?;
        Ok(Self { folder: folder.to_owned(), own_file: folder.join(node_port.to_string()), lock })
    }

    pub(crate) fn is_any_running(&self) -> bool {
        let call = |name: &String| {
            check_user(&net::UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?)?)
        };
        self.socket_names().iter().any(|name| call(name).is_ok())
    }

    pub(crate) fn listen_and_unlock(&self) -> io::Result<net::UnixListener> {
        let name = format!("heddle-shuffle-{:032x}", u128::from_be_bytes(random_bytes()));
        let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        fs::write(&self.own_file, name)?;
        self.lock.unlock()?;
        Ok(listener)
    }

    fn socket_names(&self) -> Vec<String> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| *file != self.own_file).flat_map(fs::read_to_string).collect()
    }

    /// Each sibling's answer. One that is not running gives an error.
    pub(super) async fn ask<A: DeserializeOwned>(&self, question: &impl Serialize) -> Vec<io::Result<A>> {
        let ask = |name: String| async move {
            let mut stream = UnixStream::connect(format!("\0{name}")).await?;
            send(&mut stream, question).await?;
            receive(&mut stream).await
        };
        let names = block_in_place(|| self.socket_names());
        let answers = join_all(names.into_iter().map(|name| timeout(ANSWER_TIMEOUT, ask(name)))).await;
        answers.into_iter().map(|answer| answer?).collect()
    }
}

fn check_user(stream: &impl AsFd) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(stream)?.uid != geteuid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

pub(super) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    check_user(stream)?;
    let bytes = serde_json::to_vec(message)?;
    stream.write_all(&bytes).await?;
    stream.shutdown().await
}

pub(super) async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    check_user(stream)?;
    let mut bytes = Vec::new();
    stream.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}
