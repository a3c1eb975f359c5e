//! The shape of every state machine: an event and the time go in; decisions and effects come out.

mod message;
mod output;

use std::time::Duration;

pub(crate) use message::{Address, Message};
use model::records::{Now, Refusal};
pub(crate) use output::{Bulletin, Directive, Link, Output, Responder};
use schema::Format;

use crate::application::Application;
use crate::attempt::Attempt;
use crate::state::Decision;

pub(crate) trait Machine: Unpin + 'static {
    type Event: Send + 'static;

    fn address(&self) -> Address;

    /// The message that carries `event` to this machine.
    fn addressed(&self, event: Self::Event) -> Message;

    fn on(&mut self, event: Self::Event, step: &mut Step);

    /// When it next needs a wake event, on the [`Now::elapsed`] scale. Early wakes are harmless.
    fn next_wake(&self, now: Now) -> Option<Duration>;

    /// Whether it has nothing more to decide. Its actor then stops.
    fn is_spent(&self) -> bool {
        false
    }

    /// Whether a machine rebuilt from `state` would hold the same record.
    #[cfg(test)]
    fn agrees_with(&self, state: &crate::state::ClusterState) -> bool;
}

/// What one event led to.
pub(crate) struct Step {
    pub(crate) now: Now,
    /// The cluster's format. A decision that needs a later one cannot be logged.
    pub(crate) format: Format,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) effects: Vec<Effect>,
}

pub(crate) enum Effect {
    Send(Message),
    SpawnApplication(Box<Application>),
    SpawnAttempt(Box<Attempt>),
    /// Run the scheduler once the other messages of this wave have been handled.
    Pass,
    /// Leaves the process once everything decided so far is applied.
    Output(Output),
}

impl Step {
    pub(crate) fn new(now: Now, format: Format) -> Self {
        Self { now, format, decisions: Vec::new(), effects: Vec::new() }
    }

    pub(crate) fn send(&mut self, message: Message) {
        self.effects.push(Effect::Send(message));
    }

    pub(crate) fn output(&mut self, output: Output) {
        self.effects.push(Effect::Output(output));
    }

    pub(crate) fn reply<T: Send + 'static>(&mut self, to: Responder<T>, result: Result<T, Refusal>) {
        self.output(to.answer(result));
    }
}

/// The first instant at which strictly more than `interval` has passed.
pub(crate) fn expiry(since: Duration, interval: Duration) -> Duration {
    since.saturating_add(interval).saturating_add(Duration::from_millis(1))
}
