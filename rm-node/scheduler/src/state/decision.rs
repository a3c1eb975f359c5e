//! What the scheduler writes to the log. These enums only grow at the end.

use std::sync::Arc;

use model::records::{
    ApplicationId, BlacklistChange, Container, ContainerId, ExecutionType, ExitStatus, NodeId, NodeLabel,
    Resources, Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

use super::Berth;
use super::request::{AskKey, Origin, Row};
use crate::{Admission, Label, Limits, NodeSpec, QueueSource, reservations};

/// One change to a [`Ledger`](super::Ledger). Only the scheduler makes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision(pub(crate) Entry);

/// What a decision does to a container that is live.
pub enum ContainerEvent<'a> {
    Ended(ContainerId, ExitStatus),
    /// With its new size.
    Updated(ContainerId, UpdateKind, &'a Resources),
}

impl Decision {
    #[inline]
    pub fn container_event(&self) -> Option<(Timestamp, ContainerEvent<'_>)> {
        match &self.0 {
            Entry::Changed(_, Change::Ended { id, exit, at }) => {
                Some((*at, ContainerEvent::Ended(*id, *exit)))
            }
            Entry::Changed(_, Change::Updated { id, kind, size, at, .. }) => {
                Some((*at, ContainerEvent::Updated(*id, *kind, size)))
            }
            _ => None,
        }
    }

    /// The application that it changes, if it may change places with such decisions about others.
    pub fn application(&self) -> Option<ApplicationId> {
        if let Entry::Changed(id, _) = self.0 { Some(id) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Configured {
        source: Arc<QueueSource>,
        limits: Arc<Limits>,
        auto_queues: Vec<String>,
    },
    QueueCreated(String),
    QueueRemoved(String),
    LabelAdded(NodeLabel),
    /// Its nodes lose it too.
    LabelRemoved(Label),
    NodeLabelled(NodeId, Option<Label>),
    NodeSet(NodeId, NodeSpec),
    NodeRemoved(NodeId),
    Admitted(Arc<Admission>, Leaf),
    Changed(ApplicationId, Change),
    Removed(ApplicationId),
    Calendar(reservations::Change),
}

/// The queue that an application is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaf {
    pub path: String,
    /// Its fraction of the cluster when the application entered it, for reports.
    pub fraction: f32,
}

/// A change to one application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// It has to be activated afresh.
    Moved(Leaf),
    Prioritised(i32),
    Activated,
    AttemptStarted {
        number: i32,
        avoid: Vec<String>,
    },
    /// The attempt's asks are dropped, and it may make no more.
    Closed,
    Blacklisted(BlacklistChange),
    Asked(AskKey, Box<Row>),
    Granted {
        container: Container,
        berth: Berth,
        origin: Origin,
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
    Wanted(ContainerId, Option<Growth>),
    Updated {
        id: ContainerId,
        kind: UpdateKind,
        size: Resources,
        execution: ExecutionType,
        at: Timestamp,
    },
    /// The master has received the update, which raises the version.
    Told(ContainerId),
    /// The size to go back to unless the node reports the increase.
    Fallback(ContainerId, Option<Resources>),
}

/// An update that needs room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Growth {
    To(Resources),
    Promotion,
}

impl Growth {
    /// How much more it takes than a container of this size has.
    pub(crate) fn beyond(&self, size: &Resources) -> Resources {
        match self {
            Self::To(target) => target.minus(size),
            Self::Promotion => size.clone(),
        }
    }
}
