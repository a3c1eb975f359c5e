//! The scheduler as an actor: events become calls on the `scheduler` crate, and its notices become messages.

mod notices;
mod tidings;

use std::sync::Arc;
use std::time::Duration;

use model::calls::Allocate;
use model::link::ReportedContainer;
use model::records::{
    ApplicationId, AttemptId, Completion, NodeId, NodeState, Now, Resources, Submission, UpdateError,
};
use scheduler::queues::{self, QueueSource};
use scheduler::{NodeSpec, Scheduler, User};
use tidings::Tidings;

use crate::application::{self, Charter};
use crate::machine::{Address, Bulletin, Effect, Machine, Message, Output, Responder, Step};
use crate::state::Decision;
use crate::{attempt, catalog, node};

/// Bounds one pass, so that a large ask holds up no other input.
const GRANTS_PER_PASS: usize = 4096;

/// Reports get fresh wait reasons at most this often, and less often the more applications wait.
const EXPLAIN_INTERVAL: Duration = Duration::from_millis(100);
const EXPLAIN_INTERVAL_PER_APPLICATION: Duration = Duration::from_millis(1);

/// A query or an administrative change, which replies by itself.
pub(crate) type Task = Box<dyn FnOnce(&mut Scheduler, &mut Step) + Send>;

pub(crate) enum Event {
    /// A new leader's settings.
    Configure(Arc<QueueSource>),
    Vet {
        submission: Box<Submission>,
        user: User,
        reply: Responder<()>,
    },
    StartAttempt {
        id: AttemptId,
        charter: Arc<Charter>,
        avoid: Vec<String>,
    },
    /// An allocate call, or nothing new for a held one. It is answered after the next pass.
    Exchange(AttemptId, Option<Box<Allocate>>),
    StopGranting(AttemptId),
    EndAttempt {
        id: AttemptId,
        keep_running: bool,
    },
    RemoveApplication(ApplicationId),
    Move {
        id: ApplicationId,
        queue: String,
        caller: User,
        reply: Responder<()>,
    },
    Prioritise {
        id: ApplicationId,
        priority: i32,
        caller: User,
        reply: Responder<i32>,
    },
    Node(NodeId, NodeEvent),
    Run(Task),
    /// Every other message of the wave has been handled.
    Pass,
    Wake,
}

impl Event {
    /// These are frequent, and could as well have come first.
    fn may_overtake_reports(&self) -> bool {
        matches!(
            self,
            Self::Exchange(..) | Self::Wake | Self::Node(_, NodeEvent::Report { whole: false, .. })
        )
    }
}

pub(crate) enum NodeEvent {
    Usable(NodeSpec),
    Unusable(NodeState),
    /// An admin's size, in place of the one that it was made usable with.
    Resized(Resources),
    /// It may hold no more than its size any longer.
    Shed,
    /// A draining node has been heard from.
    Draining,
    Accepting(bool),
    Queued(u32),
    Report {
        held: Vec<ReportedContainer>,
        completed: Vec<Completion>,
        whole: bool,
    },
}

pub(crate) struct Scheduling {
    scheduler: Scheduler,
    /// The allocate calls that wait for the pass.
    exchanges: Vec<(AttemptId, Vec<UpdateError>)>,
    tidings: Tidings,
    waits_are_stale: bool,
    next_explanation: Duration,
}

