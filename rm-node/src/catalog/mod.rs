//! The catalog: which applications exist, their ids, the bounded history, and the cluster's keys.

mod record;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use protocol::records::{
    ApplicationId, Keyring, NodeChange, NodeId, Now, Refusal, SigningKey, Submission, Timestamp,
};
pub(crate) use record::{CatalogRecord, Change, Identity};
use scheduler::Admission;

use crate::application::{self, Application, ApplicationRecord, Charter};
use crate::machine::{Address, Effect, Machine, Message, Responder, Step};
use crate::settings::Policy;
use crate::state::{ClusterState, Decision};

/// Ids are reserved in the log this many at a time. A failover skips the rest of a block.
const ID_BLOCK: i32 = 100;

/// The wall clock may be set between two key changes, so it is read again this often.
const KEY_RECHECK: Duration = Duration::from_secs(60);

/// Makes a signing key with the given id.
pub(crate) type KeySource = fn(u32) -> SigningKey;

pub(crate) enum Event {
    NewId(Responder<ApplicationId>),
    Submit { submission: Box<Submission>, verdict: Result<Admission, Refusal>, reply: Responder<()> },
    ApplicationEnded(ApplicationId),
    NodeChanged(NodeId, NodeChange),
    Wake,
}

pub(crate) struct Catalog {
    record: CatalogRecord,
    policy: Arc<Policy>,
    new_key: KeySource,
    live: BTreeSet<ApplicationId>,
    ended: BTreeSet<ApplicationId>,
    last_issued: i32,
}

impl Catalog {
    pub(crate) fn new(state: &ClusterState, policy: Arc<Policy>, new_key: KeySource) -> Self {
        let ended: BTreeSet<_> = state.catalog.history.iter().copied().collect();
        let live = state.applications.keys().filter(|id| !ended.contains(id)).copied().collect();
        Self {
            record: state.catalog.clone(),
            policy,
            new_key,
            live,
            ended,
            last_issued: state.catalog.reserved_through,
        }
    }

    fn decide(&mut self, change: Change, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Catalog(change));
    }

    fn knows(&self, id: ApplicationId) -> bool {
        self.live.contains(&id) || self.ended.contains(&id)
    }

    fn new_id(&mut self, step: &mut Step) -> Result<ApplicationId, Refusal> {
        let timestamp = self.record.identity.as_ref().map_or(0, |identity| identity.cluster_timestamp);
        // A client may have submitted under an id that it made up.
        let id = (self.last_issued..i32::MAX)
            .map(|number| ApplicationId::new(timestamp, number + 1))
            .find(|id| !self.knows(*id))
            .ok_or_else(|| Refusal::general("The cluster has used up its application ids"))?;
        self.last_issued = id.number;
        if id.number > self.record.reserved_through {
            self.decide(Change::Reserved { through: id.number.saturating_add(ID_BLOCK - 1) }, step);
        }
        Ok(id)
    }

    fn admit(&mut self, submission: Submission, admission: Admission, step: &mut Step) {
        let (id, max_attempts) = (submission.id, self.policy.attempts_allowed(submission.max_attempts));
        let charter = Arc::new(Charter { submission, admission, submitted: step.now.wall, max_attempts });
        self.live.insert(id);
        step.decisions.push(Decision::ApplicationCreated(charter.clone()));
        let application = Application::new(ApplicationRecord::new(charter), self.policy.clone());
        step.effects.push(Effect::SpawnApplication(Box::new(application)));
        step.send(Message::Application(id, application::Event::Start));
    }

    fn archive(&mut self, id: ApplicationId, step: &mut Step) {
        self.live.remove(&id);
        self.ended.insert(id);
        self.decide(Change::Archived(id), step);
        while let Some(&oldest) = self.record.history.front()
            && self.record.history.len() > self.policy.max_completed_applications
        {
            self.ended.remove(&oldest);
            self.decide(Change::OldestDropped, step);
            step.decisions.push(Decision::ApplicationForgotten(oldest));
        }
    }

    /// When the old master key is dropped or, if there is none, when the next is made.
    fn next_key_change(&self, identity: &Identity) -> Timestamp {
        let wait = if identity.master_keys.retiring.is_empty() {
            self.policy.master_key_lifetime
        } else {
            // Every live AM calls within its expiry interval, and so has its new token by then.
            self.policy.master_expiry.saturating_mul(3) / 2
        };
        identity.rolled.saturating_add(wait.as_millis().try_into().unwrap_or(Timestamp::MAX))
    }

    fn tend_keys(&mut self, step: &mut Step) {
        let now = step.now.wall;
        let change = match &self.record.identity {
            None => Change::Founded(Box::new(Identity {
                cluster_timestamp: now,
                master_keys: Keyring::new((self.new_key)(1)),
                rolled: now,
                node_keys: Keyring::new((self.new_key)(1)),
            })),
            Some(identity) if now < self.next_key_change(identity) => return,
            Some(Identity { master_keys, .. }) if master_keys.retiring.is_empty() => {
                Change::MasterKeyRolled((self.new_key)(master_keys.current.id.wrapping_add(1)), now)
            }
            Some(_) => Change::MasterKeysRetired,
        };
        self.decide(change, step);
    }
}

impl Machine for Catalog {
    type Event = Event;

    fn address(&self) -> Address {
        Address::Catalog
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Catalog(event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        match event {
            Event::NewId(reply) => {
                let id = self.new_id(step);
                step.reply(reply, id);
            }
            Event::Submit { submission, reply, .. } if self.knows(submission.id) => step.reply(reply, Ok(())),
            Event::Submit { submission, verdict, reply } => {
                let result = verdict.map(|admission| self.admit(*submission, admission, step));
                step.reply(reply, result);
            }
            Event::ApplicationEnded(id) => self.archive(id, step),
            Event::NodeChanged(node, change) => {
                for id in &self.live {
                    step.send(Message::Application(
                        *id,
                        application::Event::NodeChanged(node.clone(), change),
                    ));
                }
            }
            Event::Wake => self.tend_keys(step),
        }
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &ClusterState) -> bool {
        let rebuilt = Self::new(state, self.policy.clone(), self.new_key);
        (&self.record, &self.live, &self.ended) == (&rebuilt.record, &rebuilt.live, &rebuilt.ended)
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let left = self.next_key_change(self.record.identity.as_ref()?).saturating_sub(now.wall);
        Some(now.elapsed + Duration::from_millis(left.try_into().unwrap_or(0)).min(KEY_RECHECK))
    }
}
