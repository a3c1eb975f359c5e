//! What each kind of token says about its holder.

use std::fmt;

use schema::VariantSince;
use serde::{Deserialize, Serialize};

use crate::records::{ApplicationId, AttemptId, NodeId, Refusal, RefusalKind, Timestamp};

/// Who a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// The AM of an attempt, when it calls the RM.
    Master { attempt: AttemptId },
    /// The AM of an attempt, when it calls one node.
    Node { attempt: AttemptId, node: NodeId, user: String },
    /// A user who calls the RM.
    User(UserClaim),
    /// A node that asks the RM whether a viewer may read one application's logs.
    Logs(#[serde(with = "VariantSince::<2>")] LogClaim),
}

impl Claim {
    /// The caller's name in logs. As in Hadoop, an AM calls the RM under the name of its attempt.
    pub fn user(&self) -> String {
        match self {
            Self::Master { attempt } => attempt.to_string(),
            Self::Node { user, .. } | Self::User(UserClaim { user, .. }) => user.clone(),
            Self::Logs(ticket) => ticket.viewer.user.clone(),
        }
    }
}

/// The content of a user token's identifier. The RMs accept the token only while they have a record of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserClaim {
    pub id: u32,
    pub user: String,
    /// The user who may renew the token. Empty if nobody may.
    pub renewer: String,
    pub issued: Timestamp,
    /// The token cannot be renewed past this time.
    pub last_expiry: Timestamp,
    pub key_id: u32,
}

impl UserClaim {
    /// The id of the founding token, which is made offline with the key in `token.key`.
    pub const FOUNDING_ID: u32 = 0;

    pub fn is_founding(&self) -> bool {
        self.id == Self::FOUNDING_ID
    }
}

/// The content of a log ticket. A viewer presents the ticket to nodes in place of a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogClaim {
    /// The claim of the viewer's token. The ticket ends when that token does. The claim alone is
    /// not enough to rebuild the token.
    pub viewer: UserClaim,
    pub application: ApplicationId,
    pub expires: Timestamp,
}

/// The refusal of a token.
pub fn invalid_token(reason: impl fmt::Display) -> Refusal {
    Refusal::new(RefusalKind::InvalidToken, format!("Invalid token: {reason}"))
}
