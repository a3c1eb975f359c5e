//! The replicated record of reservations.

use std::sync::Arc;

use imbl::OrdMap;
use model::records::{Reservation, ReservationId};
use serde::{Deserialize, Serialize};

/// The most [`entries`] that the reservations which have not ended may have in all. The ended ones may have as many
/// again. This bounds the size of a snapshot and the work of planning.
pub(super) const MAX_ENTRIES: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calendar {
    last_issued: i64,
    reservations: OrdMap<ReservationId, Arc<Reservation>>,
}

/// This is stored in the log, so add a variant only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CalendarChange {
    Issued(i64),
    /// A new reservation, or the new form of an old one.
    Booked(Arc<Reservation>),
    Removed(ReservationId),
}

impl Calendar {
    pub(crate) fn apply(&mut self, change: &CalendarChange) {
        match change {
            CalendarChange::Issued(number) => self.last_issued = *number,
            CalendarChange::Booked(reservation) => {
                self.reservations.insert(reservation.id, reservation.clone());
            }
            CalendarChange::Removed(id) => {
                self.reservations.remove(id);
            }
        }
    }

    pub(crate) fn get(&self, id: ReservationId) -> Option<&Arc<Reservation>> {
        self.reservations.get(&id)
    }

    /// The reservations, in the order of their ids.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.reservations.values()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reservations.is_empty()
    }

    /// A fresh id, and the change that keeps it from being issued again.
    pub(crate) fn next_id(&self, cluster_timestamp: i64) -> (ReservationId, CalendarChange) {
        let mut id = ReservationId { cluster_timestamp, number: self.last_issued + 1 };
        // A client may have submitted under an id that it made up.
        while self.reservations.contains_key(&id) {
            id.number += 1;
        }
        (id, CalendarChange::Issued(id.number))
    }

    pub(super) fn in_queue<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Arc<Reservation>> {
        self.iter().filter(move |reservation| reservation.queue == path)
    }
}

/// The number of a reservation's stages and allotments. The simplest reservation has two.
pub(super) fn entries(reservation: &Reservation) -> usize {
    reservation.definition.stages.len() + reservation.allotments.len()
}
