//! The HDFS tokens that the RM gets as a user's proxy, for an application that brought none or outlives its own.

use std::collections::BTreeSet;

use model::delegation::{DelegationToken, HDFS_TOKEN_KIND, TokenFailure};
use model::records::{ApplicationId, NodeId, Timestamp};

use super::{LONGEST_PAUSE_MS, Renewal, Subject};
use crate::events::{Step, TokenCall};
use crate::records::{RenewalChange, TokenNumber};

impl Renewal {
    /// Warns the token's holders that its maximum age is near, and replaces it if the RM may.
    pub(super) fn grown_old(&mut self, number: TokenNumber, step: &mut Step) {
        let Some(kept) = self.record.tokens.get(&number).cloned() else { return };
        let token = &kept.delegation.token;
        let may_replace = self.policy.renewal.gets_new_tokens
            && token.kind == HDFS_TOKEN_KIND
            && !matches!(self.failure_of(&Subject::Token(number)), Some(TokenFailure::NotCalled(_)));
        for id in Vec::from_iter(self.holders_of(number)) {
            self.warn(id, step);
            let Some(mut holder) = self.holder(id).filter(|_| may_replace) else { continue };
            if let Some((service, _)) = holder.new_tokens.iter().find(|(_, latest)| **latest == Some(number))
            {
                self.call_at(Subject::NewToken(id, service.clone()), step.now.wall);
            } else if !holder.new_tokens.contains_key(&token.service) {
                holder.new_tokens.insert(token.service.clone(), None);
                self.set_holder(id, holder, step);
                self.call_at(Subject::NewToken(id, token.service.clone()), step.now.wall);
            }
        }
    }

    /// Replaces a token that the RM has got and that has become invalid. The pause keeps a service whose tokens are all
    /// invalid from being asked without a break.
    pub(super) fn replace_later(&mut self, number: TokenNumber, now: Timestamp) {
        for id in Vec::from_iter(self.holders_of(number)) {
            let new_tokens = self.holder(id).into_iter().flat_map(|holder| holder.new_tokens);
            for (service, _) in new_tokens.filter(|(_, latest)| *latest == Some(number)) {
                self.call_at(Subject::NewToken(id, service), now.saturating_add(LONGEST_PAUSE_MS));
            }
        }
    }

    pub(super) fn granted(&mut self, id: ApplicationId, mut nodes: BTreeSet<NodeId>, step: &mut Step) {
        let Some(holder) = self.record.holders.get(&id) else { return };
        nodes.retain(|node| !holder.nodes.contains(node));
        if !nodes.is_empty() {
            self.decide(RenewalChange::NodesAdded(id, nodes), step);
        }
    }

    pub(super) fn new_token_call(&self, id: ApplicationId, service: &str) -> Option<TokenCall> {
        let user = self.record.holders.get(&id)?.user.clone();
        Some(TokenCall::Get { id, user, service: service.to_owned() })
    }

    pub(super) fn got(
        &mut self,
        id: ApplicationId,
        service: String,
        result: Result<DelegationToken, TokenFailure>,
        step: &mut Step,
    ) {
        let now = step.now.wall;
        let subject = Subject::NewToken(id, service.clone());
        self.calls.finished(&subject);
        match (result, self.holder(id)) {
            (Ok(token), holder) => {
                let number = self.keep(token, Some(true), step);
                // If the application has ended during the call, nobody holds the token, and this call cancels it.
                self.call_at(Subject::Token(number), now);
                let Some(mut holder) = holder else { return };
                self.failures.remove(&subject);
                self.hold(number, id, now);
                let replaced = holder.new_tokens.insert(service, Some(number)).flatten();
                self.set_holder(id, holder, step);
                // A node may be in the middle of a transfer with the old token, so that one is left to expire.
                if let Some(old) = replaced.filter(|old| *old != number)
                    && self.remove_holder(old, id)
                {
                    self.forget(old, step);
                }
            }
            (Err(failure), Some(_)) => {
                let is_final = matches!(failure, TokenFailure::NotCalled(_));
                let pause = self.count_failure(subject.clone(), failure);
                if !is_final {
                    self.call_at(subject.clone(), now.saturating_add(pause));
                }
            }
            (Err(_), None) => return,
        }
        self.warn(id, step);
        self.stop_waiting(id, &subject, step);
    }
}
