//! A node: its state, its liveness, and the orders that go down its agent's connection.

mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use protocol::link::{Health, Heartbeat, NodeHello, NodeProfile, Order, Report};
use protocol::records::{ApplicationId, Container, ContainerId, NodeChange, NodeId, NodeState, Now};
pub(crate) use record::NodeRecord;
use scheduler::NodeSpec;

use crate::application::{self, Charter};
use crate::machine::{Address, Bulletin, Directive, Link, Machine, Message, Output, Step, expiry};
use crate::settings::Policy;
use crate::state::Decision;
use crate::{catalog, scheduling};

/// How long a node that has left stays in the lists.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);

pub(crate) enum Event {
    Connected(Box<NodeHello>, Link),
    Reported(Link, Report),
    Disconnected(Link),
    /// The scheduler cannot use the node.
    Refused(String),
    Launch(Container, Arc<Charter>),
    Orders(Vec<Order>),
    CleanUp(ApplicationId),
    Wake,
}

pub(crate) struct Node {
    id: NodeId,
    /// Absent until the node first connects, and again once it is forgotten.
    record: Option<Arc<NodeRecord>>,
    policy: Arc<Policy>,
    link: Option<Link>,
    /// The process and sequence number of the latest hello.
    hello: Option<(u32, u64)>,
    last_heard: Duration,
    is_silent: bool,
    /// What the scheduler was last told.
    is_accepting: bool,
    queued: u32,
    /// AMs that the agent has not reported yet. Each new connection is sent them again.
    launches: BTreeMap<ContainerId, (Container, Arc<Charter>)>,
    /// The applications that know that they ran here.
    applications: BTreeSet<ApplicationId>,
}

impl Node {
    pub(crate) fn new(id: NodeId, record: Option<Arc<NodeRecord>>, policy: Arc<Policy>) -> Self {
        Self {
            id,
            record,
            policy,
            link: None,
            hello: None,
            last_heard: Duration::ZERO,
            is_silent: false,
            is_accepting: true,
            queued: 0,
            launches: BTreeMap::new(),
            applications: BTreeSet::new(),
        }
    }

