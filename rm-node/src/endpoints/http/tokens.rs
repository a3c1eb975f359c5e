//! The routes under `/api/v1` for users' tokens. They are made by `getDelegationToken`, or its REST route.

use actix_web::web::{Json, Path, Query};
use hadoop::token::TokenText;
use model::calls::{LogTicket, RevokedTokens};
use rest::Api;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::HttpCaller;
use super::replies::{Reply, answer, application_id};
use crate::service::{ForceRevokeToken, ForceRevokeTokensOf, ListTokens, RevokeToken, RevokeTokensOf};

pub(super) fn routes(api: &mut Api) {
    let list = |caller| answer(caller, ListTokens {});
    api.get("/tokens", "listTokens", "The caller's tokens, or for an admin everybody's", list);
    api.delete("/tokens", "revokeTokensOf", "Revoke all of a user's tokens", revoke_all);
    api.delete("/tokens/{id}", "revokeToken", "Revoke a token, and those that it made", revoke);
    let summary =
        "A bearer token with which nodes show this application's logs, and nothing else, for five minutes";
    api.post("/apps/{id}/log-ticket", "issueLogTicket", summary, issue_log_ticket);
}

async fn issue_log_ticket(caller: HttpCaller, id: Path<String>) -> Reply<Json<LogTicket>> {
    let (ticket, expires) = caller.log_ticket(application_id(&id)?)?.unzip();
    Ok(Json(LogTicket { ticket: ticket.map(|ticket| ticket.to_text()), expires }))
}

#[derive(Deserialize, IntoParams)]
struct UserQuery {
    user: String,
}

#[derive(Deserialize, IntoParams)]
struct RevokeOptions {
    /// Go ahead even if no admin is left with a token.
    #[serde(default)]
    force: bool,
}

async fn revoke_all(
    caller: HttpCaller,
    Query(UserQuery { user }): Query<UserQuery>,
    options: Query<RevokeOptions>,
) -> Reply<Json<RevokedTokens>> {
    if options.force {
        answer(caller, ForceRevokeTokensOf { user }).await
    } else {
        answer(caller, RevokeTokensOf { user }).await
    }
}

async fn revoke(
    caller: HttpCaller,
    id: Path<u32>,
    options: Query<RevokeOptions>,
) -> Reply<Json<RevokedTokens>> {
    let id = id.into_inner();
    if options.force {
        answer(caller, ForceRevokeToken { id }).await
    } else {
        answer(caller, RevokeToken { id }).await
    }
}
