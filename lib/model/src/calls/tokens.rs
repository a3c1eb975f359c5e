//! The calls about users' tokens.

use serde::{Deserialize, Serialize};

use crate::calls;
use crate::records::{ApplicationId, Timestamp, Token};

calls! {
    /// All but the renewer are Heddle's additions.
    #[derive(Default)]
    "getDelegationToken": pub struct CreateToken {
        pub renewer: String,
        /// The caller, unless an admin names another.
        pub user: Option<String>,
        /// With none, the token lasts and is renewed as Hadoop's keys say.
        pub lifetime_ms: Option<u64>,
        pub note: String,
    } -> IssuedToken;

    /// The reply is the expiry that now applies.
    "renewDelegationToken": pub struct RenewToken { pub token: Token } -> Timestamp;

    "cancelDelegationToken": pub struct CancelToken { pub token: Token } -> ();

    /// Heddle's own method, with which a node learns which of its applications a visitor may view.
    "filterViewable": pub struct FilterViewable { pub applications: Vec<ApplicationId> } -> Vec<ApplicationId>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: Token,
    pub expires: Timestamp,
}

/// A token that is in force, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TokenReport {
    pub id: u32,
    pub user: String,
    pub created_by: String,
    /// Milliseconds since 1970.
    #[schema(value_type = i64)]
    pub issued: Timestamp,
    /// Milliseconds since 1970.
    #[schema(value_type = i64)]
    pub expires: Timestamp,
    /// The token that made it, and with which it is revoked.
    pub parent: Option<u32>,
    pub note: String,
    /// Whether the caller presented this one.
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RevokedTokens {
    /// Their ids, with those of the tokens that they made.
    pub revoked: Vec<u32>,
}

/// What a viewer shows to nodes, as a bearer token, in order to read one application's logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LogTicket {
    /// Absent for a caller without a token, and until an upgrade from release 0.1 is finished.
    pub ticket: Option<String>,
    /// Milliseconds since 1970.
    #[schema(value_type = Option<i64>)]
    pub expires: Option<Timestamp>,
}
