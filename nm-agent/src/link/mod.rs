//! The sockets of the link to the RMs. The [`NodeSession`] decides whom to dial and what to send.

mod enrolment;
mod managers;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use daemon::channel::{self, ChannelError, NODE_LINK};
use hadoop::security::{NodeKey, Security, warn_seldom};
use model::link::{Hello, NodeProfile, Order, Report};
use model::records::NodeId;
use nm_core::{Action, CloseReason, ConnectionId, NodeSession, PATIENCE, ReportSource};
use schema::Format;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;

pub(crate) use self::managers::Managers;
pub use self::managers::has_joined_a_cluster;
use crate::settings::Settings;

/// An RM that has not let the node in for this long is mentioned in the log, once for each search.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// If this many reports wait for one socket, the link hangs up. The next hello makes up for them.
const MAX_UNSENT_REPORTS: usize = 1024;
const MAX_WAITING_EVENTS: usize = 256;

/// What has happened on one connection.
pub(crate) enum LinkEvent {
    /// The answer is the hello, and the revision that must be in the journal before it is sent.
    Connected(Format, oneshot::Sender<(Hello, u64)>),
    Received(Order),
    Failed(anyhow::Error),
}

pub(crate) struct Link {
    pub(crate) session: NodeSession,
    pub(crate) managers: Managers,
    dialler: Arc<Dialler>,
    connections: BTreeMap<ConnectionId, Connection>,
    pub(crate) events: mpsc::Receiver<(ConnectionId, LinkEvent)>,
    /// The connection that the log last named as the leader's.
    logged_leader: Option<ConnectionId>,
    /// For each RM, the start of the last search in which the log warned about it.
    warned: BTreeMap<Arc<str>, Instant>,
}

/// The link's handle on the task that has a socket.
struct Connection {
    manager: Arc<str>,
    address: String,
    reports: mpsc::Sender<Report>,
    task: AbortHandle,
    error: Option<anyhow::Error>,
}

/// What the tasks of all connections share.
struct Dialler {
    security: Security,
    /// Present on a secure cluster.
    key: Option<NodeKey>,
    /// The last revision that is in the journal.
    committed: watch::Receiver<u64>,
    events: mpsc::Sender<(ConnectionId, LinkEvent)>,
}

impl Link {
    pub(crate) fn new(
        id: NodeId,
        profile: NodeProfile,
        settings: &Settings,
        managers: Managers,
        committed: watch::Receiver<u64>,
    ) -> Self {
        let security = settings.security.clone();
        let key = security.secrets().map(|secrets| NodeKey::open(secrets, &id, &settings.folders.state));
        let seed = fastrand::u64(..);
        let session =
            NodeSession::new(id, profile, managers.ids(), managers.has_joined_before, seed, Instant::now());
        let (sender, events) = mpsc::channel(MAX_WAITING_EVENTS);
        Self {
            session,
            dialler: Arc::new(Dialler { security, key, committed, events: sender }),
            managers,
            connections: BTreeMap::new(),
            events,
            logged_leader: None,
            warned: BTreeMap::new(),
        }
    }

    pub(crate) fn handle(&mut self, connection: ConnectionId, event: LinkEvent, node: &impl ReportSource) {
        match event {
            LinkEvent::Connected(format, reply) => {
                if let Some(hello) = self.session.handle_connected(connection, format, node) {
                    let _ = reply.send((hello, node.revision()));
                }
            }
            LinkEvent::Received(order) => self.session.handle_order(connection, order, Instant::now()),
            LinkEvent::Failed(error) => self.fail(connection, error),
        }
    }

    /// Carries out the session's actions on sockets, and returns the next action that is for the agent.
    pub(crate) fn poll(&mut self, node: &impl ReportSource) -> Option<Action> {
        loop {
            let Some(action) = self.session.poll(Instant::now(), node) else {
                self.log_new_leader();
                return None;
            };
            match action {
                Action::Dial { connection, manager } => self.dial(connection, manager),
                Action::Send { connection, report } => self.send(connection, report),
                Action::Close { connection, reason } => self.close(connection, reason),
                action => return Some(action),
            }
        }
    }