impl Scheduling {
    pub(crate) fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            exchanges: Vec::new(),
            tidings: Tidings::default(),
            waits_are_stale: true,
            next_explanation: Duration::ZERO,
        }
    }

    fn start_attempt(&mut self, id: AttemptId, charter: &Charter, avoid: &[String], step: &mut Step) {
        if id.number == 1
            && let Err(text) = self.scheduler.add_application(&charter.admission)
        {
            return step.send(Message::Application(id.application, application::Event::Rejected(text)));
        }
        self.scheduler.start_attempt(id, avoid);
        step.send(Message::Application(id.application, application::Event::Accepted));
        step.send(Message::Attempt(id, attempt::Event::Scheduled));
    }

    fn exchange(&mut self, id: AttemptId, call: Option<&Allocate>, step: &mut Step) {
        match call.map_or(Ok(Vec::new()), |call| self.scheduler.change(id, call)) {
            Ok(update_errors) => self.exchanges.push((id, update_errors)),
            Err(refusal) => step.send(Message::Attempt(id, attempt::Event::Delivered(Err(refusal)))),
        }
    }

    fn node_event(&mut self, id: NodeId, event: NodeEvent, step: &mut Step) {
        match event {
            NodeEvent::Usable(spec) => {
                if let Err(reason) = self.scheduler.set_node(&id, &spec) {
                    step.send(Message::Node(id, node::Event::Refused(reason)));
                }
            }
            NodeEvent::Unusable(state) => self.scheduler.retire_node(&id, state),
            NodeEvent::Resized(size) => self.scheduler.resize_node(&id, &size),
            NodeEvent::Shed => self.scheduler.shed_excess(&id),
            NodeEvent::Draining => {
                self.scheduler.shrink_to_use(&id);
                if self.scheduler.ledger().node_use(&id).1 == 0 {
                    step.send(Message::Node(id, node::Event::Emptied));
                }
            }
            NodeEvent::Accepting(accepting) => self.scheduler.set_accepting(&id, accepting),
            NodeEvent::Queued(length) => self.scheduler.set_queue_length(&id, length),
            NodeEvent::Report { held, completed, whole: false } => self.tidings.add(&id, held, completed),
            NodeEvent::Report { held, completed, whole: true } => {
                completed.into_iter().for_each(|completion| self.scheduler.finish(&id, completion));
                self.scheduler.node_holds(&id, &held, true);
            }
        }
    }

    fn pass(&mut self, step: &mut Step) {
        self.scheduler.schedule(GRANTS_PER_PASS);
        self.flush(step);
        for (id, update_errors) in std::mem::take(&mut self.exchanges) {
            let delivery = self.scheduler.deliver(id);
            step.send(Message::Attempt(id, attempt::Event::Delivered(Ok((delivery, update_errors)))));
        }
        self.waits_are_stale = step.now.elapsed < self.next_explanation;
        if !self.waits_are_stale {
            self.explain(step);
        }
    }

    fn explain(&mut self, step: &mut Step) {
        let waiting = self.scheduler.waiting_applications();
        let pause = EXPLAIN_INTERVAL + EXPLAIN_INTERVAL_PER_APPLICATION * waiting.len() as u32;
        self.next_explanation = step.now.elapsed + pause;
        let waits = waiting.into_iter().map(|id| (id, self.scheduler.explain(id))).collect();
        step.output(Output::Post(Bulletin::Waits(waits)));
        step.output(Output::Post(Bulletin::Usage(self.scheduler.derived_usage())));
    }

    fn flush(&mut self, step: &mut Step) {
        let plan = self.scheduler.take_plan();
        step.decisions.extend(plan.decisions.into_iter().map(Decision::Scheduler));
        notices::send(plan.notices, step);
    }
}

impl Machine for Scheduling {
    type Event = Event;

    fn address(&self) -> Address {
        Address::Scheduler
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Scheduler(event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        self.scheduler.advance(step.now);
        // What the tidings lead to is handled before the pass, so that its replies carry them.
        let is_time_to_pass = matches!(event, Event::Pass) && self.tidings.is_empty();
        if !is_time_to_pass {
            step.effects.push(Effect::Pass);
        }
        if !event.may_overtake_reports() {
            self.tidings.tell(&mut self.scheduler);
        }
        match event {
            Event::Configure(queues) => match self.scheduler.restate(&queues) {
                Ok(warnings) => warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
                Err(problems) => tracing::error!(
                    "the settings of the last leader stay in force: {}",
                    queues::describe(&problems)
                ),
            },
            Event::Vet { submission, user, reply } => {
                let verdict = self.scheduler.vet(&submission, &user);
                step.send(Message::Catalog(catalog::Event::Submit { submission, verdict, reply }));
            }
            Event::StartAttempt { id, charter, avoid } => self.start_attempt(id, &charter, &avoid, step),
            Event::Exchange(id, call) => self.exchange(id, call.as_deref(), step),
            Event::StopGranting(id) => self.scheduler.stop_granting(id),
            Event::EndAttempt { id, keep_running } => self.scheduler.end_attempt(id, keep_running),
            Event::RemoveApplication(id) => {
                let usage = self.scheduler.remove_application(id);
                // Its containers are killed before their nodes are told to clean up.
                self.flush(step);
                step.send(Message::Application(id, application::Event::Settled(usage.map(Box::new))));
            }
            Event::Move { id, queue, caller, reply } => {
                match self.scheduler.move_application(id, &queue, &caller) {
                    Ok(queue) => step.send(Message::Application(
                        id,
                        application::Event::Moved { queue, by: caller.name, reply },
                    )),
                    Err(refusal) => step.reply(reply, Err(refusal)),
                }
            }
            Event::Prioritise { id, priority, caller, reply } => {
                match self.scheduler.set_priority(id, priority, &caller) {
                    Ok(priority) => step.send(Message::Application(
                        id,
                        application::Event::Prioritised { priority, by: caller.name, reply },
                    )),
                    Err(refusal) => step.reply(reply, Err(refusal)),
                }
            }
            Event::Node(id, event) => self.node_event(id, event, step),
            Event::Run(task) => task(&mut self.scheduler, step),
            Event::Pass if is_time_to_pass => self.pass(step),
            Event::Pass | Event::Wake => {}
        }
        self.flush(step);
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &crate::state::ClusterState) -> bool {
        *self.scheduler.ledger() == state.ledger && self.scheduler.audit().is_ok()
    }

    fn next_wake(&self, _: Now) -> Option<Duration> {
        self.scheduler
            .next_wake()
            .into_iter()
            .chain(self.waits_are_stale.then_some(self.next_explanation))
            .min()
    }
}
