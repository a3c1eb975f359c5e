//! A container: a share of one node, granted to one application.

use std::fmt;
use std::sync::Arc;

use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use super::{ContainerId, LogAggregationContext, NodeId, Resources, Timestamp, Token, named_enum};

named_enum! {
    /// Whether a container's resources are guaranteed, or it runs on resources that others leave idle.
    #[derive(Default)]
    ExecutionType {
        #[default]
        Guaranteed = "GUARANTEED",
        Opportunistic = "OPPORTUNISTIC",
    }
}

named_enum! {
    /// A container's phase on its node. Clients see every phase but `Done` as RUNNING.
    ContainerPhase {
        /// Localising, or queued.
        Scheduled = "SCHEDULED",
        Running = "RUNNING",
        Paused = "PAUSED",
        Completing = "COMPLETING",
        Done = "DONE",
    }
}

/// A grant, as the scheduler decided it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub node: NodeId,
    pub size: Resources,
    pub priority: i32,
    pub request_id: i64,
    pub execution: ExecutionType,
    /// 0 when granted; each update adds 1.
    pub version: i32,
    /// Extension: the task index that this grant took from its ask.
    pub task: Option<u32>,
}

/// A grant as an AM receives it, with what it needs to start the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub container: Container,
    /// `host:port` of the node's web server.
    pub node_web: Arc<str>,
    pub token: Token,
}

/// The content of a container token. It is the node's only source for the container's user and size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerClaim {
    pub container: Container,
    pub user: Arc<str>,
    pub is_master: bool,
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// Present if the application's logs are aggregated.
    #[serde(default, with = "DroppedBefore::<2>")]
    pub log_aggregation: Option<Arc<LogAggregationContext>>,
}

/// A process's exit code, 128 + the signal that ended it, or one of YARN's negative statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExitStatus(pub i32);

impl ExitStatus {
    pub const SUCCESS: Self = Self(0);
    /// Released, expired, or lost with its node.
    pub const ABORTED: Self = Self(-100);
    pub const DISKS_FAILED: Self = Self(-101);
    pub const PREEMPTED: Self = Self(-102);
    pub const EXCEEDED_VIRTUAL_MEMORY: Self = Self(-103);
    pub const EXCEEDED_MEMORY: Self = Self(-104);
    pub const KILLED_BY_MASTER: Self = Self(-105);
    pub const KILLED_BY_MANAGER: Self = Self(-106);
    pub const KILLED_AFTER_APPLICATION_END: Self = Self(-107);
    /// The node killed an opportunistic container to make room.
    pub const EVICTED: Self = Self(-108);
    pub const EXCESS_LOGS: Self = Self(-109);
    /// Not ended yet, or never ran.
    pub const INVALID: Self = Self(-1000);
    /// Extension: the container named an auxiliary service that its node does not offer to it.
    pub const SERVICE_REFUSED: Self = Self(-1001);
    /// Extension: the container ran for longer than [`TIME_LIMIT_VARIABLE`] allows.
    pub const EXCEEDED_TIME_LIMIT: Self = Self(-1002);
    /// The process is gone and its code is unknown.
    pub const LOST: Self = Self(154);

    /// Whether the cluster ended the container through no fault of the container's. Such an end
    /// does not use up a retry.
    pub fn is_blameless(self) -> bool {
        [Self::ABORTED, Self::DISKS_FAILED, Self::PREEMPTED, Self::KILLED_BY_MANAGER, Self::EVICTED]
            .contains(&self)
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub id: ContainerId,
    pub exit: ExitStatus,
    pub diagnostics: Arc<str>,
    /// Extension: present if the container ran and its node reported the end.
    pub cost: Option<RunCost>,
}

impl Completion {
    pub fn new(id: ContainerId, exit: ExitStatus, diagnostics: impl Into<Arc<str>>) -> Self {
        Self { id, exit, diagnostics: diagnostics.into(), cost: None }
    }
}

/// What a container used from start to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunCost {
    pub duration_ms: u64,
    pub peak_memory_mb: i64,
}

/// What a container, or a whole node, really uses now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Utilization {
    pub memory_mb: i64,
    pub cores: f32,
}

/// A container as its node sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerStatus {
    pub id: ContainerId,
    pub phase: ContainerPhase,
    /// [`ExitStatus::INVALID`] until it is done.
    pub exit: ExitStatus,
    pub diagnostics: String,
    pub size: Resources,
    pub execution: ExecutionType,
    /// Extension: present while the container runs. After an update it is absent until the node has
    /// enforced the update.
    pub memory: Option<MemoryUse>,
}

/// A running container's memory, as its node last measured it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// The present use. It excludes the file cache, which the kernel reclaims when it must.
    pub present_mb: i64,
    pub peak_mb: i64,
    /// The limit that the node enforces. After a decrease below the present use, the limit stays
    /// above the container's size until the container has freed the memory.
    pub limit_mb: i64,
    /// An elastic container has reached its limit, and waits for an increase.
    pub held_at_limit: bool,
}

/// A container is elastic if its launch environment sets this variable to more MiB than its size.
pub const MEMORY_CEILING_VARIABLE: &str = "HEDDLE_MEMORY_CEILING_MB";

/// If a launch environment sets this variable, the node stops the process that many milliseconds after its start.
pub const TIME_LIMIT_VARIABLE: &str = "HEDDLE_TIME_LIMIT_MS";

/// The milliseconds between SIGTERM and SIGKILL, when a container is stopped by its time limit or by its AM.
pub const GRACE_VARIABLE: &str = "HEDDLE_GRACE_MS";

/// A live container as the RM reports it to clients.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerReport {
    pub container: Container,
    pub created: Timestamp,
    pub node_web: String,
    pub log_url: String,
    /// Extension: absent until the node has measured it.
    pub utilization: Option<Utilization>,
}

named_enum! {
    /// What `signalToContainer` can ask for.
    Signal {
        ThreadDump = "OUTPUT_THREAD_DUMP",
        Terminate = "GRACEFUL_SHUTDOWN",
        Kill = "FORCEFUL_SHUTDOWN",
    }
}
