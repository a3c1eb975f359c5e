//! An attempt: one run of an application's master, and the RM's side of the conversation with it.

mod allocate;
mod record;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use allocate::Pending;
use model::calls::{Allocate, FinishMaster, RegisterMaster};
use model::records::{
    AttemptId, AttemptState, Completion, Container, Happening, NodeChange, NodeId, Now, Refusal, RefusalKind,
    UpdateError,
};
pub(crate) use record::{AttemptRecord, Change, Response};
use scheduler::Delivery;

use crate::application::{self, Charter, Failure};
use crate::machine::{Address, Machine, Message, Responder, Step, expiry};
use crate::settings::Policy;
use crate::state::Decision;
use crate::{node, scheduling};

pub(crate) enum Event {
    Start {
        avoid: Vec<String>,
    },
    /// The scheduler has taken the attempt.
    Scheduled,
    MasterGranted(Container),
    MasterStarted,
    MasterEnded(Completion),
    Register(RegisterMaster, Responder<()>),
    Allocate(Box<Allocate>, Responder<Arc<Response>>),
    /// The scheduler's answer to the pending allocate.
    Delivered(Result<(Delivery, Vec<UpdateError>), Refusal>),
    /// The scheduler has something to deliver.
    Ready,
    Completed(Vec<Completion>),
    NodesChanged(NodeNotice),
    NodeKeysRolled,
    Finish(FinishMaster, Responder<()>),
    Fail(Responder<()>),
    Kill,
    /// A new leader has rebuilt the attempt.
    Resume,
    Wake,
}

#[derive(Clone)]
pub(crate) enum NodeNotice {
    /// The cluster has logged this many node changes.
    Logged(u64),
    /// In format 1, which has no shared log of them, the attempt must log the change itself.
    Unlogged(NodeId, NodeChange),
}

pub(crate) struct Attempt {
    id: AttemptId,
    record: AttemptRecord,
    charter: Arc<Charter>,
    policy: Arc<Policy>,
    last_heard: Duration,
    pending: Option<Pending>,
    /// How many node changes the cluster has logged, as far as this actor has been told.
    node_changes: u64,
}

impl Attempt {
    pub(crate) fn create(id: AttemptId, charter: Arc<Charter>, policy: Arc<Policy>, step: &mut Step) -> Self {
        step.decisions.push(Decision::AttemptCreated(id, step.now.wall));
        Self::new(id, AttemptRecord::new(step.now.wall), charter, policy)
    }

    pub(crate) fn new(
        id: AttemptId,
        record: AttemptRecord,
        charter: Arc<Charter>,
        policy: Arc<Policy>,
    ) -> Self {
        Self { id, record, charter, policy, last_heard: Duration::ZERO, pending: None, node_changes: 0 }
    }

    pub(crate) fn id(&self) -> AttemptId {
        self.id
    }

