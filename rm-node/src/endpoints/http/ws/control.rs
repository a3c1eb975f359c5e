//! The parts of an application that can be read and changed one at a time.

use actix_web::http::StatusCode;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse, Responder};
use model::calls::{
    GetApplicationReport, KillApplication, MoveApplication, SignalContainer, UpdateLifetime, UpdatePriority,
};
use model::date;
use model::records::{ApplicationReport, ApplicationState, Lifetime};
use model::text::shown;
use rest::{Body, Document, Failure, Reply, Value, object};

use super::{RawReply, application_id, location};
use crate::endpoints::http::caller::HttpCaller;

/// The only type of timeout that there is.
const LIFETIME: &str = "LIFETIME";

async fn report(caller: &HttpCaller, id: &str) -> Result<ApplicationReport, Failure> {
    Ok(caller.call(GetApplicationReport { id: application_id(id)? }).await?)
}

pub(super) async fn state(caller: HttpCaller, id: Path<String>) -> Reply {
    Ok(state_document(report(&caller, &id).await?.state))
}

fn state_document(state: ApplicationState) -> Document {
    Document::bare("appstate", object! { "state": state.name() })
}

/// 200 if the application is in the state that was asked for or has ended, and 202 while it is being killed.
pub(super) async fn kill(caller: HttpCaller, id: Path<String>, body: Body, request: HttpRequest) -> RawReply {
    let application = application_id(&id)?;
    let body = body.root("appstate");
    let target: ApplicationState = body.get("state")?.need()?;
    if target == ApplicationState::Killed {
        caller.call(KillApplication { id: application, reason: body.get("diagnostics")?.text()? }).await?;
    }
    let state = report(&caller, &id).await?.state;
    let reply = state_document(state).customize();
    let reply = match target {
        ApplicationState::Killed if !state.has_ended() => reply
            .with_status(StatusCode::ACCEPTED)
            .insert_header(location(&request, &format!("apps/{application}/state"))),
        _ if target == ApplicationState::Killed || target == state => reply,
        _ => {
            return Err(Failure::bad_request(format!(
                "Only 'KILLED' is allowed as a target state, not {target}"
            )));
        }
    };
    Ok(reply.respond_to(&request).map_into_boxed_body())
}

pub(super) async fn queue(caller: HttpCaller, id: Path<String>) -> Reply {
    Ok(Document::bare("appqueue", object! { "queue": report(&caller, &id).await?.queue }))
}

pub(super) async fn move_to_queue(caller: HttpCaller, id: Path<String>, body: Body) -> Reply {
    let target = body.root("appqueue").get("queue")?.need()?;
    caller.call(MoveApplication { id: application_id(&id)?, queue: target }).await?;
    queue(caller, id).await
}

pub(super) async fn priority(caller: HttpCaller, id: Path<String>) -> Reply {
    Ok(priority_document(report(&caller, &id).await?.priority))
}

pub(super) async fn prioritise(caller: HttpCaller, id: Path<String>, body: Body) -> Reply {
    let priority = body.root("applicationpriority").get("priority")?.need()?;
    Ok(priority_document(caller.call(UpdatePriority { id: application_id(&id)?, priority }).await?))
}

fn priority_document(priority: i32) -> Document {
    Document::bare("applicationpriority", object! { "priority": priority })
}

pub(super) async fn timeouts(caller: HttpCaller, id: Path<String>) -> Reply {
    Ok(Document::wrapped("timeouts", all_timeouts(&report(&caller, &id).await?)))
}

pub(super) async fn timeout(caller: HttpCaller, path: Path<(String, String)>) -> Reply {
    check_timeout_type(&path.1)?;
    Ok(Document::wrapped("timeout", lifetime(report(&caller, &path.0).await?.lifetime)))
}

pub(super) async fn set_timeout(caller: HttpCaller, id: Path<String>, body: Body) -> Reply {
    let id = application_id(&id)?;
    let body = body.root("timeout");
    check_timeout_type(&body.get("type")?.need::<String>()?)?;
    let expires = date::parse_deadline(&body.get("expiryTime")?.need::<String>()?)?;
    caller.call(UpdateLifetime { id, expires }).await?;
    Ok(Document::wrapped("timeout", lifetime(caller.call(GetApplicationReport { id }).await?.lifetime)))
}

fn check_timeout_type(given: &str) -> Result<(), Failure> {
    if given.eq_ignore_ascii_case(LIFETIME) {
        return Ok(());
    }
    Err(Failure::bad_request(format!("Invalid timeout type `{}`: the only one is {LIFETIME}", shown(given))))
}

pub(super) fn all_timeouts(report: &ApplicationReport) -> Value {
    object! { "timeout": Value::list([lifetime(report.lifetime)]) }
}

fn lifetime(lifetime: Option<Lifetime>) -> Value {
    object! {
        "type": LIFETIME,
        "expiryTime": lifetime.map_or("UNLIMITED".to_owned(), |lifetime| date::format(lifetime.expires)),
        "remainingTimeInSeconds": lifetime.map_or(-1, |lifetime| lifetime.remaining_seconds),
    }
}

pub(super) async fn signal(caller: HttpCaller, path: Path<(String, String)>) -> RawReply {
    let id = rest::parse("container id", &path.0)?;
    let signal = rest::parse("command", &path.1)?;
    caller.call(SignalContainer { id, signal }).await?;
    Ok(HttpResponse::Ok().finish())
}
