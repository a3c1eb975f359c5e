//! The protocol between an application master and the RM. The caller's token names the attempt.

use std::collections::BTreeMap;

use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use crate::calls;
use crate::records::{
    ApplicationAcls, Ask, BlacklistChange, Completion, ContainerId, FinalStatus, Grant, NodeId, NodeReport,
    ResourceTypes, Resources, TaskHistory, TaskNotes, Token, UpdateError, UpdateKind, UpdateRequest,
};

calls! {
    "registerApplicationMaster": pub struct RegisterMaster {
        pub host: String,
        pub rpc_port: i32,
        pub tracking_url: String,
    } -> Registration;

    #[derive(Default)]
    "allocate": pub struct Allocate {
        /// The id of the last reply received, 0 at first.
        pub response_id: i32,
        pub progress: f32,
        pub asks: Vec<Ask>,
        pub releases: Vec<ContainerId>,
        pub blacklist: BlacklistChange,
        pub updates: Vec<UpdateRequest>,
        pub tracking_url: Option<String>,
        /// Extension: if the call changes nothing and the RM has nothing to report, the RM holds the call for
        /// up to this long. A later call with the same response id replaces a held call.
        pub long_poll_ms: u32,
        /// Extension: these are added to the application's [`TaskHistory`].
        #[serde(with = "DroppedBefore::<2>")]
        pub notes: TaskNotes,
    } -> Allocation;

    /// The reply says whether the outcome is stored; clients repeat the call until it is.
    "finishApplicationMaster": pub struct FinishMaster {
        pub status: FinalStatus,
        pub diagnostics: String,
        pub tracking_url: String,
    } -> bool;
}

impl Allocate {
    /// Whether the call is only a heartbeat.
    pub fn changes_nothing(&self) -> bool {
        self.asks.is_empty()
            && self.releases.is_empty()
            && self.blacklist.is_empty()
            && self.updates.is_empty()
            && self.tracking_url.is_none()
            && self.notes.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub queue: String,
    pub maximum_allocation: Resources,
    /// Whether the scheduler counts vcores as well as memory.
    pub counts_vcores: bool,
    pub acls: ApplicationAcls,
    pub resource_types: ResourceTypes,
    pub profiles: BTreeMap<String, Resources>,
    /// Containers of earlier attempts that still run.
    pub survivors: Vec<Grant>,
    pub node_tokens: Vec<(NodeId, Token)>,
    /// Extension: the results of the application's numbered tasks so far.
    pub tasks: TaskHistory,
    /// On a Kerberos cluster: the key with which the AM checks the tokens of its own clients.
    #[serde(with = "DroppedBefore::<2>")]
    pub client_key: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub response_id: i32,
    pub granted: Vec<Grant>,
    pub completed: Vec<Completion>,
    pub updated: Vec<(UpdateKind, Grant)>,
    pub update_errors: Vec<UpdateError>,
    pub node_changes: Vec<NodeReport>,
    pub node_tokens: Vec<(NodeId, Token)>,
    pub headroom: Resources,
    pub cluster_nodes: u32,
    /// The containers that will be preempted unless they end first. Each reply repeats them until they end.
    pub preempting: Vec<ContainerId>,
    pub priority: i32,
    pub master_token: Option<Token>,
    /// Extension: whether this reply answers a held call. If so, a caller that has since sent
    /// changes under the same response id must send them again.
    pub was_held: bool,
}
