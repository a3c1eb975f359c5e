//! The scheduler's replicated state. Applying a decision is a plain update, with no policy and no clock.

mod allocation;
mod application;
mod decision;
mod nodes;
mod request;

use std::sync::Arc;

pub(crate) use allocation::Lease;
pub(crate) use application::{Application, Phase, Shift};
pub(crate) use decision::{Change, Entry, Growth, Leaf};
pub use decision::{ContainerEvent, Decision};
use imbl::{OrdMap, Vector};
use model::records::{
    ApplicationId, Container, ContainerId, NodeId, NodeLabel, Resources, Timestamp, UsageReport,
};
pub(crate) use nodes::Berth;
use nodes::NodeTable;
pub(crate) use request::{AskKey, Origin, Place, Request, Row, Terms};
use serde::{Deserialize, Serialize};

use crate::reservations::Calendar;
use crate::{Label, Limits, QueueSource};

/// Queues, labels, nodes, asks and containers. A clone is cheap, and shares what has not changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    source: Option<Arc<QueueSource>>,
    pub(crate) previous_source: Option<Arc<QueueSource>>,
    queue_version: u64,
    limits: Arc<Limits>,
    /// The auto-created leaves, oldest first.
    pub(crate) auto_queues: Vector<String>,
    /// Whether each label is exclusive.
    pub(crate) labels: OrdMap<Label, bool>,
    /// An empty label exempts a node from its host's.
    pub(crate) node_labels: OrdMap<NodeId, Label>,
    pub(crate) nodes: NodeTable,
    pub(crate) applications: OrdMap<ApplicationId, Arc<Application>>,
    pub(crate) calendar: Calendar,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveContainer {
    pub container: Container,
    pub granted: Timestamp,
    pub is_master: bool,
    /// Its application's master has received it.
    pub acquired: bool,
}

impl Ledger {
    pub fn apply(&mut self, Decision(entry): &Decision) {
        match entry {
            Entry::Configured { source, limits, auto_queues } => {
                // A new leader's site files are no step to roll back to.
                let replaced =
                    self.source.replace(source.clone()).filter(|old| !old.has_the_same_queues(source));
                self.previous_source = replaced.or(self.previous_source.take());
                self.queue_version += 1;
                self.limits = limits.clone();
                self.auto_queues = auto_queues.iter().cloned().collect();
            }
            Entry::QueueCreated(path) => self.auto_queues.push_back(path.clone()),
            Entry::QueueRemoved(path) => self.auto_queues.retain(|kept| kept != path),
            Entry::LabelAdded(label) => {
                self.labels.insert(label.name.as_str().into(), label.exclusive);
            }
            Entry::LabelRemoved(label) => {
                self.labels.remove(label);
                self.node_labels =
                    self.node_labels.clone().into_iter().filter(|(_, own)| own != label).collect();
            }
            Entry::NodeLabelled(id, label) => {
                application::set(&mut self.node_labels, id.clone(), label.clone())
            }
            Entry::NodeSet(id, spec) => self.nodes.set(id, spec),
            Entry::NodeRemoved(id) => self.nodes.remove(id),
            Entry::Admitted(admission, leaf) => {
                let application = Application::new(admission.clone(), leaf.clone());
                self.applications.insert(admission.id, Arc::new(application));
            }
            Entry::Changed(id, change) => drop(self.change(*id, change)),
            Entry::Calendar(change) => self.calendar.apply(change),
            Entry::Removed(id) => drop(self.applications.remove(id)),
        }
    }

    pub(crate) fn change(&mut self, id: ApplicationId, change: &Change) -> Shift {
        let Some(application) = self.applications.get_mut(&id).map(Arc::make_mut) else {
            return Shift::default();
        };
        let shift = application.apply(change);
        for (lease, sign) in shift.leases() {
            lease.charge().inspect(|charge| sign.add(&mut application.meter.used, charge));
            self.nodes.book(lease, sign);
        }
        shift
    }

    /// `None` until the scheduler is first configured.
    pub fn queue_source(&self) -> Option<&Arc<QueueSource>> {
        self.source.as_ref()
    }

    pub fn queue_version(&self) -> u64 {
        self.queue_version
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn lease(&self, id: ContainerId) -> Option<&Arc<Lease>> {
        self.applications.get(&id.application())?.containers.get(&id)
    }

    pub fn container(&self, id: ContainerId) -> Option<LiveContainer> {
        let application = self.applications.get(&id.application())?;
        Some(live(application, application.containers.get(&id)?))
    }

    /// Over all its attempts.
    pub fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = LiveContainer> {
        let application = self.applications.get(&id).into_iter();
        application
            .flat_map(|application| application.containers.values().map(|lease| live(application, lease)))
    }

    /// The guaranteed resources in use on a node, and how many containers it has.
    pub fn node_use(&self, id: &NodeId) -> (Resources, u32) {
        self.nodes.use_of(id)
    }

    pub fn usage(&self, id: ApplicationId, now: Timestamp) -> Option<UsageReport> {
        let Application { meter, containers, leaf, .. } = self.applications.get(&id)?.as_ref();
        let spent = meter.spent(now);
        let [memory_seconds, vcore_seconds] = spent.seconds();
        let [preempted_memory_seconds, preempted_vcore_seconds] = meter.preempted.seconds();
        let cluster_percent = 100.0 * meter.used.memory_mb as f32 / self.nodes.memory_mb.max(1) as f32;
        Some(UsageReport {
            used_containers: containers.len().try_into().unwrap_or(i32::MAX),
            used: meter.used.clone(),
            needed: meter.used.clone(),
            memory_seconds,
            vcore_seconds,
            preempted_memory_seconds,
            preempted_vcore_seconds,
            custom_seconds: spent.custom_seconds(),
            preempted_custom_seconds: meter.preempted.custom_seconds(),
            queue_percent: if leaf.fraction > 0.0 { cluster_percent / leaf.fraction } else { 0.0 },
            cluster_percent,
            preempted: meter.losses.clone(),
            ..UsageReport::default()
        })
    }

    pub fn labels(&self) -> Vec<NodeLabel> {
        let labels = self.labels.iter();
        labels.map(|(name, &exclusive)| NodeLabel { name: name.to_string(), exclusive }).collect()
    }

    /// A node's own label, or else its host's.
    pub fn label_of(&self, id: &NodeId) -> Option<Arc<str>> {
        let own = self.node_labels.get(id);
        let label = own.or_else(|| self.node_labels.get(&NodeId { port: 0, ..id.clone() }));
        label.filter(|label| !label.is_empty()).cloned()
    }

    /// Labels as they were set. Port 0 stands for every node on the host.
    pub fn labelled(&self) -> impl Iterator<Item = (NodeId, Arc<str>)> {
        let labelled = self.node_labels.iter().filter(|(_, label)| !label.is_empty());
        labelled.map(|(id, label)| (id.clone(), label.clone()))
    }
}

fn live(application: &Application, lease: &Lease) -> LiveContainer {
    LiveContainer {
        container: lease.container.clone(),
        granted: lease.granted,
        is_master: lease.is_master,
        acquired: !application.undelivered.contains_key(&lease.container.id),
    }
}
