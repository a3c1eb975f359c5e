//! The relay: a process that copies one session between its connection and a process's streams.

use std::future::pending;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use exec::{Channel, Ending, Message, Obstacle, Stream};
use model::exec::SessionRequest;
use nm_core::ProcessTree;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::enforce::{cgroup, processes};
use crate::keeper::{ANSWER_TIMEOUT, Connection, ToKeeper, ToRelay, resize};
use crate::system::helper::{Helper, receive};

pub(crate) const RELAY: &str = "heddle-relay";
/// How long a caller has to take the rest of the output and close, once the session or its task has ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// The id of the user `nobody`, and of its group.
const NOBODY: u32 = 65534;
/// A relay has no log, so it tells the agent by this exit code that the keeper did not begin the session.
const NOT_BEGUN: i32 = 2;

/// What a relay still copies after the command has ended, if a process that the command left behind has the stream open.
#[derive(Clone, Copy)]
struct Allowance {
    /// The time spent waiting for output, in all. Waiting for the caller does not count.
    waiting: Duration,
    messages: usize,
}

/// The process may be a filter with output to deliver, as in `exec > >(sort)`.
const PIPE_ALLOWANCE: Allowance = Allowance { waiting: Duration::from_secs(2), messages: usize::MAX };
/// This is enough for what the terminal holds. The user cannot interrupt a background job that prints without end.
const TERMINAL_ALLOWANCE: Allowance = Allowance { waiting: Duration::from_millis(200), messages: 1024 };

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) request: SessionRequest,
    pub(super) key: Vec<u8>,
    pub(super) tree: ProcessTree,
}

/// Starts a relay. Its standard output is the session's connection.
pub(super) async fn start(socket: &TcpStream, assignment: &Assignment) -> io::Result<Child> {
    Helper::start_with_output(RELAY, socket.as_fd().try_clone_to_owned()?, assignment).await
}

/// What a relay's exit says about its session, for the agent's log.
pub(super) fn describe(exit: ExitStatus) -> &'static str {
    if exit.code() == Some(NOT_BEGUN) { "was refused by the task's keeper" } else { "has ended" }
}

pub(crate) fn serve_as_relay() {
    let Ok(Assignment { request, key, tree }) = receive() else { std::process::exit(NOT_BEGUN) };
    if let Some(group) = &tree.cgroup {
        // If this fails, the session may end when systemd stops the agent's unit.
        let _ = cgroup::move_keeper_to_unit(group);
    }
    let opened = open(&tree, request);
    let has_begun = opened.is_ok();
    // The relay has all that it needs before it reads from the caller. This fails if it is not root in the first place,
    // or is root only in a user namespace that lacks the id.
    let _ = become_nobody();
    // After a failure, the caller and the keeper both see their connections close.
    let _ = serve(&key, opened);
    if !has_begun {
        std::process::exit(NOT_BEGUN);
    }
}

fn become_nobody() -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    set_thread_groups(&[])?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)
}

/// The connection to the keeper, and the session's ends of the process's streams.
type Opened = (Connection, Vec<(Stream, OwnedFd)>);

fn serve(key: &[u8], opened: Result<Opened, Obstacle>) -> io::Result<()> {
    let socket = std::net::TcpStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let channel = Channel::of_node(TcpStream::from_std(socket)?, key);
        let answer = opened.as_ref().map(drop).map_err(Obstacle::clone);
        channel.send_now(&Message::Answer(answer)).await?;
        let Ok((keeper, ends)) = opened else { return Ok(()) };
        Relay { channel, keeper }.run(ends).await
    })
}

fn open(tree: &ProcessTree, request: SessionRequest) -> Result<Opened, Obstacle> {
    let is_task_alive = || tree.root.is_some_and(|root| processes::is_alive(&root));
    let error = match Connection::call(&tree.keeper, request, is_task_alive) {
        Ok((keeper, ToRelay::Opened(streams), ends)) if ends.len() == streams.len() => {
            return Ok((keeper, streams.into_iter().zip(ends).collect()));
        }
        Ok((_, ToRelay::Refused(obstacle), _)) => return Err(obstacle),
        Ok(_) => io::Error::other("it sent no streams"),
        Err(error) => error,
    };
    if !is_task_alive() {
        return Err(Obstacle::TaskEnded);
    }
    Err(Obstacle::Other(match error.kind() {
        ErrorKind::ConnectionRefused => {
            "an earlier release started it, and it keeps that release's keeper, which takes no sessions. Tasks that \
             start from now on take them"
                .to_owned()
        }
        ErrorKind::WouldBlock => {
            format!("its keeper has not answered for {ANSWER_TIMEOUT:?}; check the node's log disks")
        }
        _ => format!("its keeper cannot be called: {error}"),
    }))
}

struct Relay {
    channel: Channel<TcpStream>,
    keeper: Connection,
}

