//! Who may see what on this node. The RM decides, by the rule for viewing an application.
//!
//! An agent has no key for users' tokens. It calls the RM with the visitor's token or log ticket, and the RM's answer
//! shows that the token is valid. A Kerberos ticket is for the node, so the node checks that and names the visitor to the RM.

use std::collections::BTreeSet;
use std::time::Duration;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;
use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use hadoop::token::{LogTicket, VisitorToken};
use model::calls::FilterViewable;
use model::claims::{KerberosClaim, LogClaim};
use model::records::{ApplicationId, ContainerId, Token};
use rest::Failure;

use super::WebState;

const RM_TIMEOUT: Duration = Duration::from_secs(3);
/// How often the token behind an open stream is checked again.
const RECHECK: Duration = Duration::from_secs(3);

/// On a secure cluster, requires a token for every path that is not public, whatever its route does.
pub(super) async fn require_token(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let settings = &state(request.request()).settings;
    let is_open = !settings.is_secure || rest::is_public(request.path(), settings.has_public_metrics);
    if !is_open && let Err(failure) = check_token(request.request()).await {
        return Ok(rest::refuse_request(request, failure));
    }
    Ok(next.call(request).await?.map_into_boxed_body())
}

async fn check_token(request: &HttpRequest) -> Result<(), Failure> {
    let ticket =
        rest::presented_token(request, false)?.and_then(|token| LogClaim::read(&token.identifier).ok());
    let is_for_logs =
        request.path().split('/').any(|step| ["logs", "containerlogs", "results"].contains(&step));
    if let Some(LogClaim { application, .. }) = ticket.as_ref().filter(|_| !is_for_logs) {
        let text = format!("This is a ticket for the logs of {application}, and is good for nothing else");
        return Err(Failure::new(StatusCode::FORBIDDEN, text));
    }
    Viewer::of(request)?.filter([]).await?;
    // Serving the request as the proxy user could show more than its user may see.
    if ticket.is_none() && rest::acting_for(request)?.is_some() {
        let text = "A node does not take doAs. Get a ticket from a resource manager with \
                    POST /api/v1/apps/ID/log-ticket?doAs=USER, and send that as the bearer token";
        return Err(Failure::new(StatusCode::FORBIDDEN, text));
    }
    Ok(())
}

fn state(request: &HttpRequest) -> &WebState {
    request.app_data::<Data<WebState>>().expect("the server is given its state")
}

/// A caller who may view the application or container that the route's path names, if it names one.
#[derive(Clone)]
pub(super) struct Viewer {
    /// Calls the RM as the viewer. Absent for one who may see everything.
    manager: Option<Client>,
}

impl Viewer {
    /// The checks of one request share a connection.
    fn of(request: &HttpRequest) -> Result<Self, Failure> {
        if let Some(known) = request.extensions().get::<Self>() {
            return Ok(known.clone());
        }
        let state = state(request);
        let is_secure = state.settings.is_secure;
        let token = match rest::kerberos_caller(request) {
            Some(visitor) => Some(vouch_for(&visitor?.claim, state)?),
            None => rest::presented_token(request, is_secure)?,
        };
        // As on an RM, a caller who names no user is the one who runs the server.
        let identity = match token {
            _ if !is_secure && !state.settings.acls_enabled => None,
            Some(token) => Some(Identity::Token(token)),
            None => rest::claimed_user(request)?.map(Identity::User),
        };
        let options = ClientOptions {
            protection: state.settings.protection.clone(),
            connect_timeout: RM_TIMEOUT,
            call_timeout: 2 * RM_TIMEOUT,
            patience: RM_TIMEOUT,
            acting_for: if is_secure { None } else { rest::acting_for(request)? },
        };
        let viewer =
            Self { manager: identity.map(|identity| Client::new(addresses(state), identity, options)) };
        request.extensions_mut().insert(viewer.clone());
        Ok(viewer)
    }

    /// Returns those of `applications` that the viewer may view.
    pub(super) async fn filter(
        &self,
        applications: impl IntoIterator<Item = ApplicationId>,
    ) -> Result<BTreeSet<ApplicationId>, Failure> {
        let all = BTreeSet::from_iter(applications);
        let Some(manager) = &self.manager else { return Ok(all) };
        match manager.call(&FilterViewable { applications: all.into_iter().collect() }).await {
            Ok(viewable) => Ok(viewable.into_iter().collect()),
            Err(CallError::Refused(refusal)) => Err(refusal.into()),
            Err(CallError::Unreachable(fault)) => Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("No resource manager can say who may see this: {fault}"),
            )),
        }
    }

    /// Returns once the viewer's token has expired or been revoked.
    pub(super) async fn until_revoked(self) {
        loop {
            tokio::time::sleep(RECHECK).await;
            if self.filter([]).await.is_err_and(|failure| failure.is_unauthenticated()) {
                return;
            }
        }
    }
}

impl FromRequest for Viewer {
    type Error = Failure;
    type Future = LocalBoxFuture<'static, Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let viewer = Self::of(&request)?;
            match application(&request)? {
                Some(id) if viewer.filter([id]).await?.is_empty() => Err(Failure::new(
                    StatusCode::FORBIDDEN,
                    format!("You may not view {id}, or the resource managers no longer remember it"),
                )),
                _ => Ok(viewer),
            }
        })
    }
}

fn vouch_for(visitor: &KerberosClaim, state: &WebState) -> Result<Token, Failure> {
    let keys = state.agent.keys.borrow().clone().ok_or_else(|| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, "This node has not reached a resource manager yet")
    })?;
    Ok(VisitorToken::sign(&KerberosClaim { signed_in: None, ..visitor.clone() }, &state.id, &keys))
}

/// The configured RMs, and those that have joined since.
fn addresses(state: &WebState) -> Vec<String> {
    let configured = &state.settings.managers;
    let members = state.agent.members.borrow();
    let joined = members.iter().filter(|member| configured.iter().all(|known| known.id != member.id));
    configured.iter().chain(joined).map(|manager| manager.client.clone()).collect()
}

fn application(request: &HttpRequest) -> Result<Option<ApplicationId>, Failure> {
    let path = request.match_info();
    match (path.get("application"), path.get("id")) {
        (Some(id), _) => rest::parse("application id", id).map(Some),
        (None, Some(id)) => rest::parse("container id", id).map(ContainerId::application).map(Some),
        (None, None) => Ok(None),
    }
}
