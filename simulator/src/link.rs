//! A simulated node's connection to the leader. It reports when and what an agent does.
//!
//! It dials differently. Each agent tries every RM by itself, which for thousands of nodes is more than one
//! process has cores, descriptors and ports for. So a few nodes search, and the others follow their lead.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use daemon::channel::NODE_LINK;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use model::link::{Hello, NodeHello, NodeProfile, Order, Report};
use model::pace::{Pace, Pacer};
use model::records::{ExitStatus, NodeId, Resources};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, sleep_until, timeout};

use crate::cluster::{Node, SimulatedCluster};
use crate::containers::Revision;
use crate::workload::node_id;

/// These four are the agent's.
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const DOUBT_AFTER: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(10);

/// How many nodes may search for a leader at once, and how many may be dialling one that is known.
const SCOUTS: usize = 4;
const DIALS: usize = 256;
const NODES_PER_RACK: usize = 40;

/// RMs go by their index in the cluster's list.
pub(crate) struct LeaderSearch {
    leader: watch::Sender<Option<usize>>,
    scouts: Semaphore,
    dials: Semaphore,
    /// How many nodes each RM has.
    connected: Vec<Cell<usize>>,
    pub(crate) last_welcome: Cell<Instant>,
    pub(crate) last_fault: Cell<String>,
    pub(crate) is_any_node_refused: Cell<bool>,
    cluster_timestamp: Cell<i64>,
}

impl LeaderSearch {
    pub(crate) fn new(managers: usize) -> Self {
        Self {
            leader: watch::Sender::new(None),
            scouts: Semaphore::new(SCOUTS),
            dials: Semaphore::new(DIALS),
            connected: vec![Cell::new(0); managers],
            last_welcome: Cell::new(Instant::now()),
            last_fault: Cell::default(),
            is_any_node_refused: Cell::new(false),
            cluster_timestamp: Cell::new(0),
        }
    }

    pub(crate) fn connected(&self, except: Option<usize>) -> usize {
        let others = self.connected.iter().enumerate().filter(|(manager, _)| Some(*manager) != except);
        others.map(|(_, count)| count.get()).sum()
    }

    fn learn(&self, leader: Option<usize>) {
        self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
    }
}

pub(crate) struct Link {
    cluster: Rc<SimulatedCluster>,
    index: usize,
    id: NodeId,
    capacity: Resources,
    hellos: Cell<u64>,
}

struct Connection {
    manager: usize,
    sender: daemon::channel::Sender,
    receiver: daemon::channel::Receiver,
    first_order: Option<Order>,
    told: Revision,
}

/// The RM does not want this node.
#[derive(Debug)]
struct Dismissed;

impl Link {
    pub(crate) fn new(cluster: Rc<SimulatedCluster>, index: usize, capacity: Resources) -> Self {
        Self { cluster, index, id: node_id(index), capacity, hellos: Cell::new(0) }
    }

    fn node(&self) -> &Node {
        &self.cluster.nodes[self.index]
    }

    /// Ends once it has said goodbye, or has been turned away.
    pub(crate) async fn run(self) {
        let (dialler, mut successor) = (&self.cluster.search, None);
        loop {
            let connection = match successor.take() {
                Some(connection) => connection,
                None => Box::pin(self.find_leader(None)).await,
            };
            let (count, began) = (&dialler.connected[connection.manager], Instant::now());
            count.update(|count| count + 1);
            dialler.last_welcome.set(began);
            let ending = self.converse(connection).await;
            count.update(|count| count - 1);
            match ending {
                Ok(None) => return,
                Ok(next) => successor = next,
                Err(_) => sleep_until((began + SHORTEST_PAUSE).into()).await,
            }
            self.cluster.stats.borrow_mut().disconnections += 1;
        }
    }

    async fn find_leader(&self, except: Option<usize>) -> Connection {
        let dialler = &self.cluster.search;
        let mut leader = dialler.leader.subscribe();
        loop {
            let known = leader.borrow_and_update().filter(|manager| Some(*manager) != except);
            let Some(manager) = known else {
                tokio::select! {
                    connection = self.scout(except) => return connection,
                    _ = leader.changed() => continue,
                }
            };
            let _turn = dialler.dials.acquire().await;
            if *leader.borrow() == known {
                match self.greet(manager).await {
                    Some(connection) => return connection,
                    None if *leader.borrow() == known => dialler.learn(None),
                    None => {}
                }
            }
        }
    }

    async fn scout(&self, except: Option<usize>) -> Connection {
        let _turn = self.cluster.search.scouts.acquire().await;
        let others = (0..self.cluster.managers.len()).filter(|manager| Some(*manager) != except);
        let mut tries: FuturesUnordered<_> = others.map(|manager| self.keep_trying(manager)).collect();
        let Some(connection) = tries.next().await else { return pending().await };
        self.cluster.search.learn(Some(connection.manager));
        connection
    }

