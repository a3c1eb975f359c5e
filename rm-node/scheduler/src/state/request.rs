//! The rows of a master's request table that share a key.

use std::collections::BTreeMap;

use model::records::{ANYWHERE, ExecutionType, Resources, TaskSet};
use serde::{Deserialize, Serialize};

use crate::Label;

/// Requests are served in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AskKey {
    pub priority: i32,
    pub request_id: i64,
    pub execution: ExecutionType,
    /// Not rounded, since the master keeps a count for each size that it asks for.
    pub asked: Resources,
}

/// What is granted for a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub size: Resources,
    pub execution: ExecutionType,
    pub partition: Label,
}

/// An ask, once it is checked and rounded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub location: String,
    pub place: Place,
    /// These two count only on the row for anywhere.
    pub terms: Terms,
    pub tasks: Option<TaskSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub count: u32,
    /// False on a rack, or on anywhere, leaves only the places that are named within it.
    pub is_relaxed: bool,
}

/// The rows that a grant counted against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub key: AskKey,
    pub places: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub terms: Terms,
    /// Its count is the request's total.
    pub anywhere: Place,
    /// Hosts and racks.
    pub places: BTreeMap<String, Place>,
    pub tasks: Option<TaskSet>,
    /// Grants that the master has not received, and that may yet come back.
    undelivered: u32,
}

impl Request {
    /// The hosts and racks that are still wanted.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, Place)> {
        self.places.iter().filter(|(_, place)| place.count > 0).map(|(name, place)| (name.as_str(), *place))
    }

    pub(crate) fn names(&self, location: &str) -> Option<Place> {
        self.places.get(location).copied().filter(|place| place.count > 0)
    }

    pub(crate) fn pending(&self) -> Resources {
        self.terms.size.times(self.anywhere.count.into())
    }

    pub(super) fn rows(&self) -> usize {
        1 + self.places.len()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.anywhere.count == 0 && self.undelivered == 0 && self.named().next().is_none()
    }

    pub(super) fn set(&mut self, row: &Row) {
        if row.location == ANYWHERE {
            (self.anywhere, self.terms, self.tasks) = (row.place, row.terms.clone(), row.tasks.clone());
            if row.place.count == 0 && row.tasks.is_none() {
                self.undelivered = 0;
            }
        } else if row.place.count == 0 {
            self.places.remove(&row.location);
        } else {
            self.places.insert(row.location.clone(), row.place);
        }
    }

    pub(super) fn take(&mut self, origin: &Origin, task: Option<u32>) {
        self.undelivered = self.undelivered.saturating_add(1);
        self.recount(origin, -1);
        if let Some((tasks, task)) = self.tasks.as_mut().zip(task) {
            tasks.remove(task);
        }
    }

    pub(super) fn deliver(&mut self) {
        self.undelivered = self.undelivered.saturating_sub(1);
    }

    /// Undoes `take`, unless the master has withdrawn the request since.
    pub(super) fn put_back(&mut self, origin: &Origin, task: Option<u32>) {
        let Some(undelivered) = self.undelivered.checked_sub(1) else { return };
        self.undelivered = undelivered;
        self.recount(origin, 1);
        if let Some((tasks, task)) = self.tasks.as_mut().zip(task) {
            tasks.insert(task);
        }
    }

    fn recount(&mut self, origin: &Origin, by: i32) {
        self.anywhere.count = self.anywhere.count.saturating_add_signed(by);
        for name in &origin.places {
            if let Some(place) = self.places.get_mut(name) {
                place.count = place.count.saturating_add_signed(by);
            }
        }
    }
}
