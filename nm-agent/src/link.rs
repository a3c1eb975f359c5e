//! The connection to the leading RM.
//!
//! The agent dials every RM at once, so that a frozen one costs nothing, and keeps the one that welcomes it. When
//! the leader is slow to answer, the agent asks the others without hanging up: a busy leader keeps its node, and a
//! frozen one loses it to its successor at once.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use daemon::channel::{ChannelError, NODE_LINK};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hadoop::security::{NodeKey, warn_seldom};
use model::link::{Health, Heartbeat, Hello, NodeHello, NodeProfile, Order, Report};
use model::pace::{Pace, Pacer};
use schema::Format;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use crate::agent::Agent;
use crate::enrolment;
use crate::managers::{Dialled, Managers};

/// The pause between tries grows with the time spent trying, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a heartbeat may go unanswered before the agent asks the other RMs.
const DOUBT_AFTER: Duration = Duration::from_millis(300);
/// How long an RM may say nothing before the agent hangs up.
const PATIENCE: Duration = Duration::from_secs(10);
const COMPLAIN_AFTER: Duration = Duration::from_secs(5);

/// Where the agent stands with the cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Searching,
    Connected,
    /// The RM does not want this node, for this reason.
    Dismissed(String),
    /// The agent is done, and the link is to say so and end.
    Leaving,
}

pub(crate) struct Link {
    agent: Arc<Agent>,
    profile: NodeProfile,
    standing: watch::Sender<Standing>,
    hellos: AtomicU64,
    managers: Arc<Managers>,
    /// On a secure cluster.
    key: Option<NodeKey>,
}

struct Connection {
    manager: String,
    sender: daemon::channel::Sender,
    receiver: daemon::channel::Receiver,
    first_order: Option<Order>,
    /// What this connection has been told: a revision of the ledger, the health and the queue's length.
    told: (u64, Health, u32),
}

impl Link {
    pub(crate) fn new(agent: Arc<Agent>, profile: NodeProfile, standing: watch::Sender<Standing>) -> Self {
        let managers = agent.managers.clone();
        let settings = &agent.settings;
        let key = settings
            .security
            .secrets()
            .map(|secrets| NodeKey::open(secrets, &agent.id, &settings.folders.state));
        Self { agent, profile, standing, hellos: AtomicU64::new(0), managers, key }
    }

    /// Ends once it has said goodbye.
    pub(crate) async fn run(self) {
        let mut connection = self.find_leader(None).await;
        loop {
            let (leader, began) = (connection.manager.clone(), Instant::now());
            connection = match self.converse(connection).await {
                Ok(Some(successor)) => successor,
                Ok(None) => return,
                Err(error) => {
                    tracing::info!("lost the connection to {leader}: {error:#}");
                    self.stand(Standing::Connected, Standing::Searching);
                    sleep_until((began + SHORTEST_PAUSE).into()).await;
                    self.find_leader(None).await
                }
            };
        }
    }

    fn stand(&self, from: Standing, to: Standing) {
        self.standing.send_if_modified(|standing| (*standing == from).then(|| *standing = to).is_some());
    }

