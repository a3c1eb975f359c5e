//! Minimal clients, AMs and agents for the tests of the actors. They are plain values, so a test can copy them
//! at any point and go on under another leader.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use model::calls::Allocate;
use model::link::{Heartbeat, NodeHello, Order, ReportedContainer};
use model::records::{
    ApplicationId, Ask, AttemptId, Completion, Container, ContainerId, ExitStatus, NodeId, Resources,
};

use crate::testing::profile;

pub(super) const NODE_MEMORY_MB: i64 = 4096;

#[derive(Clone)]
pub(super) struct World {
    pub(super) random: Rng,
    pub(super) jobs: Vec<Job>,
    pub(super) masters: BTreeMap<AttemptId, Master>,
    pub(super) agents: Vec<Agent>,
    /// Every container that an AM has received.
    granted: BTreeSet<ContainerId>,
}

#[derive(Clone)]
pub(super) struct Job {
    pub(super) id: ApplicationId,
    pub(super) tasks: u32,
    pub(super) is_submitted: bool,
    /// Its client kills it at some point.
    pub(super) is_doomed: bool,
    pub(super) is_over: bool,
}

#[derive(Clone, Default)]
pub(super) struct Master {
    pub(super) is_registered: bool,
    /// Sent again until it is answered.
    call: Option<Allocate>,
    response_id: i32,
    tasks_left: u32,
    /// Each ask has its own request id and is made once, so a lost ask hangs and a doubled one shows.
    owed: BTreeMap<i64, u32>,
    to_ask: u32,
    to_release: Vec<ContainerId>,
    held: BTreeSet<ContainerId>,
}

#[derive(Clone)]
pub(super) struct Agent {
    pub(super) id: NodeId,
    hellos: u64,
    pub(super) running: BTreeMap<ContainerId, ReportedContainer>,
    /// Started or killed, and so never started again.
    seen: BTreeSet<ContainerId>,
    unacknowledged: BTreeMap<ContainerId, Completion>,
    unsent: Heartbeat,
}

impl World {
    pub(super) fn new(seed: u64, jobs: i32) -> Self {
        let mut random = Rng::with_seed(seed);
        let job = |number| Job {
            id: ApplicationId::new(7, number),
            tasks: random.u32(1..6),
            is_submitted: false,
            is_doomed: random.u8(..4) == 0,
            is_over: false,
        };
        let jobs = (1..=jobs).map(job).collect();
        let agents = (1..=2).map(|port| Agent::new(NodeId::new("host", port))).collect();
        Self { random, jobs, masters: BTreeMap::new(), agents, granted: BTreeSet::new() }
    }

    pub(super) fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    /// Returns whether the AM is new.
    pub(super) fn launch(&mut self, agent: usize, container: &Container) -> bool {
        let is_new = self.agents[agent].start(container);
        if is_new {
            let job = self.jobs.iter().find(|job| job.id == container.id.application()).unwrap();
            let master = Master { tasks_left: job.tasks, to_ask: job.tasks, ..Master::default() };
            assert!(self.masters.insert(container.id.attempt, master).is_none());
        }
        is_new
    }

    pub(super) fn obey(&mut self, agent: usize, order: Order) {
        match order {
            Order::Kill { id, exit, .. } => self.end(agent, id, exit),
            Order::Acknowledge(ids) => self.agents[agent].unacknowledged.retain(|id, _| !ids.contains(id)),
            Order::CleanUp(application) => {
                let ids: Vec<_> = self.agents[agent].running.keys().copied().collect();
                for id in ids.into_iter().filter(|id| id.application() == application) {
                    self.end(agent, id, ExitStatus::KILLED_AFTER_APPLICATION_END);
                }
            }
            Order::Shutdown { reason } => panic!("an agent was refused: {reason}"),
            _ => {}
        }
    }

    fn end(&mut self, agent: usize, id: ContainerId, exit: ExitStatus) {
        self.agents[agent].end(id, exit);
        if id.number == 1 {
            self.masters.remove(&id.attempt);
        }
    }

