//! Puts each message in its actor's mailbox, and collects what the present wave decides.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use actix::Addr;
use model::records::{ApplicationId, AttemptId, NodeId, Now};
use rustc_hash::FxHashMap;
use schema::Format;

use super::Wave;
use super::actor::{Mail, Shell};
use super::timers::Timers;
use crate::application::Application;
use crate::attempt::Attempt;
use crate::catalog::Catalog;
use crate::machine::{Address, Effect, Machine, Message, Step};
use crate::node::{self, Node};
use crate::roster::Roster;
use crate::scheduling::Scheduling;
use crate::settings::Policy;

pub(super) struct Switchboard {
    itself: Weak<RefCell<Self>>,
    policy: Arc<Policy>,
    pub(super) catalog: Addr<Shell<Catalog>>,
    pub(super) roster: Addr<Shell<Roster>>,
    pub(super) scheduler: Addr<Shell<Scheduling>>,
    pub(super) applications: FxHashMap<ApplicationId, Addr<Shell<Application>>>,
    pub(super) attempts: FxHashMap<AttemptId, Addr<Shell<Attempt>>>,
    pub(super) nodes: FxHashMap<NodeId, Addr<Shell<Node>>>,
    /// Messages that are in a mailbox or being handled.
    in_flight: usize,
    on_quiet: Option<Waker>,
    pub(super) now: Now,
    pub(super) format: Format,
    pub(super) timers: Timers,
    pub(super) wave: Wave,
    pub(super) wants_pass: bool,
}

impl Switchboard {
    pub(super) fn new(
        catalog: Catalog,
        roster: Roster,
        scheduling: Scheduling,
        policy: Arc<Policy>,
        format: Format,
    ) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|itself| {
            RefCell::new(Self {
                itself: itself.clone(),
                policy,
                catalog: Shell::spawn(catalog, itself.clone()),
                roster: Shell::spawn(roster, itself.clone()),
                scheduler: Shell::spawn(scheduling, itself.clone()),
                applications: FxHashMap::default(),
                attempts: FxHashMap::default(),
                nodes: FxHashMap::default(),
                in_flight: 0,
                on_quiet: None,
                now: Now::default(),
                format,
                timers: Timers::default(),
                wave: Wave::default(),
                wants_pass: false,
            })
        })
    }

    pub(super) fn spawn_application(&mut self, application: Application) {
        self.applications.insert(application.id(), Shell::spawn(application, self.itself.clone()));
    }

    pub(super) fn spawn_attempt(&mut self, attempt: Attempt) {
        self.attempts.insert(attempt.id(), Shell::spawn(attempt, self.itself.clone()));
    }

    pub(super) fn spawn_node(&mut self, node: Node) {
        self.nodes.insert(node.id().clone(), Shell::spawn(node, self.itself.clone()));
    }

    pub(super) fn retire(&mut self, address: &Address) {
        self.timers.cancel(address);
        match address {
            Address::Application(id) => drop(self.applications.remove(id)),
            Address::Attempt(id) => drop(self.attempts.remove(id)),
            Address::Node(id) => drop(self.nodes.remove(id)),
            Address::Catalog | Address::Roster | Address::Scheduler => {}
        }
    }

    pub(super) fn send(&mut self, message: Message) {
        if let Message::Node(id, node::Event::Connected(..)) = &message
            && !self.nodes.contains_key(id)
        {
            self.spawn_node(Node::new(id.clone(), None, self.policy.clone()));
        }
        let mut instead = Step::new(self.now, self.format);
        let in_flight = &mut self.in_flight;
        match message {
            Message::Catalog(event) => post(&self.catalog, event, in_flight),
            Message::Roster(event) => post(&self.roster, event, in_flight),
            Message::Scheduler(event) => post(&self.scheduler, event, in_flight),
            Message::Application(id, event) => match self.applications.get(&id) {
                Some(actor) => post(actor, event, in_flight),
                None => event.undeliverable(id, &mut instead),
            },
            Message::Attempt(id, event) => match self.attempts.get(&id) {
                Some(actor) => post(actor, event, in_flight),
                None => event.undeliverable(id, &mut instead),
            },
            Message::Node(id, event) => {
                if let Some(actor) = self.nodes.get(&id) {
                    post(actor, event, in_flight);
                }
            }
        }
        self.carry_out(instead);
    }

    fn carry_out(&mut self, step: Step) {
        self.wave.decisions.extend(step.decisions);
        for effect in step.effects {
            match effect {
                Effect::Send(message) => self.send(message),
                Effect::SpawnApplication(application) => self.spawn_application(*application),
                Effect::SpawnAttempt(attempt) => self.spawn_attempt(*attempt),
                Effect::Pass => self.wants_pass = true,
                Effect::Output(output) => self.wave.outputs.push(output),
            }
        }
    }

    /// An actor has handled one message, with this result.
    pub(super) fn handled(&mut self, step: Step) {
        self.carry_out(step);
        self.in_flight -= 1;
        if let Some(waker) = self.on_quiet.take_if(|_| self.in_flight == 0) {
            waker.wake();
        }
    }

    /// Ready once no message is in flight.
    pub(super) fn poll_quiet(&mut self, context: &Context) -> Poll<()> {
        if self.in_flight == 0 {
            return Poll::Ready(());
        }
        self.on_quiet = Some(context.waker().clone());
        Poll::Pending
    }
}

/// Mailboxes need no bound of their own: a wave admits few inputs, and the next waits for quiet.
fn post<M: Machine>(actor: &Addr<Shell<M>>, event: M::Event, in_flight: &mut usize) {
    *in_flight += 1;
    actor.do_send(Mail(event));
}
