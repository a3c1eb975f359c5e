//! The most that a leaf allows, which follows from its settings and its shares alone.

use model::records::Resources;

use super::{Queue, QueueTree, Share};

impl QueueTree {
    /// How many applications the leaf may hold, given its largest share of any partition.
    pub fn application_ceiling(&self, leaf: &Queue, absolute_capacity: f64) -> u64 {
        let settings = self.settings();
        let base = settings.queue_maximum_applications.map(|limit| limit.min(settings.maximum_applications));
        let by_share = base.unwrap_or(settings.maximum_applications) as f64 * absolute_capacity;
        leaf.maximum_applications.or(base.filter(|_| !leaf.is_absolute())).unwrap_or((by_share + 1e-6) as u64)
    }

    /// The limit of a user who is alone in the leaf, on an idle cluster.
    pub fn user_ceiling(&self, leaf: &Queue, share: &Share) -> Resources {
        let Some(factor) = leaf.user_limit_factor.filter(|_| !share.guaranteed.is_zero()) else {
            return share.maximum.clone();
        };
        let base = share.guaranteed.zip_with(&self.settings().minimum_allocation, i64::max);
        base.map(|amount| (amount as f64 * factor + 1e-6) as i64).zip_with(&share.maximum, i64::min)
    }
}
