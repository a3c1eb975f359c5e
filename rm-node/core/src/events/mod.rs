//! The messages that the state machines receive, and what they produce in return.
//!
//! Every message is a named event. The only closure in one is the [`Responder`] that carries a reply.

mod application;
mod application_registry;
mod attempt;
mod credentials;
mod message;
mod node;
mod node_registry;
mod output;
mod scheduler;
mod step;

pub use self::application::{ApplicationEvent, AttemptFailure, EndedContainer, application_not_found};
pub use self::application_registry::ApplicationRegistryEvent;
pub use self::attempt::{AttemptEvent, NodeNotice, attempt_not_found};
pub use self::credentials::{CredentialsEvent, TokenCaller, TokenSelector};
pub use self::message::{Address, Message};
pub use self::node::{AdminCommand, NodeEvent};
pub use self::node_registry::{CertificateRequest, NodeRegistryEvent};
pub use self::output::{ConnectionId, Output, Responder, StatusUpdate, UnsignedOrder};
pub use self::scheduler::{
    AllocationLimits, ClusterTotals, NodeUpdate, QueueOverview, SchedulerCommand, SchedulerEvent,
    SchedulerQuery,
};
pub use self::step::{Child, Machine, Step};
pub(crate) use self::step::{expiry, wake_for_wall_time};
