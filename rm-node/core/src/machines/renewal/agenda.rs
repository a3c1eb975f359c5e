//! What is due when, and which calls may start now. Nothing here is replicated.

use std::collections::{BTreeMap, BTreeSet};

use model::records::{ApplicationId, Timestamp};

use crate::records::TokenNumber;

/// So a service that does not answer leaves room for the calls to the others.
const MAX_CALLS_PER_SERVICE: usize = 8;

/// What a call is about. Each subject has at most one call under way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    /// The call renews the token if an application holds it, and otherwise cancels it.
    Token(TokenNumber),
    /// The call gets the application a token from this service.
    NewToken(ApplicationId, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Call(Subject),
    /// The token is near the end of its maximum age.
    Old(TokenNumber),
    /// The submission has waited long enough.
    Submission(ApplicationId),
    /// The ended application's nodes have had long enough to begin their uploads.
    LogUploads(ApplicationId),
}

#[derive(Default)]
pub(super) struct Timers {
    times: BTreeMap<Timer, Timestamp>,
    in_order: BTreeSet<(Timestamp, Timer)>,
}

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, time: Timestamp) {
        self.clear(&timer);
        self.times.insert(timer.clone(), time);
        self.in_order.insert((time, timer));
    }

    pub(super) fn clear(&mut self, timer: &Timer) {
        if let Some((timer, time)) = self.times.remove_entry(timer) {
            self.in_order.remove(&(time, timer));
        }
    }

    pub(super) fn earliest(&self) -> Option<Timestamp> {
        self.in_order.first().map(|(time, _)| *time)
    }

    pub(super) fn take_due(&mut self, now: Timestamp) -> Option<Timer> {
        let (_, timer) = self.in_order.first().filter(|(time, _)| *time <= now)?.clone();
        self.clear(&timer);
        Some(timer)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    SubmissionWaits,
    Background,
}

/// The calls that are due, by service.
#[derive(Default)]
pub(super) struct Calls {
    waiting: BTreeMap<String, BTreeSet<(Urgency, Subject)>>,
    running: BTreeMap<Subject, String>,
}

impl Calls {
    /// A call that is under way is not repeated: its result decides what comes next.
    pub(super) fn add(&mut self, service: &str, subject: Subject, urgency: Urgency) {
        self.remove(service, &subject);
        if !self.running.contains_key(&subject) {
            self.waiting.entry(service.to_owned()).or_default().insert((urgency, subject));
        }
    }

    /// Withdraws a call that has not started.
    pub(super) fn remove(&mut self, service: &str, subject: &Subject) {
        let Some(waiting) = self.waiting.get_mut(service) else { return };
        for urgency in [Urgency::SubmissionWaits, Urgency::Background] {
            waiting.remove(&(urgency, subject.clone()));
        }
        if waiting.is_empty() {
            self.waiting.remove(service);
        }
    }

    /// The next call that may start, which then counts as under way.
    pub(super) fn start(&mut self, max_calls: usize) -> Option<Subject> {
        if self.running.len() >= max_calls {
            return None;
        }
        let limit = MAX_CALLS_PER_SERVICE.min(max_calls.div_ceil(2));
        let has_room =
            |service: &String| self.running.values().filter(|other| *other == service).count() < limit;
        let with_room = self.waiting.iter().filter(|(service, _)| has_room(service));
        let next_of_each = with_room.filter_map(|(service, waiting)| Some((waiting.first()?, service)));
        let ((_, subject), service) = next_of_each.min_by_key(|((urgency, _), _)| *urgency)?;
        let (service, subject) = (service.clone(), subject.clone());
        self.remove(&service, &subject);
        self.running.insert(subject.clone(), service);
        Some(subject)
    }

    pub(super) fn finished(&mut self, subject: &Subject) {
        self.running.remove(subject);
    }
}
