//! What is replicated about the cluster as a whole.

use imbl::{OrdSet, Vector};
use model::records::{ApplicationId, Keyring, SigningKey, Timestamp};
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

use super::tokens::{self, TokenBook};
use super::uploads::{self, Uploads};

/// How many forgotten applications are known by their id. Every id below those counts as used.
pub(super) const MAX_SPENT_IDS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CatalogRecord {
    /// Absent until the first leader's first batch.
    pub(crate) identity: Option<Identity>,
    /// No leader has issued a higher application number.
    pub(crate) reserved_through: i32,
    pub(crate) uploads: Uploads,
    /// The ended applications that are remembered, oldest first.
    pub(crate) history: Vector<ApplicationId>,
    /// The highest ids that have left the history.
    spent: OrdSet<ApplicationId>,
    pub(crate) tokens: TokenBook,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The first part of every application id.
    pub(crate) cluster_timestamp: Timestamp,
    /// Sign AMRM tokens. They never leave the RMs.
    pub(crate) master_keys: Keyring,
    /// When the current master key was made.
    pub(crate) rolled: Timestamp,
    /// Each node's keys for NM and container tokens are derived from these.
    pub(crate) node_keys: Keyring,
    pub(crate) node_keys_rolled: Timestamp,
    /// The node keys before this id sign as they are, and every agent has them. In the first format all do.
    #[serde(with = "Since::<2>")]
    pub(crate) first_secret_node_key: Option<u32>,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Founded(Box<Identity>),
    Reserved {
        through: i32,
    },
    Archived(ApplicationId),
    OldestDropped,
    MasterKeyRolled(SigningKey, Timestamp),
    MasterKeysRetired,
    /// The upcoming key signs from now on, and this one is to follow it.
    NodeKeysRolled(SigningKey, Timestamp),
    Tokens(tokens::Change),
    Uploads(uploads::Change),
    /// This takes the place of the upcoming node key, and is the first that no agent is given.
    SecretNodeKeyMade(#[serde(with = "VariantSince::<2>")] SigningKey, Timestamp),
}

impl CatalogRecord {
    pub(crate) fn apply(&mut self, change: &Change) {
        match (change, &mut self.identity) {
            (Change::Founded(identity), _) => self.identity = Some((**identity).clone()),
            (Change::Uploads(change), _) => self.uploads.apply(change),
            (Change::Reserved { through }, _) => self.reserved_through = *through,
            (Change::Archived(id), _) => self.history.push_back(*id),
            (Change::OldestDropped, _) => self.drop_oldest(),
            (Change::Tokens(change), _) => self.tokens.apply(change),
            (Change::MasterKeyRolled(key, at), Some(identity)) => {
                let old = std::mem::replace(&mut identity.master_keys.current, key.clone());
                (identity.master_keys.retiring, identity.rolled) = (vec![old], *at);
            }
            (Change::MasterKeysRetired, Some(identity)) => identity.master_keys.retiring.clear(),
            (Change::NodeKeysRolled(key, at), Some(Identity { node_keys: keys, node_keys_rolled, .. })) => {
                if let Some(next) = keys.upcoming.replace(key.clone()) {
                    keys.retiring = vec![std::mem::replace(&mut keys.current, next)];
                }
                *node_keys_rolled = *at;
            }
            (Change::SecretNodeKeyMade(key, at), Some(identity)) => {
                identity.node_keys.upcoming = Some(key.clone());
                identity.first_secret_node_key = Some(key.id);
                identity.node_keys_rolled = *at;
            }
            (
                Change::MasterKeyRolled(..)
                | Change::MasterKeysRetired
                | Change::NodeKeysRolled(..)
                | Change::SecretNodeKeyMade(..),
                None,
            ) => {}
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(id) = self.history.pop_front().filter(|id| self.is_own(*id)) {
            self.spent.insert(id);
        }
        if self.spent.len() > MAX_SPENT_IDS {
            self.spent.remove_min();
        }
    }

    /// Whether the id is from a block that a leader has reserved.
    pub(super) fn is_own(&self, id: ApplicationId) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.cluster_timestamp == id.cluster_timestamp)
            && (1..=self.reserved_through).contains(&id.number)
    }

    pub(super) fn is_spent(&self, id: ApplicationId) -> bool {
        self.spent.contains(&id) || (self.spent.len() == MAX_SPENT_IDS && Some(&id) < self.spent.get_min())
    }
}
