//! The actors of one epoch, driven one wave at a time. No clock, socket or disk is in their reach.
//!
//! ```text
//! credentials     renewal     application registry     node registry     scheduler
//!                               `- application           `- node
//!                                    `- attempt
//! ```
//!
//! Each is an actix actor that owns one state machine, and a parent starts its children. A wave is a set of inputs
//! and all the messages that they cause. Every message holds a sender of the wave's channel, and handlers put
//! their results into that channel, so the wave is complete when the channel closes.
//!
//! All actors run on one thread. The scheduler does most of the work anyway, and a simulation's seed must replay.

#[cfg(test)]
mod pipeline_tests;
mod roles;
mod roots;
#[cfg(test)]
mod scenario_tests;
mod shell;
#[cfg(test)]
mod test_comparison;
#[cfg(test)]
mod test_peers;
#[cfg(test)]
mod tests;
mod timers;
mod wave;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use model::records::Now;
use rm_core::events::{Message, Output, SchedulerEvent};
use rm_core::policy::Policy;
use rm_core::records::KeySource;
use rm_core::state::{ClusterState, Decision};
use schema::Format;

use self::roots::Roots;
use self::shell::Forward;
use self::timers::Timers;
use self::wave::Wave;

/// Everything that a set of inputs led to.
#[derive(Default)]
pub(crate) struct WaveResult {
    pub(crate) decisions: Vec<Decision>,
    pub(crate) outputs: Vec<Output>,
}

/// Dropping this stops every actor.
pub(crate) struct Actors {
    roots: Rc<Roots>,
    format: Format,
    timers: Timers,
}

impl Actors {
    /// Starts an actor for everything in `state` that has not ended. The first wave must bring them the
    /// messages of `resume_messages`.
    pub(crate) fn start(state: &ClusterState, policy: &Arc<Policy>, new_key: KeySource, now: Now) -> Self {
        let roots = Roots::start(state, policy, new_key, now);
        Self { roots, format: state.format, timers: Timers::default() }
    }

    /// Delivers the inputs, and returns once no actor is half-way through an event.
    pub(crate) async fn run_wave(&mut self, now: Now, mut inputs: Vec<Message>) -> WaveResult {
        let mut result = WaveResult::default();
        while !inputs.is_empty() {
            let (wave, mut channel) = Wave::open(now, self.format);
            self.deliver(std::mem::take(&mut inputs), wave);
            let mut needs_pass = false;
            while let Some(handled) = channel.recv().await {
                result.decisions.extend(handled.decisions);
                result.outputs.extend(handled.outputs);
                needs_pass |= handled.needs_pass;
                if let Some((address, deadline)) = handled.timer {
                    self.timers.set(address, deadline);
                }
            }
            if needs_pass {
                inputs.push(Message::Scheduler(SchedulerEvent::Pass));
            }
        }
        result
    }

    /// Each registry gets the inputs for its descendants in one message, which is much cheaper than one for each.
    fn deliver(&self, inputs: Vec<Message>, wave: Wave) {
        let mut for_applications = Vec::new();
        let mut for_nodes = Vec::new();
        let mut for_roots = Vec::new();
        for message in inputs {
            match message {
                Message::Application(..) | Message::Attempt(..) => for_applications.push(message),
                Message::Node(..) => for_nodes.push(message),
                _ => for_roots.push(message),
            }
        }
        if !for_applications.is_empty() {
            self.roots.application_registry.do_send(Forward(for_applications, wave.clone()));
        }
        if !for_nodes.is_empty() {
            self.roots.node_registry.do_send(Forward(for_nodes, wave.clone()));
        }
        // These come last, so that an agent's new connection does not overtake the last reports of its old one.
        for message in for_roots {
            self.roots.send(message, &wave);
        }
    }

    /// The earliest deadline of any actor.
    pub(crate) fn next_wake(&self) -> Option<Duration> {
        self.timers.earliest()
    }

    /// Returns a wake message for one actor whose deadline has come.
    pub(crate) fn take_due(&mut self, now: Now) -> Option<Message> {
        self.timers.take_due(now.elapsed).map(Message::wake)
    }
}

impl Drop for Actors {
    fn drop(&mut self) {
        self.roots.stop();
    }
}
