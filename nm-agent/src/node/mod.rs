//! The node's decisions: which containers it accepts, when each starts, and which give way.
//!
//! It has no clock and does no I/O. Each event adds records and effects to a [`Step`]; the agent journals the
//! records before any effect reaches a container, an AM or the RM.

mod ledger;
mod queues;
mod reports;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use model::link::Order;
use model::records::{
    ApplicationId, Completion, Container, ContainerClaim, ContainerId, ExitStatus, MemoryUse, Resources,
    RunCost, Signal, Timestamp,
};

pub(crate) use self::ledger::{Ending, Launch, Ledger, Live, MasterFacts, Record, Site, Stage};
use crate::enforce::Process;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) capacity: Resources,
    pub(crate) queue: QueuePolicy,
    /// Whether an opportunistic container that must give way is paused, rather than killed.
    pub(crate) pauses: bool,
    pub(crate) token_lifetime_ms: i64,
}

/// Which opportunistic containers the node takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum QueuePolicy {
    /// Any, while fewer than this many wait.
    ByLength(u32),
    /// Those that fit beside everything that runs or waits.
    ByResources,
}

pub(crate) struct Step {
    pub(crate) now: Timestamp,
    pub(crate) records: Vec<Record>,
    pub(crate) effects: Vec<Effect>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    Accepted(ContainerClaim),
    /// Answered by [`Node::localized`] or [`Node::ended`].
    Localize(ContainerId),
    /// Answered by [`Node::placed`], [`Node::started`] and [`Node::ended`].
    Launch(ContainerId),
    /// Takes over a container that an earlier agent launched.
    Adopt(ContainerId),
    /// Its size or type has changed, or it is to pause, resume or stop.
    Steer(ContainerId),
    Signal(ContainerId, Signal),
    Ended(Completion),
    /// Answered by [`Node::cleaned_up`].
    CleanUp(ApplicationId),
}

/// A running container's latest measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gauge {
    pub(crate) memory: MemoryUse,
    pub(crate) cores: f32,
    /// The version of the container whose limits were in force.
    pub(crate) version: i32,
}

pub(crate) struct Node {
    policy: Policy,
    ledger: Ledger,
    /// Localised or paused, and waiting for room.
    guaranteed: VecDeque<ContainerId>,
    opportunistic: VecDeque<ContainerId>,
    gauges: BTreeMap<ContainerId, Gauge>,
    is_leaving: bool,
}

impl Step {
    pub(crate) fn at(now: Timestamp) -> Self {
        Self { now, records: Vec::new(), effects: Vec::new() }
    }
}

