//! The scheduler's machine. Events become calls on the `scheduler` crate, and its notices become messages.

mod explanations;
mod notices;
mod pending_reports;
mod requests;
#[cfg(test)]
mod tests;

use std::time::Duration;

use model::calls::Allocate;
use model::records::{AttemptId, NodeId, Now, UpdateError};
use scheduler::queues::QueueSource;
use scheduler::{Scheduler, queues};

use self::explanations::Explanations;
use self::pending_reports::PendingReports;
use crate::events::{
    Address, ApplicationEvent, ApplicationRegistryEvent, AttemptEvent, Machine, Message, NodeEvent,
    NodeUpdate, SchedulerEvent, Step,
};
use crate::policy::Policy;
use crate::records::AcceptedSubmission;
use crate::state::{ClusterState, Decision};

/// The most containers that one pass grants, so that a large ask holds up no other input.
const GRANTS_PER_PASS: usize = 4096;

pub struct Scheduling {
    scheduler: Scheduler,
    /// The allocate calls that wait for the next pass, each with the errors in its update requests.
    allocate_calls: Vec<(AttemptId, Vec<UpdateError>)>,
    pending_reports: PendingReports,
    explanations: Explanations,
}

impl Scheduling {
    pub fn new(state: &ClusterState, policy: &Policy, now: Now) -> Self {
        Self {
            scheduler: Scheduler::rebuild(state.scheduler.clone(), policy.timers(), now),
            allocate_calls: Vec::new(),
            pending_reports: PendingReports::default(),
            explanations: Explanations::new(),
        }
    }

    fn configure(&mut self, source: &QueueSource) {
        match self.scheduler.configure_as_new_leader(source) {
            Ok(warnings) => requests::log_warnings(&warnings),
            Err(problems) => {
                let problems = queues::describe(&problems);
                tracing::error!("the settings of the last leader stay in force: {problems}");
            }
        }
    }

    fn start_attempt(
        &mut self,
        id: AttemptId,
        accepted: &AcceptedSubmission,
        avoid: &[String],
        step: &mut Step,
    ) {
        if id.number == 1
            && let Err(text) = self.scheduler.add_application(&accepted.admission)
        {
            return step.send(Message::Application(id.application, ApplicationEvent::Rejected(text)));
        }
        self.scheduler.start_attempt(id, avoid);
        step.send(Message::Application(id.application, ApplicationEvent::Accepted));
        step.send(Message::Attempt(id, AttemptEvent::Scheduled));
    }

    fn allocate(&mut self, id: AttemptId, call: Option<&Allocate>, step: &mut Step) {
        let outcome = match call {
            Some(call) => self.scheduler.change(id, call),
            None => Ok(Vec::new()),
        };
        match outcome {
            Ok(update_errors) => self.allocate_calls.push((id, update_errors)),
            Err(refusal) => step.send(Message::Attempt(id, AttemptEvent::Delivered(Err(refusal)))),
        }
    }

    fn update_node(&mut self, id: NodeId, update: NodeUpdate, step: &mut Step) {
        match update {
            NodeUpdate::Usable(spec) => {
                if let Err(reason) = self.scheduler.set_node(&id, &spec) {
                    step.send(Message::Node(id, NodeEvent::Refused(reason)));
                }
            }
            NodeUpdate::Unusable(state) => self.scheduler.retire_node(&id, state),
            NodeUpdate::Resized(size) => self.scheduler.resize_node(&id, &size),
            NodeUpdate::Shed => self.scheduler.shed_excess(&id),
            NodeUpdate::Draining => {
                self.scheduler.shrink_to_use(&id);
                let (_, containers) = self.scheduler.state().node_use(&id);
                if containers == 0 {
                    step.send(Message::Node(id, NodeEvent::Emptied));
                }
            }
            NodeUpdate::Accepting(accepting) => self.scheduler.set_accepting(&id, accepting),
            NodeUpdate::Queued(length) => self.scheduler.set_queue_length(&id, length),
            NodeUpdate::Report { containers, completed, is_full: false } => {
                self.pending_reports.add(&id, containers, completed);
            }
            NodeUpdate::Report { containers, completed, is_full: true } => {
                for completion in completed {
                    self.scheduler.finish(&id, completion);
                }
                self.scheduler.reconcile_containers(&id, &containers, true);
            }
        }
    }

    /// Grants what fits, and answers the allocate calls that wait.
    fn pass(&mut self, step: &mut Step) {
        self.scheduler.schedule(GRANTS_PER_PASS);
        self.take_plan(step);
        for (id, update_errors) in std::mem::take(&mut self.allocate_calls) {
            let delivery = self.scheduler.deliver(id);
            step.send(Message::Attempt(id, AttemptEvent::Delivered(Ok((delivery, update_errors)))));
        }
        self.take_plan(step);
        self.explanations.advance(&self.scheduler, step);
    }