    /// Tasks succeed or fail, an AM that has finished exits, and now and then one crashes.
    pub(super) fn run_processes(&mut self, agent: usize, masters_crash: bool) {
        for id in self.agents[agent].running.keys().copied().collect::<Vec<_>>() {
            let exit = match (id.number, self.masters.contains_key(&id.attempt)) {
                (1, true) => (masters_crash && self.one_in(60)).then_some(1),
                (1, false) => Some(0),
                _ => self.one_in(3).then(|| i32::from(self.one_in(5))),
            };
            if let Some(code) = exit {
                self.end(agent, id, ExitStatus(code));
            }
        }
    }

    /// `None` once the AM has nothing left to do but finish.
    pub(super) fn next_allocate(&mut self, id: AttemptId) -> Option<Allocate> {
        let long_poll_ms = self.random.u32(..2) * 300;
        let master = self.masters.get_mut(&id).filter(|master| master.tasks_left > 0)?;
        if master.call.is_none() {
            let response_id = master.response_id;
            let releases = std::mem::take(&mut master.to_release);
            let mut call = Allocate { response_id, releases, long_poll_ms, ..Allocate::default() };
            if master.to_ask > 0 {
                let request_id = response_id.into();
                let count = self.random.u32(1..=master.to_ask);
                master.to_ask -= count;
                master.owed.insert(request_id, count);
                call.asks.push(Ask { request_id, ..Ask::anywhere(1, Resources::new(1024, 1), count) });
            }
            master.call = Some(call);
        }
        master.call.clone()
    }

    pub(super) fn receive(
        &mut self,
        id: AttemptId,
        response_id: i32,
        granted: &[Container],
        completions: &[Completion],
    ) {
        let Some(master) = self.masters.get_mut(&id) else { return };
        assert_eq!(response_id, master.response_id + 1);
        master.response_id = response_id;
        master.call = None;
        for container in granted {
            assert!(self.granted.insert(container.id), "{} was granted twice", container.id);
            let owed = master.owed.get_mut(&container.request_id).unwrap();
            *owed = owed.checked_sub(1).expect("no more is granted than was asked for");
            master.held.insert(container.id);
            // One container in ten is released after its start, and one in ten without a start.
            let draw = self.random.usize(..10);
            if draw < 2 {
                master.to_release.push(container.id);
            }
            if draw != 1 {
                self.agents.iter_mut().find(|agent| agent.id == container.node).unwrap().start(container);
            }
        }
        for completion in completions {
            assert!(master.held.remove(&completion.id), "{} was completed twice", completion.id);
            match completion.exit {
                ExitStatus::SUCCESS => master.tasks_left -= 1,
                _ => master.to_ask += 1,
            }
        }
        if master.tasks_left == 0 {
            assert!(master.held.is_empty() && master.owed.values().all(|owed| *owed == 0));
        }
    }
}

impl Agent {
    fn new(id: NodeId) -> Self {
        Self {
            id,
            hellos: 0,
            running: BTreeMap::new(),
            seen: BTreeSet::new(),
            unacknowledged: BTreeMap::new(),
            unsent: Heartbeat::default(),
        }
    }

    fn start(&mut self, container: &Container) -> bool {
        let is_new = self.seen.insert(container.id);
        if is_new {
            let Container { id, version, size, execution, .. } = container.clone();
            self.running.insert(id, ReportedContainer { id, version, size, execution });
            self.unsent.containers.push(self.running[&id].clone());
        }
        is_new
    }

    fn end(&mut self, id: ContainerId, exit: ExitStatus) {
        self.seen.insert(id);
        if self.running.remove(&id).is_some() {
            self.unacknowledged.insert(id, Completion::new(id, exit, ""));
            self.unsent.containers.retain(|container| container.id != id);
            self.unsent.completed.push(Completion::new(id, exit, ""));
        }
    }

    pub(super) fn hello(&mut self) -> Box<NodeHello> {
        self.hellos += 1;
        self.unsent = Heartbeat::default();
        let heartbeat = Heartbeat {
            containers: self.running.values().cloned().collect(),
            completed: self.unacknowledged.values().cloned().collect(),
            ..Heartbeat::default()
        };
        let applications = self.running.keys().map(|id| id.application()).collect();
        Box::new(NodeHello {
            has_joined: false,
            id: self.id.clone(),
            sequence: self.hellos,
            profile: profile(NODE_MEMORY_MB),
            heartbeat,
            applications,
        })
    }

    pub(super) fn heartbeat(&mut self) -> Heartbeat {
        std::mem::take(&mut self.unsent)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty() && self.unacknowledged.is_empty()
    }
}
