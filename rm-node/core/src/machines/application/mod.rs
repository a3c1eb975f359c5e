//! An application: its life from submission to its end, across as many attempts as it is allowed.

mod conditions;
mod retry;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use model::date;
use model::records::{
    ApplicationId, Completion, ExitStatus, FinalStatus, Now, StepKind, TaskSet, Timestamp, UsageReport,
};

use crate::events::{
    Address, ApplicationEvent, ApplicationRegistryEvent, AttemptEvent, Child, EndedContainer, Ending,
    Machine, Message, NodeNotice, NodeRegistryEvent, RenewalEvent, Responder, SchedulerEvent, Step,
    wake_for_wall_time,
};
use crate::policy::Policy;
use crate::records::{ApplicationChange, ApplicationPhase, ApplicationRecord, AttemptRecord, NodeSet};
use crate::state::{ClusterState, Decision};

/// How many of an application's attempts are remembered. Preemption can cause any number.
const ATTEMPT_HISTORY: i32 = 100;
/// Notes of killed tasks are dropped beyond this many ranges, which no `heddle run` job can reach.
const MAX_KILLED_RANGES: usize = 1_000_000;

pub struct Application {
    record: ApplicationRecord,
    policy: Arc<Policy>,
    /// Whether the scheduler has removed the ended application, which is the last thing that happens to it.
    settled: bool,
    /// How many node changes the cluster has logged, as far as this actor has been told.
    node_changes: u64,
}

impl Application {
    /// The AM is not told of the first `node_changes` node changes, which came before the application.
    pub fn new(record: ApplicationRecord, policy: Arc<Policy>, node_changes: u64) -> Self {
        Self { record, policy, settled: false, node_changes }
    }

    pub fn id(&self) -> ApplicationId {
        self.record.accepted.submission.id
    }

