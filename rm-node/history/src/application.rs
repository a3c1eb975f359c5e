//! What is kept of an ended application.

use std::sync::Arc;

use model::records::{ApplicationId, AttemptId, NodeId, Timestamp};
use rm_core::records::{ApplicationRecord, AttemptRecord, LogUploads, NodeNumber};
use rm_core::state::ClusterState;
use serde::{Deserialize, Serialize};

/// An application's own records in the replicated state. An ended application's record has no secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedApplication {
    pub record: Arc<ApplicationRecord>,
    attempts: Vec<(AttemptId, Arc<AttemptRecord>)>,
    /// The nodes behind the numbers in the record. Other nodes may have those numbers by now.
    nodes: Vec<(NodeNumber, NodeId)>,
    log_uploads: Option<LogUploads>,
}

impl EndedApplication {
    pub(crate) fn from_state(state: &ClusterState, id: ApplicationId) -> Option<Self> {
        let record = state.applications.get(&id)?.clone();
        let with_id = |number| Some((number, state.node_ids.get(&number)?.clone()));
        Some(Self {
            attempts: state.attempts_of(id).map(|(id, attempt)| (*id, attempt.clone())).collect(),
            nodes: record.nodes.iter().filter_map(with_id).collect(),
            log_uploads: state.application_registry.log_uploads.get(&id).cloned(),
            record,
        })
    }

    /// The ended applications that the state still remembers.
    pub(crate) fn all_in(state: &ClusterState) -> impl Iterator<Item = Self> {
        state.application_registry.history.iter().filter_map(|id| Self::from_state(state, *id))
    }

    pub fn id(&self) -> ApplicationId {
        self.record.accepted.submission.id
    }

    /// The time of its last step. That is later than its finish time if its AM was slow to exit.
    pub(crate) fn ended(&self) -> Timestamp {
        let last_step = self.record.timeline.last().map(|step| step.at);
        last_step.max(self.record.finished).unwrap_or(0).max(self.record.accepted.submitted)
    }

    pub(crate) fn first_attempt(&self) -> Option<&AttemptRecord> {
        self.attempts.first().filter(|(id, _)| id.number == 1).map(|(_, attempt)| &**attempt)
    }

    /// Puts the application back into a reader's copy of the state, so that it is reported like any other.
    pub fn add_to(self, state: &mut ClusterState) {
        let id = self.id();
        state.applications.insert(id, self.record);
        state.attempts.extend(self.attempts);
        state.application_registry.log_uploads.extend(self.log_uploads.map(|uploads| (id, uploads)));
    }

    /// Like [`add_to`](Self::add_to). The result has only the application's nodes, under the numbers that they had then.
    pub fn alone_in(self, present: &ClusterState) -> ClusterState {
        let mut state = present.clone();
        state.nodes.clear();
        state.node_ids.clear();
        for (number, id) in &self.nodes {
            let Some(mut node) = present.nodes.get(id).cloned() else { continue };
            if node.number != *number {
                Arc::make_mut(&mut node).number = *number;
            }
            state.nodes.insert(id.clone(), node);
            state.node_ids.insert(*number, id.clone());
        }
        self.add_to(&mut state);
        state
    }
}
