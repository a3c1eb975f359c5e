//! A simulated node's sockets. The agent's own [`NodeSession`] decides what to send on them, and when.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use daemon::channel::{self, NODE_LINK};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use model::link::{NodeProfile, Order, Report};
use model::records::{ExitStatus, Resources};
use nm_core::{Action, ConnectionId, LinkState, NodeSession, PATIENCE, ReportSource};
use schema::Format;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::cluster::{Node, SimulatedCluster};
use crate::containers::Revision;
use crate::workload::node_id;

const NODES_PER_RACK: usize = 40;
/// A failed dial keeps its turn for this long, so that thousands of waiting nodes do not dial without a pause.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(15);

pub(crate) struct Link {
    cluster: Rc<SimulatedCluster>,
    index: usize,
    session: RefCell<NodeSession>,
    /// The revision of the last hello or report. While there is a newer one, the session's pace decides when
    /// to report, and further changes need not wake the node.
    reported: Cell<Revision>,
}

struct Connection {
    id: ConnectionId,
    /// The RM's index in the cluster's list.
    manager: usize,
    sender: channel::Sender,
    receiver: channel::Receiver,
}

/// A dial ends with the RM's first order, or with `None` if it has failed.
type Dial<'a> = LocalBoxFuture<'a, Option<(Connection, Order)>>;

impl Link {
    pub(crate) fn new(cluster: Rc<SimulatedCluster>, index: usize, capacity: Resources) -> Self {
        let id = node_id(index);
        let profile = NodeProfile {
            web: format!("{}:8042", id.host).into(),
            rack: format!("/rack{}", index / NODES_PER_RACK),
            capacity,
            queue_limit: 0,
            pid: std::process::id(),
            instance: None,
            enforcement: "simulated".to_owned(),
            attributes: Default::default(),
            only_users: None,
        };
        let managers = cluster.managers.iter().map(|manager| Arc::from(&*manager.id)).collect();
        let session = NodeSession::new(id, profile, managers, false, index as u64, Instant::now());
        Self { cluster, index, session: RefCell::new(session), reported: Cell::new(0) }
    }

    fn node(&self) -> &Node {
        &self.cluster.nodes[self.index]
    }

    /// Ends once the node has said goodbye, or the RM has refused it.
    pub(crate) async fn run(self) {
        let containers = &self.node().containers;
        let mut leader: Option<Connection> = None;
        let mut dials: Vec<(ConnectionId, Dial)> = Vec::new();
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut was_late = false;
        loop {
            let now = Instant::now();
            if self.cluster.is_over.get() {
                self.session.borrow_mut().leave(now, &*containers.borrow());
            }
            while let Some(action) = self.next_action(now) {
                match action {
                    Action::Dial { connection, manager } => {
                        dials.push((connection, self.dial(connection, manager).boxed_local()));
                    }
                    Action::Send { report, .. } => self.send(leader.as_mut(), &report).await,
                    Action::Close { connection, .. } => {
                        dials.retain(|(id, _)| *id != connection);
                        self.disconnect(leader.take_if(|leader| leader.id == connection));
                    }
                    Action::Welcomed(welcome) => {
                        containers.borrow_mut().cluster_timestamp = welcome.cluster_timestamp;
                    }
                    Action::Obey(order) => self.obey(order),
                    Action::Dismissed { reason } => {
                        self.cluster.stats.borrow_mut().problem(format!("a node was turned away: {reason}"));
                        return self.cluster.search.is_any_node_refused.set(true);
                    }
                }
            }
            let next_poll = self.session.borrow().next_poll(now, &*containers.borrow());
            if self.session.borrow().state() == LinkState::Left {
                return;
            }
            let is_late = leader.is_some() && self.session.borrow().search_began().is_some();
            if is_late && !was_late {
                self.cluster.stats.borrow_mut().late_heartbeats += 1;
            }
            was_late = is_late;
            if let Some(due) = next_poll.filter(|due| *due != timer.deadline().into_std()) {
                timer.as_mut().reset(due.into());
            }
            let has_news = leader.is_some() && containers.borrow().revision() != self.reported.get();
            tokio::select! {
                biased;
                (id, order) = receive(leader.as_mut()) => self.handle(id, order),
                () = &mut timer, if next_poll.is_some() => {}
                () = self.node().changed.notified(), if !has_news => {}
                (id, dialled) = first_to_end(&mut dials) => {
                    let (connection, order) = dialled.unzip();
                    self.handle(id, order);
                    if let Some(connection) = connection.filter(|_| self.is_leader(id)) {
                        self.cluster.search.connect(connection.manager);
                        self.disconnect(leader.replace(connection));
                    }
                }
            }
        }
    }

