//! A simulated agent's sockets. Each has a task of its own, which reports to the agent by events.

use std::time::Duration;

use daemon::channel::{self, NODE_LINK};
use hadoop::rpc::Request;
use model::link::{Hello, Order, Report};
use nm_core::ConnectionId;
use raft_store::Transport;
use schema::Format;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep_until, timeout};

use super::calls::{self, Answer, TIMEOUT};
use super::cluster::Cluster;
use super::network::{Network, Port, address, agent_address, manager_id};

pub(super) enum SocketEvent {
    Connected(ConnectionId, Format, oneshot::Sender<Hello>),
    Received(ConnectionId, Order),
    Closed(ConnectionId),
    /// An AM has made a call.
    Called(Request, oneshot::Sender<Answer>),
}

/// This needs no bound: the agent empties it on the same thread, and no simulated time passes while it does.
type Events = mpsc::UnboundedSender<SocketEvent>;

/// Dropping it ends the task, and so closes its socket.
pub(super) struct SocketTask(AbortHandle);

impl Drop for SocketTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Accepts the AMs' calls.
pub(super) fn listen(agent: usize, events: Events) -> SocketTask {
    let task = spawn_local(async move {
        let mut listener = Network.listen(&agent_address(agent)).await.unwrap();
        while let Ok(socket) = listener.accept().await {
            let events = events.clone();
            spawn_local(calls::serve(socket, move |(_, request)| async move {
                let (reply, answer) = oneshot::channel();
                events.send(SocketEvent::Called(request, reply)).ok()?;
                answer.await.ok()
            }));
        }
    });
    SocketTask(task.abort_handle())
}

/// A connection to an RM.
pub(super) struct Link {
    /// Reports wait here while the socket is blocked. Only the length of a run, which is seconds, bounds them.
    reports: mpsc::UnboundedSender<Report>,
    _task: SocketTask,
}

impl Link {
    pub(super) fn dial(cluster: &Cluster, id: ConnectionId, manager: &str, events: Events) -> Self {
        let index = (0..cluster.managers).find(|index| manager_id(*index) == manager).unwrap();
        // turmoil never sends a lost packet again, so its connection stays silent for ever. Most such
        // connections are reset soon, to keep a run short. The others are left to the session's own timeout.
        let silence_limit = if cluster.one_in(30) { Duration::from_secs(3600) } else { TIMEOUT };
        let (reports, unsent) = mpsc::unbounded_channel();
        let task = spawn_local(async move {
            let _ = exchange(id, &address(index, Port::Tracker), silence_limit, unsent, &events).await;
            let _ = events.send(SocketEvent::Closed(id));
        });
        Self { reports, _task: SocketTask(task.abort_handle()) }
    }

    pub(super) fn send(&self, report: Report) {
        let _ = self.reports.send(report);
    }
}

async fn exchange(
    id: ConnectionId,
    address: &str,
    silence_limit: Duration,
    mut reports: mpsc::UnboundedReceiver<Report>,
    events: &Events,
) -> turmoil::Result {
    let dial = channel::dial(|| Network.connect(address), NODE_LINK, Format::FIRST);
    let (mut sender, mut receiver) = timeout(silence_limit, dial).await??;
    let (reply, hello) = oneshot::channel();
    events.send(SocketEvent::Connected(id, receiver.format(), reply))?;
    sender.send(&hello.await?).await?;
    let mut last_heard = Instant::now();
    loop {
        tokio::select! {
            biased;
            order = receiver.receive() => {
                last_heard = Instant::now();
                events.send(SocketEvent::Received(id, order?))?;
            }
            Some(report) = reports.recv() => sender.send(&report).await?,
            () = sleep_until(last_heard + silence_limit) => return Ok(()),
        }
    }
}
