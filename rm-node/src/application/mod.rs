//! An application: its life from submission to its end, across as many attempts as it is allowed.

mod record;
mod retry;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use model::date;
use model::records::{
    ApplicationId, AttemptId, Completion, Container, ExitStatus, FinalStatus, Happening, NodeId, Now,
    Refusal, RefusalKind, TaskSet, Timestamp, UsageReport,
};
pub(crate) use record::{ApplicationRecord, Change, Charter, Phase};
pub(crate) use retry::Failure;
use scheduler::User;

use crate::attempt::{self, Attempt, NodeNotice};
use crate::machine::{Address, Effect, Machine, Message, Responder, Step};
use crate::settings::Policy;
use crate::state::Decision;
use crate::{catalog, node, roster, scheduling};

/// How many of an application's attempts are remembered. Preemption can cause any number.
const ATTEMPT_HISTORY: i32 = 100;

/// The wall clock may be set while a lifetime runs, so it is read again this often.
const DEADLINE_RECHECK: Duration = Duration::from_secs(3);

pub(crate) enum Event {
    Start,
    Accepted,
    Rejected(String),
    MasterLaunched,
    AttemptRegistered,
    AttemptFinishing(Option<FinalStatus>),
    AttemptFinished {
        outcome: Option<FinalStatus>,
        diagnostics: Arc<str>,
    },
    AttemptFailed(Failure),
    AttemptKilled,
    /// The reply says whether the application had already ended.
    Kill {
        text: Option<String>,
        reply: Option<Responder<bool>>,
    },
    Move {
        queue: String,
        caller: User,
        reply: Responder<()>,
    },
    Moved {
        queue: String,
        by: Arc<str>,
        reply: Responder<()>,
    },
    Prioritise {
        priority: i32,
        caller: User,
        reply: Responder<i32>,
    },
    Prioritised {
        priority: i32,
        by: Arc<str>,
        reply: Responder<i32>,
    },
    SetDeadline {
        deadline: Timestamp,
        by: Arc<str>,
        reply: Responder<Timestamp>,
    },
    /// A step of its attempt, with the cause, for the timeline.
    Happened(Happening, String),
    RanOn(NodeId, node::NodeNumber),
    NodesChanged(NodeNotice),
    NodeKeysRolled,
    /// Containers other than its AM's have ended.
    ContainersEnded(Vec<EndedContainer>),
    /// An attempt ended before its AM heard of these.
    Undelivered(AttemptId, Vec<Completion>),
    /// The scheduler has let go of the application.
    Settled(Option<Box<UsageReport>>),
    Wake,
}

pub(crate) struct EndedContainer {
    pub(crate) container: Container,
    pub(crate) completion: Completion,
    /// Whether its AM gave it back.
    pub(crate) is_released: bool,
}

pub(crate) struct Application {
    record: ApplicationRecord,
    policy: Arc<Policy>,
    settled: bool,
    /// How many node changes the cluster has logged, as far as this actor has been told.
    node_changes: u64,
}

impl Application {
    pub(crate) fn new(record: ApplicationRecord, policy: Arc<Policy>) -> Self {
        Self { record, policy, settled: false, node_changes: 0 }
    }

    /// Its master will not be told of this many changes, which came before the application.
    pub(crate) fn after_node_changes(self, node_changes: u64) -> Self {
        Self { node_changes, ..self }
    }

    pub(crate) fn id(&self) -> ApplicationId {
        self.record.charter.submission.id
    }

