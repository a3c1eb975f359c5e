//! Heddle's own routes, under `/api/v1`, `/metrics`, `/health`, `/ready`, and the page that tracking URLs point at.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::header::{ContentType, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{self, Data, Json, Path, Query, ServiceConfig};
use model::api::{DrainNodes, ExplainedWait, Explanation, FindShortReservations, ResumeNodes, WaitCause};
use model::calls::GetApplicationReport;
use model::records::{ApplicationReport, ApplicationState, History};
use rest::Api;
use rest::monitoring::{health, readiness};
use scheduler::queues::QueueSource;
use schema::Format;

use super::caller::HttpCaller;
use super::replies::{Reply, answer, application_id};
use crate::metrics;
use crate::service::{
    ApplyQueues, CheckQueues, Explain, GetClusterTimestamp, GetHistory, GetQueueKeys, GetUnmetConditions,
    ListQueues, RollBackQueues, Serve, Service,
};

pub(super) fn routes(config: &mut ServiceConfig) {
    let mut api = Api::new("Heddle resource manager");
    let summary = "What this resource manager says of itself, with or without a leader";
    api.get("/status", "getStatus", summary, async |service: Data<Service>| Json(service.status()));
    api.get("/apps/{id}/why", "explainApplication", "Why an application waits", why);
    api.get("/apps/{id}/history", "getHistory", "Each step that an application took, and why", history);
    let summary = "The reservations that are short of room, or would be without these nodes";
    api.post("/reservations/check", "findShortReservations", summary, answer_body::<FindShortReservations>);
    let summary = "Drain nodes. The reply is the timeout that applies in seconds, negative for none";
    api.post("/nodes/drain", "drainNodes", summary, answer_body::<DrainNodes>);
    api.post("/nodes/resume", "resumeNodes", "End a drain", answer_body::<ResumeNodes>);
    queues(&mut api);
    let summary = "Where this resource manager's files differ from the access rules in force";
    api.get("/differences", "listDifferences", summary, differences);
    super::aggregated_logs::routes(&mut api);
    super::backup::routes(&mut api);
    super::certificates::routes(&mut api);
    super::history::routes(&mut api);
    super::jobs::routes(&mut api);
    super::operations::routes(&mut api);
    super::pipelines::routes(&mut api);
    super::proxy::routes(&mut api);
    super::tokens::routes(&mut api);
    config
        .service(api.finish())
        .configure(health)
        .route("/ready", web::get().to(ready))
        .route("/metrics", web::get().to(scrape))
        .route("/cluster", web::get().to(front_page))
        .route("/cluster/app/{id}", web::get().to(application_page));
}

/// Serves a route whose body is the call itself.
async fn answer_body<C: Serve>(caller: HttpCaller, Json(call): Json<C>) -> Reply<Json<C::Reply>> {
    answer(caller, call).await
}

fn queues(api: &mut Api) {
    let apply =
        |caller, Json(source): Json<QueueSource>| answer(caller, ApplyQueues { source: source.into() });
    let check =
        |caller, Json(source): Json<QueueSource>| answer(caller, CheckQueues { source: source.into() });
    let roll_back = |caller, Query(call): Query<RollBackQueues>| answer(caller, call);
    api.get("/queues", "listQueues", "Every queue's limits and use", |caller| answer(caller, ListQueues {}));
    api.put("/queues", "applyQueues", "Replace the queue configuration", apply);
    let summary = "What a queue configuration would do, without applying it";
    api.post("/queues/check", "checkQueues", summary, check);
    api.get("/queues/source", "getQueueSource", "The queue configuration in force", queue_source);
    let summary = "Go back to the last queue configuration; with `from`, only if that version is in force";
    api.post("/queues/rollback", "rollBackQueues", summary, roll_back);
}

async fn differences(caller: HttpCaller, service: Data<Service>) -> Reply<Json<Vec<String>>> {
    Ok(Json(service.differences(caller.identity()).await?))
}

async fn queue_source(caller: HttpCaller) -> Reply<Json<QueueSource>> {
    let (_, source) = caller.call(GetQueueKeys {}).await?;
    Ok(Json(Arc::unwrap_or_clone(source)))
}

async fn history(caller: HttpCaller, id: Path<String>) -> Reply<Json<History>> {
    answer(caller, GetHistory { id: application_id(&id)? }).await
}

async fn why(caller: HttpCaller, service: Data<Service>, id: Path<String>) -> Reply<Json<Explanation>> {
    let id = application_id(&id)?;
    let (state, waits) = caller.call(Explain { id }).await?;
    let mut waits = Vec::from_iter(waits.into_iter().map(ExplainedWait::from));
    if waits.is_empty() && state == ApplicationState::Accepted && service.applied().format >= Format(2) {
        for (condition, text) in caller.call(GetUnmetConditions { id }).await? {
            waits.push(ExplainedWait { text, cause: Some(WaitCause::Condition(condition)) });
        }
    }
    Ok(Json(Explanation { id, state, waits }))
}

/// Some clients take a manager for active if this page answers.
async fn front_page(caller: HttpCaller) -> Reply {
    let id = caller.call(GetClusterTimestamp {}).await?;
    let text = format!("Heddle cluster {id}\nYARN's REST API is under /ws/v1/cluster.\n");
    Ok(HttpResponse::Ok().content_type(ContentType::plaintext()).body(text))
}

async fn application_page(caller: HttpCaller, id: Path<String>) -> Reply {
    let ApplicationReport { id, name, user, queue, state, final_status, diagnostics, .. } =
        caller.call(GetApplicationReport { id: application_id(&id)? }).await?;
    let text = format!(
        "{id}\nName: {name}\nUser: {user}\nQueue: {queue}\nState: {state}\nFinal status: {final_status}\n\n\
         {diagnostics}\n"
    );
    Ok(HttpResponse::Ok()
        .content_type(ContentType::plaintext())
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(text))
}

/// A follower is ready too, because it serves every call by way of its leader.
async fn ready(service: Data<Service>) -> HttpResponse {
    readiness(service.missing_leader())
}

async fn scrape(service: Data<Service>) -> HttpResponse {
    metrics::scrape(&service).await.response()
}
