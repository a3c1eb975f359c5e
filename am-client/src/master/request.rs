//! A request for a container.

use std::collections::BTreeSet;

use model::records::{ExecutionType, Resources};

/// Describes a container to ask for. By default it is guaranteed, may run on any node, and has priority 1
/// and request id 0.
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

/// Identifies one request in the AM's request table. Equal requests get different tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

impl Request {
    /// Describes a container of this size.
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

    /// Sets the priority. The RM serves lower numbers first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Sets the allocation request id, a number of your own that comes back as
    /// [`Container::request_id`](crate::Container::request_id).
    pub fn id(mut self, id: i64) -> Self {
        self.id = id;
        self
    }

    /// Accepts only nodes with this label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Asks for an opportunistic container, which does not count against the queue's share. Its node
    /// kills or pauses it when a guaranteed container needs the room.
    pub fn opportunistic(mut self) -> Self {
        self.execution = ExecutionType::Opportunistic;
        self
    }

    /// Names a resource profile. Each amount that is 0 in the request's size is taken from the profile.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }
}
