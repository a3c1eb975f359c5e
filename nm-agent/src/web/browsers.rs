//! Sends a browser that opens a container's logs on to the console, where it can sign in and follow them.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::LOCATION;
use actix_web::middleware::Next;
use actix_web::web::Data;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use model::records::ContainerId;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::WebState;

const RM_TIMEOUT: Duration = Duration::from_secs(2);

/// If no RM can be reached, the browser gets what any other client would.
pub(super) async fn redirect(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let state = request.app_data::<Data<WebState>>().expect("the server is given its state");
    if rest::is_browser(request.request())
        && let Some(page) = page(state, request.path())
        && let Some(web) = live_manager(state).await
    {
        let location = format!("{}://{web}{page}", state.settings.scheme);
        return Ok(request.into_response(HttpResponse::Found().insert_header((LOCATION, location)).finish()));
    }
    Ok(next.call(request).await?.map_into_boxed_body())
}

fn page(state: &WebState, path: &str) -> Option<String> {
    let mut steps = path.strip_prefix("/node/containerlogs/")?.split('/');
    let container: ContainerId = steps.next()?.parse().ok()?;
    // The file name is still encoded, but for a path. A query must also escape these two characters.
    let file = steps.nth(1).unwrap_or_default().replace('&', "%26").replace('+', "%2B");
    let application = container.application();
    let node = rest::percent_encode(&state.id.to_string());
    Some(format!("/cluster/app/{application}?container={container}&node={node}&file={file}#logs"))
}

/// `host:port` of the first RM whose web port takes a connection.
async fn live_manager(state: &WebState) -> Option<String> {
    let members = state.agent.members.borrow().clone();
    let managers = if members.is_empty() { &state.settings.managers } else { &members };
    let probe = |web: String| async move { TcpStream::connect(&web).await.map(|_| web) }.boxed();
    let probes = Vec::from_iter(managers.iter().map(|manager| probe(manager.web.clone())));
    if probes.is_empty() {
        return None;
    }
    Some(timeout(RM_TIMEOUT, select_ok(probes)).await.ok()?.ok()?.0)
}