    async fn find_leader(&self, except: Option<&str>) -> Connection {
        let others = self.managers.all().into_iter().filter(|manager| Some(&*manager.id) != except);
        let mut tries: FuturesUnordered<_> = others.map(|manager| self.keep_trying(manager)).collect();
        match tries.next().await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    async fn keep_trying(&self, manager: Arc<Dialled>) -> Connection {
        let (began, mut has_complained) = (Instant::now(), false);
        loop {
            match timeout(PATIENCE, self.greet(&manager)).await.context("no answer").flatten() {
                Ok(connection) => return connection,
                Err(error) if is_refusal(&error) => {
                    warn_seldom(format!("cannot join {} at {}: {error:#}", manager.id, manager.tracker));
                }
                Err(error) if began.elapsed() > COMPLAIN_AFTER && !has_complained => {
                    tracing::warn!("still trying {} at {}: {error:#}", manager.id, manager.tracker);
                    has_complained = true;
                }
                Err(_) => {}
            }
            // The jitter keeps a cluster's nodes from all calling at the same moment.
            let pause =
                (began.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).mul_f32(0.5 + fastrand::f32());
            let _ = timeout(pause, manager.hint.notified()).await;
        }
    }

    async fn greet(&self, manager: &Dialled) -> Result<Connection> {
        let connect = || self.agent.settings.security.dial(&manager.tracker);
        let (mut sender, mut receiver) = daemon::channel::dial(connect, NODE_LINK, Format::FIRST).await?;
        let (heartbeat, revision) = self.agent.whole_heartbeat(receiver.format());
        let told = (revision, heartbeat.health.clone(), heartbeat.queued);
        let hello = NodeHello {
            has_joined: self.managers.has_met_a_leader(),
            id: self.agent.id.clone(),
            sequence: self.hellos.fetch_add(1, Ordering::Relaxed) + 1,
            profile: self.profile.clone(),
            heartbeat,
            applications: self.agent.inspect(|node| node.ledger().applications.iter().copied().collect()),
        };
        self.agent.committed().await;
        sender.send(&Hello::Node(Box::new(hello))).await?;
        let first = receiver.receive().await?;
        let order = enrolment::follow(first, self.key.as_ref(), &mut sender, &mut receiver).await?;
        match order.context("this node has changed its certificate, and dials again")? {
            Order::TryElsewhere { leader } => {
                // Two RMs that name each other must not make the agent spin.
                sleep(Duration::from_millis(2)).await;
                let named = self.managers.all().into_iter().find(|other| Some(&other.id) == leader.as_ref());
                named.into_iter().for_each(|named| named.hint.notify_waiters());
                bail!("it does not lead")
            }
            order => Ok(Connection {
                manager: manager.id.clone(),
                sender,
                receiver,
                first_order: Some(order),
                told,
            }),
        }
    }

    /// Gives the connection to a newer leader, or nothing after a goodbye.
    async fn converse(&self, mut connection: Connection) -> Result<Option<Connection>> {
        tracing::info!("connected to {}", connection.manager);
        self.stand(Standing::Searching, Standing::Connected);
        let (mut changes, mut standing) = (self.agent.changes(), self.standing.subscribe());
        changes.mark_changed();
        let (mut pacer, mut has_news) = (Pacer::new(Instant::now()), false);
        if let Some(order) = connection.first_order.take() {
            if matches!(order, Order::Welcome { .. }) {
                self.agent.raise_format(connection.receiver.format());
            }
            self.take(order, &connection.manager, &mut pacer)?;
        }
        let manager = &connection.manager.clone();
        let doubt = || async move {
            sleep(DOUBT_AFTER).await;
            timeout(PATIENCE, self.find_leader(Some(manager))).await
        };
        // It runs while a heartbeat is unanswered.
        let mut search = None;
        loop {
            let searching = async {
                if let Some(search) = &mut search { search.await } else { std::future::pending().await }
            };
            let now = Instant::now();
            let due = pacer.due(has_news, now);
            // A timer would round up to the next millisecond.
            let turn = async {
                if due > now {
                    sleep_until(due.into()).await
                }
            };
            tokio::select! {
                order = connection.receiver.receive() => {
                    search = None;
                    self.take(order?, &connection.manager, &mut pacer)?;
                }
                _ = changes.changed(), if !has_news => {
                    // Whatever else is ready to happen shares the report.
                    tokio::task::yield_now().await;
                    has_news = true;
                }
                () = turn => {
                    changes.mark_unchanged();
                    has_news = false;
                    let is_heartbeat = pacer.is_heartbeat(Instant::now());
                    if self.report(&mut connection, is_heartbeat).await? {
                        pacer.sent(is_heartbeat, Instant::now());
                    }
                    if is_heartbeat {
                        search.get_or_insert_with(|| Box::pin(doubt()));
                    }
                }
                successor = searching => return successor.map(Some).context("it has stopped answering"),
                () = async { drop(standing.wait_for(|standing| *standing == Standing::Leaving).await) } => {
                    self.report(&mut connection, false).await?;
                    connection.sender.send(&Report::Goodbye).await?;
                    // The RM hangs up when it has recorded the goodbye.
                    while let Ok(order) = connection.receiver.receive().await {
                        self.take(order, &connection.manager, &mut pacer)?;
                    }
                    return Ok(None);
                }
            }
        }
    }

    fn take(&self, order: Order, leader: &str, pacer: &mut Pacer) -> Result<()> {
        match order {
            Order::Welcome { keys, heartbeat_ms, managers, .. } => {
                self.agent.members.send_replace(managers.clone());
                self.managers.learn(managers, leader);
                pacer.follow(Pace::unhurried(Duration::from_millis(heartbeat_ms.into())), Instant::now());
                self.agent.keys.send_replace(Some(Arc::new(keys)));
            }
            Order::Pace(pace) => pacer.follow(pace, Instant::now()),
            Order::TryElsewhere { .. } => bail!("it no longer leads"),
            Order::Shutdown { reason } => self.stand(Standing::Connected, Standing::Dismissed(reason)),
            order => self.agent.decide(|node, step| node.obey(order, step)),
        }
        Ok(())
    }

    /// Says whether there was anything to report.
    async fn report(&self, connection: &mut Connection, is_interval: bool) -> Result<bool> {
        let (heartbeat, revision) =
            self.agent.heartbeat(connection.told.0, is_interval, connection.receiver.format());
        let now_told = (revision, heartbeat.health.clone(), heartbeat.queued);
        let (_, health, queued) = std::mem::replace(&mut connection.told, now_told);
        if heartbeat == (Heartbeat { health, queued, ..Heartbeat::default() }) {
            return Ok(false);
        }
        let report = Report::Heartbeat(heartbeat);
        timeout(PATIENCE, connection.sender.send(&report)).await.context("it has stopped reading")??;
        Ok(true)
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
