//! Delegation tokens.

use actix_web::{HttpRequest, HttpResponse};
use hadoop::token::{TokenText, UserToken};
use model::calls::{CancelToken, CreateToken, IssuedToken, RenewToken};
use model::claims::UserClaim;
use model::records::Token;
use rest::{Body, Document, Failure, Reply, object};

use super::RawReply;
use crate::endpoints::http::caller::HttpCaller;

/// Holds the token that a request is about, which need not be the caller's.
const HEADER: &str = "Hadoop-YARN-RM-Delegation-Token";

pub(super) async fn create(caller: HttpCaller, body: Body) -> Reply {
    let renewer = body.root("delegation-token").get("renewer")?.text()?.unwrap_or_default();
    let IssuedToken { token, expires } =
        caller.call(CreateToken { renewer, ..CreateToken::default() }).await?;
    let claim = UserClaim::read(&token.identifier)?;
    let content = object! {
        "token": token.to_text(),
        "renewer": claim.renewer,
        "owner": claim.user,
        "kind": token.kind,
        "expiration-time": expires,
        "max-validity": claim.last_expiry,
    };
    Ok(Document::bare("delegation-token", content))
}

pub(super) async fn renew(caller: HttpCaller, request: HttpRequest) -> Reply {
    let expires = caller.call(RenewToken { token: named_by(&request)? }).await?;
    Ok(Document::bare("delegation-token", object! { "expiration-time": expires }))
}

pub(super) async fn cancel(caller: HttpCaller, request: HttpRequest) -> RawReply {
    caller.call(CancelToken { token: named_by(&request)? }).await?;
    Ok(HttpResponse::Ok().finish())
}

fn named_by(request: &HttpRequest) -> Result<Token, Failure> {
    let text = request.headers().get(HEADER).and_then(|value| value.to_str().ok());
    let text = text.ok_or_else(|| Failure::bad_request(format!("Give the token in the header {HEADER}")))?;
    Token::from_text(text).map_err(Failure::bad_request)
}