    /// Moves the scheduler's decisions and notices into the step.
    fn take_plan(&mut self, step: &mut Step) {
        let plan = self.scheduler.take_plan();
        if !plan.decisions.is_empty() {
            self.explanations.invalidate();
        }
        step.decisions.extend(plan.decisions.into_iter().map(Decision::Scheduler));
        notices::send(plan.notices, step);
    }
}

/// Whether the event may be handled before node reports that arrived earlier in the wave. These events are
/// frequent, and they could as well have arrived first.
fn may_overtake_reports(event: &SchedulerEvent) -> bool {
    matches!(
        event,
        SchedulerEvent::Allocate(..)
            | SchedulerEvent::Wake
            | SchedulerEvent::Node(_, NodeUpdate::Report { is_full: false, .. })
    )
}

impl Machine for Scheduling {
    type Event = SchedulerEvent;

    fn address(&self) -> Address {
        Address::Scheduler
    }

    fn addressed(&self, event: SchedulerEvent) -> Message {
        Message::Scheduler(event)
    }

    fn on(&mut self, event: SchedulerEvent, step: &mut Step) {
        self.scheduler.advance(step.now);
        // Pending reports put the pass off. The messages that they cause are then handled first, so that the
        // pass's replies carry the completions.
        step.needs_pass = match event {
            SchedulerEvent::Pass | SchedulerEvent::LaunchMaster(..) => !self.pending_reports.is_empty(),
            _ => true,
        };
        if !matches!(event, SchedulerEvent::Pass | SchedulerEvent::Wake | SchedulerEvent::LaunchMaster(..)) {
            self.explanations.invalidate();
        }
        if !may_overtake_reports(&event) {
            self.pending_reports.apply(&mut self.scheduler);
        }
        match event {
            SchedulerEvent::Configure(source) => self.configure(&source),
            SchedulerEvent::Submit { submission, tokens, context, user, reply } => {
                let verdict = self.scheduler.check_submission(&submission, &user);
                let submit = ApplicationRegistryEvent::Submit { submission, tokens, context, verdict, reply };
                step.send(Message::ApplicationRegistry(submit));
            }
            SchedulerEvent::StartAttempt { id, accepted, avoid } => {
                self.start_attempt(id, &accepted, &avoid, step)
            }
            SchedulerEvent::LaunchMaster(container, accepted) => {
                if self.scheduler.state().container(container.id).is_some() {
                    step.send(Message::Node(container.node.clone(), NodeEvent::Launch(container, accepted)));
                }
            }
            SchedulerEvent::Allocate(id, call) => self.allocate(id, call.as_deref(), step),
            SchedulerEvent::StopGranting(id) => self.scheduler.stop_granting(id),
            SchedulerEvent::EndAttempt { id, keep_running } => self.scheduler.end_attempt(id, keep_running),
            SchedulerEvent::RemoveApplication(id) => {
                let usage = self.scheduler.remove_application(id);
                // The orders to kill its containers must reach the nodes before the order to clean up.
                self.take_plan(step);
                step.send(Message::Application(id, ApplicationEvent::Settled(usage.map(Box::new))));
            }
            SchedulerEvent::Move { id, queue, caller, reply } => {
                match self.scheduler.move_application(id, &queue, &caller) {
                    Ok(queue) => {
                        let moved = ApplicationEvent::Moved { queue, by: caller.name, reply };
                        step.send(Message::Application(id, moved));
                    }
                    Err(refusal) => step.reply(reply, Err(refusal)),
                }
            }
            SchedulerEvent::Prioritise { id, priority, caller, reply } => {
                match self.scheduler.set_priority(id, priority, &caller) {
                    Ok(priority) => {
                        let prioritised = ApplicationEvent::Prioritised { priority, by: caller.name, reply };
                        step.send(Message::Application(id, prioritised));
                    }
                    Err(refusal) => step.reply(reply, Err(refusal)),
                }
            }
            SchedulerEvent::Node(id, update) => self.update_node(id, update, step),
            SchedulerEvent::Query(query) => requests::answer(*query, &self.scheduler, step),
            SchedulerEvent::Command(command) => requests::execute(*command, &mut self.scheduler, step),
            SchedulerEvent::Pass if !step.needs_pass => self.pass(step),
            SchedulerEvent::Pass | SchedulerEvent::Wake => {}
        }
        self.take_plan(step);
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        self.scheduler.next_wake().into_iter().chain(self.explanations.next_wake(now)).min()
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        *self.scheduler.state() == state.scheduler && self.scheduler.audit().is_ok()
    }
}
