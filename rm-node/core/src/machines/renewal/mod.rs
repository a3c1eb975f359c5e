//! Decides when to renew, replace and cancel applications' delegation tokens.
//!
//! The log holds the tokens and who holds them. The calls to their services are outputs, so one is made only by the
//! leader, and only once the decisions behind it are committed. A call's result comes back as an event. A new leader
//! knows no results, and so begins with one call for each token.

mod agenda;
mod holders;
mod log_uploads;
mod new_tokens;
#[cfg(test)]
mod tests;
mod tokens;
#[cfg(test)]
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::delegation::TokenFailure;
use model::records::{ApplicationId, Now, Timestamp};

use self::agenda::{Calls, Subject, Timer, Timers, Urgency};
use self::tokens::{Secret, TokenStatus, secret_of};
use crate::events::{Address, Machine, Message, Output, RenewalEvent, Step, wake_for_wall_time};
use crate::policy::Policy;
use crate::records::{NodeSet, RenewalChange, RenewalRecord, TokenNumber};
use crate::state::{ClusterState, Decision};

/// The pause after a failed call doubles from the first of these to the second.
const SHORTEST_PAUSE_MS: Timestamp = 250;
const LONGEST_PAUSE_MS: Timestamp = 60_000;

pub struct Renewal {
    record: RenewalRecord,
    policy: Arc<Policy>,
    /// One entry for each token of the record.
    statuses: BTreeMap<TokenNumber, TokenStatus>,
    by_secret: BTreeMap<Secret, TokenNumber>,
    /// The subjects whose last call failed.
    failures: BTreeMap<Subject, Failures>,
    /// The applications that have not started, each with the calls that it waits for.
    submissions: BTreeMap<ApplicationId, BTreeSet<Subject>>,
    /// The nodes that have told this leader that they are uploading a holder's logs.
    uploading: BTreeMap<ApplicationId, NodeSet>,
    timers: Timers,
    calls: Calls,
}

struct Failures {
    latest: TokenFailure,
    pause_ms: Timestamp,
}

impl Renewal {
    pub fn new(state: &ClusterState, policy: Arc<Policy>, now: Now) -> Self {
        let record = state.renewal.clone();
        let mut machine = Self {
            record: record.clone(),
            policy,
            statuses: BTreeMap::new(),
            by_secret: BTreeMap::new(),
            failures: BTreeMap::new(),
            submissions: BTreeMap::new(),
            uploading: BTreeMap::new(),
            timers: Timers::default(),
            calls: Calls::default(),
        };
        for (number, kept) in &record.tokens {
            machine.statuses.insert(*number, TokenStatus::default());
            machine.by_secret.insert(secret_of(&kept.delegation), *number);
            machine.call_at(Subject::Token(*number), now.wall);
        }
        for (id, holder) in &record.holders {
            machine.take_up(*id, holder, now.wall);
            machine.check_uploads_later(*id, now.wall);
        }
        machine
    }

    fn decide(&mut self, change: RenewalChange, step: &mut Step) {
        self.record.apply(change.clone());
        step.decisions.push(Decision::Renewal(change));
    }

    fn call_at(&mut self, subject: Subject, time: Timestamp) {
        self.timers.set(Timer::Call(subject), time);
    }

    /// Forgets a subject's planned call and its failures.
    fn drop_subject(&mut self, service: &str, subject: Subject) {
        self.calls.remove(service, &subject);
        self.failures.remove(&subject);
        self.timers.clear(&Timer::Call(subject));
    }

    /// Returns how long to wait before the next try.
    fn count_failure(&mut self, subject: Subject, latest: TokenFailure) -> Timestamp {
        let doubled = self.failures.get(&subject).map_or(SHORTEST_PAUSE_MS, |earlier| earlier.pause_ms * 2);
        let is_transient = matches!(latest, TokenFailure::Transient(_));
        let pause_ms = if is_transient { doubled.min(LONGEST_PAUSE_MS) } else { LONGEST_PAUSE_MS };
        self.failures.insert(subject, Failures { latest, pause_ms });
        pause_ms
    }

    fn failure_of(&self, subject: &Subject) -> Option<&TokenFailure> {
        self.failures.get(subject).map(|failures| &failures.latest)
    }

    fn enqueue(&mut self, subject: Subject) {
        let (service, is_awaited) = match &subject {
            Subject::Token(number) => {
                let Some(kept) = self.record.tokens.get(number) else { return };
                (kept.delegation.token.service.clone(), self.is_awaited(*number))
            }
            Subject::NewToken(id, service) => (service.clone(), self.submissions.contains_key(id)),
        };
        let urgency = if is_awaited { Urgency::SubmissionWaits } else { Urgency::Background };
        self.calls.add(&service, subject, urgency);
    }

    fn do_what_is_due(&mut self, step: &mut Step) {
        while let Some(timer) = self.timers.take_due(step.now.wall) {
            match timer {
                Timer::Call(subject) => self.enqueue(subject),
                Timer::Old(number) => self.grown_old(number, step),
                Timer::Submission(id) => self.submission_timed_out(id, step),
                Timer::LogUploads(id) => self.check_uploads(id, step),
            }
        }
        while let Some(subject) = self.calls.start(self.policy.renewal.max_calls) {
            let call = match &subject {
                Subject::Token(number) => self.token_call(*number),
                Subject::NewToken(id, service) => self.new_token_call(*id, service),
            };
            match call {
                Some(call) => step.output(Output::TokenCall(Box::new(call))),
                None => self.calls.finished(&subject),
            }
        }
    }
}

impl Machine for Renewal {
    type Event = RenewalEvent;

    fn address(&self) -> Address {
        Address::Renewal
    }

    fn addressed(&self, event: RenewalEvent) -> Message {
        Message::Renewal(event)
    }

    fn on(&mut self, event: RenewalEvent, step: &mut Step) {
        match event {
            RenewalEvent::Submitted { id, user, tokens, cancels_at_end } => {
                self.submitted(id, user, tokens, cancels_at_end, step);
            }
            RenewalEvent::Granted(id, nodes) => self.granted(id, nodes, step),
            RenewalEvent::Ended(id, nodes) => self.ended(id, nodes, step),
            RenewalEvent::LogUploadReported { id, node, is_over } => {
                self.upload_reported(id, node, is_over, step)
            }
            RenewalEvent::Renewed(number, result) => self.renewed(number, result, step),
            RenewalEvent::Cancelled(number, result) => self.cancelled(number, result, step),
            RenewalEvent::Got(id, service, result) => self.got(id, service, result, step),
            RenewalEvent::Wake => {}
        }
        self.do_what_is_due(step);
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        Some(wake_for_wall_time(self.timers.earliest()?, now))
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        self.record == state.renewal
    }
}
