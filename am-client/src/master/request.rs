//! A wish for a container.

use std::collections::BTreeSet;

use model::records::{ExecutionType, Resources};

/// Describes a container to ask for. By default: guaranteed, anywhere, priority 1, request id 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Request {
    pub(super) size: Resources,
    pub(super) hosts: BTreeSet<String>,
    pub(super) racks: BTreeSet<String>,
    pub(super) priority: i32,
    pub(super) id: i64,
    pub(super) relax_locality: bool,
    pub(super) label: Option<String>,
    pub(super) execution: ExecutionType,
    pub(super) profile: Option<String>,
}

/// Names one request in the table. Equal requests get different tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

impl Request {
    /// A container of this size.
    pub fn new(size: Resources) -> Self {
        Self {
            size,
            hosts: BTreeSet::new(),
            racks: BTreeSet::new(),
            priority: 1,
            id: 0,
            relax_locality: true,
            label: None,
            execution: ExecutionType::Guaranteed,
            profile: None,
        }
    }

    /// Adds a host to prefer.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.insert(host.into());
        self
    }

    /// Adds a rack to prefer.
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.racks.insert(rack.into());
        self
    }

    /// Accepts only the named hosts and racks.
    pub fn strict(mut self) -> Self {
        self.relax_locality = false;
        self
    }

    /// Lower numbers are served first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// A number of your own, which comes back as [`Container::request_id`](crate::Container::request_id).
    pub fn id(mut self, id: i64) -> Self {
        self.id = id;
        self
    }

    /// Accepts only nodes with this label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Takes spare room beyond the queue's share. The container gives way to guaranteed ones.
    pub fn opportunistic(mut self) -> Self {
        self.execution = ExecutionType::Opportunistic;
        self
    }

    /// Takes from this resource profile each amount that the request's size leaves at 0.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }
}
