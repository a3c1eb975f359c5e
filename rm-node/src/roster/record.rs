//! What is replicated about the hosts and people that belong to the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use model::calls::NodeSize;
use model::records::{Attributes, Manager, NodeId, Timestamp};
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

use super::HostLists;
use super::certificates::{self, CertificateBook};

pub(crate) type NodeSizes = BTreeMap<NodeId, NodeSize>;
/// Each user's groups, the primary one first.
pub(crate) type StaticGroups = BTreeMap<String, Vec<String>>;

/// The access rules in an RM's files. They count only once they have been logged.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccessFiles {
    pub(crate) admins: Arc<String>,
    pub(crate) groups: Arc<StaticGroups>,
    pub(crate) hosts: Reading<HostLists>,
}

/// What an RM's files said, and when. The time is 0 if nothing has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading<T> {
    pub(crate) at: Timestamp,
    pub(crate) value: Arc<T>,
}

impl<T> Reading<T> {
    pub(crate) fn new(value: T, at: Timestamp) -> Self {
        Self { at, value: Arc::new(value) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RosterRecord {
    pub(crate) hosts: Reading<HostLists>,
    pub(crate) sizes: Reading<NodeSizes>,
    /// The value of `yarn.admin.acl`.
    pub(crate) admins: Reading<String>,
    pub(crate) groups: Reading<StaticGroups>,
    /// When a refresh last gave the scheduler the keys of the site files.
    pub(crate) site_read: Timestamp,
    /// By host: those that an admin has set.
    pub(crate) attributes: OrdMap<String, Arc<Attributes>>,
    /// Where the RMs are that were added after the founding.
    pub(crate) managers: BTreeMap<String, Manager>,
    #[serde(with = "Since::<2>")]
    pub(crate) certificates: CertificateBook,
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
    Certificates(#[serde(with = "VariantSince::<2>")] certificates::Change),
}

impl RosterRecord {
    /// A restore must not bring back an admin, a host or a key that has been shut out since the backup.
    pub(crate) fn restored_over(self, present: &Self) -> Self {
        Self {
            hosts: present.hosts.clone(),
            admins: present.admins.clone(),
            groups: present.groups.clone(),
            managers: present.managers.clone(),
            certificates: self.certificates.restored_over(&present.certificates),
            ..self
        }
    }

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
            Change::Certificates(change) => self.certificates.apply(&change),
            Change::Attributes(host, attributes) if attributes.is_empty() => {
                drop(self.attributes.remove(&host))
            }
            Change::Attributes(host, attributes) => drop(self.attributes.insert(host, attributes)),
        }
    }
}
