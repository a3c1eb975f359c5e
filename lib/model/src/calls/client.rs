//! The client protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::calls;
use crate::records::{
    ApplicationId, ApplicationReport, ApplicationState, AttemptId, AttemptReport, AttributeKey, Attributes,
    ContainerId, ContainerReport, NodeId, NodeLabel, NodeReport, NodeState, QueueInfo, QueueRight,
    ResourceTypes, Resources, Signal, Submission, Timestamp,
};

calls! {
    "getNewApplication": pub struct GetNewApplication {} -> NewApplication;

    "submitApplication": pub struct SubmitApplication { pub submission: Submission } -> ();

    "getApplicationReport": pub struct GetApplicationReport { pub id: ApplicationId } -> ApplicationReport;

    /// Filters combine with AND, and the values within one with OR. An empty filter passes everything.
    #[derive(Default)]
    "getApplications": pub struct GetApplications {
        pub kinds: BTreeSet<String>,
        pub states: BTreeSet<ApplicationState>,
        pub users: BTreeSet<String>,
        pub queues: BTreeSet<String>,
        pub tags: BTreeSet<String>,
        pub name: Option<String>,
        pub started: Option<RangeInclusive<Timestamp>>,
        pub finished: Option<RangeInclusive<Timestamp>>,
        pub scope: ListScope,
        pub limit: Option<u64>,
    } -> Vec<ApplicationReport>;

    /// The reply says whether the application had already ended; clients repeat the call until it has.
    "forceKillApplication": pub struct KillApplication { pub id: ApplicationId, pub reason: Option<String> } -> bool;

    "failApplicationAttempt": pub struct FailAttempt { pub id: AttemptId } -> ();

    "moveApplicationAcrossQueues": pub struct MoveApplication { pub id: ApplicationId, pub queue: String } -> ();

    /// The reply is the priority that now applies.
    "updateApplicationPriority": pub struct UpdatePriority { pub id: ApplicationId, pub priority: i32 } -> i32;

    /// The reply is the deadline that now applies.
    "updateApplicationTimeouts": pub struct UpdateLifetime {
        pub id: ApplicationId,
        pub expires: Timestamp,
    } -> Timestamp;

    "getApplicationAttempts": pub struct GetAttempts { pub id: ApplicationId } -> Vec<AttemptReport>;

    "getApplicationAttemptReport": pub struct GetAttemptReport { pub id: AttemptId } -> AttemptReport;

    "getContainers": pub struct GetContainers { pub attempt: AttemptId } -> Vec<ContainerReport>;

    "getContainerReport": pub struct GetContainerReport { pub id: ContainerId } -> ContainerReport;

    /// The container protocol has this method too.
    "signalToContainer": pub struct SignalContainer { pub id: ContainerId, pub signal: Signal } -> ();

    /// An empty set of states matches every node.
    "getClusterNodes": pub struct GetNodes { pub states: BTreeSet<NodeState> } -> Vec<NodeReport>;

    /// The number of nodes in each state. Hadoop's total is the sum over the live states.
    "getClusterMetrics": pub struct GetClusterMetrics {} -> BTreeMap<NodeState, u32>;

    "getQueueInfo": pub struct GetQueueInfo {
        pub queue: String,
        pub with_applications: bool,
        pub with_children: bool,
        pub recursive: bool,
    } -> Option<QueueInfo>;

    /// The caller's rights in each queue, by its path.
    "getQueueUserAcls": pub struct GetQueueRights {} -> Vec<(String, Vec<QueueRight>)>;

    "getClusterNodeLabels": pub struct GetLabels {} -> Vec<NodeLabel>;

    "getNodeToLabels": pub struct GetNodeToLabels {} -> BTreeMap<NodeId, BTreeSet<String>>;

    /// An empty set of labels matches every label.
    "getLabelsToNodes": pub struct GetLabelsToNodes {
        pub labels: BTreeSet<String>,
    } -> BTreeMap<String, BTreeSet<NodeId>>;

    "getClusterNodeAttributes": pub struct GetAttributeKeys {} -> BTreeSet<AttributeKey>;

    /// For each key, the hosts that have it and their values. An empty set of keys matches every key.
    "getAttributesToNodes": pub struct GetAttributesToHosts {
        pub keys: BTreeSet<AttributeKey>,
    } -> BTreeMap<AttributeKey, BTreeMap<String, String>>;

    /// An empty set of hosts matches every host.
    "getNodesToAttributes": pub struct GetHostsToAttributes {
        pub hosts: BTreeSet<String>,
    } -> BTreeMap<String, Attributes>;

    "getResourceTypeInfo": pub struct GetResourceTypes {} -> ResourceTypes;

    "getResourceProfiles": pub struct GetProfiles {} -> BTreeMap<String, Resources>;

    "getResourceProfile": pub struct GetProfile { pub name: String } -> Resources;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewApplication {
    pub id: ApplicationId,
    pub maximum_allocation: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListScope {
    #[default]
    All,
    Viewable,
    Own,
}
