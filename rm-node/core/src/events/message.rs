//! An event together with the address of the actor that it is for.

use model::records::{ApplicationId, AttemptId, NodeId};

use super::{
    ApplicationEvent, ApplicationRegistryEvent, AttemptEvent, CredentialsEvent, NodeEvent, NodeRegistryEvent,
    SchedulerCommand, SchedulerEvent, SchedulerQuery,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Credentials,
    ApplicationRegistry,
    NodeRegistry,
    Scheduler,
    Application(ApplicationId),
    Attempt(AttemptId),
    Node(NodeId),
}

pub enum Message {
    Credentials(CredentialsEvent),
    ApplicationRegistry(ApplicationRegistryEvent),
    NodeRegistry(NodeRegistryEvent),
    Scheduler(SchedulerEvent),
    Application(ApplicationId, ApplicationEvent),
    Attempt(AttemptId, AttemptEvent),
    Node(NodeId, NodeEvent),
}

impl Message {
    /// The message that tells an actor that its deadline has come.
    pub fn wake(address: Address) -> Self {
        match address {
            Address::Credentials => Self::Credentials(CredentialsEvent::Wake),
            Address::ApplicationRegistry => Self::ApplicationRegistry(ApplicationRegistryEvent::Wake),
            Address::NodeRegistry => Self::NodeRegistry(NodeRegistryEvent::Wake),
            Address::Scheduler => Self::Scheduler(SchedulerEvent::Wake),
            Address::Application(id) => Self::Application(id, ApplicationEvent::Wake),
            Address::Attempt(id) => Self::Attempt(id, AttemptEvent::Wake),
            Address::Node(id) => Self::Node(id, NodeEvent::Wake),
        }
    }
}

impl From<SchedulerQuery> for Message {
    fn from(query: SchedulerQuery) -> Self {
        Self::Scheduler(SchedulerEvent::Query(Box::new(query)))
    }
}

impl From<SchedulerCommand> for Message {
    fn from(command: SchedulerCommand) -> Self {
        Self::Scheduler(SchedulerEvent::Command(Box::new(command)))
    }
}
