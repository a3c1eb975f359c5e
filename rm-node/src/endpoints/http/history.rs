//! The routes under `/api/v1` that read the history.

use actix_web::web::{Json, Path, Query};
use model::history::{FindApplications, GetUsage, Grouping, ListTasks, TaskPage, UsageByGroup};
use model::records::{ParseError, Refusal};
use rest::Api;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use super::replies::{Reply, answer, application_id};

pub(super) fn routes(api: &mut Api) {
    let find = |caller, Json(search): Json<FindApplications>| answer(caller, search);
    api.post(
        "/apps/search",
        "findApplications",
        "A page of applications, live or ended, the newest first",
        find,
    );
    api.get(
        "/apps/{id}/tasks",
        "listTasks",
        "A page of the tasks of a `heddle run` job, live or ended",
        tasks,
    );
    api.get("/usage", "getUsage", "What each user, queue or tag has used in a period", usage);
}

#[derive(Deserialize, IntoParams)]
struct TaskQuery {
    /// The lowest index, which is the last page's `next`.
    #[serde(default)]
    from: u32,
    /// Only tasks in these states, with commas between them.
    #[serde(default)]
    states: String,
    limit: Option<usize>,
}

async fn tasks(caller: HttpCaller, id: Path<String>, query: Query<TaskQuery>) -> Reply<Json<TaskPage>> {
    let TaskQuery { from, states, limit } = query.into_inner();
    let states = config::split_list(&states).map(str::parse).collect::<Result<_, ParseError>>();
    let states = states.map_err(|error| Refusal::general(error.to_string()))?;
    answer(caller, ListTasks { id: application_id(&id)?, from, states, limit }).await
}

#[derive(Deserialize, IntoParams)]
struct UsageQuery {
    /// The start of the period, in milliseconds since the Unix epoch.
    #[serde(default)]
    since: i64,
    /// The end of the period. The default is now.
    until: Option<i64>,
    #[serde(default)]
    #[param(inline)]
    by: Grouping,
}

async fn usage(caller: HttpCaller, query: Query<UsageQuery>) -> Reply<Json<UsageByGroup>> {
    let UsageQuery { since, until, by } = query.into_inner();
    answer(caller, GetUsage { since, until: until.unwrap_or(i64::MAX), by }).await
}
