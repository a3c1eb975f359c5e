//! The life of one token: it is renewed while an application holds it, and is then cancelled or forgotten.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::delegation::{DelegationToken, TokenFailure};
use model::records::{ApplicationId, Timestamp};

use super::{Renewal, SHORTEST_PAUSE_MS, Subject, Timer};
use crate::events::{Step, TokenCall};
use crate::records::{KeptToken, RenewalChange, TokenNumber};

/// While this many tokens are kept, one whose cancellation fails is forgotten, and left to expire.
const MAX_TOKENS_TO_RETRY: usize = 100_000;

/// A token's identifier and password. Applications may hold the same token under several kinds and services.
pub(super) type Secret = (Vec<u8>, Vec<u8>);

pub(super) fn secret_of(DelegationToken { token, .. }: &DelegationToken) -> Secret {
    (token.identifier.clone(), token.password.clone())
}

#[derive(Default)]
pub(super) struct TokenStatus {
    holders: BTreeSet<ApplicationId>,
    /// What its latest renewal by this leader answered.
    pub(super) expires: Option<Timestamp>,
}

impl Renewal {
    /// The token's number, which is new unless the record has the token already.
    pub(super) fn keep(
        &mut self,
        delegation: DelegationToken,
        cancels_at_end: Option<bool>,
        step: &mut Step,
    ) -> TokenNumber {
        let number = *self.by_secret.entry(secret_of(&delegation)).or_insert(self.record.last_number + 1);
        let subject = Subject::Token(number);
        let is_not_called = matches!(self.failure_of(&subject), Some(TokenFailure::NotCalled(_)));
        match self.record.tokens.get(&number).cloned() {
            None => {
                self.statuses.insert(number, TokenStatus::default());
                self.set_token(number, KeptToken { delegation, cancels_at_end }, step);
            }
            // This copy may name its service as the configuration does.
            Some(kept) if is_not_called && kept.delegation != delegation => {
                self.calls.remove(&kept.delegation.token.service, &subject);
                self.set_token(number, KeptToken { delegation, ..*kept }, step);
            }
            Some(_) => {}
        }
        number
    }

    fn set_token(&mut self, number: TokenNumber, token: KeptToken, step: &mut Step) {
        self.decide(RenewalChange::Token(number, Some(Arc::new(token))), step);
    }

    /// Only the first decision counts.
    pub(super) fn decide_cancellation(&mut self, number: TokenNumber, cancels: bool, step: &mut Step) {
        if let Some(kept) = self.record.tokens.get(&number).filter(|kept| kept.cancels_at_end.is_none()) {
            let delegation = kept.delegation.clone();
            self.set_token(number, KeptToken { delegation, cancels_at_end: Some(cancels) }, step);
        }
    }

    pub(super) fn holders_of(&self, number: TokenNumber) -> impl Iterator<Item = ApplicationId> {
        self.statuses.get(&number).into_iter().flat_map(|status| status.holders.iter().copied())
    }

    fn is_held(&self, number: TokenNumber) -> bool {
        self.holders_of(number).next().is_some()
    }

    pub(super) fn old_from(&self, token: &DelegationToken) -> Timestamp {
        token.last_expiry.saturating_sub(self.policy.renewal.notice_ms).max(token.half_age())
    }

    pub(super) fn hold(&mut self, number: TokenNumber, id: ApplicationId, now: Timestamp) {
        let (Some(kept), Some(status)) = (self.record.tokens.get(&number), self.statuses.get_mut(&number))
        else {
            return;
        };
        status.holders.insert(id);
        // The pause keeps a service whose tokens are old at once from being asked for new ones without a break.
        let old_from = self.old_from(&kept.delegation).max(now.saturating_add(SHORTEST_PAUSE_MS));
        self.timers.set(Timer::Old(number), old_from);
    }

    /// The application no longer needs the token. If it was the last, the token is cancelled or forgotten.
    pub(super) fn let_go(&mut self, number: TokenNumber, id: ApplicationId, step: &mut Step) {
        let cancels = self.record.tokens.get(&number).is_some_and(|kept| kept.cancels_at_end == Some(true));
        if self.remove_holder(number, id) && cancels {
            self.failures.remove(&Subject::Token(number));
            self.call_at(Subject::Token(number), step.now.wall);
        } else if !self.is_held(number) {
            self.forget(number, step);
        }
    }

    /// Returns whether nobody holds the token any more.
    pub(super) fn remove_holder(&mut self, number: TokenNumber, id: ApplicationId) -> bool {
        self.statuses
            .get_mut(&number)
            .is_some_and(|status| status.holders.remove(&id) && status.holders.is_empty())
    }

