//! The usage of one queue, and of one user of a leaf, in one partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::{ApplicationId, Resources};

use super::QueueRank;
use super::rank::AwakeApplications;
use crate::queues::{QueueId, Share};
use crate::resources::Sign;

/// A parent's counters include those of the queues below it.
#[derive(Debug, Default)]
pub(crate) struct QueueUsage {
    pub parent: Option<QueueId>,
    pub share: Share,
    /// Its maximum is less than the partition. If it is not, the nodes fill up before the maximum is reached.
    pub is_capped: bool,
    /// Its priority if its parent orders by priority, and otherwise zero.
    pub priority: i32,

    pub used: Resources,
    pub containers: u32,
    /// The room that is kept for asks and increases that still wait.
    pub held: Resources,
    /// The masters of its active applications, whether or not they have a container yet.
    pub masters: Resources,
    /// The applications that make up `used`.
    pub holders: BTreeSet<ApplicationId>,

    pub users: BTreeMap<Arc<str>, UserUsage>,
    /// The total usage, and the total weight in millionths, of the users who have unmet asks.
    pub active_used: Resources,
    pub active_weight: i64,

    /// The children that have an awake application below them and are not blocked.
    pub awake_children: BTreeSet<QueueRank>,
    pub awake_applications: AwakeApplications,
    /// Its entry in its parent's `awake_children`.
    pub(super) rank: Option<QueueRank>,
    /// A pass sets this when it cannot serve the queue. Any change to this `QueueUsage` clears it.
    pub blocked: Option<Blocked>,
    /// The applications to wake when `used` or `held` falls.
    pub(super) sleepers: BTreeSet<ApplicationId>,
}

/// Why no application in a queue is worth trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// The queue is at its maximum, or all of its users are at their limits.
    AtLimit,
    /// This application comes first, and needs more than is left under the queue's maximum.
    SavingFor(ApplicationId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UserUsage {
    pub used: Resources,
    pub masters: Resources,
    pub holders: BTreeSet<ApplicationId>,
    /// How many of the user's applications have unmet asks.
    pub asking: u32,
}

impl UserUsage {
    const NONE: &Self =
        &Self { used: Resources::ZERO, masters: Resources::ZERO, holders: BTreeSet::new(), asking: 0 };
}

impl QueueUsage {
    pub(crate) const WEIGHT_UNIT: f64 = 1e6;

    pub(crate) fn user(&self, name: &str) -> &UserUsage {
        self.users.get(name).unwrap_or(UserUsage::NONE)
    }

    /// What counts against the queue's maximum.
    pub(crate) fn taken(&self) -> Resources {
        self.used.plus(&self.held)
    }

    pub(super) fn is_awake(&self) -> bool {
        self.blocked.is_none() && !(self.awake_children.is_empty() && self.awake_applications.is_empty())
    }

    pub(super) fn edit_user(&mut self, name: &Arc<str>, weight: f64, edit: impl FnOnce(&mut UserUsage)) {
        let user = self.users.entry(name.clone()).or_default();
        let weight = (weight * Self::WEIGHT_UNIT) as i64;
        let mut count_if_active = |user: &UserUsage, sign: Sign| {
            if user.asking > 0 {
                sign.add(&mut self.active_used, &user.used);
                self.active_weight = match sign {
                    Sign::Plus => self.active_weight.wrapping_add(weight),
                    Sign::Minus => self.active_weight.wrapping_sub(weight),
                };
            }
        };
        count_if_active(user, Sign::Minus);
        edit(user);
        count_if_active(user, Sign::Plus);
        if user == UserUsage::NONE {
            self.users.remove(name);
        }
    }
}
