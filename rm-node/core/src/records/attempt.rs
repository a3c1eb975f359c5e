//! What is replicated about an attempt.

use std::ops::Range;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use model::calls::RegisterMaster;
use model::records::{
    AttemptState, Completion, Container, FinalStatus, NodeChange, NodeId, Timestamp, UpdateError,
};
use scheduler::Delivery;
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

/// An AM gets a node's NM token with its first grant there. Beyond this many nodes it gets a token with every reply
/// that names the node, which is cheaper than remembering them. Do not change it: replaying the log relies on it.
const MAX_NODES_WITH_TOKEN: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub state: AttemptState,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub master: Option<Container>,
    pub registration: Option<Arc<RegisterMaster>>,
    pub tracking_url: Arc<str>,
    pub progress: f32,
    /// What the AM said when it unregistered.
    pub outcome: Option<FinalStatus>,
    pub diagnostics: Arc<str>,
    /// The latest allocate reply, which any leader can send again.
    pub last_response: Arc<StoredResponse>,
    /// The completions that the AM has not been sent yet.
    pub completions: Vector<Completion>,
    /// The node changes that the AM has not been sent yet. Only format 1 keeps them here.
    pub node_changes: OrdMap<NodeId, NodeChange>,
    /// The nodes whose NM token the AM has.
    pub nodes_with_token: OrdSet<NodeId>,
    /// Whether the key of those tokens has been replaced.
    has_old_tokens: bool,
    /// The number of the first of the cluster's node changes that the AM has not been sent.
    #[serde(with = "Since::<2>")]
    pub node_cursor: u64,
}

/// An allocate reply without its tokens. The service layer signs those as the reply leaves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredResponse {
    pub id: i32,
    pub answer: SchedulerAnswer,
    pub completions: Vec<Completion>,
    pub node_changes: Vec<(NodeId, NodeChange)>,
    pub new_nodes: Vec<NodeId>,
    /// Whether the reply replaces every NM token that the AM has.
    pub renews_tokens: bool,
    /// The numbers of the cluster's node changes that the reply carries.
    #[serde(with = "Since::<2>")]
    pub logged_node_changes: Range<u64>,
}

/// The part of an allocate reply that cannot be derived from the attempt's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulerAnswer {
    pub at: Timestamp,
    pub delivery: Delivery,
    pub update_errors: Vec<UpdateError>,
    pub was_held: bool,
    /// The attempt's cursor into the node changes after this reply.
    #[serde(with = "Since::<2>")]
    pub node_cursor: u64,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttemptChange {
    Entered(AttemptState, Timestamp),
    MasterGranted(Container),
    Registered(Arc<RegisterMaster>),
    Tracked(Arc<str>),
    Progressed(f32),
    OutcomeGiven(FinalStatus),
    Diagnosed(Arc<str>),
    Completed(Vec<Completion>),
    NodeChanged(NodeId, NodeChange),
    /// The next reply holds `answer`, this many of the oldest completions, and every pending node change.
    Responded {
        answer: Box<SchedulerAnswer>,
        completions: u32,
    },
    NodeKeysRolled,
    NodeCursorSet(#[serde(with = "VariantSince::<2>")] u64),
}

/// The response id that follows `id`.
pub(crate) fn next_response_id(id: i32) -> i32 {
    id.checked_add(1).unwrap_or(0)
}

impl AttemptRecord {
    pub fn new(started: Timestamp) -> Self {
        Self {
            state: AttemptState::New,
            started,
            finished: None,
            master: None,
            registration: None,
            tracking_url: Arc::default(),
            progress: 0.0,
            outcome: None,
            diagnostics: Arc::default(),
            last_response: Arc::default(),
            completions: Vector::new(),
            node_changes: OrdMap::new(),
            nodes_with_token: OrdSet::new(),
            has_old_tokens: false,
            node_cursor: 0,
        }
    }

    pub fn apply(&mut self, change: &AttemptChange) {
        match change {
            AttemptChange::Entered(state, at) => {
                self.state = *state;
                if state.has_ended() {
                    self.finished = Some(self.started.max(*at));
                    self.completions.clear();
                    self.node_changes.clear();
                    self.reset_responses();
                }
            }
            AttemptChange::MasterGranted(container) => self.master = Some(container.clone()),
            AttemptChange::Registered(call) => {
                self.tracking_url = call.tracking_url.trim().into();
                self.registration = Some(call.clone());
                self.reset_responses();
            }
            AttemptChange::Tracked(url) => self.tracking_url = url.clone(),
            AttemptChange::Progressed(progress) => self.progress = *progress,
            AttemptChange::OutcomeGiven(status) => self.outcome = Some(*status),
            AttemptChange::Diagnosed(text) => self.diagnostics = text.clone(),
            AttemptChange::Completed(completions) => self.completions.extend(completions.iter().cloned()),
            AttemptChange::NodeChanged(node, change) => drop(self.node_changes.insert(node.clone(), *change)),
            AttemptChange::NodeCursorSet(cursor) => self.node_cursor = *cursor,
            AttemptChange::NodeKeysRolled => self.has_old_tokens = true,
            AttemptChange::Responded { answer, completions } => self.respond(answer, *completions as usize),
        }
    }

    fn reset_responses(&mut self) {
        self.last_response = Arc::default();
        self.nodes_with_token.clear();
    }

    fn respond(&mut self, answer: &SchedulerAnswer, completions: usize) {
        let nodes = answer.delivery.granted.iter().map(|container| &container.node);
        let room = MAX_NODES_WITH_TOKEN.saturating_sub(self.nodes_with_token.len());
        let is_new = |node: &&NodeId| room == 0 || !self.nodes_with_token.contains(*node);
        let mut new_nodes: Vec<_> = nodes.filter(is_new).cloned().collect();
        new_nodes.sort_unstable();
        new_nodes.dedup();
        self.nodes_with_token.extend(new_nodes.iter().take(room).cloned());
        let logged_node_changes = self.node_cursor..answer.node_cursor.max(self.node_cursor);
        self.node_cursor = logged_node_changes.end;
        let mut delivered = Vec::new();
        while delivered.len() < completions
            && let Some(completion) = self.completions.pop_front()
        {
            delivered.push(completion);
        }
        self.last_response = Arc::new(StoredResponse {
            id: next_response_id(self.last_response.id),
            answer: answer.clone(),
            completions: delivered,
            node_changes: std::mem::take(&mut self.node_changes).into_iter().collect(),
            new_nodes,
            logged_node_changes,
            renews_tokens: std::mem::take(&mut self.has_old_tokens),
        });
    }
}
