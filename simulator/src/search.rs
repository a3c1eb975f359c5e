//! Limits how many simulated nodes dial at once.
//!
//! A real agent dials every RM by itself. One process has too few cores, descriptors and ports to do that for
//! thousands of nodes. So a few dials find the leader, and the other nodes dial only the RM that those found.

use std::cell::Cell;
use std::future::pending;

use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;

/// How many nodes may dial one RM at once to learn whether it leads.
const PROBES_PER_MANAGER: usize = 2;
/// How many nodes may dial the known leader at once.
const DIALS_TO_LEADER: usize = 256;

/// An RM is named by its index in the cluster's list.
pub(crate) struct LeaderSearch {
    leader: watch::Sender<Option<usize>>,
    probes: Vec<Semaphore>,
    dials: Semaphore,
    /// How many nodes each RM has.
    connected: Vec<Cell<usize>>,
    pub(crate) last_welcome: Cell<Instant>,
    pub(crate) last_fault: Cell<String>,
    pub(crate) is_any_node_refused: Cell<bool>,
}

impl LeaderSearch {
    pub(crate) fn new(managers: usize) -> Self {
        Self {
            leader: watch::Sender::new(None),
            probes: (0..managers).map(|_| Semaphore::new(PROBES_PER_MANAGER)).collect(),
            dials: Semaphore::new(DIALS_TO_LEADER),
            connected: vec![Cell::new(0); managers],
            last_welcome: Cell::new(Instant::now()),
            last_fault: Cell::default(),
            is_any_node_refused: Cell::new(false),
        }
    }

    /// Waits until a node may dial `manager`. `slow_leader` is the RM that the node is still connected to, if
    /// it searches because a heartbeat is late.
    pub(crate) async fn turn_to_dial(
        &self,
        manager: usize,
        slow_leader: Option<usize>,
    ) -> SemaphorePermit<'_> {
        let mut changes = self.leader.subscribe();
        loop {
            let leader = changes.borrow_and_update().filter(|leader| Some(*leader) != slow_leader);
            let turn = async {
                match leader {
                    None => self.probes[manager].acquire().await,
                    Some(leader) if leader == manager => self.dials.acquire().await,
                    Some(_) => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                Ok(permit) = turn => return permit,
            }
        }
    }

    /// Records that an RM has accepted a node, and so is the leader.
    pub(crate) fn connect(&self, manager: usize) {
        self.connected[manager].update(|count| count + 1);
        self.last_welcome.set(Instant::now());
        if *self.leader.borrow() != Some(manager) {
            self.leader.send_replace(Some(manager));
        }
    }

    pub(crate) fn disconnect(&self, manager: usize) {
        self.connected[manager].update(|count| count - 1);
    }

    /// Records that an RM does not lead, or cannot be reached.
    pub(crate) fn rule_out(&self, manager: usize) {
        if *self.leader.borrow() == Some(manager) {
            self.leader.send_replace(None);
        }
    }

    /// How many nodes are connected to an RM other than `except`.
    pub(crate) fn connected(&self, except: Option<usize>) -> usize {
        let others = self.connected.iter().enumerate().filter(|(manager, _)| Some(*manager) != except);
        others.map(|(_, count)| count.get()).sum()
    }
}
