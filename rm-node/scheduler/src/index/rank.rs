//! The keys by which the index sorts the applications of a leaf and the children of a parent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::ApplicationId;

use crate::queues::QueueId;
use crate::resources::Sign;

/// A number that is not negative, in a form that has a total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score(u64);

impl From<f64> for Score {
    fn from(number: f64) -> Self {
        Self(if number > 0.0 { number.to_bits() } else { 0 })
    }
}

/// The application with the lowest rank is served first. An ordering policy sets the fields that it ignores to zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AppRank {
    pub priority: Reverse<i32>,
    pub is_aged_gang: Reverse<bool>,
    pub usage: Score,
    pub id: ApplicationId,
}

/// The queue with the lowest rank is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueRank {
    pub has_no_guarantee: bool,
    pub is_satisfied: bool,
    pub priority: Reverse<i32>,
    pub utilization: Score,
    pub guarantee: Reverse<Score>,
    pub id: QueueId,
}

/// The applications of a leaf that a pass should try. They are grouped by user, so that skipping a user who is at the
/// limit takes one step.
#[derive(Debug, Default)]
pub(crate) struct AwakeApplications {
    by_user: BTreeMap<Arc<str>, BTreeSet<AppRank>>,
    firsts: BTreeMap<AppRank, Arc<str>>,
}

impl AwakeApplications {
    pub(super) fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    /// Each user's first application, in the order of rank.
    pub(crate) fn first_of_each_user(&self) -> impl Iterator<Item = (ApplicationId, &str)> {
        self.firsts.iter().map(|(rank, user)| (rank.id, &**user))
    }

    pub(super) fn update(&mut self, user: &Arc<str>, rank: AppRank, sign: Sign) {
        let ranks = self.by_user.entry(user.clone()).or_default();
        if let Some(first) = ranks.first() {
            self.firsts.remove(first);
        }
        sign.update_set(ranks, rank);
        if let Some(first) = ranks.first() {
            self.firsts.insert(*first, user.clone());
        } else {
            self.by_user.remove(user);
        }
    }
}
