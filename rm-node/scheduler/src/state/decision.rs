//! What the scheduler writes to the log. Add a variant only at the end of its enum.

use std::sync::Arc;

use model::records::{
    ApplicationId, BlacklistChange, Container, ContainerId, ExecutionType, ExitStatus, NodeId, NodeLabel,
    Resources, Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

use super::request::{AskKey, AskRow, MatchedRows};
use super::{Admission, Label, Limits, NodeSpec, NodeUseIndex};
use crate::queues::QueueSource;
use crate::reservations::CalendarChange;

/// One change to a [`SchedulerState`](super::SchedulerState). Only the scheduler makes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision(pub(crate) SchedulerChange);

/// What a decision does to a container that is live.
pub enum ContainerEvent<'a> {
    Ended(ContainerId, ExitStatus),
    /// The last two fields are the container's new size and type.
    Updated(ContainerId, UpdateKind, &'a Resources, ExecutionType),
}

impl Decision {
    #[inline]
    pub fn container_event(&self) -> Option<(Timestamp, ContainerEvent<'_>)> {
        match &self.0 {
            SchedulerChange::Changed(_, AppChange::Ended { id, exit, at }) => {
                Some((*at, ContainerEvent::Ended(*id, *exit)))
            }
            SchedulerChange::Changed(_, AppChange::Updated { id, kind, size, execution, at }) => {
                Some((*at, ContainerEvent::Updated(*id, *kind, size, *execution)))
            }
            _ => None,
        }
    }

    /// The application that the decision changes, if the decision may be reordered with those about other applications.
    pub fn application(&self) -> Option<ApplicationId> {
        if let SchedulerChange::Changed(id, _) = self.0 { Some(id) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SchedulerChange {
    Configured {
        source: Arc<QueueSource>,
        limits: Arc<Limits>,
        auto_queues: Vec<String>,
    },
    QueueCreated(String),
    QueueRemoved(String),
    LabelAdded(NodeLabel),
    /// The nodes that have the label lose it.
    LabelRemoved(Label),
    NodeLabelled(NodeId, Option<Label>),
    NodeSet(NodeId, NodeSpec),
    NodeRemoved(NodeId),
    Admitted(Arc<Admission>, LeafQueue),
    Changed(ApplicationId, AppChange),
    Removed(ApplicationId),
    Calendar(CalendarChange),
}

/// The queue that an application is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeafQueue {
    pub path: String,
    /// Its fraction of the cluster when the application entered it, for reports.
    pub fraction: f32,
}

/// A change to one application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum AppChange {
    /// The application has to be activated again in its new leaf.
    Moved(LeafQueue),
    Prioritised(i32),
    Activated,
    AttemptStarted {
        number: i32,
        master_blacklist: Vec<String>,
    },
    /// The attempt's asks are dropped, and it may make no more.
    Closed,
    Blacklisted(BlacklistChange),
    Asked(AskKey, Box<AskRow>),
    Granted {
        container: Container,
        use_index: NodeUseIndex,
        matched: MatchedRows,
        is_borrowed: bool,
        at: Timestamp,
    },
    /// The master has received every grant up to this one.
    Delivered(ContainerId),
    Started(ContainerId),
    /// If the master never received the grant, its ask is restored.
    Ended {
        id: ContainerId,
        exit: ExitStatus,
        at: Timestamp,
    },
    /// `None` withdraws the container's pending update.
    UpdateRequested(ContainerId, Option<PendingUpdate>),
    Updated {
        id: ContainerId,
        kind: UpdateKind,
        size: Resources,
        execution: ExecutionType,
        at: Timestamp,
    },
    /// The master has received the update, which raises the version.
    UpdateDelivered(ContainerId),
    /// The container goes back to this size unless its node reports the increase in time.
    RollbackSizeSet(ContainerId, Option<Resources>),
}

/// An update that needs room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PendingUpdate {
    /// The field is the container's new size.
    Increase(Resources),
    Promotion,
}

impl PendingUpdate {
    /// How much more room the update needs than a container of this size is charged for.
    pub(crate) fn extra_over(&self, size: &Resources) -> Resources {
        match self {
            Self::Increase(target) => target.minus(size),
            Self::Promotion => size.clone(),
        }
    }
}
