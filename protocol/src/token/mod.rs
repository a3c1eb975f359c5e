//! Signed tokens, in the forms that Hadoop's clients carry and can decode.
//!
//! A token's identifier says what it grants, and its password is the HMAC-SHA256 of the identifier. So anyone
//! with the keyring can check a token, and no token is ever stored.

mod credentials;
mod identifiers;
mod logs;
#[cfg(test)]
mod tests;
mod users;

use std::fmt;

use codec::VariantSince;
pub use credentials::{Credentials, CredentialsError};
use hmac::{Hmac, Mac};
pub use logs::LogClaim;
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq;
pub use users::{KEY_FILE, UserClaim, found, founding_token, service_of};

use self::identifiers::{ContainerIdentifier, MasterIdentifier, NodeIdentifier};
use crate::records::{
    AttemptId, ContainerClaim, ContainerId, Keyring, NodeId, Refusal, RefusalKind, SigningKey, Token,
};

/// The kind of the token with which an AM calls the RM.
pub const MASTER_TOKEN_KIND: &str = "YARN_AM_RM_TOKEN";
/// The kind of the token with which an AM calls one node.
pub const NODE_TOKEN_KIND: &str = "NMToken";
/// The kind of the token that lets one container start.
pub const CONTAINER_TOKEN_KIND: &str = "ContainerToken";
/// The kind of the token with which a user calls the RM.
pub const USER_TOKEN_KIND: &str = "RM_DELEGATION_TOKEN";

/// Who a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// The AM of an attempt, towards the RM.
    Master { attempt: AttemptId },
    /// The AM of an attempt, towards one node.
    Node { attempt: AttemptId, node: NodeId, user: String },
    /// A user, towards the RM.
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

/// What an identifier claims. It is true only of a caller who then proves to know the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Authenticated {
    pub claim: Claim,
    pub key_id: u32,
    pub password: Vec<u8>,
}

impl Authenticated {
    /// For a token that arrives whole, and not through SASL.
    pub fn verify(&self, token: &Token) -> Result<(), Refusal> {
        match self.password.ct_eq(&token.password).into() {
            true => Ok(()),
            false => Err(invalid("its password is wrong; it is damaged or is from another cluster")),
        }
    }
}

impl fmt::Debug for Authenticated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Authenticated")
            .field("claim", &self.claim)
            .field("key_id", &self.key_id)
            .finish_non_exhaustive()
    }
}

impl SigningKey {
    pub fn generate(id: u32) -> Self {
        Self { id, secret: random_bytes() }
    }

    /// A key under the same id for one purpose. It gives away neither this key nor that of another purpose.
    #[must_use]
    pub fn derived_for(&self, purpose: &[u8]) -> Self {
        Self { id: self.id, secret: self.sign(purpose).try_into().expect("SHA-256 gives 32 bytes") }
    }

    fn sign(&self, identifier: &[u8]) -> Vec<u8> {
        let signer = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        signer.chain_update(identifier).finalize().into_bytes().to_vec()
    }

    fn issue(&self, identifier: &impl Message, kind: &str, service: String) -> Token {
        let identifier = identifier.encode_to_vec();
        Token { password: self.sign(&identifier), identifier, kind: kind.to_owned(), service }
    }
}

impl Keyring {
    /// The service is left empty for the AM's client to fill in, so one token serves every RM.
    pub fn master_token(&self, attempt: AttemptId) -> Token {
        self.current.issue(&MasterIdentifier::new(attempt, self.current.id), MASTER_TOKEN_KIND, String::new())
    }

    pub fn node_token(&self, attempt: AttemptId, node: &NodeId, user: &str) -> Token {
        self.current.issue(
            &NodeIdentifier::new(attempt, node, user, self.current.id),
            NODE_TOKEN_KIND,
            node.to_string(),
        )
    }

    pub fn container_token(&self, claim: &ContainerClaim) -> Token {
        let mut identifier = ContainerIdentifier::new(claim, self.current.id);
        let token = self.current.issue(&identifier, CONTAINER_TOKEN_KIND, String::new());
        Token { service: std::mem::take(&mut identifier.node), ..token }
    }

    /// Checks the signature and the kind. The caller checks the expiry and the node.
    pub fn verify_container(&self, token: &Token) -> Result<ContainerClaim, Refusal> {
        let (claim, key_id) = identifiers::read_container(&token.identifier)?;
        if !bool::from(self.password(&token.identifier, key_id)?.ct_eq(&token.password)) {
            return Err(invalid(format!("the signature of the token for {} is wrong", claim.container.id)));
        }
        Ok(claim)
    }

    /// What a SASL handshake needs: who the identifier of an AM's token stands for, and the password that would prove it.
    pub fn authenticate(&self, identifier: &[u8]) -> Result<Authenticated, Refusal> {
        let (claim, key_id) = identifiers::read_caller(identifier)?;
        let password = self.password(identifier, key_id).map_err(|refusal| match &claim {
            // AMs match on this phrase.
            Claim::Master { attempt } => {
                Refusal::new(refusal.kind, format!("Invalid AMRMToken from {attempt}. {}", refusal.message))
            }
            Claim::Node { .. } | Claim::User(_) | Claim::Logs(_) => refusal,
        })?;
        Ok(Authenticated { claim, key_id, password })
    }

    fn password(&self, identifier: &[u8], key_id: u32) -> Result<Vec<u8>, Refusal> {
        let unknown = || invalid(format!("its key {key_id} has been retired, or belongs to another cluster"));
        Ok(self.find(key_id).ok_or_else(unknown)?.sign(identifier))
    }
}

impl Token {
    /// The container that a container token names, unchecked: enough to say which start was refused.
    pub fn unverified_container(&self) -> Option<ContainerId> {
        identifiers::peek_container(&self.identifier)
    }
}

/// The refusal of a token.
pub fn invalid(reason: impl fmt::Display) -> Refusal {
    Refusal::new(RefusalKind::InvalidToken, format!("Invalid token: {reason}"))
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}
