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

use crate::containers::{Host, Revision};
use crate::link::Dialler;
use crate::stats::Tally;
use crate::workload::node_index;

/// Tasks end on this beat, which spares each a timer of its own.
const TASK_TICK: Duration = Duration::from_millis(5);

pub(crate) struct World {
    /// In the order in which clients try them.
    pub(crate) managers: Vec<Manager>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) dialler: Dialler,
    pub(crate) tally: RefCell<Tally>,
    /// The applications that have not ended, each with the launch of its latest master.
    pub(crate) launches: RefCell<BTreeMap<ApplicationId, watch::Sender<Option<Launched>>>>,
    /// Tells the nodes to say goodbye.
    pub(crate) is_over: Cell<bool>,
    endings: RefCell<BinaryHeap<Reverse<(Instant, Place)>>>,
    no_diagnostics: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub(crate) host: RefCell<Host>,
    pub(crate) changed: Notify,
}

/// Where a container runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    node: usize,
    key: Revision,
}

#[derive(Clone)]
pub(crate) struct Launched {
    pub(crate) container: Container,
    pub(crate) token: Token,
    pub(crate) place: Place,
}

impl World {
    pub(crate) fn new(managers: Vec<Manager>, nodes: usize) -> Self {
        Self {
            dialler: Dialler::new(managers.len()),
            managers,
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            tally: RefCell::default(),
            launches: RefCell::default(),
            is_over: Cell::new(false),
            endings: RefCell::default(),
            no_diagnostics: "".into(),
        }
    }

    /// `None` if its node is not one of this simulation's.
    pub(crate) fn start(&self, container: &Container, queue: Option<usize>) -> Option<Place> {
        let index = node_index(&container.node)?;
        let node = self.nodes.get(index)?;
        let key = node.host.borrow_mut().start(container, queue);
        self.tally.borrow_mut().hold(&container.size, queue, 1);
        node.changed.notify_one();
        Some(Place { node: index, key })
    }

    /// The order may be repeated.
    pub(crate) fn start_master(&self, MasterLaunch { claim, token, .. }: MasterLaunch) {
        let (container, launches) = (claim.container, self.launches.borrow());
        let Some(launch) = launches.get(&container.id.application()) else { return };
        let is_new = launch.borrow().as_ref().is_none_or(|last| last.container.id < container.id);
        if is_new && let Some(place) = self.start(&container, None) {
            launch.send_replace(Some(Launched { container, token, place }));
        }
    }

    pub(crate) fn end(&self, node: usize, key: Revision, exit: ExitStatus, diagnostics: Arc<str>) {
        let node = &self.nodes[node];
        if let Some(ended) = node.host.borrow_mut().end(key, exit, diagnostics) {
            self.tally.borrow_mut().hold(&ended.held.size, ended.queue, -1);
            node.changed.notify_one();
        }
    }

    pub(crate) fn succeed(&self, Place { node, key }: Place) {
        self.end(node, key, ExitStatus::SUCCESS, self.no_diagnostics.clone());
    }

    pub(crate) fn succeed_at(&self, moment: Instant, place: Place) {
        self.endings.borrow_mut().push(Reverse((moment, place)));
    }

    pub(crate) async fn end_tasks_on_time(&self) {
        loop {
            sleep(TASK_TICK).await;
            let (now, mut endings) = (Instant::now(), self.endings.borrow_mut());
            while let Some(&Reverse((_, place))) = endings.peek().filter(|Reverse((due, _))| *due <= now) {
                endings.pop();
                self.succeed(place);
            }
        }
    }
}