    pub(crate) fn id(&self) -> &NodeId {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.state.is_live())
    }

    fn is_usable(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_usable())
    }

    fn tell_scheduler(&self, event: scheduling::NodeEvent, step: &mut Step) {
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
    fn record(&mut self, profile: &NodeProfile, state: NodeState, health: &Health, step: &mut Step) {
        let before = self.record.clone();
        if before
            .as_ref()
            .is_some_and(|old| (&old.profile, old.state, &old.health) == (profile, state, health))
        {
            return;
        }
        let record =
            NodeRecord { profile: profile.clone(), state, health: health.clone(), changed: step.now.wall };
        let was_usable = self.is_usable();
        self.record = Some(Arc::new(record));
        step.decisions.extend(self.record.clone().map(|record| Decision::Node(self.id.clone(), record)));

        if self.is_usable() {
            let NodeProfile { rack, capacity, queue_limit, .. } = profile.clone();
            self.tell_scheduler(
                scheduling::NodeEvent::Usable(NodeSpec { rack, capacity, queue_limit }),
                step,
            );
        } else if was_usable {
            self.tell_scheduler(scheduling::NodeEvent::Unusable, step);
            (self.is_accepting, self.queued) = (true, 0);
            self.launches.clear();
        }
        if before.is_some() && was_usable != self.is_usable() {
            let change = if was_usable { NodeChange::Unusable } else { NodeChange::Usable };
            step.send(Message::Catalog(catalog::Event::NodeChanged(self.id.clone(), change)));
        }
    }

    fn leave(&mut self, state: NodeState, health: Option<Health>, step: &mut Step) {
        if let Some(record) = self.record.clone() {
            self.record(&record.profile, state, &health.unwrap_or_else(|| record.health.clone()), step);
        }
        self.hang_up(step);
        self.applications.clear();
        step.output(Output::Post(Bulletin::NodeGone(self.id.clone())));
    }

    fn connected(&mut self, hello: NodeHello, link: Link, step: &mut Step) {
        let NodeHello { sequence, profile, heartbeat, applications, .. } = hello;
        if self.hello.is_some_and(|(pid, latest)| pid == profile.pid && sequence < latest)
            && self.link.is_some()
        {
            return step.output(Output::HangUp(link));
        }
        self.hang_up(step);
        (self.link, self.hello) = (Some(link), Some((profile.pid, sequence)));
        self.direct(vec![Directive::Welcome], step);
        // An order to clean up may have been lost with the last connection.
        self.applications.clear();
        applications.into_iter().for_each(|id| self.ran(id, step));
        self.heard(&profile, heartbeat, true, step);
        let launches = self.launches.values().cloned();
        self.direct(
            launches.map(|(container, charter)| Directive::Launch { container, charter }).collect(),
            step,
        );
    }

    fn ran(&mut self, id: ApplicationId, step: &mut Step) {
        if self.applications.insert(id) {
            step.send(Message::Application(id, application::Event::RanOn(self.id.clone())));
        }
    }

    fn heard(&mut self, profile: &NodeProfile, heartbeat: Heartbeat, whole: bool, step: &mut Step) {
        let Heartbeat { containers: held, completed, health, queued, utilization } = heartbeat;
        (self.last_heard, self.is_silent) = (step.now.elapsed, false);

        let ended: Vec<ContainerId> = completed.iter().map(|completion| completion.id).collect();
        for id in held.iter().map(|container| container.id).chain(ended.iter().copied()) {
            self.launches.remove(&id);
            self.ran(id.application(), step);
        }
        // Before the health, so that a container that has ended keeps its own exit status.
        if whole || !held.is_empty() || !completed.is_empty() {
            self.tell_scheduler(scheduling::NodeEvent::Report { held, completed, whole }, step);
        }
        let state = if matches!(health, Health::Bad(_)) { NodeState::Unhealthy } else { NodeState::Running };
        self.record(profile, state, &health, step);
        if self.is_usable() && std::mem::replace(&mut self.queued, queued) != queued {
            self.tell_scheduler(scheduling::NodeEvent::Queued(queued), step);
        }
        // An empty acknowledgement tells the agent that this leader is alive.
        if !ended.is_empty() || utilization.is_some() {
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
        let has_passed = |interval| step.now.elapsed >= expiry(self.last_heard, interval);
        if !self.is_live() {
            if has_passed(REMEMBERED_FOR) && self.record.take().is_some() {
                step.decisions.push(Decision::NodeForgotten(self.id.clone()));
            }
        } else if has_passed(self.policy.node_expiry) {
            self.leave(NodeState::Lost, None, step);
        } else {
            self.is_silent |= has_passed(self.policy.node_silence());
        }
    }

    fn update_accepting(&mut self, step: &mut Step) {
        let has_room = self.record.as_ref().is_some_and(|record| record.health == Health::Good);
        let accepting = has_room && !self.is_silent;
        if self.is_usable() && std::mem::replace(&mut self.is_accepting, accepting) != accepting {
            self.tell_scheduler(scheduling::NodeEvent::Accepting(accepting), step);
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
        match event {
            Event::Connected(hello, link) => self.connected(*hello, link, step),
            // A newer hello has said everything that an older connection could.
            Event::Reported(link, _) | Event::Disconnected(link) if self.link.as_ref() != Some(&link) => {}
            Event::Reported(_, Report::Heartbeat(heartbeat)) => {
                if let Some(record) = self.record.clone() {
                    self.heard(&record.profile, heartbeat, false, step);
                }
            }
            Event::Reported(_, Report::Goodbye) => self.leave(NodeState::Shutdown, None, step),
            Event::Disconnected(_) => (self.link, self.is_silent) = (None, true),
            Event::Refused(reason) => {
                self.direct(vec![Directive::Order(Order::Shutdown { reason: reason.clone() })], step);
                self.leave(NodeState::Shutdown, Some(Health::Bad(reason)), step);
            }
            Event::Launch(container, charter) => {
                self.launches.insert(container.id, (container.clone(), charter.clone()));
                self.direct(vec![Directive::Launch { container, charter }], step);
            }
            Event::Orders(orders) => self.orders(orders, step),
            Event::CleanUp(id) => {
                self.applications.remove(&id);
                self.launches.retain(|container, _| container.application() != id);
                self.direct(vec![Directive::Order(Order::CleanUp(id))], step);
            }
            Event::Wake => self.wake(step),
        }
        self.update_accepting(step);
    }

    fn next_wake(&self, _: Now) -> Option<Duration> {
        let interval = match (self.is_live(), self.is_silent) {
            (false, _) => REMEMBERED_FOR,
            (true, true) => self.policy.node_expiry,
            (true, false) => self.policy.node_expiry.min(self.policy.node_silence()),
        };
        Some(expiry(self.last_heard, interval))
    }

    fn is_spent(&self) -> bool {
        self.record.is_none()
    }
}
