//! The figures in an application's report that the scheduler derives.

use std::collections::BTreeMap;

use model::records::{ApplicationId, Resources, Timestamp, UsageReport};

use crate::Ledger;

/// The figures of applications' reports that the ledger does not hold.
#[derive(Clone, Debug, Default)]
pub struct DerivedUsage {
    /// For how many containers room is kept, and how much.
    pub(crate) reserved: BTreeMap<ApplicationId, (u32, Resources)>,
    /// The present guarantee of each leaf that has applications, as a fraction of the cluster.
    pub(crate) fractions: BTreeMap<String, f32>,
}

impl DerivedUsage {
    /// The whole report of a live application.
    pub fn of(&self, id: ApplicationId, ledger: &Ledger, now: Timestamp) -> Option<UsageReport> {
        let mut usage = ledger.usage(id, now)?;
        if let Some((containers, amount)) = self.reserved.get(&id) {
            usage.reserved_containers = (*containers).try_into().unwrap_or(i32::MAX);
            usage.reserved = amount.clone();
            usage.needed += amount;
        }
        if let Some(&fraction) = self.fractions.get(&ledger.applications.get(&id)?.leaf.path) {
            usage.queue_percent = if fraction > 0.0 { usage.cluster_percent / fraction } else { 0.0 };
        }
        Some(usage)
    }
}
