//! When the keys that sign applications' tokens change.

use std::time::Duration;

use model::records::Timestamp;
use schema::Format;

use crate::policy::Policy;
use crate::records::{ClusterChange, ClusterIdentity, KeySource};

/// After an upgrade, agents get this long to fetch their own keys before those keys sign.
const OWN_KEYS_NOTICE: Duration = Duration::from_secs(20);

pub(super) fn next_change(identity: &ClusterIdentity, policy: &Policy) -> Timestamp {
    next_master_key_change(identity, policy).min(next_node_key_change(identity, policy))
}

pub(super) fn due_changes(
    identity: &ClusterIdentity,
    format: Format,
    policy: &Policy,
    new_key: KeySource,
    now: Timestamp,
) -> Vec<ClusterChange> {
    let ClusterIdentity { master_keys, node_keys, .. } = identity;
    let mut changes = Vec::new();
    if now >= next_master_key_change(identity, policy) {
        changes.push(match master_keys.retiring[..] {
            [] => ClusterChange::MasterKeyRolled(new_key(master_keys.current.id.wrapping_add(1)), now),
            _ => ClusterChange::MasterKeysRetired,
        });
    }
    // The first secret key starts to sign soon after it is made, and the retiring key is dropped then. So the
    // secret key is not made until the retiring key has been honoured for long enough.
    let is_retiring =
        !node_keys.retiring.is_empty() && now < after(identity.node_keys_rolled, shortest_interval(policy));
    if format > Format::FIRST && identity.first_secret_node_key.is_none() && !is_retiring {
        changes.push(ClusterChange::SecretNodeKeyMade(new_key(node_keys.current.id.wrapping_add(1)), now));
    } else if now >= next_node_key_change(identity, policy) {
        changes.push(ClusterChange::NodeKeysRolled(new_key(node_keys.current.id.wrapping_add(2)), now));
    }
    changes
}

/// When the retiring master key is dropped or, if there is none, when the next master key is made.
fn next_master_key_change(identity: &ClusterIdentity, policy: &Policy) -> Timestamp {
    let has_one_key = identity.master_keys.retiring.is_empty();
    after(identity.rolled, if has_one_key { policy.master_key_lifetime } else { master_catch_up(policy) })
}

/// When the node keys roll. Once there is a secret key, the keys that every agent has are replaced as fast as
/// [`shortest_interval`] allows.
fn next_node_key_change(identity: &ClusterIdentity, policy: &Policy) -> Timestamp {
    let is_outdated = |key| identity.first_secret_node_key.is_some() && identity.is_shared(key);
    let interval = if is_outdated(&identity.node_keys.current) {
        OWN_KEYS_NOTICE
    } else if identity.node_keys.retiring.iter().any(is_outdated) {
        shortest_interval(policy)
    } else {
        shortest_interval(policy).max(policy.node_key_lifetime)
    };
    after(identity.node_keys_rolled, interval)
}

/// A node key is honoured for one more interval after it stops signing. That must be long enough for each AM to
/// fetch new NM tokens, and for the last container token that the key signed to expire.
fn shortest_interval(policy: &Policy) -> Duration {
    master_catch_up(policy).max(policy.allocation_expiry)
}

/// Every live AM calls within its expiry interval, so it has its new tokens after this long.
fn master_catch_up(policy: &Policy) -> Duration {
    policy.master_expiry.saturating_mul(3) / 2
}

fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.saturating_add(wait.as_millis().try_into().unwrap_or(Timestamp::MAX))
}
