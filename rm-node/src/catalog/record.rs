//! What is replicated about the cluster as a whole.

use imbl::Vector;
use protocol::records::{ApplicationId, Keyring, SigningKey, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CatalogRecord {
    /// Absent until the first leader's first batch.
    pub(crate) identity: Option<Identity>,
    /// No leader has issued a higher application number.
    pub(crate) reserved_through: i32,
    /// The ended applications that are remembered, oldest first.
    pub(crate) history: Vector<ApplicationId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The first part of every application id.
    pub(crate) cluster_timestamp: Timestamp,
    /// Sign AMRM tokens. They never leave the RMs.
    pub(crate) master_keys: Keyring,
    /// When the current master key was made.
    pub(crate) rolled: Timestamp,
    /// Sign NM and container tokens. Every agent has them.
    pub(crate) node_keys: Keyring,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Founded(Box<Identity>),
    Reserved { through: i32 },
    Archived(ApplicationId),
    OldestDropped,
    MasterKeyRolled(SigningKey, Timestamp),
    MasterKeysRetired,
}

impl CatalogRecord {
    pub(crate) fn apply(&mut self, change: &Change) {
        match (change, &mut self.identity) {
            (Change::Founded(identity), _) => self.identity = Some((**identity).clone()),
            (Change::Reserved { through }, _) => self.reserved_through = *through,
            (Change::Archived(id), _) => self.history.push_back(*id),
            (Change::OldestDropped, _) => _ = self.history.pop_front(),
            (Change::MasterKeyRolled(key, at), Some(identity)) => {
                let old = std::mem::replace(&mut identity.master_keys.current, key.clone());
                (identity.master_keys.retiring, identity.rolled) = (vec![old], *at);
            }
            (Change::MasterKeysRetired, Some(identity)) => identity.master_keys.retiring.clear(),
            (Change::MasterKeyRolled(..) | Change::MasterKeysRetired, None) => {}
        }
    }
}
