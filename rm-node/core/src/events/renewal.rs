//! The events of the machine that renews applications' delegation tokens, and the calls that it asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::delegation::{DelegationToken, TokenFailure};
use model::records::{ApplicationId, NodeId, Timestamp};

use crate::records::{NodeNumber, NodeSet, TokenNumber};

pub enum RenewalEvent {
    /// The machine answers the application with `Start` or `Rejected`.
    Submitted {
        id: ApplicationId,
        user: Arc<str>,
        tokens: SubmittedTokens,
        cancels_at_end: bool,
    },
    /// The application has been given containers on these nodes.
    Granted(ApplicationId, BTreeSet<NodeId>),
    /// The application has ended. These nodes need its tokens until they have uploaded its logs.
    Ended(ApplicationId, NodeSet),
    LogUploadReported {
        id: ApplicationId,
        node: NodeNumber,
        is_over: bool,
    },
    /// The result of a [`TokenCall::Renew`]: the token's new expiry.
    Renewed(TokenNumber, Result<Timestamp, TokenFailure>),
    Cancelled(TokenNumber, Result<(), TokenFailure>),
    Got(ApplicationId, String, Result<DelegationToken, TokenFailure>),
    Wake,
}

/// What must be done about a submission's tokens before it starts.
#[derive(Clone, Default)]
pub struct SubmittedTokens {
    pub to_renew: Vec<DelegationToken>,
    /// The services for which to get a token as the user's proxy.
    pub to_get: BTreeSet<String>,
}

impl SubmittedTokens {
    pub(crate) fn is_empty(&self) -> bool {
        self.to_renew.is_empty() && self.to_get.is_empty()
    }
}

/// A call to a token's service. Each must be answered with one event, within the policy's time limit.
#[derive(Clone, Debug)]
pub enum TokenCall {
    Renew(TokenNumber, DelegationToken),
    Cancel(TokenNumber, DelegationToken),
    Get { id: ApplicationId, user: Arc<str>, service: String },
}
