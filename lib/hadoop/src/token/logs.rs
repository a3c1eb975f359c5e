//! Log tickets, which a viewer shows to nodes in place of a token.
//!
//! A node passes one on to an RM just as it would a token. The RM then tells it only whether the viewer may see
//! that one application, so whoever controls the node gains nothing else.

use model::claims::{Claim, LogClaim};
use model::records::{Refusal, SigningKey, Token};

use super::Authenticated;
use super::identifiers::{self, LogIdentifier};

const LOG_TICKET_KIND: &str = "HEDDLE_LOG_TICKET";

/// Turns a claim for logs into a ticket, and back.
pub trait LogTicket: Sized {
    /// Checks the form alone.
    fn read(identifier: &[u8]) -> Result<Self, Refusal>;

    /// `key` is that of the viewer's token.
    fn sign(&self, key: &SigningKey) -> Token;

    /// The password that would prove `identifier`, from which this claim was read.
    fn challenge(self, identifier: &[u8], key: &SigningKey) -> Authenticated;
}

impl LogTicket for LogClaim {
    fn read(identifier: &[u8]) -> Result<Self, Refusal> {
        identifiers::read_logs(identifier)
    }

    fn sign(&self, key: &SigningKey) -> Token {
        super::issue(key, &LogIdentifier::new(self), LOG_TICKET_KIND, String::new())
    }

    fn challenge(self, identifier: &[u8], key: &SigningKey) -> Authenticated {
        Authenticated { key_id: self.viewer.key_id, password: key.sign(identifier), claim: Claim::Logs(self) }
    }
}
