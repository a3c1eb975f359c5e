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
        /// `None` lists every reservation that the caller may see, in any queue. Only Heddle accepts `None`.
        pub queue: Option<String>,
        /// If an id is given, `start` and `end` are ignored.
        pub id: Option<ReservationId>,
        /// A negative value means no lower bound.
        pub start: Timestamp,
        /// A negative value means no upper bound.
        pub end: Timestamp,
        pub with_allotments: bool,
    } -> Vec<Reservation>;
}
