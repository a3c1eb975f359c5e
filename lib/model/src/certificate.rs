//! What managers record about nodes' certificates.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Safari refuses a server's certificate that lasts over 825 days.
pub const NODE_CERTIFICATE_DAYS: u64 = 820;

/// The SHA-256 of a public key, in the form that a certificate holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The key with which a daemon has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKey {
    /// The key from a configuration folder. Many hosts may have copies of it.
    Folder(Fingerprint),
    /// A key that a node has generated for itself, and that an RM has certified.
    Own(Fingerprint),
}
