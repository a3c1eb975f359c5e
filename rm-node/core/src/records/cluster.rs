//! The application registry's record, and the changes that concern the cluster as a whole.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use model::records::{ApplicationId, LogUploadState, SigningKey, Timestamp};
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

use super::{
    ClusterIdentity, KeptChange, KeptJobs, LogUploads, NodeNumber, Schedule, TokenChange, UploadChange,
    Uploads, UserTokens,
};

/// How many forgotten applications are remembered by id. Every id below those counts as used.
pub(crate) const MAX_USED_IDS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApplicationRegistryRecord {
    /// No leader has issued a higher application number than this.
    pub reserved_through: i32,
    pub uploads: Uploads,
    /// The ended applications that are remembered, oldest first.
    pub history: Vector<ApplicationId>,
    /// The highest ids that have been dropped from the history.
    used_ids: OrdSet<ApplicationId>,
    /// Nodes report their uploads of logs after the application's actor has stopped, so the registry keeps them.
    #[serde(with = "Since::<2>")]
    pub log_uploads: OrdMap<ApplicationId, LogUploads>,
    #[serde(with = "Since::<2>")]
    pub kept: KeptJobs,
    /// Each is under the id of its application, for as long as that has not ended.
    #[serde(with = "Since::<2>")]
    pub schedules: OrdMap<ApplicationId, Arc<Schedule>>,
}

/// A change of the cluster's identity, its users' tokens or the application registry. The three share one enum
/// because the log numbers their variants together. Add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClusterChange {
    Founded(Box<ClusterIdentity>),
    Reserved {
        through: i32,
    },
    Archived(ApplicationId),
    OldestDropped,
    MasterKeyRolled(SigningKey, Timestamp),
    MasterKeysRetired,
    /// The upcoming node key signs from now on, and the given key becomes the upcoming one.
    NodeKeysRolled(SigningKey, Timestamp),
    Tokens(TokenChange),
    Uploads(UploadChange),
    /// The given key replaces the upcoming node key. It is the first node key that no agent is given.
    SecretNodeKeyMade(#[serde(with = "VariantSince::<2>")] SigningKey, Timestamp),
    LogUploadReported(#[serde(with = "VariantSince::<2>")] ApplicationId, NodeNumber, LogUploadState),
    Kept(#[serde(with = "VariantSince::<2>")] KeptChange),
    /// Replaces or removes a schedule's record.
    Schedule(#[serde(with = "VariantSince::<2>")] ApplicationId, Option<Arc<Schedule>>),
}

impl ClusterChange {
    /// Applies the change if it is one of the identity or the tokens, which the credentials machine owns.
    pub(crate) fn apply_to_credentials(
        &self,
        identity: &mut Option<ClusterIdentity>,
        tokens: &mut UserTokens,
    ) {
        match (self, identity) {
            (Self::Founded(founded), identity) => *identity = Some((**founded).clone()),
            (Self::Tokens(change), _) => tokens.apply(change),
            (Self::MasterKeyRolled(key, at), Some(identity)) => identity.roll_master_key(key, *at),
            (Self::MasterKeysRetired, Some(identity)) => identity.master_keys.retiring.clear(),
            (Self::NodeKeysRolled(key, at), Some(identity)) => identity.roll_node_keys(key, *at),
            (Self::SecretNodeKeyMade(key, at), Some(identity)) => identity.add_secret_node_key(key, *at),
            (
                Self::MasterKeyRolled(..)
                | Self::MasterKeysRetired
                | Self::NodeKeysRolled(..)
                | Self::SecretNodeKeyMade(..),
                None,
            ) => {}
            (
                Self::Reserved { .. }
                | Self::Archived(_)
                | Self::OldestDropped
                | Self::Uploads(_)
                | Self::Kept(_)
                | Self::Schedule(..)
                | Self::LogUploadReported(..),
                _,
            ) => {}
        }
    }

    /// Applies the change if it is one of the application registry. The timestamp is absent until the founding.
    pub(crate) fn apply_to_registry(
        &self,
        registry: &mut ApplicationRegistryRecord,
        cluster_timestamp: Option<Timestamp>,
    ) {
        match self {
            Self::Reserved { through } => registry.reserved_through = *through,
            Self::Archived(id) => registry.history.push_back(*id),
            Self::OldestDropped => registry.drop_oldest(cluster_timestamp),
            Self::Uploads(change) => registry.uploads.apply(change),
            Self::Kept(change) => registry.kept.apply(change, &mut registry.uploads),
            Self::Schedule(id, Some(schedule)) => drop(registry.schedules.insert(*id, schedule.clone())),
            Self::Schedule(id, None) => drop(registry.schedules.remove(id)),
            Self::LogUploadReported(id, node, state) => {
                registry.log_uploads.entry(*id).or_default().apply(*node, state)
            }
            Self::Founded(_)
            | Self::Tokens(_)
            | Self::MasterKeyRolled(..)
            | Self::MasterKeysRetired
            | Self::NodeKeysRolled(..)
            | Self::SecretNodeKeyMade(..) => {}
        }
    }
}

impl ApplicationRegistryRecord {
    fn drop_oldest(&mut self, cluster_timestamp: Option<Timestamp>) {
        if let Some(id) = self.history.pop_front() {
            self.log_uploads.remove(&id);
            if self.is_reserved(id, cluster_timestamp) {
                self.used_ids.insert(id);
            }
        }
        if self.used_ids.len() > MAX_USED_IDS {
            self.used_ids.remove_min();
        }
    }

    /// Whether the id is from a block that a leader of this cluster has reserved.
    pub(crate) fn is_reserved(&self, id: ApplicationId, cluster_timestamp: Option<Timestamp>) -> bool {
        cluster_timestamp == Some(id.cluster_timestamp) && (1..=self.reserved_through).contains(&id.number)
    }

    /// Whether a forgotten application had the id, or the id is too old to tell.
    pub(crate) fn was_used(&self, id: ApplicationId) -> bool {
        let is_too_old = self.used_ids.len() == MAX_USED_IDS && Some(&id) < self.used_ids.get_min();
        is_too_old || self.used_ids.contains(&id)
    }
}