    fn decide(&mut self, change: ApplicationChange, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Application(self.id(), change));
    }

    fn enter(&mut self, phase: ApplicationPhase, step: &mut Step) {
        self.decide(ApplicationChange::Entered(phase, step.now.wall), step);
    }

    fn tell_attempt(&self, event: AttemptEvent, step: &mut Step) {
        if let Some(attempt) = self.record.attempt {
            step.send(Message::Attempt(attempt, event));
        }
    }

    fn start_attempt(&mut self, step: &mut Step) {
        let id = self.id().attempt(self.record.attempt.map_or(1, |last| last.number.saturating_add(1)));
        self.enter(ApplicationPhase::Submitted, step);
        self.decide(ApplicationChange::AttemptStarted(id), step);
        if id.number > ATTEMPT_HISTORY {
            step.decisions.push(Decision::AttemptForgotten(self.id().attempt(id.number - ATTEMPT_HISTORY)));
        }
        step.decisions.push(Decision::AttemptCreated(id, step.now.wall));
        let record = Box::new(AttemptRecord::new(step.now.wall));
        step.children.push(Child::Attempt { id, record, accepted: self.record.accepted.clone() });
        if self.node_changes > 0 {
            self.tell_attempt(AttemptEvent::NodesChanged(NodeNotice::Logged(self.node_changes)), step);
        }
        self.tell_attempt(AttemptEvent::Start { avoid: self.record.avoided_hosts.clone() }, step);
    }

    fn note_outcome(&mut self, outcome: Option<FinalStatus>, step: &mut Step) {
        if let Some(status) = outcome.filter(|_| self.record.outcome.is_none()) {
            self.decide(ApplicationChange::OutcomeGiven(status), step);
        }
    }

    fn end(&mut self, phase: ApplicationPhase, diagnostics: &str, step: &mut Step) {
        if !diagnostics.is_empty() {
            // An AM that gives up for lack of an auxiliary service seldom says so itself.
            let refusal = &*self.record.diagnostics;
            let text = if diagnostics.contains(refusal) {
                self.policy.clip_diagnostics(diagnostics)
            } else {
                self.policy.clip_diagnostics(&format!("{diagnostics}\n{refusal}"))
            };
            self.decide(ApplicationChange::Diagnosed(text), step);
        }
        self.enter(phase, step);
        self.note_end(diagnostics, step);
        self.tell_attempt(AttemptEvent::Kill, step);
        step.send(Message::Scheduler(SchedulerEvent::RemoveApplication(self.id())));
    }

    fn kill(&mut self, text: Option<String>, reply: Option<Responder<bool>>, step: &mut Step) {
        let had_ended = self.record.phase.visible().has_ended();
        let text = text.as_deref().unwrap_or("Application killed by user.");
        match self.record.phase {
            ApplicationPhase::New
            | ApplicationPhase::Submitted
            | ApplicationPhase::Accepted
            | ApplicationPhase::Running => self.end(ApplicationPhase::Killed, text, step),
            // The AM has given its outcome, which a kill must not overwrite. A kill by the RM ends the AM now,
            // while a client's kill leaves it time to clean up.
            ApplicationPhase::Finishing if reply.is_none() => {
                self.end(ApplicationPhase::Finished, text, step)
            }
            ApplicationPhase::Finishing
            | ApplicationPhase::Finished
            | ApplicationPhase::Failed
            | ApplicationPhase::Killed => {}
        }
        if let Some(reply) = reply {
            step.reply(reply, Ok(had_ended || self.record.accepted.submission.unmanaged));
        }
    }

    /// Until the application ends, its own diagnostics are the first refusal of an auxiliary service, if any.
    fn note_refused_service(&mut self, ended: &[EndedContainer], step: &mut Step) {
        let refused = ended.iter().find(|ended| ended.completion.exit == ExitStatus::SERVICE_REFUSED);
        if let Some(refused) = refused.filter(|_| self.record.diagnostics.is_empty()) {
            let text = self.policy.clip_diagnostics(&refused.completion.diagnostics);
            self.decide(ApplicationChange::Diagnosed(text), step);
        }
    }

    fn containers_ended(&mut self, ended: Vec<EndedContainer>, step: &mut Step) {
        self.note_unexpected_ends(&ended, step);
        self.note_refused_service(&ended, step);
        let mut succeeded = TaskSet::default();
        let mut failed = Vec::new();
        for EndedContainer { container, completion, .. } in &ended {
            match container.task {
                Some(task) if completion.exit == ExitStatus::SUCCESS => succeeded.insert(task),
                Some(task) if !completion.exit.is_blameless() => failed.push(task),
                Some(_) | None => {}
            }
        }
        if !succeeded.is_empty() || !failed.is_empty() {
            self.decide(ApplicationChange::TasksEnded { succeeded, failed }, step);
        }
        self.forward_completions(ended.into_iter().map(|ended| ended.completion).collect(), step);
    }

    /// An AM hears of an earlier attempt's containers only if the application keeps them.
    fn forward_completions(&self, mut completions: Vec<Completion>, step: &mut Step) {
        if !self.record.accepted.submission.keep_containers {
            completions.retain(|completion| Some(completion.id.attempt) == self.record.attempt);
        }
        if !completions.is_empty() {
            self.tell_attempt(AttemptEvent::Completed(completions), step);
        }
    }

    fn settle(&mut self, usage: Option<Box<UsageReport>>, step: &mut Step) {
        let ending = Ending {
            accepted: self.record.accepted.clone(),
            outcome: self.record.final_status(),
            succeeded: self.record.tasks.succeeded.clone(),
        };
        step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::ApplicationEnding(ending)));
        self.decide(ApplicationChange::Settled(usage), step);
        step.send(Message::NodeRegistry(NodeRegistryEvent::CleanUp(self.id(), self.record.nodes.clone())));
        step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::ApplicationEnded(self.id())));
        let is_aggregated = self.record.accepted.submission.log_aggregation.is_some();
        let uploaders = if is_aggregated { self.record.nodes.clone() } else { NodeSet::default() };
        step.send(Message::Renewal(RenewalEvent::Ended(self.id(), uploaders)));
        self.settled = true;
    }

    fn set_deadline(&mut self, deadline: Timestamp, by: &str, step: &mut Step) {
        if !self.record.phase.visible().has_ended() && self.record.deadline != Some(deadline) {
            self.decide(ApplicationChange::DeadlineSet(deadline), step);
            let cause = format!("To end at {}, by {by}", date::format(deadline));
            self.note(StepKind::LifetimeChanged, &cause, step);
        }
    }

    fn check_lifetime(&mut self, step: &mut Step) {
        if self.record.deadline.is_some_and(|deadline| step.now.wall >= deadline) {
            let text =
                format!("Application {} was killed because it exceeded the lifetime period.", self.id());
            self.kill(Some(text), None, step);
        }
    }
}