    fn decide(&mut self, change: Change, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Attempt(self.id, change));
    }

    fn enter(&mut self, state: AttemptState, step: &mut Step) {
        self.last_heard = step.now.elapsed;
        self.decide(Change::Entered(state, step.now.wall), step);
    }

    fn diagnose(&mut self, text: &str, step: &mut Step) {
        if !text.is_empty() {
            self.decide(Change::Diagnosed(self.policy.clip_diagnostics(text)), step);
        }
    }

    fn tell_application(&self, event: application::Event, step: &mut Step) {
        step.send(Message::Application(self.id.application, event));
    }

    fn note(&self, happening: Happening, cause: String, step: &mut Step) {
        self.tell_application(application::Event::Happened(happening, cause), step);
    }

    /// A master needs to hear only of the nodes that change from now on.
    fn skip_node_changes(&mut self, step: &mut Step) {
        if self.node_changes > self.record.node_cursor {
            self.decide(Change::NodeCursorSet(self.node_changes), step);
        }
    }

    fn launched(&mut self, step: &mut Step) {
        self.enter(AttemptState::Launched, step);
        self.tell_application(application::Event::MasterLaunched, step);
    }

    fn order_launch(&self, step: &mut Step) {
        if let Some(container) = self.record.master.clone() {
            let node = container.node.clone();
            step.send(Message::Node(node, node::Event::Launch(container, self.charter.clone())));
        }
    }

    fn register(&mut self, call: RegisterMaster, step: &mut Step) -> Result<(), Refusal> {
        let submission = &self.charter.submission;
        match &self.record.registration {
            None => {
                let from = if call.host.is_empty() { String::new() } else { format!(" from {}", call.host) };
                self.note(Happening::Running, format!("Its master registered{from}"), step);
                self.decide(Change::Registered(Arc::new(call)), step);
                self.enter(AttemptState::Running, step);
                self.tell_application(application::Event::MasterLaunched, step);
                self.tell_application(application::Event::AttemptRegistered, step);
            }
            // Its owner may restart such an AM, which then takes over the containers.
            Some(_) if submission.unmanaged && submission.keep_containers => {
                self.drop_pending(step);
                self.decide(Change::Registered(Arc::new(call)), step);
            }
            Some(first) if **first == call => {}
            Some(_) => {
                let text = format!("Application Master is already registered : {}", self.id.application);
                return Err(Refusal::new(RefusalKind::InvalidApplicationMasterRequest, text));
            }
        }
        self.last_heard = step.now.elapsed;
        Ok(())
    }

    fn finish(&mut self, call: &FinishMaster, step: &mut Step) {
        self.decide(Change::OutcomeGiven(call.status), step);
        self.decide(Change::Progressed(1.0), step);
        if !call.tracking_url.trim().is_empty() {
            self.decide(Change::Tracked(call.tracking_url.trim().into()), step);
        }
        self.diagnose(&call.diagnostics, step);
        if self.charter.submission.unmanaged {
            return self.finished(step);
        }
        self.enter(AttemptState::Finishing, step);
        step.send(Message::Scheduler(scheduling::Event::StopGranting(self.id)));
        self.tell_application(application::Event::AttemptFinishing(self.record.outcome), step);
    }

    fn finished(&mut self, step: &mut Step) {
        let (outcome, diagnostics) = (self.record.outcome, self.record.diagnostics.clone());
        self.end(AttemptState::Finished, application::Event::AttemptFinished { outcome, diagnostics }, step);
    }

    fn fail(&mut self, text: &str, cause: Option<&Completion>, step: &mut Step) {
        self.diagnose(text, step);
        let exit =
            cause.zip(self.record.master.as_ref()).map(|(end, master)| (end.exit, master.node.host.clone()));
        let failure = Failure { diagnostics: self.record.diagnostics.clone(), exit };
        self.end(AttemptState::Failed, application::Event::AttemptFailed(failure), step);
    }

    fn end(&mut self, state: AttemptState, report: application::Event, step: &mut Step) {
        let undelivered: Vec<_> = self.record.completions.iter().cloned().collect();
        self.enter(state, step);
        self.drop_pending(step);
        self.tell_application(report, step);
        if !undelivered.is_empty() {
            self.tell_application(application::Event::Undelivered(self.id, undelivered), step);
        }
    }

    fn master_ended(&mut self, end: &Completion, step: &mut Step) {
        let detail = match (end.diagnostics.trim(), end.exit.0) {
            ("", 0) => "It exited without unregistering",
            (detail, _) => detail,
        };
        let text = format!("AM Container for {} exited with exitCode: {}\n{detail}", self.id, end.exit);
        self.fail(text.trim_end(), Some(end), step);
    }

    fn liveness_deadline(&self) -> Option<Duration> {
        use AttemptState::{Finishing, Launched, Running};
        matches!(self.record.state, Launched | Running | Finishing)
            .then(|| expiry(self.last_heard, self.policy.master_expiry))
    }

    fn wake(&mut self, step: &mut Step) {
        if self.liveness_deadline().is_none_or(|deadline| step.now.elapsed < deadline) {
            return self.end_hold_if_due(step);
        }
        if self.record.state == AttemptState::Finishing {
            return self.finished(step);
        }
        let text = format!(
            "ApplicationMaster for attempt {} timed out: it made no call for {} ms \
             (yarn.am.liveness-monitor.expiry-interval-ms)",
            self.id,
            self.policy.master_expiry.as_millis()
        );
        self.fail(&text, None, step);
    }

    fn not_registered(&self, what: &str) -> Refusal {
        Refusal::new(RefusalKind::ApplicationMasterNotRegistered, format!("The AM of {} is {what}", self.id))
    }
}

impl Machine for Attempt {
    type Event = Event;

