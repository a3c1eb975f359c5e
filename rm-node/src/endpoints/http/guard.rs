//! Closes the web port of a secure cluster: a path that is not listed here needs a token, whatever its route does.

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::web::Data;

use super::caller::HttpCaller;
use crate::service::Service;

/// These paths need no token. They say only whether this RM is up, which RM leads, and what the API is.
const PUBLIC: [&str; 4] = ["/api/v1/openapi.json", "/api/v1/status", "/health", "/ready"];

pub(super) async fn require_token(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let settings = &request.app_data::<Data<Service>>().expect("the server is given the service").settings;
    let is_open = !settings.security.is_secure()
        || PUBLIC.contains(&request.path())
        || (settings.access.has_public_metrics && request.path() == "/metrics");
    if !is_open && let Err(failure) = HttpCaller::of(request.request()).await {
        return Ok(rest::turn_away(request, failure));
    }
    Ok(next.call(request).await?.map_into_boxed_body())
}
