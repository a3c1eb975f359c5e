//! Why an application waits.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::records::{ApplicationId, ContainerId, Resources};

/// An explanation lists at most this many asks of each kind, and this many holders.
pub const MAX_LISTED: usize = 8;
pub const NODE_PREFIX: &str = "yarn.nodemanager.";
pub const TRUSTED_USERS: &str = "heddle.nm.users.trusted";

/// One limit that holds an ask back. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Wait {
    pub limit: Limit,
    /// The size of one container, or of an increase.
    pub size: Resources,
    pub count: u32,
    pub is_master: bool,
    /// The container that waits to grow or to be promoted.
    pub container: Option<ContainerId>,
    /// The queue that has the limit. If no queue has it, this is the application's queue.
    pub queue: String,
    /// Empty for the default partition.
    pub partition: String,
    /// What the limit allows.
    pub allowed: Option<Figure>,
    /// How much of that is taken.
    pub used: Option<Figure>,
    /// The applications that hold the missing resources. The list is cut off if there are many.
    pub holders: Vec<ApplicationId>,
    /// The configuration key that changes the limit.
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The partition has no nodes.
    NoNodes,
    QueueMasterLimit,
    UserMasterLimit,
    QueueParallelApplications,
    UserParallelApplications,
    UserLimit,
    QueueMaximum,
    /// No node has enough free resources.
    NoRoom,
    /// A node is held for this ask, and other containers must still leave it.
    HoldingNode,
    /// The free resources are kept for the holders, whose asks came first.
    HeldForOthers,
    /// The holders' containers have been marked for preemption, and have not ended yet.
    Preempting,
    /// A short wait for the named hosts or racks.
    Locality,
    /// An ask of the same application comes first.
    EarlierAsk,
    /// A placement rule, such as the blacklist or strict locality, leaves too few nodes that are large enough.
    NoEligibleNode,
    /// The ask would not fit on the nodes even if they were idle.
    ExceedsNodes,
    /// The ask would not fit under the queue's maximum even if the queue were idle.
    ExceedsQueue,
    /// The gang is larger than one user may ever have in the queue.
    ExceedsUserLimit,
    /// No node can queue another opportunistic container.
    NodeQueuesFull,
    /// The nodes that have enough free resources take no new containers.
    NodesNotAccepting,
}

impl Limit {
    /// Whether the ask waits until the nodes, the queues or the ask itself are changed.
    pub fn is_lasting(self) -> bool {
        matches!(
            self,
            Self::NoEligibleNode | Self::ExceedsNodes | Self::ExceedsQueue | Self::ExceedsUserLimit
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Resources(Resources),
    Applications(u64),
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Resources(amount) => amount.fmt(f),
            Self::Applications(count) => count.fmt(f),
        }
    }
}

impl Wait {
    #[must_use]
    pub fn at_most(self, allowed: Resources) -> Self {
        Self { allowed: Some(Figure::Resources(allowed)), ..self }
    }

    #[must_use]
    pub fn taken(self, used: &Resources, allowed: Resources, holders: Vec<ApplicationId>) -> Self {
        Self { used: Some(Figure::Resources(used.clone())), holders, ..self.at_most(allowed) }
    }

    #[must_use]
    pub fn with_application_count(self, running: &BTreeSet<ApplicationId>, allowed: Option<u64>) -> Self {
        Self {
            allowed: allowed.map(Figure::Applications),
            used: Some(Figure::Applications(running.len() as u64)),
            holders: running.iter().take(MAX_LISTED).copied().collect(),
            ..self
        }
    }

    #[must_use]
    pub fn set_by(self, key: String) -> Self {
        Self { key: Some(key), ..self }
    }

    /// What waits and why, without the figures, the holders or the key.
    pub fn summary(&self) -> String {
        let verb = if self.limit.is_lasting() { "can never fit" } else { "waits" };
        format!("{} {verb}: {}", self.subject(), self.cause())
    }