    fn decide(&mut self, change: Change, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Application(self.id(), change));
    }

    fn enter(&mut self, phase: Phase, step: &mut Step) {
        self.decide(Change::Entered(phase, step.now.wall), step);
    }

    fn tell_attempt(&self, event: attempt::Event, step: &mut Step) {
        if let Some(attempt) = self.record.attempt {
            step.send(Message::Attempt(attempt, event));
        }
    }

    fn start_attempt(&mut self, step: &mut Step) {
        let id = self.id().attempt(self.record.attempt.map_or(1, |last| last.number.saturating_add(1)));
        self.enter(Phase::Submitted, step);
        self.decide(Change::AttemptStarted(id), step);
        if id.number > ATTEMPT_HISTORY {
            step.decisions.push(Decision::AttemptForgotten(self.id().attempt(id.number - ATTEMPT_HISTORY)));
        }
        let attempt = Attempt::create(id, self.record.charter.clone(), self.policy.clone(), step);
        step.effects.push(Effect::SpawnAttempt(Box::new(attempt)));
        if self.node_changes > 0 {
            self.tell_attempt(attempt::Event::NodesChanged(NodeNotice::Logged(self.node_changes)), step);
        }
        self.tell_attempt(attempt::Event::Start { avoid: self.record.avoided_hosts.clone() }, step);
    }

    fn note_outcome(&mut self, outcome: Option<FinalStatus>, step: &mut Step) {
        if let Some(status) = outcome.filter(|_| self.record.outcome.is_none()) {
            self.decide(Change::OutcomeGiven(status), step);
        }
    }

    fn end(&mut self, phase: Phase, diagnostics: &str, step: &mut Step) {
        if !diagnostics.is_empty() {
            self.decide(Change::Diagnosed(self.policy.clip_diagnostics(diagnostics)), step);
        }
        self.enter(phase, step);
        self.note_end(diagnostics, step);
        self.tell_attempt(attempt::Event::Kill, step);
        step.send(Message::Scheduler(scheduling::Event::RemoveApplication(self.id())));
    }

    fn kill(&mut self, text: Option<String>, reply: Option<Responder<bool>>, step: &mut Step) {
        let had_ended = self.record.phase.visible().has_ended();
        let text = text.as_deref().unwrap_or("Application killed by user.");
        match self.record.phase {
            Phase::New | Phase::Submitted | Phase::Accepted | Phase::Running => {
                self.end(Phase::Killed, text, step)
            }
            // The AM has given its outcome, which a kill must not overwrite. A client's kill even
            // leaves it the time to clean up.
            Phase::Finishing if reply.is_none() => self.end(Phase::Finished, text, step),
            Phase::Finishing | Phase::Finished | Phase::Failed | Phase::Killed => {}
        }
        if let Some(reply) = reply {
            step.reply(reply, Ok(had_ended || self.record.charter.submission.unmanaged));
        }
    }

    fn containers_ended(&mut self, ended: Vec<EndedContainer>, step: &mut Step) {
        self.note_mishaps(&ended, step);
        let (mut succeeded, mut failed) = (TaskSet::default(), Vec::new());
        for EndedContainer { container, completion, .. } in &ended {
            match container.task {
                Some(task) if completion.exit == ExitStatus::SUCCESS => succeeded.insert(task),
                Some(task) if !completion.exit.is_blameless() => failed.push(task),
                Some(_) | None => {}
            }
        }
        if !succeeded.is_empty() || !failed.is_empty() {
            self.decide(Change::TasksEnded { succeeded, failed }, step);
        }
        self.pass_on(ended.into_iter().map(|ended| ended.completion).collect(), step);
    }

    /// An AM hears of an earlier attempt's containers only if the application keeps them.
    fn pass_on(&self, mut completions: Vec<Completion>, step: &mut Step) {
        if !self.record.charter.submission.keep_containers {
            completions.retain(|completion| Some(completion.id.attempt) == self.record.attempt);
        }
        if !completions.is_empty() {
            self.tell_attempt(attempt::Event::Completed(completions), step);
        }
    }

    fn settle(&mut self, usage: Option<Box<UsageReport>>, step: &mut Step) {
        self.decide(Change::Settled(usage), step);
        step.send(Message::Roster(roster::Event::CleanUp(self.id(), self.record.nodes.clone())));
        step.send(Message::Catalog(catalog::Event::ApplicationEnded(self.id())));
        self.settled = true;
    }

    fn set_deadline(&mut self, deadline: Timestamp, by: &str, step: &mut Step) {
        if !self.record.phase.visible().has_ended() && self.record.deadline != Some(deadline) {
            self.decide(Change::DeadlineSet(deadline), step);
            self.note(
                Happening::LifetimeChanged,
                &format!("To end at {}, by {by}", date::format(deadline)),
                step,
            );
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
    type Event = Event;

    fn address(&self) -> Address {
        Address::Application(self.id())
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Application(self.id(), event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        use Phase::{Accepted, Failed, Finished, Finishing, Killed, New, Running, Submitted};
        let id = self.id();
        match (self.record.phase, event) {
            (New, Event::Start) => {
                self.note_submission(step);
                self.start_attempt(step);
            }
            (New | Submitted, Event::Rejected(text)) => self.end(Failed, &text, step),
            (Submitted, Event::Accepted) => {
                self.enter(Accepted, step);
                self.note_acceptance(step);
            }
            (Accepted, Event::AttemptRegistered) => self.enter(Running, step),
            (Accepted | Running, Event::AttemptFailed(failure)) => self.attempt_failed(&failure, step),
            (Running, Event::AttemptFinishing(status)) => {
                self.note_outcome(status, step);
                self.enter(Finishing, step);
                let cause = format!("Its master unregistered as {}", self.record.final_status());
                self.note(Happening::Finishing, &cause, step);
            }
            (Running | Finishing, Event::AttemptFinished { outcome, diagnostics }) => {
                self.note_outcome(outcome, step);
                self.end(Finished, &diagnostics, step);
            }
            (_, Event::Kill { text, reply }) => self.kill(text, reply, step),
            (New | Submitted | Accepted | Running, Event::Wake) => self.check_lifetime(step),
            (Finished | Failed | Killed, Event::Settled(usage)) => self.settle(usage, step),

            (Accepted | Running, Event::Move { queue, caller, reply }) => {
                step.send(Message::Scheduler(scheduling::Event::Move { id, queue, caller, reply }));
            }
            (_, Event::Move { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot be moved")))
            }
            (_, Event::Moved { queue, by, reply }) => {
                if queue != self.record.queue {
                    self.note(
                        Happening::Moved,
                        &format!("From {} to {queue}, by {by}", self.record.queue),
                        step,
                    );
                }
                self.decide(Change::Moved(queue), step);
                step.reply(reply, Ok(()));
            }
            (Accepted | Running, Event::Prioritise { priority, caller, reply }) => {
                step.send(Message::Scheduler(scheduling::Event::Prioritise { id, priority, caller, reply }));
            }
            (New | Submitted, Event::Prioritise { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot update priority")));
            }
            (_, Event::Prioritise { reply, .. }) => step.reply(reply, Ok(self.record.priority)),
            (_, Event::Prioritised { priority, by, reply }) => {
                if priority != self.record.priority {
                    let cause = format!("From {} to {priority}, by {by}", self.record.priority);
                    self.note(Happening::PriorityChanged, &cause, step);
                }
                self.decide(Change::Prioritised(priority), step);
                step.reply(reply, Ok(priority));
            }

            (New, Event::SetDeadline { reply, .. }) => {
                step.reply(reply, Err(self.record.refusal_in_this_state("cannot update timeout")));
            }
            (_, Event::SetDeadline { deadline, by, reply }) => {
                self.set_deadline(deadline, &by, step);
                step.reply(reply, Ok(deadline));
            }

            (Submitted | Accepted | Running, Event::Happened(happening, cause)) => {
                self.note(happening, &cause, step)
            }
            (_, Event::MasterLaunched) if self.record.launched.is_none() => {
                self.decide(Change::Launched(step.now.wall), step);
            }
            (_, Event::RanOn(_, node)) if !self.record.nodes.contains(node) => {
                self.decide(Change::RanOn(node), step)
            }
            (Submitted | Accepted | Running, Event::NodesChanged(notice)) => {
                if let NodeNotice::Logged(count) = notice {
                    self.node_changes = count;
                }
                self.tell_attempt(attempt::Event::NodesChanged(notice), step);
            }
            (Accepted | Running, Event::NodeKeysRolled) => {
                self.tell_attempt(attempt::Event::NodeKeysRolled, step)
            }
            (Submitted | Accepted | Running, Event::ContainersEnded(ended)) => {
                self.containers_ended(ended, step)
            }
            (Submitted | Accepted | Running, Event::Undelivered(from, completions))
                if Some(from) != self.record.attempt =>
            {
                self.pass_on(completions, step);
            }

            // Overtaken by an earlier event, such as a kill.
            (
                _,
                Event::Start
                | Event::Accepted
                | Event::Rejected(_)
                | Event::MasterLaunched
                | Event::AttemptRegistered
                | Event::AttemptFinishing(_)
                | Event::AttemptFinished { .. }
                | Event::AttemptFailed(_)
                | Event::AttemptKilled
                | Event::Happened(..)
                | Event::RanOn(..)
                | Event::NodesChanged(_)
                | Event::NodeKeysRolled
                | Event::ContainersEnded(_)
                | Event::Undelivered(..)
                | Event::Settled(_)
                | Event::Wake,
            ) => {}
        }
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &crate::state::ClusterState) -> bool {
        state.applications.get(&self.id()).is_some_and(|record| **record == self.record)
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let deadline = self.record.deadline.filter(|_| !self.record.phase.visible().has_ended())?;
        let left = Duration::from_millis(deadline.saturating_sub(now.wall).try_into().unwrap_or(0));
        Some(now.elapsed + left.min(DEADLINE_RECHECK))
    }

    fn is_spent(&self) -> bool {
        self.settled
    }
}

impl Event {
    /// What happens in place of an event for an application that has ended or never was.
    pub(crate) fn undeliverable(self, id: ApplicationId, step: &mut Step) {
        match self {
            Self::Kill { reply: Some(reply), .. } => step.reply(reply, Err(not_found(id))),
            Self::Move { reply, .. } | Self::Moved { reply, .. } => step.reply(reply, Err(not_found(id))),
            Self::Prioritise { reply, .. } | Self::Prioritised { reply, .. } => {
                step.reply(reply, Err(not_found(id)))
            }
            Self::SetDeadline { reply, .. } => step.reply(reply, Err(not_found(id))),
            Self::RanOn(node, _) => step.send(Message::Node(node, node::Event::CleanUp(id))),
            _ => {}
        }
    }
}

pub(crate) fn not_found(id: ApplicationId) -> Refusal {
    let text = format!(
        "Application with id '{id}' doesn't exist in RM. Check the id; old applications are forgotten."
    );
    Refusal::new(RefusalKind::ApplicationNotFound, text)
}
