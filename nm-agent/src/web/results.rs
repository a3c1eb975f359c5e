//! `GET /api/v1/apps/{application}/results`, as [`model::calls::ResultFrame`] describes it.

use std::convert::Infallible;
use std::path::PathBuf;

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, web};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use model::calls::{ArchivePosition, RESULT_STREAM_TYPE, ResultFrame};
use model::records::ApplicationId;
use rest::Failure;
use serde::Deserialize;

use super::WebState;
use super::viewer::Viewer;
use crate::logs::{ArchiveReader, task_runs};

#[derive(Deserialize, utoipa::IntoParams)]
pub(super) struct Options {
    /// The archives to send, as a comma list of `CONTAINER.OFFSET`. Without it, the tasks' runs are listed.
    archives: Option<String>,
}

pub(super) async fn get(
    viewer: Viewer,
    state: web::Data<WebState>,
    id: web::Path<String>,
    options: web::Query<Options>,
) -> Result<HttpResponse, Failure> {
    let id: ApplicationId = rest::parse("application id", &id)?;
    let positions = options.archives.as_deref().map(ArchivePosition::split).transpose();
    let positions = positions.map_err(Failure::bad_request)?;
    let lease = state.logs.lease(id);
    if let Some(removal) = state.logs.removal(id) {
        return Err(Failure::new(StatusCode::GONE, removal.to_string()));
    }
    let folders = state.logs.find_application(id).await;
    let mut response = HttpResponse::Ok();
    response.content_type(RESULT_STREAM_TYPE);
    let Some(positions) = positions else { return Ok(response.body(list(&state, folders).await?)) };

    let reading = Some((ArchiveReader::new(folders, positions), state, lease));
    let batches = stream::unfold(reading, async |reading| {
        let (mut reader, state, lease) = reading?;
        let folders = reader.folders.clone();
        let ((batch, has_more), reader) =
            state.logs.read(&folders, move || (reader.next_batch(), reader)).await;
        Some((Ok::<_, Infallible>(Bytes::from(batch)), has_more.then_some((reader, state, lease))))
    });
    Ok(response.streaming(batches.take_until(viewer.until_revoked())))
}

async fn list(state: &WebState, folders: Vec<PathBuf>) -> Result<Vec<u8>, Failure> {
    let live = state.agent.summary().await.live.into_keys().collect();
    let paths = folders.clone();
    let read = state.logs.read(&paths, move || {
        let runs = task_runs(&folders, &live)?;
        let end = ResultFrame::End { is_complete: runs.is_some() };
        let mut body = Vec::new();
        for frame in runs.into_iter().flatten().map(ResultFrame::Run).chain([end]) {
            frame.append_to(&mut body);
        }
        Ok(body)
    });
    read.await.map_err(|why: String| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, why))
}
