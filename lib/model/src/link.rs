//! The connection that a node agent keeps to the leading RM.
//!
//! The agent sends [`Hello::Node`] and then only [`Report`]s; the RM sends only [`Order`]s. A hello
//! holds everything that the agent has, and the RM derives its orders afresh from committed state, so
//! nothing is lost with a connection.
//!
//! Every connection to this port uses the cluster's format, and is closed when that is raised.

use std::collections::BTreeSet;
use std::sync::Arc;

use schema::{DroppedBefore, VariantSince};
use serde::{Deserialize, Serialize};

use crate::records::{
    ApplicationId, Attributes, Completion, ContainerClaim, ContainerId, ExecutionType, ExitStatus, Keyring,
    LaunchContext, Manager, NodeId, Resources, Signal, Timestamp, Token, Utilization,
};

/// The first message on an RM's resource-tracker port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hello {
    Node(Box<NodeHello>),
    /// Another RM, which forwards its callers' requests.
    Follower,
    /// An agent that wants part of an application's upload. The answer is a [`DownloadAnswer`].
    Download {
        application: ApplicationId,
        offset: u64,
        length: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DownloadAnswer {
    /// The bytes follow, in as many messages as the RM likes.
    Here,
    /// The leader has no such bytes.
    Missing,
    /// This RM does not have them, and may only be behind.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeHello {
    pub id: NodeId,
    /// Rises with each connection that this process opens, so that a late hello cannot undo a newer one.
    pub sequence: u64,
    pub profile: NodeProfile,
    /// Lists every live container and every unacknowledged completion.
    pub heartbeat: Heartbeat,
    /// The applications that have folders on the node and have not been cleaned up.
    pub applications: Vec<ApplicationId>,
    /// Whether any leader has ever welcomed this node. If so, managers with empty folders have lost a cluster.
    #[serde(with = "DroppedBefore::<2>")]
    pub has_joined: bool,
}

/// What is fixed while an agent runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeProfile {
    /// `host:port` of its web server.
    pub web: Arc<str>,
    pub rack: String,
    pub capacity: Resources,
    /// How many opportunistic containers may wait on it.
    pub queue_limit: u32,
    pub pid: u32,
    /// How it enforces limits, in words.
    pub enforcement: String,
    pub attributes: Attributes,
    /// The only users whose containers it runs, if it cannot keep users apart.
    #[serde(with = "DroppedBefore::<2>")]
    pub only_users: Option<BTreeSet<String>>,
    /// Drawn at random when the agent starts, since another host or a later boot can give an agent the same pid.
    #[serde(with = "DroppedBefore::<2>")]
    pub instance: Option<u64>,
}

impl NodeProfile {
    /// Whether both come from one run of an agent. In format 1 the pid is all there is to go by.
    pub fn is_same_agent(&self, other: &Self) -> bool {
        match (self.instance, other.instance) {
            (Some(own), Some(others)) => own == others,
            _ => self.pid == other.pid,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Heartbeat(Heartbeat),
    /// The agent has stopped its containers and is leaving.
    Goodbye,
}

/// Sent at each interval, and as soon after something happens as the pace allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Containers accepted or updated since the last report on this connection, queued ones included.
    pub containers: Vec<ReportedContainer>,
    /// Each is sent once on a connection, and again in every later hello until it is acknowledged.
    pub completed: Vec<Completion>,
    pub health: Health,
    /// How many opportunistic containers wait.
    pub queued: u32,
    /// Of every running container. Absent from the reports between intervals.
    pub utilization: Option<Vec<(ContainerId, Utilization)>>,
}

/// A live container, in the version that the node enforces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedContainer {
    pub id: ContainerId,
    pub version: i32,
    pub size: Resources,
    pub execution: ExecutionType,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Good,
    /// Give it no new work, and leave what runs.
    Full(String),
    /// Give it no new work, and end what runs.
    Bad(String),
    /// It takes new work, though a disk or a health script is out of order.
    Degraded(#[serde(with = "VariantSince::<2>")] String),
}

impl Health {
    pub fn takes_new_work(&self) -> bool {
        matches!(self, Self::Good | Self::Degraded(_))
    }

    /// Empty if all is well.
    pub fn report(&self) -> &str {
        match self {
            Self::Good => "",
            Self::Full(report) | Self::Bad(report) | Self::Degraded(report) => report,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The first order from a leader. Repeated when the keys change.
    Welcome {
        keys: Keyring,
        heartbeat_ms: u32,
        cluster_timestamp: i64,
        /// The present members, which may no longer be those of the agent's configuration.
        managers: Vec<Manager>,
    },
    /// The only order from any other RM. `leader` is an RM's id.
    TryElsewhere {
        leader: Option<String>,
    },
    /// The node may not take part. The agent stops its containers and exits.
    Shutdown {
        reason: String,
    },
    /// May be repeated; the agent starts each id once.
    StartMaster(Box<MasterLaunch>),
    /// The RM has already ended the container. The agent never starts this id afterwards, and reports
    /// the end only if it held the container.
    Kill {
        id: ContainerId,
        exit: ExitStatus,
        diagnostics: Arc<str>,
    },
    /// A container's next version. Ignored unless it is newer than the one held.
    Update(Box<crate::records::Container>),
    Signal {
        id: ContainerId,
        signal: Signal,
    },
    /// These completions are committed and may be forgotten.
    Acknowledge(Vec<ContainerId>),
    /// The application has ended: stop its containers, remove its work folders, and keep its logs.
    CleanUp(ApplicationId),
    /// Keep this many waiting opportunistic containers, and evict the newer ones.
    LimitQueue(u32),
    /// The node counts as having this much, in place of what its profile says. Repeated after `Welcome`.
    Resize(Resources),
    /// Report at this pace, in place of the interval of `Welcome`. Repeated after that.
    Pace(crate::pace::Pace),
    /// In place of `Welcome`, to an agent that needs a certificate of its own.
    Enrol(#[serde(with = "VariantSince::<2>")] Enrolment),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Enrolment {
    /// The agent answers with its public key.
    SendKey,
    /// In PEM, with its issuer's. The agent dials again with it.
    Certificate(String),
    /// The agent's own key is void. It dials again with that of its configuration folder.
    DiscardKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterLaunch {
    pub claim: ContainerClaim,
    pub launch: LaunchContext,
    /// The AMRM token, which the agent adds to the container's token file.
    pub token: Token,
    pub submitted: Timestamp,
    pub max_attempts: u32,
}