    pub(super) fn forget(&mut self, number: TokenNumber, step: &mut Step) {
        let Some(kept) = self.record.tokens.get(&number).cloned() else { return };
        self.statuses.remove(&number);
        self.by_secret.remove(&secret_of(&kept.delegation));
        self.timers.clear(&Timer::Old(number));
        self.drop_subject(&kept.delegation.token.service, Subject::Token(number));
        self.decide(RenewalChange::Token(number, None), step);
    }

    pub(super) fn token_call(&self, number: TokenNumber) -> Option<TokenCall> {
        let token = self.record.tokens.get(&number)?.delegation.clone();
        Some(if self.is_held(number) {
            TokenCall::Renew(number, token)
        } else {
            TokenCall::Cancel(number, token)
        })
    }

    pub(super) fn renewed(
        &mut self,
        number: TokenNumber,
        result: Result<Timestamp, TokenFailure>,
        step: &mut Step,
    ) {
        let subject = Subject::Token(number);
        self.calls.finished(&subject);
        if !self.is_held(number) {
            // Its last holder has ended during the call.
            return self.enqueue(subject);
        }
        // A new leader's first result is always news, because the applications may show an earlier leader's warnings.
        let is_first = self.statuses.get(&number).is_some_and(|status| status.expires.is_none());
        let is_news = self.failure_of(&subject) != result.as_ref().err() || (is_first && result.is_ok());
        self.plan_renewal(number, &result, is_news, step.now.wall);
        if let Err(TokenFailure::Invalid(_)) = result {
            self.replace_later(number, step.now.wall);
        }
        if is_news {
            for id in self.holders_of(number) {
                self.warn(id, step);
            }
        }
        for id in Vec::from_iter(self.awaiting(number)) {
            match &result {
                Ok(_) | Err(TokenFailure::NotCalled(_)) => self.stop_waiting(id, &subject, step),
                Err(TokenFailure::Refused(cause) | TokenFailure::Invalid(cause)) => {
                    self.reject(id, number, cause, step)
                }
                Err(TokenFailure::Transient(_)) => {}
            }
        }
    }

    /// A token is renewed half-way to its expiry, which leaves the other half for retries.
    fn plan_renewal(
        &mut self,
        number: TokenNumber,
        result: &Result<Timestamp, TokenFailure>,
        is_news: bool,
        now: Timestamp,
    ) {
        let (Some(kept), Some(status)) =
            (self.record.tokens.get(&number).cloned(), self.statuses.get_mut(&number))
        else {
            return;
        };
        let token = &kept.delegation;
        let subject = Subject::Token(number);
        status.expires = result.as_ref().ok().copied().or(status.expires);
        let time_left = status.expires.map(|expires| expires.saturating_sub(now));
        let pause = match result {
            Ok(expires) => {
                self.failures.remove(&subject);
                time_left.map(|left| left / 2).filter(|_| *expires < token.last_expiry)
            }
            Err(failure) => {
                if is_news {
                    tracing::warn!(%token, "cannot renew a token: {failure}");
                }
                let pause = self.count_failure(subject.clone(), failure.clone());
                let may_succeed = matches!(failure, TokenFailure::Transient(_) | TokenFailure::Refused(_));
                let is_worth_it = may_succeed && (now < token.last_expiry || self.is_awaited(number));
                let before_expiry = time_left.filter(|left| *left > 0).map_or(pause, |left| left / 4);
                is_worth_it.then_some(pause.min(before_expiry))
            }
        };
        if let Some(pause) = pause {
            self.call_at(subject, now.saturating_add(pause.max(SHORTEST_PAUSE_MS)));
        }
    }

    pub(super) fn cancelled(
        &mut self,
        number: TokenNumber,
        result: Result<(), TokenFailure>,
        step: &mut Step,
    ) {
        let subject = Subject::Token(number);
        self.calls.finished(&subject);
        if self.is_held(number) {
            // An application has brought the token during the call. Its renewal shows whether it is still valid.
            return self.enqueue(subject);
        }
        let Some(kept) = self.record.tokens.get(&number).cloned() else { return };
        let token = &kept.delegation;
        match result {
            Ok(()) => tracing::info!(%token, "cancelled a token"),
            Err(TokenFailure::Invalid(_) | TokenFailure::NotCalled(_)) => {}
            Err(failure) => {
                if self.failure_of(&subject) != Some(&failure) {
                    tracing::warn!(%token, "cannot cancel a token: {failure}");
                }
                if step.now.wall < token.last_expiry && self.record.tokens.len() < MAX_TOKENS_TO_RETRY {
                    let pause = self.count_failure(subject.clone(), failure);
                    return self.call_at(subject, step.now.wall.saturating_add(pause));
                }
            }
        }
        self.forget(number, step);
    }
}
