//! The socket on which a keeper takes sessions with its container.
//!
//! It is an abstract Unix socket that is named after the keeper's process, so an agent that has restarted finds it too.
//! Anyone can use such a name, so each end asks the kernel who the other is. The keeper may be of an earlier release than
//! its caller, so the messages are JSON.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use exec::{Ending, Obstacle, Stream};
use model::exec::{MAX_COMMAND_BYTES, SessionRequest};
use nm_core::Process;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::getuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{NAME, system};
use crate::enforce::processes;

/// JSON takes up to four bytes for each byte of a command.
const MAX_MESSAGE_BYTES: usize = 4 * MAX_COMMAND_BYTES + 4096;
const MAX_DESCRIPTORS: usize = 3;
const BACKLOG: i32 = 64;
/// A relay sends its request as soon as it has connected.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a relay still waits after the task has ended, for an answer that the keeper was about to send.
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    Open(SessionRequest),
    /// All input has been written to the pipe, so the process may see its end.
    InputEnded,
    /// The session has ended in order. A connection that closes without this is a hang-up.
    Finished,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToRelay {
    /// A descriptor for each of these streams comes with the message.
    Opened(Vec<Stream>),
    Refused(Obstacle),
    Ended(Ending),
}

/// Becomes readable when a relay calls, and when a connection that it has accepted has news.
pub(super) struct Listener {
    socket: OwnedFd,
    events: OwnedFd,
}

pub(crate) struct Connection(OwnedFd);

fn address_of(keeper: &Process) -> io::Result<SocketAddrUnix> {
    let name = format!("{NAME}-{}-{}", keeper.pid, keeper.started_ticks);
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

fn new_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}

impl Listener {
    pub(super) fn open() -> io::Result<Self> {
        let own = processes::find(std::process::id()).ok_or(ErrorKind::NotFound)?;
        let socket = new_socket(SocketFlags::NONBLOCK)?;
        net::bind(&socket, &address_of(&own)?)?;
        net::listen(&socket, BACKLOG)?;
        let listener = Self { socket, events: epoll::create(epoll::CreateFlags::CLOEXEC)? };
        listener.watch(&listener.socket)?;
        Ok(listener)
    }

    fn watch(&self, socket: &OwnedFd) -> io::Result<()> {
        Ok(epoll::add(&self.events, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    /// Takes one waiting connection, and its request. It drops one from any user but the agent's.
    pub(super) fn accept(&self) -> Option<(Connection, SessionRequest)> {
        let connection = Connection(net::accept_with(&self.socket, SocketFlags::CLOEXEC).ok()?);
        connection.peer().ok().filter(|peer| peer.uid == getuid().as_raw())?;
        set_socket_timeout(&connection.0, Timeout::Recv, Some(REQUEST_TIMEOUT)).ok()?;
        let (ToKeeper::Open(request), _) = connection.receive(RecvFlags::empty()).ok()? else { return None };
        // A relay that has given up waiting must not have its command run.
        let has_left = connection.try_receive::<ToKeeper>().is_err();
        (!has_left && self.watch(&connection.0).is_ok()).then_some((connection, request))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Connection {
    /// Sends a request to a keeper, and waits for its first answer. A keeper answers only while its task runs.
    pub(crate) fn call(
        keeper: &Process,
        request: SessionRequest,
        is_task_alive: impl Fn() -> bool,
    ) -> io::Result<(Self, ToRelay, Vec<OwnedFd>)> {
        let connection = Self(new_socket(SocketFlags::empty())?);
        set_socket_timeout(&connection.0, Timeout::Send, Some(ANSWER_TIMEOUT))?;
        net::connect(&connection.0, &address_of(keeper)?)?;
        let peer = connection.peer()?;
        if peer.pid != keeper.pid || peer.uid != getuid().as_raw() {
            return Err(io::Error::other(format!("process {} has taken the name of its socket", peer.pid)));
        }
        connection.send(&ToKeeper::Open(request), &[])?;
        let began = Instant::now();
        loop {
            let is_last_wait = !is_task_alive() || began.elapsed() >= ANSWER_TIMEOUT;
            let [has_answer] = system::poll([Some(connection.as_fd())], Some(LAST_ANSWER_TIMEOUT));
            if has_answer || is_last_wait {
                break;
            }
        }
        let (answer, descriptors) = connection.receive(RecvFlags::DONTWAIT)?;
        Ok((connection, answer, descriptors))
    }

    #[expect(
        unsafe_code,
        reason = "the safe wrapper cannot hold the pid 0 of a peer in another pid namespace"
    )]
    fn peer(&self) -> io::Result<libc::ucred> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        let socket = self.0.as_raw_fd();
        // SAFETY: the length is that of the structure, and both outlive the call.
        let result = unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &raw mut length,
            )
        };
        if result == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
    }

    /// It never waits. A connection carries so few messages that the socket has room for them all.
    pub(crate) fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let bytes = serde_json::to_vec(message)?;
        net::sendmsg(
            &self.0,
            &[IoSlice::new(&bytes)],
            &mut control,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }

    /// `None` if no message is waiting. It fails once the other end has closed the connection.
    pub(crate) fn try_receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        match self.receive(RecvFlags::DONTWAIT) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            received => Ok(Some(received?.0)),
        }
    }

    fn receive<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let length = loop {
            match net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags) {
                // If the other end closes with a message unread, Linux reports that once, ahead of its last messages.
                Err(Errno::CONNRESET | Errno::INTR) => {}
                received => break received?.bytes,
            }
        };
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        Ok((serde_json::from_slice(&bytes[..length])?, descriptors))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