impl Node {
    pub(crate) fn new(policy: Policy, ledger: Ledger) -> Self {
        let (guaranteed, opportunistic, gauges) = Default::default();
        Self { policy, ledger, guaranteed, opportunistic, gauges, is_leaving: false }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn record(&mut self, record: Record, step: &mut Step) {
        step.records.push(record.clone());
        self.ledger.apply(record);
    }

    /// Until when a token that exists now can be valid.
    fn token_horizon(&self, step: &Step) -> Timestamp {
        step.now.saturating_add(self.policy.token_lifetime_ms)
    }

    /// Picks up where the ledger leaves off.
    pub(crate) fn recover(&mut self, step: &mut Step) {
        for (id, live) in self.ledger.live.clone() {
            if live.site.is_none() {
                self.rewind(id, step);
                continue;
            }
            step.effects.push(Effect::Adopt(id));
            if live.stage == Stage::Paused && live.stop.is_none() {
                self.queue_of(live.claim.container.execution).push_back(id);
            }
        }
        for id in self.ledger.applications.clone() {
            self.clean_up_if_done(id, step);
        }
        self.schedule(step);
    }

    /// The container's process was never started, so it begins again.
    pub(crate) fn rewind(&mut self, id: ContainerId, step: &mut Step) {
        self.dequeue(id);
        self.record(Record::Rewound(id), step);
        match self.ledger.live.get(&id).and_then(|live| live.stop.clone()) {
            Some(ending) => self.finish(id, ending, None, step),
            None => step.effects.push(Effect::Localize(id)),
        }
    }

    /// What it was to use has gone before it could start. Others may take its room meanwhile.
    pub(crate) fn begin_again(&mut self, id: ContainerId, step: &mut Step) {
        self.rewind(id, step);
        self.schedule(step);
    }

    pub(crate) fn obey(&mut self, order: Order, step: &mut Step) {
        match order {
            Order::StartMaster(master) => self.start_master(*master, step),
            Order::Kill { id, exit, diagnostics } => {
                if !self.ledger.finished.contains_key(&id.application()) {
                    self.record(Record::Barred(id, self.token_horizon(step)), step);
                }
                self.stop(id, Ending { exit, diagnostics }, step);
            }
            Order::Update(container) => self.pushed(*container, step),
            Order::Signal { id, signal } => step.effects.push(Effect::Signal(id, signal)),
            Order::Acknowledge(ids) if ids.is_empty() => {}
            Order::Acknowledge(ids) => self.record(Record::Acknowledged(ids), step),
            Order::CleanUp(id) => self.application_ended(id, step),
            Order::LimitQueue(limit) => self.limit_queue(limit as usize, step),
            Order::Resize(capacity) => {
                self.policy.capacity = capacity;
                self.schedule(step);
            }
            // These concern the connection.
            Order::Welcome { .. }
            | Order::Enrol(_)
            | Order::Pace(_)
            | Order::TryElsewhere { .. }
            | Order::Shutdown { .. } => {}
        }
    }

    fn pushed(&mut self, container: Container, step: &mut Step) {
        let Container { id, version, .. } = container;
        match self.ledger.live.get(&id) {
            Some(live) if version > live.claim.container.version => self.change(container, step),
            None if self.ledger.foretold.get(&id).is_none_or(|&(known, _)| version > known) => {
                self.record(Record::Foretold(id, version, self.token_horizon(step)), step);
            }
            _ => {}
        }
    }

    fn application_ended(&mut self, application: ApplicationId, step: &mut Step) {
        let diagnostics = "Container killed because its application has ended";
        let ending = Ending::new(ExitStatus::KILLED_AFTER_APPLICATION_END, diagnostics);
        self.stop_each(|id| id.application() == application, &ending, step);
        self.record(Record::Finished(application, self.token_horizon(step)), step);
        self.clean_up_if_done(application, step);
    }

    fn clean_up_if_done(&self, id: ApplicationId, step: &mut Step) {
        let Ledger { finished, applications, live, .. } = &self.ledger;
        let is_busy = || live.keys().any(|container| container.application() == id);
        if finished.contains_key(&id) && applications.contains(&id) && !is_busy() {
            step.effects.push(Effect::CleanUp(id));
        }
    }

    pub(crate) fn cleaned_up(&mut self, id: ApplicationId, step: &mut Step) {
        self.record(Record::CleanedUp(id), step);
    }

    /// Stops every container, and takes no more.
    pub(crate) fn leave(&mut self, step: &mut Step) {
        self.is_leaving = true;
        let ending = Ending::new(ExitStatus::ABORTED, "Container killed because its node is shutting down");
        self.stop_each(|_| true, &ending, step);
    }

    fn stop_each(&mut self, is_chosen: impl Fn(&ContainerId) -> bool, ending: &Ending, step: &mut Step) {
        let ids: Vec<ContainerId> = self.ledger.live.keys().copied().filter(is_chosen).collect();
        ids.into_iter().for_each(|id| self.condemn(id, ending.clone(), step));
        self.schedule(step);
    }

    pub(crate) fn stop(&mut self, id: ContainerId, ending: Ending, step: &mut Step) {
        self.condemn(id, ending, step);
        self.schedule(step);
    }

    /// A container with processes keeps its room until they are gone.
    fn condemn(&mut self, id: ContainerId, ending: Ending, step: &mut Step) {
        let Some(live) = self.ledger.live.get(&id).filter(|live| live.stop.is_none()) else { return };
        if live.stage == Stage::Waiting {
            return self.finish(id, ending, None, step);
        }
        self.dequeue(id);
        self.record(Record::Stopping(id, ending), step);
        step.effects.push(Effect::Steer(id));
    }

    pub(crate) fn placed(&mut self, id: ContainerId, site: Site, step: &mut Step) {
        self.record(Record::Placed(id, Box::new(site)), step);
    }

    pub(crate) fn started(&mut self, id: ContainerId, root: Process, step: &mut Step) {
        self.record(Record::Started(id, root), step);
    }

    pub(crate) fn measured(&mut self, id: ContainerId, gauge: Gauge) {
        if self.ledger.live.contains_key(&id) {
            self.gauges.insert(id, gauge);
        }
    }

    /// Its processes are gone, or it could not be started.
    pub(crate) fn ended(&mut self, id: ContainerId, ending: Ending, cost: Option<RunCost>, step: &mut Step) {
        self.finish(id, ending, cost, step);
        self.schedule(step);
    }

    fn finish(&mut self, id: ContainerId, ending: Ending, cost: Option<RunCost>, step: &mut Step) {
        let Some(live) = self.ledger.live.get(&id) else { return };
        let Ending { exit, diagnostics } = live.stop.clone().unwrap_or(ending);
        let completion = Completion { id, exit, diagnostics, cost };
        self.dequeue(id);
        self.gauges.remove(&id);
        self.record(Record::Ended(completion.clone()), step);
        step.effects.push(Effect::Ended(completion));
        self.clean_up_if_done(id.application(), step);
    }

    pub(crate) fn forget_expired(&mut self, now: Timestamp) {
        self.ledger.forget_expired(now);
    }
}
