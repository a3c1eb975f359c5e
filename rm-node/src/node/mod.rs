//! A node: its state, its liveness, and the orders that go down its agent's connection.

mod admin;
mod guests;
mod numbers;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use admin::{Instruction, Terms};
use guests::Guests;
use model::link::{Health, Heartbeat, NodeHello, NodeProfile, Order, Report};
use model::pace::Pace;
use model::records::{ApplicationId, Container, ContainerId, NodeId, NodeState, Now};
pub(crate) use numbers::{NodeNumber, NodeSet};
pub(crate) use record::NodeRecord;
use scheduler::NodeSpec;

use crate::application::{self, Charter};
use crate::machine::{Address, Bulletin, Directive, Link, Machine, Message, Output, Step, expiry};
use crate::scheduling::{self, NodeEvent};
use crate::settings::Policy;
use crate::state::Decision;
use crate::{catalog, roster};

/// How long a node that has left stays in the lists.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);
/// Completions are acknowledged with the answer to the next regular heartbeat, or once there are this many.
const ACKNOWLEDGED_TOGETHER: usize = 64;

pub(crate) enum Event {
    Connected(Box<NodeHello>, Link, Terms),
    /// Those in the hello that may not know of the node, or whose order to clean up was lost.
    Holds(Vec<ApplicationId>),
    Reported(Link, Report),
    /// The cluster's size calls for this pace.
    Paced(Link, Pace),
    Disconnected(Link),
    /// The scheduler cannot use the node.
    Refused(String),
    Instructed(Instruction),
    /// The scheduler has no container left on the draining node.
    Emptied,
    Launch(Container, Arc<Charter>),
    Orders(Vec<Order>),
    CleanUp(ApplicationId),
    KeysRolled,
    Wake,
}

pub(crate) struct Node {
    id: NodeId,
    /// Absent until the node first connects, and again once it is forgotten.
    record: Option<Arc<NodeRecord>>,
    policy: Arc<Policy>,
    link: Option<Link>,
    /// The sequence number of the latest hello.
    hello: Option<u64>,
    last_heard: Duration,
    pace: Pace,
    is_silent: bool,
    /// What the scheduler was last told.
    is_accepting: bool,
    queued: u32,
    /// AMs that the agent has not reported yet. Each new connection is sent them again.
    launches: BTreeMap<ContainerId, (Container, Arc<Charter>)>,
    applications: Guests,
    unacknowledged: Vec<ContainerId>,
}

impl Node {
    pub(crate) fn new(id: NodeId, record: Option<Arc<NodeRecord>>, policy: Arc<Policy>) -> Self {
        Self {
            id,
            record,
            pace: policy.pace(0),
            policy,
            link: None,
            hello: None,
            last_heard: Duration::ZERO,
            // It may have been dead for long, and a live agent finds a new leader at once.
            is_silent: true,
            is_accepting: true,
            queued: 0,
            launches: BTreeMap::new(),
            applications: Guests::default(),
            unacknowledged: Vec::new(),
        }
    }

