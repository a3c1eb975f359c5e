//! The shape of every state machine: an event and the time go in, and a [`Step`] comes out.

use std::sync::Arc;
use std::time::Duration;

use model::records::{AttemptId, Now, Refusal, Timestamp};
use schema::Format;

use super::{Address, Message, Output, Responder};
use crate::records::{AcceptedSubmission, ApplicationRecord, AttemptRecord, time_until};
use crate::state::{ClusterState, Decision};

/// The wall clock may be set while a deadline is pending, so it is read again this often.
const WALL_CLOCK_RECHECK: Duration = Duration::from_secs(3);

pub trait Machine: Unpin + 'static {
    type Event: Send + 'static;

    fn address(&self) -> Address;

    /// Wraps `event` in a message that is addressed to this machine.
    fn addressed(&self, event: Self::Event) -> Message;

    fn on(&mut self, event: Self::Event, step: &mut Step);

    /// When the machine next needs a wake event, on the [`Now::elapsed`] scale. An early wake is harmless.
    fn next_wake(&self, now: Now) -> Option<Duration>;

    /// Whether the machine has nothing more to decide. Its actor then stops.
    fn has_finished(&self) -> bool {
        false
    }

    /// Whether a machine that a new leader rebuilt from `state` would hold the same record.
    fn agrees_with(&self, state: &ClusterState) -> bool;
}

/// The time at which one event is handled, and everything that the event leads to.
#[derive(Default)]
pub struct Step {
    pub now: Now,
    /// The cluster's format. A decision that needs a later format cannot be logged.
    pub format: Format,
    pub decisions: Vec<Decision>,
    /// The actors to start. They start before any of `messages` is sent.
    pub children: Vec<Child>,
    pub messages: Vec<Message>,
    /// These leave the process once everything that has been decided so far is applied.
    pub outputs: Vec<Output>,
    /// Whether a scheduling pass must run once the wave's other messages have been handled.
    pub needs_pass: bool,
}

/// An actor that a machine asks to have started.
pub enum Child {
    /// `node_changes` is the number of node changes that the cluster logged before the application.
    Application {
        record: Box<ApplicationRecord>,
        node_changes: u64,
    },
    Attempt {
        id: AttemptId,
        record: Box<AttemptRecord>,
        accepted: Arc<AcceptedSubmission>,
    },
}

impl Step {
    pub fn new(now: Now, format: Format) -> Self {
        Self { now, format, ..Self::default() }
    }

    pub fn send(&mut self, message: Message) {
        self.messages.push(message);
    }

    pub(crate) fn output(&mut self, output: Output) {
        self.outputs.push(output);
    }

    pub(crate) fn reply<T: Send + 'static>(&mut self, to: Responder<T>, result: Result<T, Refusal>) {
        self.output(to.answer(result));
    }
}

/// The first instant at which strictly more than `interval` has passed.
pub(crate) fn expiry(since: Duration, interval: Duration) -> Duration {
    since.saturating_add(interval).saturating_add(Duration::from_millis(1))
}

/// When to wake, on the [`Now::elapsed`] scale, for a deadline that is a wall time.
pub(crate) fn wake_for_wall_time(deadline: Timestamp, now: Now) -> Duration {
    now.elapsed + time_until(deadline, now.wall).min(WALL_CLOCK_RECHECK)
}
