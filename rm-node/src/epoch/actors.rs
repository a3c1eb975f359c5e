//! The actors of one epoch, driven a wave at a time. No clock, socket or disk is in reach of them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use model::records::Now;
use scheduler::Scheduler;

use super::Wave;
use super::switchboard::Switchboard;
use crate::application::{self, Application};
use crate::attempt::{self, Attempt};
use crate::catalog::{Catalog, KeySource};
use crate::machine::{Address, Message};
use crate::node::Node;
use crate::roster::Roster;
use crate::scheduling::{self, Scheduling};
use crate::settings::Policy;
use crate::state::ClusterState;

/// Dropping this stops every actor.
pub(super) struct Actors(pub(super) Rc<RefCell<Switchboard>>);

impl Actors {
    /// Starts an actor for everything in `state` that has not ended. The messages belong in the first wave.
    pub(super) fn rebuild(
        state: &ClusterState,
        policy: &Arc<Policy>,
        new_key: KeySource,
        now: Now,
    ) -> (Self, Vec<Message>) {
        let catalog = Catalog::new(state, policy.clone(), new_key);
        let scheduling = Scheduling::new(Scheduler::rebuild(state.ledger.clone(), policy.timers(), now));
        let shared = Switchboard::new(
            catalog,
            Roster::new(state, policy.clone()),
            scheduling,
            policy.clone(),
            state.format,
        );
        let mut switchboard = shared.borrow_mut();
        let mut first = Vec::from([Address::Catalog, Address::Roster, Address::Scheduler].map(Message::wake));
        for (id, record) in &state.nodes {
            switchboard.spawn_node(Node::new(id.clone(), Some(record.clone()), policy.clone()));
            first.push(Message::wake(Address::Node(id.clone())));
        }
        for (id, application) in state.applications.iter().filter(|(_, record)| !record.phase.has_ended()) {
            switchboard.spawn_application(Application::new((**application).clone(), policy.clone()));
            first.push(Message::wake(Address::Application(*id)));
            if state.overtaken.contains(id) {
                let text = Some(
                    "The cluster was restored from a backup, or recovered from an earlier state, in which this \
                     application had not ended"
                        .to_owned(),
                );
                first.push(Message::Application(*id, application::Event::Kill { text, reply: None }));
            }
            for (id, record) in state.attempts_of(*id).filter(|(_, record)| !record.state.has_ended()) {
                let charter = application.charter.clone();
                switchboard.spawn_attempt(Attempt::new(*id, (**record).clone(), charter, policy.clone()));
                first.push(Message::Attempt(*id, attempt::Event::Resume));
            }
        }
        drop(switchboard);
        (Self(shared), first)
    }

    /// Delivers the inputs, and returns once nothing is half-way through an event.
    pub(super) async fn run_wave(&self, now: Now, inputs: impl IntoIterator<Item = Message>) -> Wave {
        self.0.borrow_mut().now = now;
        inputs.into_iter().for_each(|message| self.0.borrow_mut().send(message));
        loop {
            poll_fn(|context| self.0.borrow_mut().poll_quiet(context)).await;
            let mut switchboard = self.0.borrow_mut();
            if !std::mem::take(&mut switchboard.wants_pass) {
                return std::mem::take(&mut switchboard.wave);
            }
            switchboard.send(Message::Scheduler(scheduling::Event::Pass));
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.0.borrow().timers.earliest()
    }

    /// A wake message for one actor whose time has come.
    pub(super) fn take_due(&self, now: Now) -> Option<Message> {
        self.0.borrow_mut().timers.take_due(now.elapsed).map(Message::wake)
    }
}
