//! What outlives an agent on its host: the containers' processes, and the journal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use model::records::{ContainerId, ExitStatus, NodeId};
use nm_core::{JournalRecord, NodeContainers};
use schema::Format;
use tokio::sync::Notify;

pub(super) struct Host {
    pub(super) index: usize,
    pub(super) node: NodeId,
    /// Every process that has ever started here.
    pub(super) processes: RefCell<BTreeMap<ContainerId, FakeProcess>>,
    /// Notified when a process exits.
    pub(super) exits: Notify,
    /// Notified to kill the agent.
    pub(super) crashes: Notify,
    /// How many agents have been started.
    pub(super) agent_runs: Cell<u64>,
    /// Whether an agent runs, and has no container, completion or application folder left.
    pub(super) is_clean: Cell<bool>,
    journal: RefCell<Vec<Vec<u8>>>,
}

pub(super) struct FakeProcess {
    /// Which of the host's agents started it.
    pub(super) agent_run: u64,
    /// The version of the container whose limits are in force.
    pub(super) version: i32,
    /// A task does not end by itself before it has this version. So if an update is lost, its job hangs.
    pub(super) awaited_version: i32,
    pub(super) kill: Rc<Notify>,
    pub(super) exit: Option<ExitStatus>,
}

impl Host {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            node: NodeId::new("host", index as u16 + 1),
            processes: RefCell::default(),
            exits: Notify::new(),
            crashes: Notify::new(),
            agent_runs: Cell::new(0),
            is_clean: Cell::new(false),
            journal: RefCell::default(),
        }
    }

    /// `None` if the process runs, or has never started.
    pub(super) fn exit_of(&self, id: ContainerId) -> Option<ExitStatus> {
        self.processes.borrow().get(&id)?.exit
    }

    /// `None` if the process has never started.
    pub(super) fn version_of(&self, id: ContainerId) -> Option<i32> {
        Some(self.processes.borrow().get(&id)?.version)
    }

    pub(super) fn running(&self) -> Vec<ContainerId> {
        self.processes
            .borrow()
            .iter()
            .filter(|(_, process)| process.exit.is_none())
            .map(|(id, _)| *id)
            .collect()
    }

    pub(super) fn append_to_journal(&self, records: &[JournalRecord]) {
        let encode = |record| schema::encode(Format::NEWEST, record).unwrap();
        self.journal.borrow_mut().extend(records.iter().map(encode));
    }

    pub(super) fn rewrite_journal(&self, containers: NodeContainers) {
        self.journal.borrow_mut().clear();
        self.append_to_journal(&[JournalRecord::Snapshot(Box::new(containers))]);
    }

    pub(super) fn read_journal(&self) -> NodeContainers {
        let mut containers = NodeContainers::default();
        for bytes in self.journal.borrow().iter() {
            containers.apply(schema::decode(Format::NEWEST, bytes).unwrap());
        }
        containers
    }
}
