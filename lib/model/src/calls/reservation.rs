//! The client protocol's calls about advance reservations.

use crate::calls;
use crate::records::{Reservation, ReservationDefinition, ReservationId, Timestamp};

calls! {
    /// The id reserves nothing until it is submitted.
    "getNewReservation": pub struct GetNewReservation {} -> ReservationId;

    "submitReservation": pub struct SubmitReservation {
        pub id: ReservationId,
        pub queue: String,
        pub definition: ReservationDefinition,
    } -> ();

    "updateReservation": pub struct UpdateReservation {
        pub id: ReservationId,
        pub definition: ReservationDefinition,
    } -> ();

    "deleteReservation": pub struct DeleteReservation { pub id: ReservationId } -> ();

    "listReservations": pub struct ListReservations {
        /// `None`, which only Heddle understands, lists all that the caller may see in any queue.
        pub queue: Option<String>,
        /// With an id, the interval does not count.
        pub id: Option<ReservationId>,
        /// Negative means from the beginning.
        pub start: Timestamp,
        /// Negative means for ever.
        pub end: Timestamp,
        pub with_allotments: bool,
    } -> Vec<Reservation>;
}
