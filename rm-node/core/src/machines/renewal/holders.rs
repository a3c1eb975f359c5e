//! The applications that hold tokens: their submissions, their diagnostics and their ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::date;
use model::records::{ApplicationId, Timestamp};
use model::text::shown;

use super::{Renewal, Subject, Timer};
use crate::events::{ApplicationEvent, Message, Step, SubmittedTokens};
use crate::policy::RENEWAL_TIMEOUT;
use crate::records::{RenewalChange, TokenHolder, TokenNumber};

const MAX_WARNINGS: usize = 10;

impl Renewal {
    pub(super) fn set_holder(&mut self, id: ApplicationId, holder: TokenHolder, step: &mut Step) {
        self.decide(RenewalChange::Holder(id, Some(Arc::new(holder))), step);
    }

    pub(super) fn holder(&self, id: ApplicationId) -> Option<TokenHolder> {
        self.record.holders.get(&id).map(|holder| TokenHolder::clone(holder))
    }

    pub(super) fn submitted(
        &mut self,
        id: ApplicationId,
        user: Arc<str>,
        SubmittedTokens { to_renew, to_get }: SubmittedTokens,
        cancels_at_end: bool,
        step: &mut Step,
    ) {
        let holder = TokenHolder {
            user,
            has_started: false,
            cancels_at_end: cancels_at_end || self.policy.renewal.always_cancels,
            submitted: to_renew.into_iter().map(|token| self.keep(token, None, step)).collect(),
            new_tokens: to_get.into_iter().map(|service| (service, None)).collect(),
            nodes: Default::default(),
            uploads: None,
        };
        for &number in holder.submitted.iter().filter(|_| !holder.cancels_at_end) {
            self.decide_cancellation(number, false, step);
        }
        self.take_up(id, &holder, step.now.wall);
        self.set_holder(id, holder, step);
    }

    /// Plans the first calls for an application that has just been submitted, or that an earlier leader has left.
    pub(super) fn take_up(&mut self, id: ApplicationId, holder: &TokenHolder, now: Timestamp) {
        for number in holder.tokens() {
            self.hold(number, id, now);
        }
        let lacking = holder.new_tokens.iter().filter(|(_, number)| number.is_none());
        let mut subjects =
            BTreeSet::from_iter(lacking.map(|(service, _)| Subject::NewToken(id, service.clone())));
        subjects.extend(holder.submitted.iter().copied().map(Subject::Token));
        for subject in &subjects {
            self.call_at(subject.clone(), now);
        }
        if !holder.has_started {
            let timeout = self.policy.renewal.timeout.as_millis().try_into().unwrap_or(Timestamp::MAX);
            let patience = if subjects.is_empty() { 0 } else { timeout };
            self.timers.set(Timer::Submission(id), now.saturating_add(patience));
            self.submissions.insert(id, subjects);
        }
    }

    /// The applications that cannot start until the token has been renewed.
    pub(super) fn awaiting(&self, number: TokenNumber) -> impl Iterator<Item = ApplicationId> {
        let subject = Subject::Token(number);
        let waits =
            move |id: &ApplicationId| self.submissions.get(id).is_some_and(|calls| calls.contains(&subject));
        self.holders_of(number).filter(waits)
    }

    pub(super) fn is_awaited(&self, number: TokenNumber) -> bool {
        self.awaiting(number).next().is_some()
    }

    /// The application need not wait for this subject any longer.
    pub(super) fn stop_waiting(&mut self, id: ApplicationId, subject: &Subject, step: &mut Step) {
        let Some(awaited) = self.submissions.get_mut(&id) else { return };
        awaited.remove(subject);
        if awaited.is_empty() {
            self.start(id, step);
        }
    }

    fn end_submission(&mut self, id: ApplicationId) {
        self.submissions.remove(&id);
        self.timers.clear(&Timer::Submission(id));
    }

