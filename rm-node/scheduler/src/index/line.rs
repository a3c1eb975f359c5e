//! Whose turn it is: among the applications of a leaf, and among the children of a parent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::ApplicationId;

use crate::queues::QueueId;

/// A number that is not negative, in a form that has a total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score(u64);

impl From<f64> for Score {
    fn from(number: f64) -> Self {
        Self(if number > 0.0 { number.to_bits() } else { 0 })
    }
}

/// Lower goes first. An ordering policy leaves the fields that it ignores at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AppRank {
    pub priority: Reverse<i32>,
    pub is_aged_gang: Reverse<bool>,
    pub usage: Score,
    pub id: ApplicationId,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueRank {
    pub has_no_guarantee: bool,
    pub is_satisfied: bool,
    pub priority: Reverse<i32>,
    pub utilization: Score,
    pub guarantee: Reverse<Score>,
    pub id: QueueId,
}

/// A leaf's applications that are worth trying. They are grouped by user, so that passing over a user
/// who is at the limit takes one step.
#[derive(Debug, Default)]
pub(crate) struct Line {
    by_user: BTreeMap<Arc<str>, BTreeSet<AppRank>>,
    heads: BTreeMap<AppRank, Arc<str>>,
}

impl Line {
    pub(crate) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Each user's first application, in order.
    pub(crate) fn heads(&self) -> impl Iterator<Item = (ApplicationId, &str)> {
        self.heads.iter().map(|(rank, user)| (rank.id, &**user))
    }

    pub(super) fn edit(&mut self, user: &Arc<str>, edit: impl FnOnce(&mut BTreeSet<AppRank>)) {
        let ranks = self.by_user.entry(user.clone()).or_default();
        if let Some(head) = ranks.first() {
            self.heads.remove(head);
        }
        edit(ranks);
        match ranks.first() {
            Some(head) => drop(self.heads.insert(*head, user.clone())),
            None => drop(self.by_user.remove(user)),
        }
    }
}