    fn address(&self) -> Address {
        Address::Attempt(self.id)
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Attempt(self.id, event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        use AttemptState::{
            Allocated, Failed, Finished, Finishing, Killed, New, Running, Scheduled, Submitted,
        };
        match (self.record.state, event) {
            (Finished | Failed | Killed, event) => event.undeliverable(self.id, step),
            (New, Event::Start { avoid }) => {
                self.enter(Submitted, step);
                let charter = self.charter.clone();
                step.send(Message::Scheduler(scheduling::Event::StartAttempt {
                    id: self.id,
                    charter,
                    avoid,
                }));
            }
            (Submitted, Event::Scheduled) if self.charter.submission.unmanaged => {
                self.skip_node_changes(step);
                self.launched(step);
            }
            (Submitted, Event::Scheduled) => self.enter(Scheduled, step),
            (Scheduled, Event::MasterGranted(container)) => {
                let cause =
                    format!("{} had room for {}, of {}", container.node, container.id, container.size);
                self.note(Happening::MasterGranted, cause, step);
                self.decide(Change::MasterGranted(container), step);
                self.skip_node_changes(step);
                self.enter(Allocated, step);
                self.order_launch(step);
            }
            (Allocated, Event::Resume) => self.order_launch(step),
            (Allocated, Event::MasterStarted) => {
                self.note(Happening::MasterStarted, "Its node took the master's container".to_owned(), step);
                self.launched(step);
            }

            (New | Submitted | Scheduled, Event::Register(_, reply)) => {
                let text = format!("The AM of {} must register after it has been launched", self.id);
                self.fail(&text, None, step);
                step.reply(reply, Err(Refusal::new(RefusalKind::InvalidApplicationMasterRequest, text)));
            }
            (_, Event::Register(call, reply)) => {
                let result = self.register(call, step);
                step.reply(reply, result);
            }
            (Running | Finishing, Event::Allocate(call, reply)) => self.allocate(call, reply, step),
            (_, Event::Allocate(_, reply)) => {
                step.reply(
                    reply,
                    Err(self.not_registered("not registered; register before calling allocate")),
                );
            }
            (_, Event::Delivered(result)) => self.delivered(result, step),
            (_, Event::Ready) => self.end_hold(step),
            (_, Event::Completed(completions)) => {
                self.decide(Change::Completed(completions), step);
                self.end_hold(step);
            }
            (_, Event::NodesChanged(NodeNotice::Logged(count))) => {
                self.node_changes = count;
                self.end_hold(step);
            }
            // It may wait for long, and has no master yet that could have known the node.
            (New | Submitted | Scheduled, Event::NodesChanged(_)) => {}
            (_, Event::NodesChanged(NodeNotice::Unlogged(node, change))) => {
                self.decide(Change::NodeChanged(node, change), step);
                self.end_hold(step);
            }
            (_, Event::NodeKeysRolled) => self.decide(Change::NodeKeysRolled, step),

            (Running, Event::Finish(call, reply)) => {
                self.finish(&call, step);
                step.reply(reply, Ok(()));
            }
            (Finishing, Event::Finish(_, reply) | Event::Fail(reply)) => step.reply(reply, Ok(())),
            (_, Event::Finish(_, reply)) => {
                step.reply(reply, Err(self.not_registered("trying to unregister before registering")));
            }
            (Finishing, Event::MasterEnded(_) | Event::Kill) => self.finished(step),
            (_, Event::MasterEnded(end)) => self.master_ended(&end, step),
            (_, Event::Fail(reply)) => {
                self.fail("Attempt failed by user.", None, step);
                step.reply(reply, Ok(()));
            }
            (_, Event::Kill) => self.end(Killed, application::Event::AttemptKilled, step),
            (_, Event::Wake) => self.wake(step),

            // Overtaken: an AM can register before its node has reported it.
            (
                _,
                Event::Start { .. }
                | Event::Scheduled
                | Event::MasterGranted(_)
                | Event::MasterStarted
                | Event::Resume,
            ) => {}
        }
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &crate::state::ClusterState) -> bool {
        state.attempts.get(&self.id).is_some_and(|record| **record == self.record)
    }

    fn next_wake(&self, _: Now) -> Option<Duration> {
        self.liveness_deadline().into_iter().chain(self.hold_deadline()).min()
    }

    fn is_spent(&self) -> bool {
        self.record.state.has_ended()
    }
}

impl Event {
    /// What happens in place of an event for an attempt that has ended or never was.
    pub(crate) fn undeliverable(self, id: AttemptId, step: &mut Step) {
        match self {
            Self::Register(_, reply) | Self::Finish(_, reply) | Self::Fail(reply) => {
                step.reply(reply, Err(not_found(id)))
            }
            Self::Allocate(_, reply) => step.reply(reply, Err(not_found(id))),
            Self::Completed(completions) => {
                step.send(Message::Application(
                    id.application,
                    application::Event::Undelivered(id, completions),
                ));
            }
            _ => {}
        }
    }
}

pub(crate) fn not_found(id: AttemptId) -> Refusal {
    let text = format!("Application attempt {id} doesn't exist in RM: it has ended, or never began.");
    Refusal::new(RefusalKind::ApplicationAttemptNotFound, text)
}
