//! Log tickets, which a viewer shows to nodes in place of a token.
//!
//! A node passes one on to an RM just as it would a token. The RM then tells it only whether the viewer may see
//! that one application, so whoever controls the node gains nothing else.

use serde::{Deserialize, Serialize};

use super::identifiers::{self, LogIdentifier};
use super::{Authenticated, Claim, UserClaim};
use crate::records::{ApplicationId, Refusal, SigningKey, Timestamp, Token};

const LOG_TICKET_KIND: &str = "HEDDLE_LOG_TICKET";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogClaim {
    /// Of the viewer's token, with which the ticket ends. A claim is not enough to make the token.
    pub viewer: UserClaim,
    pub application: ApplicationId,
    pub expires: Timestamp,
}

impl LogClaim {
    /// Checks the form alone.
    pub fn read(identifier: &[u8]) -> Result<Self, Refusal> {
        identifiers::read_logs(identifier)
    }

    /// `key` is that of the viewer's token.
    pub fn sign(&self, key: &SigningKey) -> Token {
        key.issue(&LogIdentifier::new(self), LOG_TICKET_KIND, String::new())
    }

    /// The password that would prove `identifier`, from which this claim was read.
    pub fn challenge(self, identifier: &[u8], key: &SigningKey) -> Authenticated {
        Authenticated { key_id: self.viewer.key_id, password: key.sign(identifier), claim: Claim::Logs(self) }
    }
}