    async fn keep_trying(&self, manager: usize) -> Connection {
        let began = Instant::now();
        loop {
            if let Some(connection) = self.greet(manager).await {
                return connection;
            }
            let pause = (began.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(pause.mul_f32(0.5 + fastrand::f32())).await;
        }
    }

    async fn greet(&self, manager: usize) -> Option<Connection> {
        let address = &self.cluster.managers[manager].tracker;
        let greeting = async {
            let connect = || async {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                Ok(socket)
            };
            let (mut sender, mut receiver) =
                daemon::channel::dial(connect, NODE_LINK, schema::Format::FIRST).await?;
            let (hello, told) = self.hello();
            sender.send(&hello).await?;
            anyhow::Ok(match receiver.receive().await? {
                Order::TryElsewhere { .. } => None,
                order => Some(Connection { manager, sender, receiver, first_order: Some(order), told }),
            })
        };
        timeout(PATIENCE, greeting).await.context("no answer").flatten().unwrap_or_else(|fault| {
            self.cluster.search.last_fault.set(format!("{address}: {fault:#}"));
            None
        })
    }

    fn hello(&self) -> (Hello, Revision) {
        let host = self.node().containers.borrow();
        self.hellos.update(|count| count + 1);
        let hello = NodeHello {
            has_joined: false,
            id: self.id.clone(),
            sequence: self.hellos.get(),
            profile: NodeProfile {
                web: format!("{}:8042", self.id.host).into(),
                rack: format!("/rack{}", self.index / NODES_PER_RACK),
                capacity: self.capacity.clone(),
                queue_limit: 0,
                pid: std::process::id(),
                instance: None,
                enforcement: "simulated".to_owned(),
                attributes: Default::default(),
                only_users: None,
            },
            heartbeat: host.heartbeat(0, false),
            applications: host.applications(self.cluster.search.cluster_timestamp.get()),
        };
        (Hello::Node(Box::new(hello)), host.revision())
    }

    /// Gives the connection to a newer leader, or nothing if the node is done.
    async fn converse(&self, mut connection: Connection) -> Result<Option<Connection>> {
        let (manager, mut pacer) = (connection.manager, Pacer::new(Instant::now()));
        let mut order = connection.first_order.take();
        // One timer serves the next report and the doubt about the last heartbeat.
        let (mut timer, mut doubt_at) = (pin!(sleep_until(Instant::now().into())), None);
        let mut search = None;
        while !self.cluster.is_over.get() {
            if let Some(order) = order.take() {
                if self.obey(order, &mut pacer)?.is_some() {
                    return Ok(None);
                }
                (search, doubt_at) = (None, None);
            }
            let now = Instant::now();
            if doubt_at.take_if(|moment| *moment <= now).is_some() {
                self.cluster.stats.borrow_mut().late_heartbeats += 1;
                search = Some(Box::pin(timeout(PATIENCE, self.find_leader(Some(manager)))));
            }
            let mut has_news = self.node().containers.borrow().revision() != connection.told;
            if pacer.due(has_news, now) <= now {
                let is_heartbeat = pacer.is_heartbeat(now);
                self.report(&mut connection, is_heartbeat).await?;
                pacer.sent(is_heartbeat, now);
                doubt_at = doubt_at.or((is_heartbeat && search.is_none()).then(|| now + DOUBT_AFTER));
                has_news = false;
            }
            let due = pacer.due(has_news, now);
            let due = doubt_at.map_or(due, |moment| moment.min(due));
            if due != timer.deadline().into_std() {
                timer.as_mut().reset(due.into());
            }
            let searching =
                async { if let Some(search) = &mut search { search.await } else { pending().await } };
            tokio::select! {
                biased;
                received = connection.receiver.receive() => order = Some(received?),
                () = &mut timer => {}
                () = self.node().changed.notified(), if !has_news => {}
                successor = searching => return successor.map(Some).context("it has stopped answering"),
            }
        }
        connection.sender.send(&Report::Goodbye).await?;
        // The RM hangs up when it has recorded the goodbye.
        while connection.receiver.receive::<Order>().await.is_ok() {}
        Ok(None)
    }

    fn obey(&self, order: Order, pacer: &mut Pacer) -> Result<Option<Dismissed>> {
        let (cluster, host) = (&self.cluster, &self.node().containers);
        match order {
            Order::Acknowledge(ids) => ids.into_iter().for_each(|id| host.borrow_mut().acknowledge(id)),
            Order::Welcome { heartbeat_ms, cluster_timestamp, .. } => {
                pacer.follow(Pace::unhurried(Duration::from_millis(heartbeat_ms.into())), Instant::now());
                cluster.search.cluster_timestamp.set(cluster_timestamp);
            }
            Order::Pace(pace) => pacer.follow(pace, Instant::now()),
            Order::TryElsewhere { .. } => bail!("it no longer leads"),
            Order::Enrol(_) => bail!("a simulated node cannot join a secure cluster"),
            Order::Shutdown { reason } => {
                cluster.stats.borrow_mut().problem(format!("a node was turned away: {reason}"));
                cluster.search.is_any_node_refused.set(true);
                return Ok(Some(Dismissed));
            }
            Order::StartMaster(launch) => cluster.start_master(*launch),
            Order::Kill { id, exit, diagnostics } => {
                let keys = host.borrow().find(|held| held == id);
                keys.into_iter().for_each(|key| cluster.end(self.index, key, exit, diagnostics.clone()));
            }
            Order::CleanUp(application) => {
                let keys = host.borrow().find(|held| held.application() == application);
                let exit = ExitStatus::KILLED_AFTER_APPLICATION_END;
                keys.into_iter().for_each(|key| cluster.end(self.index, key, exit, "".into()));
                host.borrow_mut().forget(application);
            }
            // No simulated master updates or signals a container, and no container queues.
            _ => {}
        }
        Ok(None)
    }

    async fn report(&self, connection: &mut Connection, is_interval: bool) -> Result<()> {
        let host = &self.node().containers;
        let heartbeat = host.borrow().heartbeat(connection.told, is_interval);
        connection.told = host.borrow().revision();
        if is_interval || !heartbeat.containers.is_empty() || !heartbeat.completed.is_empty() {
            let report = Report::Heartbeat(heartbeat);
            timeout(PATIENCE, connection.sender.send(&report)).await.context("it has stopped reading")??;
        }
        Ok(())
    }
}