    fn next_action(&self, now: Instant) -> Option<Action> {
        self.session.borrow_mut().poll(now, &*self.node().containers.borrow())
    }

    fn is_leader(&self, id: ConnectionId) -> bool {
        self.session.borrow().leader().is_some_and(|(leader, _)| leader == id)
    }

    /// `None` means that the connection has failed.
    fn handle(&self, id: ConnectionId, order: Option<Order>) {
        let mut session = self.session.borrow_mut();
        match order {
            Some(order) => session.handle_order(id, order, Instant::now()),
            None => session.handle_closed(id, Instant::now()),
        }
    }

    fn disconnect(&self, connection: Option<Connection>) {
        if let Some(connection) = connection {
            self.cluster.search.disconnect(connection.manager);
            self.cluster.stats.borrow_mut().disconnections += 1;
        }
    }

    async fn send(&self, leader: Option<&mut Connection>, report: &Report) {
        let Some(leader) = leader else { return };
        self.reported.set(self.node().containers.borrow().revision());
        if !matches!(timeout(PATIENCE, leader.sender.send(report)).await, Ok(Ok(()))) {
            self.handle(leader.id, None);
        }
    }

    fn index_of(&self, manager: &str) -> Option<usize> {
        self.cluster.managers.iter().position(|known| known.id == manager)
    }

    async fn dial(&self, id: ConnectionId, manager: Arc<str>) -> Option<(Connection, Order)> {
        let search = &self.cluster.search;
        let manager = self.index_of(&manager)?;
        let slow_leader = self.session.borrow().leader().and_then(|(_, leader)| self.index_of(leader));
        let _turn = search.turn_to_dial(manager, slow_leader).await;
        // The box keeps the many dials that only wait for their turn small.
        let greeted = Box::pin(self.greet(id, manager)).await;
        match &greeted {
            Ok((_, Order::TryElsewhere { .. })) => {}
            Ok(_) => return greeted.ok(),
            Err(fault) => {
                search.last_fault.set(format!("{}: {fault:#}", self.cluster.managers[manager].tracker))
            }
        }
        search.rule_out(manager);
        sleep(PAUSE_AFTER_FAILURE).await;
        greeted.ok()
    }

    async fn greet(&self, id: ConnectionId, manager: usize) -> Result<(Connection, Order)> {
        let connect = || async {
            let socket = TcpStream::connect(&self.cluster.managers[manager].tracker).await?;
            socket.set_nodelay(true)?;
            Ok(socket)
        };
        let (mut sender, mut receiver) = channel::dial(connect, NODE_LINK, Format::FIRST).await?;
        let containers = &self.node().containers;
        let hello = self.session.borrow_mut().handle_connected(id, receiver.format(), &*containers.borrow());
        self.reported.set(containers.borrow().revision());
        sender.send(&hello.context("the node has given up this connection")?).await?;
        let order = receiver.receive().await?;
        Ok((Connection { id, manager, sender, receiver }, order))
    }

    fn obey(&self, order: Order) {
        let containers = &self.node().containers;
        match order {
            Order::Acknowledge(ids) => {
                for id in ids {
                    containers.borrow_mut().acknowledge(id);
                }
            }
            Order::StartMaster(launch) => self.cluster.start_master(*launch),
            Order::Kill { id, exit, diagnostics } => {
                let keys = containers.borrow().find(|running| running == id);
                for key in keys {
                    self.cluster.end(self.index, key, exit, diagnostics.clone());
                }
            }
            Order::CleanUp(application) => {
                let keys = containers.borrow().find(|running| running.application() == application);
                for key in keys {
                    self.cluster.end(self.index, key, ExitStatus::KILLED_AFTER_APPLICATION_END, "".into());
                }
                containers.borrow_mut().forget(application);
            }
            // No simulated master updates or signals a container, and no container is queued.
            _ => {}
        }
    }
}

/// Waits for the leader's next order. `None` means that the connection has failed.
async fn receive(leader: Option<&mut Connection>) -> (ConnectionId, Option<Order>) {
    let Some(leader) = leader else { return pending().await };
    (leader.id, leader.receiver.receive().await.ok())
}

/// Waits for a dial to end, and removes it.
async fn first_to_end(
    dials: &mut Vec<(ConnectionId, Dial<'_>)>,
) -> (ConnectionId, Option<(Connection, Order)>) {
    poll_fn(|context| {
        for index in 0..dials.len() {
            if let Poll::Ready(dialled) = dials[index].1.poll_unpin(context) {
                return Poll::Ready((dials.swap_remove(index).0, dialled));
            }
        }
        Poll::Pending
    })
    .await
}
