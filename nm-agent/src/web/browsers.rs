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

use crate::agent::Agent;

const PATIENCE: Duration = Duration::from_secs(2);

/// With no RM in reach, the browser gets what any other client would.
pub(super) async fn redirect(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let agent = request.app_data::<Data<Agent>>().expect("the server is given the agent");
    if rest::is_browser(request.request())
        && let Some(page) = page(agent, request.path())
        && let Some(web) = live_manager(agent).await
    {
        let location = format!("{}://{web}{page}", agent.settings.scheme);
        return Ok(request.into_response(HttpResponse::Found().insert_header((LOCATION, location)).finish()));
    }
    Ok(next.call(request).await?.map_into_boxed_body())
}

fn page(agent: &Agent, path: &str) -> Option<String> {
    let mut steps = path.strip_prefix("/node/containerlogs/")?.split('/');
    let container: ContainerId = steps.next()?.parse().ok()?;
    // It is still encoded, but as a path, where these two mean themselves.
    let file = steps.nth(1).unwrap_or_default().replace('&', "%26").replace('+', "%2B");
    let (application, node) =
        (container.application(), rest::path_segment(&agent.id.to_string()).to_string());
    Some(format!("/cluster/app/{application}?container={container}&node={node}&file={file}#logs"))
}

/// `host:port` of the first RM whose web port takes a connection.
async fn live_manager(agent: &Agent) -> Option<String> {
    let members = agent.members.borrow().clone();
    let managers = if members.is_empty() { &agent.settings.managers } else { &members };
    let probe = |web: String| async move { TcpStream::connect(&web).await.map(|_| web) }.boxed();
    let probes = Vec::from_iter(managers.iter().map(|manager| probe(manager.web.clone())));
    if probes.is_empty() {
        return None;
    }
    Some(timeout(PATIENCE, select_ok(probes)).await.ok()?.ok()?.0)
}
