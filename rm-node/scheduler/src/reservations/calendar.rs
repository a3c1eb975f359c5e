//! The replicated record of reservations.

use std::sync::Arc;

use imbl::OrdMap;
use model::records::{Reservation, ReservationId};
use serde::{Deserialize, Serialize};

/// The most that reservations which have not ended may [weigh](weight) together. The ended ones get as much
/// again. It bounds the size of a snapshot and the work of planning.
pub(super) const MAX_WEIGHT: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calendar {
    last_issued: i64,
    reservations: OrdMap<ReservationId, Arc<Reservation>>,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Issued(i64),
    /// A new reservation, or the new form of an old one.
    Booked(Arc<Reservation>),
    Removed(ReservationId),
}

impl Calendar {
    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::Issued(number) => self.last_issued = *number,
            Change::Booked(reservation) => {
                drop(self.reservations.insert(reservation.id, reservation.clone()))
            }
            Change::Removed(id) => drop(self.reservations.remove(id)),
        }
    }

    pub(crate) fn get(&self, id: ReservationId) -> Option<&Arc<Reservation>> {
        self.reservations.get(&id)
    }

    /// In the order of their ids.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.reservations.values()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reservations.is_empty()
    }

    /// A fresh id, and the change that keeps it from being issued again.
    pub(crate) fn next_id(&self, cluster_timestamp: i64) -> (ReservationId, Change) {
        let mut id = ReservationId { cluster_timestamp, number: self.last_issued + 1 };
        // A client may have submitted under an id that it made up.
        while self.reservations.contains_key(&id) {
            id.number += 1;
        }
        (id, Change::Issued(id.number))
    }

    pub(super) fn in_queue<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Arc<Reservation>> {
        self.iter().filter(move |reservation| reservation.queue == path)
    }
}

/// Its stages and allotments. The simplest reservation weighs 2.
pub(super) fn weight(reservation: &Reservation) -> usize {
    reservation.definition.stages.len() + reservation.allotments.len()
}
