//! What is replicated about the hosts and people that belong to the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use protocol::calls::NodeSize;
use protocol::config::Manager;
use protocol::records::{Attributes, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use super::HostLists;

pub(crate) type NodeSizes = BTreeMap<NodeId, NodeSize>;
/// Each user's groups, the primary one first.
pub(crate) type StaticGroups = BTreeMap<String, Vec<String>>;

/// What an RM's files said, and when. Of two readings the later counts, so that a failover cannot undo
/// a refresh, and an RM that is restarted with newer files has its way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading<T> {
    pub(crate) at: Timestamp,
    pub(crate) value: Arc<T>,
}

impl<T> Reading<T> {
    pub(crate) fn new(value: T, at: Timestamp) -> Self {
        Self { at, value: Arc::new(value) }
    }

    pub(crate) fn or_later<'a>(&'a self, other: &'a Self) -> &'a Self {
        if other.at >= self.at { other } else { self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RosterRecord {
    pub(crate) hosts: Reading<HostLists>,
    pub(crate) sizes: Reading<NodeSizes>,
    /// `yarn.admin.acl` at the last refresh.
    pub(crate) admins: Reading<String>,
    pub(crate) groups: Reading<StaticGroups>,
    /// When a refresh last gave the scheduler the keys of the site files.
    pub(crate) site_read: Timestamp,
    /// By host: those that an admin has set.
    pub(crate) attributes: OrdMap<String, Arc<Attributes>>,
    /// Where the RMs are that were added after the founding.
    pub(crate) managers: BTreeMap<String, Manager>,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Hosts(Reading<HostLists>),
    Sizes(Reading<NodeSizes>),
    Admins(Reading<String>),
    Groups(Reading<StaticGroups>),
    SiteRead(Timestamp),
    Attributes(String, Arc<Attributes>),
    /// Any that is not `kept` has been removed since.
    Managers {
        added: Manager,
        kept: Vec<String>,
    },
}

impl RosterRecord {
    pub(crate) fn apply(&mut self, change: &Change) {
        match change.clone() {
            Change::Hosts(reading) => self.hosts = reading,
            Change::Sizes(reading) => self.sizes = reading,
            Change::Admins(reading) => self.admins = reading,
            Change::Groups(reading) => self.groups = reading,
            Change::Managers { added, kept } => {
                self.managers.retain(|id, _| kept.contains(id));
                self.managers.insert(added.id.clone(), added);
            }
            Change::SiteRead(at) => self.site_read = at,
            Change::Attributes(host, attributes) if attributes.is_empty() => {
                drop(self.attributes.remove(&host))
            }
            Change::Attributes(host, attributes) => drop(self.attributes.insert(host, attributes)),
        }
    }
}
