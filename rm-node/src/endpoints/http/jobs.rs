//! The routes under `/api/v1` for `heddle run` jobs.

use actix_web::web::{Json, Path, Payload, Query};
use model::api::PermitRequest;
use model::exec::{SessionPermit, SessionPermitRequest};
use model::upload::UPLOAD_PIECE_BYTES;
use rest::Api;
use rm_core::records::UploadPiece;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use super::replies::{Reply, answer, application_id, read_body};
use crate::service::{PermitOrder, PermitSession, Upload};

pub(super) fn routes(api: &mut Api) {
    let summary =
        "Add the body, of at most 1 MiB, to the files of an application that is about to be submitted";
    api.put("/apps/{id}/upload", "upload", summary, upload);
    api.post("/apps/{id}/permit", "permitOrder", "Sign one order for the AM of a `heddle run` job", permit);
    let summary = "Permit one session with a running task, as `heddle task exec` and `heddle run -i` have";
    api.post("/session-permits", "permitSession", summary, permit_session);
}

#[derive(Deserialize, IntoParams)]
struct UploadPosition {
    /// The bytes in the whole upload. With no body the request only checks the limits, and 0 withdraws the upload.
    total: u64,
    /// The position of the body in the upload.
    #[serde(default)]
    offset: u64,
}

async fn upload(
    caller: HttpCaller,
    id: Path<String>,
    query: Query<UploadPosition>,
    body: Payload,
) -> Reply<Json<()>> {
    let id = application_id(&id)?;
    let UploadPosition { total, offset } = query.into_inner();
    let bytes = read_body(body, "piece", UPLOAD_PIECE_BYTES).await?;
    // A slice of the connection's buffer would keep the whole buffer in memory, so the bytes are copied.
    let bytes = bytes::Bytes::copy_from_slice(&bytes);
    answer(caller, Upload { piece: UploadPiece { id, total, offset, bytes } }).await
}

async fn permit(
    caller: HttpCaller,
    id: Path<String>,
    Json(PermitRequest { challenge, order }): Json<PermitRequest>,
) -> Reply<Json<String>> {
    answer(caller, PermitOrder { id: application_id(&id)?, challenge, order }).await
}

async fn permit_session(
    caller: HttpCaller,
    Json(body): Json<SessionPermitRequest>,
) -> Reply<Json<SessionPermit>> {
    answer(caller, PermitSession { body }).await
}
