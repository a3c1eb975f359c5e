//! One queue in one partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::{ApplicationId, Resources};

use super::line::{Line, QueueRank};
use crate::queues::{QueueId, Share};
use crate::resources::{Measure, Sign};

/// A parent's tallies include those of the queues below it.
#[derive(Debug, Default)]
pub(crate) struct Account {
    pub parent: Option<QueueId>,
    pub share: Share,
    /// Its maximum is less than the partition. Otherwise the nodes fill up first.
    pub is_capped: bool,
    /// Its priority, if its parent orders by that.
    pub priority: i32,

    pub used: Resources,
    pub containers: u32,
    /// Room that is kept for asks and increases that still wait.
    pub held: Resources,
    /// The masters of its active applications, whether or not they have a container yet.
    pub masters: Resources,
    /// The applications that make up `used`.
    pub holders: BTreeSet<ApplicationId>,

    pub users: BTreeMap<Arc<str>, Member>,
    /// The use, and the weight in millionths, of the users who have unmet asks.
    pub active_used: Resources,
    pub active_weight: i64,

    /// The children that are worth trying.
    pub children: BTreeSet<QueueRank>,
    pub line: Line,
    /// Its entry in its parent's `children`.
    pub(super) rank: Option<QueueRank>,
    /// Set by a try that failed, and cleared by any change to the account.
    pub stall: Option<Stall>,
    /// Applications to try again when `used` or `held` falls.
    pub sleepers: BTreeSet<ApplicationId>,
}

/// Why nothing in a queue is worth trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    /// It is at its maximum, or all of its users are at their limits.
    AtLimit,
    /// What is left under its maximum is too little for the application whose turn it is.
    SavingFor(ApplicationId),
}

/// One user of a leaf.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Member {
    pub used: Resources,
    pub masters: Resources,
    pub holders: BTreeSet<ApplicationId>,
    /// How many of the user's applications have unmet asks.
    pub wanting: u32,
}

impl Member {
    pub(crate) const NONE: &Self =
        &Self { used: Resources::ZERO, masters: Resources::ZERO, holders: BTreeSet::new(), wanting: 0 };
}

impl Account {
    pub(crate) const WEIGHT_UNIT: f64 = 1e6;

    pub(crate) fn member(&self, user: &str) -> &Member {
        self.users.get(user).unwrap_or(Member::NONE)
    }

    pub(crate) fn taken(&self) -> Resources {
        self.used.plus(&self.held)
    }

    pub(super) fn edit_member(&mut self, user: &Arc<str>, weight: f64, edit: impl FnOnce(&mut Member)) {
        let member = self.users.entry(user.clone()).or_default();
        let weight = (weight * Self::WEIGHT_UNIT) as i64;
        let mut book = |member: &Member, sign: Sign| {
            if member.wanting > 0 {
                sign.add(&mut self.active_used, &member.used);
                self.active_weight = self.active_weight.wrapping_add(match sign {
                    Sign::Plus => weight,
                    Sign::Minus => weight.wrapping_neg(),
                });
            }
        };
        book(member, Sign::Minus);
        edit(member);
        book(member, Sign::Plus);
        if member == Member::NONE {
            self.users.remove(user);
        }
    }

    /// Its place among its siblings, if it is worth trying.
    pub(super) fn ranking(&self, id: QueueId, measure: &Measure) -> Option<QueueRank> {
        if self.stall.is_some() || (self.children.is_empty() && self.line.is_empty()) {
            return None;
        }
        let utilization = measure.utilization(&self.taken(), &self.share.guaranteed);
        Some(QueueRank {
            has_no_guarantee: self.share.absolute_capacity <= 0.0,
            is_satisfied: utilization >= 1.0,
            priority: Reverse(self.priority),
            utilization: utilization.into(),
            guarantee: Reverse(self.share.absolute_capacity.into()),
            id,
        })
    }
}
