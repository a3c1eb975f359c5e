//! How the routes under `/api/v1` and the console's actions make a call and report its outcome.

use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Json, Payload};
use actix_web::{HttpResponse, ResponseError};
use model::records::{ApplicationId, ParseError, Refusal};
use rest::api::Description;

use super::caller::HttpCaller;
use crate::service::Serve;

pub(super) type Reply<T = HttpResponse> = Result<T, Refused>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct Refused(#[from] Refusal);

impl ResponseError for Refused {
    fn status_code(&self) -> StatusCode {
        rest::Failure::from(self.0.clone()).status_code()
    }

    fn error_response(&self) -> HttpResponse {
        rest::api::refusal(self.status_code(), &self.0)
    }
}

impl rest::api::Input for HttpCaller {
    fn describe(operation: &mut Description) {
        operation.needs_a_caller();
    }
}

pub(super) async fn answer<C: Serve>(caller: HttpCaller, call: C) -> Reply<Json<C::Reply>> {
    Ok(Json(caller.call(call).await?))
}

pub(super) fn application_id(text: &str) -> Result<ApplicationId, Refusal> {
    text.parse().map_err(|error: ParseError| Refusal::general(error.to_string()))
}

/// Reads a whole request body. `what` names it in a refusal.
pub(super) async fn read_body(body: Payload, what: &str, limit: usize) -> Result<Bytes, Refusal> {
    let Ok(read) = body.to_bytes_limited(limit).await else {
        return Err(Refusal::general(format!("A {what} may have at most {limit} bytes")));
    };
    read.map_err(|error| Refusal::general(format!("The {what} did not arrive whole: {error}")))
}