    /// Says which key to change.
    pub fn advice(&self) -> Option<String> {
        let key = self.key.as_ref()?;
        Some(if self.limit != Limit::NoRoom {
            format!("The limit is set by {key}")
        } else if key.starts_with(NODE_PREFIX) {
            format!("Its queue has every node already, so add nodes or raise {key}")
        } else if key.ends_with(".capacity") {
            format!("It is beyond its queue's guarantee, which is set by {key}")
        } else {
            format!("It is within its queue's guarantee, but {key} rules out preemption")
        })
    }

    fn subject(&self) -> String {
        let Self { size, count, .. } = self;
        match self.container {
            Some(id) => format!("A further {size} for {id}"),
            None if self.is_master => format!("The application master of {size}"),
            None if *count == 0 => "The application".to_owned(),
            None => format!("An ask for {count} x {size}"),
        }
    }

    fn cause(&self) -> String {
        let queue = &self.queue;
        let nodes = match self.partition.as_str() {
            "" => "the default partition".to_owned(),
            label => format!("partition {label}"),
        };
        match self.limit {
            Limit::NoNodes => format!("{nodes} has no nodes"),
            Limit::QueueMasterLimit => format!("queue {queue} is at its limit for application masters"),
            Limit::UserMasterLimit => format!("its user is at the limit for application masters in {queue}"),
            Limit::QueueParallelApplications => format!("queue {queue} runs as many applications as it may"),
            Limit::UserParallelApplications => "its user runs as many applications as one user may".into(),
            Limit::UserLimit => format!("its user is at the user limit of queue {queue} in {nodes}"),
            Limit::QueueMaximum => format!("queue {queue} would pass its maximum capacity in {nodes}"),
            Limit::NoRoom if self.container.is_some() => "its node lacks the room".into(),
            Limit::NoRoom => format!("the nodes that it may use in {nodes} lack the room"),
            Limit::HoldingNode => format!("the room that is held for it in {nodes} is still in use"),
            Limit::HeldForOthers => format!("the free room in {nodes} is kept for an earlier ask"),
            Limit::Preempting => "the containers that are preempted for it have yet to end".into(),
            Limit::Locality => "the hosts or racks that it prefers are full; it will soon take others".into(),
            Limit::EarlierAsk => "an ask of the same application comes first".into(),
            Limit::NoEligibleNode => match self.key.as_deref() {
                None => {
                    format!("its blacklist or strict locality leaves too few nodes of its size in {nodes}")
                }
                Some(TRUSTED_USERS) => format!(
                    "too few nodes of its size in {nodes} serve its user. An agent that is not root runs only its \
                     own user's containers"
                ),
                Some(_) => format!("a placement rule leaves too few nodes of its size in {nodes}"),
            },
            Limit::ExceedsNodes => format!("the nodes of {nodes} are too small or too few, even when idle"),
            Limit::ExceedsQueue => format!("it is over the maximum capacity of queue {queue} in {nodes}"),
            Limit::ExceedsUserLimit => format!("it is more than one user may have of queue {queue}"),
            Limit::NodesNotAccepting => {
                format!("the nodes that have the room in {nodes} are silent, draining or short of disk space")
            }
            Limit::NodeQueuesFull => format!("no node in {nodes} can queue another opportunistic container"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary())?;
        match (&self.used, &self.allowed) {
            (Some(used), Some(allowed)) => write!(f, " ({used} used of {allowed})")?,
            (None, Some(allowed)) => write!(f, " (at most {allowed})")?,
            (_, None) => {}
        }
        if !self.holders.is_empty() {
            let holders: Vec<String> = self.holders.iter().map(ToString::to_string).collect();
            write!(f, ". Held by {}", holders.join(", "))?;
        }
        if let Some(advice) = self.advice() {
            write!(f, ". {advice}")?;
        }
        f.write_str(".")
    }
}
