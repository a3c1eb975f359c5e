//! The subject of most rules: one unmet request, in one partition.

use model::records::{ApplicationId, Container, Resources};

use super::limits::LeafLimits;
use crate::index::{App, Hold, Partition, QueueUsage, View};
use crate::resources::ResourceCalculator;
use crate::state::{AskKey, AskPhase, SchedulerApplication, SchedulerRequest};

#[derive(Clone, Copy)]
pub(crate) struct PendingAsk<'a> {
    pub view: View<'a>,
    pub app: &'a App,
    pub record: &'a SchedulerApplication,
    pub key: &'a AskKey,
    pub request: &'a SchedulerRequest,
    pub partition: &'a Partition,
    /// How many containers have to be placed together. It is more than one only for a gang.
    pub count: u32,
    /// The room that is kept for this request.
    pub hold: Option<&'a Hold>,
    /// Whether the node filters apply. They are switched off only to find out whether they cause a wait.
    pub(super) is_filtered: bool,
}

impl<'a> PendingAsk<'a> {
    pub(crate) fn new(view: View<'a>, id: ApplicationId, key: &'a AskKey, partition: &str) -> Self {
        let app = view.app(id);
        let record = view.record(id);
        let request = &record.requests[key];
        let hold = app.demands.get(partition).and_then(|demand| demand.hold.as_ref());
        Self {
            view,
            app,
            record,
            key,
            request,
            partition: view.partition(partition),
            count: if record.admission.is_gang { request.anywhere.count } else { 1 },
            hold: hold.filter(|hold| hold.key == *key),
            is_filtered: true,
        }
    }

    /// The size of one container.
    pub(crate) fn size(&self) -> &'a Resources {
        &self.request.terms.size
    }

    /// The size of all the containers that are placed together.
    pub(crate) fn need(&self) -> Resources {
        self.size().times(self.count.into())
    }

    pub(crate) fn calculator(&self) -> &'a ResourceCalculator {
        &self.partition.calculator
    }

    pub(super) fn limits(&self) -> LeafLimits<'a> {
        LeafLimits::new(&self.view.tree()[self.app.leaf], self.partition)
    }

    /// Whether the ask is for the application's master.
    pub(super) fn is_master(&self) -> bool {
        self.record.phase == AskPhase::AwaitingMaster
    }

    /// Whether the ask may go only to the hosts and racks that it names.
    pub(super) fn is_strict(&self) -> bool {
        self.is_filtered && !self.request.anywhere.is_relaxed
    }

    /// The container of the application's master, if it has one.
    pub(super) fn master(&self) -> Option<&'a Container> {
        self.record.master().map(|master| &master.container)
    }

    /// The total room that its hold keeps.
    pub(super) fn held(&self) -> Resources {
        self.hold.map(Hold::amount).unwrap_or_default()
    }

    /// The part of a queue's usage that the ask cannot wait for: all masters, and its own application's containers.
    pub(super) fn lasting_usage(&self, usage: &QueueUsage) -> Resources {
        let label = &self.partition.label;
        usage.masters.minus(&self.app.master_in(label)).plus(&self.app.used_in(label))
    }
}