    fn start(&mut self, id: ApplicationId, step: &mut Step) {
        let Some(holder) = self.holder(id) else { return };
        self.end_submission(id);
        for &number in &holder.submitted {
            self.decide_cancellation(number, holder.cancels_at_end, step);
        }
        self.set_holder(id, TokenHolder { has_started: true, ..holder }, step);
        self.warn(id, step);
        step.send(Message::Application(id, ApplicationEvent::Start));
    }

    pub(super) fn reject(&mut self, id: ApplicationId, number: TokenNumber, cause: &str, step: &mut Step) {
        let Some(kept) = self.record.tokens.get(&number) else { return };
        let text = format!("Failed to renew token: {}: {cause}", kept.delegation);
        step.send(Message::Application(id, ApplicationEvent::TokenWarnings(Arc::default())));
        step.send(Message::Application(id, ApplicationEvent::Rejected(text)));
        self.release(id, step);
    }

    /// An application can start without a new token, since it may have no use for one.
    pub(super) fn submission_timed_out(&mut self, id: ApplicationId, step: &mut Step) {
        let Some(&Subject::Token(number)) = self.submissions.get(&id).and_then(BTreeSet::first) else {
            return self.start(id, step);
        };
        let latest = self.failure_of(&Subject::Token(number));
        let cause = latest.map_or("the NameNode or the KDC gave no answer".to_owned(), ToString::to_string);
        let timeout = self.policy.renewal.timeout;
        self.reject(id, number, &format!("gave up after {timeout:?} ({RENEWAL_TIMEOUT}): {cause}"), step);
    }

    pub(super) fn release(&mut self, id: ApplicationId, step: &mut Step) {
        let Some(holder) = self.holder(id) else { return };
        self.end_submission(id);
        self.uploading.remove(&id);
        self.timers.clear(&Timer::LogUploads(id));
        self.decide(RenewalChange::Holder(id, None), step);
        for service in holder.new_tokens.keys() {
            self.drop_subject(service, Subject::NewToken(id, service.clone()));
        }
        for number in holder.tokens() {
            self.let_go(number, id, step);
        }
    }

    /// Tells the application all that is now wrong with its tokens.
    pub(super) fn warn(&self, id: ApplicationId, step: &mut Step) {
        let Some(holder) = self.record.holders.get(&id) else { return };
        // Until a new leader has tried each token, the application keeps the warnings that an earlier leader gave it.
        let is_untried = |number: &TokenNumber| {
            self.failure_of(&Subject::Token(*number)).is_none()
                && self.statuses.get(number).is_some_and(|status| status.expires.is_none())
        };
        if holder.submitted.iter().any(is_untried) {
            return;
        }
        let about_renewal = holder.tokens().filter_map(|number| {
            let token = &self.record.tokens.get(&number)?.delegation;
            let expires = self.statuses.get(&number)?.expires;
            let expiry = expires.map(|time| format!(", which expires at {}", date::format(time)));
            let is_old = holder.submitted.contains(&number) && step.now.wall >= self.old_from(token);
            match self.failure_of(&Subject::Token(number)) {
                Some(failure) => {
                    Some(format!("Cannot renew token {token}{}: {failure}", expiry.unwrap_or_default()))
                }
                None if is_old => Some(format!(
                    "Cannot renew token {token} past {}, which is the end of its maximum age.",
                    date::format(token.last_expiry)
                )),
                None => None,
            }
        });
        let about_new_tokens = holder.new_tokens.keys().filter_map(|service| {
            let failure = self.failure_of(&Subject::NewToken(id, service.clone()))?;
            Some(format!("Cannot get a token of {} for {}: {failure}", shown(&holder.user), shown(service)))
        });
        let lines = Vec::from_iter(about_renewal.chain(about_new_tokens).take(MAX_WARNINGS));
        step.send(Message::Application(id, ApplicationEvent::TokenWarnings(lines.join("\n").into())));
    }
}
