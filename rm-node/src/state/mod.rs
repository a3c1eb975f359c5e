//! The replicated state, and the decisions that change it.
//!
//! Applying a decision is a plain update with no policy and no clock, the same on every RM. The maps
//! share structure, so readers and snapshots keep a version for free while the next is built.

mod backup;
mod entry;
mod node_changes;
mod recovery;
mod replica;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use entry::{Entry, format_of};
use imbl::{OrdMap, OrdSet};
use model::records::{ApplicationId, ApplicationState, AttemptId, NodeChange, NodeId};
use node_changes::NodeChangeLog;
pub(crate) use recovery::Recovery;
pub(crate) use replica::{Applied, Replica};
use scheduler::Ledger;
use schema::{Format, Since, VariantSince};
use serde::{Deserialize, Serialize};

use crate::application::{self, ApplicationRecord, Charter};
use crate::attempt::{self, AttemptRecord};
use crate::catalog::{self, CatalogRecord};
use crate::node::{NodeNumber, NodeRecord};
use crate::roster::{self, RosterRecord};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterState {
    /// Managers store and send nothing that this format lacks. It is stored as the first byte of a snapshot.
    #[serde(skip)]
    pub(crate) format: Format,
    pub(crate) position: Position,
    pub(crate) catalog: CatalogRecord,
    pub(crate) roster: RosterRecord,
    pub(crate) applications: OrdMap<ApplicationId, Arc<ApplicationRecord>>,
    /// How many applications that are no longer remembered ended in each state.
    pub(crate) forgotten: OrdMap<ApplicationState, u64>,
    pub(crate) attempts: OrdMap<AttemptId, Arc<AttemptRecord>>,
    pub(crate) nodes: OrdMap<NodeId, Arc<NodeRecord>>,
    pub(crate) node_ids: OrdMap<NodeNumber, NodeId>,
    pub(crate) ledger: Ledger,
    /// The applications that had not ended in the backup that was last restored. Their AMs may have gone
    /// on since, or finished, so they are killed and not resumed.
    pub(crate) overtaken: OrdSet<ApplicationId>,
    /// The beginning of a batch that is too large for one entry.
    parts: Vec<Bytes>,
    #[serde(with = "Since::<2>")]
    pub(crate) node_changes: NodeChangeLog,
}

/// How far the state has come: the latest epoch, and how many of its entries are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) epoch: u64,
    pub(crate) entries: u64,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Decision {
    Catalog(catalog::Change),
    Scheduler(scheduler::Decision),
    ApplicationCreated(Arc<Charter>),
    Application(ApplicationId, application::Change),
    ApplicationForgotten(ApplicationId),
    AttemptCreated(AttemptId, model::records::Timestamp),
    Attempt(AttemptId, attempt::Change),
    AttemptForgotten(AttemptId),
    Node(NodeId, Arc<NodeRecord>),
    NodeForgotten(NodeId),
    Roster(roster::Change),
    Restored(Box<ClusterState>),
    NodeChanged(#[serde(with = "VariantSince::<2>")] NodeId, NodeChange),
}

impl Decision {
    /// The application that it changes, if it may change places with such decisions about others.
    fn application(&self) -> Option<ApplicationId> {
        match self {
            Self::Scheduler(decision) => decision.application(),
            Self::Application(id, _) => Some(*id),
            Self::Attempt(id, _) => Some(id.application),
            _ => None,
        }
    }
}

impl ClusterState {
    fn apply(&mut self, decision: Decision) {
        match decision {
            Decision::Catalog(change) => self.catalog.apply(&change),
            Decision::Restored(state) => {
                *self = Self { format: self.format, position: self.position, parts: Vec::new(), ..*state }
            }
            Decision::Roster(change) => self.roster.apply(&change),
            Decision::Scheduler(decision) => self.ledger.apply(&decision),
            Decision::ApplicationCreated(charter) => {
                self.applications.insert(charter.submission.id, Arc::new(ApplicationRecord::new(charter)));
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

    pub(crate) fn attempts_of(
        &self,
        id: ApplicationId,
    ) -> impl Iterator<Item = (&AttemptId, &Arc<AttemptRecord>)> {
        self.attempts.range(id.attempt(i32::MIN)..=id.attempt(i32::MAX))
    }

    /// Whether the application has yet to end, and will then tell the node to clean up.
    pub(crate) fn will_clean_up(&self, id: ApplicationId, node: NodeNumber) -> bool {
        let record = self.applications.get(&id);
        record.is_some_and(|record| !record.phase.has_ended() && record.nodes.contains(node))
    }

    /// `host:port` of a node's web server, or nothing once the node is forgotten.
    pub(crate) fn web_address(&self, node: &NodeId) -> Arc<str> {
        self.nodes.get(node).map(|record| record.profile.web.clone()).unwrap_or_default()
    }
}