impl Machine for Application {
    type Event = ApplicationEvent;

    fn address(&self) -> Address {
        Address::Application(self.id())
    }

    fn addressed(&self, event: ApplicationEvent) -> Message {
        Message::Application(self.id(), event)
    }

    fn on(&mut self, event: ApplicationEvent, step: &mut Step) {
        use ApplicationPhase::{Accepted, Failed, Finished, Finishing, Killed, New, Running, Submitted};
        let id = self.id();
        let is_in_queue = !self.record.is_waiting_to_start();
        match (self.record.phase, event) {
            (New, ApplicationEvent::Start) => {
                self.note_submission(step);
                self.start_or_wait(step);
            }
            (_, ApplicationEvent::DependencyEnded(dependency, outcome)) => {
                self.dependency_ended(dependency, outcome, step)
            }
            (_, ApplicationEvent::EndSchedule { by, reply }) => self.end_schedule(&by, reply, step),
            (New | Submitted, ApplicationEvent::Rejected(text)) => self.end(Failed, &text, step),
            (Submitted, ApplicationEvent::Accepted) => {
                self.enter(Accepted, step);
                self.note_acceptance(step);
            }
            (Accepted, ApplicationEvent::AttemptRegistered) => self.enter(Running, step),
            (Accepted | Running, ApplicationEvent::AttemptFailed(failure)) => {
                self.attempt_failed(&failure, step)
            }
            (Running, ApplicationEvent::AttemptFinishing(status)) => {
                self.note_outcome(status, step);
                self.enter(Finishing, step);
                let cause = format!("Its master unregistered as {}", self.record.final_status());
                self.note(StepKind::Finishing, &cause, step);
            }
            (Running | Finishing, ApplicationEvent::AttemptFinished { outcome, diagnostics }) => {
                self.note_outcome(outcome, step);
                self.end(Finished, &diagnostics, step);
            }
            (_, ApplicationEvent::Kill { text, reply }) => self.kill(text, reply, step),
            (New | Submitted | Accepted | Running, ApplicationEvent::Wake) => {
                self.check_lifetime(step);
                self.check_conditions(step);
            }
            (Finished | Failed | Killed, ApplicationEvent::Settled(usage)) => self.settle(usage, step),

            (Accepted | Running, ApplicationEvent::Move { queue, caller, reply }) if is_in_queue => {
                step.send(Message::Scheduler(SchedulerEvent::Move { id, queue, caller, reply }));
            }
            (_, ApplicationEvent::Move { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot be moved")))
            }
            (_, ApplicationEvent::Moved { queue, by, reply }) => {
                if queue != self.record.queue {
                    let cause = format!("From {} to {queue}, by {by}", self.record.queue);
                    self.note(StepKind::Moved, &cause, step);
                }
                self.decide(ApplicationChange::Moved(queue), step);
                step.reply(reply, Ok(()));
            }
            (Accepted | Running, ApplicationEvent::Prioritise { priority, caller, reply }) if is_in_queue => {
                step.send(Message::Scheduler(SchedulerEvent::Prioritise { id, priority, caller, reply }));
            }
            (New | Submitted | Accepted, ApplicationEvent::Prioritise { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot update priority")));
            }
            (_, ApplicationEvent::Prioritise { reply, .. }) => step.reply(reply, Ok(self.record.priority)),
            (_, ApplicationEvent::Prioritised { priority, by, reply }) => {
                if priority != self.record.priority {
                    let cause = format!("From {} to {priority}, by {by}", self.record.priority);
                    self.note(StepKind::PriorityChanged, &cause, step);
                }
                self.decide(ApplicationChange::Prioritised(priority), step);
                step.reply(reply, Ok(priority));
            }

            (New, ApplicationEvent::SetDeadline { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot update timeout")));
            }
            (_, ApplicationEvent::SetDeadline { deadline, by, reply }) => {
                self.set_deadline(deadline, &by, step);
                step.reply(reply, Ok(deadline));
            }

            (Submitted | Accepted | Running, ApplicationEvent::Happened(kind, cause)) => {
                self.note(kind, &cause, step)
            }
            (_, ApplicationEvent::TokenWarnings(text)) if text != self.record.token_warnings => {
                self.decide(ApplicationChange::TokenWarnings(text), step);
            }
            (_, ApplicationEvent::MasterLaunched) if self.record.launched.is_none() => {
                self.decide(ApplicationChange::Launched(step.now.wall), step);
            }
            (_, ApplicationEvent::RanOn(_, node)) if !self.record.nodes.contains(node) => {
                self.decide(ApplicationChange::RanOn(node), step)
            }
            (Submitted | Accepted | Running, ApplicationEvent::NodesChanged(notice)) => {
                if let NodeNotice::Logged(count) = notice {
                    self.node_changes = count;
                }
                self.tell_attempt(AttemptEvent::NodesChanged(notice), step);
            }
            (Accepted | Running, ApplicationEvent::NodeKeysRolled) => {
                self.tell_attempt(AttemptEvent::NodeKeysRolled, step)
            }
            (Submitted | Accepted | Running, ApplicationEvent::ContainersEnded(ended)) => {
                self.containers_ended(ended, step)
            }
            (Running, ApplicationEvent::TasksNoted(notes))
                if self.record.tasks.notes.killed.range_count() + notes.killed.range_count()
                    <= MAX_KILLED_RANGES =>
            {
                self.decide(ApplicationChange::TasksNoted(notes), step)
            }
            (Submitted | Accepted | Running, ApplicationEvent::Undelivered(from, completions))
                if Some(from) != self.record.attempt =>
            {
                self.forward_completions(completions, step);
            }

            // These no longer apply, because an earlier event such as a kill has changed the phase.
            (
                _,
                ApplicationEvent::Start
                | ApplicationEvent::Accepted
                | ApplicationEvent::Rejected(_)
                | ApplicationEvent::MasterLaunched
                | ApplicationEvent::AttemptRegistered
                | ApplicationEvent::AttemptFinishing(_)
                | ApplicationEvent::AttemptFinished { .. }
                | ApplicationEvent::AttemptFailed(_)
                | ApplicationEvent::Happened(..)
                | ApplicationEvent::RanOn(..)
                | ApplicationEvent::NodesChanged(_)
                | ApplicationEvent::NodeKeysRolled
                | ApplicationEvent::TokenWarnings(_)
                | ApplicationEvent::ContainersEnded(_)
                | ApplicationEvent::TasksNoted(_)
                | ApplicationEvent::Undelivered(..)
                | ApplicationEvent::Settled(_)
                | ApplicationEvent::Wake,
            ) => {}
        }
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        state.applications.get(&self.id()).is_some_and(|record| **record == self.record)
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let deadline = self.record.deadline.filter(|_| !self.record.phase.visible().has_ended());
        let start = self.awaited_time().filter(|_| self.record.awaited.is_empty());
        Some(wake_for_wall_time(deadline.into_iter().chain(start).min()?, now))
    }

    fn has_finished(&self) -> bool {
        self.settled
    }
}