    pub(crate) fn id(&self) -> &NodeId {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.state.is_live())
    }

    fn is_withdrawn(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_withdrawn)
    }

    fn is_usable(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_usable())
    }

    /// A node that misses three heartbeats gets no new containers.
    fn silence(&self) -> Duration {
        self.pace.interval.saturating_mul(3)
    }

    fn tell_scheduler(&self, event: NodeEvent, step: &mut Step) {
        step.send(Message::Scheduler(scheduling::Event::Node(self.id.clone(), event)));
    }

    fn direct(&self, directives: Vec<Directive>, step: &mut Step) {
        if let Some(link) = &self.link {
            step.output(Output::Direct(link.clone(), directives));
        }
    }

    fn hang_up(&mut self, step: &mut Step) {
        if let Some(link) = self.link.take() {
            step.output(Output::HangUp(link));
        }
    }

    /// Logs the record if it differs, and keeps the scheduler and the applications in step with it.
    fn record(&mut self, mut record: Arc<NodeRecord>, step: &mut Step) {
        if self.record.as_ref() == Some(&record) {
            return;
        }
        Arc::make_mut(&mut record).changed = step.now.wall;
        let (was_usable, before) = (self.is_usable(), self.record.replace(record.clone()));
        step.decisions.push(Decision::Node(self.id.clone(), record.clone()));

        if record.is_usable() {
            let NodeProfile { rack, capacity, queue_limit, only_users, .. } = record.profile.clone();
            self.tell_scheduler(
                NodeEvent::Usable(NodeSpec { rack, capacity, queue_limit, only_users }),
                step,
            );
            if record.size.is_some() {
                self.tell_scheduler(NodeEvent::Resized(record.capacity()), step);
            }
        } else if was_usable {
            self.tell_scheduler(NodeEvent::Unusable(record.state), step);
            (self.is_accepting, self.queued) = (true, 0);
            self.launches.clear();
        }
        if before.is_some_and(|before| before.news() != record.news()) {
            step.send(Message::Catalog(catalog::Event::NodeChanged(self.id.clone(), record.news())));
        }
    }

    /// A decommissioned node stays so, however its agent goes.
    fn leave(&mut self, state: NodeState, health: Option<Health>, step: &mut Step) {
        if let Some(mut next) = self.record.as_deref().cloned().filter(|record| record.state.is_live()) {
            (next.state, next.drain, next.health) = (state, None, health.unwrap_or(next.health));
            self.record(Arc::new(next), step);
        }
        self.part(step);
    }

    fn part(&mut self, step: &mut Step) {
        self.hang_up(step);
        self.applications.clear();
        step.output(Output::Post(Bulletin::NodeGone(self.id.clone())));
    }

    fn connected(&mut self, hello: NodeHello, link: Link, terms: Terms, step: &mut Step) {
        let NodeHello { sequence, profile, heartbeat, applications, .. } = hello;
        let is_same_agent = self.record.as_ref().is_some_and(|record| record.profile.is_same_agent(&profile));
        if is_same_agent && self.link.is_some() && self.hello.is_some_and(|latest| sequence < latest) {
            return step.output(Output::HangUp(link));
        }
        self.hang_up(step);
        self.link = Some(link);
        self.hello = Some(sequence);
        self.pace = self.policy.pace(0);
        let next = NodeRecord::on_connecting(self.record.as_deref(), profile, terms);
        if next.is_barred && next.drain.is_none() {
            // A stranger leaves no record.
            return if self.record.is_some() { self.drain(next, None, step) } else { self.turn_away(step) };
        }
        let resize = next.size.as_ref().map(|_| Directive::Order(Order::Resize(next.capacity())));
        self.direct(std::iter::once(Directive::Welcome).chain(resize).collect(), step);
        self.unacknowledged.clear();
        // Those that have to be told follow, as `Holds`.
        self.applications.clear();
        applications.into_iter().for_each(|id| _ = self.applications.insert(id));
        self.heard(Arc::new(next), heartbeat, true, step);
        for (container, charter) in self.launches.values().cloned() {
            self.direct(vec![Directive::Launch { container, charter }], step);
        }
    }

    fn tell_application(&self, id: ApplicationId, number: NodeNumber, step: &mut Step) {
        step.send(Message::Application(id, application::Event::RanOn(self.id.clone(), number)));
    }

    fn heard(&mut self, mut record: Arc<NodeRecord>, heartbeat: Heartbeat, whole: bool, step: &mut Step) {
        let Heartbeat { containers: held, completed, health, queued, utilization } = heartbeat;
        (self.last_heard, self.is_silent) = (step.now.elapsed, false);

        let ended = || completed.iter().map(|completion| completion.id);
        self.unacknowledged.extend(ended());
        for id in held.iter().map(|container| container.id).chain(ended()) {
            self.launches.remove(&id);
            if self.applications.insert(id.application()) {
                self.tell_application(id.application(), record.number, step);
            }
        }
        // Before the health, so that a container that has ended keeps its own exit status.
        if whole || !held.is_empty() || !completed.is_empty() {
            self.tell_scheduler(NodeEvent::Report { held, completed, whole }, step);
        }
        let (state, is_draining) = (record.connected_state(&health), record.drain.is_some());
        if (record.state, &record.health) != (state, &health) {
            let record = Arc::make_mut(&mut record);
            (record.state, record.health) = (state, health);
        }
        self.record(record, step);
        if is_draining {
            self.tell_scheduler(NodeEvent::Draining, step);
        }
        if self.is_usable() && std::mem::replace(&mut self.queued, queued) != queued {
            self.tell_scheduler(NodeEvent::Queued(queued), step);
        }
        // An empty acknowledgement tells the agent that this leader is alive.
        if utilization.is_some() || self.unacknowledged.len() >= ACKNOWLEDGED_TOGETHER {
            let ended = std::mem::take(&mut self.unacknowledged);
            self.direct(vec![Directive::Order(Order::Acknowledge(ended))], step);
        }
        if let Some(utilization) = utilization {
            step.output(Output::Post(Bulletin::Vitals {
                node: self.id.clone(),
                heard: step.now.wall,
                utilization,
            }));
        }
    }

    fn orders(&mut self, orders: Vec<Order>, step: &mut Step) {
        for order in &orders {
            if let Order::Kill { id, .. } = order {
                self.launches.remove(id);
            }
        }
        self.direct(orders.into_iter().map(Directive::Order).collect(), step);
    }

    fn wake(&mut self, step: &mut Step) {
        self.meet_deadlines(step);
        let has_passed = |interval| step.now.elapsed >= expiry(self.last_heard, interval);
        if !self.is_live() {
            if has_passed(REMEMBERED_FOR) && !self.is_withdrawn() && self.record.take().is_some() {
                step.decisions.push(Decision::NodeForgotten(self.id.clone()));
            }
        } else if has_passed(self.policy.node_expiry) {
            self.leave(NodeState::Lost, None, step);
        } else {
            self.is_silent |= has_passed(self.silence());
        }
    }

    fn update_accepting(&mut self, step: &mut Step) {
        let has_room = self
            .record
            .as_ref()
            .is_some_and(|record| record.health.takes_new_work() && record.drain.is_none());
        let accepting = has_room && !self.is_silent;
        if self.is_usable() && std::mem::replace(&mut self.is_accepting, accepting) != accepting {
            self.tell_scheduler(NodeEvent::Accepting(accepting), step);
        }
    }
}

