//! The keys that sign applications' tokens, and when they change.

use std::time::Duration;

use model::records::{Keyring, SigningKey, Timestamp};
use schema::Format;

use super::{Change, Identity, KeySource};
use crate::settings::Policy;

/// After an upgrade, the time that agents get to fetch their own keys before those sign.
const OWN_KEYS_NOTICE: Duration = Duration::from_secs(20);

impl Identity {
    pub(crate) fn new(
        format: Format,
        cluster_timestamp: Timestamp,
        key_id: u32,
        new_key: KeySource,
        now: Timestamp,
    ) -> Self {
        let upcoming = Some(new_key(key_id.wrapping_add(1)));
        Self {
            cluster_timestamp,
            master_keys: Keyring::new(new_key(key_id)),
            rolled: now,
            node_keys: Keyring { upcoming, ..Keyring::new(new_key(key_id)) },
            node_keys_rolled: now,
            first_secret_node_key: (format > Format::FIRST).then_some(key_id),
        }
    }

    /// Whether every agent has this node key.
    pub(crate) fn is_shared(&self, key: &SigningKey) -> bool {
        self.first_secret_node_key.is_none_or(|first| key.id < first)
    }

    pub(crate) fn unused_key_id(&self) -> u32 {
        self.master_keys.current.id.max(self.node_keys.current.id).wrapping_add(2)
    }

    /// When the old master key is dropped or, if there is none, when the next is made.
    fn master_key_change(&self, policy: &Policy) -> Timestamp {
        let has_one_key = self.master_keys.retiring.is_empty();
        after(self.rolled, if has_one_key { policy.master_key_lifetime } else { master_catch_up(policy) })
    }

    /// A node key is honoured for one turn after its own. That must be time enough for each AM to fetch
    /// new NM tokens, and for the last container token that it signed to expire. Shared keys are
    /// replaced as fast as that allows, once there is a secret one.
    fn node_key_change(&self, policy: &Policy) -> Timestamp {
        let shortest = shortest_turn(policy);
        let is_outdated = |key| self.first_secret_node_key.is_some() && self.is_shared(key);
        let turn = if is_outdated(&self.node_keys.current) {
            OWN_KEYS_NOTICE
        } else if self.node_keys.retiring.iter().any(is_outdated) {
            shortest
        } else {
            shortest.max(policy.node_key_lifetime)
        };
        after(self.node_keys_rolled, turn)
    }

    pub(super) fn next_key_change(&self, policy: &Policy) -> Timestamp {
        self.master_key_change(policy).min(self.node_key_change(policy))
    }

    pub(super) fn due_key_changes(
        &self,
        format: Format,
        policy: &Policy,
        new_key: KeySource,
        now: Timestamp,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        if now >= self.master_key_change(policy) {
            changes.push(match self.master_keys.retiring[..] {
                [] => Change::MasterKeyRolled(new_key(self.master_keys.current.id.wrapping_add(1)), now),
                _ => Change::MasterKeysRetired,
            });
        }
        // The first secret key signs soon, which drops the retiring one. So that must have had its time.
        let is_retiring =
            !self.node_keys.retiring.is_empty() && now < after(self.node_keys_rolled, shortest_turn(policy));
        if format > Format::FIRST && self.first_secret_node_key.is_none() && !is_retiring {
            changes.push(Change::SecretNodeKeyMade(new_key(self.node_keys.current.id.wrapping_add(1)), now));
        } else if now >= self.node_key_change(policy) {
            changes.push(Change::NodeKeysRolled(new_key(self.node_keys.current.id.wrapping_add(2)), now));
        }
        changes
    }
}

fn shortest_turn(policy: &Policy) -> Duration {
    master_catch_up(policy).max(policy.allocation_expiry)
}

/// Every live AM calls within its expiry interval, and so has its new tokens by then.
fn master_catch_up(policy: &Policy) -> Duration {
    policy.master_expiry.saturating_mul(3) / 2
}

fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.saturating_add(wait.as_millis().try_into().unwrap_or(Timestamp::MAX))
}
