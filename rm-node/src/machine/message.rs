//! An event together with the actor that it is for.

use model::records::{ApplicationId, AttemptId, NodeId};

use crate::{application, attempt, catalog, node, roster, scheduling};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Address {
    Catalog,
    Roster,
    Scheduler,
    Application(ApplicationId),
    Attempt(AttemptId),
    Node(NodeId),
}

pub(crate) enum Message {
    Catalog(catalog::Event),
    Roster(roster::Event),
    Scheduler(scheduling::Event),
    Application(ApplicationId, application::Event),
    Attempt(AttemptId, attempt::Event),
    Node(NodeId, node::Event),
}

impl Message {
    pub(crate) fn wake(address: Address) -> Self {
        match address {
            Address::Catalog => Self::Catalog(catalog::Event::Wake),
            Address::Roster => Self::Roster(roster::Event::Wake),
            Address::Scheduler => Self::Scheduler(scheduling::Event::Wake),
            Address::Application(id) => Self::Application(id, application::Event::Wake),
            Address::Attempt(id) => Self::Attempt(id, attempt::Event::Wake),
            Address::Node(id) => Self::Node(id, node::Event::Wake),
        }
    }
}
