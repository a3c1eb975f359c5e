//! The replicated state, and the decisions that change it.
//!
//! Applying a decision is a plain update with no policy and no clock, the same on every RM. The maps
//! share structure, so readers and snapshots keep a version for free while the next is built.

mod backup;
mod conditions;
mod entry;
mod recovery;

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use model::records::{ApplicationId, ApplicationState, AttemptId, NodeChange, NodeId, Timestamp};
use scheduler::SchedulerState;
use schema::{Format, Since, VariantSince};
use serde::{Deserialize, Serialize};

pub use self::entry::{AcceptedEntry, LogEntry, format_of};
pub use self::recovery::Recovery;
use crate::records::{
    AcceptedSubmission, ApplicationChange, ApplicationRecord, ApplicationRegistryRecord, AttemptChange,
    AttemptRecord, ClusterChange, ClusterIdentity, HistoryChange, NodeChangeLog, NodeNumber, NodeRecord,
    NodeRegistryChange, NodeRegistryRecord, RenewalChange, RenewalRecord, UserTokens,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterState {
    /// The cluster's format. RMs store and send nothing that it lacks. It is stored as the first byte of a snapshot.
    #[serde(skip)]
    pub format: Format,
    pub position: Position,
    /// Absent until the first leader's first batch.
    pub identity: Option<ClusterIdentity>,
    pub application_registry: ApplicationRegistryRecord,
    pub tokens: UserTokens,
    pub node_registry: NodeRegistryRecord,
    pub applications: OrdMap<ApplicationId, Arc<ApplicationRecord>>,
    /// How many applications that are no longer remembered ended in each state.
    pub forgotten: OrdMap<ApplicationState, u64>,
    pub attempts: OrdMap<AttemptId, Arc<AttemptRecord>>,
    pub nodes: OrdMap<NodeId, Arc<NodeRecord>>,
    pub node_ids: OrdMap<NodeNumber, NodeId>,
    pub scheduler: SchedulerState,
    /// The applications that had not ended in the backup that was last restored. Their AMs may have gone
    /// on since, or finished, so they are killed and not resumed.
    pub killed_by_restore: OrdSet<ApplicationId>,
    /// The beginning of a batch that is too large for one entry.
    parts: Vec<Bytes>,
    #[serde(with = "Since::<2>")]
    pub node_changes: NodeChangeLog,
    /// The timestamps that the cluster had before it was restored. The ids of its earlier applications have them.
    /// Each comes with the highest number of those, because the cluster that made the backup may have gone on.
    #[serde(with = "Since::<2>")]
    pub former_timestamps: OrdMap<Timestamp, i32>,
    #[serde(with = "Since::<2>")]
    pub renewal: RenewalRecord,
}

/// How far the state has come: the latest epoch, and how many of its entries are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    pub entries: u64,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Cluster(ClusterChange),
    Scheduler(scheduler::Decision),
    ApplicationCreated(Arc<AcceptedSubmission>),
    Application(ApplicationId, ApplicationChange),
    ApplicationForgotten(ApplicationId),
    AttemptCreated(AttemptId, Timestamp),
    Attempt(AttemptId, AttemptChange),
    AttemptForgotten(AttemptId),
    Node(NodeId, Arc<NodeRecord>),
    NodeForgotten(NodeId),
    NodeRegistry(NodeRegistryChange),
    Restored(Box<ClusterState>),
    NodeChanged(#[serde(with = "VariantSince::<2>")] NodeId, NodeChange),
    Renewal(#[serde(with = "VariantSince::<2>")] RenewalChange),
    History(#[serde(with = "VariantSince::<2>")] HistoryChange),
}

impl Decision {
    /// The application that the decision changes, if the decision may be reordered with those about other applications.
    fn application(&self) -> Option<ApplicationId> {
        match self {
            Self::Scheduler(decision) => decision.application(),
            Self::Application(id, _) => Some(*id),
            Self::Attempt(id, _) => Some(id.application),
            Self::History(HistoryChange::MasterCost(id, _)) => Some(id.application()),
            _ => None,
        }
    }
}

impl ClusterState {
    fn apply(&mut self, decision: Decision) {
        match decision {
            Decision::Cluster(change) => {
                change.apply_to_credentials(&mut self.identity, &mut self.tokens);
                let cluster_timestamp = self.cluster_timestamp();
                change.apply_to_registry(&mut self.application_registry, cluster_timestamp);
            }
            Decision::Restored(state) => {
                *self = Self { format: self.format, position: self.position, parts: Vec::new(), ..*state }
            }
            Decision::History(_) => {}
            Decision::Renewal(change) => self.renewal.apply(change),
            Decision::NodeRegistry(change) => self.node_registry.apply(&change),
            Decision::Scheduler(decision) => self.scheduler.apply(&decision),
            Decision::ApplicationCreated(accepted) => {
                self.applications.insert(accepted.submission.id, Arc::new(ApplicationRecord::new(accepted)));
            }
            Decision::Application(id, change) => {
                if let Some(record) = self.applications.get_mut(&id) {
                    Arc::make_mut(record).apply(&change);
                }
            }
            Decision::ApplicationForgotten(id) => {
                if let Some(record) = self.applications.remove(&id) {
                    *self.forgotten.entry(record.phase.visible()).or_default() += 1;
                }
                for attempt in self.attempts_of(id).map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.attempts.remove(&attempt);
                }
            }
            Decision::AttemptCreated(id, at) => {
                drop(self.attempts.insert(id, Arc::new(AttemptRecord::new(at))))
            }
            Decision::Attempt(id, change) => {
                if let Some(record) = self.attempts.get_mut(&id) {
                    Arc::make_mut(record).apply(&change);
                }
            }
            Decision::AttemptForgotten(id) => drop(self.attempts.remove(&id)),
            Decision::Node(id, record) => {
                self.node_ids.insert(record.number, id.clone());
                self.nodes.insert(id, record);
            }
            Decision::NodeChanged(id, change) => self.node_changes.add(id, change),
            Decision::NodeForgotten(id) => {
                self.node_changes.forget(&id);
                if let Some(record) = self.nodes.remove(&id) {
                    self.node_ids.remove(&record.number);
                }
            }
        }
    }

    /// Absent until the cluster is founded.
    pub fn cluster_timestamp(&self) -> Option<Timestamp> {
        self.identity.as_ref().map(|identity| identity.cluster_timestamp)
    }

    /// The applications that have not ended.
    pub fn live_applications(&self) -> impl Iterator<Item = (&ApplicationId, &Arc<ApplicationRecord>)> {
        self.applications.iter().filter(|(_, record)| !record.phase.has_ended())
    }

    pub fn live_attempts_of(
        &self,
        id: ApplicationId,
    ) -> impl Iterator<Item = (&AttemptId, &Arc<AttemptRecord>)> {
        self.attempts_of(id).filter(|(_, record)| !record.state.has_ended())
    }

    pub fn attempts_of(&self, id: ApplicationId) -> impl Iterator<Item = (&AttemptId, &Arc<AttemptRecord>)> {
        self.attempts.range(id.attempt(i32::MIN)..=id.attempt(i32::MAX))
    }

    /// Whether the application has yet to end, and will then tell the node to clean up.
    pub fn will_clean_up(&self, id: ApplicationId, node: NodeNumber) -> bool {
        let record = self.applications.get(&id);
        record.is_some_and(|record| !record.phase.has_ended() && record.nodes.contains(node))
    }

    /// `host:port` of a node's web server, or nothing once the node is forgotten.
    pub fn web_address(&self, node: &NodeId) -> Arc<str> {
        self.nodes.get(node).map(|record| record.profile.web.clone()).unwrap_or_default()
    }
}
