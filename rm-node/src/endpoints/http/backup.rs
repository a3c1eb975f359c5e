//! The routes under `/api/v1` for backups. A backup's history passes through in pages, and is never in memory whole.

use std::fmt::Display;
use std::fs::File;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{Bytes, Data, Json, Payload, Query};
use futures_util::{StreamExt, stream};
use history::{BackupFile, Cursor, backup_end, backup_frame, backup_start};
use model::api::Restored;
use model::records::{Refusal, RefusalKind};
use rest::Api;
use rm_core::state::ClusterState;
use schema::Format;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use super::replies::Reply;
use crate::epoch::run_blocking;
use crate::service::{BackUp, BackUpHistory, GetQueueKeys, Restore, RestoreHistory, Service};

pub(super) fn routes(api: &mut Api) {
    api.get("/backup", "backUp", "The cluster's whole state, and its history", back_up);
    api.put("/backup", "restore", "Replace the cluster's whole state and its history by a backup", restore);
}

async fn back_up(caller: HttpCaller) -> Reply {
    let state = caller.call(BackUp {}).await?;
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::octet_stream());
    // Until the upgrade is finished, the last release must be able to restore the backup.
    if ClusterState::format_of_backup(&state) == Format::FIRST {
        return Ok(response.body(state));
    }
    // The first page is read before the reply begins, so that its refusal can be reported.
    let (rows, next) = caller.call(BackUpHistory { cursor: Cursor::after(0) }).await?;
    let later = stream::try_unfold((caller, next), |(caller, next)| async move {
        let Some(cursor) = next else { return Ok(None) };
        let (rows, next) = caller.call(BackUpHistory { cursor }).await?;
        Ok::<_, Refusal>(Some((backup_frame(&rows), (caller, next))))
    });
    let first = stream::iter([Ok(backup_start(&state)), Ok(backup_frame(&rows))]);
    Ok(response.streaming(first.chain(later).chain(stream::iter([Ok(backup_end())]))))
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

async fn restore(
    caller: HttpCaller,
    options: Query<RestoreOptions>,
    service: Data<Service>,
    body: Payload,
) -> Reply<Json<Restored>> {
    let RestoreOptions { force, keep_tokens: keeps_tokens } = options.into_inner();
    let call = |backup, has_history| Restore { backup, force, keeps_tokens, has_history };
    // Only an admin may fill the disk with a file, so a call that only admins may make comes first. Anyone else then
    // gets the restore's own refusal, which is audited.
    match caller.call(GetQueueKeys {}).await {
        Err(refusal) if refusal.kind == RefusalKind::AccessControl => {
            caller.call(call(Bytes::new(), false)).await?;
        }
        outcome => drop(outcome?),
    }
    let file = receive(body, &service).await?;
    let mut backup = run_blocking(move || BackupFile::open(file)).await?.map_err(refusal)?;
    let state = std::mem::take(&mut backup.state);
    let (applications, unfinished) = caller.call(call(state, backup.has_history())).await?;
    restore_history(backup, &caller).await.map_err(|cause| {
        Refusal::general(format!(
            "The state is restored, but not all of the history: {cause}. Restore the backup again, with --force"
        ))
    })?;
    Ok(Json(Restored { applications, unfinished }))
}

fn refusal(error: impl Display) -> Refusal {
    Refusal::general(format!("{error:#}"))
}

/// Keeps the body in a file without a name, so that it can be checked before anything is restored.
async fn receive(mut body: Payload, service: &Service) -> Result<File, Refusal> {
    let folder = service.settings.history.folder().to_owned();
    let cannot_keep =
        |error| refusal(format_args!("{} cannot keep the backup: {error}", service.settings.own.id));
    let file = run_blocking(move || tempfile::tempfile_in(folder)).await?.map_err(cannot_keep)?;
    let mut file = tokio::fs::File::from_std(file);
    while let Some(chunk) = body.next().await {
        let chunk =
            chunk.map_err(|error| refusal(format_args!("The backup did not arrive whole: {error}")))?;
        file.write_all(&chunk).await.map_err(cannot_keep)?;
    }
    file.flush().await.map_err(cannot_keep)?;
    Ok(file.into_std().await)
}

async fn restore_history(mut backup: BackupFile, caller: &HttpCaller) -> Result<(), Refusal> {
    loop {
        let (rows, rest) = run_blocking(move || (backup.next_rows(), backup)).await?;
        backup = rest;
        let Some(rows) = rows.map_err(refusal)? else { return Ok(()) };
        caller.call(RestoreHistory { rows }).await?;
    }
}
