//! Advance reservations.

use actix_web::HttpResponse;
use model::calls::{
    DeleteReservation, GetNewReservation, ListReservations, SubmitReservation, UpdateReservation,
};
use model::records::{Allotment, Interpreter, Reservation, ReservationDefinition, Stage};
use rest::{Body, Document, Failure, Field, Params, Reply, Value, object};

use super::RawReply;
use crate::endpoints::http::caller::HttpCaller;

/// Hadoop's REST API names an interpreter by its place in this list.
const INTERPRETERS: [Interpreter; 4] =
    [Interpreter::Any, Interpreter::All, Interpreter::Order, Interpreter::OrderNoGap];

pub(super) async fn new_id(caller: HttpCaller) -> Reply {
    let id = caller.call(GetNewReservation {}).await?;
    Ok(Document::bare("new-reservation", object! { "reservation-id": Value::text(id) }))
}

pub(super) async fn submit(caller: HttpCaller, body: Body) -> RawReply {
    let body = body.root("reservation-submission-context");
    let id = body.get("reservation-id")?.need()?;
    let queue = body.get("queue")?.text()?.unwrap_or_default();
    caller.call(SubmitReservation { id, queue, definition: read_definition(&body)? }).await?;
    Ok(HttpResponse::Accepted().finish())
}

pub(super) async fn update(caller: HttpCaller, body: Body) -> Reply {
    let body = body.root("reservation-update-context");
    let id = body.get("reservation-id")?.need()?;
    caller.call(UpdateReservation { id, definition: read_definition(&body)? }).await?;
    Ok(Document::bare("reservation-update-response", object! {}))
}

pub(super) async fn delete(caller: HttpCaller, body: Body) -> Reply {
    let id = body.root("reservation-delete-context").get("reservation-id")?.need()?;
    caller.call(DeleteReservation { id }).await?;
    Ok(Document::bare("reservation-delete-response", object! {}))
}

pub(super) async fn list(caller: HttpCaller, params: Params) -> Reply {
    let call = ListReservations {
        queue: Some(params.text("queue").unwrap_or("default").to_owned()),
        id: params.parse("reservation-id")?,
        start: params.parse("start-time")?.unwrap_or(-1),
        end: params.parse("end-time")?.unwrap_or(-1),
        with_allotments: params.flag("include-resource-allocations")?.unwrap_or(false),
    };
    let found = caller.call(call).await?;
    let each = found.iter().map(reservation);
    Ok(Document::bare("reservationListInfo", object! { "reservations": Value::list(each) }))
}

fn read_definition(body: &Field) -> Result<ReservationDefinition, Failure> {
    let definition = body.get("reservation-definition")?;
    let requests = definition.get("reservation-requests")?;
    let stages = requests.get("reservation-request")?;
    Ok(ReservationDefinition {
        name: definition.get("reservation-name")?.text()?.unwrap_or_default(),
        arrival: definition.get("arrival")?.parse()?.unwrap_or(0),
        deadline: definition.get("deadline")?.need()?,
        interpreter: read_interpreter(&requests.get("reservation-request-interpreter")?)?,
        stages: stages.items().iter().map(read_stage).collect::<Result<_, _>>()?,
        recurrence: definition.get("recurrence-expression")?.parse()?.unwrap_or_else(|| "0".to_owned()),
        priority: definition.get("priority")?.parse()?,
    })
}

/// Reads an interpreter by its number or its name. As in Hadoop, an absent one is number 0.
fn read_interpreter(field: &Field) -> Result<Interpreter, Failure> {
    let text = field.parse()?.unwrap_or_else(|| "0".to_owned());
    let numbered = text.parse().ok().and_then(|number: usize| INTERPRETERS.get(number).copied());
    numbered
        .or_else(|| text.parse().ok())
        .ok_or_else(|| field.invalid("expected 0 (R_ANY), 1 (R_ALL), 2 (R_ORDER) or 3 (R_ORDER_NO_GAP)"))
}

fn read_stage(stage: &Field) -> Result<Stage, Failure> {
    Ok(Stage {
        size: stage.get("capability")?.resources()?,
        containers: stage.get("num-containers")?.need()?,
        gang: stage.get("min-concurrency")?.parse()?.unwrap_or(1),
        duration_ms: stage.get("duration")?.need()?,
    })
}

fn reservation(reservation: &Reservation) -> Value {
    let allotment =
        |one: &Allotment| object! { "resource": &one.size, "startTime": one.start, "endTime": one.end };
    let stage = |stage: &Stage| {
        object! {
            "capability": &stage.size,
            "min-concurrency": stage.gang,
            "num-containers": stage.containers,
            "duration": stage.duration_ms,
        }
    };
    let definition = &reservation.definition;
    let allotments = &reservation.allotments;
    object! {
        "acceptance-time": reservation.accepted,
        "user": &*reservation.user,
        "resource-allocations": (!allotments.is_empty()).then(|| Value::list(allotments.iter().map(allotment))),
        "reservation-id": Value::text(reservation.id),
        "reservation-definition": object! {
            "arrival": definition.arrival,
            "deadline": definition.deadline,
            "reservation-requests": object! {
                "reservation-request-interpreter": INTERPRETERS.iter().position(|one| *one == definition.interpreter),
                "reservation-request": Value::list(definition.stages.iter().map(stage)),
            },
            "reservation-name": &definition.name,
            "priority": definition.priority.unwrap_or(0),
            "recurrence-expression": &definition.recurrence,
        },
    }
}
