//! An attempt: one run of an application's AM, and the RM's side of the protocol with that AM.

mod allocate;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use allocate::PendingCall;
use model::calls::{FinishMaster, RegisterMaster};
use model::records::{AttemptId, AttemptState, Completion, Now, Refusal, RefusalKind, StepKind};

use crate::events::{
    Address, ApplicationEvent, AttemptEvent, AttemptFailure, Machine, Message, NodeNotice, SchedulerEvent,
    Step, expiry,
};
use crate::policy::Policy;
use crate::records::{AcceptedSubmission, AttemptChange, AttemptRecord};
use crate::state::{ClusterState, Decision};

pub struct Attempt {
    id: AttemptId,
    record: AttemptRecord,
    accepted: Arc<AcceptedSubmission>,
    policy: Arc<Policy>,
    last_heard: Duration,
    pending: Option<PendingCall>,
    /// How many node changes the cluster has logged, as far as this actor has been told.
    node_changes: u64,
}

impl Attempt {
    pub fn new(
        id: AttemptId,
        record: AttemptRecord,
        accepted: Arc<AcceptedSubmission>,
        policy: Arc<Policy>,
    ) -> Self {
        Self { id, record, accepted, policy, last_heard: Duration::ZERO, pending: None, node_changes: 0 }
    }

