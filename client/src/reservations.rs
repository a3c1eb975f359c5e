//! Looks reservations up.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use model::api::{FindShortReservations, ShortReservations};
use model::calls::ListReservations;
use model::records::{NodeId, Reservation, ReservationId};

use crate::cluster::Cluster;

impl Cluster {
    /// The reservations that the user may see, with their allotments. `queue` and `id` narrow the list.
    pub async fn reservations(
        &self,
        queue: Option<String>,
        id: Option<ReservationId>,
    ) -> Result<Vec<Reservation>> {
        self.call(&ListReservations { queue, id, start: -1, end: -1, with_allotments: true }).await
    }

    pub async fn reservation(&self, id: ReservationId) -> Result<Reservation> {
        self.reservations(None, Some(id)).await?.pop().with_context(|| Self::unknown_reservation(id))
    }

    /// The message for a reservation that the cluster does not list.
    pub fn unknown_reservation(id: ReservationId) -> String {
        format!(
            "{id} is unknown, or you may not see it; `heddle reservation list --all` shows those that you can"
        )
    }

    /// The reservations that are short of room, or would be if the cluster lost the nodes in `without`.
    pub async fn short_reservations(&self, without: BTreeSet<NodeId>) -> Result<BTreeSet<ReservationId>> {
        let request = FindShortReservations { without };
        let reply: ShortReservations =
            self.request("POST", "/api/v1/reservations/check", Some(&request)).await?;
        Ok(reply.short_of_room.into_iter().collect())
    }
}
