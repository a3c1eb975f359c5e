//! The allocate call: response ids, repeats, and long polls.
//!
//! A call goes to the scheduler and back within one wave, so its asks and its response id are always logged in
//! the same batch. Only a call that changes nothing can be a long poll, which waits beyond its wave for news.

use std::sync::Arc;
use std::time::Duration;

use model::calls::Allocate;
use model::records::{AttemptState, ErrorCode, Refusal, RefusalKind, StepKind, UpdateError};
use scheduler::Delivery;
use schema::Format;

use super::Attempt;
use crate::events::{
    ApplicationEvent, Message, RenewalEvent, Responder, SchedulerEvent, Step, attempt_not_found,
};
use crate::records::{AttemptChange, SchedulerAnswer, StoredResponse, next_response_id};

/// This bounds a reply and its log entry. Further completions wait for the next call.
const MAX_COMPLETIONS_PER_REPLY: usize = 20_000;
const MAX_LONG_POLL: Duration = Duration::from_secs(10);

/// An allocate call that has no reply yet.
pub(super) struct PendingCall {
    /// The caller, and any repeats of its call in the same wave.
    callers: Vec<Responder<Arc<StoredResponse>>>,
    /// For a long poll, the time at which it is answered even if there is no news.
    poll_until: Option<Duration>,
    /// Whether the scheduler's answer is on its way.
    is_with_scheduler: bool,
}

impl Attempt {
    pub(super) fn allocate(
        &mut self,
        mut call: Box<Allocate>,
        reply: Responder<Arc<StoredResponse>>,
        step: &mut Step,
    ) {
        let last = self.record.last_response.clone();
        if self.record.state == AttemptState::Running {
            self.last_heard = step.now.elapsed;
        }
        if next_response_id(call.response_id) == last.id && call.response_id >= 0 {
            return step.reply(reply, Ok(last));
        }
        if call.response_id != last.id {
            let text = format!(
                "Invalid responseId in AllocateRequest from application attempt: {}, expected {}, but got {}",
                self.id, last.id, call.response_id
            );
            return step.reply(reply, Err(Refusal::new(RefusalKind::InvalidApplicationMasterRequest, text)));
        }
        if let Some(pending) = self.pending.as_mut().filter(|pending| pending.is_with_scheduler) {
            pending.callers.push(reply);
            pending.poll_until = pending.poll_until.map(|_| Duration::ZERO);
            return;
        }
        self.drop_pending(step);

        let wait = Duration::from_millis(call.long_poll_ms.into())
            .min(MAX_LONG_POLL)
            .min(self.policy.master_expiry / 3);
        let poll_until = (call.long_poll_ms > 0 && call.changes_nothing()).then(|| step.now.elapsed + wait);
        self.pending = Some(PendingCall { callers: vec![reply], poll_until, is_with_scheduler: true });
        if self.record.state == AttemptState::Running {
            self.note_progress(&call, step);
            let notes = std::mem::take(&mut call.notes);
            if !notes.is_empty() && step.format >= Format(2) {
                self.tell_application(ApplicationEvent::TasksNoted(notes), step);
            }
        } else {
            *call = Allocate { releases: call.releases, ..Allocate::default() };
        }
        step.send(Message::Scheduler(SchedulerEvent::Allocate(self.id, Some(call))));
    }

    fn note_progress(&mut self, call: &Allocate, step: &mut Step) {
        let progress = if call.progress.is_nan() { 0.0 } else { call.progress.clamp(0.0, 1.0) };
        if progress != self.record.progress {
            self.decide(AttemptChange::Progressed(progress), step);
        }
        if let Some(url) =
            call.tracking_url.as_deref().map(str::trim).filter(|url| **url != *self.record.tracking_url)
        {
            self.decide(AttemptChange::Tracked(url.into()), step);
        }
    }

    pub(super) fn delivered(
        &mut self,
        result: Result<(Delivery, Vec<UpdateError>), Refusal>,
        step: &mut Step,
    ) {
        let Some(mut pending) = self.pending.take() else { return };
        let result = match result {
            Ok((delivery, _)) if self.may_keep_waiting(&pending, &delivery, step) => {
                pending.is_with_scheduler = false;
                self.pending = Some(pending);
                return;
            }
            Ok((delivery, update_errors)) => {
                self.note_updates(&delivery, step);
                if self.policy.renewal.gets_new_tokens && !delivery.granted.is_empty() {
                    let nodes = delivery.granted.iter().map(|container| container.node.clone()).collect();
                    step.send(Message::Renewal(RenewalEvent::Granted(self.id.application, nodes)));
                }
                let answer = SchedulerAnswer {
                    at: step.now.wall,
                    delivery,
                    update_errors,
                    was_held: pending.poll_until.is_some(),
                    node_cursor: self.node_changes,
                };
                let completions = self.record.completions.len().min(MAX_COMPLETIONS_PER_REPLY) as u32;
                self.decide(AttemptChange::Responded { answer: Box::new(answer), completions }, step);
                Ok(self.record.last_response.clone())
            }
            Err(refusal) => Err(refusal),
        };
        for caller in pending.callers {
            step.reply(caller, result.clone());
        }
    }

    fn note_updates(&self, delivery: &Delivery, step: &mut Step) {
        let Some(((kind, first), rest)) = delivery.updated.split_first() else { return };
        let others = if rest.is_empty() { String::new() } else { format!("; and {} more", rest.len()) };
        let cause = format!(
            "Its master asked for {kind}: {} is {} with {}{others}",
            first.id, first.execution, first.size
        );
        self.note(StepKind::ContainersUpdated, cause, step);
    }

    fn may_keep_waiting(&self, pending: &PendingCall, delivery: &Delivery, step: &Step) -> bool {
        pending.poll_until.is_some_and(|until| step.now.elapsed < until)
            && delivery.granted.is_empty()
            && delivery.updated.is_empty()
            && delivery.preempting == self.record.last_response.answer.delivery.preempting
            && self.record.completions.is_empty()
            && self.record.node_changes.is_empty()
            && self.node_changes <= self.record.node_cursor
    }

    /// Asks the scheduler again on behalf of a waiting long poll, because there may be news.
    pub(super) fn recheck_long_poll(&mut self, step: &mut Step) {
        if let Some(pending) = self.pending.as_mut().filter(|pending| !pending.is_with_scheduler) {
            pending.is_with_scheduler = true;
            step.send(Message::Scheduler(SchedulerEvent::Allocate(self.id, None)));
        }
    }

    pub(super) fn end_long_poll_if_due(&mut self, step: &mut Step) {
        if self.long_poll_deadline().is_some_and(|until| step.now.elapsed >= until) {
            self.recheck_long_poll(step);
        }
    }

    pub(super) fn long_poll_deadline(&self) -> Option<Duration> {
        self.pending.as_ref().filter(|pending| !pending.is_with_scheduler)?.poll_until
    }

    /// Refuses the pending call. A call that is with the scheduler is kept unless the attempt has ended, because
    /// whatever the scheduler delivers must reach the AM.
    pub(super) fn drop_pending(&mut self, step: &mut Step) {
        let has_ended = self.record.state.has_ended();
        let Some(pending) = self.pending.take_if(|pending| has_ended || !pending.is_with_scheduler) else {
            return;
        };
        let refusal = if has_ended {
            attempt_not_found(self.id)
        } else {
            Refusal::general("A later call took this one's place").with_code(ErrorCode::CallReplaced)
        };
        for caller in pending.callers {
            step.reply(caller, Err(refusal.clone()));
        }
    }
}
