//! The scheduler's replicated state. Applying a decision is a plain update, with no policy and no clock.

mod allocation;
mod application;
mod decision;
mod nodes;
mod records;
mod request;

use std::sync::Arc;

pub(crate) use allocation::ContainerAllocation;
pub(crate) use application::{AllocationDelta, AskPhase, SchedulerApplication};
pub(crate) use decision::{AppChange, LeafQueue, PendingUpdate, SchedulerChange};
pub use decision::{ContainerEvent, Decision};
use imbl::{OrdMap, Vector};
use model::records::{
    ApplicationId, Container, ContainerId, NodeId, NodeLabel, Resources, Timestamp, UsageReport,
};
use nodes::NodeTable;
pub(crate) use nodes::NodeUseIndex;
pub use records::{Admission, Delivery, Limits, NodeSpec, User};
pub(crate) use request::{AskCount, AskKey, AskRow, GrantTerms, MatchedRows, SchedulerRequest};
use serde::{Deserialize, Serialize};

use crate::queues::QueueSource;
use crate::reservations::Calendar;

/// The name of a partition. The default partition's name is empty.
pub(crate) type Label = Arc<str>;

/// Queues, labels, nodes, asks and containers. A clone is cheap, and shares what has not changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulerState {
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
    pub(crate) applications: OrdMap<ApplicationId, Arc<SchedulerApplication>>,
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
    /// Its node has reported it.
    pub is_started: bool,
}

impl SchedulerState {
    pub fn apply(&mut self, Decision(change): &Decision) {
        match change {
            SchedulerChange::Configured { source, limits, auto_queues } => {
                // A change to only the cluster-wide keys, as a new leader makes, is not a step that a rollback undoes.
                let replaced = self.source.replace(source.clone());
                if replaced.as_ref().is_some_and(|old| !old.has_the_same_queues(source)) {
                    self.previous_source = replaced;
                }
                self.queue_version += 1;
                self.limits = limits.clone();
                self.auto_queues = auto_queues.iter().cloned().collect();
            }
            SchedulerChange::QueueCreated(path) => self.auto_queues.push_back(path.clone()),
            SchedulerChange::QueueRemoved(path) => self.auto_queues.retain(|kept| kept != path),
            SchedulerChange::LabelAdded(label) => {
                self.labels.insert(label.name.as_str().into(), label.exclusive);
            }
            SchedulerChange::LabelRemoved(label) => {
                self.labels.remove(label);
                self.node_labels =
                    self.node_labels.clone().into_iter().filter(|(_, own)| own != label).collect();
            }
            SchedulerChange::NodeLabelled(id, label) => {
                application::set(&mut self.node_labels, id.clone(), label.clone())
            }
            SchedulerChange::NodeSet(id, spec) => self.nodes.set(id, spec),
            SchedulerChange::NodeRemoved(id) => self.nodes.remove(id),
            SchedulerChange::Admitted(admission, leaf) => {
                let application = SchedulerApplication::new(admission.clone(), leaf.clone());
                self.applications.insert(admission.id, Arc::new(application));
            }
            SchedulerChange::Changed(id, change) => {
                self.apply_to_application(*id, change);
            }
            SchedulerChange::Calendar(change) => self.calendar.apply(change),
            SchedulerChange::Removed(id) => {
                self.applications.remove(id);
            }
        }
    }

    pub(crate) fn apply_to_application(&mut self, id: ApplicationId, change: &AppChange) -> AllocationDelta {
        let Some(application) = self.applications.get_mut(&id).map(Arc::make_mut) else {
            return AllocationDelta::default();
        };
        let delta = application.apply(change);
        for (allocation, sign) in delta.signed() {
            if let Some(charge) = allocation.charge() {
                sign.add(&mut application.meter.used, charge);
            }
            self.nodes.count_allocation(allocation, sign);
        }
        delta
    }

    /// Returns `None` until the scheduler is first configured.
    pub fn queue_source(&self) -> Option<&Arc<QueueSource>> {
        self.source.as_ref()
    }

    pub fn queue_version(&self) -> u64 {
        self.queue_version
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn allocation(&self, id: ContainerId) -> Option<&Arc<ContainerAllocation>> {
        self.applications.get(&id.application())?.containers.get(&id)
    }

    pub fn container(&self, id: ContainerId) -> Option<LiveContainer> {
        let application = self.applications.get(&id.application())?;
        Some(live(application, application.containers.get(&id)?))
    }

    /// The live containers of all the application's attempts.
    pub fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = LiveContainer> {
        let application = self.applications.get(&id).into_iter();
        application.flat_map(|application| {
            application.containers.values().map(|allocation| live(application, allocation))
        })
    }

    /// The guaranteed resources in use on a node, and how many containers it has.
    pub fn node_use(&self, id: &NodeId) -> (Resources, u32) {
        self.nodes.use_of(id)
    }

    pub fn usage(&self, id: ApplicationId, now: Timestamp) -> Option<UsageReport> {
        let SchedulerApplication { meter, containers, leaf, .. } = self.applications.get(&id)?.as_ref();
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

    /// The labels as they were set. Port 0 stands for every node on the host.
    pub fn labelled(&self) -> impl Iterator<Item = (NodeId, Arc<str>)> {
        let labelled = self.node_labels.iter().filter(|(_, label)| !label.is_empty());
        labelled.map(|(id, label)| (id.clone(), label.clone()))
    }
}

fn live(application: &SchedulerApplication, allocation: &ContainerAllocation) -> LiveContainer {
    LiveContainer {
        container: allocation.container.clone(),
        granted: allocation.granted,
        is_master: allocation.is_master,
        is_started: allocation.is_started,
        acquired: !application.undelivered.contains_key(&allocation.container.id),
    }
}
