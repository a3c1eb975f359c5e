//! The cluster's signing keys and its users' tokens.

mod keys;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use model::records::Now;

use self::tokens::TokenOutcome;
use crate::events::{
    Address, ApplicationRegistryEvent, CredentialsEvent, Machine, Message, NodeRegistryEvent, Responder,
    ScheduleEvent, Step, TokenSelector,
};
use crate::policy::Policy;
use crate::records::{ClusterChange, ClusterIdentity, KeySource, UserTokens, time_until};
use crate::state::{ClusterState, Decision};

/// The wall clock may be set between two key changes, so it is read again this often. Expired tokens are
/// forgotten at the same time.
const KEY_RECHECK: Duration = Duration::from_secs(60);

pub struct Credentials {
    identity: Option<ClusterIdentity>,
    tokens: UserTokens,
    policy: Arc<Policy>,
    new_key: KeySource,
}

impl Credentials {
    pub fn new(state: &ClusterState, policy: Arc<Policy>, new_key: KeySource) -> Self {
        Self { identity: state.identity.clone(), tokens: state.tokens.clone(), policy, new_key }
    }

    fn decide(&mut self, change: ClusterChange, step: &mut Step) {
        change.apply_to_credentials(&mut self.identity, &mut self.tokens);
        step.decisions.push(Decision::Cluster(change));
    }

    /// Chooses the cluster timestamp and makes the first keys.
    fn found_cluster(&mut self, step: &mut Step) {
        let now = step.now.wall;
        let identity = ClusterIdentity::new(step.format, now, 1, self.new_key, now);
        self.decide(ClusterChange::Founded(Box::new(identity)), step);
        step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::Founded(now)));
    }

    fn roll_keys(&mut self, step: &mut Step) {
        let Some(identity) = &self.identity else { return self.found_cluster(step) };
        for change in keys::due_changes(identity, step.format, &self.policy, self.new_key, step.now.wall) {
            if matches!(change, ClusterChange::NodeKeysRolled(..) | ClusterChange::SecretNodeKeyMade(..)) {
                step.send(Message::NodeRegistry(NodeRegistryEvent::NodeKeysRolled));
            }
            if matches!(change, ClusterChange::NodeKeysRolled(..)) {
                step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::NodeTokensOutdated));
            }
            self.decide(change, step);
        }
    }

    fn decide_and_reply<T: Send + 'static>(
        &mut self,
        outcome: TokenOutcome<T>,
        reply: Responder<T>,
        step: &mut Step,
    ) {
        match outcome {
            Ok((answer, changes)) => {
                for change in changes {
                    self.decide(ClusterChange::Tokens(change), step);
                }
                step.reply(reply, Ok(answer));
            }
            Err(refusal) => step.reply(reply, Err(refusal)),
        }
    }
}

impl Machine for Credentials {
    type Event = CredentialsEvent;

    fn address(&self) -> Address {
        Address::Credentials
    }

    fn addressed(&self, event: CredentialsEvent) -> Message {
        Message::Credentials(event)
    }

    fn on(&mut self, event: CredentialsEvent, step: &mut Step) {
        let now = step.now.wall;
        match event {
            CredentialsEvent::Enrol(claim, reply) => {
                self.decide_and_reply(self.tokens.enrol(claim, now), reply, step)
            }
            CredentialsEvent::SignOut(claim, reply) => {
                self.decide_and_reply(self.tokens.sign_out(&claim, now), reply, step)
            }
            CredentialsEvent::EndSession(claim, reply) => {
                self.decide_and_reply(self.tokens.end_session(&claim), reply, step)
            }
            CredentialsEvent::Create(asker, call, reply) => {
                let outcome = self.tokens.create(&asker, call, &self.policy.tokens, self.new_key, now);
                self.decide_and_reply(outcome, reply, step);
            }
            CredentialsEvent::Renew(asker, claim, reply) => {
                let outcome = self.tokens.renew(&asker, &claim, &self.policy.tokens, now);
                self.decide_and_reply(outcome, reply, step);
            }
            CredentialsEvent::Revoke { asker, target, admins, reply } => {
                let outcome = self.tokens.revoke(&asker, &target, &admins, now);
                if let Ok((tokens, _)) = &outcome {
                    let user = if let TokenSelector::AllOf(user) = target { Some(user) } else { None };
                    let revoked = ScheduleEvent::TokensRevoked { tokens: tokens.clone(), user };
                    step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::Schedule(revoked)));
                }
                self.decide_and_reply(outcome, reply, step);
            }
            CredentialsEvent::Wake => {
                self.roll_keys(step);
                for change in self.tokens.sweep(now) {
                    self.decide(ClusterChange::Tokens(change), step);
                }
            }
        }
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let next_change = keys::next_change(self.identity.as_ref()?, &self.policy);
        Some(now.elapsed + time_until(next_change, now.wall).min(KEY_RECHECK))
    }

    fn agrees_with(&self, state: &ClusterState) -> bool {
        self.identity == state.identity && self.tokens == state.tokens
    }
}