    fn dial(&mut self, id: ConnectionId, manager: Arc<str>) {
        let address = self.managers.tracker_of(&manager).unwrap_or_default();
        let (reports, unsent) = mpsc::channel(MAX_UNSENT_REPORTS);
        let dialler = self.dialler.clone();
        let dialled = address.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = dialler.exchange(id, &dialled, unsent).await {
                dialler.tell(id, LinkEvent::Failed(error)).await;
            }
        });
        let task = task.abort_handle();
        self.connections.insert(id, Connection { manager, address, reports, task, error: None });
    }

    fn send(&mut self, id: ConnectionId, report: Report) {
        let Some(connection) = self.connections.get(&id) else { return };
        // A task that has ended has sent its own error.
        if let Err(mpsc::error::TrySendError::Full(_)) = connection.reports.try_send(report) {
            self.fail(id, anyhow!("it has stopped reading"));
        }
    }

    fn fail(&mut self, id: ConnectionId, error: anyhow::Error) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.error = Some(error);
        }
        self.session.handle_closed(id, Instant::now());
    }

    fn close(&mut self, id: ConnectionId, reason: CloseReason) {
        let Some(Connection { manager, address, task, error, .. }) = self.connections.remove(&id) else {
            return;
        };
        task.abort();
        // There is no search after a goodbye, or once another leader has been found.
        let Some(began) = self.session.search_began().filter(|_| reason != CloseReason::NotNeeded) else {
            return;
        };
        let cause = || error.as_ref().map_or_else(|| reason.to_string(), |error| format!("{error:#}"));
        if self.logged_leader == Some(id) {
            tracing::info!("lost the connection to {manager}: {}", cause());
        } else if error.as_ref().is_some_and(is_refusal) {
            warn_seldom(format!("cannot join {manager} at {address}: {}", cause()));
        } else if began.elapsed() > WARN_AFTER && self.warned.get(&manager) != Some(&began) {
            tracing::warn!("still trying {manager} at {address}: {}", cause());
            self.warned.insert(manager, began);
        }
    }

    fn log_new_leader(&mut self) {
        if let Some((id, manager)) = self.session.leader()
            && self.logged_leader != Some(id)
        {
            tracing::info!("connected to {manager}");
            self.logged_leader = Some(id);
            self.warned.clear();
        }
    }
}

impl Dialler {
    async fn exchange(
        &self,
        connection: ConnectionId,
        address: &str,
        mut reports: mpsc::Receiver<Report>,
    ) -> Result<()> {
        let (mut sender, mut receiver) =
            channel::dial(|| self.security.dial(address), NODE_LINK, Format::FIRST).await?;
        let (reply, answer) = oneshot::channel();
        self.tell(connection, LinkEvent::Connected(receiver.format(), reply)).await;
        let (hello, revision) = answer.await?;
        self.committed.clone().wait_for(|committed| *committed >= revision).await?;
        sender.send(&hello).await?;
        let first = receiver.receive().await?;
        let order = enrolment::follow(first, self.key.as_ref(), &mut sender, &mut receiver).await?;
        let order = order.context("this node has changed its certificate, and dials again")?;
        self.tell(connection, LinkEvent::Received(order)).await;
        loop {
            tokio::select! {
                order = receiver.receive() => self.tell(connection, LinkEvent::Received(order?)).await,
                Some(report) = reports.recv() => {
                    timeout(PATIENCE, sender.send(&report)).await.context("it has stopped reading")??;
                }
            }
        }
    }

    async fn tell(&self, connection: ConnectionId, event: LinkEvent) {
        let _ = self.events.send((connection, event)).await;
    }
}

/// Whether the two ends are set up so that waiting will not help.
fn is_refusal(error: &anyhow::Error) -> bool {
    let of_socket = match error.downcast_ref() {
        Some(ChannelError::Io(error)) => Some(error),
        Some(error) => return error.is_mismatch(),
        None => error.downcast_ref::<std::io::Error>(),
    };
    of_socket
        .is_some_and(|error| matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied))
}
