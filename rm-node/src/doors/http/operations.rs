//! The routes under `/api/v1` for members and backups.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{self, Json, Path, Payload, Query, ServiceConfig};
use protocol::config::Manager;
use protocol::records::Refusal;
use serde::Deserialize;
use serde_json::json;

use super::api::{Reply, answer};
use super::visitor::Visitor;
use crate::service::{AddMember, BackUp, HandOver, ListMembers, RemoveMember, Restore};

const MAX_BACKUP_BYTES: usize = 1 << 30;

pub(super) fn routes(config: &mut ServiceConfig) {
    let lead =
        |visitor, id: Path<String>| answer(visitor, HandOver { manager: id.into_inner(), should_lead: true });
    config
        .route("/members", web::get().to(|visitor| answer(visitor, ListMembers {})))
        .route(
            "/members",
            web::post().to(|visitor, Json(manager): Json<Manager>| answer(visitor, AddMember { manager })),
        )
        .route(
            "/members/{id}",
            web::delete()
                .to(|visitor, id: Path<String>| answer(visitor, RemoveMember { id: id.into_inner() })),
        )
        .route("/members/{id}/lead", web::post().to(lead))
        .route("/backup", web::get().to(back_up))
        .route("/backup", web::put().to(restore));
}

async fn back_up(visitor: Visitor) -> Reply {
    Ok(HttpResponse::Ok().content_type(ContentType::octet_stream()).body(visitor.call(BackUp {}).await?))
}

#[derive(Deserialize)]
struct RestoreOptions {
    #[serde(default)]
    force: bool,
}

async fn restore(visitor: Visitor, options: Query<RestoreOptions>, body: Payload) -> Reply {
    let backup = match body.to_bytes_limited(MAX_BACKUP_BYTES).await {
        Ok(read) => {
            read.map_err(|error| Refusal::general(format!("The backup did not arrive whole: {error}")))?
        }
        Err(_) => Err(Refusal::general(format!("A backup may have at most {MAX_BACKUP_BYTES} bytes")))?,
    };
    let (applications, unfinished) = visitor.call(Restore { backup, force: options.force }).await?;
    Ok(HttpResponse::Ok().json(json!({ "applications": applications, "unfinished": unfinished })))
}
