//! The cluster's timestamp, and the keys that sign applications' tokens.

use model::records::{Keyring, SigningKey, Timestamp};
use schema::{Format, Since};
use serde::{Deserialize, Serialize};

/// Makes a signing key with the given id.
pub type KeySource = fn(u32) -> SigningKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterIdentity {
    /// The first part of every application id.
    pub cluster_timestamp: Timestamp,
    /// The keys that sign AMRM tokens. They never leave the RMs.
    pub master_keys: Keyring,
    /// When the current master key was made.
    pub rolled: Timestamp,
    /// Each node's keys for NM and container tokens are derived from these.
    pub node_keys: Keyring,
    pub node_keys_rolled: Timestamp,
    /// A node key with a lower id than this signs without derivation, and every agent has it. In format 1 that
    /// is true of all node keys.
    #[serde(with = "Since::<2>")]
    pub first_secret_node_key: Option<u32>,
}

impl ClusterIdentity {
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
    pub fn is_shared(&self, key: &SigningKey) -> bool {
        self.first_secret_node_key.is_none_or(|first| key.id < first)
    }

    pub(crate) fn unused_key_id(&self) -> u32 {
        self.master_keys.current.id.max(self.node_keys.current.id).wrapping_add(2)
    }

    pub(super) fn roll_master_key(&mut self, key: &SigningKey, at: Timestamp) {
        let old = std::mem::replace(&mut self.master_keys.current, key.clone());
        self.master_keys.retiring = vec![old];
        self.rolled = at;
    }

    pub(super) fn roll_node_keys(&mut self, upcoming: &SigningKey, at: Timestamp) {
        if let Some(next) = self.node_keys.upcoming.replace(upcoming.clone()) {
            let old = std::mem::replace(&mut self.node_keys.current, next);
            self.node_keys.retiring = vec![old];
        }
        self.node_keys_rolled = at;
    }

    pub(super) fn add_secret_node_key(&mut self, key: &SigningKey, at: Timestamp) {
        self.node_keys.upcoming = Some(key.clone());
        self.first_secret_node_key = Some(key.id);
        self.node_keys_rolled = at;
    }
}
