//! The messages that the state machines receive, and what they produce in return.
//!
//! Every message is a named event. The only closure in one is the [`Responder`] that carries a reply.

mod application;
mod attempt;
mod credentials;
mod node;
mod output;
mod pipelines;
mod renewal;
mod scheduler;
mod step;

use model::records::{ApplicationId, AttemptId, NodeId};

pub use self::application::{
    ApplicationEvent, ApplicationRegistryEvent, AttemptFailure, EndedContainer, application_not_found,
};
pub use self::attempt::{AttemptEvent, NodeNotice, attempt_not_found};
pub use self::credentials::{CredentialsEvent, TokenCaller, TokenSelector};
pub use self::node::{AdminCommand, CertificateRequest, NodeEvent, NodeRegistryEvent};
pub use self::output::{ConnectionId, Output, Responder, StatusUpdate, UnsignedOrder};
pub use self::pipelines::{DueRun, Ending, Origin, ScheduleEvent, SubmissionContext};
pub use self::renewal::{RenewalEvent, SubmittedTokens, TokenCall};
pub use self::scheduler::{
    AllocationLimits, NodeUpdate, QueueOverview, SchedulerCommand, SchedulerEvent, SchedulerQuery, Totals,
};
pub use self::step::{Child, Machine, Step};
pub(crate) use self::step::{expiry, wake_for_wall_time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Credentials,
    Renewal,
    ApplicationRegistry,
    NodeRegistry,
    Scheduler,
    Application(ApplicationId),
    Attempt(AttemptId),
    Node(NodeId),
}

/// An event together with the address of the actor that it is for.
pub enum Message {
    Credentials(CredentialsEvent),
    Renewal(RenewalEvent),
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
            Address::Renewal => Self::Renewal(RenewalEvent::Wake),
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
