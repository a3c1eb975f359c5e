//! A refused request: its status, and the `RemoteException` that is its body.

use std::fmt::Display;

use actix_web::ResponseError;
use actix_web::error::BlockingError;
use actix_web::http::StatusCode;
use model::records::{Refusal, RefusalKind};

use crate::{Document, object};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Whether the token is missing, wrong, expired or revoked.
    pub fn is_unauthenticated(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED
    }

    pub(crate) fn document(self) -> Document {
        let class = match self.status {
            StatusCode::BAD_REQUEST => "org.apache.hadoop.yarn.webapp.BadRequestException",
            StatusCode::UNAUTHORIZED => "org.apache.hadoop.security.authorize.AuthorizationException",
            StatusCode::FORBIDDEN => "org.apache.hadoop.yarn.webapp.ForbiddenException",
            StatusCode::NOT_FOUND => "org.apache.hadoop.yarn.webapp.NotFoundException",
            StatusCode::SERVICE_UNAVAILABLE => "org.apache.hadoop.ipc.StandbyException",
            _ => "javax.ws.rs.WebApplicationException",
        };
        let content = object! { "exception": class.rsplit('.').next(), "message": self.message, "javaClassName": class };
        Document::wrapped("RemoteException", content)
    }
}

impl ResponseError for Failure {
    fn status_code(&self) -> StatusCode {
        self.status
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Standby | RefusalKind::NmNotYetReady => StatusCode::SERVICE_UNAVAILABLE,
            RefusalKind::InvalidToken => StatusCode::UNAUTHORIZED,
            RefusalKind::AccessControl => StatusCode::FORBIDDEN,
            RefusalKind::ApplicationNotFound
            | RefusalKind::ApplicationAttemptNotFound
            | RefusalKind::ContainerNotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, message: refusal.message }
    }
}

impl From<BlockingError> for Failure {
    fn from(_: BlockingError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The server is stopping")
    }
}
