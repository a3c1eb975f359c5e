//! Advance reservations.

use model::calls::{ListReservations, SubmitReservation, UpdateReservation};
use model::records::{Allotment, Interpreter, Refusal, Reservation, ReservationDefinition, Stage};

use super::ids::ReservationIdProto;
use super::resources::ResourcesProto;
use super::shapes::Number;
use super::{Carries, Decoded, malformed, maybe, need, pack, pack_all, unpack_all};

mapped_messages! {
    struct StageProto for Stage {
        1 (message, optional) size: Option<ResourcesProto> => need("the size of a reservation's containers"),
        2 (int32, required, default = "1") containers: i32,
        3 (int32, required, default = "1") gang: i32,
        4 (int64, required, default = "-1") duration_ms: i64,
    }

    struct AllotmentProto for Allotment {
        1 (int64, required) start: i64,
        2 (int64, required) end: i64,
        3 (message, optional) size: Option<ResourcesProto> => need("the size of an allotment"),
    }

    struct ReservationProto for Reservation {
        8 (message, optional) id: Option<ReservationIdProto> => given("id"),
        1000 (string, required) queue: String,
        5 (string, required) user: String,
        7 (int64, required) accepted: i64,
        1 (message, optional) definition: Option<DefinitionProto> => given("definition"),
        2 (message, repeated) allotments: Vec<AllotmentProto>,
    }

    struct SubmitReservationProto for SubmitReservation {
        3 (message, optional) id: Option<ReservationIdProto> => given("id"),
        1 (string, required) queue: String,
        2 (message, optional) definition: Option<DefinitionProto> => given("definition"),
    }

    struct UpdateReservationProto for UpdateReservation {
        2 (message, optional) id: Option<ReservationIdProto> => given("id"),
        1 (message, optional) definition: Option<DefinitionProto> => given("definition"),
    }
}

messages! {
    struct StagesProto {
        1 (message, repeated) stages: Vec<StageProto>,
        2 (int32, required, default = "1") interpreter: i32,
    }

    struct DefinitionProto {
        1 (message, optional) stages: Option<StagesProto>,
        2 (int64, required) arrival: i64,
        3 (int64, required) deadline: i64,
        4 (string, required) name: String,
        5 (string, required, default = "0") recurrence: String,
        6 (message, optional) priority: Option<Number>,
    }

    struct ListReservationsProto {
        1 (string, required) queue: String,
        3 (string, required) id: String,
        4 (int64, required) start: i64,
        5 (int64, required, default = "-1") end: i64,
        6 (bool, required) with_allotments: bool,
        1000 (bool, required) in_any_queue: bool,
    }
}

codes! {
    Interpreter { Any = 0, All = 1, Order = 2, OrderNoGap = 3 }
}

/// Unpacks a part of a call, and refuses its absence in the words that Hadoop's clients know.
fn given<M: Carries<T>, T>(field: Option<M>, what: &str) -> Decoded<T> {
    field.ok_or_else(|| Refusal::general(format!("Missing reservation {what}")))?.unpack()
}

impl Carries<ReservationDefinition> for DefinitionProto {
    fn pack(definition: &ReservationDefinition) -> Self {
        let stages =
            StagesProto { stages: pack_all(&definition.stages), interpreter: pack(&definition.interpreter) };
        Self {
            stages: Some(stages),
            arrival: definition.arrival,
            deadline: definition.deadline,
            name: definition.name.clone(),
            recurrence: definition.recurrence.clone(),
            priority: pack(&definition.priority),
        }
    }

    fn unpack(self) -> Decoded<ReservationDefinition> {
        let StagesProto { stages, interpreter } = self.stages.unwrap_or_default();
        Ok(ReservationDefinition {
            name: self.name,
            arrival: self.arrival,
            deadline: self.deadline,
            interpreter: interpreter.unpack()?,
            stages: unpack_all(stages)?,
            recurrence: self.recurrence,
            priority: maybe(self.priority)?,
        })
    }
}

impl Carries<ListReservations> for ListReservationsProto {
    fn pack(call: &ListReservations) -> Self {
        Self {
            queue: call.queue.clone().unwrap_or_default(),
            id: call.id.map(|id| id.to_string()).unwrap_or_default(),
            start: call.start,
            end: call.end,
            with_allotments: call.with_allotments,
            in_any_queue: call.queue.is_none(),
        }
    }

    fn unpack(self) -> Decoded<ListReservations> {
        Ok(ListReservations {
            queue: (!self.in_any_queue).then_some(self.queue),
            id: (!self.id.is_empty()).then(|| self.id.parse()).transpose().map_err(malformed)?,
            start: self.start,
            end: self.end,
            with_allotments: self.with_allotments,
        })
    }
}
