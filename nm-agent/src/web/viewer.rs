//! Who may read an application's logs. The RM decides, by the rule for viewing the application.

use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use futures_util::future::LocalBoxFuture;
use protocol::calls::GetAttempts;
use protocol::records::{ApplicationId, ContainerId};
use protocol::rpc::{CallError, Client, ClientOptions, Identity};
use rest::Failure;

use crate::agent::Agent;

const PATIENCE: Duration = Duration::from_secs(3);

/// A caller who may view the application that the route's path names.
pub(super) struct Viewer;

impl FromRequest for Viewer {
    type Error = Failure;
    type Future = LocalBoxFuture<'static, Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { admit(&request).await.map(|()| Self) })
    }
}

async fn admit(request: &HttpRequest) -> Result<(), Failure> {
    let agent = request.app_data::<Data<Agent>>().expect("the server is given the agent");
    if !agent.settings.acls_enabled {
        return Ok(());
    }
    // As on an RM, a caller who names no user is the one who runs the server. A bad id is the route's to refuse.
    let (Some(user), Some(id)) = (rest::claimed_user(request)?, application(request)) else { return Ok(()) };
    let managers = agent.settings.managers.iter().map(|manager| manager.client.clone()).collect();
    let options = ClientOptions { patience: PATIENCE, ..ClientOptions::default() };
    match Client::new(managers, Identity::User(user), options).call(&GetAttempts { id }).await {
        Ok(_) => Ok(()),
        Err(CallError::Refused(refusal)) => Err(refusal.into()),
        Err(CallError::Unreachable(fault)) => Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("No resource manager can say who may read these logs: {fault}"),
        )),
    }
}

fn application(request: &HttpRequest) -> Option<ApplicationId> {
    match request.match_info().get("application") {
        Some(id) => id.parse().ok(),
        None => {
            rest::parse("container id", request.match_info().get("id")?).ok().map(ContainerId::application)
        }
    }
}
