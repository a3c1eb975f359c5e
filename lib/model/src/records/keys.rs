//! Tokens and the keys that sign them. The `hadoop` crate issues and checks tokens.

use std::fmt;

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// A Hadoop token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub identifier: Vec<u8>,
    pub password: Vec<u8>,
    pub kind: String,
    pub service: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SigningKey {
    pub id: u32,
    pub secret: [u8; 32],
}

/// The key that signs new tokens, and the other keys that are still accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    pub current: SigningKey,
    pub retiring: Vec<SigningKey>,
    /// The next key to sign. Nodes get it early, so that no token reaches a node before its key.
    pub upcoming: Option<SigningKey>,
}

impl SigningKey {
    pub fn generate(id: u32) -> Self {
        Self { id, secret: random_bytes() }
    }

    /// Derives a key with the same id for one purpose. The result reveals neither this key nor the
    /// key for another purpose.
    #[must_use]
    pub fn derived_for(&self, purpose: &[u8]) -> Self {
        Self { id: self.id, secret: self.sign(purpose).try_into().expect("SHA-256 gives 32 bytes") }
    }

    /// The HMAC-SHA256 of `identifier`.
    pub fn sign(&self, identifier: &[u8]) -> Vec<u8> {
        let signer = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        signer.chain_update(identifier).finalize().into_bytes().to_vec()
    }

    /// Derives a key with this key's id, which can be computed only by someone who has both keys.
    #[must_use]
    pub fn bound_to(&self, other: &Self) -> Self {
        self.derived_for(&other.secret)
    }
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

impl Keyring {
    pub fn new(current: SigningKey) -> Self {
        Self { current, retiring: Vec::new(), upcoming: None }
    }

    pub fn find(&self, id: u32) -> Option<&SigningKey> {
        std::iter::once(&self.current).chain(&self.retiring).chain(&self.upcoming).find(|key| key.id == id)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Token")
            .field("kind", &self.kind)
            .field("service", &self.service)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SigningKey").field("id", &self.id).finish_non_exhaustive()
    }
}