impl Machine for Node {
    type Event = Event;

    fn address(&self) -> Address {
        Address::Node(self.id.clone())
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Node(self.id.clone(), event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        let was_known = self.record.is_some();
        match event {
            Event::Connected(hello, link, terms) => self.connected(*hello, link, terms, step),
            // A newer hello has said everything that an older connection could.
            Event::Reported(link, _) | Event::Paced(link, _) | Event::Disconnected(link)
                if self.link.as_ref() != Some(&link) => {}
            Event::Reported(_, Report::Heartbeat(heartbeat)) => {
                if let Some(record) = self.record.clone() {
                    self.heard(record, heartbeat, false, step);
                }
            }
            Event::Paced(_, pace) => {
                self.pace = pace;
                self.direct(vec![Directive::Order(Order::Pace(pace))], step);
            }
            Event::Holds(applications) => {
                if let Some(number) = self.record.as_ref().map(|record| record.number) {
                    applications.into_iter().for_each(|id| self.tell_application(id, number, step));
                }
            }
            Event::Reported(_, Report::Goodbye) => self.leave(NodeState::Shutdown, None, step),
            Event::Disconnected(_) => (self.link, self.is_silent) = (None, true),
            Event::Refused(reason) => {
                self.direct(vec![Directive::Order(Order::Shutdown { reason: reason.clone() })], step);
                self.leave(NodeState::Shutdown, Some(Health::Bad(reason)), step);
            }
            Event::Instructed(instruction) => self.obey(instruction, step),
            Event::Emptied => self.emptied(step),
            Event::Launch(container, charter) => {
                self.launches.insert(container.id, (container.clone(), charter.clone()));
                self.direct(vec![Directive::Launch { container, charter }], step);
            }
            Event::Orders(orders) => self.orders(orders, step),
            Event::CleanUp(id) => {
                self.applications.remove(id);
                self.launches.retain(|container, _| container.application() != id);
                self.direct(vec![Directive::Order(Order::CleanUp(id))], step);
            }
            Event::KeysRolled => {
                let pace =
                    (self.pace != self.policy.pace(0)).then_some(Directive::Order(Order::Pace(self.pace)));
                self.direct(std::iter::once(Directive::Welcome).chain(pace).collect(), step);
            }
            Event::Wake => self.wake(step),
        }
        self.update_accepting(step);
        let number = self.record.as_ref().map(|record| record.number);
        if !was_known || number.is_none() {
            step.send(Message::Roster(roster::Event::Known(self.id.clone(), number)));
        }
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &crate::state::ClusterState) -> bool {
        state.nodes.get(&self.id) == self.record.as_ref()
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let interval = match (self.is_live(), self.is_silent) {
            (false, _) if self.is_withdrawn() => return None,
            (false, _) => REMEMBERED_FOR,
            (true, true) => self.policy.node_expiry,
            (true, false) => self.policy.node_expiry.min(self.silence()),
        };
        self.next_deadline(now).into_iter().chain([expiry(self.last_heard, interval)]).min()
    }

    fn is_spent(&self) -> bool {
        self.record.is_none()
    }
}
