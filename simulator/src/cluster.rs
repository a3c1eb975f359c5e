//! What the simulated nodes and masters share.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use model::link::MasterLaunch;
use model::records::{ApplicationId, Container, ExitStatus, Manager, Token};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::containers::{FakeContainers, Revision};
use crate::search::LeaderSearch;
use crate::stats::Stats;
use crate::workload::node_index;

/// Tasks are ended at this interval, so that none needs a timer of its own.
const TASK_TICK: Duration = Duration::from_millis(5);

pub(crate) struct SimulatedCluster {
    /// The RMs, in the order in which clients try them.
    pub(crate) managers: Vec<Manager>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) search: LeaderSearch,
    pub(crate) stats: RefCell<Stats>,
    /// The applications that have not ended, each with the launch of its latest master.
    pub(crate) launches: RefCell<BTreeMap<ApplicationId, watch::Sender<Option<LaunchedMaster>>>>,
    /// Tells the nodes to say goodbye.
    pub(crate) is_over: Cell<bool>,
    endings: RefCell<BinaryHeap<Reverse<(Instant, ContainerRef)>>>,
    no_diagnostics: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub(crate) containers: RefCell<FakeContainers>,
    pub(crate) changed: Notify,
}

/// Where a container runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ContainerRef {
    node: usize,
    key: Revision,
}

#[derive(Clone)]
pub(crate) struct LaunchedMaster {
    pub(crate) container: Container,
    pub(crate) token: Token,
    pub(crate) running: ContainerRef,
}

impl SimulatedCluster {
    pub(crate) fn new(managers: Vec<Manager>, nodes: usize) -> Self {
        Self {
            search: LeaderSearch::new(managers.len()),
            managers,
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            stats: RefCell::default(),
            launches: RefCell::default(),
            is_over: Cell::new(false),
            endings: RefCell::default(),
            no_diagnostics: "".into(),
        }
    }

    /// Starts a container. Returns `None` if its node is not one of this simulation's.
    pub(crate) fn start(&self, container: &Container, queue: Option<usize>) -> Option<ContainerRef> {
        let index = node_index(&container.node)?;
        let node = self.nodes.get(index)?;
        let key = node.containers.borrow_mut().start(container, queue);
        self.stats.borrow_mut().count_running(&container.size, queue, 1);
        node.changed.notify_one();
        Some(ContainerRef { node: index, key })
    }

    /// The RM may repeat this order, and the master then starts only once.
    pub(crate) fn start_master(&self, MasterLaunch { claim, token, .. }: MasterLaunch) {
        let container = claim.container;
        let launches = self.launches.borrow();
        let Some(launch) = launches.get(&container.id.application()) else { return };
        let is_new = launch.borrow().as_ref().is_none_or(|last| last.container.id < container.id);
        if is_new && let Some(running) = self.start(&container, None) {
            launch.send_replace(Some(LaunchedMaster { container, token, running }));
        }
    }

    pub(crate) fn end(&self, node: usize, key: Revision, exit: ExitStatus, diagnostics: Arc<str>) {
        let node = &self.nodes[node];
        if let Some(ended) = node.containers.borrow_mut().end(key, exit, diagnostics) {
            self.stats.borrow_mut().count_running(&ended.reported.size, ended.queue, -1);
            node.changed.notify_one();
        }
    }

    pub(crate) fn succeed(&self, ContainerRef { node, key }: ContainerRef) {
        self.end(node, key, ExitStatus::SUCCESS, self.no_diagnostics.clone());
    }

    pub(crate) fn succeed_at(&self, moment: Instant, running: ContainerRef) {
        self.endings.borrow_mut().push(Reverse((moment, running)));
    }

    pub(crate) async fn end_tasks_on_time(&self) {
        loop {
            sleep(TASK_TICK).await;
            let now = Instant::now();
            let mut endings = self.endings.borrow_mut();
            while let Some(&Reverse((_, running))) = endings.peek().filter(|Reverse((due, _))| *due <= now) {
                endings.pop();
                self.succeed(running);
            }
        }
    }
}