impl Relay {
    /// Returns when the connection closes, or after [`CLOSE_TIMEOUT`]. The caller closes it after the last message. If the relay did, the kernel could
    /// answer late input with a reset, which would discard output that the caller has not read.
    async fn run(&self, ends: Vec<(Stream, OwnedFd)>) -> io::Result<()> {
        let [mut input, mut output, mut error] = [None, None, None];
        for (stream, end) in ends {
            match stream {
                Stream::Input => input = Some(end),
                Stream::Output => output = Some(end),
                Stream::Error => error = Some(end),
            }
        }
        let terminal = output.as_ref().filter(|end| end.is_terminal()).map(OwnedFd::try_clone).transpose()?;
        let (queue, queued) = exec::queue();
        let receiving = self.channel.receive_all(queue, |message| {
            if let (Message::Resize(size), Some(terminal)) = (message, &terminal) {
                let _ = resize(terminal, size);
            }
        });
        let copying = async {
            let is_terminal = terminal.is_some();
            tokio::try_join!(
                self.copy_input(queued, input, is_terminal),
                self.copy_outputs([output, error], is_terminal)
            )?;
            pending().await
        };
        tokio::select! {
            error = receiving => Err(error),
            failed = copying => failed,
            ended = self.outlast_keeper() => ended,
        }
    }

    /// Returns [`CLOSE_TIMEOUT`] after the keeper has closed its connection. It does that when the session or the task ends.
    async fn outlast_keeper(&self) -> io::Result<()> {
        let socket = self.watch_keeper()?;
        while !socket.ready(Interest::READABLE).await?.is_read_closed() {
            // This only clears the readiness. `ending` reads the message.
            let _ = socket.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
        sleep(CLOSE_TIMEOUT).await;
        Ok(())
    }

    /// The result serves only to wait until the keeper's socket can be read.
    fn watch_keeper(&self) -> io::Result<pipe::Receiver> {
        pipe::Receiver::from_owned_fd_unchecked(self.keeper.as_fd().try_clone_to_owned()?)
    }

    async fn copy_input(
        &self,
        mut queued: mpsc::Receiver<Message>,
        input: Option<OwnedFd>,
        is_terminal: bool,
    ) -> io::Result<()> {
        let mut input = input.map(pipe::Sender::from_owned_fd_unchecked).transpose()?;
        while let Some(message) = queued.recv().await {
            match (message, &mut input) {
                (Message::Data(Stream::Input, bytes), Some(end)) => {
                    // Once the process has closed its input, nothing is acknowledged, so the caller reads no further.
                    let Ok(()) = end.write_all(&bytes).await else { return pending().await };
                }
                (Message::EndOfInput, Some(_)) if !is_terminal => {
                    input = None;
                    self.tell_keeper(&ToKeeper::InputEnded);
                }
                _ => {}
            }
            self.channel.acknowledge().await?;
        }
        Ok(())
    }

    /// Sends all output, and then how the process has ended.
    async fn copy_outputs(&self, [output, error]: [Option<OwnedFd>; 2], is_terminal: bool) -> io::Result<()> {
        let allowance = if is_terminal { TERMINAL_ALLOWANCE } else { PIPE_ALLOWANCE };
        let has_ended = watch::Sender::new(false);
        let ending = async {
            let ending = self.ending().await?;
            has_ended.send_replace(true);
            Ok(ending)
        };
        let (ending, is_output_whole, is_error_whole) = tokio::try_join!(
            ending,
            self.copy_output(Stream::Output, output, has_ended.subscribe(), allowance),
            self.copy_output(Stream::Error, error, has_ended.subscribe(), allowance),
        )?;
        let is_output_open = !(is_terminal || (is_output_whole && is_error_whole));
        self.channel.send_in_order(&Message::Ended { ending, is_output_open }).await?;
        self.tell_keeper(&ToKeeper::Finished);
        Ok(())
    }

    /// Returns whether it has reached the stream's end.
    async fn copy_output(
        &self,
        stream: Stream,
        end: Option<OwnedFd>,
        mut has_ended: watch::Receiver<bool>,
        mut allowance: Allowance,
    ) -> io::Result<bool> {
        let Some(end) = end else { return Ok(true) };
        let mut source = pipe::Receiver::from_owned_fd_unchecked(end)?;
        loop {
            let read = if *has_ended.borrow_and_update() {
                let began = Instant::now();
                let read = timeout(allowance.waiting, stream.read_from(&mut source)).await;
                let (Ok(read), Some(messages)) = (read, allowance.messages.checked_sub(1)) else {
                    return Ok(false);
                };
                allowance =
                    Allowance { waiting: allowance.waiting.saturating_sub(began.elapsed()), messages };
                read
            } else {
                tokio::select! {
                    read = stream.read_from(&mut source) => read,
                    _ = has_ended.changed() => continue,
                }
            };
            // A terminal that no process has open gives an error in place of an end.
            let Ok(Some(message)) = read else { return Ok(true) };
            self.channel.send_in_order(&message).await?;
        }
    }

    async fn ending(&self) -> io::Result<Ending> {
        let socket = self.watch_keeper()?;
        loop {
            socket.readable().await?;
            match socket.try_io(|| self.keeper.try_receive()?.ok_or(ErrorKind::WouldBlock.into())) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(ToRelay::Ended(ending)) => return Ok(ending),
                // A container ends if its keeper dies.
                Ok(_) | Err(_) => return Ok(Ending::TaskEnded),
            }
        }
    }

    /// A failed write is ignored, because the keeper closes the connection only when the task has ended.
    fn tell_keeper(&self, message: &ToKeeper) {
        let _ = self.keeper.send(message, &[]);
    }
}