    fn decide(&mut self, change: AttemptChange, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Attempt(self.id, change));
    }

    fn enter(&mut self, state: AttemptState, step: &mut Step) {
        self.last_heard = step.now.elapsed;
        self.decide(AttemptChange::Entered(state, step.now.wall), step);
    }

    fn diagnose(&mut self, text: &str, step: &mut Step) {
        if !text.is_empty() {
            self.decide(AttemptChange::Diagnosed(self.policy.clip_diagnostics(text)), step);
        }
    }

    fn tell_application(&self, event: ApplicationEvent, step: &mut Step) {
        step.send(Message::Application(self.id.application, event));
    }

    fn note(&self, kind: StepKind, cause: String, step: &mut Step) {
        self.tell_application(ApplicationEvent::Happened(kind, cause), step);
    }

    /// Moves the cursor past all node changes so far. An AM needs to hear only of those after its launch.
    fn skip_node_changes(&mut self, step: &mut Step) {
        if self.node_changes > self.record.node_cursor {
            self.decide(AttemptChange::NodeCursorSet(self.node_changes), step);
        }
    }

    fn launched(&mut self, step: &mut Step) {
        self.enter(AttemptState::Launched, step);
        self.tell_application(ApplicationEvent::MasterLaunched, step);
    }

    fn order_launch(&self, step: &mut Step) {
        if let Some(container) = self.record.master.clone() {
            step.send(Message::Scheduler(SchedulerEvent::LaunchMaster(container, self.accepted.clone())));
        }
    }

    fn register(&mut self, call: RegisterMaster, step: &mut Step) -> Result<(), Refusal> {
        let submission = &self.accepted.submission;
        match &self.record.registration {
            None => {
                let from = if call.host.is_empty() { String::new() } else { format!(" from {}", call.host) };
                self.note(StepKind::Running, format!("Its master registered{from}"), step);
                self.decide(AttemptChange::Registered(Arc::new(call)), step);
                self.enter(AttemptState::Running, step);
                self.tell_application(ApplicationEvent::MasterLaunched, step);
                self.tell_application(ApplicationEvent::AttemptRegistered, step);
            }
            // The owner of such an unmanaged AM may restart it, and the new process takes over the containers.
            Some(_) if submission.unmanaged && submission.keep_containers => {
                self.drop_pending(step);
                self.decide(AttemptChange::Registered(Arc::new(call)), step);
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
        self.decide(AttemptChange::OutcomeGiven(call.status), step);
        self.decide(AttemptChange::Progressed(1.0), step);
        if !call.tracking_url.trim().is_empty() {
            self.decide(AttemptChange::Tracked(call.tracking_url.trim().into()), step);
        }
        self.diagnose(&call.diagnostics, step);
        if self.accepted.submission.unmanaged {
            return self.finished(step);
        }
        self.enter(AttemptState::Finishing, step);
        step.send(Message::Scheduler(SchedulerEvent::StopGranting(self.id)));
        self.tell_application(ApplicationEvent::AttemptFinishing(self.record.outcome), step);
    }

    fn finished(&mut self, step: &mut Step) {
        let outcome = self.record.outcome;
        let diagnostics = self.record.diagnostics.clone();
        let report = ApplicationEvent::AttemptFinished { outcome, diagnostics };
        self.end(AttemptState::Finished, Some(report), step);
    }

    fn fail(&mut self, text: &str, cause: Option<&Completion>, step: &mut Step) {
        self.diagnose(text, step);
        let exit =
            cause.zip(self.record.master.as_ref()).map(|(end, master)| (end.exit, master.node.host.clone()));
        let failure = AttemptFailure { diagnostics: self.record.diagnostics.clone(), exit };
        self.end(AttemptState::Failed, Some(ApplicationEvent::AttemptFailed(failure)), step);
    }

    fn end(&mut self, state: AttemptState, report: Option<ApplicationEvent>, step: &mut Step) {
        let undelivered: Vec<_> = self.record.completions.iter().cloned().collect();
        self.enter(state, step);
        self.drop_pending(step);
        if let Some(report) = report {
            self.tell_application(report, step);
        }
        if !undelivered.is_empty() {
            self.tell_application(ApplicationEvent::Undelivered(self.id, undelivered), step);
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
            return self.end_long_poll_if_due(step);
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
    type Event = AttemptEvent;

    fn address(&self) -> Address {
        Address::Attempt(self.id)
    }

    fn addressed(&self, event: AttemptEvent) -> Message {
        Message::Attempt(self.id, event)
    }

    fn on(&mut self, event: AttemptEvent, step: &mut Step) {
        use AttemptState::{
            Allocated, Failed, Finished, Finishing, Killed, New, Running, Scheduled, Submitted,
        };
        match (self.record.state, event) {
            (Finished | Failed | Killed, event) => event.undeliverable(self.id, step),
            (New, AttemptEvent::Start { avoid }) => {
                self.enter(Submitted, step);
                let accepted = self.accepted.clone();
                step.send(Message::Scheduler(SchedulerEvent::StartAttempt { id: self.id, accepted, avoid }));
            }
            (Submitted, AttemptEvent::Scheduled) if self.accepted.submission.unmanaged => {
                self.skip_node_changes(step);
                self.launched(step);
            }
            (Submitted, AttemptEvent::Scheduled) => self.enter(Scheduled, step),
            (Scheduled, AttemptEvent::MasterGranted(container)) => {
                let cause =
                    format!("{} had room for {}, of {}", container.node, container.id, container.size);
                self.note(StepKind::MasterGranted, cause, step);
                self.decide(AttemptChange::MasterGranted(container), step);
                self.skip_node_changes(step);
                self.enter(Allocated, step);
                self.order_launch(step);
            }
            (Allocated, AttemptEvent::Resume) => self.order_launch(step),
            (Allocated, AttemptEvent::MasterStarted) => {
                self.note(StepKind::MasterStarted, "Its node took the master's container".to_owned(), step);
                self.launched(step);
            }

            (New | Submitted | Scheduled, AttemptEvent::Register(_, reply)) => {
                let text = format!("The AM of {} must register after it has been launched", self.id);
                self.fail(&text, None, step);
                step.reply(reply, Err(Refusal::new(RefusalKind::InvalidApplicationMasterRequest, text)));
            }
            (_, AttemptEvent::Register(call, reply)) => {
                let result = self.register(call, step);
                step.reply(reply, result);
            }
            (Running | Finishing, AttemptEvent::Allocate(call, reply)) => self.allocate(call, reply, step),
            (_, AttemptEvent::Allocate(_, reply)) => {
                let refusal = self.not_registered("not registered; register before calling allocate");
                step.reply(reply, Err(refusal));
            }
            (_, AttemptEvent::Delivered(result)) => self.delivered(result, step),
            (_, AttemptEvent::Ready) => self.recheck_long_poll(step),
            (_, AttemptEvent::Completed(completions)) => {
                self.decide(AttemptChange::Completed(completions), step);
                self.recheck_long_poll(step);
            }
            (_, AttemptEvent::NodesChanged(NodeNotice::Logged(count))) => {
                self.node_changes = count;
                self.recheck_long_poll(step);
            }
            // The attempt has no AM yet that could have known the node, and it may wait for a long time.
            (New | Submitted | Scheduled, AttemptEvent::NodesChanged(_)) => {}
            (_, AttemptEvent::NodesChanged(NodeNotice::Unlogged(node, change))) => {
                self.decide(AttemptChange::NodeChanged(node, change), step);
                self.recheck_long_poll(step);
            }
            (_, AttemptEvent::NodeKeysRolled) => self.decide(AttemptChange::NodeKeysRolled, step),

            (Running, AttemptEvent::Finish(call, reply)) => {
                self.finish(&call, step);
                step.reply(reply, Ok(()));
            }
            (Finishing, AttemptEvent::Finish(_, reply) | AttemptEvent::Fail(reply)) => {
                step.reply(reply, Ok(()))
            }
            (_, AttemptEvent::Finish(_, reply)) => {
                step.reply(reply, Err(self.not_registered("trying to unregister before registering")));
            }
            (Finishing, AttemptEvent::MasterEnded(_) | AttemptEvent::Kill) => self.finished(step),
            (_, AttemptEvent::MasterEnded(end)) => self.master_ended(&end, step),
            (_, AttemptEvent::Fail(reply)) => {
                self.fail("Attempt failed by user.", None, step);
                step.reply(reply, Ok(()));
            }
            // The application has sent the kill, so it needs no report.
            (_, AttemptEvent::Kill) => self.end(Killed, None, step),
            (_, AttemptEvent::Wake) => self.wake(step),

            // These no longer apply. For example, an AM can register before its node has reported its start.
            (
                _,
                AttemptEvent::Start { .. }
                | AttemptEvent::Scheduled
                | AttemptEvent::MasterGranted(_)
                | AttemptEvent::MasterStarted
                | AttemptEvent::Resume,
            ) => {}
        }
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        state.attempts.get(&self.id).is_some_and(|record| **record == self.record)
    }

    fn next_wake(&self, _: Now) -> Option<Duration> {
        self.liveness_deadline().into_iter().chain(self.long_poll_deadline()).min()
    }

    fn has_finished(&self) -> bool {
        self.record.state.has_ended()
    }
}
