//! The calls about advance reservations. The scheduler holds the plans, so it also checks their ACLs.

use std::sync::Arc;

use hadoop::rpc::Caller;
use model::api::{FindShortReservations, ShortReservations};
use model::calls::{
    DeleteReservation, GetNewReservation, ListReservations, SubmitReservation, UpdateReservation,
};
use model::records::{Refusal, Reservation, ReservationId};
use rm_core::events::{SchedulerCommand, SchedulerQuery};
use schema::Format;

use crate::epoch::Leader;
use crate::service::{Serve, access};

impl Serve for FindShortReservations {
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ShortReservations, Refusal> {
        let user = access::user(caller, leader).await;
        let found = leader.ask(|reply| SchedulerQuery::ShortReservations(self.without, user, reply));
        Ok(ShortReservations { short_of_room: found.await? })
    }
}

impl Serve for GetNewReservation {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<ReservationId, Refusal> {
        let user = access::user(caller, leader).await;
        let cluster_timestamp = leader.read().await?.cluster_timestamp().unwrap_or(0);
        leader.ask(|reply| SchedulerCommand::NewReservation { cluster_timestamp, user, reply }).await
    }
}

impl Serve for SubmitReservation {
    fn change(&self) -> Option<String> {
        Some(format!("reserve {} in {}", self.id, self.queue))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let user = access::user(caller, leader).await;
        leader.ask(|reply| SchedulerCommand::SubmitReservation(self, user, reply)).await
    }
}

impl Serve for UpdateReservation {
    fn change(&self) -> Option<String> {
        Some(format!("update {}", self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let user = access::user(caller, leader).await;
        leader.ask(|reply| SchedulerCommand::UpdateReservation(self, user, reply)).await
    }
}

impl Serve for DeleteReservation {
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("delete {}", self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let user = access::user(caller, leader).await;
        leader.ask(|reply| SchedulerCommand::DeleteReservation(self.id, user, reply)).await
    }
}

impl Serve for ListReservations {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Vec<Reservation>, Refusal> {
        let user = access::user(caller, leader).await;
        let with_allotments = self.with_allotments;
        let found = leader.ask(|reply| SchedulerQuery::Reservations(self, user, reply)).await?;
        let trim = |whole: Reservation| {
            if with_allotments { whole } else { Reservation { allotments: Vec::new(), ..whole } }
        };
        Ok(found.into_iter().map(Arc::unwrap_or_clone).map(trim).collect())
    }
}
