//! What the simulated clients, AMs and nodes of one run share.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::time::Duration;

use fastrand::Rng;
use model::records::{ApplicationId, ContainerId, NodeId};

use super::host::Host;

pub(super) const NODES: usize = 2;
pub(super) const NODE_MEMORY_MB: i64 = 4096;
/// No fault begins after this time.
pub(super) const FAULTS_END: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobKind {
    /// It only runs guaranteed tasks.
    Plain,
    /// It also asks for opportunistic containers, and resizes, demotes and promotes its tasks.
    Changing,
    /// It runs inside a reservation, and never uses more than that.
    Reserved,
    /// It fills the cluster far beyond its queue's guarantee, and ends only after every other job. So those
    /// finish only if preemption works.
    Borrower,
}

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) kind: JobKind,
    pub(super) tasks: u32,
    pub(super) master_mb: i64,
    pub(super) task_mb: i64,
}

pub(super) struct Cluster {
    pub(super) managers: usize,
    /// Whether the RM sends every container update to the node itself, and not only decreases.
    pub(super) is_auto_update_on: bool,
    pub(super) hosts: Vec<Host>,
    /// The jobs that have an id.
    pub(super) jobs: RefCell<BTreeMap<ApplicationId, Job>>,
    /// Every container that an AM has received.
    pub(super) granted: RefCell<BTreeSet<ContainerId>>,
    /// How many jobs have yet to end, without the borrower.
    pub(super) unfinished_jobs: RefCell<usize>,
    /// The RM that last answered a call.
    pub(super) last_manager: RefCell<Option<String>>,
    random: RefCell<Rng>,
}

impl Cluster {
    pub(super) fn new(seed: u64, managers: usize, is_auto_update_on: bool) -> Self {
        Self {
            managers,
            is_auto_update_on,
            hosts: (0..NODES).map(Host::new).collect(),
            jobs: RefCell::default(),
            granted: RefCell::default(),
            unfinished_jobs: RefCell::new(0),
            last_manager: RefCell::default(),
            random: RefCell::new(Rng::with_seed(seed)),
        }
    }

    pub(super) fn host_of(&self, node: &NodeId) -> &Host {
        self.hosts.iter().find(|host| host.node == *node).expect("the node is one of the simulation's")
    }

    pub(super) fn job(&self, id: ApplicationId) -> Job {
        self.jobs.borrow()[&id]
    }

    pub(super) fn draw(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub(super) fn draw_millis(&self, range: impl RangeBounds<u64>) -> Duration {
        Duration::from_millis(self.draw(range))
    }

    pub(super) fn one_in(&self, odds: u64) -> bool {
        self.draw(..odds) == 0
    }
}

pub(super) fn wall_clock() -> i64 {
    turmoil::since_epoch().unwrap_or_default().as_millis() as i64
}
