//! The rows of a master's request table that share a key.

use std::collections::BTreeMap;

use model::records::{ANYWHERE, ExecutionType, Resources, TaskSet};
use serde::{Deserialize, Serialize};

use super::Label;

/// Requests are served in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AskKey {
    pub priority: i32,
    pub request_id: i64,
    pub execution: ExecutionType,
    /// This size is not rounded, because the master keeps a count for each size that it asks for.
    pub asked: Resources,
}

/// The kind of container that is granted for a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GrantTerms {
    pub size: Resources,
    pub execution: ExecutionType,
    pub partition: Label,
}

/// An ask, once it is checked and rounded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AskRow {
    pub location: String,
    pub asked: AskCount,
    /// `terms` and `tasks` count only on the row for `*`.
    pub terms: GrantTerms,
    pub tasks: Option<TaskSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AskCount {
    pub count: u32,
    /// If this is false on the row for a rack or for `*`, only the locations that are named within it may be used.
    pub is_relaxed: bool,
}

/// The rows that a grant counted against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MatchedRows {
    pub key: AskKey,
    pub locations: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SchedulerRequest {
    pub terms: GrantTerms,
    /// The row for `*`. Its count is the request's total.
    pub anywhere: AskCount,
    /// The rows for hosts and racks.
    pub locations: BTreeMap<String, AskCount>,
    pub tasks: Option<TaskSet>,
    /// The number of grants that the master has not received. If one of them ends, it is asked for again.
    undelivered: u32,
}

impl SchedulerRequest {
    /// The hosts and racks that are still asked for.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, AskCount)> {
        let unmet = self.locations.iter().filter(|(_, asked)| asked.count > 0);
        unmet.map(|(name, asked)| (name.as_str(), *asked))
    }

    pub(crate) fn location(&self, location: &str) -> Option<AskCount> {
        self.locations.get(location).copied().filter(|asked| asked.count > 0)
    }

    pub(crate) fn pending(&self) -> Resources {
        self.terms.size.times(self.anywhere.count.into())
    }

    pub(super) fn rows(&self) -> usize {
        1 + self.locations.len()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.anywhere.count == 0 && self.undelivered == 0 && self.named().next().is_none()
    }

    pub(super) fn set(&mut self, row: &AskRow) {
        if row.location == ANYWHERE {
            self.anywhere = row.asked;
            self.terms = row.terms.clone();
            self.tasks = row.tasks.clone();
            if row.asked.count == 0 && row.tasks.is_none() {
                self.undelivered = 0;
            }
        } else if row.asked.count == 0 {
            self.locations.remove(&row.location);
        } else {
            self.locations.insert(row.location.clone(), row.asked);
        }
    }

    pub(super) fn take(&mut self, matched: &MatchedRows, task: Option<u32>) {
        self.undelivered = self.undelivered.saturating_add(1);
        self.recount(matched, -1);
        if let Some((tasks, task)) = self.tasks.as_mut().zip(task) {
            tasks.remove(task);
        }
    }

    pub(super) fn deliver(&mut self) {
        self.undelivered = self.undelivered.saturating_sub(1);
    }

    /// Undoes `take`, unless the master has withdrawn the request since.
    pub(super) fn put_back(&mut self, matched: &MatchedRows, task: Option<u32>) {
        let Some(undelivered) = self.undelivered.checked_sub(1) else { return };
        self.undelivered = undelivered;
        self.recount(matched, 1);
        if let Some((tasks, task)) = self.tasks.as_mut().zip(task) {
            tasks.insert(task);
        }
    }

    fn recount(&mut self, matched: &MatchedRows, by: i32) {
        self.anywhere.count = self.anywhere.count.saturating_add_signed(by);
        for name in &matched.locations {
            if let Some(asked) = self.locations.get_mut(name) {
                asked.count = asked.count.saturating_add_signed(by);
            }
        }
    }
}
