//! The routes under `/api/v1` for members, upgrades and backups.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{Json, Path, Payload, Query};
use model::api::Restored;
use model::records::Manager;
use rest::Api;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use super::replies::{Reply, answer, read_body};
use crate::service::{
    AddMember, BackUp, FinishUpgrade, GetUpgradeStatus, HandOver, ListMembers, RemoveMember, Restore,
};

const MAX_BACKUP_BYTES: usize = 1 << 30;

pub(super) fn routes(api: &mut Api) {
    let list = |caller| answer(caller, ListMembers {});
    let add = |caller, Json(manager): Json<Manager>| answer(caller, AddMember { manager });
    let remove = |caller, id: Path<String>| answer(caller, RemoveMember { id: id.into_inner() });
    let lead =
        |caller, id: Path<String>| answer(caller, HandOver { manager: id.into_inner(), should_lead: true });
    api.get("/members", "listMembers", "The resource managers, as the leader sees them", list);
    api.post("/members", "addMember", "Add a resource manager", add);
    api.delete("/members/{id}", "removeMember", "Remove a resource manager", remove);
    api.post("/members/{id}/lead", "handOver", "Make a resource manager the leader", lead);
    api.get("/upgrade", "getUpgradeStatus", "The cluster's format, and each daemon's release", |caller| {
        answer(caller, GetUpgradeStatus {})
    });
    api.post("/upgrade/finish", "finishUpgrade", "Raise the cluster's format to the newest", |caller| {
        answer(caller, FinishUpgrade {})
    });
    api.get("/backup", "backUp", "The cluster's whole state", back_up);
    api.put("/backup", "restore", "Replace the cluster's whole state by a backup", restore);
}

async fn back_up(caller: HttpCaller) -> Reply {
    Ok(HttpResponse::Ok().content_type(ContentType::octet_stream()).body(caller.call(BackUp {}).await?))
}

#[derive(Deserialize, IntoParams)]
struct RestoreOptions {
    /// Restore even over a cluster that has applications.
    #[serde(default)]
    force: bool,
    /// Bring back the users' tokens that were in force at the time of the backup.
    #[serde(default)]
    keep_tokens: bool,
}

async fn restore(caller: HttpCaller, options: Query<RestoreOptions>, body: Payload) -> Reply<Json<Restored>> {
    let backup = read_body(body, "backup", MAX_BACKUP_BYTES).await?;
    let (applications, unfinished) =
        caller.call(Restore { backup, force: options.force, keeps_tokens: options.keep_tokens }).await?;
    Ok(Json(Restored { applications, unfinished }))
}
