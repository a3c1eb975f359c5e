//! The channel that collects the results of one wave.

use std::time::Duration;

use model::records::Now;
use rm_core::events::{Address, Output, Step};
use rm_core::state::Decision;
use schema::Format;
use tokio::sync::mpsc;

/// Every message between actors carries a clone of this. The channel closes when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Wave {
    now: Now,
    format: Format,
    /// The channel and the mailboxes need no bound of their own, because a wave admits a bounded number of
    /// inputs, and the next wave waits until this one is complete.
    results: mpsc::UnboundedSender<Handled>,
}

/// What one handler hands to the epoch.
pub(super) struct Handled {
    pub(super) decisions: Vec<Decision>,
    pub(super) outputs: Vec<Output>,
    pub(super) needs_pass: bool,
    pub(super) timer: Option<TimerChange>,
}

/// An actor's new deadline, or `None` to cancel its timer.
pub(super) type TimerChange = (Address, Option<Duration>);

impl Wave {
    pub(super) fn open(now: Now, format: Format) -> (Self, mpsc::UnboundedReceiver<Handled>) {
        let (results, receiver) = mpsc::unbounded_channel();
        (Self { now, format, results }, receiver)
    }

    pub(super) fn new_step(&self) -> Step {
        Step::new(self.now, self.format)
    }

    /// Moves the step's decisions and outputs into the channel. An actor does this before it sends the step's
    /// messages, so that the log has each decision before those that it causes.
    pub(super) fn collect(&self, step: &mut Step, timer: Option<TimerChange>) {
        if step.decisions.is_empty() && step.outputs.is_empty() && !step.needs_pass && timer.is_none() {
            return;
        }
        let handled = Handled {
            decisions: std::mem::take(&mut step.decisions),
            outputs: std::mem::take(&mut step.outputs),
            needs_pass: step.needs_pass,
            timer,
        };
        // If the epoch has ended, nobody receives the result, and its callers try the next leader.
        let _ = self.results.send(handled);
    }
}
